//! Where the inputs of a ready task are, in a run whose files travel or whose tasks read from S3 or datasets.

use std::collections::{BTreeMap, HashMap};

use highwater_common::api::NodeState;
use highwater_common::content::Digest;
use highwater_common::ids::{NodeName, TaskId};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::is_object;

use crate::cluster::{Cluster, DatasetPlaces, NodeIndex};
use crate::records::RunFile;
use crate::run::{NeededFile, Run};

/// Inputs outside the run whose size nobody has measured count as this much.
const UNKNOWN_SIZE: Bytes = Bytes::mib(64);

/// For each content that is on its way: the nodes that fetch it, once for each of their fetches.
pub(super) type InFlight = HashMap<Digest, Vec<NodeIndex>>;

/// What one node has of a task's inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub files: usize,
    pub bytes: Bytes,
    /// The bytes that it is fetching already, for this task or for another.
    pub coming: Bytes,
}

#[derive(Debug, Default)]
pub struct Inputs {
    /// How many files and folders the task needs whole, and their size.
    files: usize,
    bytes: Bytes,
    /// The size of the inputs of which the coordinator does not follow the copies: parts of folders, and objects.
    /// A node has those only after a fetch for this very task. `None` if there are none.
    untracked: Option<Bytes>,
    fetched_on: Vec<NodeIndex>,
    /// Only nodes that are up and have something are listed.
    pub shares: BTreeMap<NodeIndex, Share>,
    /// Where the largest input would come from. `None` for anything that is not a node.
    pub main_source: Option<NodeName>,
    /// The path of an input that no node which is up has. Nothing can be fetched until that changes.
    pub unreachable: Option<String>,
}

/// Lists the nodes that are up and have a file.
pub fn live_holders<'a>(file: &'a RunFile, cluster: &'a Cluster) -> impl Iterator<Item = NodeIndex> + 'a {
    file.holders.iter().filter_map(|holder| {
        let is_live = |index: &NodeIndex| {
            cluster[*index].state == NodeState::Up && cluster[*index].record.agent == holder.agent
        };
        cluster.find(&holder.node).filter(is_live)
    })
}

impl Inputs {
    /// Returns `None` if the task can start on any node as it is.
    pub(super) fn work_out(
        run: &Run,
        task: TaskId,
        cluster: &Cluster,
        in_flight: &InFlight,
        fetched_on: &[NodeIndex],
    ) -> Option<Self> {
        let (needed, has_remote) = (run.needed_files(task), run.workflow.task(task).has_remote_inputs());
        if needed.is_empty() && !has_remote {
            return None;
        }
        let mut inputs = Self { fetched_on: fetched_on.to_vec(), ..Self::default() };
        let (parted, whole): (Vec<_>, Vec<_>) = needed.iter().partition(|needed| !needed.parts.is_empty());
        for NeededFile { file, .. } in whole {
            inputs.add_whole(file, cluster, in_flight);
        }
        let view = run.workflow.task(task);
        for (_, name) in view.dataset_inputs().filter(|_| !cluster.assumes_datasets) {
            inputs.add_dataset(cluster.dataset_places(run.dataset_key(name)));
        }
        let has_remote =
            view.remote_inputs().any(|input| is_object(input.text())) || !view.updated_objects().is_empty();
        if has_remote || !parted.is_empty() {
            let measured = run.facts(task).input.map(|total| total - inputs.bytes);
            inputs.untracked = Some(measured.unwrap_or(UNKNOWN_SIZE));
        }
        if let Some((first, rest)) = parted.split_first().filter(|_| !has_remote) {
            let has_rest = |node: &NodeIndex| {
                rest.iter().all(|other| live_holders(other.file, cluster).any(|holder| holder == *node))
            };
            inputs.fetched_on.extend(live_holders(first.file, cluster).filter(has_rest));
        }
        for &node in &inputs.fetched_on {
            inputs.shares.entry(node).or_default();
        }
        let files = || needed.iter().map(|needed| needed.file);
        let largest = files().max_by_key(|file| file.placed.content.size);
        inputs.main_source = largest
            .and_then(|file| live_holders(file, cluster).next())
            .map(|node| cluster[node].name().clone());
        inputs.unreachable = (files().filter(|file| !file.is_uploaded))
            .find(|file| live_holders(file, cluster).next().is_none())
            .map(|file| file.placed.path.clone());
        Some(inputs)
    }

    fn add_whole(&mut self, file: &RunFile, cluster: &Cluster, in_flight: &InFlight) {
        let content = file.placed.content;
        self.files += 1;
        self.bytes += content.size;
        let mut fetchers = in_flight.get(&content.digest).cloned().unwrap_or_default();
        fetchers.sort_unstable();
        fetchers.dedup();
        for node in live_holders(file, cluster) {
            let share = self.shares.entry(node).or_default();
            share.files += 1;
            share.bytes += content.size;
            fetchers.retain(|fetcher| *fetcher != node);
        }
        for node in fetchers {
            self.shares.entry(node).or_default().coming += content.size;
        }
    }

    /// A dataset that is missing is on no node, so the task gets a fetch, whose failure says what is wrong.
    fn add_dataset(&mut self, places: Option<&DatasetPlaces>) {
        self.files += 1;
        let Some(DatasetPlaces { size, nodes }) = places else { return };
        self.bytes += *size;
        for (node, lacking) in nodes {
            let share = self.shares.entry(*node).or_default();
            share.files += usize::from(lacking.is_none());
            share.bytes += *size - lacking.unwrap_or_default();
        }
    }

    pub fn share_on(&self, node: NodeIndex) -> Share {
        self.shares.get(&node).copied().unwrap_or_default()
    }

    /// Whether the task could start on the node without a fetch.
    pub fn are_on(&self, node: NodeIndex) -> bool {
        self.share_on(node).files == self.files
            && (self.untracked.is_none() || self.fetched_on.contains(&node))
    }

    /// Returns the bytes that are not on the node, including those that are on their way.
    pub fn missing_on(&self, node: NodeIndex) -> Bytes {
        let untracked = self.untracked.filter(|_| !self.fetched_on.contains(&node)).unwrap_or_default();
        self.bytes - self.share_on(node).bytes + untracked
    }

    /// Returns the bytes that a fetch to the node would add to the network's load.
    pub fn new_on(&self, node: NodeIndex) -> Bytes {
        self.missing_on(node) - self.share_on(node).coming
    }
}
