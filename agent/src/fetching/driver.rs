//! Runs each fetch on a thread of its own, and hands the results to the agent's event loop.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_common::link::{Blame, Fetch, FetchFailure, FetchId, Fetched, FileList};
use tokio::sync::mpsc;

use super::datasets::gather;
use super::delivery::Delivery;
use super::job::{Account, Job, failure};
use super::means::Means;
use super::objects::fetch_objects;
use super::tally::Tally;
use crate::blocking::pool;
use crate::datasets::Keeper;
use crate::reconcile::FetchWork;
use crate::task_user::TaskUser;

/// Further fetches wait for their turn without a thread.
const MOST_AT_WORK: usize = 64;

pub struct Fetcher {
    means: Arc<Means>,
    datasets: Arc<Keeper>,
    default_user: Option<String>,
    waiting: VecDeque<Fetch>,
    /// The flag that cancels each fetch that is at work. A cancelled fetch is not listed.
    at_work: HashMap<FetchId, Arc<AtomicBool>>,
    ends: mpsc::Receiver<(Fetched, Arc<AtomicBool>)>,
    end_sender: mpsc::Sender<(Fetched, Arc<AtomicBool>)>,
}

impl Fetcher {
    pub fn new(means: Arc<Means>, datasets: Arc<Keeper>, default_user: Option<String>) -> Self {
        let (end_sender, ends) = mpsc::channel(MOST_AT_WORK);
        Self {
            means,
            datasets,
            default_user,
            waiting: VecDeque::new(),
            at_work: HashMap::new(),
            ends,
            end_sender,
        }
    }

    pub fn follow(&mut self, FetchWork { start, cancel }: FetchWork) {
        for id in cancel {
            match self.at_work.remove(&id) {
                Some(is_cancelled) => is_cancelled.store(true, Ordering::Relaxed),
                None => self.waiting.retain(|fetch| fetch.id != id),
            }
        }
        self.waiting.extend(start);
        self.start_waiting();
    }

    /// Waits for the end of a fetch that was not cancelled. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Fetched> {
        loop {
            let (fetched, is_cancelled) = self.ends.recv().await?;
            if !is_cancelled.load(Ordering::Relaxed) {
                self.at_work.remove(&fetched.id);
                self.start_waiting();
                return Some(fetched);
            }
        }
    }

    fn start_waiting(&mut self) {
        while self.at_work.len() < MOST_AT_WORK
            && let Some(fetch) = self.waiting.pop_front()
        {
            let is_cancelled = Arc::<AtomicBool>::default();
            self.at_work.insert(fetch.id, is_cancelled.clone());
            let (means, datasets, ends) =
                (self.means.clone(), self.datasets.clone(), self.end_sender.clone());
            let user = fetch.user.clone().or_else(|| self.default_user.clone());
            pool::spawn(move || {
                let fetched = run(&fetch, &means, &datasets, user.as_deref(), is_cancelled.clone());
                _ = ends.blocking_send((fetched, is_cancelled));
            });
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        for is_cancelled in self.at_work.values() {
            is_cancelled.store(true, Ordering::Relaxed);
        }
    }
}

fn run(
    fetch: &Fetch,
    means: &Means,
    datasets: &Keeper,
    user: Option<&str>,
    is_cancelled: Arc<AtomicBool>,
) -> Fetched {
    let (outcome, Account { transfers, mut bad_copies }) = match user.map_or(Ok(None), TaskUser::find) {
        Ok(run_as) => {
            let job = Job::new(means, run_as, is_cancelled);
            let outcome =
                carry_out(means, &job, fetch).and_then(|()| gather(datasets, &job, &fetch.datasets));
            (outcome, job.into_account())
        }
        Err(error) => (Err(failure(Blame::Task, error.to_string())), Account::default()),
    };
    let mut failure = outcome.err();
    if let Some(failure) = &mut failure {
        failure.bad_copies.append(&mut bad_copies);
    }
    Fetched { id: fetch.id, transfers, bad_copies, failure }
}

/// Gets each sort of input in turn.
fn carry_out(means: &Means, job: &Job, fetch: &Fetch) -> Result<(), FetchFailure> {
    if let Some(run) = fetch.workdir.run_with_folder(fetch.run) {
        let made = job.state.make_fresh_folder(run, job.run_as.as_ref());
        made.map_err(|error| failure(Blame::Node, format!("could not make the run's folder: {error}")))?;
    }
    if let Some(list) = &fetch.delivery {
        deliver(means, job, list)?;
    }
    fetch_objects(job, fetch)?;
    Ok(())
}

fn deliver(means: &Means, job: &Job, list: &FileList) -> Result<(), FetchFailure> {
    let (user, tally) = (job.run_as.as_ref(), Tally::default());
    let outcome =
        Delivery { means, user, list, tally: &tally, is_cancelled: &|| job.is_cancelled() }.deliver();
    for transfer in tally.transfers() {
        job.note_transfer(transfer.from.as_ref(), transfer.bytes, transfer.time);
    }
    job.note_bad_copies(tally.bad_copies());
    outcome
}
