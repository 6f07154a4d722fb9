//! A `highwater run` inside a task.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        runs_nest_three_deep_while_outer_tasks_hold_every_cpu_and_byte,
        cancelling_the_outer_run_ends_the_inner_one,
        inner_tasks_count_against_the_outer_tasks_cap_and_have_their_own,
    ],
    [Nothing] => [
        runs_nest_on_a_clusters_node,
        a_task_can_run_a_workflow_on_another_cluster,
        a_task_can_retry_and_resume_its_inner_run,
        a_run_of_a_killed_task_does_not_go_on_in_a_later_task,
        a_workflow_that_runs_itself_is_stopped,
        an_inner_run_decides_what_is_done_and_never_waits_for_its_outer_task,
    ],
    [Cgroup] => [a_learned_outer_task_gets_more_memory_for_its_inner_run],
}

/// Writes `middle.yaml`, which runs `inner.yaml`, and returns a workflow that runs `middle.yaml` for two items.
fn three_levels(machine: &Machine, memory: &str) -> String {
    machine.write("inner.yaml", "tasks:\n  leaf: { run: 'echo $HIGHWATER_TASK_NODE > \"leaf-$item\"' }");
    machine.write("middle.yaml", "tasks:\n  step: { run: highwater submit inner.yaml --wait }");
    format!("tasks:\n  outer: {{ foreach: [a, b], run: highwater run middle.yaml, memory: {memory} }}")
}

#[track_caller]
fn assert_ended_cleanly(run: &Value) {
    assert_eq!((&run["state"], &run["notices"]), (&json!("succeeded"), &json!([])), "{run:#}");
}

fn runs_nest_three_deep_while_outer_tasks_hold_every_cpu_and_byte(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "2").set("HIGHWATER_NODE_NAME", "here");
    assert_ended_cleanly(&machine.run(&three_levels(machine, "512MiB"), &[]));
    assert_eq!([machine.read("leaf-a"), machine.read("leaf-b")], ["here\n"; 2]);
}

fn runs_nest_on_a_clusters_node(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "1").set("XDG_STATE_HOME", "/dev/null/no-home");
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    assert_ended_cleanly(&machine.run(&three_levels(machine, "auto"), &[]));
    assert_eq!([machine.read("leaf-a"), machine.read("leaf-b")], ["n1\n"; 2]);
}

fn a_task_can_run_a_workflow_on_another_cluster(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("inner.yaml", "tasks:\n  leaf: { run: echo $HIGHWATER_TASK_NODE > leaf }");
    machine.write("flow.yaml", "tasks:\n  outer: { run: highwater run inner.yaml }");
    assert_ended_cleanly(&machine.json(&["run", "flow.yaml", "--state-dir", "state"]));
    assert_eq!(machine.read("leaf"), "n1\n");
    assert_eq!(cluster.request("GET", "/api/v1/runs/last", &[], "").1["name"], "inner");
}

fn cancelling_the_outer_run_ends_the_inner_one(machine: &mut Machine) {
    let inner =
        "on_end: echo $HIGHWATER_RUN_STATE > told\ntasks:\n  leaf: { run: echo $$ > pid; exec sleep 600 }";
    machine.write("inner.yaml", inner);
    for command in ["run", "submit --wait"] {
        machine.shell("rm -f pid told");
        let id =
            machine.start(&format!("tasks:\n  outer: {{ run: highwater {command} inner.yaml, grace: 3m }}"));
        let leaf = machine.await_pid("pid");
        machine.highwater(&["cancel", &id]).succeeded();
        assert_state(&machine.await_run(&id), "cancelled");
        assert!(!is_alive(leaf) && machine.has("told"), "{command}");
        assert!(machine.daemons().len() <= 2, "only the outer server and its launcher may be left");
    }
}

