//! The state of one live run. Its records change only through methods that note them for the store.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{self, RunState, TaskState};
use highwater_common::history::Kind;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{Caller, Topic, Workdir};
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::{Expansion, Footprint, Policy, Workflow};
use indexmap::IndexSet;

use super::affinity::AffinityGroups;
use super::catalogue::Catalogue;
use super::survey_state::SurveyState;
use super::task::Task;
use super::temporary_files::TemporaryFiles;
use super::{Graph, Phase};
use crate::kinds::TaskFacts;
use crate::outbox::Outbox;
use crate::records::{Record, RunRecord, Stop, TaskRecord, Variable};

/// The `max_parallel` slots of one group.
#[derive(Default)]
pub(super) struct Slots {
    pub taken: u32,
    /// For each member that waits for a slot: the tasks to admit once it has one. That is the member itself, or the
    /// tasks inside it if it has been expanded already, as in a `retry` or a plan.
    pub waiting: BTreeMap<TaskId, Vec<TaskId>>,
}

/// The sampling of one kind.
pub(super) struct Sampled {
    /// The task whose samples stand for the whole kind.
    pub sampled_task: TaskId,
    pub waiting: Vec<TaskId>,
}

#[derive(Default)]
pub(super) struct Groups {
    /// How many groups have neither been expanded nor ended.
    pub unexpanded: usize,
    pub has_any: bool,
    /// The first so many of the groups that are written in the workflow's file.
    pub in_file: Vec<TaskId>,
    pub slots: BTreeMap<TaskId, Slots>,
    /// The key is the position of a kind.
    pub sampled: BTreeMap<usize, Sampled>,
    /// The chosen setting for each tuned kind and class of input size.
    pub settings: HashMap<(usize, i64), Vec<String>>,
}

/// The jobs of one throttle's group.
#[derive(Default)]
pub(super) struct Throttled {
    /// How many have passed the throttle, and have not ended.
    pub taken: u32,
    pub waiting: BTreeSet<TaskId>,
}

/// What only a run that was opened for jobs has.
pub(super) struct Jobs {
    pub ids: HashMap<Box<str>, TaskId>,
    /// The variables of all the jobs. A job has their positions here.
    pub variables: IndexSet<Variable>,
    /// How many of the variables, and how many ends of jobs, the store has been given.
    pub stored_variables: usize,
    pub ended: usize,
    /// An estimate of the memory that the text of the jobs takes.
    pub bytes: usize,
    pub throttles: HashMap<String, Throttled>,
    /// An earlier state of the workflow, which a request was reading when jobs were added.
    pub spare_workflow: Option<Arc<Workflow>>,
}

/// What has changed since it was last handed to the store.
#[derive(Default)]
pub(super) struct Unstored {
    pub run: bool,
    pub tasks: BTreeSet<TaskId>,
    pub expansions: Vec<Expansion>,
    pub ended_without_attempt: Vec<TaskId>,
    pub jobs: Vec<TaskId>,
    pub ended_jobs: Vec<TaskId>,
}

pub struct Run {
    pub workflow: Arc<Workflow>,
    pub caller: Option<Arc<Caller>>,
    /// The tasks that share undeclared files. There are none in a run with a `workdir`.
    pub affinity: AffinityGroups,
    pub scratch_size: Bytes,
    /// Whether all durations were known when the tasks were ranked, so that ranks are real lengths of time.
    pub is_ranked_by_time: bool,
    /// The mean of the durations that were known when the run arrived.
    pub mean_duration: Duration,
    pub(super) record: RunRecord,
    pub(super) tasks: Vec<Task>,
    pub(super) graph: Graph,
    pub(super) groups: Groups,
    pub(super) jobs: Option<Box<Jobs>>,
    pub(super) kinds: IndexSet<Kind>,
    pub(super) needs_affinity: bool,
    /// The paths that the run may write.
    pub(super) footprint: Footprint,
    pub(super) survey: SurveyState,
    pub(super) files: Catalogue,
    pub(super) temporary: Option<Box<TemporaryFiles>>,
    /// The sizes of the outputs that the run's attempts have reported.
    pub(super) output_sizes: HashMap<PathBuf, Bytes>,
    pub(super) notice_counts: BTreeMap<Topic, usize>,
    /// How many tasks have not ended, and use the scratch or may have members that do.
    pub(super) scratch_users: usize,
    /// How many tasks are in [`Phase::Probing`].
    pub(super) probing: usize,
    /// The tasks in [`Phase::Deciding`], in order.
    pub(super) undecided: VecDeque<TaskId>,
    /// Whether a task has failed since `--fail-fast` was last checked.
    pub(super) has_new_failure: bool,
    /// The tasks whose phase has changed since the run's queue last caught up.
    pub(super) moved: Vec<TaskId>,
    pub(super) unstored: Unstored,
}

