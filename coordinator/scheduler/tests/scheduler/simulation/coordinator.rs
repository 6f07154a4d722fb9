//! The real scheduler and links in a loop like the coordinator's, over a disk that takes its time.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use highwater_common::api::NodeState;
use highwater_common::link::{Orders, Report};
use highwater_common::units::Time;
use highwater_scheduler::records::Record;
use highwater_scheduler::{Batch, Config, Links, Reply, Scheduler};

use super::audit::Audit;
use super::clock::{Clock, Event};
use super::machine::Exchange;

pub const LEASE: Duration = Duration::from_secs(9);

/// Mistakes that a coordinator could make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    TrustsTheDiskEarly,
    DoesNotAwaitNodes,
    OverlooksStaleCopies,
}

type Outbox = Rc<RefCell<Vec<(Exchange, Orders)>>>;

struct Answer(Exchange, Outbox);

impl Reply for Answer {
    fn is_closed(&self) -> bool {
        !self.0.is_open.get()
    }

    fn send(self, orders: Orders) -> bool {
        self.1.borrow_mut().push((self.0, orders));
        true
    }
}

pub struct Coordinator {
    pub scheduler: Scheduler,
    pub epoch: u32,
    links: Links<Answer>,
    outbox: Outbox,
    /// What the writer has not yet committed.
    unsynced: Vec<Record>,
    last_batch: Option<Batch>,
    next_timer: Option<Time>,
    bug: Option<Bug>,
}

impl Coordinator {
    pub fn start(now: Time, epoch: u32, bug: Option<Bug>, audit: &mut Audit) -> Self {
        audit.on_restart(epoch);
        let mut disk = audit.disk.clone();
        disk.nodes.values_mut().for_each(|node| node.up &= bug != Some(Bug::DoesNotAwaitNodes));
        let scheduler = disk.restore(Config { epoch, lease: LEASE, oversubscribe: false }, now);
        let (outbox, unsynced, last_batch, next_timer) = Default::default();
        Self { scheduler, epoch, links: Links::new(LEASE), outbox, unsynced, last_batch, next_timer, bug }
    }

    pub fn has_unsynced(&self) -> bool {
        !self.unsynced.is_empty()
    }

    pub fn on_report(&mut self, now: Time, exchange: Exchange, report: Report, audit: &mut Audit) {
        let (mut passed_on, sent) = (report.clone(), self.outbox.borrow().len());
        let is_down = || {
            self.scheduler
                .view()
                .nodes()
                .iter()
                .any(|it| it.name == report.node && it.state == NodeState::Down)
        };
        if self.bug == Some(Bug::OverlooksStaleCopies) && is_down() {
            passed_on.running.clear();
        }
        let answer = Answer(exchange, self.outbox.clone());
        // A replaced machine is refused until the lease of its predecessor has run out.
        let is_taken = self.links.on_report(now, &mut self.scheduler, passed_on, answer).is_ok();
        if is_taken && !self.outbox.borrow()[sent..].iter().any(|(_, orders)| orders.resend) {
            audit.on_report(report);
        }
    }

    pub fn commit(&mut self, clock: &mut Clock, audit: &mut Audit) {
        self.unsynced.drain(..).for_each(|record| audit.on_commit(record));
        if let Some(batch) = self.last_batch.take() {
            clock.soon(2, Event::Stored { epoch: self.epoch, batch });
        }
    }

    pub fn on_stored(&mut self, batch: Batch) {
        self.links.on_stored(&mut self.scheduler, batch);
    }

    /// Follows every event. Gives the orders to send.
    pub fn finish_batch(
        &mut self,
        slowest_commit_ms: u64,
        clock: &mut Clock,
        audit: &mut Audit,
    ) -> Vec<(Exchange, Orders)> {
        let changes = self.links.finish_batch(clock.now, &mut self.scheduler);
        audit.on_records(&changes.records);
        self.unsynced.extend(changes.records);
        if let Some(batch) = changes.batch {
            if self.last_batch.replace(batch).is_none() {
                clock.soon(slowest_commit_ms, Event::Commit);
            }
            if self.bug == Some(Bug::TrustsTheDiskEarly) {
                self.on_stored(batch);
            }
        }
        let due = self.links.next_timer(&self.scheduler);
        if let Some(due) = due.filter(|due| self.next_timer.is_none_or(|set| set <= clock.now || *due < set))
        {
            self.next_timer = Some(due);
            clock.at(due, Event::Coordinator);
        }
        let answers = self.outbox.take();
        answers.iter().for_each(|(exchange, orders)| audit.on_orders(exchange.machine, orders));
        answers
    }
}
