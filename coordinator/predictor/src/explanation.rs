//! Describes what has been learned of a kind and how accurate its predictions were, for users to read.

pub use highwater_common::api::{Accuracy, Explanation, Learned, Trend};
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;

use crate::backtest::{expected_duration, measured_need};
use crate::forecast::{self, FeatureNames, Forecaster, PowerProduct};
use crate::{Predictor, Query};

/// A trend whose exponent is below this is reported as flat.
const MIN_POWER: f64 = 0.02;

/// Replays one kind's observations through a new predictor. Pass the latest [`WINDOW`](crate::WINDOW) of them,
/// oldest first.
pub fn explain<'a>(observations: impl IntoIterator<Item = &'a Observation>) -> Explanation {
    let (mut predictor, kind) = (Predictor::default(), Kind { owner: None, name: String::new() });
    let (mut predictions, mut enough, mut over_reservation) = (0, 0, 0.0);
    let (mut error_seconds, mut total_seconds) = (0.0, 0.0);
    // A retry is judged by what was predicted before the failure that led to it.
    let mut before_failure: Option<(&Observation, Option<Bytes>)> = None;
    for row in observations {
        let is_same_task =
            |failed: &Observation| (failed.input_bytes, &failed.features) == (row.input_bytes, &row.features);
        let first_reservation = match before_failure.take_if(|(failed, _)| is_same_task(failed)) {
            Some((_, first_reservation)) => first_reservation,
            None => {
                predictor.memory(&kind, &Query::before(row, Bytes::MAX)).map(|estimate| estimate.ladder[0])
            }
        };
        if let (Some(need), Some(first_reservation)) = (measured_need(row), first_reservation) {
            predictions += 1;
            enough += usize::from(first_reservation >= need);
            over_reservation += (first_reservation.as_f64() / need.as_f64() - 1.0).max(0.0);
        }
        if row.outcome == Outcome::OutOfMemory {
            before_failure = Some((row, first_reservation));
        } else if let (Outcome::Succeeded, Some(actual)) = (row.outcome, row.duration)
            && let Some(expected) = expected_duration(&mut predictor, &kind, row)
        {
            error_seconds += actual.abs_diff(expected).as_secs_f64();
            total_seconds += actual.as_secs_f64();
        }
        predictor.observe(&kind, row);
        predictor.fit_now();
    }
    let Some(model) = predictor.models.get_mut(&kind) else { return Explanation::default() };
    model.flush();
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    Explanation {
        memory: learned(&mut model.memory.forecaster, &model.names),
        duration: learned(&mut model.duration.forecaster, &model.names),
        cpus: model.cpus.latest(),
        lower_bound_bytes: model.memory.lower_bound(),
        accuracy: Accuracy {
            predictions,
            enough: ratio(enough as f64, predictions as f64),
            over_reservation: ratio(over_reservation, enough as f64),
            duration_error: ratio(error_seconds, total_seconds),
        },
    }
}

fn learned(forecaster: &mut Forecaster, names: &FeatureNames) -> Option<Learned> {
    let latest = forecaster.window().last()?.position.clone();
    let (trend, spread) = forecaster.best_trend()?;
    let trend = match trend {
        forecast::Trend::Line(line) if line.power() >= MIN_POWER => {
            Trend::Line { fixed: line.fixed, per_input_byte: line.slope }
        }
        forecast::Trend::Power(fitted) if fitted.power >= MIN_POWER => Trend::Power { power: fitted.power },
        forecast::Trend::Product(product) => describe(&product, names, false),
        forecast::Trend::StackedTrees(trees) => describe(&trees.trend, names, true),
        _ => Trend::Flat,
    };
    let typical = forecaster.forecast(&latest)?.typical().exp();
    Some(Learned { successes: forecaster.window().len(), trend, typical, spread })
}

fn describe(product: &PowerProduct, names: &FeatureNames, corrected_by_trees: bool) -> Trend {
    let named = |(axis, power): (usize, &f64)| Some((names.of_axis(axis)?.to_owned(), *power));
    let feature_powers = product.powers.iter().enumerate().filter_map(named).collect();
    Trend::Product {
        fixed: product.fixed,
        input_power: product.powers[0],
        feature_powers,
        corrected_by_trees,
    }
}
