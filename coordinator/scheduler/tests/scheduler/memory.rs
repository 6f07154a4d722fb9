//! What a task is given: after an OOM kill, after other failures, and when no node is large enough.

use highwater_common::api::{RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, End};
use highwater_common::units::Bytes;
use highwater_common::workflow::Policy;

use crate::rig::{Rig, assert_says, many, node, result, tasks};
use crate::stages::plan;

/// Runs one task that needs so much to its end, and gives the reservations that it had.
fn ladder(rig: &mut Rig, keys: &str, mebibytes: u64) -> Vec<Bytes> {
    let (before, run) = (rig.started.len(), rig.submit(&format!("t: {{ {keys} }}")));
    while !rig.state(run).has_ended() {
        rig.end_needing("t", Bytes::mib(mebibytes));
    }
    rig.started[before..].iter().map(|started| started.reserved).collect()
}

fn last_reason(rig: &Rig) -> String {
    rig.task(*rig.disk.runs.keys().last().unwrap(), "t").reason.unwrap()
}

#[test]
fn a_kill_is_a_lower_bound_and_estimates_fall_again_later() {
    let mut rig = Rig::new([node("a", 4096, 4)]);
    (0..10).for_each(|_| _ = ladder(&mut rig, "kind: k", 20));
    let tried = ladder(&mut rig, "kind: k", 300);
    assert!(tried.len() > 1 && tried.is_sorted_by(|a, b| a < b), "{tried:?}");
    assert!(*tried.last().unwrap() >= Bytes::mib(300));
    (0..60).for_each(|_| _ = ladder(&mut rig, "kind: k", 20));
    assert!(ladder(&mut rig, "kind: k", 20)[0] < Bytes::mib(100));
}

#[test]
fn a_task_that_outgrows_every_node_tries_the_largest_once_and_fails_with_advice() {
    let mut rig = Rig::new([node("a", 256, 4), node("b", 128, 4)]);
    let tried = ladder(&mut rig, "memory: { start: 32MiB }", 300);
    assert!(tried.is_sorted_by(|a, b| a < b) && tried.len() <= 11, "{tried:?}");
    assert_eq!(tried.last(), Some(&Bytes::mib(256)));
    assert_says(&last_reason(&rig), "needs more than the largest node has (256 MiB)");
}

#[test]
fn a_learned_task_is_never_given_more_than_its_max() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    assert_eq!(ladder(&mut rig, "memory: { start: 32MiB, max: 100MiB }", 300).last(), Some(&Bytes::mib(100)));
    assert_says(&last_reason(&rig), "`max` of 100 MiB");
}

#[test]
fn a_fixed_size_is_not_raised() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    assert_eq!(ladder(&mut rig, "memory: 64MiB, retries: 1", 100), [Bytes::mib(64); 2]);
    assert_says(&last_reason(&rig), "needs more than its fixed 64 MiB");
}

#[test]
fn a_task_killed_on_a_full_node_waits_until_it_can_have_strictly_more() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit(&many("t", 4, "memory: { start: 64MiB }"));
    rig.end_needing("t0", Bytes::mib(70));
    assert_eq!(rig.running(), ["t1", "t2", "t3"]);
    rig.run_out();
    assert!(rig.last("t0").reserved >= Bytes::mib(80));
}

#[test]
fn a_sigkill_without_evidence_of_an_oom_brings_no_more_memory() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let run = rig.submit("t: { memory: { start: 64MiB }, retries: 2 }");
    for (signal, exit_code) in [(Some(9), None), (None, Some(137)), (Some(9), None)] {
        assert_eq!(rig.last("t").reserved, Bytes::mib(64));
        rig.end_with("t", AttemptResult { signal, exit_code, ..result(Outcome::Failed) });
    }
    assert_eq!((rig.starts_of("t"), rig.state(run)), (3, RunState::Failed));
}

#[test]
fn a_fixed_size_above_every_node_says_so_and_waits_for_a_larger_one() {
    let refusal = plan(&tasks("t: { memory: 1TiB }"), Policy::Flow, &[node("a", 256, 4)]).unwrap_err();
    assert_says(&refusal.to_string(), "t needs 1 TiB, but the largest node that it can use (a) has 256 MiB");

    let mut rig = Rig::new([node("a", 256, 4)]);
    let run = rig.submit("t: { memory: 1TiB }\nother: {}");
    assert_eq!(rig.running(), ["other"]);
    assert_says(&rig.notices(run), "t needs 1 TiB");
    rig.join(node("b", 1 << 20, 4));
    assert_eq!((rig.running(), rig.notices(run).as_str()), (vec!["other", "t"], ""));
}

#[test]
fn an_estimate_above_every_node_gets_a_whole_one_with_a_notice() {
    let mut rig = Rig::new([node("a", 256, 4)]);
    let run = rig.submit("t: { memory: { start: 1TiB } }\nwide: { cpus: 64, after: [t] }");
    assert_eq!(rig.last("t").reserved, Bytes::mib(256));
    rig.succeed("t");
    assert_eq!(rig.last("wide").launch.threads, 4);
    assert_says(&rig.notices(run), "t may need 1 TiB");
    assert_says(&rig.notices(run), "wide asks for 64 cpus");
}

#[test]
fn memory_that_a_task_has_grown_into_is_not_offered_to_others() {
    let mut rig = Rig::new([node("a", 256, 4)]);
    rig.submit("grower: { memory: { start: 64MiB } }");
    rig.set_use(&rig.last("grower"), Bytes::mib(200));
    rig.submit("next: { memory: 100MiB }");
    assert_eq!(rig.running(), ["grower"]);
    rig.succeed("grower");
    assert_eq!(rig.running(), ["next"]);
}

#[test]
fn a_declined_start_costs_the_task_nothing() {
    let mut rig = Rig::new([node("a", 256, 4)]);
    let run = rig.submit("t: { rerun: false }");
    rig.end_attempt(&rig.last("t"), End::Declined);
    assert_eq!((rig.task(run, "t").state, rig.disk.attempts.len()), (TaskState::Queued, 0));
    rig.report_all();
    assert_eq!((rig.running(), rig.last("t").launch.attempt.number), (vec!["t"], 1));
}
