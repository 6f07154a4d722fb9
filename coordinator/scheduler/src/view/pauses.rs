//! Which attempts are paused, and who has the memory that they wait for.

use std::cmp::Reverse;

use highwater_common::api::{Attempt, Holder, PauseExplanation};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;

use super::View;
use crate::cluster::{Node, NodeAttempt};

const MOST_HOLDERS: usize = 10;

impl View<'_> {
    pub(super) fn running_attempt(&self, run: RunId, task: TaskId) -> Option<(&Node, &NodeAttempt)> {
        let running = self.queue.get(run)?.running().get(&task)?;
        let node = &self.cluster[running.node];
        Some((node, node.attempts.get(&running.attempt)?))
    }

    /// Returns a task's running attempt if that has ever been paused. The store learns of pauses only at its end.
    pub fn attempt_with_pauses(&self, run: RunId, task: TaskId) -> Option<Attempt> {
        let shown = &self.running_attempt(run, task)?.1.record.shown;
        (shown.pauses > 0).then(|| shown.clone())
    }

    pub(super) fn paused_count(&self, run: RunId) -> u64 {
        let is_paused = |task: &&TaskId| {
            self.running_attempt(run, **task).is_some_and(|(_, attempt)| attempt.record.shown.pause.is_some())
        };
        self.queue[run].running().keys().filter(is_paused).count() as u64
    }

    /// Returns `None` unless the task's attempt is paused.
    pub fn explain_pause(&self, now: Time, run: RunId, task: TaskId) -> Option<PauseExplanation> {
        let (node, own) = self.running_attempt(run, task)?;
        let pause = own.record.shown.pause?;
        let others = node.attempts.values().filter(|other| other.record.id != own.record.id);
        let mut holders: Vec<Holder> = others.map(|other| self.holder(now, node, other)).collect();
        holders.sort_by_key(|holder| Reverse(holder.used_bytes));
        let with_end = holders.iter().filter(|holder| holder.expected_end.is_some());
        let first_to_end = with_end.min_by_key(|holder| holder.expected_end).cloned();
        let holder_count = holders.len() as u64;
        holders.truncate(MOST_HOLDERS);
        Some(PauseExplanation {
            since: pause.since,
            wants_bytes: pause.wants_bytes,
            used_bytes: own.used,
            holders,
            holder_count,
            first_to_end,
            is_protected: self.runs[run].is_protected(task),
        })
    }

    fn holder(&self, now: Time, node: &Node, attempt: &NodeAttempt) -> Holder {
        let (record, claim) = (&attempt.record, node.claim_of(attempt));
        let (run, is_paused) = (&self.runs[record.id.run], record.shown.pause.is_some());
        Holder {
            run: run.id(),
            owner: run.record().owner.clone(),
            task: run.workflow.task(record.id.task).name().into(),
            used_bytes: attempt.used,
            reserved_bytes: if record.shares_cap() {
                record.shown.reserved_bytes
            } else {
                claim.guaranteed()
            },
            is_paused,
            expected_end: record.expected.filter(|_| !is_paused).map(|_| claim.expected_end(now)),
        }
    }
}
