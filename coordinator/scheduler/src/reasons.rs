//! Says why tasks wait.

use std::cell::LazyCell;
use std::cmp::Reverse;

use highwater_common::api::NodeSpec;
use highwater_common::ids::{RunId, TaskId};

use crate::lane::Priority;
use crate::run::{Phase, Run};
use crate::{Scheduler, fit};

/// The most tasks or kinds of a run that each sort of notice is given for.
const MOST_NOTICES: usize = 3;
/// The most nodes that a notice names.
const MOST_NAMES: usize = 8;

impl Scheduler {
    /// Why each of these tasks has not started, for those that are queued in a live run.
    pub fn reasons_for_waiting(&self, id: RunId, tasks: &[TaskId]) -> Vec<Option<String>> {
        let nodes = LazyCell::new(|| self.nodes_by_size());
        let reason = |task: TaskId| {
            let run = self.runs.get(&id)?;
            let own = run.tasks.get(task.index())?;
            Some(match own.phase {
                Phase::Waiting | Phase::Running | Phase::Joining | Phase::Ended => return None,
                Phase::Limited => "waits for others of its group to end, under `max_parallel`".into(),
                Phase::Sampling => "waits for runs on samples to show how much it needs".into(),
                Phase::Delayed => "waits for the end of its `retry_delay`".into(),
                _ if !run.may_start => self.why_held_back(run)?,
                _ if self.cluster.awaits_nodes() => "waits for nodes to report after a restart".into(),
                Phase::TooLarge => self.why_stuck(run, task, &nodes),
                _ if run.lane(task).reach.nodes.is_empty() => self.why_stuck(run, task, &nodes),
                Phase::Probing | Phase::Deciding => "waits for a node to look at its files".into(),
                Phase::Staged => "waits for its stage".into(),
                Phase::Parked => {
                    "waits for the first tasks of its kind to show how much memory they need".into()
                }
                Phase::Ready => match run.holds.get(&task) {
                    Some(node) => {
                        format!("waits for room, which is held for it on {}", self.cluster[*node].name())
                    }
                    None => "waits for room".into(),
                },
            })
        };
        tasks.iter().copied().map(reason).collect()
    }

    /// What to tell of a run whose tasks wait although there may be room.
    pub(crate) fn waiting_notices(&self, run: &Run) -> Vec<String> {
        let stuck = run
            .lanes
            .iter()
            .flat_map(|lane| lane.stranded().into_iter().chain(lane.too_large.iter().copied()));
        let mut stuck: Vec<TaskId> = stuck.take(MOST_NOTICES).collect();
        if self.cluster.usable().next().is_none() {
            let is_queued = |task: &TaskId| {
                !matches!(
                    run.task(*task).phase,
                    Phase::Waiting | Phase::Running | Phase::Joining | Phase::Ended
                )
            };
            stuck = run.workflow.task_ids().filter(is_queued).take(1).collect();
        }
        let nodes = LazyCell::new(|| self.nodes_by_size());
        let stuck = stuck
            .into_iter()
            .map(|task| format!("{} It waits until then.", self.why_stuck(run, task, &nodes)));
        let parked = run.trials.values().filter_map(|trial| trial.parked.first()).take(MOST_NOTICES);
        let cold = parked.map(|Priority { task, .. }| {
            let kind = &run.kind(*task).name;
            format!(
                "{kind} has no history, so a few of its tasks go first to show how much memory they need."
            )
        });
        let held_back = self.why_held_back(run).map(|reason| format!("The run {reason}."));
        let mut notices: Vec<String> = held_back.into_iter().chain(stuck).chain(cold).collect();
        notices.dedup();
        notices
    }

    fn why_held_back(&self, run: &Run) -> Option<String> {
        match (run.behind, self.opens_at(run.record.id).filter(|start| *start > self.now)) {
            (Some(earlier), _) => {
                Some(format!("waits for run {} of the same name, which it may not overlap", earlier.short()))
            }
            (None, start) => Some(format!("waits for its booking, which opens at {:.0}", start?)),
        }
    }

    fn nodes_by_size(&self) -> Vec<NodeSpec> {
        let mut nodes = self.node_specs();
        nodes.sort_by_key(|node| Reverse(node.memory_bytes));
        nodes
    }

    /// For a task that no node in service can hold.
    fn why_stuck(&self, run: &Run, task: TaskId, nodes: &[NodeSpec]) -> String {
        if let Some(misfit) = fit::misfit(run.workflow.task(task), run.beside(task).0, nodes) {
            return misfit.to_string();
        }
        let (name, reach) = (run.workflow.task(task).name(), &run.lane(task).reach);
        if reach.withdrawn.is_empty() && reach.most_memory() < reach.whole_memory {
            let most = reach.most_memory().unwrap_or_default();
            return format!(
                "{name} needs more than the {most} that other programs leave. End one, to free memory."
            );
        }
        if reach.withdrawn.is_empty() && run.scratch.is_wanted() {
            let size = run.scratch.size;
            return format!(
                "{name} fits on no node together with the run's scratch of {size} and its other users."
            );
        }
        let withdrawn = reach.withdrawn.iter().take(MOST_NAMES).map(|node| &self.cluster[*node]);
        let names: Vec<&str> = withdrawn.clone().map(|node| node.name().as_str()).collect();
        let state =
            if withdrawn.clone().all(|node| node.record.draining) { "drained" } else { "out of service" };
        format!(
            "{name} can run only on nodes that are {state} ({}). Resume one with `highwater nodes resume`.",
            names.join(", ")
        )
    }
}
