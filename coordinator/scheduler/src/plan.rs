//! `plan`: runs the real scheduler in simulated time, on idle nodes where every estimate holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Bounds, NodeSpec, Plan, PlannedTask};
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{AttemptResult, Offer, Report, Stamp};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{Policy, Workflow};
use highwater_predictor::Predictor;
use uuid::Uuid;

use crate::amount::Amount;
use crate::fit::{self, Misfit};
use crate::graph::Graph;
use crate::records::{AttemptRecord, Record, RunRecord};
use crate::sizing::UNKNOWN_DURATION;
use crate::{Config, RunSource, Scheduler};

pub struct Question<'a> {
    pub workflow: Arc<Workflow>,
    pub policy: Policy,
    pub bounds: Bounds,
    pub nodes: &'a [NodeSpec],
    /// Whose default kinds `history` has.
    pub owner: &'a str,
    pub history: Predictor,
    pub input_sizes: BTreeMap<String, Bytes>,
    /// As in [`Config`].
    pub oversubscribe: bool,
}

pub fn plan(question: Question) -> Result<Plan, Misfit> {
    let (workflow, policy, nodes) = (question.workflow.clone(), question.policy, question.nodes);
    fit::check_bounds(&workflow, question.bounds)?;
    fit::check_nodes(&workflow, nodes)?;
    let (attempts, mut notices) = simulate(question);

    let mut durations = vec![Duration::ZERO; workflow.tasks.len()];
    attempts.iter().for_each(|attempt| durations[attempt.id.task.index()] = length(attempt));
    let critical_path = critical_path(&workflow, &durations);
    let longest_chain: Duration = critical_path.iter().map(|task| durations[task.index()]).sum();
    // `full-parallel` overfills nodes, so their capacity does not bound it.
    let area = if policy == Policy::FullParallel { 0.0 } else { area_bound(&attempts, nodes) };
    let unknown = attempts.iter().filter(|attempt| attempt.expected.is_none()).count();
    if unknown > 0 {
        notices.push(format!(
            "{unknown} of {} tasks have no history and no `duration`, and count as a minute each.",
            attempts.len()
        ));
    }
    let name = |task: TaskId| workflow.task(task).name().to_owned();
    let mut stages: BTreeMap<Option<u32>, Vec<String>> = BTreeMap::new();
    attempts
        .iter()
        .for_each(|attempt| stages.entry(attempt.shown.stage).or_default().push(name(attempt.id.task)));
    let tasks: indexmap::IndexMap<_, _> =
        attempts.iter().map(|attempt| (name(attempt.id.task), planned(attempt))).collect();
    Ok(Plan {
        policy,
        makespan_s: tasks.values().map(|task| task.end_s).fold(0.0, f64::max),
        lower_bound_s: longest_chain.as_secs_f64().max(area),
        critical_path: critical_path.into_iter().map(name).filter(|name| tasks.contains_key(name)).collect(),
        stages: (policy != Policy::Flow).then(|| stages.into_values().collect()),
        tasks,
        notices,
    })
}

