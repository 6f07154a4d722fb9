//! Tracks the coordinator's allocations, and decides when to submit or release one. This module does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::{
    AllocationList, AllocationSize as Size, AllocationState as State, AllocationStatus,
};
use highwater_common::ids::NodeName;
use highwater_common::units::{Time, duration};
use highwater_scheduler::{NodeUse, Want};
use serde::{Deserialize, Serialize};

use super::queue::{Job, Progress};
use super::sizing;

/// The pause before a submission that follows a failure or joins a pending job. It doubles with each further
/// failure or pending job.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How long a task must wait for room on the existing nodes before an allocation is requested for it.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long an allocation may be unused when another is needed and no more are allowed.
const IDLE_BEFORE_REPLACEMENT: Duration = Duration::from_secs(3);
/// How long a job may run without its agent in touch.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);
/// How long a job may take to end. After that it stops counting as an allocation, as its host may hang.
const LONGEST_ENDING: Duration = Duration::from_secs(60);
const KEPT_WHEN_OVER: usize = 20;

/// The allocations' nodes that the scheduler knows.
pub type Nodes = BTreeMap<NodeName, NodeUse>;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub largest: Size,
    pub most_allocations: usize,
    pub idle: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub status: AllocationStatus,
    pub token_hash: String,
    has_joined: bool,
    was_used: bool,
    has_failed: bool,
    /// When the allocation last ran a task, or was last expected to take a waiting one.
    #[serde(skip)]
    needed_at: Time,
    /// Whether its node has the only copy of a file that a waiting task may need.
    #[serde(skip)]
    has_only_copies: bool,
}

impl Entry {
    fn enter(&mut self, now: Time, state: State) {
        if self.status.state != state {
            self.status.state = state;
            self.status.changed_at = now;
            self.needed_at = now;
        }
    }

    fn is_requested(&self) -> bool {
        matches!(self.status.state, State::Submitting | State::Pending | State::Starting)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Submit(Size),
    /// The driver skips this step if the node has become busy.
    Release {
        name: String,
        ending: Ending,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Done(String),
    Failed(String),
}

/// The failures since an allocation last ran its first task. `at`, `size` and `reason` describe the latest failure.
#[derive(Debug)]
struct Failures {
    count: u32,
    at: Time,
    size: Size,
    reason: String,
}

fn pause(count: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(count.saturating_sub(1))).min(LONGEST_PAUSE)
}

#[derive(Debug)]
pub struct Allocations {
    limits: Limits,
    pub entries: Vec<Entry>,
    failures: Option<Failures>,
    minimum: sizing::Minimum,
    submitted_at: Time,
    joined_at: Time,
    /// True if some waiting tasks fit none of the allocations that have been requested.
    lacks_capacity: bool,
}

impl Allocations {
    pub fn new(now: Time, limits: Limits, mut entries: Vec<Entry>) -> Self {
        for entry in &mut entries {
            entry.needed_at = now;
            // No agent could be in touch while there was no coordinator.
            if matches!(entry.status.state, State::Starting | State::Silent) {
                entry.status.changed_at = now;
            }
        }
        Self {
            limits,
            entries,
            failures: None,
            minimum: sizing::Minimum::default(),
            submitted_at: Time::EPOCH,
            joined_at: now,
            lacks_capacity: false,
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.status.state.is_over())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.status.name == name)
    }

    /// Call this before `sbatch` runs, so that the job can be found again if the coordinator dies.
    pub fn on_submitting(&mut self, now: Time, name: String, token_hash: String, size: Size) {
        let status = AllocationStatus {
            name,
            job: None,
            state: State::Submitting,
            changed_at: now,
            reason: None,
            size,
            host: None,
        };
        self.entries.push(Entry {
            status,
            token_hash,
            has_joined: false,
            was_used: false,
            has_failed: false,
            has_only_copies: false,
            needed_at: now,
        });
        self.submitted_at = now;
    }

    /// A submission that seems to have failed may have got through, so it is released like any other.
    pub fn on_submitted(&mut self, now: Time, name: &str, job: Result<String, String>) {
        match (self.position(name), job) {
            (Some(index), Ok(job)) => {
                self.entries[index].status.job = Some(job);
                self.entries[index].enter(now, State::Pending);
            }
            (_, Err(cause)) => self.on_releasing(now, name, Ending::Failed(cause)),
            (None, Ok(_)) => {}
        }
    }

    pub fn on_releasing(&mut self, now: Time, name: &str, ending: Ending) {
        let Some(index) = self.position(name) else { return };
        self.note_ending(now, index, ending);
        self.entries[index].enter(now, State::Releasing);
    }

