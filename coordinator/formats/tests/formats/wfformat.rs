//! WfFormat.

use crate::*;

pub const CURRENT: &str = r#"{"schemaVersion": "1.5", "workflow": {
  "specification": {
    "tasks": [{"id": "t1", "name": "blur_ID0000001", "inputFiles": ["a", "b"]}, {"id": "t2", "name": "join"}],
    "files": [{"id": "a", "sizeInBytes": 1000}, {"id": "b", "sizeInBytes": 24}]},
  "execution": {"executedAt": "2025-03-14T11:00:00+01:00", "makespanInSeconds": 60, "tasks": [
    {"id": "t1", "runtimeInSeconds": 10, "avgCPU": 50, "memoryInBytes": 2000},
    {"id": "t2", "runtimeInSeconds": 1}]}}}
"#;

const OLD: &str = r#"{"schemaVersion": "1.2", "workflow": {"executedAt": "2025-03-14T10:00:00Z", "makespan": 60, "jobs": [
  {"name": "blur_ID0000001", "runtime": 10, "avgCPU": 50, "memory": 2,
   "files": [{"link": "input", "name": "a", "size": 1024}, {"link": "output", "name": "c", "size": 5}]},
  {"name": "join", "runtime": 1}]}}"#;

#[test]
fn an_executed_task_is_joined_with_its_specification() {
    let reading = read(CURRENT);
    assert_eq!(peaks(&reading), [("blur", 2000)]);
    assert_eq!(details(&reading.rows[0].observation), "1 KiB, -, 10.0s, 5.0s, 2025-03-14T10:01:00Z");
    assert_eq!(skipped(&reading), [(Skip::Unmeasured, 1)]);
}

#[test]
fn earlier_schemas_give_the_same_rows() {
    let third = OLD.replace("jobs", "tasks");
    let fourth =
        third.replace("runtime", "runtimeInSeconds").replace("\"memory\": 2", "\"memoryInBytes\": 2000");
    for instance in [OLD, &third, &fourth.replace("size", "sizeInBytes")] {
        assert_eq!(read(instance), read(CURRENT));
    }
}

#[test]
fn half_a_document_and_other_json_are_refused() {
    assert_refused(&CURRENT[..100], "line 3: the JSON stops before its end");
    assert_refused(r#"{"tasks": {}}"#, "has no `workflow`");
}
