//! Tasks that save their progress on a signal, and go on from it.

use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        a_drained_task_goes_on_elsewhere_from_its_checkpoint,
        signals_come_at_intervals_and_spare_processes_that_have_no_handler,
    ],
    [Nothing] => [
        an_agent_that_shuts_down_asks_for_a_checkpoint_first,
        the_folder_outlives_a_failure_and_goes_with_the_success,
    ],
}

/// Starts a task that counts, and saves its count on USR1. The task ends only after it has been restarted from a
/// saved count.
fn start_counter(machine: &Machine) -> String {
    let script = r#"state=$HIGHWATER_TASK_CHECKPOINT/count
        if [ -e "$state" ]; then echo "$HIGHWATER_TASK_NODE from $(cat "$state")" >resumed; exit; fi
        trap 'echo $count >"$state"' USR1
        for ((count = 0; ; count++)); do ((count < 3)) || touch counting; sleep 0.05; done"#;
    machine.write("count.sh", script);
    let id = machine.start("tasks: { t: { run: bash count.sh; true, memory: 32MiB, checkpoint: { signal: sigusr1, takes: 2s } } }");
    machine.await_file("counting");
    id
}

fn assert_went_on_at_n2(machine: &Machine, id: &str, first: &str) {
    let run = machine.await_run(id);
    assert_eq!(outcomes(&run["tasks"]["t"]), [first, "succeeded"]);
    let count: u32 = machine.read("resumed").trim().strip_prefix("n2 from ").unwrap().parse().unwrap();
    assert!(count >= 3 && !machine.has(".highwater-checkpoints"));
}

fn a_drained_task_goes_on_elsewhere_from_its_checkpoint(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = start_counter(machine);
    cluster.add_agent(&[]);
    assert_eq!(machine.highwater(&["nodes", "drain", "n1", "--wait"]).stdout, "n1 is drained.\n");
    assert_went_on_at_n2(machine, &id, "cancelled");
}

fn an_agent_that_shuts_down_asks_for_a_checkpoint_first(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = start_counter(machine);
    cluster.add_agent(&[]);
    cluster.agents[0].stop(Signal::SIGTERM);
    assert_went_on_at_n2(machine, &id, "lost");
}

fn signals_come_at_intervals_and_spare_processes_that_have_no_handler(machine: &mut Machine) {
    // The script starts no program while its handler is set, since a forked child briefly has the handler too.
    let script = "helper await go & n=0; trap 'n=$((n + 1))' USR2; while ((n < 2)); do wait $! || :; done
        trap '' USR2; : >go; wait $!";
    let task = machine.run_task(script, "checkpoint: { signal: USR2, every: 1s }");
    assert_eq!(outcomes(&task), ["succeeded"]);
}

fn the_folder_outlives_a_failure_and_goes_with_the_success(machine: &mut Machine) {
    let script = r#"cd "$HIGHWATER_TASK_CHECKPOINT"; test -e half || { touch half; exit 1; }"#;
    assert_state(&machine.run_task(script, "checkpoint: true"), "failed");
    assert!(machine.has(".highwater-checkpoints"));
    machine.highwater(&["retry", "last"]);
    assert_state(&machine.await_run("last"), "succeeded");
    assert!(!machine.has(".highwater-checkpoints"));
    machine.write("flow.yaml", "tasks: { t: { run: x, checkpoint: KILL } }");
    machine.highwater(&["check", "flow.yaml"]).refused(2, "one of the signals USR1");
}
