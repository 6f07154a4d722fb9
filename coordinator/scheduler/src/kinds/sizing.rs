//! How much a task is given: from its file, its history, and the size of the nodes that it may use.

use std::time::Duration;

use highwater_common::api::{Basis, CpuBasis};
use highwater_common::link::{Cap, LEARNED_FLOOR};
use highwater_common::sizing::Habits;
use highwater_common::spark;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{Command, Memory, TaskView};
use highwater_predictor::Predictor;

use super::{Limits, TaskFacts, scaled};
use crate::amount::Amount;
use crate::memory_forecast::MemoryForecast;

/// Whatever is predicted, a task gets at least this many times the cap that it has outgrown, or the memory that the
/// first tasks of its kind use.
pub const LEAST_GROWTH: f64 = 1.25;

/// With no history, a task under `rerun: false` gets the memory that goes with at least this many cpus.
const LEAST_SHARE: Cpus = Cpus::from_millis(250);

/// A task that sizes itself is retried with at most this many times what it has outgrown. Its kind keeps the size
/// with which it succeeds, so a larger step would be wasted on every later task.
const MOST_GROWTH: f64 = 3.0;

/// However many cpus share a node, a task is told to size itself for this much, or for a quarter of all it can have.
const SMALL_ALLOWANCE: Bytes = Bytes::mib(256);

/// A peak that was extrapolated from samples is raised by this factor. The task can grow if that is not enough.
const SAMPLE_MARGIN: f64 = 1.05;

/// What a task's next attempt is to have.
#[derive(Clone, Debug)]
pub struct Need {
    /// What is claimed on the node. Its memory is the reservation, but no less than the smallest cap.
    pub amount: Amount,
    pub reservation: Bytes,
    /// Present if the task may be placed by its memory over time.
    pub forecast: Option<MemoryForecast>,
    pub cap: Cap,
    /// The cpus in `amount`, as the user counts them, and where that figure came from.
    pub cpus: Cpus,
    pub cpus_basis: CpuBasis,
    pub threads: u64,
    pub duration: Option<Duration>,
    /// The standard deviation of the duration, as a share of the duration.
    pub doubt: f64,
    pub basis: Basis,
    /// The number of successes that a learned reservation rests on.
    pub observations: u64,
    /// Whether neither the file nor history says anything of the task's memory.
    pub is_guess: bool,
    /// Tells the user that the task gets less than it asked for.
    pub notice: Option<String>,
    /// The reservation, cap and threads of each step of a `pipe`.
    pub steps: Vec<(Bytes, Cap, u64)>,
}

/// The memory that a learned task should have, were there no limit.
struct Wish {
    memory: Bytes,
    basis: Basis,
    observations: u64,
    is_guess: bool,
}

