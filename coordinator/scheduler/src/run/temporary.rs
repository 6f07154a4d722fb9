//! Decides when a task's temporary outputs can go: once every task that could read them has succeeded.
//!
//! The possible readers are the tasks that wait for the maker or for one of its groups, and the items further down a
//! chain of `each` that have such an output among their inputs.

use std::collections::BTreeSet;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{Input, PathPattern, Source, TaskView};

use super::Run;
use super::temporary_files::TemporaryFiles;
use crate::provenance::{is_made_in_one_piece, own_parents};

/// Whether a maker's temporary outputs can be removed.
enum Use {
    Over,
    /// This reader has to end, or this group has to be expanded.
    Awaits(TaskId),
    /// A `retry` or a later run is going to need the files.
    Lasting,
}

fn temporary_patterns(maker: TaskView) -> Vec<PathPattern> {
    let paths = maker.temporary_outputs().into_iter().map(|at| &maker.outputs()[at]);
    paths.map(|path| PathPattern::of_path(maker.workdir(), path)).collect()
}

fn has_input_among(task: TaskView, files: &[PathPattern]) -> bool {
    task.inputs().iter().any(|input| {
        let input = match input {
            Input::Path(path) => PathPattern::of_path(task.workdir(), path),
            Input::Glob { glob } => PathPattern::of_glob(task.workdir(), glob),
        };
        files.iter().any(|file| file.overlaps(&input))
    })
}

/// A later run could not name the group's items without such a file.
fn reads_items_from(group: TaskView, files: &[PathPattern]) -> bool {
    group.sources().iter().any(|source| match source {
        Source::Lines(path) | Source::Sheet { path, .. } => {
            files.iter().any(|file| file.overlaps(&PathPattern::of_path(group.workdir(), path)))
        }
        Source::Glob(_) => false,
    })
}

impl Run {
    /// Call it when a task has ended or a group has been expanded, and for each ended task of a restored run.
    pub(super) fn review_temporary_files(&mut self, id: TaskId) {
        let Some(files) = &mut self.temporary else { return };
        files.unchecked.extend(files.waiting.remove(&id).unwrap_or_default());
        let task = self.workflow.task(id);
        let is_maker = is_made_in_one_piece(task) && !task.is_expanded() && !task.is_sandboxed();
        let has_succeeded = self.tasks[id.index()].record.state == TaskState::Succeeded;
        if is_maker && has_succeeded && !task.temporary_outputs().is_empty() {
            files.unchecked.push(id);
        }
    }

    /// Returns true if a task that has just succeeded comes after a failure, so that a `retry` would run it again.
    pub(super) fn is_after_failure(&self, id: TaskId) -> bool {
        if self.temporary.is_none() || self.record.counts.failed == 0 {
            return false;
        }
        let task = self.workflow.task(id);
        let members = task.members().filter(|_| task.is_expanded()).into_iter().flatten();
        task.lineage().flat_map(own_parents).chain(members).any(|other| {
            let record = &self.task(other).record;
            record.by_failure || record.proof.as_ref().is_some_and(|proof| proof.is_after_failure)
        })
    }

    /// Returns the tasks whose temporary outputs nodes are to remove now. Call [`Self::on_removal_asked`] for each.
    pub fn take_due_removals(&mut self) -> BTreeSet<TaskId> {
        if self.awaits_survey() || self.record.stop.is_some() {
            return BTreeSet::new();
        }
        let mut due = std::mem::take(&mut self.files.due_removals);
        if let Some(mut files) = self.temporary.take() {
            files.catch_up(&self.workflow);
            while let Some(maker) = files.unchecked.pop() {
                match self.use_of(maker, &files) {
                    Use::Over => _ = due.insert(maker),
                    Use::Awaits(reader) => files.waiting.entry(reader).or_default().push(maker),
                    Use::Lasting => {}
                }
            }
            self.temporary = Some(files);
        }
        // A maker that runs again is looked at again when it has succeeded.
        due.retain(|maker| {
            self.task(*maker).record.state == TaskState::Succeeded && !self.is_removing(*maker)
        });
        due
    }

    /// Notes how many nodes have been asked. The run does not end before [`Self::on_removal_ended`] has been called
    /// for each.
    pub fn on_removal_asked(&mut self, maker: TaskId, nodes: usize) {
        if nodes > 0 {
            self.files.removing.insert(maker, nodes);
        }
    }

    pub fn has_temporary_files(&self) -> bool {
        self.temporary.is_some()
    }

    pub fn is_removing(&self, maker: TaskId) -> bool {
        self.files.removing.contains_key(&maker)
    }

    /// A run that is told to end early does not wait for its removals.
    pub(super) fn awaits_removals(&self) -> bool {
        self.record.stop.is_none() && !self.files.removing.is_empty()
    }

    /// A node has answered, or has gone down.
    pub fn on_removal_ended(&mut self, maker: TaskId) {
        let Some(nodes_left) = self.files.removing.get_mut(&maker) else { return };
        *nodes_left -= 1;
        if *nodes_left == 0 {
            self.files.removing.remove(&maker);
            self.forget_removed_copies(maker);
            self.wake_those_awaiting(maker);
        }
    }

    fn use_of(&self, maker: TaskId, files: &TemporaryFiles) -> Use {
        if self.verdict_keeps_temporary(maker) {
            return Use::Lasting;
        }
        let outputs = temporary_patterns(self.workflow.task(maker));
        // Each entry has a task, and whether it is the maker or one of the maker's groups.
        let mut due: Vec<(TaskId, bool)> =
            self.workflow.task(maker).lineage().map(|it| (it.id(), true)).collect();
        while let Some((parent, is_direct)) = due.pop() {
            for id in files.dependants(parent) {
                let task = self.workflow.task(id);
                let is_follower = task.leader() == Some(parent) || task.follows() == Some(parent);
                let is_reader = if task.only_follows(parent) {
                    // Its members are the readers, once it has any.
                    !task.is_expanded() && (is_direct || is_follower)
                } else {
                    is_direct || (is_follower && has_input_among(task, &outputs))
                };
                if is_direct && reads_items_from(task, &outputs) {
                    return Use::Lasting;
                }
                if is_reader && let pending @ (Use::Awaits(_) | Use::Lasting) = self.use_by(id) {
                    return pending;
                }
                if is_follower {
                    due.push((id, false));
                }
            }
        }
        Use::Over
    }

    fn use_by(&self, reader: TaskId) -> Use {
        let record = &self.task(reader).record;
        match record.state {
            _ if !self.phase(reader).has_ended() => Use::Awaits(reader),
            TaskState::Succeeded if record.proof.as_ref().is_none_or(|proof| !proof.is_after_failure) => {
                Use::Over
            }
            TaskState::Skipped if !record.by_failure => Use::Over,
            _ => Use::Lasting,
        }
    }
}
