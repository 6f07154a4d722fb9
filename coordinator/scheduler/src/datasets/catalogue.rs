//! The catalogue's state, and the names that lead to datasets.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use highwater_common::datasets::{BlockPolicy, BlockSet};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::link::MadeDataset;
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

use super::dataset::{Dataset, Stage};
use crate::cluster::Cluster;
use crate::outbox::{Batch, Outbox};
use crate::records::{DatasetKey, DatasetRecord, Record};
use crate::timers::Timers;

/// The datasets that one node has a share or a holding of.
#[derive(Debug, Default)]
pub(super) struct NodeAccount {
    pub datasets: BTreeSet<Uuid>,
    /// Those of which the node has not reported what it should have. Only they are in its orders.
    pub unsettled: BTreeSet<Uuid>,
    pub memory: Bytes,
}

#[derive(Debug)]
pub(super) struct Session {
    pub dataset: Uuid,
    /// The owner of the token that opened it.
    pub caller: String,
    pub is_put: bool,
    pub ends_at: Time,
}

#[derive(Debug, Default)]
pub struct Datasets {
    pub(super) all: HashMap<Uuid, Dataset>,
    pub(super) current: BTreeMap<DatasetKey, Uuid>,
    /// The task behind each dataset that a live run has made, also if that dataset is gone.
    pub(super) makers: BTreeMap<DatasetKey, TaskId>,
    pub(super) accounts: HashMap<NodeName, NodeAccount>,
    pub(super) sessions: HashMap<Uuid, Session>,
    pub(super) session_ends: Timers<Uuid>,
    /// The datasets that await their review.
    pub(super) changed: BTreeSet<Uuid>,
    /// The names whose places the cluster has yet to be told of.
    pub(super) moved: BTreeSet<DatasetKey>,
    /// Retired datasets, each with the batch that must be on disk before its blocks can go.
    pub(super) retiring: VecDeque<(Batch, Uuid)>,
    /// The datasets that lack copies for want of a node, and those that lack them for want of memory.
    pub(super) short_of_nodes: BTreeSet<Uuid>,
    pub(super) short_of_memory: BTreeSet<Uuid>,
    /// When memory was last sought for those.
    pub(super) memory_sought_at: Option<Time>,
    /// The datasets that some node has gathered on its disk.
    pub(super) gathered: BTreeSet<Uuid>,
}

/// What `mem://NAME` among a task's inputs stands for.
pub enum Input<'a> {
    Found(&'a Dataset),
    /// This task of the run has made it, and it is gone.
    Gone(TaskId),
    /// The phrase follows "it is", and says why the task cannot have it.
    Unusable(String),
}

impl Datasets {
    /// Takes in a dataset from the store.
    pub fn restore(&mut self, record: DatasetRecord) {
        self.current.insert(record.key.clone(), record.id);
        self.add(record, Stage::Current);
    }

    pub(super) fn add(&mut self, record: DatasetRecord, stage: Stage) {
        self.changed.insert(record.id);
        let mut dataset = Dataset::new(record, stage);
        // A node can report an attempt's output before the attempt's result.
        if let Some(stray) = self.all.remove(&dataset.record.id) {
            (dataset.held, dataset.counted) = (stray.held, stray.counted);
        }
        self.all.insert(dataset.record.id, dataset);
    }

    pub fn named(&self, key: &DatasetKey) -> Option<&Dataset> {
        self.all.get(self.current.get(key)?)
    }

    /// Lists the datasets in order of owner, run and name.
    pub fn list(&self) -> impl Iterator<Item = &Dataset> {
        self.current.values().filter_map(|id| self.all.get(id))
    }

    /// Lists an owner's datasets. Those that were put come first.
    pub fn of_owner<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a Dataset> {
        let first = DatasetKey { owner: owner.into(), ..DatasetKey::default() };
        let own = self.current.range(first..).take_while(move |(key, _)| key.owner == owner);
        own.filter_map(|(_, id)| self.all.get(id))
    }

