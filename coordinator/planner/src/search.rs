//! Searches among the orders in which tasks can be placed.
//!
//! First, orders are drawn at random: by upward rank, plus a random weight times each task's share of a site, plus
//! noise. Each schedule is justified, which means that every task is moved as late as it can go, and then as early.
//! After that, the best schedules are perturbed at random, and kept if they get no longer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use crate::bound::lower_bound;
use crate::pass::{Direction, Passes, follow};
use crate::problem::{Problem, Schedule};

/// About how many steps a core does in a millisecond.
pub const STEPS_PER_MS: u64 = 300_000;
const SEED: u64 = 0x6869_6768;
/// One part in this many of the work goes to fresh orders.
const DRAWING_PART: u64 = 3;
/// How many of the best schedules are kept to be perturbed.
const KEPT: usize = 8;
const MOST_REPEATS: usize = 6;
/// A small problem has few orders worth trying.
const ROUNDS_PER_TASK: usize = 100;

struct Search<'a> {
    passes: Passes<'a>,
    random: Rng,
    /// For each task: the longest path that ends with it, the longest that starts with it, and its largest share of a
    /// site.
    heads: Vec<f64>,
    tails: Vec<f64>,
    shares: Vec<f64>,
    kept: Vec<Schedule>,
    best: Schedule,
}

