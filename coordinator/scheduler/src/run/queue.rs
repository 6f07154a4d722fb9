//! Keeps a run's queues in step with the cluster and with its stages, and sizes what is in them.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use highwater_common::ids::TaskId;
use highwater_common::units::{Cpus, Time};
use highwater_common::workflow::{Memory, Policy};
use highwater_predictor::Predictor;

use super::{Input, Phase, Run};
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::lane::{Lane, Reach};
use crate::pipes;
use crate::sizing::{self, Limits, Need, Subject};
use crate::stages::{Item, Site, Stages};
use crate::verdict::Ceiling;

impl Run {
    /// Catches up with nodes that have come, gone or changed.
    pub fn see(&mut self, cluster: &Cluster, oversubscribe: bool) {
        if self.shape.replace(cluster.shape()) == Some(cluster.shape()) {
            return;
        }
        let mut bound = Amount::from(self.record.bounds);
        let total = cluster.present().fold(Cpus::ZERO, |total, (_, node)| total + node.pool.capacity().cpus);
        self.cpu_unit = match self.record.bounds.cpus {
            Some(cpus) if oversubscribe && cpus > total => {
                Cpus::from_millis((total.millis() * 1000 / cpus.millis()).max(1))
            }
            _ => Cpus::ONE,
        };
        bound.cpus = sizing::scaled(bound.cpus, self.cpu_unit);
        self.pool.resize(bound);
        for lane in 0..self.lanes.len() {
            // Until the scratch has a place, that may be any node that suits all its users.
            let suits_scratch = |index: NodeIndex| {
                let mut users = self.lanes.iter().map(|lane| &lane.constraint).filter(|it| it.uses_scratch);
                let suits_all =
                    || users.all(|user| user.allows(cluster[index].name(), cluster[index].pool.capacity()));
                self.scratch.place.map_or_else(suits_all, |(node, _)| node == index)
            };
            let own = &self.lanes[lane].constraint;
            self.lanes[lane].reach =
                Reach::new(own, cluster, &self.scratch, |node| !own.uses_scratch || suits_scratch(node));
            self.allow_for_supply(lane, cluster);
            self.wake(lane);
        }
        let too_large: Vec<TaskId> = self.lanes.iter().flat_map(|lane| &lane.too_large).copied().collect();
        too_large.into_iter().for_each(|task| self.admit(task));
    }

    /// Dates the newly ready tasks, and sets aside those that no node is large enough for.
    pub fn check_newly_ready(&mut self, now: Time) {
        for task in std::mem::take(&mut self.unchecked) {
            self.tasks[task.index()].ready_at = now;
            if let (Memory::Fixed(size), Some(most)) =
                (self.workflow.task(task).memory(), self.lane(task).reach.most_memory())
                && size > most
                && self.task(task).phase == Phase::Ready
            {
                self.set_phase(task, Phase::TooLarge);
            }
        }
    }

    /// Adopts a plan, whose order becomes that of the queues too. The run's holds must be given that order.
    pub fn take_route(&mut self, route: VecDeque<(TaskId, NodeIndex)>) {
        for ((task, _), place) in route.iter().rev().zip(0..) {
            self.tasks[task.index()].priority.rank = Reverse(Duration::from_nanos(place));
        }
        let parked = self.trials.values_mut().map(|trial| &mut trial.parked);
        for queue in self.lanes.iter_mut().map(|lane| &mut lane.ready).chain(parked) {
            *queue = queue.iter().map(|old| self.tasks[old.task.index()].priority).collect();
        }
        (0..self.lanes.len()).for_each(|lane| self.wake(lane));
        self.route = route;
    }

    /// Has placement look at a lane, if it has anything to place.
    pub fn wake(&mut self, index: usize) {
        let lane = &self.lanes[index];
        if lane.ready.is_empty() || lane.reach.nodes.is_empty() {
            self.awake.remove(&index);
        } else {
            self.awake.insert(index);
        }
    }

    pub fn ceiling(&self, task: TaskId) -> Ceiling {
        let (on_node, in_run) = self.beside(task);
        // A task that outgrows only the node with its files is judged with its circle, which may be able to move.
        let most = self.lanes[self.task(task).untied_lane].reach.whole_memory.map(|most| most - on_node);
        match (most, self.record.bounds.memory_bytes.map(|bound| bound - in_run)) {
            (most, Some(bound)) if most.is_none_or(|most| bound <= most) => Ceiling::Run(bound),
            (Some(most), _) => Ceiling::Node(most),
            (None, _) => Ceiling::Unknown,
        }
    }

