//! For an open run: what its jobs requested, beside what they reserved and used.

use highwater_common::api::RuleUsage;
use highwater_common::jobs::usage;
use highwater_common::wording::{memory_time, with_commas};
use maud::{Markup, html};

use super::data::RunData;
use crate::layout::table;
use crate::widgets::or_dash;

const MOST_RULES: usize = 200;
const HEADINGS: [&str; 8] =
    ["Rule", ">Jobs", ">Restarts", ">Largest request", ">Largest peak", ">Requested", ">Reserved", ">Used"];

fn row(RuleUsage { rule, figures }: &RuleUsage) -> Markup {
    html! {
        tr {
            td.wrap { (rule) }
            td.num { (with_commas(figures.jobs)) }
            td.num { (with_commas(figures.restarts)) }
            td.num { (or_dash(figures.largest_request_bytes)) }
            td.num { (or_dash(figures.largest_peak_bytes)) }
            td.num { (or_dash((figures.jobs_with_request > 0).then(|| memory_time(figures.requested_byte_s)))) }
            td.num { (memory_time(figures.reserved_byte_s)) }
            td.num { (memory_time(figures.used_byte_s)) }
        }
    }
}

pub fn draw(data: &RunData) -> Markup {
    let usage = usage(data.workflow, data.spans);
    // The text's indented lines are about single rules, which the table has.
    let summary: Vec<&str> = usage.text.lines().filter(|line| !line.starts_with(' ')).collect();
    let rows = html! { @for rule in usage.rules.iter().take(MOST_RULES) { (row(rule)) } };
    html! {
        p { (summary.join(" ")) }
        @if !usage.rules.is_empty() { (table("Rules", &HEADINGS, &rows)) }
        @if usage.rules.len() > MOST_RULES {
            p.muted { "These are the largest " (MOST_RULES) " of " (with_commas(usage.rules.len() as u64)) " rules." }
        }
    }
}
