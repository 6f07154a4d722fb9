//! All that follows when an attempt ends: its room is freed, its node and its kind are learned from, and its task ends
//! or is queued again.

use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::AttemptResult;
use highwater_common::units::duration::human;

use super::Scheduler;
use super::state::RunTimer;
use crate::amount::Amount;
use crate::cluster::{Delivery, NodeAttempt, NodeIndex};
use crate::command::{self, EndedAttempt, Verdict};
use crate::kinds::{ColdStartId, Lesson, UNKNOWN_DURATION};
use crate::orders::note_recent_outputs;
use crate::provenance::result_of_attempt;
use crate::records::{AttemptRecord, Home, Proof, Record, Stop};

/// An attempt is slow if it takes so many times as long as was expected on its node, and also this much longer.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_secs(10);

const OUTDATED: &str = "does not count, as a file that it depends on was made again and differs";
const OUTDATED_FOR_GOOD: &str = "it depends on a file that was made again and differs, but it has `rerun: false`. \
                                 `highwater retry` runs it again";

impl Scheduler {
    /// Frees an attempt's room. `witness` is the node that keeps the news of its end until that is on disk.
    fn release(
        &mut self,
        index: NodeIndex,
        id: AttemptId,
        witness: Option<NodeIndex>,
    ) -> Option<(NodeAttempt, Option<ColdStartId>)> {
        let now = self.driving.now;
        let attempt = self.cluster.remove_attempt(now, index, id)?;
        let (node, queue, record) = (&self.cluster[index], &mut self.queue[id.run], &attempt.record);
        let released = Some(attempt.claim).filter(|owner| !node.timeline.claims().contains_key(owner));
        let running = queue.remove_attempt(id.task, released, witness, &self.outbox)?;
        queue.used -= attempt.used;
        let expected = record.expected.unwrap_or(UNKNOWN_DURATION);
        let worked_for = (now - record.shown.started_at).saturating_sub(record.paused_for());
        let extra_seconds = worked_for.as_secs_f64() - expected.as_secs_f64();
        let owner = &self.runs[id.run].record().owner;
        self.queue.turns.fair_share.charge(now, owner, node.cpu_equivalent(&record.claim) * extra_seconds);
        Some((attempt, running.cold_start))
    }

    /// Undoes an attempt that never ran, such as one that its node declined. Returns what it needed to start.
    pub(super) fn take_back(
        &mut self,
        index: NodeIndex,
        id: AttemptId,
        witness: Option<NodeIndex>,
    ) -> Option<Amount> {
        let (attempt, cold_start) = self.release(index, id, witness)?;
        if let Some(cold_start) = cold_start {
            self.kinds.cold_starts.on_ended(cold_start, Lesson::Interrupted);
        }
        self.runs.get_mut(id.run)?.on_declined(id.task);
        self.outbox.store(Record::NoAttempt(id));
        Some(attempt.record.at_start())
    }

    /// Does nothing if the node has no such attempt, so a repeated or superseded result is harmless.
    pub(crate) fn on_result(&mut self, index: NodeIndex, id: AttemptId, mut result: AttemptResult) {
        // What follows a lack of memory depends on the largest node, so it may be judged differently after a crash.
        let witness = Some(index)
            .filter(|_| !matches!(result.outcome, Outcome::Lost | Outcome::OutOfMemory | Outcome::GaveWay));
        let Some((attempt, cold_start)) = self.release(index, id, witness) else { return };
        if !self.driving.is_dry_run {
            self.judge_node(index, &attempt.record, &result);
            self.cluster.steer_overbooking(index, &attempt.record, &result);
        }
        let Some(run) = self.runs.get_mut(id.run) else { return };
        if result.outcome == Outcome::Cancelled && attempt.delivery != Delivery::Stopping {
            // The coordinator did not ask for this. Either the caller of `exec` has gone, or the node ended it.
            if run.is_attached() {
                run.record_mut().stop = Some(Stop::Cancelled);
            } else {
                result.outcome = Outcome::Lost;
            }
        }
        let eviction = attempt.eviction.filter(|_| result.outcome == Outcome::Cancelled);
        if let Some(eviction) = eviction {
            result.reason = Some(eviction.reason().into());
        }
        let datasets = result.datasets.clone();
        let workflow = run.workflow.clone();
        let task = (workflow.task(id.task), &run.task(id.task).record);
        let ended =
            EndedAttempt::new(self.driving.now, task, attempt.record, result, || run.work_digest(id.task));
        if !self.driving.is_dry_run {
            self.learn(index, &ended, cold_start);
        }
        self.conclude(index, ended, eviction.is_some());
        self.on_datasets_made(index, id, &datasets);
    }

