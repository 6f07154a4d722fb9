//! Fronts and hypervolumes, against their definitions.

use fastrand::Rng;
use highwater_tuner::{Cost, Yardstick, front, hypervolume};

/// Whole logarithms, so that there are ties, and areas can be counted in squares.
fn at(time: u8, memory: u8) -> Cost {
    Cost { time: f64::from(time).exp(), memory: f64::from(memory).exp() }
}

fn covers(one: &Cost, other: &Cost) -> bool {
    one.time <= other.time && one.memory <= other.memory
}

fn scattered(seed: u64) -> Vec<Cost> {
    let mut rng = Rng::with_seed(seed);
    (0..rng.u8(..12)).map(|_| at(rng.u8(..9), rng.u8(..9))).collect()
}

#[test]
fn the_front_has_each_unbeaten_cost_once_and_the_fastest_first() {
    for costs in (0..300).map(scattered) {
        let is_unbeaten = |cost: &Cost| costs.iter().all(|other| other == cost || !covers(other, cost));
        let mut expected: Vec<Cost> = costs.iter().copied().filter(is_unbeaten).collect();
        expected.sort_by(|a, b| a.time.total_cmp(&b.time));
        expected.dedup();
        let found: Vec<Cost> =
            front(costs.iter().copied().enumerate()).iter().map(|it| costs[it.0]).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn the_hypervolume_is_the_number_of_squares_covered_below_the_reference() {
    for costs in (0..300).map(scattered) {
        let squares = (0..6).flat_map(|time| (0..7).map(move |memory| at(time, memory)));
        let covered = squares.filter(|square| costs.iter().any(|cost| covers(cost, square))).count();
        assert!((hypervolume(costs.iter().copied(), at(6, 7)) - covered as f64).abs() < 1e-9, "{costs:?}");
    }
}

#[test]
fn a_setting_far_behind_the_front_scores_only_on_the_lenient_yardstick() {
    let all = [at(0, 0), at(1, 1), at(10, 10)];
    assert_eq!(Yardstick::near_the_front(&all).share([all[0]]), 1.0);
    assert_eq!(Yardstick::near_the_front(&all).share([all[1]]), 0.0);
    assert!((Yardstick::at_the_worst(&all).share([all[1]]) - 0.81).abs() < 1e-9);
}
