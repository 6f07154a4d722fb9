//! Reads the successes of runs in store format 1, which kept them in the store and not with the project.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{FileFacts, Mentions, ResultId, StoredSuccess};
use highwater_common::units::Time;
use highwater_common::workflow::Workflow;
use serde::Deserialize;

use crate::provenance::{examinee, is_made_in_one_piece, provenance, result_of_attempt, upstream};

/// The parts of a task's record in format 1 that say whether it can be reused.
#[derive(Debug, Deserialize)]
pub struct StoredTask {
    attempts: u32,
    proof: Option<StoredProof>,
}

#[derive(Debug, Deserialize)]
struct StoredProof {
    run: RunId,
    /// A task that was retried in a later format has none, and its success is in the project.
    at: Option<Time>,
    #[serde(default)]
    inputs: Vec<Option<FileFacts>>,
    #[serde(default)]
    outputs: Vec<FileFacts>,
    #[serde(default)]
    mentions: Mentions,
}

/// The latest success of each task.
#[derive(Debug, Default)]
pub struct StoredSuccesses {
    pub all: Vec<StoredSuccess>,
    /// The tasks for which older runs do not count.
    settled: HashSet<String>,
}

impl StoredSuccesses {
    /// Adds the records of one run. Runs must be added newest first.
    pub fn add(&mut self, project: &Path, workflow: &Workflow, mut records: BTreeMap<TaskId, StoredTask>) {
        let (results, params) = (results(workflow, &records), Arc::new(workflow.params.clone()));
        for task in workflow.task_ids().map(|id| workflow.task(id)) {
            let Some(record) = records.remove(&task.id()) else { continue };
            // Without outputs, no file shows that an older success still holds after a failure.
            let is_last_word = record.proof.is_some() || (record.attempts > 0 && task.outputs().is_empty());
            let is_whole = is_made_in_one_piece(task) && !task.group().is_some_and(is_made_in_one_piece);
            if !is_last_word || !is_whole || !self.settled.insert(task.name().into()) {
                continue;
            }
            let Some(proof @ StoredProof { at: Some(ended_at), .. }) = record.proof else { continue };
            let parents = upstream(task, |parent| results[parent.index()]);
            self.all.push(StoredSuccess {
                task: examinee(workflow, task),
                provenance: provenance(workflow, task, project, results[task.id().index()], parents),
                run: proof.run,
                ended_at,
                params: params.clone(),
                inputs: proof.inputs,
                outputs: proof.outputs,
                mentions: proof.mentions,
            });
        }
    }
}

fn results(workflow: &Workflow, records: &BTreeMap<TaskId, StoredTask>) -> Vec<ResultId> {
    let mut results = vec![ResultId::default(); workflow.tasks.len()];
    for task in workflow.task_ids().rev().map(|id| workflow.task(id)) {
        let proof = records.get(&task.id()).and_then(|record| record.proof.as_ref());
        results[task.id().index()] = if is_made_in_one_piece(task) {
            proof.map(|proof| result_of_attempt(proof.run, task.name(), 0)).unwrap_or_default()
        } else {
            task.members().into_iter().flatten().map(|member| results[member.index()]).sum()
        };
    }
    results
}
