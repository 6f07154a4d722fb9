//! Keeps the ledger and the kernel in step: samples attempts, applies loans, and accounts for tmpfs.

use std::collections::HashMap;
use std::time::Instant;

use highwater_common::ids::AttemptId;
use highwater_common::units::Bytes;

use super::event_loop::Source;
use super::running::Running;
use super::verdict::Stop;
use super::{Launcher, pace};
use crate::cgroup::Tree;
use crate::jvm::Jvms;
use crate::ledger::{Caps, Entry, GroupId, crowds};
use crate::protocol::Event;

/// Smaller changes of the node's charge, and less residue, are not acted on.
const NOTABLE: Bytes = Bytes::mib(1);

#[derive(Debug)]
pub struct Monitor {
    /// Samples are aligned to a grid from here.
    origin: Instant,
    /// When to see whether a learned attempt is growing towards its cap.
    pub glance_at: Option<Instant>,
    /// The node's charge when the attempts were last glanced at.
    glanced_charge: Bytes,
    /// Some attempt's charge may not show its growth.
    restless: bool,
    /// The shmem that ended attempts left charged to the node, at the last survey.
    residue: Bytes,
    /// The most that attempts which have ended since can have added to it.
    unsurveyed: Bytes,
    /// What the attempts that are being concluded may leave.
    expected: HashMap<AttemptId, Bytes>,
}

impl Monitor {
    pub fn new(origin: Instant) -> Self {
        Self {
            origin,
            glance_at: None,
            glanced_charge: Bytes::ZERO,
            restless: false,
            residue: Bytes::ZERO,
            unsurveyed: Bytes::ZERO,
            expected: HashMap::new(),
        }
    }

    pub fn expect_residue(&mut self, attempt: AttemptId, most: Bytes) {
        self.expected.insert(attempt, most);
    }

    /// In whole MiB, so that the offer does not flicker.
    fn notable_residue(&self) -> Bytes {
        Bytes::mib(self.residue.0 >> 20)
    }
}

/// The ledger's hands. An attempt that has no process yet gets its cap when it is spawned.
pub struct Kernel<'a> {
    tree: Option<&'a Tree>,
    running: &'a mut HashMap<AttemptId, Running>,
}

impl<'a> Kernel<'a> {
    pub fn new(tree: Option<&'a Tree>, running: &'a mut HashMap<AttemptId, Running>) -> Self {
        Self { tree, running }
    }

    fn write(&mut self, attempt: AttemptId, cap: Bytes) -> bool {
        let cgroup = self.running.get_mut(&attempt).and_then(|running| running.meter.cgroup());
        self.tree.zip(cgroup).is_none_or(|(tree, cgroup)| tree.limit_attempt(cgroup, cap).is_ok())
    }
}

impl Caps for Kernel<'_> {
    fn lower(&mut self, attempt: AttemptId, cap: Bytes) -> Result<(), Bytes> {
        let attempts = self.running.len();
        if let Some(Running { meter, .. }) = self.running.get_mut(&attempt)
            && meter.charge().is_none_or(|charge| crowds(charge, cap))
        {
            let need = meter.sample(cap, attempts, Instant::now());
            if crowds(need, cap) {
                return Err(need);
            }
        }
        // v1 refuses when it cannot reclaim enough, so that much is in use, whatever it is.
        if self.write(attempt, cap) { Ok(()) } else { Err(cap) }
    }

    fn raise(&mut self, attempt: AttemptId, cap: Bytes) -> bool {
        self.write(attempt, cap)
    }
}

impl Launcher {
    pub(super) fn watch_memory(&mut self, now: Instant) {
        let due =
            self.running.iter().filter(|(_, running)| running.sample_at <= now && !running.has_exited());
        let due: Vec<AttemptId> = due.map(|(attempt, _)| *attempt).collect();
        if !due.is_empty() {
            let cost = self.running.values().map(|running| running.meter.cost()).sum();
            due.into_iter().for_each(|attempt| self.take_due_sample(attempt, cost, now));
            self.plan_glance(now);
        }
        if self.monitor.glance_at.take_if(|at| *at <= now).is_some() {
            let samples = self.glance(now);
            self.plan_glance_after(samples, now);
        }
    }

    fn take_due_sample(&mut self, attempt: AttemptId, cost: usize, now: Instant) {
        let (Some(running), Some(entry)) = (self.running.get_mut(&attempt), self.ledger.entry(attempt))
        else {
            return;
        };
        if let Some(alarm) = running.meter.arm() {
            // Without the alarm, a kill is still found at the next sample.
            let _ = Source::OomAlarm(running.serial).watch(&self.epoll, alarm);
        }
        let alarm_age = running.alarmed_at.map(|at| now - at);
        let watched_headroom = self.tree.is_none().then(|| entry.headroom());
        let interval = pace::sample_interval(now - running.started, cost, watched_headroom, alarm_age);
        let has_jvm = running.jvms.as_ref().is_some_and(Jvms::any_running);
        let interval = if has_jvm { interval.min(pace::jvm_interval(cost)) } else { interval };
        running.sample_at = self.monitor.origin + pace::align(now - self.monitor.origin, interval);
        if alarm_age.is_none() && running.meter.skip_if_steady(entry.cap) {
            let need = running.meter.need();
            self.ledger.observe(attempt, need, &mut Kernel::new(self.tree.as_ref(), &mut self.running));
        } else {
            self.sample(attempt, now);
        }
        // As after a kill by the kernel, the script that started it may be waiting for it, or going on without it.
        if self.running.get_mut(&attempt).is_some_and(|running| running.sample_jvms(now)) {
            self.stop(attempt, Stop::OutOfMemory);
        }
    }

