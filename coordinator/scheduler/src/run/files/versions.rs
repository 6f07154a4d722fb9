//! What follows when a file has been made again and differs: all that rests on the old version runs again.
//!
//! That is done at once for the readers of the readers too. Otherwise a task could get one input of each version.

use std::collections::HashSet;

use highwater_common::content::Form;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{Listing, Source, TaskView};
use xxhash_rust::xxh3::Xxh3;

use super::ancestors::leaves;
use super::publishing::path_in_folder;
use super::waiting::digest_of_path;
use crate::records::Stop;
use crate::run::catalogue::{Cause, Step};
use crate::run::task::InputSize;
use crate::run::{Phase, Run};

/// Digests the items of a group. Their order does not count.
fn digest_of_items(listings: &[Listing]) -> u64 {
    let mut sum = 0_u64;
    for (listing, seed) in listings.iter().zip(0..) {
        for row in &listing.rows {
            let mut hasher = Xxh3::with_seed(seed);
            for value in row {
                hasher.update(value.as_bytes());
                hasher.update(&[0]);
            }
            sum = sum.wrapping_add(hasher.digest());
        }
    }
    sum
}

impl Run {
    pub(super) fn on_files_changed(&mut self, maker: TaskId, paths: Vec<String>) {
        for path in paths {
            let mut files = self.task(maker).record.made_files().iter();
            let is_file =
                files.any(|file| file.placed.path == path && file.placed.content.form != Form::Folder);
            let readers =
                Vec::from_iter(self.begin_recovery().readers_of(maker, Some(digest_of_path(&path))));
            for &reader in &readers {
                let task = self.workflow.task(reader);
                // A glob's items are names, which the content of a file does not change.
                let reads_content = |source: &Source| !is_file || !matches!(source, Source::Glob(_));
                if task.is_expanded() && task.sources().iter().any(reads_content) {
                    self.list_again(reader);
                }
            }
            self.outdate(readers, &path);
        }
    }

    /// For an output that the catalogue does not follow, and that has been made again and differs. `name` names it.
    pub fn outdate_followers_of(&mut self, maker: TaskId, name: &str) {
        let lineage = Vec::from_iter(self.workflow.task(maker).lineage().map(TaskView::id));
        let recovery = self.begin_recovery();
        let followers = lineage.into_iter().flat_map(|parent| recovery.followers_of(parent)).collect();
        self.outdate(followers, name);
    }

    /// Voids the attempts of these tasks and of all that depend on them.
    fn outdate(&mut self, mut due: Vec<TaskId>, path: &str) {
        let mut visited_parents = HashSet::new();
        while let Some(id) = due.pop() {
            let (task, record) = (self.workflow.task(id), &self.task(id).record);
            if task.is_sandboxed() || record.attempts <= record.setbacks().files.void_attempts {
                continue;
            }
            if record.proof.is_some()
                && let Some(recovery) = &self.files.recovery
            {
                due.extend(recovery.readers_of(id, None));
                let parents = task.lineage().map(TaskView::id).filter(|_| self.has_undeclared_effects(task));
                for parent in parents.filter(|parent| visited_parents.insert(*parent)) {
                    due.extend(recovery.followers_of(parent));
                }
            }
            self.void_attempts_of(id);
            self.queue_step(Step::Remake(id, Cause::Outdated(path.into())));
        }
    }

    /// Whether the tasks after this one may depend on more than the files that the catalogue has of it.
    fn has_undeclared_effects(&self, task: TaskView) -> bool {
        !self.moves_files()
            || task.outputs().is_empty()
            || task.outputs().iter().any(|path| path_in_folder(task, path).is_none())
            || task.scratch().is_some()
            || self.affinity.shares_undeclared_files(task.id())
    }

    fn void_attempts_of(&mut self, id: TaskId) {
        self.start_new_generation(id);
        let record = self.task_record_mut(id);
        let attempts = record.attempts;
        let history = &mut record.setbacks_mut().files;
        (history.void_attempts, history.must_run) = (attempts, true);
        if !self.workflow.task(id).inputs().is_empty() {
            self.tasks[id.index()].input = InputSize::NotMeasured;
        }
        match self.phase(id) {
            Phase::Running => self.begin_recovery().void_attempts.push(id),
            _ => self.queue_step(Step::Recheck(id)),
        }
    }

    /// Whether this attempt has read files that have changed since, so that its result does not count.
    pub fn is_void(&self, task: TaskId, attempt: u32) -> bool {
        (1..=self.task(task).record.setbacks().files.void_attempts).contains(&attempt)
    }

    /// Returns the tasks whose running attempts have become void, and can be stopped without harm.
    pub fn take_void_attempts(&mut self) -> Vec<TaskId> {
        let Some(recovery) = &mut self.files.recovery else { return Vec::new() };
        let mut tasks = std::mem::take(&mut recovery.void_attempts);
        tasks.retain(|id| {
            self.workflow.task(*id).rerun() && self.is_void(*id, self.task(*id).record.attempts)
        });
        tasks
    }

    /// Notes what a group is being expanded from, so that a later change to its items can be found.
    pub fn remember_items(&mut self, group: TaskId, listings: &[Listing]) {
        if self.moves_files() && !listings.is_empty() {
            self.task_record_mut(group).setbacks_mut().files.items = Some(digest_of_items(listings));
        }
    }

    /// Has a node read the items of an expanded group again. Its members wait for that.
    pub(super) fn list_again(&mut self, group: TaskId) {
        let has_items_from_files = self.task(group).record.setbacks().files.items.is_some();
        let is_over = self.is_stopped(group) || self.record.on_end.is_some();
        if !has_items_from_files || is_over || self.is_listing_again(group) {
            return;
        }
        self.task_record_mut(group).setbacks_mut().files.must_run = true;
        if self.phase(group).has_ended() {
            self.reopen(group);
        }
        self.set_aside(group, 0);
        self.queue_step(Step::Resume(group));
        self.recheck_later(leaves(&self.workflow, group).collect());
    }

    pub fn is_listing_again(&self, group: TaskId) -> bool {
        self.phase(group).is_queued() && self.workflow.task(group).is_expanded()
    }

    /// Takes in the items that an expanded group has now, or the reason why they cannot be read.
    pub fn on_listed_again(&mut self, group: TaskId, listings: Result<Vec<Listing>, String>) {
        let name = self.workflow.task(group).name().to_owned();
        let known = self.task(group).record.setbacks().files.items;
        match listings {
            Ok(listings) if Some(digest_of_items(&listings)) == known => {
                self.task_record_mut(group).setbacks_mut().files.must_run = false;
            }
            Ok(_) => {
                self.record_mut().refusal = Some(format!(
                    "the files from which {name} had its items were lost, and give other items now that they are made \
                     again. A group cannot change its members, so submit the workflow again"
                ));
            }
            Err(cause) => {
                self.record_mut().refusal = Some(format!(
                    "the files from which {name} had its items were lost, and its items cannot be read again: {cause}"
                ));
            }
        }
        self.rejoin(group);
    }

    /// Whether the items of a group have changed, and the run has yet to be stopped for that.
    pub fn has_to_give_up(&self) -> bool {
        let may_be_stopped = self.record.stop != Some(Stop::Cancelled) && self.record.on_end.is_none();
        self.moves_files() && self.record.refusal.is_some() && may_be_stopped
    }

    /// Has a group that was listing its items again go back to waiting for its members.
    pub fn rejoin(&mut self, group: TaskId) {
        self.set_phase(group, self.joining(group));
        if self.advance_if_free(group) {
            self.release_children(vec![group]);
        }
    }
}
