//! Reservations from input size, failures and requests.

use std::iter::repeat_n;

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_predictor::Query;

use crate::support::*;

#[test]
fn other_outcomes_and_unmeasured_peaks_teach_nothing() {
    let endings = [Outcome::Failed, Outcome::TimedOut, Outcome::Cancelled, Outcome::Lost];
    let mut learner = Learner::after(endings.map(|outcome| peak(500.0).outcome(outcome)));
    learner.see(task().seconds(1.0));
    learner.see(peak(0.0));
    assert_eq!(learner.memory(&task()), None);
}

#[test]
fn the_need_is_learned_where_it_differs_from_the_peak() {
    let jvm = Run(Observation { need_bytes: Some(mib(300.0)), ..peak(4000.0).0 });
    assert_within(Learner::after([jvm]).first(&task()), 300.0, 361.0);
}

#[test]
fn one_earlier_run_of_the_same_input_gives_a_thin_margin_at_any_price() {
    for size in [0.1, 20.0, 3000.0] {
        for mut learner in [Learner::after([]), wary()] {
            learner.see(peak(size).input(50.0));
            assert_within(learner.first(&task().input(50.0)) / size, 1.0, 1.21);
        }
    }
}

#[test]
fn a_third_pass_over_varied_inputs_reserves_close_to_each_peak() {
    let sort = |input: f64| 2.0 + 2.6 * input;
    let xz = |input: f64| 18.0 + (10.0 * input).min(660.0);
    let inputs = [40.0, 1.0, 160.0, 8.0, 320.0, 20.0, 3.0, 80.0];
    for need in [sort, xz] {
        for mut learner in [Learner::after([]), wary()] {
            let mut random = Rng::with_seed(1);
            for input in inputs.repeat(2) {
                learner.see(peak(need(input) * noise(&mut random, 0.005)).input(input).seconds(input / 20.0));
            }
            for input in inputs {
                assert_within(learner.first(&task().input(input)) / need(input), 0.99, 1.3);
            }
        }
    }
}

#[test]
fn a_line_is_followed_far_outside_the_inputs_seen() {
    let need = |input: f64| 50.0 + 3.0 * input;
    for count in [4, 30] {
        let mut random = Rng::with_seed(2);
        let inputs = (0..count).map(|_| between(&mut random, 10.0, 200.0));
        let mut learner = Learner::after(inputs.map(|input| peak(need(input)).input(input)));
        for input in [0.1, 2000.0, 20_000.0] {
            assert_within(learner.first(&task().input(input)) / need(input), 1.0, 1.4);
        }
    }
}

#[test]
fn a_need_that_ignores_the_input_is_not_scaled_with_it() {
    let mut random = Rng::with_seed(3);
    let runs =
        (0..30).map(|_| peak(400.0 * noise(&mut random, 0.01)).input(between(&mut random, 10.0, 1000.0)));
    assert_within(Learner::after(runs).first(&task().input(100_000.0)), 400.0, 560.0);
}

#[test]
fn one_large_run_does_not_hold_the_estimate_up() {
    for (mut learner, runs_to_recover) in [(Learner::after([]), 1), (wary(), 6)] {
        repeat_n(peak(20.0).seconds(0.1), 10).for_each(|run| learner.see(run));
        [24.0, 96.0].into_iter().for_each(|cap| learner.see(peak(cap).outcome(Outcome::OutOfMemory)));
        learner.see(peak(300.0).seconds(2.0));
        repeat_n(peak(20.0).seconds(0.1), runs_to_recover).for_each(|run| learner.see(run));
        assert_within(learner.first(&task()), 20.0, 40.0);
    }
}

#[test]
fn a_lasting_change_is_followed_up_and_down() {
    for history in [10, 3000] {
        let mut learner = Learner::after(repeat_n(peak(20.0), history));
        repeat_n(peak(300.0), 3).for_each(|run| learner.see(run));
        assert_within(learner.first(&task()), 300.0, 365.0);
        repeat_n(peak(300.0), history).for_each(|run| learner.see(run));
        repeat_n(peak(20.0), 10).for_each(|run| learner.see(run));
        assert_within(learner.first(&task()), 20.0, 40.0);
    }
}

#[test]
fn running_out_of_memory_is_a_bound_until_a_success_and_never_a_sample() {
    let mut learner = Learner::after(repeat_n(peak(100.0).input(10.0), 5));
    learner.see(peak(800.0).input(10.0).outcome(Outcome::OutOfMemory));
    assert!(learner.first(&task().input(10.0)) > 800.0);
    assert!(learner.first(&task().input(2.0)) < 150.0, "a smaller task is not bound by it");
    learner.see(peak(100.0).input(10.0));
    assert_within(learner.first(&task().input(10.0)), 100.0, 121.0);
    assert_eq!(learner.memory(&task()).unwrap().observations, 6);
}

