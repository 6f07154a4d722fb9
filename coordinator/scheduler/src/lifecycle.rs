//! A run's life in the scheduler: its arrival, an early stop, and its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{RunState, TaskState};
use highwater_common::history::Kind;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::Caller;
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::Workflow;
use highwater_predictor::Predictor;

use crate::durability::Evidence;
use crate::node::Delivery;
use crate::planning::BRIEF;
use crate::records::{AttemptRecord, Record, RunRecord, Stop, TaskRecord};
use crate::resume::Precedents;
use crate::run::{Phase, Run, TrialKey};
use crate::{Scheduler, Timer};

const FIRST_REVIEW: Duration = Duration::from_secs(1);

/// All that a run is made from, whether it is new, restored or retried.
pub struct RunSource {
    pub record: RunRecord,
    pub workflow: Arc<Workflow>,
    pub caller: Option<Arc<Caller>>,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    /// The attempts that had not ended.
    pub running: Vec<AttemptRecord>,
    /// The history of its kinds.
    pub history: Predictor,
    /// Each task's input size, by name, for a run that is only planned and so cannot ask a node.
    pub input_sizes: Option<BTreeMap<String, Bytes>>,
    /// For a run that resumes.
    pub precedents: Option<Precedents>,
}

impl RunSource {
    pub fn new(record: RunRecord, workflow: Arc<Workflow>) -> Self {
        let (tasks, running, history) = Default::default();
        Self { record, workflow, caller: None, tasks, running, history, input_sizes: None, precedents: None }
    }

    /// Does the work that grows with the workflow, on whatever thread calls it.
    pub fn prepare(mut self) -> PreparedRun {
        self.restore_edges();
        let unfinished = self.tasks.iter().filter(|(_, record)| !record.state.has_ended());
        let unfinished: Vec<TaskId> = unfinished.map(|(id, _)| *id).collect();
        let is_reopened = self.record.state == RunState::Queued;
        let (sizes, history) = (self.input_sizes.as_ref(), &mut self.history);
        let mut run = Run::new(self.record, self.workflow, self.tasks, sizes, self.precedents, history);
        run.caller = self.caller;
        run.begin();
        let delayed =
            unfinished.iter().filter_map(|task| Some((*task, run.task(*task).record.not_before?))).collect();
        if is_reopened {
            run.changed.extend(unfinished);
        }
        PreparedRun { run: Box::new(run), running: self.running, delayed, history: self.history }
    }
}

pub struct PreparedRun {
    run: Box<Run>,
    running: Vec<AttemptRecord>,
    delayed: Vec<(TaskId, Time)>,
    history: Predictor,
}

impl PreparedRun {
    pub fn id(&self) -> RunId {
        self.run.record.id
    }
}

