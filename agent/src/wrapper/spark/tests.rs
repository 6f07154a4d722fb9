//! Event logs in; findings out. Sizes are in MiB.

use std::io::Write;

use highwater_common::units::Bytes;
use serde_json::{Value, json};

use super::*;

fn event(kind: &str, fields: Value) -> String {
    let fields = fields.to_string();
    format!(
        "{{\"Event\":\"SparkListener{kind}\",\"Other\":0{}{}\n",
        if fields == "{}" { "" } else { "," },
        &fields[1..]
    )
}

/// With two cores and a pool of 600.
fn executor(id: &str) -> String {
    let manager = json!({"Block Manager ID": {"Executor ID": id}, "Maximum Onheap Memory": 600 << 20});
    event("ExecutorAdded", json!({"Executor ID": id, "Executor Info": {"Total Cores": 2}}))
        + &event("BlockManagerAdded", manager)
}

fn start() -> String {
    event("TaskStart", json!({"Task Info": {"Executor ID": "0"}}))
}

fn end(cached: u64, peak: u64, spilled: u64) -> String {
    let memory = json!({"JVMHeapMemory": 700 << 20, "OnHeapStorageMemory": cached << 20});
    let task = json!({
        "Peak Execution Memory": peak << 20, "Memory Bytes Spilled": spilled << 20, "Disk Bytes Spilled": spilled << 18,
    });
    event(
        "TaskEnd",
        json!({"Task Info": {"Executor ID": "0"}, "Task Executor Metrics": memory, "Task Metrics": task}),
    )
}

fn failure(trace: &str) -> String {
    event("TaskEnd", json!({"Task End Reason": {"Reason": "ExceptionFailure", "Full Stack Trace": trace}}))
}

fn read(events: &[String]) -> Logs {
    let folder = crate::fixtures::tree(&[("app-1", &events.concat()), (".app-1.crc", &end(0, 1, 400))]);
    let mut logs = Logs::new(folder.path().into());
    logs.read_on();
    logs
}

fn found(events: &[String]) -> Findings {
    read(&[&[executor("0")], events].concat()).tally.findings().unwrap()
}

fn wanted(findings: Findings) -> u64 {
    (findings.heap_wanted + Bytes(9)).0 >> 20
}

#[test]
fn the_wanted_heap_has_a_pool_for_the_cache_and_for_all_tasks_that_run_together() {
    let alone = found(&[start(), end(60, 120, 0)]);
    assert_eq!((wanted(alone), alone.heap_peak, alone.was_short), (675, Bytes::mib(700), false));
    assert_eq!(wanted(found(&[start(), start(), start(), end(60, 120, 0)])), 925);
    let halved = event("EnvironmentUpdate", json!({"Spark Properties": {"spark.memory.fraction": "0.3"}}));
    assert_eq!(wanted(found(&[halved, start(), end(60, 120, 0)])), 1050);
}

#[test]
fn a_spill_is_short_of_heap_only_if_the_pool_was_pressed() {
    let [pressed, idle] = [400, 10].map(|peak| found(&[start(), end(0, peak, 1200)]));
    assert_eq!((pressed.spilled, pressed.was_short, wanted(pressed)), (Bytes::mib(300), true, 2800));
    assert_eq!((idle.spilled, idle.was_short), (Bytes::mib(300), false));
}

#[test]
fn a_cached_block_on_disk_is_spill_once_unless_it_was_meant_for_disk() {
    let rdd = |id: u32, in_memory: bool| json!({"RDD ID": id, "Storage Level": {"Use Memory": in_memory}});
    let stage = event("StageSubmitted", json!({"Stage Info": {"RDD Info": [rdd(1, true), rdd(12, false)]}}));
    let block = |id: &str| {
        let info = json!({"Block Manager ID": {"Executor ID": "0"}, "Block ID": id, "Disk Size": 5 << 20});
        event("BlockUpdated", json!({"Block Updated Info": info}))
    };
    assert!(!found(&[stage.clone(), block("rdd_12_0"), block("broadcast_1_piece0")]).was_short);
    let findings = found(&[stage, block("rdd_1_0"), block("rdd_1_1"), block("rdd_1_0")]);
    assert_eq!((findings.spilled, findings.was_short), (Bytes::mib(10), true));
}

#[test]
fn only_what_a_larger_heap_mends_is_running_out() {
    let removed = |code| {
        let reason = format!("Command exited with code {code}");
        event("ExecutorRemoved", json!({"Executor ID": "0", "Removed Reason": reason}))
    };
    let error = |cause| failure(&format!("Failed\nCaused by: java.lang.OutOfMemoryError: {cause}\n\tat Job"));
    assert!(found(&[removed(52)]).ran_out && found(&[error("Java heap space")]).ran_out);
    assert!(found(&[failure("org.apache.spark.memory.SparkOutOfMemoryError: Unable to acquire")]).ran_out);
    assert!(!found(&[removed(137), failure("java.lang.ArithmeticException")]).ran_out);
    assert!(!found(&[error("Metaspace"), removed(52)]).ran_out);
}

#[test]
fn the_drivers_peaks_count_only_in_local_mode() {
    let peaks = event(
        "StageExecutorMetrics",
        json!({"Executor ID": "driver", "Executor Metrics": {"JVMHeapMemory": 9}}),
    );
    assert_eq!(found(std::slice::from_ref(&peaks)).heap_peak, Bytes::ZERO);
    let local = found(&[executor("driver"), peaks]);
    assert_eq!((local.heap_peak, local.is_local), (Bytes(9), true));
}

#[test]
fn an_application_lacks_executors_only_while_a_job_has_none() {
    let driver = event("BlockManagerAdded", json!({"Block Manager ID": {"Executor ID": "driver"}}));
    let removed = event("ExecutorRemoved", json!({"Executor ID": "0"}));
    let events = [driver, event("JobStart", json!({})), executor("0"), removed, event("JobEnd", json!({}))];
    assert_eq!(
        [1, 2, 3, 4, 5].map(|count| read(&events[..count]).tally.lacks_executors()),
        [false, true, false, true, false]
    );
}

#[test]
fn logs_are_followed_through_half_lines_long_lines_a_renaming_and_a_second_context() {
    let folder = tempfile::tempdir().unwrap();
    let (mut logs, first) = (Logs::new(folder.path().into()), folder.path().join("app-1.inprogress"));
    let mut spilled = || {
        logs.read_on();
        logs.tally.findings().map(|findings| findings.spilled.0 >> 20)
    };
    assert_eq!(spilled(), None);
    let (mut file, line) = (File::create(&first).unwrap(), end(0, 0, 4));
    let long = event("JobStart", json!({"Plan": "x".repeat(usize::try_from(log::LONGEST_LINE).unwrap())}));
    write!(file, "{long}{line}not JSON\n{}", &line[..50]).unwrap();
    assert_eq!(spilled(), Some(1));
    write!(file, "{}", &line[50..]).unwrap();
    fs::rename(&first, first.with_extension("")).unwrap();
    fs::write(folder.path().join("app-2.inprogress"), line).unwrap();
    assert_eq!([spilled(), spilled()], [Some(3); 2]);
}

#[test]
fn any_folder_makes_a_uri() {
    assert_eq!(uri(Path::new("/a b/50%#é")), "file:///a%20b/50%25%23%C3%A9");
}
