//! Learned cpus and thread variables, with real processes.

use serde_json::json;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        tasks_that_wait_run_side_by_side_once_their_kind_is_known,
        thread_variables_follow_given_cpus_and_yield_to_the_users,
        only_commands_and_jobs_that_ask_for_it_get_thread_variables,
        an_inner_run_does_not_take_the_outer_tasks_thread_variables_for_the_users,
    ],
    [Program("taskset"), EachEnforcement] => [threads_that_had_to_share_one_cpu_count_in_full],
}

/// Prints `OMP_NUM_THREADS`, one variable that would override it, and one that would not.
const SHOW: &str = "echo ${OMP_NUM_THREADS-none} ${MKL_NUM_THREADS-none} ${GOMAXPROCS-none}";

fn without_thread_variables(machine: &mut Machine) -> &mut Machine {
    machine.write("show", SHOW);
    let unset = "unset OMP_NUM_THREADS MKL_NUM_THREADS GOMAXPROCS";
    assert_eq!(machine.shell("sh show").stdout, "none none none\n", "run `{unset}` before this test");
    machine
}

fn tasks_that_wait_run_side_by_side_once_their_kind_is_known(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "2");
    let first = machine.run("tasks: { wait: { run: [sleep, '2'] } }", &[]);
    assert_eq!(last(&first["tasks"]["wait"])["cpus_basis"], "unmeasured");

    let meet = "touch $item; until [ -e a -a -e b -a -e c ]; do sleep 0.2; done";
    machine.write("flow.yaml", format!("tasks: {{ wait: {{ foreach: [a, b, c], run: '{meet}' }} }}"));
    let says = |arguments: &[&str], part: &str| {
        let printed = machine.highwater(arguments).stdout;
        assert!(printed.contains(part), "{arguments:?} printed {printed}");
    };
    says(&["run", "flow.yaml", "-n"], "cpus (learned)");
    says(&["plan", "flow.yaml"], "The cpus of 3 tasks are learned");
    says(&["history", "flow/wait"], "no `cpus` counts as 0.");
    assert_state(&machine.json(&["run", "flow.yaml"]), "succeeded");
    says(&["status", "last"], "cpus (learned)");
    says(&["explain", "last", "wait[a]"], "Cpus:      0.");

    // A bound above the node's cpus says how many tasks run at once.
    let run = machine.json(&["run", "flow.yaml", "--cpus", "3"]);
    let attempt = last(&run["tasks"]["wait[a]"]);
    assert_eq!([&attempt["cpus"], &attempt["cpus_basis"]], [&json!(1.0), &json!("bound")]);
}

fn threads_that_had_to_share_one_cpu_count_in_full(machine: &mut Machine) {
    // Each of four loops goes on until it has had a fifth of a second of the one cpu.
    machine.write("spin", "until read -r ran _ </proc/$$/schedstat && [ $ran -gt 200000000 ]; do :; done");
    let script = "cpu=$(taskset -cp $$ | grep -o '[0-9]*$')
        for _ in 1 2 3 4; do taskset -c $cpu sh spin & done; wait";
    assert_state(&machine.run_task(script, ""), "succeeded");
    let learned = &machine.json(&["history", "flow/task"])["learned"]["cpus"];
    assert!((2.0..5.0).contains(&learned["demand"].as_f64().unwrap()), "{learned:#}");
    let next = machine.run_task("echo $HIGHWATER_TASK_THREADS >told", "");
    assert!(last(&next)["cpus"].as_f64().unwrap() >= 2.0, "{next:#}");
    assert_eq!(machine.read("told"), "1\n");
}

fn thread_variables_follow_given_cpus_and_yield_to_the_users(machine: &mut Machine) {
    let workflow = |cpus: f64| {
        format!(
            "tasks:
  given: {{ run: sh show >given, cpus: {cpus}, memory: 50MiB, outputs: given }}
  learned: {{ run: sh show >learned }}
  in_env: {{ run: sh show >in_env, cpus: 2, env: {{ OMP_NUM_THREADS: '5' }} }}
  in_command: {{ run: OMP_NUM_THREADS=1 sh show >in_command, cpus: 2 }}
  steps: {{ pipe: [{{ run: sh show, cpus: 3 }}, {{ run: 'cat >steps; sh show >>steps' }}] }}"
        )
    };
    let machine = without_thread_variables(machine);
    assert_state(&machine.run(&workflow(2.5), &[]), "succeeded");
    assert_eq!(
        ["given", "learned", "in_env", "in_command", "steps"].map(|name| machine.read(name)),
        ["2 2 2\n", "none none none\n", "5 none 2\n", "1 none 2\n", "3 3 3\nnone none none\n"]
    );
    assert_eq!(started(&machine.run(&workflow(4.0), &["--resume"])), [""; 0]);

    machine.set("GOMAXPROCS", "7");
    assert_state(&machine.run(&workflow(0.5), &[]), "succeeded");
    assert_eq!(machine.read("given"), "1 1 7\n");
}

fn only_commands_and_jobs_that_ask_for_it_get_thread_variables(machine: &mut Machine) {
    let script = r#"set -e; highwater exec -- sh show; highwater exec --cpus 2 -- sh show
        run=$(highwater jobs open engine)
        highwater jobs add $run --cpus 3 --stdout given -- sh show >/dev/null
        echo '{"jobs": [
            {"rule": "r", "argv": ["sh", "show"], "cpus": 3, "stdout": "off", "thread_variables": false},
            {"rule": "r", "argv": ["/bin/sh", "show"], "cpus": 3, "stdout": "exact", "clear_env": true}]}' >jobs
        highwater jobs add $run --file jobs >/dev/null
        highwater jobs close $run --wait >/dev/null; cat given off exact"#;
    let printed = without_thread_variables(machine).shell(script);
    printed.succeeded();
    assert_eq!(printed.stdout, "none none none\n2 2 2\n3 3 3\nnone none none\nnone none none\n");
}

fn an_inner_run_does_not_take_the_outer_tasks_thread_variables_for_the_users(machine: &mut Machine) {
    let machine = without_thread_variables(machine);
    machine.write("inner.yaml", "tasks: { leaf: { run: sh show >seen, cpus: 2 } }");
    assert_state(&machine.run_task("GOMAXPROCS=3 highwater run inner.yaml", "cpus: 4"), "succeeded");
    assert_eq!(machine.read("seen"), "2 2 3\n");
}
