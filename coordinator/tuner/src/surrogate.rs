//! A Gaussian process over the grid: a guess at one figure of any setting, with its doubt.
//!
//! The covariance is a product over the parameters of `1 + weight × likeness`. Multiplied out, it has a term
//! for each parameter alone and smaller ones for their interactions, so a few runs teach it each parameter's
//! effect across the whole grid.

use crate::grid::{Grid, Setting, share};

/// The choices for how much a parameter matters, each with the log of its prior odds.
const WEIGHTS: [(f64, f64); 4] = [(0.2, 0.0), (0.004, -1.0), (0.03, 0.0), (1.0, -0.5)];
/// For the share of its list over which a parameter's effect changes. The shortest is as good as no order.
const LENGTHS: [(f64, f64); 4] = [(0.7, 0.0), (0.1, -1.0), (0.3, 0.0), (1.5, 0.0)];
/// For the variance of a measurement, as a share of the whole.
const NOISES: [(f64, f64); 3] = [(1e-3, 0.0), (1e-4, 0.0), (1e-2, 0.0)];
/// Equal results would otherwise leave no doubt at all.
const LEAST_VARIANCE: f64 = 1e-4;

/// A logistic distribution, which is close to the normal one and has its integrals in closed form.
#[derive(Clone, Copy, Debug)]
pub struct Guess {
    mean: f64,
    scale: f64,
}

impl Guess {
    /// By how much the figure is expected to lie below a level, counting nothing where it is above.
    pub fn expected_shortfall(self, level: f64) -> f64 {
        let z = (level - self.mean) / self.scale;
        self.scale * (z.max(0.0) + (-z.abs()).exp().ln_1p())
    }

    pub fn chance_above(self, level: f64) -> f64 {
        1.0 / (1.0 + ((level - self.mean) / self.scale).exp())
    }
}

/// How one parameter bears on the figure.
#[derive(Clone, Copy, Debug)]
struct Effect {
    size: usize,
    weight: (f64, f64),
    length: (f64, f64),
}

#[derive(Clone, Debug)]
struct Kernel {
    effects: Vec<Effect>,
    noise: (f64, f64),
}

impl Kernel {
    fn correlation(&self, one: &Setting, other: &Setting) -> f64 {
        let factor = |(effect, (one, other)): (&Effect, (&usize, &usize))| {
            let apart = share(one.abs_diff(*other), effect.size) / effect.length.0;
            (1.0 + effect.weight.0 / (1.0 + apart * apart)) / (1.0 + effect.weight.0)
        };
        self.effects.iter().zip(one.iter().zip(other)).map(factor).product()
    }

    fn log_prior(&self) -> f64 {
        self.noise.1 + self.effects.iter().map(|effect| effect.weight.1 + effect.length.1).sum::<f64>()
    }
}

pub struct Surrogate {
    settings: Vec<Setting>,
    mean: f64,
    posterior: Posterior,
}

impl Surrogate {
    /// Takes the likeliest kernel that it finds by changing one choice at a time.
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
            WEIGHTS[1..].iter().for_each(|weight| consider(&|it| it.effects[parameter].weight = *weight));
        }
        for parameter in 0..grid.sizes().len() {
            LENGTHS[1..].iter().for_each(|length| consider(&|it| it.effects[parameter].length = *length));
        }
        NOISES[1..].iter().for_each(|noise| consider(&|it| it.noise = *noise));
        Self { settings, mean, posterior }
    }

    pub fn guess(&self, setting: &Setting) -> Guess {
        let Posterior { kernel, factor, whitened, variance, .. } = &self.posterior;
        let shared = solve(factor, self.settings.iter().map(|known| kernel.correlation(setting, known)));
        let doubt = variance * (1.0 + kernel.noise.0 - dot(&shared, &shared)).max(kernel.noise.0);
        Guess { mean: self.mean + dot(&shared, whitened), scale: (3.0 * doubt).sqrt() / std::f64::consts::PI }
    }
}

/// What the measurements say under one kernel.
struct Posterior {
    kernel: Kernel,
    /// The rows of the Cholesky factor of their correlations.
    factor: Vec<Vec<f64>>,
    whitened: Vec<f64>,
    variance: f64,
    /// The log of the kernel's odds, but for a constant.
    evidence: f64,
}

impl Posterior {
    fn of(kernel: Kernel, settings: &[Setting], values: &[f64]) -> Self {
        let (mut factor, mut log_determinant) = (Vec::new(), 0.0);
        for (index, setting) in settings.iter().enumerate() {
            let mut row =
                solve(&factor, settings[..index].iter().map(|other| kernel.correlation(setting, other)));
            let rest = (1.0 + kernel.noise.0 - dot(&row, &row)).max(kernel.noise.0);
            log_determinant += rest.ln();
            row.push(rest.sqrt());
            factor.push(row);
        }
        let (whitened, count) = (solve(&factor, values.iter().copied()), values.len() as f64);
        let variance = (dot(&whitened, &whitened) / count).max(LEAST_VARIANCE);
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