    /// Counts a result for or against the health of its node.
    fn judge_node(&mut self, index: NodeIndex, record: &AttemptRecord, result: &AttemptResult) {
        let (AttemptId { run: id, task, .. }, now) = (record.id, self.driving.now);
        let Some(run) = self.runs.get_mut(id) else { return };
        let (name, failed_on) = (run.workflow.task(task).name(), &run.task(task).record.setbacks().failed_on);
        let (queue, outbox) = (&mut self.queue[id], &mut self.outbox);
        if result.outcome == Outcome::Succeeded {
            self.cluster.blame_earlier_failure(now, index, ((id, task), name), failed_on, outbox);
            let is_overdue = |expected: &Duration| {
                result.working_time()
                    > expected.saturating_mul(SLOW_FACTOR).max(expected.saturating_add(SLOW_MARGIN))
            };
            let missed = record.expected.filter(is_overdue);
            let last_on_time = queue.note_punctuality(run.task(task).kind, index, missed.is_none());
            match missed.filter(|_| last_on_time.is_some_and(|other| other != index)) {
                Some(expected) => {
                    let (took, expected) = (human(result.working_time()), human(expected));
                    let detail = format!(
                        "{name} took {took} in place of {expected}, though its kind is on time elsewhere"
                    );
                    self.cluster.note_slow_success(now, index, detail, outbox);
                }
                None => self.cluster.note_success(index, outbox),
            }
        } else if matches!(result.outcome, Outcome::Failed | Outcome::TimedOut) || result.is_node_trouble() {
            let has_other_nodes = queue.queue_of(task).eligible.nodes.iter().any(|node| *node != index);
            self.cluster.note_failure(now, index, (id, task), failed_on, has_other_nodes, outbox);
            run.task_record_mut(task).setbacks_mut().note_failure(now, self.cluster[index].name());
        }
    }

    /// Teaches the predictor, and the cold start of the task's kind.
    fn learn(&mut self, index: NodeIndex, ended: &EndedAttempt, cold_start: Option<ColdStartId>) {
        let (run, task, result) = (&self.runs[ended.record.id.run], ended.record.id.task, &ended.result);
        let (predictor, cold_starts) = (&mut self.kinds.predictor, &mut self.kinds.cold_starts);
        for (kind, observation) in ended.observations(run.kind(task), &run.record().owner) {
            predictor.observe(&kind, &observation);
            self.outbox.store(Record::Observation(kind, Box::new(observation)));
        }
        self.cluster.set_pace(index, predictor.pace(self.cluster[index].name()));

        let has_succeeded = result.outcome == Outcome::Succeeded;
        if has_succeeded && cold_starts.has_any_of(run.kind(task)) && run.facts(task).is_learned(predictor) {
            cold_starts.on_learned(run.kind(task));
        } else if let Some(cold_start) = cold_start {
            cold_starts.on_memory_seen(cold_start, result.peak.unwrap_or_default());
            cold_starts.on_ended(cold_start, Lesson::of(result.outcome));
        }
    }

