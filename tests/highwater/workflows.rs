//! What the keys of a workflow file do in a real run.

use serde_json::json;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_failure_skips_its_dependants_and_other_branches_go_on,
        fail_fast_cancels_other_branches_but_runs_the_alert,
        retry_runs_only_what_did_not_succeed,
        retry_repeats_what_went_on_without_a_failed_task,
        a_failed_attempts_partial_output_is_gone_before_the_next,
        a_task_that_may_not_rerun_starts_once,
        values_reach_the_shell_only_as_variables,
        a_secret_reaches_the_task_and_is_stored_nowhere,
        a_run_brings_its_callers_environment_and_umask,
        a_runs_timeout_ends_it,
        every_spelling_of_a_size_is_echoed_in_bytes,
        a_refused_workflow_names_its_line_and_leaves_nothing_behind,
        each_attempt_is_kept_with_its_measurements,
        the_summary_has_the_tail_of_a_failed_tasks_log,
    ],
}

fn states(run: &serde_json::Value) -> Vec<String> {
    tasks(run).map(|(name, task)| format!("{name} {}", text(&task["state"]))).collect()
}

fn a_failure_skips_its_dependants_and_other_branches_go_on(machine: &mut Machine) {
    let run = machine.run(
        "defaults: { run: 'true' }
         \ntasks:
           a: { run: exit 3 }
           b: { after: [a] }
           c: { after: [b], when: failure }
           d: { after: [c], when: failure }
           e: { run: helper await alerted }
           f: { run: touch alerted, after: [a], when: always }",
        &[],
    );
    assert_eq!(
        states(&run),
        ["a failed", "b skipped", "c succeeded", "d skipped", "e succeeded", "f succeeded"]
    );
    assert_state(&run, "failed");
}

fn fail_fast_cancels_other_branches_but_runs_the_alert(machine: &mut Machine) {
    let run = machine.run(
        "tasks:
           a: { run: helper await began; exit 1 }
           b: { run: helper mark began await never }
           c: { run: 'true', after: [a], when: failure }",
        &["--fail-fast"],
    );
    assert_eq!(states(&run), ["a failed", "b cancelled", "c succeeded"]);
}

fn retry_runs_only_what_did_not_succeed(machine: &mut Machine) {
    let workflow = "tasks:
        a: { run: echo a >>ledger }
        b: { run: echo b >>ledger; test -e mended, after: [a] }
        c: { run: echo c >>ledger, after: [b] }";
    assert_state(&machine.run(workflow, &[]), "failed");
    machine.write("mended", "");
    let run = machine.json(&["retry", "last"]);
    assert_eq!(outcomes(&run["tasks"]["b"]), ["failed", "succeeded"]);
    assert_eq!(machine.read("ledger"), "a\nb\nb\nc\n");
    machine.highwater(&["retry", "last"]).refused(2, "nothing to retry");
}

fn retry_repeats_what_went_on_without_a_failed_task(machine: &mut Machine) {
    let workflow = "tasks:
        each: { foreach: [x, y], run: 'test $item = x -o -e mended', allow_failure: true }
        apart: { run: 'true' }
        gather: { run: echo >>ledger, after: each }
        publish: { run: 'true', after: gather }";
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("mended", "");
    let run = machine.json(&["retry", "last"]);
    assert_eq!(outcomes(&run["tasks"]["publish"]), ["succeeded", "succeeded"]);
    assert_eq!(outcomes(&run["tasks"]["apart"]), ["succeeded"]);
    assert_eq!(machine.read("ledger"), "\n\n");
    assert_state(&machine.run(workflow, &["--resume"]), "succeeded");
    assert_eq!(machine.read("ledger"), "\n\n");
    machine.highwater(&["logs", "last", "apart"]).refused(2, "apart was reused from the run");
    machine.highwater(&["history", "apart"]).refused(2, "flow/apart");
}

fn a_failed_attempts_partial_output_is_gone_before_the_next(machine: &mut Machine) {
    let script =
        "echo half >>deep/out; echo kept >>other; [ $HIGHWATER_TASK_ATTEMPT = 2 ]; echo rest >>deep/out";
    let task = machine.run_task(script, "outputs: [deep/out], retries: 1, retry_delay: 100ms");
    assert_eq!(outcomes(&task), ["failed", "succeeded"]);
    assert_eq!([machine.read("deep/out"), machine.read("other")], ["half\nrest\n", "kept\nkept\n"]);
}

fn a_task_that_may_not_rerun_starts_once(machine: &mut Machine) {
    let task =
        machine.run_task("echo >>ledger; helper touch 100 sleep 60", "rerun: false, memory: { max: 48MiB }");
    assert_eq!((outcomes(&task), machine.read("ledger").len()), (vec!["out_of_memory"], 1));
}

