//! Decides which reports count, when to answer each, and what to add to the scheduler's orders.
//!
//! An agent's request carries a report, and is parked until there are new orders to send back in its answer.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{LONGEST_POLL, LogRequest, Orders, Report, Stamp};
use highwater_common::units::Time;

use super::throttle::Throttle;
use crate::cluster::{NameTaken, Node};
use crate::outbox::{Batch, Changes};
use crate::records::Record;
use crate::scheduler::Scheduler;

/// A node with attempts is made to report this often, which keeps the figures of their memory fresh.
const BUSY_POLL: Duration = Duration::from_millis(500);

/// On a large cluster, events are left to gather between batches, because waking for each costs more than handling it.
const GATHER_PER_NODE: Duration = Duration::from_micros(5);
const MOST_GATHERING_NODES: u32 = 1000;
const FEWEST_GATHERING_NODES: u32 = 50;

/// The way back to the agent that sent a report.
pub trait Reply {
    /// Whether the agent has stopped waiting for the answer.
    fn is_closed(&self) -> bool;
    /// Returns true if the agent was still connected.
    fn send(self, orders: Orders) -> bool;
}

/// Ends a request with orders that have the least stamp of all, so that the agent ignores them.
fn dismiss(reply: impl Reply) {
    reply.send(Orders::default());
}

/// A request that waits for its answer.
struct Parked<R> {
    reply: R,
    stamp: Stamp,
    answer_by: Time,
}

struct Link<R> {
    parked: Option<Parked<R>>,
    /// The request just before the parked one, kept until the end of this batch. If the orders go back in it, the agent
    /// need not start another request, so a task costs one request and not two.
    overtaken: Option<R>,
    has_news: bool,
    acknowledged: Vec<AttemptId>,
    logs: Vec<LogRequest>,
}

impl<R> Default for Link<R> {
    fn default() -> Self {
        Self { parked: None, overtaken: None, has_news: false, acknowledged: Vec::new(), logs: Vec::new() }
    }
}

/// Results that are acknowledged once a batch is on disk.
struct Receipt<R> {
    batch: Batch,
    node: NodeName,
    attempts: Vec<AttemptId>,
    /// The last request of an agent that is leaving.
    last_request: Option<R>,
}

pub struct Links<R> {
    links: HashMap<NodeName, Link<R>>,
    /// When each parked request must be answered.
    deadlines: BTreeSet<(Time, NodeName)>,
    /// The nodes that may have both news and a request to put it in.
    to_answer: Vec<NodeName>,
    receipts: VecDeque<Receipt<R>>,
    throttle: Throttle,
    idle_poll: Duration,
}

/// Only an agent that has heard of the present epoch is sure to start nothing more for an earlier coordinator, and to
/// have sent again the results that may not have reached the disk.
fn must_resend(scheduler: &Scheduler, report: &Report) -> bool {
    let is_awaited = |node: &Node| node.state == NodeState::Awaited && node.record.agent == report.agent;
    match report.epoch {
        Some(epoch) => epoch != scheduler.epoch(),
        None => !report.leaving && scheduler.cluster.named(&report.node).is_some_and(is_awaited),
    }
}

fn is_busy(scheduler: &Scheduler, node: &NodeName) -> bool {
    scheduler.cluster.named(node).is_some_and(Node::should_report_often)
}

impl<R: Reply> Links<R> {
    pub fn new(lease: Duration) -> Self {
        Self {
            links: HashMap::new(),
            deadlines: BTreeSet::new(),
            to_answer: Vec::new(),
            receipts: VecDeque::new(),
            throttle: Throttle::default(),
            idle_poll: LONGEST_POLL.min(lease / 3),
        }
    }

    pub fn on_report(
        &mut self,
        now: Time,
        scheduler: &mut Scheduler,
        report: Report,
        reply: R,
    ) -> Result<(), NameTaken> {
        if must_resend(scheduler, &report) {
            reply.send(Orders { resend: true, ..scheduler.empty_orders() });
            return Ok(());
        }
        let (node, stamp, is_leaving) = (report.node.clone(), report.stamp, report.leaving);
        let attempts: Vec<AttemptId> = report.ended.iter().map(|ended| ended.attempt).collect();
        scheduler.on_report(now, report)?;
        let mut last_request = None;
        if is_leaving {
            last_request = Some(reply);
        } else {
            let reports_often = !attempts.is_empty() || is_busy(scheduler, &node);
            let wait = if reports_often { BUSY_POLL.min(self.idle_poll) } else { self.idle_poll };
            self.park(&node, Parked { reply, stamp, answer_by: now + wait });
        }
        if is_leaving || !attempts.is_empty() {
            let batch = scheduler.outbox.await_storage(is_leaving);
            self.receipts.push_back(Receipt { batch, node, attempts, last_request });
        }
        Ok(())
    }

