//! `plan`: what the scheduler would do with a workflow if every estimate held.

mod simulation;
mod unfolding;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{
    BookedPart, Booking, Bounds, FinishEstimate, NodeSpec, Plan, PlannedTask, Window,
};
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{Listings, Policy, Workflow};
use highwater_predictor::Predictor;

use self::simulation::{RUN, Simulation, expected_length};
use crate::Scheduler;
use crate::amount::Amount;
use crate::fit::{self, Misfit};
use crate::graph::Graph;
use crate::planning::{Outlook, Purpose, Review};
use crate::records::AttemptRecord;

const MOST_NOTICES: usize = 5;

pub struct Question<'a> {
    pub workflow: Arc<Workflow>,
    pub policy: Policy,
    pub bounds: Bounds,
    pub nodes: &'a [NodeSpec],
    /// What others take of the nodes, in times from [`Time::EPOCH`].
    pub load: &'a [Booking],
    /// Whose default kinds `history` has.
    pub owner: &'a str,
    pub history: Predictor,
    pub input_sizes: BTreeMap<String, Bytes>,
    pub listings: Listings,
    pub confidence: f64,
    /// As in [`crate::Config`].
    pub oversubscribe: bool,
}

impl<'a> Question<'a> {
    /// Under the workflow's own policy, on idle nodes, with only the workflow's figures.
    pub fn new(workflow: Arc<Workflow>, nodes: &'a [NodeSpec]) -> Self {
        Self {
            policy: workflow.policy,
            workflow,
            bounds: Bounds::default(),
            nodes,
            load: &[],
            owner: "",
            history: Predictor::default(),
            input_sizes: BTreeMap::new(),
            listings: Listings::new(),
            confidence: highwater_common::api::DEFAULT_CONFIDENCE,
            oversubscribe: false,
        }
    }
}

pub fn plan(question: Question) -> Result<Plan, Misfit> {
    plan_with_footprint(question).map(|(plan, _)| plan)
}

/// With the most that the plan takes of each node at once.
pub fn plan_with_footprint(mut question: Question) -> Result<(Plan, Vec<BookedPart>), Misfit> {
    let unlisted = unfolding::expand_all(&mut question)?;
    let (workflow, policy, confidence) = (question.workflow.clone(), question.policy, question.confidence);
    fit::check_bounds(&workflow, question.bounds)?;
    fit::check_nodes(&workflow, question.nodes)?;
    let mut simulation = Simulation::new(question);
    let (scheduler, start) = (&mut simulation.scheduler, simulation.now);
    let unstarted = scheduler.runs[&RUN].unstarted();
    let bound = scheduler
        .picture(start, RUN, &unstarted, Purpose::Bounding)
        .map_or(0, |it| highwater_planner::lower_bound(&it.problem));
    let reviewed = scheduler.review(start, RUN, None).map(Review::run);
    reviewed.iter().for_each(|reviewed| scheduler.on_reviewed(start, reviewed));
    let factor = reviewed.map_or(Outlook::rough_factor(confidence), |reviewed| {
        Outlook::quantile(&reviewed.ends, confidence) as f64 / reviewed.planned_end().max(1) as f64
    });
    while (simulation.dispatch(&mut expected_length), simulation.advance()).1 {}

    let (attempts, mut notices) = (simulation.attempts.into_values().collect::<Vec<_>>(), simulation.notices);
    notices.extend(
        unlisted
            .iter()
            .take(MOST_NOTICES)
            .map(|name| format!("The items of {name} are not known yet, so it counts as one.")),
    );
    let unknown = attempts.iter().filter(|(attempt, _)| attempt.expected.is_none()).count();
    if unknown > 0 {
        notices.push(format!(
            "{unknown} of {} tasks have no history and no `duration`, and count as a minute each.",
            attempts.len()
        ));
    }
    let mut durations = vec![Duration::ZERO; workflow.tasks.len()];
    attempts.iter().for_each(|(attempt, _)| durations[attempt.id.task.index()] = expected_length(attempt));
    let (graph, makespan) =
        (Graph::of(&workflow), attempts.iter().map(|(_, end)| *end - start).max().unwrap_or_default());
    let (ranks, name) = (graph.ranks(&durations), |task: TaskId| workflow.task(task).name().to_owned());
    let planned = |(attempt, end): &(AttemptRecord, Time)| PlannedTask {
        node: attempt.shown.node.clone(),
        start_s: (attempt.shown.started_at - start).as_secs_f64(),
        end_s: (*end - start).as_secs_f64(),
        slack_s: makespan
            .saturating_sub(attempt.shown.started_at - start)
            .saturating_sub(ranks[attempt.id.task.index()])
            .as_secs_f64(),
        memory_bytes: attempt.shown.reserved_bytes,
        cpus: workflow.task(attempt.id.task).cpus(),
    };
    let tasks: indexmap::IndexMap<_, _> =
        attempts.iter().map(|it| (name(it.0.id.task), planned(it))).collect();
    let mut stages: BTreeMap<Option<u32>, Vec<String>> = BTreeMap::new();
    attempts
        .iter()
        .for_each(|(attempt, _)| stages.entry(attempt.shown.stage).or_default().push(name(attempt.id.task)));
    let plan = Plan {
        policy,
        makespan_s: makespan.as_secs_f64(),
        // The bound knows nothing of how a node's company changes a learned duration.
        lower_bound_s: Duration::from_millis(bound).min(makespan).as_secs_f64(),
        finish_s: (makespan.as_secs_f64() * factor * 1000.0).round() / 1000.0,
        confidence,
        critical_path: critical_path(&workflow, &graph, &ranks)
            .map(name)
            .filter(|name| tasks.contains_key(name))
            .collect(),
        stages: (policy != Policy::Flow).then(|| stages.into_values().collect()),
        tasks,
        notices,
    };
    Ok((plan, footprint(&attempts)))
}

