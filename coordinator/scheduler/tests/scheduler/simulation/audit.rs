//! Holds what was ordered and stored against what the processes really did.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use highwater_common::api::{NodeSpec, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::content::Placed;
use highwater_common::ids::{AttemptId, NodeName, RunId};
use highwater_common::link::{AttemptResult, Cap, Launch, Orders, Report};
use highwater_common::units::{Bytes, Time};
use highwater_scheduler::records::{AttemptRecord, Record};

use super::faults::Weather;
use crate::checker::{check_end, check_start, has_remade};
use crate::disk::Disk;
use crate::folders::{self, Folders};

/// How often each thing of interest happened, so that a test cannot pass for want of trouble.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn assert_has(&self, things: &[&str]) {
        println!("{:?}", self.0);
        assert!(things.iter().all(|thing| self.0.contains_key(thing)) || self.0["seeds"] < 100);
    }
}

/// What a process really did.
struct Execution {
    start: Time,
    end: Option<(Time, Outcome)>,
}

pub struct Audit {
    pub disk: Disk,
    /// The disk, and what the coordinator has yet to commit.
    pub view: Disk,
    pub folders: Folders,
    nodes: Vec<NodeSpec>,
    weather: Weather,
    epoch: u32,
    /// The latest that this coordinator has taken from each node.
    reports: BTreeMap<NodeName, Report>,
    executions: BTreeMap<AttemptId, Execution>,
    acknowledged: BTreeMap<AttemptId, Outcome>,
    /// The runs that any coordinator has begun to stop.
    stopped: BTreeSet<RunId>,
    notes: Vec<&'static str>,
}

fn record_of(disk: &Disk, id: AttemptId) -> Option<&AttemptRecord> {
    disk.attempts.get(&(id.run, id.task, id.number)).filter(|record| record.id == id)
}

fn outcome_of(disk: &Disk, id: AttemptId) -> Option<Outcome> {
    record_of(disk, id)?.shown.outcome
}

/// No task gives way twice, and giving way neither fails a task nor counts as one of its failures or losses.
fn check_giving_way(disk: &Disk) {
    for (&(run, task), record) in &disk.tasks {
        let outcomes: Vec<Outcome> = disk.attempts_at(run, task).filter_map(|it| it.shown.outcome).collect();
        let count = |wanted: &[Outcome]| outcomes.iter().filter(|outcome| wanted.contains(outcome)).count();
        let what = format!("{run}/{} is {record:?} after {outcomes:?}", task.0);
        assert!(count(&[Outcome::GaveWay]) <= 1, "{what}");
        // A task with a home also fails if that node cannot run it.
        let is_failed_by_attempt = record.state == TaskState::Failed && record.home.is_none();
        assert!(!is_failed_by_attempt || outcomes.last() != Some(&Outcome::GaveWay), "{what}");
        assert!(record.failures as usize <= count(&[Outcome::Failed, Outcome::OutOfMemory]), "{what}");
        assert!(record.losses as usize <= count(&[Outcome::Lost, Outcome::Cancelled]), "{what}");
    }
}

impl Audit {
    pub fn new(nodes: Vec<NodeSpec>, weather: Weather) -> Self {
        let (disk, view, epoch, reports, executions, acknowledged, stopped) = Default::default();
        Self {
            disk,
            view,
            folders: Folders::default(),
            nodes,
            weather,
            epoch,
            reports,
            executions,
            acknowledged,
            stopped,
            notes: vec!["seeds"],
        }
    }

    pub fn note(&mut self, thing: &'static str) {
        self.notes.push(thing);
    }

    /// It spares the files in folders, since a glob would miss one of those in silence on any machine.
    pub fn destroy_a_file(&mut self, node: &NodeName, rng: &mut Rng) {
        let Some(&run) = rng.choice(self.view.workflows.keys()) else { return };
        let mut paths = self.folders.paths_on(node.as_str(), run);
        paths.retain(|path| !path.contains('/'));
        if let Some(path) = rng.choice(paths).map(String::from) {
            self.folders.destroy(node, run, &path);
        }
    }

