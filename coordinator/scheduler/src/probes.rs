//! Asks nodes about tasks' files, since the coordinator cannot see users' files.

use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::RunId;
use highwater_common::link::{Probe, Probed};
use highwater_common::units::Time;

use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::run::Phase;

/// The most questions that a node has open at a time.
const BATCH: usize = 512;
const PATIENCE: Duration = Duration::from_secs(5);

impl Scheduler {
    /// Gives each lane's open questions to a node that its tasks could run on, and so sees their files.
    pub(crate) fn assign_probes(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.probing > 0) else { return };
        for lane in run.lanes.iter_mut().filter(|lane| !lane.unprobed.is_empty()) {
            let up =
                lane.reach.nodes.iter().copied().filter(|node| self.cluster[*node].state == NodeState::Up);
            let Some(node) = up.take(8).min_by_key(|node| self.cluster[*node].probes.len()) else { continue };
            let tasks = std::mem::take(&mut lane.unprobed);
            self.cluster
                .update(node, |node| node.probes.extend(tasks.into_iter().map(|task| ((id, task), None))));
            self.changes.woken.insert(self.cluster[node].name().clone());
        }
    }

    pub(crate) fn probes_due(&mut self, now: Time, index: NodeIndex) -> Vec<Probe> {
        let runs = &self.runs;
        self.cluster.update(index, |node| {
            let (mut due, mut moot) = (Vec::new(), Vec::new());
            let mut open = 0;
            for (&(id, task), asked) in &mut node.probes {
                let Some(run) = runs.get(&id).filter(|run| run.task(task).phase == Phase::Probing) else {
                    moot.push((id, task));
                    continue;
                };
                if asked.is_none_or(|asked| asked + PATIENCE <= now) {
                    *asked = Some(now);
                    due.push(run.probe(now, task, index));
                }
                open += 1;
                if open == BATCH {
                    break;
                }
            }
            moot.iter().for_each(|key| _ = node.probes.remove(key));
            due
        })
    }

    pub(crate) fn on_probed(&mut self, node: NodeIndex, answers: Vec<Probed>) {
        let has_answers = !answers.is_empty();
        for answer in answers {
            let was_asked =
                self.cluster.update(node, |node| node.probes.remove(&(answer.run, answer.task)).is_some());
            if let Some(run) = self.runs.get_mut(&answer.run).filter(|_| was_asked) {
                self.touched.insert(answer.run);
                run.on_probed(answer);
            }
        }
        if has_answers && !self.cluster[node].probes.is_empty() {
            self.changes.woken.insert(self.cluster[node].name().clone());
        }
    }

    /// Takes back the questions of a node that has gone.
    pub(crate) fn recall_probes(&mut self, node: NodeIndex) {
        for (id, task) in self.cluster.update(node, |node| std::mem::take(&mut node.probes)).into_keys() {
            if let Some(run) = self.runs.get_mut(&id).filter(|run| run.task(task).phase == Phase::Probing) {
                run.admit(task);
                self.touched.insert(id);
            }
        }
    }
}