    /// Ends the attempt's task, or queues it again.
    fn conclude(&mut self, index: NodeIndex, ended: EndedAttempt, was_evicted: bool) {
        let (AttemptId { run: id, task, .. }, now) = (ended.record.id, self.driving.now);
        let Some(run) = self.runs.get_mut(id) else { return };
        let queue = &mut self.queue[id];
        queue.catch_up_with_cluster(run, &self.cluster);
        let ceiling = queue.ceiling(run, task);
        let is_void = run.is_void(task, ended.record.id.number);
        let node = &self.cluster[index];
        let home = run.moves_files().then(|| Home { node: node.name().clone(), agent: node.record.agent });
        let mut has_lost_input = false;
        if let Some(home) = &home {
            run.on_attempt_left(task, home);
            let (missing, changed) = (ended.result.missing_input(), ended.result.changed_input.as_deref());
            let is_spoilt = missing.or(changed).is_some_and(|input| run.on_input_spoilt(task, input, home));
            // The node was wrongly thought to have the file, which is not held against the task.
            has_lost_input =
                is_spoilt && missing.is_some() && run.workflow.task(task).rerun() && run.count_remake(task);
            queue.fetching.on_new_copies();
        }
        let mut verdict = match run.workflow.task(task).rerun() {
            false if is_void => Verdict::Failed(OUTDATED_FOR_GOOD.into()),
            true if is_void || has_lost_input => Verdict::Again,
            _ => ended.judge(run.task_record_mut(task), ceiling, was_evicted),
        };
        let (is_stopped, is_sample) = (run.is_stopped(task), ended.is_sample());
        let EndedAttempt { mut record, mut result, .. } = ended;
        if is_void {
            record.shown.reason = Some(OUTDATED.into());
        } else if let Some(home) = home.as_ref().filter(|_| verdict != Verdict::Succeeded) {
            run.keep_unfinished(task, std::mem::take(&mut result.published), home);
            if let Verdict::Failed(reason) = &mut verdict
                && let Some(hint) = run.hint_at_files_elsewhere(task, &result, home)
            {
                *reason = format!("{reason}. {hint}");
            }
        }
        if !is_stopped && !is_void {
            verdict = command::unless_inputs_changed(run.workflow.task(task), verdict, &result);
        }
        let was_cut_short = matches!(result.outcome, Outcome::Cancelled | Outcome::Lost | Outcome::GaveWay);
        match verdict {
            Verdict::Succeeded => {
                if self.cluster.all().nth(1).is_some() {
                    note_recent_outputs(now, run, queue, task, index);
                }
                let measured = result.input_size.zip(result.need.or(result.peak)).filter(|_| is_sample);
                let made = result_of_attempt(id, run.workflow.task(task).name(), record.id.number);
                let mut proof = Proof {
                    measured: measured
                        .map(|(input, peak)| (input, peak, result.working_time().as_secs_f64())),
                    ..Proof::new(id, made)
                };
                if let Some(home) = &home {
                    let is_allocation = node.ends_at.is_some() && self.cluster.supply().is_some();
                    let published = std::mem::take(&mut result.published);
                    proof.files = run.take_in_outputs(task, published, home, is_allocation);
                    proof.node = Some(home.node.clone());
                }
                proof.datasets = run.compare_datasets(task, &result.datasets);
                run.note_output_sizes(task, &result.outputs);
                run.succeed(task, proof, None);
            }
            Verdict::Failed(reason) if !(is_stopped && was_cut_short) => {
                run.end_task(task, TaskState::Failed, Some(reason));
            }
            _ if is_stopped => run.end_task(task, TaskState::Cancelled, None),
            verdict => {
                let delay = run.workflow.task(task).retry_delay();
                if verdict == Verdict::Retry && !delay.is_zero() {
                    run.task_record_mut(task).not_before = Some(now + delay);
                    self.driving.timers.set(now + delay, (id, RunTimer::RetryDelayEnds(task)));
                }
                queue.unpin(task);
                run.admit(task);
            }
        }
        run.recover();
        run.note_attempt_for_on_end(task, &record.shown);
        run.add_task_notices(task, &result.notices);
        self.outbox.announce(id, run.change(task, Some(record.shown.clone())));
        self.outbox.store(Record::Attempt(Box::new(record)));
        if run.take_fail_fast() {
            self.stop_run(id, Stop::FailFast);
        }
    }
}
