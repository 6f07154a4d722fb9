//! Describes the run that a survey has decided on, for `--dry-run`.

use std::ops::Range;

use highwater_common::api::{CpuBasis, Preview, PreviewedTask};
use highwater_common::ids::TaskId;
use highwater_common::link::{Finding, Stale};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::url_or_path;
use highwater_common::workflow::{Memory, TaskView, When, as_written};
use highwater_predictor::Predictor;

use super::state::{Skip, Unfolding, Wanted};
use super::unfolding::{member_range, parents_first, top_level};
use super::verdicts::LEFT_OUT;
use super::{Survey, SurveyError};
use crate::kinds::{Borrowing, TaskFacts};
use crate::provenance::{command_line, is_made_in_one_piece, own_parents};

/// Missing inputs are named until there are this many notices.
const MOST_NOTICES: usize = 20;

/// What the expected memory and time are worked out from.
struct History<'a> {
    owner: &'a str,
    predictor: &'a mut Predictor,
}

impl History<'_> {
    /// Returns `None` if neither the file nor history says how much memory the task takes.
    fn memory(&mut self, task: TaskView, input: Option<Bytes>, borrowing: Borrowing) -> Option<Bytes> {
        let kind = task.kind(self.owner);
        match task.memory() {
            Memory::Fixed(size) => Some(size),
            Memory::Learned { start, max } => {
                let facts = TaskFacts { borrowing, ..TaskFacts::untried(task, &kind, input) };
                let (learned, largest) = (facts.learned_memory(self.predictor), max.unwrap_or(Bytes::MAX));
                let borrowed = || Some(facts.borrowed(start?, largest, self.predictor)?.0);
                Some(learned.or_else(borrowed).or(start).max(task.least_memory())?.min(largest))
            }
        }
    }
}

impl Survey {
    /// Call it after [`Self::decide`]. `predictor` has the models of the workflow's kinds.
    pub fn preview(&self, owner: &str, predictor: &mut Predictor) -> Preview {
        let mut preview =
            Preview { name: self.workflow().name.clone(), tasks: Default::default(), notices: Vec::new() };
        self.add_previews(top_level(self.workflow()), &mut History { owner, predictor }, &mut preview);
        preview
    }

    /// Refuses a group that the run would fail to expand, because no task before it runs and could mend its items.
    pub fn check_expansions(&self) -> Result<(), SurveyError> {
        for (&id, unfolding) in self.unfoldings.iter().filter(|_| self.request.directory.is_some()) {
            let group = self.view(id);
            let follows_unknown_items = group.leaders().iter().any(|it| self.unexpandable.contains_key(it));
            let is_after_a_run = group.whole_parents().any(|parent| self.of(parent.id()).runs.is_some());
            if let Unfolding::Failed(cause) = unfolding
                && self.is_in_run(id)
                && !follows_unknown_items
                && !is_after_a_run
            {
                return Err(SurveyError::Refused(format!("{}: {cause}", group.name())));
            }
        }
        Ok(())
    }

    /// Words a notice for a task that would run, if an input is missing and no task before it runs.
    fn missing_input_notice(&self, id: TaskId) -> Option<String> {
        let Some(Finding::Stale(Stale { missing_input: Some(input), .. })) = &self.of(id).finding else {
            return None;
        };
        let task = self.view(id);
        let may_be_made = task.lineage().flat_map(own_parents).any(|parent| self.of(parent).runs.is_some());
        (!may_be_made && task.when() == When::Success)
            .then(|| format!("{} would fail, as its input {input} is missing.", task.name()))
    }

    fn add_previews(&self, tasks: Range<usize>, history: &mut History, preview: &mut Preview) {
        for id in parents_first(self.workflow(), tasks) {
            let task = self.view(id);
            let unexpandable = self.unexpandable.get(&id).cloned().filter(|_| self.is_in_run(id));
            if let Some(Unfolding::Listed(listings)) = self.unfoldings.get(&id) {
                preview.notices.extend(listings.iter().flat_map(|listing| listing.notices.clone()));
            }
            if task.is_expanded() && !is_made_in_one_piece(task) && unexpandable.is_none() {
                self.add_previews(member_range(self.workflow(), id), history, preview);
            } else {
                if preview.notices.len() < MOST_NOTICES {
                    preview.notices.extend(self.missing_input_notice(id));
                }
                preview.tasks.insert(task.name().into(), self.previewed(id, unexpandable, history));
            }
        }
    }

    fn previewed(&self, id: TaskId, unexpandable: Option<String>, history: &mut History) -> PreviewedTask {
        let task = self.view(id);
        let would_run = self.is_in_run(id) && (self.of(id).runs.is_some() || unexpandable.is_some());
        let mut previewed = PreviewedTask {
            would_run,
            group: task.group().map(|group| group.name().into()),
            command: as_written(&command_line(task)),
            ..PreviewedTask::default()
        };
        if !would_run {
            return PreviewedTask { reason: self.why_not_run(id), ..previewed };
        }
        previewed.runs_because = Some(match (&unexpandable, self.runs_because(id, "would run before it")) {
            (Some(cause), _) => format!("it cannot be expanded yet: {cause}"),
            (None, Some(because)) => because,
            (None, None) => "the run does not resume".into(),
        });
        previewed.is_unexpanded = unexpandable.is_some();
        previewed.variables = task.variables().into_iter().collect();
        previewed.inputs = task.inputs().iter().map(|input| as_written(&url_or_path(input.text()))).collect();
        previewed.outputs = task.outputs().iter().map(|output| as_written(&url_or_path(output))).collect();
        let input = match &self.of(id).finding {
            Some(Finding::Done(done)) => done.input_size,
            Some(Finding::Stale(stale)) => stale.input_size,
            None => None,
        };
        let may_borrow = self.request.may_borrow && task.rerun();
        let borrowing = if may_borrow { Borrowing::FromRelatives } else { Borrowing::Never };
        previewed.memory_bytes = match task.steps().len() {
            0 => history.memory(task, input, borrowing),
            _ => task.steps().map(|step| history.memory(step, input, Borrowing::Never)).sum(),
        };
        let kind = task.kind(history.owner);
        let facts = TaskFacts::untried(task, &kind, input);
        let learned = facts.learned_cpus(history.predictor);
        previewed.cpus = Some(learned.map_or(task.cpus(), |learned| learned.counts_as));
        previewed.cpus_basis = Some(learned.map_or(facts.unlearned_cpus_basis(), |_| CpuBasis::History));
        let (duration, _) = facts.duration(history.predictor);
        previewed.expected_duration_s = duration.map(|duration| duration.as_secs_f64());
        previewed
    }

    fn why_not_run(&self, id: TaskId) -> Option<String> {
        Some(match self.of(id).skip {
            _ if self.of(id).wanted == Wanted::No => LEFT_OUT.into(),
            Some(Skip::SwitchedOff) => "its `if` is false".into(),
            Some(Skip::NothingFailed) => "it runs only if a task before it fails".into(),
            Some(Skip::With(parent)) => format!("{} would be skipped", self.view(parent).name()),
            None => {
                let last = self.members(id).next_back().unwrap_or(id);
                format!("unchanged since run {}", self.done(last)?.run.short())
            }
        })
    }
}
