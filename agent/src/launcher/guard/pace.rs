//! How fast a step grows, and how soon the guard must check it again. Pure.

use std::time::{Duration, Instant};

use highwater_common::units::Bytes;

use crate::ledger::Limits;

pub const SOONEST: Duration = Duration::from_micros(100);
pub const LATEST: Duration = Duration::from_millis(250);
/// The kernel charges memory in batches, so a speed is measured over at least this long.
const SHORTEST_MEASURE: Duration = Duration::from_millis(1);
/// The growth in a millisecond that is allowed for near a cap. It is more than one thread manages with small pages.
const LIKELY_SPEED: Bytes = Bytes::mib(3);
/// The growth in a millisecond that is allowed for where that costs few checks: many threads, or huge pages.
const POSSIBLE_SPEED: Bytes = Bytes::mib(16);
/// A step counts as near its cap within this much of it.
const NEAR: Bytes = Bytes::mib(4);
/// A step grows by about this much while it is being stopped.
const WHILE_STOPPING: Bytes = Bytes::kib(512);
/// A step surges if it grows by this much in about this time.
const SURGE: Bytes = Bytes::mib(1);
const SURGE_WITHIN: Duration = Duration::from_millis(4);
/// With more room than this under its cap, the event loop has time to raise that unaided.
const SURGE_ROOM: Bytes = Bytes::mib(16);

#[derive(Debug, Default)]
pub struct Speedometer {
    /// When the present measurement began, and what the step held then.
    start: Option<(Instant, Bytes)>,
    /// The most that the step has grown in a millisecond.
    pub fastest: Bytes,
}

impl Speedometer {
    pub fn note(&mut self, held: Bytes, now: Instant) {
        let (since, before) = *self.start.get_or_insert((now, held));
        if now - since >= SHORTEST_MEASURE {
            let speed = (held - before).times(0.001 / (now - since).as_secs_f64());
            self.fastest = self.fastest.max(speed);
            self.start = Some((now, held));
        }
    }
}

/// Notices a step that has begun to grow fast. Stopping it then, while its cap is raised, leaves far more time than
/// its guard band would.
#[derive(Debug, Default)]
pub struct Surge {
    /// When the present measurement began, and what the step held then.
    start: Option<(Instant, Bytes)>,
}

impl Surge {
    /// Returns true if the step is surging towards a cap that is near.
    pub fn note(&mut self, held: Bytes, cap: Bytes, now: Instant) -> bool {
        let (since, before) = *self.start.get_or_insert((now, held));
        let is_surging = held >= before + SURGE && now - since <= SURGE_WITHIN * 2;
        if is_surging {
            self.start = None;
        } else if now - since > SURGE_WITHIN || held < before {
            self.start = Some((now, held));
        }
        is_surging && cap - held < SURGE_ROOM
    }
}

fn time_to_grow(amount: Bytes, speed: Bytes) -> Duration {
    Duration::from_micros(amount.0.saturating_mul(1000) / speed.0)
}

/// Returns a time in which a step cannot get too near its cap to be stopped. A step that is growing just now is
/// checked when it should reach its guard band, so that nearly all of the band is left for stopping it.
pub fn interval(limits: Limits, held: Bytes, fastest: Bytes, is_growing: bool) -> Duration {
    let Some(level) = limits.pause_at else { return LATEST };
    let speed = fastest.times(1.25).max(LIKELY_SPEED);
    let room = if is_growing { level - held } else { limits.cap - held - WHILE_STOPPING };
    let near = time_to_grow(room.min(NEAR), speed);
    (near + time_to_grow(room - NEAR, speed.max(POSSIBLE_SPEED))).clamp(SOONEST, LATEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_at_its_fastest_is_checked_before_it_can_reach_its_cap() {
        let limits = Limits { cap: Bytes::mib(4000), pause_at: Some(Bytes::mib(3950)) };
        for (held, speed) in (0..3950).step_by(7).flat_map(|held| [1, 3, 16, 40].map(|speed| (held, speed))) {
            for is_growing in [false, true] {
                let wait = interval(limits, Bytes::mib(held), Bytes::mib(speed), is_growing);
                let reached = Bytes::mib(held) + Bytes::mib(speed).times(wait.as_secs_f64() * 1000.0);
                assert!(reached < limits.cap, "from {held} MiB at {speed} MiB/ms");
            }
        }
    }

    #[test]
    fn only_fast_growth_near_the_cap_is_a_surge() {
        let surges = |kib_per_ms: u64, cap| {
            let (mut surge, start) = (Surge::default(), Instant::now());
            (0..20).any(|ms| surge.note(Bytes::kib(ms * kib_per_ms), cap, start + Duration::from_millis(ms)))
        };
        assert!(surges(600, Bytes::mib(20)));
        assert!(!surges(600, Bytes::mib(100)) && !surges(100, Bytes::mib(10)));
    }

    #[test]
    fn a_batch_of_pages_between_two_quick_checks_is_not_taken_for_speed() {
        let (mut speedometer, start) = (Speedometer::default(), Instant::now());
        for (micros, kib) in [(0, 0), (10, 512), (2000, 2048), (9000, 2048)] {
            speedometer.note(Bytes::kib(kib), start + Duration::from_micros(micros));
        }
        assert_eq!(speedometer.fastest, Bytes::mib(1));
    }
}
