//! A scheduler with obedient nodes and a faultless link. It records what was ordered, and checks every step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Booking, NodeSpec, RunState, TaskState, Window, WorkflowText};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{
    Allocation, AttemptResult, DataReport, End, Ended, FileFacts, Offer, Pause, Probe, Probed, Report, Stamp,
    Usage,
};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::{self, Input, Listing, Source, Workflow};
use highwater_scheduler::records::{RunRecord, TaskRecord};
use highwater_scheduler::{Changes, Config, Conflict, RunSource, Scheduler, Wanted};
use uuid::Uuid;

pub use crate::agent::{Agent, Started};
use crate::checker::Checker;
use crate::disk::Disk;
use crate::folders::{self, Folders};

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn at(second: u64) -> Time {
    Time::EPOCH + seconds(second)
}

pub fn node(name: &str, mebibytes: u64, cpus: u32) -> NodeSpec {
    let (memory_bytes, cpus) = (Bytes::mib(mebibytes), Cpus::whole(cpus));
    NodeSpec {
        name: name.into(),
        memory_bytes,
        cpus,
        resources: BTreeMap::new(),
        speed: None,
        bandwidth_bytes_per_s: None,
    }
}

pub fn read(text: &str) -> Workflow {
    let source =
        WorkflowText { text: text.into(), file: Some("test.yaml".into()), ..WorkflowText::default() };
    workflow::read(&source, None).unwrap()
}

/// A workflow from lines of `name: {keys}`, whose tasks need no `run`.
pub fn tasks(lines: &str) -> Workflow {
    let lines: Vec<String> = lines.lines().map(|line| format!("  {}\n", line.trim())).collect();
    read(&format!("defaults: {{ run: x }}\ntasks:\n{}", lines.concat()))
}

/// Lines for [`tasks`]: `count` like tasks, numbered from 0.
pub fn many(prefix: &str, count: usize, keys: &str) -> String {
    (0..count).map(|number| format!("{prefix}{number}: {{ {keys} }}\n")).collect()
}

pub fn result(outcome: Outcome) -> AttemptResult {
    AttemptResult::unmeasured(outcome, outcome.to_string())
}

/// Every file of lines holds `x` and `y`, but for one named `broken`.
pub fn answer(probe: &Probe, files: &BTreeMap<&str, Bytes>) -> Probed {
    let facts =
        |path: &Input| files.get(path.text()).map(|size| FileFacts { size: *size, ..FileFacts::default() });
    let listing = |source: &Source| match source {
        Source::Lines(path) if path == "broken" => Err("broken is missing".into()),
        _ => Ok(Listing { rows: vec![vec!["x".into()], vec!["y".into()]], ..Listing::default() }),
    };
    let (files, listings) =
        (probe.paths.iter().map(facts).collect(), probe.sources.iter().map(listing).collect());
    Probed { files, listings, ..Probed::to(probe) }
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Time,
    pub disk: Disk,
    pub agents: BTreeMap<NodeName, Agent>,
    /// Every start so far, in order.
    pub started: Vec<Started>,
    /// Every question about files so far, with the node that was asked.
    pub probes: Vec<(NodeName, Probe)>,
    pub checker: Option<Checker>,
    /// Records pile up unsynced, and a restart loses them.
    pub is_disk_stalled: bool,
    /// [`Self::play`] runs each review as it comes due.
    pub reviews: bool,
    /// The sizes of the files that exist.
    pub files: BTreeMap<&'static str, Bytes>,
    /// If this is present, nodes write, fetch and remove the files of runs without a `workdir`.
    pub folders: Option<Folders>,
    unsynced: Vec<Changes>,
    config: Config,
    reports: u64,
}

impl Rig {
    pub fn new(nodes: impl IntoIterator<Item = NodeSpec>) -> Self {
        Self::with_lease(seconds(1_000_000_000), nodes)
    }

    pub fn with_lease(lease: Duration, nodes: impl IntoIterator<Item = NodeSpec>) -> Self {
        let config = Config { epoch: 1, lease, oversubscribe: false };
        let (disk, agents, started, checker) = Default::default();
        let (scheduler, checker) = (Scheduler::new(config), Some(checker));
        let mut rig = Self {
            scheduler,
            now: Time::EPOCH,
            disk,
            agents,
            started,
            probes: Vec::new(),
            checker,
            is_disk_stalled: false,
            reviews: false,
            files: BTreeMap::from([("big", Bytes::mib(64))]),
            folders: None,
            unsynced: Vec::new(),
            config,
            reports: 0,
        };
        nodes.into_iter().for_each(|spec| rig.join(spec));
        rig
    }

