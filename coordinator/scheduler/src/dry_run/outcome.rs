//! Runs a simulation to its end, and describes what happened in it as a plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::{BookedPart, FinishEstimate, Plan, PlannedTask};
use highwater_common::ids::TaskId;
use highwater_common::units::Time;
use highwater_common::workflow::{Policy, Workflow};
use indexmap::IndexMap;

use super::DryRun;
use super::expansion::expand_all;
use super::simulation::{RUN, SimulatedAttempt, Simulation, expected_length};
use crate::amount::Amount;
use crate::fit::{self, Misfit};
use crate::records::AttemptRecord;
use crate::replan::{quantile, rough_factor};
use crate::run::Graph;

const MOST_NOTICES: usize = 5;

pub fn plan(request: DryRun) -> Result<Plan, Misfit> {
    plan_with_peak_use(request).map(|(plan, _)| plan)
}

/// Also returns the most that the plan takes of each node at once.
pub fn plan_with_peak_use(mut request: DryRun) -> Result<(Plan, Vec<BookedPart>), Misfit> {
    let unlisted = expand_all(&mut request)?;
    let (workflow, policy, confidence) = (request.workflow.clone(), request.policy, request.confidence);
    fit::check_bounds(&workflow, request.bounds)?;
    fit::check_nodes(&workflow, request.nodes)?;
    let mut simulation = Simulation::new(request);
    let (start, lower_bound) = (simulation.now, simulation.lower_bound());
    // With the chance `confidence`, the run takes at most so many times its planned length.
    let margin = match simulation.search() {
        Some(reviewed) => quantile(&reviewed.ends, confidence) as f64 / reviewed.schedule.end().max(1) as f64,
        None => rough_factor(confidence),
    };
    simulation.dispatch(&expected_length);
    while simulation.advance() {
        simulation.dispatch(&expected_length);
    }

    let moved_bytes = simulation.moved_bytes();
    let attempts: Vec<SimulatedAttempt> = simulation.attempts.into_values().collect();
    let makespan = attempts.iter().map(|attempt| attempt.end - start).max().unwrap_or_default();
    let mut durations = vec![Duration::ZERO; workflow.tasks.len()];
    for SimulatedAttempt { record, .. } in &attempts {
        durations[record.id.task.index()] = expected_length(record);
    }
    let graph = Graph::of(&workflow);
    let ranks = graph.ranks(&durations);
    let name = |task: TaskId| workflow.task(task).name().to_owned();
    let (mut tasks, mut stages) = (IndexMap::new(), BTreeMap::<Option<u32>, Vec<String>>::new());
    for SimulatedAttempt { record, end } in &attempts {
        let (task, started) = (record.id.task, record.shown.started_at - start);
        let planned = PlannedTask {
            node: record.shown.node.clone(),
            start_s: started.as_secs_f64(),
            end_s: (*end - start).as_secs_f64(),
            slack_s: makespan.saturating_sub(started).saturating_sub(ranks[task.index()]).as_secs_f64(),
            memory_bytes: record.shown.reserved_bytes,
            cpus: record.shown.cpus.unwrap_or_default(),
            cpus_basis: record.shown.cpus_basis,
        };
        tasks.insert(name(task), planned);
        stages.entry(record.shown.stage).or_default().push(name(task));
    }
    let path = critical_path(&workflow, &graph, &ranks).into_iter().map(name);
    let plan = Plan {
        policy,
        makespan_s: makespan.as_secs_f64(),
        // The bound does not know that a learned duration depends on the other attempts on the node.
        lower_bound_s: lower_bound.min(makespan).as_secs_f64(),
        finish_s: (makespan.as_secs_f64() * margin * 1000.0).round() / 1000.0,
        confidence,
        critical_path: path.filter(|name| tasks.contains_key(name)).collect(),
        stages: (policy != Policy::Flow).then(|| stages.into_values().collect()),
        tasks,
        moved_bytes,
        notices: [simulation.notices, caveats(&unlisted, &attempts)].concat(),
    };
    Ok((plan, peak_use(&attempts)))
}

/// Runs a workflow as a live coordinator would, with reviews after dispatch, while each task takes `factor` times what
/// is expected. Returns when the run ended, and each finish estimate with the time at which it was made.
pub fn rehearse(request: DryRun, factor: impl Fn(TaskId) -> f64) -> (Time, Vec<(Time, FinishEstimate)>) {
    let (mut simulation, mut estimates) = (Simulation::new(request), Vec::new());
    let length = |attempt: &AttemptRecord| expected_length(attempt).mul_f64(factor(attempt.id.task));
    loop {
        simulation.dispatch(&length);
        let (scheduler, now) = (&mut simulation.scheduler, simulation.now);
        if let Some(review) = scheduler.take_review(now) {
            scheduler.on_reviewed(now, &review.run());
            if let Some(estimate) = scheduler.view().summary(RUN).and_then(|run| run.finish_estimate) {
                estimates.push((now, estimate));
            }
        } else if !simulation.advance() {
            return (now, estimates);
        }
    }
}

fn caveats(unlisted_groups: &[String], attempts: &[SimulatedAttempt]) -> Vec<String> {
    let mut notices: Vec<String> = (unlisted_groups.iter().take(MOST_NOTICES))
        .map(|name| format!("The items of {name} are not known yet, so it counts as one."))
        .collect();
    let unknown = attempts.iter().filter(|attempt| attempt.record.expected.is_none()).count();
    if unknown > 0 {
        notices.push(format!(
            "{unknown} of {} tasks have no history and no `duration`, and count as a minute each.",
            attempts.len()
        ));
    }
    let borrowed = attempts.iter().filter(|attempt| attempt.record.shown.basis.is_borrowed()).count();
    if borrowed > 0 {
        notices.push(format!(
            "{borrowed} of {} tasks have no history, so their memory is borrowed from related kinds.",
            attempts.len()
        ));
    }
    notices
}

fn critical_path(workflow: &Workflow, graph: &Graph, ranks: &[Duration]) -> Vec<TaskId> {
    let highest = |tasks: &[TaskId]| tasks.iter().copied().min_by_key(|task| Reverse(ranks[task.index()]));
    let roots: Vec<TaskId> =
        workflow.task_ids().filter(|task| workflow.task(*task).parents().is_empty()).collect();
    std::iter::successors(highest(&roots), |task| highest(graph.children(*task))).collect()
}

fn peak_use(attempts: &[SimulatedAttempt]) -> Vec<BookedPart> {
    let mut events = Vec::new();
    for SimulatedAttempt { record, end } in attempts {
        events.extend([(record.shown.started_at, true, record), (*end, false, record)]);
    }
    events.sort_by_key(|(time, is_start, _)| (*time, *is_start));
    let mut nodes: BTreeMap<_, (Amount, Amount)> = BTreeMap::new();
    for (_, is_start, attempt) in events {
        let (taken, peak) = nodes.entry(&attempt.shown.node).or_default();
        if !is_start {
            taken.subtract(&attempt.claim);
        } else if attempt.shares_cap() {
            taken.clone_from(&attempt.claim);
        } else {
            taken.add(&attempt.claim);
        }
        let mut above_peak = taken.clone();
        above_peak.subtract(peak);
        peak.add(&above_peak);
    }
    nodes.into_iter().map(|(node, (_, peak))| peak.booked_on(node)).collect()
}
