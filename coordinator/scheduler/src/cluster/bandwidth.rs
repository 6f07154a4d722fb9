//! How fast data has reached a node, as measured by its fetches.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, duration};

/// The bandwidth that is assumed until one is measured, in bytes a second. It is about that of gigabit Ethernet.
pub const ASSUMED_BANDWIDTH: f64 = 100e6;
/// A smaller transfer shows latency, and not bandwidth.
pub const LEAST_MEASURED: Bytes = Bytes::mib(1);
/// The weight that the earlier transfers keep with each new one.
const KEPT_WEIGHT: f64 = 0.7;
/// A node remembers its bandwidth from this many sources. Others count at its mean.
const MOST_SOURCES: usize = 32;

/// Bytes a second, with recent and large transfers counting most.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    bytes: f64,
    seconds: f64,
}

impl Rate {
    pub fn add(&mut self, bytes: Bytes, time: Duration) {
        self.bytes = self.bytes * KEPT_WEIGHT + bytes.as_f64();
        self.seconds = self.seconds * KEPT_WEIGHT + time.as_secs_f64();
    }

    pub fn bytes_per_second(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.bytes / self.seconds)
    }
}

#[derive(Debug, Default)]
pub struct Bandwidth {
    overall: Rate,
    /// The source `None` is anything that is not a node.
    by_source: BTreeMap<Option<NodeName>, Rate>,
}

impl Bandwidth {
    pub fn add(&mut self, source: &Option<NodeName>, bytes: Bytes, time: Duration) {
        self.overall.add(bytes, time);
        if self.by_source.len() < MOST_SOURCES || self.by_source.contains_key(source) {
            self.by_source.entry(source.clone()).or_default().add(bytes, time);
        }
    }

    pub fn overall(&self) -> Option<f64> {
        self.overall.bytes_per_second()
    }

    pub fn from(&self, source: &Option<NodeName>) -> Option<f64> {
        self.by_source.get(source).and_then(|rate| rate.bytes_per_second()).or(self.overall())
    }
}

pub fn time_to_move(bytes: Bytes, bytes_per_second: f64) -> Duration {
    duration::from_seconds(bytes.as_f64() / bytes_per_second)
}
