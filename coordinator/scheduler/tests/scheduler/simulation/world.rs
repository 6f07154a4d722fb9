//! One seed's cluster, clients and network, from the first submission until all is quiet.

use std::sync::Arc;

use highwater_common::ids::{NodeName, RunId};
use highwater_common::units::{Cpus, Time};
use highwater_common::workflow::Policy;
use highwater_scheduler::RunSource;
use highwater_scheduler::records::RunRecord;
use uuid::Uuid;

use super::audit::{Audit, Tally};
use super::clock::{Clock, Event};
use super::coordinator::{Bug, Coordinator};
use super::faults::Weather;
use super::machine::Machine;
use crate::generate::{self, one_in};
use crate::rig::{seconds, tasks};

/// For how long there are faults.
const STORM_S: u64 = 30;
const LONGEST_S: u64 = 900;

pub struct World {
    pub clock: Clock,
    pub audit: Audit,
    pub machines: Vec<Machine>,
    /// `None` while it is down.
    pub coordinator: Option<Coordinator>,
    /// Until then it is down, or paused.
    pub stalled_until: Time,
    pub runs: Vec<RunRecord>,
    weather: Weather,
    bug: Option<Bug>,
    epoch: u32,
    slowest_commit_ms: u64,
    /// One message in this many is late, one is repeated, and one may be lost.
    mishaps: u32,
}

impl World {
    pub fn new(seed: u64, weather: Weather, bug: Option<Bug>) -> Self {
        let mut clock = Clock::new(seed);
        let nodes = generate::cluster(&mut clock.rng);
        let mut audit = Audit::new(nodes.clone(), weather);
        let mut runs = Vec::new();
        for index in 0..clock.rng.usize(1..=3) {
            let mut workflow = generate::workflow(&mut clock.rng, &nodes, 20);
            if one_in(&mut clock.rng, 3) {
                workflow = generate::workflow(&mut clock.rng, &nodes, 6);
                generate::add_groups(&mut clock.rng, &mut workflow);
            }
            // In every fourth world, tasks read each other's outputs.
            if seed % 4 == 3 {
                workflow = tasks(&generate::lines_with_files(&mut clock.rng, false));
                workflow.policy = *clock.rng.choice(&Policy::ALL).unwrap();
            }
            // Light on cpus, so that memory runs out and loans are wanted back.
            workflow.defaults.cpus = clock.rng.bool().then_some(Cpus::from_millis(250));
            let mut record =
                RunRecord::new(RunId(Uuid::from_u128(index as u128)), &workflow, "user", clock.now);
            generate::options(&mut clock.rng, &mut record);
            audit.disk.workflows.insert(record.id, Arc::new(workflow));
            runs.push(record);
            clock.soon(8000, Event::Submit(index));
        }
        clock.at(Time::EPOCH, Event::Coordinator);
        let machines = nodes
            .into_iter()
            .enumerate()
            .map(|(index, spec)| Machine::new(index, spec, &mut clock))
            .collect();
        let (slowest_commit_ms, mishaps) = ([5, 100, 1000][clock.rng.usize(..3)], clock.rng.u32(4..40));
        let (coordinator, stalled_until, epoch) = Default::default();
        Self {
            clock,
            audit,
            machines,
            coordinator,
            stalled_until,
            runs,
            weather,
            bug,
            epoch,
            slowest_commit_ms,
            mishaps,
        }
    }

    pub fn run(mut self, tally: &mut Tally) {
        while !self.is_quiet() {
            let event = self.clock.advance();
            assert!(
                self.clock.now < Time::EPOCH + seconds(LONGEST_S),
                "it never ends: {}",
                self.audit.unfinished()
            );
            // Faults come with other events, and so most often when most is going on.
            let is_eventful = matches!(event, Event::Exit(..) | Event::Submit(_) | Event::Peak(..));
            if self.is_stormy() && one_in(&mut self.clock.rng, if is_eventful { 6 } else { 150 }) {
                let fault = *self.clock.rng.choice(self.weather.faults()).unwrap();
                self.clock.soon(30, Event::Fault(fault));
            }
            self.handle(event);
        }
        self.audit.conclude(tally);
    }

    fn is_stormy(&self) -> bool {
        self.clock.now < Time::EPOCH + seconds(STORM_S)
    }

