//! Tasks that stand for several, and those that they are expanded into.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::listing::{Listing, Source};
use super::model::{Command, Cut, Task};
use crate::ids::TaskId;
use crate::link::{Feed, Sample};

/// The name of the one axis of a `foreach` that names none.
pub const ITEM: &str = "item";

/// They nest in this order: each item is tuned, and then is split, used or sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patterns {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreach: Option<Foreach>,
    /// Each parameter with its candidates, as written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tune: Vec<(String, Vec<String>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// The tasks of another workflow, with its `defaults` and `params` worked in. Their parents count from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<Arc<[Task]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sampling>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Foreach {
    pub each: Option<Each>,
    pub axes: Vec<(String, Axis)>,
    pub allow_empty: bool,
}

/// The group that is followed item by item. It is among the task's parents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Each {
    /// Its position less the task's own, which stays the same under `use`.
    pub offset: i32,
    /// The task waits for the whole of it too.
    pub waits_for_all: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Given(Listing),
    /// `width` is the least number of digits.
    Range {
        first: i64,
        step: i64,
        count: u32,
        width: usize,
    },
    Read(Source),
}

/// The file to split is the task's last input, and the joined file its one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// `None` leaves the number to the scheduler.
    pub parts: Option<u32>,
    pub by: Cut,
    pub join: Option<Command>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// Positions among the task's inputs.
    pub inputs: Vec<usize>,
    pub by: Cut,
}

/// What a group is expanded by.
#[derive(Clone, Copy, Debug)]
pub enum Pattern<'a> {
    Foreach(&'a Foreach),
    Tune(&'a [(String, Vec<String>)]),
    Split(&'a Split),
    Use(&'a [Task]),
}

/// A task that was added by an expansion. Keys that it does not have itself are its group's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub group: TaskId,
    pub role: Role,
    /// The member of another group that it follows, and whose values it has too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<TaskId>,
    /// By names such as `item`, `s.bam` and `tune.level`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Item,
    /// The task with one value for each of its `tune` parameters. A trial leaves the real outputs alone.
    Setting {
        is_trial: bool,
    },
    /// A task of another workflow.
    Used,
    Part(Feed),
    Join(Feed),
    /// Its `group` is no group, but goes on to run itself.
    Sample(Sample),
}

/// Tasks to add at the end of a workflow. This is also their form in the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expansion {
    pub group: TaskId,
    /// The id of the first member.
    pub first: TaskId,
    pub members: Vec<Task>,
}

/// Such as `level=6,threads=2`. In brackets, it follows the name and the kind of a tuned task.
pub fn setting_name(tune: &[(String, Vec<String>)], values: &[String]) -> String {
    let pairs = tune.iter().zip(values).map(|((name, _), value)| format!("{name}={value}"));
    pairs.collect::<Vec<_>>().join(",")
}

/// The values that [`setting_name`] gave this name, if all are still candidates.
pub fn setting_named(tune: &[(String, Vec<String>)], name: &str) -> Option<Vec<String>> {
    let whole = format!(",{name},");
    let mut rest = whole.as_str();
    let mut values = Vec::new();
    for (parameter, candidates) in tune {
        rest = rest.strip_prefix(',')?.strip_prefix(parameter.as_str())?.strip_prefix('=')?;
        let is_next =
            |value: &&String| rest.strip_prefix(value.as_str()).is_some_and(|it| it.starts_with(','));
        let value = candidates.iter().filter(is_next).max_by_key(|value| value.len())?;
        rest = &rest[value.len()..];
        values.push(value.clone());
    }
    (rest == ",").then_some(values)
}
