//! The read-only handle through which all questions about the scheduler are asked.

use highwater_common::units::Time;

use crate::cluster::Cluster;
use crate::datasets::Datasets;
use crate::queue::Queue;
use crate::replan::Replanner;
use crate::run::Runs;

#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The latest time that the scheduler has been told.
    pub(crate) now: Time,
    pub(crate) cluster: &'a Cluster,
    pub(crate) datasets: &'a Datasets,
    pub(crate) runs: &'a Runs,
    pub(crate) queue: &'a Queue,
    pub(crate) replanner: &'a Replanner,
    /// Why the store cannot keep results just now.
    pub(crate) store_obstacle: Option<&'a str>,
}
