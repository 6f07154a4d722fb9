//! What has been learned of a kind, and how well it was predicted, for people to read.

pub use highwater_common::api::{Accuracy, Explanation, Learned, Trend};
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;

use crate::backtest::{expected_duration, measured_need};
use crate::forecast::{self, FeatureNames, Forecaster, Product};
use crate::{Predictor, Query};

/// A trend of a lower power than this is reported as flat.
const LEAST_POWER: f64 = 0.02;

/// Replays one kind's observations, oldest first. Give it the latest [`WINDOW`](crate::WINDOW) of them.
pub fn explain<'a>(observations: impl IntoIterator<Item = &'a Observation>) -> Explanation {
    let (mut predictor, kind) = (Predictor::default(), Kind { owner: None, name: String::new() });
    let (mut predictions, mut enough, mut over, mut error, mut seconds) = (0, 0, 0.0, 0.0, 0.0);
    // A retry is judged by what was predicted before the failure that led to it.
    let mut before_failure: Option<(&Observation, Option<Bytes>)> = None;
    for row in observations {
        let is_same_task =
            |failed: &Observation| (failed.input_bytes, &failed.features) == (row.input_bytes, &row.features);
        let first = match before_failure.take_if(|(failed, _)| is_same_task(failed)) {
            Some((_, first)) => first,
            None => {
                predictor.memory(&kind, &Query::before(row, Bytes::MAX)).map(|estimate| estimate.ladder[0])
            }
        };
        if let (Some(need), Some(first)) = (measured_need(row), first) {
            predictions += 1;
            enough += usize::from(first >= need);
            over += (first.as_f64() / need.as_f64() - 1.0).max(0.0);
        }
        if row.outcome == Outcome::OutOfMemory {
            before_failure = Some((row, first));
        } else if let (Outcome::Succeeded, Some(actual)) = (row.outcome, row.duration)
            && let Some(expected) = expected_duration(&mut predictor, &kind, row)
        {
            error += actual.abs_diff(expected).as_secs_f64();
            seconds += actual.as_secs_f64();
        }
        predictor.observe(&kind, row);
        predictor.fit_now();
    }
    let Some(model) = predictor.models.get_mut(&kind) else { return Explanation::default() };
    model.settle();
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    Explanation {
        memory: learned(&mut model.memory.forecaster, &model.names),
        duration: learned(&mut model.duration.forecaster, &model.names),
        lower_bound_bytes: model.memory.lower_bound(),
        accuracy: Accuracy {
            predictions,
            enough: ratio(enough as f64, predictions as f64),
            over_reservation: ratio(over, enough as f64),
            duration_error: ratio(error, seconds),
        },
    }
}

fn learned(forecaster: &mut Forecaster, names: &FeatureNames) -> Option<Learned> {
    let latest = forecaster.window().last()?.place.clone();
    let (trend, spread) = forecaster.best_trend()?;
    let trend = match trend {
        forecast::Trend::Line(line) if line.power() >= LEAST_POWER => {
            Trend::Line { fixed: line.fixed, per_input_byte: line.slope }
        }
        forecast::Trend::Power(curve) if curve.power >= LEAST_POWER => Trend::Power { power: curve.power },
        forecast::Trend::Product(product) => describe(&product, names, false),
        forecast::Trend::Stack(stack) => describe(&stack.trend, names, true),
        _ => Trend::Flat,
    };
    let typical = forecaster.forecast(&latest)?.typical().exp();
    Some(Learned { successes: forecaster.window().len(), trend, typical, spread })
}

fn describe(product: &Product, names: &FeatureNames, corrected_by_trees: bool) -> Trend {
    let named = |(axis, power): (usize, &f64)| Some((names.of_axis(axis)?.to_owned(), *power));
    let feature_powers = product.powers.iter().enumerate().filter_map(named).collect();
    Trend::Product {
        fixed: product.fixed,
        input_power: product.powers[0],
        feature_powers,
        corrected_by_trees,
    }
}
