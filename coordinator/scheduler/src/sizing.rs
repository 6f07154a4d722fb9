//! How much a task is given: from its file, its history and the size of the nodes that it can use.

pub mod advice;
pub mod habits;
mod heaps;

use std::time::Duration;

use highwater_common::api::Basis;
use highwater_common::history::Kind;
use highwater_common::ids::NodeName;
use highwater_common::link::{Cap, LEARNED_FLOOR};
use highwater_common::sizing::Habits;
use highwater_common::spark;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{Command, Memory, TaskView};
use highwater_predictor::{Predictor, Query};

use crate::amount::Amount;
use crate::lane::Reach;

/// Stands in for a duration of which nothing is known, in ranks and plans.
pub const UNKNOWN_DURATION: Duration = Duration::from_secs(60);

/// Whatever is predicted, a task gets at least this many times the cap that it has outgrown, or what the
/// first tasks of a new kind use.
pub const LEAST_GROWTH: f64 = 1.25;

/// With no history, a task under `rerun: false` gets the memory that goes with at least so many cpus.
const LEAST_SHARE: Cpus = Cpus::from_millis(250);

/// A task that sizes itself is retried with at most this many times what it has outgrown. What it then succeeds
/// with stays its kind's allowance, so a leap would be wasted on every later task.
const MOST_GROWTH: f64 = 3.0;

/// However many cpus share a node, a task is told to size itself for this much, or for a quarter of all it can have.
const SMALL_ALLOWANCE: Bytes = Bytes::mib(256);

/// What a peak that was extrapolated from samples is raised by. The task can grow if that is not enough.
const SAMPLE_MARGIN: f64 = 1.05;

/// The standard deviation, as a share of the duration: of that stand-in, of a `duration` in the file, and at least.
pub const UNKNOWN_DOUBT: f64 = 1.0;
const GUESS_DOUBT: f64 = 0.3;
const LEAST_DOUBT: f64 = 0.05;

/// What a task's next attempt is to have.
#[derive(Clone, Debug)]
pub struct Need {
    /// What is counted on the node: the reservation, but no less than the floor under its cap.
    pub amount: Amount,
    pub reservation: Bytes,
    pub cap: Cap,
    pub threads: u64,
    pub duration: Option<Duration>,
    /// The standard deviation of that, as a share of it.
    pub doubt: f64,
    pub basis: Basis,
    /// The successes that a learned reservation rests on.
    pub observations: u64,
    /// Neither the file nor history says anything of its memory.
    pub is_guess: bool,
    /// Says that it gets less than it asked for.
    pub notice: Option<String>,
    /// The reservation, cap and threads of each step of a `pipe`.
    pub steps: Vec<(Bytes, Cap, u64)>,
}

/// A task, and what is known of it so far.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub task: TaskView<'a>,
    pub kind: &'a Kind,
    pub input: Option<Bytes>,
    pub exceeded: Option<Bytes>,
    /// The most that tasks of its kind have been seen to use, while none has succeeded, unless samples foresaw it.
    pub seen: Bytes,
    /// The peak and duration that samples point to.
    pub sampled: Option<(Bytes, Duration)>,
}

/// What bounds a run's tasks.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub reach: &'a Reach,
    /// What the run's scratch takes of the node.
    pub beside: Bytes,
    /// The run's bounds, with cpus as the user counts them.
    pub bound: &'a Amount,
    /// What one of the run's cpus counts as on a node. It is less than one where the run oversubscribes.
    pub cpu_unit: Cpus,
}

impl Limits<'_> {
    /// The most memory that one attempt can have. `None` while there is no node for it.
    pub fn ceiling(&self) -> Option<Bytes> {
        Some((self.reach.most_memory()? - self.beside).min(self.bound.memory))
            .filter(|most| *most > Bytes::ZERO)
    }
}

/// Cpus as a user counts them, as they count on a node.
pub fn scaled(cpus: Cpus, unit: Cpus) -> Cpus {
    Cpus::from_millis((cpus.millis().saturating_mul(unit.millis()) / 1000).max(1))
}

