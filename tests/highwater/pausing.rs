//! A learned task that outgrows a full node is paused, and is ended only when waiting cannot help.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Cgroup] => [
        a_task_that_outgrows_a_full_node_waits_whole_and_goes_on,
        paused_time_does_not_count_towards_the_timeout,
        a_parent_that_watches_its_child_sees_nothing_of_a_pause,
        the_output_of_dd_is_not_cut_short,
        a_paused_pipe_is_cancelled_in_good_order,
        of_two_that_wait_for_each_other_one_gives_way_and_uses_no_retry,
        page_cache_that_fills_the_cap_causes_no_pause,
        a_pause_outlasts_the_agent_and_ends_with_the_launcher,
        a_paused_task_is_woken_for_a_checkpoint_when_its_agent_shuts_down,
    ],
}

/// Leaves 32 MiB of the node free, until the file `over` exists.
const NEIGHBOUR: &str = "neighbour: { run: helper mark full await over, memory: 224MiB, duration: 1h }";
/// A task that may not run again waits for as long as its neighbour is expected to take, so no test races the node.
const PATIENT: &str = "memory: { start: 16MiB }, rerun: false";

fn start_beside_neighbour(machine: &Machine, keys: &str) -> String {
    machine.start(&format!("tasks:\n  {NEIGHBOUR}\n  task: {{ {keys} }}"))
}

/// Returns the task's attempt, once that is paused.
fn await_pause(machine: &Machine, id: &str) -> Value {
    eventually_some("the task is paused", || {
        let task = machine.json(&["status", id])["tasks"]["task"].take();
        let attempt = task["attempts"].get(0)?;
        assert!(attempt["outcome"].is_null(), "{task:#}");
        attempt["pause"].is_object().then(|| attempt.clone())
    })
}

fn is_stopped_by_signal(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT")
}

/// With `set -m` the shell would notice that its child has been stopped, and go on with status 147.
fn a_task_that_outgrows_a_full_node_waits_whole_and_goes_on(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB").write(
        "script",
        "sleep 600 & kill -STOP $!; echo $! >stopped
         until grep -q 'State:.T' /proc/$!/status; do sleep 0.01; done
         helper tick ticks & ticker=$!
         bash -mc 'helper await full await ticks creep 48; echo $? >status'
         helper mark grown await end; kill -KILL $ticker $(<stopped)",
    );
    let id = start_beside_neighbour(machine, &format!("run: bash script, {PATIENT}"));
    let attempt = await_pause(machine, &id);
    assert!(mebibytes(&attempt["pause"]["wants_bytes"]) > 0.0, "{attempt:#}");
    // The ticker writes every millisecond, and each look at the run takes longer than that.
    let ticks_after_a_look = || (await_pause(machine, &id), machine.read("ticks")).1;
    eventually("every process stands still", || ticks_after_a_look() == ticks_after_a_look());

    machine.write("over", "");
    machine.await_file("grown");
    let ticks = machine.read("ticks");
    eventually("every process has gone on", || machine.read("ticks") != ticks);
    assert!(is_stopped_by_signal(machine.await_pid("stopped")));
    machine.write("end", "");
    let task = machine.await_run(&id)["tasks"]["task"].take();
    assert_eq!((outcomes(&task), machine.read("status")), (vec!["succeeded"], "0\n".into()), "{task:#}");
    assert!(last(&task)["pauses"].as_u64() >= Some(1) && last(&task)["paused_s"].as_f64() > Some(0.0));
}

/// `script` stops itself for good if it hears that its child has been sent STOP.
fn a_parent_that_watches_its_child_sees_nothing_of_a_pause(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB");
    let id = start_beside_neighbour(
        machine,
        &format!("run: script -qec 'helper await full creep 48' /dev/null, {PATIENT}"),
    );
    await_pause(machine, &id);
    machine.write("over", "");
    assert_state(&machine.await_run(&id), "succeeded");
}

fn the_output_of_dd_is_not_cut_short(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB");
    let script = "helper await full; dd if=/dev/zero bs=64M count=1 | wc -c >size";
    let id = start_beside_neighbour(machine, &format!("run: '{script}', memory: {{ start: 16MiB }}"));
    eventually("the task has met its cap", || {
        let attempt = machine.json(&["status", &id])["tasks"]["task"]["attempts"][0].take();
        attempt["pause"].is_object() || attempt["outcome"].is_string()
    });
    machine.write("over", "");
    assert_state(&machine.await_run(&id), "succeeded");
    assert_eq!(machine.read("size").trim(), (64 << 20).to_string());
}

