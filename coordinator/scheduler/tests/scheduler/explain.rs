//! What `explain` says of a task that has not started.

use highwater_common::api::{Basis, TaskExplanation};
use highwater_common::ids::RunId;
use highwater_common::units::Bytes;

use crate::rig::{Rig, assert_says, at, node, seconds};

fn explain(rig: &mut Rig, run: RunId, task: &str) -> TaskExplanation {
    let task = rig.task_id(run, task);
    rig.scheduler.explain(rig.now, run, task).unwrap()
}

#[test]
fn a_child_is_told_which_parents_are_left_and_when_it_should_start() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    let run = rig.submit(
        "done: { memory: 10MiB, duration: 1s }
         slow: { memory: 10MiB, duration: 30s }
         child: { memory: 20MiB, duration: 5s, after: [done, slow] }",
    );
    rig.succeed("done");
    rig.review();
    let told = explain(&mut rig, run, "child");
    assert_eq!(
        (told.reason.unwrap().as_str(), told.waits_for),
        ("waits for its parent slow", vec!["slow".into()])
    );
    assert_eq!((told.starts_at, told.node), (Some(at(30)), Some("a".into())));
    assert_eq!((told.memory_bytes, told.basis), (Some(Bytes::mib(20)), Some(Basis::Fixed)));
    let running = rig.task_id(run, "slow");
    assert!(rig.scheduler.explain(rig.now, run, running).is_none());
}

#[test]
fn a_task_is_told_which_resource_is_short_and_when_it_comes_free() {
    let mut spec = node("a", 256, 8);
    spec.resources.insert("gpu".into(), 1);
    let mut rig = Rig::new([spec]);
    rig.submit("first: { memory: 10MiB, duration: 30s, resources: { gpu: 1 } }");
    let run = rig.submit("second: { memory: 10MiB, resources: { gpu: 1 } }");
    let told = explain(&mut rig, run, "second");
    assert_eq!(told.reason.unwrap(), "waits for 1 gpu (0 are free) on a, which holds room for it");
    assert_eq!(told.starts_at, Some(at(30)));
}

#[test]
fn a_task_is_told_whose_hold_keeps_it_off() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("first: { memory: 100MiB, duration: 30s }");
    rig.submit("large: { memory: 240MiB }");
    let run = rig.submit("small: { memory: 100MiB, duration: 1h }");
    assert_says(&explain(&mut rig, run, "small").reason.unwrap(), "held for large of user's run");
}

#[test]
fn a_task_is_told_whose_booking_keeps_it_off() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    let booking = rig.book(200, 1, at(60), seconds(60)).unwrap();
    let run = rig.submit("long: { memory: 100MiB, duration: 1h }");
    assert_says(&explain(&mut rig, run, "long").reason.unwrap(), &format!("ann's booking {}", booking.id));
}
