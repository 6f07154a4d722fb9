//! Typed ids of runs, tasks, attempts and nodes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// One execution of a workflow. The id is random, so that a short prefix tells runs apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = "uuid")]
pub struct RunId(pub Uuid);

impl RunId {
    /// Returns the prefix that people see and type.
    pub fn short(self) -> String {
        format!("{:08x}", self.0.as_fields().0)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A task's position in its workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub u32);

impl TaskId {
    /// # Panics
    /// Panics above `u32::MAX`, which is far above the limit on tasks in a workflow.
    pub fn from_index(index: usize) -> Self {
        Self(u32::try_from(index).expect("a workflow has fewer than 2^32 tasks"))
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One try at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct AttemptId {
    pub run: RunId,
    pub task: TaskId,
    /// Counts the task's attempts, from 1. An attempt that a node declined leaves its number to the next.
    pub number: u32,
    /// Counts the coordinator's starts, so that it never reuses an id that it handed out before a crash.
    pub epoch: u32,
    /// Counts the attempts handed out in this epoch, so that no two ids are alike.
    pub serial: u64,
}

/// An id is written as a list, because ids make up most of the traffic with agents. `Deserialize` accepts lists too.
impl Serialize for AttemptId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.run, self.task, self.number, self.epoch, self.serial).serialize(serializer)
    }
}

/// The text is safe as the name of a file or a cgroup.
impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.run.short(), self.task.0, self.epoch, self.serial)
    }
}

/// The name that an agent gives its node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct NodeName(Arc<str>);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for NodeName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
