//! The open probes of each node. A probe asks a node about a task's files, which the coordinator cannot see.

use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::Probed;
use highwater_common::units::Time;

use super::{Cluster, NodeIndex};
use crate::outbox::Outbox;

/// A node is sent at most this many of its probes at a time.
const MOST_SENT: usize = 512;
/// A probe that has had no answer for this long is sent again.
const RESEND_AFTER: Duration = Duration::from_secs(5);
/// How many nodes are compared, to find the one with the fewest open probes.
const NODE_CHOICES: usize = 8;

impl Cluster {
    /// Chooses which of these nodes is to look at some files. Returns `None` if none of them is up.
    pub fn choose_prober(&self, nodes: &[NodeIndex]) -> Option<NodeIndex> {
        let up = nodes.iter().copied().filter(|node| self[*node].state == NodeState::Up);
        up.take(NODE_CHOICES).min_by_key(|node| self[*node].probes.len())
    }

    pub fn add_probes(
        &mut self,
        index: NodeIndex,
        run: RunId,
        tasks: impl IntoIterator<Item = TaskId>,
        outbox: &mut Outbox,
    ) {
        self.update(index, |node| node.probes.extend(tasks.into_iter().map(|task| ((run, task), None))));
        outbox.wake(self[index].name());
    }

    /// Returns the probes to send to the node now, and forgets those for which `is_wanted` no longer holds.
    pub fn take_due_probes(
        &mut self,
        now: Time,
        index: NodeIndex,
        is_wanted: impl Fn(RunId, TaskId) -> bool,
    ) -> Vec<(RunId, TaskId)> {
        if self[index].probes.is_empty() {
            return Vec::new();
        }
        self.update(index, |node| {
            let (mut due, mut unwanted, mut open) = (Vec::new(), Vec::new(), 0);
            for (&(run, task), asked_at) in &mut node.probes {
                if !is_wanted(run, task) {
                    unwanted.push((run, task));
                    continue;
                }
                if asked_at.is_none_or(|asked_at| asked_at + RESEND_AFTER <= now) {
                    *asked_at = Some(now);
                    due.push((run, task));
                }
                open += 1;
                if open == MOST_SENT {
                    break;
                }
            }
            for probe in unwanted {
                node.probes.remove(&probe);
            }
            due
        })
    }

    /// Closes the probes that these answers are for, and returns only the answers to probes that were open.
    pub fn close_probes(
        &mut self,
        index: NodeIndex,
        mut answers: Vec<Probed>,
        outbox: &mut Outbox,
    ) -> Vec<Probed> {
        if answers.is_empty() {
            return answers;
        }
        self.update(index, |node| {
            answers.retain(|answer| node.probes.remove(&(answer.run, answer.task)).is_some());
        });
        if !self[index].probes.is_empty() {
            outbox.wake(self[index].name());
        }
        answers
    }

    /// Takes all probes away from a node that has gone down.
    pub fn take_all_probes(&mut self, index: NodeIndex) -> Vec<(RunId, TaskId)> {
        self.update(index, |node| std::mem::take(&mut node.probes)).into_keys().collect()
    }
}
