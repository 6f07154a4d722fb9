//! Files that nobody declares as outputs do not travel. So the node on which the first task of an affinity group starts
//! becomes the home of the whole group.
//!
//! The group's tasks are kept to their home by their ready queue, so placement, stages, plans and probes need no rule
//! of their own. A group can move for as long as it has no files at home. If its home is lost after that, the group
//! starts again on another node. A task that its home cannot run fails, and a `retry` moves the group.

use std::cell::LazyCell;

use highwater_common::api::{NodeState, TaskState};
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::{Bytes, Time};

use super::run_queue::Whereabouts;
use super::{QueueStatus, RunQueue};
use crate::cluster::{Cluster, Node};
use crate::constraint::{Affinity, Constraint};
use crate::outbox::Outbox;
use crate::records::{Home, NodeRecord};
use crate::run::{AffinityId, LeastMemory, Run, can_run};

/// A message names at most this many tasks.
const MOST_NAMES: usize = 8;

/// Returns `None` if the node is gone, or another agent has taken its name.
pub fn find_home<'a>(cluster: &'a Cluster, home: &Home) -> Option<&'a Node> {
    cluster.named(&home.node).filter(|node| node.record.agent == home.agent)
}

fn present_nodes(cluster: &Cluster) -> impl Iterator<Item = &NodeRecord> {
    cluster.present().map(|(_, node)| &node.record)
}

fn smallest_memory(cluster: &Cluster) -> Bytes {
    present_nodes(cluster).map(|node| node.offer.whole_memory()).min().unwrap_or(Bytes::MAX)
}

impl RunQueue {
    /// Takes in tasks that have just been added or opened again, with the homes that their stored records name.
    pub(super) fn add_to_affinity_groups(&mut self, run: &Run, added: impl Iterator<Item = TaskId>) {
        if run.affinity.all.is_empty() {
            return;
        }
        self.homes.groups.resize_with(run.affinity.all.len(), Whereabouts::default);
        let members: Vec<_> = added.filter_map(|task| Some((task, run.affinity.of(task)?))).collect();
        for &(task, group) in &members {
            self.homes.stale.insert(group);
            if let Some(home) = run.task(task).record.home.as_deref() {
                let whereabouts = &mut self.homes.groups[group];
                whereabouts.residents.insert(task);
                whereabouts.affinity = Affinity::At(home.node.clone());
                whereabouts.home = Some(home.clone());
            }
        }
        for (task, group) in members {
            self.move_to_queue_of(run, task, group);
        }
    }

    /// Notes that a task has started on a node. Returns true if that has given its affinity group a home.
    pub fn settle_at(&mut self, run: &mut Run, task: TaskId, node: &Node) -> bool {
        let Some(group) = run.affinity.of(task) else { return false };
        let home = Home { node: node.name().clone(), agent: node.record.agent };
        run.task_record_mut(task).home = Some(Box::new(home.clone()));
        let whereabouts = &mut self.homes.groups[group];
        whereabouts.residents.insert(task);
        let is_first = whereabouts.home.replace(home).is_none();
        if is_first {
            self.set_affinity(run, group, Affinity::At(node.name().clone()));
        }
        is_first
    }

    pub fn home_of(&self, group: AffinityId) -> Option<&Home> {
        self.homes.groups[group].home.as_ref()
    }

    /// Whether the node is home to tasks that have not ended.
    pub fn has_work_at_home_on(&self, run: &Run, node: &NodeName) -> bool {
        self.homes.groups.iter().zip(&run.affinity.all).any(|(whereabouts, group)| {
            whereabouts.home.as_ref().is_some_and(|home| home.node == *node)
                && group.tasks.iter().any(|task| !run.phase(*task).has_ended())
        })
    }

    pub fn has_unchecked_homes(&self) -> bool {
        !self.homes.unchecked.is_empty() || !self.homes.stale.is_empty()
    }

    /// Has the next [`Self::check_homes`] look at every affinity group.
    pub fn doubt_homes(&mut self) {
        self.homes.shape = None;
    }

