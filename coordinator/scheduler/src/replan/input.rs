//! Turns what is left of a run, and what is on the nodes, into a problem for the planner.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::time::Duration;

use highwater_common::api::Window;
use highwater_common::ids::TaskId;
use highwater_common::units::{Time, duration};
use highwater_common::workflow::{Policy, When};
use highwater_planner::{Problem, Site, Task};

use super::transfers::bytes_to_move;
use crate::amount::Amount;
use crate::cluster::{Cluster, Node, NodeIndex};
use crate::kinds::{Kinds, UNKNOWN_DOUBT, UNKNOWN_DURATION};
use crate::memory_forecast::MemoryForecast;
use crate::priority::Contender;
use crate::queue::{QueueStatus, RunQueue};
use crate::run::{Phase, Run, limit_on};
use crate::timeline::{Claim, Viewpoint};

/// Lengths and amounts are capped at thirty years and a pebibyte, so that no sum of them overflows.
const LONGEST_MS: u64 = 1 << 40;
const LARGEST: i64 = 1 << 50;
/// The positions of memory and cpus in the planner's amounts.
const MEMORY: usize = 0;
const CPUS: usize = 1;
/// A searched plan gains about this share of a run's time, so forecasts must save more to take its place.
const CLEAR_SAVING: f64 = 0.05;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// To see what may start now. This covers only the tasks that wait for parents or for room. Room that is held for
    /// other runs counts as taken, unless this task of the run outranks them.
    NextSteps(&'a Contender),
    /// To search for a plan and estimate its end. The plan starts at this time.
    Review(Time),
    /// To find a length that no plan can beat. There are no barriers between stages.
    LowerBound,
}

pub struct PlannerInput {
    pub problem: Problem,
    /// The task behind each task of the problem. `None` stands for the barrier between two stages, or for a transfer.
    pub tasks: Vec<Option<TaskId>>,
    /// The node behind each site of the problem.
    pub nodes: Vec<NodeIndex>,
    /// How many tasks have no known duration.
    pub unknown: usize,
    /// How many tasks were left out, because no node can hold them or a task before them.
    pub left_out: usize,
    /// By how many byte-milliseconds the tasks' forecasts are below their peaks.
    saved_by_forecasts: f64,
}

/// Rounds to the nearest millisecond.
pub fn millis(duration: Duration) -> u64 {
    let rounded = duration.saturating_add(Duration::from_micros(500)).as_millis();
    u64::try_from(rounded).unwrap_or(u64::MAX).min(LONGEST_MS)
}

/// Lists the tasks that have not started, by stage and priority and each after its parents. Each comes with the node
/// that the run's present plan has for it.
pub fn pending_in_order(run: &Run, queue: &RunQueue) -> Vec<(TaskId, Option<NodeIndex>)> {
    let is_pending = |task: &TaskId| run.phase(*task).is_pending();
    let parents_of = |task: TaskId| run.workflow.task(task).parents();
    let mut parents_left: HashMap<TaskId, usize> = (run.workflow.task_ids().filter(is_pending))
        .map(|task| (task, parents_of(task).iter().filter(|parent| is_pending(parent)).count()))
        .collect();
    let entry =
        |task: TaskId| Reverse((queue.stages().map_or(0, |stages| stages.ahead(task)), queue.priority(task)));
    let mut free: BinaryHeap<_> =
        parents_left.iter().filter(|(_, left)| **left == 0).map(|(task, _)| entry(*task)).collect();
    let planned_nodes: HashMap<TaskId, NodeIndex> = queue.plan().iter().copied().collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, next))) = free.pop() {
        order.push((next.task, planned_nodes.get(&next.task).copied()));
        for &child in run.graph().children(next.task) {
            // A `retry` can add edges to the graph that the workflow lacks, and those were not counted above.
            let is_counted = parents_of(child).binary_search(&next.task).is_ok();
            if is_counted && let Some(left) = parents_left.get_mut(&child) {
                *left -= 1;
                if *left == 0 {
                    free.push(entry(child));
                }
            }
        }
    }
    order
}

/// The planner's amounts are lists of numbers: memory, cpus, and then these resources.
struct Dimensions(BTreeSet<String>);

