//! Reads the JSON of runs. It stays untyped, so that a renamed key fails a test.

use highwater_common::units::Time;
use serde_json::Value;

pub fn mebibytes(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap_or_else(|| panic!("{bytes} is not a size")) / f64::from(1 << 20)
}

pub fn attempts(task: &Value) -> &[Value] {
    task["attempts"].as_array().unwrap_or_else(|| panic!("{task} is not a task"))
}

#[track_caller]
pub fn last(task: &Value) -> &Value {
    attempts(task).last().unwrap_or_else(|| panic!("no attempt in {task}"))
}

pub fn outcomes(task: &Value) -> Vec<&str> {
    attempts(task).iter().map(|attempt| attempt["outcome"].as_str().unwrap_or("running")).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn time(value: &Value) -> Time {
    text(value).to_owned().try_into().unwrap()
}

pub fn tasks(run: &Value) -> impl Iterator<Item = (&String, &Value)> {
    run["tasks"].as_object().unwrap_or_else(|| panic!("{run} has no tasks")).iter()
}

#[track_caller]
pub fn assert_state(subject: &Value, state: &str) {
    assert_eq!(subject["state"], state, "{subject:#}");
}

/// Returns the most MiB that these runs' attempts had reserved at one time. Times are compared as text, which works
/// since they have equal length.
pub fn most_reserved(runs: &[&Value]) -> f64 {
    let all: Vec<&Value> =
        runs.iter().flat_map(|run| tasks(run)).flat_map(|(_, task)| attempts(task)).collect();
    let at = |time: &str| {
        let running = all.iter().filter(|it| text(&it["started_at"]) <= time && time < text(&it["ended_at"]));
        running.map(|attempt| mebibytes(&attempt["reserved_bytes"])).sum()
    };
    all.iter().map(|attempt| at(text(&attempt["started_at"]))).fold(0.0, f64::max)
}
