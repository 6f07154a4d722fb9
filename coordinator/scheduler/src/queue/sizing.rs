//! Sizes a run's tasks for the nodes that they may use, and counts them in their kinds' cold starts.

use std::time::Duration;

use highwater_common::api::{Basis, Bounds};
use highwater_common::ids::TaskId;
use highwater_common::link::Cap;
use highwater_common::units::{Time, duration};
use highwater_common::workflow::{Memory, Policy};

use super::run_queue::CachedNeed;
use super::turns::priority_handicap;
use super::{QueueStatus, RunQueue};
use crate::amount::Amount;
use crate::cluster::{Cluster, time_needed_in_allocation};
use crate::command::{self, Ceiling};
use crate::kinds::choices::Room;
use crate::kinds::{Borrowing, ColdStartId, Kinds, Limits, Need, Waiter};
use crate::run::Run;

/// An allocation may have used this much of its time when its agent first reports.
const ALLOCATION_START_UP: Duration = Duration::from_secs(30);

/// Under a stage policy the stages decide what runs at once, and under `exec` the caller does. A `pipe` with a request
/// has no use for a cold start, since it neither waits nor borrows.
fn takes_part_in_cold_starts(run: &Run, task: TaskId) -> bool {
    let view = run.workflow.task(task);
    let Memory::Learned { start, .. } = view.memory() else { return false };
    run.record().policy == Policy::Flow && !run.is_attached() && (start.is_none() || view.steps().len() == 0)
}

fn has_request(run: &Run, task: TaskId) -> bool {
    run.workflow.task(task).memory().requested().is_some()
}

/// Whether a task that starts with this need is one of the first of its kind.
fn is_first_of_kind(need: &Need) -> bool {
    let is_request = matches!(need.basis, Basis::FirstGuess | Basis::Request) && need.observations == 0;
    need.is_guess || is_request || need.basis.is_borrowed()
}

impl RunQueue {
    /// Returns what the task's next attempt is to have, or `None` if no node can hold it. The answer is cached.
    pub fn need(&mut self, run: &Run, task: TaskId, kinds: &mut Kinds) -> Option<Need> {
        let valid_for = (kinds.predictor.revision(run.kind(task)), self.shape.unwrap_or_default());
        // During a cold start the need also follows what the first tasks are seen to use.
        if let Some(cached) = &self.entry(task).need
            && cached.valid_for == valid_for
            && self.cold_start_of(run, task, kinds).is_none()
        {
            return Some(cached.need.clone());
        }
        let need = self.work_out_need(run, task, kinds)?;
        if need.cap != Cap::Fixed && need.observations == 0 {
            kinds.cold_starts.guessed_sizes.note(run.kind(task), run.id());
        }
        self.tasks[task.index()].need = Some(Box::new(CachedNeed { need: need.clone(), valid_for }));
        Some(need)
    }

    /// Returns the last answer of [`Self::need`], which may be out of date.
    pub fn last_need(&self, task: TaskId) -> Option<&Need> {
        self.entry(task).need.as_deref().map(|cached| &cached.need)
    }

    /// Like [`Self::need`], but without the cache.
    pub fn work_out_need(&self, run: &Run, task: TaskId, kinds: &mut Kinds) -> Option<Need> {
        let mut facts = run.facts(task);
        facts.borrowing = self.borrowing(run, task, kinds);
        if let Some(cold_start) = self.cold_start_of(run, task, kinds) {
            let seen = kinds.cold_starts.most_seen(cold_start);
            if facts.sampled.is_none_or(|(foreseen, _)| seen > foreseen) {
                facts.seen = seen;
            }
        }
        let mut bound = Amount::from(run.record().bounds);
        bound.memory -= self.scratch_in_bounds(run, task);
        let nodes = &self.queue_of(task).eligible.sizes;
        let limits = Limits {
            nodes,
            new_scratch: self.new_scratch(run, task),
            bound: &bound,
            cpu_unit: self.cpu_unit,
        };
        let setbacks = run.task(task).record.setbacks();
        let mut need = command::need(facts, &run.record().owner, setbacks, limits, &mut kinds.predictor)?;
        if self.may_have_forecast(run, task, &need, &kinds.predictor) {
            need.forecast = facts.memory_forecast(need.reservation, &mut kinds.predictor);
        }
        Some(need)
    }

