//! The `log` key, which copies a task's output to a file of the project.

use crate::harness::*;
use crate::hung_mount::with_mount;

crate::trials! {
    [Nothing] => [
        a_log_has_both_streams_while_the_task_runs,
        a_log_is_whole_where_the_nodes_own_is_cut,
        a_log_has_the_last_attempt_and_outlasts_a_failure_even_in_an_output_folder,
        the_logs_of_a_splits_parts_are_joined,
        a_log_replaces_only_a_log_and_its_readers_wait_for_it,
        a_log_that_cannot_be_written_or_is_an_input_stops_the_task,
    ],
    [Root, Program("bindfs")] => [a_log_on_a_hung_mount_holds_up_only_its_own_task],
    [Root] => [a_full_disk_cuts_the_log_and_not_the_task],
}

fn a_log_has_both_streams_while_the_task_runs(machine: &mut Machine) {
    machine.write("sub/logs/t.log", "from an earlier run\n");
    let script = "echo out; echo err >&2; until [ -e go ]; do sleep 0.05; done; echo end";
    let id = machine.start(&format!("tasks:\n  t: {{ run: '{script}', workdir: sub, log: logs/t.log }}"));
    eventually("the log has the first lines", || machine.read("sub/logs/t.log") == "out\nerr\n");
    machine.write("sub/go", "");
    assert_state(&machine.await_run(&id), "succeeded");
    assert_eq!(machine.read("sub/logs/t.log"), "out\nerr\nend\n");
    assert_eq!(machine.highwater(&["logs", "last", "t"]).stdout, "out\nerr\nend\n");
}

fn a_log_is_whole_where_the_nodes_own_is_cut(machine: &mut Machine) {
    let workflow = "tasks:
  flood: { run: seq 4000000, log: new/folder/flood.log }
  reader: { run: seq 4000000 | cmp - new/folder/flood.log, after: flood }";
    assert_state(&machine.run(workflow, &[]), "succeeded");
}

fn a_log_has_the_last_attempt_and_outlasts_a_failure_even_in_an_output_folder(machine: &mut Machine) {
    for log in ["task.log", "out/task.log"] {
        let keys = format!("retries: 1, outputs: [out/], log: {log}");
        let task =
            machine.run_task("echo attempt $HIGHWATER_TASK_ATTEMPT; mkdir -p out; touch out/x; false", &keys);
        assert_eq!(outcomes(&task), ["failed", "failed"]);
        assert!(machine.read(log) == "attempt 2\n" && !machine.has("out/x"));
    }
}

fn the_logs_of_a_splits_parts_are_joined(machine: &mut Machine) {
    machine.write("lines", "a\nb\n");
    let keys = "split: { input: lines, output: joined, parts: 2 }, log: logs/cut";
    assert_state(&machine.run_task("tee /dev/stderr", keys), "succeeded");
    assert_eq!([machine.read("logs/cut"), machine.shell("ls logs").stdout], ["a\nb\n", "cut\n"]);
}

fn a_log_that_cannot_be_written_or_is_an_input_stops_the_task(machine: &mut Machine) {
    machine.write("data", "precious");
    machine.shell("mkfifo fifo; ln -s data link").succeeded();
    let refusals =
        [("data/x", "cannot be written"), ("fifo", "not a plain file"), ("link", "one of its inputs")];
    for (log, cause) in refusals {
        let task = machine.run_task("touch ran", &format!("inputs: [data], log: {log}"));
        assert!(text(&task["reason"]).contains(cause) && !machine.has("ran"), "{task:#}");
    }
    assert_eq!(machine.read("data"), "precious");
}

fn a_log_on_a_hung_mount_holds_up_only_its_own_task(machine: &mut Machine) {
    with_mount(machine, |machine, mount| {
        let script =
            "touch began; until [ -e go ]; do sleep 0.05; done; touch floods; seq 2000000; touch ended";
        let id = machine.start(&format!("name: slow\ntasks:\n  t: {{ run: '{script}', log: mount/t.log }}"));
        machine.await_file("began");
        mount.hang();
        machine.write("go", "");
        machine.await_file("floods");
        assert_state(&machine.run_task("seq 2000000", "log: other.log"), "succeeded");
        assert!(!machine.has("ended"));
        mount.resume();
        assert_state(&machine.await_run(&id), "succeeded");
        machine.shell("cmp other.log real/t.log").succeeded();
    });
}

fn a_full_disk_cuts_the_log_and_not_the_task(machine: &mut Machine) {
    machine.write("flow.yaml", "tasks:\n  t: { run: seq 1000000, log: small/t.log }");
    let script = "mkdir small && mount -t tmpfs -o size=64k tmpfs small && highwater run flow.yaml --json";
    let run =
        Printed::from(machine.program("unshare", &["--mount", "sh", "-c", script]).output().unwrap()).json();
    assert_state(&run, "succeeded");
    assert!(run["notices"].to_string().contains("its log small/t.log is incomplete"), "{run:#}");
}

fn a_log_replaces_only_a_log_and_its_readers_wait_for_it(machine: &mut Machine) {
    machine.write("a.log", "precious");
    let workflow = r#"tasks:
  read: { run: cat a.log > copy, inputs: a.log }
  a: { run: sleep 0.2; echo new, log: "{{ task.name }}.log" }"#;
    for _ in 0..2 {
        assert_state(&machine.run(workflow, &[]), "succeeded");
        assert_eq!(machine.read("copy"), "new\n");
        assert_eq!(machine.shell("cat .highwater/aside/*/*/a.log").stdout, "precious");
    }
    machine.write("flow.yaml", "tasks: { a: { run: 'true', log: x }, b: { run: touch x, outputs: x } }");
    machine.highwater(&["check", "flow.yaml"]).refused(2, "is an output of `b`");
}
