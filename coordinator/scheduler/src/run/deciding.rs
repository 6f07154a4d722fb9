//! What becomes of a task between its parents' end and its queue: it may be reused, expanded or sampled.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Filing, Probe, Probed};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::url_or_path;
use highwater_common::workflow::{ExpansionInput, Input, Pattern, Role};
use highwater_predictor::Predictor;

use super::task::InputSize;
use super::{Phase, Run};
use crate::kinds::choices::{self, Room};
use crate::provenance::is_made_in_one_piece;
use crate::survey::Unfolded;

/// Inputs whose sizes are within about this factor of each other get the same setting.
const SIMILAR_SIZE: f64 = 1.1;
/// Notices about sheets and lists are added only while the run has fewer notices than this.
const MOST_NOTICES: usize = 20;

impl Run {
    /// Whether a node must be asked about an undecided task.
    pub(super) fn has_files_to_probe(&self, id: TaskId) -> bool {
        if self.awaits_survey() {
            return true;
        }
        if self.needs_no_probe(id) {
            return false;
        }
        let task = self.workflow.task(id);
        let has_files =
            (is_made_in_one_piece(task) && !task.inputs().is_empty()) || !task.sources().is_empty();
        // A setting is chosen by the nodes' sizes, so at least one node must be up.
        has_files || matches!(task.pattern(), Some(Pattern::Tune(_)))
    }

    /// Returns what a node is asked about a task in [`Phase::Probing`].
    pub fn probe(&self, id: TaskId, filing: Option<Box<Filing>>) -> Probe {
        let task = self.workflow.task(id);
        Probe {
            run: self.id(),
            task: id,
            workdir: self.workdir(id),
            paths: if is_made_in_one_piece(task) { task.inputs().to_vec() } else { Vec::new() },
            sources: task.sources(),
            filing,
            objects: None,
            umask: self.caller.as_ref().map(|caller| caller.umask),
            removals: Vec::new(),
            user: self.record.user.clone(),
            elsewhere: None,
        }
    }

    /// Returns the order to remove a task's temporary outputs, or the output of a part of a `split`.
    pub fn removal(&self, id: TaskId, filing: Option<Box<Filing>>) -> Probe {
        let task = self.workflow.task(id);
        let removals = match task.role() {
            Some(Role::Part(_)) => task.outputs().to_vec(),
            _ => task.temporary_outputs().into_iter().map(|at| task.outputs()[at].clone()).collect(),
        };
        Probe { paths: Vec::new(), sources: Vec::new(), removals, ..self.probe(id, filing) }
    }

    pub fn on_probed(&mut self, answer: Probed) {
        let id = answer.task;
        if self.is_removing(id) {
            self.add_task_notices(id, &answer.notices);
            return self.on_removal_ended(id);
        }
        if !self.find_task(id).is_some_and(|task| task.phase.is_probing()) {
            return;
        }
        if self.is_listing_again(id) {
            return self.on_listed_again(id, answer.listings.into_iter().collect());
        }
        self.add_task_notices(id, &answer.notices);
        let task = self.workflow.task(id);
        let sizes = answer.files.iter().take(task.inputs().len()).map(|file| file.map(|file| file.size));
        let total = match task.job() {
            Some(_) => sizes.flatten().reduce(|total, size| total + size),
            None => sizes.sum::<Option<Bytes>>().filter(|_| !task.inputs().is_empty()),
        };
        self.tasks[id.index()].input = InputSize::measured(total.map(|total| task.share_of(total)));
        if self.task(id).is_undecided {
            self.set_phase(id, Phase::Deciding { found: Some(Box::new(answer)) });
        } else {
            self.admit(id);
        }
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty() && !self.awaits_survey()
    }

    /// Reuses, expands, samples or admits the next task in [`Phase::Deciding`]. `room_for` gives the capacities that
    /// a task may use.
    pub fn decide_next(&mut self, room_for: impl Fn(TaskId) -> Room, predictor: &mut Predictor) {
        let Some(id) = self.undecided.pop_front() else { return };
        let Phase::Deciding { found } = &mut self.tasks[id.index()].phase else { return };
        let found = found.take();
        if self.settle_by_verdict(id) {
            return;
        }
        self.tasks[id.index()].is_undecided = false;
        let decided = match self.workflow.task(id).pattern() {
            Some(_) => self.expand(id, found, || room_for(id), predictor),
            None => self.sample_or_admit(id, predictor),
        };
        if let Err(reason) = decided {
            self.end_task(id, TaskState::Failed, Some(reason));
        }
    }

    fn expand(
        &mut self,
        id: TaskId,
        found: Option<Box<Probed>>,
        room: impl Fn() -> Room,
        predictor: &mut Predictor,
    ) -> Result<(), String> {
        let (files, listings) = found.map(|found| (found.files, found.listings)).unwrap_or_default();
        let listings = listings.into_iter().collect::<Result<Vec<_>, _>>()?;
        let surveyed = self.surveyed_expansion(id);
        let noted = if let Some(Unfolded::Listings(surveyed)) = &surveyed { surveyed } else { &listings };
        for notice in noted.iter().flat_map(|listing| &listing.notices) {
            self.add_notice(notice, MOST_NOTICES);
        }
        self.remember_items(id, noted);
        let workflow = self.workflow.clone();
        let task = workflow.task(id);
        let settings;
        let expansion_input = match (&surveyed, task.pattern()) {
            (Some(surveyed), _) => surveyed.input(),
            (None, Some(Pattern::Split(split))) => {
                // The file to split is the task's last input.
                let Some(file) = files.get(task.inputs().len().saturating_sub(1)).copied().flatten() else {
                    let name = url_or_path(task.inputs().last().map(Input::text).unwrap_or_default());
                    return Err(format!("its input {name} is missing"));
                };
                let choose = || choices::parts(self.facts(id), file.size, &room(), predictor);
                ExpansionInput::Parts { size: file.size, parts: split.parts.unwrap_or_else(choose) }
            }
            (None, Some(Pattern::Tune(_))) => {
                settings = [self.choose_setting(id, room, predictor)];
                ExpansionInput::Settings { values: &settings, are_trials: false }
            }
            _ => ExpansionInput::Listings(&listings),
        };
        // A `retry` may run these parents again, and the members must then wait for them.
        let unsuccessful: Vec<TaskId> =
            task.awaited().filter(|parent| self.task(*parent).record.state != TaskState::Succeeded).collect();
        let expansion = workflow.expand(id, expansion_input, &unsuccessful)?;
        // With a second handle on the workflow, growing it would copy it.
        drop(workflow);
        self.survey_again_if_needed(id);
        self.grow(expansion, predictor);
        Ok(())
    }

    fn choose_setting(
        &mut self,
        id: TaskId,
        room: impl Fn() -> Room,
        predictor: &mut Predictor,
    ) -> Vec<String> {
        let facts = self.facts(id);
        #[expect(clippy::cast_possible_truncation, reason = "a logarithm is small")]
        let size_class = facts.input.unwrap_or_default().as_f64().max(1.0).log(SIMILAR_SIZE) as i64;
        let key = (self.task(id).kind, size_class);
        let setting = match self.groups.settings.get(&key) {
            Some(chosen) if facts.task.features().is_empty() => chosen.clone(),
            _ => choices::setting(facts, &room(), predictor),
        };
        self.groups.settings.insert(key, setting.clone());
        setting
    }
}
