//! All that follows when an attempt ends.

use highwater_common::api::TaskState;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap};
use highwater_common::units::{Time, duration};
use highwater_common::workflow::{Role, TaskView};

use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::durability::Evidence;
use crate::node::{Delivery, Placed};
use crate::pipes;
use crate::records::{AttemptRecord, Proof, Record, Stop};
use crate::sizing::{UNKNOWN_DURATION, habits};
use crate::verdict::{self, Verdict};
use crate::{Scheduler, Timer, spark};

impl Scheduler {
    /// Takes an attempt off its node's books, with its claim if it was the last in that.
    fn release(
        &mut self,
        index: NodeIndex,
        attempt: AttemptId,
        witness: Option<NodeIndex>,
    ) -> Option<Placed> {
        let run = self.runs.get_mut(&attempt.run)?;
        let placed = self.cluster.update(index, |node| {
            let placed = node.attempts.remove(&attempt)?;
            node.used_at = Some(self.now);
            let claim = node.claims.get_mut(&placed.claim)?;
            claim.attempts -= 1;
            if claim.attempts == 0 {
                node.pool.give_back(&claim.amount);
                run.pool.give_back(&claim.amount.without_resources());
                node.claims.remove(&placed.claim);
            }
            Some(placed)
        })?;
        run.used -= placed.used;
        run.tasks[attempt.task.index()].evidence = Evidence { batch: self.batch, witness };
        let (record, weight) = (&placed.record, self.cluster[index].weight_of(&placed.record.claim));
        let seconds = (self.now - record.shown.started_at).as_secs_f64()
            - record.expected.unwrap_or(UNKNOWN_DURATION).as_secs_f64();
        self.shares.charge(self.now, &run.record.owner, weight * seconds);
        self.cluster.freed.insert(index);
        self.touched.insert(attempt.run);
        Some(placed)
    }

