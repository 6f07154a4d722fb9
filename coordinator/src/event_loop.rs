//! The one thread that owns the scheduler. It drains a bounded queue, dispatches, and hands what changed
//! to the writer. Nothing here reads a file or waits for the disk.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::link::{Orders, Report};
use highwater_common::units::Time;
use highwater_scheduler::{NameTaken, PreparedRun, Scheduler};
use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::Clock;
use crate::feed::Feeds;
use crate::links::Links;
use crate::store::Write;
use crate::writer::{Group, Writer};

const QUEUE: usize = 4096;
/// The most events between one dispatch and the next.
const BATCH: usize = 256;

type Event = Box<dyn FnOnce(&mut Core, Time) + Send>;

/// What the event loop owns.
pub struct Core {
    pub scheduler: Scheduler,
    pub links: Links,
    pub feeds: Feeds,
    epoch: u32,
    /// What goes to the writer at the end of this batch.
    group: Group,
    events: mpsc::WeakSender<Event>,
    live_runs: watch::Sender<usize>,
}

/// The coordinator is shutting down.
#[derive(Debug)]
pub struct Stopped;

/// The way to the event loop, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct CoreHandle {
    events: mpsc::Sender<Event>,
    pub live_runs: watch::Receiver<usize>,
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
    pub async fn change(&self, change: impl FnOnce(&mut Core, Time) + Send + 'static) -> Result<(), Stopped> {
        let (reply, stored) = oneshot::channel();
        let event = |core: &mut Core, now| {
            change(core, now);
            core.group.then.push(Box::new(|| _ = reply.send(())));
            core.group.urgent = true;
        };
        self.events.send(Box::new(event)).await.map_err(|_| Stopped)?;
        stored.await.map_err(|_| Stopped)
    }

    /// Returns when the store shows all that has happened so far.
    pub async fn synced(&self) -> Result<(), Stopped> {
        self.change(|_, _| {}).await
    }

    pub async fn exchange(&self, report: Report) -> Result<Result<Orders, NameTaken>, Stopped> {
        let ((reply, orders), (refuse, refusal)) = (oneshot::channel(), oneshot::channel());
        let event =
            |core: &mut Core, now| _ = core.on_report(now, report, reply).map_err(|error| refuse.send(error));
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
    ) -> (Self, CoreHandle, mpsc::Receiver<Event>) {
        let ((sender, receiver), (live_runs, watched)) = (mpsc::channel(QUEUE), watch::channel(0));
        let (links, feeds, events) = (Links::new(lease), Feeds::new(epoch), sender.downgrade());
        let core = Self { scheduler, links, feeds, epoch, group: Group::default(), events, live_runs };
        (core, CoreHandle { events: sender, live_runs: watched }, receiver)
    }

    pub fn add_run(&mut self, run: PreparedRun) {
        self.feeds.open(run.id());
        self.scheduler.on_run(run);
        self.live_runs.send_replace(self.scheduler.live_runs());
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

    fn on_report(
        &mut self,
        now: Time,
        report: Report,
        reply: oneshot::Sender<Orders>,
    ) -> Result<(), NameTaken> {
        // Results that went to an earlier coordinator may not have reached its disk.
        if report.epoch.is_some_and(|epoch| epoch != self.epoch) {
            _ = reply.send(Orders { resend: true, ..self.scheduler.empty_orders() });
            return Ok(());
        }
        let (node, stamp, leaving) = (report.node.clone(), report.stamp, report.leaving);
        let ended: Vec<AttemptId> = report.ended.iter().map(|ended| ended.attempt).collect();
        self.scheduler.on_report(now, report)?;
        if leaving {
            self.group.urgent = true;
            self.when_stored(|core, _| {
                _ = reply.send(Orders { acknowledged: ended, ..core.scheduler.empty_orders() })
            });
            return Ok(());
        }
        self.links.park(now, &node, stamp, reply, self.scheduler.is_busy(&node) || !ended.is_empty());
        if !ended.is_empty() {
            self.when_stored(move |core, _| {
                core.links.acknowledge(node.clone(), ended, core.scheduler.is_busy(&node))
            });
        }
        Ok(())
    }

    pub async fn run(mut self, mut events: mpsc::Receiver<Event>, clock: Clock, writer: Arc<Writer>) {
        let mut batch = Vec::new();
        loop {
            let now = clock.now();
            batch.drain(..).for_each(|event: Event| event(&mut self, now));
            self.finish_batch(now, &writer);
            let deadline = self.scheduler.next_timer().into_iter().chain(self.links.next_deadline()).min();
            let patience = deadline.map_or(Duration::MAX, |deadline| deadline - now);
            if tokio::time::timeout(patience, events.recv_many(&mut batch, BATCH)).await == Ok(0) {
                return writer.close();
            }
        }
    }

    fn finish_batch(&mut self, now: Time, writer: &Writer) {
        self.scheduler.on_time(now);
        self.scheduler.dispatch(now);
        let changes = self.scheduler.take_changes();
        changes.woken.into_iter().for_each(|node| self.links.wake(node));
        self.links.answer(now, &mut self.scheduler);

        self.write(changes.records.into_iter().map(Write::Record));
        self.group.urgent |= !changes.withheld.is_empty() || !changes.ended.is_empty();
        for (node, attempt) in changes.withheld {
            self.when_stored(move |core, _| core.scheduler.on_stored(&node, attempt));
        }
        if !self.group.is_empty() {
            writer.push(std::mem::take(&mut self.group));
        }
        changes.progress.into_iter().for_each(|(run, change)| self.feeds.push(run, change));
        for run in changes.ended {
            self.feeds.close(run);
            self.live_runs.send_replace(self.scheduler.live_runs());
        }
    }
}
