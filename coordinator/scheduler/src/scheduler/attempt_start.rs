//! Carries out a start: makes the attempt's record, and enters the attempt in its run, its queue and its node.

use std::time::Duration;

use highwater_common::api;
use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::link::{Cap, Group, LEARNED_FLOOR};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::Policy;

use super::Scheduler;
use crate::cluster::{Delivery, NewAttempt, Node, NodeIndex};
use crate::command;
use crate::kinds::{ColdStartId, Need, UNKNOWN_DOUBT, UNKNOWN_DURATION};
use crate::placement::Start;
use crate::queue::Running;
use crate::records::{AttemptRecord, Record};
use crate::run::Run;
use crate::timeline::Claim;

/// Notices about tasks' sizes are added only while the run has fewer notices than this.
const MOST_NOTICES: usize = 5;

/// How an attempt comes to be on a node.
#[derive(Clone, Copy)]
struct Arrival {
    node: NodeIndex,
    delivery: Delivery,
    goes_ahead: bool,
    /// The standard deviation of its expected duration, as a share of that.
    doubt: f64,
    cold_start: Option<ColdStartId>,
}

impl Arrival {
    /// For an attempt that an earlier coordinator has started.
    fn inherited(node: NodeIndex, delivery: Delivery) -> Self {
        Self { node, delivery, goes_ahead: false, doubt: UNKNOWN_DOUBT, cold_start: None }
    }
}

impl Scheduler {
    pub(super) fn start(&mut self, start: Start) {
        let Start { run: id, node, tasks, creates_scratch, goes_ahead } = start;
        let now = self.driving.now;
        if creates_scratch && let Some(run) = self.runs.get_mut(id) {
            self.queue[id].create_scratch(now, run, node, &mut self.cluster);
        }
        for (task, need) in tasks {
            let Some(run) = self.runs.get_mut(id) else { return };
            if let Some(notice) = &need.notice {
                run.add_notice(notice, MOST_NOTICES);
            }
            let mut cold_start = None;
            if !self.driving.is_dry_run {
                cold_start = self.queue[id].join_cold_start(now, run, task, &need, &mut self.kinds);
            }
            let doubt = need.doubt;
            let record = self.record_for_start(id, task, node, need);
            let must_wait = creates_scratch
                || self.queue[id].must_withhold(&self.runs[id], &record, node, &self.cluster, &self.outbox);
            let delivery = if must_wait { Delivery::Withheld } else { Delivery::Unconfirmed };
            self.begin_attempt(record, Arrival { node, delivery, goes_ahead, doubt, cold_start });
            self.outbox.count_start();
        }
        self.queue.end_turn(now, self.runs[id].record());
    }

    fn record_for_start(
        &mut self,
        run: RunId,
        task: TaskId,
        node: NodeIndex,
        mut need: Need,
    ) -> AttemptRecord {
        let (run, node, predictor) = (&self.runs[run], &self.cluster[node], &mut self.kinds.predictor);
        let (facts, task_record) = (run.facts(task), &run.task(task).record);
        let id = AttemptId {
            run: run.id(),
            task,
            number: task_record.attempts + 1,
            epoch: self.driving.epoch,
            serial: self.outbox.next_serial(),
        };
        let paced =
            need.duration.map(|duration| if node.pace == 1.0 { duration } else { node.paced(duration) });
        need.duration = facts.duration_on(node.name(), node.attempts.len(), predictor).or(paced);
        let spark =
            command::spark_heaps(facts, task_record.setbacks().executors, need.reservation, predictor);
        let mut record = new_record(id, run, node, need, self.driving.now);
        record.shown.spark = spark;
        record
    }

    /// Takes on an attempt that an earlier coordinator started, but did not get to store.
    pub(super) fn adopt(&mut self, index: NodeIndex, id: AttemptId, reserved: Bytes, age: Duration) {
        let Some(run) = self.runs.get_mut(id.run).filter(|_| id.epoch < self.driving.epoch) else { return };
        if !run
            .find_task(id.task)
            .is_some_and(|task| task.phase.is_queued() && id.number > task.record.attempts)
        {
            return;
        }
        let (queue, node) = (&mut self.queue[id.run], &self.cluster[index]);
        queue.catch_up(run, &self.cluster);
        if !queue.queue_of(id.task).affinity.allows(node.name()) {
            return;
        }
        let Some(mut need) = queue.work_out_need(run, id.task, &mut self.kinds) else { return };
        if need.cap != Cap::Fixed && need.forecast.is_none() {
            need.reservation = reserved;
            need.amount.memory = reserved.max(LEARNED_FLOOR);
        }
        let record = new_record(id, run, node, need, self.driving.now - age);
        self.begin_attempt(record, Arrival::inherited(index, Delivery::Confirmed));
    }

