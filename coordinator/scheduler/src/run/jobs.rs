//! How an open run takes on jobs, and what it keeps about them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use highwater_common::api::{AddedJob, After, RunState, Verdict};
use highwater_common::ids::TaskId;
use highwater_common::jobs::{CheckedJob, size_in_memory};
use highwater_common::text::OsText;
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::{self, JobKeys, MAX_MEMBER_BYTES, MAX_TASKS, Milestone, Workflow};
use highwater_predictor::Predictor;
use indexmap::IndexSet;

use super::Run;
use super::state::{Jobs, Unstored};
use crate::outbox::Outbox;
use crate::records::{Record, Stop, Variable};

/// Why a request about jobs has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unknown(String),
}

/// The jobs of one request, which are added only if all of them can be.
#[derive(Default)]
struct Staged {
    tasks: Vec<workflow::Task>,
    ids: HashMap<String, TaskId>,
    variables: IndexSet<Variable>,
    bytes: usize,
}

fn size_of_variable((name, value): &Variable) -> usize {
    size_of::<Variable>() + name.len() + value.as_bytes().len()
}

impl Jobs {
    /// Returns the state for a workflow that was stored with these variables.
    pub(super) fn of(workflow: &Workflow, variables: Vec<Variable>, ended: usize) -> Self {
        let names = workflow.tasks.iter().map(|task| task.name.as_str().into());
        Self {
            ids: names.zip(workflow.task_ids()).collect(),
            bytes: workflow
                .tasks
                .iter()
                .map(size_in_memory)
                .chain(variables.iter().map(size_of_variable))
                .sum(),
            stored_variables: variables.len(),
            variables: variables.into_iter().collect(),
            ended,
            throttles: HashMap::new(),
            spare_workflow: None,
        }
    }
}

impl Run {
    /// Whether the run was opened for jobs, even if it has been closed since.
    pub fn is_for_jobs(&self) -> bool {
        self.jobs.is_some()
    }

    pub fn find_job(&self, name: &str) -> Option<TaskId> {
        self.jobs.as_ref()?.ids.get(name).copied()
    }

    /// Lists the variables of a job's `env`.
    pub fn job_variables(&self, job: &JobKeys) -> Vec<Variable> {
        let variable = |position: &u32| self.jobs.as_ref()?.variables.get_index(*position as usize).cloned();
        job.variables.iter().filter_map(variable).collect()
    }

    /// Adds all of these jobs or none. A job that the run has already is only named in the answer.
    pub fn add_jobs(
        &mut self,
        now: Time,
        jobs: Vec<CheckedJob>,
        predictor: &mut Predictor,
    ) -> Result<Vec<AddedJob>, JobError> {
        let mut staged = Staged::default();
        let added =
            jobs.into_iter().map(|job| self.stage(now, job, &mut staged)).collect::<Result<_, _>>()?;
        if staged.tasks.is_empty() {
            return Ok(added);
        }
        self.require_room_for(&staged)?;
        let first = self.task_count();
        self.unshared_workflow().tasks.extend(staged.tasks);
        if let Some(jobs) = &mut self.jobs {
            jobs.ids.extend(staged.ids.into_iter().map(|(name, id)| (name.into(), id)));
            jobs.variables.extend(staged.variables);
            jobs.bytes += staged.bytes;
        }
        let workflow = self.workflow.clone();
        for id in (first..workflow.tasks.len()).map(TaskId::from_index) {
            self.add_task(workflow.task(id), None, None, predictor);
            self.unstored.jobs.push(id);
            self.graph.link(&workflow, std::iter::empty());
            self.admit_job(id);
        }
        Ok(added)
    }

    fn require_room_for(&self, staged: &Staged) -> Result<(), JobError> {
        let bytes = self.jobs.as_ref().map_or(0, |jobs| jobs.bytes) + staged.bytes;
        let obstacle = if !self.record.takes_jobs() {
            "has been closed or cancelled, and takes no more jobs".into()
        } else if self.task_count() + staged.tasks.len() > MAX_TASKS {
            format!("may have at most {MAX_TASKS} jobs")
        } else if bytes > MAX_MEMBER_BYTES {
            format!("may have at most {} of arguments, variables and paths", Bytes(MAX_MEMBER_BYTES as u64))
        } else {
            return Ok(());
        };
        Err(JobError::Conflict(format!("run {} {obstacle}. Open another", self.id().short())))
    }

