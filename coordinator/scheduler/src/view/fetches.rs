//! Puts into words what a queued task's inputs have to do with its wait.

use std::time::Duration;

use highwater_common::api::TransferExplanation;
use highwater_common::ids::TaskId;
use highwater_common::units::duration::human;
use highwater_common::units::{Bytes, Time};

use super::View;
use crate::cluster::NodeIndex;
use crate::placement::{Candidate, Lineups, Route, Routes, Situation};
use crate::queue::Inputs;
use crate::run::Run;

/// The node that a task with inputs to fetch should use, and why it has not started there.
pub(super) struct InputsOutlook {
    pub route: Route,
    /// `None` if the task waits only for room.
    pub reason: Option<String>,
    pub transfer: Option<TransferExplanation>,
}

impl View<'_> {
    /// Returns `None` unless a fetch is under way for the task, has just failed, or cannot begin.
    pub(super) fn why_inputs_hold_back(&self, run: &Run, task: TaskId) -> Option<String> {
        let fetching = &self.queue[run.id()].fetching;
        let inputs = run.phase(task).is_ready().then(|| fetching.inputs(run, task, self.cluster)).flatten();
        if let Some(path) = inputs.as_ref().and_then(|inputs| inputs.unreachable.as_ref()) {
            return Some(format!("waits for {path}, which is only on a node that is down"));
        }
        if let Some((node, inputs)) = fetching.node_of(task).zip(inputs) {
            let (name, missing) = (self.cluster[node].name(), inputs.missing_on(node));
            return Some(format!("waits while {name} fetches its inputs, which are about {missing}"));
        }
        let failures = fetching.failures(task)?;
        Some(format!("will try again to get its inputs, since {}", failures.latest_reason))
    }

    pub(super) fn inputs_outlook(
        &self,
        situation: Situation,
        candidate: &Candidate,
    ) -> Option<InputsOutlook> {
        let inputs = candidate.inputs.as_deref()?;
        let Routes { best, passed_over } = situation.routes(candidate, inputs, &mut Lineups::default())?;
        let name = |route: Route| self.cluster[route.node].name();
        let cost = |route: Route| {
            format!("moving {} there would take about {}", route.missing, human(route.transfer))
        };
        let reason = match passed_over {
            Some(other) => Some(format!(
                "waits for room on {}, which has {} of its inputs. {} has room, but {}",
                name(best),
                if inputs.are_on(best.node) { "all" } else { "more" },
                name(other),
                cost(other)
            )),
            None if best.has_room && !inputs.are_on(best.node) => {
                Some(format!("waits for its turn to fetch its inputs to {}: {}", name(best), cost(best)))
            }
            None => None,
        };
        let transfer =
            (!inputs.are_on(best.node)).then(|| self.transfer_to(inputs, best.node, best.transfer));
        Some(InputsOutlook { route: best, reason, transfer })
    }

    /// Returns when the inputs should be on the node that is fetching them, with that node and the transfer.
    pub(super) fn fetch_under_way(
        &self,
        now: Time,
        run: &Run,
        task: TaskId,
    ) -> Option<(Time, NodeIndex, TransferExplanation)> {
        let fetching = &self.queue[run.id()].fetching;
        let (node, inputs) = fetching.node_of(task).zip(fetching.inputs(run, task, self.cluster))?;
        let done = self.cluster[node].link_free_at(now);
        Some((done, node, self.transfer_to(&inputs, node, done - now)))
    }

    fn transfer_to(&self, inputs: &Inputs, node: NodeIndex, time: Duration) -> TransferExplanation {
        TransferExplanation {
            bytes: inputs.missing_on(node),
            duration_s: time.as_secs_f64(),
            bandwidth_bytes_per_s: self
                .cluster
                .measured_bandwidth(&inputs.main_source, node)
                .map(Bytes::from_f64),
        }
    }
}
