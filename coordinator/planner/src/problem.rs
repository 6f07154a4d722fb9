//! The planner's input and its answer.

/// One number for each of a problem's dimensions, such as memory, cpus and gpus.
pub type Amount = Vec<i64>;

#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// The running tasks come first, and each task comes after its parents. This order is also the present plan.
    pub tasks: Vec<Task>,
    pub sites: Vec<Site>,
    /// Each entry lists the sites that some of the tasks may use.
    pub site_lists: Vec<Vec<usize>>,
    /// What all the tasks may take together, on whichever sites.
    pub bound: Option<Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The duration on a site of pace 1. For a running task, it is the time that is left on its own site.
    pub length: u64,
    /// The standard deviation of the task's whole length, as a share of that length.
    pub doubt: f64,
    pub amount: Amount,
    pub parents: Vec<usize>,
    /// The position of its list in `site_lists`. At least one site of that list must be large enough for it.
    pub site_list: usize,
    /// The site on which it runs. For a task that has not started, this is the site that it prefers in a tie.
    pub site: Option<usize>,
    /// For how long it has been running, if it is.
    pub age: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub capacity: Amount,
    /// How many times its length a task takes here.
    pub pace: f64,
    /// What other runs and bookings take of the site. Each entry has a start, an end and an amount.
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

    /// Lists the tasks by their starts, which keeps each after its parents.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.0.len()).collect();
        order.sort_unstable_by_key(|task| (self.0[*task].start, *task));
        order
    }
}

impl Problem {
    /// Returns each task's upward rank: the length of the longest path from its start to the end.
    pub fn ranks(&self) -> Vec<u64> {
        let lengths: Vec<u64> = self.tasks.iter().map(|task| task.length).collect();
        let (_, tails) = self.heads_and_tails(&lengths);
        tails.into_iter().zip(lengths).map(|(tail, own)| tail + own).collect()
    }

    pub(crate) fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.tasks.len()];
        for (index, task) in self.tasks.iter().enumerate() {
            for &parent in &task.parents {
                children[parent].push(index);
            }
        }
        children
    }

    /// Returns each task's head, which is the longest path before it, and its tail, which is the longest path after it.
    pub(crate) fn heads_and_tails(&self, lengths: &[u64]) -> (Vec<u64>, Vec<u64>) {
        let (mut heads, mut tails) = (vec![0; lengths.len()], vec![0; lengths.len()]);
        for (index, task) in self.tasks.iter().enumerate() {
            heads[index] =
                task.parents.iter().map(|parent| heads[*parent] + lengths[*parent]).max().unwrap_or(0);
        }
        for (index, task) in self.tasks.iter().enumerate().rev() {
            let through = tails[index] + lengths[index];
            for &parent in &task.parents {
                tails[parent] = tails[parent].max(through);
            }
        }
        (heads, tails)
    }
}

/// Multiplies a length, which stays above zero if it was.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub(crate) fn scaled(length: u64, factor: f64) -> u64 {
    ((length as f64 * factor).round() as u64).max(length.min(1))
}
