//! How a task goes from waiting to its end, and what its end means for its children.

use highwater_common::api::{RunState, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::link::FileFacts;
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Input, Policy, Role, When};

use super::task::InputSize;
use super::{LeastMemory, Phase, Run};
use crate::constraint::Constraint;
use crate::records::{AttemptRecord, Proof, Stop, TaskRecord};
use crate::survey::LEFT_OUT;

impl Run {
    /// Works out which tasks can go, from the records that the run was loaded with.
    pub(super) fn admit_first_tasks(&mut self) {
        let mut ended: Vec<TaskId> =
            self.workflow.task_ids().filter(|task| self.phase(*task).has_ended()).collect();
        for task in self.workflow.task_ids() {
            if self.advance_if_free(task) {
                ended.push(task);
            }
        }
        self.release_children(ended);
    }

    /// Every change of phase goes through here, which keeps the task's state and the run's counts true.
    pub(super) fn set_phase(&mut self, id: TaskId, phase: Phase) {
        self.probing += usize::from(phase.is_probing());
        self.probing -= usize::from(self.phase(id).is_probing());
        match phase {
            Phase::Waiting { .. } => self.set_state(id, TaskState::Waiting),
            Phase::Running | Phase::Joining { .. } => {
                self.tasks[id.index()].is_undecided = false;
                self.occupy_slot(id);
                self.set_state(id, TaskState::Running);
            }
            // The caller sets the state with which the task ends.
            Phase::Ended => {}
            _ => self.set_state(id, TaskState::Queued),
        }
        if let Phase::Deciding { .. } = phase {
            self.undecided.push_back(id);
        }
        if matches!(self.phase(id), Phase::Running) || phase.has_ended() || phase.is_joining() {
            self.wake_those_awaiting(id);
        }
        self.tasks[id.index()].phase = phase;
        self.moved.push(id);
    }

    pub(super) fn set_state(&mut self, task: TaskId, state: TaskState) {
        let old = self.task(task).record.state;
        if old == state {
            return;
        }
        if !self.workflow.task(task).is_expanded() {
            let counts = &mut self.record_mut().counts;
            *counts.of(old) -= 1;
            *counts.of(state) += 1;
        }
        self.task_record_mut(task).state = state;
    }

    /// Queues a task that its parents do not hold back, in the first phase that it has to wait in.
    pub fn admit(&mut self, task: TaskId) {
        if self.await_files(task) {
            return;
        }
        if self.workflow.task(task).is_expanded() {
            // The group has to list its items again.
            return self.set_phase(task, Phase::Probing);
        }
        self.settle_inputs(task);
        if !self.take_slots(task) {
            return self.set_phase(task, Phase::OverLimit);
        }
        if self.task(task).is_undecided {
            let phase =
                if self.has_files_to_probe(task) { Phase::Probing } else { Phase::Deciding { found: None } };
            return self.set_phase(task, phase);
        }
        if self.task(task).input == InputSize::NotMeasured
            && let Some(total) = self.input_size_from_outputs(task)
        {
            self.tasks[task.index()].input = InputSize::Total(total);
        }
        // `full-parallel` starts a stage whatever its tasks need, so it has no use for their inputs' sizes.
        let must_measure =
            self.task(task).input == InputSize::NotMeasured && self.record.policy != Policy::FullParallel;
        let phase = if self.task(task).record.not_before.is_some() {
            Phase::Delayed
        } else if must_measure {
            Phase::Probing
        } else {
            Phase::Ready
        };
        self.set_phase(task, phase);
    }

    pub fn end_retry_delay(&mut self, task: TaskId) {
        if let Phase::Delayed = self.phase(task) {
            self.task_record_mut(task).not_before = None;
            self.admit(task);
        }
    }

    pub fn on_started(&mut self, attempt: &AttemptRecord) {
        self.set_phase(attempt.id.task, Phase::Running);
        let task = self.task_record_mut(attempt.id.task);
        task.attempts = attempt.id.number;
        task.reason = None;
        task.not_before = None;
        let run = self.record_mut();
        run.state = RunState::Running;
        run.started_at.get_or_insert(attempt.shown.started_at);
        if self.is_for_jobs() {
            self.on_job_started(attempt.id.task);
        }
    }

