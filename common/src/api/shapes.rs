//! The JSON of how a kind's memory usually rises and falls.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::Observation;
use crate::shape::Shape;

/// A summary of the shapes of a kind's latest successes, step by step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TypicalShape {
    /// The number of successes that have a shape.
    pub successes: usize,
    pub median: Shape,
    /// One success in ten was below this.
    pub low: Shape,
    /// One success in ten was above this.
    pub high: Shape,
}

impl TypicalShape {
    /// Returns `None` if no observation has a shape.
    pub fn of(observations: &[Observation]) -> Option<Self> {
        let shapes: Vec<Shape> = observations.iter().filter_map(|seen| seen.shape).collect();
        let last = shapes.len().checked_sub(1)?;
        let at_rank = |rank: usize| {
            Shape(std::array::from_fn(|step| {
                let mut values: Vec<u8> = shapes.iter().map(|shape| shape.0[step]).collect();
                *values.select_nth_unstable(rank).1
            }))
        };
        let (low, median, high) = (at_rank(last / 10), at_rank(last.div_ceil(2)), at_rank(last - last / 10));
        Some(Self { successes: shapes.len(), median, low, high })
    }

    /// Returns a phrase such as `starts at 20% of its peak, ends at 95%, and averages 61%`.
    pub fn in_words(&self) -> String {
        let Shape(steps @ [first, .., last]) = self.median;
        let mean = steps.iter().copied().map(f64::from).sum::<f64>() / steps.len() as f64;
        format!("starts at {first}% of its peak, ends at {last}%, and averages {mean:.0}%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attempt::Outcome;

    #[test]
    fn each_step_is_summed_up_by_itself_and_an_observation_without_a_shape_does_not_count() {
        let starting_at = |percent| {
            let mut steps = [100; Shape::STEPS];
            steps[0] = percent;
            Observation { shape: Some(Shape(steps)), ..Observation::of(Outcome::Succeeded) }
        };
        let mut observations = vec![Observation::of(Outcome::Succeeded)];
        assert_eq!(TypicalShape::of(&observations), None);
        observations.extend((0..=40).rev().map(starting_at));
        let typical = TypicalShape::of(&observations).unwrap();
        assert_eq!((typical.successes, typical.low.0[0], typical.high.0[0]), (41, 4, 36));
        assert_eq!(typical.in_words(), "starts at 20% of its peak, ends at 100%, and averages 95%");
    }
}