impl Subject<'_> {
    fn ask<T>(&self, largest: Bytes, question: impl FnOnce(&Query) -> T) -> T {
        let (features, requested) = (self.task.features(), self.task.memory().requested());
        question(&Query {
            input: self.input,
            features: &features,
            requested,
            exceeded: self.exceeded,
            largest,
        })
    }

    /// A duration and the doubt in it. History overrides the file's `duration`, which is only a first guess.
    pub fn expectation(&self, predictor: &mut Predictor) -> Option<(Duration, f64)> {
        let learned = self.ask(Bytes::MAX, |query| predictor.duration(self.kind, query));
        let learned = learned.map(|it| {
            (
                it.mean,
                it.deviation
                    .div_duration_f64(it.mean.max(Duration::from_nanos(1)))
                    .clamp(LEAST_DOUBT, UNKNOWN_DOUBT),
            )
        });
        let guess = self.sampled.map(|(_, duration)| duration).or(self.task.duration());
        let (expected, doubt) = learned.or(guess.map(|guess| (guess, GUESS_DOUBT)))?;
        Some((expected.min(self.task.timeout().unwrap_or(Duration::MAX)), doubt))
    }

    /// On one node, beside so many attempts. `None` without history.
    pub fn duration_on(&self, node: &NodeName, others: usize, predictor: &mut Predictor) -> Option<Duration> {
        let learned =
            self.ask(Bytes::MAX, |query| predictor.duration_on(self.kind, query, node, others as f64))?;
        Some(learned.mean.min(self.task.timeout().unwrap_or(Duration::MAX)))
    }

    pub fn is_learned(&self, predictor: &mut Predictor) -> bool {
        Self { exceeded: None, ..*self }.learned_memory(predictor).is_some()
    }

    /// Its first reservation, were there no limit.
    pub fn learned_memory(&self, predictor: &mut Predictor) -> Option<Bytes> {
        self.ask(Bytes::MAX, |query| predictor.memory(self.kind, query))?.ladder.first().copied()
    }

    pub fn learned_duration(&self, predictor: &mut Predictor) -> Option<Duration> {
        Some(self.ask(Bytes::MAX, |query| predictor.duration(self.kind, query))?.mean)
    }

    /// As [`Need`] has it.
    pub fn duration(&self, predictor: &mut Predictor) -> (Option<Duration>, f64) {
        let (duration, doubt) = self.expectation(predictor).unzip();
        (duration, doubt.unwrap_or(UNKNOWN_DOUBT))
    }

    /// The cpus and threads that it gets on a node with this much memory, and a notice if it asks for more.
    pub fn cpus(&self, memory: Bytes, limits: Limits) -> (Cpus, u64, Option<String>) {
        let (name, asked) = (self.task.name(), self.task.cpus());
        let allowed = asked.min(limits.bound.cpus);
        let counted = scaled(allowed, limits.cpu_unit);
        let taken = counted.min(limits.reach.most_cpus(memory));
        let given = if taken < counted { taken } else { allowed };
        let notice = (asked > Cpus::ONE && (taken < counted || allowed < asked))
            .then(|| format!("{name} asks for {asked} cpus, and gets all that there are: {given}."));
        (taken, given.threads(), notice)
    }

    /// `None` if no node can hold it.
    pub fn need(&self, limits: Limits, predictor: &mut Predictor) -> Option<Need> {
        let (name, ceiling) = (self.task.name(), limits.ceiling()?);
        let cpus = scaled(self.task.cpus().min(limits.bound.cpus), limits.cpu_unit);
        let (mut notice, mut is_guess, mut basis, mut observations) = (None, false, Basis::Fixed, 0);
        let (reservation, memory, cap) = match self.task.memory() {
            Memory::Fixed(size) if size > ceiling => return None,
            Memory::Fixed(size) => (size, size, Cap::Fixed),
            Memory::Learned { start, max } => {
                let start = self.sampled.map(|(peak, _)| peak.times(SAMPLE_MARGIN)).or(start);
                // A task that cannot be started again does not start on a sliver of memory.
                let least = if self.task.rerun() { Cpus::ZERO } else { scaled(LEAST_SHARE, limits.cpu_unit) };
                let share = fair_share(cpus.max(least), limits);
                let max_or_any = max.unwrap_or(Bytes::MAX);
                let largest = ceiling.min(max_or_any);
                // It has outgrown what outside load leaves, so it waits for that to go.
                let is_loaded = limits.reach.most_memory() < limits.reach.whole_memory;
                if is_loaded && self.exceeded.is_some_and(|had| had + Bytes::kib(64) >= ceiling) {
                    return None;
                }
                let learned = self.ask(largest, |query| predictor.memory(self.kind, query));
                is_guess = learned.is_none() && start.is_none();
                observations = learned.as_ref().map_or(0, |estimate| estimate.observations as u64);
                basis = match () {
                    () if self.exceeded.is_some() => Basis::Outgrown,
                    () if learned.is_some() => Basis::History,
                    () if self.sampled.is_some() => Basis::Samples,
                    () if start.is_some() => Basis::FirstGuess,
                    () if self.seen.times(LEAST_GROWTH) > share => Basis::FirstOfKind,
                    () => Basis::FairShare,
                };
                let wanted =
                    learned.and_then(|estimate| estimate.ladder.first().copied()).unwrap_or_else(|| {
                        let doubled = self.exceeded.unwrap_or_default().times(2.0);
                        start.unwrap_or(share.min(largest)).max(doubled)
                    });
                let wanted = wanted.max(self.exceeded.unwrap_or_default().max(self.seen).times(LEAST_GROWTH));
                let sizes_itself = || self.task.names_its_memory() || !self.task.oom_exit_codes().is_empty();
                let longest = self.exceeded.filter(|_| sizes_itself()).map(|had| had.times(MOST_GROWTH));
                let wanted = wanted.min(longest.unwrap_or(Bytes::MAX).max(self.seen));
                let wanted = match self.task.command() {
                    _ if self.task.names_its_memory() => {
                        let share = fair_share(cpus.max(limits.cpu_unit), limits);
                        let least = least_allowance(self.task, share, predictor.habits(self.kind), largest);
                        if least > wanted && self.exceeded.is_none() {
                            basis = Basis::FairShare;
                        }
                        wanted.max(least)
                    }
                    Some(Command::Spark(_)) => wanted.max(spark::reservation_for(spark::SMALLEST_HEAP)),
                    _ => wanted,
                };
                if wanted.min(max_or_any) > ceiling && self.exceeded.is_none() {
                    notice =
                        Some(format!("{name} may need {wanted}, and gets all that there is: {ceiling}."));
                }
                (wanted.min(largest), wanted.max(LEARNED_FLOOR).min(largest), Cap::Learned { max })
            }
        };
        let (cpus, threads, fewer_cpus) = self.cpus(memory, limits);
        let (notice, (duration, doubt)) = (fewer_cpus.or(notice), self.duration(predictor));
        let amount = Amount { memory, cpus, resources: self.task.resources() };
        Some(Need {
            amount,
            reservation,
            cap,
            threads,
            duration,
            doubt,
            basis,
            observations,
            is_guess,
            notice,
            steps: Vec::new(),
        })
    }
}

/// The least that a learned task is told to size itself for. This never follows what the task has used, or one that
/// takes a part of what it is told would be told less on every run.
fn least_allowance(task: TaskView, share: Bytes, habits: Habits, largest: Bytes) -> Bytes {
    let known = task.memory().requested().max(habits.enough_bytes).unwrap_or_default();
    share.max(known).max(SMALL_ALLOWANCE.min(largest.times(0.25))).min(largest)
}

/// The memory that goes with so many cpus, on a node and within the run's bounds.
fn fair_share(cpus: Cpus, limits: Limits) -> Bytes {
    let usable_cpus = scaled(limits.bound.cpus, limits.cpu_unit).min(limits.reach.total_cpus);
    let per_cpu = limits.reach.memory_per_cpu.min(limits.bound.memory.as_f64() / usable_cpus.as_f64());
    // Rounded down, so that the shares of all the cpus fit together.
    Bytes::from_f64((per_cpu * cpus.as_f64()).floor()).max(Bytes(1))
}
