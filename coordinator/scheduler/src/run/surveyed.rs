//! How a run waits for its survey, and follows the verdicts.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::ResultId;
use highwater_common::wording::with_commas;

use super::survey_state::SurveyState;
use super::{Phase, Run};
use crate::provenance::{is_made_in_one_piece, result_of_attempt, upstream};
use crate::records::Proof;
use crate::survey::{Action, LEFT_OUT, Reuse, Unfolded, Verdicts};

/// If more tasks than this are reused or left out, one notice takes the place of a line for each.
const MOST_ANNOUNCED: usize = 50;

impl Run {
    /// While this is true, no task is reused, expanded or started for the first time.
    pub fn awaits_survey(&self) -> bool {
        matches!(self.survey, SurveyState::Due | SurveyState::Asked)
    }

    pub fn is_survey_due(&self) -> bool {
        matches!(self.survey, SurveyState::Due)
    }

    pub fn on_survey_asked(&mut self) {
        self.survey = SurveyState::Asked;
    }

    pub fn on_survey_postponed(&mut self) {
        self.survey = SurveyState::Due;
    }

    pub fn on_verdicts(&mut self, verdicts: Verdicts) {
        if verdicts.reused + verdicts.left_out > MOST_ANNOUNCED {
            self.announce_counts(&verdicts);
        }
        self.survey = SurveyState::Answered(Box::new(verdicts));
        let is_left_out = |id: &TaskId| self.phase(*id).is_pending() && self.is_left_out(*id);
        let left_out: Vec<TaskId> = self.workflow.task_ids().filter(is_left_out).collect();
        for &id in &left_out {
            self.mark_ended(id, TaskState::Skipped, Some(LEFT_OUT.into()), false);
        }
        self.release_children(left_out);
        for id in self.workflow.task_ids() {
            if self.phase(id).is_probing() && self.task(id).is_undecided {
                self.admit(id);
            }
        }
    }

    /// Whether the task has yet to be decided on, and no target needs it.
    pub(super) fn is_left_out(&self, id: TaskId) -> bool {
        self.task(id).is_undecided && matches!(self.action(id), Some(Action::LeaveOut))
    }

    fn announce_counts(&mut self, verdicts: &Verdicts) {
        let counts =
            [(verdicts.reused, "Unchanged and reused"), (verdicts.left_out, "Not needed for the targets")];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            self.record_mut().notices.retain(|notice| !notice.starts_with(what));
            self.add_notice(&format!("{what}: {} of its tasks.", with_commas(count as u64)), usize::MAX);
        }
    }

    /// Whether the end of a task that had no attempt is left out of the run's progress.
    pub(super) fn is_too_many_to_announce(&self, id: TaskId) -> bool {
        let record = &self.task(id).record;
        let is_routine =
            matches!(record.state, TaskState::Succeeded | TaskState::Skipped) && !record.by_failure;
        is_routine
            && self.verdicts().is_some_and(|verdicts| verdicts.reused + verdicts.left_out > MOST_ANNOUNCED)
    }

    fn verdicts(&self) -> Option<&Verdicts> {
        if let SurveyState::Answered(verdicts) = &self.survey { Some(verdicts) } else { None }
    }

    fn action(&self, id: TaskId) -> Option<&Action> {
        Some(&self.verdicts()?.by_name.get(self.workflow.task(id).name())?.action)
    }

    /// Whether the survey has settled all that a node would otherwise be asked about the task.
    pub(super) fn needs_no_probe(&self, id: TaskId) -> bool {
        match self.action(id) {
            Some(Action::LeaveOut | Action::Expand(_)) => true,
            Some(Action::Reuse(reuse)) => reuse.upstream == self.upstream(id),
            _ => false,
        }
    }

    /// Ends the task and returns true if it is left out or reused. Otherwise records why it runs.
    pub(super) fn settle_by_verdict(&mut self, id: TaskId) -> bool {
        let because = match self.action(id) {
            Some(Action::LeaveOut) => {
                self.end_task(id, TaskState::Skipped, Some(LEFT_OUT.into()));
                return true;
            }
            Some(&Action::Reuse(Reuse { run, result, upstream })) if upstream == self.upstream(id) => {
                self.succeed(
                    id,
                    Proof::new(run, result),
                    Some(format!("unchanged since run {}", run.short())),
                );
                return true;
            }
            Some(Action::Reuse(_)) => Some("what it waits for has changed".into()),
            _ => self.because_of_verdict(id),
        };
        if because.is_some() && is_made_in_one_piece(self.workflow.task(id)) {
            self.task_record_mut(id).runs_because = because;
        }
        false
    }

    /// The parts of a `split` run for the reason of the whole, and so do members that the survey did not know of.
    fn because_of_verdict(&self, id: TaskId) -> Option<Box<str>> {
        let task = self.workflow.task(id);
        let whole = task.group().filter(|group| is_made_in_one_piece(*group));
        whole.into_iter().chain(task.lineage()).find_map(|task| match self.action(task.id())? {
            Action::Run { because } => because.clone(),
            _ => None,
        })
    }

    /// Returns what the survey has expanded the group from, if the run is to do the same.
    pub(super) fn surveyed_expansion(&self, group: TaskId) -> Option<Unfolded> {
        if let Action::Expand(unfolded) = self.action(group)? {
            Some(Unfolded::clone(unfolded))
        } else {
            None
        }
    }

    /// Call it just before a group gets its members.
    pub(super) fn survey_again_if_needed(&mut self, group: TaskId) {
        if let Some(Action::ExpandAndSurvey) = self.action(group) {
            self.survey = SurveyState::Due;
        }
    }

    pub(super) fn verdict_keeps_temporary(&self, id: TaskId) -> bool {
        let Some(verdicts) = self.verdicts() else { return false };
        let mut lineage = self.workflow.task(id).lineage();
        lineage.any(|task| verdicts.by_name.get(task.name()).is_some_and(|verdict| verdict.keeps_temporary))
    }

    /// Returns the sum of the results on which a task depends. Its parents must have ended.
    pub fn upstream(&self, id: TaskId) -> ResultId {
        upstream(self.workflow.task(id), |parent| self.result(parent))
    }

    pub(super) fn result(&self, id: TaskId) -> ResultId {
        let record = &self.task(id).record;
        match (&record.proof, self.phase(id), record.state) {
            (Some(proof), ..) => proof.result,
            // What is made after a failure is never reused, since no later result has this id.
            (None, Phase::Ended, TaskState::Failed | TaskState::Cancelled) => {
                result_of_attempt(self.id(), self.workflow.task(id).name(), u32::MAX)
            }
            _ => ResultId::default(),
        }
    }
}
