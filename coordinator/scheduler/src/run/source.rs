//! All that a run is made from, whether it is new, restored or retried.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_common::content::Upload;
use highwater_common::ids::TaskId;
use highwater_common::link::Caller;
use highwater_common::units::Bytes;
use highwater_common::workflow::Workflow;
use highwater_predictor::Predictor;

use crate::records::{AttemptRecord, RunRecord, TaskRecord, Variable};

pub struct RunSource {
    pub record: RunRecord,
    pub workflow: Arc<Workflow>,
    pub caller: Option<Arc<Caller>>,
    /// In an open run: the table of its jobs' variables.
    pub job_variables: Vec<Variable>,
    /// The files that the run was submitted with.
    pub uploads: Vec<Upload>,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    /// The attempts that had not ended.
    pub running: Vec<AttemptRecord>,
    /// The models of the run's kinds.
    pub history: Predictor,
    /// Each task's input size, by the task's name. Only a dry run has these, since it cannot ask a node.
    pub input_sizes: Option<BTreeMap<String, Bytes>>,
}

impl RunSource {
    pub fn new(record: RunRecord, workflow: Arc<Workflow>) -> Self {
        Self {
            record,
            workflow,
            caller: None,
            job_variables: Vec::new(),
            uploads: Vec::new(),
            tasks: BTreeMap::new(),
            running: Vec::new(),
            history: Predictor::default(),
            input_sizes: None,
        }
    }
}
