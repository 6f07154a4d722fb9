//! The recent changes in each run, for clients that follow its progress.

use std::collections::{HashMap, VecDeque};

use highwater_common::api::Change;
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use tokio::sync::watch;

/// This covers one second of the fastest run. A client that falls further behind misses changes.
const CHANGES_PER_RUN: usize = 8192;
/// How many ended runs keep their changes, since a client asks for the last changes after the run has ended.
const ENDED_RUNS: usize = 64;

#[derive(Default)]
struct RunProgress {
    changes: VecDeque<(u64, Change)>,
    /// The sender is dropped when the run ends, which wakes every request that waits for the end.
    alive: Option<watch::Sender<()>>,
    /// This sends whenever a job has ended, and is dropped with `alive`. It is made when a request first waits for it.
    job_ends: Option<watch::Sender<()>>,
}

pub struct ProgressLog {
    runs: HashMap<RunId, RunProgress>,
    ended: VecDeque<RunId>,
    next: u64,
    /// How many attempts have ended in each way.
    outcomes: HashMap<Outcome, u64>,
    /// How often those attempts were paused, and for how many seconds in all.
    pauses: (u64, f64),
}

impl ProgressLog {
    pub fn new(epoch: u32) -> Self {
        // Cursors start from the epoch, so one from before a restart lies before every new change. They stay small
        // enough for a JSON number.
        Self {
            runs: HashMap::new(),
            ended: VecDeque::new(),
            outcomes: HashMap::new(),
            pauses: (0, 0.0),
            next: u64::from(epoch % (1 << 16)) << 36,
        }
    }

    pub fn open(&mut self, run: RunId) {
        self.ended.retain(|ended| *ended != run);
        self.runs.insert(run, RunProgress { alive: Some(watch::Sender::new(())), ..RunProgress::default() });
    }

    pub fn push(&mut self, run: RunId, change: Change) {
        if let Some(attempt) = &change.attempt
            && let Some(outcome) = attempt.outcome
        {
            *self.outcomes.entry(outcome).or_default() += 1;
            self.pauses.0 += u64::from(attempt.pauses);
            self.pauses.1 += attempt.paused_s;
        }
        let Some(log) = self.runs.get_mut(&run) else { return };
        if log.changes.len() == CHANGES_PER_RUN {
            log.changes.pop_front();
        }
        log.changes.push_back((self.next, change));
        self.next += 1;
    }

    pub fn close(&mut self, run: RunId) {
        let log = self.runs.entry(run).or_default();
        (log.alive, log.job_ends) = (None, None);
        self.ended.push_back(run);
        if self.ended.len() > ENDED_RUNS
            && let Some(oldest) = self.ended.pop_front()
        {
            self.runs.remove(&oldest);
        }
    }

    /// Returns the number of attempts with each outcome, under the outcome's JSON name.
    pub fn outcomes(&self) -> Vec<(String, u64)> {
        let count = |outcome: Outcome| self.outcomes.get(&outcome).copied().unwrap_or(0);
        Outcome::ALL.map(|outcome| (outcome.to_string().replace(' ', "_"), count(outcome))).into()
    }

    /// Returns how often the attempts that have ended were paused, and for how many seconds in all.
    pub fn pauses(&self) -> (u64, f64) {
        self.pauses
    }

    /// Returns a channel that closes when the run ends, or `None` if the run is not live.
    pub fn watch(&self, run: RunId) -> Option<watch::Receiver<()>> {
        Some(self.runs.get(&run)?.alive.as_ref()?.subscribe())
    }

    /// Like [`Self::watch`], but the channel also changes whenever one of the run's jobs has ended.
    pub fn watch_jobs(&mut self, run: RunId) -> Option<watch::Receiver<()>> {
        let log = self.runs.get_mut(&run).filter(|log| log.alive.is_some())?;
        Some(log.job_ends.get_or_insert_default().subscribe())
    }

    pub fn on_job_ended(&self, run: RunId) {
        if let Some(job_ends) = self.runs.get(&run).and_then(|log| log.job_ends.as_ref()) {
            job_ends.send_replace(());
        }
    }

    /// Returns the changes from `cursor` on, and the cursor for the next call.
    pub fn since(&self, run: RunId, cursor: u64) -> (Vec<Change>, u64) {
        let changes = self.runs.get(&run).map(|log| {
            let first = log.changes.partition_point(|(position, _)| *position < cursor);
            log.changes.range(first..).map(|(_, change)| change.clone()).collect()
        });
        (changes.unwrap_or_default(), self.next)
    }
}
