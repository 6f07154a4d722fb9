//! A run's folder in memory: a claim with no attempt, from the start of the first task that uses it to the end of
//! the last. It ties those tasks to one node.
//!
//! A node has one at a time. With two, each run's next task could wait for the room that the other's folder takes.

use highwater_common::api::TaskState;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Bytes;
use highwater_common::workflow::Workflow;

use crate::Scheduler;
use crate::amount::Amount;
use crate::bookings::UNLIMITED_STAY;
use crate::cluster::{Cluster, NodeIndex};
use crate::node::{Claim, ClaimId};
use crate::run::{Phase, Run};

#[derive(Debug, Default)]
pub struct Scratch {
    pub size: Bytes,
    /// The tasks that have not ended, and that use it or may have members that do.
    pub users: usize,
    pub place: Option<(NodeIndex, ClaimId)>,
}

impl Scratch {
    pub fn of(workflow: &Workflow) -> Self {
        Self { size: size_of(workflow), ..Self::default() }
    }

    pub fn on(&self, index: NodeIndex) -> Bytes {
        self.place.filter(|(node, _)| *node == index).map_or(Bytes::ZERO, |_| self.size)
    }

    pub fn is_wanted(&self) -> bool {
        self.size > Bytes::ZERO
    }
}

pub fn size_of(workflow: &Workflow) -> Bytes {
    workflow.all_settings().filter_map(|settings| settings.scratch).max().unwrap_or_default()
}

impl Run {
    /// Whether starting this task takes the scratch's room as well.
    pub fn opens_scratch(&self, task: TaskId) -> bool {
        self.scratch.place.is_none() && self.lane(task).constraint.uses_scratch
    }

    /// The most that one of its tasks can ever have of a node. Its scratch may not go before that task has run.
    pub fn most_of(&self, index: NodeIndex, cluster: &Cluster) -> Amount {
        let mut most = cluster[index].pool.capacity().clone();
        most.memory -= self.scratch.on(index);
        most
    }

    /// What the scratch takes of the largest node that a task can use, beyond what its lane's reach allows for, and of
    /// the run's bound.
    pub fn beside(&self, task: TaskId) -> (Bytes, Bytes) {
        let (lane, size) = (self.lane(task), self.scratch.size);
        match self.scratch.place {
            Some(_) => (Bytes::ZERO, size),
            None if lane.constraint.uses_scratch => (size, size),
            None => (Bytes::ZERO, Bytes::ZERO),
        }
    }
}

impl Scheduler {
    pub(crate) fn open_scratch(&mut self, id: RunId, index: NodeIndex) {
        let (claim, since) = (self.next_number(), self.now);
        let Some(run) = self.runs.get_mut(&id) else { return };
        let amount = Amount::memory(run.scratch.size);
        let longest =
            run.tasks.iter().filter(|task| task.phase != Phase::Ended).map(|task| task.priority.rank.0).max();
        run.pool.take(&amount);
        (run.scratch.place, run.record.scratch) =
            (Some((index, claim)), Some(self.cluster[index].name().clone()));
        run.forget_shape();
        self.cluster.update(index, |node| {
            node.pool.take(&amount);
            node.scratch = Some(id);
            let (expected, booking) = (longest.unwrap_or_default(), run.record.booking.clone());
            let firm_until = Some(since + expected.min(UNLIMITED_STAY));
            node.claims.insert(
                claim,
                Claim { amount, since, expected, went_ahead: false, attempts: 0, booking, firm_until },
            );
        });
        run.see(&self.cluster, self.config.oversubscribe);
        // Room that is held elsewhere is of no use to its tasks any more.
        run.holds.keys().copied().collect::<Vec<_>>().into_iter().for_each(|task| self.drop_hold(id, task));
    }

    pub(crate) fn close_scratch(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some((index, claim)) = run.scratch.place.take() else { return };
        let amount = Amount::memory(run.scratch.size);
        run.pool.give_back(&amount);
        run.record.scratch = None;
        run.forget_shape();
        self.cluster.update(index, |node| {
            node.pool.give_back(&amount);
            node.claims.remove(&claim);
            node.scratch = None;
        });
        self.cluster.freed.insert(index);
        self.changes.woken.insert(self.cluster[index].name().clone());
        self.touched.insert(id);
    }

    /// The tasks that are left may need what others have put there, so they fail unless none has succeeded.
    pub(crate) fn lose_scratch(&mut self, index: NodeIndex) {
        let Some(id) = self.cluster[index].scratch else { return };
        self.close_scratch(id);
        let Some(run) = self.runs.get_mut(&id) else { return };
        let is_user = |task: &TaskId| {
            run.workflow.task(*task).may_use_scratch() && !run.workflow.task(*task).is_joining()
        };
        let users: Vec<TaskId> = run.workflow.task_ids().filter(is_user).collect();
        let was_filled = users.iter().any(|task| run.task(*task).record.state == TaskState::Succeeded);
        let reason = format!(
            "the run's scratch was lost with {}. `highwater retry` fills it again",
            self.cluster[index].name()
        );
        for task in users.into_iter().filter(|_| was_filled) {
            if !matches!(run.task(task).phase, Phase::Running | Phase::Ended) {
                run.end_task(task, TaskState::Failed, Some(reason.clone()));
                run.groups.has_failed = true;
            }
        }
    }
}
