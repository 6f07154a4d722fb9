//! Adds batches to the spool, finds them, and records the ends of their jobs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use highwater_common::ids::RunId;

use super::batch::Batch;
use super::entry::Entry;
use super::folder::{Lock, Spool, at};
use super::standing::{Standing, State};
use crate::failure::Failure;
use crate::print::{harmless, note};
use crate::shims::engines::Ending;
use crate::shims::notation::time;
use crate::shims::runner::remove;

/// How long `squeue` knows of a batch that has ended. This is Slurm's default too.
const RECENT: Duration = Duration::from_secs(300);
/// How long `sacct` knows of it.
const KEPT: Duration = Duration::from_secs(90 * 86_400);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(86_400);

impl Spool {
    fn unfinished_mark(&self, batch: &Batch) -> PathBuf {
        self.file("unfinished", format_args!("{}.{}", batch.id, batch.run))
    }

    pub fn add(&self, _: &Lock, batch: Batch) -> Result<Entry, Failure> {
        let entry = Entry::create(self.file("jobs", batch.id), batch)?;
        let mark = self.unfinished_mark(&entry.batch);
        File::create(&mark).map_err(at(&mark))?;
        Ok(entry)
    }

    /// Forgets a batch that the coordinator has refused.
    pub fn withdraw(&self, _: &Lock, batch: &Batch) {
        _ = fs::remove_file(self.file("jobs", batch.id));
        self.clear_away(batch);
    }

    fn clear_away(&self, batch: &Batch) {
        _ = fs::remove_file(self.unfinished_mark(batch));
        for folder in ["unsent", "held", "scripts"] {
            _ = remove(&self.file(folder, batch.id));
        }
    }

    pub fn entry(&self, id: u64) -> Result<Option<Entry>, Failure> {
        Entry::read(self.file("jobs", id))
    }

    pub fn entries(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<Entry>, Failure> {
        ids.into_iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|id| self.entry(id).transpose())
            .collect()
    }

    fn ids_in(&self, folder: &str) -> Result<impl Iterator<Item = u64> + use<>, Failure> {
        Ok(self.names(folder)?.into_iter().filter_map(|name| name.parse().ok()))
    }

    /// Returns the batches that have jobs with these ids. An array's element has an id after that of its batch.
    pub fn entries_with(&self, job_ids: impl IntoIterator<Item = u64>) -> Result<Vec<Entry>, Failure> {
        let wanted: Vec<u64> = job_ids.into_iter().collect();
        let known: BTreeSet<u64> = match wanted.iter().all(|id| self.file("jobs", id).exists()) {
            true => wanted.iter().copied().collect(),
            false => self.ids_in("jobs")?.collect(),
        };
        let mut entries =
            self.entries(wanted.iter().filter_map(|id| known.range(..=id).next_back().copied()))?;
        entries.retain(|entry| wanted.iter().any(|id| entry.batch.position_of_job_id(*id).is_some()));
        Ok(entries)
    }

    /// Returns the batches that have a job which has not ended, in one run or in all.
    pub fn unfinished(&self, run: Option<RunId>) -> Result<Vec<u64>, Failure> {
        let run = run.map(|run| run.to_string());
        let id_in = |name: &String| {
            let (id, own_run) = name.split_once('.')?;
            id.parse().ok().filter(|_| run.as_ref().is_none_or(|run| run == own_run))
        };
        Ok(self.names("unfinished")?.iter().filter_map(id_in).collect())
    }

    /// Returns the batches that are unfinished, or that have only just ended.
    pub fn in_queue(&self) -> Result<BTreeSet<u64>, Failure> {
        // In this order, a batch that ends meanwhile is seen at least once.
        let mut ids: BTreeSet<u64> = self.unfinished(None)?.into_iter().collect();
        for id in self.ids_in("recent")? {
            match self.age("recent", id) {
                Some(age) if age > RECENT => _ = fs::remove_file(self.file("recent", id)),
                _ => _ = ids.insert(id),
            }
        }
        Ok(ids)
    }

    /// Returns the batches that are unfinished, or that have ended within this time.
    pub fn active_within(&self, time: Duration) -> Result<Vec<u64>, Failure> {
        let ended = self.ids_in("jobs")?.filter(|id| self.age("jobs", id).is_some_and(|age| age <= time));
        Ok(self.unfinished(None)?.into_iter().chain(ended).collect())
    }

