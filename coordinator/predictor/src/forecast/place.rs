//! Where a task lies among others of its kind: its input size and features, on a logarithmic scale.

use highwater_common::history::Features;
use highwater_common::units::Bytes;

/// Features beyond a kind's first so many are ignored, which bounds the cost of a fit.
const MOST_FEATURES: usize = 12;
/// A feature of greater magnitude is taken for a mistake or a sentinel.
const LARGEST_FEATURE: f64 = 1e18;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// The log of the input size. An input of zero says as little as none.
    pub input: Option<f64>,
    /// In the order of the kind's [`FeatureNames`], up to the last that the task has.
    pub features: Box<[Option<f64>]>,
}

impl Place {
    /// Axis 0 is the input, and the features follow.
    pub fn along(&self, axis: usize) -> Option<f64> {
        match axis.checked_sub(1) {
            None => self.input,
            Some(feature) => *self.features.get(feature)?,
        }
    }

    pub fn axes(&self) -> usize {
        1 + self.features.len()
    }

    /// An axis that only one of the two has counts as a distance of one.
    pub fn squared_distance(&self, other: &Self) -> f64 {
        let gap = |axis| match (self.along(axis), other.along(axis)) {
            (Some(here), Some(there)) => (here - there).powi(2),
            (None, None) => 0.0,
            _ => 1.0,
        };
        (0..self.axes().max(other.axes())).map(gap).sum()
    }

    pub fn key(&self) -> PlaceKey {
        let features = self.features.iter().map(|feature| feature.map(f64::to_bits)).collect();
        PlaceKey(self.input.map(f64::to_bits), features)
    }
}

/// A [`Place`] that can be hashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlaceKey(Option<u64>, Box<[Option<u64>]>);

/// The features that a kind has shown, in order of first appearance.
#[derive(Clone, Debug, Default)]
pub struct FeatureNames(Vec<String>);

impl FeatureNames {
    /// Returns whether any was new.
    pub fn extend(&mut self, features: &Features) -> bool {
        let known = self.0.len();
        for name in features.keys() {
            if self.0.len() < MOST_FEATURES && !self.0.contains(name) {
                self.0.push(name.clone());
            }
        }
        self.0.len() > known
    }

    pub fn of_axis(&self, axis: usize) -> Option<&str> {
        self.0.get(axis.checked_sub(1)?).map(String::as_str)
    }

    pub fn place(&self, input: Option<Bytes>, features: &Features) -> Place {
        let mut features: Vec<_> = self.0.iter().map(|name| scaled(*features.get(name)?)).collect();
        while features.last() == Some(&None) {
            features.pop();
        }
        let input = input.filter(|size| *size > Bytes::ZERO).map(|size| size.as_f64().ln());
        Place { input, features: features.into() }
    }
}

/// The logarithm from 1 upwards, continued smoothly through zero for flags, fractions and negatives.
fn scaled(feature: f64) -> Option<f64> {
    (feature.abs() <= LARGEST_FEATURE).then(|| match feature {
        1.0.. => feature.ln(),
        -1.0.. => feature - 1.0,
        _ => -2.0 - (-feature).ln(),
    })
}
