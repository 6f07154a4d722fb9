//! The step of a fetch that gets a task's objects from S3.

use std::fs::{self, File};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use highwater_common::link::{Blame, Fetch, FetchFailure, ObjectOrder};
use highwater_common::s3::{Cause, Fault, Folders, Object};

use super::job::{Job, failure};
use crate::objects::{S3Process, Supply, Surroundings, own_caller};

/// Each S3 process has up to 32 MiB of objects in memory, for which no task has a reservation.
const MOST_PROCESSES: usize = 8;
const TURN_PAUSE: Duration = Duration::from_millis(20);

static PROCESSES: AtomicUsize = AtomicUsize::new(0);

/// The right to have an S3 process.
struct Turn;

impl Turn {
    /// Returns `None` if the fetch is cancelled first.
    fn wait(job: &Job) -> Option<Self> {
        let one_more = |count| (count < MOST_PROCESSES).then_some(count + 1);
        while PROCESSES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_err() {
            if job.is_cancelled() {
                return None;
            }
            std::thread::sleep(TURN_PAUSE);
        }
        Some(Self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        PROCESSES.fetch_sub(1, Ordering::Relaxed);
    }
}

pub fn fetch_objects(job: &Job, fetch: &Fetch) -> Result<(), FetchFailure> {
    let Some(order) = fetch.objects.as_deref().filter(|order| order.has_anything_to_fetch()) else {
        return Ok(());
    };
    let Some(_turn) = Turn::wait(job) else { return Ok(()) };
    get(job, fetch, order).map_err(|Fault { cause, reason }| {
        let blame = match cause {
            Cause::Passing | Cause::Changed => Blame::Source,
            Cause::Node => Blame::Node,
            Cause::Denied | Cause::Task => Blame::Task,
        };
        failure(blame, reason)
    })
}

fn get(job: &Job, fetch: &Fetch, order: &ObjectOrder) -> Result<(), Fault> {
    let (project, workdir) =
        (job.state.workdir(fetch.run, &order.project), job.state.workdir(fetch.run, &fetch.workdir));
    let is_fresh = fetch.workdir.run_with_folder(fetch.run).is_some();
    // The attempt says best what is wrong with a working directory.
    if !is_fresh && job.as_user(|| workdir.metadata()).is_err() {
        return Ok(());
    }
    let (run_as, is_cancelled) = (job.run_as.as_ref(), || job.is_cancelled());
    let surroundings =
        Surroundings::new(&workdir, &order.access, order.caller.as_deref(), &own_caller(), run_as);
    let mut process = S3Process::start(&surroundings, run_as, &is_cancelled)?;
    let (supply, _hold) = job.as_user(|| {
        let supply = Supply::new(order, (fetch.run, fetch.task), &project, &workdir, surroundings.umask);
        supply.hold_copies().map(|hold| (supply, hold))
    })?;
    // A run with a `workdir` finds the copies of earlier runs there. Any other gets them from the node's cache.
    let cached = is_fresh.then_some(CachedObjects { job, owner: &fetch.owner, folders: supply.folders() });
    let restore = |objects: &[Object]| cached.iter().for_each(|cached| cached.restore_all(objects));
    let (supplied, objects, downloaded) = supply.get(&mut process, run_as, restore)?;
    if let Some(cached) = cached.filter(|_| order.in_place.is_empty()) {
        cached.keep_all(downloaded.transferred.iter().filter_map(|position| objects.get(*position)));
    }
    job.as_user(|| {
        supply.leave_receipt(&supplied);
        Ok(())
    })?;
    if downloaded.bytes.0 > 0 {
        job.note_transfer(None, downloaded.bytes, downloaded.time);
    }
    Ok(())
}

struct CachedObjects<'a> {
    job: &'a Job,
    owner: &'a str,
    folders: Folders,
}

impl CachedObjects<'_> {
    /// Lays each object that the cache has where a download would have arrived. The S3 process then checks it, and asks
    /// S3 whether the task may read it. An object that cannot be restored is downloaded.
    fn restore_all(&self, objects: &[Object]) {
        let (job, cache) = (self.job, &self.job.store.cache);
        for object in objects.iter().take_while(|_| !job.is_cancelled()) {
            let has_copy = || job.as_user(|| self.folders.project.join(&object.path).metadata()).is_ok();
            if has_copy() || !cache.has(self.owner, object.identity()) {
                continue;
            }
            let partial = object.partial_file(&self.folders.project);
            let draft = partial.with_extension("draft");
            // Another fetch may be restoring the same object.
            let Some(_claim) = job.store.claims.take(self.owner, object.identity(), &|| job.is_cancelled())
            else {
                return;
            };
            if has_copy() || job.as_user(|| partial.metadata()).is_ok() {
                continue;
            }
            let create = || File::options().read(true).write(true).create(true).truncate(true).open(&draft);
            let Ok(file) = job.as_user(create) else { return };
            let is_whole = cache.restore(self.owner, object.identity(), &file).unwrap_or(false);
            _ = job.as_user(|| {
                if is_whole {
                    _ = fs::hard_link(&draft, &partial);
                }
                fs::remove_file(&draft)
            });
        }
    }

    fn keep_all<'o>(&self, objects: impl Iterator<Item = &'o Object>) {
        for object in objects {
            if let Ok(file) = self.job.as_user(|| File::open(self.folders.workdir.join(&object.path))) {
                self.job.store.cache.keep_open(self.owner, object.identity(), file);
            }
        }
    }
}