#[test]
fn a_kind_that_has_only_run_out_of_memory_gets_double() {
    let mut learner = Learner::after([peak(64.0).outcome(Outcome::OutOfMemory)]);
    assert_eq!(learner.first(&task()), 128.0);
}

#[test]
fn retries_reach_the_largest_node_in_few_steps() {
    let (mut learner, task) = (Learner::after(repeat_n(peak(20.0), 50)), task());
    let (mut query, mut attempts) = (task.query(), 0);
    while query.exceeded < Some(query.largest) {
        let next = learner.predictor.memory(&learner.kind, &query).unwrap().ladder[0];
        assert!(next >= query.exceeded.unwrap_or_default().times(1.2).min(query.largest));
        (query.exceeded, attempts) = (Some(next), attempts + 1);
    }
    assert!(attempts <= 10, "{attempts} attempts");
}

#[test]
fn a_task_that_outgrew_the_largest_node_is_told_of_more() {
    let task = task();
    let query = Query { exceeded: Some(mib(256.0)), largest: mib(256.0), ..task.query() };
    let ladder = Learner::after([peak(20.0)]).predictor.memory(&kind("step"), &query).unwrap().ladder;
    assert_eq!(ladder, [mib(512.0)]);
}

#[test]
fn a_request_is_believed_until_the_kind_exceeds_it() {
    let held = [900.0, 1000.0, 700.0, 1000.0, 1000.0, 950.0].map(|size| peak(size).requested(1000.0));
    let mut learner = Learner::after(held);
    assert_within(learner.first(&task().requested(1000.0)), 1000.0, 1015.0);
    assert!(learner.first(&task()) > 1015.0);
    repeat_n(peak(1500.0).requested(1000.0), 4).for_each(|run| learner.see(run));
    assert!(learner.first(&task().requested(1000.0)) >= 1500.0);
}

#[test]
fn an_odd_row_or_an_odd_question_gets_a_sane_answer() {
    let odd_rows = [
        peak(300.0).input(0.0),
        peak(300.0),
        peak(300.0).input(1e-6),
        peak(1.0).input(1e9),
        peak(9e4).input(150.0),
    ];
    for odd in odd_rows {
        let usual = |step: u32| peak(f64::from(200 + 20 * step)).input(f64::from(100 + 10 * step));
        let mut learner = Learner::after((0..6).map(usual).chain([odd]).chain((6..12).map(usual)));
        assert_within(learner.first(&task().input(150.0)), 295.0, 700.0);
        for question in [task(), task().input(0.0), task().input(1e-6)] {
            assert_within(learner.first(&question), 0.0, 900.0);
        }
    }
}

#[test]
fn identical_tiny_peaks_get_a_tiny_reservation() {
    assert_within(Learner::after(repeat_n(peak(0.1).seconds(0.0), 500)).first(&task()), 0.1, 0.121);
}

#[test]
fn failures_of_a_noisy_kind_are_steered_to_the_budget() {
    let (mut learner, mut random, mut failures) = (Learner::after([]), Rng::with_seed(4), 0);
    for _ in 0..1500 {
        let size = 1000.0 * noise(&mut random, 0.5);
        failures += u32::from(learner.first(&task()) < size);
        learner.see(peak(size));
    }
    assert_within(f64::from(failures) / 1500.0, 0.02, 0.05);
}

#[test]
fn a_jvms_loose_need_gives_way_to_one_measured_in_less_memory() {
    let jvm = |need, used| Run(Observation { need_bytes: Some(mib(need)), ..peak(used).0 });
    // The first heap is generous either by its reservation or by what it borrows.
    for reserved in [4096.0, 200.0] {
        let mut learner = Learner::after([]);
        let first = Observation { reserved_bytes: Some(mib(reserved)), ..jvm(1600.0, 3000.0).0 };
        learner.predictor.observe(&learner.kind, &first);
        learner.see(jvm(600.0, 1200.0));
        learner.see(jvm(350.0, 500.0));
        assert!((350.0..450.0).contains(&learner.first(&task())));
    }

    // The same figures as peaks are three true samples.
    assert!(Learner::after([1600.0, 600.0, 350.0].map(peak)).first(&task()) > 450.0);
}
