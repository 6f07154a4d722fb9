//! A run's folder in memory, which has a reservation of its own.
//!
//! The kernel charges a page to whoever writes it, and has no separate limit for tmpfs. So each user's limit is
//! its cap plus the scratch's size, and they all share a cgroup, the pool, whose limit has that size only once.
//! Samples tell a user's own memory from the folder's, and hold each to its bound.

mod folder;
mod shares;

use std::collections::HashMap;
use std::mem;
use std::path::PathBuf;
use std::time::Instant;

use highwater_common::ids::RunId;
use highwater_common::link::Launch;
use highwater_common::units::Bytes;

use self::shares::Weights;
pub use self::shares::Written;
use super::trail::Footprint;
use super::verdict::{NotStarted, Stop};
use super::{Launcher, pace, steps, tmpdir};
use crate::account::{Account, acting_as};
use crate::cgroup::Parent;
use crate::ledger::{Holder, StepId};

/// After a walk through the folder, the next waits so many times as long as that took.
const WALK_PAUSE: u32 = 20;

#[derive(Debug)]
struct User {
    cap: Bytes,
    /// At the last weighing.
    written: Bytes,
}

#[derive(Debug)]
pub struct Scratch {
    pub size: Bytes,
    /// Its size, and any loan.
    cap: Bytes,
    /// It has a folder from its first user's start.
    pub footprint: Footprint,
    account: Option<Account>,
    /// From their starts to the ends of their attempts.
    users: HashMap<StepId, User>,
    /// The most that the folder can have held at the last weighing.
    level: Bytes,
    pub weigh_at: Option<Instant>,
    joined_at: Instant,
    left_at: Instant,
    /// It goes with its last user.
    is_dropped: bool,
}

impl Scratch {
    fn new(size: Bytes, now: Instant) -> Self {
        Self {
            size,
            cap: size,
            footprint: Footprint::new(None, None, None),
            account: None,
            users: HashMap::new(),
            level: Bytes::ZERO,
            weigh_at: None,
            joined_at: now,
            left_at: now,
            is_dropped: false,
        }
    }

    pub fn join(&mut self, step: StepId, cap: Bytes, now: Instant) {
        self.users.insert(step, User { cap, written: Bytes::ZERO });
        let soon = now + pace::FIRST_SAMPLE;
        (self.joined_at, self.weigh_at) = (now, Some(self.weigh_at.map_or(soon, |at| at.min(soon))));
    }

    /// Gives the cap that it had, if it is the scratch or one of its users.
    pub fn replace_cap(&mut self, holder: Holder, cap: Bytes) -> Option<Bytes> {
        let held = match holder {
            Holder::Step(step) => &mut self.users.get_mut(&step)?.cap,
            Holder::Scratch(_) => &mut self.cap,
        };
        Some(mem::replace(held, cap))
    }

    /// The limit of the pool.
    pub fn pooled_caps(&self) -> Bytes {
        self.cap + self.users.values().map(|user| user.cap).sum()
    }

    /// Whether the step is a user, and another attempt has been one too `since`.
    pub fn had_company(&self, step: StepId, since: Instant) -> bool {
        self.users.contains_key(&step)
            && (self.left_at > since || self.users.keys().any(|user| user.attempt != step.attempt))
    }

    pub fn remove_folder(&self) {
        if let Some(folder) = &self.footprint.folder {
            _ = acting_as(self.account.as_ref(), || tmpdir::remove(folder));
        }
    }

    fn weigh(&self) -> Option<Bytes> {
        let folder = self.footprint.folder.as_ref()?;
        acting_as(self.account.as_ref(), || folder::weigh(folder)).ok()
    }
}

impl Launcher {
    /// The ledger has admitted the attempt.
    pub(super) fn keep_scratch(&mut self, launch: &Launch) {
        let Some(size) = launch.scratch else { return };
        let scratch =
            self.scratches.entry(launch.attempt.run).or_insert_with(|| Scratch::new(size, Instant::now()));
        scratch.is_dropped = false;
    }

    /// The folder for an attempt that uses it, which is made if need be.
    pub(super) fn scratch_folder(
        &mut self,
        launch: &Launch,
        account: Option<&Account>,
    ) -> Result<Option<PathBuf>, NotStarted> {
        let Some(scratch) = launch.scratch.and_then(|_| self.scratches.get_mut(&launch.attempt.run)) else {
            return Ok(None);
        };
        if scratch.footprint.folder.is_none() {
            let folder = acting_as(account, || folder::create(scratch.size)).flatten().map_err(|error| {
                let (size, tmpfs) = (scratch.size, folder::TMPFS);
                NotStarted::because(format!("its scratch of {size} cannot be made in {tmpfs}: {error}"))
            })?;
            (scratch.footprint, scratch.account) =
                (Footprint::new(Some(folder), account, None), account.cloned());
            self.trail.note(&scratch.footprint);
        }
        Ok(scratch.footprint.folder.clone())
    }

