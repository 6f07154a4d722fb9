//! What the steps of one fetch share: the user, the request to stop, and the account of what was transferred.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_common::link::{BadCopy, Blame, FetchFailure, Transfer};
use highwater_common::units::Bytes;

use super::means::Means;
use crate::content::Store;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

pub fn failure(blame: Blame, reason: impl Into<String>) -> FetchFailure {
    FetchFailure { reason: reason.into(), blame, bad_copies: Vec::new() }
}

/// What a fetch has to report, whether or not it succeeds.
#[derive(Default)]
pub struct Account {
    pub transfers: Vec<Transfer>,
    pub bad_copies: Vec<BadCopy>,
}

/// One fetch at work. Its thread has the agent's rights, except inside [`Self::as_user`].
pub struct Job {
    pub state: Arc<StateDir>,
    pub store: Arc<Store>,
    pub run_as: Option<TaskUser>,
    is_cancelled: Arc<AtomicBool>,
    account: Mutex<Account>,
}

impl Job {
    pub fn new(means: &Means, run_as: Option<TaskUser>, is_cancelled: Arc<AtomicBool>) -> Self {
        Self {
            state: means.state.clone(),
            store: means.store.clone(),
            run_as,
            is_cancelled,
            account: Mutex::default(),
        }
    }

    /// Once this is true, the fetch should clean up and return. Nobody hears of its result.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Does `work` with the rights of the task's user. A thread that it starts would keep those rights.
    pub fn as_user<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        acting_as(self.run_as.as_ref(), work)?
    }

    /// Counts bytes that have crossed the network. `from` is `None` if they did not come from a node.
    pub fn note_transfer(&self, from: Option<&NodeName>, bytes: Bytes, time: Duration) {
        let transfers = &mut self.account.lock().unwrap_or_else(PoisonError::into_inner).transfers;
        match transfers.iter_mut().find(|transfer| transfer.from.as_ref() == from) {
            Some(transfer) => {
                transfer.bytes += bytes;
                transfer.time += time;
            }
            None => transfers.push(Transfer { from: from.cloned(), bytes, time }),
        }
    }

    pub fn note_bad_copies(&self, copies: Vec<BadCopy>) {
        self.account.lock().unwrap_or_else(PoisonError::into_inner).bad_copies.extend(copies);
    }

    pub fn into_account(self) -> Account {
        self.account.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
