//! What users see of a task that is paused for memory, during the pause and after it.

use crate::harness::*;

crate::trials! {
    [Cgroup, Program("curl")] => [every_view_says_who_is_paused_and_for_what],
}

/// A task that may not run again waits for as long as its neighbour is expected to take.
const WORKFLOW: &str = "tasks:
  neighbour: { run: helper touch 8 mark full await over, memory: 224MiB, duration: 1h }
  grows: { run: helper await full creep 48, memory: { start: 16MiB }, rerun: false }";

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

fn every_view_says_who_is_paused_and_for_what(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine.set("HIGHWATER_NODE_MEMORY", "256MiB"), 1, &[]);
    let id = machine.start(WORKFLOW);
    let printed = |arguments: &[&str]| machine.highwater(arguments).stdout;
    let metrics = || cluster.curl(&[&format!("{}/metrics", cluster.coordinator.url)]).stdout;
    let report = || {
        machine.highwater(&["report", &id, "--output", "report.html"]).succeeded();
        machine.read("report.html")
    };
    // A task may go on for a moment with what its own guard band has freed, and then stop for good.
    eventually("the task has been paused for a while", || {
        let task = machine.json(&["status", &id])["tasks"]["grows"].take();
        task["state"] == "running" && task["attempts"][0]["paused_s"].as_f64() > Some(0.5)
    });

    assert_has(&printed(&["status", &id]), &["is paused, and waits for", "2 running (1 paused)"]);
    assert_has(&printed(&["nodes"]), &["n1: 1 task is paused, and waits for"]);
    let explained = printed(&["explain", &id, "grows"]);
    assert_has(&explained, &["Held by:   neighbour of", "Next end:  neighbour of", "this one is protected"]);
    assert_has(&metrics(), &["highwater_attempts_paused 1", "highwater_pauses_total 0"]);
    assert_has(&report(), &["grows is paused, and waits for", "rect class=\"paused\""]);

    machine.write("over", "");
    let run = machine.await_run(&id);
    assert_state(&run, "succeeded");
    assert!(last(&run["tasks"]["grows"])["pause"].is_null() && run["paused"] == 0, "{run:#}");
    assert_has(&printed(&["status", &id]), &["was paused for"]);
    assert_has(&report(), &["was paused for", "rect class=\"paused\""]);
    assert!(metrics().contains("highwater_attempts_paused 0") && !metrics().contains("pauses_total 0"));
}
