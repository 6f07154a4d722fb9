//! Keeps a run's ready queues in step with the phases of its tasks, with the cluster, and with its plan.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::units::{Cpus, Time};
use highwater_common::workflow::Policy;

use super::eligible::{EligibleNodes, allowed_nodes};
use super::run_queue::{Entry, Evidence};
use super::{QueueStatus, ReadyQueue, RunQueue};
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::constraint::{Affinity, Constraint};
use crate::kinds::choices::written_minimum;
use crate::kinds::scaled;
use crate::outbox::Outbox;
use crate::priority::Priority;
use crate::run::{Phase, Run};

impl RunQueue {
    pub fn new(run: &mut Run) -> Self {
        let mut queue = Self::empty(run);
        queue.catch_up_with_run(run);
        queue
    }

    /// Takes in what has changed in the run and in the cluster. It costs next to nothing if nothing has.
    pub fn catch_up(&mut self, run: &mut Run, cluster: &Cluster) {
        self.catch_up_with_run(run);
        self.catch_up_with_cluster(run, cluster);
    }

    fn catch_up_with_run(&mut self, run: &mut Run) {
        if self.tasks.len() < run.task_count() {
            self.add_new_tasks(run);
        }
        let moved = run.take_moved();
        if run.is_recovering() {
            self.take_in_reopened(run, &moved);
        }
        for task in moved {
            self.tasks[task.index()].need = None;
            self.fetching.forget(task);
            if run.phase(task).has_ended() {
                self.fetching.on_new_copies();
            }
            self.sort_in(run, task);
        }
        while self.plan.front().is_some_and(|(task, _)| self.status(*task) == QueueStatus::Ended) {
            self.plan.pop_front();
        }
    }

    fn add_new_tasks(&mut self, run: &Run) {
        let added = (self.tasks.len()..run.task_count()).map(TaskId::from_index);
        self.tasks.reserve(added.len());
        for task in added.clone() {
            let queue = self.queue_for(Constraint::of(run.workflow.task(task)), Affinity::Anywhere);
            self.tasks.push(Entry {
                status: if run.phase(task).has_ended() { QueueStatus::Ended } else { QueueStatus::NotQueued },
                priority: Priority { rank: Reverse(run.task(task).rank), task },
                queue,
                plain_queue: queue,
                ready_at: Time::EPOCH,
                waiting_since: None,
                need: None,
                evidence: Evidence::default(),
            });
        }
        self.drop_plan_and_stages(run);
        self.add_to_affinity_groups(run, added);
    }

    /// Takes in those of these tasks that had ended, and are to make lost files again.
    fn take_in_reopened(&mut self, run: &Run, tasks: &[TaskId]) {
        let is_reopened =
            |task: &TaskId| self.status(*task) == QueueStatus::Ended && !run.phase(*task).has_ended();
        let reopened: Vec<TaskId> = tasks.iter().copied().filter(is_reopened).collect();
        if !reopened.is_empty() {
            self.drop_plan_and_stages(run);
            self.add_to_affinity_groups(run, reopened.into_iter());
        }
    }

    /// Neither the plan nor the stages know tasks that are new or open again, so they have to be made again.
    fn drop_plan_and_stages(&mut self, run: &Run) {
        self.plan.clear();
        if self.stages.take().is_some() {
            let ready = self.queues.iter().flat_map(|queue| &queue.ready);
            for task in Vec::from_iter(ready.map(|priority| priority.task)) {
                self.sort_in(run, task);
            }
        }
    }

    /// Returns the position of the ready queue for such tasks, which is added if need be.
    pub(super) fn queue_for(&mut self, constraint: Constraint, affinity: Affinity) -> usize {
        *self.queue_positions.entry((constraint, affinity)).or_insert_with_key(|(constraint, affinity)| {
            let (constraint, affinity) = (constraint.clone(), affinity.clone());
            self.queues.push(ReadyQueue { constraint, affinity, ..ReadyQueue::default() });
            self.shape = None;
            self.queues.len() - 1
        })
    }

