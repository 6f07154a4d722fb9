//! Draws a run's attempts as a Gantt chart, with a row for each node.

use std::collections::{BTreeMap, HashSet};

use highwater_common::attempt::Outcome;
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::Time;
use highwater_common::wording::paused_in_words;
use indexmap::IndexSet;
use maud::{Markup, html};

use super::data::RunData;
use super::medium::Medium;
use crate::chart::{Axis, legend_entry, svg_percent};
use crate::layout::empty;
use crate::links;
use crate::widgets::{self, state_style};

/// With more bars or lanes than this, each row shows a density plot of its attempts instead. Only attempts that
/// failed or are on the critical path then keep their bars.
const MAX_BARS: usize = 1500;
const MAX_LANES: usize = 120;
/// With more nodes than this, several share a row.
const MAX_ROWS: usize = 32;
const MAX_NOTABLE_BARS: usize = 300;
const COLUMNS: u32 = 200;
const DENSITY_HEIGHT: usize = 34;

struct Row<'a> {
    label: String,
    spans: Vec<&'a AttemptSpan>,
    /// The lane of each attempt within the row, so that no bars overlap. It is empty if the row is too crowded for
    /// bars.
    lanes: Vec<usize>,
}

struct Chart<'a> {
    data: &'a RunData<'a>,
    critical: &'a HashSet<TaskId>,
    medium: Medium,
    origin: Time,
    axis: Axis,
}

fn state_name(state: SpanState) -> String {
    match state {
        SpanState::Ended(outcome) => outcome.to_string(),
        SpanState::Running => "running".into(),
        SpanState::Planned => "planned".into(),
    }
}

/// Gives each attempt the first lane that is free at its start. Returns `None` if that takes too many lanes.
fn lanes(data: &RunData, by_start: &[&AttemptSpan]) -> Option<Vec<usize>> {
    let mut free_from: Vec<Time> = Vec::new();
    let mut lanes = Vec::new();
    for span in by_start {
        let lane = free_from.iter().position(|free| *free <= span.start).unwrap_or(free_from.len());
        if lane >= MAX_LANES {
            return None;
        }
        if lane == free_from.len() {
            free_from.push(Time::EPOCH);
        }
        free_from[lane] = data.end_of(span);
        lanes.push(lane);
    }
    Some(lanes)
}

fn rows<'a>(data: &RunData<'a>) -> Vec<Row<'a>> {
    let mut by_node = BTreeMap::<&NodeName, Vec<&AttemptSpan>>::new();
    for span in data.spans {
        by_node.entry(&span.node).or_default().push(span);
    }
    let by_node: Vec<_> = by_node.into_iter().collect();
    let row = |nodes: &[(&NodeName, Vec<&'a AttemptSpan>)]| {
        let mut spans: Vec<&AttemptSpan> = nodes.iter().flat_map(|(_, spans)| spans).copied().collect();
        spans.sort_by_key(|span| span.start);
        let label = if nodes.len() == 1 {
            nodes[0].0.to_string()
        } else {
            format!("{} +{}", nodes[0].0, nodes.len() - 1)
        };
        let lanes =
            if data.spans.len() <= MAX_BARS { lanes(data, &spans).unwrap_or_default() } else { Vec::new() };
        Row { label, spans, lanes }
    };
    by_node.chunks(by_node.len().div_ceil(MAX_ROWS).max(1)).map(row).collect()
}

impl Row<'_> {
    fn lane_count(&self) -> usize {
        self.lanes.iter().max().map_or(0, |last| last + 1)
    }
}

impl Chart<'_> {
    fn share(&self, time: Time) -> f64 {
        self.axis.share((time - self.origin).as_secs_f64())
    }

    fn bar(&self, span: &AttemptSpan, top: usize, height: usize) -> Markup {
        let (name, state, end) = (self.data.name(span.task), state_name(span.state), self.data.end_of(span));
        let (left, width) = (self.share(span.start), (self.share(end) - self.share(span.start)).max(0.002));
        let (class, sign) =
            if span.state == SpanState::Planned { ("planned", "") } else { state_style(&state) };
        let is_critical = self.critical.contains(&span.task);
        let shape = html! {
            svg.bar.(class).critical[is_critical] x=(svg_percent(left.min(0.998))) width=(svg_percent(width)) y=(top) height=(height) {
                title {
                    (name) ": " (state) ", " (widgets::duration(end - span.start)) ", " (span.reserved) " reserved"
                    @if let Some(used) = span.used { ", " (used) " used" }
                    @if let Some(time) = paused_in_words(span.pauses.total.as_secs_f64()) { ", paused for " (time) }
                    @if let Some(pause) = span.pauses.present { ", needs at least " (pause.wants_bytes) " more" }
                    @if is_critical { ", on the critical path" }
                }
                rect width="100%" height="100%" rx="3" {}
                @for pause in &span.pauses.periods {
                    @let (from, to) = (self.share(pause.start) - left, self.share(pause.end) - left);
                    // A strip along the bar's foot leaves its name readable.
                    rect.paused x=(svg_percent(from / width)) width=(svg_percent((to - from) / width)) y="75%" height="25%" {}
                }
                @if height >= 16 && width >= 0.04 {
                    text x="6" y="50%" { @if class != "good" { (sign) " " } (widgets::shortened(name, 60)) }
                }
            }
        };
        // The table of tasks has the same links, in an order that suits a keyboard.
        html! { @if self.medium == Medium::Site { a href=(links::task(self.data.run.id, name)) tabindex="-1" { (shape) } } @else { (shape) } }
    }

    /// Returns the mean number of running attempts in each column.
    fn density(&self, row: &Row) -> Vec<f64> {
        let blocks =
            row.spans.iter().map(|span| (self.share(span.start), self.share(self.data.end_of(span)), 1.0));
        super::memory::means(blocks, COLUMNS)
    }

    fn density_plot(&self, row: &Row, most: f64, notable: &HashSet<(TaskId, Time)>) -> Markup {
        let levels = self
            .density(row)
            .into_iter()
            .zip(1..)
            .map(|(count, column)| format!("V{:.2}H{column}", 1.0 - count / most));
        html! {
            svg viewBox=(format!("0 0 {COLUMNS} 1")) preserveAspectRatio="none" height=(DENSITY_HEIGHT - 10) {
                path.area.used d=(format!("M0 1{}V1z", levels.collect::<String>())) {}
            }
            @for span in row.spans.iter().filter(|span| notable.contains(&(span.task, span.start))) { (self.bar(span, DENSITY_HEIGHT - 8, 8)) }
        }
    }
}

