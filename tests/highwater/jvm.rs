//! Real JVMs are sized, measured and retried from outside.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement, Program("javac")] => [
        a_jvm_under_a_script_is_sized_from_its_reservation_and_measured,
        a_heap_that_runs_out_in_any_thread_is_retried_with_double_until_it_is_enough,
        jvms_that_were_not_foreseen_are_counted_once_and_for_all,
    ],
    [Program("javac")] => [
        a_heap_that_the_task_sets_stands_and_is_not_retried_without_end,
        a_heap_worked_out_from_the_tasks_memory_grows_with_it,
        a_task_can_have_its_jvms_left_alone,
        a_generous_first_guess_comes_down_to_the_live_set,
        a_larger_input_on_an_idle_node_takes_one_attempt,
        jvms_side_by_side_divide_the_memory,
        a_launcher_that_reads_the_first_line_of_the_version_finds_it,
        a_mistyped_option_is_refused_as_it_is_without_highwater,
    ],
}

fn compile(machine: &mut Machine) {
    machine.set("JAVA_TOOL_OPTIONS", "-Dkept=yes").write("Churn.java", include_str!("Churn.java"));
    machine.shell("javac -J-XX:TieredStopAtLevel=1 Churn.java").succeeded();
}

/// The heap that the JVM itself reported, in MiB.
fn reported_heap(machine: &Machine) -> f64 {
    let log = machine.highwater(&["logs", "last", "task"]).stdout;
    log.lines()
        .find_map(|line| line.strip_prefix("heap "))
        .unwrap_or_else(|| panic!("{log}"))
        .parse()
        .unwrap()
}

fn reservations(task: &Value) -> Vec<f64> {
    attempts(task).iter().map(|attempt| mebibytes(&attempt["reserved_bytes"])).collect()
}

fn a_jvm_under_a_script_is_sized_from_its_reservation_and_measured(machine: &mut Machine) {
    compile(machine);
    let task = machine.run_task("sh -c 'java Churn 100 20; true' | cat", "memory: 600MiB");
    assert!((380.0..=420.0).contains(&reported_heap(machine)));
    let jvm = &last(&task)["jvm"];
    assert!((410.0..=420.0).contains(&mebibytes(&jvm["heap_max_bytes"])), "{task:#}");
    assert!((80.0..=300.0).contains(&mebibytes(&jvm["live_bytes"])), "{task:#}");
    assert!(jvm["metaspace_bytes"].as_u64() > Some(0) && jvm["gc_time_s"].as_f64() > Some(0.0), "{task:#}");
    assert!(machine.highwater(&["logs", "last", "task"]).stdout.contains("-Dkept=yes"));
}

fn a_heap_that_runs_out_in_any_thread_is_retried_with_double_until_it_is_enough(machine: &mut Machine) {
    compile(machine);
    // The neighbour leaves nothing to borrow until the first attempt has started.
    let neighbour =
        machine.start("name: other\ntasks: { full: { run: helper mark full await out, memory: 960MiB } }");
    machine.await_file("full");
    let script = "java Churn 100 2 thread >>out 2>/dev/null || true";
    let task = machine.run_task(script, "memory: { start: 64MiB }");
    assert_state(&task, "succeeded");
    assert!(text(&attempts(&task)[0]["reason"]).contains("Java heap"), "{task:#}");
    let sizes = reservations(&task);
    assert!(
        sizes.len() > 1 && sizes.windows(2).all(|pair| pair[1] >= (2.0 * pair[0]).min(1024.0)),
        "{sizes:?}"
    );
    // Nothing that the JVM said of the error is among the program's output.
    assert!(machine.read("out").starts_with("heap "), "{}", machine.read("out"));
    machine.await_run(&neighbour);
}

fn a_larger_input_on_an_idle_node_takes_one_attempt(machine: &mut Machine) {
    compile(machine);
    (0..3).for_each(|_| _ = machine.run_task("java Churn 10 2", ""));
    let task = machine.run_task("java Churn 400 1", "");
    assert!(outcomes(&task) == ["succeeded"] && reservations(&task)[0] < 300.0, "{task:#}");
}

/// The sum of the heaps that the JVMs of the last attempt reported, in MiB.
fn reported_heaps(machine: &Machine) -> u64 {
    machine.read("heaps").lines().map(|line| line["heap ".len()..].parse::<u64>().unwrap()).sum()
}

fn jvms_side_by_side_divide_the_memory(machine: &mut Machine) {
    compile(machine);
    let task = machine.run_task("for n in 1 2 3; do java Churn 50 100 & done >heaps; wait", "memory: 900MiB");
    assert!(outcomes(&task) == ["succeeded"] && reported_heaps(machine) < 900, "{task:#}");
}