impl Run {
    pub fn id(&self) -> RunId {
        self.record.id
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    pub fn record_mut(&mut self) -> &mut RunRecord {
        self.unstored.run = true;
        &mut self.record
    }

    pub fn task(&self, task: TaskId) -> &Task {
        &self.tasks[task.index()]
    }

    /// For an id that comes from outside, and so may be of no task.
    pub fn find_task(&self, task: TaskId) -> Option<&Task> {
        self.tasks.get(task.index())
    }

    pub fn task_record_mut(&mut self, task: TaskId) -> &mut TaskRecord {
        self.unstored.tasks.insert(task);
        &mut self.tasks[task.index()].record
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub fn phase(&self, task: TaskId) -> &Phase {
        &self.task(task).phase
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn kind(&self, task: TaskId) -> &Kind {
        &self.kinds[self.task(task).kind]
    }

    pub fn kinds(&self) -> impl ExactSizeIterator<Item = &Kind> {
        self.kinds.iter()
    }

    pub fn has_kind(&self, kind: &Kind) -> bool {
        self.kinds.contains(kind)
    }

    pub fn facts(&self, id: TaskId) -> TaskFacts<'_> {
        let input = self.task(id).input.total();
        TaskFacts {
            exceeded: self.task(id).record.setbacks().exceeded,
            sampled: self.extrapolate(id, input),
            ..TaskFacts::untried(self.workflow.task(id), self.kind(id), input)
        }
    }

    /// Digests all that is known to decide what a task does. Another build may give other digests, which only makes
    /// one task look new.
    pub fn work_digest(&self, id: TaskId) -> u32 {
        let (task, mut hasher) = (self.workflow.task(id), DefaultHasher::new());
        let command = format!("{:?}", (task.command(), &self.workflow.params));
        let variables: Vec<_> = task.variables().into_iter().chain(task.env()).collect();
        (command, variables, self.task(id).input.total()).hash(&mut hasher);
        (hasher.finish() >> 32) as u32
    }

    pub fn workdir(&self, task: TaskId) -> Workdir {
        let own = Path::new(self.workflow.task(task).workdir());
        match &self.record.workdir {
            Some(directory) if own.as_os_str().is_empty() => Workdir::At(directory.clone()),
            Some(directory) => Workdir::At(directory.join(own)),
            None if own.is_absolute() => Workdir::At(own.into()),
            None => match self.record.reports_on {
                Some(subject) => Workdir::FreshOf(subject, own.into()),
                None => Workdir::Fresh(own.into()),
            },
        }
    }

    /// Returns the variables that the workflow gives a task. Later entries win.
    pub fn task_env(&self, id: TaskId) -> Vec<(String, String)> {
        let task = self.workflow.task(id);
        let params =
            self.workflow.params.iter().map(|(name, value)| (format!("param_{name}"), value.clone()));
        params.chain(task.variables()).chain(task.env()).collect()
    }

    /// Whether the run is a local `exec`, whose caller waits for it and lends it open files.
    pub fn is_attached(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.attach.is_some())
    }

    /// Whether a task's attempts must never give way: a second start could do harm, its room is booked, or it has
    /// given way before.
    pub fn is_protected(&self, id: TaskId) -> bool {
        let task = self.workflow.task(id);
        !task.rerun()
            || task.job().is_some_and(|job| job.reserves_request)
            || self.record().booking.is_some()
            || self.task(id).record.setbacks().gave_way_at.is_some()
    }

    /// Returns how long it takes to checkpoint and stop a task, or `None` if the task could not go on elsewhere.
    pub fn time_to_move(&self, id: TaskId) -> Option<Duration> {
        let task = self.workflow.task(id);
        let checkpoint = task.checkpoint()?;
        let can_move = task.rerun() && !self.affinity.shares_undeclared_files(id);
        can_move.then(|| checkpoint.notice().saturating_add(task.grace()))
    }

    pub fn tasks_left(&self) -> u64 {
        self.record.counts.total - self.record.counts.ended()
    }

    /// Whether all tasks have ended, no job can follow, no temporary file is being removed, and no output is in doubt.
    pub fn has_done_its_work(&self) -> bool {
        self.tasks_left() == 0
            && !self.record.takes_jobs()
            && !self.awaits_removals()
            && !self.awaits_holders()
    }

    pub fn is_probing(&self) -> bool {
        self.probing > 0
    }

    pub fn has_groups(&self) -> bool {
        self.groups.has_any
    }

    pub fn has_unexpanded_groups(&self) -> bool {
        self.groups.unexpanded > 0
    }

    /// Lists the groups that are written in the workflow's file, up to a limit.
    pub fn written_groups(&self) -> &[TaskId] {
        &self.groups.in_file
    }

    pub fn needs_scratch(&self) -> bool {
        self.scratch_users > 0
    }

    /// Returns the number of the current stage, from 1, under a stage policy.
    pub fn stage_number(&self) -> Option<u32> {
        (self.record.policy != Policy::Flow).then_some(self.record.stages_ended + 1)
    }

    /// Returns the tasks whose phase has changed since the last call.
    pub fn take_moved(&mut self) -> Vec<TaskId> {
        std::mem::take(&mut self.moved)
    }

    /// Lists the tasks that have been added or have ended in this batch without any node knowing of it.
    pub fn tasks_known_to_no_node(&self) -> impl Iterator<Item = TaskId> {
        let members = |added: &Expansion| (added.first.index()..).take(added.members.len());
        let added = self.unstored.expansions.iter().flat_map(members).map(TaskId::from_index);
        added.chain(self.unstored.jobs.iter().chain(&self.unstored.ended_without_attempt).copied())
    }

    /// Describes a task's present state, for the clients that follow the run.
    pub fn change(&self, task: TaskId, attempt: Option<api::Attempt>) -> api::Change {
        let record = &self.task(task).record;
        let is_first_start = record.attempts == 1 && record.state == TaskState::Running;
        api::Change {
            task: self.workflow.task(task).name().into(),
            state: record.state,
            reason: record.reason.clone(),
            runs_because: record.runs_because.as_deref().filter(|_| is_first_start).map(String::from),
            attempt,
        }
    }

    /// Hands what has changed to the outbox. If the run is over, it ends the run first.
    pub(super) fn store_changes(&mut self, now: Time, outbox: &mut Outbox) {
        if self.is_over() {
            let (state, reason) = self.conclusion();
            let record = self.record_mut();
            record.state = state;
            record.reason = reason;
            record.ended_at = Some(now);
        }
        let (id, unstored) = (self.id(), std::mem::take(&mut self.unstored));
        self.store_jobs(&unstored, outbox);
        for expansion in unstored.expansions {
            outbox.store(Record::Expansion(id, Box::new(expansion)));
        }
        self.store_tasks(unstored.tasks, outbox);
        for task in unstored.ended_without_attempt {
            if !self.is_too_many_to_announce(task) {
                outbox.announce(id, self.change(task, None));
            }
        }
        if unstored.run {
            outbox.store(Record::Run(Box::new(self.record.clone())));
        }
    }

    fn store_tasks(&mut self, tasks: BTreeSet<TaskId>, outbox: &mut Outbox) {
        let (run, mut series) = (self.id(), Vec::<(TaskId, TaskRecord)>::new());
        for id in tasks {
            let task = &mut self.tasks[id.index()];
            let was_stored = std::mem::replace(&mut task.is_stored, true);
            if was_stored || !task.record.is_reused_in(run) {
                outbox.store(Record::Task(run, id, task.record.clone()));
            } else if !series
                .last_mut()
                .is_some_and(|(first, record)| record.extend_series(*first, id, &task.record))
            {
                series.push((id, task.record.clone()));
            }
        }
        for (first, record) in series {
            outbox.store(Record::Task(run, first, record));
        }
    }

    pub(super) fn conclusion(&self) -> (RunState, Option<String>) {
        if let Some(refusal) = &self.record.refusal {
            return (RunState::Failed, Some(refusal.clone()));
        }
        if let Some(conclusion) = self.conclusion_of_jobs() {
            return conclusion;
        }
        let was_cut_short = self.record.counts.cancelled > 0;
        match self.record.stop {
            Some(Stop::Cancelled) if was_cut_short => return (RunState::Cancelled, None),
            Some(Stop::TimedOut) if was_cut_short => {
                let timeout = duration::human(self.workflow.timeout.unwrap_or_default());
                return (RunState::Failed, Some(format!("it was not done within its timeout of {timeout}")));
            }
            _ => {}
        }
        let mut failed = (self.workflow.task_ids())
            .filter(|id| self.task(*id).record.state == TaskState::Failed)
            .map(|id| self.workflow.task(id))
            .filter(|task| !task.is_expanded() && !task.failure_is_allowed());
        match failed.next() {
            None => (RunState::Succeeded, None),
            Some(first) => {
                (RunState::Failed, Some(format!("{} failed", and_more(first.name(), failed.count()))))
            }
        }
    }
}

/// Returns a phrase such as `align and 3 more`.
pub(super) fn and_more(first: &str, others: usize) -> String {
    if others == 0 { first.into() } else { format!("{first} and {others} more") }
}
