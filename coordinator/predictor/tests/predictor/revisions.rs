//! When estimates change, and how models pass from one predictor to another.

use std::collections::BTreeSet;
use std::iter::repeat_n;

use fastrand::Rng;

use crate::support::*;

#[test]
fn a_flood_is_revised_seldom_but_a_surprise_at_once() {
    let (mut learner, mut random, mut revisions) = (Learner::after([]), Rng::with_seed(1), BTreeSet::new());
    for _ in 0..20_000 {
        learner.see(peak(5.0 * noise(&mut random, 0.03)).seconds(0.005 * noise(&mut random, 0.5)));
        revisions.insert(learner.revision());
    }
    assert!(revisions.len() < 300, "{} revisions", revisions.len());
    learner.see(peak(50.0));
    assert!(!revisions.contains(&learner.revision()));
}

#[test]
fn absorbing_keeps_the_models_that_are_already_followed() {
    let mut live = Learner::after([peak(100.0)]);
    let mut stored = Learner::after([peak(900.0)]).predictor;
    stored.observe(&kind("other"), &peak(50.0).0);
    let revision = live.revision();
    live.predictor.absorb(stored);
    assert_eq!(live.revision(), revision);
    assert_within(live.first(&task()), 100.0, 121.0);
    live.kind = kind("other");
    assert_within(live.first(&task()), 50.0, 61.0);
}

#[test]
fn the_price_of_failure_survives_being_absorbed() {
    let first_after = |mut learner: Learner| {
        (0..20)
            .for_each(|step| learner.predictor.observe(&learner.kind, &peak(100.0 + f64::from(step % 5)).0));
        learner.first(&task())
    };
    let mut restarted = Learner::after([]);
    restarted.predictor.absorb(wary().predictor);
    assert!(first_after(restarted) > first_after(Learner::after([])));
}

#[test]
fn a_kind_that_is_forgotten_and_learned_again_has_a_new_revision() {
    let mut learner = Learner::after(repeat_n(peak(100.0), 3));
    let before = learner.revision();
    learner.predictor.forget(&learner.kind);
    assert_eq!(learner.memory(&task()), None);
    learner.predictor.absorb(Learner::after(repeat_n(peak(200.0), 3)).predictor);
    assert_ne!(learner.revision(), before);
}