/// The JVMs' young generations are so large that each JVM fills most of its heap with garbage.
fn jvms_that_were_not_foreseen_are_counted_once_and_for_all(machine: &mut Machine) {
    compile(machine);
    machine
        .set("ONE", "java -XX:+UseSerialGC -XX:NewRatio=1 -XX:InitialRAMPercentage=100 Churn 20 100 linger");
    let run = || machine.run_task("for n in 1 2 3; do $ONE & done >heaps; wait", "memory: 800MiB");
    let first = run();
    assert!(outcomes(&first)[0] == "out_of_memory" && first["state"] == "succeeded", "{first:#}");
    assert_eq!(outcomes(&run()), ["succeeded"]);
    assert!(reported_heaps(machine) < 800);
}

fn a_launcher_that_reads_the_first_line_of_the_version_finds_it(machine: &mut Machine) {
    compile(machine);
    let launcher = "#!/bin/sh\njava=$(readlink -f \"$(command -v java)\")\n\"$java\" -version 2>&1 | head -n 1 >first\njava \"$@\"";
    machine.unset("JAVA_TOOL_OPTIONS").write("bin/launch", launcher);
    machine.shell("chmod +x bin/launch").succeeded();
    assert_eq!(outcomes(&machine.run_task("launch Churn 10 1", "")), ["succeeded"]);
    assert!(machine.read("first").contains(" version \""), "{}", machine.read("first"));
    // A JVM without options takes only a quarter of the cap as its heap, so this one succeeds only once it is given
    // options.
    assert_state(&machine.run_task("launch Churn 200 1", "memory: 500MiB"), "succeeded");
}

fn a_mistyped_option_is_refused_as_it_is_without_highwater(machine: &mut Machine) {
    let task = machine.run_task("java -XX:+UseG2GC -version", "");
    assert!(outcomes(&task) == ["failed"] && text(&last(&task)["log_tail"]).contains("UseG2GC"), "{task:#}");
}

fn a_heap_that_the_task_sets_stands_and_is_not_retried_without_end(machine: &mut Machine) {
    compile(machine);
    let task = machine.run_task("java -Xmx48m -XX:+UseG1GC Churn 10 50", "memory: { start: 600MiB }");
    assert_eq!((reported_heap(machine), &last(&task)["jvm"]["heap_is_learned"]), (48.0, &false.into()));
    assert_state(&machine.run_task("java -Xms200m Churn 1 1", "memory: 128MiB"), "succeeded");

    machine.write("script", "java -Xmx48m Churn 40 20 && java -Xmx48m Churn 100 1");
    for (command, kind, most) in [("java -Xmx48m Churn 100 1", "plain", 1), ("sh script", "hidden", 2)] {
        let task = machine.run_task(command, &format!("kind: {kind}, memory: {{ start: 128MiB }}"));
        assert!(attempts(&task).len() <= most && text(&task["reason"]).contains("-Xmx"), "{task:#}");
    }
}

fn a_heap_worked_out_from_the_tasks_memory_grows_with_it(machine: &mut Machine) {
    compile(machine);
    let task = machine
        .run_task("java -Xmx$((HIGHWATER_TASK_MEMORY_BYTES / 4)) Churn 100 2", "memory: { start: 96MiB }");
    assert!(task["state"] == "succeeded" && attempts(&task).len() > 1, "{task:#}");
}

fn a_task_can_have_its_jvms_left_alone(machine: &mut Machine) {
    compile(machine);
    let task =
        machine.run_task("echo $JAVA_TOOL_OPTIONS >seen; java -Xmx32m Churn 100 1 thread", "jvm: false");
    assert_eq!((outcomes(&task), machine.read("seen")), (vec!["succeeded"], "-Dkept=yes\n".into()));
    assert_eq!(last(&task)["jvm"], Value::Null);
}

fn a_generous_first_guess_comes_down_to_the_live_set(machine: &mut Machine) {
    compile(machine);
    machine.set("HIGHWATER_NODE_MEMORY", "4GiB");
    let mut sizes = Vec::new();
    while sizes.len() < 10 && sizes.last().is_none_or(|size| *size >= 600.0) {
        let task = machine.run_task("java Churn 100 30", "memory: { start: 4GiB }");
        assert_eq!(outcomes(&task), ["succeeded"], "{task:#}");
        sizes.extend(reservations(&task));
    }
    assert!(sizes.last() < Some(&600.0), "{sizes:?}");
}
