//! Caps hold, running out of memory is told from other failures, and learned tasks get what they need.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        a_killed_child_fails_the_task_though_the_shell_exits_zero,
        a_parent_that_waits_for_a_killed_worker_is_ended,
        status_137_and_sigkill_are_not_out_of_memory,
        the_overrunner_dies_and_its_neighbour_does_not,
        a_task_that_outgrows_a_full_node_is_retried_larger,
        a_need_above_the_node_tries_all_of_it_and_then_fails_with_advice,
        a_learned_task_is_held_to_its_max,
        the_enforcement_is_stated_for_the_node_and_the_attempt,
    ],
    [Nothing] => [
        estimates_rise_after_a_kill_and_fall_again,
        a_fixed_size_above_the_node_is_refused,
        a_big_task_is_not_starved_by_a_stream_of_small_ones,
        full_parallel_tasks_compete_under_the_stage_cap,
        a_task_that_sizes_itself_is_told_no_less_from_run_to_run,
        a_listed_exit_status_is_retried_with_more_and_what_was_enough_is_kept,
        a_listed_exit_status_that_no_memory_mends_ends_with_the_whole_node,
    ],
    [Cgroup, Program("node")] => [node_that_sized_its_heap_from_a_small_cap_is_retried_with_more],
    [Cgroup] => [
        a_task_just_under_its_cap_never_stalls,
        a_lone_borrower_that_needs_nine_times_its_estimate_takes_one_attempt,
        on_a_full_node_a_ninefold_need_kills_no_neighbour,
        recalling_a_loan_that_kernel_memory_fills_kills_nobody,
        capacity_is_the_smallest_limit_up_the_tree_less_a_reserve,
    ],
}

fn reservations(task: &Value) -> Vec<f64> {
    attempts(task).iter().map(|attempt| mebibytes(&attempt["reserved_bytes"])).collect()
}

fn a_killed_child_fails_the_task_though_the_shell_exits_zero(machine: &mut Machine) {
    let run = machine.run(
        "tasks:
           step: { run: helper touch 200 sleep 60 | cat >out; echo done, shell: sh, memory: 64MiB }
           next: { run: touch flowed, after: [step] }",
        &[],
    );
    assert_eq!(outcomes(&run["tasks"]["step"]), ["out_of_memory"], "{run:#}");
    assert!(text(&run["tasks"]["step"]["reason"]).contains("Raise `memory`"));
    assert_state(&run["tasks"]["next"], "skipped");
    assert!(!machine.has("flowed"));
}

fn a_parent_that_waits_for_a_killed_worker_is_ended(machine: &mut Machine) {
    let task = machine.run_task("helper touch 200 sleep 600 & helper await never", "memory: 64MiB");
    assert_eq!(outcomes(&task), ["out_of_memory"]);
}

fn status_137_and_sigkill_are_not_out_of_memory(machine: &mut Machine) {
    let killed = machine.run_task("kill -KILL $$", "retries: 1, memory: { start: 64MiB }");
    assert_eq!((outcomes(&killed), reservations(&killed)), (vec!["failed"; 2], vec![64.0; 2]));
    assert_eq!((&last(&killed)["signal"], &last(&killed)["exit_code"]), (&9.into(), &Value::Null));
    let exited = machine.run_task("exit 137", "");
    assert_eq!((outcomes(&exited), &last(&exited)["exit_code"]), (vec!["failed"], &137.into()));
}

fn the_overrunner_dies_and_its_neighbour_does_not(machine: &mut Machine) {
    let run = machine.set("HIGHWATER_NODE_MEMORY", "400MiB").run(
        "tasks:
           neighbour: { run: helper touch 280 mark full await over, memory: 300MiB }
           hog: { run: helper await full touch 250 sleep 60, memory: { start: 32MiB, max: 100MiB }, rerun: false }
           end: { run: touch over, after: [hog], when: always, memory: 32MiB }",
        &[],
    );
    assert_eq!(outcomes(&run["tasks"]["hog"]), ["out_of_memory"], "{run:#}");
    assert_eq!(outcomes(&run["tasks"]["neighbour"]), ["succeeded"], "{run:#}");
}

