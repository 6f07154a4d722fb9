//! Stacked regression trees, as in ASPIDE: a final decision tree combines the predictions of three ensembles.
//!
//! Trees cannot extrapolate, so they learn only the residuals of the power product.

mod ensembles;
mod tree;

use fastrand::Rng;

use super::position::Position;
use super::power_product::PowerProduct;
use super::sample::Sample;
use ensembles::Ensembles;
use tree::{Row, Shape, Tree};

const FOLDS: usize = 4;
const FINAL: Shape = Shape { depth: 4, min_leaf_rows: 5 };
const SEED: u64 = 1;

#[derive(Clone, Debug)]
pub struct StackedTrees {
    pub trend: PowerProduct,
    ensembles: Ensembles,
    final_tree: Tree,
    /// The out-of-fold prediction for each sample of the fit, which is made by trees that had not seen that sample.
    held_out: Vec<f64>,
    first_serial: u64,
}

impl StackedTrees {
    /// A kind with features gets stacked trees once it has this many runs.
    pub const MIN_RUNS: usize = 24;

    /// Returns `None` unless some feature varies. The samples are numbered from `first_serial`.
    pub fn fit(samples: &[Sample], first_serial: u64) -> Option<Self> {
        let (trend, mut random) = (PowerProduct::fit(samples)?, Rng::with_seed(SEED));
        let inputs: Vec<_> = samples.iter().map(|sample| tree_inputs(&trend, &sample.position)).collect();
        let levels: Vec<_> = samples.iter().map(|sample| trend.at(&sample.position)).collect();
        let rows: Vec<_> = (0..samples.len())
            .map(|i| Row { inputs: &inputs[i], target: samples[i].value - levels[i], weight: 1.0 })
            .collect();

        let ensemble_predictions =
            out_of_fold(&rows, |rows| Ensembles::fit(rows, &mut random), Ensembles::predict);
        let mut final_rows: Vec<_> =
            rows.iter().zip(&ensemble_predictions).map(|(row, inputs)| Row { inputs, ..*row }).collect();
        let corrections = out_of_fold(&final_rows, |rows| Tree::grow(rows, FINAL, None), Tree::predict);
        Some(Self {
            ensembles: Ensembles::fit(&rows, &mut random),
            final_tree: Tree::grow(&mut final_rows, FINAL, None),
            held_out: levels.iter().zip(corrections).map(|(level, correction)| level + correction).collect(),
            first_serial,
            trend,
        })
    }

    /// Returns the log of the predicted value.
    pub fn at(&self, position: &Position) -> f64 {
        self.trend.at(position)
            + self.final_tree.predict(&self.ensembles.predict(&tree_inputs(&self.trend, position)))
    }

    /// Returns the out-of-fold prediction for a sample, or `None` if the sample was not part of the fit.
    pub fn held_out(&self, serial: u64) -> Option<f64> {
        self.held_out.get(usize::try_from(serial.checked_sub(self.first_serial)?).ok()?).copied()
    }
}

/// The trend's value is one of the trees' inputs, since one split on it does the work of many splits on the axes.
fn tree_inputs(trend: &PowerProduct, position: &Position) -> Vec<f64> {
    trend.coordinates(position).chain([trend.at(position)]).collect()
}

/// Predicts each row by a model that was fitted to the other folds.
fn out_of_fold<M, T>(
    rows: &[Row],
    mut fit: impl FnMut(&mut [Row]) -> M,
    predict: impl Fn(&M, &[f64]) -> T,
) -> Vec<T> {
    let models: [M; FOLDS] = std::array::from_fn(|fold| {
        let others = rows.iter().enumerate().filter(|(index, _)| index % FOLDS != fold);
        fit(&mut others.map(|(_, row)| *row).collect::<Vec<_>>())
    });
    rows.iter().zip(models.iter().cycle()).map(|(row, model)| predict(model, row.inputs)).collect()
}
