//! What the coordinator and a node tell each other about a task's memory, besides its reservation and its peak.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Bytes;

/// The variable that tells a task how much memory to size itself for.
pub const MEMORY_VARIABLE: &str = "HIGHWATER_TASK_MEMORY_BYTES";

/// The variable that tells a task the most memory that it can have, if need be in a later attempt.
pub const LIMIT_VARIABLE: &str = "HIGHWATER_TASK_MEMORY_LIMIT_BYTES";

/// A learned attempt is capped at, and counted as, at least this much, so that any program can start.
pub const LEARNED_FLOOR: Bytes = Bytes::mib(16);

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How a kind uses memory, where its peak alone would mislead. Each success passes these on to the next task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Habits {
    /// The most JVMs that the task ran at one time. Null if Highwater chose the heap of none of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jvms_at_once: Option<u32>,
    /// The task has had to read files again because it lacked page cache, so the cache that it uses counts as need.
    #[serde(skip_serializing_if = "is_default")]
    pub rereads_files: bool,
    /// The memory with which the task succeeded, after it had reported having too little.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enough_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heap: Option<LastHeap>,
}

/// The latest success of a kind whose Java heap is learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LastHeap {
    /// A hash of the task's command, its variables and the size of its inputs.
    pub work: u32,
    pub need_bytes: Bytes,
    /// The same work has been repeated with a tighter heap, and showed no lower need.
    pub is_settled: bool,
}

/// What a node needs to know to size an attempt, or one step of a `pipe`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizing {
    /// The value of [`MEMORY_VARIABLE`]. `None` stands for the memory that is guaranteed to the attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<Bytes>,
    /// The value of [`LIMIT_VARIABLE`]. `None` stands for the allowance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Bytes>,
    /// The attempt's share of the node's unreserved memory, which its JVMs may count on borrowing.
    #[serde(skip_serializing_if = "is_default")]
    pub spare: Bytes,
    /// If the reservation was borrowed from other tasks: what it would otherwise have been. JVMs are sized for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_for_jvms: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    pub habits: Habits,
    /// An earlier attempt has shown that the task's JVMs cannot run without Highwater's options.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_jvm_options: bool,
    /// What is to be done about a heap size that the task sets itself.
    #[serde(skip_serializing_if = "is_default")]
    pub own_heap: OwnHeap,
    /// The exit statuses by which the task says that it ran out of memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oom_exit_codes: Vec<u8>,
}

/// How far a task's own `-Xmx` is its user's choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OwnHeap {
    #[default]
    Chosen,
    /// It may follow from an engine's request, which is only a guess. If it runs out, the task is out of memory.
    Guessed,
    /// That guess has turned out wrong, so the node sets the heap in its place.
    Overridden,
}

/// What a node has observed about how an attempt uses memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryEvidence {
    #[serde(skip_serializing_if = "is_default")]
    pub habits: Habits,
    /// The most memory that the task can have sized itself for. It is set if the task itself reported running out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sized_for: Option<Bytes>,
    /// The attempt ran out of memory with heaps sized for a different number of JVMs, so the same memory may be enough.
    #[serde(skip_serializing_if = "is_default")]
    pub heaps_were_missized: bool,
}
