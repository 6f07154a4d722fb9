//! An attempt's books: its claim when it starts, and all that follows when it ends.

use std::time::Duration;

use highwater_common::api::{self, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::ids::{AttemptId, NodeName, TaskId};
use highwater_common::link::{AttemptResult, Cap, Group};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{Memory, Policy, TaskView};
use highwater_predictor::Predictor;

use crate::amount::Amount;
use crate::candidate::Candidate;
use crate::cluster::NodeIndex;
use crate::forecast::Passage;
use crate::node::{Claim, Delivery, Node, Placed};
use crate::records::{AttemptRecord, Record, Stop};
use crate::run::{Phase, Run};
use crate::sizing::{Need, UNKNOWN_DURATION};
use crate::verdict::{self, Verdict};
use crate::{Scheduler, Timer};

const MOST_NOTICES: usize = 5;

impl Scheduler {
    pub(crate) fn start(&mut self, now: Time, node: NodeIndex, candidate: Candidate, passage: Passage) {
        let Candidate { run: id, need, .. } = candidate;
        let mut starts = vec![(candidate.priority.task, need)];
        if candidate.brings_stage {
            starts = stage_on(node, &self.runs[&id], &starts[0].1.amount, &mut self.predictor);
        }
        for (task, need) in starts {
            let serial = self.next_number();
            let Some(run) = self.runs.get_mut(&id) else { return };
            let number = run.task(task).record.attempts + 1;
            let attempt = AttemptId { run: id, task, number, epoch: self.config.epoch, serial };
            let room_for_notice = run.record.notices.len() < MOST_NOTICES;
            let notice =
                need.notice.clone().filter(|notice| room_for_notice && !run.record.notices.contains(notice));
            run.record.notices.extend(notice);
            let record = new_record(attempt, run, &self.cluster[node], need, now);
            let name = self.cluster[node].name().clone();
            let delivery = if run.workflow.task(task).rerun() {
                self.changes.woken.insert(name);
                Delivery::Unconfirmed
            } else {
                self.changes.withheld.push((name, attempt));
                Delivery::Withheld
            };
            self.begin_attempt(node, record, delivery, passage);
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
        self.cluster.update(index, |node| {
            let is_shared = |record: &AttemptRecord| matches!(record.cap, Cap::Shared { .. });
            let is_mate = |other: &&Placed| other.record.id.run == id.run && is_shared(&other.record);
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
                }
            });
            claim.attempts += 1;
            claim.expected = claim.expected.max(record.expected.unwrap_or(UNKNOWN_DURATION));
            node.attempts.insert(id, Placed { record, claim: claim_id, delivery, used: Bytes::ZERO });
        });
    }

    /// The record of an attempt that may start at most once is on disk.
    pub fn on_stored(&mut self, node: &NodeName, attempt: AttemptId) {
        let Some(index) = self.cluster.find(node) else { return };
        self.cluster.update(index, |node| {
            if let Some(placed) =
                node.attempts.get_mut(&attempt).filter(|placed| placed.delivery == Delivery::Withheld)
            {
                placed.delivery = Delivery::Unconfirmed;
            }
        });
        self.changes.woken.insert(node.clone());
    }

    pub(crate) fn stop_attempt(&mut self, index: NodeIndex, attempt: AttemptId) {
        self.cluster.update(index, |node| {
            node.attempts.get_mut(&attempt).map(|placed| placed.delivery = Delivery::Stopping)
        });
        self.changes.woken.insert(self.cluster[index].name().clone());
    }

    /// Takes an attempt off its node's books, with its claim if it was the last in that.
    fn release(&mut self, index: NodeIndex, attempt: AttemptId) -> Option<Placed> {
        let run = self.runs.get_mut(&attempt.run)?;
        let placed = self.cluster.update(index, |node| {
            let placed = node.attempts.remove(&attempt)?;
            let claim = node.claims.get_mut(&placed.claim)?;
            claim.attempts -= 1;
            if claim.attempts == 0 {
                node.pool.give_back(&claim.amount);
                run.pool.give_back(&claim.amount.without_resources());
                node.claims.remove(&placed.claim);
            }
            Some(placed)
        })?;
        self.cluster.freed.insert(index);
        self.touched.insert(attempt.run);
        Some(placed)
    }

    /// Puts the task back as it was. Returns what the attempt had claimed.
    pub(crate) fn on_declined(&mut self, index: NodeIndex, attempt: AttemptId) -> Option<Amount> {
        let placed = self.release(index, attempt)?;
        let run = self.runs.get_mut(&attempt.run)?;
        run.record_mut(attempt.task).attempts -= 1;
        if run.is_stopped(attempt.task) {
            run.end_task(attempt.task, TaskState::Cancelled, None);
            run.passed_over.push(attempt.task);
        } else {
            run.admit(attempt.task);
        }
        self.changes.records.push(Record::NoAttempt(attempt));
        Some(placed.record.claim)
    }

    /// Does nothing if the attempt is not on the node's books, so a repeated or superseded result is harmless.
    pub(crate) fn on_result(
        &mut self,
        now: Time,
        index: NodeIndex,
        attempt: AttemptId,
        mut result: AttemptResult,
    ) {
        let Some(Placed { mut record, delivery, .. }) = self.release(index, attempt) else { return };
        let Some(run) = self.runs.get_mut(&attempt.run) else { return };
        let (task, workflow) = (attempt.task, run.workflow.clone());
        let is_attached = run.caller.as_ref().is_some_and(|caller| caller.attach.is_some());
        if result.outcome == Outcome::Cancelled && delivery != Delivery::Stopping {
            // Nobody asked for this. Either the caller of `exec` has gone, or the node ended it by itself.
            match is_attached {
                true => run.record.stop = Some(Stop::Cancelled),
                false => result.outcome = Outcome::Lost,
            }
        }
        complete(&mut record, &result, now);
        if self.learns {
            let observation = observe(workflow.task(task), &record, &result);
            self.predictor.observe(run.kind(task), &observation);
            self.changes.records.push(Record::Observation(run.kind(task).clone(), Box::new(observation)));
        }

        run.see(&self.cluster, self.config.oversubscribe);
        let ceiling = run.ceiling(task);
        let verdict = verdict::judge(workflow.task(task), run.record_mut(task), &record, &result, ceiling);
        let was_cut_short = matches!(result.outcome, Outcome::Cancelled | Outcome::Lost);
        match verdict {
            Verdict::Succeeded => {
                run.note_outputs(task, &result.outputs);
                run.end_task(task, TaskState::Succeeded, None);
            }
            Verdict::Failed(reason) if !(was_cut_short && run.is_stopped(task)) => {
                run.end_task(task, TaskState::Failed, Some(reason));
            }
            _ if run.is_stopped(task) => run.end_task(task, TaskState::Cancelled, None),
            verdict => {
                let delay = workflow.task(task).retry_delay();
                if verdict == Verdict::Retry && !delay.is_zero() {
                    run.record_mut(task).not_before = Some(now + delay);
                    self.timers.insert((now + delay, Timer::RetryDelay(attempt.run, task)));
                }
                run.stages.iter_mut().for_each(|stages| stages.unpin(task));
                run.admit(task);
            }
        }
        self.changes.progress.push((attempt.run, run.change(task, Some(record.shown.clone()))));
        self.changes.records.push(Record::Attempt(Box::new(record)));
        if run.record.fail_fast && run.task(task).record.state == TaskState::Failed {
            self.stop_run(attempt.run, Stop::FailFast);
        }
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
        .filter(|task| stages.planned_node(*task) == Some(node) && run.task(*task).phase == Phase::Ready);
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
        peak_bytes: None,
        cpu_time_s: None,
        stage,
        started_at,
        ended_at: None,
        log_tail: None,
    };
    let Need { amount: claim, cap, threads, duration: expected, .. } = need;
    AttemptRecord { id, shown, cap, group, claim, threads, expected, log_length: 0, outputs: Vec::new() }
}

