//! Runs the real scheduler in simulated time, on nodes where every task succeeds.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::NodeSpec;
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{AttemptResult, Offer, Report, Stamp};
use highwater_common::units::Time;
use uuid::Uuid;

use super::Question;
use crate::planning::millis;
use crate::records::{AttemptRecord, Record, RunRecord};
use crate::sizing::UNKNOWN_DURATION;
use crate::{Config, RunSource, Scheduler};

pub const RUN: RunId = RunId(Uuid::nil());

pub struct Simulation {
    pub scheduler: Scheduler,
    pub now: Time,
    /// Those that have started, with their ends, but for any that had to make way.
    pub attempts: BTreeMap<AttemptId, (AttemptRecord, Time)>,
    pub notices: Vec<String>,
    ends: BTreeMap<Time, Vec<AttemptId>>,
}

fn first_report(node: &NodeSpec) -> Report {
    let (memory, cpus, resources) = (node.memory_bytes, node.cpus, node.resources.clone());
    Report {
        revision: highwater_common::link::REVISION,
        node: node.name.clone(),
        agent: Uuid::nil(),
        launcher: Uuid::nil(),
        stamp: Stamp { epoch: 1, sequence: 1 },
        allocation: None,
        offer: Offer {
            memory,
            outside: Default::default(),
            cpus,
            resources,
            enforcement: Enforcement::CgroupV2,
            notice: None,
        },
        running: Vec::new(),
        ended: Vec::new(),
        epoch: None,
        probed: Vec::new(),
        paused: false,
        leaving: false,
    }
}

/// Whole milliseconds, so that a plan's times add up exactly.
pub fn expected_length(attempt: &AttemptRecord) -> Duration {
    Duration::from_millis(millis(attempt.expected.unwrap_or(UNKNOWN_DURATION)))
}

impl Simulation {
    /// With the run submitted, and nothing started.
    pub fn new(question: Question) -> Self {
        let config = Config { epoch: 1, lease: Duration::MAX, oversubscribe: question.oversubscribe };
        let (mut scheduler, now) = (Scheduler { learns: false, ..Scheduler::new(config) }, Time::EPOCH);
        for node in question.nodes {
            // Every report is from the same agent, so none is refused.
            _ = scheduler.on_report(now, first_report(node));
            let pace = 1.0 / node.speed.unwrap_or(1.0).clamp(0.001, 1000.0);
            scheduler
                .cluster
                .find(&node.name)
                .into_iter()
                .for_each(|index| scheduler.cluster.set_pace(index, pace));
        }
        question.load.iter().cloned().for_each(|booking| scheduler.restore_booking(booking));
        let record = RunRecord::new(RUN, &question.workflow, question.owner, now);
        let record = RunRecord { policy: question.policy, bounds: question.bounds, deadline: None, ..record };
        let source = RunSource::new(record, question.workflow);
        scheduler.on_run(
            RunSource { history: question.history, input_sizes: Some(question.input_sizes), ..source }
                .prepare(),
        );
        scheduler.settle(RUN);
        Self { scheduler, now, attempts: BTreeMap::new(), notices: Vec::new(), ends: BTreeMap::new() }
    }

    /// Starts what can start. `length` says how long each attempt takes.
    pub fn dispatch(&mut self, length: &mut dyn FnMut(&AttemptRecord) -> Duration) {
        self.scheduler.dispatch(self.now);
        let changes = self.scheduler.take_changes();
        changes.batch.into_iter().for_each(|batch| self.scheduler.on_stored(batch));
        for record in changes.records {
            match record {
                Record::Attempt(attempt) if attempt.shown.outcome.is_none() => {
                    let end = self.now + length(&attempt);
                    self.ends.entry(end).or_default().push(attempt.id);
                    self.attempts.insert(attempt.id, (*attempt, end));
                }
                Record::NoAttempt(attempt) => _ = self.attempts.remove(&attempt),
                Record::Run(run) => self.notices = run.notices,
                _ => {}
            }
        }
    }

    /// Goes on to the next end of an attempt or a booking. `false` if nothing more can happen.
    pub fn advance(&mut self) -> bool {
        let bookings = self.scheduler.bookings.values().flat_map(|it| [it.window.start, it.window.end]);
        let next = bookings.filter(|time| *time > self.now).chain(self.ends.keys().next().copied()).min();
        let Some(now) = next.filter(|_| self.scheduler.has_run(RUN)) else { return false };
        self.now = now;
        for attempt in self.ends.remove(&now).unwrap_or_default() {
            let node =
                self.attempts.get(&attempt).and_then(|(it, _)| self.scheduler.cluster.find(&it.shown.node));
            let result = || AttemptResult::unmeasured(Outcome::Succeeded, "");
            node.into_iter().for_each(|node| self.scheduler.on_result(now, node, attempt, result()));
        }
        if !self.scheduler.bookings.is_empty() {
            self.scheduler.turn_calendar(now);
        }
        true
    }
}
