//! The cluster page: the nodes, the queue and the bookings, either now or as predicted for a later time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Booking, Condition, Node, NodeState, Run};
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::wording::{counted, rough_percent, with_commas};
use highwater_common::workflow::Workflow;
use maud::{Markup, html};

use crate::chart::{Axis, Plot, legend_entry, step_line};
use crate::layout::{Page, Viewer, empty, table};
use crate::widgets::{self, badge, relative, tile};
use crate::{links, runs};

/// The most nodes that are shown. Nodes that need attention come first.
const MAX_NODES: usize = 300;
const NAMES_SHOWN: usize = 4;
const SHORTEST_HORIZON: Duration = Duration::from_secs(10);
const FORECAST_STEPS: u32 = 240;

pub struct ClusterData {
    pub nodes: Vec<Node>,
    pub runs: Vec<Run>,
    /// The number of live runs, including those that are not in `runs`.
    pub live_runs: usize,
    pub workflows: HashMap<RunId, Arc<Workflow>>,
    pub bookings: Vec<Booking>,
    /// The attempts that are running or planned.
    pub spans: Vec<AttemptSpan>,
}

fn is_running_at(span: &AttemptSpan, now: Time, at: Time) -> bool {
    if at == now {
        span.state == SpanState::Running
    } else {
        span.start <= at && span.end.is_none_or(|end| end > at)
    }
}

/// A node's load at the time shown.
struct Row<'a> {
    node: &'a Node,
    spans: Vec<&'a AttemptSpan>,
    reserved: Bytes,
    /// `None` for a future time, since use is not predicted.
    used: Option<Bytes>,
    booked: Bytes,
}

impl ClusterData {
    fn open_bookings(&self, at: Time) -> impl Iterator<Item = &Booking> {
        self.bookings.iter().filter(move |booking| (booking.window.start..booking.window.end).contains(&at))
    }

    fn unstarted_tasks(&self) -> u64 {
        self.runs.iter().map(|run| run.counts.queued + run.counts.waiting).sum()
    }

    fn rows<'a>(&'a self, now: Time, at: Time) -> Vec<Row<'a>> {
        let mut spans = HashMap::<&NodeName, Vec<&AttemptSpan>>::new();
        for span in self.spans.iter().filter(|span| is_running_at(span, now, at)) {
            spans.entry(&span.node).or_default().push(span);
        }
        let mut booked = HashMap::<&NodeName, Bytes>::new();
        for part in self.open_bookings(at).flat_map(|booking| &booking.parts) {
            *booked.entry(&part.node).or_default() += part.memory_bytes;
        }
        let mut rows = Vec::new();
        for node in &self.nodes {
            let spans = spans.remove(&node.name).unwrap_or_default();
            let (reserved, used) = if at == now {
                (node.reserved_bytes, Some(node.used_bytes))
            } else {
                (spans.iter().map(|span| span.reserved).sum::<Bytes>().min(node.memory_bytes), None)
            };
            let booked = booked.get(&node.name).copied().unwrap_or_default();
            rows.push(Row { node, spans, reserved, used, booked });
        }
        rows.sort_by_key(|row| (row.node.state == NodeState::Down, row.node.state_in_words() == "up"));
        rows
    }

    /// Returns how far ahead the last attempt or booking ends.
    fn horizon(&self, now: Time) -> Option<Duration> {
        let ends = self
            .spans
            .iter()
            .filter_map(|span| span.end)
            .chain(self.bookings.iter().map(|booking| booking.window.end));
        Some(Duration::from_secs((ends.max()? - now).as_secs() + 1).max(SHORTEST_HORIZON))
    }
}

