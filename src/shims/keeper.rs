//! The keeper is a background process that stays with one run, since each shim exits at once.
//!
//! It writes the markers of the jobs that end, sends the jobs that were kept back, and renews the run's lease. It
//! closes the run when that is idle, and ends it when its engine has gone. It has no state of its own, so any shim
//! starts another if it has died.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::io::Write;
use std::time::{Duration, Instant};

use highwater_common::api::JobStatus;
use highwater_common::ids::RunId;
use highwater_common::text::escape_invisible;

use super::notation::time::now;
use super::process::Process;
use super::queue::{BATCH_LABEL, ID_LABEL, Queue};
use super::spool::{Entry, RunRecord, Standing, State};
use crate::args::Target;
use crate::failure::Failure;
use crate::print::note;

/// How often the jobs that were kept back are looked at.
const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
const OWNER_CHECK: Duration = Duration::from_millis(100);
/// A keeper whose run has no live owner leaves when it has had only errors for this long.
const GIVE_UP: Duration = Duration::from_secs(3600);

struct Keeper {
    queue: Queue,
    run: RunRecord,
    /// The batches of which some jobs have ended and some have not.
    entries: BTreeMap<u64, Entry>,
    cursor: Option<String>,
    busy_at: Instant,
    has_asked_for_end: bool,
}

