//! Events about fetches: their ends, their failures, and the loss of their node.

use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{Blame, FetchFailure, Fetched};

use super::Scheduler;
use super::state::RunTimer;
use crate::cluster::{NodeFetch, NodeIndex};
use crate::queue::QueueStatus;
use crate::records::Home;

/// A task fails once its fetches have failed this often, and for [`LEAST_PATIENCE`] or two leases. A holder that has
/// died is given up within one lease, and its files are then made again.
const MOST_FAILURES: u32 = 5;
const LEAST_PATIENCE: Duration = Duration::from_secs(120);
/// A task also fails once every node that could run it has been at fault this often.
const MOST_FAULTS_PER_NODE: usize = 3;

impl Scheduler {
    pub(crate) fn on_fetched(&mut self, index: NodeIndex, fetched: &Fetched) {
        if fetched.id.epoch != self.driving.epoch {
            return;
        }
        let ended = self.cluster.end_fetch(self.driving.now, index, fetched.id.serial, &fetched.transfers);
        let Some(NodeFetch { run: id, task, files, .. }) = ended else { return };
        let Some(run) = self.runs.get_mut(id) else { return };
        let queue = &mut self.queue[id];
        for copy in &fetched.bad_copies {
            run.on_bad_copy(copy);
        }
        queue.catch_up(run, &self.cluster);
        let is_wanted = queue.fetching.is_own_fetch(task, fetched.id.serial);
        match &fetched.failure {
            None => {
                let record = &self.cluster[index].record;
                run.on_copied(&files, &Home { node: record.name.clone(), agent: record.agent });
                if is_wanted {
                    queue.fetching.on_fetched(task, index);
                    queue.sort_in(run, task);
                }
            }
            Some(failure) if is_wanted => self.on_fetch_failed(index, id, task, failure),
            Some(_) => {}
        }
        self.queue[id].fetching.on_ended(fetched.id.serial);
    }

    /// For a fetch, and for a probe that could not get the files that it had to read.
    pub(super) fn on_fetch_failed(
        &mut self,
        index: NodeIndex,
        id: RunId,
        task: TaskId,
        failure: &FetchFailure,
    ) {
        let now = self.driving.now;
        self.remake_datasets_for(id, task);
        let Some(run) = self.runs.get_mut(id) else { return };
        let queue = &mut self.queue[id];
        for copy in &failure.bad_copies {
            run.on_bad_copy(copy);
        }
        queue.catch_up(run, &self.cluster);
        if !run.find_task(task).is_some_and(|task| task.phase.is_ready() || task.phase.is_probing()) {
            return;
        }
        let reason = format!("{} {}", self.cluster[index].name(), failure.reason);
        let nodes = queue.queue_of(task).eligible.nodes.len();
        let faulty = (failure.blame == Blame::Node).then_some(index);
        let failures = queue.fetching.on_failed(now, task, &reason, faulty);
        let patience = LEAST_PATIENCE.max(self.cluster.lease().saturating_mul(2));
        let is_hopeless = failure.blame == Blame::Task
            || failures.faulty_nodes.len() >= MOST_FAULTS_PER_NODE * nodes.max(1)
            || (failures.count >= MOST_FAILURES && now - failures.since >= patience);
        if is_hopeless {
            run.end_task(task, TaskState::Failed, Some(format!("did not get its inputs: {reason}")));
        } else {
            self.driving.timers.set(now + failures.pause(), (id, RunTimer::FetchPauseEnds(task)));
            queue.set_status(run, task, QueueStatus::FetchFailed);
        }
    }

    pub(super) fn lose_fetches(&mut self, index: NodeIndex) {
        for NodeFetch { run: id, task, .. } in self.cluster.take_all_fetches(index) {
            let Some(run) = self.runs.get_mut(id) else { continue };
            let queue = &mut self.queue[id];
            queue.catch_up(run, &self.cluster);
            if queue.fetching.node_of(task) == Some(index) {
                queue.fetching.stop(task);
                queue.sort_in(run, task);
            }
        }
        for run in self.runs.iter() {
            self.queue[run.id()].fetching.on_node_down(index);
        }
    }

    /// Call this after placement. It tells the nodes of new fetches, and sets the timers of tasks that wait for a node
    /// with their inputs.
    pub(super) fn follow_up_fetches(&mut self) {
        for id in std::mem::take(&mut self.queue.with_choosy_tasks) {
            if let Some(due) = self.queue.get(id).and_then(|queue| queue.fetching.look_again_at) {
                self.driving.timers.set(due, (id, RunTimer::LookAgain));
            }
        }
        self.cluster.wake_fetching_nodes(&mut self.outbox);
    }
}
