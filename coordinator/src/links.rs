//! The coordinator's end of each agent's long poll: when to answer, and what to add to the scheduler's orders.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use highwater_common::ids::{AttemptId, NodeName};
use highwater_common::link::{LONGEST_POLL, LogRequest, Orders, Stamp};
use highwater_common::units::Time;
use highwater_scheduler::Scheduler;
use tokio::sync::oneshot;

/// How often a node with attempts is made to report, which keeps the figures of their memory fresh.
const BUSY_POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Link {
    /// The exchange that waits for an answer, the stamp of its report, and when it must be answered.
    parked: Option<(oneshot::Sender<Orders>, Stamp, Time)>,
    has_news: bool,
    acknowledged: Vec<AttemptId>,
    logs: Vec<LogRequest>,
}

pub struct Links {
    links: HashMap<NodeName, Link>,
    due: BTreeSet<(Time, NodeName)>,
    /// Nodes that may have both news and an exchange to put it in.
    ready: Vec<NodeName>,
    idle_poll: Duration,
}

impl Links {
    pub fn new(lease: Duration) -> Self {
        Self {
            links: HashMap::new(),
            due: BTreeSet::new(),
            ready: Vec::new(),
            idle_poll: LONGEST_POLL.min(lease / 3),
        }
    }

    /// Keeps the exchange with the later report waiting, and answers the other with nothing.
    pub fn park(
        &mut self,
        now: Time,
        node: &NodeName,
        stamp: Stamp,
        reply: oneshot::Sender<Orders>,
        is_busy: bool,
    ) {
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
                earlier.map(|(reply, ..)| reply)
            }
        };
        // The least stamp of all, so that these orders change nothing.
        overtaken.map(|reply| reply.send(Orders::default()));
        self.ready.push(node.clone());
    }

    pub fn wake(&mut self, node: NodeName) {
        self.links.entry(node.clone()).or_default().has_news = true;
        self.ready.push(node);
    }

    /// A busy node gets these with its next orders, which are never far off.
    pub fn acknowledge(&mut self, node: NodeName, attempts: Vec<AttemptId>, is_busy: bool) {
        self.links.entry(node.clone()).or_default().acknowledged.extend(attempts);
        if !is_busy {
            self.wake(node);
        }
    }

    pub fn request_log(&mut self, node: NodeName, request: LogRequest) {
        self.links.entry(node.clone()).or_default().logs.push(request);
        self.wake(node);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.due.first().map(|(deadline, _)| *deadline)
    }

    /// Answers each waiting exchange that has news or has waited long enough.
    pub fn answer(&mut self, now: Time, scheduler: &mut Scheduler) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.due.pop_first().into_iter().for_each(|(_, node)| self.wake(node));
        }
        for node in self.ready.drain(..) {
            let Some(link) = self.links.get_mut(&node).filter(|link| link.has_news) else { continue };
            let Some((reply, _, deadline)) = link.parked.take() else { continue };
            let (acknowledged, logs) =
                (std::mem::take(&mut link.acknowledged), std::mem::take(&mut link.logs));
            link.has_news =
                reply.send(Orders { acknowledged, logs, ..scheduler.orders(now, &node) }).is_err();
            self.due.remove(&(deadline, node));
        }
    }
}
