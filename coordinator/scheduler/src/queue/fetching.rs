//! How far each queued task of a run has got with bringing its inputs to a node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::ids::TaskId;
use highwater_common::units::Time;

use super::inputs::{InFlight, Inputs};
use crate::cluster::{Cluster, FetchSerial, NodeIndex};
use crate::run::Run;

/// The wait after a task's first failed fetch. It doubles with each further failure, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct UnderWay {
    node: NodeIndex,
    serial: FetchSerial,
    digests: Vec<Digest>,
    /// The contents that this fetch was the first to ask its node for. Later fetches wait for its transfers of those.
    carried: Vec<Digest>,
}

/// The failures of a task's fetches since one last succeeded.
#[derive(Debug)]
pub struct Failures {
    pub since: Time,
    pub count: u32,
    pub latest_reason: String,
    /// The nodes that were themselves at fault.
    pub faulty_nodes: Vec<NodeIndex>,
}

impl Failures {
    pub fn pause(&self) -> Duration {
        FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.count - 1)).min(LONGEST_PAUSE)
    }
}

#[derive(Debug, Default)]
struct Progress {
    /// The last answer of [`Fetching::inputs`], with the versions of the copies and of the cluster that it is for.
    inputs: Option<(Arc<Inputs>, (u64, u64))>,
    under_way: Option<UnderWay>,
    fetched_on: Vec<NodeIndex>,
    /// When the task first passed over a node with room, to wait for one that has its inputs.
    choosy_since: Option<Time>,
}

/// It has entries only for tasks that placement has looked at and that have inputs to fetch.
#[derive(Debug, Default)]
pub struct Fetching {
    tasks: HashMap<TaskId, Progress>,
    failures: HashMap<TaskId, Failures>,
    in_flight: InFlight,
    /// Rises whenever a node gains a copy, loses one or starts to fetch one.
    version: u64,
    /// The fetches that are no longer wanted, and that their nodes have yet to be told of.
    unwanted: Vec<(NodeIndex, FetchSerial)>,
    /// The fetches that go on only for the sake of other tasks than their own.
    inherited: HashMap<FetchSerial, UnderWay>,
    /// When placement should look at the run again even if nothing happens, since a task's patience may be over.
    pub look_again_at: Option<Time>,
    /// Whether any task that has become ready has had inputs from S3 or a dataset.
    pub has_remote_inputs: bool,
}

impl Fetching {
    /// Has the next calls of [`Self::inputs`] for this task cost next to nothing.
    pub fn refresh_inputs(&mut self, run: &Run, task: TaskId, cluster: &Cluster) {
        if let Some(inputs) = self.inputs(run, task, cluster) {
            self.tasks.entry(task).or_default().inputs = Some((inputs, (self.version, cluster.shape())));
        }
    }

    /// Returns where a ready task's inputs are, or `None` if it has none to fetch.
    pub fn inputs(&self, run: &Run, task: TaskId, cluster: &Cluster) -> Option<Arc<Inputs>> {
        let progress = self.tasks.get(&task);
        if let Some((inputs, valid_for)) = progress.and_then(|progress| progress.inputs.as_ref())
            && *valid_for == (self.version, cluster.shape())
        {
            return Some(inputs.clone());
        }
        let fetched_on = progress.map_or(&[][..], |progress| &progress.fetched_on);
        Inputs::work_out(run, task, cluster, &self.in_flight, fetched_on).map(Arc::new)
    }

