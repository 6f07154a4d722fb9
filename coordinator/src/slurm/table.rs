//! The latest state of the allocations. The driver's thread publishes it, and the API reads it.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use highwater_common::api::{AllocationList, AllocationStatus};
use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{FolderAnswer, FolderRequest};

use super::config::{FolderServer, LogReader, SlurmConfig};
use super::folder::{self, Folder};

#[derive(Default)]
pub struct Published {
    pub list: AllocationList,
    /// The allocations that are not over, by the hashes of their tokens.
    pub by_token: HashMap<String, AllocationStatus>,
}

/// Clones share one table.
#[derive(Clone, Default)]
pub struct AllocationTable {
    published: Arc<RwLock<Published>>,
    logs: Option<(Folder, LogReader)>,
    results: Option<(Folder, FolderServer)>,
}

impl AllocationTable {
    pub fn new(config: Option<&SlurmConfig>) -> Self {
        Self {
            logs: config.map(|config| (Folder(config.folder.clone()), config.read_log)),
            results: config.map(|config| (Folder(config.folder.clone()), config.serve_folders)),
            ..Self::default()
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Published> {
        self.published.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set(&self, published: Published) {
        *self.published.write().unwrap_or_else(PoisonError::into_inner) = published;
    }

    pub fn list(&self) -> AllocationList {
        self.read().list.clone()
    }

    pub fn with_token_hash(&self, hash: &str) -> Option<AllocationStatus> {
        self.read().by_token.get(hash).cloned()
    }

    pub fn has_node(&self, node: &NodeName) -> bool {
        self.read().by_token.values().any(|allocation| allocation.node().as_ref() == Some(node))
    }

    /// Reads a piece of a log that the agent of an ended allocation left in the shared folder. This call may block.
    pub fn read_log(&self, node: &NodeName, attempt: AttemptId, offset: u64) -> Option<(u64, Vec<u8>)> {
        let (folder, read) = self.logs.as_ref()?;
        Some(read(&folder::agent_state(&folder.of(node.as_str())), attempt, offset))
            .filter(|(_, bytes)| !bytes.is_empty())
    }

    /// Carries out a request in the state directory that the agent of an ended allocation left. It returns `None` for
    /// any other node. This call may block.
    pub fn answer_for_ended(&self, node: &NodeName, request: &FolderRequest) -> Option<FolderAnswer> {
        let (folder, serve) = self.results.as_ref()?;
        Some(serve(&folder::agent_state(&folder.of_ended(node.as_str())?), request))
    }

    /// Returns the nodes of ended allocations that still have run folders. This call may block.
    pub fn ended_with_results(&self) -> Vec<NodeName> {
        self.results.as_ref().map(|(folder, _)| folder.ended_with_results()).unwrap_or_default()
    }
}
