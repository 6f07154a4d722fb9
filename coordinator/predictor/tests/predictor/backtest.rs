//! The replay of a history, and its totals.

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::units::Bytes;
use highwater_predictor::backtest::{self, NODE_MEMORY, Report};

use crate::support::*;

fn replay(rows: &[(&str, Run)]) -> Report {
    backtest::run(rows.iter().map(|(kind, run)| (*kind, &run.0)), NODE_MEMORY)
}

fn workflow(seed: u64) -> Vec<(&'static str, Run)> {
    let mut random = Rng::with_seed(seed);
    let row = |index| {
        let input = between(&mut random, 100.0, 4000.0);
        let (kind, need) = if index % 2 == 0 { ("align", 2000.0 + input) } else { ("index", 300.0) };
        let run = peak(need * noise(&mut random, 0.03)).input(input).requested(8192.0);
        (kind, run.seconds(input / 10.0 * noise(&mut random, 0.1)))
    };
    (0..400).map(row).collect()
}

#[test]
fn first_rows_start_from_their_request_and_a_failure_wastes_all_that_it_held() {
    let report = replay(&[("a", peak(100.0).requested(400.0)), ("b", peak(150.0).requested(100.0))]);
    assert_eq!(report.reservations, [vec![mib(400.0)], vec![mib(100.0), mib(200.0)]]);
    assert_eq!(report.kinds["a"].wastage, mib(300.0).as_f64() * 10.0);
    assert_eq!(report.kinds["b"].wastage, mib(150.0).as_f64() * 10.0);
    assert_eq!((report.overall.tasks, report.overall.failed_attempts), (2, 1));
    assert_eq!(report.overall.request_wastage, report.overall.wastage);
}

#[test]
fn a_row_above_the_node_is_held_in_the_end() {
    let report = replay(&[("a", peak(100.0)), ("a", peak(300_000.0).requested(10.0))]);
    assert!(report.reservations[1].contains(&NODE_MEMORY));
    assert_eq!(report.reservations[1].last(), Some(&Bytes::gib(512)));
}

#[test]
fn rows_with_nothing_to_score_still_get_a_line() {
    let report = replay(&[("a", task()), ("a", peak(9e4).outcome(Outcome::Failed))]);
    assert_eq!(report.reservations, [[Bytes::gib(8)], [Bytes::gib(8)]]);
    assert_eq!((report.overall.tasks, report.overall.duration_error()), (0, None));
}

#[test]
fn learning_wastes_far_less_than_generous_requests() {
    let totals = replay(&workflow(1)).overall;
    assert!(totals.wastage < totals.request_wastage / 10.0);
    assert_within(totals.failed_attempts as f64 / totals.tasks as f64, 0.0, 0.05);
    assert_within(totals.duration_error().unwrap(), 0.05, 0.12);
}

#[test]
fn a_first_reservation_depends_on_earlier_rows_alone() {
    let mut rows = workflow(2);
    let whole = replay(&rows).reservations;
    rows.truncate(101);
    rows[100].1.0.peak_bytes = Some(mib(1.0));
    let cut = replay(&rows).reservations;
    assert!(cut.iter().zip(whole).all(|(cut, whole)| cut[0] == whole[0]));
}
