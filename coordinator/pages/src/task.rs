//! One task: why it waits, its attempts, and the memory and the log of one of them.

use highwater_common::api::{Attempt, Run, Task, TaskExplanation};
use highwater_common::curve::{Curve, Point};
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::{counted, with_commas};
use maud::{Markup, html};

use crate::chart::{Axis, Plot, stairs};
use crate::frame::{Page, Viewer, empty, table};
use crate::links;
use crate::words::{self, badge, or_dash, relative, tile};

pub struct TaskData {
    pub run: Run,
    pub task: Task,
    pub explanation: TaskExplanation,
    /// The attempt to show, counted from 1. It is 0 where there is none.
    pub shown: usize,
    pub curve: Curve,
}

pub fn page(viewer: Viewer, facts: &TaskData) -> String {
    let (TaskData { run, task, explanation, shown, curve }, now) = (facts, viewer.now);
    let attempt = shown.checked_sub(1).and_then(|position| task.attempts.get(position));
    let log = links::log(run.id, &task.name, *shown);
    let main = html! {
        nav.crumbs aria-label="Where this is" {
            a href=(links::run(run.id)) { (run.name) }
            @if let Some(group) = &task.group { a href=(links::group(run.id, group)) { (group) } }
        }
        div.heading { h1 { (task.name) } span #state role="status" { (badge(task.state)) } }
        p.facts {
            span { "kind " a href=(links::kind(&task.kind)) { (task.kind) } }
            @if let Some(members) = task.members { a href=(links::group(run.id, &task.name)) { (counted(with_commas(members), "member")) } }
        }
        div #why {
            @if let Some(reason) = &explanation.reason {
                p.callout.bad[words::look(&task.state.to_string()).0 == "bad"] { (task.name) " " (words::with_code(reason)) }
            }
            @if !explanation.waits_for.is_empty() {
                p.chips { @for parent in explanation.waits_for.iter().take(12) { a href=(links::task(run.id, parent)) { (parent) } } }
            }
        }
        (tiles(facts, attempt, now))
        section.card #memory {
            h2 { "Memory" @if task.attempts.len() > 1 { " of attempt " (shown) } }
            @match attempt {
                None => (empty("It has not started", &html! { "Its memory and its log show here once it does." })),
                Some(attempt) => (memory(attempt, curve, now)),
            }
        }
        @if attempt.is_some() {
            section.card #output {
                div.heading { h2 { "Log" } div.actions { a.button href=(log) { "As plain text" } } }
                pre.log.tall id=(format!("log-{shown}")) data-log=(format!("{log}&follow=true")) tabindex="0" role="log" aria-label="Log" {}
            }
            section.card #attempts { h2 { "Attempts" } (attempts(facts, now)) }
        }
    };
    Page { title: &task.name, section: links::RUNS, is_live: !task.state.has_ended() }.around(viewer, &main)
}

fn tiles(
    TaskData { task, explanation, curve, .. }: &TaskData,
    attempt: Option<&Attempt>,
    now: Time,
) -> Markup {
    let expected = explanation.expected_duration_s.map(words::seconds);
    html! {
        dl.tiles {
            @match attempt.filter(|it| it.outcome.is_none() || task.state.has_ended()) {
                Some(it) => {
                    (tile("Time", words::span(it.ended_at.unwrap_or(now) - it.started_at),
                        expected.map_or("with none expected".into(), |it| format!("{it} expected"))))
                    @if it.outcome.is_some() { (tile("Peak", or_dash(it.peak_bytes), format_args!("on {}, under {}", it.node, it.enforcement))) } @else {
                        (tile("Using", or_dash(curve.points().last().map(|point| point.used)), format_args!("on {}, under {}", it.node, it.enforcement)))
                    }
                    (tile("Reserved", it.reserved_bytes, it.basis.to_string().replace('`', "")))
                }
                None => {
                    (tile("Should start", or_dash(explanation.starts_at.filter(|_| !task.state.has_ended()).map(|at| format!("in {}", words::span(at - now)))),
                        explanation.node.as_ref().map_or(String::new(), |node| format!("on {node}"))))
                    (tile("Should take", or_dash(expected), ""))
                    (tile("Would reserve", or_dash(explanation.memory_bytes),
                        explanation.basis.map_or(String::new(), |it| it.to_string().replace('`', ""))))
                }
            }
        }
    }
}

fn memory(attempt: &Attempt, curve: &Curve, now: Time) -> Markup {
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
        stairs(
            points.iter().zip(0..).map(|(point, at)| (f64::from(at) * step, figure(point).as_f64())),
            length,
        )
    };
    let (own, cap) =
        (most(|it| it.used.max(it.reserved)).max(attempt.peak_bytes.unwrap_or_default()), most(|it| it.cap));
    // A loan can be most of the node, beside which the rest would be a flat line.
    let is_cap_near = cap <= own.times(3.0);
    let mut plot = Plot::new(
        Axis::seconds(length),
        Axis::bytes(if is_cap_near { own.max(cap) } else { own.times(1.2) }.as_f64()),
    );
    plot.area("reserved", "Reserved", &line(|it| it.reserved));
    plot.area("used", "Used", &line(|it| it.used));
    if most(|it| it.heap) > Bytes::ZERO {
        plot.line("heap", "In the JVM's heap", &line(|it| it.heap));
    }
    let cap_name = if is_cap_near { "Cap".into() } else { format!("Cap, up to {cap} with loans") };
    plot.line("cap", &cap_name, &line(|it| it.cap));
    html! {
        (plot.draw(&format!("Memory over time: at most {} used, and {} reserved", most(|it| it.used), most(|it| it.reserved)), "Time from its start"))
        @if let Some(jvm) = attempt.jvm {
            p.muted { "Its heap could be " (jvm.heap_max_bytes) ", held " (jvm.heap_peak_bytes) " at most, and had about "
                (jvm.live_bytes) " live. Collections paused it for " (words::seconds(jvm.gc_time_s)) "." }
        }
    }
}

fn attempts(TaskData { run, task, shown, .. }: &TaskData, now: Time) -> Markup {
    let rows = html! {
        @for (it, number) in task.attempts.iter().zip(1_usize..) {
            tr {
                td {
                    a href=(format!("{}&attempt={number}", links::task(run.id, &task.name))) aria-current=[(number == *shown).then_some("true")] { "Attempt " (number) }
                }
                td { (badge(it.outcome.map_or("running".into(), |outcome| outcome.to_string()))) }
                td { (it.node) }
                td.num { (relative(it.started_at, now)) }
                td.num { (words::span(it.ended_at.unwrap_or(now) - it.started_at)) }
                td.num { (or_dash(it.cpu_time_s.map(words::seconds))) }
                td.num { (or_dash(it.peak_bytes)) }
                td.num { (it.reserved_bytes) }
                td.wrap.muted { (it.reason.as_deref().unwrap_or_default()) }
            }
        }
    };
    table(
        "Attempts",
        &["Attempt", "Outcome", "Node", ">Started", ">Time", ">CPU time", ">Peak", ">Reserved", "Note"],
        &rows,
    )
}
