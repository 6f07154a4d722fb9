//! The means by which one step is paused: its watch by the guard and, on cgroup v2, its `memory.high`.
//!
//! Above `memory.high` the kernel makes a step sleep at each allocation, even inside a system call. That gives the
//! guard time to freeze it. The step is never left to crawl there: it is paused, or the limit is lifted.

use std::time::{Duration, Instant};

use highwater_common::units::Bytes;

use super::guard::{Guard, Watch};
use crate::cgroup::Cgroup;
use crate::ledger::{Limits, StepId};

/// A step whose guard band begins above this cannot reach it before its first sample. It is watched only from then
/// on, so that a brief task on a node with room costs nothing.
const OUT_OF_REACH: Bytes = Bytes::mib(256);
/// The kernel reclaims down to `memory.high` a little after each allocation, so a charge may be this far above it.
const RECLAIM_LAG: Bytes = Bytes::kib(512);

#[derive(Debug)]
pub struct Brake {
    step: StepId,
    /// The step's limits allow for its scratch, so `memory.high` would say nothing about its own use.
    uses_scratch: bool,
    limits: Limits,
    watch: Option<Watch>,
    has_been_sampled: bool,
    /// How many samples in a row have found the step above `memory.high` for memory that is not its need.
    throttled_samples: u8,
    paused_at: Option<Instant>,
    /// The length of the pauses that have ended.
    paused_for: Duration,
}

impl Brake {
    pub fn new(step: StepId, uses_scratch: bool) -> Self {
        Self {
            step,
            uses_scratch,
            limits: Limits::default(),
            watch: None,
            has_been_sampled: false,
            throttled_samples: 0,
            paused_at: None,
            paused_for: Duration::ZERO,
        }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn speed(&self) -> Bytes {
        self.watch.as_ref().map_or(Bytes::ZERO, Watch::speed)
    }

    pub fn paused_at(&self) -> Option<Instant> {
        self.paused_at
    }

    /// Returns the length of all the step's pauses so far.
    pub fn paused_for(&self, now: Instant) -> Duration {
        self.paused_for + self.paused_at.map_or(Duration::ZERO, |since| now - since)
    }

    /// Call it before a cap is lowered, and after one is raised.
    pub fn set_limits(&mut self, limits: Limits, guard: &Guard, cgroup: &mut Cgroup) {
        self.limits = limits;
        match &self.watch {
            Some(watch) => watch.set_limits(limits),
            None if limits.pause_at.is_some_and(|level| self.has_been_sampled || level < OUT_OF_REACH) => {
                self.watch(guard, cgroup);
            }
            None => return,
        }
        self.write_high(cgroup);
    }

    /// Lifts `memory.high` for as long as it slows the step for page cache or for kernel memory, which no pause would
    /// follow. The guard still watches the step.
    pub fn on_sample(&mut self, charge: Bytes, held: Bytes, guard: &Guard, cgroup: &mut Cgroup) {
        if !std::mem::replace(&mut self.has_been_sampled, true) && self.watch.is_none() {
            self.set_limits(self.limits, guard, cgroup);
        }
        if let Some(level) = self.limits.pause_at.filter(|_| self.paused_at.is_none()) {
            let is_throttled = charge > level + RECLAIM_LAG && held < level;
            self.throttled_samples = if is_throttled { self.throttled_samples.saturating_add(1) } else { 0 };
            self.write_high(cgroup);
        }
    }

    pub fn pause(&mut self, guard: &Guard, cgroup: &Cgroup, now: Instant) {
        self.paused_at.get_or_insert(now);
        self.watch(guard, cgroup).set_stopped(true);
    }

    /// Slows a paused step that is still inside a system call to about 200 KiB a second. The kernel's delay grows with
    /// the square of the share by which `memory.high` is exceeded.
    pub fn slow_down(&self, cgroup: &mut Cgroup) {
        if let Some(level) = self.limits.pause_at.filter(|_| !self.uses_scratch) {
            cgroup.set_high(Some(level.times(0.875)));
        }
    }

    /// Lets the step go on, whether it was paused or the guard has only just stopped it. Returns the pause's length.
    pub fn release(&mut self, cgroup: &mut Cgroup, now: Instant) -> Duration {
        let lasted = self.paused_at.take().map_or(Duration::ZERO, |since| now - since);
        self.paused_for += lasted;
        if let Some(watch) = &self.watch {
            self.write_high(cgroup);
            watch.set_stopped(false);
        }
        lasted
    }

    fn watch(&mut self, guard: &Guard, cgroup: &Cgroup) -> &Watch {
        self.watch.get_or_insert_with(|| guard.watch(self.step, cgroup, self.uses_scratch, self.limits))
    }

    fn write_high(&self, cgroup: &mut Cgroup) {
        cgroup.set_high(self.limits.pause_at.filter(|_| !self.uses_scratch && self.throttled_samples < 2));
    }
}
