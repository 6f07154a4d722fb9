//! The scheduler's side of nodes that are allocated on demand: the work that waits for one, and how each is used.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::link::Cap;
use highwater_common::units::{Time, duration};
use highwater_common::workflow::Policy;
use highwater_predictor::Predictor;

use crate::Scheduler;
use crate::amount::Amount;
use crate::cluster::Cluster;
use crate::lane::{Constraint, Lane, Tie};
use crate::leaving::time_needed;
use crate::node::Node;
use crate::records::Record;
use crate::run::{Phase, Run};
use crate::sizing::Need;

/// About how many tasks are sized for one answer, so that its cost does not grow with the queue.
const MOST_WANTS: usize = 2048;
/// What an allocation may have used of its time when its agent is first heard.
const STARTING_TIME: Duration = Duration::from_secs(30);

/// The most that an allocation can bring.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supply {
    pub largest: Amount,
    pub longest: Duration,
}

/// A task that would start if there were another node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub amount: Amount,
    /// Its memory is an estimate.
    pub may_grow: bool,
    pub duration: Option<Duration>,
    /// The shortest allocation that it would be placed in.
    pub least_time: Duration,
    /// The durations of all that its run has left, if they are known.
    pub work_left: Option<Duration>,
    /// How long it has waited for room. `None` if no node in service is large enough for it.
    pub waited: Option<Duration>,
    /// How many tasks it stands for, in a queue that is too long to list.
    pub stands_for: u32,
}