    /// Takes on a stored attempt. Its order may never have arrived, so that is sent again. An agent ignores an order to
    /// start an attempt that it already has.
    pub(super) fn restore_attempt(&mut self, record: AttemptRecord) {
        let Some(node) = self.cluster.find(&record.shown.node) else { return };
        let is_stopped = self.runs[record.id.run].is_stopped(record.id.task);
        let delivery = if is_stopped { Delivery::Stopping } else { Delivery::Unconfirmed };
        self.put_on_node(record, Arrival::inherited(node, delivery));
    }

    /// Enters an attempt that the store does not have yet.
    fn begin_attempt(&mut self, record: AttemptRecord, arrival: Arrival) {
        let AttemptId { run: id, task, .. } = record.id;
        let Some(run) = self.runs.get_mut(id) else { return };
        self.cluster.drop_hold(id, task);
        run.on_started(&record);
        self.outbox.announce(id, run.change(task, Some(record.shown.clone())));
        self.outbox.store(Record::Attempt(Box::new(record.clone())));

        let queue = &mut self.queue[id];
        queue.catch_up(run, &self.cluster);
        queue.fetching.cancel_unwanted(self.driving.now, &mut self.cluster);
        if queue.settle_at(run, task, &self.cluster[arrival.node]) {
            // The rest of the task's affinity group is now tied to this node.
            queue.catch_up(run, &self.cluster);
            self.cluster.drop_holds_if(id, |cluster, task, node| {
                !queue.queue_of(task).affinity.allows(cluster[node].name())
            });
            queue.assign_probes(run, &mut self.cluster, &mut self.outbox);
        }
        self.put_on_node(record, arrival);
    }

    fn put_on_node(&mut self, record: AttemptRecord, arrival: Arrival) {
        let Arrival { node, delivery, goes_ahead, doubt, cold_start } = arrival;
        let (attempt, run, started_at) = (record.id, &self.runs[record.id.run], record.shown.started_at);
        let task = run.workflow.task(attempt.task);
        let latest_end = started_at + task.timeout().unwrap_or(Duration::MAX) + task.grace();
        let claim = Claim {
            booking: run.record().booking.clone(),
            latest_end: (!task.rerun()).then_some(latest_end),
            went_ahead: goes_ahead,
            doubt: record.expected.map(|_| doubt),
            following: record.forecast.map(Into::into),
            ..Claim::new(record.claim.clone(), started_at, record.expected.unwrap_or(UNKNOWN_DURATION))
        };
        let expected_use = self.cluster[node].cpu_equivalent(&claim.amount) * claim.expected.as_secs_f64();
        self.queue.turns.fair_share.charge(self.driving.now, &run.record().owner, expected_use);
        let new = NewAttempt {
            record,
            claim: claim.clone(),
            delivery,
            takes_checkpoints: task.checkpoint().is_some_and(|checkpoint| checkpoint.signal.is_some()),
            time_to_move: run.time_to_move(attempt.task),
        };
        let owner = self.cluster.add_attempt(node, new, &mut self.outbox);
        self.queue[attempt.run].add_attempt(Running { node, attempt, cold_start }, owner, &claim);
    }
}

fn new_record(id: AttemptId, run: &Run, node: &Node, need: Need, started_at: Time) -> AttemptRecord {
    let (bound, stage) = (run.record().bounds.memory_bytes, run.stage_number());
    let group = match (need.cap, run.record().policy) {
        (Cap::Shared { .. }, _) => Group { stage, cap: Some(need.amount.memory) },
        (_, Policy::Flow | Policy::FullParallel) => Group { stage: None, cap: bound },
        (_, Policy::Idm | Policy::CIdm) => {
            Group { stage, cap: Some(node.capacity().memory.min(bound.unwrap_or(Bytes::MAX))) }
        }
    };
    let shown_step =
        |&(reserved_bytes, ..): &(Bytes, Cap, u64)| api::Step { reserved_bytes, ..api::Step::default() };
    let shown = api::Attempt {
        node: node.name().clone(),
        outcome: None,
        exit_code: None,
        signal: None,
        reason: None,
        enforcement: node.record.offer.enforcement,
        reserved_bytes: need.reservation,
        basis: need.basis,
        cpus: Some(need.cpus),
        cpus_basis: Some(need.cpus_basis),
        peak_bytes: None,
        cpu_time_s: None,
        jvm: None,
        spark: None,
        steps: need.steps.iter().map(shown_step).collect(),
        stage,
        started_at,
        ended_at: None,
        paused_s: 0.0,
        pauses: 0,
        pause: None,
        log_tail: None,
        notices: Vec::new(),
    };
    AttemptRecord {
        id,
        shown,
        cap: need.cap,
        group,
        claim: need.amount,
        forecast: need.forecast.filter(|_| node.may_be_overbooked()),
        threads: need.threads,
        expected: need.duration,
        log_length: 0,
        curve: Default::default(),
        pause_periods: Vec::new(),
        steps: need.steps.into_iter().map(|(_, cap, threads)| (cap, threads)).collect(),
    }
}
