//! The first level of the stacked trees: gradient boosting, AdaBoost and extra trees.

use fastrand::Rng;

use super::tree::{Row, Shape, Tree};
use crate::forecast::median::weighted_median;

const TREES: usize = 12;
const BOOSTED: Shape = Shape { depth: 3, min_leaf_rows: 3 };
const EXTRA: Shape = Shape { depth: 6, min_leaf_rows: 2 };
const LEARNING_RATE: f64 = 0.3;

#[derive(Clone, Debug)]
pub struct Ensembles {
    gradient: Vec<Tree>,
    /// The AdaBoost trees, each with its weight in the vote.
    adaptive: Vec<(Tree, f64)>,
    extra: Vec<Tree>,
}

impl Ensembles {
    pub fn fit(rows: &[Row], random: &mut Rng) -> Self {
        let extra = (0..TREES).map(|_| Tree::grow(&mut rows.to_vec(), EXTRA, Some(random))).collect();
        Self { gradient: gradient_boost(rows.to_vec()), adaptive: ada_boost(rows.to_vec()), extra }
    }

    pub fn predict(&self, inputs: &[f64]) -> [f64; 3] {
        let sum = |trees: &[Tree]| trees.iter().map(|tree| tree.predict(inputs)).sum::<f64>();
        [LEARNING_RATE * sum(&self.gradient), self.vote(inputs), sum(&self.extra) / TREES as f64]
    }

    /// The weighted median of the AdaBoost trees.
    fn vote(&self, inputs: &[f64]) -> f64 {
        let votes = self.adaptive.iter().map(|(tree, weight)| (tree.predict(inputs), *weight));
        weighted_median(votes.collect()).unwrap_or(0.0)
    }
}

/// Gradient boosting: each tree is fitted to the residuals of the trees before it.
fn gradient_boost(mut rows: Vec<Row>) -> Vec<Tree> {
    let mut trees = Vec::new();
    for _ in 0..TREES {
        let tree = Tree::grow(&mut rows, BOOSTED, None);
        for row in &mut rows {
            row.target -= LEARNING_RATE * tree.predict(row.inputs);
        }
        trees.push(tree);
    }
    trees
}

/// AdaBoost.R2 with a linear loss: each tree gives more weight to the rows that the last one missed.
fn ada_boost(mut rows: Vec<Row>) -> Vec<(Tree, f64)> {
    let mut trees = Vec::new();
    while trees.len() < TREES {
        let tree = Tree::grow(&mut rows, BOOSTED, None);
        let error = |row: &Row| (row.target - tree.predict(row.inputs)).abs();
        let worst = rows.iter().map(error).fold(f64::MIN_POSITIVE, f64::max);
        let total: f64 = rows.iter().map(|row| row.weight).sum();
        let loss = rows.iter().map(|row| row.weight / total * error(row) / worst).sum::<f64>();
        if loss <= 0.0 || loss >= 0.5 {
            if trees.is_empty() {
                trees.push((tree, 1.0));
            }
            break;
        }
        let odds = loss / (1.0 - loss);
        for row in &mut rows {
            row.weight *= odds.powf(1.0 - error(row) / worst) / total;
        }
        trees.push((tree, -odds.ln()));
    }
    trees
}