    /// Puts a task back as it was before an attempt that never ran.
    pub fn on_declined(&mut self, task: TaskId) {
        let record = self.task_record_mut(task);
        record.attempts -= 1;
        if let Some(setbacks) = &mut record.setbacks {
            setbacks.files.void_attempts = setbacks.files.void_attempts.min(record.attempts);
        }
        if self.is_stopped(task) {
            self.end_task(task, TaskState::Cancelled, None);
            self.unstored.ended_without_attempt.push(task);
        } else {
            self.admit(task);
        }
    }

    /// Ends a task as a success. `reason` is given if an earlier run's success is reused.
    pub fn succeed(&mut self, task: TaskId, proof: Proof, reason: Option<String>) {
        let is_after_failure = self.is_after_failure(task);
        let record = self.task_record_mut(task);
        record.proof = Some(Box::new(Proof { is_after_failure, ..proof }));
        if let Some(setbacks) = &mut record.setbacks {
            setbacks.files.unfinished.clear();
            setbacks.files.must_run = false;
        }
        self.end_task(task, TaskState::Succeeded, reason);
    }

    /// Ends a task, and then admits or skips the tasks that come after it.
    pub fn end_task(&mut self, task: TaskId, state: TaskState, reason: Option<String>) {
        if self.is_listing_again(task) {
            return self.on_listed_again(task, Err(reason.unwrap_or_default()));
        }
        let by_failure = state == TaskState::Failed || (state == TaskState::Cancelled && self.has_failed());
        self.has_new_failure |= state == TaskState::Failed && !self.workflow.task(task).failure_is_allowed();
        self.mark_ended(task, state, reason, by_failure);
        self.release_children(vec![task]);
    }

    /// Returns true, once, after a failure that has to stop the run under `--fail-fast`.
    pub fn take_fail_fast(&mut self) -> bool {
        std::mem::take(&mut self.has_new_failure) && self.record.fail_fast
    }

    /// Tells the run to end early, and cancels the tasks that this stops and that are not running.
    pub fn stop(&mut self, stop: Stop) {
        self.record_mut().stop = Some(stop);
        for group in self.workflow.task_ids() {
            if self.is_listing_again(group) && self.is_stopped(group) {
                self.rejoin(group);
            }
        }
        let is_idle = |task: &TaskId| self.phase(*task).is_pending() && !self.phase(*task).is_joining();
        let idle: Vec<TaskId> =
            self.workflow.task_ids().filter(|task| is_idle(task) && self.is_stopped(*task)).collect();
        for &task in &idle {
            self.mark_ended(task, TaskState::Cancelled, None, self.has_failed());
        }
        self.release_children(idle);
    }

    /// Whether the run has been told to end early in a way that also ends this task, or the task itself has.
    pub fn is_stopped(&self, task: TaskId) -> bool {
        match self.record.stop {
            None => self.task(task).record.setbacks().is_cancelled,
            Some(Stop::FailFast) => !self.workflow.task(task).is_handler(),
            Some(Stop::TimedOut | Stop::Cancelled) => true,
        }
    }

    /// Has the task's affinity group, if it has one, count what the task is now known to need.
    pub fn update_affinity_need(&mut self, id: TaskId) {
        if let Some(group) = self.affinity.of(id) {
            let task = self.workflow.task(id);
            let memory = LeastMemory::of(task, &self.tasks[id.index()].record);
            self.affinity.all[group].add_need(id, Constraint::of(task), memory);
        }
    }

    fn has_failed(&self) -> bool {
        self.record.counts.failed > 0
    }

    /// Returns the size of a task's inputs, if all of them are outputs or uploads whose sizes this run has been told.
    fn input_size_from_outputs(&self, task: TaskId) -> Option<Bytes> {
        let task = self.workflow.task(task);
        let reported = |input: &Input| match input {
            Input::Path(path) => self.output_sizes.get(&workflow::resolve(task.workdir(), path)).copied(),
            Input::Glob { .. } => None,
        };
        let size_of = |input: &Input| self.size_in_catalogue(task, input).or_else(|| reported(input));
        let whole = task.group().filter(|_| matches!(task.role(), Some(Role::Part(_) | Role::Sample(_))));
        let total = match whole.and_then(|whole| self.task(whole.id()).input.total()) {
            Some(total) => total,
            None => task.inputs().iter().map(size_of).sum::<Option<Bytes>>()?,
        };
        Some(task.share_of(total))
    }