fn a_task_that_outgrows_a_full_node_is_retried_larger(machine: &mut Machine) {
    let run = machine.set("HIGHWATER_NODE_MEMORY", "400MiB").run(
        r#"tasks:
           neighbour: { run: helper mark full await over, memory: 330MiB, duration: 1h }
           hog:
             run: if [ $HIGHWATER_TASK_ATTEMPT = 2 ]; then exit; fi; helper await full creep 200 sleep 60
             memory: { start: 32MiB }
           release: { run: 'until highwater status last --json | grep -qE "out_of_memory|gave_way"; do sleep 0.1; done; touch over', memory: 32MiB, duration: 1h }"#,
        &[],
    );
    let hog = &run["tasks"]["hog"];
    let first = if machine.is_under_watchdog() { "out_of_memory" } else { "gave_way" };
    assert_eq!(outcomes(hog), [first, "succeeded"], "{run:#}");
    assert!(reservations(hog)[1] > mebibytes(&attempts(hog)[0]["peak_bytes"]).min(38.0), "{hog:#}");
    assert_state(&run, "succeeded");
}

fn a_need_above_the_node_tries_all_of_it_and_then_fails_with_advice(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB");
    let task = machine.run_task("helper touch 300 sleep 60", "memory: { start: 32MiB }");
    assert!(outcomes(&task).iter().all(|outcome| *outcome == "out_of_memory"), "{task:#}");
    assert!(attempts(&task).len() <= 4 && mebibytes(&last(&task)["peak_bytes"]) > 230.0, "{task:#}");
    assert!(text(&task["reason"]).contains("more than the largest node has (256 MiB)"), "{task:#}");
}

fn a_learned_task_is_held_to_its_max(machine: &mut Machine) {
    let task = machine.run_task("helper touch 300 sleep 60", "memory: { start: 32MiB, max: 100MiB }");
    assert!(text(&task["reason"]).contains("its `max` of 100 MiB"), "{task:#}");
}

fn the_enforcement_is_stated_for_the_node_and_the_attempt(machine: &mut Machine) {
    let task = machine.run_task("true", "");
    let mode = text(&last(&task)["enforcement"]);
    assert_eq!(machine.json(&["nodes"])["nodes"][0]["enforcement"], mode);
    let cgroup = if own_v1_cgroup().is_some() { "cgroup-v1" } else { "cgroup-v2" };
    assert_eq!(mode, if machine.is_under_watchdog() { "watchdog" } else { cgroup });
}

/// A soft limit below the cap would stall the task each time that it grows, since it has no memory that can be
/// reclaimed.
fn a_task_just_under_its_cap_never_stalls(machine: &mut Machine) {
    let script = format!(
        "helper touch 100 mark full await over & helper await full {}mark over; wait",
        "touch 20 free ".repeat(10)
    );
    let task = machine.run_task(&script, "memory: 128MiB, timeout: 10m");
    assert_eq!(outcomes(&task), ["succeeded"], "{task:#}");
}

fn a_lone_borrower_that_needs_nine_times_its_estimate_takes_one_attempt(machine: &mut Machine) {
    let run = machine.run(
        "tasks:
           neighbour: { run: helper touch 50 mark full await over, memory: 500MiB }
           surge: { run: helper await full touch 288 mark over, memory: { start: 32MiB } }",
        &[],
    );
    let surge = &run["tasks"]["surge"];
    assert_eq!(outcomes(surge), ["succeeded"], "{run:#}");
    assert_eq!(reservations(surge), [32.0]);
    assert_state(&run, "succeeded");
}

/// The surge runs at full speed, so its pause may come too late. Either way it alone pays.
fn on_a_full_node_a_ninefold_need_kills_no_neighbour(machine: &mut Machine) {
    let id = machine.set("HIGHWATER_NODE_MEMORY", "340MiB").start(
        "defaults: { run: helper touch 80 mark $HIGHWATER_TASK_NAME await over, duration: 1h }
         \ntasks:
           fixed: { memory: 100MiB }
           learned: { memory: { start: 100MiB } }
           borrower:
             run: helper await fixed await learned creep 36 mark borrower await over
             memory: { start: 32MiB }
             rerun: false
           surge: { run: 'test -e over || helper await borrower touch 288', memory: { start: 32MiB } }",
    );
    eventually("the surge has been ended", || {
        machine.json(&["status", &id])["tasks"]["surge"]["attempts"][0]["outcome"].is_string()
    });
    machine.write("over", "");
    let run = machine.await_run(&id);
    let surge = outcomes(&run["tasks"]["surge"]);
    assert!(matches!(surge[..], ["gave_way" | "out_of_memory", "succeeded"]), "{run:#}");
    for neighbour in ["fixed", "learned", "borrower"] {
        assert_eq!(outcomes(&run["tasks"][neighbour]), ["succeeded"], "{neighbour} in {run:#}");
    }
}

