//! Builds a live run from its workflow and its stored records.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::api::{Counts, RunState, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Footprint, Role, TaskView, Workflow};
use highwater_predictor::Predictor;

use super::affinity::AffinityGroups;
use super::catalogue::Catalogue;
use super::state::{Groups, Jobs, Unstored};
use super::survey_state::SurveyState;
use super::task::{InputSize, Task};
use super::temporary_files::TemporaryFiles;
use super::{Graph, Phase, Run, RunSource};
use crate::fit;
use crate::kinds::UNKNOWN_DURATION;
use crate::records::{RunRecord, TaskRecord};

impl Run {
    /// Takes the workflow and the records out of `source`, ranks the tasks, and admits those that can go.
    pub fn load(source: &mut RunSource) -> Self {
        source.restore_edges();
        let (workflow, record) = (source.workflow.clone(), &source.record);
        let jobs = workflow.is_open.then(|| {
            let ended = source.tasks.values().filter(|task| task.state.has_ended()).count();
            Box::new(Jobs::of(&workflow, std::mem::take(&mut source.job_variables), ended))
        });
        // What jobs read and write is their engine's affair, so their run waits for no other.
        let with_files = if workflow.is_open { &Workflow::default() } else { &*workflow };
        let mut run = Self {
            jobs,
            record: RunRecord { counts: Counts::default(), ..record.clone() },
            workflow: workflow.clone(),
            caller: source.caller.take(),
            affinity: AffinityGroups::new(record, &source.uploads),
            files: Catalogue::new(&source.uploads),
            scratch_size: fit::scratch_size(&workflow),
            is_ranked_by_time: false,
            mean_duration: Duration::ZERO,
            tasks: Vec::with_capacity(workflow.tasks.len()),
            graph: Graph::of(&workflow),
            groups: Groups::default(),
            kinds: Default::default(),
            // A dry run makes no files.
            needs_affinity: record.workdir.is_none() && source.input_sizes.is_none(),
            footprint: Footprint::of(with_files, record.id, record.workdir.as_deref()),
            survey: SurveyState::at_start(record),
            temporary: TemporaryFiles::for_workflow(&workflow),
            output_sizes: Default::default(),
            notice_counts: BTreeMap::new(),
            scratch_users: 0,
            probing: 0,
            undecided: Default::default(),
            has_new_failure: false,
            moved: Vec::new(),
            unstored: Unstored { run: true, ..Unstored::default() },
        };
        // A `retry` has reopened these records only in memory so far.
        if record.state == RunState::Queued {
            let reopened = source.tasks.iter().filter(|(_, record)| !record.state.has_ended());
            run.unstored.tasks.extend(reopened.map(|(id, _)| *id));
        }
        let mut durations = Vec::with_capacity(workflow.tasks.len());
        for task in workflow.task_ids().map(|id| workflow.task(id)) {
            let given_input = source.input_sizes.as_ref().map(|sizes| given_input(task, sizes));
            durations.push(run.add_task(
                task,
                source.tasks.remove(&task.id()),
                given_input,
                &mut source.history,
            ));
        }
        run.find_affinity_groups();
        run.index_stored_files();
        run.resume_recovery();
        // Jobs all keep the same rank, so they go in the order in which they came.
        if !run.is_for_jobs() {
            run.rank_all(&durations);
        }
        for task in workflow.task_ids() {
            run.review_temporary_files(task);
        }
        run.admit_first_tasks();
        for job in workflow.task_ids().filter(|_| workflow.is_open) {
            if run.task(job).record.attempts > 0 && !run.phase(job).has_ended() {
                run.on_job_started(job);
            }
        }
        run
    }

    /// Adds the workflow's next task, as yet without its rank. Returns its duration, if that is known.
    pub(super) fn add_task(
        &mut self,
        task: TaskView,
        stored: Option<TaskRecord>,
        given_input: Option<InputSize>,
        predictor: &mut Predictor,
    ) -> Option<Duration> {
        let is_stored = stored.is_some();
        let record = stored.unwrap_or_else(|| TaskRecord::untouched(task));
        let phase = match record.state {
            state if state.has_ended() => Phase::Ended,
            _ if task.is_expanded() => Phase::Joining { members_left: task.awaited().count() },
            TaskState::Running => Phase::Running,
            _ => Phase::Waiting { parents_left: task.awaited().count() },
        };
        // An expanded group is counted through its members.
        if !task.is_expanded() {
            let counts = &mut self.record_mut().counts;
            counts.total += 1;
            *counts.of(record.state) += 1;
        }
        let is_surveyed = !matches!(self.survey, SurveyState::NotNeeded) && !task.is_sandboxed();
        let may_be_sampled = task.sampling().is_some() && given_input.is_none();
        let given_input = given_input.or(task.job().and_then(|job| job.input_bytes).map(InputSize::Total));
        let unmeasured = if task.inputs().is_empty() && task.gatherer().is_none() {
            InputSize::Unavailable
        } else {
            InputSize::NotMeasured
        };
        let (kind, _) = self.kinds.insert_full(task.kind(&self.record.owner));
        self.tasks.push(Task {
            phase,
            rank: UNKNOWN_DURATION,
            kind,
            input: given_input.unwrap_or(unmeasured),
            is_undecided: task.is_unexpanded() || (record.attempts == 0 && (is_surveyed || may_be_sampled)),
            is_stored,
            has_slot: false,
            follows_failure: false,
            record,
        });
        self.count_in_groups(task);
        if task.is_expanded() { Some(Duration::ZERO) } else { self.facts(task.id()).duration(predictor).0 }
    }

    /// Puts the tasks that have just been added into affinity groups.
    pub(super) fn find_affinity_groups(&mut self) {
        if !self.needs_affinity {
            return;
        }
        for task in self.affinity.catch_up(&self.workflow).map(TaskId::from_index) {
            self.update_affinity_need(task);
        }
    }

    fn rank_all(&mut self, durations: &[Option<Duration>]) {
        let assumed: Vec<Duration> =
            durations.iter().map(|known| known.unwrap_or(UNKNOWN_DURATION)).collect();
        for (task, rank) in self.tasks.iter_mut().zip(self.graph.ranks(&assumed)) {
            task.rank = rank;
        }
        let counted = self.workflow.task_ids().filter(|id| !self.workflow.task(*id).is_expanded());
        let known: Vec<Duration> = counted.filter_map(|id| durations[id.index()]).collect();
        let total = known.iter().fold(Duration::ZERO, |total, next| total.saturating_add(*next));
        self.is_ranked_by_time = known.len() as u64 == self.record.counts.total;
        self.mean_duration = total / u32::try_from(known.len()).unwrap_or(u32::MAX).max(1);
    }
}

/// The members of a `split` or a `tune` take their input's size from their group.
fn given_input(task: TaskView, sizes: &BTreeMap<String, Bytes>) -> InputSize {
    let is_part = matches!(task.role(), Some(Role::Part(_) | Role::Setting { .. }));
    let named = if is_part { task.group() } else { Some(task) };
    let size = named.and_then(|named| sizes.get(named.name()));
    InputSize::measured(size.map(|size| task.share_of(*size)))
}
