//! ASPIDE's stacked trees: three ensembles under a final decision tree.
//!
//! Trees cannot extrapolate, so they learn only what the product trend leaves over.

mod ensembles;
mod tree;

use fastrand::Rng;
use highwater_common::history::Kind;

use crate::forecast::{Place, Product, Sample};
use ensembles::Ensembles;
use tree::{Row, Shape, Tree};

/// A kind with features gets a stack once it has this many runs.
pub const LEAST_RUNS: usize = 24;
const FOLDS: usize = 4;
const FINAL: Shape = Shape { depth: 4, least_leaf_rows: 5 };
const SEED: u64 = 1;

/// Work that is too slow for the scheduler's thread. It owns its data, and can be run on any thread.
#[derive(Clone, Debug)]
pub struct Fit {
    pub(crate) kind: Kind,
    pub(crate) ticket: u64,
    pub(crate) samples: Vec<Sample>,
    pub(crate) first_serial: u64,
}

/// The result of a [`Fit`], for [`Predictor::install`](crate::Predictor::install).
#[derive(Clone, Debug)]
pub struct Fitted {
    pub(crate) kind: Kind,
    pub(crate) ticket: u64,
    pub(crate) stack: Option<Stack>,
}

impl Fit {
    /// Takes some milliseconds. The same fit always gives the same result.
    pub fn run(self) -> Fitted {
        Fitted { stack: Stack::fit(&self.samples, self.first_serial), kind: self.kind, ticket: self.ticket }
    }
}

#[derive(Clone, Debug)]
pub struct Stack {
    pub trend: Product,
    ensembles: Ensembles,
    last: Tree,
    /// For each sample that it was fitted to, the prediction of trees that had not seen it.
    held_out: Vec<f64>,
    first_serial: u64,
}

impl Stack {
    fn fit(samples: &[Sample], first_serial: u64) -> Option<Self> {
        let (trend, mut random) = (Product::fit(samples)?, Rng::with_seed(SEED));
        let inputs: Vec<_> = samples.iter().map(|sample| tree_inputs(&trend, &sample.place)).collect();
        let levels: Vec<_> = samples.iter().map(|sample| trend.at(&sample.place)).collect();
        let rows: Vec<_> = (0..samples.len())
            .map(|i| Row { inputs: &inputs[i], target: samples[i].value - levels[i], weight: 1.0 })
            .collect();

        let opinions = out_of_fold(&rows, |rows| Ensembles::fit(rows, &mut random), Ensembles::predict);
        let mut upper: Vec<_> =
            rows.iter().zip(&opinions).map(|(row, inputs)| Row { inputs, ..*row }).collect();
        let corrections = out_of_fold(&upper, |rows| Tree::grow(rows, FINAL, None), Tree::predict);
        Some(Self {
            ensembles: Ensembles::fit(&rows, &mut random),
            last: Tree::grow(&mut upper, FINAL, None),
            held_out: levels.iter().zip(corrections).map(|(level, correction)| level + correction).collect(),
            first_serial,
            trend,
        })
    }

    /// The log of the value.
    pub fn at(&self, place: &Place) -> f64 {
        self.trend.at(place) + self.last.predict(&self.ensembles.predict(&tree_inputs(&self.trend, place)))
    }

    /// `None` for a sample that it was not fitted to.
    pub fn held_out(&self, serial: u64) -> Option<f64> {
        self.held_out.get(usize::try_from(serial.checked_sub(self.first_serial)?).ok()?).copied()
    }
}

/// The trend's level is among them, since one cut of it does the work of many along the axes.
fn tree_inputs(trend: &Product, place: &Place) -> Vec<f64> {
    trend.coordinates(place).chain([trend.at(place)]).collect()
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