    /// `key` has the task's run. A name that this run has made hides a dataset that its owner has put.
    pub fn input(&self, key: &DatasetKey, cluster: &Cluster) -> Input<'_> {
        let maker = self.makers.get(key);
        match (self.named(&DatasetKey { run: maker.and(key.run), ..key.clone() }), maker) {
            (Some(dataset), _) if !dataset.is_lost(cluster) => Input::Found(dataset),
            (_, Some(maker)) => Input::Gone(*maker),
            (Some(lost), None) => Input::Unusable(format!("lost: {}", lost.describe_loss(cluster))),
            (None, None) => {
                Input::Unusable(format!("missing. Put it with `highwater data put {} FILE`", key.name))
            }
        }
    }

    pub fn note_maker(&mut self, key: DatasetKey, task: TaskId) {
        self.moved.insert(key.clone());
        self.makers.insert(key, task);
    }

    /// Takes in the output of a task that has succeeded.
    pub fn on_made(
        &mut self,
        now: Time,
        key: DatasetKey,
        made: &MadeDataset,
        node: &NodeName,
        outbox: &mut Outbox,
    ) {
        let record = DatasetRecord {
            id: made.dataset,
            key,
            size: made.size,
            policy: BlockPolicy::Local,
            copies: 1,
            created_at: now,
            shares: BTreeMap::from([(node.clone(), BlockSet::whole(made.size))]),
        };
        self.add(record, Stage::Filling);
        self.publish(made.dataset, outbox);
    }

    /// Makes a dataset's name lead to it, in place of any earlier version.
    pub(super) fn publish(&mut self, id: Uuid, outbox: &mut Outbox) {
        let Some(dataset) = self.all.get_mut(&id) else { return };
        dataset.stage = Stage::Current;
        let record = dataset.record.clone();
        self.remove(&record.key, outbox);
        self.current.insert(record.key.clone(), id);
        self.changed.insert(id);
        outbox.store(Record::Dataset(Box::new(record)));
    }

    pub fn remove(&mut self, key: &DatasetKey, outbox: &mut Outbox) {
        let Some(id) = self.current.remove(key) else { return };
        outbox.store(Record::NoDataset(id));
        self.moved.insert(key.clone());
        let batch = outbox.await_storage(true);
        self.retiring.push_back((batch, id));
        if let Some(dataset) = self.all.get_mut(&id) {
            dataset.stage = Stage::Retired(batch);
        }
    }

    pub fn on_run_ended(&mut self, owner: &str, run: RunId, outbox: &mut Outbox) {
        let first = DatasetKey { owner: owner.into(), run: Some(run), name: String::new() };
        let made = self.makers.range(first..).map(|(key, _)| key).take_while(|key| key.run == Some(run));
        for key in made.cloned().collect::<Vec<_>>() {
            self.remove(&key, outbox);
            self.makers.remove(&key);
            self.moved.insert(key);
        }
        let is_own = |id: &&Uuid| self.all.get(*id).is_some_and(|dataset| dataset.record.key.owner == owner);
        self.changed.extend(self.gathered.iter().filter(is_own));
    }

    /// Whether an exit would lose a dataset, or break off a put or a get.
    pub fn is_in_use(&self) -> bool {
        !self.sessions.is_empty() || self.accounts.values().any(|account| account.memory > Bytes::ZERO)
    }

    /// Whether memory is about to come free, because a node has yet to give up blocks that are of no more use.
    pub fn is_freeing_memory(&self) -> bool {
        let is_surplus = |node: &NodeName, id: &Uuid| {
            self.all.get(id).is_some_and(|dataset| !dataset.record.shares.contains_key(node))
        };
        !self.retiring.is_empty()
            || !self.changed.is_empty()
            || self
                .accounts
                .iter()
                .any(|(node, account)| account.unsettled.iter().any(|id| is_surplus(node, id)))
    }
}
