//! One run while it lives: its tasks, their queues and its share of the cluster.

mod queue;
mod transitions;
mod trial;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Counts, TaskState};
use highwater_common::history::Kind;
use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::link::{Caller, Workdir};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::{Policy, Workflow};
use highwater_predictor::Predictor;

pub use self::trial::TrialKey;

use self::trial::Trial;
use crate::amount::{Amount, Pool};
use crate::cluster::NodeIndex;
use crate::durability::{Batch, Evidence};
use crate::graph::Graph;
use crate::lane::{Constraint, Lane, Priority};
use crate::planning::{Outlook, Reviews};
use crate::records::{RunRecord, TaskRecord};
use crate::sharing::Turn;
use crate::sizing::{Need, Subject, UNKNOWN_DURATION};
use crate::stages::Stages;

/// Where a task is on its way. All from `Delayed` to `Ready` show as `queued`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// For its parents.
    Waiting,
    /// For the end of its `retry_delay`.
    Delayed,
    /// For the size of its inputs.
    Probing,
    /// For its stage.
    Staged,
    /// For the first tasks of its kind.
    Parked,
    /// For a node in service that is large enough.
    TooLarge,
    /// For room.
    Ready,
    Running,
    Ended,
}

#[derive(Debug)]
pub struct TaskRun {
    pub phase: Phase,
    pub record: TaskRecord,
    pub priority: Priority,
    pub lane: usize,
    pub evidence: Evidence,
    /// When it last became ready.
    pub ready_at: Time,
    /// What its wait counts from, once it has found no room. Other starts of its run then no longer put that off.
    pub waits_since: Option<Time>,
    kind: usize,
    /// It runs as one of the first of its kind.
    is_on_trial: bool,
    parents_left: usize,
    /// A parent failed, or did not run because something else did.
    after_failure: bool,
    input: Input,
    /// Its need, with the revision of its kind and the shape of the cluster that this was worked out for.
    sized: Option<Box<(u64, u64, Need)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    Unknown,
    /// `None` where it has no inputs, or they could not be measured.
    Known(Option<Bytes>),
}

pub struct Run {
    pub record: RunRecord,
    pub workflow: Arc<Workflow>,
    pub caller: Option<Arc<Caller>>,
    pub tasks: Vec<TaskRun>,
    pub lanes: Vec<Lane>,
    pub running: BTreeMap<TaskId, (NodeIndex, AttemptId)>,
    /// Its bounds, with cpus as they count on a node.
    pub pool: Pool,
    /// The nodes that hold room for one of its tasks.
    pub holds: BTreeMap<TaskId, NodeIndex>,
    /// Under a stage policy, once they have been planned.
    pub stages: Option<Stages>,
    /// Its place in the scheduler's turns.
    pub turn: Turn,
    /// A run of the same name that must end first.
    pub behind: Option<RunId>,
    /// It waits neither for that nor for its booking to open.
    pub may_start: bool,
    /// Its plan, if it has one: the tasks that had not ended in the order to place them, each with a node.
    pub route: VecDeque<(TaskId, NodeIndex)>,
    pub outlook: Outlook,
    pub reviews: Reviews,
    /// Every duration was known when it was ranked.
    pub is_ranked_by_time: bool,
    /// The mean of the durations that were known then.
    pub mean_duration: Duration,
    /// The lanes that have ready tasks, and in which one may be able to start.
    pub awake: BTreeSet<usize>,
    /// The batch that stores its submission, or its `retry`.
    pub arrived_in: Batch,
    /// The kinds that are being tried out.
    pub trials: BTreeMap<TrialKey, Trial>,
    graph: Graph,
    kinds: Vec<Kind>,
    /// By kind: how many tasks it has.
    kind_sizes: Vec<u32>,
    /// The sizes of the outputs that its attempts have reported.
    outputs: HashMap<PathBuf, Bytes>,
    /// The number of tasks in [`Phase::Probing`].
    pub probing: usize,
    cpu_unit: Cpus,
    /// The shape of the cluster that its lanes last saw.
    shape: Option<u64>,
    /// Tasks that have just become ready, and may turn out too large.
    unchecked: Vec<TaskId>,
    /// Tasks whose records have to be stored.
    pub changed: BTreeSet<TaskId>,
    /// Tasks that have just ended without an attempt.
    pub passed_over: Vec<TaskId>,
}

