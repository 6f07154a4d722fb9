//! A pass builds a schedule from an order. It places the tasks one by one, each in the gap where it would end first, on
//! any site. This is the serial schedule generation scheme of project scheduling.

use std::cmp::Reverse;

use crate::problem::{Problem, Schedule, Slot, scaled};
use crate::profile::Profile;

/// Effort is counted in steps. Sorting and placing a task costs so many, besides those spent in the profiles.
const STEPS_PER_TASK: u64 = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forwards,
    /// The pass starts from the end, on idle sites, with time running the other way. This serves only to find an order.
    Backwards,
}

pub struct Passes<'a> {
    pub problem: &'a Problem,
    pub children: Vec<Vec<usize>>,
    pub lengths: Vec<u64>,
    /// The effort that has been spent so far.
    pub steps: u64,
    /// Each site's profile with nothing on it, with only its busy periods, and during the present pass.
    idle: Vec<Profile>,
    loaded: Vec<Profile>,
    sites: Vec<Profile>,
    bound: Option<Profile>,
}

impl<'a> Passes<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let idle: Vec<Profile> = problem.sites.iter().map(|site| Profile::new(&site.capacity)).collect();
        let mut loaded = idle.clone();
        for (profile, site) in loaded.iter_mut().zip(&problem.sites) {
            for (from, until, amount) in &site.busy {
                profile.take(*from, *until, amount, &mut 0);
            }
        }
        let lengths = problem.tasks.iter().map(|task| task.length).collect();
        Self {
            problem,
            children: problem.children(),
            lengths,
            steps: 0,
            sites: idle.clone(),
            idle,
            loaded,
            bound: None,
        }
    }

    /// Finds the earliest slot on a site that starts no sooner than `start`, and ends by `deadline`.
    fn try_site(&mut self, task: usize, site: usize, mut start: u64, deadline: u64) -> Option<Slot> {
        let (amount, length) =
            (&self.problem.tasks[task].amount, scaled(self.lengths[task], self.problem.sites[site].pace));
        let latest = deadline.checked_sub(length).filter(|latest| *latest >= start)?;
        if amount.iter().zip(&self.problem.sites[site].capacity).any(|(wanted, capacity)| wanted > capacity) {
            return None;
        }
        loop {
            start = self.sites[site].earliest(start, latest, length, amount, &mut self.steps)?;
            let within_bound = match &self.bound {
                Some(bound) => bound.earliest(start, latest, length, amount, &mut self.steps)?,
                None => start,
            };
            if within_bound == start {
                return Some(Slot { start, end: start + length, site });
            }
            start = within_bound;
        }
    }

    /// `order` has each task after those that it waits for. `preferred` gives the site that wins a tie.
    pub fn run(
        &mut self,
        order: &[usize],
        preferred: impl Fn(usize) -> Option<usize>,
        direction: Direction,
    ) -> Schedule {
        let (problem, is_forwards) = (self.problem, direction == Direction::Forwards);
        let blank = if is_forwards { &self.loaded } else { &self.idle };
        for (site, blank) in self.sites.iter_mut().zip(blank) {
            site.reset_to(blank);
        }
        self.bound = problem.bound.as_deref().map(Profile::new);
        let mut slots = vec![Slot::default(); problem.tasks.len()];
        let running =
            (0..problem.tasks.len()).take_while(|task| is_forwards && problem.tasks[*task].age.is_some());
        let others = order.iter().copied().filter(|task| !is_forwards || problem.tasks[*task].age.is_none());
        for index in running.chain(others) {
            let task = &problem.tasks[index];
            let before = if is_forwards { &task.parents } else { &self.children[index] };
            let ready = before.iter().map(|other| slots[*other].end).max().unwrap_or(0);
            let choices = if task.age.is_some() { &[] } else { &problem.site_lists[task.site_list][..] };
            self.steps += STEPS_PER_TASK + (before.len() + 2 * choices.len()) as u64;
            let first = if task.age.is_some() {
                task.site
            } else {
                preferred(index).filter(|site| choices.contains(site))
            };
            let mut best: Option<Slot> = None;
            if task.age.is_none() || !is_forwards {
                for site in
                    first.into_iter().chain(choices.iter().copied().filter(|site| Some(*site) != first))
                {
                    let Some(deadline) = best.map_or(Some(u64::MAX), |best| best.end.checked_sub(1)) else {
                        break;
                    };
                    best = self.try_site(index, site, ready, deadline).or(best);
                }
            }
            // A running task stays where it is, whether or not it fits there.
            let slot = best.unwrap_or(Slot {
                start: ready,
                end: ready + self.lengths[index],
                site: first.unwrap_or(0),
            });
            self.sites[slot.site].take(slot.start, slot.end, &task.amount, &mut self.steps);
            if let Some(bound) = &mut self.bound {
                bound.take(slot.start, slot.end, &task.amount, &mut self.steps);
            }
            slots[index] = slot;
        }
        Schedule(slots)
    }

    /// Places the tasks of a schedule again in the order of their starts, each preferring the site that it has.
    pub fn repeat(&mut self, schedule: &Schedule) -> Schedule {
        self.run(&schedule.order(), |task| Some(schedule.0[task].site), Direction::Forwards)
    }
}

/// Returns the schedule that the problem's own order and sites give. The scheduler follows a plan with this.
pub fn follow(problem: &Problem) -> Schedule {
    let order: Vec<usize> = (0..problem.tasks.len()).collect();
    Passes::new(problem).run(&order, |task| problem.tasks[task].site, Direction::Forwards)
}

/// Returns the schedule in which the tasks with the highest upward ranks go first.
pub fn by_rank(problem: &Problem) -> Schedule {
    let (ranks, mut order) = (problem.ranks(), Vec::from_iter(0..problem.tasks.len()));
    // The sort is stable, so a task of no length stays before its children.
    order.sort_by_key(|task| Reverse(ranks[*task]));
    Passes::new(problem).run(&order, |_| None, Direction::Forwards)
}
