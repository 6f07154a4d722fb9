//! The short reasons why tasks wait, and the notices of a run whose tasks wait although there may be room.

use std::cell::LazyCell;

use highwater_common::api::NodeSpec;
use highwater_common::ids::{RunId, TaskId};

use super::View;
use crate::fit;
use crate::queue::{Obstacle, QueueStatus};
use crate::run::{Blocker, Phase, Run};

/// A run gets each sort of notice for at most this many tasks or kinds.
const MOST_NOTICES: usize = 3;

fn describe(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::EarlierRun(Blocker::SameOutputs(earlier)) => {
            format!("waits for run {}, which may write the same outputs", earlier.short())
        }
        Obstacle::EarlierRun(Blocker::SameName(earlier)) => {
            format!("waits for run {} of the same name, which it may not overlap", earlier.short())
        }
        Obstacle::BookingOpensAt(start) => format!("waits for its booking, which opens at {start:.0}"),
    }
}

impl View<'_> {
    /// Says why each of these tasks has not started. The entry is `None` unless the task is queued in a live run.
    pub fn reasons_for_waiting(&self, id: RunId, tasks: &[TaskId]) -> Vec<Option<String>> {
        let nodes = LazyCell::new(|| fit::largest_first(self.node_specs()));
        tasks.iter().map(|task| self.reason_for_waiting(self.runs.get(id)?, *task, || &nodes)).collect()
    }

    fn reason_for_waiting<'a>(
        &self,
        run: &Run,
        task: TaskId,
        nodes: impl Fn() -> &'a [NodeSpec],
    ) -> Option<String> {
        let (phase, queue) = (&run.find_task(task)?.phase, &self.queue[run.id()]);
        let has_no_node =
            || queue.status(task) == QueueStatus::TooLarge || queue.queue_of(task).eligible.nodes.is_empty();
        Some(match (phase, queue.obstacle) {
            _ if !phase.is_queued() => return None,
            (Phase::OverLimit, _) if run.is_for_jobs() => "waits for others of its `throttle` to end".into(),
            (Phase::OverLimit, _) => "waits for others of its group to end, under `max_parallel`".into(),
            (Phase::AwaitingFiles { .. }, _) => run.why_awaiting_files(task),
            (Phase::Sampling, _) => "waits for runs on samples to show how much it needs".into(),
            (Phase::Delayed, _) => "waits for the end of its `retry_delay`".into(),
            (_, Some(obstacle)) => describe(obstacle),
            _ if self.cluster.awaits_nodes() => "waits for nodes to report after a restart".into(),
            _ if self.store_obstacle.is_some() => "waits until the coordinator can store its result".into(),
            _ if has_no_node() => (self.why_no_node(run, task, nodes()))
                .unwrap_or_else(|| self.with_supply_notice("waits for a Slurm allocation")),
            _ => self.why_inputs_hold_back(run, task).unwrap_or_else(|| match phase {
                Phase::Ready => self.why_ready_task_waits(run, task),
                _ => "waits for a node to look at its files".into(),
            }),
        })
    }

    fn why_ready_task_waits(&self, run: &Run, task: TaskId) -> String {
        match (self.queue[run.id()].status(task), self.cluster.node_held_for(run.id(), task)) {
            (QueueStatus::Staged, _) => "waits for its stage".into(),
            (QueueStatus::ColdStart, _) => {
                "waits for the first tasks of its kind to show how much memory they need".into()
            }
            _ if self.has_pause_on_every_node(run, task) => {
                "waits for room, which goes first to an attempt that is paused".into()
            }
            (_, Some(node)) => {
                format!("waits for room, which is held for it on {}", self.cluster[node].name())
            }
            (_, None) => self.why_too_long(run, task).unwrap_or_else(|| "waits for room".into()),
        }
    }

    fn has_pause_on_every_node(&self, run: &Run, task: TaskId) -> bool {
        let nodes = &self.queue[run.id()].queue_of(task).eligible.nodes;
        nodes.iter().all(|node| self.cluster[*node].paused_attempts().next().is_some())
    }

    pub(super) fn waiting_notices(&self, run: &Run) -> Vec<String> {
        let queue = &self.queue[run.id()];
        let mut notices = Vec::new();
        notices.extend(self.store_obstacle.map(|cause| format!("No task starts for now, because {cause}.")));
        notices.extend(queue.obstacle.map(|obstacle| format!("The run {}.", describe(obstacle))));
        notices.extend(run.output_in_doubt().map(|(path, node)| {
            format!("Only {node} has {path}, and it is down. Unless it is back within its lease, the file is made again.")
        }));
        notices.extend(run.end_run().map(|end_run| {
            format!("The run waits for its on_end, which `highwater status {}` shows.", end_run.short())
        }));

        let nodes = LazyCell::new(|| fit::largest_first(self.node_specs()));
        let mut waits_for_allocation = false;
        for task in self.tasks_without_node(run) {
            match self.why_no_node(run, task, &nodes) {
                Some(cause) => notices.push(format!("{cause} It waits until then.")),
                None => waits_for_allocation = true,
            }
        }
        let allocatable = queue.queues().iter().filter(|queue| queue.eligible.may_be_allocated);
        let first_ready: Vec<TaskId> =
            allocatable.filter_map(|queue| Some(queue.ready.first()?.task)).collect();
        let too_long = first_ready.iter().filter_map(|task| self.why_too_long(run, *task)).take(MOST_NOTICES);
        notices.extend(too_long.map(|cause| format!("{cause} It waits until then.")));
        if waits_for_allocation {
            notices.push(self.with_supply_notice("Tasks wait for a Slurm allocation."));
        } else if !first_ready.is_empty() {
            notices.extend(self.cluster.supply_notice.clone());
        }

        for task in queue.first_in_each_cold_start().take(MOST_NOTICES) {
            let kind = &run.kind(task).name;
            notices.push(format!(
                "{kind} has no history, so a few of its tasks go first to show how much memory they need."
            ));
        }
        notices.dedup();
        notices
    }

    /// Lists the first few tasks that no node in service can hold.
    fn tasks_without_node(&self, run: &Run) -> Vec<TaskId> {
        if self.cluster.usable().next().is_none() {
            return run.workflow.task_ids().filter(|task| run.phase(*task).is_queued()).take(1).collect();
        }
        let queues = self.queue[run.id()].queues().iter();
        let stuck = queues
            .flat_map(|queue| queue.first_without_node().into_iter().chain(queue.too_large.iter().copied()));
        stuck.take(MOST_NOTICES).collect()
    }

    fn with_supply_notice(&self, start: &str) -> String {
        match &self.cluster.supply_notice {
            Some(notice) => format!("{}. {notice}", start.trim_end_matches('.')),
            None => start.into(),
        }
    }
}