    pub fn join(&mut self, spec: NodeSpec) {
        self.join_as(spec, Uuid::nil());
    }

    pub fn join_as(&mut self, spec: NodeSpec, id: Uuid) {
        let name = spec.name.clone();
        self.agents.insert(name.clone(), Agent::new(spec, id));
        self.report(&name, Vec::new());
        self.step();
    }

    pub fn submit(&mut self, lines: &str) -> RunId {
        self.submit_with(tasks(lines), |_| {})
    }

    pub fn submit_with(&mut self, workflow: Workflow, adjust: impl FnOnce(&mut RunRecord)) -> RunId {
        let (id, workflow) = (RunId(Uuid::from_u128(self.disk.workflows.len() as u128)), Arc::new(workflow));
        let mut record = RunRecord::new(id, &workflow, "user", self.now);
        record.workdir = Some("/shared".into());
        adjust(&mut record);
        self.disk.workflows.insert(id, workflow.clone());
        self.scheduler.on_run(RunSource::new(record, workflow).prepare());
        self.step();
        id
    }

    pub fn retry(&mut self, run: RunId) {
        let mut source = self.disk.source(run);
        source.reopen(self.now, &self.scheduler.view().hosts()).unwrap();
        self.scheduler.on_run(source.prepare());
        self.step();
    }

    pub fn cancel(&mut self, run: RunId) {
        self.scheduler.on_cancel(run);
        self.step();
    }

    /// Has a node's agent stop, with all that runs there.
    pub fn leave(&mut self, name: &NodeName) -> NodeSpec {
        let report = Report { leaving: true, ..self.next_report(name, Vec::new()) };
        let agent = self.agents.remove(name).unwrap();
        self.scheduler.on_report(self.now, report).unwrap();
        self.step();
        agent.spec
    }

    /// Books so much for ann, from exactly `start`.
    pub fn book(
        &mut self,
        mebibytes: u64,
        cpus: u32,
        start: Time,
        length: Duration,
    ) -> Result<Booking, Conflict> {
        self.reports += 1;
        let names = (format!("b{}", self.reports), "ann".into());
        let wanted = Wanted::Anywhere(Bytes::mib(mebibytes), Cpus::whole(cpus));
        let booking = self.scheduler.book(self.now, names, &wanted, Window { start, end: start }, length);
        self.step();
        booking
    }

    pub fn review(&mut self) {
        while let Some(review) = self.scheduler.take_review(self.now) {
            self.scheduler.on_reviewed(self.now, &review.run());
        }
        self.step();
    }

    pub fn restart(&mut self) {
        (self.is_disk_stalled, self.unsynced) = (false, Vec::new());
        self.config.epoch += 1;
        self.scheduler = self.disk.restore(self.config, self.now);
        self.report_all();
    }

    pub fn report(&mut self, name: &NodeName, ended: Vec<Ended>) {
        let report = self.next_report(name, ended);
        self.scheduler.on_report(self.now, report).unwrap();
    }

    pub fn next_report(&mut self, name: &NodeName, ended: Vec<Ended>) -> Report {
        let agent = self.agents.get_mut(name).unwrap();
        let NodeSpec { memory_bytes: memory, cpus, resources, .. } = agent.spec.clone();
        let usage = |it: &Started| Usage {
            attempt: it.launch.attempt,
            used: it.used,
            reserved: it.reserved,
            age: self.now - it.at,
            cap: Bytes::ZERO,
            heap: Bytes::ZERO,
            paused_for: it.paused_for(self.now),
            pause: it.pause.map(|(since, wants)| Pause { lasted: self.now - since, wants }),
        };
        self.reports += 1;
        Report {
            node: name.clone(),
            agent: agent.id,
            launcher: Uuid::nil(),
            stamp: Stamp { epoch: 1, sequence: self.reports },
            allocation: agent.ends_at.map(|end| Allocation { job: "1".into(), left: Some(end - self.now) }),
            offer: Offer {
                memory: memory - agent.outside.withheld,
                outside: agent.outside,
                cpus,
                resources,
                enforcement: agent.enforcement,
                notice: None,
            },
            running: agent.running.values().map(usage).collect(),
            ended,
            epoch: Some(self.config.epoch),
            probed: std::mem::take(&mut agent.probed),
            paused: false,
            revision: highwater_common::link::REVISION,
            leaving: false,
            data: DataReport {
                offer: self.folders.as_ref().map(|_| folders::offer(name)),
                fetched: std::mem::take(&mut agent.fetched),
                ..DataReport::default()
            },
        }
    }

