//! Makes, measures and removes the runs' scratch folders.

use std::mem;
use std::path::PathBuf;
use std::time::Instant;

use highwater_common::ids::RunId;
use highwater_common::link::Launch;
use highwater_common::units::Bytes;

use crate::cgroup::Parent;
use crate::launcher::journal::CleanupEntry;
use crate::launcher::scratch::{Scratch, Usage, Written, folder, shares};
use crate::launcher::state::Launcher;
use crate::launcher::verdict::{NotStarted, Stop};
use crate::launcher::{intervals, steps};
use crate::ledger::StepId;
use crate::task_user::{TaskUser, acting_as};

/// After a walk through the folder, the next walk waits this many times as long as that one took.
const WALK_PAUSE: u32 = 20;

impl Launcher {
    /// Call it when the ledger has admitted an attempt.
    pub fn register_scratch(&mut self, launch: &Launch) {
        let Some(size) = launch.scratch else { return };
        let scratch =
            self.scratches.entry(launch.attempt.run).or_insert_with(|| Scratch::new(size, Instant::now()));
        scratch.is_dropped = false;
    }

    /// Returns the scratch's folder if the attempt uses one, and makes it if need be.
    pub fn scratch_folder(
        &mut self,
        launch: &Launch,
        run_as: Option<&TaskUser>,
    ) -> Result<Option<PathBuf>, NotStarted> {
        let Some(scratch) = launch.scratch.and_then(|_| self.scratches.get_mut(&launch.attempt.run)) else {
            return Ok(None);
        };
        if scratch.cleanup.folder.is_none() {
            let folder = acting_as(run_as, || folder::create(scratch.size)).flatten().map_err(|error| {
                let (size, tmpfs) = (scratch.size, folder::TMPFS);
                NotStarted::because(format!("its scratch of {size} cannot be made in {tmpfs}: {error}"))
            })?;
            scratch.cleanup = CleanupEntry::new(Some(folder), run_as, None);
            scratch.run_as = run_as.cloned();
            self.journal.note(&scratch.cleanup);
        }
        Ok(scratch.cleanup.folder.clone())
    }

    /// Call it when the attempt has left the ledger, and its orphaned shmem has been allowed for.
    pub fn leave_scratch(&mut self, launch: &Launch, now: Instant) {
        let run = launch.attempt.run;
        let Some(scratch) = launch.scratch.and_then(|_| self.scratches.get_mut(&run)) else { return };
        for step in steps::ids(launch) {
            scratch.users.remove(&step);
        }
        scratch.left_at = now;
        if scratch.is_dropped {
            self.drop_scratch(run);
        }
        if let Some((tree, scratch)) = self.tree.as_mut().zip(self.scratches.get(&run)) {
            // If this fails, the pool's limit stays too high, but the node's own limit still holds.
            let _ = tree.limit_parent(Parent::Scratch(run), scratch.pooled_caps());
        }
    }

    /// The folder is removed here and not by a worker, since the next command may need its memory.
    pub fn drop_scratch(&mut self, run: RunId) {
        let Some(scratch) = self.scratches.get_mut(&run) else { return };
        scratch.is_dropped = true;
        if self.accepted.values().any(|it| it.launch.attempt.run == run && it.launch.scratch.is_some()) {
            return;
        }
        scratch.remove_folder();
        if let Some(tree) = &mut self.tree {
            // Whatever the scratch's users have left elsewhere in tmpfs becomes orphaned.
            self.orphaned_shmem.add_unmeasured(tree.shmem_in(Parent::Scratch(run)));
            tree.remove_scratch(run);
        }
        self.scratches.remove(&run);
        self.ledger.release_scratch(run);
        self.measure_orphaned_shmem();
    }

    pub fn watch_scratches(&mut self, now: Instant) {
        let due = self.scratches.iter().filter(|(_, scratch)| scratch.measure_at.is_some_and(|at| at <= now));
        for run in due.map(|(run, _)| *run).collect::<Vec<_>>() {
            let users = self.measure_scratch(run);
            let (ledger, mut caps) = self.ledger_and_caps();
            ledger.lend_to_scratch(run, users, &mut caps);
        }
    }

    /// Ends the user that has taken the folder over its size, and returns how many users are running. The folder is
    /// walked only if the kernel's counts leave a doubt.
    pub fn measure_scratch(&mut self, run: RunId) -> usize {
        let Some(scratch) = self.scratches.get_mut(&run) else { return 0 };
        let charged = match &self.tree {
            Some(tree) => tree.shmem_in(Parent::Scratch(run)),
            None => folder::tmpfs_used().unwrap_or(Bytes::MAX),
        };
        let running = scratch.users.keys().filter_map(|step| Some((*step, self.running.get(step)?)));
        let mut users: Vec<_> = running.map(|(step, it)| (step, it.meter.written())).collect();
        // Under the watchdog, a user that has just exited cannot be read. It is the likeliest culprit, so it goes
        // last.
        users.sort_by_key(|(step, written)| (written.is_none(), *step));
        let readings = || users.iter().filter_map(|(step, written)| Some((*step, (*written)?)));

        // The pool's count may lag behind those of its users.
        let by_users = readings().filter(|_| self.tree.is_some()).map(|(_, it)| it.total).sum();
        let (charged, began) = (charged.max(by_users), Instant::now());
        let is_doubtful = charged > scratch.size || readings().any(|(_, it)| it.mapped > Bytes::ZERO);
        let folder = is_doubtful.then(|| scratch.measure()).flatten().unwrap_or(charged.min(scratch.size));
        let (now, size) = (Instant::now(), scratch.size);
        let rise = folder - mem::replace(&mut scratch.level, folder);
        let interval =
            intervals::sample_interval(now - scratch.joined_at, users.len(), Some(size - folder), None);
        scratch.measure_at = (!users.is_empty()).then(|| now + interval.max((now - began) * WALK_PAUSE));

        let mut added = Vec::new();
        for (step, written) in &users {
            let mut growth = None;
            if let (Some(user), Some(written)) = (scratch.users.get_mut(step), written) {
                growth = Some(written.total - user.written);
                user.written = written.total;
            }
            // The watchdog sees nothing of what is written through a mapping.
            added.push((*step, growth.filter(|growth| self.tree.is_some() || *growth > Bytes::ZERO)));
        }
        if let Some(culprit) = shares::culprit(rise, &added).filter(|_| folder > size) {
            self.stop_step(culprit, Stop::ScratchFull(size));
        }
        if self.tree.is_some() {
            let left = charged - readings().map(|(_, written)| written.total).sum();
            let usage = Usage { size, folder, charged, left };
            for (step, written) in readings() {
                self.note_own_shmem(step, usage.own(written), written, now);
            }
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
