//! Books an attempt, and its claim on a node, when it starts.

use std::time::Duration;

use highwater_common::api::{self, RunState};
use highwater_common::ids::{AttemptId, TaskId};
use highwater_common::link::{Cap, Group};
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::{Memory, Policy};
use highwater_predictor::Predictor;

use crate::amount::Amount;
use crate::candidate::Candidate;
use crate::cluster::NodeIndex;
use crate::forecast::Passage;
use crate::node::{Claim, Delivery, Node, Placed};
use crate::records::{AttemptRecord, Record};
use crate::run::{Phase, Run};
use crate::sizing::{Need, UNKNOWN_DURATION};
use crate::{Scheduler, Timer, spark};

const MOST_NOTICES: usize = 5;

impl Scheduler {
    pub(crate) fn start(&mut self, now: Time, node: NodeIndex, candidate: Candidate, passage: Passage) {
        let Candidate { run: id, mut need, opens_scratch, .. } = candidate;
        if opens_scratch {
            need.amount.memory -= self.runs[&id].scratch.size;
            self.open_scratch(id, node);
        }
        let mut starts = vec![(candidate.priority.task, need)];
        if candidate.brings_stage {
            starts = stage_on(node, &self.runs[&id], &starts[0].1.amount, &mut self.predictor);
            let (run, node) = (&self.runs[&id], &self.cluster[node]);
            starts.retain(|(task, need)| {
                node.outlasts(now, need.duration) && run.lane(*task).constraint.tie.allows(node.name())
            });
        }
        for (task, mut need) in starts {
            let serial = self.next_number();
            let Some(run) = self.runs.get_mut(&id) else { return };
            let number = run.task(task).record.attempts + 1;
            let attempt = AttemptId { run: id, task, number, epoch: self.config.epoch, serial };
            let room_for_notice = run.record.notices.len() < MOST_NOTICES;
            let notice =
                need.notice.clone().filter(|notice| room_for_notice && !run.record.notices.contains(notice));
            run.record.notices.extend(notice);
            if self.learns {
                let timer = run.enter_trial(task, &need);
                self.timers.extend(timer.map(|(key, patience)| (now + patience, Timer::Trial(id, key))));
            }
            let (name, others) = (self.cluster[node].name(), self.cluster[node].attempts.len());
            let paced =
                need.duration.map(|it| duration::from_seconds(it.as_secs_f64() * self.cluster[node].pace));
            let paced = if self.cluster.is_even() { need.duration } else { paced };
            need.duration = run.subject(task).duration_on(name, others, &mut self.predictor).or(paced);
            let tries = run.task(task).record.setbacks().executors;
            let spark = spark::size(run.subject(task), tries, need.reservation, &mut self.predictor);
            let mut record = new_record(attempt, run, &self.cluster[node], need, now);
            record.shown.spark = spark;
            let delivery = if opens_scratch || self.must_withhold(&self.runs[&id], task, node, record.cap) {
                self.defer(node, attempt, Delivery::Unconfirmed);
                Delivery::Withheld
            } else {
                self.changes.woken.insert(self.cluster[node].name().clone());
                Delivery::Unconfirmed
            };
            self.begin_attempt(node, record, delivery, passage);
            self.changes.starts += 1;
        }
    }

    /// Books an attempt that is new to the store.
    pub(crate) fn begin_attempt(
        &mut self,
        node: NodeIndex,
        record: AttemptRecord,
        delivery: Delivery,
        passage: Passage,
    ) {
        let AttemptId { run: id, task, number, .. } = record.id;
        self.drop_hold(id, task);
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.set_phase(task, Phase::Running);
        let task_record = run.record_mut(task);
        (task_record.attempts, task_record.reason, task_record.not_before) = (number, None, None);
        run.record.state = RunState::Running;
        run.record.started_at.get_or_insert(record.shown.started_at);
        self.changes.progress.push((id, run.change(task, Some(record.shown.clone()))));
        self.changes.records.push(Record::Attempt(Box::new(record.clone())));
        self.touched.insert(id);
        self.place(node, record, delivery, passage);
        self.note_home(id, task, node);
    }

    /// Its orders may never have arrived, so they are sent again. The agent ignores what it already has.
    pub(crate) fn restore_attempt(&mut self, record: AttemptRecord) {
        if let Some(node) = self.cluster.find(&record.shown.node) {
            let is_stopped = self.runs[&record.id.run].is_stopped(record.id.task);
            let delivery = if is_stopped { Delivery::Stopping } else { Delivery::Unconfirmed };
            self.place(node, record, delivery, Passage::Beside);
        }
    }

