//! A launcher with the real ledger, over processes that only pretend.

use std::collections::{BTreeMap, VecDeque};

use highwater_agent::ledger::{Caps, Holder, Ledger, Limits};
use highwater_agent::protocol::{self, Command, Snapshot};
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap, End, Ended, Launch, Usage};
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

use super::audit::Audit;
use super::clock::{Clock, Event};
use crate::generate::one_in;
use crate::rig::result;

struct Process {
    launch: Launch,
    since: Time,
    used: Bytes,
    /// What the kernel holds it to.
    cap: Bytes,
    is_cancelled: bool,
}

#[derive(Default)]
struct Kernel(BTreeMap<AttemptId, Process>);

impl Caps for Kernel {
    fn lower(&mut self, holder: Holder, _: Limits, to: Limits) -> Result<(), Bytes> {
        let process = self.0.get_mut(&holder.attempt().unwrap()).unwrap();
        if !to.have_room_for(process.used) {
            return Err(process.used);
        }
        process.cap = to.cap;
        Ok(())
    }

    fn raise(&mut self, holder: Holder, to: Limits) -> bool {
        self.0.get_mut(&holder.attempt().unwrap()).unwrap().cap = to.cap;
        true
    }
}

pub struct Launcher {
    id: Uuid,
    machine: usize,
    ledger: Ledger,
    kernel: Kernel,
    unacknowledged: BTreeMap<AttemptId, End>,
    pub outbox: VecDeque<protocol::Event>,
}

impl Launcher {
    pub fn new(machine: usize, memory: Bytes, clock: &mut Clock) -> Self {
        let (kernel, unacknowledged, outbox) = Default::default();
        let id = Uuid::from_u128(clock.rng.u128(..));
        Self { id, machine, ledger: Ledger::new(memory), kernel, unacknowledged, outbox }
    }

    pub fn is_empty(&self) -> bool {
        self.kernel.0.is_empty() && self.unacknowledged.is_empty()
    }

    /// Greets a new agent.
    pub fn connect(&mut self, now: Time) -> Snapshot {
        self.outbox.clear();
        let ended =
            self.unacknowledged.iter().map(|(attempt, end)| Ended { attempt: *attempt, end: end.clone() });
        Snapshot {
            revision: highwater_common::link::REVISION,
            outside: Default::default(),
            program: None,
            launcher: self.id,
            memory: self.ledger.capacity(),
            enforcement: Enforcement::CgroupV2,
            notice: None,
            running: self.usage(now),
            ended: ended.collect(),
            scratch: Vec::new(),
        }
    }

    fn usage(&self, now: Time) -> Vec<Usage> {
        let usage = |(attempt, process): (&AttemptId, &Process)| {
            let reserved = self.ledger.entry(*attempt).unwrap().reservation;
            Usage {
                attempt: *attempt,
                used: process.used,
                reserved,
                age: now - process.since,
                cap: Bytes::ZERO,
                heap: Bytes::ZERO,
                paused_for: Default::default(),
                pause: None,
            }
        };
        self.kernel.0.iter().map(usage).collect()
    }

    pub fn obey(&mut self, command: Command, clock: &mut Clock, audit: &mut Audit) {
        match command {
            Command::Start(launch) => self.start(*launch, clock, audit),
            Command::CheckpointEvery(..) => {}
            Command::Cancel(attempt) | Command::Suspend(attempt) => {
                if let Some(process) = self.kernel.0.get_mut(&attempt) {
                    audit.on_cancel(attempt);
                    process.is_cancelled = true;
                    clock.soon(1500, Event::Exit(self.machine, attempt));
                }
            }
            Command::DropScratch(run) => self.ledger.release_scratch(run),
            Command::Forget(attempts) => attempts.iter().for_each(|it| _ = self.unacknowledged.remove(it)),
            Command::Leave => {
                let attempts: Vec<AttemptId> = self.kernel.0.keys().copied().collect();
                attempts.into_iter().for_each(|attempt| self.end(attempt, Outcome::Lost, clock.now, audit));
            }
        }
    }

