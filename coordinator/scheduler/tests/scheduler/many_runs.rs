//! Many live runs at once. The `speed` benchmark prints what they cost.

use highwater_common::api::RunState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Cpus};

use crate::rig::{Rig, assert_says, at, many, node, seconds, tasks};

/// Submits `count` runs of one task each. The tasks are named by `prefix` and a number.
fn submit_many(rig: &mut Rig, prefix: &str, count: usize, keys: &str) -> Vec<RunId> {
    many(prefix, count, keys).lines().map(|line| rig.submit(line)).collect()
}

#[test]
fn a_long_line_of_runs_starts_in_order_whatever_it_waits_for() {
    for keys in ["memory: 200MiB", "memory: 10MiB, cpus: 3", "memory: 200MiB, nodes: [a]"] {
        let mut rig = Rig::new([node("a", 256, 4)]);
        let runs = submit_many(&mut rig, "t", 100, keys);
        rig.run_out();
        let order: Vec<&str> = rig.started.iter().map(|started| started.launch.task_name.as_str()).collect();
        assert_eq!(order, (0..100).map(|number| format!("t{number}")).collect::<Vec<_>>(), "{keys}");
        assert!(runs.iter().all(|run| rig.state(*run) == RunState::Succeeded));
    }
}

#[test]
fn room_for_many_is_filled_at_once_from_a_long_line() {
    let mut rig = Rig::new([node("a", 1024, 64)]);
    rig.submit("whole: { memory: 1020MiB }");
    submit_many(&mut rig, "t", 100, "memory: 32MiB");
    rig.succeed("whole");
    assert_eq!(rig.running().len(), 32);
}

#[test]
fn runs_that_wait_for_other_room_do_not_hide_a_run_that_fits() {
    for others in ["memory: 200MiB, nodes: [busy]", "memory: 900MiB", "memory: 200MiB, cpus: 4"] {
        let mut rig = Rig::new([node("busy", 1024, 4), node("small", 256, 2)]);
        rig.submit("long: { memory: 1000MiB, nodes: [busy] }");
        rig.submit("short: { memory: 200MiB }");
        submit_many(&mut rig, "other", 50, others);
        rig.submit("fits: { memory: 200MiB }");
        rig.succeed("short");
        assert_eq!(rig.running(), ["fits", "long"], "{others}");
    }
}

#[test]
fn runs_at_their_own_bounds_do_not_hide_a_run_with_the_same_tasks() {
    let mut rig = Rig::new([node("a", 4100, 64)]);
    rig.submit("first: { memory: 100MiB }");
    for _ in 0..40 {
        let workflow = tasks(&many("bounded", 2, "memory: 100MiB"));
        rig.submit_with(workflow, |record| record.bounds.cpus = Some(Cpus::from_millis(1500)));
    }
    rig.submit("last: { memory: 100MiB }");
    assert_eq!(rig.starts_of("last"), 0);
    rig.succeed("first");
    assert_eq!(rig.starts_of("last"), 1);
}

#[test]
fn cancelling_the_front_of_a_long_line_lets_the_rest_move_up() {
    let mut rig = Rig::new([node("a", 256, 4)]);
    let runs = submit_many(&mut rig, "t", 30, "memory: 200MiB");
    for run in &runs[1..29] {
        rig.cancel(*run);
    }
    assert_says(&rig.reason(runs[29], "t29"), "held for it");
    rig.succeed("t0");
    assert_eq!(rig.running(), ["t29"]);
}

#[test]
fn only_runs_whose_outputs_meet_take_turns_also_across_a_restart() {
    let mut rig = Rig::new([node("a", 1024, 64)]);
    let wide: Vec<String> = (0..20).map(|number| format!("out/x{number}")).collect();
    let outputs = ["out/1", "out/10", "out/1/inner", "out/1", &wide.join(", "), "out/x19", "out/x20", "out/"];
    for (number, outputs) in outputs.iter().enumerate() {
        rig.submit(&format!("t{number}: {{ memory: 10MiB, outputs: [{outputs}] }}"));
    }
    rig.restart();
    assert_eq!(rig.running(), ["t0", "t1", "t4", "t6"]);
    rig.succeed("t0");
    rig.succeed("t4");
    assert_eq!(rig.running(), ["t1", "t2", "t5", "t6"]);
    rig.run_out();
    assert_eq!(rig.started.last().unwrap().launch.task_name, "t7");
    assert!(rig.last("t3").at > rig.last("t2").at && rig.last("t7").at > rig.last("t3").at);
}

#[test]
fn the_totals_of_live_tasks_follow_starts_and_ends() {
    let mut rig = Rig::new([node("a", 256, 2)]);
    let totals = |rig: &Rig| {
        let counts = rig.scheduler.view().live_tasks();
        [counts.waiting, counts.queued, counts.running]
    };
    rig.submit("first: { memory: 10MiB }\nsecond: { memory: 10MiB, after: [first] }");
    let other = rig.submit(&many("t", 3, "memory: 10MiB"));
    assert_eq!(totals(&rig), [1, 2, 2]);
    rig.cancel(other);
    rig.obey();
    assert_eq!(totals(&rig), [1, 0, 1]);
    rig.run_out();
    assert_eq!(totals(&rig), [0, 0, 0]);
}

