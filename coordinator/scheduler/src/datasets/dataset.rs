//! One version of a dataset, and what its nodes have reported of it.

use std::collections::BTreeMap;

use highwater_common::api::{self, DatasetState, NodeState};
use highwater_common::datasets::{BlockSet, block_count};
use highwater_common::ids::NodeName;
use highwater_common::link::{Access, BlockHolder, BlockMap, Holding, Terms};
use highwater_common::units::Bytes;
use highwater_common::wording::counted;

use crate::cluster::{Cluster, DatasetPlaces};
use crate::outbox::Batch;
use crate::records::DatasetRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// A put is under way. Nobody else can see it.
    Filling,
    /// Its name leads to it.
    Current,
    /// It was replaced, removed or abandoned in this batch. Its blocks stay until the batch is on disk and its last
    /// reader is done.
    Retired(Batch),
}

#[derive(Debug)]
pub struct Dataset {
    pub record: DatasetRecord,
    pub(super) stage: Stage,
    pub(super) sessions: usize,
    /// Only nodes that are up have an entry.
    pub(super) held: BTreeMap<NodeName, Holding>,
    /// What it adds to the dataset memory of each node that has a share or a holding.
    pub(super) counted: BTreeMap<NodeName, Bytes>,
    /// The nodes that have lately refused to make room for it, each with its reason.
    pub(super) refusals: BTreeMap<NodeName, String>,
    /// Whether nodes may keep the copies that they have gathered on their disks.
    pub(super) keeps_gathered: bool,
}

/// Counts, for each block of a dataset of this size, the sets that have it.
pub(super) fn count_copies<'a>(size: Bytes, sets: impl Iterator<Item = &'a BlockSet>) -> Vec<u32> {
    let mut copies = vec![0; block_count(size) as usize];
    for block in sets.flat_map(BlockSet::iter) {
        if let Some(count) = copies.get_mut(block as usize) {
            *count += 1;
        }
    }
    copies
}

/// Whether the copies on a node count: it is up, and is not being drained.
pub(super) fn is_staying(cluster: &Cluster, name: &NodeName) -> bool {
    cluster.named(name).is_some_and(|node| node.state == NodeState::Up && !node.record.draining)
}

impl Dataset {
    pub(super) fn new(record: DatasetRecord, stage: Stage) -> Self {
        let (held, counted, refusals) = Default::default();
        Self { record, stage, sessions: 0, held, counted, refusals, keeps_gathered: false }
    }

    /// Lists the nodes that have a share, each with the blocks that it has reported.
    pub(super) fn holders(&self) -> impl Iterator<Item = (&NodeName, &BlockSet)> {
        self.record.shares.keys().filter_map(|node| Some((node, &self.held.get(node)?.blocks)))
    }

    /// Returns the blocks that no node has.
    pub(super) fn missing(&self) -> BlockSet {
        self.holders().fold(BlockSet::whole(self.record.size), |missing, (_, blocks)| missing.without(blocks))
    }

    /// Returns the part of a node's share that has yet to arrive there.
    pub(super) fn undelivered(&self, node: &NodeName) -> BlockSet {
        let share = self.record.shares.get(node).cloned().unwrap_or_default();
        match self.held.get(node) {
            Some(held) => share.without(&held.blocks),
            None => share,
        }
    }

    pub(super) fn has_room_on(&self, node: &NodeName) -> bool {
        let (share, held) = (self.record.shares.get(node), self.held.get(node));
        share.is_none_or(|share| held.is_some_and(|held| share.without(&held.room).is_empty()))
    }

    /// Whether a node with a share may have blocks that it has not reported yet.
    pub(super) fn awaits_reports(&self, cluster: &Cluster) -> bool {
        let mut nodes = self.record.shares.keys().filter_map(|name| cluster.named(name));
        nodes.any(|node| node.state != NodeState::Down && !node.has_listed_datasets)
    }

    pub fn is_lost(&self, cluster: &Cluster) -> bool {
        !self.missing().is_empty() && !self.awaits_reports(cluster)
    }

    /// Returns the bytes that must cross the network before a task on this node can read the dataset, or `None` if the
    /// task could start at once.
    pub fn lacking_on(&self, node: &NodeName) -> Option<Bytes> {
        let size = self.record.size;
        match self.held.get(node) {
            Some(held) if held.is_gathered => None,
            Some(held) => (held.blocks.count() < block_count(size)).then(|| size - held.blocks.bytes(size)),
            None => Some(size),
        }
    }

    pub(super) fn places(&self, cluster: &Cluster) -> DatasetPlaces {
        let holders = self.held.keys().filter_map(|node| Some((cluster.find(node)?, self.lacking_on(node))));
        let nodes = if self.is_lost(cluster) { Vec::new() } else { holders.collect() };
        DatasetPlaces { size: self.record.size, nodes }
    }