    /// Gives a task the status that its phase calls for. A task that had been set aside gets another chance.
    pub fn sort_in(&mut self, run: &Run, task: TaskId) {
        let is_stage_open = || self.stages.as_ref().is_some_and(|stages| stages.is_open_to(task));
        let status = match run.phase(task) {
            Phase::Ready if run.record().policy == Policy::Flow || is_stage_open() => QueueStatus::Ready,
            Phase::Ready => QueueStatus::Staged,
            Phase::Probing => QueueStatus::Unprobed,
            Phase::Ended => QueueStatus::Ended,
            _ => QueueStatus::NotQueued,
        };
        self.set_status(run, task, status);
        if !run.phase(task).is_queued() {
            self.tasks[task.index()].waiting_since = None;
        } else if run.affinity.of(task).is_some() {
            self.homes.unchecked.push(task);
        }
    }

    /// Every change of status goes through here, which keeps the lists of tasks by status true.
    pub fn set_status(&mut self, run: &Run, task: TaskId, status: QueueStatus) {
        let entry = &mut self.tasks[task.index()];
        let (position, priority, kind) = (entry.queue, entry.priority, run.task(task).kind);
        let was = std::mem::replace(&mut entry.status, status);
        let queue = &mut self.queues[position];
        match was {
            QueueStatus::Ready => _ = queue.ready.remove(&priority),
            QueueStatus::TooLarge => _ = queue.too_large.remove(&task),
            QueueStatus::Unprobed => _ = queue.unprobed.remove(&task),
            QueueStatus::ColdStart => _ = self.in_cold_start.remove(&(kind, task)),
            QueueStatus::NotQueued
            | QueueStatus::Staged
            | QueueStatus::Fetching
            | QueueStatus::FetchFailed
            | QueueStatus::Ended => {}
        }
        match status {
            QueueStatus::Ready => {
                queue.ready.insert(priority);
                self.newly_ready.push(task);
            }
            QueueStatus::TooLarge => _ = queue.too_large.insert(task),
            QueueStatus::Unprobed => _ = queue.unprobed.insert(task),
            QueueStatus::ColdStart => _ = self.in_cold_start.insert((kind, task)),
            QueueStatus::Ended if was != QueueStatus::Ended => {
                if let Some(stages) = &mut self.stages {
                    stages.on_task_ended(task);
                }
            }
            QueueStatus::NotQueued
            | QueueStatus::Staged
            | QueueStatus::Fetching
            | QueueStatus::FetchFailed
            | QueueStatus::Ended => {}
        }
        self.ready_count += usize::from(status == QueueStatus::Ready);
        self.ready_count -= usize::from(was == QueueStatus::Ready);
        self.wake(position);
    }

    /// Has placement look at a ready queue, if that has anything to place.
    pub(super) fn wake(&mut self, position: usize) {
        let queue = &self.queues[position];
        if queue.ready.is_empty() || queue.eligible.nodes.is_empty() {
            self.awake.remove(&position);
        } else {
            self.awake.insert(position);
        }
    }

    /// Works out each queue's nodes again, if any node has come, gone or changed.
    pub fn catch_up_with_cluster(&mut self, run: &Run, cluster: &Cluster) {
        if self.shape == Some(cluster.shape()) {
            return;
        }
        self.shape = Some(cluster.shape());
        self.scale_bounds(run, cluster);
        for position in 0..self.queues.len() {
            self.queues[position].eligible = self.eligible_nodes(&self.queues[position], run, cluster);
            self.wake(position);
        }
        let too_large: Vec<TaskId> = self.queues.iter().flat_map(|queue| &queue.too_large).copied().collect();
        for task in too_large {
            self.sort_in(run, task);
        }
    }

