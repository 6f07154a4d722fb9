//! Holds a task back while something that it depends on is being made again.
//!
//! A run does none of this, and keeps no list of who reads what, until it has lost a file.

use std::collections::BTreeSet;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use xxhash_rust::xxh3::xxh3_64;

use super::ancestors::{Ancestors, all_parents};
use crate::run::catalogue::{Cause, Recovery, Step};
use crate::run::{Phase, Run};

pub fn digest_of_path(path: &str) -> u64 {
    xxh3_64(path.as_bytes())
}

/// One file that a task needs of another.
struct Read {
    maker: TaskId,
    path: u64,
    /// Why the maker has to run again for it, if it has to.
    remake: Option<Cause>,
}

impl Run {
    /// Whether the run has lost a file, since it was last loaded or in a way that is still being made good.
    pub fn is_recovering(&self) -> bool {
        self.files.recovery.is_some()
    }

    pub(super) fn begin_recovery(&mut self) -> &mut Recovery {
        if !self.is_recovering() {
            self.files.recovery = Some(Box::default());
            for id in self.workflow.task_ids() {
                let has_read = self.task(id).record.attempts > 0 || self.workflow.task(id).is_expanded();
                if has_read || self.phase(id).is_queued() {
                    self.note_dependencies(id, &all_parents(self.workflow.task(id)), &self.reads(id));
                }
            }
        }
        self.files.recovery.get_or_insert_default()
    }

    pub(super) fn queue_step(&mut self, step: Step) {
        self.begin_recovery().steps.push_back(step);
    }

    fn reads(&self, id: TaskId) -> Vec<Read> {
        let needs = self.needs(id, false).into_iter();
        let reads = needs.filter_map(|need| {
            let (file, maker) = (need.found.file, need.found.maker.filter(|maker| *maker != id)?);
            let can_run_again =
                self.task(maker).record.state == TaskState::Succeeded && !self.is_stopped(maker);
            let is_wanted = !need.is_optional && can_run_again && !self.files.can_be_had(file);
            let cause = || if self.files.is_lost(file) { Cause::Lost } else { Cause::Needed };
            Some(Read { maker, path: digest_of_path(&file.placed.path), remake: is_wanted.then(cause) })
        });
        reads.collect()
    }

    fn note_dependencies(&mut self, id: TaskId, parents: &[TaskId], reads: &[Read]) {
        let recovery = self.files.recovery.get_or_insert_default();
        recovery.followers.extend(parents.iter().map(|parent| (*parent, id)));
        recovery.readers.extend(reads.iter().map(|read| (read.maker, read.path, id)));
    }

    /// Sets a task aside, and returns true, unless all that it depends on is there.
    pub fn await_files(&mut self, id: TaskId) -> bool {
        if !self.is_recovering() {
            return false;
        }
        let parents = all_parents(self.workflow.task(id));
        if parents.iter().all(|parent| self.phase(*parent).has_ended()) {
            self.settle_inputs(id);
        }
        let reads = self.reads(id);
        self.note_dependencies(id, &parents, &reads);

        let dependencies = || parents.iter().copied().chain(reads.iter().map(|read| read.maker));
        let is_handler = self.workflow.task(id).is_handler();
        if let Some(broken) = dependencies().find(|other| !is_handler && self.could_not_be_remade(*other)) {
            self.set_aside(id, 0);
            self.queue_step(Step::Skip(id, broken));
            return true;
        }
        let wanted: BTreeSet<(TaskId, Cause)> =
            reads.iter().filter_map(|read| Some((read.maker, read.remake.clone()?))).collect();
        let mut awaited: BTreeSet<TaskId> =
            dependencies().filter(|other| !self.phase(*other).has_ended()).collect();
        awaited.extend(wanted.iter().map(|(maker, _)| *maker).chain(self.others_to_await(id)));
        if awaited.is_empty() {
            return false;
        }
        self.set_aside(id, awaited.len());
        let recovery = self.begin_recovery();
        recovery.waits.extend(awaited.into_iter().map(|other| (other, id)));
        recovery.steps.extend(wanted.into_iter().map(|(maker, cause)| Step::Remake(maker, cause)));
        true
    }

    /// Has an ancestor of a queued task run again, because an output of it that the catalogue does not follow is gone.
    /// The reader waits for that. Returns false if the maker cannot run again, and the reader is then left as it is.
    pub fn make_again_for(&mut self, maker: TaskId, reader: TaskId) -> bool {
        let record = &self.task(maker).record;
        let has_succeeded = record.state == TaskState::Succeeded && !record.is_reused_in(self.id());
        if self.is_stopped(maker) || (record.state.has_ended() && !has_succeeded) {
            return false;
        }
        self.queue_step(Step::Remake(maker, Cause::Needed));
        self.set_aside(reader, 1);
        self.begin_recovery().waits.insert((maker, reader));
        true
    }

