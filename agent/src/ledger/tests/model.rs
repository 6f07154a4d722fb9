//! A node whose processes follow curves of memory, and are stopped in their guard bands or killed at their caps.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{Cap, Launch};
use highwater_common::units::Bytes;

use crate::fixtures::attempt;
use crate::ledger::{Caps, Decision, Holder, Ledger, Limits, StepId};

/// Each value of a curve lasts this long.
pub const TICK: Duration = Duration::from_millis(250);
/// How far a process gets into its guard band.
const OVERSHOOT: Bytes = Bytes::kib(600);

pub struct Process {
    pub launch: Launch,
    /// The MiB that it has yet to use, with the next last.
    curve: Vec<u64>,
    /// It stays at the end of its curve until [`Node::end`] is called.
    pub lingers: bool,
    pub used: Bytes,
    pub limits: Limits,
    pub is_paused: bool,
}

pub struct Kernel {
    capacity: Bytes,
    pub processes: BTreeMap<AttemptId, Process>,
}

impl Kernel {
    fn write(&mut self, attempt: AttemptId, limits: Limits) {
        let process = self.processes.get_mut(&attempt).unwrap();
        process.limits = limits;
        assert!(process.used <= limits.cap, "memory in use was taken from {attempt}");
        let Launch { filling, reservation, group, .. } = process.launch.clone();
        assert!(
            !filling.forecast.is_empty() || reservation <= limits.cap,
            "{attempt} has lost its guarantee"
        );
        let all = || self.processes.values();
        assert!(all().map(|it| it.limits.cap).sum::<Bytes>() <= self.capacity);
        let in_group = all().filter(|it| it.launch.group == group).map(|it| it.limits.cap).sum::<Bytes>();
        assert!(in_group <= group.cap.unwrap_or(Bytes::MAX));
    }
}

impl Caps for Kernel {
    fn lower(&mut self, holder: Holder, _: Limits, to: Limits) -> Result<(), Bytes> {
        let attempt = holder.attempt().unwrap();
        let used = self.processes[&attempt].used;
        if !to.have_room_for(used) {
            return Err(used);
        }
        self.write(attempt, to);
        Ok(())
    }

    fn raise(&mut self, holder: Holder, to: Limits) -> bool {
        self.write(holder.attempt().unwrap(), to);
        true
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub outcome: Outcome,
    pub pauses: u32,
    pub at: Duration,
}

pub struct Node {
    pub ledger: Ledger,
    pub kernel: Kernel,
    pub now: Duration,
    pub ends: BTreeMap<AttemptId, End>,
}

impl Node {
    pub fn new(mebibytes: u64) -> Self {
        let capacity = Bytes::mib(mebibytes);
        let kernel = Kernel { capacity, processes: BTreeMap::new() };
        Self { ledger: Ledger::pausing(capacity), kernel, now: Duration::ZERO, ends: BTreeMap::new() }
    }

    pub fn start(&mut self, launch: Launch, curve: &[u64]) -> bool {
        self.settle();
        if !self.ledger.admit(&launch, self.now, &mut self.kernel) {
            return false;
        }
        let (attempt, curve) = (launch.attempt, curve.iter().rev().copied().collect());
        let limits = self.ledger.entry(attempt).unwrap().limits();
        let process = Process { launch, curve, lingers: false, used: Bytes::ZERO, limits, is_paused: false };
        self.kernel.processes.insert(attempt, process);
        self.kernel.write(attempt, limits);
        true
    }

    pub fn start_lingering(&mut self, launch: Launch, curve: &[u64]) -> bool {
        let attempt = launch.attempt;
        let is_admitted = self.start(launch, curve);
        if let Some(process) = self.kernel.processes.get_mut(&attempt) {
            process.lingers = true;
        }
        is_admitted
    }

    pub fn end(&mut self, attempt: AttemptId, outcome: Outcome) {
        let pauses = self.ledger.pauses_of(attempt, self.now).count;
        self.ends.insert(attempt, End { outcome, pauses, at: self.now });
        self.kernel.processes.remove(&attempt);
        self.ledger.release(attempt);
        self.settle();
    }

    pub fn process(&self, task: u32) -> &Process {
        &self.kernel.processes[&attempt(task)]
    }

    pub fn outcome(&self, task: u32) -> Option<Outcome> {
        self.ends.get(&attempt(task)).map(|end| end.outcome)
    }

    pub fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.tick();
        }
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        self.settle();
        for attempt in self.kernel.processes.keys().copied().collect::<Vec<_>>() {
            self.advance(attempt);
        }
    }

    /// Lets a process take its next size, as far as it is let.
    fn advance(&mut self, attempt: AttemptId) {
        while let Some(process) = self.kernel.processes.get_mut(&attempt).filter(|it| !it.is_paused) {
            let wanted = match process.curve.last() {
                Some(mebibytes) => Bytes::mib(*mebibytes),
                None if process.lingers => process.used,
                None => return self.end(attempt, Outcome::Succeeded),
            };
            let Limits { cap, pause_at } = process.limits;
            if pause_at.is_none() && wanted > cap {
                let gave_way = self.ledger.gives_way_if_killed(attempt).is_some();
                assert!(!(gave_way && process.launch.filling.is_protected));
                return self.end(attempt, if gave_way { Outcome::GaveWay } else { Outcome::OutOfMemory });
            }
            let used = wanted.min(pause_at.map_or(cap, |level| process.used.max(level + OVERSHOOT)));
            process.used = used;
            if used == wanted {
                process.curve.pop();
            }
            self.ledger.observe(attempt, used, &mut self.kernel);
            self.settle();
            if used == wanted {
                return;
            }
        }
    }

    fn settle(&mut self) {
        let mut gave_way = Vec::new();
        for decision in self.ledger.settle(self.now, &mut self.kernel) {
            let (Decision::Pause(attempt) | Decision::GoOn(attempt) | Decision::GiveWay(attempt, _)) =
                decision;
            let process = self.kernel.processes.get_mut(&attempt).unwrap();
            let launch = &process.launch;
            assert_ne!(launch.cap, Cap::Fixed, "{decision:?}");
            match decision {
                Decision::Pause(_) => {
                    process.is_paused = true;
                    self.ledger.note_still(StepId { attempt, position: 0 });
                }
                Decision::GoOn(_) => process.is_paused = false,
                Decision::GiveWay(..) => {
                    let is_guaranteed =
                        launch.filling.forecast.is_empty() && process.used <= launch.reservation;
                    assert!(!launch.filling.is_protected && !is_guaranteed, "{decision:?}");
                    gave_way.push(attempt);
                }
            }
        }
        for attempt in gave_way {
            if self.kernel.processes.contains_key(&attempt) {
                self.end(attempt, Outcome::GaveWay);
            }
        }
    }
}
