//! Stores workflows, and reads runs with their workflows, tasks and attempts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use highwater_common::api::{self, TaskState};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::Caller;
use highwater_common::workflow::{self, Expansion, Workflow};
use highwater_scheduler::RunSource;
use highwater_scheduler::records::{AttemptRecord, RunRecord, TaskRecord};

use super::kv::Batch;
use super::recovery::RestartBlocker;
use super::{Store, StoreError, keys};

pub enum RunLookup {
    Found(RunId),
    Missing,
    Ambiguous,
}

impl Store {
    /// Stores a new run's workflow and environment. The submission is complete only once the scheduler has written
    /// the run's record.
    pub fn put_workflow(
        &self,
        run: RunId,
        workflow: &Workflow,
        caller: Option<&Caller>,
    ) -> Result<(), StoreError> {
        self.add_live_marker(run, caller)?;
        self.kv.put(keys::workflow(run), workflow)
    }

    /// Marks an ended run as live for a retry, which keeps it from expiring.
    pub fn mark_live(&self, run: RunId, caller: Option<&Caller>) -> Result<(), StoreError> {
        let _no_expiry = self.expiring.lock().unwrap_or_else(PoisonError::into_inner);
        self.require_run(run)?;
        self.cancels.remove(run)?;
        self.add_live_marker(run, caller)
    }

    fn add_live_marker(&self, run: RunId, caller: Option<&Caller>) -> Result<(), StoreError> {
        self.require_room()?;
        let mut batch = Batch::default();
        batch.put(keys::live(run), &run)?;
        if let Some(caller) = caller {
            self.callers.put(run, caller)?;
            batch.put(keys::restart_blocker(run), &RestartBlocker::NeedsCaller)?;
        }
        self.kv.apply(batch).map(drop)
    }

    pub fn run(&self, id: RunId) -> Result<Option<RunRecord>, StoreError> {
        match self.uncommitted.run(id) {
            Some(run) => Ok(Some(run)),
            None => self.kv.get(&keys::run(id)),
        }
    }

    /// Returns the run's workflow, with all the groups that have been expanded and the jobs that have been added.
    pub fn workflow(&self, id: RunId) -> Result<Workflow, StoreError> {
        let mut workflow: Workflow = self.kv.get(&keys::workflow(id))?.ok_or(StoreError::NoWorkflow(id))?;
        for entry in self.kv.scan::<Expansion>(&keys::expansions(id)) {
            let (expansion, count) = (entry?.1, workflow.tasks.len());
            // A store that has lost records may lack an expansion on which later ones build.
            if expansion.first.index() > count || expansion.group.index() >= count {
                return Err(StoreError::NoWorkflow(id));
            }
            workflow.grow(expansion);
        }
        for entry in self.jobs(id, TaskId(0)) {
            let (number, job) = entry?;
            if number.index() != workflow.tasks.len() {
                return Err(StoreError::NoWorkflow(id));
            }
            workflow.tasks.push(job);
        }
        for expansion in self.uncommitted.expansions(id) {
            // Skip an expansion that was committed just now, and so was applied above.
            if workflow.task(expansion.group).members().is_none() {
                workflow.grow(expansion);
            }
        }
        Ok(workflow)
    }

    /// Lists runs, newest first, but no end runs. Each comes with the cursor that continues the list after it.
    pub fn runs(
        &self,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, RunRecord), StoreError>> {
        self.kv.scan_back(keys::ORDER, after.map(keys::order).as_deref()).filter_map(|entry| {
            let found = entry.and_then(|(key, id)| {
                let run = self.run(id)?.filter(|run| run.reports_on.is_none());
                Ok(run.map(|run| (key[keys::ORDER.len()..].to_vec(), run)))
            });
            found.transpose()
        })
    }

    /// `digits` is the start of an id, in lower-case hexadecimal.
    pub fn find_run(&self, digits: &str) -> Result<RunLookup, StoreError> {
        let Ok(whole_bytes) = hex::decode(digits.get(..digits.len() & !1).unwrap_or("?")) else {
            return Ok(RunLookup::Missing);
        };
        let mut found = RunLookup::Missing;
        for entry in self.kv.scan::<RunRecord>(&[keys::RUNS, &whole_bytes].concat()) {
            let id = entry?.1.id;
            match found {
                _ if !id.0.simple().to_string().starts_with(digits) => {}
                RunLookup::Missing => found = RunLookup::Found(id),
                _ => return Ok(RunLookup::Ambiguous),
            }
        }
        Ok(found)
    }

    pub fn task(&self, run: RunId, task: TaskId) -> Result<Option<TaskRecord>, StoreError> {
        if let Some(record) = self.uncommitted.task(run, task) {
            return Ok(Some(record));
        }
        if let Some(record) = self.kv.get::<TaskRecord>(&keys::task(run, task))? {
            return Ok(record.unpack_one(task, task));
        }
        // The record before may stand for a series that includes the task.
        let before = self.kv.scan_back::<TaskRecord>(&keys::tasks(run), Some(&keys::task(run, task))).next();
        Ok(before.transpose()?.and_then(|(key, record)| record.unpack_one(keys::task_in(&key), task)))
    }