/// The inodes of empty files in tmpfs are no part of a task's need, yet the kernel cannot reclaim them.
fn recalling_a_loan_that_kernel_memory_fills_kills_nobody(machine: &mut Machine) {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB").set("FOLDER", folder.path());
    let holder = machine.start(
        "tasks:
           holder:
             run: (cd $FOLDER; seq 24000 | xargs touch); helper mark full await over
             memory: { start: 16MiB }",
    );
    machine.await_file("full");
    let claimant = machine.start("name: claim\ntasks: { claimant: { run: touch over, memory: 240MiB } }");
    eventually("the loan has been recalled or kept", || {
        machine.has("over") || mebibytes(&machine.json(&["nodes"])["nodes"][0]["reserved_bytes"]) > 16.0
    });
    // The test removes the folder, and not the task: `rm -r` needs 7 MiB for so many names, which the task may lack
    // once its loan is recalled.
    drop(folder);
    machine.write("over", "");
    let run = machine.await_run(&holder);
    assert_eq!(outcomes(&run["tasks"]["holder"]), ["succeeded"], "{run:#}");
    assert_state(&machine.await_run(&claimant), "succeeded");
}

fn estimates_rise_after_a_kill_and_fall_again(machine: &mut Machine) {
    let run = |size: u32, keys| machine.run_task(&format!("helper touch {size} sleep 0.1"), keys);
    (0..10).for_each(|_| _ = run(20, ""));
    let killed = machine.run_task("helper touch 300 sleep 60", "memory: { max: 100MiB }");
    assert!(reservations(&killed)[0] < 40.0 && last(&killed)["outcome"] == "out_of_memory", "{killed:#}");
    assert_state(&run(300, ""), "succeeded");
    let settled = (0..30).map(|_| reservations(&run(20, ""))[0]).find(|reserved| *reserved < 40.0);
    assert!(settled.is_some(), "the estimate never came down");
}

fn a_fixed_size_above_the_node_is_refused(machine: &mut Machine) {
    machine.write("big.yaml", "tasks: { train: { run: 'true', memory: 1TiB } }");
    for command in ["run", "plan"] {
        machine.highwater(&[command, "big.yaml"]).refused(2, "train needs 1 TiB, but the largest node");
    }
    assert_eq!(machine.json(&["status"])["runs"], serde_json::json!([]));
}

fn a_big_task_is_not_starved_by_a_stream_of_small_ones(machine: &mut Machine) {
    let small = |n| format!("  s{n}: {{ run: 'touch began; sleep 0.{}', memory: 64MiB }}\n", 2 + n % 3);
    machine.set("HIGHWATER_NODE_MEMORY", "256MiB");
    let stream = machine.start(&format!("tasks:\n{}", (0..400).map(small).collect::<String>()));
    machine.await_file("began");
    assert_state(&machine.run_task("true", "memory: 240MiB"), "succeeded");
    let counts = &machine.json(&["cancel", &stream])["counts"];
    assert!(counts["cancelled"].as_u64() > Some(200), "the big task waited for the stream: {counts}");
}

fn full_parallel_tasks_compete_under_the_stage_cap(machine: &mut Machine) {
    let run = machine.run(
        "defaults: { run: helper touch 200 mark $HIGHWATER_TASK_NAME await a await b sleep 60, rerun: false }
         \ntasks: { a: {}, b: {} }",
        &["--policy", "full-parallel", "--memory", "300MiB", "--fail-fast"],
    );
    assert!(tasks(&run).any(|(_, task)| outcomes(task) == ["out_of_memory"]), "{run:#}");
}

fn a_task_that_sizes_itself_is_told_no_less_from_run_to_run(machine: &mut Machine) {
    let script = "echo $HIGHWATER_TASK_MEMORY_BYTES >told; helper touch $((HIGHWATER_TASK_MEMORY_BYTES >> 22)) sleep 0.1";
    machine.write("script", script);
    let run = |command, kind| {
        let task = machine.run_task(command, &format!("kind: {kind}"));
        assert_eq!(outcomes(&task), ["succeeded"], "{task:#}");
        (machine.read("told").trim().parse::<u64>().unwrap() >> 20, reservations(&task)[0])
    };
    for round in 0..4 {
        assert_eq!(run(script, "named"), (256, 256.0));
        let (told, reserved) = run("bash script", "hidden");
        assert!(told == 256 && (round == 0 || reserved < 128.0), "told {told} with {reserved}");
    }
}

