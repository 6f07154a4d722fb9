//! The page of one run, and its report, which is the same content in a standalone file.

mod advice;
mod collapse;
mod dag;
mod data;
mod gantt;
mod medium;
mod memory;
mod requests;
mod tasks;

use highwater_common::api::{RunState, Task};
use highwater_common::wording::{counted, memory_time, rough_percent, with_commas};
use maud::{Markup, html};

pub use self::data::RunData;
use self::medium::Medium;
use self::memory::Usage;
pub use self::tasks::{TaskFilter, TaskList};
use crate::layout::{self, Page, Viewer};
use crate::links;
use crate::widgets::{self, badge, tile};

const MAX_PAUSED_SHOWN: usize = 3;

/// Renders the run's page. `failures` holds the first few tasks that failed.
pub fn page(viewer: Viewer, data: &RunData, failures: &[Task], task_list: &TaskList) -> String {
    let (run, address) = (data.run, links::run(data.run.id));
    let has_work_left = run.state != RunState::Succeeded || run.counts.failed > 0;
    let may_retry = run.state.has_ended() && has_work_left && run.open.is_none();
    let actions = html! {
        a.button href=(format!("{address}/report")) download { "Save a report" }
        @if viewer.may_change(&run.owner) && !run.state.has_ended() {
            form #cancel method="post" action=(format!("{address}/cancel")) data-confirm="Cancel this run, and end its tasks?" {
                button.danger { "Cancel" }
            }
        } @else if viewer.may_change(&run.owner) && may_retry {
            form #retry method="post" action=(format!("{address}/retry")) { button.primary { "Retry" } }
        }
    };
    let main = body(data, failures, task_list, &actions, Medium::Site);
    Page { title: &run.name, section: links::RUNS, is_live: !run.state.has_ended() }.render(viewer, &main)
}

pub fn report(data: &RunData, failures: &[Task], task_list: &TaskList) -> String {
    let main = body(data, failures, task_list, &html! {}, Medium::File);
    layout::standalone(&data.run.name, &format!("Report of {}", widgets::utc(data.now)), &main)
}

fn body(data: &RunData, failures: &[Task], task_list: &TaskList, actions: &Markup, medium: Medium) -> Markup {
    let (run, critical, usage) = (data.run, data.critical_path(), Usage::of(data));
    // The advice is about the keys of a workflow file, which jobs do not have.
    let advice = if run.open.is_some() { Vec::new() } else { advice::of(data, &critical) };
    html! {
        div.heading {
            h1 { (run.name) }
            span #state role="status" { (badge(run.state)) }
            div.actions { (actions) }
        }
        p.facts {
            code { (run.id.short()) } span { "by " (run.owner) } span { "policy " (run.policy) }
            @if let Some(bound) = run.bounds.memory_bytes { span { "within " (bound) } }
            @if run.open == Some(true) { span { "open for more jobs" } }
            span { "submitted " (widgets::utc(run.submitted_at)) }
        }
        div #notices {
            @if let Some(reason) = &run.reason { p.callout.bad[run.state == RunState::Failed] { (reason) } }
            @for notice in &run.notices { p.callout { (notice) } }
            (paused_tasks(data, medium))
        }
        (tiles(data, &usage))
        @if !failures.is_empty() { (failed(data, failures, medium)) }
        @if !advice.is_empty() {
            section.card #advice { h2 { "Advice" } ul.advice { @for line in &advice { li { (widgets::with_code(line)) } } } }
        }
        @if run.open.is_some() { section.card #requests { h2 { "Requests" } (requests::draw(data)) } }
        @if !data.workflow.tasks.is_empty() {
            section.card #graph { h2 { "Graph" } (dag::draw(data, &critical, medium)) }
        }
        section.card #timeline { h2 { "Timeline" } (gantt::draw(data, &critical, medium)) }
        section.card #memory { h2 { "Memory" } (usage.draw()) }
        section.card #tasks { h2 { "Tasks" } (tasks::draw(data, task_list, medium)) }
    }
}

fn paused_tasks(data: &RunData, medium: Medium) -> Markup {
    let paused: Vec<_> = data.spans.iter().filter_map(|span| Some((span, span.pauses.present?))).collect();
    html! {
        @for (span, pause) in paused.iter().take(MAX_PAUSED_SHOWN) {
            @let name = data.name(span.task);
            p.callout.warn {
                @if medium == Medium::Site { a href=(links::task(data.run.id, name)) { (name) } } @else { (name) }
                " " (pause.in_words(&span.node)) "."
            }
        }
        @if paused.len() > MAX_PAUSED_SHOWN { p.muted { (with_commas(paused.len() as u64)) " tasks are paused in all." } }
    }
}

fn tiles(data: &RunData, usage: &Usage) -> Markup {
    let (run, now) = (data.run, data.now);
    let elapsed = widgets::duration(run.ended_at.unwrap_or(now) - run.started_at.unwrap_or(now));
    let queued = widgets::duration(run.started_at.or(run.ended_at).unwrap_or(now) - run.submitted_at);
    html! {
        dl.tiles {
            div.tile {
                dt { "Tasks ended" }
                dd.value #ended { (with_commas(run.counts.ended())) small { " of " (with_commas(run.counts.total)) } }
                dd { (widgets::progress(&run.counts)) }
            }
            @match run.finish_estimate {
                _ if run.state.has_ended() => (tile("Took", elapsed, format_args!("after {queued} in the queue"))),
                Some(end) => (tile("Time left", widgets::duration(end.expected_at - now),
                    format_args!("likely under {} · {elapsed} so far", widgets::duration(end.likely_by - now)))),
                None if run.open.is_some() => (tile("Time so far", elapsed, "a run of jobs gets no estimate")),
                None => (tile("Time so far", elapsed, "too little is known for an estimate")),
            }
            @if run.state.has_ended() {
                (tile("Most memory used", usage.most_used, format_args!("at most {} reserved", usage.most_reserved)))
            } @else {
                (tile("Memory used", run.used_bytes, format_args!("of {} reserved", run.reserved_bytes)))
            }
            (tile("Reservations used", widgets::or_dash((usage.reserved > 0.0).then(|| rough_percent(usage.used / usage.reserved))),
                format_args!("of {}", memory_time(usage.reserved))))
        }
    }
}

fn failed(data: &RunData, failures: &[Task], medium: Medium) -> Markup {
    let further = data.run.counts.failed.saturating_sub(failures.len() as u64);
    html! {
        section.card #failures {
            h2 { "Failed tasks" }
            @for task in failures {
                article.failure {
                    h3 { (tasks::name(data, task, medium)) " " span.muted { (task.reason.as_deref().unwrap_or_default()) } }
                    @if let Some(tail) = task.attempts.last().and_then(|attempt| attempt.log_tail.as_ref()).filter(|tail| !tail.is_empty()) {
                        pre.log tabindex="0" { (tail) }
                    }
                }
            }
            @if further > 0 { p.muted { (counted(with_commas(further), "further task")) " failed." } }
        }
    }
}
