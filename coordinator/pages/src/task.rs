//! The page of one task: why it waits or is paused, its attempts, and the memory and the log of one attempt.

use highwater_common::api::{Attempt, PauseExplanation, Run, Task, TaskExplanation, Window};
use highwater_common::curve::{Curve, Point};
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::{counted, with_commas};
use maud::{Markup, html};

use crate::chart::{Axis, Plot, step_line};
use crate::layout::{Page, Viewer, empty, table};
use crate::links;
use crate::widgets::{self, badge, or_dash, relative, tile};

pub struct TaskData {
    pub run: Run,
    pub task: Task,
    pub explanation: TaskExplanation,
    /// The number of the attempt to show, counted from 1. It is 0 if the task has had no attempt.
    pub shown: usize,
    pub curve: Curve,
    /// When that attempt was paused.
    pub pauses: Vec<Window>,
}

pub fn page(viewer: Viewer, data: &TaskData) -> String {
    let (TaskData { run, task, explanation, shown, curve, pauses }, now) = (data, viewer.now);
    let attempt = shown.checked_sub(1).and_then(|position| task.attempts.get(position));
    let log = links::log(run.id, &task.name, *shown);
    let main = html! {
        nav.crumbs aria-label="Where this is" {
            a href=(links::run(run.id)) { (run.name) }
            @if let Some(group) = &task.group { a href=(links::group(run.id, group)) { (group) } }
        }
        div.heading { h1 { (task.name) } span #state role="status" { (widgets::task_badge(task)) } }
        p.facts {
            span { "kind " a href=(links::kind(&task.kind)) { (task.kind) } }
            @if let Some(members) = task.members { a href=(links::group(run.id, &task.name)) { (counted(with_commas(members), "member")) } }
        }
        div #why {
            @if let Some(reason) = &explanation.reason {
                p.callout.bad[widgets::state_style(&task.state.to_string()).0 == "bad"].warn[explanation.pause.is_some()] { (task.name) " " (widgets::with_code(reason)) }
            }
            @if !explanation.waits_for.is_empty() {
                p.chips { @for parent in explanation.waits_for.iter().take(12) { a href=(links::task(run.id, parent)) { (parent) } } }
            }
        }
        (tiles(data, attempt, now))
        div #pause { @if let Some(pause) = &explanation.pause { (holders(pause, now)) } }
        section.card #memory {
            h2 { "Memory" @if task.attempts.len() > 1 { " of attempt " (shown) } }
            @match attempt {
                None => (empty("It has not started", &html! { "Its memory and its log show here once it does." })),
                Some(attempt) => (memory(attempt, curve, pauses, now)),
            }
        }
        @if attempt.is_some() {
            section.card #output {
                div.heading { h2 { "Log" } div.actions { a.button href=(log) { "As plain text" } } }
                pre.log.tall id=(format!("log-{shown}")) data-log=(format!("{log}&follow=true")) tabindex="0" role="log" aria-label="Log" {}
            }
            section.card #attempts { h2 { "Attempts" } (attempts(data, now)) }
        }
    };
    Page { title: &task.name, section: links::RUNS, is_live: !task.state.has_ended() }.render(viewer, &main)
}

fn tiles(
    TaskData { task, explanation, curve, .. }: &TaskData,
    attempt: Option<&Attempt>,
    now: Time,
) -> Markup {
    let expected = explanation.expected_duration_s.map(widgets::seconds);
    let of_attempt = attempt.filter(|attempt| attempt.outcome.is_none() || task.state.has_ended());
    let cpus =
        of_attempt.map_or(explanation.cpus.zip(explanation.cpus_basis), |it| it.cpus.zip(it.cpus_basis));
    let paused = |attempt: &Attempt| match attempt.pauses {
        0 => String::new(),
        _ => format!(" · {} paused", widgets::seconds(attempt.paused_s)),
    };
    html! {
        dl.tiles {
            @match of_attempt {
                Some(attempt) => {
                    (tile("Time", widgets::duration(attempt.ended_at.unwrap_or(now) - attempt.started_at),
                        expected.map_or("with none expected".into(), |time| format!("{time} expected")) + &paused(attempt)))
                    @if attempt.outcome.is_some() { (tile("Peak", or_dash(attempt.peak_bytes), format_args!("on {}, under {}", attempt.node, attempt.enforcement))) } @else {
                        (tile("Using", or_dash(curve.points().last().map(|point| point.used)), format_args!("on {}, under {}", attempt.node, attempt.enforcement)))
                    }
                    (tile("Reserved", attempt.reserved_bytes, attempt.basis.to_string().replace('`', "")))
                }
                None => {
                    (tile("Should start", or_dash(explanation.starts_at.filter(|_| !task.state.has_ended()).map(|at| format!("in {}", widgets::duration(at - now)))),
                        explanation.node.as_ref().map_or(String::new(), |node| format!("on {node}"))))
                    (tile("Should take", or_dash(expected), ""))
                    (tile("Would reserve", or_dash(explanation.memory_bytes),
                        explanation.basis.map_or(String::new(), |basis| basis.to_string().replace('`', ""))))
                }
            }
            @if let Some((cpus, basis)) = cpus { (tile("Cpus", cpus, basis.to_string().replace('`', ""))) }
        }
    }
}