    /// Compares the affinity groups with the cluster, moves those that can move, and fails the tasks that have no node
    /// left. A home that is down is waited for until its lease ends. Returns the times at which such waits end.
    pub fn check_homes(&mut self, now: Time, run: &mut Run, cluster: &Cluster, outbox: &Outbox) -> Vec<Time> {
        let mut waits_end = Vec::new();
        // A node that is awaited may yet report that a group has started there.
        if self.homes.groups.is_empty() || cluster.awaits_nodes() {
            return waits_end;
        }
        if self.homes.shape != Some(cluster.shape()) {
            self.homes.shape = Some(cluster.shape());
            self.homes.stale.extend(0..self.homes.groups.len());
        }
        let smallest = LazyCell::new(|| smallest_memory(cluster));
        for group in std::mem::take(&mut self.homes.stale) {
            let is_in_doubt = match self.home_of(group).map(|home| find_home(cluster, home)) {
                None => {
                    self.choose_nodes(run, group, cluster, *smallest);
                    self.homes.groups[group].conflict.is_some()
                }
                Some(None) => true,
                Some(Some(node)) => {
                    if node.state == NodeState::Down && node.lease_end > now {
                        waits_end.push(node.lease_end);
                    }
                    !node.is_in_service()
                }
            };
            if is_in_doubt {
                self.homes.unchecked.extend(&run.affinity.all[group].tasks);
            }
        }
        while let Some(task) = self.homes.unchecked.pop() {
            if let Some(reason) = self.check_task(now, run, task, cluster, outbox) {
                run.end_task(task, TaskState::Failed, Some(reason));
                self.catch_up(run, cluster);
            }
        }
        waits_end
    }

    /// Keeps a group that has no home to the nodes that can run all its tasks. `smallest` is the memory of the smallest
    /// node, which spares most groups a look at each node.
    fn choose_nodes(&mut self, run: &Run, group: AffinityId, cluster: &Cluster, smallest: Bytes) {
        let mut demands: Vec<(&Constraint, Bytes, TaskId)> = Vec::new();
        for (constraint, (least, task)) in &run.affinity.all[group].needs {
            let memory = least.among(present_nodes(cluster), constraint);
            if !constraint.nodes.is_empty() || !constraint.resources.is_empty() || memory > smallest {
                demands.push((constraint, memory, *task));
            }
        }
        if demands.is_empty() {
            self.homes.groups[group].conflict = None;
            return self.set_affinity(run, group, Affinity::Anywhere);
        }
        let suits_all = |node: &&NodeRecord| {
            demands.iter().all(|(constraint, memory, _)| can_run(node, constraint, *memory))
        };
        let suitable: Vec<_> =
            present_nodes(cluster).filter(suits_all).map(|node| node.name.clone()).collect();
        // While some task has no node at all, or a node can be allocated, one that suits them all may yet come.
        let each_has_a_node = || {
            let has_node =
                |constraint, memory| present_nodes(cluster).any(|node| can_run(node, constraint, memory));
            demands.iter().all(|(constraint, memory, _)| has_node(constraint, *memory))
        };
        let is_hopeless = (suitable.is_empty() && cluster.supply().is_none() && each_has_a_node())
            || have_no_name_in_common(demands.iter().map(|(constraint, ..)| *constraint));
        self.homes.groups[group].conflict = is_hopeless.then(|| {
            let names = demands.iter().take(MOST_NAMES).map(|(.., task)| run.workflow.task(*task).name());
            format!(
                "it shares files with other tasks, so all must run on one node, but none has the `nodes`, `resources` \
                 and `memory` of {}. Change those, or give the run a `workdir` that all nodes share",
                names.collect::<Vec<_>>().join(" and ")
            )
        });
        self.set_affinity(run, group, Affinity::Among(suitable));
    }

    /// Lets the group of a queued task leave its home, if it can. Returns the reason if the task has to fail.
    fn check_task(
        &mut self,
        now: Time,
        run: &mut Run,
        task: TaskId,
        cluster: &Cluster,
        outbox: &Outbox,
    ) -> Option<String> {
        let group = run.affinity.of(task).filter(|_| run.phase(task).is_queued())?;
        if let Some(home) = self.home_of(group) {
            let node =
                find_home(cluster, home).filter(|node| node.state != NodeState::Down || node.lease_end > now);
            let trouble = self.trouble_at_home(run, task, &home.node, node, cluster);
            let is_usable = trouble.is_none() && node.is_some_and(|node| !node.is_withdrawn());
            if self.must_stay(run, group, is_usable) {
                if node.is_some() || !run.moves_files() {
                    return trouble;
                }
                run.remake_together(run.affinity.all[group].tasks.clone());
            }
            self.leave_home(run, group);
            // No task may start elsewhere while a restarted coordinator would still find the old home in the store.
            self.await_storage_of(run.affinity.all[group].tasks.iter().copied(), outbox);
            self.choose_nodes(run, group, cluster, smallest_memory(cluster));
        }
        self.homes.groups[group].conflict.clone()
    }

