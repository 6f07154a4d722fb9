//! What a `retry` must make again, because it is on a node that can no longer serve the tasks that need it.

use std::collections::BTreeMap;

use highwater_common::api::TaskState;
use highwater_common::ids::{NodeName, TaskId};

use super::{Circles, Least, can_run};
use crate::lane::Constraint;
use crate::records::{NodeRecord, TaskRecord};
use crate::{RunSource, Scheduler};

/// The nodes that could go on with files that they have.
#[derive(Debug, Default)]
pub struct Hosts(BTreeMap<NodeName, NodeRecord>);

impl Scheduler {
    pub fn hosts(&self) -> Hosts {
        Hosts(self.cluster.usable().map(|(_, node)| (node.name().clone(), node.record.clone())).collect())
    }
}

impl RunSource {
    /// Takes back the successes of each circle that has work left and no usable home. Gives a notice if there were
    /// any.
    pub(crate) fn give_up_lost_files(&mut self, hosts: &Hosts) -> Option<String> {
        let mut circles = Circles::default();
        if self.record.workdir.is_none() {
            circles.catch_up(&self.workflow);
        }
        let mut remade = Vec::new();
        for circle in &circles.all {
            if self.can_go_on(&circle.tasks, hosts) {
                continue;
            }
            for task in circle.tasks.iter().map(|id| self.workflow.task(*id)) {
                let Some(record) = self.tasks.get_mut(&task.id()) else { continue };
                record.home = None;
                if record.state == TaskState::Succeeded && !task.is_sandboxed() {
                    record.state = TaskState::Cancelled;
                    remade.extend((!task.is_joining()).then(|| task.name()));
                }
            }
        }
        let others = if remade.len() > 1 { format!(" and {} more", remade.len() - 1) } else { String::new() };
        remade.first().map(|first| {
            format!("The files of {first}{others} are on a node that cannot go on with them, so they are made again.")
        })
    }

    /// Whether the home of a circle's tasks can run all that a `retry` will run of them.
    fn can_go_on(&self, tasks: &[TaskId], hosts: &Hosts) -> bool {
        let home = tasks.iter().find_map(|task| self.tasks.get(task)?.home.as_deref());
        let host = home.and_then(|home| hosts.0.get(&home.node).filter(|node| node.agent == home.agent));
        tasks.iter().map(|id| self.workflow.task(*id)).all(|task| {
            let untouched = TaskRecord::untouched(task);
            let record = self.tasks.get(&task.id()).unwrap_or(&untouched);
            let is_done = record.state == TaskState::Succeeded
                || (record.state == TaskState::Skipped && !record.by_failure)
                || task.is_sandboxed()
                || task.is_joining();
            let constraint = Constraint::of(task);
            let memory = || Least::of(task, record).among(hosts.0.values(), &constraint);
            is_done || host.is_some_and(|node| can_run(node, &constraint, memory()))
        })
    }
}
