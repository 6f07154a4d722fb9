//! A kind with no history: a few of its tasks go first, and the rest benefit.

use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::Policy;

use crate::rig::{Rig, assert_says, many, node, seconds, tasks};

/// 300 tasks of a new kind, on a node where a cpu's fair share is 1 GiB.
fn cold() -> (Rig, RunId) {
    let mut rig = Rig::new([node("a", 32 << 10, 32)]);
    let run = rig.submit(&many("t", 300, "kind: new"));
    (rig, run)
}

#[test]
fn a_few_go_first_at_a_fair_share_and_the_rest_are_sized_by_the_first_result() {
    let (mut rig, _) = cold();
    assert_eq!(rig.running(), ["t0", "t1", "t2", "t3"]);
    assert_eq!(rig.last("t0").reserved, Bytes::gib(1));
    rig.end_needing("t0", Bytes::mib(100));
    assert_eq!(rig.running().len(), 32);
    assert!(rig.last("t10").reserved < Bytes::gib(1));
}

#[test]
fn the_first_tasks_leave_half_of_a_small_node_to_grow_into() {
    let mut rig = Rig::new([node("a", 2048, 2)]);
    rig.submit(&many("t", 10, "kind: new"));
    assert_eq!(rig.running(), ["t0"]);
}

#[test]
fn a_waiting_task_says_why() {
    let (mut rig, run) = cold();
    assert_says(&rig.reason(run, "t299"), "first tasks of its kind");
    assert_says(&rig.notices(run), "new has no history");
    rig.end_needing("t0", Bytes::mib(100));
    assert_eq!((rig.reason(run, "t299").as_str(), rig.notices(run).as_str()), ("waits for room", ""));
}

#[test]
fn long_first_tasks_leave_a_large_cluster_idle_for_under_three_minutes() {
    let mut rig = Rig::new((0..50).map(|number| node(&format!("n{number}"), 64 << 10, 64)));
    rig.checker = None;
    rig.submit(&many("t", 5000, "kind: new"));
    rig.pass(seconds(4));
    assert_eq!(rig.started.len(), 4);
    rig.pass(seconds(160));
    assert_eq!(rig.started.len(), 50 * 64);
}

#[test]
fn those_that_follow_long_first_tasks_get_what_these_are_seen_to_use() {
    let (mut rig, _) = cold();
    rig.set_use(&rig.last("t1"), Bytes::gib(4));
    rig.pass(seconds(5));
    assert!(rig.last("t4").reserved > Bytes::gib(4));
}

#[test]
fn first_tasks_that_fail_or_measure_nothing_open_the_way_without_any_timer() {
    for outcome in [Outcome::Succeeded, Outcome::Failed, Outcome::TimedOut] {
        let (mut rig, run) = cold();
        (0..3).for_each(|number| rig.end(&format!("t{number}"), outcome));
        assert_eq!(rig.running().len(), 32, "{outcome}");
        (3..300).for_each(|number| rig.end(&format!("t{number}"), outcome));
        assert!(rig.state(run).has_ended() && rig.now == Time::EPOCH);
    }
}

#[test]
fn an_oom_kill_raises_the_guess_but_lets_no_more_go() {
    let (mut rig, _) = cold();
    rig.end_needing("t0", Bytes::gib(3));
    assert_eq!(rig.running(), ["t0", "t1", "t2", "t3"]);
    assert!(rig.last("t0").reserved > Bytes::gib(1));
    rig.end("t1", Outcome::Failed);
    assert!(rig.last("t4").reserved > Bytes::gib(1));
}

#[test]
fn waiting_tasks_hide_no_other_kind() {
    let mut rig = Rig::new([node("a", 32 << 10, 32)]);
    rig.submit(&(many("t", 1000, "kind: new") + &many("u", 2, "kind: other") + "single: {}"));
    assert_eq!(rig.running(), ["single", "t0", "t1", "t2", "t3", "u0", "u1"]);
}

#[test]
fn tasks_do_not_wait_for_first_tasks_that_are_stuck_on_other_nodes() {
    let mut rig = Rig::new([node("busy", 1024, 1), node("free", 1024, 1)]);
    rig.submit(&(many("x", 10, "kind: new, nodes: [busy]") + &many("y", 10, "kind: new, nodes: [free]")));
    assert_eq!(rig.running(), ["x0", "y0"]);
}

#[test]
fn a_figure_a_history_or_a_stage_policy_spares_the_wait() {
    let mut rig = Rig::new([node("a", 32 << 10, 32)]);
    rig.submit("t: { kind: new }");
    rig.end_needing("t", Bytes::mib(100));
    for (keys, policy) in [
        ("kind: new", Policy::Flow),
        ("kind: hinted, memory: { start: 1GiB }", Policy::Flow),
        ("kind: fixed, memory: 1GiB", Policy::Flow),
        ("kind: staged", Policy::Idm),
    ] {
        rig.run_out();
        rig.submit_with(tasks(&many("u", 20, keys)), |record| record.policy = policy);
        assert_eq!(rig.running().len(), 20, "{keys}");
    }
}

#[test]
fn one_task_runs_of_a_new_kind_wait_for_the_first_measurement_together() {
    let mut rig = Rig::new([node("a", 32 << 10, 32)]);
    let runs: Vec<RunId> = many("t", 40, "kind: new").lines().map(|line| rig.submit(line)).collect();
    assert_eq!(rig.running(), ["t0", "t1", "t2", "t3"]);
    assert_says(&rig.reason(runs[39], "t39"), "first tasks of its kind");
    rig.end_needing("t0", Bytes::mib(100));
    assert_eq!(rig.running().len(), 32);
    assert!(rig.last("t10").reserved < Bytes::gib(1));
}

#[test]
fn a_cancelled_run_gives_its_place_in_a_cold_start_to_the_next_that_still_waits() {
    let mut rig = Rig::new([node("a", 2048, 2)]);
    let runs: Vec<RunId> = many("t", 4, "kind: new").lines().map(|line| rig.submit(line)).collect();
    rig.cancel(runs[1]);
    rig.cancel(runs[0]);
    rig.obey();
    assert_eq!(rig.running(), ["t2"]);
}
