//! A ready task as placement sees it, and the search for a node that it can start on.

use std::cmp::Reverse;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::Policy;

use crate::Scheduler;
use crate::cluster::{Cluster, NodeIndex};
use crate::forecast::Passage;
use crate::lane::Priority;
use crate::node::{Hold, Node};
use crate::run::{Phase, Run};
use crate::sizing::Need;

pub struct Candidate {
    pub run: RunId,
    pub priority: Priority,
    pub need: Need,
    /// The node that its stage has a place for it on.
    pub pinned: Option<NodeIndex>,
    /// Its need is that of its whole stage on that node, under `full-parallel`.
    pub brings_stage: bool,
}

impl Candidate {
    /// Whether a hold is this task's own, or that of one which it goes before.
    pub fn outranks(&self, hold: &Hold) -> bool {
        hold.run == self.run && self.priority <= hold.priority
    }

    pub fn passage(&self, now: Time, node: &Node) -> Option<Passage> {
        match &node.hold {
            _ if !node.takes_work() || !self.need.amount.fits_in(node.pool.free()) => None,
            Some(hold) if !self.outranks(hold) => {
                node.forecast(now, &hold.amount).passage(now, &self.need.amount, self.need.duration)
            }
            _ => Some(Passage::Beside),
        }
    }

    pub fn find_room(&self, now: Time, cluster: &Cluster, run: &Run) -> Option<(NodeIndex, Passage)> {
        let fits = |node: NodeIndex| Some((node, self.passage(now, &cluster[node])?));
        let lane = run.lane(self.priority.task);
        // The emptiest: that spreads the load, and leaves learned tasks the most to borrow.
        let emptiest = |(node, _): &(NodeIndex, Passage)| (Reverse(cluster[*node].pool.free().memory), *node);
        if let Some(node) = self.pinned {
            fits(node)
        } else if let Some(held) = run.holds.get(&self.priority.task).copied().and_then(fits) {
            Some(held)
        } else if lane.constraint.nodes.is_empty() {
            let groups = cluster.with_free(&self.need.amount);
            groups.filter_map(|mut nodes| nodes.find_map(fits)).min_by_key(emptiest)
        } else {
            lane.reach.nodes.iter().copied().filter_map(fits).min_by_key(emptiest)
        }
    }
}

impl Scheduler {
    /// `None` for a task that is set aside: it waits for the first of its kind, or no node in service can hold it.
    pub(crate) fn candidate(&mut self, id: RunId, task: TaskId) -> Option<Candidate> {
        let run = self.runs.get_mut(&id)?;
        let must_park = run.must_park(task);
        let need = if must_park { None } else { run.need(task, &mut self.predictor) };
        let Some(mut need) = need.filter(|need| run.lane(task).reach.can_hold(&need.amount)) else {
            run.set_phase(task, if must_park { Phase::Parked } else { Phase::TooLarge });
            self.drop_hold(id, task);
            return None;
        };
        let stages = run.stages.as_ref();
        let planned = stages.and_then(|stages| stages.planned_node(task)).filter(|node| {
            let node = &self.cluster[*node];
            node.is_in_service() && run.lane(task).constraint.allows(node.name(), node.pool.capacity())
        });
        let shared = planned.filter(|_| run.record.policy == Policy::FullParallel);
        let stage_load = shared.and_then(|node| Some((node, stages?.current()?.load.get(&node)?)));
        if let Some((node, load)) = stage_load {
            need.amount = load.clone();
            need.amount.clamp_to(self.cluster[node].pool.capacity());
            need.amount.cpus = need.amount.cpus.min(run.pool.capacity().cpus);
        }
        let pinned = planned.filter(|node| need.amount.fits_in(self.cluster[*node].pool.capacity()));
        let (priority, brings_stage) = (run.task(task).priority, stage_load.is_some());
        Some(Candidate { run: id, priority, need, pinned, brings_stage })
    }
}
