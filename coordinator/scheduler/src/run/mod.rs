//! One run while it lives: its tasks, their queues and its share of the cluster.

mod deciding;
mod filing;
mod groups;
mod homes;
mod queue;
mod sampling;
mod slots;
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
use highwater_common::link::{Caller, Topic, Workdir};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::{Footprint, Policy, Role, TaskView, Workflow};
use highwater_predictor::Predictor;
use indexmap::IndexSet;

pub use self::slots::limit_on;
pub use self::trial::TrialKey;

use self::filing::RecentOutputs;
use self::groups::Groups;
use self::trial::Trial;
use crate::amount::{Amount, Pool};
use crate::cluster::NodeIndex;
use crate::durability::{Batch, Evidence};
use crate::graph::Graph;
use crate::homes::Homes;
use crate::lane::{Constraint, Lane, Priority};
use crate::planning::{Outlook, Reviews};
use crate::records::{RunRecord, TaskRecord, Upstream};
use crate::resume::Precedents;
use crate::scratch::Scratch;
use crate::sharing::Turn;
use crate::sizing::{Need, UNKNOWN_DURATION};
use crate::stages::Stages;

/// Where a task is on its way. All from `Limited` to `Ready` show as `queued`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// For its parents.
    Waiting,
    /// For one of its group's `max_parallel` slots.
    Limited,
    /// For the end of its `retry_delay`.
    Delayed,
    /// For a node to look at its files.
    Probing,
    /// For [`Run::decide`].
    Deciding,
    /// For the samples of its kind.
    Sampling,
    /// For its stage.
    Staged,
    /// For the first tasks of its kind.
    Parked,
    /// For a node in service that is large enough.
    TooLarge,
    /// For room.
    Ready,
    Running,
    /// A group, for its members.
    Joining,
    Ended,
}

#[derive(Debug)]
pub struct TaskRun {
    pub phase: Phase,
    pub record: TaskRecord,
    pub priority: Priority,
    pub lane: usize,
    /// The lane that it would have if it shared no files.
    untied_lane: usize,
    pub evidence: Evidence,
    /// When it last became ready.
    pub ready_at: Time,
    /// What its wait counts from, once it has found no room. Other starts of its run then no longer put that off.
    pub waits_since: Option<Time>,
    kind: usize,
    /// It runs as one of the first of its kind.
    is_on_trial: bool,
    /// It may yet be expanded, sampled or reused.
    is_undecided: bool,
    has_slot: bool,
    upstream: Option<Upstream>,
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
    /// By those, as last reported.
    pub used: Bytes,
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
    /// The paths that it may write.
    pub footprint: Footprint,
    /// An earlier run that may write the same outputs, and must end first.
    pub rival: Option<RunId>,
    /// It waits neither for those nor for its booking to open.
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
    pub scratch: Scratch,
    pub homes: Homes,
    pub groups: Groups,
    precedents: Option<Precedents>,
    graph: Graph,
    lane_of: BTreeMap<Constraint, usize>,
    kinds: IndexSet<Kind>,
    /// By kind: how many tasks it has.
    kind_sizes: Vec<u32>,
    /// By kind: the node of its last success, if that was on time.
    on_time: Vec<Option<NodeIndex>>,
    /// The sizes of the outputs that its attempts have reported.
    outputs: HashMap<PathBuf, Bytes>,
    recent_outputs: RecentOutputs,
    /// How many notices of each topic its tasks have had.
    notice_counts: BTreeMap<Topic, usize>,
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
    /// A run with no task admitted yet. `inputs` has the sizes of a run that is only planned.
    pub fn new(
        mut record: RunRecord,
        workflow: Arc<Workflow>,
        mut stored: BTreeMap<TaskId, TaskRecord>,
        inputs: Option<&BTreeMap<String, Bytes>>,
        precedents: Option<Precedents>,
        predictor: &mut Predictor,
    ) -> Self {
        record.counts = Counts::default();
        let mut run = Self {
            pool: Pool::new(Amount::from(record.bounds)),
            // A run that is only planned makes no files.
            homes: Homes { is_needed: record.workdir.is_none() && inputs.is_none(), ..Homes::default() },
            footprint: Footprint::of(&workflow, record.id, record.workdir.as_deref()),
            record,
            graph: Graph::of(&workflow),
            scratch: Scratch::of(&workflow),
            workflow: workflow.clone(),
            precedents,
            caller: None,
            tasks: Vec::with_capacity(workflow.tasks.len()),
            lanes: Vec::new(),
            lane_of: BTreeMap::new(),
            running: BTreeMap::new(),
            used: Bytes::ZERO,
            holds: BTreeMap::new(),
            stages: None,
            turn: Turn::default(),
            behind: None,
            rival: None,
            may_start: false,
            route: VecDeque::new(),
            outlook: Outlook::default(),
            reviews: Reviews::default(),
            is_ranked_by_time: false,
            mean_duration: Duration::ZERO,
            awake: BTreeSet::new(),
            arrived_in: Batch::default(),
            trials: BTreeMap::new(),
            groups: Groups::default(),
            kind_sizes: Vec::new(),
            on_time: Vec::new(),
            kinds: IndexSet::new(),
            outputs: HashMap::new(),
            recent_outputs: RecentOutputs::default(),
            notice_counts: BTreeMap::new(),
            probing: 0,
            cpu_unit: Cpus::ONE,
            shape: None,
            unchecked: Vec::new(),
            changed: BTreeSet::new(),
            passed_over: Vec::new(),
        };
        let (mut durations, mut known) = (Vec::with_capacity(workflow.tasks.len()), Vec::new());
        for task in workflow.task_ids().map(|id| workflow.task(id)) {
            let size = inputs.map(|sizes| planned_input(task, sizes));
            let expected = run.add_task(task, stored.remove(&task.id()), size, predictor);
            known.extend(expected.filter(|_| !task.is_joining()));
            durations.push(expected.unwrap_or(UNKNOWN_DURATION));
        }
        run.house_new_tasks();
        run.await_remade_files();
        for (task, rank) in run.tasks.iter_mut().zip(run.graph.ranks(&durations)) {
            task.priority.rank = Reverse(rank);
        }
        let total = known.iter().fold(Duration::ZERO, |total, next| total.saturating_add(*next));
        run.is_ranked_by_time = known.len() as u64 == run.record.counts.total;
        run.mean_duration = total / u32::try_from(known.len()).unwrap_or(u32::MAX).max(1);
        run
    }

