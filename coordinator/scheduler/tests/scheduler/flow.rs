//! The `flow` policy: ranks, holds, backfill and turns between runs.

use highwater_common::api::RunState;
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::Policy;

use crate::rig::{Rig, assert_says, many, node, seconds, tasks};
use crate::stages::plan;

#[test]
fn the_task_with_the_longest_path_below_it_goes_first() {
    let mut rig = Rig::new([node("a", 1024, 1)]);
    rig.submit(
        "long: { duration: 30s }
         head: { duration: 1s }
         tail: { duration: 40s, after: [head] }",
    );
    rig.run_out();
    let order: Vec<&str> = rig.started.iter().map(|it| it.launch.task_name.as_str()).collect();
    assert_eq!(order, ["head", "tail", "long"]);
}

#[test]
fn only_tasks_that_do_not_delay_a_held_one_are_backfilled() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("first: { memory: 100MiB, duration: 60s }");
    rig.submit(
        "big: { memory: 240MiB, duration: 1h }
         late: { memory: 50MiB, duration: 61s }
         unknown: { memory: 50MiB }
         short: { memory: 50MiB, duration: 59s }
         beside: { memory: 16MiB, duration: 30m }",
    );
    assert_eq!(rig.running(), ["beside", "first", "short"]);
    rig.run_out();
    assert_eq!(rig.last("big").at, Time::EPOCH + seconds(60));
}

#[test]
fn a_big_task_starts_in_bounded_time_amid_a_stream_of_small_ones() {
    for keys in ["memory: 64MiB", "memory: 64MiB, duration: 1s", "memory: 64MiB, duration: 1s, kind: small"] {
        let mut rig = Rig::new([node("a", 256, 8)]);
        rig.submit("offset: { memory: 64MiB, duration: 500ms }");
        rig.submit(&many("small", 200, keys));
        rig.submit("big: { memory: 240MiB }");
        rig.run_out();
        assert!(rig.last("big").at <= Time::EPOCH + seconds(2), "{keys}");
    }
}

#[test]
fn backfilled_tasks_that_overstay_do_not_let_more_go_ahead() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("first: { memory: 64MiB, duration: 10s }");
    rig.submit("big: { memory: 240MiB }");
    rig.submit(&many("small", 50, "memory: 64MiB, duration: 5s"));
    rig.pass(seconds(10));
    rig.succeed("first");
    rig.pass(seconds(100));
    for task in ["small0", "small1", "small2"] {
        rig.succeed(task);
    }
    assert_eq!(rig.running(), ["big"]);
}

#[test]
fn a_runs_bound_is_held_for_its_first_task_too() {
    let mut rig = Rig::new([node("a", 4096, 8)]);
    let lines = "first: { memory: 64MiB, duration: 2h }\nbig: { memory: 240MiB, duration: 1h }\n";
    let workflow = tasks(&(lines.to_owned() + &many("small", 4, "memory: 64MiB")));
    rig.submit_with(workflow, |record| record.bounds.memory_bytes = Some(Bytes::mib(256)));
    assert_eq!(rig.running(), ["first"]);
    rig.succeed("first");
    assert_eq!(rig.running(), ["big"]);
}

#[test]
fn two_runs_take_turns_on_one_node() {
    // Either the cpus run out, or the memory does and room is held.
    for (cpus, keys) in [(1, "memory: 10MiB"), (8, "memory: 200MiB")] {
        let mut rig = Rig::new([node("a", 256, cpus)]);
        let runs = [rig.submit(&many("x", 10, keys)), rig.submit(&many("y", 10, keys))];
        rig.run_out();
        let order: String = rig.started.iter().map(|it| &it.launch.task_name[..1]).collect();
        assert!(!order.contains("xxx") && !order.contains("yyy"), "{order}");
        assert_eq!(runs.map(|run| rig.state(run)), [RunState::Succeeded; 2]);
    }
}

#[test]
fn a_run_cannot_keep_a_node_by_holding_it_for_one_task_after_another() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("head: { memory: 10MiB }\nlate: { memory: 200MiB, after: [head] }");
    rig.submit(&many("x", 10, "memory: 200MiB"));
    for task in ["head", "x0", "x1"] {
        rig.succeed(task);
    }
    assert_eq!(rig.running(), ["late"]);
}

#[test]
fn a_run_with_a_cpu_bound_leaves_the_rest_to_others() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.submit_with(tasks(&many("x", 4, "memory: 10MiB")), |it| it.bounds.cpus = Some(Cpus::ONE));
    rig.submit(&many("y", 4, "memory: 10MiB"));
    assert_eq!(rig.running(), ["x0", "y0", "y1", "y2"]);
}

#[test]
fn tasks_that_wait_for_other_nodes_hide_none_that_can_run() {
    let mut rig = Rig::new([node("busy", 256, 1), node("free", 256, 1)]);
    let lines = [many("pinned", 300, "nodes: [busy]"), many("gpu", 300, "resources: { gpu: 1 }")];
    let run = rig.submit(&(lines.concat() + &many("huge", 300, "memory: 1TiB") + "plain: { duration: 1s }"));
    assert_eq!(rig.running(), ["pinned0", "plain"]);
    assert_says(&rig.notices(run), "gpu0 needs 1 gpu");
    rig.succeed("pinned0");
    assert_eq!(rig.running(), ["pinned1", "plain"]);
}

#[test]
fn a_plan_counts_a_task_of_unknown_duration_as_a_minute() {
    let workflow = tasks(&(many("t", 16, "kind: new") + "last: { after: [t0], duration: 10s }"));
    let plan = plan(&workflow, Policy::Flow, &[node("a", 1024, 16)]).unwrap();
    assert_eq!((plan.makespan_s, plan.lower_bound_s, plan.tasks["t15"].start_s), (70.0, 70.0, 0.0));
    assert_eq!(plan.critical_path, ["t0", "last"]);
    assert_says(&plan.notices.concat(), "16 of 17 tasks have no history");
}
