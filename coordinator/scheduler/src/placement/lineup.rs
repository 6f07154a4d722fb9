//! Works out when a task would get room on a node, if the tasks that have chosen that node go there in order.

use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;

use crate::amount::Amount;
use crate::cluster::Node;

/// A task of unknown duration counts as at least this long.
const SHORTEST_GUESS: Duration = Duration::from_millis(100);

pub(super) struct Lineup {
    /// When the last task in the line gets its room.
    time: Time,
    capacity: Amount,
    /// What is taken at that time.
    taken: Amount,
    /// When each part of that should come free, with the earliest last.
    ends: Vec<(Time, Amount)>,
    /// How long a task of unknown duration counts as: as long as such tasks have run here so far.
    guess: Duration,
    /// How many tasks in the line have to wait for their room.
    pub waiting: usize,
}

impl Lineup {
    /// The line starts with the tasks that the node is fetching for, except those that `is_lined_up_later`.
    pub fn of(now: Time, node: &Node, is_lined_up_later: impl Fn(RunId, TaskId) -> bool) -> Self {
        let (mut ends, mut guess) = (Vec::new(), SHORTEST_GUESS);
        for claim in node.timeline.claims().values() {
            let age = (now - claim.since).max(SHORTEST_GUESS);
            if claim.doubt.is_some() {
                ends.push((claim.expected_end(now), claim.amount.clone()));
            } else {
                guess = guess.max(age);
                ends.push((now + age, claim.amount.clone()));
            }
        }
        ends.sort_by_key(|(end, _)| std::cmp::Reverse(*end));
        let (capacity, taken) = (node.capacity().clone(), node.timeline.taken().clone());
        let mut lineup = Self { time: now, capacity, taken, ends, guess, waiting: 0 };
        for fetch in node.fetches().values().filter(|fetch| !is_lined_up_later(fetch.run, fetch.task)) {
            lineup.add(now, &fetch.amount, lineup.length(node, fetch.duration));
        }
        lineup
    }

    pub fn length(&self, node: &Node, duration: Option<Duration>) -> Duration {
        duration.map_or(self.guess, |duration| node.paced(duration))
    }

    /// Returns when a task at the end of the line would have room.
    pub fn opening_for(&self, amount: &Amount) -> Time {
        self.make_room(amount).0
    }

    pub fn add(&mut self, now: Time, amount: &Amount, length: Duration) {
        let (time, taken, ended) = self.make_room(amount);
        self.waiting += usize::from(time > now);
        (self.time, self.taken) = (time, taken);
        self.taken.add(amount);
        self.ends.truncate(self.ends.len() - ended);
        let position = self.ends.partition_point(|(end, _)| *end > time + length);
        self.ends.insert(position, (time + length, amount.clone()));
    }

    /// Returns when `amount` fits, what is still taken then, and how many tasks have ended by then.
    fn make_room(&self, amount: &Amount) -> (Time, Amount, usize) {
        let (mut time, mut taken, mut ended) = (self.time, self.taken.clone(), 0);
        for (end, released) in self.ends.iter().rev() {
            let mut free = self.capacity.clone();
            free.subtract(&taken);
            if amount.fits_in(&free) {
                break;
            }
            time = time.max(*end);
            taken.subtract(released);
            ended += 1;
        }
        (time, taken, ended)
    }
}
