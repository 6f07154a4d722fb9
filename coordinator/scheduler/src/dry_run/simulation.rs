//! Drives the scheduler in simulated time, on nodes where every task succeeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_common::api::NodeSpec;
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::content::Placed;
use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{AttemptResult, FetchId, Fetched, Offer, REVISION, Report, Stamp};
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

use super::DryRun;
use super::files::{self, FileSizes};
use crate::kinds::UNKNOWN_DURATION;
use crate::records::{AttemptRecord, Record, RunRecord};
use crate::replan::{Effort, PlannerInput, Purpose, Review, Reviewed, millis, pending_in_order};
use crate::run::RunSource;
use crate::scheduler::Scheduler;

pub const RUN: RunId = RunId(Uuid::nil());

pub struct SimulatedAttempt {
    pub record: AttemptRecord,
    pub end: Time,
}

pub struct Simulation {
    pub scheduler: Scheduler,
    pub now: Time,
    /// The attempts that have started, except those that were taken back for a booking.
    pub attempts: BTreeMap<AttemptId, SimulatedAttempt>,
    pub notices: Vec<String>,
    ends: BTreeMap<Time, Vec<AttemptId>>,
    /// The times at which others' load begins or ends.
    load_changes: BTreeSet<Time>,
    travelling_files: Option<FileSizes>,
    expected_sizes: files::ExpectedSizes,
    moved_bytes: Bytes,
}

fn first_report(node: &NodeSpec) -> Report {
    Report {
        revision: REVISION,
        node: node.name.clone(),
        agent: Uuid::nil(),
        launcher: Uuid::nil(),
        stamp: Stamp { epoch: 1, sequence: 1 },
        allocation: None,
        offer: Offer {
            memory: node.memory_bytes,
            outside: Default::default(),
            cpus: node.cpus,
            resources: node.resources.clone(),
            // Such a node is never overbooked, so a plan holds even if all tasks are at their peaks throughout.
            enforcement: Enforcement::Watchdog,
            notice: None,
        },
        running: Vec::new(),
        ended: Vec::new(),
        epoch: None,
        probed: Vec::new(),
        paused: false,
        leaving: false,
        data: Default::default(),
    }
}

/// The length is in whole milliseconds, so that a plan's times add up exactly.
pub fn expected_length(attempt: &AttemptRecord) -> Duration {
    Duration::from_millis(millis(attempt.expected.unwrap_or(UNKNOWN_DURATION)))
}

impl Simulation {
    /// The run is submitted, but nothing has started.
    pub fn new(request: DryRun) -> Self {
        let (mut scheduler, now) = (Scheduler::for_dry_run(request.oversubscribe), Time::EPOCH);
        for node in request.nodes {
            // Every report is from the same agent, so none is refused.
            _ = scheduler.on_report(now, first_report(node));
            if let Some(index) = scheduler.cluster.find(&node.name) {
                scheduler.cluster.set_pace(index, 1.0 / node.speed.unwrap_or(1.0).clamp(0.001, 1000.0));
                if let Some(bandwidth) = node.bandwidth_bytes_per_s {
                    scheduler.cluster.set_bandwidth(index, bandwidth.max(Bytes::kib(1)));
                }
            }
        }
        for booking in request.load {
            scheduler.restore_booking(booking.clone());
        }
        let load_changes = request.load.iter().flat_map(|booking| [booking.window.start, booking.window.end]);
        let record = RunRecord::new(RUN, &request.workflow, request.owner, now);
        let record = RunRecord { policy: request.policy, bounds: request.bounds, deadline: None, ..record };
        let record = RunRecord { hashes_outputs: request.travelling_files.is_some(), ..record };
        let uploads = request.travelling_files.as_ref().map(|sizes| files::uploads(&request.workflow, sizes));
        let source =
            RunSource { uploads: uploads.unwrap_or_default(), ..RunSource::new(record, request.workflow) };
        let source = RunSource { history: request.history, input_sizes: Some(request.input_sizes), ..source };
        scheduler.on_run(source.prepare());
        scheduler.refresh(RUN);
        let (attempts, notices, ends) = Default::default();
        Self {
            scheduler,
            now,
            attempts,
            notices,
            ends,
            load_changes: load_changes.collect(),
            travelling_files: request.travelling_files,
            expected_sizes: Default::default(),
            moved_bytes: Bytes::ZERO,
        }
    }

    /// Returns what the nodes have fetched, or `None` if they share a folder.
    pub fn moved_bytes(&self) -> Option<Bytes> {
        self.travelling_files.is_some().then_some(self.moved_bytes)
    }

