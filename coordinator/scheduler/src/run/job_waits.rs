//! What holds a job back in its run: its conditions on earlier jobs, and its throttle.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{Milestone, Throttle, Workflow};

use super::state::Throttled;
use super::{Phase, Run};

fn awaits_only_start(workflow: &Workflow, parent: TaskId, child: TaskId) -> bool {
    let job = workflow.task(child).job();
    job.is_some_and(|job| job.milestones_of(parent).all(|when| when == Milestone::Start))
}

fn throttle_of(workflow: &Workflow, id: TaskId) -> Option<&Throttle> {
    workflow.task(id).job()?.throttle.as_ref()
}

impl Run {
    /// Has a new job wait for the earlier jobs that it still needs, and queues or skips it if there are none.
    pub(super) fn admit_job(&mut self, id: TaskId) {
        let workflow = self.workflow.clone();
        for &parent in workflow.task(id).parents() {
            if self.phase(parent).has_ended() {
                self.on_awaited_job_ended(parent, id);
            } else if self.task(parent).record.attempts > 0 && awaits_only_start(&workflow, parent, id) {
                self.await_one_less(id);
            } else {
                self.graph.add_edge(parent, id);
            }
        }
        self.advance_if_free(id);
    }

    /// Returns true if the end of `parent` has ended the job too.
    pub(super) fn on_awaited_job_ended(&mut self, parent: TaskId, id: TaskId) -> bool {
        let record = &self.task(parent).record;
        let (state, by_failure) = (record.state, record.by_failure);
        let impossible = if state == TaskState::Succeeded { Milestone::Failure } else { Milestone::Success };
        let job = self.workflow.task(id).job();
        let is_ruled_out = job.is_some_and(|job| job.milestones_of(parent).any(|when| when == impossible));
        if !is_ruled_out || !self.phase(id).is_waiting() {
            return self.await_one_less(id);
        }
        let name = self.workflow.task(parent).name();
        let reason = match state {
            TaskState::Succeeded => format!("{name} did not fail"),
            TaskState::Failed => format!("{name} failed"),
            _ => format!("{name} was {state}"),
        };
        self.mark_ended(id, TaskState::Skipped, Some(reason), by_failure);
        true
    }

    /// Lets go of the jobs that waited only for this one to start.
    pub(super) fn on_job_started(&mut self, id: TaskId) {
        for follower in self.graph.unlink(id, |child| awaits_only_start(&self.workflow, id, child)) {
            self.await_one_less(follower);
        }
    }

    fn throttled(&mut self, id: TaskId) -> Option<&mut Throttled> {
        let group = &throttle_of(&self.workflow, id)?.group;
        Some(self.jobs.as_mut()?.throttles.entry(group.clone()).or_default())
    }

    /// Returns false if as many jobs of the job's group are queued or running as it allows. The job is then admitted
    /// again when its turn comes.
    pub(super) fn pass_throttle(&mut self, id: TaskId) -> bool {
        let Some(&Throttle { most, .. }) = throttle_of(&self.workflow, id) else { return true };
        if !self.task(id).has_slot
            && let Some(group) = self.throttled(id).filter(|group| group.taken >= most)
        {
            group.waiting.insert(id);
            return false;
        }
        self.count_in_throttle(id);
        true
    }

    /// Counts a job even if that exceeds the limit, as it must for one that is already running.
    pub(super) fn count_in_throttle(&mut self, id: TaskId) {
        if !self.task(id).has_slot
            && let Some(group) = self.throttled(id)
        {
            group.taken += 1;
            group.waiting.remove(&id);
            self.tasks[id.index()].has_slot = true;
        }
    }

    /// Lets the next jobs of its group go, for a job that has ended.
    pub(super) fn count_out_of_throttle(&mut self, id: TaskId) {
        let had_slot = self.task(id).has_slot;
        let Some(group) = self.throttled(id) else { return };
        group.taken -= u32::from(had_slot);
        group.waiting.remove(&id);
        while let Some(next) = self.throttled(id).and_then(|group| group.waiting.pop_first()) {
            self.admit(next);
            if let Phase::OverLimit = self.phase(next) {
                break;
            }
        }
    }
}
