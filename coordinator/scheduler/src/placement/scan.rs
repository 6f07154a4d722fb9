//! One pass over a run's ready tasks, in order, until one of them can start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Bytes, Cpus, Time};

use super::choice::Refusal;
use super::fetch::{Decision, NextStep, order_fetch};
use super::{Candidate, Lineups, Prospect, Situation};
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::kinds::{Kinds, Need};
use crate::priority::Priority;
use crate::queue::{Inputs, Queue, QueueStatus, Shortage, Wait};
use crate::replan::{NextSteps, PLAN_WINDOW};
use crate::run::Run;
use crate::timeline::{Opening, Timeline};

/// Backfill looks this far down each ready queue, so that the work per event does not grow with the queue.
const LOOKAHEAD: usize = 128;
/// This many tasks of each ready queue are sized afresh after every result of their kind, and may have room held. Those
/// further down are sized afresh only once there is room for their last size.
const KEPT_FRESH: usize = 16;

/// A decision to start tasks on a node.
pub struct Start {
    pub run: RunId,
    pub node: NodeIndex,
    /// There is one task, except that a `full-parallel` stage starts all its tasks on the node together.
    pub tasks: Vec<(TaskId, Need)>,
    pub creates_scratch: bool,
    /// Whether it takes room that is held for another task, because it should end before that needs the room.
    pub goes_ahead: bool,
}

/// What the plan of the run that was last scanned calls for. This is valid until the dispatch ends, another run is
/// scanned, or a start departs from the plan.
pub type PlanCache = Option<(RunId, NextSteps)>;

/// What a scan has found out about the tasks that could not start.
#[derive(Default)]
pub(super) struct Findings {
    /// The ready queues in which no task found a node.
    pub blocked_queues: Vec<usize>,
    /// Whether a task could have started, but the run's plan has it wait.
    pub was_deferred_by_plan: bool,
    has_particular_refusal: bool,
    /// The least memory of the tasks that found no room, by their queue, their pinned node and their cpus.
    without_room: BTreeMap<(usize, Option<NodeIndex>, Cpus), Bytes>,
    /// The first task that the run's own bounds block, and when it should fit in them. Later tasks must not delay it.
    opening_in_bounds: Option<(Priority, Opening)>,
}

enum Outcome {
    Start(Start),
    Waits,
    /// It has been taken out of the ready queue.
    Dequeued,
}

pub(super) struct Scan<'a> {
    pub now: Time,
    pub run: &'a Run,
    pub cluster: &'a mut Cluster,
    pub queue: &'a mut Queue,
    pub kinds: &'a mut Kinds,
    pub is_dry_run: bool,
    pub follows_plan: bool,
    pub plan_cache: &'a mut PlanCache,
    pub findings: Findings,
    pub lineups: Lineups,
}

