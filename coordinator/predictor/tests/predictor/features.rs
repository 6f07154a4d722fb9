//! Kinds whose memory depends on features, and the stacked trees.

use fastrand::Rng;
use highwater_predictor::{Fit, Fitted};

use crate::support::*;

fn table(rows: f64, columns: f64, need: f64) -> Run {
    peak(need).feature("rows", rows).feature("columns", columns)
}

fn table_need(rows: f64, columns: f64) -> f64 {
    60.0 + rows * columns * 24.0 / 1_048_576.0
}

fn noisy_table(random: &mut Rng) -> Run {
    let (rows, columns) = (between(random, 1e4, 2e6).round(), between(random, 5.0, 200.0).round());
    table(rows, columns, table_need(rows, columns) * noise(random, 0.1))
}

/// A need that no product of powers describes: one setting triples it, within a band.
fn banded(random: &mut Rng) -> Run {
    let (rows, level) = (between(random, 1e5, 1e6), f64::from(random.u32(1..10)));
    let factor = if (4.0..7.0).contains(&level) { 3.0 } else { 1.0 };
    let run =
        peak(rows / 1000.0 * factor * noise(random, 0.02)).feature("rows", rows).feature("level", level);
    run.feature("seed", between(random, 1.0, 1000.0))
}

/// R² and the mean absolute percentage error of the typical figure and of the first reservation.
fn scores(learner: &mut Learner, unseen: &[Run]) -> [(f64, f64); 2] {
    let needs: Vec<f64> = unseen.iter().filter_map(|run| run.0.need().map(in_mib)).collect();
    let estimates: Vec<_> = unseen.iter().filter_map(|run| learner.memory(run)).collect();
    let mean = needs.iter().sum::<f64>() / needs.len() as f64;
    let variation: f64 = needs.iter().map(|need| (need - mean).powi(2)).sum();
    [0, 1].map(|which| {
        let errors = estimates
            .iter()
            .zip(&needs)
            .map(|(e, need)| (in_mib([e.typical, e.ladder[0]][which]) - need, need));
        let (squares, shares) =
            errors.fold((0.0, 0.0), |sums, (e, need)| (sums.0 + e * e, sums.1 + e.abs() / need));
        (1.0 - squares / variation, shares / needs.len() as f64)
    })
}

#[test]
fn unseen_shapes_of_a_noisy_table_are_predicted_better_than_aspide_did() {
    for seed in 0..5 {
        let mut random = Rng::with_seed(seed);
        let mut learner = Learner::after([]);
        for _ in 0..60 {
            learner.see(noisy_table(&mut random));
            learner.predictor.fit_now();
        }
        let unseen: Vec<_> = (0..200).map(|_| noisy_table(&mut random)).collect();
        let [typical, first] = scores(&mut learner, &unseen);
        println!("R² and MAPE: typical {typical:.3?}, first reservation {first:.3?}");
        assert!(typical.0 > 0.906 && typical.1 < 0.27 && first.0 > 0.85 && first.1 < 0.4);
    }
}

#[test]
fn a_table_far_larger_than_any_seen_is_extrapolated() {
    let shapes =
        [1e5, 4e5, 2e5, 8e5].into_iter().flat_map(|rows| [40.0, 10.0, 80.0].map(|columns| (rows, columns)));
    let mut learner =
        Learner::after(shapes.map(|(rows, columns)| table(rows, columns, table_need(rows, columns))));
    assert_within(learner.first(&table(5e6, 400.0, 0.0)) / table_need(5e6, 400.0), 0.9, 1.35);
}

#[test]
fn the_stacked_trees_learn_what_the_trend_cannot() {
    let mut random = Rng::with_seed(5);
    let (mut plain, mut stacked) = (Learner::after([]), Learner::after([]));
    for run in (0..150).map(|_| banded(&mut random)) {
        plain.see(run.clone());
        stacked.see(run);
        stacked.predictor.fit_now();
    }
    let unseen: Vec<_> = (0..200).map(|_| banded(&mut random)).collect();
    let [without, with] = [plain, stacked].map(|mut learner| scores(&mut learner, &unseen)[0].1);
    println!("MAPE without trees {without:.3}, with {with:.3}");
    assert!(with < 0.15 && with < without / 2.0);
}

#[test]
fn senseless_features_are_ignored_or_bounded() {
    let mut random = Rng::with_seed(6);
    for odd in [f64::NAN, f64::INFINITY, 1e300, 1e17, -5.0, -1e17, 0.0] {
        let mut learner = Learner::after((0..15).map(|_| noisy_table(&mut random)));
        learner.see(table(odd, 20.0, 200.0));
        (0..25).for_each(|_| learner.see(noisy_table(&mut random)));
        learner.predictor.fit_now();
        assert_within(learner.first(&table(5e5, 50.0, 0.0)) / table_need(5e5, 50.0), 0.8, 2.5);
        assert_within(learner.first(&table(odd, 20.0, 0.0)), 1.0, 131_072.0);
    }
}

#[test]
fn fits_come_due_once_and_only_for_kinds_with_features_and_enough_runs() {
    fn can_be_sent<T: Send + 'static>() {}
    can_be_sent::<(Fit, Fitted)>();
    let mut random = Rng::with_seed(7);
    assert!(
        Learner::after((1..60).map(|size| peak(9.0).input(size.into()))).predictor.take_fits().is_empty()
    );
    assert!(Learner::after((0..10).map(|_| noisy_table(&mut random))).predictor.take_fits().is_empty());
    let mut learner = Learner::after((0..40).map(|_| noisy_table(&mut random)));
    assert_eq!(learner.predictor.take_fits().len(), 1);
    learner.see(noisy_table(&mut random));
    assert!(learner.predictor.take_fits().is_empty());
}

#[test]
fn a_fit_of_forgotten_history_is_not_installed() {
    let mut random = Rng::with_seed(8);
    let mut learner = Learner::after((0..40).map(|_| noisy_table(&mut random)));
    let stale = learner.predictor.take_fits().remove(0).run();
    learner.predictor.forget(&learner.kind);
    (0..40).for_each(|_| learner.see(noisy_table(&mut random)));
    let before = learner.revision();
    learner.predictor.install(stale);
    assert_eq!(learner.revision(), before);
    learner.predictor.fit_now();
    assert_ne!(learner.revision(), before);
}
