//! Cold start: while nothing is known of a kind's memory, only a few of its tasks run. They have room to
//! grow into, and the rest are sized by what they show.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::ids::TaskId;
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Memory, Policy};
use highwater_predictor::Predictor;

use super::{Phase, Run};
use crate::lane::Priority;
use crate::sizing::Need;

/// How many go first, if that is no more than half of those that could run at once.
const FIRST_WIDTH: u64 = 4;
/// How long they run before more are let go. Each further wait is twice as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// How many times as many are let go after each wait.
const WIDENING: u64 = 4;

/// A kind and a lane. Each lane has its own first tasks, so none waits for nodes that it cannot use.
pub type TrialKey = (usize, usize);

#[derive(Debug, Default)]
pub struct Trial {
    /// How many may run at once.
    width: u64,
    pub running: u64,
    pub parked: BTreeSet<Priority>,
    /// The most that any of them has been seen to use.
    pub seen: Bytes,
    /// One was killed for its memory, so an estimate may rest on no more than that lower bound.
    was_outgrown: bool,
    patience: Duration,
    has_timer: bool,
}

impl Run {
    fn trial_key(&self, task: TaskId) -> TrialKey {
        (self.task(task).kind, self.task(task).untied_lane)
    }

    /// The trial that a task is part of. One with a figure of its own is part of none.
    pub fn trial(&self, task: TaskId) -> Option<&Trial> {
        let is_unsized = || matches!(self.workflow.task(task).memory(), Memory::Learned { start: None, .. });
        self.trials.get(&self.trial_key(task)).filter(|_| is_unsized())
    }

    pub fn trial_mut(&mut self, task: TaskId) -> Option<&mut Trial> {
        self.trial(task)?;
        self.trials.get_mut(&self.trial_key(task))
    }

    pub fn must_park(&self, task: TaskId) -> bool {
        self.trial(task).is_some_and(|trial| trial.running >= trial.width)
            && self.task(task).record.setbacks().exceeded.is_none()
    }

    /// Counts a task that starts. Says after how long to call [`Self::widen_trial`], unless that is due anyway.
    pub fn enter_trial(&mut self, task: TaskId, need: &Need) -> Option<(TrialKey, Duration)> {
        let key = self.trial_key(task);
        if need.is_guess && self.record.policy == Policy::Flow && self.kind_sizes[key.0] > 1 {
            let cpus = self.lane(task).reach.total_cpus.min(self.pool.capacity().cpus);
            let width = (cpus.millis() / need.amount.cpus.millis().max(1) / 2).clamp(1, FIRST_WIDTH);
            self.trials.entry(key).or_insert(Trial { width, patience: FIRST_PATIENCE, ..Trial::default() });
        }
        let trial = self.trial_mut(task)?;
        trial.running += 1;
        let timer = (!std::mem::replace(&mut trial.has_timer, true)).then_some((key, trial.patience));
        self.tasks[task.index()].is_on_trial = true;
        timer
    }

    /// Gives the place of a task that no longer runs to the next.
    pub fn leave_trial(&mut self, task: TaskId) {
        if std::mem::take(&mut self.tasks[task.index()].is_on_trial)
            && let Some(trial) = self.trial_mut(task)
        {
            trial.running = trial.running.saturating_sub(1);
            self.let_go(self.trial_key(task));
        }
    }

    /// Call it once the predictor has seen the result.
    pub fn note_trial_result(&mut self, task: TaskId, result: &AttemptResult, predictor: &mut Predictor) {
        let kind = self.task(task).kind;
        let of_kind = (kind, 0)..=(kind, usize::MAX);
        if self.trials.range(of_kind.clone()).next().is_none() {
            return;
        }
        if result.outcome == Outcome::Succeeded && self.is_learned(task, predictor) {
            let keys: Vec<TrialKey> = self.trials.range(of_kind).map(|(key, _)| *key).collect();
            return keys.into_iter().for_each(|key| self.end_trial(key));
        }
        let Some(trial) = self.trial_mut(task) else { return };
        trial.seen = trial.seen.max(result.peak.unwrap_or_default());
        match result.outcome {
            Outcome::OutOfMemory => trial.was_outgrown = true,
            Outcome::Lost | Outcome::Cancelled => {}
            // This taught nothing, and the next may not either.
            _ => trial.width = trial.width.saturating_mul(2),
        }
        self.let_go(self.trial_key(task));
    }

    /// Lets more go, since the first are taking long. Says after how long to do so again.
    pub fn widen_trial(&mut self, key: TrialKey, predictor: &mut Predictor) -> Option<Duration> {
        let trial = self.trials.get(&key)?;
        let next = trial.parked.first().filter(|_| !trial.was_outgrown);
        // Another run, or an import, may have taught the kind meanwhile.
        if next.is_some_and(|next| self.is_learned(next.task, predictor)) {
            self.end_trial(key);
        }
        let trial = self.trials.get_mut(&key)?;
        trial.has_timer = trial.running > 0 && trial.width < u64::from(self.kind_sizes[key.0]);
        if !trial.has_timer {
            // Those that were let go may be unable to start. The rest are parked again as need be.
            let parked = std::mem::take(&mut trial.parked);
            parked.into_iter().for_each(|priority| self.admit(priority.task));
            return None;
        }
        (trial.width, trial.patience) = (trial.width * WIDENING, trial.patience * 2);
        let patience = trial.patience;
        self.let_go(key);
        Some(patience)
    }

    fn is_learned(&self, task: TaskId, predictor: &mut Predictor) -> bool {
        self.subject(task).is_learned(predictor)
    }

    fn let_go(&mut self, key: TrialKey) {
        let Some(trial) = self.trials.get(&key) else { return };
        let room = usize::try_from(trial.width.saturating_sub(trial.running)).unwrap_or(usize::MAX);
        let next: Vec<TaskId> = trial.parked.iter().take(room).map(|priority| priority.task).collect();
        next.into_iter().for_each(|task| self.admit(task));
    }

    fn end_trial(&mut self, key: TrialKey) {
        for Priority { task, .. } in self.trials.remove(&key).unwrap_or_default().parked {
            debug_assert_eq!(self.task(task).phase, Phase::Parked);
            self.admit(task);
        }
    }
}
