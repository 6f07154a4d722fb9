//! How a task goes from waiting to its end, and what that means for its children.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::FileFacts;
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Policy, Role, When};

use super::{Input, Phase, Run};
use crate::records::{Stop, TaskRecord};

impl Run {
    /// Works out which tasks can go, from the records that the run was made with.
    pub fn begin(&mut self) {
        let tasks = self.workflow.task_ids();
        let mut ended: Vec<TaskId> = tasks.filter(|task| self.task(*task).phase == Phase::Ended).collect();
        for task in self.workflow.task_ids() {
            ended.extend(self.let_go_if_free(task).then_some(task));
        }
        self.release_children(ended);
    }

    /// The one way to change a task's phase, which keeps its lane, its state and the counts true.
    pub fn set_phase(&mut self, id: TaskId, phase: Phase) {
        let task = &mut self.tasks[id.index()];
        let lane = &mut self.lanes[task.lane];
        let trial = self.trials.get_mut(&(task.kind, task.untied_lane));
        let was = std::mem::replace(&mut task.phase, phase);
        match (was, phase, trial) {
            (_, Phase::Parked, Some(trial)) => _ = trial.parked.insert(task.priority),
            (Phase::Parked, _, Some(trial)) => _ = trial.parked.remove(&task.priority),
            _ => {}
        }
        match was {
            Phase::Ready => _ = lane.ready.remove(&task.priority),
            Phase::TooLarge => _ = lane.too_large.remove(&id),
            Phase::Probing => {
                lane.unprobed.remove(&id);
                self.probing -= 1;
            }
            Phase::Running => _ = self.running.remove(&id),
            _ => {}
        }
        match phase {
            Phase::Ready => _ = lane.ready.insert(task.priority),
            Phase::TooLarge => _ = lane.too_large.insert(id),
            Phase::Probing => {
                lane.unprobed.insert(id);
                self.probing += 1;
            }
            Phase::Running | Phase::Ended => (task.sized, task.waits_since) = (None, None),
            _ => {}
        }
        self.wake(self.task(id).lane);
        match phase {
            Phase::Waiting => self.set_state(id, TaskState::Waiting),
            Phase::Running | Phase::Joining => {
                self.tasks[id.index()].is_undecided = false;
                self.occupy_slot(id);
                self.set_state(id, TaskState::Running);
            }
            Phase::Ended => {}
            _ => self.set_state(id, TaskState::Queued),
        }
        if was == Phase::Running {
            self.leave_trial(id);
        }
    }

    pub(super) fn set_state(&mut self, task: TaskId, state: TaskState) {
        let old = self.task(task).record.state;
        if old != state {
            if !self.workflow.task(task).is_joining() {
                *self.record.counts.of(old) -= 1;
                *self.record.counts.of(state) += 1;
            }
            self.record_mut(task).state = state;
        }
    }

    pub fn record_mut(&mut self, task: TaskId) -> &mut TaskRecord {
        self.changed.insert(task);
        &mut self.tasks[task.index()].record
    }

    /// Queues a task whose parents no longer hold it back.
    pub fn admit(&mut self, task: TaskId) {
        self.homes.unchecked.extend(self.homes.is_tied(task).then_some(task));
        if !self.take_slots(task) {
            return self.set_phase(task, Phase::Limited);
        }
        if self.task(task).is_undecided {
            return self.inquire(task);
        }
        if self.task(task).input == Input::Unknown {
            self.tasks[task.index()].input = self.input_from_outputs(task);
            self.tasks[task.index()].sized = None;
        }
        let stage_is_open = self.stages.as_ref().is_some_and(|stages| stages.is_open_to(task));
        // `full-parallel` starts a stage whatever its tasks need, so it has no use for sizes.
        let wants_size =
            self.task(task).input == Input::Unknown && self.record.policy != Policy::FullParallel;
        let phase = if self.task(task).record.not_before.is_some() {
            Phase::Delayed
        } else if wants_size {
            Phase::Probing
        } else if self.record.policy == Policy::Flow || stage_is_open {
            self.unchecked.push(task);
            Phase::Ready
        } else {
            Phase::Staged
        };
        self.set_phase(task, phase);
    }

    fn input_from_outputs(&self, task: TaskId) -> Input {
        let task = self.workflow.task(task);
        let size = |input: &workflow::Input| match input {
            workflow::Input::Path(path) => {
                self.outputs.get(&workflow::resolve(task.workdir(), path)).copied()
            }
            workflow::Input::Glob { .. } => None,
        };
        let whole = task.group().filter(|_| matches!(task.role(), Some(Role::Part(_) | Role::Sample(_))));
        let total = match whole.map(|whole| self.task(whole.id()).input) {
            Some(Input::Known(Some(total))) => Some(total),
            _ => task.inputs().iter().map(size).sum::<Option<Bytes>>(),
        };
        total.map_or(Input::Unknown, |total| Input::Known(Some(task.share_of(total))))
    }

