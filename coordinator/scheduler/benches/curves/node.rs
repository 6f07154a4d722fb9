//! A simulated node: the agent's real ledger, over processes that play curves of memory.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use highwater_agent::ledger::{Caps, Decision, Holder, Ledger, Limits, StepId};
use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, End, Ended, Launch, Usage};
use highwater_common::shape::Shape;
use highwater_common::units::Bytes;

/// A process grows this far into its guard band before the node has seen that.
const OVERSHOOT: Bytes = Bytes::mib(1);

/// What one task does.
#[derive(Clone, serde::Deserialize)]
pub struct Recording {
    pub kind: String,
    pub input_bytes: u64,
    pub requested_bytes: u64,
    pub duration_s: f64,
    /// Its memory in equal steps of its duration.
    pub curve_bytes: Vec<Bytes>,
}

impl Recording {
    pub fn peak(&self) -> Bytes {
        self.curve_bytes.iter().max().copied().unwrap_or_default()
    }

    fn step_length(&self) -> Duration {
        Duration::from_secs_f64(self.duration_s / self.curve_bytes.len() as f64).max(Duration::from_millis(1))
    }
}

struct Process {
    recording: Recording,
    reservation: Bytes,
    started: Duration,
    used: Bytes,
    peak: Bytes,
    /// The kernel kills it as soon as it enters its guard band.
    is_paused_late: bool,
    /// When it reaches its next step, unless it is paused.
    next_step: Duration,
}

#[derive(Default)]
struct Kernel(BTreeMap<AttemptId, Process>);

impl Caps for Kernel {
    fn lower(&mut self, holder: Holder, _from: Limits, to: Limits) -> Result<(), Bytes> {
        let used =
            holder.attempt().and_then(|id| self.0.get(&id)).map_or(Bytes::ZERO, |process| process.used);
        if to.have_room_for(used) { Ok(()) } else { Err(used) }
    }

    fn raise(&mut self, _holder: Holder, _to: Limits) -> bool {
        true
    }
}

pub struct Node {
    ledger: Ledger,
    kernel: Kernel,
    /// Of the processes that ever enter their guard bands, this share is killed before the node has stopped them.
    late_pauses: f64,
    rng: Rng,
    now: Duration,
    ended: Vec<Ended>,
}

impl Node {
    pub fn new(capacity: Bytes, late_pauses: f64, rng: Rng) -> Self {
        let (kernel, now, ended) = Default::default();
        Self { ledger: Ledger::pausing(capacity), kernel, late_pauses, rng, now, ended }
    }

    pub fn start(&mut self, now: Duration, launch: &Launch, recording: &Recording) {
        let id = launch.attempt;
        if self.kernel.0.contains_key(&id) || self.ended.iter().any(|ended| ended.attempt == id) {
            return;
        }
        self.now = now;
        self.settle();
        if !self.ledger.admit(launch, now, &mut self.kernel) {
            return self.ended.push(Ended { attempt: id, end: End::Declined });
        }
        let (recording, reservation) = (recording.clone(), launch.reservation);
        let process = Process {
            recording,
            reservation,
            started: now,
            used: Bytes::ZERO,
            peak: Bytes::ZERO,
            is_paused_late: self.rng.f64() < self.late_pauses,
            next_step: now,
        };
        self.kernel.0.insert(id, process);
        self.play(id);
    }

    /// Returns the time at which a process reaches its next step, or the ledger wants to be asked again.
    pub fn next_event(&self) -> Option<Duration> {
        let running = self.kernel.0.iter().filter(|(id, _)| !self.ledger.is_paused(**id));
        running.map(|(_, process)| process.next_step).chain(self.ledger.next_settle()).min()
    }

    /// `samples_all` has the ledger look at every process, and not only at those whose memory changes now.
    pub fn advance(&mut self, now: Duration, samples_all: bool) {
        self.now = now;
        self.settle();
        let due = self.kernel.0.iter().filter(|(_, process)| samples_all || process.next_step <= now);
        for id in Vec::from_iter(due.map(|(id, _)| *id)) {
            self.play(id);
        }
    }

