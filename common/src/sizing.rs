//! What the coordinator and a node tell each other of a task's memory, besides its reservation and its peak.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Bytes;

/// The variable that tells a task how much memory to size itself for.
pub const MEMORY_VARIABLE: &str = "HIGHWATER_TASK_MEMORY_BYTES";

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How a kind uses memory, where its peak alone would mislead. Each success passes these on to the next task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Habits {
    /// The most JVMs that it ran at one time. Null if it ran none whose heap Highwater chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jvms_at_once: Option<u32>,
    /// It has had to read files again for want of page cache, so the cache that it uses counts as need.
    #[serde(skip_serializing_if = "is_default")]
    pub rereads_files: bool,
    /// The memory with which it succeeded, after it had said that it had too little.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enough_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heap: Option<LastHeap>,
}

/// The latest success of a kind whose Java heap is learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LastHeap {
    /// A hash of its command, its variables and the size of its inputs.
    pub work: u32,
    pub need_bytes: Bytes,
    /// A repeat of that work in a narrow heap has shown no lower need.
    pub is_settled: bool,
}

/// What a node needs to know to size an attempt, or one step of a `pipe`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizing {
    /// The value of [`MEMORY_VARIABLE`]. `None` stands for the memory that the attempt is sure of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<Bytes>,
    /// Its part of the memory that nobody has reserved on the node, which its JVMs may count on borrowing.
    #[serde(skip_serializing_if = "is_default")]
    pub spare: Bytes,
    #[serde(skip_serializing_if = "is_default")]
    pub habits: Habits,
    /// An earlier attempt has shown that its JVMs cannot do without our options.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_jvm_options: bool,
    /// The exit statuses by which the task says that it ran out of memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oom_exit_codes: Vec<u8>,
}

/// What a node has seen of an attempt's use of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signs {
    #[serde(skip_serializing_if = "is_default")]
    pub habits: Habits,
    /// Set if it said by itself that it ran out of memory: the most that it can have sized itself for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sized_for: Option<Bytes>,
    /// It ran out of memory with heaps that were sized for another number of JVMs, so the same memory may do.
    #[serde(skip_serializing_if = "is_default")]
    pub heaps_were_missized: bool,
}