    /// A run that oversubscribes counts each of its cpus as a part of a real one, so that all of them fit.
    fn scale_bounds(&mut self, run: &Run, cluster: &Cluster) {
        let bounds = run.record().bounds;
        self.cpu_unit = Cpus::ONE;
        if let Some(cpus) = bounds.cpus.filter(|_| cluster.oversubscribes()) {
            let total = cluster.present().fold(Cpus::ZERO, |total, (_, node)| total + node.capacity().cpus);
            if cpus > total {
                self.cpu_unit = Cpus::from_millis((total.millis() * 1000 / cpus.millis()).max(1));
            }
        }
        let bound = Amount::from(bounds);
        self.bounds.resize(Amount { cpus: scaled(bound.cpus, self.cpu_unit), ..bound });
    }

    fn eligible_nodes(&self, queue: &ReadyQueue, run: &Run, cluster: &Cluster) -> EligibleNodes {
        let mut allowed = allowed_nodes(&queue.constraint, &queue.affinity, cluster);
        let suits_allocation = |constraint: &Constraint, largest: &Amount| {
            constraint.nodes.is_empty() && largest.has_resources(&constraint.resources)
        };
        let mut allocation = (cluster.supply().map(|supply| &supply.largest))
            .filter(|largest| suits_allocation(&queue.constraint, largest))
            .filter(|_| !matches!(queue.affinity, Affinity::At(_)));
        match self.scratch_node {
            _ if !queue.constraint.uses_scratch => {}
            Some(node) => {
                allowed.retain(|allowed| *allowed == node);
                allocation = None;
            }
            // Until the scratch has been made, it may go on any node that suits all its users.
            None => {
                allowed.retain(|index| {
                    let node = &cluster[*index];
                    self.scratch_users().all(|user| user.allows(node.name(), node.capacity()))
                });
                allocation = allocation
                    .filter(|largest| self.scratch_users().all(|user| suits_allocation(user, largest)));
            }
        }
        EligibleNodes::new(&allowed, allocation, cluster, |node| self.scratch_on(run, node))
    }

    /// Dates the tasks that have become ready, and sets aside those whose fixed size or `min` no node has.
    pub fn check_newly_ready(&mut self, now: Time, run: &Run) {
        for task in std::mem::take(&mut self.newly_ready) {
            self.tasks[task.index()].ready_at = now;
            self.fetching.has_remote_inputs |= run.workflow.task(task).has_remote_inputs();
            if self.status(task) == QueueStatus::Ready
                && let Some(size) = written_minimum(run.workflow.task(task))
                && self.queue_of(task).eligible.sizes.largest.most_memory().is_some_and(|most| size > most)
            {
                self.set_status(run, task, QueueStatus::TooLarge);
            }
        }
    }

    /// Has each queue's unprobed tasks looked at by a node that they could run on, and that therefore sees their files.
    pub fn assign_probes(&mut self, run: &Run, cluster: &mut Cluster, outbox: &mut Outbox) {
        // The run that this one waits for may be the one that makes its inputs.
        if !run.is_probing() || self.obstacle.is_some() || run.awaits_survey() {
            return;
        }
        for queue in self.queues.iter_mut().filter(|queue| !queue.unprobed.is_empty()) {
            if let Some(node) = cluster.choose_prober(&queue.eligible.nodes) {
                cluster.add_probes(node, run.id(), std::mem::take(&mut queue.unprobed), outbox);
            }
        }
    }

    /// Adopts a searched plan. Its order becomes the order of the ready queues.
    pub fn adopt_plan(&mut self, plan: VecDeque<(TaskId, NodeIndex)>) {
        let last_first = plan.iter().rev().zip(0..);
        self.adopt_ranks(
            last_first.map(|((task, _), tasks_after)| (*task, Duration::from_nanos(tasks_after))),
        );
        self.plan = plan;
    }

    /// Drops any plan, and orders the ready queues by these ranks, with the highest first.
    pub fn adopt_ranks(&mut self, ranks: impl IntoIterator<Item = (TaskId, Duration)>) {
        for (task, rank) in ranks {
            self.tasks[task.index()].priority.rank = Reverse(rank);
        }
        for position in 0..self.queues.len() {
            let ready = self.queues[position].ready.iter().map(|old| self.priority(old.task)).collect();
            self.queues[position].ready = ready;
            self.wake(position);
        }
        self.plan.clear();
    }
}
