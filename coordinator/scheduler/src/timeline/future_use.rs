//! The memory that one claim is likely to hold from now on, and how uncertain that is.
//!
//! The future is cut into intervals that grow longer with their distance. A claim's duration is uncertain, so its
//! memory in an interval is taken over several durations that are equally likely.

use std::sync::LazyLock;

use highwater_common::shape::Shape;
use highwater_common::units::Time;

use super::Claim;

const STEPS: f64 = Shape::STEPS as f64;
const FIRST_INTERVAL_S: f64 = 0.1;
/// Each interval ends this many times as far from now as it starts. The last one ends after some years.
const INTERVAL_GROWTH: f64 = 1.12;
const INTERVALS: usize = 190;
/// The durations that are considered, as quantiles of the duration's distribution.
const QUANTILES: [f64; 5] = [0.1, 0.3, 0.5, 0.7, 0.9];
/// No duration is taken to be more certain than this share of itself.
const LEAST_DOUBT: f64 = 0.08;
/// The scale of a logistic distribution whose standard deviation is 1.
const LOGISTIC_SCALE: f64 = 0.55;

/// The seconds from now at which each interval starts, and at which the last one ends.
static EDGES: LazyLock<[f64; INTERVALS + 1]> = LazyLock::new(|| {
    std::array::from_fn(|edge| match edge {
        0 => 0.0,
        _ => FIRST_INTERVAL_S * INTERVAL_GROWTH.powf(edge as f64 - 1.0),
    })
});

/// An uncertain number of bytes. Those of different claims are taken to be independent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uncertain {
    mean: f64,
    /// The number if each claim takes the duration that makes it largest.
    at_worst_timing: f64,
    /// The variance that comes from the claims' durations.
    timing_variance: f64,
    /// The variance that comes from their sizes and shapes.
    size_variance: f64,
}

impl Uncertain {
    pub fn plus(self, other: Self) -> Self {
        Self {
            mean: self.mean + other.mean,
            at_worst_timing: self.at_worst_timing + other.at_worst_timing,
            timing_variance: self.timing_variance + other.timing_variance,
            size_variance: self.size_variance + other.size_variance,
        }
    }

    /// With few claims, the mean plus some deviations can be more than any timing would give, so that is a limit.
    pub fn plus_deviations(self, count: f64) -> f64 {
        let above_mean = self.mean + count * (self.timing_variance + self.size_variance).sqrt();
        above_mean.min(self.at_worst_timing + count * self.size_variance.sqrt())
    }
}

pub struct FutureUse {
    /// The seconds for which the claim has run, without pauses.
    age: f64,
    /// These are in rising order, and all above the age. They are infinite if nothing is known of the duration.
    durations: [f64; QUANTILES.len()],
    /// The bytes that are guaranteed to the claim now.
    held: f64,
    means: [f64; Shape::STEPS],
    deviations: [f64; Shape::STEPS],
}

impl FutureUse {
    pub fn of(claim: &Claim, now: Time) -> Self {
        let age = (now - claim.since).as_secs_f64();
        let durations = QUANTILES.map(|quantile| match claim.doubt {
            Some(doubt) => duration_at(quantile, claim.expected.as_secs_f64(), doubt, age),
            None => f64::INFINITY,
        });
        let held = claim.guaranteed().as_f64();
        let Some(following) = claim.following else {
            return Self {
                age,
                durations,
                held,
                means: [held; Shape::STEPS],
                deviations: [0.0; Shape::STEPS],
            };
        };
        // An attempt that already has more than its highest step is larger than was thought, in all its steps.
        let means = following.forecast.means();
        let scale = (held / means.into_iter().fold(1.0, f64::max)).max(1.0);
        let means = means.map(|mean| mean * scale);
        Self { age, durations, held, means, deviations: following.forecast.deviations() }
    }

    /// Gives the most that the claim holds in each interval, until it has ended for certain.
    pub fn by_interval(&self) -> impl Iterator<Item = Uncertain> {
        let longest = self.durations[QUANTILES.len() - 1];
        // Most of the intervals are short ones, which lie before the claim's next step. They all have the same value.
        let step_ends =
            self.durations.map(|duration| (step_at(self.age, duration) + 1) as f64 * duration / STEPS);
        let (next_step, present) =
            (step_ends.into_iter().fold(longest, f64::min), self.between(self.age, self.age));
        let ages = EDGES.windows(2).map(|edges| (self.age + edges[0], self.age + edges[1]));
        let ages = ages.take_while(move |(from, _)| *from < longest);
        ages.map(move |(from, to)| if to < next_step { present } else { self.between(from, to) })
    }

    /// `from` and `to` are ages.
    fn between(&self, from: f64, to: f64) -> Uncertain {
        let (mut total, mut mean_square) = (Uncertain::default(), 0.0);
        let weight = 1.0 / QUANTILES.len() as f64;
        for &duration in self.durations.iter().filter(|duration| from < **duration) {
            let steps = step_at(from, duration)..=step_at(to, duration);
            let highest = steps.max_by(|a, b| self.means[*a].total_cmp(&self.means[*b])).unwrap_or_default();
            // An attempt that is above its forecast gives back only as much as the forecast falls from here.
            let fall = (self.means[step_at(self.age, duration)] - self.means[highest]).max(0.0);
            let bytes = self.means[highest].max(self.held - fall);
            total.mean += weight * bytes;
            total.at_worst_timing = total.at_worst_timing.max(bytes);
            total.size_variance += weight * self.deviations[highest].powi(2);
            mean_square += weight * bytes * bytes;
        }
        Uncertain { timing_variance: (mean_square - total.mean.powi(2)).max(0.0), ..total }
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn step_at(age: f64, duration: f64) -> usize {
    ((age / duration * STEPS) as usize).min(Shape::STEPS - 1)
}

/// Returns a quantile of the duration of a claim that has not ended at `age`. The distribution is log-logistic, since
/// its quantiles above a given age have a closed form.
fn duration_at(quantile: f64, expected: f64, doubt: f64, age: f64) -> f64 {
    let expected = expected.max(FIRST_INTERVAL_S);
    // The more overdue a claim is, the less its expected duration says.
    let scale = LOGISTIC_SCALE * doubt.max(LEAST_DOUBT).max((age / expected).ln() / 2.0);
    let odds_of_having_ended = (age / expected).powf(1.0 / scale);
    expected * ((odds_of_having_ended + quantile) / (1.0 - quantile)).powf(scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_always_above_the_age_and_grows_with_it() {
        assert!((duration_at(0.5, 100.0, 0.2, 0.0) - 100.0).abs() < 1e-9);
        for quantile in QUANTILES {
            let mut earlier = 0.0;
            for age in [0.0, 50.0, 100.0, 130.0, 1000.0, 1e9] {
                let duration = duration_at(quantile, 100.0, 0.0, age);
                assert!(
                    duration.is_finite() && duration > age.max(earlier),
                    "{quantile} at {age}: {duration}"
                );
                earlier = duration;
            }
        }
    }
}
