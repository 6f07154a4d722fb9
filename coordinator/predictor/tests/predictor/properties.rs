//! What holds for any history, tried on seeded ones that are full of odd values.

use std::time::Duration;

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;
use highwater_predictor::backtest::{self, NODE_MEMORY};
use highwater_predictor::{Predictor, Query, explain};

use crate::support::*;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// `oddness` is the chance that a value is missing or extreme.
fn size(random: &mut Rng, oddness: f64) -> Option<Bytes> {
    match random.f64() < oddness {
        true => {
            pick(random, &[None, None, Some(Bytes::ZERO), Some(Bytes(1)), Some(Bytes::MAX), Some(mib(64.0))])
        }
        false => Some(mib(between(random, 50.0, 500.0))),
    }
}

fn history(seed: u64) -> Vec<Observation> {
    let random = &mut Rng::with_seed(seed);
    let (oddness, has_features) = (pick(random, &[0.0, 0.05, 0.5, 1.0]), seed.is_multiple_of(3));
    let odd_numbers = [f64::NAN, f64::NEG_INFINITY, -3.0, 0.0, 1e17, 1e308];
    let number = |random: &mut Rng| {
        if random.f64() < oddness { pick(random, &odd_numbers) } else { random.f64() * 9.0 }
    };
    let count = pick(random, &[3, 12, 12, 40, 100, 260]);
    let observation = |_| {
        let ending = pick(random, &[Outcome::OutOfMemory, Outcome::Failed, Outcome::Succeeded]);
        let features =
            ["a", "b"].iter().filter(|_| has_features).map(|name| (name.to_string(), number(random)));
        Observation {
            features: features.collect(),
            input_bytes: size(random, oddness),
            peak_bytes: size(random, oddness),
            requested_bytes: size(random, oddness),
            reserved_bytes: size(random, oddness),
            duration: Duration::try_from_secs_f64(number(random)).ok(),
            node: Some(pick(random, &["n1", "n2"]).into()),
            co_running: Some(number(random)),
            ..Observation::of(if random.f64() < oddness / 2.0 { ending } else { Outcome::Succeeded })
        }
    };
    (0..count).map(observation).collect()
}

#[test]
fn every_ladder_rises_from_above_what_was_exceeded_to_the_largest() {
    for seed in 0..60 {
        let (mut predictor, kind, random) = (Predictor::default(), kind("step"), &mut Rng::with_seed(seed));
        for row in history(seed) {
            let largest = size(random, 0.5).unwrap_or(NODE_MEMORY).max(Bytes(1));
            let exceeded = size(random, 0.8).filter(|exceeded| *exceeded < largest);
            if let Some(estimate) =
                predictor.memory(&kind, &Query { exceeded, ..Query::before(&row, largest) })
            {
                let ladder = estimate.ladder;
                assert!(ladder[0] > exceeded.unwrap_or_default(), "seed {seed}: {ladder:?}");
                assert!(ladder.is_sorted_by(|a, b| a < b) && ladder.len() <= 40, "seed {seed}: {ladder:?}");
                assert_eq!(ladder.last(), Some(&largest), "seed {seed}");
            }
            predictor.observe(&kind, &row);
            predictor.fit_now();
        }
    }
}

#[test]
fn estimates_change_only_with_the_revision_and_never_from_being_asked() {
    for seed in 0..30 {
        let (mut asked, mut unasked, kind) = (Predictor::default(), Predictor::default(), kind("step"));
        let rows = history(seed);
        let query = Query::before(&rows[0], NODE_MEMORY);
        let answers =
            |predictor: &mut Predictor| (predictor.memory(&kind, &query), predictor.duration(&kind, &query));
        for row in &rows {
            let (revision, before) = (asked.revision(&kind), answers(&mut asked));
            asked.observe(&kind, row);
            unasked.observe(&kind, row);
            let after = answers(&mut unasked.clone());
            assert_eq!(answers(&mut asked), after, "seed {seed}");
            assert!(asked.revision(&kind) != revision || after == before, "seed {seed}");
        }
    }
}

#[test]
fn any_history_can_be_backtested_and_explained() {
    for seed in 0..30 {
        let rows = history(seed);
        let report = backtest::run(rows.iter().map(|row| ("step", row)), NODE_MEMORY);
        for (row, tried) in rows.iter().zip(&report.reservations) {
            assert!(row.outcome != Outcome::Succeeded || tried.last().copied() >= row.need(), "seed {seed}");
        }
        assert!(report.overall.wastage.is_finite(), "seed {seed}");
        let explanation = explain(&rows);
        for learned in explanation.memory.iter().chain(&explanation.duration) {
            assert!(learned.typical.is_finite() && learned.spread >= 1.0, "seed {seed}: {learned:?}");
        }
    }
}
