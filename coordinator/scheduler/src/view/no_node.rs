//! Says why no node can run a task at all, and what the user can do about that.

use highwater_common::api::{NodeSpec, NodeState};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::units::duration::human;

use super::View;
use crate::cluster::Supply;
use crate::command::least_memory;
use crate::constraint::Affinity;
use crate::fit;
use crate::queue::{ReadyQueue, RunQueue, find_home};
use crate::run::Run;

/// A notice names at most this many nodes.
const MOST_NAMES: usize = 8;

impl View<'_> {
    /// For a task that no node in service can hold. Returns `None` if a Slurm allocation would. `nodes` must have the
    /// largest first.
    pub(super) fn why_no_node(&self, run: &Run, task: TaskId, nodes: &[NodeSpec]) -> Option<String> {
        let Some(Supply { largest, .. }) = self.cluster.supply() else {
            return Some(self.why_no_present_node(run, task, nodes));
        };
        let (view, queue) = (run.workflow.task(task), &self.queue[run.id()]);
        let ReadyQueue { constraint, eligible, .. } = queue.queue_of(task);
        let scratch = queue.new_scratch(run, task);
        let (name, size) = (view.name(), least_memory(view, scratch));
        if constraint.nodes.is_empty()
            && eligible.sizes.most_memory_unloaded.is_none()
            && let Some((resource, count)) =
                constraint.resources.iter().find(|(name, count)| **count > largest.count(name))
        {
            let most = largest.count(resource);
            let way_out =
                if resource == "gpu" { "raise --slurm-max-gpus" } else { "start an agent with --resource" };
            return Some(format!(
                "{name} needs {count} {resource}, but no node has that, and an allocation has at most {most}. Change \
                 its `resources`, or {way_out}."
            ));
        }
        if eligible.may_be_allocated && Some(size) > eligible.sizes.most_memory_unloaded {
            return Some(format!(
                "{name} needs {size}, but no node has that, and an allocation has at most {} for tasks. Lower its {}, \
                 or raise --slurm-max-memory.",
                largest.memory,
                fit::keys_to_lower(scratch)
            ));
        }
        let fits_allocation =
            size <= largest.memory && queue.last_need(task).is_none_or(|need| need.amount.fits_in(largest));
        if eligible.may_be_allocated && fits_allocation {
            return self.why_too_long(run, task);
        }
        Some(self.why_no_present_node(run, task, nodes))
    }

    /// For a task that would outlast any allocation, and has no other node.
    pub(super) fn why_too_long(&self, run: &Run, task: TaskId) -> Option<String> {
        let (longest, queue) = (self.cluster.supply()?.longest, &self.queue[run.id()]);
        let needed = RunQueue::shortest_allocation(run, task, queue.last_need(task)?);
        let eligible = &queue.queue_of(task).eligible;
        let are_all_allocated = || eligible.nodes.iter().all(|node| self.cluster[*node].ends_at.is_some());
        (needed > longest && eligible.may_be_allocated && are_all_allocated()).then(|| {
            let (name, needed, longest) = (run.workflow.task(task).name(), human(needed), human(longest));
            format!(
                "{name} needs an allocation of {needed}, but the longest is {longest}. Raise --slurm-max-time, or \
                 give it a `checkpoint`."
            )
        })
    }

    fn why_no_present_node(&self, run: &Run, task: TaskId, nodes: &[NodeSpec]) -> String {
        let (view, queue) = (run.workflow.task(task), &self.queue[run.id()]);
        if let Err(misfit) = fit::check_task(view, queue.new_scratch(run, task), nodes) {
            return misfit.to_string();
        }
        if let Some(cause) = self.why_kept_by_files(run, task) {
            return cause;
        }
        if let Some(cause) = self.why_datasets_keep_out(run, task) {
            return cause;
        }
        let (name, eligible) = (view.name(), &queue.queue_of(task).eligible);
        if eligible.withdrawn.is_empty() && eligible.sizes.has_outside_load() {
            let most = eligible.sizes.largest.most_memory().unwrap_or_default();
            return format!(
                "{name} needs more than the {most} that other programs leave. End one, to free memory."
            );
        }
        if eligible.withdrawn.is_empty() && run.scratch_size > Bytes::ZERO {
            let size = run.scratch_size;
            return format!(
                "{name} fits on no node together with the run's scratch of {size} and its other users."
            );
        }
        let withdrawn: Vec<_> =
            eligible.withdrawn.iter().take(MOST_NAMES).map(|node| &self.cluster[*node]).collect();
        let names: Vec<&str> = withdrawn.iter().map(|node| node.name().as_str()).collect();
        let state =
            if withdrawn.iter().all(|node| node.record.draining) { "drained" } else { "out of service" };
        format!(
            "{name} can run only on nodes that are {state} ({}). Resume one with `highwater nodes resume`.",
            names.join(", ")
        )
    }

    /// Returns the cause, if that lies in the files which the task shares with other tasks.
    fn why_kept_by_files(&self, run: &Run, task: TaskId) -> Option<String> {
        let (name, queue) = (run.workflow.task(task).name(), &self.queue[run.id()]);
        let Some(home) = queue.home_of(run.affinity.of(task)?) else {
            return (queue.queue_of(task).affinity == Affinity::Among(Vec::new())).then(|| {
                format!(
                    "{name} shares files with other tasks, and no node has the `nodes`, `resources` and `memory` of \
                     them all. Start such a node, or give the run a `workdir` that all nodes share."
                )
            });
        };
        let trouble = match find_home(self.cluster, home)? {
            node if node.state == NodeState::Down => "is down. Start its agent",
            node if node.is_withdrawn() => {
                "is drained or out of service. Resume it with `highwater nodes resume`"
            }
            _ => "has too little memory to offer now. Free some there",
        };
        Some(format!(
            "{name} must run on {}, which has the files that it shares, and which {trouble}.",
            home.node
        ))
    }
}
