//! Pareto fronts, and how much of one a search has found.

/// The time and the memory that a setting takes. Only ratios matter, so any units will do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub time: f64,
    pub memory: f64,
}

impl Cost {
    /// Costs are raised to at least this, because a run can be too short or small to measure and zero has no
    /// logarithm.
    const LEAST: f64 = 1e-3;

    pub(crate) fn logarithms(self) -> Self {
        Self { time: self.time.max(Self::LEAST).ln(), memory: self.memory.max(Self::LEAST).ln() }
    }

    /// Returns the log of the factor by which this cost beats `other` in both time and memory.
    pub(crate) fn lead_over(self, other: Self) -> f64 {
        let (ahead, behind) = (self.logarithms(), other.logarithms());
        (behind.time - ahead.time).min(behind.memory - ahead.memory)
    }

    /// Returns the longest time and the most memory among `costs`, each multiplied by `factor`.
    pub(crate) fn beyond(costs: impl IntoIterator<Item = Self>, factor: f64) -> Self {
        let least = Self { time: Self::LEAST, memory: Self::LEAST };
        let worst = costs.into_iter().fold(least, |worst, cost| Self {
            time: worst.time.max(cost.time),
            memory: worst.memory.max(cost.memory),
        });
        Self { time: worst.time * factor, memory: worst.memory * factor }
    }
}

/// Returns the Pareto front: the items that no other beats in both time and memory, fastest first. Of items with the
/// same cost, the first is kept.
pub fn front<T>(items: impl IntoIterator<Item = (T, Cost)>) -> Vec<(T, Cost)> {
    let mut items: Vec<(T, Cost)> = items.into_iter().collect();
    items.sort_by(|(_, a), (_, b)| a.time.total_cmp(&b.time).then(a.memory.total_cmp(&b.memory)));
    items.dedup_by(|(_, slower), (_, kept)| slower.memory >= kept.memory);
    items
}

pub(crate) fn front_of(costs: impl IntoIterator<Item = Cost>) -> impl Iterator<Item = Cost> {
    front(costs.into_iter().map(|cost| ((), cost))).into_iter().map(|((), cost)| cost)
}

/// The area that these costs dominate up to the reference, with both axes in natural logarithms. Halving the
/// time is then worth as much as halving the memory, at any scale.
pub fn hypervolume(costs: impl IntoIterator<Item = Cost>, reference: Cost) -> f64 {
    let reference = reference.logarithms();
    let (mut area, mut ceiling) = (0.0, reference.memory);
    for cost in front_of(costs).map(Cost::logarithms) {
        area += (reference.time - cost.time).max(0.0) * (ceiling - cost.memory).max(0.0);
        ceiling = ceiling.min(cost.memory);
    }
    area
}

/// Scores the front that a search found against the true front, given the costs of every setting.
#[derive(Clone, Copy, Debug)]
pub struct Yardstick {
    reference: Cost,
    whole: f64,
}

impl Yardstick {
    /// Puts the reference point at 1.5 times the true front's longest time and most memory. Poor settings do not
    /// move it, so only settings on or near the front score well.
    pub fn near_the_front(all: &[Cost]) -> Self {
        Self::with(all, Cost::beyond(front_of(all.iter().copied()), 1.5))
    }

    /// Puts the reference point at the longest time and the most memory of any setting, which is more lenient.
    pub fn at_the_worst(all: &[Cost]) -> Self {
        Self::with(all, Cost::beyond(all.iter().copied(), 1.0))
    }

    fn with(all: &[Cost], reference: Cost) -> Self {
        Self { reference, whole: hypervolume(all.iter().copied(), reference) }
    }

    /// The share of the true front's hypervolume that these costs reach.
    pub fn share(&self, found: impl IntoIterator<Item = Cost>) -> f64 {
        hypervolume(found, self.reference) / self.whole
    }
}
