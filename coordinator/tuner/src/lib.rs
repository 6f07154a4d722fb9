//! A genetic search of a grid of settings for the Pareto front of time against memory. It is pure and seeded: the
//! caller asks for a setting, measures it, and tells the result.
//!
//! A measurement is a real run, and costs far more than anything here. So each generation has hundreds of offspring,
//! a model of the results so far rates them, and only the best rated is measured.

mod acquisition;
mod front;
mod genetic;
mod grid;
mod surrogate;
mod trial;

use std::collections::BTreeSet;

use fastrand::Rng;

use acquisition::Acquisition;
pub use front::{Cost, Yardstick, front, hypervolume};
pub use grid::{Grid, Setting};
pub use trial::Trial;

/// How many of the fittest settings are parents of the next generation.
const POPULATION: usize = 16;
const OFFSPRING: usize = 256;
/// How many random settings compete with the offspring, so that no part of the grid is out of reach.
const IMMIGRANTS: usize = 64;
/// How many results the model is fitted to. Its cost grows with the cube of this.
const MAX_MODELLED: usize = 100;

#[derive(Clone, Debug)]
pub struct Tuner {
    grid: Grid,
    rng: Rng,
    /// Every setting that `ask` has returned or `tell` has been given.
    taken: BTreeSet<Setting>,
    trials: Vec<Trial>,
}

impl Tuner {
    pub fn new(grid: Grid, seed: u64) -> Self {
        Self { grid, rng: Rng::with_seed(seed), taken: BTreeSet::new(), trials: Vec::new() }
    }

    /// Returns the setting to measure next, which was never asked for or told before. Returns `None` when no setting
    /// is left.
    pub fn ask(&mut self) -> Option<Setting> {
        let fallback = self.any_untaken()?;
        let ranked = self.ranked();
        let mut candidates: BTreeSet<Setting> =
            (0..IMMIGRANTS).map(|_| self.grid.random(&mut self.rng)).chain([fallback]).collect();
        let setting = if ranked.len() < 2 || self.trials.len() < self.grid.sizes().len() + 2 {
            // There are too few results for a model, so spread the first runs over the grid.
            candidates.extend(self.grid.corners());
            self.best_of(candidates, |tuner, setting| tuner.distance_to_taken(setting))
        } else {
            let parents: Vec<&Setting> =
                ranked.iter().take(POPULATION).map(|index| &self.trials[*index].setting).collect();
            candidates.extend((0..OFFSPRING).map(|_| genetic::child(&self.grid, &parents, &mut self.rng)));
            let acquisition = Acquisition::fit(&self.grid, &self.modelled(&ranked));
            self.best_of(candidates, |_, setting| acquisition.expected_gain(setting))
        }?;
        self.taken.insert(setting.clone());
        Some(setting)
    }

    /// Records a result, with `None` for a failure. The setting need not have been asked for, which lets history
    /// seed the search. A later result for a setting replaces the earlier one.
    pub fn tell(&mut self, setting: Setting, cost: Option<Cost>) {
        assert!(self.grid.contains(&setting), "{setting:?} is not in {:?}", self.grid);
        if !self.taken.insert(setting.clone()) {
            self.trials.retain(|trial| trial.setting != setting);
        }
        self.trials.push(Trial { setting, cost });
    }

    /// Returns the settings that no other beats in both time and memory, fastest first.
    pub fn front(&self) -> Vec<(&Setting, Cost)> {
        front(self.trials.iter().filter_map(|trial| Some((&trial.setting, trial.cost?))))
    }

    /// Returns the indices of the trials that succeeded: first those on the front, then the others by their distance
    /// behind it.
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

    /// Returns the trials that the model is fitted to: the fittest ones and the latest ones.
    fn modelled(&self, ranked: &[usize]) -> Vec<&Trial> {
        let mut chosen = BTreeSet::new();
        let indices = ranked.iter().copied().take(MAX_MODELLED / 2).chain((0..self.trials.len()).rev());
        indices
            .filter(|index| chosen.insert(*index))
            .take(MAX_MODELLED)
            .map(|index| &self.trials[index])
            .collect()
    }

    fn any_untaken(&mut self) -> Option<Setting> {
        let count = self.grid.count();
        let start = self.rng.usize(..count);
        (start..count)
            .chain(0..start)
            .map(|index| self.grid.nth(index))
            .find(|setting| !self.taken.contains(setting))
    }

    /// Returns the distance from a setting to the nearest one that has been taken.
    fn distance_to_taken(&self, setting: &Setting) -> f64 {
        self.taken.iter().map(|taken| self.grid.distance(setting, taken)).fold(f64::MAX, f64::min)
    }

    /// Returns the untaken candidate with the highest score. Ties are broken at random.
    fn best_of(
        &mut self,
        candidates: BTreeSet<Setting>,
        score: impl Fn(&Self, &Setting) -> f64,
    ) -> Option<Setting> {
        let mut fresh: Vec<Setting> =
            candidates.into_iter().filter(|setting| !self.taken.contains(setting)).collect();
        self.rng.shuffle(&mut fresh);
        let scored = fresh.into_iter().map(|setting| (score(self, &setting), setting));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, setting)| setting)
    }
}
