//! The cluster's state, with indexes that find room without a look at each node.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Index;
use std::time::Duration;

use highwater_common::api::{Booking, NodeState};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::units::{Bytes, Cpus, Time};

use super::bandwidth::Rate;
use super::caution::Caution;
use super::node::DatasetPlaces;
use super::{Delivery, FetchSerial, Node, NodeIndex};
use crate::amount::Amount;
use crate::outbox::Batch;
use crate::records::DatasetKey;
use crate::timers::Timers;

/// The largest and longest Slurm allocation that can be asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supply {
    pub largest: Amount,
    pub longest: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    BookingOpensOrCloses,
    LeaseEnds(NodeIndex),
    /// A back-off or a quarantine ends.
    ProbationStarts(NodeIndex),
    ForgetIfStillDown(NodeIndex),
}

/// A change to a node's orders that takes effect once a batch is on disk.
#[derive(Debug)]
pub(super) struct DeferredOrder {
    pub batch: Batch,
    pub node: NodeIndex,
    pub attempt: AttemptId,
    pub delivery: Delivery,
}

/// Free cpus and free named resources.
type SpareCpus = (Cpus, BTreeMap<String, u64>);

fn spare_cpus(node: &Node) -> SpareCpus {
    let free = node.timeline.free();
    (free.cpus, free.resources.clone())
}

#[derive(Debug, Default)]
struct Indexes {
    by_name: BTreeMap<NodeName, NodeIndex>,
    /// The positions of removed nodes.
    vacant: Vec<NodeIndex>,
    /// The nodes that take work and have a free cpu: by their free cpus and resources, and then by free memory.
    with_room: BTreeMap<SpareCpus, BTreeSet<(Bytes, Reverse<NodeIndex>)>>,
    /// How many nodes have not reported since the coordinator was restarted.
    awaited: usize,
    /// How many nodes have a pace other than 1.
    uneven: usize,
    /// The nodes on which room has come free since placement last looked.
    freed: BTreeSet<NodeIndex>,
}

#[derive(Debug, Default)]
pub(super) struct Calendar {
    pub bookings: BTreeMap<String, Booking>,
    pub booked_nodes: BTreeSet<NodeIndex>,
    /// Rises when a booking is made, opens, closes or is cancelled.
    pub version: u64,
}

/// What concerns the fetches of all nodes.
#[derive(Debug, Default)]
pub(super) struct Transfers {
    pub last_serial: FetchSerial,
    pub rate: Rate,
    /// The nodes that have not been told of a change to their fetches.
    pub nodes_to_wake: BTreeSet<NodeIndex>,
}

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<Node>,
    indexes: Indexes,
    shape: u64,
    pub(super) calendar: Calendar,
    /// The node that holds room for each of these tasks.
    pub(super) holds: BTreeMap<(RunId, TaskId), NodeIndex>,
    pub(super) deferred_orders: VecDeque<DeferredOrder>,
    pub(super) timers: Timers<Timer>,
    pub(super) lease: Duration,
    /// A timer that comes due often while any node has a lease. If it is late, the coordinator itself has stood still.
    pub(super) heartbeat: Option<Time>,
    pub(super) has_risky_nodes: bool,
    pub(super) caution: Caution,
    pub(super) dataset_places: HashMap<DatasetKey, DatasetPlaces>,
    /// True in a dry run, which has no catalogue of datasets and takes each to be on every node.
    pub assumes_datasets: bool,
    pub(super) transfers: Transfers,
    /// The nodes that had claims with forecasts when they last changed. See [`Self::with_forecasts`].
    pub(super) changed_with_forecasts: BTreeSet<NodeIndex>,
    /// The runs that have queued tasks which reserve no cpu. Only for them does a node without a free cpu have room.
    needing_no_cpu: BTreeSet<RunId>,
    oversubscribes: bool,
    supply: Option<Supply>,
    /// Whole sentences on how Slurm allocations are getting on, for the runs that wait for one.
    pub supply_notice: Option<String>,
}

impl Cluster {
    pub fn new(lease: Duration, oversubscribes: bool) -> Self {
        Self { lease, oversubscribes, ..Self::default() }
    }

    pub(super) fn add(&mut self, node: Node) -> NodeIndex {
        let index = self.indexes.vacant.pop().unwrap_or(NodeIndex::at(self.nodes.len()));
        self.indexes.by_name.insert(node.name().clone(), index);
        match self.nodes.get_mut(index.position()) {
            Some(vacant) => *vacant = node,
            None => self.nodes.push(node),
        }
        self.add_to_indexes(index);
        self.change_shape();
        index
    }

    /// The node must be down, and not in use.
    pub(super) fn remove(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.position()];
        self.indexes.by_name.remove(node.name());
        if node.pace != 1.0 {
            self.indexes.uneven = self.indexes.uneven.saturating_sub(1);
        }
        self.indexes.vacant.push(index);
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    pub fn node_count(&self) -> usize {
        self.indexes.by_name.len()
    }

    /// Changes a node, keeps the indexes true, and notes whether a task might now start there that could not before.
    pub(super) fn update<T>(&mut self, index: NodeIndex, change: impl FnOnce(&mut Node) -> T) -> T {
        self.remove_from_indexes(index);
        let node = &mut self.nodes[index.position()];
        let (took_work, releases) = (node.takes_work(), node.timeline.releases());
        let result = change(node);
        if node.timeline.releases() != releases || (node.takes_work() && !took_work) {
            self.indexes.freed.insert(index);
        }
        if node.timeline.has_forecasts() {
            self.changed_with_forecasts.insert(index);
        }
        self.add_to_indexes(index);
        result
    }