    /// Whether any queued task is known to have inputs to fetch.
    pub fn is_in_use(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Returns the node that is fetching for the task.
    pub fn node_of(&self, task: TaskId) -> Option<NodeIndex> {
        Some(self.tasks.get(&task)?.under_way.as_ref()?.node)
    }

    pub fn is_own_fetch(&self, task: TaskId, serial: FetchSerial) -> bool {
        let under_way = self.tasks.get(&task).and_then(|progress| progress.under_way.as_ref());
        under_way.is_some_and(|fetch| fetch.serial == serial)
    }

    pub fn choosy_since(&self, task: TaskId) -> Option<Time> {
        self.tasks.get(&task)?.choosy_since
    }

    pub fn failures(&self, task: TaskId) -> Option<&Failures> {
        self.failures.get(&task)
    }

    /// Notes that a task has passed over a node with room, and should think again at `until`.
    pub fn note_choosy(&mut self, now: Time, task: TaskId, until: Time) {
        self.tasks.entry(task).or_default().choosy_since.get_or_insert(now);
        self.look_again_at = Some(self.look_again_at.map_or(until, |earlier| earlier.min(until)));
    }

    pub fn on_ordered(&mut self, task: TaskId, node: NodeIndex, serial: FetchSerial, digests: Vec<Digest>) {
        self.stop(task);
        let carried = digests.iter().copied().filter(|digest| !self.is_coming(digest, node)).collect();
        for digest in &digests {
            self.in_flight.entry(*digest).or_default().push(node);
        }
        self.version += 1;
        self.tasks.entry(task).or_default().under_way = Some(UnderWay { node, serial, digests, carried });
    }

    pub fn on_fetched(&mut self, task: TaskId, node: NodeIndex) {
        self.stop(task);
        self.failures.remove(&task);
        let progress = self.tasks.entry(task).or_default();
        progress.fetched_on.push(node);
        progress.choosy_since = None;
    }

    /// Notes a failed fetch, or a probe that could not get its files.
    pub fn on_failed(
        &mut self,
        now: Time,
        task: TaskId,
        reason: &str,
        faulty: Option<NodeIndex>,
    ) -> &Failures {
        self.stop(task);
        self.version += 1;
        let first =
            || Failures { since: now, count: 0, latest_reason: String::new(), faulty_nodes: Vec::new() };
        let failures = self.failures.entry(task).or_insert_with(first);
        failures.count += 1;
        reason.clone_into(&mut failures.latest_reason);
        failures.faulty_nodes.extend(faulty);
        failures
    }

    /// Call this when a node has gained a copy of a file.
    pub fn on_new_copies(&mut self) {
        self.version += 1;
    }

    /// Forgets what a node has fetched, since it may come back without that.
    pub fn on_node_down(&mut self, node: NodeIndex) {
        for progress in self.tasks.values_mut() {
            progress.fetched_on.retain(|other| *other != node);
        }
        let lost = self.inherited.values().filter(|fetch| fetch.node == node).map(|fetch| fetch.serial);
        for serial in Vec::from_iter(lost) {
            self.on_ended(serial);
        }
    }

    /// Gives up the task's fetch, if it has one.
    pub fn stop(&mut self, task: TaskId) {
        let Some(fetch) = self.tasks.get_mut(&task).and_then(|progress| progress.under_way.take()) else {
            return;
        };
        // A transfer that other fetches wait for would have to start again if it were cancelled.
        let is_awaited = |digest: &Digest| {
            self.in_flight
                .get(digest)
                .is_some_and(|nodes| nodes.iter().filter(|node| **node == fetch.node).count() > 1)
        };
        if fetch.carried.iter().any(is_awaited) {
            self.inherited.insert(fetch.serial, fetch);
        } else {
            self.drop_fetch(&fetch);
        }
    }

    /// Call this for every fetch that has ended, after [`Self::on_fetched`] or [`Self::on_failed`] if those apply.
    pub fn on_ended(&mut self, serial: FetchSerial) {
        self.version += 1;
        if let Some(fetch) = self.inherited.remove(&serial) {
            self.drop_fetch(&fetch);
        }
    }

    fn drop_fetch(&mut self, fetch: &UnderWay) {
        for digest in &fetch.digests {
            let Some(nodes) = self.in_flight.get_mut(digest) else { continue };
            if let Some(position) = nodes.iter().position(|node| *node == fetch.node) {
                nodes.swap_remove(position);
            }
            if nodes.is_empty() {
                self.in_flight.remove(digest);
            }
        }
        self.version += 1;
        self.unwanted.push((fetch.node, fetch.serial));
    }

    fn is_coming(&self, digest: &Digest, node: NodeIndex) -> bool {
        self.in_flight.get(digest).is_some_and(|nodes| nodes.contains(&node))
    }

    /// For a task whose phase has changed. If it is queued again, it may need other files than before.
    pub(super) fn forget(&mut self, task: TaskId) {
        if !self.tasks.is_empty() || !self.failures.is_empty() {
            self.stop(task);
            self.tasks.remove(&task);
            self.failures.remove(&task);
        }
    }

    /// Tells the nodes of the fetches that have been given up.
    pub fn cancel_unwanted(&mut self, now: Time, cluster: &mut Cluster) {
        if self.tasks.is_empty() {
            for fetch in std::mem::take(&mut self.inherited).into_values() {
                self.drop_fetch(&fetch);
            }
        }
        for (node, serial) in self.unwanted.drain(..) {
            cluster.cancel_fetch(now, node, serial);
        }
    }
}
