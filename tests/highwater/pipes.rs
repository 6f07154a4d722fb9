//! The steps of a `pipe` run together, and are measured and capped alone.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        data_flows_through_and_each_step_has_its_own_peak,
        a_step_is_held_to_its_own_cap_though_the_pipe_has_room,
        a_failed_step_fails_the_whole_and_its_reader_sees_no_end_of_input,
        a_writer_that_loses_its_reader_has_not_failed,
        cancelling_ends_every_step,
        a_pipe_outlasts_a_crash_of_its_agent,
    ],
    [Nothing] => [
        only_the_step_that_ran_out_of_memory_is_retried_larger,
        a_missing_program_fails_the_pipe_and_names_its_step,
        the_steps_share_a_log_a_tmpdir_and_a_timeout,
        a_step_gets_the_inputs_even_if_they_are_more_than_the_kernel_takes,
    ],
}

fn run_pipe(machine: &Machine, keys: &str, steps: &[&str]) -> Value {
    machine.run(&workflow(keys, steps), &[])["tasks"]["task"].take()
}

fn workflow(keys: &str, steps: &[&str]) -> String {
    format!("tasks:\n  task: {{ pipe: [{{ {} }}], {keys} }}", steps.join(" }, { "))
}

fn steps(attempt: &Value) -> &[Value] {
    attempt["steps"].as_array().unwrap_or_else(|| panic!("{attempt:#} has no steps"))
}

fn step_outcomes(attempt: &Value) -> Vec<&str> {
    steps(attempt).iter().map(|step| text(&step["outcome"])).collect()
}

fn step_sizes(attempt: &Value, key: &str) -> Vec<f64> {
    steps(attempt).iter().map(|step| mebibytes(&step[key])).collect()
}

fn data_flows_through_and_each_step_has_its_own_peak(machine: &mut Machine) {
    let task = run_pipe(
        machine,
        "",
        &[
            "run: helper touch 40 sleep 0.3; seq 200000, memory: 64MiB",
            "run: helper touch 150 sleep 0.3; grep 7$, memory: 200MiB",
            "run: wc -l >count, memory: 32MiB",
        ],
    );
    assert_eq!(step_outcomes(last(&task)), ["succeeded"; 3], "{task:#}");
    assert_eq!(machine.read("count"), "20000\n");
    assert_eq!(step_sizes(last(&task), "reserved_bytes"), [64.0, 200.0, 32.0]);
    let peaks = step_sizes(last(&task), "peak_bytes");
    assert!(
        peaks.iter().zip([40.0, 150.0, 0.0]).all(|(peak, own)| (own..own + 8.0).contains(peak)),
        "{peaks:?}"
    );
    assert_eq!(mebibytes(&last(&task)["peak_bytes"]), peaks.iter().sum::<f64>());
}

fn a_step_is_held_to_its_own_cap_though_the_pipe_has_room(machine: &mut Machine) {
    let steps = [
        "run: yes, memory: 500MiB",
        "run: helper touch 200 sleep 60, memory: 64MiB",
        "run: cat, memory: 32MiB",
    ];
    let task = run_pipe(machine, "", &steps);
    assert_eq!(outcomes(&task), ["out_of_memory"], "{task:#}");
    assert_eq!(step_outcomes(last(&task)), ["cancelled", "out_of_memory", "cancelled"]);
    assert_eq!(last(&task)["reason"], "step 2 went over its cap of 64 MiB");
}

fn a_failed_step_fails_the_whole_and_its_reader_sees_no_end_of_input(machine: &mut Machine) {
    let steps =
        ["run: yes", "run: head -1; helper await reading; exit 3", "run: touch reading; cat; touch whole"];
    let task = run_pipe(machine, "", &steps);
    assert_eq!(step_outcomes(last(&task)), ["cancelled", "failed", "cancelled"], "{task:#}");
    assert_eq!((outcomes(&task), &last(&task)["exit_code"]), (vec!["failed"], &3.into()));
    assert_eq!(last(&task)["reason"], "step 2 exited with status 3");
    assert!(!machine.has("whole"));
}

fn a_writer_that_loses_its_reader_has_not_failed(machine: &mut Machine) {
    let task = run_pipe(machine, "", &["run: ['yes']", "run: cat; true", "run: head -2 >out"]);
    assert_eq!((outcomes(&task), machine.read("out")), (vec!["succeeded"], "y\ny\n".into()), "{task:#}");
    let steps = steps(last(&task));
    assert_eq!((&steps[0]["signal"], &steps[1]["exit_code"]), (&13.into(), &141.into()));
}

