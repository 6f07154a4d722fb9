//! The trend for kinds with features, a product of powers: `value = fixed + scale × rows ^ a × columns ^ b × …`. It
//! is fitted by reweighted least squares.

use super::median::median;
use super::position::Position;
use super::sample::Sample;
use super::trend::MAX_POWER;

/// The fixed parts that are tried, as shares of a low value among the samples.
const FIXED_SHARES: [f64; 5] = [0.0, 0.5, 0.75, 0.9, 0.98];
/// The fixed part for the first, rough fit, which only has to reveal the outliers.
const ROUGH_SHARES: [f64; 1] = [0.5];
/// A ridge term that keeps the powers small where axes are correlated or hardly vary.
const RIDGE: f64 = 0.002;
/// A sample's weight is halved when its error, or its distance from the centre, is this many times the median.
const OUTLIER_RATIO: f64 = 4.0;
/// The varying part stays within this distance above the highest log value seen, and three times as far below.
const REACH: f64 = 9.0;

#[derive(Clone, Debug)]
pub struct PowerProduct {
    pub fixed: f64,
    /// The power of each axis of a [`Position`].
    pub powers: Vec<f64>,
    log_scale: f64,
    /// The median of each axis. It also stands in for a coordinate that a task lacks.
    centre: Vec<f64>,
    highest: f64,
}

impl PowerProduct {
    /// Returns `None` unless some feature varies.
    pub fn fit(samples: &[Sample]) -> Option<Self> {
        let first = &samples.first()?.position.features;
        if samples.iter().all(|sample| sample.position.features == *first) {
            return None;
        }
        let matrix = DesignMatrix::of(samples)?;
        let mut trust = matrix.trust_by_distance();
        let rough = matrix.best_fit(&ROUGH_SHARES, &trust)?;
        let errors: Vec<f64> = matrix.errors(&rough).collect();
        let usual = median(errors.clone())?.max(0.01) * OUTLIER_RATIO;
        for (trust, error) in trust.iter_mut().zip(errors) {
            *trust /= 1.0 + (error / usual).powi(2);
        }
        matrix.best_fit(&FIXED_SHARES, &trust)
    }

    /// Returns the position's coordinates relative to the centre.
    pub fn coordinates(&self, position: &Position) -> impl Iterator<Item = f64> {
        centred(position, &self.centre)
    }

    /// Returns the log of the trend's value.
    pub fn at(&self, position: &Position) -> f64 {
        self.at_coordinates(self.coordinates(position))
    }

    fn at_coordinates(&self, coordinates: impl Iterator<Item = f64>) -> f64 {
        let growth: f64 = coordinates.zip(&self.powers).map(|(along, power)| along * power).sum();
        let varying = (self.log_scale + growth).clamp(self.highest - 3.0 * REACH, self.highest + REACH);
        (self.fixed + varying.exp()).ln()
    }
}

fn centred(position: &Position, centre: &[f64]) -> impl Iterator<Item = f64> {
    centre.iter().enumerate().map(|(axis, centre)| position.along(axis).map_or(0.0, |along| along - centre))
}

/// The samples as the design matrix of a regression.
struct DesignMatrix<'a> {
    samples: &'a [Sample],
    values: Vec<f64>,
    centre: Vec<f64>,
    /// One row for each sample: a 1 for the intercept, and then its coordinates.
    cells: Vec<f64>,
    /// A low quantile of the values. The minimum is not used, since it may be an outlier.
    low_value: f64,
    highest: f64,
}

