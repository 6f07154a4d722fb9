//! Records failures and losses against nodes, and takes sick nodes out of service.
//!
//! A failure alone does not show whether the task or the node is at fault, so several in a row only back the node
//! off. A failure counts towards a quarantine once the same task has succeeded on a node that was not failing too.

use std::time::Duration;

use highwater_common::api::{Condition, Sign, Symptom};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::wording::counted;

use super::node::RecentFailures;
use super::state::Timer;
use super::{Cluster, NodeIndex};
use crate::outbox::Outbox;
use crate::records::{Health, Record};

const FAILURES_FOR_BACK_OFF: usize = 3;
const MOST_FAILURES_KEPT: usize = 32;
/// Failures on two nodes that are this close together may have one cause, such as a service that is down.
const SAME_CAUSE: Duration = Duration::from_secs(60);
/// A probation ends when its task succeeds, or has run for this long.
const LONGEST_PROBATION: Duration = Duration::from_secs(60);
/// Memory pressure that comes and goes counts as one sign within this time.
const PRESSURE_INTERVAL: Duration = Duration::from_secs(600);

impl Cluster {
    /// Notes that a task has failed on a node. `failed_on` has the nodes of its earlier failures, and
    /// `has_other_nodes` says whether it could run anywhere else.
    pub fn note_failure(
        &mut self,
        now: Time,
        index: NodeIndex,
        task: (RunId, TaskId),
        failed_on: &[(NodeName, Time)],
        has_other_nodes: bool,
        outbox: &mut Outbox,
    ) {
        // A task that fails on several nodes is itself at fault.
        let known = failed_on.iter().filter_map(|(name, _)| self.find(name));
        let others: Vec<NodeIndex> = known.filter(|other| *other != index).collect();
        for other in &others {
            self.update(*other, |node| node.failures.tasks.retain(|failed| *failed != task));
        }
        let counts = has_other_nodes && others.is_empty() && !self[index].failures.tasks.contains(&task);
        self.update(index, |node| {
            node.failures.last_at = Some(now);
            if counts {
                node.failures.tasks.truncate(MOST_FAILURES_KEPT - 1);
                node.failures.tasks.insert(0, task);
            }
        });
        let (in_a_row, health) = (self[index].failures.tasks.len(), &self[index].record.health);
        let is_too_many = in_a_row >= FAILURES_FOR_BACK_OFF || health.condition == Condition::OnProbation;
        if counts && is_too_many && !health.is_withdrawn() && self.can_spare(index) {
            self.change_health(index, outbox, |health| health.back_off(now));
        }
    }

    /// A task has succeeded on the node `index`. If it had failed on exactly one other node, that one was at fault.
    pub fn blame_earlier_failure(
        &mut self,
        now: Time,
        index: NodeIndex,
        (task, name): ((RunId, TaskId), &str),
        failed_on: &[(NodeName, Time)],
        outbox: &mut Outbox,
    ) {
        let [(suspect, failed_at)] = failed_on else { return };
        let Some(suspect) = self.find(suspect).filter(|suspect| *suspect != index) else { return };
        let was_failing_too = self[index].failures.last_at.is_some_and(|own| own + SAME_CAUSE >= *failed_at);
        if !was_failing_too {
            let detail = format!("{name} failed here, and then succeeded on {}", self[index].name());
            let is_consecutive = self[suspect].failures.tasks.contains(&task);
            self.add_sign(
                suspect,
                Sign { at: now, symptom: Symptom::Failure, detail },
                is_consecutive,
                outbox,
            );
        }
    }

    /// Notes a task that succeeded in good time, which ends a back-off or a probation.
    pub fn note_success(&mut self, index: NodeIndex, outbox: &mut Outbox) {
        self.forget_failures(index);
        let health = &self[index].record.health;
        if !health.is_clear() && health.condition != Condition::Quarantined {
            self.change_health(index, outbox, Health::clear);
        }
    }

    /// Notes a task that succeeded, but took far longer than tasks of its kind do on other nodes.
    pub fn note_slow_success(&mut self, now: Time, index: NodeIndex, detail: String, outbox: &mut Outbox) {
        self.forget_failures(index);
        self.add_sign(index, Sign { at: now, symptom: Symptom::Slowness, detail }, true, outbox);
    }

