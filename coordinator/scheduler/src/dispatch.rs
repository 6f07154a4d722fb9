//! Placement: which ready task starts next.
//!
//! Runs take turns, a start each. Within a run, tasks go by its plan or else by upward rank. A task that does
//! not fit has room held for it on the node where it should fit soonest, and others start there only if they
//! do not delay it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use highwater_common::ids::RunId;
use highwater_common::units::{Cpus, Time};

use crate::Scheduler;
use crate::cluster::NodeIndex;
use crate::forecast::Forecast;
use crate::run::Run;
use crate::sharing::priority_handicap;

/// How far down each lane backfill looks, so that the work per event does not grow with the queue.
const LOOKAHEAD: usize = 128;
/// How far down each lane tasks are sized afresh after every result of their kind. Those further down are
/// sized afresh only once there is room for their last size.
const KEPT_FRESH: usize = 16;

impl Scheduler {
    /// Starts what can start, after any number of events.
    pub fn dispatch(&mut self, now: Time) {
        self.dispatch_at_most(now, usize::MAX);
    }

    /// Stops once the batch has `most` starts. The next dispatch goes on from there.
    pub(crate) fn dispatch_at_most(&mut self, now: Time, most: usize) {
        self.now = now;
        self.clear_booked_room(now);
        let touched: Vec<RunId> = self.touched.iter().copied().collect();
        touched.iter().for_each(|run| self.settle(*run));
        // After a restart, a task that looks ready may be running on a node that has not been heard yet.
        let has_news = !touched.is_empty() || !self.cluster.freed.is_empty() || self.is_held_back;
        if !self.cluster.awaits_nodes() && has_news {
            self.take_turns(now, most);
        }
        for run in std::mem::take(&mut self.touched) {
            self.publish(now, run);
        }
        // A run that has ended may have let its namesake go.
        if !self.touched.is_empty() {
            self.dispatch_at_most(now, most);
        }
    }

    fn take_turns(&mut self, now: Time, most: usize) {
        let (mut blocked, mut freed) = (Vec::new(), BTreeSet::new());
        loop {
            self.is_held_back = self.changes.starts >= most || self.store_obstacle.is_some();
            if self.is_held_back {
                self.cluster.freed.append(&mut freed);
                break;
            }
            // A hold that is given up frees its node too, and the runs that it blocked are first in line.
            while let Some(node) = self.cluster.freed.pop_first() {
                blocked.drain(..).for_each(|run| self.queue_up(run));
                self.wake_lanes(node);
                freed.insert(node);
            }
            if !self.cluster.is_full()
                && let Some(id) = self.shares.next()
            {
                if self.start_planned(now, id).unwrap_or_else(|| self.start_one(now, id)) {
                    self.end_turn(id)
                } else {
                    blocked.push(id)
                }
            } else if let Some(node) = freed.pop_first() {
                self.start_held_task(now, node);
            } else {
                break;
            }
        }
        blocked.into_iter().for_each(|run| self.queue_up(run));
    }

    /// Gives a run its place in the turns, if it has anything to place.
    pub(crate) fn queue_up(&mut self, id: RunId) {
        let waiting = self.runs.get(&id).filter(|run| run.may_start && !run.awake.is_empty());
        waiting.into_iter().for_each(|run| self.shares.queue(&run.record, run.turn));
    }

    /// Sends a run to the back.
    pub(crate) fn end_turn(&mut self, id: RunId) {
        let turn = self.next_number();
        let Some(run) = self.runs.get_mut(&id) else { return };
        let since = self.now.max(run.record.queued_at) + priority_handicap(&run.record);
        self.shares.unqueue(&run.record, std::mem::replace(&mut run.turn, (since, turn)));
        self.queue_up(id);
    }

    /// Starts the run's first task that can go, and holds room for those before it.
    fn start_one(&mut self, now: Time, id: RunId) -> bool {
        let run = &self.runs[&id];
        if run.pool.free().cpus == Cpus::ZERO {
            return false;
        }
        let head = |lane: &usize| Some(Reverse((*run.lanes[*lane].ready.first()?, *lane, 1)));
        let mut heads: BinaryHeap<_> = run.awake.iter().filter_map(head).collect();
        // The run's own bounds are held for its first task that they block, as a node's room is.
        let mut bound_hold: Option<Forecast> = None;
        while let Some(Reverse((priority, lane, depth))) = heads.pop() {
            let is_hopeless = |run: &Run| {
                let last =
                    run.last_need(priority.task).filter(|_| depth > KEPT_FRESH && run.stages.is_none());
                last.is_some_and(|need| {
                    self.cluster.with_free(&need.amount).all(|mut nodes| nodes.next().is_none())
                        || !need.amount.without_resources().fits_in(run.pool.free())
                })
            };
            let mut next_depth = depth + 1;
            if is_hopeless(&self.runs[&id]) {
                // It is too far down to have room held.
            } else if let Some(candidate) = self.candidate(id, priority.task) {
                let (run, amount) = (&self.runs[&id], candidate.need.amount.without_resources());
                let passes = |hold: &Forecast| hold.passage(now, &amount, candidate.need.duration).is_some();
                if !amount.fits_in(run.pool.free()) {
                    bound_hold.get_or_insert_with(|| {
                        Forecast::new(now, &amount, run.pool.free(), run.claims(&self.cluster))
                    });
                    self.drop_hold(id, priority.task);
                } else if bound_hold.as_ref().is_none_or(passes) {
                    if let Some((node, passage)) = candidate.find_room(now, &self.cluster, run) {
                        self.start(now, node, candidate, passage);
                        return true;
                    }
                    self.hold_room(now, &candidate);
                }
            } else {
                // What has been set aside hides nothing behind it.
                next_depth = depth;
            }
            match self.runs[&id].lanes[lane].after(priority).filter(|_| next_depth <= LOOKAHEAD) {
                Some(next) => heads.push(Reverse((next, lane, next_depth))),
                None if bound_hold.is_none() => self.put_to_sleep(id, lane),
                None => {}
            }
        }
        false
    }

    /// A blocked lane that names its nodes is not looked at again until it or one of them changes.
    fn put_to_sleep(&mut self, id: RunId, lane: usize) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.lanes[lane].constraint.lists_nodes() {
            run.awake.remove(&lane);
            for node in &run.lanes[lane].reach.nodes {
                self.sleepers.entry(*node).or_default().insert((id, lane));
            }
        }
    }

    fn wake_lanes(&mut self, node: NodeIndex) {
        for (id, lane) in self.sleepers.remove(&node).unwrap_or_default() {
            // The lane may be one from before a `retry`, after which the run can have fewer.
            if let Some(run) = self.runs.get_mut(&id).filter(|run| lane < run.lanes.len()) {
                run.wake(lane);
            }
            self.queue_up(id);
        }
    }
}