    fn is_quiet(&self) -> bool {
        let has_ended =
            |run: &RunRecord| self.audit.disk.runs.get(&run.id).is_some_and(|it| it.state.has_ended());
        self.machines.iter().all(|machine| machine.launcher.is_empty()) && self.runs.iter().all(has_ended)
    }

    /// Puts a message on the network between a machine and the coordinator.
    pub fn send(&mut self, machine: usize, message: Event) {
        let mishap = |world: &mut Self| world.is_stormy() && one_in(&mut world.clock.rng, world.mishaps);
        if self.clock.now < self.machines[machine].cut_off_until
            || (self.weather == Weather::Anything && mishap(self))
        {
            return;
        }
        if mishap(self) {
            self.clock.soon(3000, message.clone());
        }
        let longest = if mishap(self) { 1000 } else { 3 };
        self.clock.soon(longest, message);
    }

    fn handle(&mut self, event: Event) {
        let (clock, audit) = (&mut self.clock, &mut self.audit);
        let index = match event {
            Event::Orders(ref exchange, _) | Event::Failure(ref exchange) => exchange.machine,
            Event::Agent(index)
            | Event::Socket(index)
            | Event::Settle(index)
            | Event::Fetched(index, _)
            | Event::Peak(index, _)
            | Event::Exit(index, _) => index,
            Event::Fault(fault) => {
                self.inflict(fault);
                return self.handle_at_coordinator(Event::Coordinator);
            }
            _ => return self.handle_at_coordinator(event),
        };
        let serving = self.machines.iter().filter(|machine| machine.can_be_reached(clock.now));
        let reachable: Vec<NodeName> = serving.map(|machine| machine.spec.name.clone()).collect();
        let machine = &mut self.machines[index];
        match event {
            Event::Orders(exchange, orders) => machine.on_orders(&exchange, *orders, clock, audit),
            Event::Fetched(_, fetch) => machine.end_fetch(fetch, &reachable, audit),
            Event::Failure(exchange) => machine.on_failure(&exchange, clock),
            Event::Socket(_) => machine.on_socket(clock, audit),
            Event::Settle(_) => machine.launcher.settle(clock, audit),
            Event::Peak(_, attempt) => machine.launcher.on_peak(attempt, clock, audit),
            Event::Exit(_, attempt) => machine.launcher.on_exit(attempt, clock, audit),
            _ => {}
        }
        if let Some((exchange, report)) = machine.act(clock) {
            self.send(index, Event::Report(exchange, Box::new(report)));
        }
    }

    fn handle_at_coordinator(&mut self, event: Event) {
        let is_stormy = self.is_stormy();
        let (clock, audit) = (&mut self.clock, &mut self.audit);
        if clock.now < self.stalled_until {
            return match event {
                Event::Report(exchange, _) if self.coordinator.is_none() => {
                    _ = clock.soon(3, Event::Failure(exchange))
                }
                Event::Coordinator => {}
                // After a pause its timers come first, as they may.
                event => clock.at(self.stalled_until, event),
            };
        }
        let coordinator = self.coordinator.get_or_insert_with(|| {
            self.epoch += 1;
            Coordinator::start(clock.now, self.epoch, self.bug, audit)
        });
        match event {
            Event::Report(exchange, report) => coordinator.on_report(clock.now, exchange, *report, audit),
            Event::Commit => coordinator.commit(clock, audit),
            Event::Stored { epoch, batch } if epoch == coordinator.epoch => coordinator.on_stored(batch),
            Event::Submit(index) if !audit.disk.runs.contains_key(&self.runs[index].id) => {
                let record = self.runs[index].clone();
                if !audit.view.runs.contains_key(&record.id) {
                    let workflow = audit.disk.workflows[&record.id].clone();
                    coordinator.scheduler.on_run(RunSource::new(record, workflow).prepare());
                }
                clock.soon(2000, Event::Submit(index));
            }
            _ => {}
        }
        for node in audit.view.nodes.values().filter(|node| node.draining && !is_stormy) {
            coordinator.scheduler.resume(&node.name).unwrap();
        }
        for (exchange, orders) in coordinator.finish_batch(self.slowest_commit_ms, clock, audit) {
            self.send(exchange.machine, Event::Orders(exchange, Box::new(orders)));
        }
    }
}