impl Dimensions {
    fn of(&self, amount: &Amount) -> Vec<i64> {
        let resources = self.0.iter().map(|name| amount.count(name));
        let counts = [amount.memory.0, amount.cpus.millis()].into_iter().chain(resources);
        counts.map(|count| i64::try_from(count).unwrap_or(LARGEST).min(LARGEST)).collect()
    }
}

struct Builder<'a> {
    run: &'a Run,
    purpose: Purpose<'a>,
    /// The moment that is 0 to the planner.
    origin: Time,
    dimensions: Dimensions,
    sites: HashMap<NodeIndex, usize>,
    positions: HashMap<TaskId, usize>,
    /// For each group with `max_parallel`: the positions of its members so far.
    limited: HashMap<TaskId, Vec<usize>>,
    /// The stage of the last task, and the position of the barrier before that stage.
    stage: usize,
    barrier: Option<usize>,
    /// The positions of the transfers so far.
    transfers: Vec<usize>,
    /// The tasks that will be skipped if nothing fails, which is what a plan assumes.
    skipped: BTreeSet<TaskId>,
    input: PlannerInput,
}

impl PlannerInput {
    /// `pending` has each task after its parents, with the node that it was last planned for.
    pub fn new(
        now: Time,
        purpose: Purpose,
        pending: &[(TaskId, Option<NodeIndex>)],
        run: &Run,
        queue: &mut RunQueue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) -> Self {
        let nodes: Vec<NodeIndex> = cluster.present().map(|(index, _)| index).collect();
        let resources = queue.queues().iter().flat_map(|queue| queue.constraint.resources.keys().cloned());
        let mut builder = Builder {
            run,
            purpose,
            origin: if let Purpose::Review(start) = purpose { start } else { now },
            dimensions: Dimensions(resources.collect()),
            sites: nodes.iter().copied().zip(0..).collect(),
            positions: HashMap::new(),
            limited: HashMap::new(),
            stage: 0,
            barrier: None,
            transfers: Vec::new(),
            skipped: BTreeSet::new(),
            input: Self {
                problem: Problem::default(),
                tasks: Vec::new(),
                nodes,
                unknown: 0,
                left_out: 0,
                saved_by_forecasts: 0.0,
            },
        };
        builder.add_sites(now, queue, cluster);
        builder.add_running(queue, cluster, kinds);
        for &(task, node) in pending {
            builder.add_pending(task, node, queue, cluster, kinds);
        }
        builder.input
    }

    /// Returns for how long the tasks would fill all the nodes' memory, or all their cpus if that is longer.
    pub fn work(&self) -> Duration {
        let filling_ms = |dimension: usize| self.area(dimension) / self.total_capacity(dimension);
        duration::from_seconds(filling_ms(MEMORY).max(filling_ms(CPUS)) / 1000.0)
    }

    /// Whether placing tasks by their memory over time matters to the run: it saves a clear share of its memory, and
    /// memory runs out before cpus do.
    pub fn gains_by_forecasts(&self) -> bool {
        let room = |dimension: usize| {
            let bound = self.problem.bound.as_ref().map_or(f64::INFINITY, |bound| bound[dimension] as f64);
            self.total_capacity(dimension).min(bound)
        };
        let at_peaks = self.area(MEMORY) + self.saved_by_forecasts;
        self.saved_by_forecasts > at_peaks * CLEAR_SAVING
            && at_peaks / room(MEMORY) > self.area(CPUS) / room(CPUS)
    }

    fn area(&self, dimension: usize) -> f64 {
        self.problem.tasks.iter().map(|task| task.amount[dimension] as f64 * task.length as f64).sum()
    }

    fn total_capacity(&self, dimension: usize) -> f64 {
        self.problem.sites.iter().map(|site| site.capacity[dimension] as f64).sum()
    }
}