impl TaskFacts<'_> {
    /// Sizes a task that is one command. Returns `None` if no node can hold it.
    pub fn need(&self, limits: Limits, predictor: &mut Predictor) -> Option<Need> {
        let ceiling = limits.ceiling()?;
        let max = match self.task.memory() {
            Memory::Fixed(size) => {
                return (size <= ceiling).then(|| self.fixed_need(size, limits, predictor));
            }
            Memory::Learned { max, .. } => max,
        };
        if self.task.least_memory().is_some_and(|least| least > ceiling) {
            return None;
        }
        // A task that has outgrown what other programs leave waits for those to end.
        let has_outgrown_ceiling = self.exceeded.is_some_and(|had| had + Bytes::kib(64) >= ceiling);
        if has_outgrown_ceiling && limits.nodes.has_outside_load() {
            return None;
        }
        let allowed = max.unwrap_or(Bytes::MAX);
        let largest = ceiling.min(allowed);
        let Wish { memory: wanted, basis, observations, is_guess } = self.wish(largest, limits, predictor);
        let mut need = self.fixed_need(wanted.max(LEARNED_FLOOR).min(largest), limits, predictor);
        if need.notice.is_none() && wanted.min(allowed) > ceiling && self.exceeded.is_none() {
            let name = self.task.name();
            need.notice = Some(format!("{name} may need {wanted}, and gets all that there is: {ceiling}."));
        }
        let (reservation, cap) = (wanted.min(largest), Cap::Learned { max });
        Some(Need { reservation, cap, basis, observations, is_guess, ..need })
    }

    /// Returns the task's need if it has exactly this much memory.
    pub fn fixed_need(&self, memory: Bytes, limits: Limits, predictor: &mut Predictor) -> Need {
        let (name, asked) = (self.task.name(), self.task.cpus());
        let allowed = asked.min(limits.bound.cpus);
        let counted = scaled(allowed, limits.cpu_unit);
        let cpus = counted.min(limits.nodes.largest.most_cpus(memory));
        let given = if cpus < counted { cpus } else { allowed };
        let gets_fewer = asked > Cpus::ONE && (cpus < counted || allowed < asked);
        let (duration, doubt) = self.duration(predictor);
        Need {
            amount: Amount { memory, cpus, resources: self.task.resources() },
            reservation: memory,
            forecast: None,
            cap: Cap::Fixed,
            cpus: given,
            cpus_basis: self.unlearned_cpus_basis(),
            threads: given.threads(),
            duration,
            doubt,
            basis: Basis::Fixed,
            observations: 0,
            is_guess: false,
            notice: gets_fewer
                .then(|| format!("{name} asks for {asked} cpus, and gets all that there are: {given}.")),
            steps: Vec::new(),
        }
    }

    fn wish(&self, largest: Bytes, limits: Limits, predictor: &mut Predictor) -> Wish {
        let cpus = scaled(self.task.cpus().min(limits.bound.cpus), limits.cpu_unit);
        // A task that cannot be started again must not start on a sliver of memory.
        let least_cpus = if self.task.rerun() { Cpus::ZERO } else { scaled(LEAST_SHARE, limits.cpu_unit) };
        let share = limits.fair_share(cpus.max(least_cpus));
        let written = if let Memory::Learned { start, .. } = self.task.memory() { start } else { None };
        let first_guess = self.sampled.map(|(peak, _)| peak.times(SAMPLE_MARGIN)).or(written);
        let learned = self.memory_estimate(largest, predictor);
        let outgrown = self.exceeded.unwrap_or_default();
        let guess = first_guess.unwrap_or(share.min(largest));
        let borrowed = if learned.is_none() { self.borrowed(guess, largest, predictor) } else { None };

        let mut memory = match (&learned, borrowed) {
            (Some(estimate), _) => estimate.next_reservation(guess),
            (None, Some((bytes, _))) => bytes,
            (None, None) => guess.max(outgrown.times(2.0)),
        };
        memory = memory.max(outgrown.times(LEAST_GROWTH)).max(self.least_by_siblings());
        if self.exceeded.is_some() && (self.task.names_its_memory() || !self.task.oom_exit_codes().is_empty())
        {
            memory = memory.min(outgrown.times(MOST_GROWTH).max(self.seen));
        }

        let mut basis = if self.exceeded.is_some() {
            Basis::Outgrown
        } else if learned.is_some() {
            Basis::History
        } else if self.sampled.is_some() {
            Basis::Samples
        } else if let Some((_, basis)) = borrowed {
            basis
        } else if self.least_by_siblings() > guess {
            Basis::FirstOfKind
        } else if first_guess.is_some() && self.task.job().is_some() {
            Basis::Request
        } else if first_guess.is_some() {
            Basis::FirstGuess
        } else {
            Basis::FairShare
        };
        if self.task.names_its_memory() {
            let share = limits.fair_share(cpus.max(limits.cpu_unit));
            let least = least_allowance(self.task, share, predictor.habits(self.kind), largest);
            if least > memory && self.exceeded.is_none() {
                basis = Basis::FairShare;
            }
            memory = memory.max(least);
        } else if let Some(Command::Spark(_)) = self.task.command() {
            memory = memory.max(spark::reservation_for(spark::SMALLEST_HEAP));
        }
        if let Some(least) = self.task.least_memory().filter(|least| *least > memory) {
            (memory, basis) = (least, Basis::Minimum);
        }
        if let Some(least) = self.least_by_request().filter(|least| *least > memory) {
            memory = least;
            basis = if self.exceeded.is_some() { Basis::Outgrown } else { Basis::Request };
        }
        Wish {
            memory,
            basis,
            observations: learned.as_ref().map_or(0, |estimate| estimate.observations as u64),
            is_guess: learned.is_none() && first_guess.is_none(),
        }
    }

    /// Returns the least that a job's request calls for, whatever has been learned.
    fn least_by_request(&self) -> Option<Bytes> {
        let (job, request) = self.task.job().zip(self.task.memory().requested())?;
        if job.knows_request && self.exceeded.is_some() {
            // A program that fills a heap or a buffer of the requested size needs some room beside that.
            return Some(request.times(LEAST_GROWTH));
        }
        (job.reserves_request || !self.task.rerun()).then_some(request)
    }
}

/// Returns the least that a learned task is told to size itself for. This never follows what the task has used.
/// Otherwise a task that takes a part of what it is told would be told less on every run.
pub fn least_allowance(task: TaskView, share: Bytes, habits: Habits, largest: Bytes) -> Bytes {
    let known = task.memory().requested().max(habits.enough_bytes).unwrap_or_default();
    let small = SMALL_ALLOWANCE.min(largest.times(0.25));
    share.max(known).max(small).min(largest)
}
