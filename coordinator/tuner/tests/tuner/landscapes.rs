//! Made-up programs. Each seed gives another of the same family, with its best settings elsewhere.

use std::collections::BTreeMap;

use fastrand::Rng;
use highwater_tuner::{Cost, Grid, Setting, Tuner};

/// A measurement is off by about this share.
const TIME_NOISE: f64 = 0.05;
const MEMORY_NOISE: f64 = 0.01;

/// Takes each value as a share of its list, and eight numbers from 0 to 1 that make the program what it is.
type Shape = fn(&[f64], &[f64]) -> Option<Cost>;

pub struct Family {
    pub name: &'static str,
    pub sizes: &'static [usize],
    pub shape: Shape,
}

pub const FAMILIES: [Family; 6] = [
    Family { name: "workers and buffers", sizes: &[6, 5, 3], shape: workers },
    Family { name: "two bowls", sizes: &[5, 4, 4], shape: bowls },
    Family { name: "a cliff", sizes: &[10, 3, 2], shape: cliff },
    Family { name: "an unordered choice", sizes: &[6, 4, 4], shape: unordered },
    Family { name: "failures", sizes: &[6, 5, 3], shape: failures },
    Family { name: "ripples", sizes: &[5, 4, 3, 2], shape: ripples },
];

/// Workers help until they contend, a buffer has a best size, and the last parameter only costs.
fn workers(x: &[f64], own: &[f64]) -> Option<Cost> {
    let (workers, buffer) = (32f64.powf(x[0]), 256f64.powf(x[1]));
    let parallel = 0.05 + 1.0 / workers + (0.005 + 0.03 * own[0]) * workers;
    let time = parallel * (1.0 + (1.0 + 4.0 * own[1]) / buffer + buffer / 100.0) * (1.0 + x[2]);
    Some(Cost { time, memory: (10.0 + 40.0 * own[2] + workers * (4.0 + buffer)) * (1.0 + 0.5 * x[2]) })
}

/// Time and memory are each least at a point of their own, inside the grid.
pub fn bowls(x: &[f64], own: &[f64]) -> Option<Cost> {
    let bowl = |turn: usize| {
        let centre = own.iter().cycle().skip(turn);
        (3.0 * x.iter().zip(centre).map(|(x, centre)| (x - centre).powi(2)).sum::<f64>()).exp()
    };
    Some(Cost { time: bowl(0), memory: bowl(4) })
}

/// It spills to disk until its buffer holds the data, and compressing helps only while it spills.
fn cliff(x: &[f64], own: &[f64]) -> Option<Cost> {
    let spills = x[0] < 0.3 + 0.5 * own[0];
    let time = if spills { (4.0 - x[0]) * (1.0 - 0.3 * x[2]) } else { 1.0 + 0.5 * x[2] };
    Some(Cost { time: time / (1.0 + own[1] * x[1]), memory: 100f64.powf(x[0]) * (1.0 + x[1]) + 3.0 * x[2] })
}

/// The first parameter picks an algorithm, whose place in the list says nothing.
fn unordered(x: &[f64], own: &[f64]) -> Option<Cost> {
    let mut algorithm = Rng::with_seed((x[0] + own[0]).to_bits());
    let time = 2.0 * algorithm.f64() - x[1] + 2.0 * (x[2] - algorithm.f64()).powi(2);
    Some(Cost { time: time.exp(), memory: (2.0 * algorithm.f64() + 1.5 * x[1] + 0.5 * x[2]).exp() })
}

/// Large settings run out of memory, slow ones out of time, and one pair of values is refused.
fn failures(x: &[f64], own: &[f64]) -> Option<Cost> {
    let is_refused = x[2] == 0.0 && x[1] == 0.25;
    workers(x, own).filter(|cost| cost.memory < 250.0 && cost.time < 3.0 && !is_refused)
}

/// Many local optima, on a slope along which the parameters interact.
fn ripples(x: &[f64], own: &[f64]) -> Option<Cost> {
    let ripple: f64 = x.iter().zip(own).map(|(x, phase)| 0.2 * (9.0 * x + 6.0 * phase).sin()).sum();
    let time = ripple - 1.5 * x[0] * x[1] + (x[2] - x[3]).powi(2);
    Some(Cost { time: time.exp(), memory: (x[0] + x[1] + own[4] * x[2] - own[5] * x[3]).exp() })
}

pub struct Landscape {
    pub grid: Grid,
    shape: Shape,
    own: Vec<f64>,
    rng: Rng,
}

impl Landscape {
    pub fn new(family: &Family, seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let own = (0..8).map(|_| rng.f64()).collect();
        Self { grid: Grid::new(family.sizes.iter().copied()), shape: family.shape, own, rng }
    }

    pub fn truth(&self, setting: &Setting) -> Option<Cost> {
        let share = |(place, size): (&usize, &usize)| *place as f64 / (size - 1) as f64;
        (self.shape)(&setting.iter().zip(self.grid.sizes()).map(share).collect::<Vec<_>>(), &self.own)
    }

    pub fn truths(&self) -> Vec<Cost> {
        self.grid.settings().filter_map(|setting| self.truth(&setting)).collect()
    }

    pub fn measure(&mut self, setting: &Setting) -> Option<Cost> {
        let Cost { time, memory } = self.truth(setting)?;
        let mut noise =
            |deviation: f64| (deviation * ((0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0)).exp();
        Some(Cost { time: time * noise(TIME_NOISE), memory: memory * noise(MEMORY_NOISE) })
    }

    /// Goes on with a search, and gives the settings that it asked for.
    pub fn search(&mut self, tuner: &mut Tuner, runs: usize) -> Vec<Setting> {
        let step = |_| {
            let setting = tuner.ask()?;
            tuner.tell(setting.clone(), self.measure(&setting));
            Some(setting)
        };
        (0..runs).map_while(step).collect()
    }

    /// Measures different settings at random.
    pub fn draw(&mut self, runs: usize) -> BTreeMap<Setting, Option<Cost>> {
        let mut drawn = BTreeMap::new();
        while drawn.len() < runs {
            let setting: Setting = self.grid.sizes().iter().map(|size| self.rng.usize(..*size)).collect();
            drawn.insert(setting.clone(), self.measure(&setting));
        }
        drawn
    }
}
