//! Keeps track of which node holds room for which task. A node has one hold at most, and so does a task.

use highwater_common::ids::{RunId, TaskId};

use super::{Cluster, NodeIndex};
use crate::priority::Priority;
use crate::timeline::Hold;

impl Cluster {
    pub fn node_held_for(&self, run: RunId, task: TaskId) -> Option<NodeIndex> {
        self.holds.get(&(run, task)).copied()
    }

    /// Lists the run's tasks that have room held, each with its node.
    pub fn holds_of(&self, run: RunId) -> impl Iterator<Item = (TaskId, NodeIndex)> {
        let from_first = self.holds.range((run, TaskId::from_index(0))..);
        from_first.take_while(move |((holder, _), _)| *holder == run).map(|((_, task), node)| (*task, *node))
    }

    /// Replaces any other hold on this node, and any other hold of this task.
    pub fn hold(&mut self, index: NodeIndex, hold: Hold) {
        let (run, task) = (hold.holder.run, hold.holder.task());
        if self.node_held_for(run, task) != Some(index) {
            self.drop_hold(run, task);
            self.drop_hold_on(index);
        }
        self.update(index, |node| node.timeline.set_hold(hold));
        self.holds.insert((run, task), index);
    }

    pub fn drop_hold(&mut self, run: RunId, task: TaskId) {
        if let Some(index) = self.holds.remove(&(run, task)) {
            self.update(index, |node| node.timeline.drop_hold());
        }
    }

    /// Drops those of a run's holds that `is_useless` picks.
    pub fn drop_holds_if(&mut self, run: RunId, is_useless: impl Fn(&Self, TaskId, NodeIndex) -> bool) {
        let useless: Vec<_> =
            self.holds_of(run).filter(|(task, node)| is_useless(self, *task, *node)).collect();
        for (task, _) in useless {
            self.drop_hold(run, task);
        }
    }

    pub(super) fn drop_hold_on(&mut self, index: NodeIndex) {
        if let Some(Hold { holder, .. }) = self[index].timeline.hold() {
            self.drop_hold(holder.run, holder.task());
        }
    }

    /// Gives a run's holds the priorities of its new plan. If they were dropped instead, another run could take the
    /// room each time the plan changes.
    pub fn reprioritise_holds(&mut self, run: RunId, priority_of: impl Fn(TaskId) -> Priority) {
        let holds: Vec<_> = self.holds_of(run).collect();
        for (task, index) in holds {
            if let Some(mut hold) = self[index].timeline.hold().cloned() {
                hold.holder.priority = priority_of(task);
                self.hold(index, hold);
            }
        }
    }
}
