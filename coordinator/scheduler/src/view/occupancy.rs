//! What is on the nodes, and what plans would put there.

use std::collections::BTreeMap;

use highwater_common::api::{Booking, Window};
use highwater_common::attempt_span::{AttemptSpan, Pauses, SpanState};
use highwater_common::curve::Curve;
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Time};

use super::View;
use crate::run::Run;
use crate::timeline::{Owner, Viewpoint};

impl View<'_> {
    /// Lists the running and planned tasks of one run, or of all runs. Curves are included only for one run.
    pub fn occupancy(&self, now: Time, only: Option<RunId>) -> Vec<AttemptSpan> {
        let runs: Vec<&Run> = match only {
            Some(id) => self.runs.get(id).into_iter().collect(),
            None => self.runs.iter().collect(),
        };
        let mut spans = Vec::new();
        for run in runs {
            spans.extend(self.running_spans(now, run, only.is_some()));
            spans.extend(self.planned_spans(now, run));
        }
        spans
    }

    fn running_spans(&self, now: Time, run: &Run, with_curves: bool) -> Vec<AttemptSpan> {
        let attempts = self.queue[run.id()].running().values().map(|running| {
            let node = &self.cluster[running.node];
            (node, &node.attempts[&running.attempt])
        });
        let mut sharers = BTreeMap::<Owner, u64>::new();
        for (_, attempt) in attempts.clone() {
            *sharers.entry(attempt.claim).or_default() += 1;
        }
        attempts
            .map(|(node, attempt)| {
                let (claim, record) = (node.claim_of(attempt), &attempt.record);
                AttemptSpan {
                    run: run.id(),
                    task: record.id.task,
                    node: node.name().clone(),
                    state: SpanState::Running,
                    start: record.shown.started_at,
                    end: record.expected.map(|_| claim.expected_end(now)),
                    reserved: Bytes(claim.guaranteed().0 / sharers[&attempt.claim]),
                    has_forecast: record.forecast.is_some(),
                    used: Some(attempt.used),
                    cpu_seconds: None,
                    curve: if with_curves { record.curve.clone() } else { Curve::default() },
                    pauses: record.pauses(),
                }
            })
            .collect()
    }

    fn planned_spans(&self, now: Time, run: &Run) -> Vec<AttemptSpan> {
        let Some(forecast) = self.replanner.forecast(run.id()) else { return Vec::new() };
        let mut planned: Vec<_> = forecast.task_starts.iter().collect();
        planned.retain(|(task, _)| run.phase(**task).is_pending() && !run.phase(**task).is_joining());
        planned.sort_unstable();
        // If the plan's first start is overdue, the whole plan is late by that much.
        let delay = planned.iter().map(|(_, (start, _))| now - *start).max().unwrap_or_default();
        let mut spans = Vec::new();
        for (&task, &(start, node)) in planned {
            let Some(need) = self.queue[run.id()].last_need(task) else { continue };
            let (node, start) = (&self.cluster[node], start + delay);
            spans.push(AttemptSpan {
                run: run.id(),
                task,
                node: node.name().clone(),
                state: SpanState::Planned,
                start,
                end: need.duration.map(|duration| start + node.paced(duration)),
                reserved: need.forecast.map_or(need.amount.memory, |forecast| forecast.average()),
                has_forecast: need.forecast.is_some(),
                used: None,
                cpu_seconds: None,
                curve: Curve::default(),
                pauses: Pauses::default(),
            });
        }
        spans
    }

    /// Describes all that is running and booked, as the load for a dry run. The booking `own` is left out.
    pub fn load(&self, now: Time, own: Option<&str>) -> Vec<Booking> {
        let mut load = Vec::new();
        for (_, node) in self.cluster.usable() {
            for (window, amount) in node.timeline.busy_periods(now, Viewpoint { run: None, booking: own }) {
                load.push(Booking {
                    id: load.len().to_string(),
                    owner: String::new(),
                    window: Window {
                        start: Time::EPOCH + (window.start - now),
                        end: Time::EPOCH + (window.end - now),
                    },
                    parts: vec![amount.clone().booked_on(node.name())],
                });
            }
        }
        load
    }
}
