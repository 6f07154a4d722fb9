//! Nodes that fail tasks, fall silent, are slow or carry outside load.

use highwater_common::api::{Condition, NodeHealth, RunState, Symptom};
use highwater_common::attempt::Outcome;
use highwater_common::link::End;
use highwater_common::units::Bytes;

use crate::generate::seeds;
use crate::rig::{Rig, Started, assert_says, many, node, result, seconds};

fn pair() -> Rig {
    Rig::with_lease(seconds(30), [node("a", 1024, 2), node("b", 512, 2)])
}

fn health(rig: &Rig, name: &str) -> NodeHealth {
    rig.scheduler.view().nodes().into_iter().find(|node| node.name == name.into()).unwrap().health
}

/// Attempts fail at once or succeed after a second, until no run is left. Gives the number that failed.
fn play_out(rig: &mut Rig, mut fails: impl FnMut(&Started) -> bool, mut check: impl FnMut(&Rig)) -> usize {
    let (mut failures, mut judged) = (0, 0);
    while rig.scheduler.view().live_runs() > 0 {
        while let Some(started) = rig.started.get(judged).cloned() {
            judged += 1;
            if rig.attempts().any(|it| it.launch.attempt == started.launch.attempt) && fails(&started) {
                failures += 1;
                rig.end_attempt(&started, End::Ran(Box::new(result(Outcome::Failed))));
                check(rig);
            }
        }
        let running: Vec<Started> = rig.attempts().cloned().collect();
        rig.pass(seconds(1));
        for started in running {
            rig.end_attempt(&started, End::Ran(Box::new(result(Outcome::Succeeded))));
            check(rig);
        }
    }
    failures
}

fn quarantine_a(rig: &mut Rig) {
    let run = rig.submit(&many("t", 60, "memory: 10MiB, retries: 1"));
    let wasted = play_out(rig, |it| it.node == "a".into(), |_| {});
    assert!(rig.state(run) == RunState::Succeeded && wasted <= 10, "{wasted}");
    assert_eq!(health(rig, "a").condition, Condition::Quarantined);
}

#[test]
fn a_node_that_fails_everything_is_quarantined_through_restarts_until_its_probation_passes() {
    let mut rig = pair();
    quarantine_a(&mut rig);
    assert_says(&health(&rig, "a").evidence[0].detail, "failed here, and then succeeded on b");
    rig.restart();
    let run = rig.submit("big: { memory: 513MiB }");
    assert_says(&rig.notices(run), "only on nodes that are out of service (a)");
    rig.submit(&many("small", 4, "memory: 10MiB, nodes: [a]"));
    rig.pass(health(&rig, "a").until.unwrap() - rig.now);
    assert_eq!((health(&rig, "a").condition, rig.running().len()), (Condition::OnProbation, 1));
    let first = rig.running()[0].to_owned();
    rig.succeed(&first);
    assert_eq!((health(&rig, "a").condition, health(&rig, "a").alarms), (Condition::Sound, 0));
    assert!(rig.running().len() > 1 && health(&rig, "a").risk > 10.0 * health(&rig, "b").risk);
}

#[test]
fn a_failed_probation_brings_a_quarantine_twice_as_long_which_resume_ends() {
    let mut rig = pair();
    quarantine_a(&mut rig);
    rig.pass(seconds(600));
    rig.submit("probe: { memory: 10MiB, retries: 1 }");
    assert_eq!(play_out(&mut rig, |it| it.node == "a".into(), |_| {}), 1);
    assert_eq!(health(&rig, "a").until, Some(rig.now + seconds(1200)));
    rig.scheduler.resume(&"a".into()).unwrap();
    assert_eq!(health(&rig, "a").condition, Condition::Sound);
}

