//! Random DAGs on random clusters, with all that can happen to an attempt or a run.

use std::time::Duration;

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::link::{AttemptResult, Cap, End, Step};
use highwater_common::shape::Shape;
use highwater_common::units::Bytes;
use highwater_scheduler::Review;

use crate::checker::check_end;
use crate::generate::{self, one_in, seeds};
use crate::rig::{Rig, Started, result};

#[test]
fn random_runs_keep_their_order_never_overfill_a_node_and_end() {
    let forecasts: usize = seeds(400).map(|seed| random_runs(&mut Rng::with_seed(seed.0), false)).sum();
    assert!(forecasts > 50, "only {forecasts} attempts had a forecast");
}

#[test]
fn so_do_runs_that_follow_plans_which_arrive_late_while_nodes_come_and_go() {
    seeds(60).for_each(|seed| _ = random_runs(&mut Rng::with_seed(seed.0), true));
}

/// Returns how many attempts had a forecast.
fn random_runs(rng: &mut Rng, is_planned: bool) -> usize {
    let nodes = generate::cluster(rng);
    let mut absent = nodes.clone();
    let mut rig = Rig::new(absent.split_off(rng.usize(..nodes.len())));
    let (mut unsubmitted, mut runs, mut under_way) = (rng.usize(1..=4), Vec::new(), Vec::new());
    while unsubmitted > 0 || rig.scheduler.view().live_runs() > 0 {
        if is_planned {
            exchange_reviews(&mut rig, &mut under_way, rng);
        }
        let attempts: Vec<Started> = rig.attempts().cloned().collect();
        // A plan is followed only while no other run waits.
        if unsubmitted > 0 && (attempts.is_empty() || one_in(rng, if is_planned { 20 } else { 4 })) {
            let has_patterns = one_in(rng, 3);
            let mut workflow = generate::workflow(
                rng,
                &nodes,
                if has_patterns {
                    8
                } else if is_planned {
                    16
                } else {
                    30
                },
            );
            for task in workflow.tasks.iter_mut().filter(|_| is_planned) {
                task.settings.duration = Some(Duration::from_millis(rng.u64(20..400)));
            }
            if has_patterns {
                generate::add_groups(rng, &mut workflow);
                generate::add_scratch_and_pipes(rng, &mut workflow);
            }
            runs.push(rig.submit_with(workflow, |record| generate::options(rng, record)));
            unsubmitted -= 1;
        } else if let Some(spec) = absent.pop_if(|_| attempts.is_empty() || one_in(rng, 6)) {
            rig.join(spec);
        } else if attempts.is_empty() {
            // Only a retry's delay, a back-off, or the next report of a node that declined, is worth waiting for.
            let (before, back) = (
                rig.started.len(),
                rig.scheduler.view().nodes().iter().filter_map(|it| it.health.until).max(),
            );
            rig.pass(Duration::from_secs(4) + (back.unwrap_or(rig.now) - rig.now));
            let is_idle = rig.started.len() == before && rig.scheduler.view().live_runs() > 0;
            assert!(
                !is_idle,
                "idle with work to do: {:#?}",
                runs.iter().map(|run| waiting(&rig, *run)).collect::<Vec<_>>()
            );
        } else if one_in(rng, 150) {
            rig.cancel(runs[rng.usize(..runs.len())]);
        } else if one_in(rng, 60) {
            under_way.clear();
            rig.restart();
        } else if is_planned && one_in(rng, 15) {
            let name = rng.choice(rig.agents.keys()).unwrap().clone();
            absent.push(rig.leave(&name));
        } else {
            rig.pass(Duration::from_millis(rng.u64(..if is_planned { 400 } else { 3000 })));
            act_on(&mut rig, &attempts[rng.usize(..attempts.len())], rng);
        }
        assert!(rig.started.len() < 2000, "it goes on without end");
    }
    runs.iter().for_each(|run| check_end(&rig.disk, *run));
    assert!(rig.agents.values().all(|agent| agent.scratch.is_empty()));
    for node in rig.scheduler.view().nodes() {
        assert_eq!((node.reserved_bytes, node.reserved_cpus.millis()), (Bytes::ZERO, 0));
    }
    rig.started.iter().filter(|started| !started.launch.filling.forecast.is_empty()).count()
}

pub fn waiting(rig: &Rig, run: RunId) -> Vec<String> {
    let Some(workflow) = rig.scheduler.view().workflow(run) else { return Vec::new() };
    let tasks: Vec<_> = workflow.task_ids().collect();
    let reasons = tasks.iter().zip(rig.scheduler.view().reasons_for_waiting(run, &tasks));
    reasons
        .filter_map(|(task, reason)| Some(format!("{} {}", workflow.task(*task).name(), reason?)))
        .collect()
}

/// Takes the reviews that are due, and hands back some, in any order.
pub fn exchange_reviews(rig: &mut Rig, under_way: &mut Vec<Review>, rng: &mut Rng) {
    under_way.extend(std::iter::from_fn(|| rig.scheduler.take_review(rig.now)));
    while !under_way.is_empty() && rng.bool() {
        let review = under_way.swap_remove(rng.usize(..under_way.len()));
        rig.scheduler.on_reviewed(rig.now, &review.run());
        rig.step();
    }
}

pub fn act_on(rig: &mut Rig, started: &Started, rng: &mut Rng) {
    let outcome = match rng.u8(..24) {
        _ if started.is_stopping && rng.bool() => Outcome::Cancelled,
        0 | 1 => return rig.end_attempt(started, End::Declined),
        2..=4 => return grow(rig, started, rng),
        5 => Outcome::Failed,
        6 => Outcome::OutOfMemory,
        7 if rng.bool() => Outcome::TimedOut,
        7 => Outcome::Lost,
        _ => Outcome::Succeeded,
    };
    let peak = (!one_in(rng, 5)).then(|| Bytes(rng.u64(1..=started.reserved.0)));
    let step = |(step, own): (&Step, Outcome)| AttemptResult { cap: Some(step.reservation), ..result(own) };
    let others = if outcome == Outcome::Succeeded { outcome } else { Outcome::Cancelled };
    let steps = started.launch.pipe.iter().zip([outcome, others]).map(step).collect();
    let shape = Shape::of(&[rng.u64(1..4), rng.u64(1..10), rng.u64(1..4)].map(Bytes::mib));
    rig.end_attempt(started, End::Ran(Box::new(AttemptResult { peak, shape, steps, ..result(outcome) })));
}

/// As an agent does, it lends what is free on the node, and knows nothing of a run's other nodes.
fn grow(rig: &mut Rig, started: &Started, rng: &mut Rng) {
    let Cap::Learned { max } = started.launch.cap else { return };
    let node = rig.scheduler.view().nodes().into_iter().find(|node| node.name == started.node).unwrap();
    let used = started.reserved + Bytes(rng.u64(..=(node.memory_bytes - node.reserved_bytes).0 / 2));
    rig.set_use(started, used.min(max.unwrap_or(Bytes::MAX)));
}