impl Want {
    /// For a task that will tie others to its node, by a scratch or by files, whatever they turn out to need.
    fn widen_for<'a>(&mut self, others: impl Iterator<Item = &'a Constraint>, supply: &Supply) {
        (self.amount.memory, self.work_left) = (supply.largest.memory, None);
        for (name, count) in others.flat_map(|other| &other.resources) {
            self.amount.resources.insert(name.clone(), self.amount.count(name).max(*count));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeUse {
    pub is_up: bool,
    pub is_busy: bool,
    /// When an attempt last left it.
    pub used_at: Option<Time>,
}

fn is_busy(node: &Node) -> bool {
    !(node.attempts.is_empty()
        && node.probes.is_empty()
        && node.scratch.is_none()
        && node.bookings.is_empty())
}

impl Scheduler {
    /// From now on tasks are sized as if a node of that size were there, and wait for it if they need it.
    pub fn set_supply(&mut self, supply: Supply) {
        self.cluster.supply = Some(supply);
        self.cluster.reshaped();
        self.touched.extend(self.runs.keys());
    }

    /// Whole sentences on how allocations are getting on, for runs that wait.
    pub fn set_supply_notice(&mut self, notice: Option<String>) {
        self.supply_notice = notice;
    }

    /// The runs that came first go first. `None` while nodes are awaited, which may be running any of it.
    pub fn waiting_work(&mut self, now: Time) -> Option<Vec<Want>> {
        // What can start is not waiting.
        self.dispatch(now);
        let supply = self.cluster.supply.as_ref().filter(|_| !self.cluster.awaits_nodes())?;
        let mut runs: Vec<&mut Run> = self.runs.values_mut().filter(|run| run.may_start).collect();
        runs.sort_by_key(|run| run.record.queued_at);
        let most = (MOST_WANTS / runs.len().max(1)).max(1);
        let wants =
            runs.into_iter().flat_map(|run| run.wants(now, most, supply, &self.cluster, &mut self.predictor));
        Some(wants.take(2 * MOST_WANTS).collect())
    }

    pub fn node_use(&self, name: &NodeName) -> Option<NodeUse> {
        let node = &self.cluster[self.cluster.find(name)?];
        let is_up = node.state == NodeState::Up;
        let is_busy = is_busy(node) || (is_up && self.runs.values().any(|run| run.is_at_home_on(name)));
        Some(NodeUse { is_up, is_busy, used_at: node.used_at })
    }

    /// Says whether the node can be given up at no loss. If so, it gets no more work.
    pub fn drain_if_idle(&mut self, name: &NodeName) -> bool {
        self.node_use(name).is_none_or(|node| !node.is_busy && self.drain(name).is_ok())
    }

    /// For a node that is gone for good. Its attempts are lost, and it is forgotten unless a booking names it.
    pub fn retire(&mut self, now: Time, name: &NodeName) {
        let Some(index) = self.cluster.find(name) else { return };
        if self.cluster[index].state != NodeState::Down {
            self.take_down(now, index, "its node's allocation ended");
        }
        if !is_busy(&self.cluster[index]) {
            self.sleepers.remove(&index);
            self.cluster.remove(index);
            self.changes.records.push(Record::NoNode(name.clone()));
        }
    }
}

impl Run {
    /// Has a lane count on the largest allocation, if its tasks could run there.
    pub(crate) fn allow_for_supply(&mut self, lane: usize, cluster: &Cluster) {
        let Some(Supply { largest, .. }) = &cluster.supply else { return };
        let suits = |it: &Constraint| it.nodes.is_empty() && largest.has_resources(&it.resources);
        let mut users = self.lanes.iter().map(|lane| &lane.constraint).filter(|it| it.uses_scratch);
        let own = &self.lanes[lane].constraint;
        let has_home = matches!(own.tie, Tie::At(_));
        if suits(own)
            && !has_home
            && (!own.uses_scratch || (self.scratch.place.is_none() && users.all(suits)))
        {
            self.lanes[lane].reach.add_allocation(largest, cluster);
        }
    }

    pub(crate) fn least_time(&self, task: TaskId, need: &Need) -> Duration {
        let likely =
            duration::from_seconds(need.duration.unwrap_or_default().as_secs_f64() * (1.0 + need.doubt));
        time_needed(likely, self.time_to_move(task)).saturating_add(STARTING_TIME)
    }

    /// Up to `most` of the lane's tasks that wait for a node, and how many there are.
    fn waiting_in(lane: &Lane, most: usize) -> (Vec<TaskId>, usize) {
        let unprobed = lane.unprobed.iter().filter(|_| lane.reach.nodes.is_empty());
        let ready = lane.ready.iter().map(|priority| &priority.task);
        let first: Vec<TaskId> =
            lane.too_large.iter().take(most).chain(ready.chain(unprobed).take(most)).copied().collect();
        (first, lane.too_large.len() + lane.ready.len() + lane.unprobed.len())
    }

    fn wants(
        &mut self,
        now: Time,
        most: usize,
        supply: &Supply,
        cluster: &Cluster,
        predictor: &mut Predictor,
    ) -> Vec<Want> {
        let mut waiting = Vec::new();
        for lane in self.lanes.iter().filter(|lane| lane.reach.may_be_allocated) {
            let (first, all) = Self::waiting_in(lane, most);
            let stands_for = u32::try_from(all / first.len().max(1)).unwrap_or(u32::MAX);
            // How many members a group has is not known until a node has looked at its files.
            let width = |task: TaskId| {
                let view = self.workflow.task(task);
                let at_once = supply.largest.cpus.millis() / view.cpus().millis().max(1);
                let at_once = at_once.min(view.max_parallel().map_or(u64::MAX, u64::from)).max(1);
                if view.is_folded() { usize::try_from(at_once).unwrap_or(most) } else { 1 }
            };
            let members =
                first.into_iter().flat_map(|task| std::iter::repeat_n((task, stands_for), width(task)));
            waiting.extend(members.take(2 * most));
        }
        // Stages are planned only once there is a node.
        if self.record.policy != Policy::Flow && self.stages.is_none() && cluster.usable().next().is_none() {
            let staged = self.workflow.task_ids().filter(|task| self.task(*task).phase == Phase::Staged);
            let staged = staged.filter(|task| self.lane(*task).reach.may_be_allocated);
            waiting.extend(staged.take(most).map(|task| (task, 1)));
        }
        let work_left = if waiting.is_empty() { None } else { self.work_left(most, predictor) };
        let (mut allowed, mut wants, mut has_scratch) = (self.pool.free().clone(), Vec::new(), false);
        let mut circles = BTreeSet::new();
        for (task, stands_for) in waiting {
            let Some(need) = self.need(task, predictor) else { continue };
            let counted = need.amount.without_resources();
            let least_time = self.least_time(task, &need);
            if !counted.fits_in(&allowed) || least_time > supply.longest {
                continue;
            }
            allowed.subtract(&counted);
            let own = self.task(task);
            let has_node = own.phase == Phase::Ready && self.lane(task).reach.can_hold(&need.amount);
            let planned = self.stages.as_ref().and_then(|stages| stages.planned_node(task));
            let keeps_to = |node: &Node| {
                node.is_in_service()
                    && node.outlasts(now, need.duration)
                    && need.amount.fits_in(node.pool.capacity())
            };
            // Its stage has a place for it, so it would take no other.
            if has_node && planned.is_some_and(|node| keeps_to(&cluster[node])) {
                continue;
            }
            let mut want = Want {
                may_grow: need.cap != Cap::Fixed,
                duration: need.duration,
                least_time,
                // A task that was lost may have been cut off by its allocation's end.
                work_left: work_left.filter(|_| own.record.losses == 0),
                waited: has_node.then(|| now - own.ready_at),
                stands_for,
                amount: need.amount,
            };
            if self.opens_scratch(task) {
                if std::mem::replace(&mut has_scratch, true) {
                    continue;
                }
                let users = self.lanes.iter().map(|lane| &lane.constraint).filter(|it| it.uses_scratch);
                want.widen_for(users, supply);
                want.stands_for = 1;
            }
            if let Some(circle) = self.homes.homeless_circle(task) {
                let others = self.homes.circles.all[circle].needs.keys();
                if !circles.insert(circle) || others.clone().any(|other| !other.nodes.is_empty()) {
                    continue;
                }
                want.widen_for(others, supply);
            }
            wants.extend(want.amount.fits_in(&supply.largest).then_some(want));
        }
        wants
    }

    /// `None` for a run of over `most` tasks too.
    fn work_left(&self, most: usize, predictor: &mut Predictor) -> Option<Duration> {
        let left = (self.tasks.len() <= most).then(|| self.workflow.task_ids())?;
        let mut left = left.filter(|task| !matches!(self.task(*task).phase, Phase::Ended | Phase::Joining));
        left.try_fold(Duration::ZERO, |total, task| {
            let subject = Some(self.subject(task)).filter(|subject| subject.task.pattern().is_none())?;
            Some(total.saturating_add(subject.duration(predictor).0?))
        })
    }
}
