//! The trend over several axes: value = fixed + scale × rows ^ a × columns ^ b × …

use super::trend::{STEEPEST, median};
use super::{Place, Sample};

/// The fixed parts that are tried, as shares of a low value among the samples.
const FIXED_SHARES: [f64; 5] = [0.0, 0.5, 0.75, 0.9, 0.98];
/// Those of the first fit, which only has to show up the odd samples.
const ROUGH_SHARES: [f64; 1] = [0.5];
/// Keeps the powers small where axes move together, or hardly move.
const RIDGE: f64 = 0.002;
/// A sample counts half when its error, or its distance from the centre, is this many times the median.
const OUTLYING: f64 = 4.0;
/// The trend stays within this many e-folds of the values seen.
const REACH: f64 = 9.0;

#[derive(Clone, Debug)]
pub struct Product {
    pub fixed: f64,
    /// One for each axis of a [`Place`].
    pub powers: Vec<f64>,
    log_scale: f64,
    /// The median of each axis, which also stands in where a task lacks it.
    centre: Vec<f64>,
    highest: f64,
}

impl Product {
    /// `None` unless some feature varies.
    pub fn fit(samples: &[Sample]) -> Option<Self> {
        let first = &samples.first()?.place.features;
        if samples.iter().all(|sample| sample.place.features == *first) {
            return None;
        }
        let table = Table::of(samples)?;
        let mut trust = table.trust_by_place();
        let rough = table.best_fit(&ROUGH_SHARES, &trust)?;
        let errors: Vec<f64> = table.errors(&rough).collect();
        let usual = median(errors.clone())?.max(0.01) * OUTLYING;
        trust.iter_mut().zip(errors).for_each(|(trust, error)| *trust /= 1.0 + (error / usual).powi(2));
        table.best_fit(&FIXED_SHARES, &trust)
    }

    /// The place on every axis, from the centre.
    pub fn coordinates(&self, place: &Place) -> impl Iterator<Item = f64> {
        centred(place, &self.centre)
    }

    /// The log of the value.
    pub fn at(&self, place: &Place) -> f64 {
        self.at_coordinates(self.coordinates(place))
    }

    fn at_coordinates(&self, coordinates: impl Iterator<Item = f64>) -> f64 {
        let growth: f64 = coordinates.zip(&self.powers).map(|(along, power)| along * power).sum();
        let varying = (self.log_scale + growth).clamp(self.highest - 3.0 * REACH, self.highest + REACH);
        (self.fixed + varying.exp()).ln()
    }
}

fn centred(place: &Place, centre: &[f64]) -> impl Iterator<Item = f64> {
    centre.iter().enumerate().map(|(axis, centre)| place.along(axis).map_or(0.0, |along| along - centre))
}

/// The samples as a regression sees them.
struct Table<'a> {
    samples: &'a [Sample],
    values: Vec<f64>,
    centre: Vec<f64>,
    /// For each sample: 1, then its coordinates.
    cells: Vec<f64>,
    /// Not the very lowest, which may be an odd run.
    low_value: f64,
    highest: f64,
}

impl<'a> Table<'a> {
    fn of(samples: &'a [Sample]) -> Option<Self> {
        let axes = samples.iter().map(|sample| sample.place.axes()).max()?;
        let middle = |axis| median(samples.iter().filter_map(|sample| sample.place.along(axis)).collect());
        let centre: Vec<f64> = (0..axes).map(|axis| middle(axis).unwrap_or(0.0)).collect();
        let mut cells = Vec::with_capacity(samples.len() * (axes + 1));
        for sample in samples {
            cells.push(1.0);
            cells.extend(centred(&sample.place, &centre));
        }
        let values: Vec<f64> = samples.iter().map(|sample| sample.value.exp()).collect();
        let low_value = *values.clone().select_nth_unstable_by(samples.len() / 16, f64::total_cmp).1;
        let highest = samples.iter().map(|sample| sample.value).fold(f64::MIN, f64::max);
        Some(Self { samples, values, centre, cells, low_value, highest })
    }

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.cells.chunks_exact(self.centre.len() + 1)
    }

    /// A fit would bend to a sample that lies far from the rest, and its error would not give it away.
    fn trust_by_place(&self) -> Vec<f64> {
        let furthest = |row: &[f64]| row.iter().fold(0.0, |most, cell| cell.abs().max(most));
        let distances: Vec<f64> = self.rows().map(furthest).collect();
        let far = median(distances.clone()).unwrap_or(1.0) * OUTLYING;
        distances.iter().map(|distance| 1.0 / (1.0 + (distance / far).powi(6))).collect()
    }

    fn errors(&self, product: &Product) -> impl Iterator<Item = f64> {
        let fitted = self.rows().map(|row| product.at_coordinates(row[1..].iter().copied()));
        fitted.zip(self.samples).map(|(fitted, sample)| (sample.value - fitted).abs())
    }

    fn best_fit(&self, shares: &[f64], trust: &[f64]) -> Option<Product> {
        let fits = shares.iter().map(|share| self.fit_above(share * self.low_value, trust));
        let scored = fits.map(|fit| (self.errors(&fit).zip(trust).map(|(e, t)| e * t).sum::<f64>(), fit));
        scored.filter(|fit| fit.0.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// Least squares on the log of what lies above the fixed part.
    fn fit_above(&self, fixed: f64, trust: &[f64]) -> Product {
        let width = self.centre.len() + 1;
        let mut equations = vec![vec![0.0; width + 1]; width];
        for ((row, value), trust) in self.rows().zip(&self.values).zip(trust).filter(|row| *row.0.1 > fixed) {
            // Just above the fixed part, the log of the rest is mostly noise.
            let (weight, target) = (trust * (1.0 - fixed / value).powi(2), (value - fixed).ln());
            for (equation, cell) in equations.iter_mut().zip(row) {
                equation.iter_mut().zip(row).for_each(|(sum, other)| *sum += weight * cell * other);
                equation[width] += weight * cell * target;
            }
        }
        (1..width).for_each(|axis| equations[axis][axis] += RIDGE);
        let solution = solve(equations);
        let powers = solution[1..].iter().map(|power| power.clamp(-2.0 * STEEPEST, 2.0 * STEEPEST)).collect();
        Product { fixed, powers, log_scale: solution[0], centre: self.centre.clone(), highest: self.highest }
    }
}

/// Gauss-Jordan elimination. Normal equations with a ridge are positive definite, and need no pivoting.
fn solve(mut equations: Vec<Vec<f64>>) -> Vec<f64> {
    let unknowns = equations.len();
    for index in 0..unknowns {
        let pivot = std::mem::take(&mut equations[index]);
        for equation in equations.iter_mut().filter(|equation| !equation.is_empty()) {
            let factor = equation[index] / pivot[index];
            equation.iter_mut().zip(&pivot).for_each(|(cell, by)| *cell -= factor * by);
        }
        equations[index] = pivot;
    }
    equations.iter().enumerate().map(|(index, equation)| equation[unknowns] / equation[index]).collect()
}
