//! Brings the files of one list into their run's folder.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use highwater_common::content::{Digest, Item};
use highwater_common::link::{Blame, FetchFailure, FileList, WantedFile, is_plain_path};

use super::arrivals::Expected;
use super::job::failure;
use super::means::{Means, RECHECK};
use super::sources::{Sources, cancelled, unstorable};
use super::tally::Tally;
use crate::content::{Beneath, Keepsake, Placing, Staging};
use crate::files::FileStamp;
use crate::task_user::{TaskUser, acting_as};

/// How many of a list's files are worked on at once.
const THREADS: usize = 4;
/// A file of this size is held open for the cache, so that it is kept even if its task removes it at once.
const WORTH_HOLDING_OPEN: u64 = 1 << 20;

pub struct Delivery<'a> {
    pub means: &'a Means,
    pub user: Option<&'a TaskUser>,
    pub list: &'a FileList,
    pub tally: &'a Tally,
    pub is_cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl Delivery<'_> {
    /// Makes the run's folder and a staging folder.
    pub fn prepare(&self) -> Result<Staging, FetchFailure> {
        if let Some(wanted) = self.list.files.iter().find(|wanted| !is_plain_path(&wanted.placed.path)) {
            let reason = format!("the path {:?} does not stay inside the run's folder", wanted.placed.path);
            return Err(failure(Blame::Task, reason));
        }
        let state = &self.means.state;
        let made =
            state.make_fresh_folder(self.list.run, self.user).and_then(|()| Staging::new(state, self.user));
        made.map_err(|error| failure(Blame::Node, format!("could not make the run's folder: {error}")))
    }

    pub fn deliver(&self) -> Result<(), FetchFailure> {
        let staging = self.prepare()?;
        self.for_each_file(|wanted| self.deliver_one(&staging, wanted))
    }

    /// Works through the list on a few threads. It goes on after a source has failed, so that one fetch finds all the
    /// bad copies, and the next has less to do.
    pub fn for_each_file(
        &self,
        work: impl Fn(&WantedFile) -> Result<(), FetchFailure> + Sync,
    ) -> Result<(), FetchFailure> {
        let (files, next) = (&self.list.files, AtomicUsize::new(0));
        let work_through = || {
            let mut first_failure = None;
            while let Some(wanted) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
                match if (self.is_cancelled)() { Err(cancelled()) } else { work(wanted) } {
                    Ok(()) => {}
                    Err(failure) if failure.blame == Blame::Source && !(self.is_cancelled)() => {
                        first_failure.get_or_insert(failure);
                    }
                    Err(failure) => {
                        next.store(files.len(), Ordering::Relaxed);
                        return Some(failure);
                    }
                }
            }
            first_failure
        };
        let failures: Vec<FetchFailure> = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work_through).ok();
            let helpers: Vec<_> = (1..files.len().min(THREADS)).filter_map(spawn).collect();
            let own = work_through();
            let crashed = || Some(failure(Blame::Node, "a thread of the fetch failed"));
            helpers
                .into_iter()
                .filter_map(|helper| helper.join().unwrap_or_else(|_| crashed()))
                .chain(own)
                .collect()
        });
        failures.into_iter().min_by_key(|failure| failure.blame == Blame::Source).map_or(Ok(()), Err)
    }

    fn deliver_one(&self, staging: &Staging, wanted: &WantedFile) -> Result<(), FetchFailure> {
        let (means, list, claims) = (self.means, self.list, &self.means.store.claims);
        let on_disk = |error: io::Error| unstorable(&wanted.placed.path, &error);
        let mut sources = Sources::new(means, list, wanted, self.tally);
        let members = sources.members(self.is_cancelled)?;
        let placing = Placing::new(&means.state, self.user, list, wanted, &members).map_err(on_disk)?;
        while placing.is_being_made().map_err(on_disk)? {
            if (self.is_cancelled)() {
                return Err(cancelled());
            }
            thread::sleep(RECHECK);
        }
        let missing = placing.missing(placing.selected()).map_err(on_disk)?;
        let digests = missing.iter().filter_map(|position| match members.entries[*position].item {
            Item::File { digest, size_bytes, .. } if size_bytes.0 > 0 => Some(digest),
            _ => None,
        });
        let claim = claims.take_all(&list.owner, digests, self.is_cancelled).ok_or_else(cancelled)?;
        // Another fetch may have brought them in the meantime.
        let missing = placing.missing(&missing).map_err(on_disk)?;
        let is_abandoned = || (self.is_cancelled)() && !claim.is_awaited();
        let files = sources.files(staging, &members, &missing, &is_abandoned)?;
        let staged = |position| {
            let at = files.binary_search_by_key(&position, |file| file.position).ok()?;
            Some(files[at].staged.clone())
        };
        {
            let place = Digest::of(format!("{}/{}", list.run, wanted.placed.path).as_bytes());
            let _alone = claims.take(&list.owner, place, &is_abandoned).ok_or_else(cancelled)?;
            placing.place(&missing, &staged).map_err(on_disk)?;
        }
        if !placing.is_checkpoint() {
            self.keep_in_cache(&placing, &files, wanted.placed.content.modified_ns);
        }
        Ok(())
    }

    fn keep_in_cache(&self, placing: &Placing, files: &[Expected], modified_ns: i64) {
        let root = Arc::new((self.means.state.run_folder(self.list.run), self.user.cloned()));
        for file in files.iter().filter(|file| file.size > 0) {
            let path = placing.path_of(file.position);
            let open = || acting_as(self.user, || Beneath::new(&root.0)?.open_file(&path)).flatten().ok();
            let keepsake = Keepsake {
                digest: Some(file.digest),
                stamp: FileStamp { size: file.size, modified_ns },
                open: (file.size >= WORTH_HOLDING_OPEN).then(open).flatten().map(|(file, _)| file),
                place: Some((root.clone(), path)),
            };
            self.means.store.cache.keep(&self.list.owner, file.digest, keepsake);
        }
    }
}
