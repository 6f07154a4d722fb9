//! A regression tree over weighted rows.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub inputs: &'a [f64],
    pub target: f64,
    pub weight: f64,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub depth: u32,
    pub min_leaf_rows: usize,
}

#[derive(Clone, Debug)]
pub enum Tree {
    Leaf(f64),
    Branch { split: Split, sides: Box<[Tree; 2]> },
}

#[derive(Clone, Copy, Debug)]
pub struct Split {
    axis: usize,
    threshold: f64,
}

impl Split {
    fn side(self, inputs: &[f64]) -> usize {
        usize::from(inputs[self.axis] > self.threshold)
    }
}

/// The weight of some rows, and the weighted sum of their targets.
#[derive(Clone, Copy, Default)]
struct Sums {
    weight: f64,
    target: f64,
}

impl Sums {
    fn with(self, row: &Row) -> Self {
        Self { weight: self.weight + row.weight, target: self.target + row.weight * row.target }
    }

    fn mean(self) -> f64 {
        self.target / self.weight.max(f64::MIN_POSITIVE)
    }

    /// Returns how much the squared error falls if `part` is split from the other rows.
    fn gain(self, part: Self) -> f64 {
        let rest = Self { weight: self.weight - part.weight, target: self.target - part.target };
        part.weight * rest.weight / self.weight * (part.mean() - rest.mean()).powi(2)
    }
}

impl Tree {
    /// Grows a tree. With `random`, each axis offers one split at a random threshold, as in extra trees. Without it,
    /// every split is considered.
    pub fn grow(rows: &mut [Row], shape: Shape, mut random: Option<&mut Rng>) -> Self {
        let sums = rows.iter().fold(Sums::default(), Sums::with);
        if shape.depth == 0 || rows.len() < 2 * shape.min_leaf_rows {
            return Self::Leaf(sums.mean());
        }
        let Some(split) = best_split(rows, sums, shape, random.as_deref_mut()) else {
            return Self::Leaf(sums.mean());
        };
        rows.sort_by_key(|row| split.side(row.inputs));
        let (low, high) = rows.split_at_mut(rows.partition_point(|row| split.side(row.inputs) == 0));
        let shape = Shape { depth: shape.depth - 1, ..shape };
        let sides = [low, high].map(|side| Self::grow(side, shape, random.as_deref_mut()));
        Self::Branch { split, sides: Box::new(sides) }
    }

    pub fn predict(&self, inputs: &[f64]) -> f64 {
        match self {
            Self::Leaf(value) => *value,
            Self::Branch { split, sides } => sides[split.side(inputs)].predict(inputs),
        }
    }
}

fn best_split(rows: &mut [Row], sums: Sums, shape: Shape, mut random: Option<&mut Rng>) -> Option<Split> {
    let (mut best, mut best_gain) = (None, 1e-12);
    let allowed = shape.min_leaf_rows..=rows.len() - shape.min_leaf_rows;
    for axis in 0..rows[0].inputs.len() {
        rows.sort_unstable_by(|a, b| a.inputs[axis].total_cmp(&b.inputs[axis]));
        let along = |index: usize| rows[index].inputs[axis];
        let (least, most) = (along(allowed.start() - 1), along(*allowed.end()));
        let drawn = random.as_deref_mut().map(|random| least + random.f64() * (most - least));
        let mut low = Sums::default();
        for count in 1..=*allowed.end() {
            low = low.with(&rows[count - 1]);
            let gap = along(count - 1)..along(count);
            let threshold = drawn.unwrap_or(gap.start.midpoint(gap.end));
            if allowed.contains(&count) && gap.contains(&threshold) && sums.gain(low) > best_gain {
                (best, best_gain) = (Some(Split { axis, threshold }), sums.gain(low));
            }
        }
    }
    best
}
