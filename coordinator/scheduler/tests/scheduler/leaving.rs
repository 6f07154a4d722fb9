//! Allocations that end, and tasks that take checkpoints.

use highwater_common::api::RunState;
use highwater_common::link::Orders;

use crate::rig::{Rig, assert_says, at, node, seconds};

fn orders(rig: &mut Rig, name: &str) -> Orders {
    rig.scheduler.orders(rig.now, &name.into())
}

#[test]
fn an_allocation_gets_no_task_that_should_outlast_it_under_any_policy() {
    for policy in highwater_common::workflow::Policy::ALL {
        let mut rig = Rig::new([node("a", 1024, 4)]);
        rig.alter("a", |agent| agent.ends_at = Some(at(600)));
        let workflow = crate::rig::tasks(
            "long: { memory: 10MiB, duration: 10m }\nshort: { memory: 10MiB, duration: 1m }",
        );
        let run = rig.submit_with(workflow, |record| record.policy = policy);
        rig.review();
        assert_eq!(rig.running(), ["short"], "{policy}");
        let why = rig.scheduler.explain(rig.now, run, rig.task_id(run, "long")).unwrap().reason.unwrap();
        assert_says(&why, "its allocation ends too soon");
        rig.join(node("b", 512, 1));
        assert_eq!(rig.last("long").node, "b".into());
    }
}

#[test]
fn a_task_with_checkpoints_starts_all_the_same_and_is_moved_in_time() {
    let mut rig = Rig::with_lease(seconds(10), [node("a", 1024, 4)]);
    rig.alter("a", |agent| agent.ends_at = Some(at(600)));
    let run = rig.submit("t: { memory: 10MiB, duration: 1h, checkpoint: { signal: USR1, takes: 1m } }");
    rig.pass(seconds(529));
    assert!(orders(&mut rig, "a").suspend.is_empty());
    rig.pass(seconds(1));
    assert_eq!(orders(&mut rig, "a").suspend, [rig.last("t").launch.attempt]);
    rig.obey();
    assert!(rig.running().is_empty());
    rig.join(node("b", 512, 1));
    rig.succeed("t");
    assert_eq!((rig.state(run), rig.task(run, "t").losses), (RunState::Succeeded, 0));
}

#[test]
fn a_drain_moves_only_what_can_go_on_and_the_whole_duration_is_learned() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let saver = "saver: { memory: 10MiB, checkpoint: USR1 }";
    rig.submit(&format!(
        "{saver}\nplain: {{ memory: 10MiB }}\nonce: {{ memory: 10MiB, checkpoint: USR1, rerun: false }}"
    ));
    rig.join(node("b", 512, 1));
    rig.pass(seconds(70));
    rig.scheduler.drain(&"a".into()).unwrap();
    rig.step();
    rig.obey();
    assert_eq!((rig.started.len(), rig.last("saver").node), (4, "b".into()));
    rig.pass(seconds(30));
    rig.succeed("saver");
    let run = rig.submit(&format!("first: {{}}\n{}", saver.replace(" }", ", after: first }")));
    let expected =
        rig.scheduler.explain(rig.now, run, rig.task_id(run, "saver")).unwrap().expected_duration_s;
    assert!((90.0..120.0).contains(&expected.unwrap()), "{expected:?}");
}

#[test]
fn a_booking_asks_for_a_checkpoint_and_a_cancel_does_not() {
    let mut rig = Rig::new([node("a", 1024, 2)]);
    let keys = "memory: 512MiB, duration: 1s, checkpoint: USR1";
    let cancelled = rig.submit(&format!("cancelled: {{ {keys} }}"));
    rig.submit(&format!("overstayer: {{ {keys} }}"));
    rig.book(1024, 2, at(100), seconds(100)).unwrap();
    rig.cancel(cancelled);
    rig.pass(seconds(100));
    let Orders { stop, suspend, .. } = orders(&mut rig, "a");
    assert_eq!((stop.len(), suspend), (2, vec![rig.last("overstayer").launch.attempt]));
}

#[test]
fn checkpoints_come_more_often_on_a_node_that_was_lost() {
    let mut rig = Rig::with_lease(seconds(30), [node("a", 1024, 1), node("b", 1024, 1)]);
    rig.alter("a", |agent| agent.is_silent = true);
    rig.pass(seconds(31));
    rig.alter("a", |agent| agent.is_silent = false);
    rig.submit("x: { checkpoint: USR1 }\ny: { checkpoint: USR1 }");
    let [risky, safe] = ["a", "b"].map(|name| orders(&mut rig, name).checkpoints[0].1);
    assert!(risky * 5.0 < safe, "{risky} {safe}");
}