pub fn page(viewer: Viewer, data: &ClusterData, ahead: Duration) -> String {
    let (now, horizon) = (viewer.now, data.horizon(viewer.now));
    let ahead = ahead.min(horizon.unwrap_or_default());
    let rows = data.rows(now, now + ahead);
    let up = || rows.iter().filter(|row| row.node.state != NodeState::Down);
    let capacity: Bytes = up().map(|row| row.node.memory_bytes).sum();
    let main = html! {
        div.heading {
            h1 { "Cluster" }
            @if !ahead.is_zero() { span.badge.live { "predicted for " (widgets::duration(ahead)) " from now" } }
        }
        (tiles(data, &up().collect::<Vec<_>>(), now, now + ahead))
        @if let Some(horizon) = horizon { (future(data, capacity, now, ahead, horizon)) }
        section.card #nodes {
            h2 { "Nodes" }
            @if rows.is_empty() {
                (empty("No node has joined yet", &html! { "Start one with " code { "highwater agent" } "." }))
            } @else {
                ul.nodes { @for row in rows.iter().take(MAX_NODES) { (node(data, row, now)) } }
                p.legend {
                    @for (class, name) in [("used", "Used"), ("reserved", "Reserved"), ("track", "Free"), ("off", "Booked or withheld")] {
                        (legend_entry(&html! { g.stack { rect.(class) width="24" height="12" rx="2" {} } }, name))
                    }
                    @if rows.len() > MAX_NODES { span.axis { (counted(with_commas((rows.len() - MAX_NODES) as u64), "further node")) " not shown" } }
                }
            }
        }
        section.card #queue {
            h2 { "Queue" @if !ahead.is_zero() { ", as it is now" } }
            @if data.runs.is_empty() {
                (empty("Nothing is running", &html! { a href=(links::SUBMIT) { "Submit a workflow" } ", or start one with " code { "highwater run" } "." }))
            } @else {
                (runs::list(&data.runs, now))
                @if data.live_runs > data.runs.len() {
                    p.muted { (counted(with_commas((data.live_runs - data.runs.len()) as u64), "later run")) " not shown." }
                }
            }
        }
        (bookings(&data.bookings, now))
    };
    Page { title: "Cluster", section: links::HOME, is_live: true }.render(viewer, &main)
}

fn tiles(data: &ClusterData, up: &[&Row], now: Time, at: Time) -> Markup {
    let total = |figure: fn(&Row) -> Bytes| up.iter().map(|row| figure(row)).sum::<Bytes>();
    let (capacity, reserved) = (total(|row| row.node.memory_bytes), total(|row| row.reserved));
    let used = total(|row| row.used.unwrap_or_default());
    let running = up.iter().map(|row| row.spans.len() as u64).sum();
    let cpus = up.iter().fold(Cpus::ZERO, |all, row| all + row.node.cpus);
    let unstarted = data.unstarted_tasks();
    let started = data
        .spans
        .iter()
        .filter(|span| at > now && span.state == SpanState::Planned && span.start <= at)
        .count();
    let paused = match up.iter().map(|row| row.node.paused).sum() {
        count @ 1.. if at == now => format!("{} of them paused, ", with_commas(count)),
        _ => String::new(),
    };
    let share = |part: Bytes, whole: Bytes| rough_percent(part.as_f64() / whole.as_f64().max(1.0));
    html! {
        dl.tiles {
            (tile("Nodes up", up.len(), format_args!("{capacity} and {cpus} cpus")))
            (tile("Reserved", reserved, format_args!("{}, with {} free", share(reserved, capacity), capacity - reserved)))
            @if at == now {
                (tile("Used", used, format_args!("{} of what is reserved", share(used, reserved))))
            } @else {
                (tile("Used", "–", "is not predicted"))
            }
            (tile("Tasks running", with_commas(running), format_args!("{paused}{} yet to start", with_commas(unstarted.saturating_sub(started as u64)))))
        }
    }
}

fn future(data: &ClusterData, capacity: Bytes, now: Time, ahead: Duration, horizon: Duration) -> Markup {
    let moments = || (0..FORECAST_STEPS).map(|step| horizon * step / FORECAST_STEPS);
    let over_time = |amount: &dyn Fn(Time) -> Bytes| {
        step_line(
            moments().map(|after| (after.as_secs_f64(), amount(now + after).min(capacity).as_f64())),
            horizon.as_secs_f64(),
        )
    };
    let mut plot = Plot::new(Axis::seconds(horizon.as_secs_f64()), Axis::bytes(capacity.as_f64()));
    let reserved =
        |at| data.spans.iter().filter(|span| is_running_at(span, now, at)).map(|span| span.reserved).sum();
    plot.area("reserved", "Reserved, as predicted", &over_time(&reserved));
    if !data.bookings.is_empty() {
        let booked = |at| {
            data.open_bookings(at).flat_map(|booking| &booking.parts).map(|part| part.memory_bytes).sum()
        };
        plot.line("heap", "Booked", &over_time(&booked));
    }
    plot.line("cap", "Capacity", &over_time(&|_| capacity));
    plot.time_marker(ahead.as_secs_f64());
    let unstarted = data.unstarted_tasks();
    let planned = data.spans.iter().filter(|span| span.state == SpanState::Planned).count() as u64;
    let shown = if ahead.is_zero() { "now".into() } else { format!("in {}", widgets::duration(ahead)) };
    html! {
        section.card #future {
            h2 { "What comes next" }
            (plot.draw("Memory that is predicted to be reserved", "Time from now"))
            form.ahead method="get" action=(links::HOME) {
                label for="ahead" { "Show" }
                input #ahead type="range" name="ahead" min="0" max=(horizon.as_secs()) value=(ahead.as_secs()) aria-valuetext=(shown);
                output for="ahead" { (shown) }
                noscript { button { "Go" } }
            }
            @if unstarted > planned {
                p.muted { "Without " (counted(with_commas(unstarted - planned), "task")) " whose start cannot be predicted yet." }
            }
        }
    }
}