    /// Records the ends that are not on record yet. Whoever learns of an end first does this. A job's marker is
    /// written before the end is recorded, so a job that a shim shows as ended has its marker.
    pub fn settle(&self, entry: &mut Entry, mut ends: Vec<(usize, Standing)>) -> Result<(), Failure> {
        if ends.is_empty() {
            return Ok(());
        }
        let lock = self.lock()?;
        if !entry.catch_up()? {
            return Ok(());
        }
        ends.retain(|(position, _)| !entry.standings[*position].state.has_ended());
        for (position, end) in &ends {
            tell_of_end(&entry.batch, *position, end);
        }
        entry.add_ends(&lock, &ends)?;
        for marker in ends.iter().filter_map(|(position, _)| entry.batch.markers.get(*position)) {
            marker.tidy();
        }
        self.retire_if_ended(entry)
    }

    /// Takes a batch whose jobs have all ended off the list of unfinished ones.
    pub fn retire_if_ended(&self, entry: &Entry) -> Result<(), Failure> {
        if entry.has_ended() && self.unfinished_mark(&entry.batch).exists() {
            let mark = self.file("recent", entry.batch.id);
            File::create(&mark).map_err(at(&mark))?;
            self.clear_away(&entry.batch);
        }
        Ok(())
    }

    /// Removes what is too old for `squeue`, and once a day also what is too old for `sacct`.
    pub fn sweep(&self) -> Result<(), Failure> {
        let in_queue = self.in_queue()?;
        if self.age(".", "swept").is_some_and(|age| age < BETWEEN_SWEEPS) {
            return Ok(());
        }
        _ = fs::write(self.file(".", "swept"), "\n");
        for folder in ["jobs", "sessions"] {
            let is_old = |name: &String| self.age(folder, name).is_some_and(|age| age > KEPT);
            for name in self.names(folder)?.into_iter().filter(is_old) {
                if !name.parse().is_ok_and(|id| in_queue.contains(&id)) {
                    _ = remove(&self.file(folder, name));
                }
            }
        }
        Ok(())
    }
}

/// Adds a line to the job's error file if its script did not end by itself, as Slurm does, and writes its marker.
fn tell_of_end(batch: &Batch, position: usize, end: &Standing) {
    let id = batch.job_id(position);
    let what = match end.state {
        State::Cancelled => end.started_at.map(|_| "CANCELLED"),
        State::Timeout => Some("CANCELLED DUE TO TIME LIMIT"),
        State::OutOfMemory => Some("RAN OUT OF MEMORY"),
        _ => (end.ending() == Ending::Gone).then_some("FAILED"),
    };
    if let Some(what) = what {
        let when = time::stamp(end.ended_at.unwrap_or_else(time::now));
        let why = end.explanation.as_ref().filter(|_| end.state != State::Cancelled);
        let why = why.map(|why| format!(" {}", harmless(why))).unwrap_or_default();
        let path = batch.path(&batch.error, position, end.node.as_deref().unwrap_or_default());
        let file = File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(&path);
        // A name such as /dev/stderr would mean a file of this process.
        if let Some(mut file) =
            file.ok().filter(|_| !path.starts_with("/dev/") || path.starts_with("/dev/shm/"))
        {
            _ = file
                .write_all(format!("highwater: error: *** JOB {id} {what} AT {when} ***{why}\n").as_bytes());
        }
    }
    if let Some(Err(error)) = batch.markers.get(position).map(|marker| marker.publish(end.ending())) {
        note(format_args!("highwater: the engine cannot be told that job {id} has ended: {error}"));
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::units::Time;

    use super::*;

    #[test]
    fn a_jobs_first_end_stays_and_a_line_that_was_cut_short_is_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::at(folder.path().into()).unwrap();
        let mut entry = spool.add(&spool.lock().unwrap(), Batch::example(5, 1, Some("1-2"))).unwrap();
        let mut stale = spool.entry(5).unwrap().unwrap();
        let end = |state| Standing::never_ran(state, None, None, Time::EPOCH);
        spool.settle(&mut entry, vec![(0, end(State::Completed))]).unwrap();
        File::options().append(true).open(spool.file("jobs", 5)).unwrap().write_all(b"[1,{\"sta").unwrap();
        assert_eq!(spool.unfinished(None).unwrap(), [5]);

        spool.settle(&mut stale, vec![(0, end(State::Cancelled)), (1, end(State::Cancelled))]).unwrap();
        let found = spool.entries_with([6, 7]).unwrap().remove(0);
        assert_eq!(found.standings, [end(State::Completed), end(State::Cancelled)]);
        assert!(spool.unfinished(None).unwrap().is_empty() && spool.in_queue().unwrap().contains(&5));
        assert!(spool.entries_with([7]).unwrap().is_empty());
    }
}