    /// Whether a task that had succeeded has since ended in a way that rules out the tasks after it.
    fn could_not_be_remade(&self, id: TaskId) -> bool {
        let record = &self.task(id).record;
        let has_failed =
            matches!(record.state, TaskState::Failed | TaskState::Cancelled) || record.by_failure;
        has_failed && record.proof.is_some() && !self.workflow.task(id).failure_is_allowed()
    }

    /// Lists what holds a task back besides its parents and the makers of its files.
    fn others_to_await(&self, id: TaskId) -> Vec<TaskId> {
        let task = self.workflow.task(id);
        let groups = task.lineage().skip(1).map(|group| group.id());
        let mut awaited: Vec<TaskId> = groups.filter(|group| self.is_listing_again(*group)).collect();
        // Nobody knows which of its ancestors have made the undeclared files that it reads.
        if task.scratch().is_some() || self.affinity.shares_undeclared_files(id) {
            let ancestors = Ancestors::of(&self.workflow, id).nearest(usize::MAX);
            awaited.extend(ancestors.filter(|other| !self.phase(*other).has_ended()));
        }
        // The task would write over a file that a running task may be reading.
        let readers = self.files.recovery.iter().flat_map(|recovery| recovery.readers_of(id, None));
        awaited.extend(readers.filter(|reader| matches!(self.phase(*reader), Phase::Running)));
        // An order to remove its earlier outputs could hit the new ones.
        awaited.extend(self.is_removing(id).then_some(id));
        awaited
    }

    /// The task gives its `max_parallel` slot up, since a task that it waits for may need that.
    pub(super) fn set_aside(&mut self, id: TaskId, left: usize) {
        self.set_phase(id, Phase::AwaitingFiles { left });
        self.free_slot(id);
    }

    /// Call this when a task may have ceased to hold others back.
    pub fn wake_those_awaiting(&mut self, id: TaskId) {
        if let Some(recovery) = &mut self.files.recovery
            && recovery.held_back_by(id).next().is_some()
        {
            recovery.steps.push_back(Step::Wake(id));
        }
    }

    /// A task may be woken too early. It then finds out what is left, and waits again.
    pub(super) fn wake(&mut self, id: TaskId) {
        let Some(recovery) = &mut self.files.recovery else { return };
        for waiter in Vec::from_iter(recovery.held_back_by(id)) {
            recovery.waits.remove(&(id, waiter));
            if let Phase::AwaitingFiles { left: left @ 1.. } = &mut self.tasks[waiter.index()].phase {
                *left -= 1;
                if *left == 0 {
                    recovery.steps.push_back(Step::Resume(waiter));
                }
            }
        }
    }

    pub(super) fn resume(&mut self, id: TaskId) {
        if !matches!(self.phase(id), Phase::AwaitingFiles { left: 0 }) {
            return;
        }
        if self.workflow.task(id).is_expanded() {
            return self.admit(id);
        }
        let parents: Vec<TaskId> = self.workflow.task(id).awaited().collect();
        self.tasks[id.index()].follows_failure = false;
        self.set_phase(id, Phase::Waiting { parents_left: parents.len() });
        let mut has_ended = self.advance_if_free(id);
        for parent in parents {
            if self.phase(id).is_waiting() && self.phase(parent).has_ended() {
                has_ended = self.on_parent_ended(parent, id);
            }
        }
        if has_ended {
            self.release_children(vec![id]);
        }
    }

    pub(super) fn skip(&mut self, id: TaskId, broken: TaskId) {
        if !matches!(self.phase(id), Phase::AwaitingFiles { .. }) {
            return;
        }
        if self.workflow.task(id).is_expanded() {
            return self.rejoin(id);
        }
        let reason = format!("the outputs of {} could not be made again", self.workflow.task(broken).name());
        self.mark_ended(id, TaskState::Skipped, Some(reason), true);
        self.release_children(vec![id]);
    }

    /// A task in any other phase is admitted again before it can start.
    pub(super) fn recheck(&mut self, id: TaskId) {
        if matches!(self.phase(id), Phase::Ready | Phase::Probing | Phase::Deciding { .. }) {
            self.admit(id);
        }
    }

    /// Has those of these tasks that are queued look at their files again.
    pub(super) fn recheck_later(&mut self, tasks: Vec<TaskId>) {
        for id in tasks {
            if self.phase(id).is_queued() {
                self.queue_step(Step::Recheck(id));
            }
        }
    }

    /// Says why a task is in [`Phase::AwaitingFiles`].
    pub fn why_awaiting_files(&self, id: TaskId) -> String {
        let makers = self.reads(id).into_iter().map(|read| read.maker);
        let mut dependencies = makers.chain(all_parents(self.workflow.task(id)));
        let name = |other: TaskId| self.workflow.task(other).name();
        if let Some(other) = dependencies.find(|other| !self.phase(*other).has_ended()) {
            return format!("waits for {} to run again, since files were lost", name(other));
        }
        match self.others_to_await(id).first() {
            Some(&other) if other != id => {
                format!("waits for {}, before lost files are made again", name(other))
            }
            _ => "waits for its earlier outputs to be removed".into(),
        }
    }
}
