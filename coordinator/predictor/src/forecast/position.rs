//! A task's position among the tasks of its kind: a vector of its input size and its features, on log scales.

use highwater_common::history::Features;
use highwater_common::units::Bytes;

/// Only this many of a kind's features are used, which bounds the cost of a fit.
const MAX_FEATURES: usize = 12;
/// A feature of greater magnitude is taken for a mistake or a sentinel.
const MAX_FEATURE: f64 = 1e18;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    /// The log of the input size. An input of zero bytes counts as unknown.
    pub input: Option<f64>,
    /// The scaled features in the order of the kind's [`FeatureNames`], up to the last one that the task has.
    pub features: Box<[Option<f64>]>,
}

impl Position {
    /// Returns the coordinate on one axis. Axis 0 is the input size, and the features follow.
    pub fn along(&self, axis: usize) -> Option<f64> {
        match axis.checked_sub(1) {
            None => self.input,
            Some(feature) => *self.features.get(feature)?,
        }
    }

    /// Returns whether the task has neither an input size nor features.
    pub fn is_unknown(&self) -> bool {
        self.input.is_none() && self.features.is_empty()
    }

    pub fn axes(&self) -> usize {
        1 + self.features.len()
    }

    /// An axis that only one of the two positions has adds 1.
    pub fn squared_distance(&self, other: &Self) -> f64 {
        let gap = |axis| match (self.along(axis), other.along(axis)) {
            (Some(here), Some(there)) => (here - there).powi(2),
            (None, None) => 0.0,
            _ => 1.0,
        };
        (0..self.axes().max(other.axes())).map(gap).sum()
    }

    pub fn key(&self) -> PositionKey {
        let features = self.features.iter().map(|feature| feature.map(f64::to_bits)).collect();
        PositionKey(self.input.map(f64::to_bits), features)
    }
}

/// A [`Position`] that can be hashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PositionKey(Option<u64>, Box<[Option<u64>]>);

/// The names of the features that a kind's tasks have had, in order of first appearance.
#[derive(Clone, Debug, Default)]
pub struct FeatureNames(Vec<String>);

impl FeatureNames {
    /// Adds the names of these features, and returns whether any was new.
    pub fn extend(&mut self, features: &Features) -> bool {
        let known = self.0.len();
        for name in features.keys() {
            if self.0.len() < MAX_FEATURES && !self.0.contains(name) {
                self.0.push(name.clone());
            }
        }
        self.0.len() > known
    }

    pub fn of_axis(&self, axis: usize) -> Option<&str> {
        self.0.get(axis.checked_sub(1)?).map(String::as_str)
    }

    pub fn position(&self, input: Option<Bytes>, features: &Features) -> Position {
        let mut features: Vec<_> = self.0.iter().map(|name| scaled(*features.get(name)?)).collect();
        while features.last() == Some(&None) {
            features.pop();
        }
        let input = input.filter(|size| *size > Bytes::ZERO).map(|size| size.as_f64().ln());
        Position { input, features: features.into() }
    }
}

/// Scales a feature: its logarithm from 1 upwards, continued smoothly through zero for flags, fractions and negative
/// numbers.
fn scaled(feature: f64) -> Option<f64> {
    (feature.abs() <= MAX_FEATURE).then(|| match feature {
        1.0.. => feature.ln(),
        -1.0.. => feature - 1.0,
        _ => -2.0 - (-feature).ln(),
    })
}
