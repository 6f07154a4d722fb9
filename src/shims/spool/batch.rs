//! A batch is what one `sbatch` has submitted: one job, or the elements of an array.

use std::path::PathBuf;
use std::time::Duration;

use highwater_common::api::Milestone;
use highwater_common::ids::RunId;
use highwater_common::units::Time;
use serde::{Deserialize, Serialize};

use crate::shims::engines::Marker;
use crate::shims::notation::file_pattern::{self, Facts};
use crate::shims::notation::indices::Array;
use crate::shims::notation::job_id::JobId;

/// A batch's jobs are counted by their *position*, from 0 and in the order of their indices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: u64,
    pub run: RunId,
    pub name: String,
    pub rule: String,
    pub tag: Option<String>,
    pub user: String,
    pub submitted_at: Time,
    pub array: Option<Array>,
    pub gate: Gate,
    pub tasks: u32,
    pub cpus_per_task: u32,
    /// In MiB, for the whole job.
    pub memory: Option<u64>,
    pub memory_per_cpu: Option<u64>,
    pub gpus: u64,
    pub time_limit: Option<Duration>,
    pub may_requeue: bool,
    pub partition: String,
    pub account: Option<String>,
    pub qos: String,
    pub comment: Option<String>,
    /// The script's path, with its arguments.
    pub command: Option<String>,
    pub submit_line: String,
    pub workdir: PathBuf,
    /// The patterns of the job's three files.
    pub input: String,
    pub output: String,
    pub error: String,
    /// An engine's jobs have one each, by position.
    pub markers: Vec<Marker>,
}

/// What a batch waits for before it may start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// The value of `--dependency`.
    pub text: Option<String>,
    pub prerequisites: Vec<Prerequisite>,
    /// Whether one prerequisite is enough.
    pub needs_any: bool,
    /// Whether a job stays pending when its prerequisites can never be met. Otherwise it is cancelled.
    pub outlasts_failure: bool,
    pub not_before: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prerequisite {
    pub batch: u64,
    pub part: Part,
    pub when: Milestone,
    /// How long ago the jobs must have started, for [`Milestone::Start`].
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    All,
    Position(usize),
    /// The element with the index of the job that waits, or all if there is no such element.
    SameIndex,
}

impl Batch {
    pub fn size(&self) -> usize {
        self.array.as_ref().map_or(1, |array| array.indices.len())
    }

    pub fn cpus(&self) -> u32 {
        self.tasks.saturating_mul(self.cpus_per_task)
    }

    pub fn index(&self, position: usize) -> Option<u32> {
        self.array.as_ref().map(|array| array.indices[position])
    }

    pub fn position_of_index(&self, index: u32) -> Option<usize> {
        self.array.as_ref()?.indices.binary_search(&index).ok()
    }

    /// Returns a job's own number. As in Slurm, the last element has the array's id, and the others the ids after it.
    pub fn job_id(&self, position: usize) -> u64 {
        self.id + ((position + 1) % self.size()) as u64
    }

    pub fn position_of_job_id(&self, job_id: u64) -> Option<usize> {
        let offset = usize::try_from(job_id.checked_sub(self.id)?).ok().filter(|it| *it < self.size())?;
        Some((offset + self.size() - 1) % self.size())
    }

    /// Returns the positions of the jobs that an id names.
    pub fn positions(&self, id: &JobId) -> Vec<usize> {
        match &id.indices {
            None if id.number == self.id => (0..self.size()).collect(),
            None => self.position_of_job_id(id.number).into_iter().collect(),
            Some(_) if id.number != self.id => Vec::new(),
            Some(indices) => indices.iter().filter_map(|index| self.position_of_index(*index)).collect(),
        }
    }

    /// Returns `12` for a single job, and `12_3` for an element.
    pub fn shown_id(&self, position: usize) -> String {
        self.index(position).map_or(self.id.to_string(), |index| format!("{}_{index}", self.id))
    }

    /// Returns the name that the job has in its run.
    pub fn task_name(&self, position: usize) -> String {
        let tag = self.tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("{}[{}{tag}]", self.rule, self.shown_id(position))
    }

    /// Fills one of the batch's patterns in, and returns an absolute path.
    pub fn path(&self, pattern: &str, position: usize, node: &str) -> String {
        let (job_id, index, name, user) =
            (self.job_id(position), self.index(position), &self.name, &self.user);
        let facts = Facts { job_id, array_id: self.id, index, step: None, name, user, node };
        self.workdir.join(file_pattern::expand(pattern, facts)).to_string_lossy().into_owned()
    }

    #[cfg(test)]
    pub fn example(id: u64, run: u128, array: Option<&str>) -> Self {
        let text = || String::from("x");
        Self {
            id,
            run: RunId(uuid::Uuid::from_u128(run)),
            name: text(),
            rule: text(),
            tag: None,
            user: text(),
            submitted_at: Time::EPOCH,
            array: array.and_then(Array::parse),
            gate: Gate::default(),
            tasks: 1,
            cpus_per_task: 1,
            memory: None,
            memory_per_cpu: None,
            gpus: 0,
            time_limit: None,
            may_requeue: true,
            partition: text(),
            account: None,
            qos: text(),
            comment: None,
            command: None,
            submit_line: text(),
            workdir: "/".into(),
            input: text(),
            output: text(),
            error: text(),
            markers: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_has_an_id_of_its_own_and_the_last_has_the_arrays() {
        let batch = Batch::example(10, 1, Some("2-6:2"));
        assert_eq!([0, 1, 2].map(|position| batch.job_id(position)), [11, 12, 10]);
        let named = |text| batch.positions(&JobId::parse(text).unwrap());
        assert_eq!([named("10"), named("12"), named("10_[1-4]")], [vec![0, 1, 2], vec![1], vec![0, 1]]);
        assert!([named("9"), named("13"), named("11_2")].iter().all(Vec::is_empty));
    }
}
