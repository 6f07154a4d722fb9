//! A run's folder in memory, which has a reservation of its own.
//!
//! The kernel charges a page to whoever writes it, and has no separate limit for tmpfs. So each user's limit is
//! its cap plus the scratch's size, and they all share a cgroup, the pool, whose limit has that size only once.
//! Samples tell a user's own memory from the folder's, and hold each to its bound.

pub mod folder;
pub mod shares;

use std::collections::HashMap;
use std::mem;
use std::time::Instant;

use highwater_common::units::Bytes;

pub use self::shares::{Usage, Written};
use super::journal::CleanupEntry;
use super::{intervals, tmpdir};
use crate::ledger::{Holder, StepId};
use crate::task_user::{TaskUser, acting_as};

#[derive(Debug)]
pub struct User {
    pub cap: Bytes,
    /// What the user had written at the last measurement.
    pub written: Bytes,
}

#[derive(Debug)]
pub struct Scratch {
    pub size: Bytes,
    /// The scratch's size plus any loan.
    pub cap: Bytes,
    /// This names the folder, which is made when the first user starts.
    pub cleanup: CleanupEntry,
    pub run_as: Option<TaskUser>,
    /// The steps that use the scratch, each from its start to the end of its attempt.
    pub users: HashMap<StepId, User>,
    /// The most that the folder can have held at the last measurement.
    pub level: Bytes,
    pub measure_at: Option<Instant>,
    pub joined_at: Instant,
    pub left_at: Instant,
    /// The scratch is to be removed when its last user ends.
    pub is_dropped: bool,
}

impl Scratch {
    pub fn new(size: Bytes, now: Instant) -> Self {
        Self {
            size,
            cap: size,
            cleanup: CleanupEntry::new(None, None, None),
            run_as: None,
            users: HashMap::new(),
            level: Bytes::ZERO,
            measure_at: None,
            joined_at: now,
            left_at: now,
            is_dropped: false,
        }
    }

    pub fn join(&mut self, step: StepId, cap: Bytes, now: Instant) {
        self.users.insert(step, User { cap, written: Bytes::ZERO });
        let soon = now + intervals::FIRST_SAMPLE;
        self.joined_at = now;
        self.measure_at = Some(self.measure_at.map_or(soon, |at| at.min(soon)));
    }

    /// Sets the cap of the scratch or one of its users, and returns the previous cap. Returns `None` for any other
    /// holder.
    pub fn replace_cap(&mut self, holder: Holder, cap: Bytes) -> Option<Bytes> {
        let stored = match holder {
            Holder::Step(step) => &mut self.users.get_mut(&step)?.cap,
            Holder::Scratch(_) => &mut self.cap,
        };
        Some(mem::replace(stored, cap))
    }

    /// The limit of the pool.
    pub fn pooled_caps(&self) -> Bytes {
        self.cap + self.users.values().map(|user| user.cap).sum()
    }

    /// Returns true if the step uses the scratch, and another attempt has used it too after `since`.
    pub fn was_shared(&self, step: StepId, since: Instant) -> bool {
        self.users.contains_key(&step)
            && (self.left_at > since || self.users.keys().any(|user| user.attempt != step.attempt))
    }

    pub fn remove_folder(&self) {
        if let Some(folder) = &self.cleanup.folder {
            _ = acting_as(self.run_as.as_ref(), || tmpdir::remove(folder));
        }
    }

    pub fn measure(&self) -> Option<Bytes> {
        let folder = self.cleanup.folder.as_ref()?;
        acting_as(self.run_as.as_ref(), || folder::measure(folder)).ok()
    }
}