pub async fn keep(target: &Target, run: RunId) -> Result<(), Failure> {
    // Whoever reads the output of the shim that started this process would wait for it to close those files.
    drop(crate::descriptors::inherited_descriptors());
    let queue = Queue::new(target, Duration::ZERO)?;
    let Some(run) = queue.spool.run(run)? else { return Ok(()) };
    let mut owners_stderr = run.owner.filter(|_| run.tells_owner).and_then(Process::open_stderr);
    let (entries, busy_at) = (BTreeMap::new(), Instant::now());
    let mut keeper = Keeper { queue, run, entries, cursor: None, busy_at, has_asked_for_end: false };
    let mut failing_since = None;
    while keeper.queue.spool.file("runs", keeper.run.id).exists() {
        match keeper.step().await {
            Ok(false) => failing_since = None,
            Ok(true) => {
                if let Some(mut stderr) = owners_stderr.take()
                    && let Ok(usage) = keeper.queue.connection.usage(keeper.run.id).await
                {
                    _ = writeln!(stderr, "{}", escape_invisible(usage.text.trim_end()));
                }
                keeper.queue.spool.forget_run(&keeper.queue.spool.lock()?, keeper.run.id);
                return keeper.queue.spool.sweep();
            }
            Err(failure) => {
                if failing_since.is_none() {
                    note(format_args!("{:.0} run {}: {failure}", now(), keeper.run.id.short()));
                }
                if !keeper.run.owner.is_some_and(Process::is_alive) {
                    // The reader of a dead engine's stderr must not wait for the coordinator to come back.
                    owners_stderr = None;
                    if failing_since.is_some_and(|since: Instant| since.elapsed() > GIVE_UP) {
                        return Err(failure);
                    }
                }
                failing_since.get_or_insert_with(Instant::now);
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
    Ok(())
}

async fn end_of(owner: Option<Process>) {
    while owner.is_none_or(Process::is_alive) {
        tokio::time::sleep(if owner.is_some() { OWNER_CHECK } else { GIVE_UP }).await;
    }
}

impl Keeper {
    /// Returns true when the run has ended, and all its jobs are on record.
    async fn step(&mut self) -> Result<bool, Failure> {
        if !self.has_asked_for_end {
            self.end_if_due().await?;
        }
        if !self.has_asked_for_end {
            self.send_kept_back().await?;
        }
        let watched = self.run.owner.filter(|_| !self.has_asked_for_end);
        let page = tokio::select! {
            page = self.queue.connection.ends(self.run.id, self.cursor.clone(), TICK) => page?,
            () = end_of(watched) => return Ok(false),
        };
        if let Some(page) = page {
            self.record(&page.jobs)?;
            self.cursor = Some(page.next);
            if !page.run_state.has_ended() {
                return Ok(false);
            }
        }
        self.settle_the_rest().await.map(|()| true)
    }

    fn record(&mut self, ended: &[JobStatus]) -> Result<(), Failure> {
        let mut by_batch: BTreeMap<u64, Vec<(u64, &JobStatus)>> = BTreeMap::new();
        for status in ended {
            let label = |name: &str| status.labels.get(name)?.parse::<u64>().ok();
            if let (Some(batch), Some(job_id)) = (label(BATCH_LABEL), label(ID_LABEL)) {
                by_batch.entry(batch).or_default().push((job_id, status));
            }
        }
        for (id, jobs) in by_batch {
            let entry = match self.entries.entry(id) {
                Slot::Occupied(known) => known.into_mut(),
                Slot::Vacant(slot) => match self.queue.spool.entry(id)? {
                    Some(entry) => slot.insert(entry),
                    None => continue,
                },
            };
            let end = |(job_id, status): &(u64, &JobStatus)| {
                Some((entry.batch.position_of_job_id(*job_id)?, Standing::of(status, now())))
            };
            let ends = jobs.iter().filter_map(end).collect();
            self.queue.spool.settle(entry, ends)?;
            self.busy_at = Instant::now();
        }
        self.entries.retain(|_, entry| !entry.has_ended());
        Ok(())
    }

    async fn send_kept_back(&mut self) -> Result<(), Failure> {
        let spool = &self.queue.spool;
        let mut entries = spool.entries(spool.all_unsent()?)?;
        entries.retain(|entry| entry.batch.run == self.run.id);
        for mut entry in entries {
            let Some(mut file) = self.queue.spool.take_unsent(entry.batch.id, false)? else { continue };
            entry.is_unsent = true;
            entry.catch_up()?;
            let Some(readiness) = self.queue.readiness(&entry).await? else { continue };
            let sent = match file.read() {
                Ok(unsent) => self.queue.send(&mut entry, unsent, readiness).await,
                Err(unreadable) => Err(unreadable),
            };
            match sent {
                Err(Failure::BadInput(cause)) => {
                    // This fails in turn if it was the token that was refused, and not the jobs.
                    self.queue.connection.run(self.run.id, Duration::ZERO).await?;
                    let end =
                        Standing::never_ran(State::Failed, Some("JobLaunchFailure"), Some(cause), now());
                    let ends = entry.unfinished().map(|position| (position, end.clone())).collect();
                    self.queue.spool.settle(&mut entry, ends)?;
                }
                sent => sent?,
            }
            file.remove()?;
        }
        Ok(())
    }

    /// Closes the run if it is idle or its owner has gone, and cancels it if that owner has left jobs behind.
    async fn end_if_due(&mut self) -> Result<(), Failure> {
        let (spool, id) = (&self.queue.spool, self.run.id);
        let is_orphaned = self.run.owner.is_some_and(|owner| !owner.is_alive());
        if !is_orphaned && self.run.idle.is_none() {
            return Ok(());
        }
        let is_busy = {
            // `sbatch` chooses a run and adds its batch under this lock.
            let lock = spool.lock()?;
            let is_busy = !spool.unfinished(Some(id))?.is_empty();
            if is_busy {
                self.busy_at = Instant::now();
            }
            if !is_orphaned && (is_busy || self.run.idle.is_some_and(|idle| self.busy_at.elapsed() < idle)) {
                return Ok(());
            }
            spool.shut_run(&lock, id)?;
            is_busy
        };
        let connection = &mut self.queue.connection;
        if connection.run(id, Duration::ZERO).await?.is_some_and(|run| !run.state.has_ended()) {
            if is_busy { connection.cancel(id).await? } else { connection.close(id, None).await? }
        }
        self.has_asked_for_end = true;
        Ok(())
    }

    /// Ends the jobs that were still kept back when the run ended, and those that the coordinator has lost.
    async fn settle_the_rest(&mut self) -> Result<(), Failure> {
        let spool = &self.queue.spool;
        spool.shut_run(&spool.lock()?, self.run.id)?;
        let mut entries = spool.entries(spool.unfinished(Some(self.run.id))?)?;
        for entry in &mut entries {
            if self.queue.spool.is_unsent(entry.batch.id) {
                let positions: Vec<usize> = entry.unfinished().collect();
                self.queue.cancel(entry, &positions).await?;
            }
        }
        self.queue.look(&mut entries).await
    }
}
