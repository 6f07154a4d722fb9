//! A run's attempts: where they are, what they take of the run's bounds, and which of them must wait for the disk.
//!
//! Most starts do not wait for the disk. A restarted coordinator hears from each node that it knows, and the node
//! reports an attempt together with the results that led to it. A start waits only if its node could not do that.

use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;

use super::run_queue::Evidence;
use super::{RunQueue, Running};
use crate::cluster::{Cluster, NodeIndex};
use crate::outbox::Outbox;
use crate::records::AttemptRecord;
use crate::run::Run;
use crate::timeline::{Claim, Owner};

impl RunQueue {
    /// `claim` is the attempt's claim on its node, and `owner` the key of that.
    pub fn add_attempt(&mut self, running: Running, owner: Owner, claim: &Claim) {
        self.running.insert(running.attempt.task, running);
        let plain = Claim::new(claim.amount.without_resources(), claim.since, claim.expected);
        self.bounds.claim(owner, Claim { doubt: claim.doubt, following: claim.following, ..plain });
    }

    /// `released` is the key of the attempt's claim, unless other attempts still share that. `witness` is the node
    /// that keeps the attempt's result until it is on disk.
    pub fn remove_attempt(
        &mut self,
        task: TaskId,
        released: Option<Owner>,
        witness: Option<NodeIndex>,
        outbox: &Outbox,
    ) -> Option<Running> {
        if let Some(owner) = released {
            self.bounds.release(owner);
        }
        self.tasks[task.index()].evidence = Evidence { batch: outbox.batch(), witness };
        self.running.remove(&task)
    }

    pub fn grow_claim(&mut self, owner: Owner, extra: Bytes) {
        self.bounds.grow(owner, extra);
    }

    pub fn postpone_claim(&mut self, owner: Owner, delay: Duration) {
        self.bounds.postpone(owner, delay);
    }

    pub fn follow_claim(&mut self, owner: Owner, guaranteed: Bytes) {
        self.bounds.follow(owner, guaranteed);
    }

    /// Has starts that depend on these tasks wait until the current batch is on disk.
    pub fn await_storage_of(&mut self, tasks: impl IntoIterator<Item = TaskId>, outbox: &Outbox) {
        for task in tasks {
            self.tasks[task.index()].evidence = Evidence { batch: outbox.batch(), witness: None };
        }
    }

    /// Whether an attempt must be on disk before its node hears of it, so that no crash can run the task twice.
    pub fn must_withhold(
        &self,
        run: &Run,
        attempt: &AttemptRecord,
        node: NodeIndex,
        cluster: &Cluster,
        outbox: &Outbox,
    ) -> bool {
        let is_known_there = |task: &TaskId| {
            let evidence = self.entry(*task).evidence;
            outbox.is_stored(evidence.batch) || evidence.witness == Some(node)
        };
        let task = run.workflow.task(attempt.id.task);
        !task.rerun()
            // A restarted coordinator might not know that the task, or one before it, has been opened again.
            || run.is_recovering()
            // A node's report does not say what a stage has claimed there.
            || attempt.shares_cap()
            || !outbox.is_stored(self.arrived_in)
            || !outbox.is_stored(cluster[node].joined_in)
            || !is_known_there(&task.id())
            || !task.parents().iter().all(is_known_there)
    }

    /// Notes whether a success was on time. Returns the node of the kind's previous success, if that was on time.
    pub fn note_punctuality(&mut self, kind: usize, node: NodeIndex, is_on_time: bool) -> Option<NodeIndex> {
        if is_on_time { self.last_on_time.insert(kind, node) } else { self.last_on_time.remove(&kind) }
    }
}
