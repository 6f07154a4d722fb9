//! One expert's opinion: weighted log values, smoothed so that the unseen is never impossible.

/// The quantiles by which an opinion is summarised and judged.
pub const LEVELS: [f64; 3] = [0.5, 0.8, 0.95];

/// The kernel's width: a least value, a part for a short history, and a share of the values' spread.
const LEAST_WIDTH: f64 = 0.003;
const WIDTH_WHEN_NEW: f64 = 0.015;
const WIDTH_PER_SPREAD: f64 = 0.17;
/// The chance, after one run, that the next is unlike it. It falls with the number of runs.
const STRAY_CHANCE: f64 = 0.25;
/// Such a run is scattered by this, plus the values' whole spread.
const STRAY_WIDTH: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Atom {
    pub value: f64,
    pub weight: f64,
}

/// Weighted values, in a bounded number of atoms that are finest at the top.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// Highest first. The weights add up to one.
    pub atoms: Vec<Atom>,
    /// At [`LEVELS`].
    pub quantiles: [f64; 3],
    /// The mean of the middle half.
    pub centre: f64,
    /// How many values of equal weight it is worth.
    effective_count: f64,
}

impl Histogram {
    /// `values` must not be empty.
    pub fn of(mut values: Vec<Atom>) -> Self {
        values.sort_unstable_by(|a, b| b.value.total_cmp(&a.value));
        let total: f64 = values.iter().map(|atom| atom.weight).sum();
        let (mut quantiles, mut centre, mut squares) = ([values[0].value; 3], 0.0, 0.0);
        let (mut above, mut kept) = (0.0_f64, 0_usize);
        for index in 0..values.len() {
            let (value, weight) = (values[index].value, values[index].weight / total);
            for (quantile, level) in quantiles.iter_mut().zip(LEVELS) {
                if above <= 1.0 - level {
                    *quantile = value;
                }
            }
            centre += 2.0 * value * ((above + weight).min(0.75) - above.max(0.25)).max(0.0);
            squares += weight * weight;
            match values[..kept].last_mut() {
                Some(last) if last.value == value || last.weight + weight <= coarsest_atom(above) => {
                    last.weight += weight;
                    last.value += (value - last.value) * weight / last.weight;
                }
                _ => {
                    values[kept] = Atom { value, weight };
                    kept += 1;
                }
            }
            above += weight;
        }
        values.truncate(kept);
        Self { atoms: values, quantiles, centre, effective_count: 1.0 / squares }
    }

    /// `change` must keep the order of values.
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.atoms.iter_mut().for_each(|atom| atom.value = change(atom.value));
        Self { quantiles: self.quantiles.map(&change), centre: change(self.centre), ..self }
    }
}

/// The most weight that neighbouring values are merged up to, given the weight above them.
fn coarsest_atom(above: f64) -> f64 {
    (0.002 + 0.3 * above).min(0.08)
}

#[derive(Clone, Debug)]
pub struct Distribution {
    pub histogram: Histogram,
    /// Of the kernel around each atom.
    pub width: f64,
    stray_chance: f64,
    stray_width: f64,
}

impl Distribution {
    pub fn smooth(histogram: Histogram, runs: usize) -> Self {
        let [_, high, highest] = histogram.quantiles;
        let spread = (highest - (histogram.centre + 3.0 * high) / 4.0).clamp(0.0, 0.5);
        let width = LEAST_WIDTH
            + WIDTH_WHEN_NEW / (runs as f64).sqrt()
            + WIDTH_PER_SPREAD * spread / histogram.effective_count.sqrt();
        let stray_chance = STRAY_CHANCE / histogram.effective_count;
        Self { width, stray_chance, stray_width: STRAY_WIDTH + spread + width, histogram }
    }

    pub fn chance_above(&self, value: f64) -> f64 {
        let per_width = 1.0 / self.width;
        let above_atom = |atom: &Atom| {
            // Squaring thins the upper tail, which the stray part stands for.
            let chance = student_tail((value - atom.value) * per_width);
            atom.weight * chance * (2.0 * chance).min(1.0)
        };
        let usual: f64 = self.histogram.atoms.iter().map(above_atom).sum();
        let stray = student_tail((value - self.histogram.quantiles[1]) / self.stray_width);
        usual + self.stray_chance * (stray - usual)
    }
}

/// The upper tail of Student's t with two degrees of freedom, scaled. It is heavy, and cheap.
fn student_tail(widths: f64) -> f64 {
    0.5 - 0.5 * widths / (1.0 + widths * widths).sqrt()
}