    pub fn task_records(&self, run: RunId) -> Result<BTreeMap<TaskId, TaskRecord>, StoreError> {
        let mut records = BTreeMap::new();
        for entry in self.kv.scan::<TaskRecord>(&keys::tasks(run)) {
            let (key, record) = entry?;
            records.extend(record.unpack(keys::task_in(&key)));
        }
        Ok(records)
    }

    pub fn attempts(&self, run: RunId, task: TaskId) -> Result<Vec<AttemptRecord>, StoreError> {
        let stored = self.kv.scan(&keys::attempts_at(run, task)).map(|entry| Ok(entry?.1));
        let mut attempts = stored.collect::<Result<_, StoreError>>()?;
        self.uncommitted.update_attempts(run, task, &mut attempts);
        Ok(attempts)
    }

    /// Returns the state of each of the workflow's tasks, in the order of their ids.
    pub fn states(&self, run: RunId, workflow: &Workflow) -> Result<Vec<TaskState>, StoreError> {
        let mut states: Vec<_> =
            workflow.task_ids().map(|id| TaskRecord::untouched(workflow.task(id)).state).collect();
        for entry in self.kv.scan::<TaskRecord>(&keys::tasks(run)) {
            let (key, record) = entry?;
            let count = 1 + record.proof.map_or(0, |proof| proof.next_results.len());
            states
                .iter_mut()
                .skip(keys::task_in(&key).index())
                .take(count)
                .for_each(|known| *known = record.state);
        }
        for (task, record) in self.uncommitted.tasks(run) {
            if let Some(known) = states.get_mut(task.index()) {
                *known = record.state;
            }
        }
        Ok(states)
    }

    /// Lists the stored attempts of a run, in the order of their tasks.
    pub fn all_attempts(&self, run: RunId) -> impl Iterator<Item = Result<AttemptRecord, StoreError>> {
        self.kv.scan(&keys::attempts(run)).map(|entry| Ok(entry?.1))
    }

    /// Returns up to `limit` of the tasks in `range` with their ids. With `state`, it returns only tasks in that
    /// state.
    pub fn tasks(
        &self,
        run: &RunRecord,
        workflow: &Workflow,
        range: Range<usize>,
        state: Option<TaskState>,
        limit: usize,
    ) -> Result<Vec<(TaskId, api::Task)>, StoreError> {
        let mut found = Vec::new();
        for id in range.map(TaskId::from_index) {
            let task = workflow.task(id);
            let record = self.task(run.id, id)?.unwrap_or_else(|| TaskRecord::untouched(task));
            if state.is_some_and(|state| state != record.state) {
                continue;
            }
            let attempts = if record.attempts == 0 { Vec::new() } else { self.attempts(run.id, id)? };
            let shown = api::Task {
                name: task.name().into(),
                kind: workflow::as_written(&task.kind(&run.owner).name),
                state: record.state,
                reason: record.reason,
                group: task.group().map(|group| group.name().into()),
                members: task.members().filter(|_| task.is_expanded()).map(|members| members.len() as u64),
                reused_from: record
                    .proof
                    .map(|proof| proof.run)
                    .filter(|from| *from != run.id && !task.is_expanded()),
                runs_because: record.runs_because.map(String::from),
                attempts: attempts.into_iter().map(|attempt| attempt.shown).collect(),
            };
            found.push((id, shown));
            if found.len() == limit {
                break;
            }
        }
        // If the run was purged meanwhile, its tasks would wrongly look as if they had never started.
        self.require_run(run.id)?;
        Ok(found)
    }

    /// Loads everything that the scheduler needs to continue a stored run.
    pub fn source(&self, record: RunRecord) -> Result<RunSource, StoreError> {
        let (id, workflow) = (record.id, Arc::new(self.workflow(record.id)?));
        let tasks = self.task_records(id)?;
        let mut running = Vec::new();
        for (task, _) in tasks.iter().filter(|(_, task)| task.state == TaskState::Running) {
            running.extend(self.attempts(id, *task)?.pop());
        }
        let history = self.history_for(&workflow, &record.owner)?;
        // An end run has the caller of the run that it reports on, unless a retry has given it one.
        let caller = match (self.callers.get(id)?, record.reports_on) {
            (None, Some(subject)) => self.callers.get(subject)?.map(Arc::new),
            (own, _) => own.map(Arc::new),
        };
        let job_variables = if workflow.is_open { self.variables.get(id)? } else { Vec::new() };
        let uploads = self.uploads(id)?;
        Ok(RunSource {
            tasks,
            running,
            history,
            caller,
            job_variables,
            uploads,
            ..RunSource::new(record, workflow)
        })
    }
}
