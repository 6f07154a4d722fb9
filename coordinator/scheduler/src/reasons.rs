//! Says why tasks wait.

use std::cell::LazyCell;
use std::cmp::Reverse;

use highwater_common::api::NodeSpec;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::duration::human;

use crate::demand::Supply;
use crate::lane::{Lane, Priority};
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
            let stuck = || {
                let cause = self.why_stuck(run, task, &nodes);
                cause.unwrap_or_else(|| self.with_supply_notice("waits for a Slurm allocation"))
            };
            Some(match own.phase {
                Phase::Waiting | Phase::Running | Phase::Joining | Phase::Ended => return None,
                Phase::Limited => "waits for others of its group to end, under `max_parallel`".into(),
                Phase::Sampling => "waits for runs on samples to show how much it needs".into(),
                Phase::Delayed => "waits for the end of its `retry_delay`".into(),
                _ if !run.may_start => self.why_held_back(run)?,
                _ if self.cluster.awaits_nodes() => "waits for nodes to report after a restart".into(),
                _ if self.store_obstacle.is_some() => {
                    "waits until the coordinator can store its result".into()
                }
                Phase::TooLarge => stuck(),
                _ if run.lane(task).reach.nodes.is_empty() => stuck(),
                Phase::Probing | Phase::Deciding => "waits for a node to look at its files".into(),
                Phase::Staged => "waits for its stage".into(),
                Phase::Parked => {
                    "waits for the first tasks of its kind to show how much memory they need".into()
                }
                Phase::Ready => match run.holds.get(&task) {
                    Some(node) => {
                        format!("waits for room, which is held for it on {}", self.cluster[*node].name())
                    }
                    None => self.why_too_long(run, task).unwrap_or_else(|| "waits for room".into()),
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
        let mut causes: Vec<_> = stuck.into_iter().map(|task| self.why_stuck(run, task, &nodes)).collect();
        let allocatable = run.lanes.iter().filter(|lane| lane.reach.may_be_allocated);
        let heads = allocatable.filter_map(|lane: &Lane| Some(lane.ready.first()?.task));
        let for_allocation = match causes.contains(&None) {
            true => Some(self.with_supply_notice("Tasks wait for a Slurm allocation.")),
            false => heads.clone().next().and(self.supply_notice.clone()),
        };
        causes.extend(
            heads.map(|task| self.why_too_long(run, task)).filter(Option::is_some).take(MOST_NOTICES),
        );
        let stuck = causes.into_iter().flatten().map(|cause| format!("{cause} It waits until then."));
        let stuck = stuck.chain(for_allocation);
        let parked = run.trials.values().filter_map(|trial| trial.parked.first()).take(MOST_NOTICES);
        let cold = parked.map(|Priority { task, .. }| {
            let kind = &run.kind(*task).name;
            format!(
                "{kind} has no history, so a few of its tasks go first to show how much memory they need."
            )
        });
        let held_back = self.why_held_back(run).map(|reason| format!("The run {reason}."));
        let unstorable =
            self.store_obstacle.iter().map(|cause| format!("No task starts for now, because {cause}."));
        let mut notices: Vec<String> = unstorable.chain(held_back).chain(stuck).chain(cold).collect();
        notices.dedup();
        notices
    }

    fn why_held_back(&self, run: &Run) -> Option<String> {
        if let Some(rival) = run.rival {
            return Some(format!("waits for run {}, which may write the same outputs", rival.short()));
        }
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

    fn with_supply_notice(&self, start: &str) -> String {
        match &self.supply_notice {
            Some(notice) => format!("{}. {notice}", start.trim_end_matches('.')),
            None => start.into(),
        }
    }

    /// For a task that would outlast any allocation, and has no other node.
    fn why_too_long(&self, run: &Run, task: TaskId) -> Option<String> {
        let (longest, need) = (self.cluster.supply.as_ref()?.longest, run.last_need(task)?);
        let (least, reach) = (run.least_time(task, need), &run.lane(task).reach);
        let has_no_other = || reach.nodes.iter().all(|node| self.cluster[*node].ends_at.is_some());
        (least > longest && reach.may_be_allocated && has_no_other()).then(|| {
            let (name, least, longest) = (run.workflow.task(task).name(), human(least), human(longest));
            format!(
                "{name} needs an allocation of {least}, but the longest is {longest}. Raise --slurm-max-time, or \
                 give it a `checkpoint`."
            )
        })
    }

    /// For a task that no node in service can hold. `None` if an allocation would.
    fn why_stuck(&self, run: &Run, task: TaskId, nodes: &[NodeSpec]) -> Option<String> {
        let Some(Supply { largest, .. }) = &self.cluster.supply else {
            return Some(self.why_no_node(run, task, nodes));
        };
        let (view, Lane { constraint, reach, .. }) = (run.workflow.task(task), run.lane(task));
        let (name, (size, key)) = (view.name(), fit::least(view, run.beside(task).0));
        let lacking = constraint.resources.iter().find(|(name, count)| **count > largest.count(name));
        if let Some((resource, count)) =
            lacking.filter(|_| constraint.nodes.is_empty() && reach.whole_memory.is_none())
        {
            let most = largest.count(resource);
            let way =
                if resource == "gpu" { "raise --slurm-max-gpus" } else { "start an agent with --resource" };
            Some(format!(
                "{name} needs {count} {resource}, but no node has that, and an allocation has at most {most}. Change \
                 its `resources`, or {way}."
            ))
        } else if reach.may_be_allocated && Some(size) > reach.whole_memory {
            Some(format!(
                "{name} needs {size}, but no node has that, and an allocation has at most {} for tasks. Lower its \
                 {key}, or raise --slurm-max-memory.",
                largest.memory
            ))
        } else if reach.may_be_allocated
            && size <= largest.memory
            && run.last_need(task).is_none_or(|need| need.amount.fits_in(largest))
        {
            self.why_too_long(run, task)
        } else {
            Some(self.why_no_node(run, task, nodes))
        }
    }

    fn why_no_node(&self, run: &Run, task: TaskId, nodes: &[NodeSpec]) -> String {
        if let Some(misfit) = fit::misfit(run.workflow.task(task), run.beside(task).0, nodes) {
            return misfit.to_string();
        }
        let (name, reach) = (run.workflow.task(task).name(), &run.lane(task).reach);
        if let Some(cause) = run.why_tied(task, &self.cluster) {
            return cause;
        }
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
