//! The patterns that make a task a group, and what marks a task as a member of a group.

use serde::{Deserialize, Serialize};

use super::settings::Command;
use super::wrap::{Cut, Feed, Header, Sample};
use crate::ids::TaskId;
use crate::workflow::listing::{Listing, Source};

/// The name of the one axis of a `foreach` that names none.
pub const ITEM: &str = "item";

/// A stand-in for the items of a file that does not exist yet.
pub const UNKNOWN_ITEM: &str = "…";

/// An item that `group_by` has made holds each column under its name with this suffix. The value is that of every row,
/// with [`ROW_SEPARATOR`] between them. Under the column's plain name it has a value only if all its rows agree.
pub(crate) const ROWS_SUFFIX: &str = "[]";
pub(crate) const ROW_SEPARATOR: &str = "\0";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Foreach {
    pub each: Option<Each>,
    /// The groups that the task reads from item by item, through `from`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gathers: Vec<Each>,
    pub axes: Vec<(String, Axis)>,
    pub allow_empty: bool,
}

/// A group that a task follows item by item, through `each` or `from`. That group is among the task's parents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Each {
    /// The followed group's id minus the task's own. Unlike an id, this stays the same under `use`.
    pub offset: i32,
    /// The task also waits for the whole of the followed group.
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

/// Returns the items of an [`Axis::Range`].
pub(crate) fn range_items(first: i64, step: i64, count: u32, width: usize) -> impl Iterator<Item = String> {
    (0..count)
        .map(move |index| format!("{:0width$}", i128::from(first) + i128::from(step) * i128::from(index)))
}

/// The file to split is the task's last input, and the joined file its one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// `None` leaves the number to the scheduler.
    pub parts: Option<u32>,
    pub by: Cut,
    pub join: Option<Command>,
    /// The start of the input that every part gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<Header>,
    /// The start of each part's output that the joined output has only once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_header: Option<Header>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// The indexes of the inputs to sample, among those that are not a `from`. With none, all files are sampled.
    pub inputs: Vec<usize>,
    pub by: Cut,
}

/// A task that was added by an expansion. Keys that it does not have itself are its group's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub group: TaskId,
    pub role: Role,
    /// The member of another group that this one follows, and whose values it shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<TaskId>,
    /// The values for placeholders, by names such as `item`, `s.bam` and `tune.level`.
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
    /// A task of the file that the group names in `use`.
    Used,
    Part(Feed),
    Join(Feed),
    /// A sample run. Its `group` is an ordinary task, which runs after its samples.
    Sample(Sample),
}

/// Names a setting, as in `level=6,threads=2`. The name is added in brackets to the name and the kind of a tuned task.
pub fn setting_name(tune: &[(String, Vec<String>)], values: &[String]) -> String {
    let pairs = tune.iter().zip(values).map(|((name, _), value)| format!("{name}={value}"));
    pairs.collect::<Vec<_>>().join(",")
}

/// Reverses [`setting_name`]. Returns `None` unless all the values are still candidates.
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
