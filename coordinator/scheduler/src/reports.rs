//! What agents report: results, usage, growth, stale copies, and attempts from before a restart.

use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::curve::Point;
use highwater_common::ids::AttemptId;
use highwater_common::link::{Cap, End, LEARNED_FLOOR, REVISION, Report, Usage};
use highwater_common::units::{Bytes, Time};

use crate::amount::Amount;
use crate::attempts::new_record;
use crate::cluster::NodeIndex;
use crate::forecast::Passage;
use crate::node::{Delivery, Placed};
use crate::run::Phase;
use crate::{NameTaken, Scheduler};

const OUTDATED: &str = "This node gets no new task, as it runs an older Highwater. Upgrade and reload its agent. \
                        It takes work again once its running tasks have ended.";

impl Scheduler {
    /// A node's first report after a restart must have all its unacknowledged results.
    pub fn on_report(&mut self, now: Time, mut report: Report) -> Result<(), NameTaken> {
        self.now = now;
        if report.revision < REVISION {
            (report.paused, report.offer.notice) = (true, Some(OUTDATED.into()));
        }
        let index = self.identify(&report)?;
        let is_latest = report.stamp > self.cluster[index].stamp;
        let launcher_changed = report.launcher != self.cluster[index].record.launcher;
        // Once a node has been given up, its tasks' parents may have run again, and its attempts are stale.
        let adopts = self.cluster[index].state == NodeState::Awaited;
        if is_latest && launcher_changed && !self.cluster[index].attempts.is_empty() {
            self.weigh_loss(index, "was restarted");
        }
        if is_latest && launcher_changed && adopts {
            self.warn_of_unrecorded_starts(index);
        }
        if is_latest {
            self.renew(now, index, &report);
        }
        let mut declined = Vec::new();
        // In the order of their starts, which puts each after the results that it started on.
        report.ended.sort_by_key(|ended| (ended.attempt.epoch, ended.attempt.serial));
        for ended in std::mem::take(&mut report.ended) {
            match ended.end {
                End::Declined => declined.extend(self.on_declined(index, ended.attempt, Some(index))),
                End::Ran(result) => {
                    if adopts {
                        self.adopt(now, index, ended.attempt, result.reserved, result.duration);
                    }
                    self.on_result(now, index, ended.attempt, *result);
                }
            }
        }
        self.on_probed(index, std::mem::take(&mut report.probed));
        if !is_latest {
            return Ok(());
        }
        if launcher_changed {
            let survivors: Vec<AttemptId> = report.running.iter().map(|usage| usage.attempt).collect();
            self.lose_attempts(now, index, &survivors, "its node's agent was restarted without it");
            self.lose_scratch(index);
        }
        for usage in report.running.iter().filter(|_| adopts) {
            self.adopt(now, index, usage.attempt, usage.reserved, usage.age);
        }
        if self.cluster.update(index, |node| std::mem::take(&mut node.paused)) {
            self.cluster.freed.insert(index);
        }
        self.note_usage(index, &report.running);
        let paused = declined.iter().any(|amount| amount.fits_in(self.cluster[index].pool.free()));
        self.cluster.update(index, |node| node.paused |= paused || report.paused);
        self.look_at_health(index);
        self.evacuate(index);
        if report.leaving {
            // A last report is whole, so what was ordered and is not in it never started.
            let unheard =
                self.cluster[index].attempts.iter().filter(|(_, it)| it.delivery == Delivery::Unconfirmed);
            for attempt in unheard.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.on_declined(index, attempt, None);
            }
            self.take_down(now, index, "its node's agent was stopped");
        }
        Ok(())
    }

    fn note_usage(&mut self, index: NodeIndex, running: &[Usage]) {
        let is_stale = |usage: &&Usage| !self.cluster[index].attempts.contains_key(&usage.attempt);
        let stale = running.iter().filter(is_stale).map(|usage| usage.reserved.max(LEARNED_FLOOR)).sum();
        let was_stale = self.cluster[index].stale;
        if stale > was_stale {
            self.changes.woken.insert(self.cluster[index].name().clone());
        } else if stale < was_stale {
            self.cluster.freed.insert(index);
        }
        self.cluster.update(index, |node| {
            node.pool.give_back(&Amount::memory(was_stale));
            node.pool.take(&Amount::memory(stale));
            node.stale = stale;
            for usage in running {
                let Some(placed) = node.attempts.get_mut(&usage.attempt) else { continue };
                let Usage { used, reserved, cap, heap, age, .. } = *usage;
                if let Some(run) = self.runs.get_mut(&usage.attempt.run) {
                    run.used = run.used - std::mem::replace(&mut placed.used, used) + used;
                }
                if used > Bytes::ZERO {
                    placed.record.curve.add(age, Point { used, reserved, cap, heap });
                }
                if placed.delivery == Delivery::Unconfirmed {
                    placed.delivery = Delivery::Confirmed;
                }
            }
        });
        for usage in running {
            self.follow_growth(index, usage);
            let run = self.runs.get_mut(&usage.attempt.run).filter(|run| !run.trials.is_empty());
            let is_booked = self.cluster[index].attempts.contains_key(&usage.attempt);
            if let Some(trial) = run.filter(|_| is_booked).and_then(|run| run.trial_mut(usage.attempt.task)) {
                trial.seen = trial.seen.max(usage.used);
            }
        }
    }

    /// Claims what a learned attempt has grown into.
    fn follow_growth(&mut self, index: NodeIndex, usage: &Usage) {
        let (node, id) = (&self.cluster[index], usage.attempt);
        let (Some(placed), Some(run)) = (node.attempts.get(&id), self.runs.get_mut(&id.run)) else { return };
        let (claim, grown) = (placed.claim, usage.reserved - node.claims[&placed.claim].amount.memory);
        if grown == Bytes::ZERO || !matches!(placed.record.cap, Cap::Learned { .. }) {
            return;
        }
        // What is not free yet has gone to a start that the agent will decline, and is claimed then. An
        // agent knows nothing of the run's other nodes, so growth alone can take a run past its bound.
        let is_on_its_way =
            |other: &Placed| other.record.id.run == id.run && other.delivery == Delivery::Unconfirmed;
        let in_run =
            if node.attempts.values().any(is_on_its_way) { run.pool.free().memory } else { Bytes::MAX };
        let growth = Amount::memory(grown.min(in_run).min(node.pool.free().memory));
        run.pool.take(&growth);
        self.cluster.update(index, |node| {
            node.paused |= growth.memory < grown;
            node.pool.take(&growth);
            node.claims.entry(claim).and_modify(|claim| claim.amount.add(&growth));
        });
    }

    /// Takes on an attempt that an earlier coordinator started, but did not get to store.
    fn adopt(&mut self, now: Time, index: NodeIndex, id: AttemptId, reserved: Bytes, age: Duration) {
        let Some(run) = self.runs.get_mut(&id.run).filter(|_| id.epoch < self.config.epoch) else { return };
        let Some(task) = run.tasks.get(id.task.index()) else { return };
        if id.number <= task.record.attempts
            || !run.lane(id.task).constraint.tie.allows(self.cluster[index].name())
            || matches!(task.phase, Phase::Waiting | Phase::Running | Phase::Joining | Phase::Ended)
        {
            return;
        }
        run.see(&self.cluster, self.config.oversubscribe);
        let Some(mut need) = run.work_out_need(id.task, &mut self.predictor) else { return };
        if need.cap != Cap::Fixed {
            (need.reservation, need.amount.memory) = (reserved, reserved.max(LEARNED_FLOOR));
        }
        let record = new_record(id, run, &self.cluster[index], need, now - age);
        self.begin_attempt(index, record, Delivery::Confirmed, Passage::Beside);
    }
}
