//! Follows a run's plan. The plan is an order and a liking for nodes, not a timetable: after every event the
//! next tasks are placed afresh in that order, and those that come out at "now" start. So a task goes early
//! only where it delays none before it, and if every estimate holds the plan comes true to the millisecond.

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;

use super::picture::Purpose;
use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::run::Phase;

/// How many of the tasks that have not started are placed at each event.
const WINDOW: usize = 256;

impl Scheduler {
    /// While other runs wait too, a plan cannot say what will be free. Its order then serves as the run's ranks.
    pub(crate) fn follows_plan(&self, id: RunId) -> bool {
        self.runs.get(&id).is_some_and(|run| !run.route.is_empty())
            && self.runs.values().all(|other| other.record.id == id || !other.wants_room())
    }

    /// Says whether anything started. `None` where the plan is no guide, and tasks must go by rank.
    pub(crate) fn start_planned(&mut self, now: Time, id: RunId) -> Option<bool> {
        let is_following = self.follows_plan(id);
        let run = self.runs.get_mut(&id).filter(|_| is_following)?;
        while run.route.front().is_some_and(|(task, _)| run.tasks[task.index()].phase == Phase::Ended) {
            run.route.pop_front();
        }
        let unstarted = run
            .route
            .iter()
            .filter(|(task, _)| !matches!(run.task(*task).phase, Phase::Running | Phase::Ended));
        let mut window: Vec<(TaskId, Option<NodeIndex>)> =
            unstarted.take(WINDOW).map(|(task, node)| (*task, Some(*node))).collect();
        // What comes after the last ready task cannot change what starts.
        window.truncate(
            window
                .iter()
                .rposition(|(task, _)| run.task(*task).phase == Phase::Ready)
                .map_or(0, |last| last + 1),
        );
        let mut is_trusted = !run.running.is_empty();
        let picture = self.picture(now, id, &window, Purpose::Following)?;
        let (schedule, mut has_started) = (highwater_planner::follow(&picture.problem), false);
        for (task, slot) in picture.tasks.iter().flatten().zip(schedule.0).filter(|(_, slot)| slot.start == 0)
        {
            if self.runs[&id].task(*task).phase != Phase::Ready {
                continue;
            }
            let (node, candidate) = (picture.nodes[slot.site], self.candidate(id, *task));
            let within_bounds =
                candidate.filter(|it| it.need.amount.without_resources().fits_in(self.runs[&id].pool.free()));
            match within_bounds
                .and_then(|it| Some((it.passage_ignoring_own_holds(now, &self.cluster[node])?, it)))
            {
                Some((passage, candidate)) => {
                    // A plan knows nothing of risk.
                    let exposure = |node: NodeIndex| candidate.exposure(now, &self.cluster[node]);
                    let safer = (exposure(node) > 0)
                        .then(|| candidate.find_room(now, &self.cluster, &self.runs[&id]));
                    let safer = safer.flatten().filter(|(other, _)| exposure(*other) < exposure(node));
                    let (node, passage) = safer.unwrap_or((node, passage));
                    self.start(now, node, candidate, passage);
                    has_started = true;
                }
                None => is_trusted = false,
            }
        }
        (has_started || is_trusted).then_some(has_started)
    }
}