    /// Whether the group has anything at home that it would lose. A checkpoint counts only if no other node
    /// could fetch it, and only while the home is usable.
    fn must_stay(&self, run: &Run, group: AffinityId, is_home_usable: bool) -> bool {
        let uses_scratch = || run.affinity.all[group].needs.keys().any(|constraint| constraint.uses_scratch);
        let has_checkpoint = |task: TaskId| {
            // An attempt that was lost may have left one that its node had no chance to hash.
            let is_unhashed =
                |home| run.task(task).record.losses > 0 && !run.has_published_checkpoint(task, home);
            run.workflow.task(task).checkpoint().is_some()
                && (!run.moves_files() || self.home_of(group).is_some_and(is_unhashed))
        };
        let has_files = |task: &TaskId| {
            let has_run = !run.phase(*task).is_pending() || run.task(*task).record.proof.is_some();
            (has_run && run.affinity.shares_undeclared_files(*task))
                || (is_home_usable && has_checkpoint(*task))
        };
        (self.has_scratch() && uses_scratch()) || self.homes.groups[group].residents.iter().any(has_files)
    }

    /// Says why a task can never run at its home. `node` is `None` if the home is lost.
    fn trouble_at_home(
        &self,
        run: &Run,
        task: TaskId,
        name: &NodeName,
        node: Option<&Node>,
        cluster: &Cluster,
    ) -> Option<String> {
        let Some(node) = node else {
            return Some(format!(
                "the files that it shares with other tasks were lost with {name}. `highwater retry` makes them \
                 again, unless {name} is back by then"
            ));
        };
        let constraint = &self.queue_of(task).constraint;
        let least = LeastMemory::of(run.workflow.task(task), &run.task(task).record);
        let memory = least.among(present_nodes(cluster), constraint);
        let lack = match node.record.offer.whole_memory() {
            _ if can_run(&node.record, constraint, memory) => return None,
            most if most < memory => format!("has only {most}, and it needs more"),
            _ => "does not meet its `nodes` or `resources`".into(),
        };
        Some(format!(
            "the files that it shares with other tasks are on {name}, which {lack}. `highwater retry` makes them \
             again on a node that suits it"
        ))
    }

    fn leave_home(&mut self, run: &mut Run, group: AffinityId) {
        self.homes.groups[group].home = None;
        for task in std::mem::take(&mut self.homes.groups[group].residents) {
            run.task_record_mut(task).home = None;
            run.update_affinity_need(task);
        }
    }

    fn set_affinity(&mut self, run: &Run, group: AffinityId, affinity: Affinity) {
        if self.homes.groups[group].affinity != affinity {
            self.homes.groups[group].affinity = affinity;
            for &task in &run.affinity.all[group].tasks {
                self.move_to_queue_of(run, task, group);
            }
        }
    }

    fn move_to_queue_of(&mut self, run: &Run, task: TaskId, group: AffinityId) {
        if run.phase(task).has_ended() {
            return;
        }
        let constraint = self.queue_of(task).constraint.clone();
        let queue = self.queue_for(constraint, self.homes.groups[group].affinity.clone());
        let is_listed =
            matches!(self.status(task), QueueStatus::Ready | QueueStatus::TooLarge | QueueStatus::Unprobed);
        if is_listed {
            self.set_status(run, task, QueueStatus::NotQueued);
        }
        let entry = &mut self.tasks[task.index()];
        entry.queue = queue;
        entry.need = None;
        if is_listed {
            self.sort_in(run, task);
        }
    }
}

/// Whether some of the constraints name nodes, and no node is named by all of those.
fn have_no_name_in_common<'a>(constraints: impl Iterator<Item = &'a Constraint> + Clone) -> bool {
    let lists = constraints.map(|constraint| &constraint.nodes).filter(|names| !names.is_empty());
    let is_in_all = |name| lists.clone().all(|names| names.contains(name));
    lists.clone().next().is_some_and(|first| !first.iter().any(is_in_all))
}