    /// Call this in place of [`Scheduler::on_stored`].
    pub fn on_stored(&mut self, scheduler: &mut Scheduler, batch: Batch) {
        scheduler.on_stored(batch);
        self.throttle.on_stored(batch);
        while self.receipts.front().is_some_and(|first| first.batch <= batch)
            && let Some(Receipt { node, attempts, last_request, .. }) = self.receipts.pop_front()
        {
            if let Some(reply) = last_request {
                reply.send(Orders { acknowledged: attempts, ..scheduler.empty_orders() });
                continue;
            }
            self.links.entry(node.clone()).or_default().acknowledged.extend(attempts);
            // A busy node gets these with its next orders, which are never far off.
            if !is_busy(scheduler, &node) {
                self.wake(node);
            }
        }
    }

    /// Call this after any number of events. It runs the timers, dispatches and answers, and returns what to store.
    pub fn finish_batch(&mut self, now: Time, scheduler: &mut Scheduler) -> Changes {
        scheduler.on_time(now);
        scheduler.dispatch_at_most(now, self.throttle.allowance());
        let mut changes = scheduler.take_changes();
        if let Some(batch) = changes.batch {
            self.throttle.on_started(batch, changes.starts);
            changes.is_urgent |= self.throttle.is_pressing();
        }
        for record in &changes.records {
            if let Record::NoNode(node) = record {
                self.links.remove(node);
            }
        }
        for node in std::mem::take(&mut changes.woken) {
            self.wake(node);
        }
        self.answer(now, scheduler);
        changes
    }

    /// Returns the least time from the start of one batch to the start of the next, unless a whole batch is waiting.
    pub fn pace(&self) -> Duration {
        let nodes = u32::try_from(self.deadlines.len()).unwrap_or(u32::MAX).min(MOST_GATHERING_NODES);
        if nodes < FEWEST_GATHERING_NODES { Duration::ZERO } else { GATHER_PER_NODE * nodes }
    }

    /// Returns when [`Self::finish_batch`] is due even if nothing happens.
    pub fn next_timer(&self, scheduler: &Scheduler) -> Option<Time> {
        let more_starts = scheduler.unfinished_dispatch().filter(|_| self.throttle.allowance() > 0);
        [self.next_deadline(), scheduler.next_timer(), more_starts].into_iter().flatten().min()
    }

    pub fn request_log(&mut self, node: NodeName, request: LogRequest) {
        self.links.entry(node.clone()).or_default().logs.push(request);
        self.wake(node);
    }

    /// Of two requests from one node, the one with the later report stays parked.
    fn park(&mut self, node: &NodeName, new: Parked<R>) {
        self.to_answer.push(node.clone());
        let link = self.links.entry(node.clone()).or_default();
        if link.parked.as_ref().is_some_and(|parked| parked.stamp > new.stamp && !parked.reply.is_closed()) {
            return dismiss(new.reply);
        }
        let (stamp, answer_by) = (new.stamp, new.answer_by);
        if let Some(earlier) = link.parked.replace(new) {
            self.deadlines.remove(&(earlier.answer_by, node.clone()));
            let is_just_before = earlier.stamp.epoch == stamp.epoch
                && earlier.stamp.sequence.saturating_add(1) == stamp.sequence;
            let superfluous =
                if is_just_before { link.overtaken.replace(earlier.reply) } else { Some(earlier.reply) };
            if let Some(reply) = superfluous {
                dismiss(reply);
            }
        }
        self.deadlines.insert((answer_by, node.clone()));
    }

    fn wake(&mut self, node: NodeName) {
        self.links.entry(node.clone()).or_default().has_news = true;
        self.to_answer.push(node);
    }

    fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Answers each parked request that has news or has waited long enough.
    fn answer(&mut self, now: Time, scheduler: &mut Scheduler) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, node)) = self.deadlines.pop_first()
        {
            self.wake(node);
        }
        for node in self.to_answer.drain(..) {
            let Some(link) = self.links.get_mut(&node) else { continue };
            let overtaken = link.overtaken.take().filter(|reply| !reply.is_closed());
            let reply = match overtaken {
                Some(reply) if link.has_news => reply,
                Some(reply) => {
                    dismiss(reply);
                    continue;
                }
                None => {
                    let Some(parked) = link.parked.take_if(|_| link.has_news) else { continue };
                    self.deadlines.remove(&(parked.answer_by, node.clone()));
                    parked.reply
                }
            };
            let (acknowledged, logs) =
                (std::mem::take(&mut link.acknowledged), std::mem::take(&mut link.logs));
            link.has_news = !reply.send(Orders { acknowledged, logs, ..scheduler.orders(now, &node) });
        }
    }
}
