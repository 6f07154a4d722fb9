//! Finds a place in time and on nodes for a new booking, or the nearest ones that are free.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::api::{BookedPart, Booking, Window};
use highwater_common::units::{Bytes, Cpus, Time};

use crate::Scheduler;
use crate::amount::Amount;
use crate::node::{Claim, Node};
use crate::records::Record;

/// How many starts are tried on each side of the one that was asked for.
const MOST_TRIES: usize = 256;
/// An overdue attempt's expected end recedes, so an offer must leave time to be taken up.
const OVERDUE_MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Wanted {
    /// On one node if one has it, and else in parts that each have the same memory for a cpu.
    Anywhere(Bytes, Cpus),
    Exactly(Vec<BookedPart>),
}

/// Why a booking cannot be had.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    /// The nearest windows of the same length, before and after, in which it could.
    pub alternatives: Vec<Window>,
    /// What is free throughout the window, on all nodes together.
    pub free: (Bytes, Cpus),
    /// The bookings that overlap it.
    pub others: Vec<Booking>,
}

fn overlap(a: Window, b: Window) -> bool {
    a.start < b.end && b.start < a.end
}

/// What is spoken for rises only where a booking starts.
fn free_throughout(now: Time, node: &Node, window: Window) -> Amount {
    let mut free = node.unspoken(now, window.start);
    let later = node
        .bookings
        .iter()
        .map(|it| it.window.start)
        .filter(|start| (window.start..window.end).contains(start));
    later.for_each(|start| free.clamp_to(&node.unspoken(now, start)));
    free
}

fn spread(memory: Bytes, cpus: Cpus, mut free: Vec<(&Node, Amount)>) -> Option<Vec<BookedPart>> {
    let part = |node: &Node, memory_bytes, cpus| BookedPart {
        node: node.name().clone(),
        memory_bytes,
        cpus,
        resources: Default::default(),
    };
    let whole = free.iter().filter(|(_, free)| memory <= free.memory && cpus <= free.cpus);
    if let Some((node, _)) = whole.min_by_key(|(_, free)| free.memory) {
        return Some(vec![part(node, memory, cpus)]);
    }
    let per_cpu = u128::from(memory.0) * 1000 / u128::from(cpus.millis());
    let whole_cpus = |free: &Amount| {
        u64::try_from(u128::from(free.memory.0) / per_cpu.max(1)).unwrap_or(0).min(free.cpus.millis() / 1000)
    };
    free.sort_by_key(|(_, free)| Reverse(whole_cpus(free)));
    let (mut parts, mut left) = (Vec::new(), (memory, cpus));
    for (node, free) in free.iter().take_while(|(_, free)| whole_cpus(free) > 0) {
        let cpus = Cpus::from_millis(whole_cpus(free) * 1000).min(left.1);
        let memory = if cpus == left.1 {
            left.0
        } else {
            Bytes(u64::try_from(per_cpu * u128::from(cpus.millis()) / 1000).ok()?)
        };
        parts.push(part(node, memory.min(free.memory), cpus));
        left = (left.0 - memory, left.1 - cpus);
        if left.1 == Cpus::ZERO {
            return Some(parts);
        }
    }
    None
}

impl Scheduler {
    fn free_nodes(&self, now: Time, window: Window) -> Vec<(&Node, Amount)> {
        self.cluster.usable().map(|(_, node)| (node, free_throughout(now, node, window))).collect()
    }

    fn parts_in(&self, now: Time, window: Window, wanted: &Wanted) -> Option<Vec<BookedPart>> {
        let free = self.free_nodes(now, window);
        match wanted {
            Wanted::Anywhere(memory, cpus) => spread(*memory, *cpus, free),
            Wanted::Exactly(parts) => {
                let fits = |part: &BookedPart| {
                    free.iter()
                        .any(|(node, free)| *node.name() == part.node && Amount::from(part).fits_in(free))
                };
                parts.iter().all(fits).then(|| parts.clone())
            }
        }
    }

    /// The starts at which a window can first be free: now, and wherever something ends or it just ends before one.
    fn edges(&self, now: Time, length: Duration) -> BTreeSet<Time> {
        let claims = self.cluster.usable().flat_map(|(_, node)| node.claims.values());
        let seen_from =
            |claim: &Claim| if claim.since + claim.expected > now { now } else { now + OVERDUE_MARGIN };
        let ends = claims.map(|claim| claim.firm_until.unwrap_or(claim.expected_end(seen_from(claim))));
        let around = self.bookings.values().flat_map(|it| [it.window.end, it.window.start - length]);
        ends.chain(around)
            .chain([now])
            .filter(|start| *start >= now && *start + length < Time::EPOCH + Duration::MAX)
            .collect()
    }

    /// Books the first window of `length` that starts from `starts.start` to `starts.end`. A start that is past means now.
    pub fn book(
        &mut self,
        now: Time,
        (id, owner): (String, String),
        wanted: &Wanted,
        starts: Window,
        length: Duration,
    ) -> Result<Booking, Conflict> {
        let (first, edges) = (starts.start.max(now), self.edges(now, length));
        let free_from = |start: &Time| {
            let window = Window { start: *start, end: *start + length };
            Some((window, self.parts_in(now, window, wanted)?))
        };
        match [&first].into_iter().chain(edges.range(first..)).take(MOST_TRIES).find_map(free_from) {
            Some((window, parts)) if window.start <= starts.end.max(first) => {
                let booking = Booking { id, owner, window, parts };
                self.changes.records.push(Record::Booking(Box::new(booking.clone())));
                self.restore_booking(booking.clone());
                Ok(booking)
            }
            later => {
                let earlier = edges.range(..first).rev().take(MOST_TRIES).find_map(free_from);
                let asked = Window { start: first, end: starts.end.max(first) + length };
                let free = self.free_nodes(now, asked).into_iter().map(|(_, free)| (free.memory, free.cpus));
                Err(Conflict {
                    alternatives: earlier.into_iter().chain(later).map(|(window, _)| window).collect(),
                    free: free.fold((Bytes::ZERO, Cpus::ZERO), |sum, free| (sum.0 + free.0, sum.1 + free.1)),
                    others: self
                        .bookings()
                        .into_iter()
                        .filter(|other| overlap(other.window, asked))
                        .collect(),
                })
            }
        }
    }
}
