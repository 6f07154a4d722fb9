//! Holds results and losses against nodes, and takes sick ones out of service.
//!
//! A failure alone says nothing of whose fault it is, so a row of them only backs a node off. It counts towards a
//! quarantine once the same task has succeeded on a node that was not failing too.

mod risk;
mod state;

use std::time::Duration;

use highwater_common::api::{Condition, NodeHealth, Sign, Symptom};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::link::AttemptResult;
use highwater_common::units::{Time, duration};

pub use self::risk::Risk;
pub use self::state::Health;
use crate::cluster::NodeIndex;
use crate::node::Node;
use crate::records::{AttemptRecord, Record};
use crate::{Scheduler, Timer};

const FAILURES_FOR_BACK_OFF: usize = 3;
/// Of a node's row of failures, and of the nodes that a task has failed on.
const MOST_REMEMBERED: usize = 32;
/// Failures on two nodes that are this close together may have one cause, such as a service that is down.
const SAME_CAUSE: Duration = Duration::from_secs(60);
/// An attempt is slow at so many times what was expected of it on its node, if that is this much more.
const SLOW: (u32, Duration) = (3, Duration::from_secs(10));
/// A probation also ends when its task has lasted this long.
const LONG_ENOUGH: Duration = Duration::from_secs(60);
/// Pressure that comes and goes is one sign in this time.
const PRESSURE_SPELL: Duration = Duration::from_secs(600);

/// What is known of a node's latest results, and is not worth storing.
#[derive(Debug, Default)]
pub struct Form {
    /// The tasks that have failed there, and nowhere else, since the last that succeeded.
    row: Vec<(RunId, TaskId)>,
    failed_at: Option<Time>,
}

impl Node {
    /// Whether it has the one task that its probation allows.
    pub fn is_being_tried(&self) -> bool {
        self.trial_start().is_some()
    }

    fn trial_start(&self) -> Option<Time> {
        let health = Some(&self.record.health).filter(|health| health.condition == Condition::OnProbation)?;
        self.attempts
            .values()
            .map(|placed| placed.record.shown.started_at)
            .find(|start| *start >= health.until)
    }

    pub fn health(&self, now: Time) -> NodeHealth {
        let health = &self.record.health;
        NodeHealth {
            condition: health.condition,
            until: health.is_withdrawn().then_some(health.until),
            risk: health.risk.score(now),
            failures_in_a_row: u32::try_from(self.form.row.len()).unwrap_or(u32::MAX),
            alarms: health.alarms(),
            evidence: health.signs.clone(),
        }
    }
}

impl Scheduler {
    pub(crate) fn weigh_result(&mut self, index: NodeIndex, record: &AttemptRecord, result: &AttemptResult) {
        match result.outcome {
            _ if !self.learns => {}
            Outcome::Succeeded => {
                self.blame_others(index, record.id);
                self.weigh_success(index, record, result.duration);
            }
            Outcome::Failed | Outcome::TimedOut => self.weigh_failure(index, record.id),
            _ if result.is_node_trouble() => self.weigh_failure(index, record.id),
            _ => {}
        }
    }

    fn weigh_failure(&mut self, index: NodeIndex, AttemptId { run: id, task, .. }: AttemptId) {
        let (now, name) = (self.now, self.cluster[index].name().clone());
        let Some(run) = self.runs.get_mut(&id) else { return };
        let has_choice = run.lane(task).reach.nodes.iter().any(|node| *node != index);
        let failed_on = &mut run.record_mut(task).setbacks_mut().failed_on;
        failed_on.retain(|(node, _)| *node != name);
        let others: Vec<NodeIndex> =
            failed_on.iter().filter_map(|(node, _)| self.cluster.find(node)).collect();
        failed_on.truncate(MOST_REMEMBERED - 1);
        failed_on.insert(0, (name, now));
        for other in &others {
            self.cluster.update(*other, |node| node.form.row.retain(|failed| *failed != (id, task)));
        }
        let row = self.cluster.update(index, |Node { form, .. }| {
            form.failed_at = Some(now);
            if has_choice && others.is_empty() && !form.row.contains(&(id, task)) {
                form.row.truncate(MOST_REMEMBERED - 1);
                form.row.insert(0, (id, task));
                return form.row.len();
            }
            0
        });
        let health = &self.cluster[index].record.health;
        let is_due = row >= FAILURES_FOR_BACK_OFF || (row > 0 && health.condition == Condition::OnProbation);
        if is_due && !health.is_withdrawn() && self.can_spare(index) {
            self.change_health(index, |health| health.back_off(now));
        }
    }

    /// A task has succeeded, so a node on which it alone failed was at fault.
    fn blame_others(&mut self, index: NodeIndex, AttemptId { run: id, task, .. }: AttemptId) {
        let Some(run) = self.runs.get(&id) else { return };
        let [(suspect, failed_at)] = &run.task(task).record.setbacks().failed_on[..] else { return };
        let witness = &self.cluster[index];
        let was_failing_too = witness.form.failed_at.is_some_and(|own| own + SAME_CAUSE >= *failed_at);
        if let Some(suspect) = self.cluster.find(suspect).filter(|it| *it != index && !was_failing_too) {
            let name = run.workflow.task(task).name();
            let detail = format!("{name} failed here, and then succeeded on {}", witness.name());
            let is_in_row = self.cluster[suspect].form.row.contains(&(id, task));
            self.hold_against(suspect, Symptom::Failure, detail, is_in_row);
        }
    }

