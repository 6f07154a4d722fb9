//! A run's scratch is a folder in memory. It is a claim from the start of the first task that uses it to the end of
//! the last, and it ties those tasks to one node.
//!
//! A node has one scratch at a time. With two, each run's next task could wait for the room that the other's takes.

use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Time};

use super::RunQueue;
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::constraint::Constraint;
use crate::outbox::Outbox;
use crate::run::Run;
use crate::timeline::{Claim, Owner};

/// Bookings count a claim that cannot be evicted, and has no timeout, as lasting this long at most. Without such a
/// bound, any booking however far off would keep it out.
pub const UNLIMITED_STAY: Duration = Duration::from_secs(24 * 3600);

impl RunQueue {
    pub fn has_scratch(&self) -> bool {
        self.scratch_node.is_some()
    }

    pub fn scratch_users(&self) -> impl Iterator<Item = &Constraint> {
        self.queues.iter().map(|queue| &queue.constraint).filter(|constraint| constraint.uses_scratch)
    }

    /// Whether starting this task creates the scratch.
    pub fn creates_scratch(&self, task: TaskId) -> bool {
        !self.has_scratch() && self.queue_of(task).constraint.uses_scratch
    }

    /// Returns the room that starting this task takes for the scratch.
    pub fn new_scratch(&self, run: &Run, task: TaskId) -> Bytes {
        if self.creates_scratch(task) { run.scratch_size } else { Bytes::ZERO }
    }

    /// Returns what the scratch takes of the run's bounds while this task runs.
    pub(super) fn scratch_in_bounds(&self, run: &Run, task: TaskId) -> Bytes {
        if self.has_scratch() { run.scratch_size } else { self.new_scratch(run, task) }
    }

    pub fn scratch_on(&self, run: &Run, node: NodeIndex) -> Bytes {
        if self.scratch_node == Some(node) { run.scratch_size } else { Bytes::ZERO }
    }

    /// Returns the most that one of the run's tasks can have of a node. The scratch may stay until that task has run.
    pub fn most_of(&self, run: &Run, node: NodeIndex, cluster: &Cluster) -> Amount {
        let mut most = cluster[node].capacity().clone();
        most.memory -= self.scratch_on(run, node);
        most
    }

    pub fn create_scratch(&mut self, now: Time, run: &mut Run, node: NodeIndex, cluster: &mut Cluster) {
        let left = run.workflow.task_ids().filter(|task| !run.phase(*task).has_ended());
        let expected = left.map(|task| run.task(task).rank).max().unwrap_or_default();
        let amount = Amount::memory(run.scratch_size);
        // None of the run's own tasks can wait for the scratch to go.
        self.bounds.claim(Owner::Scratch(run.id()), Claim::new(amount.clone(), now, Duration::MAX));
        let claim = Claim {
            booking: run.record().booking.clone(),
            latest_end: Some(now + expected.min(UNLIMITED_STAY)),
            ..Claim::new(amount, now, expected)
        };
        cluster.add_scratch(node, run.id(), claim);
        self.move_scratch(run, Some(node), cluster);
        // Room that is held on other nodes is of no use to the scratch's users.
        cluster.drop_holds_if(run.id(), |_, _, _| true);
    }

    pub fn remove_scratch(&mut self, run: &mut Run, cluster: &mut Cluster, outbox: &mut Outbox) {
        let Some(node) = self.scratch_node else { return };
        self.bounds.release(Owner::Scratch(run.id()));
        cluster.remove_scratch(node, outbox);
        self.move_scratch(run, None, cluster);
    }

    /// The users that are left may need what others have put in the scratch. So they fail, unless none has succeeded,
    /// or the run is one that makes lost files again.
    pub fn lose_scratch(&mut self, run: &mut Run, cluster: &mut Cluster, outbox: &mut Outbox) {
        let Some(node) = self.scratch_node else { return };
        self.remove_scratch(run, cluster, outbox);
        if run.moves_files() {
            return run.refill_scratch();
        }
        let is_user = |task: &TaskId| {
            let task = run.workflow.task(*task);
            task.may_use_scratch() && !task.is_expanded()
        };
        let users: Vec<TaskId> = run.workflow.task_ids().filter(is_user).collect();
        if !users.iter().any(|task| run.task(*task).record.state == TaskState::Succeeded) {
            return;
        }
        let name = cluster[node].name();
        let reason = format!("the run's scratch was lost with {name}. `highwater retry` fills it again");
        for task in users {
            if run.phase(task).is_pending() {
                run.end_task(task, TaskState::Failed, Some(reason.clone()));
            }
        }
    }

    /// The scratch changes which nodes the run's tasks may use, and how much they can have there.
    fn move_scratch(&mut self, run: &mut Run, node: Option<NodeIndex>, cluster: &Cluster) {
        self.scratch_node = node;
        run.record_mut().scratch = node.map(|node| cluster[node].name().clone());
        self.shape = None;
        for entry in &mut self.tasks {
            entry.need = None;
        }
        self.catch_up(run, cluster);
    }
}
