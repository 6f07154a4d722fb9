//! What the API knows of each agent from its reports: whether it understands requests about run folders, and when
//! those folders are next to be swept.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_common::link::{FOLDERS_REVISION, REVISION, Report};
use highwater_common::units::Time;

/// An agent that is running reports far more often than this.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

struct Agent {
    /// Counts the agent's starts.
    epoch: u32,
    revision: u32,
    first_heard_at: Time,
    last_heard_at: Time,
    is_heard_since_sweep: bool,
    next_sweep: Time,
}

impl Agent {
    fn is_silent(&self, now: Time) -> bool {
        now - self.last_heard_at >= LONGEST_SILENCE
    }
}

#[derive(Default)]
pub struct Roster(Mutex<HashMap<NodeName, Agent>>);

impl Roster {
    fn agents(&self) -> MutexGuard<'_, HashMap<NodeName, Agent>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An agent that has restarted, or has been silent, counts as new, and so is swept at once.
    pub fn on_report(&self, report: &Report, now: Time) {
        let (epoch, revision) = (report.stamp.epoch, report.revision);
        let mut agents = self.agents();
        let known = agents.get(&report.node).filter(|agent| agent.epoch == epoch && !agent.is_silent(now));
        let (first_heard_at, next_sweep) =
            known.map_or((now, now), |agent| (agent.first_heard_at, agent.next_sweep));
        let agent = Agent {
            epoch,
            revision,
            first_heard_at,
            last_heard_at: now,
            is_heard_since_sweep: true,
            next_sweep,
        };
        agents.insert(report.node.clone(), agent);
    }

    /// Returns `None` if the node has not reported lately.
    pub fn serves_folders(&self, node: &NodeName) -> Option<bool> {
        self.agents().get(node).map(|agent| agent.revision >= FOLDERS_REVISION)
    }

    /// Whether the node understands all that this coordinator may ask.
    pub fn is_up_to_date(&self, node: &NodeName) -> bool {
        self.agents().get(node).is_some_and(|agent| agent.revision >= REVISION)
    }

    /// Returns the nodes to sweep now, each with the time since which it has been reporting.
    pub fn take_due(&self, now: Time, interval: Duration) -> Vec<(NodeName, Time)> {
        let mut agents = self.agents();
        agents.retain(|_, agent| !agent.is_silent(now));
        let mut due = Vec::new();
        for (node, agent) in agents.iter_mut() {
            if agent.is_heard_since_sweep && agent.next_sweep <= now && agent.revision >= FOLDERS_REVISION {
                agent.is_heard_since_sweep = false;
                agent.next_sweep = now + interval;
                due.push((node.clone(), agent.first_heard_at));
            }
        }
        due
    }

    /// Has a node that was down swept as soon as it reports again.
    pub fn sweep_when_heard(&self, node: &NodeName) {
        if let Some(agent) = self.agents().get_mut(node) {
            agent.next_sweep = Time::EPOCH;
        }
    }
}