    fn sample(&mut self, attempt: AttemptId, now: Instant) {
        let attempts = self.running.len();
        let (Some(running), Some(entry)) = (self.running.get_mut(&attempt), self.ledger.entry(attempt))
        else {
            return;
        };
        if running.meter.saw_oom_kill() {
            return self.stop(attempt, Stop::OutOfMemory);
        }
        let need = running.meter.sample(entry.cap, attempts, now);
        self.monitor.restless = true;
        self.ledger.observe(attempt, need, &mut Kernel::new(self.tree.as_ref(), &mut self.running));
        if self.tree.is_none()
            && let Some(overrunner) = self.overrunner(attempt)
        {
            self.stop(overrunner, Stop::OutOfMemory);
        }
    }

    /// Whom the watchdog must end after this attempt's sample: it, or the largest of a shared group.
    fn overrunner(&self, sampled: AttemptId) -> Option<AttemptId> {
        let entry = self.ledger.entry(sampled)?;
        if entry.used > entry.cap {
            return Some(sampled);
        }
        let cap = self.ledger.group_cap(entry.group).filter(|_| entry.group.shared)?;
        let alive = |other: &&Entry| {
            let running = self.running.get(&other.attempt).filter(|_| other.group == entry.group);
            running.is_some_and(|running| !running.is_out_of_memory() && !running.has_exited())
        };
        let members = || self.ledger.entries().iter().filter(alive);
        let over = members().map(|member| member.used).sum::<Bytes>() > cap;
        members().max_by_key(|member| member.used).filter(|_| over).map(|largest| largest.attempt)
    }

    /// Samples the borrowers that are growing, ahead of their turn, and says how many there were.
    /// On a quiet node this is one read, however many attempts it has.
    fn glance(&mut self, now: Instant) -> usize {
        let Some(charge) = self.tree.as_ref().and_then(Tree::charge) else { return 0 };
        if !self.monitor.restless && charge.0.abs_diff(self.monitor.glanced_charge.0) < NOTABLE.0 {
            return 0;
        }
        (self.monitor.glanced_charge, self.monitor.restless) = (charge, false);
        let growing = self.ledger.entries().iter().filter(|entry| {
            let step = Bytes(entry.headroom().0 / 16).min(entry.committed - entry.used).max(NOTABLE);
            let running = self.running.get_mut(&entry.attempt).filter(|running| !running.has_exited());
            entry.borrows() && running.is_some_and(|running| running.meter.may_have_grown(step, entry.cap))
        });
        let growing: Vec<AttemptId> = growing.map(|entry| entry.attempt).collect();
        growing.iter().for_each(|attempt| self.sample(*attempt, now));
        growing.len()
    }

    pub(super) fn plan_glance(&mut self, now: Instant) {
        self.plan_glance_after(0, now);
    }

    /// The watchdog needs no glances: it lends before it kills, so there is no race to win.
    fn plan_glance_after(&mut self, samples: usize, now: Instant) {
        if let Some(headroom) = self.tree.as_ref().and_then(|_| self.ledger.least_headroom()) {
            let at = now + pace::glance_interval(headroom, self.running.len(), samples);
            self.monitor.glance_at = Some(self.monitor.glance_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// An attempt has left the ledger. What it left in tmpfs comes off the offer before its result is sent.
    pub(super) fn on_release(&mut self, attempt: AttemptId, now: Instant) {
        let left = self.monitor.expected.remove(&attempt).unwrap_or_default();
        self.monitor.unsurveyed += left;
        if left >= NOTABLE {
            self.survey_residue();
        }
        self.plan_glance(now);
    }

    /// The charges of a removed cgroup stay in its ancestors' counts, so the residue is the node's shmem
    /// less that of the running attempts.
    pub(super) fn survey_residue(&mut self) {
        let most = self.monitor.residue + std::mem::take(&mut self.monitor.unsurveyed);
        if let Some(tree) = self.tree.as_mut().filter(|_| most > Bytes::ZERO) {
            let mut residue = tree.shmem();
            let mut running_shmem = HashMap::<GroupId, Bytes>::new();
            for entry in self.ledger.entries().iter().filter(|_| residue >= NOTABLE) {
                let stat = self.running.get_mut(&entry.attempt).and_then(|it| it.meter.cgroup()?.stat());
                *running_shmem.entry(entry.group).or_default() += stat.map_or(Bytes::ZERO, |stat| stat.shmem);
            }
            residue -= running_shmem.values().copied().sum();
            self.monitor.residue = residue.min(most);
            tree.allow_for_residue(self.monitor.notable_residue(), |group| {
                running_shmem.get(&group).copied().unwrap_or_default()
            });
        }
        self.fit_capacity();
    }

    pub(super) fn memory_on_offer(&self) -> Bytes {
        self.settings.memory - self.monitor.notable_residue()
    }

    pub(super) fn fit_capacity(&mut self) {
        let memory = self.memory_on_offer();
        if memory != self.ledger.capacity() {
            self.ledger.set_capacity(memory, &mut Kernel::new(self.tree.as_ref(), &mut self.running));
            self.peer.send(&Event::Memory(memory));
        }
        // Attempts from before a restart with less memory keep what they were promised.
        let limit = self.settings.memory + (self.ledger.capped() - memory);
        if let Some(Err(error)) = self.tree.as_mut().map(|tree| tree.limit_node(limit)) {
            self.peer.send(&Event::Warning(format!("the node's cap is not {limit}: {error}")));
        }
    }
}