    fn start(&mut self, launch: Launch, clock: &mut Clock, audit: &mut Audit) {
        let attempt = launch.attempt;
        if self.kernel.0.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt) {
            return;
        }
        if !self.ledger.admit(&launch, Default::default(), &mut self.kernel) {
            audit.note("declined");
            self.outbox.push_back(protocol::Event::Usage(self.usage(clock.now)));
            return self.publish(attempt, End::Declined);
        }
        audit.on_start(clock.now, attempt);
        let (since, cap) = (clock.now, self.ledger.entry(attempt).unwrap().cap);
        self.kernel.0.insert(attempt, Process { launch, since, used: Bytes::ZERO, cap, is_cancelled: false });
        // Many end within one write to the disk, and some outlast a lease.
        let longest = [10, 10, 100, 100, 1000, 2000, 4000, 25_000][clock.rng.usize(..8)];
        let peak = clock.soon(longest, Event::Peak(self.machine, attempt));
        let end = peak + (clock.within(longest) - clock.now);
        clock.at(end, Event::Exit(self.machine, attempt));
        self.check();
    }

    /// The process takes what it needs, as fast as its cap is raised.
    pub fn on_peak(&mut self, attempt: AttemptId, clock: &mut Clock, audit: &mut Audit) {
        let Some(process) = self.kernel.0.get(&attempt) else { return };
        let (reservation, is_shared) =
            (process.launch.reservation, matches!(process.launch.cap, Cap::Shared { .. }));
        let share = if one_in(&mut clock.rng, 4) { 1.0 + 2.0 * clock.rng.f64() } else { clock.rng.f64() };
        let need = reservation.times(share);
        loop {
            let process = self.kernel.0.get_mut(&attempt).unwrap();
            let had = process.cap;
            process.used = need.min(had);
            self.ledger.observe(attempt, need.min(had), &mut self.kernel);
            self.check();
            if need <= had {
                break;
            } else if self.kernel.0[&attempt].cap == had {
                assert!(is_shared || need > reservation, "{attempt} was killed inside its reservation");
                audit.note("killed");
                return self.end(attempt, Outcome::OutOfMemory, clock.now, audit);
            }
        }
        if !self.ledger.take_changed().is_empty() {
            audit.note("grown");
        }
        self.outbox.push_back(protocol::Event::Usage(self.usage(clock.now)));
    }

    pub fn on_exit(&mut self, attempt: AttemptId, clock: &mut Clock, audit: &mut Audit) {
        let outcome = match self.kernel.0.get(&attempt) {
            None => return,
            Some(process) if process.is_cancelled => Outcome::Cancelled,
            Some(_) if one_in(&mut clock.rng, 15) => Outcome::Failed,
            Some(_) => Outcome::Succeeded,
        };
        self.end(attempt, outcome, clock.now, audit);
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome, now: Time, audit: &mut Audit) {
        let Process { launch, since, used, cap, .. } = self.kernel.0.remove(&attempt).unwrap();
        self.ledger.release(attempt);
        audit.on_end(now, attempt, outcome);
        let (reserved, peak) = (launch.reservation, Some(used).filter(|used| *used > Bytes::ZERO));
        let result =
            AttemptResult { reserved, peak, cap: Some(cap), duration: now - since, ..result(outcome) };
        self.publish(attempt, End::Ran(Box::new(result)));
    }

    fn publish(&mut self, attempt: AttemptId, end: End) {
        self.outbox.push_back(protocol::Event::Ended(Ended { attempt, end: end.clone() }));
        self.unacknowledged.insert(attempt, end);
    }

    /// Invariants 1 and 2, from the caps that the kernel has. No reservation is above its cap.
    fn check(&self) {
        let (mut own, mut shared) = (Bytes::ZERO, BTreeMap::new());
        for (attempt, Process { launch, cap, used, .. }) in &self.kernel.0 {
            if matches!(launch.cap, Cap::Shared { .. }) {
                let group = shared.entry((attempt.run, launch.group.stage)).or_insert(Bytes::ZERO);
                *group = launch.group.cap.unwrap().max(*group);
            } else {
                assert!(launch.reservation.max(*used) <= *cap, "{attempt} is capped below its reservation");
                own += *cap;
            }
        }
        assert!(own + shared.into_values().sum() <= self.ledger.capacity(), "the caps overfill a node");
    }
}
