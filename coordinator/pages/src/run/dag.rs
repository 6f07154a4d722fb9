//! Draws a run's collapsed graph, with the layout from dagre.

use std::collections::HashSet;

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};
use highwater_common::api::Counts;
use highwater_common::ids::TaskId;
use highwater_common::wording::with_commas;
use maud::{Markup, html};

use super::collapse::{Collapsed, TaskBox, collapse, without_digits};
use super::data::RunData;
use super::medium::Medium;
use crate::chart::legend_entry;
use crate::links;
use crate::widgets::{self, state_style};

const WIDTH: f64 = 148.0;
const HEIGHT: f64 = 46.0;
const MARGIN: f64 = 8.0;
const LONGEST_LABEL: usize = 17;

type Point = (f64, f64);

#[derive(Debug, PartialEq)]
struct Layout {
    centres: Vec<Point>,
    /// For each edge, the points that it passes between its ends.
    bends: Vec<Vec<Point>>,
}

fn lay_out(Collapsed { boxes, edges }: &Collapsed) -> Layout {
    let mut graph = Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for task_box in 0..boxes.len() {
        graph.set_node(
            task_box.to_string(),
            Some(NodeLabel { width: WIDTH, height: HEIGHT, ..NodeLabel::default() }),
        );
    }
    for (from, to) in edges {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    let (rankdir, marginx, marginy) = (RankDir::LR, MARGIN, MARGIN);
    let options = LayoutOptions {
        rankdir,
        nodesep: 16.0,
        ranksep: 44.0,
        edgesep: 8.0,
        marginx,
        marginy,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));
    let centre = |task_box: usize| {
        graph.node(&task_box.to_string()).and_then(|node| node.x.zip(node.y)).unwrap_or_default()
    };
    let bends = |(from, to): &(usize, usize)| {
        let points =
            graph.edge(&from.to_string(), &to.to_string(), None).map_or(&[][..], |edge| &edge.points);
        // Every second point lies in a gap between columns. Those are skipped, since `route` draws its own curve
        // there.
        points
            .iter()
            .take(points.len().saturating_sub(1))
            .skip(2)
            .step_by(2)
            .map(|point| (point.x, point.y))
            .collect()
    };
    Layout { centres: (0..boxes.len()).map(centre).collect(), bends: edges.iter().map(bends).collect() }
}

/// Returns an edge's SVG path, which is level through each column and curved between columns.
fn route(from: Point, bends: &[Point], to: Point) -> String {
    let (mut at, half) = ((from.0 + WIDTH / 2.0, from.1), WIDTH / 2.0);
    let mut path = format!("M{:.0} {:.0}", at.0, at.1);
    for (position, (x, y)) in bends.iter().chain([&to]).enumerate() {
        let middle = (at.0 + x - half) / 2.0;
        path += &format!("C{middle:.0} {:.0} {middle:.0} {y:.0} {:.0} {y:.0}", at.1, x - half);
        at = (x + half, *y);
        if position < bends.len() {
            path += &format!("H{:.0}", at.0);
        }
    }
    path
}

/// Returns the state that best represents a box's tasks.
fn state(counts: &Counts) -> &'static str {
    let order = ["failed", "running", "queued", "waiting", "cancelled", "succeeded"];
    order
        .into_iter()
        .find(|name| widgets::by_state(counts).any(|(present, _)| present == *name))
        .unwrap_or("skipped")
}

fn draw_box(data: &RunData, task_box: &TaskBox, (x, y): Point, medium: Medium) -> Markup {
    let (task, counts, state) =
        (data.workflow.task(task_box.first), &task_box.counts, state(&task_box.counts));
    let (name, link) = match task_box.written {
        1 if task.is_expanded() => (task.name().into(), links::group(data.run.id, task.name())),
        1 => (task.name().into(), links::task(data.run.id, task.name())),
        _ if task_box.is_one_rule => (task.stem(), "#tasks".into()),
        _ => (format!("{}…", without_digits(task.name())), "#tasks".into()),
    };
    let detail = match counts {
        Counts { total: 1, .. } => state.into(),
        Counts { failed: 1.., .. } => {
            format!("{} of {} failed", with_commas(counts.failed), with_commas(counts.total))
        }
        _ if counts.ended() == 0 || counts.succeeded == 0 => {
            format!("{} tasks, {state}", with_commas(counts.total))
        }
        _ => format!("{} of {} done", with_commas(counts.succeeded), with_commas(counts.total)),
    };
    let (class, sign) = state_style(state);
    let shape = html! {
        g.box.(class).critical[task_box.is_critical] transform=(format!("translate({:.0} {:.0})", x - WIDTH / 2.0, y - HEIGHT / 2.0)) {
            title { (name) ": " (detail) }
            @if counts.total > 1 { rect.behind x="4" y="4" width=(WIDTH) height=(HEIGHT) rx="8" {} }
            rect width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.label x="11" y="19" { (widgets::shortened(&name, LONGEST_LABEL)) }
            text.detail x="11" y="36" { (sign) " " (detail) }
        }
    };
    html! { @if medium == Medium::Site { a href=(link) { (shape) } } @else { (shape) } }
}