pub fn draw(data: &RunData, critical: &HashSet<TaskId>, medium: Medium) -> Markup {
    let Some(end) = data.spans.iter().map(|span| data.end_of(span)).max() else {
        return empty("No task has started", &html! { "Attempts show here by node, as they start." });
    };
    let (origin, rows) = (data.origin(), rows(data));
    let chart = Chart { data, critical, medium, origin, axis: Axis::seconds((end - origin).as_secs_f64()) };
    let lanes: usize = rows.iter().map(Row::lane_count).sum();
    let is_crowded = lanes > MAX_LANES || rows.iter().any(|row| row.lanes.is_empty());
    let pitch = if lanes <= 24 { 22 } else { 9 };
    let most =
        if is_crowded { rows.iter().flat_map(|row| chart.density(row)).fold(1.0, f64::max) } else { 1.0 };
    let has_failed = |span: &&AttemptSpan| matches!(span.state, SpanState::Ended(outcome) if outcome != Outcome::Succeeded);
    let on_path = data
        .spans
        .iter()
        .filter(|span| critical.contains(&span.task))
        .step_by(critical.len() / MAX_NOTABLE_BARS + 1);
    let notable =
        data.spans.iter().filter(has_failed).take(MAX_NOTABLE_BARS).chain(on_path.take(2 * MAX_NOTABLE_BARS));
    let notable: HashSet<_> = notable.map(|span| (span.task, span.start)).collect();
    let distinct: IndexSet<SpanState> = data.spans.iter().map(|span| span.state).collect();
    let states: Vec<String> = distinct.into_iter().map(state_name).collect();
    let sample =
        |class: &str| html! { g class=(format!("bar {class}")) { rect width="24" height="12" rx="3" {} } };
    html! {
        div.gantt {
            @for row in &rows {
                span.node title=(row.label) { (row.label) }
                svg role="group" aria-label=(format!("Attempts on {}", row.label)) height=(if is_crowded { DENSITY_HEIGHT } else { row.lane_count() * pitch - 2 }) {
                    @for (at, _) in &chart.axis.ticks { line.rule x1=(chart.axis.x_position(*at)) x2=(chart.axis.x_position(*at)) y1="-6" y2="100%" {} }
                    @if is_crowded { (chart.density_plot(row, most, &notable)) } @else {
                        @for (span, lane) in row.spans.iter().zip(&row.lanes) { (chart.bar(span, lane * pitch, pitch - 2)) }
                    }
                    @if !data.run.state.has_ended() {
                        line.moment x1=(svg_percent(chart.share(data.now))) x2=(svg_percent(chart.share(data.now))) y1="-6" y2="100%" {}
                    }
                }
            }
            span {}
            svg.scale height="1" aria-hidden="true" { (chart.axis.labels()) }
        }
        p.legend {
            @if is_crowded { (legend_entry(&html! { rect.area.used width="24" height="12" {} }, &format!("Attempts at once, up to {most:.0}"))) }
            @for state in states.iter().filter(|state| !is_crowded || matches!(state_style(state).0, "bad" | "warn")) {
                (legend_entry(&sample(if state == "planned" { "planned" } else { state_style(state).0 }), state))
            }
            @if !is_crowded && data.spans.iter().any(|span| !span.pauses.periods.is_empty()) {
                (legend_entry(&html! { g.bar { rect.paused y="3" width="24" height="7" {} } }, "paused"))
            }
            (legend_entry(&sample("planned critical"), "Critical path"))
            @if !data.run.state.has_ended() { (legend_entry(&html! { line.moment x1="12" x2="12" y1="0" y2="12" {} }, "Now")) }
        }
    }
}
