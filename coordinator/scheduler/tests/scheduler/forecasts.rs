//! Placing tasks by their memory over time.

use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::history::{Kind, Observation};
use highwater_common::link::AttemptResult;
use highwater_common::shape::Shape;
use highwater_common::units::Bytes;

use crate::rig::{Rig, assert_says, at, many, node, result, seconds, tasks};

const LATE_PEAK: [u64; 4] = [100, 100, 100, 600];
const EARLY_PEAK: [u64; 4] = [600, 100, 100, 100];
const KEYS: &str = "kind: k, cpus: 0.1";

/// The kind `k` has always taken 100 s, with these MiB in equal steps of that time.
fn rig_knowing(curve: &[u64], mebibytes: u64) -> Rig {
    let mut rig = Rig::new([node("a", mebibytes, 8)]);
    let curve = Vec::from_iter(curve.iter().copied().map(Bytes::mib));
    let observation = Observation {
        peak_bytes: curve.iter().max().copied(),
        shape: Shape::of(&curve),
        duration: Some(seconds(100)),
        ..Observation::of(Outcome::Succeeded)
    };
    (0..30).for_each(|_| {
        rig.scheduler.predictor().observe(&Kind { owner: None, name: "k".into() }, &observation)
    });
    rig
}

/// Plays the curve in every attempt, second by second, and returns when the last has ended.
fn play(rig: &mut Rig, curve: &[u64]) -> u64 {
    for second in 0..10_000 {
        for started in Vec::from_iter(rig.attempts().cloned()) {
            match curve.get(usize::try_from((rig.now - started.at).as_secs()).unwrap() * curve.len() / 100) {
                Some(used) => rig.set_use(&started, Bytes::mib(*used)),
                None => rig.succeed(&started.launch.task_name),
            }
        }
        let used: Bytes = rig.attempts().map(|started| started.used).sum();
        assert!(used <= rig.agents[&"a".into()].spec.memory_bytes, "{used} are in use after {second} s");
        if rig.running().is_empty() {
            return second;
        }
        rig.pass(seconds(1));
    }
    panic!("it goes on without end");
}

#[test]
fn peaks_that_do_not_fit_together_are_staggered() {
    for curve in [LATE_PEAK, EARLY_PEAK] {
        let mut rig = rig_knowing(&curve, 1024);
        rig.submit(&many("t", 8, KEYS));
        assert_eq!(rig.running(), ["t0"]);
        let end = play(&mut rig, &curve);
        assert!(end < 500, "one at a time would take 800 s, and this took {end} s");
    }
}

#[test]
fn so_they_are_within_the_memory_of_a_run_on_one_node_but_not_on_several() {
    let end_on = |more_nodes: bool| {
        let mut rig = rig_knowing(&LATE_PEAK, 8192);
        if more_nodes {
            rig.join(node("b", 8192, 8));
        }
        rig.submit_with(tasks(&many("t", 8, KEYS)), |run| run.bounds.memory_bytes = Some(Bytes::mib(1024)));
        play(&mut rig, &LATE_PEAK)
    };
    assert!(end_on(false) < 500);
    assert_eq!(end_on(true), 800);
}

#[test]
fn a_flat_curve_is_not_overbooked() {
    let mut rig = rig_knowing(&[600], 1024);
    rig.submit(&many("t", 3, KEYS));
    assert_eq!(play(&mut rig, &[600]), 300);
}

#[test]
fn a_brief_task_uses_the_room_before_a_peak_and_a_long_or_unknown_one_does_not() {
    for (duration, starts) in [("duration: 20s", true), ("duration: 200s", false), ("", false)] {
        let mut rig = rig_knowing(&LATE_PEAK, 1024);
        rig.submit(&format!("t: {{ {KEYS} }}"));
        let run = rig.submit(&format!("fixed: {{ memory: 800MiB, {duration} }}"));
        assert_eq!(rig.starts_of("fixed") == 1, starts, "{duration}");
        if !starts {
            let task = rig.task_id(run, "fixed");
            let reason = rig.scheduler.explain(rig.now, run, task).unwrap().reason.unwrap();
            assert_says(&reason, "running tasks are expected to grow into it");
        }
    }
}

#[test]
fn memory_that_a_task_has_finished_with_is_offered_again_but_only_once_it_is_free() {
    let mut rig = rig_knowing(&EARLY_PEAK, 1024);
    rig.submit(&format!("t: {{ {KEYS} }}"));
    rig.submit("fixed: { memory: 800MiB }");
    rig.set_use(&rig.last("t"), Bytes::mib(600));
    rig.pass(seconds(50));
    assert_eq!(rig.running(), ["t"]);
    rig.set_use(&rig.last("t"), Bytes::mib(100));
    assert_eq!(rig.running(), ["fixed", "t"]);
    assert_eq!(rig.scheduler.view().nodes()[0].reserved_bytes, Bytes::mib(900));
}

