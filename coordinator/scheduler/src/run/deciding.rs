//! What becomes of a task between its parents' end and its queue: it may be reused, expanded or sampled.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Filing, Probe, Probed, ReuseCheck};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{ExpansionInput, Input, Pattern, TaskView};
use highwater_predictor::Predictor;

use super::resume::Judgement;
use super::task::InputSize;
use super::{Phase, Precedents, Run};
use crate::kinds::choices::{self, Room};

/// Inputs whose sizes are within about this factor of each other get the same setting.
const SIMILAR_SIZE: f64 = 1.1;
/// Notices about sheets and lists are added only while the run has fewer notices than this.
const MOST_NOTICES: usize = 20;

/// The members of a `foreach` or a `use` have files of their own, and are reused one by one. Any other task is
/// probed and reused as a whole.
fn acts_as_one(task: TaskView) -> bool {
    !matches!(task.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)))
}

impl Run {
    fn may_be_reused(&self, id: TaskId) -> bool {
        self.precedents.is_some() && self.task(id).is_undecided && acts_as_one(self.workflow.task(id))
    }

    /// Whether a node must be asked about an undecided task.
    pub(super) fn has_files_to_probe(&self, id: TaskId) -> bool {
        let task = self.workflow.task(id);
        let has_files = (acts_as_one(task) && !task.inputs().is_empty()) || !task.sources().is_empty();
        // A setting is chosen by the nodes' sizes, so at least one node must be up.
        has_files || self.may_be_reused(id) || matches!(task.pattern(), Some(Pattern::Tune(_)))
    }

    /// Returns what a node is asked about a task in [`Phase::Probing`].
    pub fn probe(&self, id: TaskId, filing: Option<Box<Filing>>) -> Probe {
        let task = self.workflow.task(id);
        let reuse = self.may_be_reused(id).then(|| ReuseCheck {
            outputs: task.outputs().to_vec(),
            command_texts: task.command_texts(),
            env: self.task_env(id),
            caller: self.caller.clone(),
            container: task.container().cloned(),
        });
        Probe {
            run: self.id(),
            task: id,
            workdir: self.workdir(id),
            paths: if acts_as_one(task) { task.inputs().to_vec() } else { Vec::new() },
            sources: task.sources(),
            filing,
            reuse: reuse.map(Box::new),
            removals: Vec::new(),
            user: self.record.user.clone(),
        }
    }

    pub fn on_probed(&mut self, answer: Probed) {
        let id = answer.task;
        if !self.find_task(id).is_some_and(|task| task.phase.is_probing()) {
            return;
        }
        self.add_task_notices(id, &answer.notices);
        let task = self.workflow.task(id);
        let sizes = answer.files.iter().take(task.inputs().len()).map(|file| file.map(|file| file.size));
        let total = sizes.sum::<Option<Bytes>>().filter(|_| !task.inputs().is_empty());
        self.tasks[id.index()].input = InputSize::measured(total.map(|total| task.share_of(total)));
        if self.task(id).is_undecided {
            self.set_phase(id, Phase::Deciding { found: Some(Box::new(answer)) });
        } else {
            self.admit(id);
        }
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Reuses, expands, samples or admits the next task in [`Phase::Deciding`]. `room_for` gives the capacities that
    /// a task may use.
    pub fn decide_next(&mut self, room_for: impl Fn(TaskId) -> Room, predictor: &mut Predictor) {
        let Some(id) = self.undecided.pop_front() else { return };
        let Phase::Deciding { found } = &mut self.tasks[id.index()].phase else { return };
        let found = found.take();
        if found.as_deref().is_some_and(|found| self.try_to_reuse(id, found)) {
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

    /// Under `resume`: ends the task and returns true if an earlier success can be reused, or else records why not.
    fn try_to_reuse(&mut self, id: TaskId, found: &Probed) -> bool {
        let (task, upstream) = (self.workflow.task(id), self.task(id).upstream);
        let Some(precedents) = self.precedents.as_mut().filter(|_| acts_as_one(task)) else { return false };
        match precedents.judge(&self.workflow, found, upstream) {
            Judgement::Reuse(proof) => {
                let reason = format!("unchanged since run {}", proof.run.short());
                self.succeed(id, proof, Some(reason));
                true
            }
            Judgement::Run { because } => {
                // The parts of a `split` or a `tune` run for the same reason as the whole.
                let whole = task.group().filter(|group| acts_as_one(*group));
                let inherited = whole.and_then(|whole| self.task(whole.id()).record.runs_because.clone());
                self.task_record_mut(id).runs_because = Some(inherited.unwrap_or(because.into()));
                false
            }
        }
    }

    /// Returns the time to record for a new result. It is later than any result that the run may reuse, even if the
    /// clock has been set back.
    pub fn time_for_result(&self, now: Time) -> Time {
        self.precedents.as_ref().map(Precedents::end).unwrap_or_default().max(now)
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
        for notice in listings.iter().flat_map(|listing| &listing.notices) {
            self.add_notice(notice, MOST_NOTICES);
        }
        let workflow = self.workflow.clone();
        let task = workflow.task(id);
        let settings;
        let expansion_input = match task.pattern() {
            Some(Pattern::Split(split)) => {
                // The file to split is the task's last input.
                let Some(file) = files.get(task.inputs().len().saturating_sub(1)).copied().flatten() else {
                    let name = task.inputs().last().map(Input::text).unwrap_or_default();
                    return Err(format!("its input {name} is missing"));
                };
                let choose = || choices::parts(self.facts(id), file.size, &room(), predictor);
                ExpansionInput::Parts { size: file.size, parts: split.parts.unwrap_or_else(choose) }
            }
            Some(Pattern::Tune(_)) => {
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
