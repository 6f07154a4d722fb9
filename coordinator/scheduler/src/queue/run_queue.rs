//! The state of one run's queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use highwater_common::ids::{AttemptId, TaskId};
use highwater_common::units::{Bytes, Cpus, Time};

use super::ReadyQueue;
use super::fetching::Fetching;
use super::recent_outputs::RecentOutputs;
use super::stages::Stages;
use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::constraint::{Affinity, Constraint};
use crate::kinds::{ColdStartId, Need};
use crate::outbox::Batch;
use crate::priority::Priority;
use crate::records::Home;
use crate::run::{AffinityId, Blocker, Run};
use crate::timeline::Timeline;

/// Why no task of a run may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    EarlierRun(Blocker),
    BookingOpensAt(Time),
}

/// Where the queue has put a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueStatus {
    /// The task is running, or its run still holds it back.
    NotQueued,
    /// It waits for a node to be asked about its files.
    Unprobed,
    /// It waits for its stage to open.
    Staged,
    /// It waits for the first tasks of its kind.
    ColdStart,
    /// It waits for a node in service that is large enough.
    TooLarge,
    /// It waits for a fetch, without which no node could start it.
    Fetching,
    /// It waits a while before it tries to get its inputs again.
    FetchFailed,
    /// It waits only for room, or for a fetch to a node that has room.
    Ready,
    Ended,
}

/// Says where a restarted coordinator could learn of a task's end, or of the end of its latest attempt.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    /// The batch that stores it.
    pub batch: Batch,
    /// The node that keeps the result until that batch is on disk. `None` if only the coordinator knows.
    pub witness: Option<NodeIndex>,
}

#[derive(Debug)]
pub(super) struct CachedNeed {
    pub need: Need,
    /// The revision of the kind's model, and the shape of the cluster, for which it was worked out.
    pub valid_for: (u64, u64),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub status: QueueStatus,
    pub priority: Priority,
    /// The position of the task's ready queue.
    pub queue: usize,
    /// The position of the ready queue that it would have if it shared no files.
    pub plain_queue: usize,
    /// When it last became ready.
    pub ready_at: Time,
    /// The time from which its seniority counts. It is fixed once the task has found no room.
    pub waiting_since: Option<Time>,
    pub need: Option<Box<CachedNeed>>,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug)]
pub struct Running {
    pub node: NodeIndex,
    pub attempt: AttemptId,
    /// Set if the attempt is one of the first of its kind.
    pub cold_start: Option<ColdStartId>,
}

/// Where one affinity group is, or may go.
#[derive(Debug, Default)]
pub(super) struct Whereabouts {
    /// The node on which the group's first task started.
    pub home: Option<Home>,
    /// The tasks that have started at home, and so may have files there.
    pub residents: BTreeSet<TaskId>,
    pub affinity: Affinity,
    /// Says why no one node can run all the group's tasks, if waiting would not help.
    pub conflict: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Homes {
    /// There is one entry for each affinity group of the run.
    pub groups: Vec<Whereabouts>,
    /// The groups that have to be compared with the cluster again.
    pub stale: BTreeSet<AffinityId>,
    /// Queued tasks that may turn out to have no node.
    pub unchecked: Vec<TaskId>,
    /// The shape of the cluster that all groups were last compared with.
    pub shape: Option<u64>,
}

#[derive(Debug, Default)]
pub struct RunQueue {
    /// The batch that stores the run's submission, or its `retry`.
    pub arrived_in: Batch,
    pub obstacle: Option<Obstacle>,
    /// The memory that the run's attempts use, as last reported.
    pub used: Bytes,
    pub recent_outputs: RecentOutputs,
    pub fetching: Fetching,
    pub(super) tasks: Vec<Entry>,
    pub(super) queues: Vec<ReadyQueue>,
    pub(super) queue_positions: BTreeMap<(Constraint, Affinity), usize>,
    /// The queues that have ready tasks, and in which one may be able to start.
    pub(super) awake: BTreeSet<usize>,
    pub(super) ready_count: usize,
    /// The tasks that have become ready since the last dispatch.
    pub(super) newly_ready: Vec<TaskId>,
    /// The tasks in [`QueueStatus::ColdStart`], each after the position of its kind.
    pub(super) in_cold_start: BTreeSet<(usize, TaskId)>,
    /// The shape of the cluster for which the queues' nodes were worked out.
    pub(super) shape: Option<u64>,
    /// The run's bounds and what it takes of them, with cpus as they count on a node.
    pub(super) bounds: Timeline,
    pub(super) cpu_unit: Cpus,
    pub(super) running: BTreeMap<TaskId, Running>,
    pub(super) scratch_node: Option<NodeIndex>,
    pub(super) homes: Homes,
    /// Under a stage policy: the stages, once they have been planned.
    pub(super) stages: Option<Stages>,
    /// Under `flow`: the tasks of the searched plan in order, each with its planned node. It is empty without a plan.
    pub(super) plan: VecDeque<(TaskId, NodeIndex)>,
    /// For each kind whose last success was on time: the node of that success.
    pub(super) last_on_time: BTreeMap<usize, NodeIndex>,
}

impl RunQueue {
    pub(super) fn empty(run: &Run) -> Self {
        Self {
            bounds: Timeline::new(Amount::from(run.record().bounds)),
            cpu_unit: Cpus::ONE,
            ..Self::default()
        }
    }

    pub(super) fn entry(&self, task: TaskId) -> &Entry {
        &self.tasks[task.index()]
    }

    pub fn status(&self, task: TaskId) -> QueueStatus {
        self.entry(task).status
    }

    pub fn priority(&self, task: TaskId) -> Priority {
        self.entry(task).priority
    }

    pub fn ready_at(&self, task: TaskId) -> Time {
        self.entry(task).ready_at
    }

    /// Fixes the time from which a task's seniority counts, so that other starts of its run do not put that off.
    pub fn keep_seniority(&mut self, task: TaskId, waiting_since: Time) {
        self.tasks[task.index()].waiting_since.get_or_insert(waiting_since);
    }

    pub fn queues(&self) -> &[ReadyQueue] {
        &self.queues
    }

    pub fn queue_position(&self, task: TaskId) -> usize {
        self.entry(task).queue
    }

    pub fn queue_of(&self, task: TaskId) -> &ReadyQueue {
        &self.queues[self.entry(task).queue]
    }

    /// Lists the positions of the queues that placement has to look at.
    pub fn awake(&self) -> impl Iterator<Item = usize> {
        self.awake.iter().copied()
    }

    /// Whether the run has tasks that would start if there were room.
    pub fn wants_room(&self) -> bool {
        self.obstacle.is_none() && self.ready_count > 0
    }

    /// Lists one task of each kind that waits for a cold start.
    pub fn first_in_each_cold_start(&self) -> impl Iterator<Item = TaskId> {
        let next_kind = |(kind, _): &&(usize, TaskId)| {
            self.in_cold_start.range((kind + 1, TaskId::from_index(0))..).next()
        };
        std::iter::successors(self.in_cold_start.first(), next_kind).map(|(_, task)| *task)
    }

    pub fn bounds(&self) -> &Timeline {
        &self.bounds
    }

    pub fn running(&self) -> &BTreeMap<TaskId, Running> {
        &self.running
    }

    pub fn stages(&self) -> Option<&Stages> {
        self.stages.as_ref()
    }

    pub fn plan(&self) -> &VecDeque<(TaskId, NodeIndex)> {
        &self.plan
    }

    pub fn has_plan(&self) -> bool {
        !self.plan.is_empty()
    }
}