    fn note_ending(&mut self, now: Time, index: usize, ending: Ending) {
        let entry = &mut self.entries[index];
        entry.has_failed = matches!(ending, Ending::Failed(_));
        let (Ending::Done(reason) | Ending::Failed(reason)) = ending;
        entry.status.reason = Some(reason.clone());
        if entry.has_failed {
            self.minimum.learn(entry.status.size, &reason);
            let count = self.failures.as_ref().map_or(0, |failures| failures.count) + 1;
            self.failures = Some(Failures { count, at: now, size: entry.status.size, reason });
        }
    }

    pub fn on_nodes(&mut self, now: Time, nodes: &Nodes) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.status.state.is_over()) {
            let Some(node) = entry.status.node().and_then(|name| nodes.get(&name)) else { continue };
            if !entry.has_joined {
                entry.has_joined = true;
                self.joined_at = now;
            }
            entry.has_only_copies = node.has_only_copies;
            let needed_at = if node.is_busy { Some(now) } else { node.used_at };
            if needed_at.is_some() && !entry.was_used {
                entry.was_used = true;
                self.failures = None;
            }
            if entry.status.state != State::Releasing {
                entry.status.reason = None;
                entry.enter(now, if node.is_up { State::Up } else { State::Silent });
            }
            entry.needed_at = entry.needed_at.max(needed_at.unwrap_or_default());
        }
    }

    /// Updates the allocations from Slurm's queue, and returns the names of the jobs to cancel. `output_tail`
    /// returns the end of a job's output.
    pub fn on_queue(&mut self, now: Time, jobs: &[Job], output_tail: impl Fn(&str) -> String) -> Vec<String> {
        let mut unwanted = Vec::new();
        for index in 0..self.entries.len() {
            let entry = &mut self.entries[index];
            let AllocationStatus { name, state, job: id, .. } = entry.status.clone();
            let job = jobs.iter().find(|job| job.name == name && id.as_ref().is_none_or(|id| *id == job.id));
            let is_releasing = state == State::Releasing;
            match job.map(|job| (job, job.progress())) {
                _ if state.is_over() => {}
                // Its agent has yet to hand in its last results.
                Some((_, Progress::Ending)) if state == State::Up => {}
                Some((_, Progress::Ending)) if !is_releasing => {
                    entry.status.reason = None;
                    entry.enter(now, State::Releasing);
                }
                Some((_, Progress::Ending)) if now - entry.status.changed_at < LONGEST_ENDING => {}
                None | Some((_, Progress::Ending | Progress::Ended)) => {
                    let how = job.map_or("is not in Slurm's queue".into(), Job::how_it_ended);
                    if !is_releasing || entry.status.reason.is_none() {
                        let ending = match entry.was_used {
                            true => Ending::Done(how),
                            false => {
                                Ending::Failed(format!("{how} before it ran a task{}", output_tail(&name)))
                            }
                        };
                        self.note_ending(now, index, ending);
                    }
                    let entry = &mut self.entries[index];
                    entry.enter(now, if entry.has_failed { State::Failed } else { State::Ended });
                }
                Some(_) if is_releasing => unwanted.push(name),
                Some((job, progress)) => {
                    (entry.status.job, entry.status.host) = (Some(job.id.clone()), job.host.clone());
                    if let Some(cause) = Self::follow(now, entry, job, progress, &output_tail) {
                        self.on_releasing(now, &name, Ending::Failed(cause));
                        unwanted.push(name);
                    }
                }
            }
        }
        unwanted
    }

    /// Updates the entry of a pending or running job. Returns the reason if the job will never be of use.
    fn follow(
        now: Time,
        entry: &mut Entry,
        job: &Job,
        progress: Progress,
        output_tail: impl Fn(&str) -> String,
    ) -> Option<String> {
        if entry.status.state == State::Up {
            None
        } else if progress == Progress::Pending {
            entry.enter(now, State::Pending);
            entry.status.reason = job.why_pending();
            job.why_never_starts()
        } else {
            entry.enter(now, if entry.has_joined { State::Silent } else { State::Starting });
            entry.status.reason = None;
            (now - entry.status.changed_at >= LONGEST_SILENCE).then(|| {
                let (time, said) = (duration::human(LONGEST_SILENCE), output_tail(&job.name));
                format!("ran for {time} with no word from its agent, which must be able to reach --slurm-url{said}")
            })
        }
    }

    /// Returns the next step, if there is one.
    pub fn plan(&mut self, now: Time, wants: &[Want]) -> Option<Step> {
        let Limits { largest, most_allocations, idle } = self.limits;
        // Waiting counts from when the last node joined, since that node was sized to run brief tasks one after
        // another.
        let counts = |want: &&Want| {
            let patience =
                if want.duration.is_some_and(|it| it < sizing::BRIEF) { sizing::BRIEF } else { PATIENCE };
            want.waited.is_none_or(|waited| waited.min(now - self.joined_at) >= patience)
        };
        let mut left: Vec<&Want> = wants.iter().collect();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_requested()) {
            if sizing::cover(entry.status.size, &mut left) {
                entry.needed_at = now;
            }
        }
        left.retain(counts);
        let smaller = self.failures.as_ref().map(|failures| sizing::half_of(failures.size, largest));
        let size = smaller.into_iter().chain([largest]).find_map(|bound| sizing::size_for(&left, bound));
        let size = size.map(|size| self.minimum.raise(size, largest));
        self.lacks_capacity = size.is_some();
        let is_full = self.open().count() >= most_allocations;
        let must_replace_one =
            self.lacks_capacity && is_full && self.open().all(|it| it.status.state != State::Releasing);
        let longest_unused = if must_replace_one { IDLE_BEFORE_REPLACEMENT.min(idle) } else { idle };
        let is_unused = |entry: &&Entry| {
            (entry.status.state == State::Up || entry.is_requested())
                && now - entry.needed_at >= longest_unused
        };
        // Files are given up only if a task could otherwise not start before an allocation's time ran out.
        let is_stuck = must_replace_one
            && left.iter().any(|want| want.waited.is_none())
            && self.open().all(|entry| is_unused(&entry));
        let unused = self.open().filter(is_unused).filter(|entry| is_stuck || !entry.has_only_copies);
        if let Some(entry) = unused.min_by_key(|entry| (entry.has_only_copies, entry.needed_at)) {
            return Some(Step::Release {
                name: entry.status.name.clone(),
                ending: self.why_unused(now, entry, &left),
            });
        }
        if is_full || now < self.next_submission() {
            return None;
        }
        size.map(Step::Submit)
    }

    fn why_unused(&self, now: Time, entry: &Entry, waiting: &[&Want]) -> Ending {
        let was_meant_for_some = || waiting.iter().any(|want| sizing::holds(entry.status.size, want));
        if entry.has_joined && !entry.was_used && was_meant_for_some() {
            let cause =
                "took none of the waiting tasks, as its node had too little memory, time or gpus for them";
            Ending::Failed(cause.into())
        } else if now - entry.needed_at < self.limits.idle {
            Ending::Done("made way for one of another size".into())
        } else if entry.has_joined {
            Ending::Done("was idle".into())
        } else {
            Ending::Done("was no longer needed".into())
        }
    }

    fn next_submission(&self) -> Time {
        let after_failure = self.failures.as_ref().map(|failures| failures.at + pause(failures.count));
        let pending = self.open().filter(|entry| entry.is_requested()).count();
        let beside_pending =
            (pending > 0).then(|| self.submitted_at + pause(pending.try_into().unwrap_or(u32::MAX)));
        after_failure.max(beside_pending).unwrap_or_default()
    }

    /// Forgets the oldest allocations that are over, except those whose nodes the scheduler still knows.
    pub fn prune(&mut self, nodes: &Nodes) {
        let mut excess = (self.entries.len() - self.open().count()).saturating_sub(KEPT_WHEN_OVER);
        self.entries.retain(|Entry { status, .. }| {
            let goes = excess > 0
                && status.state.is_over()
                && status.node().is_none_or(|node| !nodes.contains_key(&node));
            excess -= usize::from(goes);
            !goes
        });
    }

    /// Returns the list for the API. `slurm_error` says why the coordinator cannot use Slurm at all, if that is so.
    pub fn view(&self, now: Time, slurm_error: Option<&str>) -> AllocationList {
        let coming = self.open().find(|entry| entry.is_requested()).map(|Entry { status, .. }| {
            let reason = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let job = status.job.as_ref().unwrap_or(&status.name);
            format!("Slurm job {job} ({}) is {}{reason}.", status.size, status.state)
        });
        let failed =
            self.failures.as_ref().filter(|_| self.lacks_capacity || coming.is_some()).map(|failures| {
                let next = Some(self.next_submission()).filter(|next| *next > now && self.lacks_capacity);
                let next = next.map(|next| format!(" The next try is at {next:.0}.")).unwrap_or_default();
                format!("An allocation ({}) {}.{next}", failures.size, failures.reason.trim_end_matches('.'))
            });
        let most = self.limits.most_allocations;
        let full = (self.lacks_capacity
            && self.open().filter(|it| it.status.state != State::Releasing).count() >= most)
            .then(|| {
                format!("No more allocations are asked for than the {most} of --slurm-max-allocations.")
            });
        let sentences = [slurm_error.map(String::from), coming, failed, full];
        AllocationList {
            largest: Some(self.limits.largest),
            notice: sentences.into_iter().flatten().reduce(|all, next| format!("{all} {next}")),
            allocations: self.entries.iter().map(|entry| entry.status.clone()).collect(),
        }
    }
}