fn a_listed_exit_status_is_retried_with_more_and_what_was_enough_is_kept(machine: &mut Machine) {
    machine.write("script", "[ $HIGHWATER_TASK_MEMORY_BYTES -ge 300000000 ] || exit 42");
    assert_eq!(outcomes(&machine.run_task("sh script", "oom_exit_codes: [41]")), ["failed"]);
    assert_eq!(outcomes(&machine.run_task("true", "")), ["succeeded"]);
    let run = || machine.run_task("sh script", "oom_exit_codes: [41, 42]");
    let retried = run();
    assert_eq!(outcomes(&retried), ["out_of_memory", "succeeded"]);
    assert!(reservations(&retried)[1] <= 3.0 * 256.0, "{retried:#}");
    (0..3).for_each(|_| assert_eq!(outcomes(&run()), ["succeeded"]));
}

fn a_listed_exit_status_that_no_memory_mends_ends_with_the_whole_node(machine: &mut Machine) {
    for command in ["run: exit 42", "pipe: [exit 42, cat]"] {
        let run = machine.run(
            &format!("name: {}\ntasks: {{ task: {{ {command}, oom_exit_codes: 42 }} }}", &command[..3]),
            &[],
        );
        let task = &run["tasks"]["task"];
        assert!(attempts(task).len() <= 5 && reservations(task).last() > Some(&1023.0), "{task:#}");
        assert!(text(&task["reason"]).contains("more than the largest node has"), "{task:#}");
    }
}

/// The neighbours' reservations leave Node.js a cap of an eighth of the node, although they use none of that
/// memory.
fn node_that_sized_its_heap_from_a_small_cap_is_retried_with_more(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "2GiB");
    machine.write("fill.js", "const kept = Array.from({ length: 400 }, () => new Array(1 << 17).fill(0.5));");
    for (name, command) in [("logged", "node fill.js"), ("silent", "node fill.js 2>/dev/null")] {
        let workflow = format!(
            "name: {name}\ndefaults: {{ memory: {{ start: 16MiB }} }}\ntasks:
               idle: {{ foreach: {{ range: [1, 7] }}, run: helper mark {name}$item await {name} }}
               gate: {{ run: helper await {name}1 await {name}7 }}
               task: {{ run: trap 'touch {name}' EXIT; ulimit -c 0; {command}, after: [gate] }}"
        );
        let task = &machine.run(&workflow, &[])["tasks"]["task"];
        assert_state(task, "succeeded");
        assert_eq!(attempts(task)[0]["reason"], "ran out of Node's heap", "{task:#}");
    }
}

/// Returns the test's own v1 memory cgroup, or `None` if the controller is on v2.
fn own_v1_cgroup() -> Option<String> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    memberships.lines().find_map(|line| Some(line.split_once(":memory:")?.1.into()))
}

/// Runs a script in a cgroup without a limit. That cgroup's parent has 256 MiB, and is a child of the test's own
/// cgroup.
pub fn in_small_container(machine: &Machine, script: &str) -> Printed {
    let Some(own) = own_v1_cgroup() else {
        let user = if nix::unistd::geteuid().is_root() { "" } else { "--user" };
        return machine
            .shell(&format!("systemd-run {user} --quiet --scope -p MemoryMax=256M bash -c '{script}'"));
    };
    let name = machine.root().file_name().unwrap();
    let container = Path::new("/sys/fs/cgroup/memory").join(own.trim_start_matches('/')).join(name);
    fs::create_dir_all(container.join("leaf")).unwrap();
    fs::write(container.join("memory.limit_in_bytes"), "256M").unwrap();
    let printed = machine.shell(&format!("echo $$ >{}/leaf/cgroup.procs; {script}", container.display()));
    eventually("the container is empty", || fs::remove_dir(container.join("leaf")).is_ok());
    fs::remove_dir(container).unwrap();
    printed
}

fn capacity_is_the_smallest_limit_up_the_tree_less_a_reserve(machine: &mut Machine) {
    machine.unset("HIGHWATER_NODE_MEMORY");
    let workflow = "defaults: { run: helper touch 150 sleep 0.2, memory: 170MiB }\ntasks: { a: {}, b: {}, c: {}, d: {} }";
    machine.write("four.yaml", workflow);
    let run =
        in_small_container(machine, "highwater nodes --json >nodes; highwater run four.yaml --json").json();
    let nodes: Value = serde_json::from_str(&machine.read("nodes")).unwrap();
    assert_eq!(mebibytes(&nodes["nodes"][0]["memory_bytes"]), 211.0);
    assert_state(&run, "succeeded");
    assert_eq!(most_reserved(&[&run]), 170.0);
}
