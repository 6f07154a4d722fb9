//! How far each expert is believed, by how well it has foretold the runs so far.

use super::distribution::{Distribution, LEVELS};
use super::panel::{FLAT, FOCUSES, Focus, Opinion, Panel, TRENDS};
use super::{Place, Quantity, Sample, weighted_median};

/// What is left of an expert's loss after one more run.
const LOSS_KEPT: f64 = 0.98;
/// Even a perfect forecast costs this much, so that tiny differences decide nothing.
const LEAST_LOSS: f64 = 0.002;
/// One run's error counts up to this many e-folds.
const LARGEST_ERROR: f64 = 1.5;
/// A reservation that is too small costs a whole attempt, however narrowly it missed.
const MISS_LOSS: f64 = 0.03;
/// Belief goes by loss to the power of minus this × √runs. For memory it is spread wider, since an expert
/// that is seldom right can still save an attempt.
const MEMORY_SHARPNESS: f64 = 1.0;
const DURATION_SHARPNESS: f64 = 1.6;
const MOST_RUNS: f64 = 50.0;
/// Belief also goes by the chances that an expert gave to the needs that came, to this power.
const LIKELIHOOD_POWER: f64 = 0.1;
/// That is the chance of a need within this many e-folds, plus a little so that one odd run ruins nobody.
const CLOSE: f64 = 0.005;
const LEAST_CHANCE: f64 = 0.0002;
/// Many programs' memory ignores their input, and few drift. Beliefs start in these proportions.
const FLAT_MEMORY_PRIOR: f64 = 4.0;
const RECENT_MEMORY_PRIOR: f64 = 0.4;
/// No record shows whether a need levels off beyond the inputs seen. An e-fold beyond them, the needs of
/// the nearest runs gain this much belief, relative to the best expert.
const PLATEAU_BELIEF: f64 = 0.5;
/// An expert with less belief than this, relative to the best, is not asked.
const LEAST_BELIEF: f64 = 0.02;

/// How one expert has done, one step ahead.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Of its quantiles, by the samples' stakes.
    loss: f32,
    /// Of its whole distribution, by the samples' weights. It tells a sharp expert from a vague one.
    log_likelihood: f32,
}

/// Each expert's record, by rank and focus.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    records: [[Record; FOCUSES.len()]; TRENDS],
    /// Of the samples in the records.
    weight: f32,
}

#[expect(clippy::cast_possible_truncation, reason = "a loss needs few digits, and kinds are many")]
fn accumulate(sum: &mut f32, latest: f64) {
    *sum = (LOSS_KEPT * f64::from(*sum) + latest) as f32;
}

impl Losses {
    /// `opinions` are all that were to be had for the sample, in order of rank.
    pub fn charge(&mut self, opinions: &[Opinion], sample: &Sample, quantity: Quantity) {
        let (mut charges, mut opinions) = ([(0.0, 0.0); FOCUSES.len()], opinions.iter().peekable());
        for (rank, records) in self.records.iter_mut().enumerate() {
            while let Some(Opinion { focus, distribution, .. }) = opinions.next_if(|next| next.rank == rank) {
                charges[*focus as usize] = (
                    LEAST_LOSS + loss(distribution, sample.value, quantity),
                    log_likelihood(distribution, sample.value, quantity),
                );
            }
            for (record, (loss, log_likelihood)) in records.iter_mut().zip(charges) {
                accumulate(&mut record.loss, loss * sample.stake);
                accumulate(&mut record.log_likelihood, log_likelihood * sample.weight);
            }
        }
        accumulate(&mut self.weight, sample.weight);
    }

    fn of(&self, rank: usize, focus: Focus) -> f64 {
        f64::from(self.records[rank][focus as usize].loss) + 1e-9
    }

    pub fn least_of(&self, rank: usize) -> f64 {
        FOCUSES.iter().map(|focus| self.of(rank, *focus)).fold(f64::MAX, f64::min)
    }

    /// The belief in each expert that the panel has for the place, relative to the best of them.
    pub fn beliefs(&self, panel: &Panel, place: &Place, runs: usize, quantity: Quantity) -> Beliefs {
        let runs = (runs as f64).min(MOST_RUNS);
        let mut beliefs = [[0.0; FOCUSES.len()]; TRENDS];
        for rank in panel.levels(place).map(|(curve, _)| curve.trend.rank()) {
            beliefs[rank] = FOCUSES.map(|focus| self.merit(rank, focus, runs, quantity));
            if quantity == Quantity::Memory && panel.is_all_at(place) {
                // The nearest runs are then just the recent ones, which must not count twice.
                beliefs[rank][Focus::Near as usize] *= RECENT_MEMORY_PRIOR;
            }
        }
        let best = beliefs.as_flattened().iter().copied().fold(0.0, f64::max);
        if quantity == Quantity::Memory {
            beliefs[FLAT][Focus::Near as usize] += best * PLATEAU_BELIEF * panel.beyond(place).min(1.0);
        }
        Beliefs(
            beliefs.map(|of_rank| of_rank.map(|belief| Some(belief / best).filter(|b| *b >= LEAST_BELIEF))),
        )
    }

    fn merit(&self, rank: usize, focus: Focus, runs: f64, quantity: Quantity) -> f64 {
        let by_loss = |sharpness: f64| self.of(rank, focus).powf(-sharpness * runs.sqrt());
        if quantity == Quantity::Duration {
            return by_loss(DURATION_SHARPNESS);
        }
        let trend_prior = if rank == FLAT { FLAT_MEMORY_PRIOR } else { 1.0 };
        let focus_prior = if focus == Focus::Recent { RECENT_MEMORY_PRIOR } else { 1.0 };
        let per_run = self.records[rank][focus as usize].log_likelihood / self.weight.max(1.0);
        let by_likelihood = (LIKELIHOOD_POWER * runs * f64::from(per_run)).exp();
        trend_prior * focus_prior * by_loss(MEMORY_SHARPNESS) * by_likelihood
    }
}

fn log_likelihood(distribution: &Distribution, value: f64, quantity: Quantity) -> f64 {
    let chance = || distribution.chance_above(value - CLOSE) - distribution.chance_above(value + CLOSE);
    if quantity == Quantity::Memory { (LEAST_CHANCE + chance()).ln() } else { 0.0 }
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

    /// The centre of the middle expert. Unlike [`Self::centre`], a minority far away does not move it.
    pub fn typical(&self) -> f64 {
        let centres = self.0.iter().map(|(weight, distribution)| (distribution.histogram.centre, *weight));
        weighted_median(centres.collect()).unwrap_or_default()
    }

    pub fn chance_above(&self, value: f64) -> f64 {
        self.mean_of(|distribution| distribution.chance_above(value))
    }
}