#[test]
fn a_task_with_a_high_peak_is_not_starved_by_small_ones() {
    let mut rig = rig_knowing(&LATE_PEAK, 1024);
    rig.submit(&many("small", 200, "memory: 250MiB, cpus: 0.1, duration: 30s"));
    rig.submit(&format!("t: {{ {KEYS} }}"));
    rig.play(at(100), |started| seconds(25 + started.launch.attempt.serial % 10));
    assert_eq!(rig.starts_of("t"), 1);
}

#[test]
fn some_tasks_and_nodes_have_the_whole_reservation_from_the_start() {
    let has_forecast = |keys: &str, enforcement| {
        let mut rig = rig_knowing(&LATE_PEAK, 1024);
        rig.leave(&"a".into());
        rig.join(node("b", 1024, 8));
        rig.alter("b", |agent| agent.enforcement = enforcement);
        rig.submit(&format!("t: {{ {KEYS}, {keys} }}"));
        !rig.last("t").launch.filling.forecast.is_empty()
    };
    assert!(has_forecast("", Enforcement::CgroupV1));
    assert!(!has_forecast("", Enforcement::Watchdog));
    for keys in [
        "memory: 700MiB",
        "rerun: false",
        "memory: { min: 200MiB }",
        "scratch: 10MiB",
        "outputs: [a], update: true",
    ] {
        assert!(!has_forecast(keys, Enforcement::CgroupV2), "{keys}");
    }
}

#[test]
fn a_task_that_is_killed_below_its_reservation_runs_again_with_all_of_it_even_if_that_is_the_whole_node() {
    let mut rig = rig_knowing(&LATE_PEAK, 600);
    rig.submit(&format!("t: {{ {KEYS} }}"));
    assert_eq!(rig.last("t").launch.reservation, Bytes::mib(600));
    rig.end_with("t", AttemptResult { peak: Some(Bytes::mib(110)), ..result(Outcome::OutOfMemory) });
    assert_eq!((rig.starts_of("t"), rig.last("t").reserved), (2, Bytes::mib(600)));
}

#[test]
fn a_restarted_coordinator_knows_the_forecasts_of_running_attempts() {
    let mut rig = rig_knowing(&LATE_PEAK, 1024);
    rig.submit(&format!("t: {{ {KEYS} }}"));
    rig.restart();
    rig.set_use(&rig.last("t"), Bytes::mib(90));
    assert_eq!(rig.scheduler.view().nodes()[0].reserved_bytes, Bytes::mib(90));
    rig.submit("fixed: { memory: 800MiB }");
    assert_eq!(rig.running(), ["t"]);
}

#[test]
fn a_searched_plan_does_not_keep_peaks_from_being_staggered() {
    let mut rig = rig_knowing(&LATE_PEAK, 1024);
    rig.submit(&many("t", 8, KEYS));
    rig.review();
    assert!(play(&mut rig, &LATE_PEAK) < 500);
}

#[test]
fn tasks_of_uncertain_length_leave_room_for_one_of_them_to_reach_its_peak() {
    let mut rig = Rig::new([node("a", 1024, 8)]);
    let curve = Vec::from_iter([160; 15].into_iter().chain([400]).map(Bytes::mib));
    for length in (20..200).step_by(6) {
        let (peak_bytes, shape, duration) = (Some(Bytes::mib(400)), Shape::of(&curve), Some(seconds(length)));
        let observation = Observation { peak_bytes, shape, duration, ..Observation::of(Outcome::Succeeded) };
        rig.scheduler.predictor().observe(&Kind { owner: None, name: "k".into() }, &observation);
    }
    rig.submit(&many("t", 8, KEYS));
    assert!((3..=4).contains(&rig.running().len()), "{:?}", rig.running());
}

#[test]
fn tasks_too_large_to_run_together_are_not_left_for_last() {
    let mut rig = rig_knowing(&[100, 100, 100, 150], 1024);
    let large = many("large", 6, "memory: 600MiB, duration: 90s, cpus: 0.1, after: [opener]");
    let small = many("t", 12, &format!("{KEYS}, after: [opener]"));
    rig.submit(&format!("opener: {{ memory: 10MiB, duration: 1s }}\n{large}\n{small}"));
    rig.review();
    rig.succeed("opener");
    assert!(rig.running().iter().any(|task| task.starts_with("large")), "{:?}", rig.running());
}

#[test]
fn explain_says_what_a_task_with_a_forecast_is_guaranteed() {
    let mut rig = rig_knowing(&LATE_PEAK, 1024);
    let run = rig.submit(&many("t", 8, KEYS));
    let explanation = rig.scheduler.explain(rig.now, run, rig.task_id(run, "t7")).unwrap();
    let guaranteed = explanation.guaranteed_at_start_bytes.unwrap();
    assert!(
        guaranteed < Bytes::mib(120) && explanation.memory_bytes >= Some(Bytes::mib(600)),
        "{guaranteed}"
    );
}
