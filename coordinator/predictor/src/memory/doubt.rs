//! Allows for the chance that a short history misleads. A few runs that agree may do so by luck, and they say little
//! about a larger input than any of theirs.

use crate::forecast::student_tail;

/// After one run, this is the chance that the forecast is no guide. It is divided by the number of runs, and is up
/// to twice as high for a larger input than any seen.
const CHANCE_AFTER_ONE_RUN: f64 = 0.25;
/// The width of the doubt, as a multiple of the spread.
const WIDTH_PER_SPREAD: f64 = 2.0;
/// An input counts as at most this far above those seen, on the log scale.
const MAX_BEYOND: f64 = 3.0;
const MAX_SPREAD: f64 = 1.0;

/// A wide distribution around the typical need, which takes the place of the forecast with some chance. Sizes are
/// natural logs.
#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    chance: f64,
    centre: f64,
    width: f64,
}

/// What a [`Doubt`] is worked out from.
pub struct Evidence {
    pub runs: usize,
    /// How far a short history is distrusted, from 0 to 1.
    pub caution: f64,
    /// How widely the kind's own needs lie around their trend.
    pub own_spread: f64,
    /// How far the needs of the other kinds in its pipeline lay from their first forecasts.
    pub pipeline_spread: f64,
    /// How far the task's input lies above the largest one seen, or zero.
    pub beyond: f64,
}

impl Doubt {
    pub fn around(typical: f64, evidence: &Evidence) -> Self {
        let (runs, beyond) = (evidence.runs as f64, evidence.beyond.min(MAX_BEYOND));
        // The first run shows no spread, so the pipeline's stands in for it.
        let spread = (evidence.pipeline_spread + evidence.own_spread.min(MAX_SPREAD) * (runs - 1.0)) / runs;
        Self {
            chance: evidence.caution * CHANCE_AFTER_ONE_RUN * (1.0 + beyond.min(1.0)) / runs,
            centre: typical,
            width: spread * (WIDTH_PER_SPREAD + beyond),
        }
    }

    /// Returns the chance of a need above `size`, given the chance that the forecast puts on that.
    pub fn chance_above(self, size: f64, by_forecast: f64) -> f64 {
        by_forecast + self.chance * (student_tail((size - self.centre) / self.width) - by_forecast)
    }
}
