//! Packs tasks into stages, after ASPIDE's intelligent data manager. A stage is one bin on each node.

use std::cmp::Reverse;
use std::ops::Range;

use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Cpus};

use super::max_tree::MaxTree;
use super::stage::Stage;
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::run::Graph;

/// A stage is tried in at most this many later stages that have the memory for its largest task.
const MERGE_CHOICES: usize = 64;
/// How many nodes are compared for a task of a `full-parallel` stage.
const SPREAD_CHOICES: usize = 32;

/// A task to be packed.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    pub amount: Amount,
    /// The nodes that it may use. The list is empty if no node can hold it.
    pub nodes: &'a [NodeIndex],
}

/// Where the stages will run.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    /// The run's bounds, which hold for a stage as a whole.
    pub bound: &'a Amount,
}

impl Site<'_> {
    fn free(&self, stage: &Stage, node: NodeIndex) -> Amount {
        let mut free = self.cluster[node].capacity().clone();
        if let Some(load) = stage.load.get(&node) {
            free.subtract(load);
        }
        free
    }

    fn unspent(&self, stage: &Stage) -> Amount {
        let mut unspent = self.bound.clone();
        unspent.subtract(&stage.spent);
        unspent
    }

    /// Finds a node for an item. The search starts at the last node found, so filling a stage passes each node about
    /// once.
    fn bin_for(&self, stage: &mut Stage, item: &Item) -> Option<NodeIndex> {
        if !item.amount.without_resources().fits_in(&self.unspent(stage)) {
            return None;
        }
        let mut positions = (0..item.nodes.len()).map(|step| (stage.cursor + step) % item.nodes.len());
        stage.cursor = positions.find(|at| item.amount.fits_in(&self.free(stage, item.nodes[*at])))?;
        Some(item.nodes[stage.cursor])
    }

    /// Returns the most memory that one more task could have in the stage.
    fn room(&self, stage: &Stage) -> Bytes {
        let usable = |free: Amount| if free.cpus > Cpus::ZERO { free.memory } else { Bytes::ZERO };
        let bins = self.cluster.usable().map(|(node, _)| usable(self.free(stage, node)));
        bins.max().unwrap_or_default().min(usable(self.unspent(stage)))
    }
}

impl Stage {
    fn put(&mut self, task: TaskId, item: &Item, node: Option<NodeIndex>) {
        self.tasks.push((task, node));
        if let Some(node) = node {
            self.load.entry(node).or_default().add(&item.amount);
            self.spent.add(&item.amount);
        }
    }
}

fn largest_first<'a, 'b>(tasks: Vec<TaskId>, items: &'a [Option<Item<'b>>]) -> Vec<(TaskId, &'a Item<'b>)> {
    let mut sorted: Vec<_> =
        tasks.into_iter().filter_map(|task| Some((task, items[task.index()].as_ref()?))).collect();
    sorted.sort_by_key(|(_, item)| Reverse(item.amount.memory));
    sorted
}

/// `idm`: level by level, largest first, each task goes in the first stage after its parents' that has room.
pub fn first_fit(levels: Vec<Vec<TaskId>>, graph: &Graph, items: &[Option<Item>], site: Site) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut rooms = MaxTree::new(items.len());
    let (mut earliest, nodes) = (vec![0; items.len()], site.cluster.usable().count());
    // The previous task, and the stages that had no place for it. They have none for an equal task either.
    let mut refused: Option<(&Item, Range<usize>)> = None;
    for (task, item) in levels.into_iter().flat_map(|level| largest_first(level, items)) {
        let (memory, first) = (item.amount.memory.max(Bytes(1)), earliest[task.index()]);
        let alike = refused.filter(|(last, stages)| {
            last.amount == item.amount && std::ptr::eq(last.nodes, item.nodes) && stages.contains(&first)
        });
        let mut from = alike.map_or(first, |(_, stages)| stages.end);
        let (index, node) = loop {
            let Some(index) = rooms.first(from, memory) else {
                let mut stage = Stage::default();
                let node = site.bin_for(&mut stage, item);
                rooms.set(stages.len(), Bytes::MAX);
                stages.push(stage);
                break (stages.len() - 1, node);
            };
            if let Some(node) = site.bin_for(&mut stages[index], item) {
                break (index, Some(node));
            }
            // Working out the room means a look at every node, so it is left too high until a search fails.
            if item.nodes.len() == nodes {
                rooms.set(index, site.room(&stages[index]));
            }
            from = index + 1;
        };
        stages[index].put(task, item, node);
        refused = Some((item, first..index));
        for child in graph.children(task) {
            earliest[child.index()] = earliest[child.index()].max(index + 1);
        }
    }
    stages
}