    /// Takes on the next task, without its rank, and gives its duration if that is known.
    fn add_task(
        &mut self,
        task: TaskView,
        stored: Option<TaskRecord>,
        size: Option<Option<Bytes>>,
        predictor: &mut Predictor,
    ) -> Option<Duration> {
        let (id, record) = (task.id(), stored.unwrap_or_else(|| TaskRecord::untouched(task)));
        let phase = match record.state {
            state if state.has_ended() => Phase::Ended,
            _ if task.is_joining() => Phase::Joining,
            TaskState::Running => Phase::Running,
            _ => Phase::Waiting,
        };
        if !task.is_joining() {
            self.record.counts.total += 1;
            *self.record.counts.of(record.state) += 1;
        }
        let kind = self.kinds.insert_full(task.kind(&self.record.owner)).0;
        self.kind_sizes.resize(self.kinds.len(), 0);
        self.kind_sizes[kind] += u32::from(task.pattern().is_none());
        let lane = self.lane_for(Constraint::of(task));
        let may_be_reused = self.precedents.is_some() && !task.is_sandboxed();
        let may_be_sampled = task.sampling().is_some() && size.is_none();
        self.tasks.push(TaskRun {
            phase,
            priority: Priority { rank: Reverse(UNKNOWN_DURATION), task: id },
            lane,
            untied_lane: lane,
            evidence: Evidence::default(),
            ready_at: Time::EPOCH,
            waits_since: None,
            kind,
            is_on_trial: false,
            is_undecided: task.is_folded() || (record.attempts == 0 && (may_be_reused || may_be_sampled)),
            has_slot: false,
            parents_left: task.awaited().count(),
            after_failure: false,
            upstream: task.group().and_then(|group| self.task(group.id()).record.upstream),
            input: match size {
                None if !task.inputs().is_empty() => Input::Unknown,
                _ => Input::Known(size.flatten()),
            },
            sized: None,
            record,
        });
        self.enrol(task);
        if task.is_joining() {
            return Some(Duration::ZERO);
        }
        self.subject(id).expectation(predictor).map(|(duration, _)| duration)
    }

    fn lane_for(&mut self, constraint: Constraint) -> usize {
        *self.lane_of.entry(constraint).or_insert_with_key(|constraint| {
            self.lanes.push(Lane::new(constraint.clone()));
            self.shape = None;
            self.lanes.len() - 1
        })
    }

    pub fn task(&self, task: TaskId) -> &TaskRun {
        &self.tasks[task.index()]
    }

    pub fn kind(&self, task: TaskId) -> &Kind {
        &self.kinds[self.task(task).kind]
    }

    pub fn last_on_time(&mut self, task: TaskId) -> &mut Option<NodeIndex> {
        self.on_time.resize(self.kinds.len(), None);
        &mut self.on_time[self.tasks[task.index()].kind]
    }

    pub fn children(&self, task: TaskId) -> &[TaskId] {
        self.graph.children(task)
    }

    /// Whether it has tasks that would start if there were room.
    pub fn wants_room(&self) -> bool {
        self.may_start && !(self.awake.is_empty() && self.holds.is_empty())
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.iter()
    }

    /// Has its lanes and sizes worked out afresh.
    pub fn forget_shape(&mut self) {
        self.shape = None;
        self.tasks.iter_mut().for_each(|task| task.sized = None);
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

    /// The variables that the workflow gives a task. Later entries win.
    pub fn task_env(&self, id: TaskId) -> Vec<(String, String)> {
        let task = self.workflow.task(id);
        let params =
            self.workflow.params.iter().map(|(name, value)| (format!("param_{name}"), value.clone()));
        params.chain(task.variables()).chain(task.env()).collect()
    }

    pub fn waits_for_another_run(&self) -> bool {
        self.behind.is_some() || self.rival.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.record.counts.ended() == self.record.counts.total
    }

    /// The number of the current stage, from 1.
    pub fn stage_number(&self) -> Option<u32> {
        (self.record.policy != Policy::Flow).then_some(self.record.stages_ended + 1)
    }
}

/// The members of a `split` or a `tune` have their sizes from their group.
fn planned_input(task: TaskView, sizes: &BTreeMap<String, Bytes>) -> Option<Bytes> {
    let owner =
        if matches!(task.role(), Some(Role::Part(_) | Role::Setting { .. })) { task.group()? } else { task };
    sizes.get(owner.name()).map(|size| task.share_of(*size))
}
