//! The fields of Spark's events that are used. The rest of each line is passed over without being kept.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json::Figure;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "Event")]
    pub name: String,
    #[serde(rename = "App Name")]
    pub app_name: Option<String>,
    #[serde(rename = "App ID")]
    pub app_id: Option<String>,
    #[serde(rename = "App Attempt ID")]
    pub app_attempt: Value,
    #[serde(rename = "Timestamp")]
    pub timestamp: Figure,
    /// Written since Spark 4.
    #[serde(rename = "ExitCode")]
    pub exit_code: Option<Figure>,
    #[serde(rename = "Spark Properties")]
    pub properties: Option<Map<String, Value>>,
    #[serde(rename = "Job Result")]
    pub job_result: Option<Verdict>,
    #[serde(rename = "Task End Reason")]
    pub task_end: Option<Verdict>,
    #[serde(rename = "Executor ID")]
    pub executor: Value,
    #[serde(rename = "Executor Metrics", alias = "Task Executor Metrics")]
    pub memory: Option<Memory>,
    #[serde(rename = "Task Metrics")]
    pub task: Option<TaskMetrics>,
}

#[derive(Deserialize)]
pub struct Verdict {
    #[serde(rename = "Result", alias = "Reason")]
    word: Option<String>,
}

impl Verdict {
    pub fn is_success(&self) -> bool {
        matches!(self.word.as_deref(), Some("Success" | "JobSucceeded"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(rename = "ProcessTreeJVMRSSMemory")]
    jvm: Figure,
    #[serde(rename = "ProcessTreePythonRSSMemory")]
    python: Figure,
    #[serde(rename = "ProcessTreeOtherRSSMemory")]
    other: Figure,
    #[serde(rename = "JVMHeapMemory")]
    heap: Figure,
    #[serde(rename = "JVMOffHeapMemory")]
    off_heap: Figure,
}

impl Memory {
    /// The process tree is measured only where `spark.executor.processTreeMetrics.enabled` is set.
    pub fn bytes(&self) -> f64 {
        let resident = self.jvm.or_zero() + self.python.or_zero() + self.other.or_zero();
        if resident > 0.0 { resident } else { self.heap.or_zero() + self.off_heap.or_zero() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskMetrics {
    #[serde(rename = "Executor CPU Time")]
    pub cpu_nanos: Figure,
    #[serde(rename = "Input Metrics")]
    pub input: Option<Input>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Input {
    #[serde(rename = "Bytes Read")]
    pub bytes: Figure,
}
