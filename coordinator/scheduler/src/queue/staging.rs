//! Under a stage policy: plans a run's stages, and opens each in its turn.

use highwater_common::ids::TaskId;
use highwater_common::workflow::Policy;

use super::stages::{Item, Site, Stages};
use super::{QueueStatus, ReadyQueue, RunQueue};
use crate::amount::Amount;
use crate::cluster::Cluster;
use crate::kinds::Kinds;
use crate::run::Run;

impl RunQueue {
    /// Plans the stages once there are nodes and input sizes to plan with, and moves past those that have ended.
    pub fn advance_stages(&mut self, run: &mut Run, cluster: &Cluster, kinds: &mut Kinds) {
        if run.record().policy == Policy::Flow {
            return;
        }
        let can_plan = !run.is_probing() && !cluster.awaits_nodes() && cluster.usable().next().is_some();
        if self.stages.is_none() && can_plan {
            self.stages = Some(self.plan_stages(run, cluster, kinds));
            self.open_stage(run);
        }
        loop {
            let is_stalled = self.is_stalled(run);
            if !self.stages.as_mut().is_some_and(|stages| stages.advance(is_stalled)) {
                return;
            }
            run.record_mut().stages_ended += 1;
            self.open_stage(run);
        }
    }

    /// Lets a task's further attempts go wherever there is room.
    pub fn unpin(&mut self, task: TaskId) {
        if let Some(stages) = &mut self.stages {
            stages.unpin(task);
        }
    }

    /// Whether a task can be one of those that share the cap of a `full-parallel` stage.
    pub fn can_share_cap(&self, run: &Run, task: TaskId) -> bool {
        !self.queue_of(task).constraint.uses_scratch && run.workflow.task(task).steps().len() == 0
    }

    /// Whether all that is left of the current stage waits for a later stage, which `max_parallel` or a lost file
    /// can cause.
    fn is_stalled(&self, run: &Run) -> bool {
        let is_idle = |queue: &ReadyQueue| queue.ready.is_empty() && queue.too_large.is_empty();
        (run.has_groups() || run.is_recovering())
            && run.tasks_left() > 0
            && !run.is_probing()
            && !run.has_undecided()
            && self.running.is_empty()
            && !self.fetching.is_in_use()
            && self.queues.iter().all(is_idle)
    }

    fn plan_stages(&self, run: &Run, cluster: &Cluster, kinds: &mut Kinds) -> Stages {
        let mut item_for = |task: TaskId| {
            let is_group = run.workflow.task(task).pattern().is_some();
            match self.work_out_need(run, task, kinds) {
                Some(need) if !is_group => {
                    Item { amount: need.amount, nodes: &self.queue_of(task).eligible.nodes }
                }
                _ => Item { amount: Amount::default(), nodes: &[] },
            }
        };
        let items: Vec<Option<Item>> = run
            .workflow
            .task_ids()
            .map(|task| (!run.phase(task).has_ended()).then(|| item_for(task)))
            .collect();
        Stages::plan(
            run.record().policy,
            run.graph(),
            &items,
            Site { cluster, bound: self.bounds.capacity() },
        )
    }

    fn open_stage(&mut self, run: &Run) {
        let Some(stage) = self.stages.as_ref().and_then(Stages::current) else { return };
        let members = stage.tasks.iter().map(|(task, _)| *task);
        let staged: Vec<TaskId> = members.filter(|task| self.status(*task) == QueueStatus::Staged).collect();
        for task in staged {
            self.sort_in(run, task);
        }
    }
}
