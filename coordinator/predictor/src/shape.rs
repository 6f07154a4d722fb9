//! Learns how a kind's memory rises and falls over a task's progress.

use std::collections::VecDeque;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::shape::Shape;

/// An estimate rests on this many of the latest shapes.
const MOST_SHAPES: usize = 32;
/// A single shape does not show how much shapes vary, so each of its steps is given this deviation.
const FIRST_DEVIATION: f64 = 0.15;
/// A kind has no estimate while more than this many of its last 64 attempts were killed below their reservations.
/// Such a kind grows too abruptly to be paused in time.
const MOST_EARLY_KILLS: u32 = 2;

/// A kind's memory in each step of a task's duration, in shares of the task's peak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShapeEstimate {
    pub means: [f64; Shape::STEPS],
    pub deviations: [f64; Shape::STEPS],
}

#[derive(Clone, Debug, Default)]
pub struct ShapeModel {
    shapes: VecDeque<Shape>,
    /// One bit for each of the last 64 attempts, which is set if that was killed below its reservation.
    early_kills: u64,
}

impl ShapeModel {
    /// Returns true if the kind has gained or lost its estimate.
    pub fn observe(&mut self, observation: &Observation) -> bool {
        let was_known = self.is_known();
        let was_killed_early = observation.outcome == Outcome::OutOfMemory
            && observation
                .peak_bytes
                .zip(observation.reserved_bytes)
                .is_some_and(|(had, reserved)| had < reserved);
        self.early_kills = self.early_kills << 1 | u64::from(was_killed_early);
        if observation.outcome == Outcome::Succeeded {
            self.add_success(observation);
        }
        self.is_known() != was_known
    }

    fn add_success(&mut self, success: &Observation) {
        if success.need() != success.peak_bytes {
            // The kind needs a heap or page cache, which its use of memory does not show.
            self.shapes.clear();
        } else if let Some(shape) = success.shape {
            if self.shapes.len() == MOST_SHAPES {
                self.shapes.pop_front();
            }
            self.shapes.push_back(shape);
        }
    }

    fn is_known(&self) -> bool {
        !self.shapes.is_empty() && self.early_kills.count_ones() <= MOST_EARLY_KILLS
    }

    pub fn estimate(&self) -> Option<ShapeEstimate> {
        if !self.is_known() {
            return None;
        }
        let count = self.shapes.len() as f64;
        let (mut sums, mut squares) = ([0.0; Shape::STEPS], [0.0; Shape::STEPS]);
        for shape in &self.shapes {
            for (step, share) in shape.shares().into_iter().enumerate() {
                sums[step] += share;
                squares[step] += share * share;
            }
        }
        let means = sums.map(|sum| sum / count);
        let deviation = |step: usize| {
            if self.shapes.len() == 1 {
                return FIRST_DEVIATION;
            }
            let variance = (squares[step] - sums[step] * means[step]).max(0.0) / (count - 1.0);
            // The next task also differs from the mean by the error of that mean.
            (variance * (1.0 + 1.0 / count)).sqrt()
        };
        Some(ShapeEstimate { means, deviations: std::array::from_fn(deviation) })
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::units::Bytes;

    use super::*;

    fn success(first_half: u64) -> Observation {
        let (shape, peak_bytes) = (Shape::of(&[first_half, 100].map(Bytes::mib)), Some(Bytes::mib(100)));
        Observation { shape, peak_bytes, ..Observation::of(Outcome::Succeeded) }
    }

    fn model_of(observations: impl IntoIterator<Item = Observation>) -> ShapeModel {
        let mut model = ShapeModel::default();
        observations.into_iter().for_each(|observation| _ = model.observe(&observation));
        model
    }

    #[test]
    fn steps_that_vary_are_uncertain_and_old_shapes_are_forgotten() {
        assert_eq!(model_of([]).estimate(), None);
        assert!(model_of([success(20)]).estimate().unwrap().deviations[15] > 0.1);
        let varied = model_of([success(20), success(40)]).estimate().unwrap();
        assert!((varied.means[0] - 0.3).abs() < 1e-9 && varied.deviations[0] > 0.1, "{varied:?}");
        assert_eq!((varied.means[15], varied.deviations[15]), (1.0, 0.0));

        let changed = model_of([20; 50].into_iter().chain([90; MOST_SHAPES]).map(success));
        assert!((changed.estimate().unwrap().means[0] - 0.9).abs() < 1e-9);
    }

    #[test]
    fn a_need_that_differs_from_the_peak_ends_the_estimate() {
        let with_heap = Observation { need_bytes: Some(Bytes::mib(60)), ..success(20) };
        assert_eq!(model_of([success(20), success(20), with_heap]).estimate(), None);
    }

    #[test]
    fn a_kind_that_is_killed_inside_its_reservation_has_no_estimate_for_a_while() {
        let killed = |reserved| Observation {
            outcome: Outcome::OutOfMemory,
            reserved_bytes: Some(Bytes::mib(reserved)),
            ..success(20)
        };
        let history = |reserved, later| {
            let kills = [killed(reserved), killed(reserved), killed(reserved)];
            model_of([success(20), success(20)].into_iter().chain(kills).chain(vec![success(20); later]))
        };
        assert!(history(80, 0).estimate().is_some());
        assert!(history(200, 10).estimate().is_none());
        assert!(history(200, 64).estimate().is_some());
    }
}
