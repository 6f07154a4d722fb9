//! A task with its patterns, and the tasks that an expansion adds.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::job::JobKeys;
use super::patterns::{Foreach, Member, Sampling, Split};
use super::settings::{Command, Settings};
use crate::ids::TaskId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// The tasks named in `after`, and those that make this task's inputs. They are sorted, with no repeats and no
    /// cycle. Once a group has been expanded, its parents are its members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<TaskId>,
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Arc<Patterns>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Box<Member>>,
    /// An `if` keeps the task from running. See `TaskView::is_switched_off`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_off: bool,
    /// The ids of the members that the task has been expanded into.
    #[serde(skip)]
    pub members: Option<Range<u32>>,
}

impl Task {
    pub fn job(&self) -> Option<&JobKeys> {
        self.settings.extras.as_ref()?.job.as_deref()
    }

    /// Returns the task's keys, those of its steps, and those of the tasks in the file that it uses.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        let steps = if let Some(Command::Pipe(steps)) = &self.settings.run { &steps[..] } else { &[] };
        let used = self.patterns.as_ref().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default();
        let inner: Vec<&Settings> = used.iter().flat_map(Self::all_settings).collect();
        [&self.settings].into_iter().chain(steps).chain(inner)
    }
}

/// The patterns of one task. They nest in this order: each item is tuned, and then is split, used or sampled.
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
    /// The tasks of the file named in `use`, with its `defaults` and `params` applied. Their ids count from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<Arc<[Task]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sampling>,
}

/// What a group is expanded by.
#[derive(Clone, Copy, Debug)]
pub enum Pattern<'a> {
    Foreach(&'a Foreach),
    Tune(&'a [(String, Vec<String>)]),
    Split(&'a Split),
    Use(&'a [Task]),
}

/// Tasks to add at the end of a workflow. This is also their form in the store.
///
/// Members carry their values, but not the arguments and paths that are made from those values. `Workflow::grow`
/// fills these in, so that they are held only once however often an expansion is copied or encoded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expansion {
    pub group: TaskId,
    /// The id of the first member.
    pub first: TaskId,
    pub members: Vec<Task>,
}
