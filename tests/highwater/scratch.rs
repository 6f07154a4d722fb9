//! A run's folder in memory is shared, has a reservation of its own, and is removed afterwards.

use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        tasks_share_it_and_what_they_write_is_not_their_memory,
        writers_that_fill_it_together_on_a_full_node_all_succeed,
        the_task_that_overfills_it_fails_and_another_user_does_not,
        a_brief_task_that_leaves_it_overfull_fails,
        its_room_is_no_way_round_a_cap,
        it_outlasts_a_crash_of_the_agent_but_not_of_the_launcher,
        shared_memory_is_need_but_a_mapped_file_of_the_folder_is_not,
    ],
    [Cgroup] => [it_is_reserved_once_and_is_not_residue],
    [Root] => [it_belongs_to_the_tasks_user],
    [Nothing] => [it_is_removed_after_a_failure_and_a_cancel, it_serves_a_pipe_under_every_policy],
}

/// Notes where the folder is, and defines `fill NAME MIB`.
const PRELUDE: &str = "S=$HIGHWATER_TASK_SCRATCH; echo $S >where.$$; mv where.$$ where; \
                       fill() { dd if=/dev/zero of=$S/$1 bs=1M count=$2 status=none; }";

/// Each task is a name, a script and further keys. All ask for 256 MiB of scratch.
fn workflow(machine: &Machine, tasks: &[(&str, &str, &str)]) -> String {
    let task = |(name, script, keys): &(&str, &str, &str)| {
        let script = Value::from(format!("{PRELUDE}; {script}"));
        format!("  {name}: {{ run: {script}, scratch: 256MiB, {keys} }}\n")
    };
    let tasks: String = tasks.iter().map(task).collect();
    format!("defaults: {{ memory: 32MiB, workdir: {} }}\ntasks:\n{tasks}", machine.root().display())
}

fn run(machine: &Machine, tasks: &[(&str, &str, &str)]) -> Value {
    machine.run(&workflow(machine, tasks), &[])
}

fn folder(machine: &Machine) -> PathBuf {
    machine.await_file("where");
    machine.read("where").trim().into()
}

#[track_caller]
fn await_removal(machine: &Machine) {
    eventually("the scratch is gone", || !folder(machine).exists());
}

fn peak(task: &Value) -> f64 {
    mebibytes(&last(task)["peak_bytes"])
}

fn tasks_share_it_and_what_they_write_is_not_their_memory(machine: &mut Machine) {
    let run = run(
        machine,
        &[
            ("write", "fill a 200; sleep 0.3", ""),
            ("replace", "wc -c <$S/a >size; rm $S/a; fill b 250", "after: [write]"),
        ],
    );
    for (_, task) in tasks(&run) {
        assert!(outcomes(task) == ["succeeded"] && peak(task) < 8.0, "{run:#}");
    }
    assert_eq!(machine.read("size"), format!("{}\n", 200 << 20));
    assert!(folder(machine).starts_with("/dev/shm"));
    await_removal(machine);
}

fn writers_that_fill_it_together_on_a_full_node_all_succeed(machine: &mut Machine) {
    let script = "N=$HIGHWATER_TASK_NAME; helper mark $N await a await b await c await d; \
                  for round in 1 2 3; do fill $N $SIZE; done";
    let (small, large) = ("env: { SIZE: '15' }", "env: { SIZE: '205' }");
    machine.set("HIGHWATER_NODE_MEMORY", "384MiB");
    let run = run(
        machine,
        &[("a", script, large), ("b", script, small), ("c", script, small), ("d", script, small)],
    );
    assert!(tasks(&run).all(|(_, task)| outcomes(task) == ["succeeded"] && peak(task) < 8.0), "{run:#}");
}

fn the_task_that_overfills_it_fails_and_another_user_does_not(machine: &mut Machine) {
    let run = run(
        machine,
        &[
            ("modest", "fill a 150; helper touch 50 mark full await over touch 5 sleep 0.2", "memory: 64MiB"),
            ("greedy", "helper await full; fill b 400; sleep 60", "memory: { start: 32MiB }"),
            ("end", "touch over", "after: [greedy], when: always"),
        ],
    );
    let greedy = &run["tasks"]["greedy"];
    assert_eq!(outcomes(greedy), ["failed"], "{run:#}");
    assert_eq!(last(greedy)["reason"], "took its run's scratch over its size of 256 MiB. Raise `scratch`");
    for other in ["modest", "end"] {
        assert_eq!(outcomes(&run["tasks"][other]), ["succeeded"], "{run:#}");
    }
    await_removal(machine);
}

