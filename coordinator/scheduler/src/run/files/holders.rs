//! Follows the copies of a run's files, as nodes fetch them, lose them, remove them and go down.

use std::collections::{BTreeSet, HashSet};

use highwater_common::api::TaskState;
use highwater_common::content::{Digest, Form, Placed};
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::link::BadCopy;
use highwater_common::workflow::Role;

use super::publishing::path_in_folder;
use super::waiting::digest_of_path;
use crate::records::{FileStatus, Home, RunFile};
use crate::run::catalogue::{Cause, Origin, Standing, Step};
use crate::run::{Phase, Run};

impl Run {
    /// Notes that a node has fetched these files whole. A file that has been made again since then is ignored.
    pub fn on_copied(&mut self, files: &[Placed], holder: &Home) {
        // A fetch from S3 brings none, also in a run whose holders are never looked at.
        if files.is_empty() {
            return;
        }
        self.files.add_holder(holder);
        for placed in files {
            let makers =
                self.change_copies(&placed.path, placed.content.digest, |file| file.add_holder(holder));
            let is_upload = |origin: &Origin| match origin {
                Origin::Given(position) => self.files.given[*position].placed == *placed,
                _ => false,
            };
            if !makers.is_empty() || self.files.tree.at(&placed.path).iter().any(is_upload) {
                self.displace_others(makers.first().copied(), placed, holder, false);
            }
            for maker in makers {
                if self.files.in_doubt.contains(&maker) {
                    self.review_files_of(maker);
                }
            }
        }
    }

    /// Notes that a node's copy is gone or damaged. If it was the last, the file is made again.
    pub fn on_bad_copy(&mut self, copy: &BadCopy) {
        let drop_holder = |file: &mut RunFile| file.holders.retain(|holder| holder.node != copy.node);
        for maker in self.change_copies(&copy.path, copy.digest, drop_holder) {
            self.on_copies_dropped(maker);
        }
    }

    /// For an input that an attempt has found missing on its node, or has changed there. Returns true if that was a
    /// whole file of which the node was thought to have a copy.
    pub fn on_input_spoilt(&mut self, id: TaskId, input: &str, node: &Home) -> bool {
        let Some(path) = path_in_folder(self.workflow.task(id), input) else { return false };
        let is_meant = |file: &&RunFile| {
            file.placed.path == path && file.placed.content.form != Form::Link && file.holders.contains(node)
        };
        let file = self.needs(id, true).into_iter().map(|need| need.found.file).find(is_meant);
        let Some(digest) = file.map(|file| file.placed.content.digest) else { return false };
        self.on_bad_copy(&BadCopy { node: node.node.clone(), path, digest });
        true
    }

    /// Changes each record of a file with this path and digest. Returns the tasks that have left such a file.
    fn change_copies(&mut self, path: &str, digest: Digest, change: impl Fn(&mut RunFile)) -> Vec<TaskId> {
        let is_meant = |file: &RunFile| file.placed.path == path && file.placed.content.digest == digest;
        let mut makers = Vec::new();
        for origin in self.files.tree.at(path).to_vec() {
            match origin {
                Origin::Given(position) if is_meant(&self.files.given[position]) => {
                    change(&mut self.files.given[position]);
                }
                Origin::Given(_) => {}
                Origin::Made(maker) | Origin::Part(maker) => {
                    let files = self.task_record_mut(maker).files_at_mut(path).filter(|file| is_meant(file));
                    if files.map(&change).count() > 0 {
                        makers.push(maker);
                    }
                }
            }
        }
        makers
    }

    /// Call this when a copy of one of this task's files is gone.
    pub(super) fn on_copies_dropped(&mut self, maker: TaskId) {
        self.review_files_of(maker);
        let is_gone = |file: &&RunFile| file.status != FileStatus::Removed && !self.files.can_be_had(file);
        let gone = self.task(maker).record.all_files().filter(is_gone);
        for (path, status) in
            Vec::from_iter(gone.map(|file| (digest_of_path(&file.placed.path), file.status)))
        {
            let mut affected = Vec::from_iter(self.begin_recovery().readers_of(maker, Some(path)));
            affected.extend((status == FileStatus::Unfinished).then_some(maker));
            self.recheck_later(affected);
        }
    }

    /// Has the next [`Self::check_holders`] ask about every holder.
    pub fn doubt_holders(&mut self) {
        self.files.shape = None;
    }

    /// Compares the holders with the cluster, if that has changed its shape, and finds the files that are lost or
    /// have turned up.
    pub fn check_holders(&mut self, shape: u64, mut standing_of: impl FnMut(&Home) -> Standing) {
        if self.files.shape.replace(shape) == Some(shape) {
            return;
        }
        let mut has_changed = std::mem::take(&mut self.files.is_unchecked);
        for (holder, standing) in &mut self.files.holders {
            let latest = standing_of(holder);
            has_changed |= std::mem::replace(standing, latest) != latest;
        }
        if !has_changed {
            return;
        }
        for id in self.workflow.task_ids() {
            if self.task(id).record.all_files().next().is_some() {
                self.on_copies_dropped(id);
            }
        }
        if !self.files.given.iter().all(|file| self.files.can_be_had(file)) {
            self.recheck_later(self.workflow.task_ids().collect());
        }
    }