    /// Call this while the node still has its attempts. A loss that harms no task only adds to the node's risk.
    pub fn note_loss(&mut self, now: Time, index: NodeIndex, how: &str, outbox: &mut Outbox) {
        let attempts = self[index].attempts.len();
        let detail =
            if attempts == 0 { how.into() } else { format!("{how}, with {}", counted(attempts, "task")) };
        self.add_sign(index, Sign { at: now, symptom: Symptom::Loss, detail }, attempts > 0, outbox);
    }

    /// Call this after each report of the node.
    pub fn check_health(&mut self, now: Time, index: NodeIndex, outbox: &mut Outbox) {
        let record = &self[index].record;
        let is_recent_pressure =
            |sign: &Sign| sign.symptom == Symptom::Pressure && now - sign.at < PRESSURE_INTERVAL;
        if record.offer.outside.is_under_pressure && !record.health.signs.iter().any(is_recent_pressure) {
            let detail = "stalled for want of memory".into();
            // The node already offers less memory, so this is no reason for a quarantine.
            self.add_sign(index, Sign { at: now, symptom: Symptom::Pressure, detail }, false, outbox);
        }
        if self[index].probation_task_start().is_some_and(|start| now - start >= LONGEST_PROBATION) {
            self.change_health(index, outbox, |health| health.condition = Condition::Sound);
        }
    }

    pub(super) fn start_probation(&mut self, now: Time, index: NodeIndex, outbox: &mut Outbox) {
        let node = &self[index];
        let is_forgotten = self.find(node.name()) != Some(index);
        if !is_forgotten && node.record.health.is_withdrawn() && node.record.health.until <= now {
            self.change_health(index, outbox, Health::begin_probation);
        }
    }

    pub(super) fn clear_health(&mut self, index: NodeIndex, outbox: &mut Outbox) {
        self.update(index, |node| node.failures = RecentFailures::default());
        self.change_health(index, outbox, Health::clear);
    }

    /// Sets the timer for the end of the node's back-off or quarantine, and notes whether it has any risk.
    pub(super) fn watch_health(&mut self, index: NodeIndex) {
        let health = &self[index].record.health;
        let (is_withdrawn, until, is_clean) = (health.is_withdrawn(), health.until, health.risk.is_clean());
        if is_withdrawn {
            self.timers.set(until, Timer::ProbationStarts(index));
        }
        self.has_risky_nodes |= !is_clean;
    }

    fn forget_failures(&mut self, index: NodeIndex) {
        if !self[index].failures.tasks.is_empty() {
            self.update(index, |node| node.failures.tasks.clear());
        }
    }

    fn add_sign(&mut self, index: NodeIndex, sign: Sign, is_consecutive: bool, outbox: &mut Outbox) {
        let (now, can_spare) = (sign.at, self.can_spare(index));
        self.change_health(index, outbox, |health| {
            health.note(sign, is_consecutive);
            if is_consecutive && health.is_due_for_quarantine() && can_spare {
                health.quarantine(now);
            }
        });
    }

    /// If more than half of the nodes seem sick, the fault is likelier to lie in the tasks or in the network.
    fn can_spare(&self, index: NodeIndex) -> bool {
        let others = self.present().filter(|(other, node)| *other != index && !node.record.draining);
        let (sick, sound): (Vec<_>, Vec<_>) = others.partition(|(_, node)| node.record.health.is_withdrawn());
        sick.len() < sound.len()
    }

    fn change_health(&mut self, index: NodeIndex, outbox: &mut Outbox, change: impl FnOnce(&mut Health)) {
        let mut health = self[index].record.health.clone();
        change(&mut health);
        if health.is_withdrawn() == self[index].record.health.is_withdrawn() {
            self.update(index, |node| node.record.health = health);
            outbox.store(Record::Node(Box::new(self[index].record.clone())));
        } else {
            self.reshape(index, outbox, |node| node.record.health = health);
        }
        self.watch_health(index);
    }
}
