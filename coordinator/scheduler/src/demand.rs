//! What the Slurm driver asks of the scheduler: the work that waits for a new node, and whether a node is in use.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::TaskId;
use highwater_common::link::Cap;
use highwater_common::units::Time;
use highwater_common::workflow::Policy;

use crate::amount::Amount;
use crate::cluster::{Cluster, Node, Supply};
use crate::constraint::Constraint;
use crate::kinds::{Kinds, Need};
use crate::queue::{Queue, QueueStatus, ReadyQueue, RunQueue};
use crate::run::{Run, Runs};

/// About this many tasks are sized for one answer, so that its cost does not grow with the queue.
const MOST_WANTS: usize = 2048;

/// A task that would start if there were another node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub amount: Amount,
    /// Whether its memory is only an estimate.
    pub may_grow: bool,
    pub duration: Option<Duration>,
    /// The shortest allocation that it would be placed in.
    pub least_time: Duration,
    /// The sum of the durations of all that its run has left, if those are known.
    pub work_left: Option<Duration>,
    /// How long it has waited for room. `None` if no node in service is large enough for it.
    pub waited: Option<Duration>,
    /// How many tasks it stands for, in a queue that is too long to list.
    pub stands_for: u32,
}

impl Want {
    /// A task that will tie others to its node, by a scratch or by files, asks for whatever those may turn out to need.
    fn widen_for<'a>(&mut self, others: impl Iterator<Item = &'a Constraint>, supply: &Supply) {
        self.amount.memory = supply.largest.memory;
        self.work_left = None;
        for (name, count) in others.flat_map(|other| &other.resources) {
            self.amount.resources.insert(name.clone(), self.amount.count(name).max(*count));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeUse {
    pub is_up: bool,
    pub is_busy: bool,
    /// Whether it is not busy, but has the only copy of a file that a waiting task may need.
    pub has_only_copies: bool,
    /// When an attempt last left the node.
    pub used_at: Option<Time>,
}

impl NodeUse {
    pub(crate) fn of(node: &Node, runs: &Runs, queue: &Queue) -> Self {
        let is_up = node.state == NodeState::Up;
        let is_home = || runs.iter().any(|run| queue[run.id()].has_work_at_home_on(run, node.name()));
        let is_busy = node.is_in_use() || (is_up && is_home());
        let has_only_copies = is_up && !is_busy && runs.iter().any(|run| run.has_only_copy_on(node.name()));
        Self { is_up, is_busy, has_only_copies, used_at: node.used_at }
    }
}

/// Lists the tasks that wait for a node, those of the earliest runs first. Returns `None` while nodes are awaited
/// after a restart, since those may be running any of the tasks.
pub fn waiting_work(
    now: Time,
    cluster: &Cluster,
    runs: &Runs,
    queue: &mut Queue,
    kinds: &mut Kinds,
) -> Option<Vec<Want>> {
    let supply = cluster.supply().filter(|_| !cluster.awaits_nodes())?;
    let mut runs: Vec<&Run> = runs.iter().filter(|run| queue[run.id()].obstacle.is_none()).collect();
    runs.sort_by_key(|run| run.record().queued_at);
    let most = (MOST_WANTS / runs.len().max(1)).max(1);
    let wants = runs.into_iter().flat_map(|run| {
        RunDemand { now, run, queue: &mut queue[run.id()], cluster, supply, most }.wants(kinds)
    });
    Some(wants.take(2 * MOST_WANTS).collect())
}

struct RunDemand<'a> {
    now: Time,
    run: &'a Run,
    queue: &'a mut RunQueue,
    cluster: &'a Cluster,
    supply: &'a Supply,
    /// About this many tasks of each ready queue are listed.
    most: usize,
}

impl RunDemand<'_> {
    fn wants(&mut self, kinds: &mut Kinds) -> Vec<Want> {
        let (run, waiting) = (self.run, self.waiting_tasks());
        let work_left = if waiting.is_empty() { None } else { self.work_left(kinds) };
        let mut allowed = self.queue.bounds().free().clone();
        let (mut wants, mut has_asked_for_scratch, mut asked_groups) = (Vec::new(), false, BTreeSet::new());
        for (task, stands_for) in waiting {
            let Some(need) = self.queue.need(run, task, kinds) else { continue };
            let counted = need.amount.without_resources();
            let least_time = RunQueue::shortest_allocation(run, task, &need);
            if !counted.fits_in(&allowed) || least_time > self.supply.longest {
                continue;
            }
            allowed.subtract(&counted);
            let has_node = self.queue.status(task) == QueueStatus::Ready
                && self.queue.queue_of(task).eligible.can_hold(&need.amount);
            if has_node && self.is_pinned(task, &need) {
                continue;
            }
            let mut want = Want {
                may_grow: need.cap != Cap::Fixed,
                duration: need.duration,
                least_time,
                // A task that was lost may have been cut off by the end of its allocation.
                work_left: work_left.filter(|_| run.task(task).record.losses == 0),
                waited: has_node.then(|| self.now - self.queue.ready_at(task)),
                stands_for,
                amount: need.amount,
            };
            if self.queue.creates_scratch(task) {
                if has_asked_for_scratch {
                    continue;
                }
                has_asked_for_scratch = true;
                want.widen_for(self.queue.scratch_users(), self.supply);
                want.stands_for = 1;
            }
            if let Some(group) = run.affinity.of(task).filter(|group| self.queue.home_of(*group).is_none()) {
                let others = run.affinity.all[group].needs.keys();
                if !asked_groups.insert(group) || others.clone().any(|other| !other.nodes.is_empty()) {
                    continue;
                }
                want.widen_for(others, self.supply);
            }
            // Its files may have gone with an allocation that was too small for their reader.
            if run.task(task).record.setbacks().files.must_run {
                want.widen_for([].into_iter(), self.supply);
            }
            if want.amount.fits_in(&self.supply.largest) {
                wants.push(want);
            }
        }
        wants
    }

    /// Lists tasks that an allocation could serve, each with the number of tasks that it stands for.
    fn waiting_tasks(&self) -> Vec<(TaskId, u32)> {
        let (run, mut waiting) = (self.run, Vec::new());
        for queue in self.queue.queues().iter().filter(|queue| queue.eligible.may_be_allocated) {
            let listed = self.first_tasks_of(queue);
            let all = queue.too_large.len() + queue.ready.len() + queue.unprobed.len();
            let stands_for = u32::try_from(all / listed.len().max(1)).unwrap_or(u32::MAX);
            let members =
                listed.into_iter().flat_map(|task| std::iter::repeat_n((task, stands_for), self.width(task)));
            waiting.extend(members.take(2 * self.most));
        }
        // Stages are planned only once there is a node.
        let awaits_first_node = self.queue.stages().is_none() && self.cluster.usable().next().is_none();
        if run.record().policy != Policy::Flow && awaits_first_node {
            let could_be_served = |task: &TaskId| {
                self.queue.status(*task) == QueueStatus::Staged
                    && self.queue.queue_of(*task).eligible.may_be_allocated
            };
            waiting.extend(
                run.workflow.task_ids().filter(could_be_served).take(self.most).map(|task| (task, 1)),
            );
        }
        waiting
    }

    fn first_tasks_of(&self, queue: &ReadyQueue) -> Vec<TaskId> {
        let unprobed = queue.unprobed.iter().filter(|_| queue.eligible.nodes.is_empty());
        let ready = queue.ready.iter().map(|priority| &priority.task);
        queue.too_large.iter().take(self.most).chain(ready.chain(unprobed).take(self.most)).copied().collect()
    }

    /// How many members a group has is unknown until a node has looked at its files. Until then it counts as many as
    /// could run at once in one allocation.
    fn width(&self, task: TaskId) -> usize {
        let task = self.run.workflow.task(task);
        if !task.is_unexpanded() {
            return 1;
        }
        let by_cpus = self.supply.largest.cpus.millis() / task.cpus().millis().max(1);
        let at_once = by_cpus.min(task.max_parallel().map_or(u64::MAX, u64::from)).max(1);
        usize::try_from(at_once).unwrap_or(self.most)
    }

    /// Whether the task's stage has a usable node for it, so that it would take no other.
    fn is_pinned(&self, task: TaskId, need: &Need) -> bool {
        let Some(node) = self.queue.stages().and_then(|stages| stages.planned_node(task)) else {
            return false;
        };
        let node = &self.cluster[node];
        node.is_in_service() && node.outlasts(self.now, need.duration) && need.amount.fits_in(node.capacity())
    }

    /// Returns `None` if any duration is unknown, or the run has too many tasks to add up.
    fn work_left(&self, kinds: &mut Kinds) -> Option<Duration> {
        if self.run.task_count() > self.most {
            return None;
        }
        let mut total = Duration::ZERO;
        for task in self.run.workflow.task_ids() {
            if self.run.phase(task).has_ended() || self.run.phase(task).is_joining() {
                continue;
            }
            let facts = Some(self.run.facts(task)).filter(|facts| facts.task.pattern().is_none())?;
            let (duration, _) = facts.duration(&mut kinds.predictor);
            total = total.saturating_add(duration?);
        }
        Some(total)
    }
}