    fn stage(&self, now: Time, mut job: CheckedJob, staged: &mut Staged) -> Result<AddedJob, JobError> {
        let next = TaskId::from_index(self.task_count() + staged.tasks.len());
        let is_named = job.name.is_some();
        let name = job.name.take().unwrap_or_else(|| format!("{}[{}]", job.keys.rule, next.0 + 1));
        let is_raw = |value: &OsText| str::from_utf8(value.as_bytes()).is_err();
        if self.caller.is_none() && !job.keys.clear_env && job.env.values().any(is_raw) {
            return Err(JobError::Invalid(format!(
                "{name} has a variable that is not UTF-8. That needs `clear_env`, or a run with a `caller`"
            )));
        }
        let variables = std::mem::take(&mut job.env).into_iter();
        job.keys.variables = variables.map(|variable| self.position_of(variable, staged)).collect();

        if let Some(id) = self.find_job(&name).or_else(|| staged.ids.get(&name).copied()) {
            let earlier = match id.index().checked_sub(self.task_count()) {
                Some(position) => &staged.tasks[position],
                None => &self.workflow.tasks[id.index()],
            };
            let is_same =
                |keys: &JobKeys| keys.digest == job.keys.digest && keys.variables == job.keys.variables;
            if is_named && earlier.job().is_some_and(is_same) {
                return Ok(AddedJob { name, number: id.0 + 1 });
            }
            return Err(JobError::Conflict(format!(
                "the run has another job named `{name}`. Give this one a new name"
            )));
        }
        job.keys.after = self.conditions(&name, &job.after, staged)?;
        job.keys.submitted_at = now;
        let task = job.into_task(name.clone());
        staged.bytes += size_in_memory(&task);
        staged.tasks.push(task);
        staged.ids.insert(name.clone(), next);
        Ok(AddedJob { name, number: next.0 + 1 })
    }

    /// Most jobs of a run have nearly the same variables, so each name with its value is kept only once.
    fn position_of(&self, variable: Variable, staged: &mut Staged) -> u32 {
        let known = self.jobs.as_ref().map(|jobs| &jobs.variables);
        let position = known.and_then(|known| known.get_index_of(&variable)).unwrap_or_else(|| {
            let size = size_of_variable(&variable);
            let (position, is_new) = staged.variables.insert_full(variable);
            staged.bytes += if is_new { size } else { 0 };
            known.map_or(0, IndexSet::len) + position
        });
        // The limit on a run's bytes is reached long before this saturates.
        u32::try_from(position).unwrap_or(u32::MAX)
    }

    fn conditions(
        &self,
        name: &str,
        after: &[After],
        staged: &Staged,
    ) -> Result<Vec<(TaskId, Milestone)>, JobError> {
        let mut conditions = BTreeSet::new();
        for After { job, when } in after {
            let Some(parent) = self.find_job(job).or_else(|| staged.ids.get(job).copied()) else {
                return Err(JobError::Invalid(format!(
                    "{name} is to come after `{job}`, but no earlier job has that name. Add that job first"
                )));
            };
            conditions.insert((parent, *when));
        }
        Ok(conditions.into_iter().collect())
    }

    /// Returns the workflow, to add jobs to. A request on another thread may be reading it. The run then changes over
    /// to a second copy, which lacks only the latest jobs, so that not every reader costs a copy of all jobs.
    fn unshared_workflow(&mut self) -> &mut Workflow {
        if Arc::get_mut(&mut self.workflow).is_none()
            && let Some(jobs) = &mut self.jobs
        {
            let spare = jobs.spare_workflow.replace(self.workflow.clone());
            if let Some(mut spare) = spare.and_then(Arc::into_inner) {
                spare.tasks.extend_from_slice(&self.workflow.tasks[spare.tasks.len()..]);
                self.workflow = Arc::new(spare);
            }
        }
        Arc::make_mut(&mut self.workflow)
    }

    /// Takes no more jobs. The first verdict that is given stays.
    pub fn close(&mut self, verdict: Option<Verdict>) {
        if self.record.stop.is_none()
            && let Some(open) = &mut self.record_mut().open
        {
            open.is_closed = true;
            open.verdict = open.verdict.or(verdict);
        }
    }

    /// Returns how a run of jobs ends, unless that follows from its jobs as it does from any run's tasks.
    pub(super) fn conclusion_of_jobs(&self) -> Option<(RunState, Option<String>)> {
        let (open, counts) = (self.record.open.as_ref()?, self.record.counts);
        if self.record.stop == Some(Stop::Cancelled) && (!open.is_closed || counts.cancelled > 0) {
            let lease = open.lease.filter(|_| open.is_abandoned).map(duration::human);
            return Some((
                RunState::Cancelled,
                lease.map(|lease| format!("its client was silent for {lease}")),
            ));
        }
        match open.verdict? {
            Verdict::Succeeded => Some((RunState::Succeeded, None)),
            Verdict::Failed if counts.failed > 0 => None,
            Verdict::Failed => Some((RunState::Failed, Some("its client closed it as failed".into()))),
        }
    }

    pub(super) fn store_jobs(&mut self, unstored: &Unstored, outbox: &mut Outbox) {
        let (run, Some(jobs)) = (self.record.id, &mut self.jobs) else { return };
        let first = std::mem::replace(&mut jobs.stored_variables, jobs.variables.len());
        if first < jobs.variables.len() {
            outbox.store(Record::JobVariables(run, first, jobs.variables[first..].iter().cloned().collect()));
        }
        for &id in &unstored.jobs {
            outbox.store(Record::Job(run, id, Box::new(self.workflow.tasks[id.index()].clone())));
        }
        for &id in &unstored.ended_jobs {
            outbox.store(Record::JobEnd(run, jobs.ended as u64, id));
            jobs.ended += 1;
        }
    }
}
