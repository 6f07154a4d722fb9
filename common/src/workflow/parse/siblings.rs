//! Looks up the tasks that `each` and `from` name.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::document::{Entry, Value};
use super::error::Fault;
use crate::ids::TaskId;
use crate::text::nearest;

/// Finds the tasks of one file by their names.
pub(super) struct Positions<'a> {
    entries: &'a [Entry<'a>],
    by_name: OnceCell<HashMap<&'a str, usize>>,
}

impl<'a> Positions<'a> {
    pub fn of(entries: &'a [Entry<'a>]) -> Self {
        Self { entries, by_name: OnceCell::new() }
    }
}

/// Finds a task's position in its file. Unlike [`Positions`], a reference to this can be lent for a shorter time.
pub(super) trait FindTask {
    fn find(&self, name: Value<'_>) -> Result<usize, Fault>;
}

impl FindTask for Positions<'_> {
    fn find(&self, value: Value<'_>) -> Result<usize, Fault> {
        let all = || self.entries.iter().map(|entry| entry.name);
        let name = value.text("a task's name")?;
        self.by_name.get_or_init(|| all().zip(0..).collect()).get(name).copied().ok_or_else(|| {
            let advice = match nearest(name, all()) {
                Some(known) => format!("Did you mean `{known}`?"),
                None if name.contains(['[', '/']) => "Name the whole group, not a member of it".into(),
                None => "Name a task of this file".into(),
            };
            value.fault(format!("there is no task `{name}`. {advice}"))
        })
    }
}

/// The tasks of a file, as one of them sees the others.
#[derive(Clone, Copy)]
pub(super) struct Siblings<'a> {
    pub tasks: &'a dyn FindTask,
    pub own_position: usize,
}

impl Siblings<'_> {
    /// Returns the position of the named task minus the own position.
    pub fn offset_of(self, name: Value<'_>) -> Result<i32, Fault> {
        let [theirs, own] =
            [self.tasks.find(name)?, self.own_position].map(|position| TaskId::from_index(position).0);
        Ok(theirs.wrapping_sub(own).cast_signed())
    }
}