    /// What the task's next attempt is to have, as things stand. `None` if no node can hold it.
    pub fn need(&mut self, id: TaskId, predictor: &mut Predictor) -> Option<Need> {
        let (revision, shape) = (predictor.revision(self.kind(id)), self.shape.unwrap_or_default());
        if let Some(sized) =
            self.task(id).sized.as_deref().filter(|sized| (sized.0, sized.1) == (revision, shape))
            && self.trial(id).is_none()
        {
            return Some(sized.2.clone());
        }
        let need = self.work_out_need(id, predictor)?;
        self.tasks[id.index()].sized = Some(Box::new((revision, shape, need.clone())));
        Some(need)
    }

    /// What [`Self::need`] last said, which may be out of date.
    pub fn last_need(&self, id: TaskId) -> Option<&Need> {
        self.task(id).sized.as_deref().map(|(_, _, need)| need)
    }

    pub fn subject(&self, id: TaskId) -> Subject<'_> {
        let task = self.task(id);
        let input = if let Input::Known(size) = task.input { size } else { None };
        let sampled = self.extrapolate(id, input);
        let seen = self.trial(id).map(|trial| trial.seen);
        Subject {
            task: self.workflow.task(id),
            kind: self.kind(id),
            input,
            sampled,
            exceeded: task.record.setbacks().exceeded,
            seen: seen.filter(|seen| sampled.is_none_or(|(peak, _)| *seen > peak)).unwrap_or_default(),
        }
    }

    pub fn work_out_need(&self, id: TaskId, predictor: &mut Predictor) -> Option<Need> {
        let (mut bound, (beside, in_run)) = (Amount::from(self.record.bounds), self.beside(id));
        bound.memory -= in_run;
        let limits = Limits { reach: &self.lane(id).reach, beside, bound: &bound, cpu_unit: self.cpu_unit };
        match self.subject(id) {
            subject if subject.task.steps().len() == 0 => subject.need(limits, predictor),
            whole => pipes::need(
                whole,
                &self.record.owner,
                &self.task(id).record.setbacks().steps_exceeded,
                limits,
                predictor,
            ),
        }
    }

    /// Plans the stages once there are nodes and sizes to plan with, and opens each in its turn.
    pub fn advance_stages(&mut self, cluster: &Cluster, predictor: &mut Predictor) {
        let can_plan = self.probing == 0 && !cluster.awaits_nodes() && cluster.usable().next().is_some();
        if self.record.policy != Policy::Flow && self.stages.is_none() && can_plan {
            self.stages = Some(self.plan_stages(cluster, predictor));
            self.open_stage();
        }
        while let Some(is_stalled) = self.stages.is_some().then(|| self.is_stalled())
            && self.stages.as_mut().is_some_and(|stages| stages.advance(is_stalled))
        {
            self.record.stages_ended += 1;
            self.open_stage();
        }
    }

    /// Whether all that is left of the current stage waits for a later one, as `max_parallel` can bring about.
    fn is_stalled(&self) -> bool {
        let is_idle = |lane: &Lane| lane.ready.is_empty() && lane.too_large.is_empty();
        self.groups.has_any
            && self.running.is_empty()
            && self.probing == 0
            && !self.is_over()
            && self.lanes.iter().all(is_idle)
            && self.groups.undecided.is_empty()
    }

    fn plan_stages(&self, cluster: &Cluster, predictor: &mut Predictor) -> Stages {
        let runs_itself = |task: TaskId| self.workflow.task(task).pattern().is_none();
        let mut item = |task: TaskId| match self.work_out_need(task, predictor).filter(|_| runs_itself(task))
        {
            Some(need) => Item { amount: need.amount, nodes: &self.lane(task).reach.nodes },
            None => Item { amount: Amount::default(), nodes: &[] },
        };
        let items: Vec<Option<Item>> = self
            .workflow
            .task_ids()
            .map(|task| (self.task(task).phase != Phase::Ended).then(|| item(task)))
            .collect();
        Stages::plan(self.record.policy, &self.graph, &items, Site { cluster, bound: self.pool.capacity() })
    }

    /// Whether a task can be one of those that share the cap of a `full-parallel` stage.
    pub fn can_share(&self, task: TaskId) -> bool {
        !self.lane(task).constraint.uses_scratch && self.workflow.task(task).steps().len() == 0
    }

    fn open_stage(&mut self) {
        let members =
            self.stages.as_ref().and_then(Stages::current).into_iter().flat_map(|stage| &stage.tasks);
        let staged: Vec<TaskId> =
            members.map(|(task, _)| *task).filter(|task| self.task(*task).phase == Phase::Staged).collect();
        staged.into_iter().for_each(|task| self.admit(task));
    }
}