#[test]
fn broken_tasks_and_outages_quarantine_no_node_and_never_take_half_out_of_service() {
    for seed in seeds(60) {
        let mut rng = fastrand::Rng::with_seed(seed.0);
        let count = rng.usize(1..6);
        let mut rig = Rig::new((0..count).map(|number| node(&format!("n{number}"), 512, rng.u32(1..5))));
        let keys = format!("memory: 10MiB, retries: {}", rng.u8(..3));
        let mut groups = [many("good", rng.usize(..40), &keys), many("bad", rng.usize(1..40), &keys)];
        rng.shuffle(&mut groups);
        rig.submit(&groups.concat());
        let outage_ends = rig.now + seconds(rng.u64(..3));
        let check = |rig: &Rig| {
            let all = rig.scheduler.view().nodes();
            assert!(all.iter().all(|node| node.health.condition != Condition::Quarantined));
            assert!(all.iter().filter(|node| node.health.until.is_some()).count() <= count / 2);
        };
        play_out(&mut rig, |it| it.launch.task_name.starts_with("bad") || it.at < outage_ends, check);
    }
}

#[test]
fn a_retry_waits_for_another_node_only_if_one_can_hold_it() {
    let mut rig = pair();
    rig.submit(&many("busy", 2, "memory: 10MiB, nodes: [b]"));
    let run = rig.submit("t: { memory: 10MiB, retries: 2 }\nbig: { memory: 600MiB, retries: 1 }");
    rig.end("big", Outcome::Failed);
    rig.end("t", Outcome::Failed);
    assert_eq!((rig.starts_of("big"), rig.starts_of("t")), (2, 1));
    assert_says(&rig.reason(run, "t"), "held for it on b");
    rig.succeed("busy0");
    assert_eq!(rig.last("t").node, "b".into());
    rig.end("t", Outcome::Failed);
    assert_eq!((rig.starts_of("t"), rig.last("t").node), (3, "a".into()));
}

#[test]
fn after_a_loss_long_tasks_go_elsewhere_and_short_ones_do_not() {
    let mut rig = pair();
    rig.alter("a", |agent| agent.is_silent = true);
    rig.pass(seconds(31));
    rig.alter("a", |agent| agent.is_silent = false);
    assert_eq!(health(&rig, "a").evidence[0].symptom, Symptom::Loss);
    rig.submit("long: { memory: 10MiB, duration: 5h }\nshort: { memory: 10MiB, duration: 1m }");
    assert_eq!([rig.last("long").node, rig.last("short").node], ["b".into(), "a".into()]);
}

#[test]
fn a_task_that_is_slow_counts_only_if_its_kind_is_on_time_elsewhere() {
    for (elsewhere, signs) in [(10, 1), (100, 0)] {
        let mut rig = pair();
        let keys = "memory: 10MiB, duration: 10s, kind: k";
        rig.submit(&format!("near: {{ {keys}, nodes: [a] }}\nfar: {{ {keys}, nodes: [b] }}"));
        rig.pass(seconds(elsewhere));
        rig.succeed("far");
        rig.pass(seconds(100 - elsewhere));
        rig.succeed("near");
        assert_eq!([health(&rig, "a").evidence.len(), health(&rig, "b").evidence.len()], [signs, 0]);
    }
}

#[test]
fn a_task_that_outgrows_what_outside_load_leaves_waits_for_it_to_go() {
    let mut rig = Rig::new([node("a", 1024, 1)]);
    rig.alter("a", |agent| agent.outside.withheld = Bytes::mib(512));
    let run = rig.submit("t: {}");
    assert_eq!(rig.last("t").reserved, Bytes::mib(512));
    rig.end_needing("t", Bytes::mib(700));
    assert_says(&rig.notices(run), "t needs more than the 512 MiB that other programs leave");
    rig.alter("a", |agent| agent.outside.withheld = Bytes::ZERO);
    rig.end_needing("t", Bytes::mib(700));
    assert_eq!((rig.state(run), rig.starts_of("t")), (RunState::Succeeded, 2));
}

#[test]
fn pressure_adds_to_the_risk_once_in_a_spell() {
    let mut rig = pair();
    rig.alter("a", |agent| agent.outside.is_under_pressure = true);
    rig.pass(seconds(900));
    let NodeHealth { evidence, alarms, risk, .. } = health(&rig, "a");
    assert!(evidence.len() == 2 && alarms == 0 && risk > health(&rig, "b").risk);
}