/// `c-idm`: each stage that nothing depends on moves into the first later stage with room for all of it.
pub fn consolidate(mut stages: Vec<Stage>, graph: &Graph, items: &[Option<Item>], site: Site) -> Vec<Stage> {
    let mut rooms = MaxTree::new(stages.len());
    for (index, stage) in stages.iter().enumerate() {
        rooms.set(index, site.room(stage));
    }
    for from in 0..stages.len() {
        let tasks: Vec<TaskId> = stages[from].tasks.iter().map(|(task, _)| *task).collect();
        if tasks.iter().flat_map(|task| graph.children(*task)).any(|child| items[child.index()].is_some()) {
            continue;
        }
        let moving = largest_first(tasks, items);
        let largest = moving.first().map(|(_, item)| item.amount.memory).unwrap_or_default().max(Bytes(1));
        let merged = |into: usize| {
            let Stage { load, spent, .. } = &stages[into];
            let mut added = Stage { load: load.clone(), spent: spent.clone(), ..Stage::default() };
            for (task, item) in &moving {
                let node = site.bin_for(&mut added, item)?;
                added.put(*task, item, Some(node));
            }
            Some((into, added))
        };
        let found =
            std::iter::successors(rooms.first(from + 1, largest), |last| rooms.first(last + 1, largest))
                .take(MERGE_CHOICES)
                .find_map(merged);
        if let Some((into, added)) = found {
            stages[into].tasks.extend(added.tasks);
            stages[into].load = added.load;
            stages[into].spent = added.spent;
            rooms.set(into, site.room(&stages[into]));
            stages[from] = Stage::default();
        }
    }
    stages.retain(|stage| !stage.tasks.is_empty());
    stages
}

/// `full-parallel`: a whole level at once, whatever it needs, each task on the least loaded node. The stage
/// takes all the memory of each node that it uses, or that node's part of the run's bound.
pub fn spread(level: Vec<TaskId>, items: &[Option<Item>], site: Site) -> Stage {
    let mut stage = Stage::default();
    for (task, item) in largest_first(level, items) {
        let fullness = |node: &NodeIndex| {
            let load = stage.load.get(node).map(|load| load.memory).unwrap_or_default() + item.amount.memory;
            load.as_f64() / site.cluster[*node].capacity().memory.as_f64()
        };
        let (before, after) = item.nodes.split_at(stage.tasks.len() % item.nodes.len().max(1));
        let could_hold = |node: &NodeIndex| item.amount.memory <= site.cluster[*node].capacity().memory;
        let choices = after.iter().chain(before).copied().filter(could_hold).take(SPREAD_CHOICES);
        let node = choices.min_by(|a, b| fullness(a).total_cmp(&fullness(b)));
        stage.put(task, item, node);
    }
    let wanted: Bytes = stage.load.values().map(|load| load.memory).sum();
    let nodes = stage.load.len().max(1) as u64;
    for (node, load) in &mut stage.load {
        let part = site.bound.memory.as_f64() * load.memory.as_f64() / wanted.as_f64();
        load.memory = Bytes::from_f64(part.floor()).min(site.bound.memory);
        load.cpus = load.cpus.min(Cpus::from_millis((site.bound.cpus.millis() / nodes).max(1)));
        load.clamp_to(site.cluster[*node].capacity());
    }
    stage
}
