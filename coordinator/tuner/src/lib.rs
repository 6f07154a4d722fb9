//! A genetic search of a grid of settings for the Pareto front of time against memory. Pure and seeded: the
//! caller asks for a setting, measures it, and tells the result.
//!
//! A measurement is a real run, and costs far more than anything here. So each generation breeds hundreds of
//! offspring, and only the one that a model of the results so far expects most of is measured.

mod breeding;
mod front;
mod grid;
mod screen;
mod surrogate;

use std::collections::BTreeSet;

use fastrand::Rng;

pub use front::{Cost, Yardstick, front, hypervolume};
pub use grid::{Grid, Setting};
use screen::Screen;

/// How many of the fittest settings breed.
const POPULATION: usize = 16;
const OFFSPRING: usize = 256;
/// Settings drawn at random beside the offspring, so that no part of the grid is out of reach.
const IMMIGRANTS: usize = 64;
/// How many results the model is fitted to. Its cost grows with the cube of this.
const MOST_MODELLED: usize = 100;

/// What became of a setting.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub setting: Setting,
    /// `None` if it failed, or ran out of memory or time.
    pub cost: Option<Cost>,
}

#[derive(Clone, Debug)]
pub struct Tuner {
    grid: Grid,
    rng: Rng,
    /// All that was asked for or told.
    taken: BTreeSet<Setting>,
    trials: Vec<Trial>,
}

impl Tuner {
    pub fn new(grid: Grid, seed: u64) -> Self {
        Self { grid, rng: Rng::with_seed(seed), taken: BTreeSet::new(), trials: Vec::new() }
    }

    /// The setting to measure next, which was never asked for or told before. `None` when none is left.
    pub fn ask(&mut self) -> Option<Setting> {
        let spare = self.any_untaken()?;
        let ranked = self.ranked();
        let mut candidates: BTreeSet<Setting> =
            (0..IMMIGRANTS).map(|_| self.grid.random(&mut self.rng)).chain([spare]).collect();
        let setting = if ranked.len() < 2 || self.trials.len() < self.grid.sizes().len() + 2 {
            candidates.extend(self.grid.corners());
            self.best_of(candidates, |tuner, setting| tuner.remoteness(setting))
        } else {
            let parents: Vec<&Setting> =
                ranked.iter().take(POPULATION).map(|index| &self.trials[*index].setting).collect();
            candidates.extend((0..OFFSPRING).map(|_| breeding::child(&self.grid, &parents, &mut self.rng)));
            let screen = Screen::fit(&self.grid, &self.modelled(&ranked));
            self.best_of(candidates, |_, setting| screen.promise(setting))
        }?;
        self.taken.insert(setting.clone());
        Some(setting)
    }

    /// Records a result. It need not have been asked for, which is how history seeds the search. A further
    /// result of a setting replaces the earlier one.
    pub fn tell(&mut self, setting: Setting, cost: Option<Cost>) {
        assert!(self.grid.contains(&setting), "{setting:?} is not in {:?}", self.grid);
        if !self.taken.insert(setting.clone()) {
            self.trials.retain(|trial| trial.setting != setting);
        }
        self.trials.push(Trial { setting, cost });
    }

    /// The settings that no other beats in both time and memory, fastest first.
    pub fn front(&self) -> Vec<(&Setting, Cost)> {
        front(self.trials.iter().filter_map(|trial| Some((&trial.setting, trial.cost?))))
    }

    /// The indices of the trials that succeeded: the front, and then the others by their distance behind it.
    fn ranked(&self) -> Vec<usize> {
        let front = self.front();
        let lag = |cost: Cost| front.iter().map(|(_, ahead)| ahead.lead_over(cost)).fold(0.0, f64::max);
        let mut lags: Vec<(f64, usize)> = self
            .trials
            .iter()
            .zip(0..)
            .filter_map(|(trial, index)| Some((lag(trial.cost?), index)))
            .collect();
        lags.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
        lags.into_iter().map(|(_, index)| index).collect()
    }

    /// The fittest trials, and the latest.
    fn modelled(&self, ranked: &[usize]) -> Vec<&Trial> {
        let mut chosen = BTreeSet::new();
        let indices = ranked.iter().copied().take(MOST_MODELLED / 2).chain((0..self.trials.len()).rev());
        indices
            .filter(|index| chosen.insert(*index))
            .take(MOST_MODELLED)
            .map(|index| &self.trials[index])
            .collect()
    }

    fn any_untaken(&mut self) -> Option<Setting> {
        let count = self.grid.count();
        let start = self.rng.usize(..count);
        (start..count).chain(0..start).map(|index| self.grid.nth(index)).find(|it| !self.taken.contains(it))
    }

    /// How far a setting is from the nearest that has been taken.
    fn remoteness(&self, setting: &Setting) -> f64 {
        self.taken.iter().map(|taken| self.grid.distance(setting, taken)).fold(f64::MAX, f64::min)
    }

    /// Chance settles a tie.
    fn best_of(
        &mut self,
        candidates: BTreeSet<Setting>,
        score: impl Fn(&Self, &Setting) -> f64,
    ) -> Option<Setting> {
        let mut fresh: Vec<Setting> = candidates.into_iter().filter(|it| !self.taken.contains(it)).collect();
        self.rng.shuffle(&mut fresh);
        let scored = fresh.into_iter().map(|setting| (score(self, &setting), setting));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, setting)| setting)
    }
}
