//! A run's stages in order, and how far the run has got through them.

use highwater_common::ids::TaskId;
use highwater_common::workflow::Policy;

use super::pack::{self, Item, Site};
use super::stage::Stage;
use crate::cluster::NodeIndex;
use crate::run::Graph;

#[derive(Debug)]
pub struct Stages {
    stages: Vec<Stage>,
    /// For each task: its stage, and the node planned for its first attempt.
    places: Vec<(usize, Option<NodeIndex>)>,
    /// For each stage: how many of its tasks have not ended.
    left: Vec<usize>,
    current: usize,
}

impl Stages {
    /// `items` has an entry for each task, which is `None` if the task has ended.
    pub fn plan(policy: Policy, graph: &Graph, items: &[Option<Item>], site: Site) -> Self {
        let levels = graph.levels(|task| items[task.index()].is_some());
        let mut stages: Vec<Stage> = match policy {
            Policy::Flow | Policy::Idm => pack::first_fit(levels, graph, items, site),
            Policy::CIdm => {
                pack::consolidate(pack::first_fit(levels, graph, items, site), graph, items, site)
            }
            Policy::FullParallel => {
                levels.into_iter().map(|level| pack::spread(level, items, site)).collect()
            }
        };
        let mut places = vec![(0, None); items.len()];
        for (index, stage) in stages.iter_mut().enumerate() {
            stage.tasks.sort_by_key(|(_, node)| *node);
            for (task, node) in &stage.tasks {
                places[task.index()] = (index, *node);
            }
        }
        Self { left: stages.iter().map(|stage| stage.tasks.len()).collect(), stages, places, current: 0 }
    }

    pub fn current(&self) -> Option<&Stage> {
        self.stages.get(self.current)
    }

    /// Returns the current stage, if the task is in it.
    pub fn current_with(&self, task: TaskId) -> Option<&Stage> {
        self.current().filter(|_| self.places[task.index()].0 == self.current)
    }

    pub fn is_open_to(&self, task: TaskId) -> bool {
        self.places[task.index()].0 <= self.current
    }

    /// Returns how many stages must end before the task's own stage opens.
    pub fn ahead(&self, task: TaskId) -> usize {
        self.places[task.index()].0.saturating_sub(self.current)
    }

    pub fn planned_node(&self, task: TaskId) -> Option<NodeIndex> {
        self.places[task.index()].1
    }

    /// Lets the task's further attempts go wherever there is room.
    pub fn unpin(&mut self, task: TaskId) {
        self.places[task.index()].1 = None;
    }

    pub fn on_task_ended(&mut self, task: TaskId) {
        self.left[self.places[task.index()].0] -= 1;
    }

    /// Moves on by one stage, if the current one has ended or cannot go on. Returns true if it has moved on.
    pub fn advance(&mut self, is_stalled: bool) -> bool {
        let ended = self.left.get(self.current).is_some_and(|left| *left == 0 || is_stalled);
        self.current += usize::from(ended);
        ended
    }
}