    /// Returns the result of an attempt that misses an input.
    pub fn start_reading(&mut self, machine: usize, launch: &Launch) -> Option<AttemptResult> {
        self.folders.start(&self.view, &self.nodes[machine].name, launch)
    }

    pub fn write_files(&mut self, machine: usize, launch: &Launch, outcome: Outcome) -> Vec<Placed> {
        self.folders.end(&self.nodes[machine].name, launch, outcome)
    }

    pub fn on_restart(&mut self, epoch: u32) {
        (self.view, self.epoch) = (self.disk.clone(), epoch);
        self.reports.clear();
    }

    pub fn on_report(&mut self, report: Report) {
        if self
            .reports
            .get(&report.node)
            .is_none_or(|last| last.stamp < report.stamp || last.agent != report.agent)
        {
            self.reports.insert(report.node.clone(), report);
        }
    }

    pub fn on_records(&mut self, records: &[Record]) {
        let mut placed = Vec::new();
        for record in records {
            match record {
                Record::Run(run) => self.stopped.extend(run.stop.map(|_| run.id)),
                Record::Attempt(attempt) if attempt.shown.outcome == Some(Outcome::Lost) => {
                    self.assert_may_be_disturbed(attempt.id);
                    self.note("lost");
                }
                Record::Attempt(attempt) if attempt.shown.outcome.is_some() => {}
                Record::Attempt(attempt) if attempt.id.epoch < self.epoch => self.note("adopted"),
                Record::Attempt(attempt) => placed.push(attempt),
                _ => {}
            }
            self.view.write(record.clone());
        }
        for attempt in placed {
            self.check_placement(&attempt.shown.node);
            folders::check_placement(&self.view, attempt.id);
        }
    }

    /// Invariant 1, from all that the coordinator has been told of a node on which it has just placed work.
    fn check_placement(&self, node: &NodeName) {
        let (record, report) = (&self.view.nodes[node], &self.reports[node]);
        assert!(record.up && !record.draining, "{node} got work while out of service");
        for usage in &report.running {
            let is_live = record_of(&self.view, usage.attempt).is_some_and(|it| it.shown.outcome.is_none());
            assert!(is_live, "{node} got work beside the stale copy {}", usage.attempt);
        }
        let (mut own, mut shared) = (Bytes::ZERO, BTreeMap::new());
        for live in
            self.view.attempts.values().filter(|it| it.shown.node == *node && it.shown.outcome.is_none())
        {
            let grown =
                report.running.iter().find(|usage| usage.attempt == live.id).map(|usage| usage.reserved);
            match live.cap {
                Cap::Shared { .. } => {
                    _ = shared
                        .insert((live.id.run, live.group.stage, live.group.cap), live.group.cap.unwrap())
                }
                _ if live.forecast.is_some() => own += grown.unwrap_or(live.at_start().memory),
                _ => own += live.shown.reserved_bytes.max(grown.unwrap_or_default()),
            }
        }
        assert!(own + shared.into_values().sum() <= record.offer.memory, "the reservations overfill {node}");
    }

    pub fn on_commit(&mut self, record: Record) {
        if let Record::Attempt(new) = &record {
            let old = self.disk.attempts.get(&(new.id.run, new.id.task, new.id.number));
            assert!(
                old.is_none_or(|old| old.shown.outcome.is_none()),
                "a result of {} was overwritten",
                new.id
            );
        }
        self.disk.write(record);
    }

    pub fn on_orders(&mut self, machine: usize, orders: &Orders) {
        orders.start.iter().for_each(|launch| check_start(&self.view, &self.nodes[machine].name, launch));
        orders.start.iter().for_each(|launch| self.check_protection(launch));
        for &attempt in &orders.acknowledged {
            let outcome = outcome_of(&self.view, attempt);
            // A repeated result may be acknowledged again. One that did not count leaves nothing to store.
            if outcome.is_some_and(|outcome| outcome != Outcome::Lost) {
                assert!(
                    outcome_of(&self.disk, attempt) == outcome,
                    "{attempt} was acknowledged before it was on disk"
                );
                self.acknowledged.extend(outcome.map(|outcome| (attempt, outcome)));
            }
        }
    }

