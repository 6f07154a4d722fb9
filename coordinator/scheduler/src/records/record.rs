//! One change to the store.

use std::sync::Arc;

use highwater_common::api;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::workflow::{Expansion, Workflow};

use super::{AttemptRecord, NodeRecord, RunRecord, TaskRecord};

#[derive(Clone, Debug)]
pub enum Record {
    Run(Box<RunRecord>),
    /// The workflow of a new run that nobody has submitted, which is an end run.
    Workflow(RunId, Arc<Workflow>),
    Task(RunId, TaskId, TaskRecord),
    Expansion(RunId, Box<Expansion>),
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
}