/// Runs a workflow as a live coordinator would, with reviews behind dispatch, while each task takes so many
/// times what is expected. Gives the time that it took, and each finish estimate with the time that it was made.
pub fn rehearse(question: Question, factor: impl Fn(TaskId) -> f64) -> (Time, Vec<(Time, FinishEstimate)>) {
    let (mut simulation, mut estimates) = (Simulation::new(question), Vec::new());
    let mut length = |attempt: &AttemptRecord| expected_length(attempt).mul_f64(factor(attempt.id.task));
    loop {
        simulation.dispatch(&mut length);
        let (scheduler, now) = (&mut simulation.scheduler, simulation.now);
        if let Some(review) = scheduler.take_review(now) {
            scheduler.on_reviewed(now, &review.run());
            estimates.extend(scheduler.summary(RUN).and_then(|run| Some((now, run.finish_estimate?))));
        } else if !simulation.advance() {
            return (now, estimates);
        }
    }
}

fn critical_path<'a>(
    workflow: &Workflow,
    graph: &'a Graph,
    ranks: &'a [Duration],
) -> impl Iterator<Item = TaskId> + 'a {
    let highest = |tasks: &mut dyn Iterator<Item = TaskId>| {
        tasks.min_by_key(|task| std::cmp::Reverse(ranks[task.index()]))
    };
    let mut roots = workflow.task_ids().filter(|task| workflow.task(*task).parents().is_empty());
    std::iter::successors(highest(&mut roots), move |task| {
        highest(&mut graph.children(*task).iter().copied())
    })
}

fn footprint(attempts: &[(AttemptRecord, Time)]) -> Vec<BookedPart> {
    let mut edges: Vec<_> =
        attempts.iter().flat_map(|(it, end)| [(it.shown.started_at, true, it), (*end, false, it)]).collect();
    edges.sort_by_key(|(time, is_start, _)| (*time, *is_start));
    let mut nodes: BTreeMap<_, (Amount, Amount)> = BTreeMap::new();
    for (_, is_start, attempt) in edges {
        let (taken, most) = nodes.entry(&attempt.shown.node).or_default();
        // The attempts of a `full-parallel` stage have one claim between them.
        let is_shared = matches!(attempt.cap, highwater_common::link::Cap::Shared { .. });
        match is_start {
            true if is_shared => *taken = attempt.claim.clone(),
            true => taken.add(&attempt.claim),
            false => taken.subtract(&attempt.claim),
        }
        let mut rise = taken.clone();
        rise.subtract(most);
        most.add(&rise);
    }
    nodes.into_iter().map(|(node, (_, most))| most.on(node)).collect()
}

impl Scheduler {
    /// What is running and booked, as a [`Question`]'s load. A run with the booking `own` would not mind that one.
    pub fn load(&self, now: Time, own: Option<&str>) -> Vec<Booking> {
        let from_now = |start: Time, end: Time| Window {
            start: Time::EPOCH + (start - now),
            end: Time::EPOCH + (end - now),
        };
        let bookings = self.bookings.values().filter(|it| Some(it.id.as_str()) != own);
        let mut load: Vec<Booking> = bookings
            .map(|it| Booking { window: from_now(it.window.start, it.window.end), ..it.clone() })
            .collect();
        for (_, node) in self.cluster.usable() {
            let is_unbooked = |booking: &Option<String>| {
                !node
                    .bookings
                    .iter()
                    .any(|it| booking.as_ref() == Some(&it.id) && Some(it.id.as_str()) != own)
            };
            load.extend(node.claims.iter().filter(|(_, claim)| is_unbooked(&claim.booking)).map(
                |(id, claim)| Booking {
                    id: format!("claim-{id}"),
                    owner: String::new(),
                    window: from_now(now, claim.expected_end(now)),
                    parts: vec![claim.amount.clone().on(node.name())],
                },
            ));
        }
        load
    }
}
