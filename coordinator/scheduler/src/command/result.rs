//! Turns the result of any sort of command into observations, and into one common verdict.

use highwater_common::history::{Kind, Observation};
use highwater_common::link::AttemptResult;
use highwater_common::units::{Time, duration};
use highwater_common::workflow::{Role, TaskView};

use super::observation::observe;
use super::{Ceiling, Verdict, habits, pipe, spark, verdict};
use crate::records::{AttemptRecord, TaskRecord};

/// An attempt with its result, as corrected for its sort of command.
pub struct EndedAttempt<'a> {
    task: TaskView<'a>,
    pub record: AttemptRecord,
    pub result: AttemptResult,
}

impl<'a> EndedAttempt<'a> {
    /// Interprets a node's result, and completes the attempt's record. `work` gives a digest of what the task does.
    pub fn new(
        now: Time,
        (task, task_record): (TaskView<'a>, &TaskRecord),
        mut record: AttemptRecord,
        mut result: AttemptResult,
        work: impl Fn() -> u32,
    ) -> Self {
        spark::interpret(task, &mut record, &mut result);
        habits::interpret(task_record.setbacks(), &record, &mut result, work);
        record.complete(&result, now);
        result.input_size = result.input_size.map(|size| task.share_of(size));
        // The attempts of a task with checkpoints are parts of one piece of work, and the whole is what is learned.
        // The shape of the last part is not that of the whole.
        if let Some(seconds) = task_record.setbacks().seconds_done {
            // The earlier parts are taken to have kept as many cpus busy as this one.
            let times_as_long = 1.0 + seconds / result.working_time().as_secs_f64().max(0.001);
            for time in [&mut result.cpu_time, &mut result.cpu_wait].into_iter().flatten() {
                *time = duration::from_seconds(time.as_secs_f64() * times_as_long);
            }
            result.duration += duration::from_seconds(seconds);
            result.shape = None;
        }
        Self { task, record, result }
    }

    pub fn is_sample(&self) -> bool {
        matches!(self.task.role(), Some(Role::Sample(_)))
    }

    /// Returns what there is to learn. `kind` is the task's own, and `owner` owns its run.
    pub fn observations(&self, kind: &Kind, owner: &str) -> Vec<(Kind, Observation)> {
        let Self { task, record, result } = self;
        let mut all = Vec::new();
        // What a sample measures is mostly fixed cost, which would mislead the predictor.
        if !self.is_sample() {
            all = spark::observations((kind.clone(), observe(*task, record, result)), *task, record, result);
        }
        all.extend(pipe::step_observations(*task, owner, record, result));
        all
    }

    /// Counts the attempt in its task's record, and decides what follows. `ceiling` is the most that the task can be
    /// given. An attempt that was evicted costs its task nothing.
    pub fn judge(&self, task_record: &mut TaskRecord, ceiling: Ceiling, was_evicted: bool) -> Verdict {
        let Self { task, record, result } = self;
        if task.checkpoint().is_some() {
            let ran_for = record.shown.ended_at.unwrap_or_default() - record.shown.started_at;
            *task_record.setbacks_mut().seconds_done.get_or_insert(0.0) +=
                ran_for.saturating_sub(record.paused_for()).as_secs_f64();
        }
        if was_evicted {
            return Verdict::Again;
        }
        pipe::judge(*task, task_record, record, result, ceiling)
            .or_else(|| spark::judge(*task, task_record, record, result))
            .unwrap_or_else(|| verdict::judge(*task, task_record, record, result, ceiling))
    }
}
