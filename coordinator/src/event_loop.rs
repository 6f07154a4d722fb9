//! The one thread that owns the scheduler. It drains a bounded queue, dispatches, and hands what changed
//! to the writer. Nothing here reads a file or waits for the disk.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::link::{Orders, Report};
use highwater_common::units::Time;
use highwater_predictor::Fit;
use highwater_scheduler::records::Record;
use highwater_scheduler::{DueSurvey, Links, NameTaken, PreparedRun, Reply, Scheduler};
use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::Clock;
use crate::progress::ProgressLog;
use crate::store::Write;
use crate::writer::{self, Group, Writer};

const QUEUE: usize = 4096;
/// The most events between one dispatch and the next.
const BATCH: usize = 256;

type Event = Box<dyn FnOnce(&mut Core, Time) + Send>;

/// What the event loop owns.
pub struct Core {
    pub scheduler: Scheduler,
    pub links: Links<Exchange>,
    pub progress: ProgressLog,
    /// What goes to the writer at the end of this batch.
    group: Group,
    events: mpsc::WeakSender<Event>,
    live_runs: watch::Sender<usize>,
    has_datasets: watch::Sender<bool>,
    /// A live run has at most one survey here at a time.
    surveys: mpsc::UnboundedSender<DueSurvey>,
    is_fitting: bool,
    is_reviewing: bool,
}

/// An agent's request, which waits for its answer.
pub struct Exchange(oneshot::Sender<Orders>);

impl Reply for Exchange {
    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn send(self, orders: Orders) -> bool {
        self.0.send(orders).is_ok()
    }
}

/// The coordinator is shutting down.
#[derive(Debug)]
pub struct Stopped;

/// The way to the event loop, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct CoreHandle {
    events: mpsc::Sender<Event>,
    pub live_runs: watch::Receiver<usize>,
    /// Whether any dataset has memory, or is being put or read.
    pub has_datasets: watch::Receiver<bool>,
}

impl CoreHandle {
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Core, Time) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.events
            .send(Box::new(|core, now| _ = reply.send(question(core, now))))
            .await
            .map_err(|_| Stopped)?;
        answer.await.map_err(|_| Stopped)
    }

    /// Returns when the change, and every one before it, is on disk.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core, Time) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, stored) = oneshot::channel();
        let event = |core: &mut Core, now| {
            let answer = change(core, now);
            core.group.then.push(Box::new(|| _ = reply.send(answer)));
            core.group.urgent = true;
        };
        self.events.send(Box::new(event)).await.map_err(|_| Stopped)?;
        stored.await.map_err(|_| Stopped)
    }

    /// Returns when all that has happened so far is on disk.
    pub async fn synced(&self) -> Result<(), Stopped> {
        self.change(|_, _| {}).await
    }

    /// Returns when reads of the store show all that has happened so far, even if it could not be written.
    pub async fn readable(&self) -> Result<(), Stopped> {
        let (reply, readable) = oneshot::channel();
        let event = |core: &mut Core, _| {
            core.group.readers.push(Box::new(|| _ = reply.send(())));
            core.group.urgent = true;
        };
        self.events.send(Box::new(event)).await.map_err(|_| Stopped)?;
        readable.await.map_err(|_| Stopped)
    }

    pub async fn exchange(&self, report: Report) -> Result<Result<Orders, NameTaken>, Stopped> {
        let ((reply, orders), (refuse, refusal)) = (oneshot::channel(), oneshot::channel());
        let event = |core: &mut Core, now| {
            let heard = core.links.on_report(now, &mut core.scheduler, report, Exchange(reply));
            _ = heard.map_err(|error| refuse.send(error));
        };
        self.events.send(Box::new(event)).await.map_err(|_| Stopped)?;
        match orders.await {
            Ok(orders) => Ok(Ok(orders)),
            Err(_) => refusal.await.map(Err).map_err(|_| Stopped),
        }
    }
}

impl Core {
    /// The core, its handle, and the loop's end of the queue.
    pub fn new(
        scheduler: Scheduler,
        epoch: u32,
        lease: Duration,
        surveys: mpsc::UnboundedSender<DueSurvey>,
    ) -> (Self, CoreHandle, mpsc::Receiver<Event>) {
        let ((sender, receiver), (live_runs, watched)) = (mpsc::channel(QUEUE), watch::channel(0));
        let (links, progress, events) = (Links::new(lease), ProgressLog::new(epoch), sender.downgrade());
        let (has_datasets, watched_datasets) = watch::channel(false);
        let core = Self {
            scheduler,
            links,
            progress,
            group: Group::default(),
            events,
            live_runs,
            has_datasets,
            surveys,
            is_fitting: false,
            is_reviewing: false,
        };
        (core, CoreHandle { events: sender, live_runs: watched, has_datasets: watched_datasets }, receiver)
    }