fn values_reach_the_shell_only_as_variables(machine: &mut Machine) {
    let value = "$(touch injected); '\"`x` {{ params.text }}";
    let run = machine.run(
        r#"params: { text: default }
tasks:
  shell: { run: 'printf %s "$param_text" >"${outputs[0]}"', outputs: ["it's $(touch injected)"] }
  list: { run: [sh, -c, 'printf %s "$0" >list', "{{ params.text }}"] }"#,
        &["--set", &format!("text={value}")],
    );
    assert_state(&run, "succeeded");
    assert_eq!([machine.read("it's $(touch injected)"), machine.read("list")], [value; 2]);
    assert!(!machine.has("injected"));
}

fn a_secret_reaches_the_task_and_is_stored_nowhere(machine: &mut Machine) {
    machine.set("FROM_CALLER", "caller-4711").write("password", "hunter-4711\n");
    machine
        .run_task(r#"printf %s "$PASSWORD $FROM_CALLER" >seen"#, "secrets: { PASSWORD: { file: password } }");
    assert_eq!(machine.read("seen"), "hunter-4711 caller-4711");
    eventually("the server has left", || machine.daemons().is_empty());
    assert_eq!(machine.shell("grep -rlE '(hunter|caller)-4711' state").stdout, "");
}

fn a_run_brings_its_callers_environment_and_umask(machine: &mut Machine) {
    machine.set("ONLY_AT_FIRST", "1").start("tasks: { keep: { run: helper await never } }");
    machine.write(
        "sub/flow.yaml",
        "tasks: { t: { cpus: 2.5, memory: 64MiB, env: { OWN: x }, run: 'echo $(umask) ${ONLY_AT_FIRST:-} $LATER $OWN \
         $HIGHWATER_TASK_NAME $HIGHWATER_TASK_THREADS $HIGHWATER_TASK_MEMORY_BYTES >seen' } }",
    );
    machine.unset("ONLY_AT_FIRST").shell("umask 027; LATER=later highwater run sub/flow.yaml");
    assert_eq!(machine.read("sub/seen"), "0027 later x t 2 67108864\n");
}

fn a_runs_timeout_ends_it(machine: &mut Machine) {
    let run = machine.run("timeout: 500ms\ntasks: { a: { run: helper await never } }", &[]);
    assert_state(&run, "failed");
    assert!(text(&run["reason"]).contains("timeout"), "{run:#}");
}

fn every_spelling_of_a_size_is_echoed_in_bytes(machine: &mut Machine) {
    let check = |size: &str| {
        machine.write("flow.yaml", format!("tasks: {{ t: {{ run: 'true', memory: {size} }} }}"));
        machine.highwater(&["check", "flow.yaml", "--json"])
    };
    for (size, mib) in [("1G", 1024.0), ("1GB", 1024.0), ("1GiB", 1024.0), ("1.5G", 1536.0), ("1m", 1.0)] {
        assert_eq!(mebibytes(&check(size).json()["tasks"]["t"]["memory_bytes"]), mib, "{size}");
    }
    check("1000").refused(2, "`1000` has no unit");
}

fn a_refused_workflow_names_its_line_and_leaves_nothing_behind(machine: &mut Machine) {
    machine.write("bad.yaml", "tasks:\n  a: { run: touch ran }\n  b: { run: 'true', memroy: 1G }\n");
    let printed = machine.highwater(&["run", "bad.yaml"]);
    printed.refused(2, "bad.yaml:3");
    printed.refused(2, "Did you mean `memory`?");
    assert!(!machine.has("ran") && !machine.has("state"));
}

fn each_attempt_is_kept_with_its_measurements(machine: &mut Machine) {
    machine.write("data", [0; 1234]);
    machine.run_task("helper touch 40 sleep 0.2", "kind: sorter, inputs: [data], features: { rows: 7 }");
    let seen = &machine.json(&["history", "sorter"])["observations"][0];
    assert_eq!([&seen["input_bytes"], &seen["features"]], [&json!(1234), &json!({ "rows": 7.0 })]);
    assert_eq!([&seen["outcome"], &seen["co_running"]], [&json!("succeeded"), &json!(0.0)]);
    assert!(mebibytes(&seen["peak_bytes"]) >= 40.0 && seen["duration_s"].as_f64() >= Some(0.2), "{seen:#}");
    assert!(seen["cpu_time_s"].is_number() && seen["node"].is_string(), "{seen:#}");
}

fn the_summary_has_the_tail_of_a_failed_tasks_log(machine: &mut Machine) {
    machine.write("flow.yaml", r#"tasks: { bad: { run: 'seq 100; printf "\033[2Jwhy\n" >&2; exit 7' } }"#);
    let Printed { code, stdout, stderr } = machine.highwater(&["run", "flow.yaml"]);
    assert_eq!(code, Some(1));
    assert!(stdout.contains("bad failed: exited with status 7") && stdout.contains("| 100\n"), "{stdout}");
    assert!(
        stdout.contains("why") && !stdout.contains('\x1b') && !stderr.contains('\x1b'),
        "{stdout}{stderr}"
    );
    assert!(stderr.contains("started    bad"), "{stderr}");
}
