//! The coordinator's time. It never goes back, as the scheduler requires, but it follows the system clock.
//!
//! It advances with the monotonic clock. When the system clock has moved ahead, as after a suspend, it jumps forward.
//! When the system clock has been set back, it runs slow until the two meet.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use highwater_common::units::Time;

/// A smaller difference from the system clock does not count as a step.
const TOLERANCE: Duration = Duration::from_millis(500);
/// A clock that is ahead loses one part in this many. Leases and long polls stretch by as much, and a long poll must
/// still end before the agent gives up on it.
const SLOWDOWN: u32 = 10;

/// How the coordinator's time stood against the system clock when they were compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    InStep,
    /// It was behind by this much, and has jumped forward.
    Jumped(Duration),
    /// It is ahead by this much, and runs slow.
    Ahead(Duration),
}

/// Maps the monotonic time since the start to the coordinator's time. It reads no clock.
#[derive(Debug)]
struct Timeline {
    /// The monotonic time and the coordinator's time at the last comparison.
    elapsed: Duration,
    time: Time,
    /// How far `time` was ahead of the system clock.
    lead: Duration,
}

impl Timeline {
    fn starting_at(time: Time) -> Self {
        Self { elapsed: Duration::ZERO, time, lead: Duration::ZERO }
    }

    fn time_at(&self, elapsed: Duration) -> Time {
        let passed = elapsed.saturating_sub(self.elapsed);
        self.time + (passed - (passed / SLOWDOWN).min(self.lead))
    }

    /// Sets the course from `elapsed` on.
    fn follow(&mut self, elapsed: Duration, system: Time) -> Comparison {
        let time = self.time_at(elapsed);
        // Subtracting times saturates, so one of the two is zero.
        let (lead, lag) = (time - system, system - time);
        *self = Self { elapsed, time, lead };
        if lead > TOLERANCE {
            Comparison::Ahead(lead)
        } else if lag <= TOLERANCE {
            Comparison::InStep
        } else {
            self.time = system;
            Comparison::Jumped(lag)
        }
    }
}

/// All clones of a clock show the same time.
#[derive(Clone, Debug)]
pub struct Clock {
    started: Instant,
    timeline: Arc<Mutex<Timeline>>,
}

impl Clock {
    pub fn start() -> Self {
        let timeline = Timeline::starting_at(SystemTime::now().into());
        Self { started: Instant::now(), timeline: Arc::new(Mutex::new(timeline)) }
    }

    pub fn now(&self) -> Time {
        self.timeline().time_at(self.started.elapsed())
    }

    /// Compares this clock with the system's, and corrects it.
    pub fn follow_system_clock(&self) -> Comparison {
        self.timeline().follow(self.started.elapsed(), SystemTime::now().into())
    }

    /// The monotonic clock is read only under this lock, so that no reading is older than the last correction.
    fn timeline(&self) -> MutexGuard<'_, Timeline> {
        self.timeline.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_000_000;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn at(second: u64) -> Time {
        Time::EPOCH + seconds(second)
    }

    #[test]
    fn a_step_forward_is_followed_at_once() {
        let mut timeline = Timeline::starting_at(at(START));
        let step = seconds(3600);
        assert_eq!(timeline.follow(seconds(100), at(START + 3700)), Comparison::Jumped(step));
        assert_eq!(timeline.time_at(seconds(110)), at(START + 3710));
    }

    #[test]
    fn a_step_back_is_absorbed_without_going_back_or_overshooting() {
        let mut timeline = Timeline::starting_at(at(START));
        let mut before = at(START);
        for second in 1..=700 {
            timeline.follow(seconds(second), at(START + second - 60));
            let now = timeline.time_at(seconds(second));
            assert!(now - before >= Duration::from_millis(900), "at {second} s");
            before = now;
        }
        assert_eq!(timeline.time_at(seconds(701)), at(START + 701 - 60));
    }

    #[test]
    fn the_slowdown_ends_when_the_system_clock_is_put_right_again() {
        let mut timeline = Timeline::starting_at(at(START));
        assert_eq!(timeline.follow(seconds(0), at(START - 3600)), Comparison::Ahead(seconds(3600)));
        assert_eq!(timeline.follow(seconds(1), at(START + 1)), Comparison::InStep);
        assert_eq!(timeline.time_at(seconds(101)) - timeline.time_at(seconds(1)), seconds(100));
    }

    #[test]
    fn a_late_reading_of_the_system_clock_is_no_step() {
        let mut timeline = Timeline::starting_at(at(START));
        let late = at(START + 1) + Duration::from_millis(200);
        assert_eq!(timeline.follow(seconds(1), late), Comparison::InStep);
        assert_eq!(timeline.time_at(seconds(2)), at(START + 2));
    }
}
