//! A `spark` task's way through the node, with a script for `spark-submit`. `tests/system/spark` has the real one.

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [what_the_event_log_says_is_shown_and_is_learned_for_the_next_run],
    [Nothing] => [
        an_application_without_executors_is_ended_after_its_wait,
        a_missing_spark_submit_is_named,
    ],
}

/// A fake `spark-submit` that logs one job. Its executor then spills 3 MiB, or runs out of memory with less than 2
/// GiB, or never starts.
const SUBMIT: &str = r#"#!/bin/bash
while (($#)); do
    [[ $1 == spark.eventLog.dir=* ]] && exec >"${1#*file://}/app-1"
    [[ $1 == --executor-memory ]] && heap=${2%m}
    app=$1 && shift
done
log() { echo "{\"Event\":\"SparkListener$1\",\"Executor ID\":\"0\"${2:+,}$2}"; }
log JobStart
[[ $app == alone ]] && exec sleep 600
log ExecutorAdded
((heap < 2048)) && log ExecutorRemoved '"Removed Reason":"Command exited with code 52"' && exit 1
log TaskEnd '"Task Executor Metrics":{"JVMHeapMemory":2147483648},"Task Metrics":{"Disk Bytes Spilled":3145728}'
"#;

fn run(machine: &mut Machine, keys: &str) -> serde_json::Value {
    let home = machine.path("home");
    machine.set("HIGHWATER_NODE_MEMORY", "2GiB").set("SPARK_HOME", home);
    let workflow = format!("tasks: {{ job: {{ spark: {{ master: 'spark://nowhere:1', {keys} }} }} }}");
    machine.run(&workflow, &[])["tasks"]["job"].take()
}

fn install(machine: &Machine) {
    machine.write("submit", SUBMIT);
    machine.shell("install -D submit home/bin/spark-submit").succeeded();
}

fn what_the_event_log_says_is_shown_and_is_learned_for_the_next_run(machine: &mut Machine) {
    install(machine);
    let task = run(machine, "app: a, event_logs: kept");
    assert_eq!(outcomes(&task), ["out_of_memory", "succeeded"], "{task:#}");
    let figures = ["executor_memory_bytes", "executor_peak_bytes", "spilled_bytes"];
    assert_eq!(figures.map(|key| mebibytes(&last(&task)["spark"][key])), [2048.0, 2048.0, 3.0]);
    assert!(machine.read("kept/app-1").contains("TaskEnd"));
    assert_eq!(outcomes(&run(machine, "app: a")), ["succeeded"]);
}

fn an_application_without_executors_is_ended_after_its_wait(machine: &mut Machine) {
    install(machine);
    let task = run(machine, "app: alone, wait: 1s");
    assert_eq!(outcomes(&task), ["failed"], "{task:#}");
    assert!(text(&task["reason"]).contains("got no executor of 1 GiB"), "{task:#}");
}

fn a_missing_spark_submit_is_named(machine: &mut Machine) {
    let task = run(machine, "app: a");
    assert!(text(&last(&task)["log_tail"]).contains("home/bin/spark-submit`"), "{task:#}");
}
