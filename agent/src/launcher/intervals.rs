//! The intervals at which attempts are sampled and checked. Pure.

use std::time::Duration;

use highwater_common::units::Bytes;

pub const FIRST_SAMPLE: Duration = Duration::from_millis(10);
const STEADY_SAMPLE: Duration = Duration::from_millis(250);
/// The time between samples grows by this much for each cgroup or process that a round reads. That keeps their cost
/// to about 1% of a core.
const PER_READ: Duration = Duration::from_millis(4);
const SOONEST_GROWTH_CHECK: Duration = Duration::from_millis(2);
/// How often a node looks for memory that attempts with forecasts have freed.
pub const FALL_CHECK: Duration = Duration::from_millis(25);
/// This is about what a task can fault in with huge pages. With small pages, one thread manages a quarter of it.
const FASTEST_GROWTH_PER_MS: Bytes = Bytes::mib(8);

fn times(each: Duration, count: usize) -> Duration {
    each.saturating_mul(u32::try_from(count).unwrap_or(u32::MAX))
}

fn time_to_fill(headroom: Bytes) -> Duration {
    Duration::from_millis(headroom.0 / FASTEST_GROWTH_PER_MS.0).min(STEADY_SAMPLE)
}

/// `cost` counts the reads that sampling every attempt takes. `watched_headroom` is given under the
/// watchdog, where nothing else stops an attempt at its cap.
pub fn sample_interval(
    age: Duration,
    cost: usize,
    watched_headroom: Option<Bytes>,
    alarm_age: Option<Duration>,
) -> Duration {
    let wanted = (age / 4).min(watched_headroom.map_or(STEADY_SAMPLE, |room| time_to_fill(room) * 4));
    let interval = wanted.clamp(FIRST_SAMPLE, STEADY_SAMPLE).max(times(PER_READ, cost));
    alarm_age.map_or(interval, |age| interval.min(age.max(Duration::from_millis(1))))
}

/// A heap is sampled often, to see its low points.
pub fn jvm_interval(cost: usize) -> Duration {
    crate::jvm::SAMPLE.max(times(PER_READ, cost))
}

/// Returns a time about `interval` after `now`. It lies on a grid, so that one wake-up serves many attempts.
pub fn align(now: Duration, interval: Duration) -> Duration {
    let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let step = 1 << (millis(interval) / 2).max(1).ilog2();
    Duration::from_millis(millis(now + interval) / step * step)
}

/// Returns an interval in which no attempt can use up `headroom` unseen, as far as the cost of checking allows.
/// `samples` is how many full samples the last check led to.
pub fn growth_check_interval(headroom: Bytes, attempts: usize, samples: usize) -> Duration {
    let cost = times(Duration::from_micros(25), attempts) + times(SOONEST_GROWTH_CHECK, samples.max(1));
    time_to_fill(headroom).max(cost)
}

/// Returns how soon to look for memory again, when the latest pause has lasted for `paused`.
pub fn pause_check_interval(paused: Duration, attempts: usize) -> Duration {
    recheck(paused).min(FALL_CHECK).max(times(Duration::from_micros(50), attempts))
}

/// Returns how soon to check again on something that has been awaited for `waited`.
pub fn recheck(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_millis(1), STEADY_SAMPLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn sampling_slows_with_age_and_with_the_number_of_attempts() {
        assert_eq!(sample_interval(ms(10), 1, None, None), ms(10));
        assert_eq!(sample_interval(ms(60_000), 1, None, None), ms(250));
        assert_eq!(sample_interval(ms(60_000), 200, None, None), ms(800));
    }

    #[test]
    fn sampling_quickens_near_a_watched_cap_and_after_an_alarm() {
        assert_eq!(sample_interval(ms(60_000), 1, Some(Bytes::mib(40)), None), ms(20));
        assert_eq!(sample_interval(ms(60_000), 200, None, Some(ms(0))), ms(1));
    }

    #[test]
    fn an_aligned_time_is_in_the_future_and_no_later_than_asked() {
        for (now, interval) in (0..600).flat_map(|now| [1, 2, 10, 250].map(|interval| (now, interval))) {
            let now = ms(now) + Duration::from_micros(999);
            let aligned = align(now, ms(interval));
            assert!(
                now < aligned && aligned <= now + ms(interval),
                "{now:?} + {interval} ms gave {aligned:?}"
            );
        }
    }
}
