//! `memory: { min: SIZE }`.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_task_never_gets_less_than_its_min_and_may_get_more,
        each_step_of_a_pipe_has_its_min,
        a_min_that_no_node_or_bound_holds_is_refused,
        on_a_cluster_the_task_waits_for_a_node_that_holds_its_min,
    ],
}

fn a_task_never_gets_less_than_its_min_and_may_get_more(machine: &mut Machine) {
    let keys = "memory: { min: 300MiB }";
    // The first run has no history, and the others have learned that the task needs next to nothing.
    for _ in 0..3 {
        let task = machine.run_task("env > told", keys);
        assert_eq!(
            (mebibytes(&last(&task)["reserved_bytes"]), text(&last(&task)["basis"])),
            (300.0, "minimum")
        );
        assert!(machine.read("told").contains(&format!("HIGHWATER_TASK_MEMORY_BYTES={}\n", 300 << 20)));
    }
    assert_eq!(mebibytes(&machine.json(&["plan", "flow.yaml"])["tasks"]["task"]["memory_bytes"]), 300.0);
    assert!(machine.highwater(&["explain", "last", "task"]).stdout.contains("the `min` in its file"));

    let large = |_| machine.run_task("helper touch 400 sleep 0.3", &format!("{keys}, kind: large"));
    let [_, learned] = [1, 2].map(large);
    assert_state(&learned, "succeeded");
    assert!(mebibytes(&last(&learned)["reserved_bytes"]) >= 400.0, "{learned:#}");
}

fn each_step_of_a_pipe_has_its_min(machine: &mut Machine) {
    let steps = "[{ run: echo, memory: { min: 500MiB } }, cat, { run: cat, memory: auto }]";
    for _ in 0..2 {
        let run = machine.run(&format!("tasks:\n  p: {{ pipe: {steps}, memory: {{ min: 200MiB }} }}"), &[]);
        let reserved = |step: usize| mebibytes(&last(&run["tasks"]["p"])["steps"][step]["reserved_bytes"]);
        assert!(reserved(0) == 500.0 && reserved(1) == 200.0 && reserved(2) < 200.0, "{run:#}");
    }
}

fn a_min_that_no_node_or_bound_holds_is_refused(machine: &mut Machine) {
    machine.write("flow.yaml", "tasks:\n  big: { run: 'true', memory: { min: 2GiB } }");
    machine.highwater(&["run", "flow.yaml"]).refused(2, "big needs 2 GiB, but the largest node");
    machine.highwater(&["plan", "flow.yaml"]).refused(2, "big needs 2 GiB");
    machine.highwater(&["run", "flow.yaml", "--memory", "100MiB"]).refused(2, "bounded to 100 MiB");
}

fn on_a_cluster_the_task_waits_for_a_node_that_holds_its_min(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    cluster.add_agent(&["--memory", "200MiB"]);
    let id = machine.start("tasks:\n  big: { run: 'true', memory: { min: 400MiB } }");
    let status = machine.json(&["status", &id]);
    assert!(status["notices"].to_string().contains("big needs 400 MiB"), "{status:#}");
    cluster.add_agent(&[]);
    assert_eq!(last(&machine.await_run(&id)["tasks"]["big"])["node"], "n2");
}
