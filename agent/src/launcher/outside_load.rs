//! Works out how much memory to withhold from the node's offer, because other processes use it.

use std::collections::VecDeque;

use highwater_common::link::OutsideLoad;
use highwater_common::units::Bytes;

use crate::cgroup::Location;
use crate::proc;

/// A task's growth shows on the machine before it shows in the task's samples, so a shortage must last for this many
/// readings.
const READINGS: usize = 3;
/// A smaller shortage may be the agent's own memory.
const NEGLIGIBLE: Bytes = Bytes::mib(32);
/// The offer moves in this many steps, since the coordinator stores each change and sizes waiting tasks afresh.
const STEPS: u64 = 32;
/// Stalls for a share of the time below this range are ordinary. Within it, the same share of memory is withheld, and
/// never more than its end.
const PRESSURE: std::ops::RangeInclusive<f64> = 0.1..=0.5;
/// If more than this share of the capacity is free, stalls come from a task at its own cap.
pub const SHORT: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub capacity: Bytes,
    /// The memory that tasks use.
    pub ours: Bytes,
    /// The memory that is still available, on the machine and under the limits of the agent's cgroup.
    pub available: Bytes,
    pub pressure: f64,
}

impl Reading {
    fn load(self) -> OutsideLoad {
        let room = self.capacity.min(self.ours + self.available);
        let is_under_pressure =
            self.pressure >= *PRESSURE.start() && self.available < self.capacity.times(SHORT);
        let for_stalls = room.times(if is_under_pressure { self.pressure.min(*PRESSURE.end()) } else { 0.0 });
        OutsideLoad { withheld: self.capacity - room + for_stalls, is_under_pressure }
    }
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub cgroup: Option<Location>,
    recent: VecDeque<OutsideLoad>,
    pub load: OutsideLoad,
    /// The agent has yet to be told of `load`.
    pub is_unreported: bool,
}

impl Tracker {
    pub fn new() -> Self {
        let (memberships, mounts) = proc::own_cgroups();
        let own = Location::find("memory", &memberships, &mounts);
        let installed = proc::installed_memory().unwrap_or(Bytes::MAX);
        Self {
            cgroup: own.filter(|own| own.memory_limit().is_some_and(|it| it < installed)),
            ..Self::default()
        }
    }

    pub fn note(&mut self, reading: Reading) {
        self.recent.truncate(READINGS - 1);
        self.recent.push_front(reading.load());
        let wanted = self.recent.iter().map(|load| load.withheld).min().unwrap_or_default();
        let step = Bytes::mib(((reading.capacity.0 / STEPS) >> 20).max(1));
        let withheld = match self.load.withheld {
            _ if wanted < NEGLIGIBLE => Bytes::ZERO,
            now if wanted <= now && now <= wanted + step + step => now,
            _ => Bytes(wanted.0.next_multiple_of(step.0)),
        };
        // A node that offered nothing would look like one that can never hold a task.
        let withheld = withheld.min(reading.capacity - step);
        let load =
            OutsideLoad { withheld, is_under_pressure: self.recent.iter().all(|it| it.is_under_pressure) };
        self.is_unreported |= self.load != load;
        self.load = load;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is withheld of 3200 MiB after each reading of (ours, available, pressure).
    fn withheld(surveys: &[(u64, u64, f64)]) -> Vec<u64> {
        let mut watch = Tracker::default();
        let after = |&(ours, available, pressure): &(u64, u64, f64)| {
            let [capacity, ours, available] = [3200, ours, available].map(Bytes::mib);
            watch.note(Reading { capacity, ours, available, pressure });
            watch.load.withheld.0 >> 20
        };
        surveys.iter().map(after).collect()
    }

    #[test]
    fn only_a_lasting_shortage_is_withheld_and_it_is_given_back_at_once() {
        let (idle, short) = ((0, 4000, 0.0), (1000, 1250, 0.0));
        assert_eq!(withheld(&[idle, short, short, short, idle]), [0, 0, 0, 1000, 0]);
    }

    #[test]
    fn what_tasks_use_is_no_outside_load() {
        assert_eq!(withheld(&[(3100, 200, 0.0)]), [0]);
    }

    #[test]
    fn a_load_that_wavers_does_not_move_the_offer() {
        let surveys = [2190, 2210, 2190, 2290, 2190].map(|available| (0, available, 0.0));
        assert_eq!(withheld(&surveys), [1100; 5]);
    }

    #[test]
    fn stalls_count_only_when_the_machine_is_short() {
        assert_eq!(withheld(&[(1000, 3000, 0.25)]), [0]);
        assert_eq!(withheld(&[(3000, 200, 0.25)]), [800]);
        assert_eq!(withheld(&[(0, 0, 1.0)]), [3100]);
    }
}
