//! What can go wrong, and what an operator can do.

use highwater_common::units::Time;

use super::clock::Event;
use super::coordinator::LEASE;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// Besides this, messages are only late and repeated.
    CoordinatorOnly,
    Anything,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CoordinatorCrash,
    CoordinatorPause,
    Cancel,
    Drain,
    AgentCrash,
    AgentStop,
    LauncherDeath,
    PowerCut,
    Partition,
    /// The machine is replaced by an empty one of the same name.
    Replacement,
    /// A file goes from a node, and nobody is told.
    FileLoss,
}

impl Weather {
    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        const ALL: [Fault; 18] = [
            CoordinatorCrash,
            CoordinatorCrash,
            CoordinatorCrash,
            CoordinatorCrash,
            CoordinatorCrash,
            CoordinatorPause,
            Drain,
            Cancel,
            AgentCrash,
            AgentCrash,
            AgentStop,
            LauncherDeath,
            PowerCut,
            Partition,
            Partition,
            Replacement,
            FileLoss,
            FileLoss,
        ];
        if self == Self::Anything { &ALL } else { &ALL[..8] }
    }
}

impl World {
    pub fn inflict(&mut self, fault: Fault) {
        let (clock, audit) = (&mut self.clock, &mut self.audit);
        let longest = [50, 1000, 20_000][clock.rng.usize(..3)];
        let (until, index) = (clock.within(longest), clock.rng.usize(..self.machines.len()));
        let (machine, is_running) = (&mut self.machines[index], self.stalled_until <= clock.now);
        let Some(coordinator) = self.coordinator.as_mut().filter(|_| is_running) else {
            return self.inflict_on_machine(fault, index, until);
        };
        match fault {
            Fault::CoordinatorCrash | Fault::CoordinatorPause => {
                if matches!(fault, Fault::CoordinatorCrash) {
                    coordinator.has_unsynced().then(|| audit.note("unsynced at a crash"));
                    self.coordinator = None;
                } else if until - clock.now > LEASE {
                    audit.note("paused past a lease");
                }
                self.stalled_until = until;
                clock.at(until, Event::Coordinator);
            }
            Fault::Cancel => {
                coordinator.scheduler.on_cancel(self.runs[clock.rng.usize(..self.runs.len())].id)
            }
            // It may not have joined yet. Every node is resumed when the faults stop.
            Fault::Drain if clock.rng.bool() => _ = coordinator.scheduler.drain(&machine.spec.name),
            Fault::Drain => _ = coordinator.scheduler.resume(&machine.spec.name),
            _ => self.inflict_on_machine(fault, index, until),
        }
    }

    fn inflict_on_machine(&mut self, fault: Fault, index: usize, until: Time) {
        if matches!(fault, Fault::AgentStop)
            && let Some((exchange, report)) = self.machines[index].leave(&mut self.clock, &mut self.audit)
        {
            self.send(index, Event::Report(exchange, Box::new(report)));
        }
        let machine = &mut self.machines[index];
        if matches!(fault, Fault::AgentCrash | Fault::AgentStop | Fault::PowerCut | Fault::Replacement) {
            machine.crash_agent(until, &mut self.clock);
        }
        if matches!(fault, Fault::LauncherDeath | Fault::PowerCut | Fault::Replacement) {
            machine.kill_launcher(&mut self.clock);
        }
        if matches!(fault, Fault::Replacement) {
            machine.lose_state(&mut self.clock, &mut self.audit);
        }
        if matches!(fault, Fault::FileLoss) {
            self.audit.destroy_a_file(&machine.spec.name, &mut self.clock.rng);
        }
        if matches!(fault, Fault::Partition) {
            machine.cut_off_until = if self.clock.rng.bool() { until } else { until + LEASE };
        }
        self.clock.at(self.clock.now, Event::Agent(index));
    }
}
