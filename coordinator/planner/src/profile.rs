//! A profile is a step function: what is free of a capacity at each time.

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Where each step starts. The first is at 0, and the last has no end.
    times: Vec<u64>,
    /// Each step has one number for each dimension. A number is below zero if more is running than there is room for.
    free: Vec<i64>,
}

impl Profile {
    pub fn new(capacity: &[i64]) -> Self {
        Self { times: vec![0], free: capacity.into() }
    }

    pub fn reset_to(&mut self, other: &Self) {
        self.times.clone_from(&other.times);
        self.free.clone_from(&other.free);
    }

    fn step_at(&self, time: u64) -> usize {
        self.times.partition_point(|start| *start <= time) - 1
    }

    /// Finds the first time from `from` to `latest` at which `amount` is free for `length`. `steps` counts the effort.
    pub fn earliest(
        &self,
        from: u64,
        latest: u64,
        length: u64,
        amount: &[i64],
        steps: &mut u64,
    ) -> Option<u64> {
        let (first, mut start) = (self.step_at(from), from);
        for (step, free) in (first..).zip(self.free[first * amount.len()..].chunks_exact(amount.len())) {
            *steps += 1;
            if self.times[step] >= start + length {
                break;
            }
            if amount.iter().zip(free).any(|(wanted, free)| *wanted > 0 && wanted > free) {
                start = *self.times.get(step + 1).filter(|next| **next <= latest)?;
            }
        }
        Some(start).filter(|start| *start <= latest)
    }

    /// Returns the step that starts at this time, and adds that step if there is none.
    fn split(&mut self, time: u64, width: usize) -> usize {
        let step = self.step_at(time);
        if self.times[step] == time {
            return step;
        }
        self.times.insert(step + 1, time);
        let (from, until) = (step * width, self.free.len());
        self.free.resize(until + width, 0);
        self.free.copy_within(from..until, from + width);
        step + 1
    }

    pub fn take(&mut self, from: u64, until: u64, amount: &[i64], steps: &mut u64) {
        if from < until {
            let (first, end) = (self.split(from, amount.len()), self.split(until, amount.len()));
            for free in self.free[first * amount.len()..end * amount.len()].chunks_exact_mut(amount.len()) {
                for (free, taken) in free.iter_mut().zip(amount) {
                    *free -= taken;
                }
            }
            *steps += ((end - first) / 2 + (self.times.len() - first) / 8) as u64;
        }
    }
}