    /// Puts the task back as it was. Returns what the attempt had claimed.
    pub(crate) fn on_declined(
        &mut self,
        index: NodeIndex,
        attempt: AttemptId,
        witness: Option<NodeIndex>,
    ) -> Option<Amount> {
        let placed = self.release(index, attempt, witness)?;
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
        // What follows an OOM kill depends on the largest node, so it may be judged otherwise after a crash.
        self.now = now;
        let witness = Some(index).filter(|_| !matches!(result.outcome, Outcome::Lost | Outcome::OutOfMemory));
        let Some(Placed { mut record, delivery, displaced, .. }) = self.release(index, attempt, witness)
        else {
            return;
        };
        self.weigh_result(index, &record, &result);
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
        let displaced = displaced.filter(|_| result.outcome == Outcome::Cancelled);
        if let Some(cause) = displaced {
            result.reason = Some(cause.reason().into());
        }
        let view = workflow.task(task);
        spark::interpret(view, &mut record, &mut result);
        habits::interpret(run, &record, &mut result);
        complete(&mut record, &result, now);
        result.input_size = result.input_size.map(|size| view.share_of(size));
        if view.checkpoint().is_some() {
            // Its attempts are parts of one piece of work, and it is the whole that is learned.
            let ran_for = record.shown.ended_at.unwrap_or(now) - record.shown.started_at;
            let done = run.record_mut(task).setbacks_mut().seconds_done.get_or_insert(0.0);
            result.duration += duration::from_seconds(std::mem::replace(done, *done + ran_for.as_secs_f64()));
        }
        // What a sample measures is mostly fixed cost, which would mislead the predictor.
        let is_sample = matches!(view.role(), Some(Role::Sample(_)));
        if self.learns {
            let whole = (!is_sample).then(|| (run.kind(task).clone(), observe(view, &record, &result)));
            let whole =
                whole.into_iter().flat_map(|whole| spark::observations(whole, view, &record, &result));
            for (kind, observation) in whole.chain(observe_steps(view, &run.record.owner, &record, &result)) {
                self.predictor.observe(&kind, &observation);
                self.changes.records.push(Record::Observation(kind, Box::new(observation)));
            }
            self.cluster.set_pace(index, self.predictor.pace(self.cluster[index].name()));
            run.note_trial_result(task, &result, &mut self.predictor);
        }

        run.see(&self.cluster, self.config.oversubscribe);
        let ceiling = run.ceiling(task);
        let verdict = match displaced.is_some() {
            true => Verdict::Again,
            false => pipes::judge(view, run.record_mut(task), &record, &result, ceiling)
                .or_else(|| spark::judge(view, run.record_mut(task), &record, &result))
                .unwrap_or_else(|| verdict::judge(view, run.record_mut(task), &record, &result, ceiling)),
        };
        let was_cut_short = matches!(result.outcome, Outcome::Cancelled | Outcome::Lost);
        let verdict =
            if run.is_stopped(task) { verdict } else { verdict::unless_inputs_changed(verdict, &result) };
        match verdict {
            Verdict::Succeeded => {
                if self.cluster.all().nth(1).is_some() {
                    run.note_recent_outputs(now, task, index);
                }
                run.note_outputs(task, &result.outputs);
                let measured = result.input_size.zip(result.need.or(result.peak)).filter(|_| is_sample);
                run.record_mut(task).proof = Some(Box::new(Proof {
                    run: attempt.run,
                    at: run.fresh_time(now),
                    measured: measured.map(|(input, peak)| (input, peak, result.duration.as_secs_f64())),
                    inputs: result.inputs,
                    outputs: result.outputs,
                    mentions: result.mentions,
                }));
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
        run.add_notices(task, &result.notices);
        self.changes.progress.push((attempt.run, run.change(task, Some(record.shown.clone()))));
        self.changes.records.push(Record::Attempt(Box::new(record)));
        if run.record.fail_fast && run.task(task).record.state == TaskState::Failed && !view.is_excused() {
            self.stop_run(attempt.run, Stop::FailFast);
        }
    }
}

fn complete(record: &mut AttemptRecord, result: &AttemptResult, now: Time) {
    let shown = &mut record.shown;
    (shown.outcome, shown.exit_code, shown.signal) = (Some(result.outcome), result.exit_code, result.signal);
    (shown.reason, shown.log_tail) = (result.reason.clone(), result.log_tail.clone());
    shown.notices = result.notices.iter().map(|notice| notice.text.clone()).collect();
    (shown.peak_bytes, shown.jvm) = (result.peak, result.jvm);
    shown.cpu_time_s = result.cpu_time.map(|time| time.as_secs_f64());
    // Only durations come from the node, so its clock does not matter, nor how late its result arrives.
    shown.ended_at =
        Some(if result.duration.is_zero() { now } else { now.min(shown.started_at + result.duration) });
    for (shown, step) in shown.steps.iter_mut().zip(&result.steps) {
        (shown.outcome, shown.exit_code, shown.signal) = (Some(step.outcome), step.exit_code, step.signal);
        (shown.peak_bytes, shown.cpu_time_s) = (step.peak, step.cpu_time.map(|time| time.as_secs_f64()));
    }
    record.log_length = result.log_length;
}

/// A step that succeeded in a pipe that did not may have seen only part of its input.
fn observe_steps(
    task: TaskView,
    owner: &str,
    record: &AttemptRecord,
    result: &AttemptResult,
) -> Vec<(Kind, Observation)> {
    let steps = task.steps().zip(&result.steps).zip(&record.shown.steps);
    let telling = steps
        .filter(|((_, step), _)| step.outcome != Outcome::Succeeded || result.outcome == Outcome::Succeeded);
    let observed = telling.map(|((view, step), shown)| {
        let (input_bytes, co_running, reserved_bytes) =
            (result.input_size, Some(result.co_running), Some(shown.reserved_bytes));
        (
            view.kind(owner),
            Observation { input_bytes, co_running, reserved_bytes, ..observe(view, record, step) },
        )
    });
    observed.collect()
}

fn observe(task: TaskView, record: &AttemptRecord, result: &AttemptResult) -> Observation {
    let outgrown = result
        .cap
        .filter(|_| result.outcome == Outcome::OutOfMemory && !matches!(record.cap, Cap::Shared { .. }));
    Observation {
        input_bytes: result.input_size,
        features: task.features(),
        peak_bytes: result.peak.max(outgrown),
        need_bytes: result.need,
        habits: result.signs.habits,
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
