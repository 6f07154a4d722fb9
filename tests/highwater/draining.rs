//! Taking a node out of service, and putting it back.

use std::process::Child;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_draining_node_finishes_its_tasks_and_gets_no_more_through_restarts,
        waiting_for_a_drain_fails_if_the_node_is_resumed,
        a_misspelt_node_gets_the_nearest_name,
    ],
}

/// Starts a task on `n1` that lasts until `go` exists, and then a command that waits for `n1` to drain.
fn drain_while_busy(cluster: &Cluster, machine: &Machine) -> (String, Child) {
    let id = machine.start("tasks: { t: { run: helper mark began await go, nodes: [n1], memory: 32MiB } }");
    machine.await_file("began");
    let waiting = machine.command(&["nodes", "drain", "n1", "--wait"]).spawn().unwrap();
    eventually("n1 is draining", || cluster.node("n1")["draining"] == true);
    (id, waiting)
}

fn a_draining_node_finishes_its_tasks_and_gets_no_more_through_restarts(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    cluster.add_agent(&["--memory", "100MiB"]);
    let (busy, mut waiting) = drain_while_busy(&cluster, machine);
    assert_eq!(last(&machine.run_task("true", "memory: 32MiB"))["node"], "n2");
    assert!(machine.highwater(&["nodes"]).stdout.contains("draining"));
    cluster.coordinator.crash_and_restart();
    cluster.agents[0].crash_and_restart();
    cluster.await_node("n1", "up");
    let pinned = machine.start("tasks: { t: { run: touch ran, nodes: [n1], memory: 32MiB } }");
    assert!(waiting.try_wait().unwrap().is_none());

    machine.write("go", "");
    let waited = Printed::from(waiting.wait_with_output().unwrap());
    assert_eq!((waited.code, waited.stdout.as_str()), (Some(0), "n1 is drained.\n"), "{waited:?}");
    assert_eq!(outcomes(&machine.await_run(&busy)["tasks"]["t"]), ["succeeded"]);
    assert!(machine.highwater(&["nodes"]).stdout.contains("drained") && !machine.has("ran"));
    assert_eq!(machine.json(&["nodes", "resume", "n1"])["draining"], false);
    assert_state(&machine.await_run(&pinned), "succeeded");
}

fn waiting_for_a_drain_fails_if_the_node_is_resumed(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let (_, waiting) = drain_while_busy(&cluster, machine);
    assert_eq!(machine.highwater(&["nodes", "resume", "n1"]).stdout, "n1 is up, with 1 task running.\n");
    Printed::from(waiting.wait_with_output().unwrap()).refused(1, "resumed before it had drained");
}

fn a_misspelt_node_gets_the_nearest_name(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.highwater(&["nodes", "drain", "m1"]).refused(2, "no node m1. Did you mean `n1`?");
    machine.highwater(&["nodes", "resume", "elsewhere"]).refused(2, "`highwater nodes` lists them");
}
