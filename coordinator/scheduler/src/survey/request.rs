//! What a survey is asked, and how it gets to know about files.

use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{Examinee, Finding, Listed, ObjectAccess, Shapes};
use highwater_common::workflow::{Policy, Source, Workflow};

use crate::records::RunRecord;

#[derive(Clone, Debug)]
pub struct SurveyRequest {
    pub run: RunId,
    /// A group that is already expanded here is taken to have its final members.
    pub workflow: Arc<Workflow>,
    /// A run without a `workdir` has no files to look at.
    pub directory: Option<PathBuf>,
    pub resume: bool,
    pub targets: Vec<String>,
    pub forced: Vec<String>,
    /// Whether a task with no history may be sized from related kinds. That is not so in a stage or a booking.
    pub may_borrow: bool,
}

impl SurveyRequest {
    pub fn new(record: &RunRecord, workflow: Arc<Workflow>) -> Self {
        Self {
            run: record.id,
            workflow,
            directory: record.workdir.clone(),
            resume: record.resume,
            targets: record.targets.clone(),
            forced: record.forced.clone(),
            may_borrow: record.policy == Policy::Flow && record.booking.is_none(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SurveyError {
    /// A target is unknown, or a node has refused a question.
    #[error("{0}")]
    Refused(String),
    /// The survey can be tried again later.
    #[error("no node is up that could look at the workflow's files")]
    NoNode,
}

/// The survey's view of the project. `nodes` are those that the tasks in question may run on, and so see their files.
/// An empty list allows any node.
pub trait Files {
    fn list(
        &mut self,
        nodes: &[NodeName],
        workdir: PathBuf,
        sources: Vec<Source>,
        access: Option<Box<ObjectAccess>>,
    ) -> Result<Vec<Listed>, SurveyError>;

    fn shapes(&mut self, nodes: &[NodeName], groups: Vec<String>) -> Result<Shapes, SurveyError>;

    /// Returns a finding for each task, in order. The tasks are described only as they are taken from the iterator.
    fn examine(
        &mut self,
        nodes: &[NodeName],
        tasks: &mut dyn Iterator<Item = Examinee>,
    ) -> Result<Vec<Finding>, SurveyError>;
}
