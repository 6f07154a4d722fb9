//! Memory is learned over a task's progress, and tasks share a node although their peaks would not fit together.

use serde_json::json;

use crate::harness::*;

crate::trials! {
    [Cgroup] => [
        an_attempts_shape_is_measured,
        a_task_that_changes_its_input_has_no_shape,
        tasks_whose_peaks_do_not_fit_together_run_side_by_side,
    ],
}

fn an_attempts_shape_is_measured(machine: &mut Machine) {
    let id = machine.start("tasks: { task: { run: helper touch 80 await seen free mark freed await over } }");
    let used = || mebibytes(&machine.json(&["status", &id])["used_bytes"]);
    let began = std::time::Instant::now();
    eventually("the peak is seen", || used() > 75.0);
    machine.write("seen", "");
    eventually("the fall is seen", || used() < 10.0);
    // The low part is then at least half of the attempt, however slow the machine is.
    std::thread::sleep(began.elapsed());
    machine.write("over", "");
    machine.await_run(&id);

    let history = machine.json(&["history", "flow/task"]);
    let shape: Vec<u8> = serde_json::from_value(history["observations"][0]["shape"].clone()).unwrap();
    assert!(shape[..10].contains(&100) && shape[12..].iter().all(|percent| *percent < 15), "{shape:?}");
}

fn a_task_that_changes_its_input_has_no_shape(machine: &mut Machine) {
    machine.write("data", "1\n");
    machine.run_task("sleep 0.3; cat data", "inputs: [data]");
    machine.run_task("sleep 0.3; echo 2 >>data", "inputs: [data]");
    let history = machine.json(&["history", "flow/task"]);
    let observations = history["observations"].as_array().unwrap();
    let shapes = observations.iter().filter(|observation| observation["shape"].is_array()).count();
    assert_eq!((observations.len(), shapes), (2, 1), "{history:#}");
}

/// Each task waits for the other, so the run ends only if both are on the node at once.
fn tasks_whose_peaks_do_not_fit_together_run_side_by_side(machine: &mut Machine) {
    let curve = [100, 4, 4, 4].map(|mebibytes: u64| mebibytes << 20);
    let line = |number: u32| {
        let duration_s = 2.0 + f64::from(number) / 100.0;
        format!("{}\n", json!({ "kind": "early", "duration_s": duration_s, "curve_bytes": curve }))
    };
    machine.write("curves.jsonl", (0..20).map(line).collect::<String>());
    machine.highwater(&["history", "import", "curves.jsonl"]).succeeded();
    let run = machine.run(
        "defaults: { kind: early, cpus: 0.1 }
tasks:
  a: { run: helper touch 98 free mark a await b }
  b: { run: helper touch 98 free mark b await a }",
        &["--memory", "180MiB"],
    );
    assert_state(&run, "succeeded");
    let reserved = |name: &str| mebibytes(&last(&run["tasks"][name])["reserved_bytes"]);
    assert!(reserved("a") + reserved("b") > 180.0, "{run:#}");
}
