//! Puts and gets that are under way. A session keeps its version of a dataset in memory, and ends when its client falls
//! silent. Sessions are not stored.

use std::time::Duration;

use highwater_common::api::{DatasetSession, NodeState, PutRequest};
use highwater_common::ids::NodeName;
use highwater_common::units::Time;
use uuid::Uuid;

use super::Datasets;
use super::catalogue::Session;
use super::dataset::{Dataset, Stage};
use super::placing::{self, PutRefusal};
use crate::cluster::Cluster;
use crate::outbox::{Batch, Outbox};
use crate::records::{DatasetKey, DatasetRecord};

/// An owner may have put this many datasets.
const MOST_DATASETS: usize = 10_000;
/// A session's lease is that of the nodes, within this range.
const LEASES: std::ops::Range<Duration> = Duration::from_secs(5)..Duration::from_secs(60);

/// How far the nodes have got with a put.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PutProgress {
    /// The phrase follows the node's name, and says why it cannot take its share.
    Failed(NodeName, String),
    /// These nodes have yet to make room.
    MakingRoom(Vec<NodeName>),
    /// These nodes have yet to report all their blocks.
    Filling(Vec<NodeName>),
    Whole,
}

fn lease(cluster: &Cluster) -> Duration {
    cluster.lease().clamp(LEASES.start, LEASES.end)
}

impl Datasets {
    /// Reserves room for a new version of a dataset. `id` becomes the id of both that and the session.
    pub fn begin_put(
        &mut self,
        now: Time,
        (id, key): (Uuid, DatasetKey),
        (request, avoided): (&PutRequest, &[NodeName]),
        cluster: &mut Cluster,
        outbox: &mut Outbox,
    ) -> Result<(), PutRefusal> {
        let is_replacing = self.named(&key).is_some_and(|earlier| !earlier.is_lost(cluster));
        let count =
            || self.of_owner(&key.owner).take_while(|dataset| dataset.record.key.run.is_none()).count();
        if !self.current.contains_key(&key) && self.current.len() >= MOST_DATASETS && count() >= MOST_DATASETS
        {
            let text = format!("you have {MOST_DATASETS} datasets, which is the most. Remove one");
            return Err(PutRefusal::NoRoom(text));
        }
        let shares = placing::place(now, &key.name, request, avoided, cluster).map_err(|refusal| match refusal {
            PutRefusal::NoRoom(text) if is_replacing => PutRefusal::NoRoom(format!(
                "{text}. The present {} keeps its memory until the new one is whole, unless you remove it first",
                key.name
            )),
            other => other,
        })?;
        let (caller, PutRequest { size_bytes: size, policy, copies, .. }) =
            (key.owner.clone(), request.clone());
        self.add(DatasetRecord { id, key, size, policy, copies, created_at: now, shares }, Stage::Filling);
        self.open_session(id, Session { dataset: id, caller, is_put: true, ends_at: now + lease(cluster) });
        // Another put may follow before the next review, and must not get the same room.
        self.update_accounts(id, cluster, outbox);
        Ok(())
    }

    pub fn begin_get(&mut self, now: Time, id: Uuid, caller: &str, key: &DatasetKey, cluster: &Cluster) {
        if let Some(&dataset) = self.current.get(key) {
            self.open_session(
                id,
                Session { dataset, caller: caller.into(), is_put: false, ends_at: now + lease(cluster) },
            );
        }
    }

    fn open_session(&mut self, id: Uuid, session: Session) {
        self.all.entry(session.dataset).and_modify(|dataset| dataset.sessions += 1);
        self.session_ends.set(session.ends_at, id);
        self.sessions.insert(id, session);
    }

    /// Returns whether a session is a put, or `None` unless it is open and is the caller's.
    pub fn is_put(&self, id: Uuid, caller: &str) -> Option<bool> {
        self.sessions.get(&id).filter(|session| session.caller == caller).map(|session| session.is_put)
    }

    /// Starts a session's lease afresh.
    pub fn keep_session(&mut self, now: Time, id: Uuid, cluster: &Cluster) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        self.session_ends.cancel(session.ends_at, id);
        session.ends_at = now + lease(cluster);
        self.session_ends.set(session.ends_at, id);
    }

    /// Returns where a session's blocks are at present, with fresh grants.
    pub fn describe_session(&self, id: Uuid, cluster: &Cluster) -> Option<DatasetSession> {
        let session = self.sessions.get(&id)?;
        let dataset = self.all.get(&session.dataset)?;
        let map =
            if session.is_put { dataset.map_for_writing(cluster) } else { dataset.map_for_reading(cluster) };
        Some(DatasetSession { id, lease: lease(cluster), map, dataset: dataset.view(cluster) })
    }

    /// A put that has not been committed is abandoned.
    pub fn end_session(&mut self, id: Uuid) {
        let Some(session) = self.sessions.remove(&id) else { return };
        self.session_ends.cancel(session.ends_at, id);
        let Some(dataset) = self.all.get_mut(&session.dataset) else { return };
        dataset.sessions -= 1;
        if dataset.stage == Stage::Filling {
            dataset.stage = Stage::Retired(Batch::default());
        }
        self.changed.insert(session.dataset);
    }

    /// Returns `None` unless this put is under way.
    pub fn put_progress(&self, id: Uuid, cluster: &Cluster) -> Option<PutProgress> {
        let dataset = self.all.get(&id).filter(|dataset| dataset.stage == Stage::Filling)?;
        let nodes = || dataset.record.shares.keys();
        let is_down = |name: &&NodeName| cluster.named(name).is_none_or(|node| node.state == NodeState::Down);
        if let Some(node) = nodes().find(is_down) {
            return Some(PutProgress::Failed(node.clone(), "is down".into()));
        }
        if let Some((node, refusal)) = dataset.refusals.iter().find(|(node, _)| !dataset.has_room_on(node)) {
            return Some(PutProgress::Failed(node.clone(), refusal.clone()));
        }
        let without_room: Vec<NodeName> =
            nodes().filter(|node| !dataset.has_room_on(node)).cloned().collect();
        let unfilled: Vec<NodeName> =
            nodes().filter(|node| !dataset.undelivered(node).is_empty()).cloned().collect();
        Some(match (without_room.is_empty(), unfilled.is_empty()) {
            (false, _) => PutProgress::MakingRoom(without_room),
            (true, false) => PutProgress::Filling(unfilled),
            (true, true) => PutProgress::Whole,
        })
    }

    /// Makes a put visible and ends its session. Returns `None`, and does nothing, unless it is whole.
    pub fn commit_put(
        &mut self,
        now: Time,
        id: Uuid,
        cluster: &Cluster,
        outbox: &mut Outbox,
    ) -> Option<&Dataset> {
        if self.put_progress(id, cluster)? != PutProgress::Whole {
            return None;
        }
        self.all.get_mut(&id)?.record.created_at = now;
        self.publish(id, outbox);
        self.end_session(id);
        self.all.get(&id)
    }
}
