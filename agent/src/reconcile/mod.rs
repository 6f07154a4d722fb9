//! The agent's decisions. It takes the coordinator's orders and the launcher's events, and gives commands for the
//! launcher and the next report.
//!
//! There is no clock and no I/O here, so that a simulator can lose, repeat and reorder the messages.

mod fetches;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::mem;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{
    AttemptResult, DatasetOrders, End, Ended, Fetched, Launch, LogRequest, Offer, Orders, Probe, Probed,
    REVISION, Report, Stamp, Subject, Usage,
};
use highwater_common::units::{Bytes, Cpus, duration};
use uuid::Uuid;

pub use self::fetches::FetchWork;
use self::fetches::Fetches;
use crate::protocol::{Command, Event, Snapshot};

/// How many acknowledged attempts are remembered, in case later orders still name them.
const REMEMBERED: usize = 4096;

/// After this many reports without a result, the results that are still unacknowledged are sent again. An
/// acknowledgement can be lost although no exchange fails, if it is in the answer to a report that arrived late.
const QUIET_REPORTS: u32 = 8;

/// The facts about a node that stay the same for as long as its agent runs.
#[derive(Clone, Debug)]
pub struct Identity {
    pub node: NodeName,
    pub agent: Uuid,
    /// Counts the agent's starts.
    pub epoch: u32,
    pub cpus: Cpus,
    pub resources: BTreeMap<String, u64>,
}

/// What a node offers, and how much of that is in use.
#[derive(Clone, Debug)]
pub struct Load {
    pub offer: Offer,
    pub running: usize,
    pub reserved: Bytes,
    pub used: Bytes,
    pub unacknowledged: usize,
}

/// What the agent has to do in order to carry out a set of orders.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub commands: Vec<Command>,
    pub probes: Vec<Probe>,
    pub logs: Vec<LogRequest>,
    pub fetches: FetchWork,
    pub datasets: DatasetOrders,
}

