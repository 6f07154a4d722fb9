//! The fields of Spark's events that Highwater uses. The rest of each line is skipped.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::figure::Figure;

/// The id of the executor in local mode, and of the driver's own figures otherwise.
pub const DRIVER: &str = "driver";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "Event")]
    name: String,
    #[serde(rename = "App Name")]
    pub app_name: Option<String>,
    #[serde(rename = "App ID")]
    pub app_id: Option<String>,
    #[serde(rename = "App Attempt ID")]
    pub app_attempt: Value,
    #[serde(rename = "Timestamp")]
    pub timestamp: Figure,
    /// Spark 4 and later write this field.
    #[serde(rename = "ExitCode")]
    pub exit_code: Option<Figure>,
    #[serde(rename = "Spark Properties")]
    pub properties: Option<Map<String, Value>>,
    #[serde(rename = "Job Result")]
    pub job_result: Option<Verdict>,
    #[serde(rename = "Task End Reason")]
    pub task_end: Option<Verdict>,
    #[serde(rename = "Executor ID")]
    executor: Value,
    /// The task or block manager that the event is about, which names its executor.
    #[serde(rename = "Task Info", alias = "Block Manager ID")]
    place: Option<Place>,
    #[serde(rename = "Executor Info")]
    pub added: Option<Executor>,
    #[serde(rename = "Removed Reason")]
    pub removed_for: Option<String>,
    /// The part of a heap that Spark shares out among caches and tasks.
    #[serde(rename = "Maximum Onheap Memory")]
    pub pool: Figure,
    #[serde(rename = "Executor Metrics", alias = "Task Executor Metrics")]
    pub memory: Option<Memory>,
    #[serde(rename = "Task Metrics")]
    pub task: Option<TaskMetrics>,
    #[serde(rename = "Stage Info")]
    pub stage: Option<Stage>,
    #[serde(rename = "Block Updated Info")]
    pub block: Option<Block>,
}

impl Event {
    /// Returns the event's type, such as `TaskEnd`. It is empty for the events of libraries.
    pub fn kind(&self) -> &str {
        self.name.strip_prefix("SparkListener").unwrap_or_default()
    }

    /// Returns the id of the executor that the event is about.
    pub fn executor(&self) -> &str {
        let place = self.place.as_ref().or(self.block.as_ref().map(|block| &block.place));
        place.map_or(&self.executor, |place| &place.executor).as_str().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    #[serde(rename = "Executor ID")]
    executor: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Executor {
    #[serde(rename = "Total Cores")]
    pub cores: Figure,
}

#[derive(Deserialize)]
pub struct Verdict {
    #[serde(rename = "Result", alias = "Reason")]
    word: Option<String>,
    #[serde(rename = "Full Stack Trace")]
    pub trace: Option<String>,
}

impl Verdict {
    pub fn is_success(&self) -> bool {
        matches!(self.word.as_deref(), Some("Success" | "JobSucceeded"))
    }
}

/// An executor's peaks during a task or a stage.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(rename = "ProcessTreeJVMRSSMemory")]
    jvm: Figure,
    #[serde(rename = "ProcessTreePythonRSSMemory")]
    python: Figure,
    #[serde(rename = "ProcessTreeOtherRSSMemory")]
    other: Figure,
    #[serde(rename = "JVMHeapMemory")]
    pub heap: Figure,
    #[serde(rename = "JVMOffHeapMemory")]
    off_heap: Figure,
    #[serde(rename = "OnHeapStorageMemory")]
    pub cached: Figure,
    /// The heap used by caches and tasks together.
    #[serde(rename = "OnHeapUnifiedMemory")]
    pub pooled: Figure,
}

impl Memory {
    /// Returns the process tree's RSS, or else heap plus off-heap. Spark measures the tree only where
    /// `spark.executor.processTreeMetrics.enabled` is set.
    pub fn bytes(&self) -> f64 {
        let resident = self.jvm.or_zero() + self.python.or_zero() + self.other.or_zero();
        if resident > 0.0 { resident } else { self.heap.or_zero() + self.off_heap.or_zero() }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct TaskMetrics {
    #[serde(rename = "Executor CPU Time")]
    pub cpu_nanos: Figure,
    #[serde(rename = "Input Metrics")]
    pub input: Option<Input>,
    #[serde(rename = "Peak Execution Memory")]
    pub peak: Figure,
    /// The size that the spilled data had in memory.
    #[serde(rename = "Memory Bytes Spilled")]
    pub spilled_from_memory: Figure,
    #[serde(rename = "Disk Bytes Spilled")]
    pub spilled_to_disk: Figure,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Input {
    #[serde(rename = "Bytes Read")]
    pub bytes: Figure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stage {
    #[serde(rename = "RDD Info")]
    pub rdds: Vec<Rdd>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rdd {
    #[serde(rename = "RDD ID")]
    pub id: Value,
    /// The storage level that the application asked for.
    #[serde(rename = "Storage Level")]
    pub level: Level,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Level {
    #[serde(rename = "Use Memory")]
    pub in_memory: Value,
    #[serde(rename = "Use Off Heap")]
    pub off_heap: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Block {
    #[serde(rename = "Block Manager ID")]
    place: Place,
    /// The block's name, such as `rdd_7_0` for the first partition of RDD 7.
    #[serde(rename = "Block ID")]
    pub id: String,
    #[serde(rename = "Disk Size")]
    pub on_disk: Figure,
}
