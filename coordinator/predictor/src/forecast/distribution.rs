//! The distribution that one expert forecasts: a histogram of log values, smoothed with a heavy-tailed kernel so
//! that no value is impossible.

/// The quantiles by which a distribution is summarised and scored.
pub const LEVELS: [f64; 3] = [0.5, 0.8, 0.95];

/// The kernel's width is the sum of this minimum, a term for a short history, and a share of the values' spread.
const MIN_WIDTH: f64 = 0.003;
const WIDTH_WHEN_NEW: f64 = 0.015;
const WIDTH_PER_SPREAD: f64 = 0.17;
/// The chance that the run after the first is an outlier. It falls with the number of runs.
const OUTLIER_CHANCE: f64 = 0.25;
/// The width of the outliers' distribution, to which the values' spread is added.
const OUTLIER_WIDTH: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Bin {
    pub value: f64,
    pub weight: f64,
}

/// Weighted values, merged into a bounded number of bins. The bins of the highest values are the finest.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// The bins, highest value first. Their weights add up to one.
    pub bins: Vec<Bin>,
    /// The quantiles at [`LEVELS`].
    pub quantiles: [f64; 3],
    /// The mean of the middle half.
    pub centre: f64,
    /// The effective sample size: the number of equally weighted values that would say as much.
    effective_count: f64,
}

impl Histogram {
    /// `values` must not be empty.
    pub fn of(mut values: Vec<Bin>) -> Self {
        values.sort_unstable_by(|a, b| b.value.total_cmp(&a.value));
        let total: f64 = values.iter().map(|bin| bin.weight).sum();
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
                Some(last) if last.value == value || last.weight + weight <= max_bin_weight(above) => {
                    last.weight += weight;
                    last.value += (value - last.value) * weight / last.weight;
                }
                _ => {
                    values[kept] = Bin { value, weight };
                    kept += 1;
                }
            }
            above += weight;
        }
        values.truncate(kept);
        Self { bins: values, quantiles, centre, effective_count: 1.0 / squares }
    }

    /// Applies `change` to every value. It must keep the values in order.
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        for bin in &mut self.bins {
            bin.value = change(bin.value);
        }
        Self { quantiles: self.quantiles.map(&change), centre: change(self.centre), ..self }
    }
}

/// Returns the weight up to which neighbouring values are merged, given the total weight above them.
fn max_bin_weight(above: f64) -> f64 {
    (0.002 + 0.3 * above).min(0.08)
}

#[derive(Clone, Debug)]
pub struct Distribution {
    pub histogram: Histogram,
    /// The width of the kernel around each bin.
    pub width: f64,
    outlier_chance: f64,
    outlier_width: f64,
}

impl Distribution {
    pub fn smooth(histogram: Histogram, runs: usize) -> Self {
        let [_, high, highest] = histogram.quantiles;
        let spread = (highest - (histogram.centre + 3.0 * high) / 4.0).clamp(0.0, 0.5);
        let width = MIN_WIDTH
            + WIDTH_WHEN_NEW / (runs as f64).sqrt()
            + WIDTH_PER_SPREAD * spread / histogram.effective_count.sqrt();
        let outlier_chance = OUTLIER_CHANCE / histogram.effective_count;
        Self { width, outlier_chance, outlier_width: OUTLIER_WIDTH + spread + width, histogram }
    }

    pub fn chance_above(&self, value: f64) -> f64 {
        let per_width = 1.0 / self.width;
        let above_bin = |bin: &Bin| {
            // Squaring thins the kernel's upper tail, because the outliers' distribution covers that tail.
            let chance = student_tail((value - bin.value) * per_width);
            bin.weight * chance * (2.0 * chance).min(1.0)
        };
        let usual: f64 = self.histogram.bins.iter().map(above_bin).sum();
        let outlier = student_tail((value - self.histogram.quantiles[1]) / self.outlier_width);
        usual + self.outlier_chance * (outlier - usual)
    }
}

/// The upper tail of a scaled Student's t with two degrees of freedom, which is heavy and cheap to compute.
pub fn student_tail(widths: f64) -> f64 {
    0.5 - 0.5 * widths / (1.0 + widths * widths).sqrt()
}