    pub fn note_output_sizes(&mut self, task: TaskId, files: &[FileFacts]) {
        let task = self.workflow.task(task);
        let paths = task.outputs().iter().map(|path| workflow::resolve(task.workdir(), path));
        self.output_sizes.extend(paths.zip(files.iter().map(|file| file.size)));
    }

    /// Ends a task without telling its children.
    pub(super) fn mark_ended(
        &mut self,
        task: TaskId,
        state: TaskState,
        reason: Option<String>,
        by_failure: bool,
    ) {
        if self.phase(task).is_pending() {
            self.unstored.ended_without_attempt.push(task);
        }
        self.set_phase(task, Phase::Ended);
        self.set_state(task, state);
        let record = self.task_record_mut(task);
        record.reason = reason;
        record.by_failure = by_failure;
        record.not_before = None;
        self.review_temporary_files(task);
        self.count_out_of_groups(task);
        if self.is_for_jobs() {
            self.unstored.ended_jobs.push(task);
        }
    }

    /// Tells the children of these tasks that their parents have ended, and so on for each child that this ends.
    pub(super) fn release_children(&mut self, mut ended: Vec<TaskId>) {
        while let Some(parent) = ended.pop() {
            for position in 0..self.graph.children(parent).len() {
                let child = self.graph.children(parent)[position];
                if self.on_parent_ended(parent, child) {
                    ended.push(child);
                }
            }
        }
    }

    /// Returns true if that has ended the child too.
    pub(super) fn on_parent_ended(&mut self, parent: TaskId, id: TaskId) -> bool {
        if self.is_for_jobs() {
            return self.on_awaited_job_ended(parent, id);
        }
        if !self.still_waits_for(id, parent) {
            return false;
        }
        let (parent_view, view) = (self.workflow.task(parent), self.workflow.task(id));
        let TaskRecord { state, by_failure, .. } = self.task(parent).record;
        let is_allowed_failure = state == TaskState::Failed && parent_view.may_fail();
        let rules_child_out = view.when() == When::Success
            && match state {
                TaskState::Succeeded => false,
                TaskState::Skipped if !by_failure => view.is_skipped_with(parent),
                _ => !is_allowed_failure || view.follows() == Some(parent),
            };
        let is_failure_handler = view.when() == When::Failure && !view.is_expanded();
        let child = &mut self.tasks[id.index()];
        child.follows_failure |= by_failure && (!is_allowed_failure || is_failure_handler);
        if rules_child_out && child.phase.is_waiting() {
            let verb = if state == TaskState::Failed { "" } else { "was " };
            let (reason, by_failure) =
                (format!("{} {verb}{state}", parent_view.name()), child.follows_failure);
            let reason = if self.is_left_out(id) { LEFT_OUT.into() } else { reason };
            self.mark_ended(id, TaskState::Skipped, Some(reason), by_failure);
            return true;
        }
        self.await_one_less(id)
    }

    /// Has a task wait for one parent or member less. Returns true if that has ended the task.
    pub(super) fn await_one_less(&mut self, id: TaskId) -> bool {
        if let Phase::Waiting { parents_left: left } | Phase::Joining { members_left: left } =
            &mut self.tasks[id.index()].phase
        {
            *left -= 1;
        }
        self.advance_if_free(id)
    }

    /// Moves a task on if it has no parent or member left to wait for. Returns true if that has ended the task.
    pub(super) fn advance_if_free(&mut self, id: TaskId) -> bool {
        match self.phase(id) {
            Phase::Joining { members_left: 0 } => self.end_group(id),
            Phase::Waiting { parents_left: 0 } if self.is_needless_handler(id) => {
                self.mark_ended(id, TaskState::Skipped, Some("nothing before it failed".into()), false);
            }
            Phase::Waiting { parents_left: 0 } => match self.reason_to_skip(id) {
                Some(reason) => {
                    self.mark_ended(id, TaskState::Skipped, Some(reason), self.task(id).follows_failure)
                }
                None => self.admit(id),
            },
            _ => return false,
        }
        self.phase(id).has_ended()
    }

    /// Whether a task has `when: failure`, and nothing before it has failed.
    fn is_needless_handler(&self, id: TaskId) -> bool {
        let task = self.workflow.task(id);
        // In a group that follows another item by item, each member decides this for its own item.
        let is_decided_per_item =
            || task.leaders().into_iter().any(|leader| self.workflow.task(leader).is_expanded());
        task.when() == When::Failure && !self.task(id).follows_failure && !is_decided_per_item()
    }
}