fn inner_tasks_count_against_the_outer_tasks_cap_and_have_their_own(machine: &mut Machine) {
    let outer = |memory: &str| machine.run_task("highwater run inner.yaml --json > inner.json", memory);
    machine.write("inner.yaml", "tasks:\n  leaf: { run: helper touch 200 sleep 1 }");
    let task = outer("memory: 400MiB");
    assert_state(&task, "succeeded");
    assert!(mebibytes(&last(&task)["peak_bytes"]) >= 200.0, "{task:#}");
    assert_state(&outer("memory: 150MiB"), "failed");

    machine.write("inner.yaml", "tasks:\n  leaf: { run: helper touch 200 sleep 60, memory: 100MiB }");
    assert_eq!(outcomes(&outer("memory: 400MiB")), ["failed"]);
    let inner: Value = serde_json::from_str(&machine.read("inner.json")).unwrap();
    assert_eq!(outcomes(&inner["tasks"]["leaf"]), ["out_of_memory"]);
}

fn a_learned_outer_task_gets_more_memory_for_its_inner_run(machine: &mut Machine) {
    machine.write("inner.yaml", "tasks:\n  leaf: { run: helper touch 300 sleep 0.5, memory: 1GiB }");
    let task = machine.run_task("highwater run inner.yaml", "memory: { start: 64MiB }");
    assert_state(&task, "succeeded");
    assert!(mebibytes(&last(&task)["peak_bytes"]) >= 300.0, "{task:#}");
}

fn a_task_can_retry_and_resume_its_inner_run(machine: &mut Machine) {
    let inner = "tasks:
  first: { run: echo ran >> count; touch a, outputs: [a] }
  second: { run: test -e mended; touch b, inputs: [a], outputs: [b] }";
    machine.write("inner.yaml", inner);
    let script = "highwater run inner.yaml || { touch mended; highwater retry last; }";
    assert_state(&machine.run_task(script, "outputs: [b]"), "succeeded");
    assert_state(&machine.run_task("highwater run inner.yaml --resume", ""), "succeeded");
    assert_eq!(machine.read("count"), "ran\n");
}

fn a_run_of_a_killed_task_does_not_go_on_in_a_later_task(machine: &mut Machine) {
    machine.write("inner.yaml", "tasks:\n  leaf: { run: echo $$ >> pid; exec sleep 600 }");
    let id = machine.start("tasks:\n  outer: { run: highwater run inner.yaml, grace: 0s }");
    machine.await_pid("pid");
    let note = machine.shell("cat state/tasks/*/server.json").json();
    signal(u32::try_from(note["pid"].as_u64().unwrap()).unwrap(), Signal::SIGSTOP);
    machine.highwater(&["cancel", &id]).succeeded();
    machine.await_run(&id);

    machine.write("inner.yaml", "tasks:\n  other: { run: 'true' }");
    assert_state(&machine.run_task("highwater run inner.yaml", ""), "succeeded");
    assert_eq!(machine.read("pid").lines().count(), 1);
    assert_eq!(machine.shell("ls state/tasks").stdout.lines().count(), 1);
}

fn a_workflow_that_runs_itself_is_stopped(machine: &mut Machine) {
    let run =
        machine.run("tasks:\n  again: { run: echo >> levels; highwater run flow.yaml 2>> errors }", &[]);
    assert_state(&run, "failed");
    assert_eq!(machine.read("levels").lines().count(), 16);
    assert!(machine.read("errors").contains("runs may be nested 16 deep"));
}

fn an_inner_run_decides_what_is_done_and_never_waits_for_its_outer_task(machine: &mut Machine) {
    machine.write(
        "inner.yaml",
        "name: inner\ntasks: { copy: { run: cp source copy, inputs: source, outputs: copy } }",
    );
    let outer = "tasks: { outer: { run: highwater run inner.yaml --resume, outputs: copy } }";
    for content in ["old", "new"] {
        machine.write("source", content);
        assert_state(&machine.run(outer, &["--resume"]), "succeeded");
        assert_eq!(machine.read("copy"), content);
    }
    let run = machine.run(&format!("name: inner\n{outer}"), &[]);
    assert!(text(&run["tasks"]["outer"]["attempts"][0]["log_tail"]).contains("another `name`"), "{run:#}");
}
