//! A Gaussian process over the grid, which predicts one quantity for any setting, with its uncertainty.
//!
//! The covariance is a product over the parameters of `1 + weight × similarity`. Multiplied out, it has a term for
//! each parameter alone and smaller terms for their interactions. So a few runs teach it each parameter's effect
//! across the whole grid.

use crate::grid::{Grid, Setting, share};

/// One value that a hyperparameter may take.
#[derive(Clone, Copy, Debug)]
struct Choice {
    value: f64,
    log_prior: f64,
}

const fn choice(value: f64, log_prior: f64) -> Choice {
    Choice { value, log_prior }
}

/// The choices for how much a parameter matters. In each list, the search starts from the first choice.
const WEIGHTS: [Choice; 4] = [choice(0.2, 0.0), choice(0.004, -1.0), choice(0.03, 0.0), choice(1.0, -0.5)];
/// The choices for a parameter's length scale, as a share of its list. The shortest treats the values as unordered.
const LENGTHS: [Choice; 4] = [choice(0.7, 0.0), choice(0.1, -1.0), choice(0.3, 0.0), choice(1.5, 0.0)];
/// The choices for the noise of a measurement, as a share of the whole variance.
const NOISES: [Choice; 3] = [choice(1e-3, 0.0), choice(1e-4, 0.0), choice(1e-2, 0.0)];
/// A floor on the variance, since equal results would otherwise leave no uncertainty at all.
const MIN_VARIANCE: f64 = 1e-4;

/// A prediction as a logistic distribution, which is close to the normal one and has integrals in closed form.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    mean: f64,
    scale: f64,
}

impl Prediction {
    /// Returns the expectation of `max(level - x, 0)`.
    pub fn expected_shortfall(self, level: f64) -> f64 {
        let z = (level - self.mean) / self.scale;
        self.scale * (z.max(0.0) + (-z.abs()).exp().ln_1p())
    }

    pub fn chance_above(self, level: f64) -> f64 {
        1.0 / (1.0 + ((level - self.mean) / self.scale).exp())
    }
}

/// The hyperparameters that describe one parameter's effect.
#[derive(Clone, Copy, Debug)]
struct Effect {
    size: usize,
    weight: Choice,
    length: Choice,
}

#[derive(Clone, Debug)]
struct Kernel {
    effects: Vec<Effect>,
    noise: Choice,
}

impl Kernel {
    fn correlation(&self, one: &Setting, other: &Setting) -> f64 {
        let factor = |(effect, (one, other)): (&Effect, (&usize, &usize))| {
            let apart = share(one.abs_diff(*other), effect.size) / effect.length.value;
            (1.0 + effect.weight.value / (1.0 + apart * apart)) / (1.0 + effect.weight.value)
        };
        self.effects.iter().zip(one.iter().zip(other)).map(factor).product()
    }

    fn log_prior(&self) -> f64 {
        self.noise.log_prior
            + self.effects.iter().map(|effect| effect.weight.log_prior + effect.length.log_prior).sum::<f64>()
    }
}

pub struct Surrogate {
    settings: Vec<Setting>,
    mean: f64,
    posterior: Posterior,
}

impl Surrogate {
    /// Fits the process. The hyperparameters are chosen greedily: each is changed in turn, and a change is kept if
    /// it raises the evidence.
    pub fn fit(grid: &Grid, known: Vec<(Setting, f64)>) -> Self {
        let mean = known.iter().map(|(_, value)| value).sum::<f64>() / known.len() as f64;
        let (settings, values): (Vec<_>, Vec<_>) =
            known.into_iter().map(|(at, value)| (at, value - mean)).unzip();
        let effect = |size: &usize| Effect { size: *size, weight: WEIGHTS[0], length: LENGTHS[0] };
        let kernel = Kernel { effects: grid.sizes().iter().map(effect).collect(), noise: NOISES[0] };
        let mut posterior = Posterior::of(kernel, &settings, &values);
        let mut consider = |change: &dyn Fn(&mut Kernel)| {
            let mut kernel = posterior.kernel.clone();
            change(&mut kernel);
            let other = Posterior::of(kernel, &settings, &values);
            if other.evidence > posterior.evidence {
                posterior = other;
            }
        };
        for parameter in 0..grid.sizes().len() {
            for weight in &WEIGHTS[1..] {
                consider(&|kernel| kernel.effects[parameter].weight = *weight);
            }
        }
        for parameter in 0..grid.sizes().len() {
            for length in &LENGTHS[1..] {
                consider(&|kernel| kernel.effects[parameter].length = *length);
            }
        }
        for noise in &NOISES[1..] {
            consider(&|kernel| kernel.noise = *noise);
        }
        Self { settings, mean, posterior }
    }

    pub fn predict(&self, setting: &Setting) -> Prediction {
        let Posterior { kernel, factor, whitened, variance, .. } = &self.posterior;
        let shared = solve(factor, self.settings.iter().map(|known| kernel.correlation(setting, known)));
        let uncertainty =
            variance * (1.0 + kernel.noise.value - dot(&shared, &shared)).max(kernel.noise.value);
        Prediction {
            mean: self.mean + dot(&shared, whitened),
            scale: (3.0 * uncertainty).sqrt() / std::f64::consts::PI,
        }
    }
}

/// The posterior under one kernel.
struct Posterior {
    kernel: Kernel,
    /// The rows of the Cholesky factor of the correlations between the measured settings.
    factor: Vec<Vec<f64>>,
    whitened: Vec<f64>,
    variance: f64,
    /// The log of the kernel's posterior probability, up to a constant.
    evidence: f64,
}

impl Posterior {
    fn of(kernel: Kernel, settings: &[Setting], values: &[f64]) -> Self {
        let (mut factor, mut log_determinant) = (Vec::new(), 0.0);
        for (index, setting) in settings.iter().enumerate() {
            let mut row =
                solve(&factor, settings[..index].iter().map(|other| kernel.correlation(setting, other)));
            let rest = (1.0 + kernel.noise.value - dot(&row, &row)).max(kernel.noise.value);
            log_determinant += rest.ln();
            row.push(rest.sqrt());
            factor.push(row);
        }
        let (whitened, count) = (solve(&factor, values.iter().copied()), values.len() as f64);
        let variance = (dot(&whitened, &whitened) / count).max(MIN_VARIANCE);
        let evidence = kernel.log_prior() - (count * variance.ln() + log_determinant) / 2.0;
        Self { kernel, factor, whitened, variance, evidence }
    }
}

/// Solves a lower triangular system.
fn solve(rows: &[Vec<f64>], right: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut solution = Vec::with_capacity(rows.len() + 1);
    for (row, value) in rows.iter().zip(right) {
        solution.push((value - dot(row, &solution)) / row[solution.len()]);
    }
    solution
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}