/// Shows who has the memory that a paused attempt waits for.
fn holders(pause: &PauseExplanation, now: Time) -> Markup {
    let rows = html! {
        @for holder in &pause.holders {
            tr {
                td.wrap { a href=(links::task(holder.run, &holder.task)) { (holder.task) } }
                td { (badge(if holder.is_paused { "paused" } else { "running" })) }
                td { (holder.owner) }
                td.num { (holder.used_bytes) }
                td.num { (holder.reserved_bytes) }
                td.num { @match holder.expected_end { Some(end) => (relative(end, now)), None => "–" } }
            }
        }
    };
    let unlisted = pause.holder_count.saturating_sub(pause.holders.len() as u64);
    html! {
        section.card {
            h2 { "Who has the memory" }
            @if !pause.holders.is_empty() {
                (table("Other attempts on its node", &["Task", "State", "Owner", ">Used", ">Guaranteed", ">Should end"], &rows))
            }
            p.muted {
                @if unlisted > 0 { (counted(with_commas(unlisted), "smaller attempt")) " not shown. " }
                "It was paused " (relative(pause.since, now)) ". "
                (pause.outlook().join(" "))
                @if let Some(first) = &pause.first_to_end { " The first to end should be " (first.task) "." }
            }
        }
    }
}

fn memory(attempt: &Attempt, curve: &Curve, pauses: &[Window], now: Time) -> Markup {
    let (points, step) = (curve.points(), curve.step().as_secs_f64());
    if points.is_empty() {
        let hint = if attempt.outcome.is_some() {
            "It ended before its node first reported on it."
        } else {
            "Its node has yet to report on it."
        };
        return empty("There is no curve", &html! { (hint) });
    }
    let length = (attempt.ended_at.unwrap_or(now) - attempt.started_at).as_secs_f64();
    let most = |figure: fn(&Point) -> Bytes| points.iter().map(figure).max().unwrap_or_default();
    let line = |figure: fn(&Point) -> Bytes| {
        step_line(
            points.iter().zip(0..).map(|(point, at)| (f64::from(at) * step, figure(point).as_f64())),
            length,
        )
    };
    let highest = most(|point| point.used.max(point.reserved)).max(attempt.peak_bytes.unwrap_or_default());
    let cap = most(|point| point.cap);
    // With a loan, the cap can be most of the node's memory. An axis that reached so far would flatten the other
    // lines.
    let is_cap_near = cap <= highest.times(3.0);
    let mut plot = Plot::new(
        Axis::seconds(length),
        Axis::bytes(if is_cap_near { highest.max(cap) } else { highest.times(1.2) }.as_f64()),
    );
    let after_start = |time: Time| (time - attempt.started_at).as_secs_f64();
    let periods: Vec<_> =
        pauses.iter().map(|pause| (after_start(pause.start), after_start(pause.end))).collect();
    plot.periods("paused", "Paused", &periods);
    plot.area("reserved", "Reserved", &line(|point| point.reserved));
    plot.area("used", "Used", &line(|point| point.used));
    if most(|point| point.heap) > Bytes::ZERO {
        plot.line("heap", "In the JVM's heap", &line(|point| point.heap));
    }
    let cap_name = if is_cap_near { "Cap".into() } else { format!("Cap, up to {cap} with loans") };
    plot.line("cap", &cap_name, &line(|point| point.cap));
    html! {
        (plot.draw(&format!("Memory over time: at most {} used, and {} reserved", most(|point| point.used), most(|point| point.reserved)), "Time from its start"))
        @if let Some(jvm) = attempt.jvm {
            p.muted { "Its heap could be " (jvm.heap_max_bytes) ", held " (jvm.heap_peak_bytes) " at most, and had about "
                (jvm.live_bytes) " live. Collections paused it for " (widgets::seconds(jvm.gc_time_s)) "." }
        }
    }
}

fn state_of(attempt: &Attempt) -> String {
    match (attempt.outcome, attempt.pause) {
        (Some(outcome), _) => outcome.to_string(),
        (None, Some(_)) => "paused".into(),
        (None, None) => "running".into(),
    }
}

fn attempts(TaskData { run, task, shown, .. }: &TaskData, now: Time) -> Markup {
    let rows = html! {
        @for (attempt, number) in task.attempts.iter().zip(1_usize..) {
            tr {
                td {
                    a href=(format!("{}&attempt={number}", links::task(run.id, &task.name))) aria-current=[(number == *shown).then_some("true")] { "Attempt " (number) }
                }
                td { (badge(state_of(attempt))) }
                td { (attempt.node) }
                td.num { (relative(attempt.started_at, now)) }
                td.num { (widgets::duration(attempt.ended_at.unwrap_or(now) - attempt.started_at)) }
                td.num { (or_dash((attempt.pauses > 0).then(|| widgets::seconds(attempt.paused_s)))) }
                td.num { (or_dash(attempt.cpu_time_s.map(widgets::seconds))) }
                td.num { (or_dash(attempt.peak_bytes)) }
                td.num { (attempt.reserved_bytes) }
                td.wrap.muted { (attempt.reason.as_deref().unwrap_or_default()) }
            }
        }
    };
    table(
        "Attempts",
        &[
            "Attempt",
            "Outcome",
            "Node",
            ">Started",
            ">Time",
            ">Paused",
            ">CPU time",
            ">Peak",
            ">Reserved",
            "Note",
        ],
        &rows,
    )
}
