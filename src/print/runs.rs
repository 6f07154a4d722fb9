//! Prints a list of runs, or one run with its tasks.

use highwater_common::api::{Counts, FinishEstimate, Run, RunState, Task, TaskState};
use highwater_common::text::shell_word;
use highwater_common::wording::counted;

use super::{ago, elapsed, from_now, harmless, learned_cpus, line, or_dash, table};

const TAIL_LINES: usize = 15;

pub fn list(runs: &[Run]) {
    let row = |run: &Run| {
        let done = format!("{}/{}", run.counts.succeeded, run.counts.total);
        let time = or_dash(run.started_at.map(|start| elapsed(start, run.ended_at)));
        let memory =
            (run.state == RunState::Running).then(|| format!("{} of {}", run.used_bytes, run.reserved_bytes));
        [
            run.id.short(),
            run.name.clone(),
            format!("{}{}", run.state, paused_aside(run.paused)),
            done,
            or_dash(memory),
            time,
            or_dash(run.finish_estimate.map(|estimate| from_now(estimate.expected_at))),
            ago(run.submitted_at),
        ]
    };
    table(
        ["RUN", "NAME", "STATE", ">DONE", ">USED OF GUARANTEED", ">TIME", ">LEFT", ">SUBMITTED"],
        runs.iter().map(row),
    );
}

/// Prints one run. `tasks` may hold only some of its tasks.
pub fn one(run: &Run, tasks: &[Task]) {
    if !tasks.is_empty() {
        table(
            ["TASK", "STATE", ">ATTEMPTS", ">PEAK", ">RESERVED", ">TIME", "NODE", ""],
            in_groups(tasks).into_iter().flat_map(task_rows),
        );
        line("");
    }
    for task in tasks.iter().filter(|task| task.state == TaskState::Failed && task.members.is_none()) {
        failure(run, task);
    }
    for notice in &run.notices {
        line(format_args!("Note: {}", harmless(notice)));
    }
    line(headline(run));
    if run.open == Some(true) {
        line(format_args!("It takes more jobs until it is closed: highwater jobs close {}", run.id.short()));
    }
    if let Some(left) = time_left(run) {
        line(format_args!("There is {left}."));
    }
}

/// Orders the tasks so that each group is replaced by its members.
fn in_groups(tasks: &[Task]) -> Vec<&Task> {
    let is_listed = |name: &String| tasks.iter().any(|task| task.name == *name);
    let mut stack: Vec<_> =
        tasks.iter().rev().filter(|task| !task.group.as_ref().is_some_and(is_listed)).collect();
    let mut ordered = Vec::new();
    while let Some(task) = stack.pop() {
        if task.members.is_none_or(|count| count == 0) {
            ordered.push(task);
        }
        stack.extend(tasks.iter().rev().filter(|member| member.group.as_ref() == Some(&task.name)));
    }
    ordered
}

/// Returns the task's row, and a row for each step of a `pipe`.
fn task_rows(task: &Task) -> Vec<[String; 8]> {
    let mut rows = vec![task_row(task)];
    let Some(attempt) = task.attempts.last() else { return rows };
    for (step, number) in attempt.steps.iter().zip(1..) {
        rows.push([
            format!("  step {number}"),
            step.outcome.map(|outcome| outcome.to_string()).unwrap_or_default(),
            String::new(),
            or_dash(step.peak_bytes),
            step.reserved_bytes.to_string(),
            String::new(),
            String::new(),
            String::new(),
        ]);
    }
    rows
}

fn task_row(task: &Task) -> [String; 8] {
    let last = task.attempts.last();
    let reason = task.reason.clone().filter(|_| task.state != TaskState::Failed);
    let spilled = last.and_then(|attempt| attempt.spark?.spilled_bytes).filter(|size| size.0 > 0);
    let cpus = last.and_then(|attempt| learned_cpus(attempt.cpus, attempt.cpus_basis));
    let reason = reason.or(spilled.map(|size| format!("spilled {size}"))).or_else(|| task.delays_in_words());
    [
        task.name.clone(),
        task.state.to_string(),
        task.attempts.len().to_string(),
        or_dash(last.and_then(|attempt| attempt.peak_bytes)),
        or_dash(last.map(|attempt| attempt.reserved_bytes)),
        or_dash(last.map(|attempt| elapsed(attempt.started_at, attempt.ended_at))),
        or_dash(last.map(|attempt| &attempt.node)),
        reason.or(task.runs_because.clone()).or(cpus).unwrap_or_default(),
    ]
}

pub(super) fn failure(run: &Run, task: &Task) {
    line(format_args!("{} failed: {}", task.name, harmless(task.reason.as_deref().unwrap_or_default())));
    if let Some(tail) = task.attempts.last().and_then(|attempt| attempt.log_tail.as_deref()) {
        let lines: Vec<&str> = tail.lines().collect();
        for text in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            // A progress bar redraws its line after a carriage return, so only the last version is shown.
            line(format_args!("  | {}", harmless(text.rsplit('\r').next().unwrap_or_default())));
        }
        line(format_args!("  All of it: highwater logs {} {}", run.id.short(), shell_word(&task.name)));
    }
    line("");
}

pub fn time_left(run: &Run) -> Option<String> {
    let FinishEstimate { expected_at, likely_by } = run.finish_estimate?;
    Some(format!("about {} left, and likely under {}", from_now(expected_at), from_now(likely_by)))
}

pub fn headline(run: &Run) -> String {
    let time = run.started_at.map(|start| elapsed(start, run.ended_at));
    let state = match (run.state, time) {
        (RunState::Running, Some(time)) => format!(
            "has been running for {time}, and uses {} of {} guaranteed",
            run.used_bytes, run.reserved_bytes
        ),
        (RunState::Succeeded, Some(time)) => format!("succeeded in {time}"),
        (RunState::Failed, Some(time)) => format!("failed after {time}"),
        (RunState::Queued, _) if run.open == Some(true) && run.counts.total == 0 => "is open".into(),
        (RunState::Queued, _) => "is queued".into(),
        (RunState::Cancelled, _) => "was cancelled".into(),
        (state, _) => state.to_string(),
    };
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("Run {} ({}) {state}{reason}. {}.", run.id.short(), run.name, counts(run.counts, run.paused))
}

/// Returns the words that follow a count of running tasks, such as ` (2 paused)`.
pub fn paused_aside(paused: u64) -> String {
    if paused == 0 { String::new() } else { format!(" ({paused} paused)") }
}

fn counts(counts: Counts, paused: u64) -> String {
    let Counts { total, waiting, queued, running, succeeded, failed, cancelled, skipped } = counts;
    let running_in_words = format!("running{}", paused_aside(paused));
    let states = [
        (succeeded, "succeeded"),
        (failed, "failed"),
        (skipped, "skipped"),
        (cancelled, "cancelled"),
        (running, &running_in_words),
        (queued, "queued"),
        (waiting, "waiting"),
    ];
    let parts: Vec<String> = states
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, state)| format!("{count} {state}"))
        .collect();
    if parts.is_empty() {
        return counted(total, "task");
    }
    format!("{}: {}", counted(total, "task"), parts.join(", "))
}
