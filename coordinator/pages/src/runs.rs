//! The page that lists runs, and the table of runs that the cluster page also shows.

use highwater_common::api::{Run, RunPage};
use highwater_common::units::Time;
use highwater_common::wording::with_commas;
use maud::{Markup, html};

use crate::layout::{Page, Viewer, empty, table};
use crate::links;
use crate::widgets::{self, badge, or_dash, relative};

pub(crate) fn list(runs: &[Run], now: Time) -> Markup {
    let rows = html! {
        @for run in runs {
            tr {
                td { a href=(links::run(run.id)) { (widgets::shortened(&run.name, 48)) } " " code.muted { (run.id.short()) } }
                td { (badge(run.state)) }
                td { div.progress { (widgets::progress(&run.counts)) span { (with_commas(run.counts.ended())) " / " (with_commas(run.counts.total)) } } }
                td { (run.owner) }
                td.num { (relative(run.submitted_at, now)) }
                td.num { (or_dash(run.started_at.map(|start| widgets::duration(run.ended_at.unwrap_or(now) - start)))) }
                td.num {
                    @match run.ended_at.or(run.finish_estimate.map(|estimate| estimate.expected_at)) {
                        Some(end) => (relative(end, now)),
                        None => "–",
                    }
                }
            }
        }
    };
    table("Runs", &["Run", "State", "Tasks ended", "Owner", ">Submitted", ">Time", ">End"], &rows)
}

pub fn page(viewer: Viewer, RunPage { runs, next }: &RunPage) -> String {
    let main = html! {
        div.heading { h1 { "Runs" } div.actions { a.button.primary href=(links::SUBMIT) { "Submit a workflow" } } }
        section.card {
            @if runs.is_empty() {
                (empty("No runs yet", &html! { "Paste a workflow under Submit, or start one with " code { "highwater run FILE" } "." }))
            } @else {
                (list(runs, viewer.now))
            }
            @if let Some(next) = next { p.pager { a.button href=(format!("?after={}", links::escaped(next))) { "Older runs" } } }
        }
    };
    Page { title: "Runs", section: links::RUNS, is_live: true }.render(viewer, &main)
}