    fn check_protection(&mut self, launch: &Launch) {
        let id = launch.attempt;
        let has_given_way = |earlier: &AttemptRecord| earlier.shown.outcome == Some(Outcome::GaveWay);
        if self.view.attempts_at(id.run, id.task).any(has_given_way) {
            assert!(launch.filling.is_protected, "{id} could give way a second time");
            self.note("protected");
        }
    }

    pub fn on_start(&mut self, now: Time, id: AttemptId) {
        let is_first = !self.executions.keys().any(|other| (other.run, other.task) == (id.run, id.task));
        assert!(is_first || self.disk.workflows[&id.run].task(id.task).rerun(), "{id} may start only once");
        self.executions.insert(id, Execution { start: now, end: None });
        self.note("started");
    }

    pub fn on_end(&mut self, now: Time, id: AttemptId, outcome: Outcome) {
        self.executions.get_mut(&id).unwrap().end = Some((now, outcome));
    }

    pub fn on_cancel(&mut self, id: AttemptId) {
        self.assert_may_be_disturbed(id);
        if !self.stopped.contains(&id.run) {
            self.note("stale");
        }
    }

    fn assert_may_be_disturbed(&self, id: AttemptId) {
        // A drain moves a task that has checkpoints.
        let may_be_moved = || self.view.workflows[&id.run].task(id.task).checkpoint().is_some();
        let is_stopped = self.stopped.contains(&id.run);
        assert!(self.weather == Weather::Anything || is_stopped || may_be_moved(), "{id} was disturbed");
    }

    pub fn unfinished(&self) -> String {
        let tasks = self.view.tasks.iter().filter(|(_, task)| !task.state.has_ended());
        tasks.map(|((run, task), record)| format!("{run}/{} is {}; ", task.0, record.state)).collect()
    }

    pub fn conclude(mut self, tally: &mut Tally) {
        for history in self.disk.tasks.values().map(|record| &record.setbacks().files) {
            assert!(
                self.weather == Weather::Anything || history.generation == 0,
                "a file was made again for nothing"
            );
            self.notes.extend((history.remakes > 0).then_some("made again"));
            self.notes.extend((history.void_attempts > 0).then_some("outdated"));
        }
        let disk = &self.disk;
        disk.runs.keys().for_each(|run| check_end(disk, *run));
        disk.runs.keys().for_each(|run| self.folders.check_end(disk, *run));
        check_giving_way(disk);
        for (attempt, outcome) in &self.acknowledged {
            assert_eq!(
                outcome_of(disk, *attempt),
                Some(*outcome),
                "{attempt} was acknowledged, and then lost"
            );
        }
        assert_eq!(disk.observations.len(), disk.attempts.len(), "each result is learned from once");
        for (id, execution) in &self.executions {
            let Some(outcome) = outcome_of(disk, *id) else {
                self.assert_may_be_disturbed(*id);
                continue;
            };
            let real = execution.end.map(|(_, outcome)| outcome);
            let was_cut_short = matches!(outcome, Outcome::Lost | Outcome::Cancelled);
            assert!(was_cut_short || real == Some(outcome), "{id} counts as {outcome}, but was {real:?}");
            for parent in
                disk.workflows[&id.run].task(id.task).parents().iter().filter(|_| !has_remade(disk, id.run))
            {
                let success =
                    disk.attempts_at(id.run, *parent).find(|it| it.shown.outcome == Some(Outcome::Succeeded));
                let end = success.and_then(|success| self.executions[&success.id].end);
                assert!(end.is_none_or(|(end, _)| end <= execution.start), "{id} ran before its parent did");
            }
        }
        self.notes.into_iter().for_each(|thing| *tally.0.entry(thing).or_default() += 1);
    }
}
