//! What a stage policy adds to placement: a task is pinned to the node that its stage has for it, and under
//! `full-parallel` it brings the rest of its stage on that node along.

use highwater_common::ids::TaskId;
use highwater_common::link::Cap;
use highwater_common::workflow::{Memory, Policy};

use super::{Candidate, Situation};
use crate::cluster::NodeIndex;
use crate::kinds::{Kinds, Need};
use crate::queue::QueueStatus;

impl Situation<'_> {
    /// Pins a candidate to its planned node, if its run has stages and that node can still serve.
    pub(super) fn pin_to_stage(&self, candidate: &mut Candidate) {
        let Self { run, queue, cluster, .. } = *self;
        let Some(node) = self.planned_node(candidate) else { return };
        let most = queue.most_of(run, node, cluster);
        let shares_cap =
            run.record().policy == Policy::FullParallel && queue.can_share_cap(run, candidate.task());
        if shares_cap
            // A task that `max_parallel` has kept back may be of an earlier stage. It then starts alone.
            && let Some(stage) = queue.stages().and_then(|stages| stages.current_with(candidate.task()))
            && let Some(load) = stage.load.get(&node)
        {
            let amount = &mut candidate.need.amount;
            amount.clone_from(load);
            amount.clamp_to(&most);
            amount.cpus = amount.cpus.min(queue.bounds().capacity().cpus);
            candidate.brings_stage = true;
            // The stage has one claim on the node, which cannot be evicted if any of its tasks cannot.
            if cluster.has_bookings() {
                candidate.longest_stay =
                    stage.tasks_on(node).filter_map(|task| self.longest_stay(task)).max();
            }
        }
        if candidate.need.amount.fits_in(&most) {
            candidate.pinned = Some(node);
        }
    }

    fn planned_node(&self, candidate: &Candidate) -> Option<NodeIndex> {
        let task = candidate.task();
        let index = self.queue.stages()?.planned_node(task)?;
        let (node, queue) = (&self.cluster[index], self.queue.queue_of(task));
        let can_serve = node.is_in_service()
            && node.outlasts(self.now, candidate.need.duration)
            && self.run.task(task).record.setbacks().failed_on.is_empty()
            && !queue.constraint.uses_scratch
            && queue.constraint.allows(node.name(), node.capacity())
            && queue.affinity.allows(node.name());
        can_serve.then_some(index)
    }

    /// Lists all that a `full-parallel` stage has ready for a node. Each task gets the one claim that they share.
    pub(super) fn stage_on(
        &self,
        index: NodeIndex,
        stage_need: &Need,
        kinds: &mut Kinds,
    ) -> Vec<(TaskId, Need)> {
        let Self { run, queue, .. } = *self;
        let Some(stages) = queue.stages() else { return Vec::new() };
        let (node, mut starts) = (&self.cluster[index], Vec::new());
        for task in stages.current().into_iter().flat_map(|stage| stage.tasks_on(index)) {
            let can_join = queue.status(task) == QueueStatus::Ready
                && stages.planned_node(task) == Some(index)
                && queue.can_share_cap(run, task)
                && queue.queue_of(task).affinity.allows(node.name())
                && queue.fetching.inputs(run, task, self.cluster).is_none_or(|inputs| inputs.are_on(index));
            if can_join
                && let Some(own) = queue.work_out_need(run, task, kinds)
                && node.outlasts(self.now, own.duration)
            {
                let max = match run.workflow.task(task).memory() {
                    Memory::Fixed(size) => Some(size),
                    Memory::Learned { max, .. } => max,
                };
                starts.push((
                    task,
                    Need { amount: stage_need.amount.clone(), cap: Cap::Shared { max }, ..own },
                ));
            }
        }
        starts
    }
}