#[test]
fn an_estimate_counts_the_work_of_the_runs_that_wait_and_does_not_age() {
    let mut rig = Rig::new([node("a", 256, 1)]);
    let runs = submit_many(&mut rig, "t", 20, "memory: 10MiB, duration: 100s");
    let estimate =
        |rig: &Rig| rig.scheduler.view().summary(runs[19]).unwrap().finish_estimate.unwrap().expected_at;
    rig.pass(seconds(1));
    rig.review();
    assert!((at(1850)..at(2050)).contains(&estimate(&rig)), "{}", estimate(&rig));
    rig.play(at(1000), |_| seconds(100));
    assert!((at(1850)..at(2050)).contains(&estimate(&rig)), "{}", estimate(&rig));
}

#[test]
fn routine_reviews_are_as_few_for_many_waiting_runs_as_for_some() {
    let reviews_in_a_minute = |count| {
        let mut rig = Rig::new([node("a", 256, 1)]);
        rig.checker = None;
        submit_many(&mut rig, "t", count, "memory: 10MiB, duration: 1s");
        rig.pass(seconds(1));
        rig.review();
        let mut reviews = 0;
        for _ in 0..12 {
            rig.pass(seconds(5));
            while let Some(review) = rig.scheduler.take_review(rig.now) {
                rig.scheduler.on_reviewed(rig.now, &review.run());
                reviews += 1;
            }
        }
        reviews
    };
    let some = reviews_in_a_minute(100);
    assert!(some > 0);
    assert_eq!(reviews_in_a_minute(400), some);
}

#[test]
fn the_models_of_kinds_that_no_run_uses_are_bounded_and_the_latest_are_kept() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.checker = None;
    rig.submit("first: { kind: in_use }\nlong: { after: [first] }\nlast: { kind: in_use, after: [long] }");
    rig.end_needing("first", Bytes::mib(10));
    for number in 0..600 {
        rig.submit(&format!("t: {{ kind: k{number} }}"));
        rig.end_needing("t", Bytes::mib(10));
    }
    let kept: Vec<String> = rig.scheduler.predictor().kinds().map(|kind| kind.name.clone()).collect();
    assert!(kept.len() < 300, "{}", kept.len());
    assert!(["in_use", "k599"].iter().all(|name| kept.iter().any(|kind| kind == name)));
    rig.end("long", Outcome::Succeeded);
    assert!(rig.last("last").reserved < Bytes::mib(100));
}

#[test]
fn runs_with_other_shapes_of_task_do_not_hide_a_run_that_fits() {
    let mut rig = Rig::new([node("a", 1024, 8)]);
    rig.submit("long: { memory: 500MiB, cpus: 2 }");
    rig.submit("short: { memory: 520MiB }");
    for _ in 0..20 {
        rig.submit("tall: { memory: 900MiB }\nwide: { memory: 32MiB, cpus: 7 }");
    }
    rig.submit("fits: { memory: 32MiB }");
    rig.succeed("short");
    assert_eq!(rig.running(), ["fits", "long"]);
}

#[test]
fn a_run_whose_scratch_is_in_a_holders_way_is_not_hidden_by_similar_runs() {
    let mut rig = Rig::new([node("a", 1600, 8)]);
    rig.submit("other: { memory: 800MiB }");
    rig.submit(
        "fill: { memory: 10MiB, scratch: 400MiB }
         step: { memory: 10MiB, after: [fill] }
         middle: { memory: 500MiB, after: [step] }
         drain: { memory: 10MiB, scratch: 400MiB, after: [middle] }",
    );
    rig.submit("large: { memory: 1400MiB }");
    submit_many(&mut rig, "similar", 10, "memory: 500MiB");
    rig.succeed("fill");
    rig.succeed("step");
    rig.run_out();
    assert_eq!(rig.scheduler.view().live_runs(), 0);
}

#[test]
fn a_run_gives_up_its_hold_when_an_earlier_namesake_arrives_late() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit_with(tasks("other: { memory: 200MiB }"), |record| record.name = "other".into());
    for (task, queued_at) in [("later", at(2)), ("earlier", at(1))] {
        rig.submit_with(tasks(&format!("{task}: {{ memory: 200MiB }}")), |record| {
            record.queued_at = queued_at;
            record.no_overlap = true;
        });
    }
    rig.succeed("other");
    assert_eq!(rig.running(), ["earlier"]);
}

#[test]
fn a_task_that_its_runs_bounds_keep_back_holds_no_room_against_other_runs() {
    let mut rig = Rig::new([node("a", 1000, 8), node("b", 1700, 8)]);
    rig.submit("first: { memory: 900MiB, nodes: [a] }");
    let lines = "long: { memory: 800MiB, nodes: [b], duration: 1h }
                 opener: { memory: 10MiB, nodes: [b], duration: 1s }
                 huge: { memory: 1600MiB, after: [opener], duration: 1d }
                 held: { memory: 800MiB, nodes: [a], duration: 2h }";
    rig.submit_with(tasks(lines), |record| record.bounds.memory_bytes = Some(Bytes::mib(2000)));
    rig.submit("second: { memory: 900MiB, nodes: [a] }");
    rig.succeed("opener");
    rig.succeed("first");
    assert_eq!(rig.running(), ["long", "second"]);
}