    pub fn add_run(&mut self, run: PreparedRun) {
        self.progress.open(run.id());
        self.scheduler.on_run(run);
        self.live_runs.send_replace(self.scheduler.view().live_runs());
    }

    pub fn write(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.group.writes.extend(writes);
    }

    /// Comes back to the loop with `event` once this batch is on disk.
    fn when_stored(&mut self, event: impl FnOnce(&mut Core, Time) + Send + 'static) {
        let events = self.events.clone();
        self.group
            .then
            .push(Box::new(move || _ = events.upgrade().map(|events| events.blocking_send(Box::new(event)))));
    }

    pub async fn run(mut self, mut events: mpsc::Receiver<Event>, clock: Clock, writer: Arc<Writer>) {
        let mut batch = Vec::new();
        loop {
            let now = clock.now();
            batch.drain(..).for_each(|event: Event| event(&mut self, now));
            let obstacle = writer.obstacle();
            let longest_wait = if obstacle.is_some() { writer::RETRY } else { Duration::MAX };
            self.scheduler.hold_starts(obstacle);
            self.finish_batch(now, &writer);
            self.start_thinking(now);
            let (deadline, pace) = (self.links.next_timer(&self.scheduler), self.links.pace());
            if !pace.is_zero() && events.len() < BATCH {
                // The thread is this loop's alone, and tokio's timers count in whole milliseconds.
                std::thread::sleep((now + pace) - clock.now());
            }
            let patience = deadline.map_or(longest_wait, |deadline| longest_wait.min(deadline - clock.now()));
            if tokio::time::timeout(patience, events.recv_many(&mut batch, BATCH)).await == Ok(0) {
                return writer.close();
            }
        }
    }

    /// Does `work` on another thread, and comes back to the loop with its result. Says whether it could.
    fn off_loop<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut Core, Time, T) + Send + 'static,
    ) -> bool {
        let events = self.events.clone();
        let job = move || {
            let result = work();
            _ = events
                .upgrade()
                .map(|events| events.blocking_send(Box::new(|core, now| then(core, now, result))));
        };
        std::thread::Builder::new().name("thinker".into()).spawn(job).is_ok()
    }

    /// Starts the fits of the predictor's trees and the review of a run that are due, one lot of each at a time.
    fn start_thinking(&mut self, now: Time) {
        let fits = if self.is_fitting { Vec::new() } else { self.scheduler.predictor().take_fits() };
        if !fits.is_empty() {
            self.is_fitting = self.off_loop(
                || fits.into_iter().map(Fit::run).collect::<Vec<_>>(),
                |core, _, fitted| {
                    fitted.into_iter().for_each(|fitted| core.scheduler.predictor().install(fitted));
                    core.is_fitting = false;
                },
            );
        }
        if let Some(review) = (!self.is_reviewing).then(|| self.scheduler.take_review(now)).flatten() {
            self.is_reviewing = self.off_loop(
                || review.run(),
                |core, now, reviewed| {
                    core.scheduler.on_reviewed(now, &reviewed);
                    core.is_reviewing = false;
                },
            );
        }
    }

    fn finish_batch(&mut self, now: Time, writer: &Writer) {
        let changes = self.links.finish_batch(now, &mut self.scheduler);
        let has_datasets = self.scheduler.view().has_datasets_in_use();
        self.has_datasets.send_if_modified(|had| std::mem::replace(had, has_datasets) != has_datasets);
        for survey in self.scheduler.take_due_surveys() {
            _ = self.surveys.send(survey);
        }
        for record in &changes.records {
            if let Record::JobEnd(run, ..) = record {
                self.progress.on_job_ended(*run);
            }
        }
        self.write(changes.records.into_iter().map(Write::Record));
        self.group.urgent |= changes.is_urgent;
        if let Some(batch) = changes.batch {
            self.when_stored(move |core, _| core.links.on_stored(&mut core.scheduler, batch));
        }
        if !self.group.is_empty() {
            writer.push(std::mem::take(&mut self.group));
        }
        changes.progress.into_iter().for_each(|(run, change)| self.progress.push(run, change));
        for run in changes.ended {
            self.progress.close(run);
            self.live_runs.send_replace(self.scheduler.view().live_runs());
        }
    }
}