fn a_brief_task_that_leaves_it_overfull_fails(machine: &mut Machine) {
    let run = run(machine, &[("full", "fill a 256", ""), ("more", "fill b 4", "after: [full]")]);
    assert_state(&run["tasks"]["full"], "succeeded");
    assert!(text(&run["tasks"]["more"]["reason"]).contains("Raise `scratch`"), "{run:#}");
}

fn its_room_is_no_way_round_a_cap(machine: &mut Machine) {
    let run = run(machine, &[("task", "fill a 10; helper touch 100 sleep 60", "")]);
    assert_eq!(last(&run["tasks"]["task"])["reason"], "went over its cap of 32 MiB", "{run:#}");
}

fn it_outlasts_a_crash_of_the_agent_but_not_of_the_launcher(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(&workflow(
        machine,
        &[
            ("write", "echo $$ >writer; echo kept >$S/note; helper await go", ""),
            ("read", "cp $S/note copy; mv copy note; sleep 600", "after: [write], rerun: false"),
        ],
    ));
    let writer = machine.await_pid("writer");
    cluster.agents[0].stop(Signal::SIGKILL);
    machine.write("go", "");
    eventually("the launcher has no attempt", || !is_alive(writer));
    cluster.agents[0].start_again();
    machine.await_file("note");
    assert_eq!(machine.read("note"), "kept\n");
    assert!(folder(machine).exists());
    cluster.kill_launcher("n1");
    await_removal(machine);
    assert_state(&machine.await_run(&id), "failed");
}

fn it_is_reserved_once_and_is_not_residue(machine: &mut Machine) {
    let tasks =
        [("write", "fill a 200", ""), ("hold", "helper sleep 0.7 mark held await over", "after: [write]")];
    let id = machine.start(&workflow(machine, &tasks));
    machine.await_file("held");
    let node = &machine.json(&["nodes"])["nodes"][0];
    assert_eq!([&node["memory_bytes"], &node["reserved_bytes"]].map(mebibytes), [1024.0, 288.0]);
    machine.write("over", "");
    machine.await_run(&id);
    assert_eq!(outcomes(&machine.run_task("helper touch 100", "memory: 1GiB")), ["succeeded"]);
}

fn shared_memory_is_need_but_a_mapped_file_of_the_folder_is_not(machine: &mut Machine) {
    let run = run(machine, &[("task", "fill a 100; helper map $S/a share 60 sleep 1", "memory: 80MiB")]);
    assert_state(&run, "succeeded");
    assert!((60.0..68.0).contains(&peak(&run["tasks"]["task"])), "{run:#}");
}

fn it_belongs_to_the_tasks_user(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 1777 .");
    cluster.add_agent(&["--run-as", "nobody"]);
    let run = run(machine, &[("task", "stat -c '%U %a' $S >owner; fill a 270", "")]);
    assert_eq!(machine.read("owner"), "nobody 700\n");
    assert!(text(&run["tasks"]["task"]["reason"]).contains("Raise `scratch`"), "{run:#}");
    await_removal(machine);
}

fn it_is_removed_after_a_failure_and_a_cancel(machine: &mut Machine) {
    assert_state(
        &run(machine, &[("task", "mkdir $S/locked; fill locked/a 1; chmod 0 $S/locked; false", "")]),
        "failed",
    );
    await_removal(machine);
    let id = machine.start(&workflow(machine, &[("task", "fill a 1; helper mark began await never", "")]));
    machine.await_file("began");
    assert!(folder(machine).exists());
    machine.json(&["cancel", &id]);
    await_removal(machine);
}

fn it_serves_a_pipe_under_every_policy(machine: &mut Machine) {
    let workflow = "defaults: { scratch: 128MiB }\ntasks:
        write:
          pipe:
            - { run: head -c 100M /dev/zero, memory: 32MiB }
            - { run: cat >$HIGHWATER_TASK_SCRATCH/a, memory: 32MiB }
        read: { run: test -s $HIGHWATER_TASK_SCRATCH/a, after: [write], memory: 32MiB }";
    for policy in ["flow", "c-idm", "idm", "full-parallel"] {
        for bound in [&[][..], &["--memory", "192MiB"]] {
            assert_state(&machine.run(workflow, &[&["--policy", policy], bound].concat()), "succeeded");
        }
    }
}
