//! Compares circles with the cluster: where a homeless one may start, and what becomes of one whose home fails it.

use std::cell::LazyCell;

use highwater_common::api::{NodeState, TaskState};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Bytes, Time};

use super::{CircleId, Least, can_run};
use crate::cluster::{Cluster, NodeIndex};
use crate::durability::{Batch, Evidence};
use crate::lane::{Constraint, Tie};
use crate::node::Node;
use crate::records::{Home, NodeRecord};
use crate::run::{Phase, Run};
use crate::{Scheduler, Timer};

/// The most tasks that a message names.
const MOST_NAMES: usize = 8;
const USE_A_WORKDIR: &str = "give the run a `workdir` that all nodes share";

/// `None` if the node is gone, or another agent has taken its name.
fn find<'a>(cluster: &'a Cluster, home: &Home) -> Option<&'a Node> {
    cluster.find(&home.node).map(|index| &cluster[index]).filter(|node| node.record.agent == home.agent)
}

fn records(cluster: &Cluster) -> impl Iterator<Item = &NodeRecord> {
    cluster.present().map(|(_, node)| &node.record)
}

fn smallest_memory(cluster: &Cluster) -> Bytes {
    records(cluster).map(|node| node.offer.whole_memory()).min().unwrap_or(Bytes::MAX)
}

impl Scheduler {
    /// For a task that has just started on this node.
    pub(crate) fn note_home(&mut self, id: RunId, task: TaskId, index: NodeIndex) {
        let (Some(run), node) = (self.runs.get_mut(&id), &self.cluster[index]) else { return };
        if !run.start_at(task, || Home { node: node.name().clone(), agent: node.record.agent }) {
            return;
        }
        run.see(&self.cluster, self.config.oversubscribe);
        let is_elsewhere = |(task, held): &(&TaskId, &NodeIndex)| {
            !run.lane(**task).constraint.tie.allows(self.cluster[**held].name())
        };
        let useless: Vec<TaskId> = run.holds.iter().filter(is_elsewhere).map(|(task, _)| *task).collect();
        useless.into_iter().for_each(|task| self.drop_hold(id, task));
        self.assign_probes(id);
    }

    /// Returns true if that has ended any task.
    pub(crate) fn settle_homes(&mut self, id: RunId) -> bool {
        let (cluster, now) = (&self.cluster, self.now);
        // A node that is awaited may yet report that a circle has started there.
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.homes.is_needed && !cluster.awaits_nodes())
        else {
            return false;
        };
        if run.homes.shape.replace(cluster.shape()) != Some(cluster.shape()) {
            run.homes.stale.extend(0..run.homes.places.len());
        }
        let smallest = LazyCell::new(|| smallest_memory(cluster));
        for circle in std::mem::take(&mut run.homes.stale) {
            let is_in_doubt = match &run.homes.places[circle].home {
                None => run.choose_nodes(circle, cluster, *smallest),
                Some(home) => {
                    let node = find(cluster, home);
                    let awaited = node.filter(|node| node.state == NodeState::Down && node.lease_end > now);
                    self.timers.extend(awaited.map(|node| (node.lease_end, Timer::Homes(id))));
                    !node.is_some_and(Node::is_in_service)
                }
            };
            if is_in_doubt {
                run.homes.unchecked.extend(&run.homes.circles.all[circle].tasks);
            }
        }
        let mut has_ended_any = false;
        while let Some(task) = run.homes.unchecked.pop() {
            if let Some(reason) = run.check_home(task, cluster, now, self.batch) {
                run.end_task(task, TaskState::Failed, Some(reason));
                run.groups.has_failed |= !run.workflow.task(task).is_excused();
                has_ended_any = true;
            }
        }
        has_ended_any
    }

    /// A home that is down has had a lease in which to come back.
    pub(crate) fn review_homes(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.homes.shape = None;
            self.touched.insert(id);
        }
    }
}

impl Run {
    /// Keeps a homeless circle to the nodes that can run all its tasks. Returns true if they conflict.
    /// `smallest` is the memory of the smallest node, which spares most circles a look at each.
    fn choose_nodes(&mut self, circle: CircleId, cluster: &Cluster, smallest: Bytes) -> bool {
        let all = self.homes.circles.all[circle].needs.iter();
        let narrowing: Vec<(&Constraint, Bytes, TaskId)> = all
            .map(|(constraint, (least, task))| (constraint, least.among(records(cluster), constraint), *task))
            .filter(|(it, memory, _)| !it.nodes.is_empty() || !it.resources.is_empty() || *memory > smallest)
            .collect();
        let (tie, conflict) = if narrowing.is_empty() {
            (Tie::Free, None)
        } else {
            let suits_all =
                |node: &&NodeRecord| narrowing.iter().all(|(it, memory, _)| can_run(node, it, *memory));
            let suitable: Vec<_> = records(cluster).filter(suits_all).map(|node| node.name.clone()).collect();
            // While some task has no node at all, or one can be allocated, a node that suits them all may yet come.
            let is_hopeless = suitable.is_empty()
                && cluster.supply.is_none()
                && narrowing
                    .iter()
                    .all(|(it, memory, _)| records(cluster).any(|node| can_run(node, it, *memory)));
            let conflict = (is_hopeless || have_no_name_in_common(narrowing.iter().map(|it| it.0))).then(|| {
                let named = narrowing.iter().take(MOST_NAMES).map(|(.., task)| self.workflow.task(*task).name());
                format!(
                    "it shares files with other tasks, so all must run on one node, but none has the `nodes`, \
                     `resources` and `memory` of {}. Change those, or {USE_A_WORKDIR}",
                    named.collect::<Vec<_>>().join(" and ")
                )
            });
            (Tie::Among(suitable), conflict)
        };
        self.tie(circle, tie);
        self.homes.places[circle].conflict = conflict;
        self.homes.places[circle].conflict.is_some()
    }