/// Returns the shortest schedule that is found in about so many steps. It is never longer than the present plan's.
pub fn search(problem: &Problem, steps: u64) -> Schedule {
    let mut search = Search::new(problem);
    let bound = lower_bound(problem);
    let first_come: Vec<f64> =
        (0..problem.tasks.len()).map(|task| problem.tasks[task].length as f64 - search.heads[task]).collect();
    let mut starts = vec![first_come, search.tails.clone()];
    let rounds = ROUNDS_PER_TASK * problem.tasks.len();
    for round in 0..rounds {
        if search.best.end() <= bound || search.passes.steps >= steps {
            break;
        }
        let is_drawing =
            search.passes.steps < steps / DRAWING_PART && (round as u64) < rounds as u64 / DRAWING_PART;
        let (schedule, replaces) = match starts.pop() {
            Some(priorities) => (search.build(&priorities, |_| None, Direction::Forwards), None),
            None if is_drawing => (search.draw(), None),
            None => {
                let index =
                    search.random.usize(..search.kept.len()).min(search.random.usize(..search.kept.len()));
                (search.perturb(index), Some(index))
            }
        };
        search.keep(schedule, replaces);
    }
    search.best
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem) -> Self {
        let passes = Passes::new(problem);
        let (heads, tails) = problem.heads_and_tails(&passes.lengths);
        let through = |paths: Vec<u64>| {
            paths.iter().zip(&passes.lengths).map(|(path, own)| (path + own) as f64).collect()
        };
        let largest = |dimension: usize| {
            let on_a_site = problem.sites.iter().map(|site| site.capacity[dimension]).max().unwrap_or(1);
            problem.bound.as_ref().map_or(on_a_site, |bound| bound[dimension].min(on_a_site)).max(1) as f64
        };
        let largest: Vec<f64> =
            (0..problem.sites.first().map_or(0, |site| site.capacity.len())).map(largest).collect();
        let share = |amount: &[i64]| {
            amount.iter().zip(&largest).map(|(part, whole)| *part as f64 / whole).fold(0.0, f64::max)
        };
        let shares = problem.tasks.iter().map(|task| share(&task.amount)).collect();
        let (heads, tails, best) = (through(heads), through(tails), follow(problem));
        let mut search = Self {
            passes,
            random: Rng::with_seed(SEED),
            heads,
            tails,
            shares,
            kept: vec![best.clone()],
            best,
        };
        search.best = search.settle(search.best.clone());
        search
    }

    /// Orders the tasks by falling priority, but each after those that it waits for in this direction.
    fn order(&self, priorities: &[f64], direction: Direction) -> Vec<usize> {
        let links =
            |task: usize| match (&self.passes.problem.tasks[task].parents, &self.passes.children[task]) {
                (parents, children) if direction == Direction::Forwards => (parents, children),
                (parents, children) => (children, parents),
            };
        #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
        let entry = |task: usize| ((priorities[task] * 64.0) as i64, Reverse(task));
        let mut waits: Vec<usize> = (0..priorities.len()).map(|task| links(task).0.len()).collect();
        let mut ready: BinaryHeap<_> = (0..waits.len()).filter(|task| waits[*task] == 0).map(entry).collect();
        let mut order = Vec::with_capacity(waits.len());
        while let Some((_, Reverse(task))) = ready.pop() {
            order.push(task);
            for &next in links(task).1 {
                waits[next] -= 1;
                if waits[next] == 0 {
                    ready.push(entry(next));
                }
            }
        }
        order
    }

    /// Places the tasks of a schedule again in the opposite direction, starting with the one that ends last.
    fn reverse(&mut self, schedule: &Schedule, direction: Direction) -> Schedule {
        let mut order: Vec<usize> = (0..schedule.0.len()).collect();
        let by_edges = |task: usize| if direction == Direction::Forwards { task } else { usize::MAX - task };
        order.sort_unstable_by_key(|task| (Reverse(schedule.0[*task].end), by_edges(*task)));
        self.passes.run(&order, |task| Some(schedule.0[task].site), direction)
    }

    fn build(
        &mut self,
        priorities: &[f64],
        preferred: impl Fn(usize) -> Option<usize>,
        direction: Direction,
    ) -> Schedule {
        let first = self.passes.run(&self.order(priorities, direction), preferred, direction);
        let mut best =
            if direction == Direction::Forwards { first } else { self.reverse(&first, Direction::Forwards) };
        loop {
            let backwards = self.reverse(&best, Direction::Backwards);
            match self.reverse(&backwards, Direction::Forwards) {
                justified if justified.end() < best.end() => best = justified,
                justified if justified.end() == best.end() => return justified,
                _ => return best,
            }
        }
    }

    /// Draws a number that is evenly spread on a log scale.
    fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.random.f64())
    }

    fn draw(&mut self) -> Schedule {
        let direction = if self.random.bool() { Direction::Forwards } else { Direction::Backwards };
        let span = self.best.end() as f64;
        let weight = if self.random.u8(..4) == 0 { 0.0 } else { span * self.between(0.01, 4.0) };
        let noise = span * self.between(0.002, 0.3);
        let ranks = if direction == Direction::Forwards { &self.tails } else { &self.heads };
        let priority = |(rank, share): (&f64, &f64)| rank + weight * share + noise * self.random.f64();
        let priorities: Vec<f64> = ranks.iter().zip(&self.shares).map(priority).collect();
        self.build(&priorities, |_| None, direction)
    }

    /// Moves some of a kept schedule's tasks in time, and has them prefer other sites.
    fn perturb(&mut self, index: usize) -> Schedule {
        let mut slots = self.kept[index].0.clone();
        let direction = if self.random.bool() { Direction::Forwards } else { Direction::Backwards };
        let chance = self.between(1.0 / slots.len() as f64, 1.0);
        let distance = self.best.end() as f64 * self.between(0.01, 1.0 / (1.0 + 4.0 * chance));
        let mut priorities = Vec::with_capacity(slots.len());
        for slot in &mut slots {
            let mut priority =
                if direction == Direction::Forwards { -(slot.start as f64) } else { slot.end as f64 };
            if self.random.f64() < chance {
                priority += distance * (2.0 * self.random.f64() - 1.0);
                slot.site = self.random.usize(..self.passes.problem.sites.len());
            }
            priorities.push(priority);
        }
        self.build(&priorities, |task| Some(slots[task].site), direction)
    }

    /// Places the tasks again in the order of their starts until nothing changes. Only such a schedule comes true when
    /// it is followed.
    fn settle(&mut self, mut schedule: Schedule) -> Schedule {
        for _ in 0..MOST_REPEATS {
            let again = self.passes.repeat(&schedule);
            if again == schedule {
                break;
            }
            schedule = again;
        }
        schedule
    }

    /// A perturbed schedule replaces its original if it is no longer, which lets the search wander along a plateau.
    fn keep(&mut self, schedule: Schedule, replaces: Option<usize>) {
        if schedule.end() < self.best.end() {
            let settled = self.settle(schedule.clone());
            if settled.end() < self.best.end() {
                self.best = settled;
            }
        }
        match replaces {
            Some(index) if schedule.end() <= self.kept[index].end() => self.kept[index] = schedule,
            None if !self.kept.contains(&schedule) => self.kept.push(schedule),
            _ => return,
        }
        self.kept.sort_by_cached_key(Schedule::end);
        self.kept.truncate(KEPT);
    }
}
