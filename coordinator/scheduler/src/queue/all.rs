//! The queues of all live runs, and which of them placement has to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::{RunQueue, Shortage, Turns};
use crate::cluster::{Cluster, NodeIndex};
use crate::records::RunRecord;

/// What a run that could start nothing is waiting for. That decides when placement looks at the run again.
pub enum Wait {
    /// Nothing can start before something changes in the run itself, as when its bounds are used up.
    ForItself,
    ForRoom(Shortage),
    /// Something particular to its tasks keeps them off nodes that have room.
    Other,
}

#[derive(Default)]
pub struct Queue {
    pub turns: Turns,
    /// The runs in which a task has just chosen to wait for a node that has its inputs.
    pub with_choosy_tasks: BTreeSet<RunId>,
    runs: BTreeMap<RunId, Box<RunQueue>>,
    /// The runs that have ready tasks which may have inputs to fetch.
    with_inputs_to_fetch: BTreeSet<RunId>,
    /// For each node: the ready queues that sleep until room comes free on a node that they name.
    sleepers: BTreeMap<NodeIndex, BTreeSet<(RunId, usize)>>,
}

impl Queue {
    pub fn insert(&mut self, now: Time, run: &RunRecord, queue: Box<RunQueue>) {
        self.runs.insert(run.id, queue);
        self.turns.send_to_back(now, run);
    }

    pub fn remove(&mut self, id: RunId) {
        self.runs.remove(&id);
        self.with_inputs_to_fetch.remove(&id);
        self.turns.remove(id);
    }

    pub fn get(&self, id: RunId) -> Option<&RunQueue> {
        self.runs.get(&id).map(Box::as_ref)
    }

    pub fn note_inputs_to_fetch(&mut self, id: RunId, has_any: bool) {
        if has_any {
            self.with_inputs_to_fetch.insert(id);
        } else {
            self.with_inputs_to_fetch.remove(&id);
        }
    }

    /// Whether placement has work even in a full cluster, since nodes can fetch ahead for tasks that wait.
    pub fn has_inputs_to_fetch(&self) -> bool {
        !self.with_inputs_to_fetch.is_empty()
    }

    /// Has placement look at a run that has changed, if it has anything to place.
    pub fn line_up(&mut self, id: RunId) {
        self.turns.leave(id);
        self.enter_if_awake(id);
    }

    /// Sends a run that has started a task to the back of the line.
    pub fn end_turn(&mut self, now: Time, run: &RunRecord) {
        self.turns.send_to_back(now, run);
        self.enter_if_awake(run.id);
    }

    /// Notes that a run could start nothing. `blocked` has the ready queues in which no task found a node.
    pub fn pass(&mut self, id: RunId, wait: Wait, blocked: &[usize]) {
        match wait {
            Wait::ForItself => return self.turns.leave(id),
            Wait::ForRoom(shortage) => self.turns.set_shortage(id, Some(shortage)),
            Wait::Other => self.turns.set_shortage(id, None),
        }
        if !self.turns.is_behind_others(id) {
            self.put_to_sleep(id, blocked);
            self.turns.pass(id);
        }
    }

    /// A blocked ready queue that names its nodes is not looked at again until it or one of those nodes changes.
    pub fn put_to_sleep(&mut self, id: RunId, blocked: &[usize]) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        for &position in blocked.iter().filter(|position| run.queues[**position].names_nodes()) {
            run.awake.remove(&position);
            for node in &run.queues[position].eligible.nodes {
                self.sleepers.entry(*node).or_default().insert((id, position));
            }
        }
    }

    /// Puts in line the runs that may be able to use the room that has come free.
    pub fn wake_for_freed_room(&mut self, cluster: &mut Cluster) {
        while let Some(node) = cluster.pop_freed() {
            for id in self.turns.take_passed() {
                self.enter_if_awake(id);
            }
            for (id, position) in self.sleepers.remove(&node).unwrap_or_default() {
                // The entry may date from before a `retry`, after which the run can have fewer queues.
                if let Some(run) = self.runs.get_mut(&id).filter(|run| position < run.queues.len()) {
                    run.wake(position);
                    self.enter_if_awake(id);
                }
            }
            if let Some(hold) = cluster[node].timeline.hold() {
                self.enter_if_awake(hold.holder.run);
            }
        }
    }

    fn enter_if_awake(&mut self, id: RunId) {
        if self.get(id).is_some_and(|run| run.obstacle.is_none() && !run.awake.is_empty()) {
            self.turns.enter(id);
        }
    }
}

impl Index<RunId> for Queue {
    type Output = RunQueue;

    fn index(&self, id: RunId) -> &RunQueue {
        &self.runs[&id]
    }
}

impl IndexMut<RunId> for Queue {
    fn index_mut(&mut self, id: RunId) -> &mut RunQueue {
        self.runs.get_mut(&id).unwrap_or_else(|| unreachable!("every live run has a queue"))
    }
}
