//! One change to the store.

use std::sync::Arc;

use highwater_common::api;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::text::OsText;
use highwater_common::workflow::{Expansion, Task, Workflow};
use uuid::Uuid;

use super::{AttemptRecord, DatasetRecord, NodeRecord, RunRecord, TaskRecord};

/// The name and the value of a variable in a job's `env`.
pub type Variable = (String, OsText);

#[derive(Clone, Debug)]
pub enum Record {
    Run(Box<RunRecord>),
    /// The workflow of a new run that nobody has submitted, which is an end run.
    Workflow(RunId, Arc<Workflow>),
    Task(RunId, TaskId, TaskRecord),
    Expansion(RunId, Box<Expansion>),
    /// A job that has been added to an open run.
    Job(RunId, TaskId, Box<Task>),
    /// Variables that jobs have brought, from this position in their run's table on. They may hold secrets.
    JobVariables(RunId, usize, Vec<Variable>),
    /// A job has ended for good, after so many others of its run.
    JobEnd(RunId, u64, TaskId),
    Attempt(Box<AttemptRecord>),
    /// Removes an attempt that its node declined.
    NoAttempt(AttemptId),
    Node(Box<NodeRecord>),
    /// Removes a node that is gone for good.
    NoNode(NodeName),
    Observation(Kind, Box<Observation>),
    Booking(Box<api::Booking>),
    /// Removes the booking with this id, which has ended or was cancelled.
    NoBooking(String),
    Dataset(Box<DatasetRecord>),
    /// Removes the version of a dataset that has this id.
    NoDataset(Uuid),
}
