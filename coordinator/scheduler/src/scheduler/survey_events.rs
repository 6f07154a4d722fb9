//! Hands surveys and the removal of temporary files to those who can see a run's files, and takes in the answers.

use std::sync::Arc;

use highwater_common::api::NodeState;
use highwater_common::ids::RunId;
use highwater_common::link::Caller;

use super::Scheduler;
use crate::cluster::NodeIndex;
use crate::records::{RunRecord, Stop};
use crate::survey::{SurveyError, SurveyRequest, Verdicts};

/// The driver is to carry this survey out, and to pass its outcome to [`Scheduler::on_surveyed`].
pub struct DueSurvey {
    pub request: SurveyRequest,
    pub record: RunRecord,
    pub caller: Option<Arc<Caller>>,
}

impl Scheduler {
    /// Returns the surveys that dispatch has found due since the last call.
    pub fn take_due_surveys(&mut self) -> Vec<DueSurvey> {
        let runs =
            std::mem::take(&mut self.driving.due_surveys).into_iter().filter_map(|id| self.runs.get(id));
        runs.map(|run| DueSurvey {
            request: SurveyRequest::new(run.record(), run.workflow.clone()),
            record: run.record().clone(),
            caller: run.caller.clone(),
        })
        .collect()
    }

    /// `queued_at` in `asked` tells the answer for a run from one for the same run before its `retry`.
    pub fn on_surveyed(&mut self, asked: &RunRecord, outcome: Result<Verdicts, SurveyError>) {
        let run = self.runs.get_mut(asked.id);
        let Some(run) = run.filter(|run| run.awaits_survey() && run.record().queued_at == asked.queued_at)
        else {
            return;
        };
        match outcome {
            Ok(verdicts) => run.on_verdicts(verdicts),
            Err(SurveyError::NoNode) => run.on_survey_postponed(),
            Err(SurveyError::Refused(cause)) => {
                run.record_mut().refusal = Some(cause);
                self.stop_run(asked.id, Stop::Cancelled);
            }
        }
    }

    /// A survey waits for the runs that could still change the files, and for a node to look at them.
    pub(super) fn ask_for_survey(&mut self, id: RunId) {
        let is_free = self.queue[id].obstacle.is_none() && !self.cluster.awaits_nodes();
        let has_node = || self.cluster.usable().any(|(_, node)| node.state == NodeState::Up);
        if let Some(run) = self.runs.get_mut(id).filter(|run| run.is_survey_due() && is_free && has_node()) {
            run.on_survey_asked();
            self.driving.due_surveys.push(id);
        }
    }

    /// If no node that sees a task's temporary outputs is up, they stay until one is back, or until a later
    /// `--resume`.
    pub(super) fn ask_for_removals(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(id).filter(|_| !self.driving.is_dry_run) else { return };
        if self.cluster.awaits_nodes() || self.queue[id].obstacle.is_some() {
            return;
        }
        for maker in run.take_due_removals() {
            for key in run.temporary_datasets(maker) {
                self.datasets.remove(&key, &mut self.outbox);
            }
            let holders =
                if run.moves_files() { run.retire_temporary_outputs(maker) } else { Default::default() };
            let is_up = |node: &NodeIndex| self.cluster[*node].state == NodeState::Up;
            let mut nodes: Vec<NodeIndex> =
                holders.iter().filter_map(|name| self.cluster.find(name)).filter(is_up).collect();
            // Outputs that are not in the run's own folder have no holders.
            if holders.is_empty() {
                let home = run.task(maker).record.home.as_ref().map(|home| self.cluster.find(&home.node));
                nodes.extend(match home {
                    Some(home) => self.cluster.choose_prober(home.as_slice()),
                    None => self.cluster.choose_prober(&self.queue[id].queue_of(maker).eligible.nodes),
                });
            }
            run.on_removal_asked(maker, nodes.len());
            for node in nodes {
                self.cluster.add_probes(node, id, [maker], &mut self.outbox);
            }
        }
    }
}
