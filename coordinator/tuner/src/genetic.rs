//! The genetic operators: tournament selection, uniform crossover and mutation.

use fastrand::Rng;

use crate::grid::{Grid, Setting};

/// The share of mutations that jump to any value. The others step to a nearby value.
const JUMP_SHARE: f64 = 0.3;

/// Makes one offspring. `parents` are in order of fitness, the fittest first.
pub fn child(grid: &Grid, parents: &[&Setting], rng: &mut Rng) -> Setting {
    let mut tournament = || parents[rng.usize(..parents.len()).min(rng.usize(..parents.len()))];
    let (one, other) = (tournament(), tournament());
    let other = if rng.bool() { other } else { one };
    let genes = one.iter().zip(other).zip(grid.sizes());
    let gene = |((one, other), size): ((&usize, &usize), &usize)| {
        let index = if rng.bool() { *one } else { *other };
        if rng.usize(..grid.sizes().len()) == 0 { mutated(index, *size, rng) } else { index }
    };
    genes.map(gene).collect()
}

fn mutated(index: usize, size: usize, rng: &mut Rng) -> usize {
    if rng.f64() < JUMP_SHARE {
        return rng.usize(..size);
    }
    let step = rng.usize(1..=size.div_ceil(8));
    if rng.bool() { (index + step).min(size - 1) } else { index.saturating_sub(step) }
}