impl Scheduler {
    pub fn has_run(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn live_runs(&self) -> usize {
        self.runs.len()
    }

    /// Takes on a run that it does not hold. The nodes of a restored run must have been restored first.
    pub fn on_run(&mut self, prepared: PreparedRun) {
        let PreparedRun { mut run, running, delayed, history } = prepared;
        run.arrived_in = self.batch;
        let id = run.record.id;
        self.predictor.absorb(history);
        self.timers.extend(run.record.deadline.map(|deadline| (deadline, Timer::RunTimeout(id))));
        self.timers.extend(delayed.into_iter().map(|(task, until)| (until, Timer::RetryDelay(id, task))));
        // Brief tasks would be over before a review paid for itself.
        let patience =
            if run.mean_duration >= BRIEF && run.tasks.len() > 1 { Duration::ZERO } else { FIRST_REVIEW };
        self.reviews.insert((self.now.max(run.record.queued_at) + patience, id));
        let (owner, name) = (run.record.owner.clone(), run.record.name.clone());
        let scratch = run.record.scratch.as_ref().and_then(|node| self.cluster.find(node));
        self.runs.insert(id, *run);
        scratch.into_iter().for_each(|node| self.open_scratch(id, node));
        self.line_up_namesakes(&owner, &name);
        self.line_up_with_rivals(id);
        self.load_changes += 1;
        self.end_turn(id);
        running.into_iter().for_each(|attempt| self.restore_attempt(attempt));
        self.touched.insert(id);
    }

    /// Does nothing to a run that has ended.
    pub fn on_cancel(&mut self, id: RunId) {
        self.stop_run(id, Stop::Cancelled);
    }

    pub(crate) fn time_out(&mut self, id: RunId) {
        self.stop_run(id, Stop::TimedOut);
    }

    pub(crate) fn stop_run(&mut self, id: RunId, stop: Stop) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.record.stop < Some(stop)) else { return };
        run.record.stop = Some(stop);
        run.cancel_idle_tasks();
        let stopped: Vec<_> =
            run.running.iter().filter(|(task, _)| run.is_stopped(**task)).map(|(_, at)| *at).collect();
        for (node, attempt) in stopped {
            match self.cluster[node].attempts[&attempt].delivery {
                Delivery::Withheld => _ = self.on_declined(node, attempt, None),
                // If a crash undid the stop, the attempt would have been ended for nothing.
                _ => self.defer(node, attempt, Delivery::Stopping),
            }
        }
        self.touched.insert(id);
    }

    pub(crate) fn end_delay(&mut self, id: RunId, task: TaskId) {
        if let Some(run) = self.runs.get_mut(&id).filter(|run| run.task(task).phase == Phase::Delayed) {
            run.record_mut(task).not_before = None;
            run.admit(task);
            self.touched.insert(id);
        }
    }

    pub(crate) fn widen_trial(&mut self, now: Time, id: RunId, key: TrialKey) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let patience = run.widen_trial(key, &mut self.predictor);
        self.timers.extend(patience.map(|patience| (now + patience, Timer::Trial(id, key))));
        self.touched.insert(id);
    }

    /// When the run's booking opens, if it has one.
    pub(crate) fn opens_at(&self, id: RunId) -> Option<Time> {
        Some(self.bookings.get(self.runs.get(&id)?.record.booking.as_ref()?)?.window.start)
    }

    /// Brings a changed run's stages, probes, holds and turn up to date.
    pub(crate) fn settle(&mut self, id: RunId) {
        let is_open = self.opens_at(id).is_none_or(|start| start <= self.now);
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.may_start = is_open && !run.waits_for_another_run();
        // A task that looks undecided after a restart may be running on a node that has not been heard yet.
        if !self.cluster.awaits_nodes() {
            run.decide(&self.cluster, self.config.oversubscribe, &mut self.predictor);
        }
        if std::mem::take(&mut run.groups.has_failed) && run.record.fail_fast {
            self.stop_run(id, Stop::FailFast);
            return self.settle(id);
        }
        if self.settle_homes(id) {
            return self.settle(id);
        }
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.scratch.users == 0 && run.scratch.place.is_some() {
            self.close_scratch(id);
            return self.settle(id);
        }
        // An expansion gives ids their meaning, so no member may start before it is stored.
        let members = run.groups.expansions.iter().flat_map(|it| (it.first.index()..).take(it.members.len()));
        for task in run.passed_over.iter().map(|task| task.index()).chain(members) {
            run.tasks[task].evidence = Evidence { batch: self.batch, witness: None };
        }
        run.see(&self.cluster, self.config.oversubscribe);
        run.advance_stages(&self.cluster, &mut self.predictor);
        run.check_newly_ready(self.now);
        let gone: Vec<TaskId> =
            run.holds.keys().copied().filter(|task| run.task(*task).phase != Phase::Ready).collect();
        gone.into_iter().for_each(|task| self.drop_hold(id, task));
        // The run that it waits for may be the one that makes its inputs.
        if self.runs[&id].may_start {
            self.assign_probes(id);
        }
        self.queue_up(id);
    }

    /// Has what changed in a run stored, and lets go of the run if it is over.
    pub(crate) fn publish(&mut self, now: Time, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let expansions = std::mem::take(&mut run.groups.expansions).into_iter();
        self.changes.records.extend(expansions.map(|expansion| Record::Expansion(id, Box::new(expansion))));
        for task in std::mem::take(&mut run.changed) {
            self.changes.records.push(Record::Task(id, task, run.task(task).record.clone()));
        }
        for task in std::mem::take(&mut run.passed_over) {
            self.changes.progress.push((id, run.change(task, None)));
        }
        if run.is_over() {
            (run.record.state, run.record.reason) = conclusion(run);
            run.record.ended_at = Some(now);
        }
        self.changes.records.push(Record::Run(Box::new(run.record.clone())));
        if run.is_over() {
            self.remove_run(id);
        }
    }

    fn remove_run(&mut self, id: RunId) {
        let Some(run) = self.runs.remove(&id) else { return };
        self.shares.unqueue(&run.record, run.turn);
        self.line_up_namesakes(&run.record.owner, &run.record.name);
        self.release_rivals(&run);
        self.load_changes += 1;
        run.record.deadline.inspect(|deadline| _ = self.timers.remove(&(*deadline, Timer::RunTimeout(id))));
        // Default kinds are as many as tasks, so their models are dropped with the last run that uses them.
        let is_namesake =
            |other: &Run| other.record.name == run.record.name && other.record.owner == run.record.owner;
        if !self.runs.values().any(is_namesake) {
            let mut kinds: Vec<Kind> = run.kinds().filter(|kind| kind.owner.is_some()).cloned().collect();
            for prefix in run.workflow.kind_prefixes(&run.record.owner).iter().filter(|it| it.owner.is_some())
            {
                kinds.extend(self.predictor.kinds().filter(|kind| kind.after(prefix).is_some()).cloned());
            }
            kinds.iter().for_each(|kind| self.predictor.forget(kind));
        }
        self.changes.ended.push(id);
    }
}

fn conclusion(run: &Run) -> (RunState, Option<String>) {
    let counts = run.record.counts;
    let failed = run.workflow.task_ids().filter(|task| run.task(*task).record.state == TaskState::Failed);
    let mut failed =
        failed.map(|task| run.workflow.task(task)).filter(|task| !task.is_joining() && !task.is_excused());
    match run.record.stop {
        Some(Stop::Cancelled) if counts.cancelled > 0 => (RunState::Cancelled, None),
        Some(Stop::TimedOut) if counts.cancelled > 0 => {
            let timeout = duration::human(run.workflow.timeout.unwrap_or_default());
            (RunState::Failed, Some(format!("it was not done within its timeout of {timeout}")))
        }
        _ => match (failed.next().map(|task| task.name()), failed.count()) {
            (None, _) => (RunState::Succeeded, None),
            (Some(name), 0) => (RunState::Failed, Some(format!("{name} failed"))),
            (Some(name), more) => (RunState::Failed, Some(format!("{name} and {more} more failed"))),
        },
    }
}
