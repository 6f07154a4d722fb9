//! Orders and the launcher's events go in; commands for the launcher and the next report come out.
//!
//! There is no clock and no I/O here, so that a simulator can lose, repeat and reorder the messages.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::mem;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{
    AttemptResult, End, Ended, Launch, LogRequest, Offer, Orders, Probe, Probed, REVISION, Report, Stamp,
    Usage,
};
use highwater_common::units::{Bytes, Cpus, duration};
use uuid::Uuid;

use crate::protocol::{Command, Event, Snapshot};

/// How many acknowledged attempts are remembered, in case later orders still name them.
const REMEMBERED: usize = 4096;

/// After so many reports without a result, those still unacknowledged are sent again. An acknowledgement can
/// go astray with no exchange failing, in the answer to a report that arrived late.
const QUIET_REPORTS: u32 = 8;

/// What stays the same for as long as an agent runs.
#[derive(Clone, Debug)]
pub struct Identity {
    pub node: NodeName,
    pub agent: Uuid,
    /// Counts the agent's starts.
    pub epoch: u32,
    pub cpus: Cpus,
    pub resources: BTreeMap<String, u64>,
}

/// What a node has, and what is on it.
#[derive(Clone, Debug)]
pub struct Load {
    pub offer: Offer,
    pub running: usize,
    pub reserved: Bytes,
    pub used: Bytes,
    pub unacknowledged: usize,
}

/// What a set of orders leaves to be done.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub commands: Vec<Command>,
    pub probes: Vec<Probe>,
    pub logs: Vec<LogRequest>,
}

#[derive(Debug)]
struct Running {
    usage: Usage,
    cancelled: bool,
    /// The interval between checkpoints that the launcher was last told.
    interval: Option<Duration>,
}

/// An agent's side of the exchange with the coordinator.
#[derive(Debug)]
pub struct Reconciler {
    node: NodeName,
    agent: Uuid,
    launcher: Uuid,
    launcher_revision: u32,
    is_launcher_departing: bool,
    offer: Offer,
    /// Of the last report made.
    stamp: Stamp,
    /// Of the last orders applied.
    applied: Stamp,
    /// The last report made before those orders came.
    reported_before_applied: Stamp,
    /// The last report made for an earlier launcher.
    reported_before_launcher: Stamp,
    /// Every report has all unacknowledged results, until orders show that one such has been heard.
    owes_all_results: bool,
    running: BTreeMap<AttemptId, Running>,
    /// The runs for which the launcher may have a scratch.
    scratch: BTreeSet<RunId>,
    unacknowledged: BTreeMap<AttemptId, End>,
    unsent: BTreeSet<AttemptId>,
    quiet_reports: u32,
    acknowledged: HashSet<AttemptId>,
    acknowledged_order: VecDeque<AttemptId>,
    probing: BTreeSet<(RunId, TaskId)>,
    probed: Vec<Probed>,
    /// Something other than a result or a probe's answer should be reported at once.
    changed: bool,
}

impl Reconciler {
    pub fn new(identity: Identity, snapshot: Snapshot) -> Self {
        let Identity { node, agent, epoch, cpus, resources } = identity;
        let offer = Offer {
            memory: snapshot.memory,
            outside: snapshot.outside,
            cpus,
            resources,
            enforcement: snapshot.enforcement,
            notice: None,
        };
        let mut reconciler = Self {
            node,
            agent,
            launcher: snapshot.launcher,
            is_launcher_departing: false,
            offer,
            stamp: Stamp { epoch, sequence: 0 },
            applied: Stamp::default(),
            reported_before_applied: Stamp::default(),
            reported_before_launcher: Stamp::default(),
            owes_all_results: true,
            running: BTreeMap::new(),
            scratch: BTreeSet::new(),
            unacknowledged: BTreeMap::new(),
            unsent: BTreeSet::new(),
            quiet_reports: 0,
            acknowledged: HashSet::new(),
            acknowledged_order: VecDeque::new(),
            launcher_revision: snapshot.revision,
            probing: BTreeSet::new(),
            probed: Vec::new(),
            changed: false,
        };
        reconciler.on_launcher(snapshot);
        reconciler
    }