    /// Whether a node that is being drained is still needed for this dataset.
    pub(super) fn must_move_from(&self, node: &NodeName, cluster: &Cluster) -> bool {
        if self.stage == Stage::Filling || !self.record.shares.contains_key(node) {
            return self.record.shares.contains_key(node);
        }
        let staying = || self.record.shares.keys().filter(|other| is_staying(cluster, other));
        let own = self.held.get(node).map(|held| held.blocks.clone()).unwrap_or_default();
        let only_here = staying()
            .filter_map(|other| self.held.get(other))
            .fold(own, |own, other| own.without(&other.blocks));
        let is_being_copied = staying().any(|other| !self.undelivered(other).is_empty());
        self.missing().is_empty() && (is_being_copied || !only_here.is_empty())
    }

    pub fn map_for_reading(&self, cluster: &Cluster) -> BlockMap {
        self.map(cluster, Access::ReadBlocks { dataset: self.record.id }, self.holders())
    }

    pub(super) fn map_for_writing(&self, cluster: &Cluster) -> BlockMap {
        self.map(cluster, Access::WriteBlocks { dataset: self.record.id }, self.record.shares.iter())
    }

    fn map<'a>(
        &self,
        cluster: &Cluster,
        access: Access,
        parts: impl Iterator<Item = (&'a NodeName, &'a BlockSet)>,
    ) -> BlockMap {
        let terms = Terms { owner: self.record.key.owner.clone(), user: None, access };
        let holder = |(node, blocks): (&NodeName, &BlockSet)| {
            let offer = cluster.named(node)?.offer_to_peers.as_deref()?;
            Some(BlockHolder {
                peer: offer.peer.clone(),
                grant: offer.key.grant(terms.clone()),
                blocks: blocks.clone(),
            })
        };
        BlockMap {
            dataset: self.record.id,
            size: self.record.size,
            holders: parts.filter_map(holder).collect(),
        }
    }

    /// Says what is missing of a lost dataset and what would help, in words that follow "it is lost: ".
    pub fn describe_loss(&self, cluster: &Cluster) -> String {
        let down = self
            .record
            .shares
            .keys()
            .filter(|name| cluster.named(name).is_none_or(|node| node.state == NodeState::Down));
        let down: Vec<&str> = down.map(NodeName::as_str).collect();
        if down.is_empty() {
            return "a node that had the only copy of some blocks was stopped, or found them damaged. Put it again".into();
        }
        let (missing, all) = (self.missing().count(), counted(block_count(self.record.size), "block"));
        let verb = if down.len() == 1 { "is" } else { "are" };
        format!(
            "no node has {missing} of its {all}, since {} {verb} down. They come back if the agent has only crashed, \
             and is started again. Otherwise put it again",
            down.join(" and ")
        )
    }

    pub fn view(&self, cluster: &Cluster) -> api::Dataset {
        let DatasetRecord { key, size, policy, copies, created_at, .. } = &self.record;
        let counts = count_copies(*size, self.holders().map(|(_, blocks)| blocks));
        let live_copies = counts.into_iter().min().unwrap_or(0);
        let is_being_copied = self
            .record
            .shares
            .keys()
            .any(|node| is_staying(cluster, node) && !self.undelivered(node).is_empty());
        let (state, notice) = if live_copies >= *copies {
            let is_stuck = self
                .record
                .shares
                .keys()
                .any(|node| !is_staying(cluster, node) && self.must_move_from(node, cluster));
            let notice = "It cannot leave a node that is drained, since no other has room for it. Free memory, or add a node.";
            (DatasetState::Whole, (is_stuck && !is_being_copied).then(|| notice.into()))
        } else if self.awaits_reports(cluster) {
            (DatasetState::Awaited, None)
        } else if live_copies == 0 {
            (DatasetState::Lost, Some(format!("It is lost: {}.", self.describe_loss(cluster))))
        } else if is_being_copied {
            (DatasetState::Degraded, Some("Its missing copies are being made again.".into()))
        } else {
            let notice = "No node has room for its missing copies. Free memory, or add a node.";
            (DatasetState::Degraded, Some(notice.into()))
        };
        api::Dataset {
            name: key.name.clone(),
            owner: key.owner.clone(),
            run: key.run,
            state,
            size_bytes: *size,
            blocks: block_count(*size),
            policy: *policy,
            copies: *copies,
            live_copies,
            nodes: self.holders().map(|(node, blocks)| (node.clone(), blocks.bytes(*size))).collect(),
            created_at: *created_at,
            notice,
        }
    }
}