impl Scan<'_> {
    /// Returns the start of the first task that can go, and holds room for the tasks before it.
    pub fn find_start(&mut self) -> Option<Start> {
        let id = self.run.id();
        let mut untried_holders: Vec<TaskId> = self.cluster.holds_of(id).map(|(task, _)| task).collect();
        // The heap has the next task of each ready queue, with the queue's position and the task's depth in it.
        let queue = &self.queue[id];
        let first_of =
            |position: usize| Some(Reverse((*queue.queues()[position].ready.first()?, position, 1)));
        let mut heads: BinaryHeap<_> = queue.awake().filter_map(first_of).collect();
        while let Some(Reverse((priority, position, depth))) = heads.pop() {
            untried_holders.retain(|holder| *holder != priority.task);
            let next_depth = match self.try_task(priority.task) {
                Outcome::Start(start) => return Some(start),
                Outcome::Waits => depth + 1,
                Outcome::Dequeued => depth,
            };
            if let Some((next, depth)) = self.next_to_try(position, priority, next_depth) {
                heads.push(Reverse((next, position, depth)));
            } else if self.findings.opening_in_bounds.is_none() && !self.findings.was_deferred_by_plan {
                self.findings.blocked_queues.push(position);
            }
        }
        // A task keeps its hold even when others have pushed it beyond the lookahead.
        untried_holders.into_iter().find_map(|task| match self.try_task(task) {
            Outcome::Start(start) => Some(start),
            Outcome::Waits | Outcome::Dequeued => None,
        })
    }

    /// Says what the run waits for, after a scan that has found no start.
    pub fn wait(&self) -> Wait {
        let (findings, queue) = (&self.findings, &self.queue[self.run.id()]);
        // A run with a scratch may ignore the hold on that node, so it can start where similar runs cannot.
        if findings.has_particular_refusal || findings.was_deferred_by_plan || queue.has_scratch() {
            return Wait::Other;
        }
        if findings.without_room.is_empty() {
            return Wait::ForItself;
        }
        let mut shortage = Shortage::new(self.run.record());
        for (&(position, pinned, cpus), &memory) in &findings.without_room {
            shortage.add(&queue.queues()[position], pinned, cpus, memory);
        }
        Wait::ForRoom(shortage)
    }

    fn situation(&self) -> Situation<'_> {
        let (queue, turns) = (&self.queue[self.run.id()], &self.queue.turns);
        Situation {
            now: self.now,
            cluster: self.cluster,
            run: self.run,
            queue,
            turns,
            is_dry_run: self.is_dry_run,
        }
    }

    /// Returns the next task of a ready queue that is worth trying, with its depth. `depth` is that of the task just
    /// after `last`. Far down the queue, a task is passed over if its last size has no room, or its plan has it wait.
    fn next_to_try(&mut self, position: usize, last: Priority, depth: usize) -> Option<(Priority, usize)> {
        let queue = &self.queue[self.run.id()];
        let lookahead = if self.follows_plan { PLAN_WINDOW } else { LOOKAHEAD };
        let plan = self.plan_cache.as_ref().filter(|_| self.follows_plan);
        let mut last_without_room = None;
        for (next, depth) in queue.queues()[position].after(last).zip(depth..=lookahead) {
            let last_need =
                queue.last_need(next.task).filter(|_| depth > KEPT_FRESH && queue.stages().is_none());
            let Some(need @ Need { amount, .. }) = last_need else { return Some((next, depth)) };
            let may_fit_in = |timeline: &Timeline| timeline.may_fit_over_time(amount, need.forecast.as_ref());
            if last_without_room == Some(amount) {
                continue;
            }
            let cluster = &*self.cluster;
            if !cluster.has_free(amount)
                && !cluster.with_forecasts().any(|node| may_fit_in(&cluster[node].timeline))
            {
                self.findings.note_no_room(position, amount, None);
                last_without_room = Some(amount);
            } else if !amount.without_resources().fits_in(queue.bounds().free())
                && !may_fit_in(queue.bounds())
            {
                continue;
            } else if plan.is_some_and(|(_, steps)| !steps.due.contains(&next.task)) {
                self.findings.was_deferred_by_plan = true;
            } else {
                return Some((next, depth));
            }
        }
        None
    }

    fn try_task(&mut self, task: TaskId) -> Outcome {
        let Some(mut candidate) = self.candidate(task) else {
            self.cluster.drop_hold(self.run.id(), task);
            return Outcome::Dequeued;
        };
        if !self.is_within_bounds(&candidate) {
            return Outcome::Waits;
        }
        if let Some(inputs) = candidate.inputs.clone() {
            match self.see_to_inputs(&candidate, &inputs) {
                Ok(node) => candidate.pinned = Some(node),
                Err(outcome) => {
                    self.cluster.drop_hold(self.run.id(), task);
                    return outcome;
                }
            }
        }
        match self.situation().choose_node(&candidate) {
            Ok(node) if !self.follows_plan => return Outcome::Start(self.start(candidate, node)),
            Ok(node) => match self.consult_plan(&candidate) {
                (true, planned) => {
                    let node = self.planned_or_better(&candidate, planned, node);
                    return Outcome::Start(self.start(candidate, node));
                }
                (false, planned) => {
                    self.findings.was_deferred_by_plan = true;
                    // Room is held only on the planned node, and only while the task could not start there.
                    let situation = self.situation();
                    let held = self.cluster.node_held_for(self.run.id(), task);
                    if held.or(planned).is_none_or(|node| situation.can_start_on(&candidate, node)) {
                        self.cluster.drop_hold(self.run.id(), task);
                        return Outcome::Waits;
                    }
                    if candidate.inputs.is_none() {
                        candidate.pinned = planned;
                    }
                }
            },
            Err(Refusal::Particular) => self.findings.has_particular_refusal = true,
            Err(Refusal::NoRoom) => {
                let position = self.queue[self.run.id()].queue_position(task);
                self.findings.note_no_room(position, &candidate.need.amount, candidate.pinned);
            }
        }
        self.queue[self.run.id()].keep_seniority(task, candidate.contender.seniority.waiting_since);
        self.situation().choose_hold(&candidate).apply(candidate, self.cluster);
        Outcome::Waits
    }

    /// Returns the node that the task is to use, if that has its inputs. Otherwise it orders a fetch where one is due.
    fn see_to_inputs(&mut self, candidate: &Candidate, inputs: &Inputs) -> Result<NodeIndex, Outcome> {
        let (id, task) = (self.run.id(), candidate.task());
        let ready = &self.queue[id].queue_of(task).ready;
        let weight = (ready.len() as f64 / LOOKAHEAD as f64).max(1.0);
        let mut lineups = std::mem::take(&mut self.lineups);
        let Decision { step, patience } =
            self.situation().decide_on_inputs(candidate, inputs, weight, &mut lineups);
        self.lineups = lineups;
        if let Some(patience) = patience {
            self.queue[id].fetching.note_choosy(self.now, task, self.now + patience);
            self.queue.with_choosy_tasks.insert(id);
        }
        // Where one task's inputs are says nothing about the tasks of other runs.
        self.findings.has_particular_refusal = true;
        let queue = &mut self.queue[id];
        match step {
            NextStep::UseNode(node) => Ok(node),
            NextStep::AwaitFetch | NextStep::Wait => Err(Outcome::Waits),
            NextStep::StartFetch(node) => {
                order_fetch(self.now, (candidate, inputs), node, (self.run, queue), self.cluster);
                // If a node has the inputs already, the task may yet start there before the fetch is done.
                if inputs.shares.keys().any(|node| inputs.are_on(*node)) {
                    return Err(Outcome::Waits);
                }
                queue.set_status(self.run, task, QueueStatus::Fetching);
                Err(Outcome::Dequeued)
            }
        }
    }

    /// Sizes a task. Returns `None`, and takes the task off its ready queue, if it must wait for the first tasks of its
    /// kind or for a larger node.
    fn candidate(&mut self, task: TaskId) -> Option<Candidate> {
        let (run, queue) = (self.run, &mut self.queue[self.run.id()]);
        if queue.wait_if_cold_start_is_full(run, task, self.kinds) {
            return None;
        }
        let need = queue.need(run, task, self.kinds);
        let Some(need) = need.filter(|need| queue.queue_of(task).eligible.can_hold(&need.amount)) else {
            queue.set_status(run, task, QueueStatus::TooLarge);
            return None;
        };
        queue.fetching.refresh_inputs(run, task, self.cluster);
        let situation = self.situation();
        let mut candidate = Candidate::new(situation, task, need);
        candidate.ignores_own_holds = self.follows_plan;
        situation.pin_to_stage(&mut candidate);
        Some(candidate)
    }

    /// A task must fit in its run's `--memory` and `--cpus`, and must not delay the first task that those block. If the
    /// run follows a plan, the plan sees to the latter.
    fn is_within_bounds(&mut self, candidate: &Candidate) -> bool {
        let (bounds, amount) =
            (self.queue[self.run.id()].bounds(), candidate.need.amount.without_resources());
        let own = candidate.contender.priority;
        if !self.situation().fits_in_bounds(candidate) {
            self.findings
                .opening_in_bounds
                .get_or_insert_with(|| (own, bounds.opening_for(self.now, &amount)));
            self.cluster.drop_hold(self.run.id(), candidate.task());
            return false;
        }
        // A task with a hold is tried last if its ready queue sleeps, though it may go before the blocked task.
        let delays_none = |(blocked, opening): &(Priority, Opening)| {
            own < *blocked || opening.backfill(self.now, &amount, candidate.need.duration).is_some()
        };
        if self.follows_plan || self.findings.opening_in_bounds.as_ref().is_none_or(delays_none) {
            return true;
        }
        // The task could not use room on a node now. A run with a plan keeps the hold, because the next scan that
        // follows the plan would only take it again.
        if !self.queue[self.run.id()].has_plan() {
            self.cluster.drop_hold(self.run.id(), candidate.task());
        }
        false
    }

    /// Returns whether the run's plan has a task start now, and the node that it has for the task.
    fn consult_plan(&mut self, candidate: &Candidate) -> (bool, Option<NodeIndex>) {
        let (id, task) = (self.run.id(), candidate.task());
        let (_, steps) = self.plan_cache.get_or_insert_with(|| {
            (
                id,
                NextSteps::of(
                    self.now,
                    &candidate.contender,
                    self.run,
                    &mut self.queue[id],
                    self.cluster,
                    self.kinds,
                ),
            )
        });
        (steps.due.contains(&task), steps.nodes.get(&task).copied())
    }

    /// A plan knows nothing of risk, nor of most filters. Its node is taken unless it refuses, or `best` is safer.
    fn planned_or_better(
        &self,
        candidate: &Candidate,
        planned: Option<NodeIndex>,
        best: NodeIndex,
    ) -> NodeIndex {
        let exposure = |node: NodeIndex| candidate.exposure(self.now, &self.cluster[node]);
        let is_good = |node: &NodeIndex| {
            self.situation().can_start_on(candidate, *node) && exposure(*node) <= exposure(best)
        };
        planned.filter(is_good).unwrap_or(best)
    }

    fn start(&mut self, candidate: Candidate, node: NodeIndex) -> Start {
        let (id, task) = (self.run.id(), candidate.task());
        self.keep_plan_cache_if_followed(task, node);
        let goes_ahead = Prospect::now(self.now, &candidate, &self.cluster[node]).goes_ahead();
        let Candidate { mut need, creates_scratch, brings_stage, .. } = candidate;
        let (queue, turns) = (&self.queue[id], &self.queue.turns);
        need.amount.memory -= queue.new_scratch(self.run, task);
        let tasks = if brings_stage {
            let Self { now, run, is_dry_run, .. } = *self;
            Situation { now, cluster: self.cluster, run, queue, turns, is_dry_run }
                .stage_on(node, &need, self.kinds)
        } else {
            vec![(task, need)]
        };
        Start { run: id, node, tasks, creates_scratch, goes_ahead }
    }

    fn keep_plan_cache_if_followed(&mut self, task: TaskId, node: NodeIndex) {
        let Some((_, steps)) = self.plan_cache.as_mut() else { return };
        let was_as_planned = steps.due.remove(&task) && steps.nodes.get(&task) == Some(&node);
        // Once all that was due has started, the window moves on, and more tasks may be due.
        if !was_as_planned || steps.due.is_empty() {
            *self.plan_cache = None;
        }
    }
}

impl Findings {
    fn note_no_room(&mut self, queue: usize, amount: &Amount, pinned: Option<NodeIndex>) {
        let least = self.without_room.entry((queue, pinned, amount.cpus)).or_insert(amount.memory);
        *least = amount.memory.min(*least);
    }
}