    /// Returns the most memory that the task could ever be given.
    pub fn ceiling(&self, run: &Run, task: TaskId) -> Ceiling {
        // The node with the task's files does not count as a limit, since its affinity group may be able to move.
        let sizes = &self.queues[self.entry(task).plain_queue].eligible.sizes;
        let on_node = sizes.most_memory_unloaded.map(|most| most - self.new_scratch(run, task));
        let in_run = run.record().bounds.memory_bytes.map(|bound| bound - self.scratch_in_bounds(run, task));
        match (on_node, in_run) {
            (_, Some(bound)) if on_node.is_none_or(|most| bound <= most) => Ceiling::Run(bound),
            (Some(most), _) => Ceiling::Node(most),
            (None, _) => Ceiling::Unknown,
        }
    }

    /// Returns the capacities by which a `split` or a `tune` is planned.
    pub fn room_for(&self, task: TaskId, cluster: &Cluster, bounds: Bounds) -> Room {
        Room::of(self.queue_of(task).eligible.nodes.iter().map(|node| cluster[*node].capacity()), bounds)
    }

    /// Returns the shortest Slurm allocation in which a task would be placed.
    pub fn shortest_allocation(run: &Run, task: TaskId, need: &Need) -> Duration {
        let likely =
            duration::from_seconds(need.duration.unwrap_or_default().as_secs_f64() * (1.0 + need.doubt));
        time_needed_in_allocation(likely, run.time_to_move(task)).saturating_add(ALLOCATION_START_UP)
    }

    fn cold_start_of(&self, run: &Run, task: TaskId, kinds: &Kinds) -> Option<ColdStartId> {
        let cold_start = kinds.cold_starts.find(run.kind(task), &self.queue_of(task).constraint)?;
        takes_part_in_cold_starts(run, task).then_some(cold_start)
    }

    /// A borrowed size may well be too small. So it is only for tasks that can give way, and for as many at once as
    /// a cold start lets go.
    fn borrowing(&self, run: &Run, task: TaskId, kinds: &Kinds) -> Borrowing {
        let is_pipe = run.workflow.task(task).steps().len() > 0;
        if !takes_part_in_cold_starts(run, task) || is_pipe || run.is_protected(task) {
            return Borrowing::Never;
        }
        match self.cold_start_of(run, task, kinds) {
            Some(id) if kinds.cold_starts.is_full(id) && has_request(run, task) => Borrowing::Never,
            Some(id) if kinds.cold_starts.is_steady(id) => Borrowing::FromRelativesOrSiblings,
            _ => Borrowing::FromRelatives,
        }
    }

    /// Has placement look at all the ready queues again, because their tasks may have become smaller.
    pub fn wake_for_new_sizes(&mut self) {
        for position in 0..self.queues.len() {
            self.wake(position);
        }
    }

    /// Sets a task aside, and returns true, if as many first tasks of its kind are running as may.
    pub fn wait_if_cold_start_is_full(&mut self, run: &Run, task: TaskId, kinds: &mut Kinds) -> bool {
        let Some(cold_start) = self.cold_start_of(run, task, kinds) else { return false };
        // A task that was killed for its memory runs again at once, to find out how much it needs.
        let is_retry = run.task(task).record.setbacks().exceeded.is_some();
        if !kinds.cold_starts.is_full(cold_start) || is_retry || has_request(run, task) {
            return false;
        }
        let queued_at = run.record().queued_at + priority_handicap(run.record());
        kinds
            .cold_starts
            .add_waiter(cold_start, Waiter { queued_at, run: run.id(), priority: self.priority(task) });
        self.set_status(run, task, QueueStatus::ColdStart);
        true
    }

    /// Counts a task that is starting in its kind's cold start. If the kind has no history, it begins one.
    pub fn join_cold_start(
        &self,
        now: Time,
        run: &Run,
        task: TaskId,
        need: &Need,
        kinds: &mut Kinds,
    ) -> Option<ColdStartId> {
        let queue = self.queue_of(task);
        let cold_start = match self.cold_start_of(run, task, kinds) {
            Some(cold_start) => cold_start,
            None if is_first_of_kind(need) && takes_part_in_cold_starts(run, task) => {
                let cpus = queue.eligible.sizes.total_cpus.min(self.bounds.capacity().cpus);
                let slots = cpus.millis() / need.amount.cpus.millis().max(1);
                kinds.cold_starts.begin(now, run.kind(task), &queue.constraint, slots)
            }
            None => return None,
        };
        kinds.cold_starts.on_started(cold_start);
        Some(cold_start)
    }
}