    pub fn has_results(&self) -> bool {
        !self.ended.is_empty()
    }

    pub fn take_results(&mut self) -> Vec<Ended> {
        std::mem::take(&mut self.ended)
    }

    pub fn usage(&self, now: Duration) -> Vec<Usage> {
        let usage = |(id, process): (&AttemptId, &Process)| {
            let (entry, pauses) = (self.ledger.entry(*id)?, self.ledger.pauses_of(*id, now));
            Some(Usage {
                attempt: *id,
                used: process.used,
                reserved: entry.reservation,
                cap: entry.cap,
                heap: Bytes::ZERO,
                age: now - process.started,
                paused_for: pauses.total,
                pause: pauses.present,
            })
        };
        self.kernel.0.iter().filter_map(usage).collect()
    }

    fn worked(&self, id: AttemptId) -> Duration {
        self.now - self.kernel.0[&id].started - self.ledger.pauses_of(id, self.now).total
    }

    /// Has a process take the memory of its present step, as far as the ledger lets it.
    fn play(&mut self, id: AttemptId) {
        while let Some(entry) = self.ledger.entry(id).filter(|_| !self.ledger.is_paused(id)) {
            let (limits, worked) = (entry.limits(), self.worked(id));
            let Some(process) = self.kernel.0.get_mut(&id) else { return };
            let length = process.recording.step_length();
            let step = u32::try_from(worked.as_nanos() / length.as_nanos()).unwrap_or(u32::MAX);
            process.next_step = self.now + length * (step + 1) - worked;
            let Some(&wanted) = process.recording.curve_bytes.get(step as usize) else {
                return self.end(id, Outcome::Succeeded);
            };
            let reachable = limits.pause_at.map_or(limits.cap, |level| level.max(process.used) + OVERSHOOT);
            let is_stopped = wanted > reachable;
            let is_killed = is_stopped && (reachable >= limits.cap || process.is_paused_late);
            let used = if is_killed { limits.cap } else { wanted.min(reachable) };
            (process.used, process.peak) = (used, process.peak.max(used));
            if is_killed {
                let has_given_way = self.ledger.gives_way_if_killed(id).is_some();
                return self.end(id, if has_given_way { Outcome::GaveWay } else { Outcome::OutOfMemory });
            }
            self.ledger.observe(id, used, &mut self.kernel);
            self.settle();
            if !is_stopped {
                return;
            }
        }
    }

    fn settle(&mut self) {
        let decisions = self.ledger.settle(self.now, &mut self.kernel);
        assert!(self.ledger.capped() <= self.ledger.capacity(), "the caps add up to more than the node has");
        for decision in decisions {
            match decision {
                Decision::Pause(attempt) => {
                    self.ledger.note_still(StepId { attempt, position: 0 });
                    self.settle();
                }
                Decision::GoOn(attempt) => self.play(attempt),
                Decision::GiveWay(attempt, _) => self.end(attempt, Outcome::GaveWay),
            }
        }
    }

    fn end(&mut self, id: AttemptId, outcome: Outcome) {
        let (cap, pauses) =
            (self.ledger.entry(id).map(|entry| entry.cap), self.ledger.pauses_of(id, self.now));
        let Some(process) = self.kernel.0.remove(&id) else { return };
        let result = AttemptResult {
            reserved: process.reservation,
            peak: Some(process.peak),
            shape: Shape::of(&process.recording.curve_bytes).filter(|_| outcome == Outcome::Succeeded),
            cap,
            duration: self.now - process.started,
            paused: pauses.total,
            pauses: pauses.count,
            input_size: Some(Bytes(process.recording.input_bytes)),
            ..AttemptResult::unmeasured(outcome, outcome.to_string())
        };
        self.ended.push(Ended { attempt: id, end: End::Ran(Box::new(result)) });
        self.ledger.release(id);
        self.settle();
    }
}