    /// A connection to a launcher has been made. What it does not know of is lost.
    pub fn on_launcher(&mut self, snapshot: Snapshot) {
        (self.launcher, self.is_launcher_departing) = (snapshot.launcher, false);
        (self.offer.memory, self.offer.outside) = (snapshot.memory, snapshot.outside);
        self.launcher_revision = snapshot.revision;
        self.offer.enforcement = snapshot.enforcement;
        self.offer.notice = snapshot.notice;
        self.scratch = snapshot.scratch.into_iter().collect();
        self.reported_before_launcher = self.stamp;
        self.changed = true;
        // The coordinator counts as lost what the first report for a new launcher leaves out.
        self.owes_all_results = true;
        let adopted = snapshot.running.into_iter().map(|usage| (usage.attempt, Running::from(usage)));
        let earlier = mem::replace(&mut self.running, adopted.collect());
        snapshot.ended.into_iter().for_each(|ended| self.end(ended));
        for attempt in earlier.into_keys() {
            self.end_if_unknown(attempt, Outcome::Lost, "was lost with its node's launcher");
        }
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Usage(usages) => {
                for usage in usages {
                    if let Some(running) = self.running.get_mut(&usage.attempt) {
                        self.changed |= usage.reserved > running.usage.reserved;
                        running.usage = usage;
                    }
                }
            }
            Event::Memory(memory, outside) => {
                self.changed |= (memory, outside) != (self.offer.memory, self.offer.outside);
                (self.offer.memory, self.offer.outside) = (memory, outside);
            }
            Event::Ended(ended) => self.end(ended),
            Event::Departing => (self.is_launcher_departing, self.changed) = (true, true),
            Event::Warning(_) => {}
        }
    }

    /// `answered` is the stamp of the report that these orders answer.
    pub fn on_orders(&mut self, answered: Stamp, orders: Orders) -> Work {
        let Orders {
            stamp,
            start,
            keep,
            stop,
            suspend,
            checkpoints,
            acknowledged,
            mut probes,
            scratch,
            logs,
            resend,
        } = orders;
        let mut commands = Vec::new();
        // A lower stamp, in answer to a report made since the higher one was seen, cannot be a late message:
        // the coordinator's store was replaced, and its stamps have started again.
        let replaced =
            stamp > Stamp::default() && stamp < self.applied && answered > self.reported_before_applied;
        let is_news = stamp > self.applied || replaced;
        if resend {
            if is_news {
                self.note_applied(stamp);
            }
            (self.owes_all_results, self.changed) = (true, true);
        } else if is_news && answered > self.reported_before_launcher {
            // The coordinator counts what it gave to an earlier launcher as lost, so that is not started.
            if !mem::take(&mut self.owes_all_results) && (replaced || stamp.epoch != self.applied.epoch) {
                self.send_results_again();
            }
            self.note_applied(stamp);
            commands = self.drop_scratch_but(&scratch);
            commands.extend(self.converge(start, &keep, &stop, &suspend));
            commands.extend(
                checkpoints.into_iter().filter_map(|(attempt, seconds)| self.retime(attempt, seconds)),
            );
        }
        if !acknowledged.is_empty() {
            acknowledged.iter().for_each(|attempt| self.forget(*attempt));
            commands.push(Command::Forget(acknowledged));
        }
        probes.retain(|probe| self.probing.insert((probe.run, probe.task)));
        Work { commands, probes, logs }
    }

    /// An exchange failed, so either its report or its acknowledgements may be lost.
    pub fn on_failure(&mut self) {
        self.send_results_again();
    }

    /// A [`Command::Start`] could not be put into words, as when a path in it is not UTF-8.
    pub fn on_unsendable(&mut self, attempt: AttemptId, cause: &str) {
        self.running.remove(&attempt);
        self.end_if_unknown(attempt, Outcome::Failed, &format!("could not be started: {cause}"));
    }

    pub fn on_probed(&mut self, probed: Vec<Probed>) {
        for answer in &probed {
            self.probing.remove(&(answer.run, answer.task));
        }
        self.probed.extend(probed);
    }

    /// Whether answers to probes await the next report.
    pub fn has_probed(&self) -> bool {
        !self.probed.is_empty()
    }

    /// Whether a report is due although another is still unanswered.
    pub fn has_news(&self) -> bool {
        self.changed || !self.unsent.is_empty() || !self.probed.is_empty()
    }

    pub fn load(&self) -> Load {
        let total = |figure: fn(&Usage) -> Bytes| self.running.values().map(|it| figure(&it.usage)).sum();
        Load {
            offer: self.offer.clone(),
            running: self.running.len(),
            reserved: total(|usage| usage.reserved),
            used: total(|usage| usage.used),
            unacknowledged: self.unacknowledged.len(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has_scratch(&self) -> bool {
        !self.scratch.is_empty()
    }

    pub fn report(&mut self) -> Report {
        if self.owes_all_results || self.quiet_reports >= QUIET_REPORTS {
            self.send_results_again();
        }
        let is_quiet = self.unsent.is_empty() && !self.unacknowledged.is_empty();
        self.quiet_reports = if is_quiet { self.quiet_reports + 1 } else { 0 };
        self.changed = false;
        self.stamp.sequence += 1;
        let ended = mem::take(&mut self.unsent)
            .into_iter()
            .filter_map(|attempt| Some(Ended { attempt, end: self.unacknowledged.get(&attempt)?.clone() }));
        Report {
            node: self.node.clone(),
            agent: self.agent,
            launcher: self.launcher,
            revision: self.launcher_revision.min(REVISION),
            stamp: self.stamp,
            offer: self.offer.clone(),
            allocation: None,
            running: self.running.values().map(|running| running.usage.clone()).collect(),
            ended: ended.collect(),
            epoch: (self.applied > Stamp::default()).then_some(self.applied.epoch),
            probed: mem::take(&mut self.probed),
            paused: self.is_launcher_departing,
            leaving: false,
        }
    }

    /// The report of an agent that is shutting down. It is whole, since no other will follow.
    pub fn last_report(&mut self) -> Report {
        self.owes_all_results = true;
        Report { leaving: true, epoch: None, ..self.report() }
    }

    fn note_applied(&mut self, stamp: Stamp) {
        self.applied = stamp;
        self.reported_before_applied = self.stamp;
    }

    fn drop_scratch_but(&mut self, kept: &[RunId]) -> Vec<Command> {
        let (kept, dropped) = mem::take(&mut self.scratch).into_iter().partition(|run| kept.contains(run));
        self.scratch = kept;
        dropped.into_iter().map(Command::DropScratch).collect()
    }

    /// The interval drifts with the node's risk, so only a change of a tenth is passed on.
    fn retime(&mut self, attempt: AttemptId, seconds: f64) -> Option<Command> {
        let (told, interval) =
            (&mut self.running.get_mut(&attempt)?.interval, duration::from_seconds(seconds));
        let is_news = told.is_none_or(|told| told.abs_diff(interval) > told / 10);
        is_news.then(|| Command::CheckpointEvery(attempt, *told.insert(interval)))
    }

    fn converge(
        &mut self,
        start: Vec<Launch>,
        keep: &[AttemptId],
        stop: &[AttemptId],
        suspend: &[AttemptId],
    ) -> Vec<Command> {
        let mut wanted: HashSet<_> = start.iter().map(|launch| &launch.attempt).chain(keep).collect();
        for attempt in stop {
            wanted.remove(attempt);
            self.end_if_unknown(*attempt, Outcome::Cancelled, "was cancelled before it started");
        }
        for attempt in keep {
            self.end_if_unknown(*attempt, Outcome::Lost, "is not known to its node");
        }
        let mut commands = Vec::new();
        for (attempt, running) in &mut self.running {
            if !wanted.contains(attempt) && !mem::replace(&mut running.cancelled, true) {
                let end = if suspend.contains(attempt) { Command::Suspend } else { Command::Cancel };
                commands.push(end(*attempt));
            }
        }
        for launch in start {
            let attempt = launch.attempt;
            if !self.knows(attempt) {
                let usage = Usage {
                    attempt,
                    used: Bytes::ZERO,
                    reserved: launch.reservation,
                    cap: launch.reservation,
                    heap: Bytes::ZERO,
                    age: Duration::ZERO,
                };
                self.running.insert(attempt, usage.into());
                self.scratch.extend(launch.scratch.map(|_| attempt.run));
                commands.push(Command::Start(Box::new(launch)));
            }
        }
        commands
    }

    fn knows(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
            || self.unacknowledged.contains_key(&attempt)
            || self.acknowledged.contains(&attempt)
    }

    fn end(&mut self, Ended { attempt, end }: Ended) {
        self.running.remove(&attempt);
        self.unacknowledged.entry(attempt).or_insert(end);
        self.unsent.insert(attempt);
    }

    fn end_if_unknown(&mut self, attempt: AttemptId, outcome: Outcome, reason: &str) {
        if !self.knows(attempt) {
            self.end(Ended { attempt, end: End::Ran(Box::new(AttemptResult::unmeasured(outcome, reason))) });
        }
    }

    fn send_results_again(&mut self) {
        self.unsent.extend(self.unacknowledged.keys());
    }

    fn forget(&mut self, attempt: AttemptId) {
        self.unsent.remove(&attempt);
        if self.unacknowledged.remove(&attempt).is_some() && self.acknowledged.insert(attempt) {
            self.acknowledged_order.push_back(attempt);
        }
        if self.acknowledged_order.len() > REMEMBERED
            && let Some(oldest) = self.acknowledged_order.pop_front()
        {
            self.acknowledged.remove(&oldest);
        }
    }
}

impl From<Usage> for Running {
    fn from(usage: Usage) -> Self {
        Self { usage, cancelled: false, interval: None }
    }
}
