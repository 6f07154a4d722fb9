//! Tasks with no `cpus` count as what their kind uses.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::units::{Bytes, Cpus};

use crate::rig::{Rig, many, node, result, seconds, tasks};

/// A success of ten seconds that kept so many cpus busy.
fn using(cpus: f64) -> AttemptResult {
    let (cpu_time, cpu_wait) = (Some(Duration::from_secs_f64(10.0 * cpus)), Some(Duration::ZERO));
    AttemptResult { peak: Some(Bytes::mib(10)), cpu_time, cpu_wait, ..result(Outcome::Succeeded) }
}

/// Has the kind `k` learn that it keeps so many cpus busy.
fn teach(rig: &mut Rig, cpus: f64) {
    rig.submit("first: { kind: k }");
    rig.pass(seconds(10));
    rig.end_with("first", using(cpus));
}

/// Returns how many tasks with these keys run at once on 8 cpus, if their kind keeps so many cpus busy.
fn at_once(cpus: f64, keys: &str, bound: Option<u32>) -> usize {
    let mut rig = Rig::new([node("a", 8192, 8)]);
    teach(&mut rig, cpus);
    let workflow = tasks(&many("t", 100, &format!("kind: k, {keys}")));
    let run = rig.submit_with(workflow, |record| record.bounds.cpus = bound.map(Cpus::whole));
    assert_eq!(rig.notices(run), "");
    rig.running().len()
}

#[test]
fn idle_tasks_run_side_by_side_and_wide_ones_do_not() {
    assert_eq!([0.0, 0.45, 1.0, 2.0, 5.0, 64.0].map(|cpus| at_once(cpus, "", None)), [80, 16, 8, 4, 2, 1]);
}

#[test]
fn given_cpus_and_fixed_memory_are_not_overruled() {
    for cpus in [0.0, 4.0] {
        assert_eq!(at_once(cpus, "cpus: 1", None), 8);
        assert_eq!(at_once(cpus, "memory: 20MiB", None), 8);
    }
}

#[test]
fn a_bound_counts_learned_cpus_but_one_cpu_means_one_task() {
    assert_eq!([1, 2].map(|bound| at_once(0.0, "", Some(bound))), [1, 20]);
    assert_eq!([1, 2, 4].map(|bound| at_once(8.0, "", Some(bound))), [1, 1, 1]);
}

#[test]
fn queued_tasks_take_up_the_figure_within_their_run_whether_or_not_it_has_a_plan() {
    for has_plan in [false, true] {
        let mut rig = Rig::new([node("a", 8192, 2)]);
        rig.submit(&many("t", 60, "kind: k, memory: { start: 20MiB }, duration: 10s"));
        if has_plan {
            rig.review();
        }
        rig.pass(seconds(10));
        let first = rig.running()[0].to_owned();
        rig.end_with(&first, using(0.0));
        assert_eq!(rig.running().len(), 1 + 10);
    }
}

#[test]
fn a_wide_task_starts_beside_a_light_one_and_on_the_usual_nodes() {
    let small = (0..8).map(|number| node(&format!("s{number}"), 8192, 4));
    let mut rig = Rig::new(small.chain([node("large", 8192, 64)]));
    teach(&mut rig, 64.0);
    rig.submit("light: { cpus: 0.5, nodes: [s0] }");
    rig.submit(&many("t", 100, "kind: k"));
    assert_eq!(rig.agents[&"s0".into()].running.len(), 2);
}

#[test]
fn a_task_is_not_sized_for_a_node_that_has_left() {
    let mut rig = Rig::new([node("large", 8192, 64), node("small", 8192, 2)]);
    teach(&mut rig, 64.0);
    rig.leave(&"large".into());
    rig.submit("t: { kind: k }");
    assert_eq!(rig.running(), ["t"]);
}

#[test]
fn threads_and_the_memory_to_size_by_do_not_follow_the_learned_figure() {
    let told = |cpus| {
        let mut rig = Rig::new([node("a", 8192, 8)]);
        teach(&mut rig, cpus);
        rig.submit("t: { kind: k, run: sort -S $HIGHWATER_TASK_MEMORY_BYTES }");
        let launch = rig.last("t").launch;
        (launch.threads, launch.sets_thread_variables, launch.reservation)
    };
    assert_eq!([told(0.0), told(4.0)], [(1, false, Bytes::gib(1)); 2]);
}

#[test]
fn a_kind_that_slows_down_in_a_crowd_is_narrowed_again() {
    let mut rig = Rig::new([node("a", 8192, 2)]);
    teach(&mut rig, 0.0);
    rig.submit(&many("t", 100, "kind: k"));
    let crowd: Vec<String> = rig.running().into_iter().map(String::from).collect();
    rig.pass(seconds(50));
    for task in &crowd {
        rig.end_with(task, AttemptResult { co_running: 19.0, ..using(0.0) });
    }
    assert_eq!((crowd.len(), rig.running().len()), (20, 2 + 3));
}

#[test]
fn the_last_part_of_a_checkpointed_task_stands_for_the_whole() {
    let mut rig = Rig::new([node("a", 8192, 8)]);
    rig.submit("first: { kind: k, checkpoint: true, retries: 1 }");
    rig.pass(seconds(90));
    rig.end("first", Outcome::Failed);
    rig.pass(seconds(10));
    rig.end_with("first", using(1.0));
    rig.submit(&many("t", 100, "kind: k"));
    assert_eq!(rig.running().len(), 8);
}
