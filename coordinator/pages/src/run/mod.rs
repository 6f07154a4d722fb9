//! One run: its page, and its report, which has the same drawings.

mod advice;
mod dag;
mod facts;
mod fold;
mod gantt;
mod memory;
mod tasks;

use highwater_common::api::{RunState, Task};
use highwater_common::wording::{counted, rough_percent, with_commas};
use maud::{Markup, html};

pub use self::facts::RunData;
use self::memory::Usage;
pub use self::tasks::{TaskFilter, TaskList};
use crate::frame::{self, Page, Viewer};
use crate::links;
use crate::words::{self, badge, tile};

/// Whether there are other pages to link to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium {
    Site,
    File,
}

/// `failures` has the first few tasks that failed.
pub fn page(viewer: Viewer, facts: &RunData, failures: &[Task], listing: &TaskList) -> String {
    let (run, address) = (facts.run, links::run(facts.run.id));
    let may_retry = run.state.has_ended() && (run.state != RunState::Succeeded || run.counts.failed > 0);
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
    let main = body(facts, failures, listing, &actions, Medium::Site);
    Page { title: &run.name, section: links::RUNS, is_live: !run.state.has_ended() }.around(viewer, &main)
}

pub fn report(facts: &RunData, failures: &[Task], listing: &TaskList) -> String {
    let main = body(facts, failures, listing, &html! {}, Medium::File);
    frame::standalone(&facts.run.name, &format!("Report of {}", words::utc(facts.now)), &main)
}

fn body(facts: &RunData, failures: &[Task], listing: &TaskList, actions: &Markup, medium: Medium) -> Markup {
    let (run, path, usage) = (facts.run, facts.critical_path(), Usage::of(facts));
    let advice = advice::of(facts, &path);
    html! {
        div.heading {
            h1 { (run.name) }
            span #state role="status" { (badge(run.state)) }
            div.actions { (actions) }
        }
        p.facts {
            code { (run.id.short()) } span { "by " (run.owner) } span { "policy " (run.policy) }
            @if let Some(bound) = run.bounds.memory_bytes { span { "within " (bound) } }
            span { "submitted " (words::utc(run.submitted_at)) }
        }
        div #notices {
            @if let Some(reason) = &run.reason { p.callout.bad[run.state == RunState::Failed] { (reason) } }
            @for notice in &run.notices { p.callout { (notice) } }
        }
        (tiles(facts, &usage))
        @if !failures.is_empty() { (failed(facts, failures, medium)) }
        @if !advice.is_empty() {
            section.card #advice { h2 { "Advice" } ul.advice { @for line in &advice { li { (words::with_code(line)) } } } }
        }
        section.card #graph { h2 { "Graph" } (dag::draw(facts, &path, medium)) }
        section.card #timeline { h2 { "Timeline" } (gantt::draw(facts, &path, medium)) }
        section.card #memory { h2 { "Memory" } (usage.draw()) }
        section.card #tasks { h2 { "Tasks" } (tasks::draw(facts, listing, medium)) }
    }
}

fn tiles(facts: &RunData, usage: &Usage) -> Markup {
    let (run, now) = (facts.run, facts.now);
    let elapsed = words::span(run.ended_at.unwrap_or(now) - run.started_at.unwrap_or(now));
    let queued = words::span(run.started_at.or(run.ended_at).unwrap_or(now) - run.submitted_at);
    html! {
        dl.tiles {
            div.tile {
                dt { "Tasks ended" }
                dd.value #ended { (with_commas(run.counts.ended())) small { " of " (with_commas(run.counts.total)) } }
                dd { (words::progress(&run.counts)) }
            }
            @match run.finish_estimate {
                _ if run.state.has_ended() => (tile("Took", elapsed, format_args!("after {queued} in the queue"))),
                Some(end) => (tile("Time left", words::span(end.expected_at - now),
                    format_args!("likely under {} · {elapsed} so far", words::span(end.likely_by - now)))),
                None => (tile("Time so far", elapsed, "too little is known for an estimate")),
            }
            @if run.state.has_ended() {
                (tile("Most memory used", usage.most_used, format_args!("at most {} reserved", usage.most_reserved)))
            } @else {
                (tile("Memory used", run.used_bytes, format_args!("of {} reserved", run.reserved_bytes)))
            }
            (tile("Reservations used", words::or_dash((usage.reserved > 0.0).then(|| rough_percent(usage.used / usage.reserved))),
                format_args!("of {}", words::memory_time(usage.reserved))))
        }
    }
}

fn failed(facts: &RunData, failures: &[Task], medium: Medium) -> Markup {
    let further = facts.run.counts.failed.saturating_sub(failures.len() as u64);
    html! {
        section.card #failures {
            h2 { "Failed tasks" }
            @for task in failures {
                article.failure {
                    h3 { (tasks::name(facts, task, medium)) " " span.muted { (task.reason.as_deref().unwrap_or_default()) } }
                    @if let Some(tail) = task.attempts.last().and_then(|it| it.log_tail.as_ref()).filter(|it| !it.is_empty()) {
                        pre.log tabindex="0" { (tail) }
                    }
                }
            }
            @if further > 0 { p.muted { (counted(with_commas(further), "further task")) " failed." } }
        }
    }
}
