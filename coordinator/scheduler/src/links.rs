//! The coordinator's end of each agent's long poll: which reports count, when to answer, and what to add to
//! the scheduler's orders.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{LONGEST_POLL, LogRequest, Orders, Report, Stamp};
use highwater_common::units::Time;

use crate::throttle::Throttle;
use crate::{Batch, Changes, NameTaken, Scheduler};

/// How often a node with attempts is made to report, which keeps the figures of their memory fresh.
const BUSY_POLL: Duration = Duration::from_millis(500);

/// On a large cluster, events are left to gather between batches: waking for each costs more than handling it.
const GATHER_PER_NODE: Duration = Duration::from_micros(5);
const MOST_GATHERING_NODES: u32 = 1000;
const FEWEST_GATHERING_NODES: u32 = 50;

/// The way back to the agent that sent a report.
pub trait Reply {
    /// The agent no longer waits for it.
    fn is_closed(&self) -> bool;
    /// Says whether the orders are on their way.
    fn send(self, orders: Orders) -> bool;
}

struct Link<R> {
    /// The exchange that waits for an answer, the stamp of its report, and when it must be answered.
    parked: Option<(R, Stamp, Time)>,
    /// The exchange just before that, until the end of this batch. If the orders go back in it, the agent need not
    /// start another, and a task costs one request in place of two.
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
    /// The last exchange of an agent that is leaving.
    farewell: Option<R>,
}

pub struct Links<R> {
    links: HashMap<NodeName, Link<R>>,
    due: BTreeSet<(Time, NodeName)>,
    /// Nodes that may have both news and an exchange to put it in.
    ready: Vec<NodeName>,
    receipts: VecDeque<Receipt<R>>,
    throttle: Throttle,
    idle_poll: Duration,
}

impl<R: Reply> Links<R> {
    pub fn new(lease: Duration) -> Self {
        let (links, due, ready, receipts, throttle) = Default::default();
        Self { links, due, ready, receipts, throttle, idle_poll: LONGEST_POLL.min(lease / 3) }
    }

    pub fn on_report(
        &mut self,
        now: Time,
        scheduler: &mut Scheduler,
        report: Report,
        reply: R,
    ) -> Result<(), NameTaken> {
        // Only an agent that has heard of this epoch is sure to start nothing more for an earlier one, and to
        // have sent again the results that may not have reached the disk.
        let is_awaited = || {
            let node = scheduler.cluster.find(&report.node).map(|index| &scheduler.cluster[index]);
            node.is_some_and(|node| node.state == NodeState::Awaited && node.record.agent == report.agent)
        };
        if report
            .epoch
            .map_or_else(|| !report.leaving && is_awaited(), |epoch| epoch != scheduler.config.epoch)
        {
            reply.send(Orders { resend: true, ..scheduler.empty_orders() });
            return Ok(());
        }
        let (node, stamp, leaving) = (report.node.clone(), report.stamp, report.leaving);
        let attempts: Vec<AttemptId> = report.ended.iter().map(|ended| ended.attempt).collect();
        scheduler.on_report(now, report)?;
        let mut farewell = None;
        if leaving {
            farewell = Some(reply);
        } else {
            self.park(now, &node, stamp, reply, scheduler.is_busy(&node) || !attempts.is_empty());
        }
        if leaving || !attempts.is_empty() {
            self.receipts.push_back(Receipt {
                batch: scheduler.expect_stored(leaving),
                node,
                attempts,
                farewell,
            });
        }
        Ok(())
    }

    /// In place of [`Scheduler::on_stored`].
    pub fn on_stored(&mut self, scheduler: &mut Scheduler, batch: Batch) {
        scheduler.on_stored(batch);
        self.throttle.on_stored(batch);
        while self.receipts.front().is_some_and(|first| first.batch <= batch)
            && let Some(Receipt { node, attempts, farewell, .. }) = self.receipts.pop_front()
        {
            if let Some(reply) = farewell {
                reply.send(Orders { acknowledged: attempts, ..scheduler.empty_orders() });
                continue;
            }
            self.links.entry(node.clone()).or_default().acknowledged.extend(attempts);
            // A busy node gets these with its next orders, which are never far off.
            if !scheduler.is_busy(&node) {
                self.wake(node);
            }
        }
    }

