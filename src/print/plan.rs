//! Prints a plan with its timeline, and compares plans side by side.

use std::collections::HashSet;

use highwater_common::api::{Plan, PlannedTask};
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use highwater_common::workflow::Policy;
use serde::Serialize;

use super::{learned_cpus, line, or_dash, seconds, table};

const MAX_SHOWN: usize = 100;
const TIMELINE_CELLS: u32 = 32;

/// Draws a task's bar. Its ends are rounded to cells, so that consecutive tasks do not seem to overlap. Even the
/// briefest task gets one cell.
fn bar(task: &PlannedTask, makespan_s: f64, mark: char) -> String {
    let cells = f64::from(TIMELINE_CELLS);
    let edge = |time_s: f64| (time_s * cells / makespan_s.max(f64::MIN_POSITIVE)).round();
    let first = edge(task.start_s).min(cells - 1.0);
    let span = first..edge(task.end_s).max(first + 1.0);
    (0..TIMELINE_CELLS).map(|cell| if span.contains(&f64::from(cell)) { mark } else { '·' }).collect()
}

fn offset(time_s: f64) -> String {
    if time_s > 0.0 { seconds(time_s) } else { "0".into() }
}

fn chance(confidence: f64) -> String {
    format!("{}%", (confidence * 1e4).round() / 100.0)
}

pub fn one(plan: &Plan) {
    let critical: HashSet<&String> = plan.critical_path.iter().collect();
    let mut tasks: Vec<_> = plan.tasks.iter().collect();
    tasks.sort_by(|a, b| a.1.start_s.total_cmp(&b.1.start_s));
    // A large plan is shown by evenly spaced tasks.
    let stride = tasks.len().div_ceil(MAX_SHOWN).max(1);
    let is_shown = |index: usize, name: &String| {
        index.is_multiple_of(stride) || (critical.len() <= MAX_SHOWN && critical.contains(name))
    };
    let shown: Vec<_> =
        tasks.iter().enumerate().filter(|(index, (name, _))| is_shown(*index, name)).collect();
    let rows = shown.iter().map(|(_, (name, task))| {
        [
            (*name).clone(),
            task.node.to_string(),
            offset(task.start_s),
            seconds(task.end_s),
            offset(task.slack_s),
            task.memory_bytes.to_string(),
            task.cpus.to_string(),
            bar(task, plan.makespan_s, if critical.contains(name) { '█' } else { '▒' }),
        ]
    });
    table(
        ["TASK", "NODE", ">START", ">END", ">SLACK", ">MEMORY", ">CPUS", "TIMELINE (█ critical path)"],
        rows,
    );
    if shown.len() < tasks.len() {
        line(format_args!("These are {} of {} tasks. --json has them all.", shown.len(), tasks.len()));
    }
    line("");
    for (number, stage) in plan.stages.iter().flatten().enumerate().take(MAX_SHOWN) {
        line(format_args!("Stage {}: {}", number + 1, join_first(stage, ", ")));
    }
    line(format_args!("Critical path: {}", join_first(&plan.critical_path, " → ")));
    let on_path = plan.critical_path.iter().filter_map(|name| plan.tasks.get(name));
    let path_s: f64 = on_path.map(|task| task.end_s - task.start_s).sum();
    if path_s < plan.makespan_s * 0.99 {
        line(format_args!(
            "That path takes {}. The rest is spent waiting, which slack leaves out.",
            seconds(path_s)
        ));
    }
    let learned = plan.tasks.values().filter(|task| learned_cpus(Some(task.cpus), task.cpus_basis).is_some());
    if let count @ 1.. = learned.count() {
        line(format_args!("The cpus of {} are learned from history.", counted(count, "task")));
    }
    if let Some(moved) = plan.moved_bytes {
        line(format_args!("The nodes share no folder, so they fetch {moved}. The times allow for that."));
    }
    for notice in &plan.notices {
        line(format_args!("Note: {notice}"));
    }
    let (makespan, bound) = (seconds(plan.makespan_s), seconds(plan.lower_bound_s));
    line(format_args!("Under {} it takes {makespan}. No plan takes less than {bound}.", plan.policy));
    line(format_args!(
        "As durations vary, it is done within {} with a chance of {}.",
        seconds(plan.finish_s),
        chance(plan.confidence)
    ));
}

#[derive(Serialize)]
pub struct Compared {
    policy: Policy,
    /// `None` for the nodes with the memory that they really have.
    node_memory_bytes: Option<Bytes>,
    makespan_s: Option<f64>,
    finish_s: Option<f64>,
    lower_bound_s: Option<f64>,
    /// Why there is no plan.
    reason: Option<String>,
}

impl Compared {
    pub fn new(policy: Policy, node_memory_bytes: Option<Bytes>, plan: Result<Plan, String>) -> Self {
        let figure = |of: fn(&Plan) -> f64| plan.as_ref().ok().map(of);
        let (makespan_s, finish_s, lower_bound_s) =
            (figure(|plan| plan.makespan_s), figure(|plan| plan.finish_s), figure(|plan| plan.lower_bound_s));
        Self { policy, node_memory_bytes, makespan_s, finish_s, lower_bound_s, reason: plan.err() }
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub confidence: f64,
    pub plans: Vec<Compared>,
}

impl Comparison {
    pub fn print(&self) {
        let first = self.plans.iter().find_map(|plan| plan.makespan_s);
        let row = |plan: &Compared| {
            let warning =
                (plan.policy == Policy::FullParallel).then(|| "if no task runs out of memory".into());
            [
                plan.node_memory_bytes.map_or("as it is".into(), |size| size.to_string()),
                or_dash(plan.makespan_s.map(|_| plan.policy)),
                or_dash(plan.makespan_s.map(seconds)),
                or_dash(plan.makespan_s.zip(first).map(|(own, first)| format!("{:.2}", own / first))),
                or_dash(plan.finish_s.map(seconds)),
                plan.reason.clone().or(warning).unwrap_or_default(),
            ]
        };
        let likely = format!(">{} WITHIN", chance(self.confidence));
        // A task that is too large for the nodes is too large under every policy, so that reason is shown once.
        let mut plans: Vec<&Compared> = self.plans.iter().collect();
        plans.dedup_by(|a, b| a.reason.is_some() && a.reason == b.reason);
        table(["NODE MEMORY", "POLICY", ">TAKES", ">RELATIVE", &likely, ""], plans.into_iter().map(row));
    }
}

fn join_first(names: &[String], separator: &str) -> String {
    const MAX_NAMES: usize = 20;
    let rest = (names.len() > MAX_NAMES).then(|| format!(" … and {} more", names.len() - MAX_NAMES));
    names[..names.len().min(MAX_NAMES)].join(separator) + &rest.unwrap_or_default()
}
