//! Priorities, and runs that may not overlap.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        only_an_admin_raises_a_priority,
        a_later_run_of_higher_priority_gets_the_room_first,
        a_run_that_may_not_overlap_waits_for_its_namesake_alone,
    ],
}

fn only_an_admin_raises_a_priority(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 0, &[]);
    create_token(machine, "one", &["--role", "submit"]);
    machine.write("flow.yaml", "priority: 3\ntasks: { t: { run: 'true' } }");
    let submit =
        |flags: &[&str]| acting_as(machine, "one", &[&["submit", "flow.yaml", "--json"], flags].concat());
    submit(&[]).refused(2, "needs an admin's token");
    submit(&["--priority", "1"]).refused(2, "needs an admin's token");
    submit(&["--priority", "-11"]).refused(2, "from -10 to 10");
    assert_eq!(submit(&["--priority", "-2"]).json()["priority"], -2);
    assert_eq!(machine.json(&["submit", "flow.yaml"])["priority"], 3);
}

fn a_later_run_of_higher_priority_gets_the_room_first(machine: &mut Machine) {
    machine.start("tasks: { t: { run: helper mark began await go, memory: 800MiB } }");
    machine.await_file("began");
    let runs = ["-5", "0", "5"].map(|priority| {
        let workflow = format!("tasks: {{ t: {{ run: echo {priority} >>order, memory: 800MiB }} }}");
        machine.run(&workflow, &["--detach", "--priority", priority])
    });
    machine.write("go", "");
    runs.iter().for_each(|run| assert_state(&machine.await_run(text(&run["id"])), "succeeded"));
    assert_eq!(machine.read("order"), "5\n0\n-5\n");
}

fn a_run_that_may_not_overlap_waits_for_its_namesake_alone(machine: &mut Machine) {
    let first = machine.start("tasks: { t: { run: helper mark began await go, memory: 32MiB } }");
    machine.await_file("began");
    let tasks = "tasks: { t: { run: 'true', memory: 32MiB } }";
    let second = machine.run(tasks, &["--detach", "--no-overlap"]);
    let third = machine.start(tasks);
    assert_state(&machine.run(&format!("name: other\noverlap: false\n{tasks}"), &[]), "succeeded");
    let explanation = machine.json(&["explain", text(&second["id"]), "t"]);
    assert!(text(&explanation["reason"]).contains(&first[..8]), "{explanation}");
    machine.write("go", "");
    let runs = [&first, text(&second["id"]), &third].map(|id| machine.await_run(id));
    for pair in runs.windows(2) {
        assert!(time(&pair[0]["ended_at"]) <= time(&pair[1]["started_at"]), "{pair:#?}");
    }
}
