//! Scores the experts on each new sample, weights them by their scores, and mixes their forecasts.

use super::distribution::{Distribution, LEVELS};
use super::experts::{ExpertForecast, Experts, FLAT, SUBSETS, Subset, TRENDS};
use super::median::weighted_median;
use super::position::Position;
use super::sample::{Quantity, Sample};

/// An expert's accumulated loss is multiplied by this at each run.
const LOSS_DECAY: f64 = 0.98;
/// Even a perfect forecast costs this much, so that tiny differences decide nothing.
const MIN_LOSS: f64 = 0.002;
/// The error of one run is clipped to this, in natural logs.
const MAX_ERROR: f64 = 1.5;
/// A reservation that is too small costs a whole attempt, however narrowly it missed.
const MISS_LOSS: f64 = 0.03;
/// An expert's weight is proportional to `loss ^ (-sharpness × √runs)`. Memory has the lower sharpness, since an
/// expert that is seldom right can still save an attempt.
const MEMORY_SHARPNESS: f64 = 1.0;
const DURATION_SHARPNESS: f64 = 1.6;
/// In these formulas, the number of runs is capped at this.
const MAX_RUNS: f64 = 50.0;
/// For memory, the weight is also proportional to the expert's likelihood to this power.
const LIKELIHOOD_POWER: f64 = 0.1;
/// A sample's likelihood is the chance that the expert gave to a log value within this distance of it.
const LIKELIHOOD_RADIUS: f64 = 0.005;
/// This is added to each likelihood, so that one outlier cannot rule an expert out.
const MIN_CHANCE: f64 = 0.0002;
/// Prior weights. Many programs' memory does not depend on their input, and few programs' memory drifts.
const FLAT_MEMORY_PRIOR: f64 = 4.0;
const RECENT_MEMORY_PRIOR: f64 = 0.4;
/// No score can show whether a need levels off beyond the inputs seen. So for a larger input, the flat expert of the
/// nearest runs gains up to this much weight, relative to the best expert.
const PLATEAU_WEIGHT: f64 = 0.5;
/// An expert with less weight than this, relative to the best, is left out of the mixture.
const MIN_WEIGHT: f64 = 0.02;

/// One expert's scores, from forecasting each sample before it was learned.
#[derive(Clone, Copy, Debug, Default)]
struct Scores {
    /// The decayed sum of the losses of its quantiles, weighted by [`Sample::loss_weight`].
    loss: f32,
    /// The decayed sum of its log likelihoods, weighted by [`Sample::weight`]. It tells a sharp expert from a vague
    /// one.
    log_likelihood: f32,
}

/// Every expert's scores, indexed by trend and then by subset.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    scores: [[Scores; SUBSETS.len()]; TRENDS],
    /// The decayed sum of the weights of the samples that were scored.
    weight: f32,
}

#[expect(clippy::cast_possible_truncation, reason = "a loss needs few digits, and kinds are many")]
fn accumulate(sum: &mut f32, latest: f64) {
    *sum = (LOSS_DECAY * f64::from(*sum) + latest) as f32;
}

impl Losses {
    /// Scores the experts on a sample. `forecasts` holds every forecast that could be made for it, in the order of
    /// the trends. A trend with no forecast gets the scores of the last trend before it that has one.
    pub fn record(&mut self, forecasts: &[ExpertForecast], sample: &Sample, quantity: Quantity) {
        let (mut latest, mut forecasts) = ([(0.0, 0.0); SUBSETS.len()], forecasts.iter().peekable());
        for (trend_index, scores) in self.scores.iter_mut().enumerate() {
            while let Some(ExpertForecast { subset, distribution, .. }) =
                forecasts.next_if(|next| next.trend_index == trend_index)
            {
                latest[*subset as usize] = (
                    MIN_LOSS + loss(distribution, sample.value, quantity),
                    log_likelihood(distribution, sample.value, quantity),
                );
            }
            for (score, (loss, log_likelihood)) in scores.iter_mut().zip(latest) {
                accumulate(&mut score.loss, loss * sample.loss_weight);
                accumulate(&mut score.log_likelihood, log_likelihood * sample.weight);
            }
        }
        accumulate(&mut self.weight, sample.weight);
    }

    fn of(&self, trend_index: usize, subset: Subset) -> f64 {
        f64::from(self.scores[trend_index][subset as usize].loss) + 1e-9
    }

    pub fn least_of(&self, trend_index: usize) -> f64 {
        SUBSETS.iter().map(|subset| self.of(trend_index, *subset)).fold(f64::MAX, f64::min)
    }

