//! What a dry run is asked about.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_common::api::{Booking, Bounds, DEFAULT_CONFIDENCE, NodeSpec};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Listings, Policy, Workflow};
use highwater_predictor::Predictor;

use super::files::FileSizes;

pub struct DryRun<'a> {
    pub workflow: Arc<Workflow>,
    pub policy: Policy,
    pub bounds: Bounds,
    pub nodes: &'a [NodeSpec],
    /// What others take of the nodes. The dry run starts at `Time::EPOCH`.
    pub load: &'a [Booking],
    /// The owner of the default kinds in `history`.
    pub owner: &'a str,
    pub history: Predictor,
    pub input_sizes: BTreeMap<String, Bytes>,
    /// The sizes of the files that are known. With `None`, the nodes share a folder, and no file travels.
    pub travelling_files: Option<FileSizes>,
    pub listings: Listings,
    pub confidence: f64,
    /// As in [`crate::Config`].
    pub oversubscribe: bool,
}

impl<'a> DryRun<'a> {
    /// Under the workflow's own policy, on idle nodes, with only the workflow's figures.
    pub fn new(workflow: Arc<Workflow>, nodes: &'a [NodeSpec]) -> Self {
        Self {
            policy: workflow.policy,
            workflow,
            bounds: Bounds::default(),
            nodes,
            load: &[],
            owner: "",
            history: Predictor::default(),
            input_sizes: BTreeMap::new(),
            travelling_files: None,
            listings: Listings::new(),
            confidence: DEFAULT_CONFIDENCE,
            oversubscribe: false,
        }
    }
}
