//! A run without a `workdir` has a folder of its own on each node, and no file travels between them. Tasks that
//! share files form a *circle*, and the node on which the first of them starts is the *home* of them all.
//!
//! A circle's tasks are kept to its home by their lane, so placement, stages, plans and probes need no rule of their
//! own. A circle can move for as long as it has nothing at home. After that, a task that its home cannot run fails,
//! and a `retry` makes the circle's files again elsewhere.

mod circles;
mod retry;
mod settling;

use std::collections::BTreeSet;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::TaskView;

pub use self::circles::{CircleId, Circles};
pub use self::retry::Hosts;
use crate::amount::Amount;
use crate::fit;
use crate::lane::{Constraint, Tie};
use crate::records::{Home, NodeRecord, TaskRecord};

/// The circles of one run, and where each is.
#[derive(Debug, Default)]
pub struct Homes {
    /// False for a run with a `workdir`, which has no circles.
    pub is_needed: bool,
    pub circles: Circles,
    /// One for each circle.
    pub places: Vec<Place>,
    /// Circles whose choice of nodes has to be worked out again.
    pub stale: BTreeSet<CircleId>,
    /// Queued tasks that may turn out to have no node.
    pub unchecked: Vec<TaskId>,
    /// The shape of the cluster that all circles have last been compared with.
    pub shape: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Place {
    pub home: Option<Home>,
    /// The tasks that have started at home, and so may have files there.
    pub residents: BTreeSet<TaskId>,
    /// The nodes that its tasks may use.
    pub tie: Tie,
    /// Why no one node can run all its tasks, if waiting would not help.
    pub conflict: Option<String>,
}

impl Homes {
    pub fn is_tied(&self, task: TaskId) -> bool {
        self.circles.of(task).is_some()
    }

    /// The circle of a task, if that has no home yet.
    pub fn homeless_circle(&self, task: TaskId) -> Option<CircleId> {
        self.circles.of(task).filter(|circle| self.places[*circle].home.is_none())
    }
}

/// The memory that a node must have for a task.
#[derive(Clone, Copy, Debug, Default)]
pub struct Least {
    /// What its workflow sets.
    pub fixed: Bytes,
    /// The largest cap that its attempts have outgrown.
    pub outgrown: Option<Bytes>,
}

impl Least {
    pub fn of(task: TaskView, record: &TaskRecord) -> Self {
        Self { outgrown: record.setbacks().exceeded, ..Self::written(task) }
    }

    fn written(task: TaskView) -> Self {
        Self { fixed: fit::least(task, task.scratch().unwrap_or_default()).0, outgrown: None }
    }

    /// A task that has outgrown a cap needs a node with more, or else the largest of `nodes` that it may use.
    fn among<'a>(self, nodes: impl Iterator<Item = &'a NodeRecord>, constraint: &Constraint) -> Bytes {
        let Some(outgrown) = self.outgrown else { return self.fixed };
        let usable = nodes.filter(|node| can_run(node, constraint, Bytes::ZERO));
        let largest = usable.map(|node| node.offer.whole_memory()).max().unwrap_or(Bytes::MAX);
        // The kernel rounds a cap down to whole pages, so a node must be a little larger than that to have more.
        self.fixed.max(largest.min(outgrown + Bytes::kib(128)))
    }
}

fn can_run(node: &NodeRecord, constraint: &Constraint, memory: Bytes) -> bool {
    constraint.allows(&node.name, &Amount::from(&node.offer)) && memory <= node.offer.whole_memory()
}