impl Run {
    /// A run with no task admitted yet. `inputs` has the sizes that are known already.
    pub fn new(
        mut record: RunRecord,
        workflow: Arc<Workflow>,
        mut stored: BTreeMap<TaskId, TaskRecord>,
        inputs: Option<&BTreeMap<String, Bytes>>,
        predictor: &mut Predictor,
    ) -> Self {
        let (mut kinds, mut constraints) = (indexmap::IndexSet::new(), BTreeMap::new());
        let (mut tasks, mut durations) = (Vec::with_capacity(workflow.tasks.len()), Vec::new());
        let mut known = (0, Duration::ZERO);
        record.counts = Counts { total: workflow.tasks.len() as u64, ..Counts::default() };
        for id in workflow.task_ids() {
            let task = workflow.task(id);
            let task_record = stored.remove(&id).unwrap_or_else(|| TaskRecord::untouched(task));
            *record.counts.of(task_record.state) += 1;
            let size = inputs.and_then(|sizes| sizes.get(task.name()).copied());
            let kind = kinds.insert_full(task.kind(&record.owner)).0;
            let subject =
                Subject { task, kind: &kinds[kind], input: size, exceeded: None, seen: Bytes::ZERO };
            let expected = subject.expectation(predictor).map(|(duration, _)| duration);
            known = expected.map_or(known, |duration| (known.0 + 1, duration.saturating_add(known.1)));
            durations.push(expected.unwrap_or(UNKNOWN_DURATION));
            let next_lane = constraints.len();
            tasks.push(TaskRun {
                phase: match task_record.state {
                    TaskState::Waiting | TaskState::Queued => Phase::Waiting,
                    TaskState::Running => Phase::Running,
                    _ => Phase::Ended,
                },
                record: task_record,
                priority: Priority { rank: Reverse(UNKNOWN_DURATION), task: id },
                lane: *constraints.entry(Constraint::of(task)).or_insert(next_lane),
                evidence: Evidence::default(),
                ready_at: Time::EPOCH,
                waits_since: None,
                kind,
                is_on_trial: false,
                parents_left: task.parents().len(),
                after_failure: false,
                input: if inputs.is_some() || task.inputs().is_empty() {
                    Input::Known(size)
                } else {
                    Input::Unknown
                },
                sized: None,
            });
        }
        let graph = Graph::of(&workflow);
        for (task, rank) in tasks.iter_mut().zip(graph.ranks(&durations)) {
            task.priority.rank = Reverse(rank);
        }
        let mut kind_sizes = vec![0; kinds.len()];
        tasks.iter().for_each(|task| kind_sizes[task.kind] += 1);
        let by_lane: BTreeMap<usize, Constraint> =
            constraints.into_iter().map(|(key, lane)| (lane, key)).collect();
        Self {
            pool: Pool::new(Amount::from(record.bounds)),
            record,
            workflow,
            caller: None,
            tasks,
            lanes: by_lane.into_values().map(Lane::new).collect(),
            running: BTreeMap::new(),
            holds: BTreeMap::new(),
            stages: None,
            turn: Turn::default(),
            behind: None,
            may_start: false,
            route: VecDeque::new(),
            outlook: Outlook::default(),
            reviews: Reviews::default(),
            is_ranked_by_time: known.0 == durations.len(),
            mean_duration: known.1 / u32::try_from(known.0).unwrap_or(u32::MAX).max(1),
            awake: BTreeSet::new(),
            arrived_in: Batch::default(),
            trials: BTreeMap::new(),
            graph,
            kind_sizes,
            kinds: kinds.into_iter().collect(),
            outputs: HashMap::new(),
            probing: 0,
            cpu_unit: Cpus::ONE,
            shape: None,
            unchecked: Vec::new(),
            changed: BTreeSet::new(),
            passed_over: Vec::new(),
        }
    }

    pub fn task(&self, task: TaskId) -> &TaskRun {
        &self.tasks[task.index()]
    }

    pub fn kind(&self, task: TaskId) -> &Kind {
        &self.kinds[self.task(task).kind]
    }

    pub fn children(&self, task: TaskId) -> &[TaskId] {
        self.graph.children(task)
    }

    /// Whether it has tasks that would start if there were room.
    pub fn wants_room(&self) -> bool {
        self.may_start && !(self.awake.is_empty() && self.holds.is_empty())
    }

    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    pub fn lane(&self, task: TaskId) -> &Lane {
        &self.lanes[self.task(task).lane]
    }

    pub fn workdir(&self, task: TaskId) -> Workdir {
        let own = std::path::Path::new(self.workflow.task(task).workdir());
        match &self.record.workdir {
            Some(directory) if own.as_os_str().is_empty() => Workdir::At(directory.clone()),
            Some(directory) => Workdir::At(directory.join(own)),
            None if own.is_absolute() => Workdir::At(own.into()),
            None => Workdir::Fresh(own.into()),
        }
    }

    pub fn is_over(&self) -> bool {
        self.record.counts.ended() == self.record.counts.total
    }

    /// The number of the current stage, from 1.
    pub fn stage_number(&self) -> Option<u32> {
        (self.record.policy != Policy::Flow).then_some(self.record.stages_ended + 1)
    }
}
