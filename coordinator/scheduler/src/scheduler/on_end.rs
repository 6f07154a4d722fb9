//! Starts a run's end run when its last task has ended, and lets the run end when that has.
//!
//! An end run is stored in the same batch as the note in its run's record, and so are the ends of both. A restarted
//! coordinator therefore neither repeats nor forgets an `on_end`.

use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_common::api::TaskState;
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::Time;

use super::Scheduler;
use crate::records::{EnvironmentSource, OnEnd, Record, RunRecord, Stop};

/// The scheduler has no randomness, so this id is made from the run's random one. Each retry gives another.
fn id_of_end_run(run: &RunRecord) -> RunId {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, run.id, run.queued_at - Time::EPOCH).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    RunId(uuid::Builder::from_random_bytes((half(0) << 64 | half(1)).to_be_bytes()).into_uuid())
}

impl Scheduler {
    /// Call this for each run that has changed, once it has been refreshed.
    pub(super) fn advance_on_end(&mut self, id: RunId) {
        let run = &self.runs[id];
        if let Some(subject) = run.record().reports_on {
            return self.advance_end_run(id, subject);
        }
        if !run.has_done_its_work() || run.is_over() {
            return;
        }
        let has_lost_caller =
            run.record().environment == Some(EnvironmentSource::Caller) && run.caller.is_none();
        match run.end_run() {
            Some(end_run) if self.runs.get(end_run).is_some() => {}
            Some(_) => self.finish_on_end(id, vec!["on_end may not have run: the store has lost it.".into()]),
            None if self.driving.is_dry_run => self.finish_on_end(id, Vec::new()),
            None if has_lost_caller => {
                self.finish_on_end(id, vec!["on_end did not run: the run's environment is not kept.".into()]);
            }
            None => self.start_end_run(id),
        }
    }

    fn start_end_run(&mut self, subject: RunId) {
        let Some(run) = self.runs.get_mut(subject) else { return };
        let id = id_of_end_run(run.record());
        run.record_mut().on_end = Some(OnEnd::Running(id));
        // Without a `workdir`, the last task's files are on its node. The news matters more than they do, though.
        let is_usable = |name: &NodeName| self.cluster.usable().any(|(_, node)| node.name() == name);
        let source = run.new_end_run(id, self.driving.now, run.record().last_node.clone().filter(is_usable));
        self.outbox.store(Record::Workflow(id, source.workflow.clone()));
        self.on_run(source.prepare());
        self.refresh(id);
        self.advance_end_run(id, subject);
    }

    fn advance_end_run(&mut self, id: RunId, subject: RunId) {
        self.pass_files_to_end_run(id, subject);
        let waiting = self.runs.get(subject).filter(|run| run.end_run() == Some(id));
        let (is_awaited, stop) = (waiting.is_some(), waiting.and_then(|run| run.record().stop));
        if matches!(stop, Some(Stop::Cancelled | Stop::TimedOut)) {
            self.give_up_tasks_without_node(id);
        }
        let run = &self.runs[id];
        self.cluster.note_need_for_no_cpu(id, run.record().counts.queued > 0);
        if is_awaited && run.tasks_left() == 0 {
            self.finish_on_end(subject, run.end_run_notices());
        }
    }

    /// A run that was told to end does not wait for a node to come up.
    fn give_up_tasks_without_node(&mut self, id: RunId) {
        let (run, queue) = (&self.runs[id], &self.queue[id]);
        let has_no_node =
            |task: &TaskId| run.phase(*task).is_pending() && queue.queue_of(*task).eligible.nodes.is_empty();
        let stranded: Vec<TaskId> = run.workflow.task_ids().filter(has_no_node).collect();
        if stranded.is_empty() || self.cluster.awaits_nodes() {
            return;
        }
        let Some(run) = self.runs.get_mut(id) else { return };
        for task in stranded {
            run.end_task(task, TaskState::Failed, Some("no node that it may use is up".into()));
        }
        self.refresh(id);
    }

    fn finish_on_end(&mut self, subject: RunId, notices: Vec<String>) {
        let Some(record) = self.runs.get_mut(subject).map(|run| run.record_mut()) else { return };
        record.on_end = Some(OnEnd::Done);
        record.notices.extend(notices);
    }

    /// Handles a stop for a run that only waits for its end run, and returns true if the run is one. The outcome has
    /// been told already, so it must not change.
    pub(super) fn stop_during_on_end(&mut self, id: RunId, stop: Stop) -> bool {
        let Some(run) = self.runs.get(id) else { return false };
        let Some(end_run) = run.end_run() else { return false };
        // A repeated cancel must not stop the news of the first, if that is on its way.
        let is_repeated = run.record().stop == Some(Stop::Cancelled);
        let is_under_way = self.runs.get(end_run).is_some_and(|run| run.record().counts.running > 0);
        if stop == Stop::Cancelled && !(is_repeated && is_under_way) {
            self.stop_run(end_run, stop);
        }
        true
    }
}
