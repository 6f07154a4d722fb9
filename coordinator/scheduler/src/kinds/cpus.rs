//! How many cpus a task counts as if it has no `cpus`: what its kind has been seen to use, fitted to the nodes.
//!
//! Only what the task takes of its node and its run's bounds follows from this. The threads that it is told, and the
//! first guess of its memory, follow its `cpus` alone. Otherwise they would change what is measured next.

use highwater_common::api::{CpuBasis, LearnedCpus};
use highwater_common::units::Cpus;
use highwater_predictor::Predictor;

use super::{Limits, Need, TaskFacts, scaled};

/// Tasks of one size are to keep at least this many hundredths of a node busy.
const LEAST_BUSY_PERCENT: u64 = 85;
/// A learned figure is at most this many hundredths of a node, so that a small neighbour does not keep the task from
/// starting. Two such tasks still do not fit together.
const LARGEST_PERCENT: u64 = 75;

impl TaskFacts<'_> {
    /// Returns what history says of the task's cpus, if that is to decide them.
    pub fn learned_cpus(&self, predictor: &Predictor) -> Option<LearnedCpus> {
        if self.unlearned_cpus_basis() != CpuBasis::Unmeasured {
            return None;
        }
        predictor.cpus(self.kind, self.input)
    }

    /// Replaces the cpus of a whole task's need with those that have been learned, if any.
    pub fn with_learned_cpus(&self, mut need: Need, limits: Limits, predictor: &Predictor) -> Need {
        let Some(learned) = self.learned_cpus(predictor) else { return need };
        let on_node = limits.nodes.for_learned_cpus.most_cpus(need.amount.memory);
        let room = unscaled(on_node, limits.cpu_unit).min(limits.bound.cpus);
        // These two bounds are ways to say how many tasks run at once: one at a time, and as with `make -j`.
        let counts_tasks = limits.bound.cpus < Cpus::whole(2) || limits.cpu_unit < Cpus::ONE;
        let (cpus, basis) = if learned.counts_as >= Cpus::ONE {
            (fit_wide(learned.counts_as, room), CpuBasis::History)
        } else if counts_tasks {
            (Cpus::ONE, CpuBasis::Bound)
        } else {
            fit_light(learned, room)
        };
        need.cpus_basis = basis;
        let counted = scaled(cpus, limits.cpu_unit);
        if cpus > Cpus::ONE || (cpus < Cpus::ONE && counted < need.amount.cpus) {
            need.cpus = cpus;
            need.amount.cpus = counted;
        }
        need
    }
}

/// Converts cpus as they count on a node to cpus as the user counts them.
fn unscaled(cpus: Cpus, unit: Cpus) -> Cpus {
    Cpus::from_millis(cpus.millis().saturating_mul(1000) / unit.millis().max(1))
}

/// Fits a whole number of cpus to a node with `room` cpus. If tasks of that size would leave much of the node idle,
/// the figure is lowered until one more fits.
fn fit_wide(cpus: Cpus, room: Cpus) -> Cpus {
    let (room, cpus) = (room.millis(), cpus.min(room).millis().max(1));
    let fitting = room / cpus;
    let fills_room = fitting * cpus * 100 >= room * LEAST_BUSY_PERCENT;
    let fitted = if fills_room { cpus } else { room / (fitting + 1) };
    Cpus::from_millis(fitted.min(room * LARGEST_PERCENT / 100)).max(Cpus::ONE)
}

/// Raises a part of a cpu, if need be, so that no more tasks run at once than their kind gains from.
fn fit_light(learned: LearnedCpus, room: Cpus) -> (Cpus, CpuBasis) {
    let share = learned.most_at_once.map(|most| Cpus::from_millis(room.millis() / u64::from(most.max(1))));
    match share.filter(|share| *share > learned.counts_as) {
        Some(share) => (share.min(Cpus::ONE), CpuBasis::Crowding),
        None => (learned.counts_as, CpuBasis::History),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_tasks_fill_a_node_without_swamping_it() {
        for room in 2..=130 {
            for demand in 1..=2 * room {
                let each = fit_wide(Cpus::whole(demand), Cpus::whole(room));
                let at_once = u32::try_from(Cpus::whole(room).millis() / each.millis()).unwrap();
                let load = f64::from(at_once * demand.min(room)) / f64::from(room);
                assert!((0.85..1.7).contains(&load), "{demand} of {room} counts as {each}");
            }
        }
    }
}