    /// The attempt has left the ledger, and any residue of it has been allowed for.
    pub(super) fn leave_scratch(&mut self, launch: &Launch, now: Instant) {
        let run = launch.attempt.run;
        let Some(scratch) = launch.scratch.and_then(|_| self.scratches.get_mut(&run)) else { return };
        steps::ids(launch).for_each(|step| _ = scratch.users.remove(&step));
        scratch.left_at = now;
        if scratch.is_dropped {
            self.drop_scratch(run);
        }
        if let Some((tree, scratch)) = self.tree.as_mut().zip(self.scratches.get(&run)) {
            // If it fails, the pool has more than it should. That stays within the node's own limit.
            let _ = tree.limit_parent(Parent::Scratch(run), scratch.pooled_caps());
        }
    }

    /// The folder is removed here and not by a worker, since the next command may need its memory.
    pub(super) fn drop_scratch(&mut self, run: RunId) {
        let Some(scratch) = self.scratches.get_mut(&run) else { return };
        scratch.is_dropped = true;
        if self.accepted.values().any(|it| it.launch.attempt.run == run && it.launch.scratch.is_some()) {
            return;
        }
        scratch.remove_folder();
        if let Some(tree) = &mut self.tree {
            // Whatever its users have left elsewhere in tmpfs is no longer covered.
            self.residue.suspect(tree.shmem_in(Parent::Scratch(run)));
            tree.remove_scratch(run);
        }
        self.scratches.remove(&run);
        self.ledger.release_scratch(run);
        self.survey_residue();
    }

    pub(super) fn watch_scratches(&mut self, now: Instant) {
        let due = self.scratches.iter().filter(|(_, scratch)| scratch.weigh_at.is_some_and(|at| at <= now));
        for run in due.map(|(run, _)| *run).collect::<Vec<_>>() {
            let users = self.weigh_scratch(run);
            let (ledger, mut kernel) = self.ledger_and_kernel();
            ledger.cushion_scratch(run, users, &mut kernel);
        }
    }

    /// Ends the user that has taken the folder over its size, and says how many users are running.
    /// The folder is walked only if the kernel's counts leave a doubt.
    pub(super) fn weigh_scratch(&mut self, run: RunId) -> usize {
        let Some(scratch) = self.scratches.get_mut(&run) else { return 0 };
        let charged = match &self.tree {
            Some(tree) => tree.shmem_in(Parent::Scratch(run)),
            None => folder::tmpfs_used().unwrap_or(Bytes::MAX),
        };
        let running = scratch.users.keys().filter_map(|step| Some((*step, self.running.get(step)?)));
        let mut users: Vec<_> = running.map(|(step, it)| (step, it.meter.written())).collect();
        // One that has just exited can no longer be read under the watchdog, and is the likeliest.
        users.sort_by_key(|(step, written)| (written.is_none(), *step));
        let readings = || users.iter().filter_map(|(step, written)| Some((*step, (*written)?)));

        // The pool's count may lag behind those of its users.
        let by_users = readings().filter(|_| self.tree.is_some()).map(|(_, it)| it.total).sum();
        let (charged, began) = (charged.max(by_users), Instant::now());
        let is_doubtful = charged > scratch.size || readings().any(|(_, it)| it.mapped > Bytes::ZERO);
        let folder = is_doubtful.then(|| scratch.weigh()).flatten().unwrap_or(charged.min(scratch.size));
        let (now, size) = (Instant::now(), scratch.size);
        let rise = folder - mem::replace(&mut scratch.level, folder);
        let interval = pace::sample_interval(now - scratch.joined_at, users.len(), Some(size - folder), None);
        scratch.weigh_at = (!users.is_empty()).then(|| now + interval.max((now - began) * WALK_PAUSE));

        let added = users.iter().map(|(step, written)| {
            let user = scratch.users.get_mut(step).zip(*written);
            let added = user.map(|(user, now)| now.total - mem::replace(&mut user.written, now.total));
            // The watchdog sees nothing of what is written through a mapping.
            (*step, added.filter(|added| self.tree.is_some() || *added > Bytes::ZERO))
        });
        if let Some(culprit) = shares::culprit(rise, &added.collect::<Vec<_>>()).filter(|_| folder > size) {
            self.stop_step(culprit, Stop::ScratchFull(size));
        }
        if self.tree.is_some() {
            let left = charged - readings().map(|(_, written)| written.total).sum();
            let weights = Weights { size, folder, charged, left };
            readings()
                .for_each(|(step, written)| self.note_own_shmem(step, weights.own(written), written, now));
        }
        users.len()
    }

    fn note_own_shmem(&mut self, step: StepId, own: Bytes, written: Written, now: Instant) {
        let Some(running) = self.running.get_mut(&step).filter(|running| !running.has_exited()) else {
            return;
        };
        let has_changed = running.meter.own_shmem() != own;
        running.meter.set_own_shmem(own, written.total);
        if has_changed {
            self.sample(step, now);
        }
    }
}
