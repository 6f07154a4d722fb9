//! One step as the guard's thread sees it, and the orders that the event loop leaves for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use highwater_common::units::Bytes;

use super::pace::{self, Speedometer, Surge};
use crate::cgroup::{Cgroup, Frozen, Gauge, Version};
use crate::ledger::{Limits, StepId};

/// While the charge changes by less than this, the step is not taken to be growing, and `memory.stat` is not read.
const NOTABLE: Bytes = Bytes::kib(512);
/// How soon after a stop the guard first looks for processes that it has missed.
const FIRST_RECHECK: Duration = Duration::from_micros(500);

/// The guard has stopped a step, which stays stopped until the event loop lets it go on.
#[derive(Clone, Copy, Debug)]
pub struct Alert {
    pub step: StepId,
    /// The memory that the kernel could not have taken from the step.
    pub held: Bytes,
}

/// What the event loop wants of a step. These are atomics, so that the guard never waits for the loop.
#[derive(Debug, Default)]
pub struct Orders {
    cap: AtomicU64,
    /// This is `u64::MAX` for a step that has no guard band.
    pause_at: AtomicU64,
    is_stop_wanted: AtomicBool,
    /// The loop has said whether the step is to be stopped, and the guard has yet to act on that.
    is_new: AtomicBool,
    has_ended: AtomicBool,
    /// The guard writes this and `speed`.
    is_stopped: AtomicBool,
    speed: AtomicU64,
}

impl Orders {
    pub fn new(limits: Limits) -> Self {
        let orders = Self::default();
        orders.set_limits(limits);
        orders
    }

    pub fn set_limits(&self, limits: Limits) {
        self.cap.store(limits.cap.0, SeqCst);
        self.pause_at.store(limits.pause_at.unwrap_or(Bytes::MAX).0, SeqCst);
    }

    fn limits(&self) -> Limits {
        let pause_at = Some(Bytes(self.pause_at.load(SeqCst))).filter(|level| *level != Bytes::MAX);
        Limits { cap: Bytes(self.cap.load(SeqCst)), pause_at }
    }

    pub fn set_stopped(&self, is_stopped: bool) {
        self.is_stop_wanted.store(is_stopped, SeqCst);
        self.is_new.store(true, SeqCst);
    }

    pub fn speed(&self) -> Bytes {
        Bytes(self.speed.load(SeqCst))
    }

    /// Returns true if the step is stopped.
    pub fn end(&self) -> bool {
        self.has_ended.store(true, SeqCst);
        self.is_stopped.load(SeqCst)
    }
}

/// The figures of the last time that `memory.stat` was read.
#[derive(Clone, Copy, Default)]
struct Reading {
    charge: Bytes,
    held: Bytes,
}

pub struct Watched {
    step: StepId,
    cgroup: Cgroup,
    uses_scratch: bool,
    orders: Arc<Orders>,
    gauge: Option<Gauge>,
    reading: Reading,
    speedometer: Speedometer,
    surge: Surge,
    is_growing: bool,
    frozen: Option<Frozen>,
    /// The limits from which `interval` was worked out.
    limits: Limits,
    checked_at: Instant,
    interval: Duration,
}

impl Watched {
    pub fn new(step: StepId, cgroup: Cgroup, uses_scratch: bool, orders: Arc<Orders>) -> Self {
        Self {
            step,
            cgroup,
            uses_scratch,
            orders,
            gauge: None,
            reading: Reading::default(),
            speedometer: Speedometer::default(),
            surge: Surge::default(),
            is_growing: false,
            frozen: None,
            limits: Limits::default(),
            checked_at: Instant::now(),
            interval: Duration::ZERO,
        }
    }

    pub fn due_at(&self) -> Instant {
        self.checked_at + self.interval
    }

    pub fn is_growing(&self) -> bool {
        self.is_growing && self.frozen.is_none()
    }

    /// Carries out new orders, and checks the step if that is due. Returns false once the watch has ended.
    pub fn attend(&mut self, alert: &impl Fn(Alert)) -> bool {
        if self.orders.has_ended.load(SeqCst) {
            self.go_on();
            return false;
        }
        let is_new = self.orders.is_new.swap(false, SeqCst);
        let (limits, now) = (self.orders.limits(), Instant::now());
        // A check that is half due is made now, so that one wake-up serves many steps.
        let is_due = now >= self.checked_at + self.interval / 2;
        if is_new && self.orders.is_stop_wanted.load(SeqCst) {
            self.stop(now);
        } else if let Some(frozen) = self.frozen.as_mut().filter(|_| !is_new) {
            if is_due {
                self.cgroup.keep_frozen(frozen);
                self.checked_at = now;
                self.interval = (self.interval * 2).min(pace::LATEST);
            }
        } else if is_new || is_due || limits != self.limits {
            self.check(limits, now, alert);
        }
        true
    }

    fn check(&mut self, limits: Limits, now: Instant, alert: &impl Fn(Alert)) {
        let before = self.reading.held;
        let held = limits.pause_at.and_then(|level| self.held(level)).unwrap_or_default();
        // On v2 the kernel itself slows a step in its guard band.
        let is_surging = self.cgroup.version() == Version::V1 && self.surge.note(held, limits.cap, now);
        if limits.pause_at.is_some_and(|level| held >= level || is_surging) {
            self.surge = Surge::default();
            self.stop(now);
            return alert(Alert { step: self.step, held });
        }
        // A step that has been stopped while it grew will go on growing.
        self.is_growing = self.frozen.is_some() || self.reading.held > before + NOTABLE.times(0.25);
        self.go_on();
        if held > Bytes::ZERO {
            self.speedometer.note(held, now);
            self.orders.speed.store(self.speedometer.fastest.0, SeqCst);
        }
        self.limits = limits;
        self.checked_at = now;
        self.interval = pace::interval(limits, held, self.speedometer.fastest, self.is_growing);
    }

    /// Returns the memory that the kernel could not take from the step. Mostly its charge shows that nothing has
    /// changed, but a step whose page cache fills its cap can grow with no change in its charge.
    fn held(&mut self, level: Bytes) -> Option<Bytes> {
        if self.gauge.is_none() {
            self.gauge = self.cgroup.gauge().ok();
        }
        let (charge, last) = (self.gauge.as_ref()?.read()?, self.reading);
        let has_cache = last.charge - last.held > NOTABLE;
        let may_be_full = charge + if has_cache { NOTABLE.times(2.0) } else { Bytes::ZERO } >= level;
        if !may_be_full && !self.is_growing && charge.0.abs_diff(last.charge.0) < NOTABLE.0 {
            return Some(last.held + (charge - last.charge));
        }
        let mut stat = self.cgroup.stat()?;
        stat.kernel = self.cgroup.kernel_memory(stat, charge);
        let in_scratch = if self.uses_scratch { stat.shmem } else { Bytes::ZERO };
        self.reading = Reading { charge, held: stat.need() + stat.uncounted(charge) - in_scratch };
        Some(self.reading.held)
    }

    fn stop(&mut self, now: Instant) {
        if self.frozen.is_none() {
            self.frozen = Some(self.cgroup.freeze());
            self.orders.is_stopped.store(true, SeqCst);
            self.checked_at = now;
            self.interval = FIRST_RECHECK;
        }
    }

    fn go_on(&mut self) {
        if let Some(frozen) = self.frozen.take() {
            self.cgroup.thaw(frozen);
            self.orders.is_stopped.store(false, SeqCst);
        }
    }
}