/// The attempts in the order of their tasks, and the run's notices.
fn simulate(question: Question) -> (Vec<AttemptRecord>, Vec<String>) {
    let config = Config { epoch: 1, lease: Duration::MAX, oversubscribe: question.oversubscribe };
    let mut scheduler = Scheduler { learns: false, ..Scheduler::new(config) };
    let mut now = Time::EPOCH;
    for node in question.nodes {
        // Every report is from the same agent, so none is refused.
        _ = scheduler.on_report(now, first_report(node));
    }
    let record = RunRecord::new(RunId(Uuid::nil()), &question.workflow, question.owner, now);
    let record = RunRecord { policy: question.policy, bounds: question.bounds, deadline: None, ..record };
    let source = RunSource::new(record, question.workflow);
    scheduler.on_run(
        RunSource { history: question.history, input_sizes: Some(question.input_sizes), ..source }.prepare(),
    );

    let (mut attempts, mut notices) = (Vec::new(), Vec::new());
    let mut ends: BTreeMap<Time, Vec<usize>> = BTreeMap::new();
    loop {
        scheduler.dispatch(now);
        let changes = scheduler.take_changes();
        changes.batch.into_iter().for_each(|batch| scheduler.on_stored(batch));
        for record in changes.records {
            match record {
                Record::Attempt(attempt) if attempt.shown.outcome.is_none() => {
                    ends.entry(now + length(&attempt)).or_default().push(attempts.len());
                    attempts.push(*attempt);
                }
                Record::Run(run) => notices = run.notices,
                _ => {}
            }
        }
        let Some((time, ending)) = ends.pop_first() else { break };
        now = time;
        for attempt in ending.into_iter().map(|index| &attempts[index]) {
            if let Some(node) = scheduler.cluster.find(&attempt.shown.node) {
                scheduler.on_result(now, node, attempt.id, AttemptResult::unmeasured(Outcome::Succeeded, ""));
            }
        }
    }
    attempts.sort_by_key(|attempt| attempt.id.task);
    (attempts, notices)
}

fn first_report(node: &NodeSpec) -> Report {
    let (memory, cpus, resources) = (node.memory_bytes, node.cpus, node.resources.clone());
    Report {
        node: node.name.clone(),
        agent: Uuid::nil(),
        launcher: Uuid::nil(),
        stamp: Stamp { epoch: 1, sequence: 1 },
        offer: Offer { memory, cpus, resources, enforcement: Enforcement::CgroupV2, notice: None },
        running: Vec::new(),
        ended: Vec::new(),
        epoch: None,
        probed: Vec::new(),
        leaving: false,
    }
}

/// Whole milliseconds, so that the plan's times add up exactly.
fn length(attempt: &AttemptRecord) -> Duration {
    let millis = (attempt.expected.unwrap_or(UNKNOWN_DURATION) + Duration::from_micros(500)).as_millis();
    Duration::from_millis(u64::try_from(millis).unwrap_or(u64::MAX))
}

fn planned(attempt: &AttemptRecord) -> PlannedTask {
    let start = attempt.shown.started_at - Time::EPOCH;
    PlannedTask {
        node: attempt.shown.node.clone(),
        start_s: start.as_secs_f64(),
        end_s: (start + length(attempt)).as_secs_f64(),
        memory_bytes: attempt.shown.reserved_bytes,
    }
}

fn critical_path(workflow: &Workflow, durations: &[Duration]) -> Vec<TaskId> {
    let graph = Graph::of(workflow);
    let ranks = graph.ranks(durations);
    let highest = |tasks: &mut dyn Iterator<Item = TaskId>| {
        tasks.min_by_key(|task| std::cmp::Reverse(ranks[task.index()]))
    };
    let mut roots = workflow.task_ids().filter(|task| workflow.task(*task).parents().is_empty());
    std::iter::successors(highest(&mut roots), |task| highest(&mut graph.children(*task).iter().copied()))
        .collect()
}

/// The seconds that the work takes if it fills the scarcest resource without a gap.
fn area_bound(attempts: &[AttemptRecord], nodes: &[NodeSpec]) -> f64 {
    let mut total = Amount::default();
    nodes.iter().for_each(|node| total.add(&fit::capacity(node)));
    let seconds = |part: &dyn Fn(&Amount) -> f64| {
        let area: f64 =
            attempts.iter().map(|attempt| part(&attempt.claim) * length(attempt).as_secs_f64()).sum();
        area / part(&total)
    };
    let resources = total.resources.keys().map(|name| seconds(&|amount| amount.count(name) as f64));
    resources
        .chain([seconds(&|amount| amount.memory.as_f64()), seconds(&|amount| amount.cpus.as_f64())])
        .fold(0.0, f64::max)
}