    /// Follows any number of events: runs the timers, dispatches and answers. Gives what is to be stored.
    pub fn finish_batch(&mut self, now: Time, scheduler: &mut Scheduler) -> Changes {
        scheduler.on_time(now);
        scheduler.dispatch_at_most(now, self.throttle.allowance());
        let mut changes = scheduler.take_changes();
        if let Some(batch) = changes.batch {
            self.throttle.on_started(batch, changes.starts);
            changes.is_urgent |= self.throttle.is_pressing();
        }
        std::mem::take(&mut changes.woken).into_iter().for_each(|node| self.wake(node));
        self.answer(now, scheduler);
        changes
    }

    /// The least time from the start of one batch to that of the next, unless a whole batch is waiting.
    pub fn pace(&self) -> Duration {
        let nodes = u32::try_from(self.due.len()).unwrap_or(u32::MAX).min(MOST_GATHERING_NODES);
        if nodes < FEWEST_GATHERING_NODES { Duration::ZERO } else { GATHER_PER_NODE * nodes }
    }

    /// When [`Self::finish_batch`] is due even if nothing happens.
    pub fn next_timer(&self, scheduler: &Scheduler) -> Option<Time> {
        let may_start = self.throttle.allowance() > 0 && scheduler.store_obstacle.is_none();
        let goes_on = (scheduler.is_held_back && may_start).then_some(scheduler.now);
        self.next_deadline().into_iter().chain(scheduler.next_timer()).chain(goes_on).min()
    }

    /// Keeps the exchange with the later report waiting, and has the other answered.
    fn park(&mut self, now: Time, node: &NodeName, stamp: Stamp, reply: R, is_busy: bool) {
        let link = self.links.entry(node.clone()).or_default();
        let overtaken = match link.parked.take() {
            Some(parked) if parked.1 > stamp && !parked.0.is_closed() => {
                link.parked = Some(parked);
                Some(reply)
            }
            earlier => {
                let deadline = now + if is_busy { BUSY_POLL.min(self.idle_poll) } else { self.idle_poll };
                earlier.as_ref().inspect(|(_, _, deadline)| _ = self.due.remove(&(*deadline, node.clone())));
                self.due.insert((deadline, node.clone()));
                link.parked = Some((reply, stamp, deadline));
                match earlier {
                    Some((earlier, Stamp { epoch, sequence }, _))
                        if (epoch, sequence.saturating_add(1)) == (stamp.epoch, stamp.sequence) =>
                    {
                        link.overtaken.replace(earlier)
                    }
                    earlier => earlier.map(|(reply, ..)| reply),
                }
            }
        };
        // The least stamp of all, so that these orders change nothing.
        overtaken.map(|reply| reply.send(Orders::default()));
        self.ready.push(node.clone());
    }

    fn wake(&mut self, node: NodeName) {
        self.links.entry(node.clone()).or_default().has_news = true;
        self.ready.push(node);
    }

    /// For a node that is gone for good.
    pub fn forget(&mut self, node: &NodeName) {
        self.links.remove(node);
    }

    pub fn request_log(&mut self, node: NodeName, request: LogRequest) {
        self.links.entry(node.clone()).or_default().logs.push(request);
        self.wake(node);
    }

    fn next_deadline(&self) -> Option<Time> {
        self.due.first().map(|(deadline, _)| *deadline)
    }

    /// Answers each waiting exchange that has news or has waited long enough.
    fn answer(&mut self, now: Time, scheduler: &mut Scheduler) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.due.pop_first().into_iter().for_each(|(_, node)| self.wake(node));
        }
        for node in self.ready.drain(..) {
            let Some(link) = self.links.get_mut(&node) else { continue };
            let overtaken = link.overtaken.take().filter(|reply| !reply.is_closed());
            if !link.has_news {
                overtaken.map(|reply| reply.send(Orders::default()));
                continue;
            }
            let parked = || {
                link.parked
                    .take()
                    .map(|(reply, _, deadline)| (reply, self.due.remove(&(deadline, node.clone()))).0)
            };
            let Some(reply) = overtaken.or_else(parked) else { continue };
            let (acknowledged, logs) =
                (std::mem::take(&mut link.acknowledged), std::mem::take(&mut link.logs));
            link.has_news = !reply.send(Orders { acknowledged, logs, ..scheduler.orders(now, &node) });
        }
    }
}