    /// Changes what a node is like, and has it say so.
    pub fn alter(&mut self, name: &str, change: impl FnOnce(&mut Agent)) {
        change(self.agents.get_mut(&name.into()).unwrap());
        self.report_all();
    }

    pub fn report_all(&mut self) {
        let heard = self.agents.iter().filter(|(_, agent)| !agent.is_silent).map(|(name, _)| name.clone());
        heard.collect::<Vec<_>>().iter().for_each(|name| self.report(name, Vec::new()));
        self.step();
    }

    /// Dispatches, stores and delivers until nothing more happens.
    pub fn step(&mut self) {
        loop {
            self.scheduler.on_time(self.now);
            self.scheduler.dispatch(self.now);
            let mut changes = self.scheduler.take_changes();
            let woken = std::mem::take(&mut changes.woken);
            self.unsynced.extend(changes.batch.is_some().then_some(changes));
            let commits = if self.is_disk_stalled { Vec::new() } else { std::mem::take(&mut self.unsynced) };
            if commits.is_empty() && woken.is_empty() {
                return;
            }
            for Changes { records, batch, .. } in commits {
                records.into_iter().for_each(|record| self.disk.write(record));
                self.scheduler.on_stored(batch.unwrap());
            }
            woken.iter().for_each(|node| self.deliver(node));
            if let Some(checker) = self.checker.as_mut().filter(|_| !self.is_disk_stalled) {
                checker.check(&self.disk, &self.agents);
            }
        }
    }

    pub fn deliver(&mut self, name: &NodeName) {
        let orders = self.scheduler.orders(self.now, name);
        let is_heard = |node: &NodeName| self.agents.get(node).is_some_and(|agent| !agent.is_silent);
        let (mut ended, mut fetched) = (Vec::new(), Vec::new());
        if let Some(folders) = self.folders.as_mut().filter(|_| is_heard(name)) {
            fetched.extend(orders.fetch.iter().map(|fetch| folders.fetch(name, fetch, is_heard)));
        }
        let Some(agent) = self.agents.get_mut(name).filter(|agent| !agent.is_silent) else { return };
        for (id, started) in &mut agent.running {
            let is_wanted = orders.keep.contains(id) || orders.start.iter().any(|it| it.attempt == *id);
            started.is_stopping |= !is_wanted;
        }
        for launch in orders.start {
            if let Some(folders) =
                self.folders.as_mut().filter(|_| !agent.running.contains_key(&launch.attempt))
                && let Some(result) = folders.start(&self.disk, name, &launch)
            {
                ended.push(Ended { attempt: launch.attempt, end: End::Ran(Box::new(result)) });
                continue;
            }
            agent.running.entry(launch.attempt).or_insert_with(|| {
                let reserved = launch.filling.forecast.first().copied().unwrap_or(launch.reservation);
                let started = Started {
                    node: name.clone(),
                    at: self.now,
                    launch,
                    used: Bytes::ZERO,
                    reserved,
                    is_stopping: false,
                    pause: None,
                    paused_earlier: Duration::ZERO,
                };
                self.started.push(started.clone());
                started
            });
        }
        let unknown = orders.stop.into_iter().filter(|attempt| !agent.running.contains_key(attempt));
        let cancelled = |attempt| Ended { attempt, end: End::Ran(Box::new(result(Outcome::Cancelled))) };
        ended.extend(unknown.map(cancelled));
        let answers = orders.probes.iter().map(|probe| match &mut self.folders {
            Some(folders) => folders.answer(name, probe, answer(probe, &self.files)),
            None => answer(probe, &self.files),
        });
        agent.fetched.extend(fetched);
        agent.scratch = orders.scratch;
        agent.probed.extend(answers);
        self.probes.extend(orders.probes.into_iter().map(|probe| (name.clone(), probe)));
        if !agent.probed.is_empty() || !agent.fetched.is_empty() || !ended.is_empty() {
            self.report(name, ended);
        }
    }