fn node(data: &ClusterData, Row { node, spans, reserved, used, booked }: &Row, now: Time) -> Markup {
    let (used_of_reserved, free) = (used.unwrap_or_default().min(*reserved), node.memory_bytes - *reserved);
    let booked_free = (*booked - *reserved).min(free);
    let parts = [
        ("used", used_of_reserved),
        ("reserved", *reserved - used_of_reserved),
        ("track", free - booked_free),
        ("off", booked_free + node.withheld_bytes),
    ];
    let mut figures = Vec::new();
    if let Some(used) = used {
        figures.push(format!("{used} used"));
    }
    figures.extend([format!("{reserved} reserved"), format!("{free} free")]);
    for (size, what) in [(*booked, "booked"), (node.withheld_bytes, "withheld for other programs")] {
        if size > Bytes::ZERO {
            figures.push(format!("{size} {what}"));
        }
    }
    let figures = figures.join(" · ");
    // No pause is predicted for a later time.
    let is_paused = |span: &AttemptSpan| used.is_some() && span.pauses.present.is_some();
    let (paused, others): (Vec<&AttemptSpan>, Vec<_>) = spans.iter().partition(|span| is_paused(span));
    let named = (paused.into_iter().chain(others))
        .filter_map(|span| Some((span, data.workflows.get(&span.run)?.task(span.task).name())));
    let named: Vec<_> = named.take(NAMES_SHOWN).collect();
    let is_unhealthy = node.health.condition != Condition::Sound || node.health.risk >= 0.01;
    html! {
        li {
            div.name {
                strong { (node.name) } (badge(node.state_in_words()))
                small {
                    (node.enforcement) " · " (node.memory_bytes) " · "
                    @if used.is_some() { (node.reserved_cpus) "/" } (node.cpus) " cpus · risk " (rough_percent(node.health.risk))
                }
            }
            div.load {
                (widgets::stacked_bar(&parts.map(|(class, size)| (class, size.as_f64())), (node.memory_bytes + node.withheld_bytes).as_f64(), &figures))
                div.under {
                    small { (figures) }
                    span.chips {
                        @for (span, name) in &named {
                            a.warn[is_paused(span)] href=(links::task(span.run, name)) title=(name) {
                                (widgets::shortened(name, 24)) @if is_paused(span) { ", paused" }
                            }
                        }
                        @if spans.len() > named.len() { span { "+" (spans.len() - named.len()) } }
                    }
                }
                @if let Some(pauses) = node.pauses_in_words().filter(|_| used.is_some()) { small { (pauses) } }
                @if let Some(notice) = &node.notice { small { (notice) } }
                @if let Some(end) = node.ends_at { small { "Its allocation ends " (relative(end, now)) "." } }
                @if let Some(until) = node.health.until { small { "Its probation starts " (relative(until, now)) "." } }
                @for sign in node.health.evidence.iter().rev().take(if is_unhealthy { 2 } else { 0 }) {
                    small { (sign.detail) " (" (relative(sign.at, now)) ")" }
                }
            }
        }
    }
}

fn bookings(all: &[Booking], now: Time) -> Markup {
    let rows = html! {
        @for Booking { id, owner, window, parts } in all {
            tr {
                td { code { (id) } }
                td { (owner) }
                td { (relative(window.start, now)) }
                td.num { (widgets::duration(window.end - window.start)) }
                td.num { (parts.iter().map(|part| part.memory_bytes).sum::<Bytes>()) }
                td.num { (parts.iter().fold(Cpus::ZERO, |all, part| all + part.cpus)) }
                td { @match &parts[..] { [only] => (only.node), _ => (counted(with_commas(parts.len() as u64), "node")) } }
            }
        }
    };
    html! {
        section.card #bookings {
            h2 { "Bookings" }
            @if all.is_empty() {
                p.muted { "None. " code { "highwater book" } " holds memory and cpus for a time to come." }
            } @else {
                (table("Bookings", &["Booking", "Owner", "Opens", ">Lasts", ">Memory", ">Cpus", "On"], &rows))
            }
        }
    }
}
