//! A launcher with the real ledger, over processes that only pretend.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use highwater_agent::ledger::{Caps, Decision, Holder, Ledger, Limits};
use highwater_agent::protocol::{self, Command, Snapshot};
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Cap, End, Ended, Launch, Usage};
use highwater_common::shape::Shape;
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
    /// What it is growing to, until it has got there.
    need: Option<Bytes>,
    /// How long it runs on from its peak.
    rest: Duration,
    /// What the kernel holds it to.
    limits: Limits,
    /// Set once it is being ended.
    fate: Option<Outcome>,
}

impl Process {
    /// With a forecast, only the memory that it is using stays guaranteed.
    fn guarantee(&self) -> Bytes {
        if self.launch.filling.forecast.is_empty() { self.launch.reservation } else { self.used }
    }
}

#[derive(Default)]
struct Kernel(BTreeMap<AttemptId, Process>);

impl Caps for Kernel {
    fn lower(&mut self, holder: Holder, _: Limits, to: Limits) -> Result<(), Bytes> {
        let process = self.0.get_mut(&holder.attempt().unwrap()).unwrap();
        if !to.have_room_for(process.used) {
            return Err(process.used);
        }
        process.limits = to;
        Ok(())
    }

    fn raise(&mut self, holder: Holder, to: Limits) -> bool {
        self.0.get_mut(&holder.attempt().unwrap()).unwrap().limits = to;
        true
    }
}

pub struct Launcher {
    id: Uuid,
    machine: usize,
    ledger: Ledger,
    kernel: Kernel,
    /// When the ledger has last asked to be settled again.
    settles_at: Option<Duration>,
    unacknowledged: BTreeMap<AttemptId, End>,
    pub outbox: VecDeque<protocol::Event>,
}

