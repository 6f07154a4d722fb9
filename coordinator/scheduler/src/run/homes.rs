//! Keeps each task of a circle in the lane for its circle's nodes. See [`crate::homes`].

use std::time::Duration;

use highwater_common::ids::{NodeName, TaskId};
use highwater_common::workflow::TaskView;

use super::{Phase, Run};
use crate::homes::{CircleId, Least, Place};
use crate::lane::{Constraint, Tie};
use crate::leaving::time_to_move;
use crate::records::Home;

impl Run {
    /// For tasks that have just been added, before any of them is admitted.
    pub(super) fn house_new_tasks(&mut self) {
        if !self.homes.is_needed {
            return;
        }
        let added = self.homes.circles.catch_up(&self.workflow).map(TaskId::from_index);
        let tied: Vec<_> = added.filter_map(|task| Some((task, self.homes.circles.of(task)?))).collect();
        self.homes.places.resize_with(self.homes.circles.all.len(), Place::default);
        for &(task, circle) in &tied {
            self.note_need(task, circle);
            self.homes.stale.insert(circle);
            if let Some(home) = self.task(task).record.home.clone() {
                let place = &mut self.homes.places[circle];
                place.residents.insert(task);
                (place.tie, place.home) = (Tie::At(home.node.clone()), Some(*home));
            }
        }
        tied.into_iter().for_each(|(task, circle)| self.move_to_lane_of(task, circle));
    }

    /// An expanded group no longer waits for its parents. If a `retry` makes their files again, its members must.
    pub(super) fn await_remade_files(&mut self) {
        let workflow = self.workflow.clone();
        let parents_of = |task: TaskView<'_>| match workflow.former_parents.get(&task.id()) {
            Some(former) => former.as_slice(),
            None => workflow.task(task.id()).parents(),
        };
        let is_first_in = |task: TaskView, group: TaskView| {
            let is_sibling = |id: &TaskId| workflow.task(*id).group().is_some_and(|it| it.id() == group.id());
            !parents_of(task).iter().any(is_sibling)
        };
        for task in workflow.task_ids().map(|id| workflow.task(id)) {
            if !self.homes.is_tied(task.id()) || self.task(task.id()).phase != Phase::Waiting {
                continue;
            }
            let mut inner = task;
            while let Some(group) = inner.group().filter(|it| it.is_joining() && is_first_in(inner, *it)) {
                for &parent in parents_of(group) {
                    let is_awaited = group.only_follows(parent) || task.parents().contains(&parent);
                    if !is_awaited && self.task(parent).phase != Phase::Ended {
                        self.graph.add_edge(parent, task.id());
                        self.tasks[task.id().index()].parents_left += 1;
                    }
                }
                inner = group;
            }
        }
    }

    /// For a task that has just started. Returns true if that has given its circle a home.
    pub fn start_at(&mut self, task: TaskId, home: impl FnOnce() -> Home) -> bool {
        let Some(circle) = self.homes.circles.of(task) else { return false };
        let (home, place) = (home(), &mut self.homes.places[circle]);
        place.residents.insert(task);
        let is_first = place.home.replace(home.clone()).is_none();
        if is_first {
            self.tie(circle, Tie::At(home.node.clone()));
        }
        self.record_mut(task).home = Some(Box::new(home));
        is_first
    }

    /// Lets a circle that has nothing at home start again on any node.
    pub fn leave_home(&mut self, circle: CircleId) {
        self.homes.places[circle].home = None;
        for task in std::mem::take(&mut self.homes.places[circle].residents) {
            self.record_mut(task).home = None;
            self.note_need(task, circle);
        }
    }

    pub fn tie(&mut self, circle: CircleId, tie: Tie) {
        if std::mem::replace(&mut self.homes.places[circle].tie, tie) != self.homes.places[circle].tie {
            for task in self.homes.circles.all[circle].tasks.clone() {
                self.move_to_lane_of(task, circle);
            }
        }
    }

    fn note_need(&mut self, id: TaskId, circle: CircleId) {
        let task = self.workflow.task(id);
        let memory = Least::of(task, &self.task(id).record);
        self.homes.circles.all[circle].add_need(id, Constraint::of(task), memory);
    }

    fn move_to_lane_of(&mut self, id: TaskId, circle: CircleId) {
        let phase = self.task(id).phase;
        if phase == Phase::Ended {
            return;
        }
        let own = self.lanes[self.task(id).untied_lane].constraint.clone();
        let lane = self.lane_for(Constraint { tie: self.homes.places[circle].tie.clone(), ..own });
        // Only these phases are listed in a lane.
        let is_listed = matches!(phase, Phase::Ready | Phase::TooLarge | Phase::Probing);
        if is_listed {
            self.set_phase(id, Phase::Deciding);
        }
        let task = &mut self.tasks[id.index()];
        (task.lane, task.sized) = (lane, None);
        if is_listed {
            self.admit(id);
        }
    }

    /// Whether the node is home to tasks that have not ended.
    pub fn is_at_home_on(&self, node: &NodeName) -> bool {
        let mut circles = self.homes.places.iter().zip(&self.homes.circles.all);
        circles.any(|(place, circle)| {
            place.home.as_ref().is_some_and(|home| home.node == *node)
                && circle.tasks.iter().any(|task| self.task(*task).phase != Phase::Ended)
        })
    }

    /// As [`time_to_move`]. A task whose checkpoints are in its node's own folder cannot move.
    pub fn time_to_move(&self, task: TaskId) -> Option<Duration> {
        time_to_move(self.workflow.task(task)).filter(|_| !self.homes.is_tied(task))
    }
}
