//! Finds the time and the nodes for a new booking, or else the nearest windows that are free.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::api::{BookedPart, Booking, Window};
use highwater_common::units::{Bytes, Cpus, Time};

use super::{Cluster, Node};
use crate::amount::Amount;

/// How many starts are tried on each side of the one that was asked for.
const MOST_TRIES: usize = 256;

#[derive(Clone, Debug)]
pub enum Wanted {
    /// On one node if one has that much, and otherwise in parts that each have the same memory per cpu.
    Anywhere(Bytes, Cpus),
    Exactly(Vec<BookedPart>),
}

/// Why a booking cannot be made.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    /// The nearest free windows of the same length, before and after the one that was asked for.
    pub alternatives: Vec<Window>,
    /// What is free throughout the window, on all nodes together.
    pub free: (Bytes, Cpus),
    /// The bookings that overlap the window.
    pub others: Vec<Booking>,
}

fn overlap(one: Window, other: Window) -> bool {
    one.start < other.end && other.start < one.end
}

/// Divides an amount among nodes, given what is free on each.
fn spread(memory: Bytes, cpus: Cpus, mut free: Vec<(&Node, Amount)>) -> Option<Vec<BookedPart>> {
    let part =
        |node: &Node, memory, cpus| Amount { memory, cpus, ..Amount::default() }.booked_on(node.name());
    let large_enough = free.iter().filter(|(_, free)| memory <= free.memory && cpus <= free.cpus);
    if let Some((node, _)) = large_enough.min_by_key(|(_, free)| free.memory) {
        return Some(vec![part(node, memory, cpus)]);
    }
    let bytes_per_cpu = u128::from(memory.0) * 1000 / u128::from(cpus.millis());
    let whole_cpus = |free: &Amount| {
        let by_memory = u64::try_from(u128::from(free.memory.0) / bytes_per_cpu.max(1)).unwrap_or(0);
        by_memory.min(free.cpus.millis() / 1000)
    };
    free.sort_by_key(|(_, free)| Reverse(whole_cpus(free)));
    let (mut parts, mut memory_left, mut cpus_left) = (Vec::new(), memory, cpus);
    for (node, free) in free.iter().take_while(|(_, free)| whole_cpus(free) > 0) {
        let cpus = Cpus::from_millis(whole_cpus(free) * 1000);
        if cpus >= cpus_left {
            parts.push(part(node, memory_left.min(free.memory), cpus_left));
            return Some(parts);
        }
        let memory = Bytes(u64::try_from(bytes_per_cpu * u128::from(cpus.millis()) / 1000).ok()?);
        parts.push(part(node, memory.min(free.memory), cpus));
        memory_left -= memory;
        cpus_left = cpus_left - cpus;
    }
    None
}

impl Cluster {
    /// Finds the first free window of this length that starts within `starts`. A start in the past means now.
    pub fn find_window(
        &self,
        now: Time,
        wanted: &Wanted,
        starts: Window,
        length: Duration,
    ) -> Result<(Window, Vec<BookedPart>), Conflict> {
        let earliest = starts.start.max(now);
        let latest = starts.end.max(earliest);
        let promising = self.promising_starts(now, length);
        let try_start = |start: &Time| {
            let window = Window { start: *start, end: *start + length };
            Some((window, self.parts_in(now, window, wanted)?))
        };
        let later = [&earliest].into_iter().chain(promising.range(earliest..));
        let found = match later.take(MOST_TRIES).find_map(try_start) {
            Some((window, parts)) if window.start <= latest => return Ok((window, parts)),
            too_late => too_late,
        };
        let too_early = promising.range(..earliest).rev().take(MOST_TRIES).find_map(try_start);
        let asked = Window { start: earliest, end: latest + length };
        let mut free = Amount::default();
        for (_, on_node) in self.free_throughout(now, asked) {
            free.add(&on_node);
        }
        Err(Conflict {
            alternatives: too_early.into_iter().chain(found).map(|(window, _)| window).collect(),
            free: (free.memory, free.cpus),
            others: self.bookings().into_iter().filter(|other| overlap(other.window, asked)).collect(),
        })
    }

    fn free_throughout(&self, now: Time, window: Window) -> Vec<(&Node, Amount)> {
        self.usable().map(|(_, node)| (node, node.timeline.free_throughout(now, window))).collect()
    }

    fn parts_in(&self, now: Time, window: Window, wanted: &Wanted) -> Option<Vec<BookedPart>> {
        let free = self.free_throughout(now, window);
        match wanted {
            Wanted::Anywhere(memory, cpus) => spread(*memory, *cpus, free),
            Wanted::Exactly(parts) => {
                let fits = |part: &BookedPart| {
                    let on_node = free.iter().find(|(node, _)| *node.name() == part.node);
                    on_node.is_some_and(|(_, free)| Amount::from(part).fits_in(free))
                };
                parts.iter().all(fits).then(|| parts.clone())
            }
        }
    }

    /// A free window can be moved until it starts now, starts as a claim or a booking ends, or ends as a booking
    /// starts. So these are the only starts worth trying.
    fn promising_starts(&self, now: Time, length: Duration) -> BTreeSet<Time> {
        let after_claims = self.usable().flat_map(|(_, node)| node.timeline.claim_ends(now));
        let around_bookings = (self.calendar.bookings.values())
            .flat_map(|booking| [booking.window.end, booking.window.start - length]);
        let is_possible = |start: &Time| *start >= now && *start + length < Time::EPOCH + Duration::MAX;
        after_claims.chain(around_bookings).chain([now]).filter(is_possible).collect()
    }
}