    /// Lets time pass, with each node reporting at every timer.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now = self.scheduler.next_timer().map_or(end, |timer| timer.clamp(self.now, end));
            self.report_all();
        }
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Started> {
        self.agents.values().flat_map(|agent| agent.running.values())
    }

    /// The names of the tasks that are running, sorted.
    pub fn running(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.attempts().map(|it| it.launch.task_name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The task's latest start.
    pub fn last(&self, task: &str) -> Started {
        let last = self.started.iter().rfind(|started| started.launch.task_name == task);
        last.unwrap_or_else(|| panic!("{task} never started")).clone()
    }

    pub fn starts_of(&self, task: &str) -> usize {
        self.started.iter().filter(|started| started.launch.task_name == task).count()
    }

    /// Has a running attempt use so much. Its reservation rises with that, and with a forecast it also falls.
    pub fn set_use(&mut self, started: &Started, used: Bytes) {
        let running = &mut self.agents.get_mut(&started.node).unwrap().running;
        let own = running.get_mut(&started.launch.attempt).unwrap();
        let least = if own.launch.filling.forecast.is_empty() { own.reserved } else { Bytes::ZERO };
        (own.used, own.reserved) = (used, least.max(used));
        self.report(&started.node, Vec::new());
        self.step();
    }

    pub fn end_attempt(&mut self, started: &Started, mut end: End) {
        let attempt = started.launch.attempt;
        let own = self.agents.get_mut(&started.node).unwrap().running.remove(&attempt).unwrap();
        if let End::Ran(result) = &mut end {
            (result.duration, result.reserved) = (self.now - own.at, own.launch.reservation);
            (result.cap, result.paused) = (Some(own.reserved), own.paused_for(self.now));
            if let Some(folders) = &mut self.folders {
                result.published = folders.end(&started.node, &own.launch, result.outcome);
            }
        }
        self.report(&started.node, vec![Ended { attempt, end }]);
        self.step();
    }

    pub fn end_with(&mut self, task: &str, result: AttemptResult) {
        self.end_attempt(&self.last(task), End::Ran(Box::new(result)));
    }

    pub fn end(&mut self, task: &str, outcome: Outcome) {
        self.end_with(task, result(outcome));
    }

    pub fn succeed(&mut self, task: &str) {
        self.end(task, Outcome::Succeeded);
    }

    /// Ends an attempt as a task that needs so much would end on a node with nothing to lend.
    pub fn end_needing(&mut self, task: &str, need: Bytes) {
        let had = self.last(task).reserved;
        let outcome = if need <= had { Outcome::Succeeded } else { Outcome::OutOfMemory };
        self.end_with(task, AttemptResult { peak: Some(need.min(had)), ..result(outcome) });
    }

    /// Has every attempt succeed after its task's `duration`, until none runs.
    pub fn run_out(&mut self) {
        loop {
            let end = |it: &Started| {
                let AttemptId { run, task, .. } = it.launch.attempt;
                it.at + self.disk.workflows[&run].task(task).duration().unwrap_or(seconds(1))
            };
            let Some(next) = self.attempts().min_by_key(|it| end(it)).cloned() else { return };
            self.pass(end(&next) - self.now);
            self.end_attempt(&next, End::Ran(Box::new(result(Outcome::Succeeded))));
        }
    }

    /// Ends the attempts that their nodes have been told to end.
    pub fn obey(&mut self) {
        loop {
            let Some(stopping) = self.attempts().find(|it| it.is_stopping).cloned() else { return };
            self.end_attempt(&stopping, End::Ran(Box::new(result(Outcome::Cancelled))));
        }
    }

    /// Goes on to `until`. Each attempt succeeds after its `length`, unless it is told to end.
    pub fn play(&mut self, until: Time, length: impl Fn(&Started) -> Duration) {
        loop {
            if self.reviews {
                self.review();
            }
            self.obey();
            let end = |it: &Started| it.at + length(it);
            let next = self.attempts().min_by_key(|it| end(it)).cloned();
            match next {
                Some(next) if end(&next) <= self.now => {
                    self.end_attempt(&next, End::Ran(Box::new(result(Outcome::Succeeded))));
                }
                _ if self.now >= until => return,
                next => {
                    let events = next.iter().map(end).chain(self.scheduler.next_timer());
                    self.pass(events.fold(until, Time::min) - self.now);
                }
            }
        }
    }

    pub fn task_id(&self, run: RunId, name: &str) -> TaskId {
        TaskId::from_index(self.disk.workflows[&run].tasks.iter().position(|task| task.name == name).unwrap())
    }

    pub fn task(&self, run: RunId, name: &str) -> TaskRecord {
        self.disk.task(run, self.task_id(run, name))
    }

    pub fn states<const N: usize>(&self, run: RunId, names: [&str; N]) -> [TaskState; N] {
        names.map(|name| self.task(run, name).state)
    }

    pub fn state(&self, run: RunId) -> RunState {
        self.disk.runs[&run].state
    }

    pub fn reason(&self, run: RunId, name: &str) -> String {
        self.scheduler.view().reasons_for_waiting(run, &[self.task_id(run, name)]).remove(0).unwrap()
    }

    pub fn notices(&self, run: RunId) -> String {
        self.scheduler.view().summary(run).unwrap().notices.join("\n")
    }
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in `{text}`");
}