fn paused_time_does_not_count_towards_the_timeout(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "240MiB");
    let id =
        start_beside_neighbour(machine, &format!("run: helper await full creep 20, timeout: 5s, {PATIENT}"));
    eventually("the pause has outlasted the timeout", || {
        await_pause(machine, &id)["paused_s"].as_f64() > Some(5.0)
    });
    machine.write("over", "");
    assert_state(&machine.await_run(&id), "succeeded");
}

fn a_paused_pipe_is_cancelled_in_good_order(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "272MiB");
    machine.write("reader", "trap 'touch tidied; exit' TERM; echo $$ >reader.pid; helper tick ticks & wait");
    let steps = "[{ run: helper await full await ticks creep 48, memory: { start: 16MiB } }, \
                 { run: exec bash reader, memory: 16MiB }]";
    let id = start_beside_neighbour(machine, &format!("pipe: {steps}, rerun: false, grace: 10m"));
    let ticks_after_a_look = || (await_pause(machine, &id), machine.read("ticks")).1;
    eventually("the other step stands still too", || ticks_after_a_look() == ticks_after_a_look());
    machine.json(&["cancel", &id]);
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["task"]), ["cancelled"]);
    assert!(machine.has("tidied") && !is_alive(machine.await_pid("reader.pid")));
}

fn of_two_that_wait_for_each_other_one_gives_way_and_uses_no_retry(machine: &mut Machine) {
    let run = machine.set("HIGHWATER_NODE_MEMORY", "96MiB").run(
        "defaults: { memory: { start: 16MiB }, retries: 0 }\ntasks:
           old: { run: helper touch 24 mark old await young creep 48 }
           gate: { run: helper await old, memory: 16MiB }
           young: { run: helper touch 24 mark young creep 48, after: [gate] }",
        &[],
    );
    assert_eq!(outcomes(&run["tasks"]["old"]), ["succeeded"], "{run:#}");
    assert_eq!(outcomes(&run["tasks"]["young"]), ["gave_way", "succeeded"], "{run:#}");
    assert!(text(&attempts(&run["tasks"]["young"])[0]["reason"]).starts_with("gave way, as "));
}

fn page_cache_that_fills_the_cap_causes_no_pause(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB");
    let script =
        "helper await full; head -c 64M /dev/zero >file; helper touch 16 read file read file mark over";
    let id = start_beside_neighbour(machine, &format!("run: {script}, {PATIENT}"));
    let task = machine.await_run(&id)["tasks"]["task"].take();
    assert_eq!((outcomes(&task), &last(&task)["pauses"]), (vec!["succeeded"], &Value::Null), "{task:#}");
}

fn a_pause_outlasts_the_agent_and_ends_with_the_launcher(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine.set("HIGHWATER_NODE_MEMORY", "256MiB"), 1, &[]);
    let script = "echo $$ >pid; exec helper await full creep 48";
    let id = start_beside_neighbour(machine, &format!("run: '{script}', {PATIENT}"));
    await_pause(machine, &id);
    cluster.agents[0].crash_and_restart();
    cluster.agents[0].await_ready();
    await_pause(machine, &id);

    let pid = machine.await_pid("pid");
    cluster.kill_launcher("n1");
    eventually("the paused process is gone", || !is_alive(pid));
    machine.write("over", "");
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["task"]), ["lost"]);
}

fn a_paused_task_is_woken_for_a_checkpoint_when_its_agent_shuts_down(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine.set("HIGHWATER_NODE_MEMORY", "256MiB"), 1, &[]);
    // The child frees nothing, but it stops growing, as a program does while it saves.
    machine.write("script", "trap ': >saved' USR1; helper await full creep 29 sleep 600 & wait; wait");
    let keys = "run: exec bash script, checkpoint: { signal: USR1, takes: 1s }";
    let id = start_beside_neighbour(machine, &format!("{keys}, {PATIENT}"));
    await_pause(machine, &id);
    cluster.agents[0].stop(Signal::SIGTERM);
    assert!(machine.has("saved"));
}
