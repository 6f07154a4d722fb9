//! What is said of a kind's history.

use highwater_common::attempt::Outcome;
use highwater_predictor::Explanation;
use highwater_predictor::explanation::Trend;

use crate::support::*;

fn explain(runs: impl IntoIterator<Item = Run>) -> Explanation {
    highwater_predictor::explain(&runs.into_iter().map(|run| run.0).collect::<Vec<_>>())
}

#[test]
fn no_history_explains_nothing() {
    assert_eq!(explain([]), Explanation::default());
}

#[test]
fn a_line_is_reported_with_how_well_it_predicted() {
    let inputs = (0..40).map(|step| f64::from(10 + step * 37 % 100));
    let explanation = explain(inputs.map(|input| peak(200.0 + 3.0 * input).input(input)));
    let (memory, accuracy) = (explanation.memory.unwrap(), explanation.accuracy);
    let Trend::Line { fixed, per_input_byte } = memory.trend else { panic!("{memory:?}") };
    assert_within(fixed / mib(200.0).as_f64(), 0.99, 1.01);
    assert_within(per_input_byte, 2.99, 3.01);
    assert_eq!((memory.successes, accuracy.predictions), (40, 39));
    assert_eq!(explanation.duration.unwrap().trend, Trend::Flat);
    assert_within(accuracy.enough.unwrap(), 0.9, 1.0);
    assert_within(accuracy.over_reservation.unwrap(), 0.0, 0.1);
}

#[test]
fn features_are_reported_by_name() {
    let sides = (1..20).map(|step| f64::from(10 + step * 7 % 19));
    let memory = explain(sides.map(|side| peak(side * side).feature("side", side))).memory.unwrap();
    let Trend::Product { feature_powers, .. } = memory.trend else { panic!("{memory:?}") };
    assert_within(feature_powers["side"], 1.95, 2.05);
}

#[test]
fn a_bound_is_shown_until_the_retry_succeeds_and_the_retry_counts_as_a_miss() {
    let failed = [peak(100.0), peak(120.0).outcome(Outcome::OutOfMemory)];
    assert_eq!(explain(failed.clone()).lower_bound_bytes, Some(mib(120.0)));
    let retried = explain(failed.into_iter().chain([peak(130.0)]));
    assert_eq!((retried.lower_bound_bytes, retried.accuracy.enough), (None, Some(0.0)));
}