    /// Returns a length that no schedule can beat. Call it before anything has started.
    pub fn lower_bound(&mut self) -> Duration {
        let Scheduler { runs, queue, cluster, kinds, .. } = &mut self.scheduler;
        let (run, queue) = (&runs[RUN], &mut queue[RUN]);
        let pending = pending_in_order(run, queue);
        let input = PlannerInput::new(self.now, Purpose::LowerBound, &pending, run, queue, cluster, kinds);
        Duration::from_millis(highwater_planner::lower_bound(&input.problem))
    }

    /// Gives the run the best plan that a search can find. Returns `None` if the run is too large for that.
    pub fn search(&mut self) -> Option<Reviewed> {
        let Scheduler { runs, queue, cluster, kinds, .. } = &mut self.scheduler;
        let reviewed =
            Review::prepare(self.now, Effort::Most, &runs[RUN], &mut queue[RUN], cluster, kinds)?.run();
        self.scheduler.on_reviewed(self.now, &reviewed);
        Some(reviewed)
    }

    /// Starts what can start. `length` says how long each attempt takes.
    pub fn dispatch(&mut self, length: &dyn Fn(&AttemptRecord) -> Duration) {
        self.scheduler.dispatch(self.now);
        let changes = self.scheduler.take_changes();
        if let Some(batch) = changes.batch {
            self.scheduler.on_stored(batch);
        }
        for record in changes.records {
            match record {
                Record::Attempt(record) if record.shown.outcome.is_none() => {
                    let end = self.now + length(&record);
                    self.ends.entry(end).or_default().push(record.id);
                    self.attempts.insert(record.id, SimulatedAttempt { record: *record, end });
                }
                Record::NoAttempt(attempt) => _ = self.attempts.remove(&attempt),
                Record::Run(run) => self.notices = run.notices,
                _ => {}
            }
        }
    }

    /// Goes on to the next end of an attempt, or change in the load. Returns false if nothing more can happen.
    pub fn advance(&mut self) -> bool {
        let next_load_change = self.load_changes.range(self.now..).find(|time| **time > self.now);
        let next = next_load_change
            .into_iter()
            .chain(self.ends.keys().next())
            .copied()
            .chain(self.next_fetch_event())
            .min();
        let Some(now) = next.filter(|_| self.scheduler.view().has_run(RUN)) else { return false };
        self.now = now;
        self.scheduler.on_time(now);
        self.end_due_fetches();
        for id in self.ends.remove(&now).unwrap_or_default() {
            let Some(attempt) = self.attempts.get(&id) else { continue };
            if let Some(node) = self.scheduler.cluster.find(&attempt.record.shown.node) {
                let result = AttemptResult::unmeasured(Outcome::Succeeded, "");
                let published = self.files_of(id);
                self.scheduler.on_result(node, id, AttemptResult { published, ..result });
            }
        }
        true
    }

    fn files_of(&mut self, attempt: AttemptId) -> Vec<Placed> {
        let Some((sizes, run)) = self.travelling_files.as_ref().zip(self.scheduler.runs.get(RUN)) else {
            return Vec::new();
        };
        let paths = run.publishing(attempt.task).map(|publishing| publishing.outputs).unwrap_or_default();
        let guess = self.expected_sizes.of_outputs(run, attempt.task, sizes, &self.scheduler.kinds.predictor);
        files::outputs(run.workflow.task(attempt.task), paths, sizes, guess)
    }

    /// Returns when the next fetch ends, or a task's patience with the node that has its inputs does.
    fn next_fetch_event(&self) -> Option<Time> {
        let queue = self.scheduler.queue.get(RUN).filter(|queue| queue.fetching.is_in_use())?;
        let fetches = self.scheduler.cluster.all().flat_map(|(_, node)| node.fetches().values());
        fetches.map(|fetch| fetch.due).chain(queue.fetching.look_again_at).min()
    }

    fn end_due_fetches(&mut self) {
        if self.next_fetch_event().is_none_or(|due| due > self.now) {
            return;
        }
        let mut due = Vec::new();
        for (index, node) in self.scheduler.cluster.all() {
            let ended = node.fetches().iter().filter(|(_, fetch)| fetch.due <= self.now);
            due.extend(ended.map(|(serial, fetch)| (index, *serial, fetch.bytes)));
        }
        for (node, serial, bytes) in due {
            self.moved_bytes += bytes;
            let id = FetchId { epoch: self.scheduler.epoch(), serial };
            self.scheduler.on_fetched(
                node,
                &Fetched { id, transfers: Vec::new(), bad_copies: Vec::new(), failure: None },
            );
        }
    }
}
