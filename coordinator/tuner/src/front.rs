//! Pareto fronts, and how much of one a search has found.

/// What a setting takes. Only ratios matter, so any units will do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub time: f64,
    pub memory: f64,
}

impl Cost {
    /// A run can be too short or too small to measure, and zero has no logarithm.
    const LEAST: f64 = 1e-3;

    pub(crate) fn logarithms(self) -> Self {
        Self { time: self.time.max(Self::LEAST).ln(), memory: self.memory.max(Self::LEAST).ln() }
    }

    /// The logarithm of the factor by which this beats the other in both time and memory.
    pub(crate) fn lead_over(self, other: Self) -> f64 {
        let (ahead, behind) = (self.logarithms(), other.logarithms());
        (behind.time - ahead.time).min(behind.memory - ahead.memory)
    }

    /// The longest time and the most memory among some costs, each times a factor.
    pub(crate) fn beyond(costs: impl IntoIterator<Item = Self>, factor: f64) -> Self {
        let least = Self { time: Self::LEAST, memory: Self::LEAST };
        let worst = costs.into_iter().fold(least, |worst, cost| Self {
            time: worst.time.max(cost.time),
            memory: worst.memory.max(cost.memory),
        });
        Self { time: worst.time * factor, memory: worst.memory * factor }
    }
}

/// The items that no other beats, fastest first. Of those with the same cost, the first is kept.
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

/// Scores a search against the costs of every setting.
#[derive(Clone, Copy, Debug)]
pub struct Yardstick {
    reference: Cost,
    whole: f64,
}

impl Yardstick {
    /// The reference point is half as much again as the true front's longest time and most memory. Poor
    /// settings do not move it, so it takes settings on or beside the front to score well.
    pub fn near_the_front(all: &[Cost]) -> Self {
        Self::with(all, Cost::beyond(front_of(all.iter().copied()), 1.5))
    }

    /// The reference point is the longest time and the most memory of any setting, which is more lenient.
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
