//! What a run's plan calls for now. A plan is an order with a preferred node for each task, and not a timetable.
//!
//! After each event, the next tasks are laid out afresh in that order, around all that is on the nodes. Those that
//! come out as starting now are due. So a task goes early only if it delays none before it, and if every estimate
//! holds, the plan comes true to the millisecond.

use std::collections::{HashMap, HashSet};

use highwater_common::ids::TaskId;
use highwater_common::units::Time;

use super::{PlannerInput, Purpose};
use crate::cluster::{Cluster, NodeIndex};
use crate::kinds::Kinds;
use crate::priority::Contender;
use crate::queue::{QueueStatus, RunQueue};
use crate::run::Run;

/// This many of the tasks that have not started are laid out at each event.
pub const PLAN_WINDOW: usize = 256;

#[derive(Default)]
pub struct NextSteps {
    /// The ready tasks that should start now.
    pub due: HashSet<TaskId>,
    /// The node for each ready task in the window, whether it is due or not.
    pub nodes: HashMap<TaskId, NodeIndex>,
}

impl NextSteps {
    /// `asking` is the ready task that placement is looking at.
    pub fn of(
        now: Time,
        asking: &Contender,
        run: &Run,
        queue: &mut RunQueue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) -> Self {
        let pending = queue.plan().iter().filter(|(task, _)| run.phase(*task).is_pending());
        let mut window: Vec<_> = pending.take(PLAN_WINDOW).map(|(task, node)| (*task, Some(*node))).collect();
        // What comes after the last ready task cannot change what starts now.
        while window.last().is_some_and(|(task, _)| queue.status(*task) != QueueStatus::Ready) {
            window.pop();
        }
        let input = PlannerInput::new(now, Purpose::NextSteps(asking), &window, run, queue, cluster, kinds);
        let schedule = highwater_planner::follow(&input.problem);
        let mut steps = Self::default();
        for (task, slot) in input.tasks.iter().zip(schedule.0) {
            let Some(task) = task.filter(|task| queue.status(*task) == QueueStatus::Ready) else { continue };
            steps.nodes.insert(task, input.nodes[slot.site]);
            if slot.start == 0 {
                steps.due.insert(task);
            }
        }
        steps
    }
}
