//! How far each expert is believed, by how well it has foretold the runs so far.

use super::distribution::{Distribution, LEVELS};
use super::panel::{FOCUSES, Focus, Opinion, TRENDS};
use super::{Quantity, Sample};

/// What is left of an expert's loss after one more run.
const LOSS_KEPT: f64 = 0.98;
/// Even a perfect forecast costs this much, so that tiny differences decide nothing.
const LEAST_LOSS: f64 = 0.002;
/// One run's error counts up to this many e-folds.
const LARGEST_ERROR: f64 = 1.5;
/// A reservation that is too small costs a whole attempt, however narrowly it missed.
const MISS_LOSS: f64 = 0.03;
/// Belief goes by loss to the power of minus this × √runs.
const SHARPNESS: f64 = 1.6;
const MOST_RUNS: f64 = 50.0;
/// Many programs' memory ignores their input, so the flat trend starts with this many times the belief.
const FLAT_MEMORY_PRIOR: f64 = 2.5;
/// An expert with less belief than this, relative to the best, is not asked.
const LEAST_BELIEF: f64 = 0.02;

/// Each expert's one-step-ahead loss, by rank and focus.
#[derive(Clone, Debug, Default)]
pub struct Losses([[f32; FOCUSES.len()]; TRENDS]);

impl Losses {
    /// `opinions` are all that were to be had for the sample, in order of rank.
    #[expect(clippy::cast_possible_truncation, reason = "a loss needs few digits, and kinds are many")]
    pub fn charge(&mut self, opinions: &[Opinion], sample: &Sample, quantity: Quantity) {
        let (mut charges, mut opinions) = ([0.0; FOCUSES.len()], opinions.iter().peekable());
        for (rank, losses) in self.0.iter_mut().enumerate() {
            while let Some(opinion) = opinions.next_if(|opinion| opinion.rank == rank) {
                let loss = LEAST_LOSS + loss(&opinion.distribution, sample.value, quantity);
                charges[opinion.focus as usize] = loss * sample.stake;
            }
            for (loss, charge) in losses.iter_mut().zip(charges) {
                *loss = (LOSS_KEPT * f64::from(*loss) + charge) as f32;
            }
        }
    }

    pub fn of(&self, rank: usize, focus: Focus) -> f64 {
        f64::from(self.0[rank][focus as usize]) + 1e-9
    }

    pub fn least_of(&self, rank: usize) -> f64 {
        FOCUSES.iter().map(|focus| self.of(rank, *focus)).fold(f64::MAX, f64::min)
    }

    /// The belief in each expert of these ranks, relative to the best of them.
    pub fn beliefs(&self, ranks: impl Iterator<Item = usize>, runs: usize, quantity: Quantity) -> Beliefs {
        let sharpness = SHARPNESS * (runs as f64).min(MOST_RUNS).sqrt();
        let mut beliefs = [[0.0; FOCUSES.len()]; TRENDS];
        for rank in ranks {
            let prior = if rank == 0 && quantity == Quantity::Memory { FLAT_MEMORY_PRIOR } else { 1.0 };
            beliefs[rank] = FOCUSES.map(|focus| prior * self.of(rank, focus).powf(-sharpness));
        }
        let best = beliefs.as_flattened().iter().copied().fold(0.0, f64::max);
        Beliefs(
            beliefs.map(|of_rank| of_rank.map(|belief| Some(belief / best).filter(|b| *b >= LEAST_BELIEF))),
        )
    }
}

fn loss(distribution: &Distribution, value: f64, quantity: Quantity) -> f64 {
    let error = |forecast: f64| (value - forecast).clamp(-LARGEST_ERROR, LARGEST_ERROR);
    match quantity {
        Quantity::Duration => error(distribution.histogram.centre).abs(),
        // The pinball loss at quantiles that allow for the smoothing, plus a sum for missing a high one.
        Quantity::Memory => (LEVELS.into_iter().zip(distribution.histogram.quantiles).zip([0.0, 1.0, 2.0]))
            .map(|((level, quantile), widths)| {
                let error = error(quantile + widths * distribution.width);
                if error > 0.0 { level * error + MISS_LOSS * widths } else { (level - 1.0) * error }
            })
            .sum(),
    }
}

pub struct Beliefs([[Option<f64>; FOCUSES.len()]; TRENDS]);

impl Beliefs {
    pub fn of(&self, rank: usize, focus: Focus) -> Option<f64> {
        self.0[rank][focus as usize]
    }
}

/// The experts' distributions of a log value, with weights that add up to one.
#[derive(Clone, Debug)]
pub struct Mixture(Vec<(f64, Distribution)>);

impl Mixture {
    pub fn of(opinions: Vec<Opinion>, beliefs: &Beliefs) -> Self {
        let believed =
            |opinion: Opinion| Some((beliefs.of(opinion.rank, opinion.focus)?, opinion.distribution));
        let mut parts: Vec<_> = opinions.into_iter().filter_map(believed).collect();
        let total: f64 = parts.iter().map(|part| part.0).sum();
        parts.iter_mut().for_each(|part| part.0 /= total);
        Self(parts)
    }

    pub fn parts(&self) -> &[(f64, Distribution)] {
        &self.0
    }

    pub fn mean_of(&self, measure: impl Fn(&Distribution) -> f64) -> f64 {
        self.0.iter().map(|(weight, distribution)| weight * measure(distribution)).sum()
    }

    pub fn centre(&self) -> f64 {
        self.mean_of(|distribution| distribution.histogram.centre)
    }

    pub fn chance_above(&self, value: f64) -> f64 {
        self.mean_of(|distribution| distribution.chance_above(value))
    }
}