pub fn draw(data: &RunData, critical: &HashSet<TaskId>, medium: Medium) -> Markup {
    let collapsed = collapse(data.workflow, data.states, critical);
    let Layout { centres, bends } = lay_out(&collapsed);
    let all = || centres.iter().chain(bends.iter().flatten());
    let width = all().map(|point| point.0).fold(0.0, f64::max) + WIDTH / 2.0 + MARGIN;
    let height = all().map(|point| point.1).fold(0.0, f64::max) + HEIGHT / 2.0 + MARGIN;
    let is_critical =
        |(from, to): &(usize, usize)| collapsed.boxes[*from].is_critical && collapsed.boxes[*to].is_critical;
    html! {
        div.scroll.graph role="region" aria-label="The tasks and their dependencies" tabindex="0" {
            svg.dag width=(width.ceil()) height=(height.ceil()) {
                @for (edge, bends) in collapsed.edges.iter().zip(&bends) {
                    path.edge.critical[is_critical(edge)] d=(route(centres[edge.0], bends, centres[edge.1])) marker-end="url(#arrow)" {}
                }
                @for (own, centre) in collapsed.boxes.iter().zip(&centres) { (draw_box(data, own, *centre, medium)) }
            }
        }
        p.legend {
            @if !critical.is_empty() { (legend_entry(&html! { path.edge.critical d="M0 6H24" {} }, "Critical path")) }
            @if collapsed.boxes.iter().any(|task_box| task_box.written > 1 && !task_box.is_one_rule) {
                span.axis { "Tasks at one depth are drawn together" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::api::TaskState;
    use highwater_common::workflow::{Task, Workflow};

    use super::super::collapse::{MAX_BOXES, MAX_EDGES};
    use super::*;

    #[test]
    fn any_dag_folds_to_few_boxes_that_hold_all_tasks_and_never_overlap_or_move() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, span, degree) = (
                1 + rng.usize(..[5, 40, 3000][usize::try_from(seed % 3).unwrap()]),
                rng.usize(1..200),
                rng.usize(1..5),
            );
            let mut task = |own: usize| {
                let parents = (0..rng.usize(..=degree).min(own))
                    .map(|_| TaskId::from_index(rng.usize(own.saturating_sub(span)..own)));
                let parents = parents.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
                Task { name: format!("{}{own}", rng.lowercase()), parents, ..Task::default() }
            };
            let workflow = Workflow { tasks: (0..count).map(&mut task).collect(), ..Workflow::default() };
            let collapsed = collapse(&workflow, &vec![TaskState::Waiting; count], &HashSet::new());
            assert!(collapsed.boxes.len() <= MAX_BOXES && collapsed.edges.len() <= MAX_EDGES);
            assert_eq!(
                collapsed.boxes.iter().map(|task_box| task_box.counts.total).sum::<u64>(),
                count as u64,
                "seed {seed}"
            );
            let layout = lay_out(&collapsed);
            assert!(
                collapsed
                    .edges
                    .iter()
                    .all(|(from, to)| layout.centres[*from].0 + WIDTH < layout.centres[*to].0)
            );
            for (position, a) in layout.centres.iter().enumerate() {
                assert!(
                    layout.centres[..position]
                        .iter()
                        .all(|b| (a.0 - b.0).abs() > WIDTH || (a.1 - b.1).abs() > HEIGHT)
                );
            }
            assert_eq!(layout, lay_out(&collapsed), "seed {seed}");
        }
    }
}