    /// Lets the circle of a queued task move, if it can. Gives the reason if the task has to fail.
    fn check_home(&mut self, task: TaskId, cluster: &Cluster, now: Time, batch: Batch) -> Option<String> {
        let is_queued = self.task(task).record.state == TaskState::Queued;
        let circle =
            self.homes.circles.of(task).filter(|_| is_queued && self.task(task).phase != Phase::Waiting)?;
        if let Some(home) = &self.homes.places[circle].home {
            let node =
                find(cluster, home).filter(|node| node.state != NodeState::Down || node.lease_end > now);
            let trouble = self.trouble_at(task, home, node, cluster);
            let is_usable = trouble.is_none() && node.is_some_and(|node| !node.is_withdrawn());
            if !self.may_leave(circle, is_usable) {
                return trouble;
            }
            self.leave_home(circle);
            // No task may start elsewhere while a restart would still find the old home in the store.
            for task in &self.homes.circles.all[circle].tasks {
                self.tasks[task.index()].evidence = Evidence { batch, witness: None };
            }
            self.choose_nodes(circle, cluster, smallest_memory(cluster));
        }
        self.homes.places[circle].conflict.clone()
    }

    /// Whether the circle has nothing at home to stay for. Checkpoints are worth staying for, but not waiting for.
    fn may_leave(&self, circle: CircleId, is_home_usable: bool) -> bool {
        let has_scratch_there = self.scratch.place.is_some()
            && self.homes.circles.all[circle].needs.keys().any(|constraint| constraint.uses_scratch);
        let has_files = |task: &TaskId| {
            matches!(self.task(*task).phase, Phase::Running | Phase::Ended)
                || (is_home_usable && self.workflow.task(*task).checkpoint().is_some())
        };
        !has_scratch_there && !self.homes.places[circle].residents.iter().any(has_files)
    }

    /// Why the task can never run at home. `node` is `None` if that is lost.
    fn trouble_at(&self, id: TaskId, home: &Home, node: Option<&Node>, cluster: &Cluster) -> Option<String> {
        let (name, task) = (&home.node, self.workflow.task(id));
        let Some(node) = node else {
            return Some(format!(
                "the files that it shares with other tasks were lost with {name}. `highwater retry` makes them \
                 again, unless {name} is back by then"
            ));
        };
        let constraint = &self.lane(id).constraint;
        let memory = Least::of(task, &self.task(id).record).among(records(cluster), constraint);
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

    /// For a task that no node in service can hold: the cause, if that lies in the files that it shares.
    pub fn why_tied(&self, id: TaskId, cluster: &Cluster) -> Option<String> {
        let (name, place) = (self.workflow.task(id).name(), &self.homes.places[self.homes.circles.of(id)?]);
        let Some(home) = &place.home else {
            return (place.tie == Tie::Among(Vec::new())).then(|| {
                format!(
                    "{name} shares files with other tasks, and no node has the `nodes`, `resources` and `memory` \
                     of them all. Start such a node, or {USE_A_WORKDIR}."
                )
            });
        };
        let way_out = match find(cluster, home)? {
            node if node.state == NodeState::Down => "is down. Start its agent",
            node if node.is_withdrawn() => {
                "is drained or out of service. Resume it with `highwater nodes resume`"
            }
            _ => "has too little memory to offer now. Free some there",
        };
        Some(format!(
            "{name} must run on {}, which has the files that it shares, and which {way_out}.",
            home.node
        ))
    }
}

/// Whether some of the constraints name nodes, and no node is named by all of those.
fn have_no_name_in_common<'a>(constraints: impl Iterator<Item = &'a Constraint> + Clone) -> bool {
    let lists = constraints.map(|constraint| &constraint.nodes).filter(|names| !names.is_empty());
    let is_in_all = |name| lists.clone().all(|names| names.contains(name));
    lists.clone().next().is_some_and(|first| !first.iter().any(is_in_all))
}