fn cancelling_ends_every_step(machine: &mut Machine) {
    let id = machine.start(&workflow("", &["run: echo $$ >a; exec sleep 600", "run: echo $$ >b; exec cat"]));
    let pids = ["a", "b"].map(|name| machine.await_pid(name));
    machine.json(&["cancel", &id]);
    assert_state(&machine.await_run(&id), "cancelled");
    eventually("no step is left", || !pids.into_iter().any(is_alive));
}

fn a_pipe_outlasts_a_crash_of_its_agent(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(&workflow(
        &format!("workdir: {}", machine.root().display()),
        &[
            "run: echo before; helper mark began await go; echo after, memory: 32MiB",
            "run: cat >out, memory: 48MiB",
        ],
    ));
    machine.await_file("began");
    cluster.agents[0].stop(Signal::SIGKILL);
    cluster.agents[0].start_again();
    cluster.agents[0].await_ready();
    assert_eq!(mebibytes(&cluster.node("n1")["reserved_bytes"]), 80.0);
    machine.write("go", "");
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["task"]), ["succeeded"]);
    assert_eq!(machine.read("out"), "before\nafter\n");
}

fn only_the_step_that_ran_out_of_memory_is_retried_larger(machine: &mut Machine) {
    // The watchdog kills a task that outgrows a full node, where a cgroup would pause it.
    machine.set("HIGHWATER_ENFORCEMENT", "watchdog");
    let run = machine.set("HIGHWATER_NODE_MEMORY", "400MiB").run(
        r#"tasks:
           neighbour: { run: helper mark full await over, memory: 280MiB }
           task:
             pipe:
               - { run: 'if [ $HIGHWATER_TASK_ATTEMPT = 1 ]; then sleep 60; fi', memory: { start: 32MiB } }
               - run: if [ $HIGHWATER_TASK_ATTEMPT = 1 ]; then helper await full touch 200 sleep 60; fi
                 memory: { start: 32MiB }
           release: { run: 'until highwater status last --json | grep -q out_of_memory; do sleep 0.1; done; touch over', memory: 32MiB }"#,
        &[],
    );
    let task = &run["tasks"]["task"];
    assert_eq!(outcomes(task), ["out_of_memory", "succeeded"], "{run:#}");
    let again = step_sizes(last(task), "reserved_bytes");
    assert!(again[0] <= 32.0 && again[1] > 40.0, "{task:#}");
}

fn a_missing_program_fails_the_pipe_and_names_its_step(machine: &mut Machine) {
    let task = run_pipe(machine, "", &["run: sleep 600", "run: [no-such-program]", "run: touch began"]);
    assert_eq!(step_outcomes(last(&task)), ["cancelled", "failed", "cancelled"], "{task:#}");
    assert_eq!(last(&task)["reason"], "step 2 could not start: `no-such-program` was not found on its PATH");
    assert!(!machine.has("began"));
}

fn a_step_gets_the_inputs_even_if_they_are_more_than_the_kernel_takes(machine: &mut Machine) {
    let steps = [r#"run: 'cat "${inputs[@]}"'"#, "run: sort >out"];
    ["few/b c", "few/a"].into_iter().for_each(|name| machine.write(name, format!("{name}\n")));
    assert_state(&run_pipe(machine, "inputs: ['few/*']", &steps), "succeeded");
    assert_eq!(machine.read("out"), "few/a\nfew/b c\n");

    // Whatever the limit on the stack, the kernel accepts at most 6 MiB of arguments.
    let deep = format!("many/{}", format!("{}/", "x".repeat(250)).repeat(14));
    (0..2000).for_each(|number| machine.write(&format!("{deep}{number}"), ""));
    let steps = [r#"run: 'printf "%s\n" "${inputs[@]}"'"#, "run: wc -l >out"];
    assert_state(&run_pipe(machine, &format!("inputs: ['{deep}*']"), &steps), "succeeded");
    assert_eq!(machine.read("out"), "2000\n");
}

fn the_steps_share_a_log_a_tmpdir_and_a_timeout(machine: &mut Machine) {
    let steps = [
        "run: echo first >&2; echo kept >$TMPDIR/note; echo piped",
        "run: read word; cat $TMPDIR/note; echo $word $WHO >&2, env: { WHO: second }",
    ];
    assert_state(&run_pipe(machine, "", &steps), "succeeded");
    assert_eq!(machine.highwater(&["logs", "last", "task"]).stdout, "first\nkept\npiped second\n");
    let late = run_pipe(machine, "timeout: 300ms", &["run: sleep 600", "run: cat"]);
    assert_eq!(step_outcomes(last(&late)), ["timed_out"; 2], "{late:#}");
}
