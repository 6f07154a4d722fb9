//! How a schedule's end varies when its tasks take more or less than expected.

use fastrand::Rng;

use crate::pass::Passes;
use crate::problem::{Problem, Schedule, scaled};

const SEED: u64 = 0x7761_7465;
const MOST_DRAWS: usize = 400;
const FEWEST_DRAWS: usize = 20;
/// A running task's length is drawn again if it comes out below the task's age, up to so many times.
const MOST_REDRAWS: usize = 16;

/// Draws from a log-normal distribution with a mean of 1 and this standard deviation.
fn factor(random: &mut Rng, deviation: f64) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    let variance = (1.0 + deviation * deviation).ln();
    (variance.sqrt() * normal - variance / 2.0).exp()
}

/// Follows the schedule many times, with lengths drawn at random, and returns the sorted ends. It spends about `steps`.
pub fn possible_ends(problem: &Problem, schedule: &Schedule, steps: u64) -> Vec<u64> {
    let (mut passes, mut random, mut ends) = (Passes::new(problem), Rng::with_seed(SEED), Vec::new());
    while ends.len() < FEWEST_DRAWS || (ends.len() < MOST_DRAWS && passes.steps < steps) {
        for (task, length) in problem.tasks.iter().zip(&mut passes.lengths) {
            let age = task.age.unwrap_or(0);
            let mut draws =
                (0..MOST_REDRAWS).map(|_| scaled(task.length + age, factor(&mut random, task.doubt)));
            *length = draws.find(|whole| *whole >= age).map_or(task.length, |whole| whole - age);
        }
        ends.push(passes.repeat(schedule).end());
    }
    ends.sort_unstable();
    ends
}
