//! Durations by input, features, node and crowding.

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_predictor::{DurationEstimate, Predictor};

use crate::support::*;

fn on(learner: &mut Learner, node: &str, co_running: f64) -> DurationEstimate {
    let estimate = learner.predictor.duration_on(&learner.kind, &task().query(), &node.into(), co_running);
    estimate.expect("the kind has succeeded")
}

/// A kind that takes 10 s on `fast` and 30 s on `slow`.
fn on_two_nodes() -> Learner {
    let mut random = Rng::with_seed(1);
    Learner::after((0..150).map(|_| {
        let (node, seconds) = if random.bool() { ("fast", 10.0) } else { ("slow", 30.0) };
        task().seconds(seconds * noise(&mut random, 0.03)).on(node, 0.0)
    }))
}

#[test]
fn only_successes_teach_durations() {
    let mut learner =
        Learner::after([Outcome::Failed, Outcome::OutOfMemory].map(|end| peak(9.0).outcome(end)));
    assert!(learner.seconds(&task()).is_nan());
    learner.see(task().seconds(42.0));
    assert_within(learner.seconds(&task()), 41.99, 42.01);
}

#[test]
fn a_tiny_input_gets_a_quarter_of_the_shortest_duration() {
    let runs = [10.0, 80.0, 20.0, 40.0].map(|input| task().input(input).seconds(input));
    assert_within(Learner::after(runs).seconds(&task().input(0.001)), 2.4, 2.6);
}

#[test]
fn duration_follows_the_input_up_to_four_times_the_longest() {
    let runs = [10.0, 80.0, 20.0, 40.0, 100.0, 60.0].map(|input| task().input(input).seconds(5.0 + input));
    let mut learner = Learner::after(runs);
    assert_within(learner.seconds(&task().input(250.0)), 240.0, 265.0);
    assert_within(learner.seconds(&task().input(1e9)), 400.0, 420.1);
}

#[test]
fn duration_follows_features() {
    let mut random = Rng::with_seed(2);
    let run = |epochs: f64, threads: f64| {
        task().feature("epochs", epochs).feature("threads", threads).seconds(8.0 * epochs / threads)
    };
    let runs = (0..20).map(|_| run(between(&mut random, 5.0, 100.0), between(&mut random, 1.0, 16.0)));
    assert_within(Learner::after(runs).seconds(&run(50.0, 4.0)), 95.0, 105.0);
}

#[test]
fn two_deviations_cover_most_runs() {
    let (mut learner, mut random, mut covered) =
        (Learner::after([task().seconds(60.0)]), Rng::with_seed(3), 0);
    for _ in 0..500 {
        let seconds = 60.0 * noise(&mut random, 0.2);
        let estimate = learner.predictor.duration(&learner.kind, &task().query()).unwrap();
        covered += u32::from(seconds <= estimate.plus_deviations(2.0).as_secs_f64());
        learner.see(task().seconds(seconds));
    }
    assert_within(f64::from(covered) / 500.0, 0.92, 0.99);
}

#[test]
fn a_slow_node_is_told_from_a_fast_one() {
    let mut learner = on_two_nodes();
    let (fast, slow) = (on(&mut learner, "fast", 0.0), on(&mut learner, "slow", 0.0));
    assert_within(fast.mean.as_secs_f64(), 9.0, 11.0);
    assert_within(slow.mean.as_secs_f64(), 27.0, 33.0);
    let anywhere = learner.predictor.duration(&learner.kind, &task().query()).unwrap();
    assert!(fast.mean < anywhere.mean && anywhere.mean < slow.mean && anywhere.deviation > slow.deviation);
}

#[test]
fn node_speeds_serve_other_kinds_and_survive_being_absorbed() {
    let mut learner = Learner { predictor: Predictor::default(), kind: kind("other") };
    learner.predictor.absorb(on_two_nodes().predictor);
    learner.see(task().seconds(100.0).on("fast", 0.0));
    assert_within(learner.seconds(&task()), 99.0, 101.0);
    assert_within(on(&mut learner, "slow", 0.0).mean.as_secs_f64(), 260.0, 340.0);
}

#[test]
fn a_kind_that_suffers_from_company_is_expected_to_take_longer_in_it() {
    let mut random = Rng::with_seed(4);
    let seconds = |others: f64| 10.0 * (1.0 + others).sqrt();
    let companies = (0..150).map(|_| f64::from(random.u32(0..9)));
    let mut learner =
        Learner::after(companies.map(|others| task().seconds(seconds(others)).on("n1", others)));
    for others in [0.0, 8.0] {
        assert_within(on(&mut learner, "n1", others).mean.as_secs_f64() / seconds(others), 0.88, 1.12);
    }
}