    pub fn note_outputs(&mut self, task: TaskId, files: &[FileFacts]) {
        let task = self.workflow.task(task);
        let paths = task.outputs().iter().map(|path| workflow::resolve(task.workdir(), path));
        self.outputs.extend(paths.zip(files.iter().map(|file| file.size)));
    }

    /// Ends a task, and lets go or skips what comes after it.
    pub fn end_task(&mut self, task: TaskId, state: TaskState, reason: Option<String>) {
        let by_failure = state == TaskState::Failed || (state == TaskState::Cancelled && self.has_failed());
        self.mark_ended(task, state, reason, by_failure);
        self.release_children(vec![task]);
    }

    fn has_failed(&self) -> bool {
        self.record.counts.failed > 0
    }

    pub(super) fn mark_ended(
        &mut self,
        task: TaskId,
        state: TaskState,
        reason: Option<String>,
        by_failure: bool,
    ) {
        if self.task(task).phase != Phase::Running {
            self.passed_over.push(task);
        }
        self.set_phase(task, Phase::Ended);
        self.set_state(task, state);
        if state == TaskState::Skipped {
            self.record_mut(task).upstream = self.task(task).upstream;
        }
        let record = self.record_mut(task);
        (record.reason, record.by_failure, record.not_before) = (reason, by_failure, None);
        if let Some(stages) = &mut self.stages {
            stages.on_task_ended(task);
        }
        self.leave_group(task);
    }

    pub(super) fn release_children(&mut self, mut ended: Vec<TaskId>) {
        while let Some(parent) = ended.pop() {
            for position in 0..self.graph.children(parent).len() {
                let child = self.graph.children(parent)[position];
                ended.extend(self.release(parent, child).then_some(child));
            }
        }
    }

    /// Tells a task of a parent's end, and says whether that has ended it too.
    pub(super) fn release(&mut self, parent: TaskId, id: TaskId) -> bool {
        let (before, task) = (self.workflow.task(parent), self.workflow.task(id));
        let TaskRecord { state, by_failure, ref proof, upstream, .. } = self.task(parent).record;
        let is_allowed = state == TaskState::Failed && before.may_fail();
        // When the parent's part in the result was settled. A skip is as new as what led to it.
        let at = match state {
            TaskState::Failed => Some(self.fresh_time(self.record.queued_at)),
            TaskState::Skipped => upstream.map(|(at, _)| at),
            _ => proof.as_ref().map(|proof| proof.at),
        };
        let is_blocked = task.when() == When::Success
            && state != TaskState::Succeeded
            && (!is_allowed || task.follows() == Some(parent));
        let child = &mut self.tasks[id.index()];
        child.parents_left -= 1;
        child.after_failure |=
            by_failure && (!is_allowed || (task.when() == When::Failure && !task.is_joining()));
        child.upstream = child.upstream.max(at.map(|at| (at, parent)));
        if is_blocked && child.phase == Phase::Waiting {
            let verb = if state == TaskState::Failed { "" } else { "was " };
            let (reason, by_failure) = (format!("{} {verb}{state}", before.name()), child.after_failure);
            self.mark_ended(id, TaskState::Skipped, Some(reason), by_failure);
            return true;
        }
        self.let_go_if_free(id)
    }

    /// Moves on a task that has no parent left, and says whether that has ended it.
    pub(super) fn let_go_if_free(&mut self, id: TaskId) -> bool {
        let (own, task) = (self.task(id), self.workflow.task(id));
        // Whether anything failed before the items that it follows is for its members to see.
        let is_per_item = || task.leader().is_some_and(|leader| self.workflow.task(leader).is_joining());
        let is_needless = task.when() == When::Failure && !own.after_failure && !is_per_item();
        match own.phase {
            _ if own.parents_left > 0 => return false,
            Phase::Joining => self.join(id),
            Phase::Waiting if is_needless => {
                self.mark_ended(id, TaskState::Skipped, Some("nothing before it failed".into()), false);
            }
            Phase::Waiting => self.admit(id),
            _ => return false,
        }
        self.task(id).phase == Phase::Ended
    }

    /// Whether the run's stop, if it has one, ends this task.
    pub fn is_stopped(&self, task: TaskId) -> bool {
        self.record.stop.is_some_and(|stop| stop != Stop::FailFast || !self.workflow.task(task).is_handler())
    }

    /// Cancels the tasks that the run's stop ends, as far as they are not running.
    pub fn cancel_idle_tasks(&mut self) {
        let is_idle =
            |task: &TaskId| !matches!(self.task(*task).phase, Phase::Running | Phase::Joining | Phase::Ended);
        let idle: Vec<TaskId> =
            self.workflow.task_ids().filter(is_idle).filter(|task| self.is_stopped(*task)).collect();
        for &task in &idle {
            self.mark_ended(task, TaskState::Cancelled, None, self.has_failed());
        }
        self.release_children(idle);
    }
}
