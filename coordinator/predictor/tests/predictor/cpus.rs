//! The cpus that a kind's tasks count as.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::time::Duration;

use highwater_common::api::LearnedCpus;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;

use crate::support::{Learner, Run, peak, task};

/// A success that ran on cpus and waited for them for so many seconds, among so many attempts.
fn run(seconds: f64, ran: f64, waited: Option<f64>, at_once: f64) -> Run {
    let (cpu_time, cpu_wait) = (Some(Duration::from_secs_f64(ran)), waited.map(Duration::from_secs_f64));
    Run(Observation { cpu_time, cpu_wait, ..peak(10.0).seconds(seconds).on("n1", at_once - 1.0).0 })
}

fn using(cpus: f64) -> Run {
    run(10.0, 10.0 * cpus, Some(0.0), 1.0)
}

fn learned(learner: &Learner, task: &Run) -> Option<LearnedCpus> {
    learner.predictor.cpus(&learner.kind, task.0.input_bytes)
}

fn count_after(runs: impl IntoIterator<Item = Run>) -> f64 {
    learned(&Learner::after(runs), &task()).unwrap().counts_as.as_f64()
}

#[test]
fn parts_of_a_cpu_are_rounded_up_to_tenths_and_more_to_whole_cpus() {
    let counts = [0.0, 0.25, 0.75, 1.03, 1.6, 1.9, 6.5].map(|cpus| count_after([using(cpus)]));
    assert_eq!(counts, [0.1, 0.3, 1.0, 1.0, 1.0, 2.0, 6.0]);
}

#[test]
fn a_busy_kind_does_not_look_idle_on_a_crowded_node() {
    assert_eq!(count_after([run(10.0, 1.0, Some(9.0), 20.0)]), 1.0);
    assert_eq!(count_after([run(10.0, 20.0, Some(20.0), 2.0)]), 4.0);
    assert_eq!(count_after([run(10.0, 1.0, None, 20.0)]), 1.0, "its wait was not measured");
    assert_eq!(count_after([run(10.0, 0.01, None, 20.0)]), 0.1, "no wait could make this one busy");
}

#[test]
fn a_brief_task_counts_as_one_cpu() {
    assert_eq!(count_after([run(0.015, 0.0005, None, 1.0)]), 1.0);
}

#[test]
fn only_successes_with_a_cpu_time_teach() {
    let learner = Learner::after([using(0.0).outcome(Outcome::Failed), peak(10.0)]);
    assert_eq!(learned(&learner, &task()), None);
}

#[test]
fn long_tasks_count_for_more_than_short_ones_and_variation_adds_a_margin() {
    let mostly_idle = (0..9).map(|_| run(0.5, 0.0, Some(0.0), 1.0));
    assert_eq!(count_after(mostly_idle.chain([run(60.0, 60.0, Some(0.0), 1.0)])), 1.0);
    let steady = count_after((0..20).map(|_| using(0.35)));
    assert!(count_after((0..20).map(|number| using(0.7 * f64::from(number % 2)))) > steady);
}

#[test]
fn a_task_follows_those_with_a_like_input() {
    let runs = (0..10).flat_map(|_| [using(0.05).input(2.0), using(4.0).input(2000.0)]);
    let learner = Learner::after(runs);
    let count = |size| learned(&learner, &task().input(size)).unwrap().counts_as.as_f64();
    assert_eq!([count(2.0), count(3000.0)], [0.1, 4.0]);
    assert_eq!(learned(&Learner::after([using(0.05).input(2.0)]), &task().input(2000.0)), None);
}

#[test]
fn a_new_figure_starts_a_new_revision_even_in_a_long_history() {
    let mut learner = Learner::after((0..500).map(|_| using(1.0)));
    for _ in 0..40 {
        let (revision, before) = (learner.revision(), learned(&learner, &task()).unwrap().counts_as);
        learner.see(using(0.0));
        assert!(learner.revision() != revision || learned(&learner, &task()).unwrap().counts_as == before);
    }
    assert_eq!(learned(&learner, &task()).unwrap().counts_as.as_f64(), 0.1);
}

/// Runs idle tasks one after another, each among as many as the kind then allows, up to 20. Returns those numbers.
fn widths(seconds: impl Fn(usize, f64) -> f64) -> Vec<u32> {
    let mut learner = Learner::after([run(seconds(0, 1.0), 0.01, Some(0.0), 1.0)]);
    let next = |number| {
        let width = learned(&learner, &task()).unwrap().most_at_once.unwrap_or(20);
        learner.see(run(seconds(number, width.into()), 0.01, Some(0.0), width.into()));
        width
    };
    (1..600).map(next).collect()
}

#[test]
fn a_kind_that_waits_for_one_service_is_kept_to_what_that_can_serve_but_for_rare_trials() {
    let widths = widths(|_, at_once| (at_once / 4.0).max(1.0));
    let count = |width| widths.iter().filter(|other| **other == width).count();
    assert!(count(4) > 570 && count(20) > 3, "{widths:?}");
}

#[test]
fn the_thinning_end_of_a_crowd_does_not_hide_the_slowdown() {
    let queueing = [1.0, 8.0, 8.0, 8.0, 4.0].map(|at_once| run(0.1 + at_once, 0.01, Some(0.0), at_once));
    assert_eq!(learned(&Learner::after(queueing), &task()).unwrap().most_at_once, Some(1));
}

#[test]
fn a_kind_whose_first_task_was_merely_short_is_not_held_back() {
    let widths = widths(|number, _| if number == 0 { 1.0 } else { 5.0 });
    assert!(widths.iter().filter(|width| **width < 20).count() <= 1, "{widths:?}");
}