impl Builder<'_> {
    fn is_review(&self) -> bool {
        matches!(self.purpose, Purpose::Review(_))
    }

    fn add_sites(&mut self, now: Time, queue: &RunQueue, cluster: &Cluster) {
        let sites = self.input.nodes.iter().map(|node| self.site(now, &cluster[*node])).collect();
        let problem = &mut self.input.problem;
        problem.sites = sites;
        for ready in queue.queues() {
            problem
                .site_lists
                .push(ready.eligible.nodes.iter().filter_map(|node| self.sites.get(node).copied()).collect());
        }
        let bounds = self.run.record().bounds;
        if bounds.memory_bytes.is_some() || bounds.cpus.is_some() {
            let mut bound = self.dimensions.of(queue.bounds().capacity());
            // Bounds do not limit named resources.
            bound[2..].fill(LARGEST);
            problem.bound = Some(bound);
        }
    }

    fn site(&self, now: Time, node: &Node) -> Site {
        let viewpoint = Viewpoint { run: Some(self.run.id()), booking: self.run.record().booking.as_deref() };
        let mut periods = node.timeline.busy_periods(now, viewpoint);
        if let (Purpose::NextSteps(own), Some(hold)) = (self.purpose, node.timeline.hold())
            && hold.holder.run != own.run
            && !own.outranks(&hold.holder)
        {
            periods.extend(node.timeline.held_period(now));
        }
        let busy = |(window, amount): (Window, &Amount)| {
            // What is in use now is not free at once, even if it is due to end.
            let end = millis(window.end - self.origin).max(1);
            (millis(window.start - self.origin), end, self.dimensions.of(amount))
        };
        periods.retain(|(window, _)| window.end > self.origin || window.end == now);
        Site {
            capacity: self.dimensions.of(node.capacity()),
            pace: node.pace,
            busy: periods.into_iter().map(busy).collect(),
        }
    }

    /// `full-parallel` starts a stage whatever it needs, so its tasks take no room in a plan.
    /// A search, which also estimates the run's end, counts a task that has a forecast at its average.
    fn room_for(&self, amount: &Amount, forecast: Option<MemoryForecast>) -> Vec<i64> {
        if self.run.record().policy == Policy::FullParallel {
            return self.no_room();
        }
        match forecast.filter(|_| self.is_review()) {
            Some(forecast) => self.dimensions.of(&Amount { memory: forecast.average(), ..amount.clone() }),
            None => self.dimensions.of(amount),
        }
    }

    fn note_saving(&mut self, amount: &Amount, forecast: Option<MemoryForecast>, length: u64) {
        if let Some(forecast) = forecast {
            self.input.saved_by_forecasts += (amount.memory - forecast.average()).as_f64() * length as f64;
        }
    }

    fn no_room(&self) -> Vec<i64> {
        self.dimensions.of(&Amount::default())
    }

    fn push(&mut self, id: Option<TaskId>, task: Task) -> usize {
        let position = self.input.tasks.len();
        self.input.tasks.push(id);
        self.input.problem.tasks.push(task);
        if let Some(id) = id {
            self.positions.insert(id, position);
            if let Some((group, _)) = self.limit_on(id) {
                self.limited.entry(group).or_default().push(position);
            }
        }
        position
    }

    fn limit_on(&self, id: TaskId) -> Option<(TaskId, u32)> {
        limit_on(self.run.workflow.task(id)).filter(|_| !self.run.phase(id).is_joining())
    }

    fn add_running(&mut self, queue: &RunQueue, cluster: &Cluster, kinds: &mut Kinds) {
        for (&id, running) in queue.running() {
            let node = &cluster[running.node];
            let attempt = &node.attempts[&running.attempt];
            let claim = node.claim_of(attempt);
            let (mut end, mut doubt) = (claim.expected_end(self.origin), UNKNOWN_DOUBT);
            if self.is_review() {
                let expected;
                (expected, doubt) = self.run.facts(id).duration(&mut kinds.predictor);
                self.input.unknown += usize::from(expected.is_none());
                // One of the first tasks of a kind has started before anything was known of its duration.
                if let Some(learned) = expected.filter(|_| attempt.record.expected.is_none()) {
                    end = Claim { expected: node.paced(learned), ..claim.clone() }.expected_end(self.origin);
                }
            }
            let forecast = claim.following.map(|following| following.forecast);
            let task = Task {
                length: millis(end - self.origin).max(1),
                doubt,
                amount: self.room_for(&claim.amount, forecast),
                site: self.sites.get(&running.node).copied(),
                age: Some(millis(self.origin - claim.since)),
                ..Task::default()
            };
            self.note_saving(&claim.amount, forecast, task.length);
            self.push(Some(id), task);
        }
    }

    fn add_pending(
        &mut self,
        id: TaskId,
        node: Option<NodeIndex>,
        queue: &mut RunQueue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) {
        let (run, view) = (self.run, self.run.workflow.task(id));
        let open_parents = view.parents().iter().filter(|parent| !run.phase(**parent).has_ended());
        let parents: Option<Vec<usize>> =
            open_parents.map(|parent| self.positions.get(parent).copied()).collect();
        let is_held_up = queue.status(id) == QueueStatus::ColdStart
            || matches!(
                run.phase(id),
                Phase::Delayed | Phase::OverLimit | Phase::Sampling | Phase::AwaitingFiles { .. }
            );
        let is_group = run.phase(id).is_joining();
        let need = match self.purpose {
            _ if is_group => None,
            Purpose::NextSteps(_) if is_held_up => None,
            _ => queue.need(run, id, kinds).filter(|need| queue.queue_of(id).eligible.can_hold(&need.amount)),
        };
        let Some(mut parents) = parents.filter(|_| is_group || need.is_some()) else {
            self.input.left_out += 1;
            return;
        };
        let site_list = queue.queue_position(id);
        if self.is_review() {
            parents.extend(self.predecessor_under_limit(id));
            parents
                .extend(self.barrier_before(queue.stages().map_or(0, |stages| stages.ahead(id)), site_list));
        }
        let site = node.and_then(|node| self.sites.get(&node).copied());
        let mut task = Task { amount: self.no_room(), parents, site_list, site, ..Task::default() };
        let follows_skipped = || view.parents().iter().any(|parent| self.skipped.contains(parent));
        let is_skipped = run.phase(id).is_waiting()
            && (view.when() == When::Failure || (view.when() == When::Success && follows_skipped()));
        if is_skipped {
            self.skipped.insert(id);
        } else if let Some(need) = need {
            self.input.unknown += usize::from(need.duration.is_none());
            task.length = millis(need.duration.unwrap_or(UNKNOWN_DURATION)).max(1);
            task.doubt = need.doubt;
            task.amount = self.room_for(&need.amount, need.forecast);
            self.note_saving(&need.amount, need.forecast, task.length);
            if self.is_review() {
                let bytes = bytes_to_move(run, queue, id, cluster, &kinds.predictor);
                self.add_transfer_before(&mut task, millis(cluster.usual_time_to_fetch(bytes)));
            }
        }
        self.push(Some(id), task);
    }

    /// A transfer takes no room. As many go on at once as there are nodes, since each node has one link.
    fn add_transfer_before(&mut self, task: &mut Task, length: u64) {
        if length == 0 {
            return;
        }
        let on_same_link =
            self.transfers.len().checked_sub(self.input.nodes.len()).and_then(|at| self.transfers.get(at));
        let parents = task.parents.iter().chain(on_same_link).copied().collect();
        let transfer =
            Task { length, amount: self.no_room(), parents, site_list: task.site_list, ..Task::default() };
        let position = self.push(None, transfer);
        self.transfers.push(position);
        task.parents.push(position);
    }

    /// Under `max_parallel: N`, a member is planned to take the slot of the member that went N places before it.
    fn predecessor_under_limit(&self, id: TaskId) -> Option<usize> {
        let (group, most) = self.limit_on(id)?;
        let earlier = self.limited.get(&group)?;
        Some(earlier[earlier.len().checked_sub(most as usize)?])
    }

    /// Returns the barrier that the tasks of a stage wait for. The first task of each later stage adds one, which waits
    /// for all of the stage before.
    fn barrier_before(&mut self, stage: usize, site_list: usize) -> Option<usize> {
        if stage > self.stage {
            let parents = (self.barrier.unwrap_or(0)..self.input.tasks.len()).collect();
            self.barrier =
                Some(self.push(None, Task { amount: self.no_room(), parents, site_list, ..Task::default() }));
        }
        self.stage = stage;
        self.barrier
    }
}