fn complete(record: &mut AttemptRecord, result: &AttemptResult, now: Time) {
    let shown = &mut record.shown;
    (shown.outcome, shown.exit_code, shown.signal) = (Some(result.outcome), result.exit_code, result.signal);
    (shown.reason, shown.log_tail) = (result.reason.clone(), result.log_tail.clone());
    shown.peak_bytes = result.peak;
    shown.cpu_time_s = result.cpu_time.map(|time| time.as_secs_f64());
    // Only durations come from the node, so its clock does not matter, nor how late its result arrives.
    shown.ended_at =
        Some(if result.duration.is_zero() { now } else { now.min(shown.started_at + result.duration) });
    (record.log_length, record.outputs) = (result.log_length, result.outputs.clone());
}

fn observe(task: TaskView, record: &AttemptRecord, result: &AttemptResult) -> Observation {
    let outgrown = result
        .cap
        .filter(|_| result.outcome == Outcome::OutOfMemory && !matches!(record.cap, Cap::Shared { .. }));
    Observation {
        input_bytes: result.input_size,
        features: task.features(),
        peak_bytes: result.peak.max(outgrown),
        duration: Some(result.duration).filter(|duration| !duration.is_zero()),
        cpu_time: result.cpu_time,
        requested_bytes: task.memory().requested(),
        reserved_bytes: Some(record.shown.reserved_bytes),
        node: Some(record.shown.node.clone()),
        co_running: Some(result.co_running),
        ended_at: record.shown.ended_at,
        ..Observation::of(result.outcome)
    }
}