impl<'a> DesignMatrix<'a> {
    fn of(samples: &'a [Sample]) -> Option<Self> {
        let axes = samples.iter().map(|sample| sample.position.axes()).max()?;
        let middle = |axis| median(samples.iter().filter_map(|sample| sample.position.along(axis)).collect());
        let centre: Vec<f64> = (0..axes).map(|axis| middle(axis).unwrap_or(0.0)).collect();
        let mut cells = Vec::with_capacity(samples.len() * (axes + 1));
        for sample in samples {
            cells.push(1.0);
            cells.extend(centred(&sample.position, &centre));
        }
        let values: Vec<f64> = samples.iter().map(|sample| sample.value.exp()).collect();
        let low_value = *values.clone().select_nth_unstable_by(samples.len() / 16, f64::total_cmp).1;
        let highest = samples.iter().map(|sample| sample.value).fold(f64::MIN, f64::max);
        Some(Self { samples, values, centre, cells, low_value, highest })
    }

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.cells.chunks_exact(self.centre.len() + 1)
    }

    /// Gives less weight to samples that lie far from the rest. A fit would bend towards such a sample, so its error
    /// would not reveal it as an outlier.
    fn trust_by_distance(&self) -> Vec<f64> {
        let furthest = |row: &[f64]| row.iter().fold(0.0, |most, cell| cell.abs().max(most));
        let distances: Vec<f64> = self.rows().map(furthest).collect();
        let far = median(distances.clone()).unwrap_or(1.0) * OUTLIER_RATIO;
        distances.iter().map(|distance| 1.0 / (1.0 + (distance / far).powi(6))).collect()
    }

    fn errors(&self, product: &PowerProduct) -> impl Iterator<Item = f64> {
        let fitted = self.rows().map(|row| product.at_coordinates(row[1..].iter().copied()));
        fitted.zip(self.samples).map(|(fitted, sample)| (sample.value - fitted).abs())
    }

    fn best_fit(&self, shares: &[f64], trust: &[f64]) -> Option<PowerProduct> {
        let with_error = |share: &f64| {
            let fit = self.fit_above(share * self.low_value, trust);
            let total_error: f64 = self.errors(&fit).zip(trust).map(|(error, trust)| error * trust).sum();
            (total_error, fit)
        };
        let fits = shares.iter().map(with_error).filter(|(total_error, _)| total_error.is_finite());
        fits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, fit)| fit)
    }

    /// Fits the log of the value above `fixed` by weighted least squares.
    fn fit_above(&self, fixed: f64, trust: &[f64]) -> PowerProduct {
        let width = self.centre.len() + 1;
        let mut equations = vec![vec![0.0; width + 1]; width];
        for ((row, value), trust) in self.rows().zip(&self.values).zip(trust) {
            if *value <= fixed {
                continue;
            }
            // For a value just above the fixed part, the log of the difference is mostly noise.
            let (weight, target) = (trust * (1.0 - fixed / value).powi(2), (value - fixed).ln());
            for (equation, cell) in equations.iter_mut().zip(row) {
                for (sum, other) in equation.iter_mut().zip(row) {
                    *sum += weight * cell * other;
                }
                equation[width] += weight * cell * target;
            }
        }
        for (axis, equation) in equations.iter_mut().enumerate().skip(1) {
            equation[axis] += RIDGE;
        }
        let solution = solve(equations);
        let powers =
            solution[1..].iter().map(|power| power.clamp(-2.0 * MAX_POWER, 2.0 * MAX_POWER)).collect();
        PowerProduct {
            fixed,
            powers,
            log_scale: solution[0],
            centre: self.centre.clone(),
            highest: self.highest,
        }
    }
}

/// Solves the equations by Gauss-Jordan elimination. Normal equations with a ridge are positive definite, so they
/// need no pivoting.
fn solve(mut equations: Vec<Vec<f64>>) -> Vec<f64> {
    let unknowns = equations.len();
    for index in 0..unknowns {
        let pivot = std::mem::take(&mut equations[index]);
        for equation in equations.iter_mut().filter(|equation| !equation.is_empty()) {
            let factor = equation[index] / pivot[index];
            for (cell, pivot_cell) in equation.iter_mut().zip(&pivot) {
                *cell -= factor * pivot_cell;
            }
        }
        equations[index] = pivot;
    }
    equations.iter().enumerate().map(|(index, equation)| equation[unknowns] / equation[index]).collect()
}
