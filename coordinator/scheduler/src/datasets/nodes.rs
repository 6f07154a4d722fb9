//! What nodes report of their datasets, and what they are told.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::api::NodeState;
use highwater_common::datasets::BlockPolicy;
use highwater_common::ids::NodeName;
use highwater_common::link::{DatasetOrders, DatasetReport, Holding, Share};
use highwater_common::units::Time;
use uuid::Uuid;

use super::Datasets;
use super::dataset::Stage;
use crate::cluster::{Cluster, Node, NodeIndex};
use crate::outbox::{Batch, Outbox};
use crate::records::{DatasetKey, DatasetRecord, Record};

/// One set of orders has at most so many shares and repairs. The rest follow as the node reports these.
const MOST_SHARES: usize = 256;
const MOST_REPAIRS: usize = 8;

impl Datasets {
    pub fn on_report(
        &mut self,
        index: NodeIndex,
        report: DatasetReport,
        cluster: &mut Cluster,
        outbox: &mut Outbox,
    ) {
        let DatasetReport { mut holdings, is_partial } = report;
        if !cluster[index].has_listed_datasets {
            if is_partial {
                return outbox.wake(cluster[index].name());
            }
            cluster.set_has_listed_datasets(index, true);
            self.on_node_changed(cluster[index].name());
        }
        let node = cluster[index].name();
        if !is_partial && let Some(account) = self.accounts.get(node) {
            let listed: BTreeSet<Uuid> = holdings.iter().map(|holding| holding.dataset).collect();
            let unlisted = account.datasets.difference(&listed);
            holdings.extend(unlisted.map(|id| Holding { dataset: *id, ..Holding::default() }));
        }
        for holding in holdings {
            self.on_holding(node, holding, is_partial, outbox);
        }
    }

    fn on_holding(&mut self, node: &NodeName, mut holding: Holding, is_partial: bool, outbox: &mut Outbox) {
        let id = holding.dataset;
        if !self.all.contains_key(&id) && !holding.is_nothing() {
            // Nothing leads to these blocks, so the node is told to give them up.
            let stray = DatasetRecord {
                id,
                key: DatasetKey::default(),
                size: holding.size,
                policy: BlockPolicy::Local,
                copies: 1,
                created_at: Time::EPOCH,
                shares: BTreeMap::new(),
            };
            self.add(stray, Stage::Retired(Batch::default()));
        }
        let Some(dataset) = self.all.get_mut(&id) else { return };
        let refusal = holding.refusal.take();
        // A node that was away, or whose new share had not reached the store, may have blocks that are needed.
        let is_returning = !is_partial && !dataset.held.contains_key(node) && !holding.blocks.is_empty();
        let has_other_share = dataset.record.shares.get(node) != Some(&holding.room);
        if dataset.stage == Stage::Current && (refusal.is_some() || is_returning) && has_other_share {
            let shares = &mut dataset.record.shares;
            shares.insert(node.clone(), holding.room.clone());
            shares.retain(|_, share| !share.is_empty());
            outbox.store(Record::Dataset(Box::new(dataset.record.clone())));
        }
        let holding = Some(holding).filter(|holding| !holding.is_nothing());
        if refusal.is_some() || dataset.held.get(node) != holding.as_ref() {
            self.changed.insert(id);
        }
        dataset.refusals.extend(refusal.map(|refusal| (node.clone(), refusal)));
        match holding {
            Some(holding) => dataset.held.insert(node.clone(), holding),
            None => dataset.held.remove(node),
        };
    }

    /// Call it when a node is drained, is resumed, or has come back.
    pub fn on_node_changed(&mut self, node: &NodeName) {
        self.changed.extend(self.accounts.get(node).into_iter().flat_map(|account| &account.datasets));
        self.changed.append(&mut self.short_of_nodes);
    }

    pub fn on_node_down(&mut self, index: NodeIndex, cluster: &mut Cluster) {
        cluster.set_has_listed_datasets(index, false);
        let node = cluster[index].name();
        self.on_node_changed(node);
        for id in &self.changed {
            if let Some(dataset) = self.all.get_mut(id) {
                dataset.held.remove(node);
            }
        }
    }

    pub fn orders(&self, index: NodeIndex, cluster: &Cluster) -> DatasetOrders {
        let node = cluster[index].name();
        let mut orders =
            DatasetOrders { wants_all: !cluster[index].has_listed_datasets, ..DatasetOrders::default() };
        let Some(account) = self.accounts.get(node).filter(|_| !orders.wants_all) else { return orders };
        for dataset in account.unsettled.iter().filter_map(|id| self.all.get(id)).take(MOST_SHARES) {
            let DatasetRecord { id, size, shares, .. } = &dataset.record;
            let blocks = shares.get(node).cloned().unwrap_or_default();
            orders.shares.push(Share {
                dataset: *id,
                size: *size,
                blocks,
                keeps_gathered: dataset.keeps_gathered,
            });
            let needs_repair = dataset.stage == Stage::Current && !dataset.undelivered(node).is_empty();
            if needs_repair && dataset.has_room_on(node) && orders.repairs.len() < MOST_REPAIRS {
                orders.repairs.push(dataset.map_for_reading(cluster));
            }
        }
        orders
    }

    /// Counts the datasets for which a node that is being drained is still needed.
    pub fn left_to_move(&self, node: &Node, cluster: &Cluster) -> usize {
        let is_leaving = node.record.draining && node.state != NodeState::Down;
        let account = self.accounts.get(node.name()).filter(|_| is_leaving);
        let own = account.into_iter().flat_map(|account| &account.datasets).filter_map(|id| self.all.get(id));
        own.filter(|dataset| dataset.must_move_from(node.name(), cluster)).count()
    }
}