    fn weigh_success(&mut self, index: NodeIndex, record: &AttemptRecord, took: Duration) {
        let Some(run) = self.runs.get_mut(&record.id.run) else { return };
        let task = record.id.task;
        let overdue =
            record.expected.filter(|it| took > it.saturating_mul(SLOW.0).max(it.saturating_add(SLOW.1)));
        let on_time_at = std::mem::replace(run.last_on_time(task), overdue.is_none().then_some(index));
        if let Some((expected, _)) = overdue.zip(on_time_at.filter(|other| *other != index)) {
            let (name, [took, expected]) =
                (run.workflow.task(task).name(), [took, expected].map(duration::human));
            let detail =
                format!("{name} took {took} in place of {expected}, though its kind is on time elsewhere");
            self.cluster.update(index, |node| node.form.row.clear());
            return self.hold_against(index, Symptom::Slowness, detail, true);
        }
        let Node { record: node, form, .. } = &self.cluster[index];
        let (is_clear, is_quarantined) =
            (node.health.is_clear(), node.health.condition == Condition::Quarantined);
        if !form.row.is_empty() {
            self.cluster.update(index, |node| node.form.row.clear());
        }
        if !is_clear && !is_quarantined {
            self.change_health(index, Health::clear);
        }
    }

    /// Call it before its attempts are taken off its books. A loss that harms no task only adds to its risk.
    pub(crate) fn weigh_loss(&mut self, index: NodeIndex, how: &str) {
        let attempts = self.cluster[index].attempts.len();
        let detail = match attempts {
            0 => how.into(),
            1 => format!("{how}, with 1 task"),
            _ => format!("{how}, with {attempts} tasks"),
        };
        self.hold_against(index, Symptom::Loss, detail, attempts > 0);
    }

    /// With each report of a node.
    pub(crate) fn look_at_health(&mut self, index: NodeIndex) {
        let node = &self.cluster[index];
        let is_same_spell =
            |sign: &Sign| sign.symptom == Symptom::Pressure && self.now - sign.at < PRESSURE_SPELL;
        if node.record.offer.outside.is_under_pressure && !node.record.health.signs.iter().any(is_same_spell)
        {
            // It offers less already, so this is no reason for a quarantine.
            self.hold_against(index, Symptom::Pressure, "stalled for want of memory".into(), false);
        }
        if self.cluster[index].trial_start().is_some_and(|start| self.now - start >= LONG_ENOUGH) {
            self.change_health(index, |health| health.condition = Condition::Sound);
        }
    }

    /// A back-off or a quarantine may be over.
    pub(crate) fn end_term(&mut self, index: NodeIndex) {
        let health = &self.cluster[index].record.health;
        if health.is_withdrawn() && health.until <= self.now {
            self.change_health(index, Health::begin_probation);
        }
    }

    pub(crate) fn pardon(&mut self, index: NodeIndex) {
        self.cluster.update(index, |node| node.form = Form::default());
        self.change_health(index, Health::clear);
    }

    fn hold_against(&mut self, index: NodeIndex, symptom: Symptom, detail: String, is_in_row: bool) {
        let (now, can_spare) = (self.now, self.can_spare(index));
        self.change_health(index, |health| {
            health.note(Sign { at: now, symptom, detail }, is_in_row);
            if is_in_row && health.is_due_for_quarantine() && can_spare {
                health.quarantine(now);
            }
        });
    }

    /// What seems to ail more than half of the nodes is likelier to be in the tasks or in the network.
    fn can_spare(&self, index: NodeIndex) -> bool {
        let others = self.cluster.present().filter(|(other, node)| *other != index && !node.record.draining);
        let (sick, sound): (Vec<_>, Vec<_>) = others.partition(|(_, node)| node.record.health.is_withdrawn());
        sick.len() < sound.len()
    }

    fn change_health(&mut self, index: NodeIndex, change: impl FnOnce(&mut Health)) {
        let was_withdrawn = self.cluster[index].record.health.is_withdrawn();
        self.cluster.update(index, |node| change(&mut node.record.health));
        self.watch_health(index);
        if was_withdrawn == self.cluster[index].record.health.is_withdrawn() {
            self.changes.records.push(Record::Node(Box::new(self.cluster[index].record.clone())));
            self.cluster.freed.insert(index);
        } else {
            self.on_reshaped(index);
        }
    }

    pub(crate) fn watch_health(&mut self, index: NodeIndex) {
        let health = &self.cluster[index].record.health;
        self.timers.extend(health.is_withdrawn().then_some((health.until, Timer::Term(index))));
        self.cluster.has_risks |= !self.cluster[index].record.health.risk.is_clean();
    }
}