    fn remove_from_indexes(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.position()];
        self.indexes.awaited -= usize::from(node.state == NodeState::Awaited);
        if let Entry::Occupied(mut group) = self.indexes.with_room.entry(spare_cpus(node)) {
            group.get_mut().remove(&(node.timeline.free().memory, Reverse(index)));
            if group.get().is_empty() {
                group.remove();
            }
        }
    }

    fn add_to_indexes(&mut self, index: NodeIndex) {
        let node = &self.nodes[index.position()];
        self.indexes.awaited += usize::from(node.state == NodeState::Awaited);
        let has_room = node.timeline.free().cpus > Cpus::ZERO || !self.needing_no_cpu.is_empty();
        if has_room && node.takes_work() {
            let group = self.indexes.with_room.entry(spare_cpus(node)).or_default();
            group.insert((node.timeline.free().memory, Reverse(index)));
        }
    }

    /// Notes whether a run has queued tasks that reserve no cpu.
    pub fn note_need_for_no_cpu(&mut self, run: RunId, has_such_tasks: bool) {
        let had_none = self.needing_no_cpu.is_empty();
        if has_such_tasks {
            self.needing_no_cpu.insert(run);
        } else {
            self.needing_no_cpu.remove(&run);
        }
        if had_none != self.needing_no_cpu.is_empty() {
            for index in Vec::from_iter(self.indexes.by_name.values().copied()) {
                self.remove_from_indexes(index);
                self.add_to_indexes(index);
            }
        }
    }

    /// Has placement look at a node again, after a change that [`Self::update`] cannot see.
    pub(super) fn note_freed(&mut self, index: NodeIndex) {
        self.indexes.freed.insert(index);
    }

    pub fn has_freed_room(&self) -> bool {
        !self.indexes.freed.is_empty()
    }

    /// Returns each node on which room has come free, once.
    pub fn pop_freed(&mut self) -> Option<NodeIndex> {
        self.indexes.freed.pop_first()
    }

    /// Returns a number that rises when a node comes, goes, is withdrawn or changes its capacity.
    pub fn shape(&self) -> u64 {
        self.shape
    }

    pub(super) fn change_shape(&mut self) {
        self.shape += 1;
    }

    /// Returns a number that rises with the shape, and with each change to the bookings.
    pub fn version(&self) -> u64 {
        self.shape + self.calendar.version
    }

    /// Whether a run that is bounded to more cpus than there are gets that many all the same, as with `make -j`.
    pub fn oversubscribes(&self) -> bool {
        self.oversubscribes
    }

    pub fn supply(&self) -> Option<&Supply> {
        self.supply.as_ref()
    }

    pub fn set_supply(&mut self, supply: Supply) {
        self.supply = Some(supply);
        self.change_shape();
    }

    /// A change of less than about a tenth is taken for noise, and ignored.
    pub fn set_pace(&mut self, index: NodeIndex, pace: f64) {
        let node = &mut self.nodes[index.position()];
        if pace.is_finite() && (pace / node.pace).ln().abs() > 0.1 {
            self.indexes.uneven += usize::from(node.pace == 1.0);
            node.pace = pace;
        }
    }

    pub fn is_equally_fast(&self) -> bool {
        self.indexes.uneven == 0
    }

    /// Whether any node has ever shown a sign of trouble.
    pub fn has_risky_nodes(&self) -> bool {
        self.has_risky_nodes
    }

    pub fn find(&self, name: &NodeName) -> Option<NodeIndex> {
        self.indexes.by_name.get(name).copied()
    }

    pub fn named(&self, name: &NodeName) -> Option<&Node> {
        self.find(name).map(|index| &self[index])
    }

    /// Lists the nodes in order of name.
    pub fn all(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.indexes.by_name.values().map(|index| (*index, &self[*index]))
    }

    /// Lists the nodes that are up, or are awaited after a restart.
    pub fn present(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.all().filter(|(_, node)| node.state != NodeState::Down)
    }

    /// Lists the present nodes that are not withdrawn.
    pub fn usable(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        self.present().filter(|(_, node)| !node.is_withdrawn())
    }

    /// Whether a node may yet report attempts from before the coordinator's restart.
    pub fn awaits_nodes(&self) -> bool {
        self.indexes.awaited > 0
    }

    /// Whether no node that takes work has a free cpu.
    pub fn is_full(&self) -> bool {
        self.indexes.with_room.is_empty()
    }

    pub fn has_free(&self, amount: &Amount) -> bool {
        self.with_free(amount).any(|mut group| group.next().is_some())
    }

    /// Lists the nodes that take work and have this much free. They come in groups with equal free cpus and
    /// resources, and each group starts with the node that has the most free memory.
    pub fn with_free(&self, amount: &Amount) -> impl Iterator<Item = impl Iterator<Item = NodeIndex>> {
        let has_resources = |free: &BTreeMap<String, u64>| {
            amount.resources.iter().all(|(name, count)| free.get(name).is_some_and(|free| count <= free))
        };
        let groups = self.indexes.with_room.range((amount.cpus, BTreeMap::new())..);
        groups.filter(move |((_, resources), _)| has_resources(resources)).map(|(_, nodes)| {
            let large_enough = nodes.iter().rev().take_while(|(free, _)| *free >= amount.memory);
            large_enough.map(|(_, Reverse(index))| *index)
        })
    }
}

impl Index<NodeIndex> for Cluster {
    type Output = Node;

    fn index(&self, index: NodeIndex) -> &Node {
        &self.nodes[index.position()]
    }
}