    /// Returns the weight of each expert that can forecast this position, relative to the best of them.
    pub fn weights(
        &self,
        experts: &Experts,
        position: &Position,
        runs: usize,
        quantity: Quantity,
    ) -> Weights {
        let runs = (runs as f64).min(MAX_RUNS);
        let mut weights = [[0.0; SUBSETS.len()]; TRENDS];
        for trend_index in experts.levels(position).map(|(fitted, _)| fitted.trend.index()) {
            weights[trend_index] = SUBSETS.map(|subset| self.raw_weight(trend_index, subset, runs, quantity));
            if quantity == Quantity::Memory && experts.is_all_at(position) {
                // The nearest runs are then just the recent ones, which must not count twice.
                weights[trend_index][Subset::Near as usize] *= RECENT_MEMORY_PRIOR;
            }
        }
        let best = weights.as_flattened().iter().copied().fold(0.0, f64::max);
        if quantity == Quantity::Memory {
            weights[FLAT][Subset::Near as usize] += best * PLATEAU_WEIGHT * experts.beyond(position).min(1.0);
        }
        let relative = |weight: f64| (weight / best >= MIN_WEIGHT).then_some(weight / best);
        Weights(weights.map(|of_trend| of_trend.map(relative)))
    }

    fn raw_weight(&self, trend_index: usize, subset: Subset, runs: f64, quantity: Quantity) -> f64 {
        let by_loss = |sharpness: f64| self.of(trend_index, subset).powf(-sharpness * runs.sqrt());
        if quantity == Quantity::Duration {
            return by_loss(DURATION_SHARPNESS);
        }
        let trend_prior = if trend_index == FLAT { FLAT_MEMORY_PRIOR } else { 1.0 };
        let subset_prior = if subset == Subset::Recent { RECENT_MEMORY_PRIOR } else { 1.0 };
        let per_run = self.scores[trend_index][subset as usize].log_likelihood / self.weight.max(1.0);
        let by_likelihood = (LIKELIHOOD_POWER * runs * f64::from(per_run)).exp();
        trend_prior * subset_prior * by_loss(MEMORY_SHARPNESS) * by_likelihood
    }
}

fn log_likelihood(distribution: &Distribution, value: f64, quantity: Quantity) -> f64 {
    let chance = || {
        distribution.chance_above(value - LIKELIHOOD_RADIUS)
            - distribution.chance_above(value + LIKELIHOOD_RADIUS)
    };
    if quantity == Quantity::Memory { (MIN_CHANCE + chance()).ln() } else { 0.0 }
}

fn loss(distribution: &Distribution, value: f64, quantity: Quantity) -> f64 {
    let error = |forecast: f64| (value - forecast).clamp(-MAX_ERROR, MAX_ERROR);
    match quantity {
        Quantity::Duration => error(distribution.histogram.centre).abs(),
        // The pinball loss at quantiles that allow for the smoothing, plus a fixed loss for exceeding a high
        // quantile.
        Quantity::Memory => {
            let pinball_loss = |index: usize| {
                let (level, widths) = (LEVELS[index], index as f64);
                let error = error(distribution.histogram.quantiles[index] + widths * distribution.width);
                if error > 0.0 { level * error + MISS_LOSS * widths } else { (level - 1.0) * error }
            };
            (0..LEVELS.len()).map(pinball_loss).sum()
        }
    }
}

/// Each expert's weight relative to the best, or `None` if it is left out. It is indexed like [`Losses`].
pub struct Weights([[Option<f64>; SUBSETS.len()]; TRENDS]);

impl Weights {
    pub fn of(&self, trend_index: usize, subset: Subset) -> Option<f64> {
        self.0[trend_index][subset as usize]
    }
}

/// The experts' distributions of a log value, with weights that add up to one.
#[derive(Clone, Debug)]
pub struct Mixture(Vec<(f64, Distribution)>);

impl Mixture {
    pub fn of(forecasts: Vec<ExpertForecast>, weights: &Weights) -> Self {
        let weighted = |forecast: ExpertForecast| {
            Some((weights.of(forecast.trend_index, forecast.subset)?, forecast.distribution))
        };
        let mut parts: Vec<_> = forecasts.into_iter().filter_map(weighted).collect();
        let total: f64 = parts.iter().map(|part| part.0).sum();
        for (weight, _) in &mut parts {
            *weight /= total;
        }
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

    /// Returns the weighted median of the experts' centres. Unlike [`Self::centre`], it is not moved by a minority
    /// of experts that lie far away.
    pub fn typical(&self) -> f64 {
        let centres = self.0.iter().map(|(weight, distribution)| (distribution.histogram.centre, *weight));
        weighted_median(centres.collect()).unwrap_or_default()
    }

    pub fn chance_above(&self, value: f64) -> f64 {
        self.mean_of(|distribution| distribution.chance_above(value))
    }
}
