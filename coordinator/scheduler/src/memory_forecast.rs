//! The memory that one task is likely to hold in each step of its duration.

use highwater_common::link::LEARNED_FLOOR;
use highwater_common::shape::{Shape, in_percent};
use highwater_common::units::Bytes;
use highwater_predictor::ShapeEstimate;
use serde::{Deserialize, Serialize};

/// A node keeps each cap about this much above the memory in use, and also this share of that memory.
const HEADROOM: Bytes = Bytes::mib(3);
const HEADROOM_SHARE: f64 = 0.025;
/// A reservation lies about this many standard deviations above the typical peak.
const DEVIATIONS_IN_RESERVATION: f64 = 1.8;
/// No peak is taken to be more certain than this share of itself.
const LEAST_PEAK_DOUBT: f64 = 0.03;

/// The steps are in percent of the task's reservation, which keeps a forecast small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryForecast {
    reservation: Bytes,
    means: [u8; Shape::STEPS],
    deviations: [u8; Shape::STEPS],
}

impl MemoryForecast {
    /// Scales a kind's shape to a task whose peak is typically `typical`, and is rarely above `reservation`.
    pub fn new(shape: &ShapeEstimate, typical: Bytes, reservation: Bytes) -> Self {
        let typical = typical.min(reservation).as_f64();
        let peak_deviation =
            ((reservation.as_f64() - typical) / DEVIATIONS_IN_RESERVATION).max(typical * LEAST_PEAK_DOUBT);
        let percent = |bytes: f64| in_percent(bytes / reservation.as_f64());
        let mean = |step: usize| typical * shape.means[step] * (1.0 + HEADROOM_SHARE) + HEADROOM.as_f64();
        let deviation =
            |step: usize| (typical * shape.deviations[step]).hypot(peak_deviation * shape.means[step]);
        Self {
            reservation,
            means: std::array::from_fn(|step| percent(mean(step))),
            deviations: std::array::from_fn(|step| percent(deviation(step))),
        }
    }

    fn in_bytes(&self, percent: u8) -> f64 {
        self.reservation.as_f64() * f64::from(percent) / 100.0
    }

    pub fn means(&self) -> [f64; Shape::STEPS] {
        self.means.map(|percent| self.in_bytes(percent))
    }

    pub fn deviations(&self) -> [f64; Shape::STEPS] {
        self.deviations.map(|percent| self.in_bytes(percent))
    }

    /// Returns the memory that a node guarantees to the task at its start.
    pub fn at_start(&self) -> Bytes {
        self.step(self.means[0])
    }

    /// Returns the steps as a node is told them.
    pub fn steps(&self) -> Vec<Bytes> {
        self.means.iter().map(|percent| self.step(*percent)).collect()
    }

    fn step(&self, percent: u8) -> Bytes {
        Bytes::from_f64(self.in_bytes(percent)).max(LEARNED_FLOOR).min(self.reservation)
    }

    /// Returns about the memory that the task keeps from others, on average over its duration.
    pub fn average(&self) -> Bytes {
        let steps = self
            .means
            .iter()
            .zip(self.deviations)
            .map(|(mean, deviation)| mean.saturating_add(deviation / 2));
        let total: f64 = steps.map(|percent| self.in_bytes(percent)).sum();
        Bytes::from_f64(total / Shape::STEPS as f64).min(self.reservation)
    }
}
