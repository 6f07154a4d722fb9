//! Spark event logs.

use crate::*;

pub const LOG: &str = r#"{"Event":"SparkListenerLogStart","Spark Version":"3.5.0"}
{"Event":"SparkListenerEnvironmentUpdate","Spark Properties":{"spark.executor.memory":"2g","spark.executor.memoryOverhead":"1024"}}
{"Event":"SparkListenerApplicationStart","App Name":"etl","App ID":"app-1","Timestamp":1741946400000}
{"Event":"SparkListenerJobStart"}
{"Event":"SparkListenerTaskEnd","Task End Reason":{"Reason":"Success"},"Task Executor Metrics":{"JVMHeapMemory":300,"JVMOffHeapMemory":50},"Task Metrics":{"Executor CPU Time":2000000000,"Input Metrics":{"Bytes Read":1024}}}
{"Event":"SparkListenerTaskEnd","Task End Reason":{"Reason":"ExceptionFailure"},"Task Executor Metrics":{"JVMHeapMemory":7000}}
{"Event":"SparkListenerStageExecutorMetrics","Executor ID":"driver","Executor Metrics":{"JVMHeapMemory":8000}}
{"Event":"SparkListenerStageExecutorMetrics","Executor ID":"1","Executor Metrics":{"JVMHeapMemory":900,"ProcessTreeJVMRSSMemory":400,"ProcessTreePythonRSSMemory":100,"ProcessTreeJVMVMemory":9000}}
{"Event":"SparkListenerJobEnd","Job Result":{"Result":"JobSucceeded"}}
{"Event":"SparkListenerApplicationEnd","Timestamp":1741946460000}
"#;

#[test]
fn an_application_has_the_resident_peak_of_its_largest_executor() {
    let reading = read(LOG);
    assert_eq!(peaks(&reading), [("etl", 500)]);
    assert_eq!(details(&reading.rows[0].observation), "1 KiB, 3 GiB, 60.0s, 2.0s, 2025-03-14T10:01:00Z");
}

#[test]
fn heap_and_off_heap_stand_in_for_an_unmeasured_process_tree() {
    assert_eq!(peaks(&read(LOG.replace("\"1\"", "\"driver\""))), [("etl", 350)]);
}

#[test]
fn a_log_cut_in_a_job_waits_and_one_cut_after_its_last_job_is_the_same_row() {
    assert_eq!(skipped(&read(&LOG[..LOG.find("JobEnd").unwrap()])), [(Skip::Unfinished, 1)]);
    assert_eq!(fingerprints(&read(&LOG[..LOG.len() - 9])), fingerprints(&read(LOG)));
}

#[test]
fn joined_logs_are_an_application_each_and_a_failed_one_is_skipped() {
    let reading = read([LOG, &LOG.replace("JobSucceeded", "JobFailed"), &LOG.replace("etl", "ml")].concat());
    assert_eq!(peaks(&reading), [("etl", 500), ("ml", 500)]);
    assert_eq!(skipped(&reading), [(Skip::Unsuccessful, 1)]);
}

#[test]
fn a_broken_line_or_a_compressed_log_is_refused() {
    assert_refused(LOG.replace("JobStart\"}", "JobSt"), "sample.txt, line 4:");
    assert_refused(b"\x28\xb5\x2f\xfd\0\0", "compressed with zstd");
}
