//! Selection, crossover and mutation.

use fastrand::Rng;

use crate::grid::{Grid, Setting};

/// The share of mutations that jump to any value. The others step to one nearby.
const JUMPS: f64 = 0.3;

/// `parents` are in order of fitness, the fittest first.
pub fn child(grid: &Grid, parents: &[&Setting], rng: &mut Rng) -> Setting {
    let mut tournament = || parents[rng.usize(..parents.len()).min(rng.usize(..parents.len()))];
    let (one, other) = (tournament(), tournament());
    let other = if rng.bool() { other } else { one };
    let genes = one.iter().zip(other).zip(grid.sizes());
    let gene = |((one, other), size): ((&usize, &usize), &usize)| {
        let place = if rng.bool() { *one } else { *other };
        if rng.usize(..grid.sizes().len()) == 0 { mutated(place, *size, rng) } else { place }
    };
    genes.map(gene).collect()
}

fn mutated(place: usize, size: usize, rng: &mut Rng) -> usize {
    if rng.f64() < JUMPS {
        return rng.usize(..size);
    }
    let step = rng.usize(1..=size.div_ceil(8));
    if rng.bool() { (place + step).min(size - 1) } else { place.saturating_sub(step) }
}
