//! The grid of all combinations of the parameters' values. It may be huge, so its settings are never stored.

use fastrand::Rng;

/// A point of the grid: for each parameter, the index of the chosen value in its list.
pub type Setting = Vec<usize>;

/// The number of values of each parameter. Neighbouring values in a list are assumed to behave alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid(Vec<usize>);

impl Grid {
    /// # Panics
    /// If a parameter has no values.
    pub fn new(sizes: impl IntoIterator<Item = usize>) -> Self {
        let sizes: Vec<usize> = sizes.into_iter().collect();
        assert!(!sizes.contains(&0), "a parameter has no values");
        Self(sizes)
    }

    pub fn sizes(&self) -> &[usize] {
        &self.0
    }

    /// The number of settings.
    pub fn count(&self) -> usize {
        self.0.iter().product()
    }

    /// Returns all settings in order, with the last parameter changing fastest.
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        (0..self.count()).map(|index| self.nth(index))
    }

    pub(crate) fn nth(&self, mut index: usize) -> Setting {
        let mut setting = vec![0; self.0.len()];
        for (value, size) in setting.iter_mut().zip(&self.0).rev() {
            *value = index % size;
            index /= size;
        }
        setting
    }

    pub(crate) fn contains(&self, setting: &Setting) -> bool {
        setting.len() == self.0.len() && setting.iter().zip(&self.0).all(|(value, size)| value < size)
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Setting {
        self.0.iter().map(|size| rng.usize(..*size)).collect()
    }

    /// Returns the settings in which every parameter has its first or its last value.
    pub(crate) fn corners(&self) -> impl Iterator<Item = Setting> {
        let corner =
            |ends: usize| self.0.iter().zip(0..).map(|(size, bit)| (ends >> bit & 1) * (size - 1)).collect();
        (0..1 << self.0.len()).map(corner)
    }

    /// Returns the Manhattan distance between two settings, with each parameter's list scaled to a length of 1.
    pub(crate) fn distance(&self, one: &Setting, other: &Setting) -> f64 {
        let apart = |((one, other), size): ((&usize, &usize), &usize)| share(one.abs_diff(*other), *size);
        one.iter().zip(other).zip(&self.0).map(apart).sum()
    }
}

/// Converts steps along a list of `size` values to a share of the way from its first value to its last.
pub(crate) fn share(steps: usize, size: usize) -> f64 {
    steps as f64 / (size - 1).max(1) as f64
}