    /// Draws the consequences from where a task's files are now.
    pub(super) fn review_files_of(&mut self, id: TaskId) {
        let (catalogue, record) = (&self.files, &self.task(id).record);
        let files = || record.made_files().iter();
        let is_out_of_reach = files().any(|file| file.is_missing(|holder| catalogue.is_up(holder)));
        let is_lost = files().any(|file| catalogue.is_lost(file));
        let can_be_removed = |file: &RunFile| {
            file.status == FileStatus::Removed && file.holders.iter().any(|holder| catalogue.is_up(holder))
        };
        let has_succeeded = record.state == TaskState::Succeeded;
        let has_removal = has_succeeded && files().any(can_be_removed);
        let has_turned_up = self.phase(id).is_pending() && files().next().is_some() && !is_out_of_reach;
        if has_succeeded && is_out_of_reach && !is_lost {
            self.files.in_doubt.insert(id);
        } else {
            self.files.in_doubt.remove(&id);
        }
        if has_removal {
            self.files.due_removals.insert(id);
        }
        if has_succeeded && is_lost {
            self.queue_step(Step::Remake(id, Cause::Lost));
        } else if has_turned_up {
            self.queue_step(Step::Restore(id));
        }
    }

    /// Whether the run cannot end yet, because it does not know that all its outputs can be had.
    pub fn awaits_holders(&self) -> bool {
        let is_unchecked =
            self.files.is_unchecked || (self.files.shape.is_none() && !self.files.holders.is_empty());
        let has_news_to_tell = self.record.stop.is_none() && self.record.on_end.is_none();
        has_news_to_tell && (is_unchecked || !self.files.in_doubt.is_empty() || self.has_steps_to_take())
    }

    /// Returns an output that only nodes which are down have, and one such node.
    pub fn output_in_doubt(&self) -> Option<(&str, &NodeName)> {
        let mut files = self.task(*self.files.in_doubt.first()?).record.made_files().iter();
        let file = files.find(|file| file.is_missing(|holder| self.files.is_up(holder)))?;
        let holder = file.holders.iter().find(|holder| !self.files.is_gone(holder))?;
        Some((&file.placed.path, &holder.node))
    }

    /// Marks a task's temporary outputs as used, and returns the nodes that may have them or its other used files.
    pub fn retire_temporary_outputs(&mut self, maker: TaskId) -> BTreeSet<NodeName> {
        let task = self.workflow.task(maker);
        let temporary = task.temporary_outputs().into_iter().map(|position| &task.outputs()[position]);
        let paths: HashSet<String> = temporary.filter_map(|path| path_in_folder(task, path)).collect();
        let (mut nodes, mut has_folder) = (BTreeSet::new(), false);
        for file in self.task_record_mut(maker).all_files_mut() {
            // What lies at the path of a replaced output is another task's.
            if file.status == FileStatus::Output && paths.contains(&file.placed.path) {
                file.status = FileStatus::Removed;
                has_folder |= file.placed.content.form == Form::Folder;
            }
            if file.status == FileStatus::Removed {
                nodes.extend(file.holders.iter().map(|holder| holder.node.clone()));
            }
        }
        if has_folder {
            nodes.extend(self.files.visited.iter().cloned());
        }
        self.review_files_of(maker);
        self.files.due_removals.remove(&maker);
        nodes
    }

    /// Notes that the holders which are up have removed a task's used files.
    pub fn forget_removed_copies(&mut self, maker: TaskId) {
        let (catalogue, record) = (&self.files, &mut self.tasks[maker.index()].record);
        for file in record.all_files_mut().filter(|file| file.status == FileStatus::Removed) {
            file.holders.retain(|holder| !catalogue.is_up(holder));
            self.unstored.tasks.insert(maker);
        }
        self.files.due_removals.remove(&maker);
    }

    /// Whether the node has the only copy of a file that a task which has yet to start may need.
    pub fn has_only_copy_on(&self, node: &NodeName) -> bool {
        if !self.files.holders.keys().any(|holder| holder.node == *node) {
            return false;
        }
        let is_only_there = |file: &RunFile| {
            let mut holders = file.holders.iter().filter(|holder| self.files.is_up(holder)).peekable();
            let is_of_use = !matches!(file.status, FileStatus::Removed | FileStatus::Log);
            is_of_use && holders.peek().is_some() && holders.all(|holder| holder.node == *node)
        };
        // A running task has its files, and its group stands for an item.
        let mut awaited = HashSet::new();
        for task in self.workflow.task_ids().map(|id| self.workflow.task(id)) {
            let own = self.task(task.id());
            if matches!(own.phase, Phase::Running | Phase::Ended) {
                continue;
            }
            if own.record.setbacks().files.unfinished.iter().any(is_only_there) {
                return true;
            }
            if task.role() != Some(&Role::Item) {
                awaited.extend(task.written_parents().iter().copied());
            }
        }
        self.workflow.task_ids().any(|id| {
            self.task(id).record.made_files().iter().any(is_only_there)
                && self.workflow.task(id).lineage().any(|it| awaited.contains(&it.id()))
        })
    }
}