#[derive(Debug)]
struct Running {
    usage: Usage,
    /// The reservation when the attempt last gave cause for a report.
    reported: Bytes,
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
    /// The stamp of the last report that was made.
    stamp: Stamp,
    /// The stamp of the last orders that were applied.
    applied: Stamp,
    /// The stamp of the last report that was made before the applied orders arrived.
    reported_before_applied: Stamp,
    /// The stamp of the last report that was made for an earlier launcher.
    reported_before_launcher: Stamp,
    /// While this is true, every report carries all unacknowledged results. It is cleared when orders show that such
    /// a report has arrived.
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
    fetches: Fetches,
    /// True if something other than a result or a probe's answer should be reported at once.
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
            fetches: Fetches::default(),
            changed: false,
        };
        reconciler.on_launcher(snapshot);
        reconciler
    }

    /// Takes the state of a launcher that the agent has just connected to. Attempts that this launcher does not know
    /// are lost.
    pub fn on_launcher(&mut self, snapshot: Snapshot) {
        self.launcher = snapshot.launcher;
        self.is_launcher_departing = false;
        self.offer.memory = snapshot.memory;
        self.offer.outside = snapshot.outside;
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
        for ended in snapshot.ended {
            self.end(ended);
        }
        for attempt in earlier.into_keys() {
            self.end_if_unknown(attempt, Outcome::Lost, "was lost with its node's launcher");
        }
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Usage(usages) => {
                for usage in usages {
                    if let Some(running) = self.running.get_mut(&usage.attempt) {
                        self.changed |= running.is_news(&usage);
                        running.usage = usage;
                    }
                }
            }
            Event::Memory(memory, outside) => {
                self.changed |= (memory, outside) != (self.offer.memory, self.offer.outside);
                self.offer.memory = memory;
                self.offer.outside = outside;
            }
            Event::Ended(ended) => self.end(ended),
            Event::Departing => {
                self.is_launcher_departing = true;
                self.changed = true;
            }
            Event::Dataset(_) | Event::Warning(_) | Event::Detail(_) => {}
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
            fetch,
            keep_fetching,
            scratch,
            datasets,
            mut logs,
            resend,
        } = orders;
        let (mut commands, mut fetches) = (Vec::new(), FetchWork::default());
        let mut latest_datasets = DatasetOrders::default();
        // Orders with a lower stamp cannot be a late message if they answer a report that was made after the higher
        // stamp was seen. They mean that the coordinator's store was replaced, and that its stamps have started
        // again.
        let replaced =
            stamp > Stamp::default() && stamp < self.applied && answered > self.reported_before_applied;
        let is_news = stamp > self.applied || replaced;
        if resend {
            if is_news {
                self.note_applied(stamp);
            }
            self.owes_all_results = true;
            self.changed = true;
        } else if is_news && answered > self.reported_before_launcher {
            // Orders that answer a report of an earlier launcher are skipped: the coordinator counts what it gave to
            // that launcher as lost.
            let is_new_epoch = replaced || stamp.epoch != self.applied.epoch;
            if is_new_epoch && !self.owes_all_results {
                self.send_results_again();
            }
            self.owes_all_results = false;
            self.note_applied(stamp);
            fetches = self.fetches.converge(fetch, &keep_fetching);
            latest_datasets = datasets;
            commands = self.drop_scratch_except(&scratch);
            commands.extend(self.converge(start, &keep, &stop, &suspend));
            commands.extend(
                checkpoints
                    .into_iter()
                    .filter_map(|(attempt, seconds)| self.update_checkpoint_interval(attempt, seconds)),
            );
        }
        if !acknowledged.is_empty() {
            for attempt in &acknowledged {
                self.forget(*attempt);
            }
            commands.push(Command::Forget(acknowledged));
        }
        // The coordinator repeats a probe until it is answered. A probe that is under way is not started again.
        probes.retain(|probe| self.probing.insert((probe.run, probe.task)));
        logs.retain(|request| !self.would_remove_folder_in_use(request));
        Work { commands, probes, logs, fetches, datasets: latest_datasets }
    }

    /// A request to remove a run's folder can arrive late, after a retry of that run has begun.
    fn would_remove_folder_in_use(&self, request: &LogRequest) -> bool {
        let Subject::Folder { folder } = &request.subject else { return false };
        let Some(run) = folder.removes() else { return false };
        self.running.keys().any(|attempt| attempt.run == run) || self.fetches.is_fetching_for(run)
    }

    /// An exchange failed, so either its report or its acknowledgements may be lost.
    pub fn on_failure(&mut self) {
        self.send_results_again();
    }

    /// Fails an attempt whose [`Command::Start`] could not be encoded, as when a path in it is not UTF-8.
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

    pub fn on_fetched(&mut self, fetched: Fetched) {
        self.changed |= self.fetches.end(fetched);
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
        let total =
            |figure: fn(&Usage) -> Bytes| self.running.values().map(|running| figure(&running.usage)).sum();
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
            data: self.fetches.report(),
            paused: self.is_launcher_departing,
            leaving: false,
        }
    }

    /// Makes the report of an agent that is shutting down. It has every unacknowledged result, since no other report
    /// will follow.
    pub fn last_report(&mut self) -> Report {
        self.owes_all_results = true;
        Report { leaving: true, epoch: None, ..self.report() }
    }

    fn note_applied(&mut self, stamp: Stamp) {
        self.applied = stamp;
        self.reported_before_applied = self.stamp;
    }

    fn drop_scratch_except(&mut self, kept: &[RunId]) -> Vec<Command> {
        let (kept, dropped) = mem::take(&mut self.scratch).into_iter().partition(|run| kept.contains(run));
        self.scratch = kept;
        dropped.into_iter().map(Command::DropScratch).collect()
    }

    /// Tells the launcher an attempt's new interval between checkpoints. The interval drifts with the node's risk, so
    /// only a change of more than a tenth is passed on.
    fn update_checkpoint_interval(&mut self, attempt: AttemptId, seconds: f64) -> Option<Command> {
        let running = self.running.get_mut(&attempt)?;
        let interval = duration::from_seconds(seconds);
        if running.interval.is_some_and(|told| told.abs_diff(interval) <= told / 10) {
            return None;
        }
        running.interval = Some(interval);
        Some(Command::CheckpointEvery(attempt, interval))
    }

    /// Returns the commands that make the running attempts match the orders.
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
            if !wanted.contains(attempt) && !running.cancelled {
                running.cancelled = true;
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
                    reserved: launch.filling.forecast.first().copied().unwrap_or(launch.reservation),
                    cap: launch.reservation,
                    heap: Bytes::ZERO,
                    age: Duration::ZERO,
                    paused_for: Duration::ZERO,
                    pause: None,
                };
                self.running.insert(attempt, usage.into());
                if launch.scratch.is_some() {
                    self.scratch.insert(attempt.run);
                }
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

impl Running {
    /// Returns true if the coordinator should hear at once: of a pause or its end, a rise, or a clear fall.
    fn is_news(&mut self, usage: &Usage) -> bool {
        let is_news = usage.reserved > self.usage.reserved
            || usage.reserved < self.reported.times(0.875)
            || usage.pause.is_some() != self.usage.pause.is_some();
        if is_news {
            self.reported = usage.reserved;
        }
        is_news
    }
}

impl From<Usage> for Running {
    fn from(usage: Usage) -> Self {
        Self { reported: usage.reserved, usage, cancelled: false, interval: None }
    }
}
