//! Searched plans, on paper and in live runs.

use highwater_common::api::NodeSpec;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;
use highwater_common::workflow::Policy;

use crate::rig::{Rig, Started, at, many, node, seconds, tasks};
use crate::stages::plan;

#[test]
fn a_task_goes_to_the_node_where_it_ends_first() {
    let nodes = [node("a", 512, 1), NodeSpec { speed: Some(4.0), ..node("fast", 256, 1) }];
    let on_fast = |count| {
        let planned =
            plan(&tasks(&many("t", count, "memory: 10MiB, duration: 40s")), Policy::Flow, &nodes).unwrap();
        (planned.tasks.values().filter(|task| task.node.as_str() == "fast").count(), planned.makespan_s)
    };
    // The third waits for the fast node, while the other stands idle.
    assert_eq!([1, 3, 5].map(on_fast), [(1, 10.0), (3, 30.0), (4, 40.0)]);
}

#[test]
fn a_live_run_that_follows_its_plan_ends_sooner_than_by_rank() {
    // Longest first puts 3 + 2 + 2 on one cpu, where 3 + 3 and 2 + 2 + 2 would do.
    let keys = |duration| format!("memory: 10MiB, duration: {duration}s, after: [head]");
    let lines =
        many("long", 2, &keys(3)) + &many("short", 3, &keys(2)) + "head: { memory: 10MiB, duration: 1s }";
    let end = |is_reviewed| {
        let mut rig = Rig::new([node("a", 256, 2)]);
        let run = rig.submit(&lines);
        if is_reviewed {
            rig.review();
        }
        rig.run_out();
        rig.disk.runs[&run].ended_at.unwrap()
    };
    assert_eq!([false, true].map(end), [at(8), at(7)]);
}

#[test]
fn a_plan_waits_for_a_booking_that_is_in_the_way() {
    let mut rig = Rig::new([node("a", 256, 2)]);
    rig.book(256, 2, at(15), seconds(100)).unwrap();
    let run = rig.submit(
        "first: { memory: 10MiB, duration: 10s }\nsecond: { memory: 10MiB, duration: 10s, after: [first] }",
    );
    rig.reviews = true;
    rig.review();
    assert!(rig.scheduler.view().summary(run).unwrap().finish_estimate.unwrap().expected_at > at(115));
    rig.play(at(200), |_| seconds(10));
    assert_eq!(rig.last("second").at, at(115));
}

#[test]
fn a_run_follows_its_plan_while_another_run_waits() {
    // `filler` is ready and fits at once, but would keep `wide`, and the long `tail` after it, waiting.
    let lines = "head: { memory: 100MiB, duration: 1s }
                 wide: { memory: 10MiB, cpus: 2, duration: 1s, after: [head] }
                 tail: { memory: 10MiB, duration: 20s, after: [wide] }
                 filler: { memory: 200MiB, duration: 10s, after: [opener] }
                 opener: { memory: 10MiB, duration: 500ms }";
    let lines = lines.replace("{ ", "{ nodes: [a], ");
    let end = |is_reviewed| {
        let mut rig = Rig::new([node("a", 512, 2), node("b", 256, 2)]);
        rig.submit(&many("other", 2, "memory: 200MiB, duration: 1h, nodes: [b]"));
        let run = rig.submit(&lines);
        if is_reviewed {
            rig.review();
        }
        rig.run_out();
        rig.disk.runs[&run].ended_at.unwrap()
    };
    assert!(end(false) > at(30));
    assert_eq!(end(true), at(22));
}

#[test]
fn a_planned_run_has_room_held_against_the_small_tasks_of_another() {
    let mut rig = Rig::new([node("a", 256, 8), node("b", 64, 1)]);
    rig.reviews = true;
    rig.submit(&many("small", 60, "memory: 100MiB, duration: 10s"));
    rig.submit("long: { memory: 10MiB, duration: 1h, nodes: [b] }\nlarge: { memory: 240MiB, duration: 5s }");
    let length = |started: &Started| match started.launch.task_name.as_str() {
        "long" => seconds(3600),
        "small0" => seconds(5),
        _ => seconds(10),
    };
    rig.play(at(30), length);
    // The other run had the hold first, and uses it at 5 s. Without a hold after that, the node would never be empty.
    assert_eq!(rig.last("large").at, at(15));
}

#[test]
fn of_a_kinds_tasks_the_one_with_the_largest_input_goes_first_without_a_review() {
    let mut rig = Rig::new([node("a", 256, 1)]);
    for size in [10, 80, 20, 40] {
        let (input_bytes, duration) = (Some(Bytes::mib(size)), Some(seconds(size)));
        let observation = Observation { input_bytes, duration, ..Observation::of(Outcome::Succeeded) };
        rig.scheduler.predictor().observe(&Kind { owner: None, name: "k".into() }, &observation);
    }
    rig.files.insert("small", Bytes::mib(16));
    rig.submit(
        "quick: { kind: k, memory: 10MiB, inputs: [small] }\nslow: { kind: k, memory: 10MiB, inputs: [big] }",
    );
    assert_eq!(rig.running(), ["slow"]);
}

#[test]
fn a_kinds_first_success_gives_its_running_tasks_a_duration_in_the_estimate() {
    let mut rig = Rig::new([node("a", 256, 4)]);
    let run = rig.submit(&many("t", 3, "kind: k, memory: 10MiB"));
    rig.pass(seconds(2));
    rig.succeed("t0");
    rig.review();
    let expected = rig.scheduler.view().summary(run).unwrap().finish_estimate.unwrap().expected_at;
    assert!(expected < at(5), "{expected}");
}
