//! Schedules as numbers: tasks with lengths and amounts, on sites with capacities. Pure and seeded, so the
//! same problem always gives the same schedule. Times are milliseconds from now.

mod bound;
mod pass;
mod profile;
mod search;
mod spread;
#[cfg(test)]
mod tests;

pub use bound::lower_bound;
pub use pass::follow;
pub use search::{STEPS_PER_MS, search};
pub use spread::possible_ends;

/// One number for each of a problem's dimensions, such as memory, cpus and gpus.
pub type Amount = Vec<i64>;

#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// The running ones first, and each after its parents. This order is also the plan so far.
    pub tasks: Vec<Task>,
    pub sites: Vec<Site>,
    /// Lists of sites.
    pub reaches: Vec<Vec<usize>>,
    /// What all the tasks may take together, on whichever sites.
    pub bound: Option<Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    /// On a site of pace 1. For a running task, what is left of it where it is.
    pub length: u64,
    /// The standard deviation of its whole length, as a share of that.
    pub doubt: f64,
    pub amount: Amount,
    pub parents: Vec<usize>,
    /// Which of the reaches it may use. A site in it must be large enough.
    pub reach: usize,
    /// Where it runs, or else where it goes if no other site ends it sooner.
    pub site: Option<usize>,
    /// For how long it has been running, if it is.
    pub age: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub capacity: Amount,
    /// How many times its length a task takes here.
    pub pace: f64,
    /// What others take of it: from, until, and how much.
    pub busy: Vec<(u64, u64, Amount)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub start: u64,
    pub end: u64,
    pub site: usize,
}

/// A slot for each task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule(pub Vec<Slot>);

impl Schedule {
    pub fn end(&self) -> u64 {
        self.0.iter().map(|slot| slot.end).max().unwrap_or(0)
    }

    /// The tasks by their starts, which keeps each after its parents.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.0.len()).collect();
        order.sort_unstable_by_key(|task| (self.0[*task].start, *task));
        order
    }
}

impl Problem {
    fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.tasks.len()];
        for (index, task) in self.tasks.iter().enumerate() {
            task.parents.iter().for_each(|parent| children[*parent].push(index));
        }
        children
    }

    /// For each task, the longest path of `lengths` before it, and the longest after it.
    fn heads_and_tails(&self, lengths: &[u64]) -> (Vec<u64>, Vec<u64>) {
        let (mut heads, mut tails) = (vec![0; lengths.len()], vec![0; lengths.len()]);
        for (index, task) in self.tasks.iter().enumerate() {
            heads[index] =
                task.parents.iter().map(|parent| heads[*parent] + lengths[*parent]).max().unwrap_or(0);
        }
        for (index, task) in self.tasks.iter().enumerate().rev() {
            let through = tails[index] + lengths[index];
            task.parents.iter().for_each(|parent| tails[*parent] = through.max(tails[*parent]));
        }
        (heads, tails)
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn scaled(length: u64, factor: f64) -> u64 {
    ((length as f64 * factor).round() as u64).max(length.min(1))
}