impl Launcher {
    pub fn new(machine: usize, memory: Bytes, clock: &mut Clock) -> Self {
        let (kernel, unacknowledged, outbox) = Default::default();
        let id = Uuid::from_u128(clock.rng.u128(..));
        Self {
            id,
            machine,
            ledger: Ledger::pausing(memory),
            kernel,
            settles_at: None,
            unacknowledged,
            outbox,
        }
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
            datasets: Vec::new(),
        }
    }

    fn usage(&self, now: Time) -> Vec<Usage> {
        let usage = |(attempt, process): (&AttemptId, &Process)| {
            let reserved = self.ledger.entry(*attempt).unwrap().reservation;
            let pauses = self.ledger.pauses_of(*attempt, now - Time::EPOCH);
            Usage {
                attempt: *attempt,
                used: process.used,
                reserved,
                age: now - process.since,
                cap: Bytes::ZERO,
                heap: Bytes::ZERO,
                paused_for: pauses.total,
                pause: pauses.present,
            }
        };
        self.kernel.0.iter().map(usage).collect()
    }

    pub fn obey(&mut self, command: Command, clock: &mut Clock, audit: &mut Audit) {
        match command {
            Command::Start(launch) => self.start(*launch, clock, audit),
            Command::CheckpointEvery(..) | Command::KeepDataset(_) => {}
            Command::Cancel(attempt) | Command::Suspend(attempt) => {
                if let Some(process) = self.kernel.0.get_mut(&attempt) {
                    audit.on_cancel(attempt);
                    process.fate.get_or_insert(Outcome::Cancelled);
                    self.ledger.note_ending(attempt, &mut self.kernel);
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
        self.settle(clock, audit);
    }

    fn start(&mut self, launch: Launch, clock: &mut Clock, audit: &mut Audit) {
        let attempt = launch.attempt;
        if self.kernel.0.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt) {
            return;
        }
        if !self.ledger.admit(&launch, clock.now - Time::EPOCH, &mut self.kernel) {
            audit.note("declined");
            self.outbox.push_back(protocol::Event::Usage(self.usage(clock.now)));
            return self.publish(attempt, End::Declined);
        }
        audit.on_start(clock.now, attempt);
        if let Some(result) = audit.start_reading(self.machine, &launch) {
            self.ledger.release(attempt);
            audit.on_end(clock.now, attempt, result.outcome);
            return self.publish(
                attempt,
                End::Ran(Box::new(AttemptResult { reserved: launch.reservation, ..result })),
            );
        }
        if !launch.filling.forecast.is_empty() {
            audit.note("forecast");
        }
        // Many end within one write to the disk, and some outlast a lease.
        let longest = [10, 10, 100, 100, 1000, 2000, 4000, 25_000][clock.rng.usize(..8)];
        let share = if one_in(&mut clock.rng, 4) { 1.0 + 2.0 * clock.rng.f64() } else { clock.rng.f64() };
        let process = Process {
            since: clock.now,
            used: Bytes::ZERO,
            need: Some(launch.reservation.times(share)),
            rest: clock.within(longest) - clock.now,
            limits: self.ledger.entry(attempt).unwrap().limits(),
            fate: None,
            launch,
        };
        self.kernel.0.insert(attempt, process);
        clock.soon(longest, Event::Peak(self.machine, attempt));
        self.check();
    }

    /// The process takes what it needs, as fast as its limits are raised, until it is paused or killed.
    pub fn on_peak(&mut self, attempt: AttemptId, clock: &mut Clock, audit: &mut Audit) {
        while let Some(process) = self.kernel.0.get_mut(&attempt).filter(|process| process.fate.is_none())
            && let Some(need) = process.need
            && !self.ledger.is_paused(attempt)
        {
            if process.used == need {
                process.need = None;
                clock.at(clock.now + process.rest, Event::Exit(self.machine, attempt));
                break;
            }
            let had = process.limits;
            let pause_comes_too_late = had.pause_at.is_some() && need > had.cap && one_in(&mut clock.rng, 20);
            if pause_comes_too_late {
                process.used = had.cap;
                self.kill(attempt, clock, audit);
                break;
            }
            process.used = need.min(had.pause_at.unwrap_or(had.cap)).max(process.used);
            let used = process.used;
            self.ledger.observe(attempt, used, &mut self.kernel);
            self.settle(clock, audit);
            let process = &self.kernel.0[&attempt];
            let is_stuck = used < need && process.limits == had && process.fate.is_none();
            if is_stuck && !self.ledger.is_paused(attempt) {
                assert!(had.pause_at.is_none(), "{attempt} is in its guard band, and was not paused");
                self.kill(attempt, clock, audit);
            }
        }
        self.outbox.push_back(protocol::Event::Usage(self.usage(clock.now)));
    }

    /// The kernel kills a process at its cap.
    fn kill(&mut self, attempt: AttemptId, clock: &mut Clock, audit: &mut Audit) {
        let process = &self.kernel.0[&attempt];
        let is_shared = matches!(process.launch.cap, Cap::Shared { .. });
        assert!(
            is_shared || process.need > Some(process.guarantee()),
            "{attempt} was killed inside its guarantee"
        );
        audit.note("killed");
        let gives_way = self.ledger.gives_way_if_killed(attempt).is_some();
        self.end(attempt, if gives_way { Outcome::GaveWay } else { Outcome::OutOfMemory }, clock.now, audit);
        self.settle(clock, audit);
    }

    /// Carries out the ledger's decisions on who is paused, who goes on and who gives way.
    pub fn settle(&mut self, clock: &mut Clock, audit: &mut Audit) {
        self.ledger.stopping().into_iter().for_each(|step| self.ledger.note_still(step));
        for decision in self.ledger.settle(clock.now - Time::EPOCH, &mut self.kernel) {
            match decision {
                Decision::Pause(_) => {
                    audit.note("paused");
                    // By then its process has come to a stop.
                    clock.soon(5, Event::Settle(self.machine));
                }
                Decision::GoOn(attempt) => {
                    audit.note("went on");
                    clock.soon(3, Event::Peak(self.machine, attempt));
                }
                Decision::GiveWay(attempt, _) => {
                    self.kernel.0.get_mut(&attempt).unwrap().fate = Some(Outcome::GaveWay);
                    clock.soon(200, Event::Exit(self.machine, attempt));
                }
            }
        }
        if let Some(due) = self.ledger.next_settle().filter(|due| self.settles_at.replace(*due) != Some(*due))
        {
            // The clock counts in microseconds, and the event must not come early.
            clock.at(Time::EPOCH + due + Duration::from_micros(1), Event::Settle(self.machine));
        }
        self.check();
        if !self.ledger.take_changed().is_empty() {
            audit.note("grown");
            self.outbox.push_back(protocol::Event::Usage(self.usage(clock.now)));
        }
    }

    pub fn on_exit(&mut self, attempt: AttemptId, clock: &mut Clock, audit: &mut Audit) {
        let Some(process) = self.kernel.0.get(&attempt) else { return };
        let own_end = if one_in(&mut clock.rng, 15) { Outcome::Failed } else { Outcome::Succeeded };
        self.end(attempt, process.fate.unwrap_or(own_end), clock.now, audit);
        self.settle(clock, audit);
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome, now: Time, audit: &mut Audit) {
        let Process { launch, since, used, limits, .. } = self.kernel.0.remove(&attempt).unwrap();
        if outcome == Outcome::GaveWay {
            assert!(launch.cap != Cap::Fixed && !launch.filling.is_protected, "{attempt} may not give way");
            audit.note("gave way");
        }
        let pauses = self.ledger.pauses_of(attempt, now - Time::EPOCH);
        self.ledger.release(attempt);
        audit.on_end(now, attempt, outcome);
        let result = AttemptResult {
            reserved: launch.reservation,
            peak: Some(used).filter(|used| *used > Bytes::ZERO),
            cap: Some(limits.cap),
            shape: Shape::of(&[used.times(0.1), used]),
            duration: now - since,
            // Tasks are idle, busy or wide, so that the checks cover learned cpus.
            cpu_time: Some((now - since) * [0, 1, 0, 6][attempt.task.index() % 4]),
            cpu_wait: Some(Default::default()),
            paused: pauses.total,
            pauses: pauses.count,
            published: audit.write_files(self.machine, &launch, outcome),
            ..result(outcome)
        };
        self.publish(attempt, End::Ran(Box::new(result)));
    }

    fn publish(&mut self, attempt: AttemptId, end: End) {
        self.outbox.push_back(protocol::Event::Ended(Ended { attempt, end: end.clone() }));
        self.unacknowledged.insert(attempt, end);
    }

    /// Invariants 1 and 2, from the caps that the kernel has. No guarantee is above its cap.
    fn check(&self) {
        let (mut own, mut shared) = (Bytes::ZERO, BTreeMap::new());
        for (attempt, process @ Process { launch, limits: Limits { cap, .. }, used, .. }) in &self.kernel.0 {
            if matches!(launch.cap, Cap::Shared { .. }) {
                let group = shared.entry((attempt.run, launch.group.stage)).or_insert(Bytes::ZERO);
                *group = launch.group.cap.unwrap().max(*group);
            } else {
                assert!(process.guarantee().max(*used) <= *cap, "{attempt} is capped below its guarantee");
                own += *cap;
            }
        }
        assert!(own + shared.into_values().sum() <= self.ledger.capacity(), "the caps overfill a node");
    }
}