    fn place(&mut self, index: NodeIndex, record: AttemptRecord, delivery: Delivery, passage: Passage) {
        let (id, fresh_claim) = (record.id, self.next_number());
        let Some(run) = self.runs.get_mut(&id.run) else { return };
        run.running.insert(id.task, (index, id));
        let task = run.workflow.task(id.task);
        let latest_end = record.shown.started_at + task.timeout().unwrap_or(Duration::MAX) + task.grace();
        let firm_until = (!task.rerun()).then_some(latest_end);
        let takes_checkpoints = task.checkpoint().is_some_and(|checkpoint| checkpoint.signal.is_some());
        let expected_use = self.cluster[index].weight_of(&record.claim)
            * record.expected.unwrap_or(UNKNOWN_DURATION).as_secs_f64();
        self.shares.charge(self.now, &run.record.owner, expected_use);
        self.cluster.update(index, |node| {
            let is_shared = |record: &AttemptRecord| matches!(record.cap, Cap::Shared { .. });
            // After a restart stages are planned anew, and may differ from those that still run.
            let is_mate = |Placed { record: other, .. }: &&Placed| {
                (other.id.run, other.group, &other.claim) == (id.run, record.group, &record.claim)
                    && is_shared(other)
            };
            let mate = if is_shared(&record) { node.attempts.values().find(is_mate) } else { None };
            let claim_id = mate.map_or(fresh_claim, |mate| mate.claim);
            let claim = node.claims.entry(claim_id).or_insert_with(|| {
                node.pool.take(&record.claim);
                run.pool.take(&record.claim.without_resources());
                Claim {
                    amount: record.claim.clone(),
                    since: record.shown.started_at,
                    expected: Duration::ZERO,
                    went_ahead: passage == Passage::Ahead,
                    attempts: 0,
                    booking: run.record.booking.clone(),
                    firm_until: None,
                }
            });
            (claim.attempts, claim.firm_until) = (claim.attempts + 1, claim.firm_until.max(firm_until));
            claim.expected = claim.expected.max(record.expected.unwrap_or(UNKNOWN_DURATION));
            node.attempts.insert(
                id,
                Placed {
                    record,
                    claim: claim_id,
                    delivery,
                    used: Bytes::ZERO,
                    displaced: None,
                    takes_checkpoints,
                },
            );
        });
    }
}

/// All that a `full-parallel` stage has ready for a node, each task with the one claim that they share.
fn stage_on(node: NodeIndex, run: &Run, claim: &Amount, predictor: &mut Predictor) -> Vec<(TaskId, Need)> {
    let Some((stages, stage)) = run.stages.as_ref().and_then(|stages| Some((stages, stages.current()?)))
    else {
        return Vec::new();
    };
    let ready = stage
        .tasks_on(node)
        .filter(|task| stages.planned_node(*task) == Some(node) && run.task(*task).phase == Phase::Ready)
        .filter(|task| run.can_share(*task));
    let shared = |task: TaskId| {
        let max = match run.workflow.task(task).memory() {
            Memory::Fixed(size) => Some(size),
            Memory::Learned { max, .. } => max,
        };
        Some((
            task,
            Need { amount: claim.clone(), cap: Cap::Shared { max }, ..run.work_out_need(task, predictor)? },
        ))
    };
    ready.filter_map(shared).collect()
}

pub(crate) fn new_record(
    id: AttemptId,
    run: &Run,
    node: &Node,
    need: Need,
    started_at: Time,
) -> AttemptRecord {
    let (bound, stage) = (run.record.bounds.memory_bytes, run.stage_number());
    let group = match (need.cap, run.record.policy) {
        (Cap::Shared { .. }, _) => Group { stage, cap: Some(need.amount.memory) },
        (_, Policy::Flow | Policy::FullParallel) => Group { stage: None, cap: bound },
        (_, Policy::Idm | Policy::CIdm) => {
            Group { stage, cap: Some(node.pool.capacity().memory.min(bound.unwrap_or(Bytes::MAX))) }
        }
    };
    let shown = api::Attempt {
        node: node.name().clone(),
        outcome: None,
        exit_code: None,
        signal: None,
        reason: None,
        enforcement: node.record.offer.enforcement,
        reserved_bytes: need.reservation,
        basis: need.basis,
        peak_bytes: None,
        cpu_time_s: None,
        jvm: None,
        spark: None,
        steps: need
            .steps
            .iter()
            .map(|(size, ..)| api::Step { reserved_bytes: *size, ..api::Step::default() })
            .collect(),
        stage,
        started_at,
        ended_at: None,
        log_tail: None,
        notices: Vec::new(),
    };
    let Need { amount: claim, cap, threads, duration: expected, steps, .. } = need;
    let steps = steps.into_iter().map(|(_, cap, threads)| (cap, threads)).collect();
    AttemptRecord {
        id,
        shown,
        cap,
        group,
        claim,
        threads,
        expected,
        log_length: 0,
        curve: Default::default(),
        steps,
    }
}
