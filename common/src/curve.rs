//! An attempt's memory over time, in a bounded number of points.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

pub const MOST_POINTS: usize = 48;
const FIRST_STEP: Duration = Duration::from_millis(500);

/// The highest value of each figure during one step of time. A point is stored as four numbers of KiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 4]", into = "[u64; 4]")]
pub struct Point {
    pub used: Bytes,
    pub reserved: Bytes,
    pub cap: Bytes,
    /// The heap in use by the attempt's JVMs.
    pub heap: Bytes,
}

impl From<[u64; 4]> for Point {
    fn from(figures: [u64; 4]) -> Self {
        let [used, reserved, cap, heap] = figures.map(|kib| Bytes(kib.saturating_mul(1024)));
        Self { used, reserved, cap, heap }
    }
}

impl From<Point> for [u64; 4] {
    fn from(Point { used, reserved, cap, heap }: Point) -> Self {
        [used, reserved, cap, heap].map(|bytes| bytes.0 >> 10)
    }
}

impl Point {
    fn max_with(self, other: Self) -> Self {
        Self {
            used: self.used.max(other.used),
            reserved: self.reserved.max(other.reserved),
            cap: self.cap.max(other.cap),
            heap: self.heap.max(other.heap),
        }
    }
}

/// One point for each step of time since the attempt's start. When there are too many points, the step is doubled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Curve {
    doublings: u32,
    points: Vec<Point>,
}

impl Curve {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    pub fn step(&self) -> Duration {
        FIRST_STEP.saturating_mul(2_u32.saturating_pow(self.doublings))
    }

    /// Records a sample taken at `age`. Steps that had no sample repeat the point before them.
    pub fn add(&mut self, age: Duration, point: Point) {
        let age = age.min(crate::units::duration::LONGEST);
        let position =
            |curve: &Self| usize::try_from(age.as_millis() / curve.step().as_millis()).unwrap_or(usize::MAX);
        while position(self) >= MOST_POINTS {
            self.points = self.points.chunks(2).map(|pair| pair[0].max_with(pair[pair.len() - 1])).collect();
            self.doublings += 1;
        }
        let (position, last) = (position(self), self.points.last().copied());
        if let Some(known) = self.points.get_mut(position) {
            *known = known.max_with(point);
        } else {
            self.points.resize(position, last.unwrap_or(point));
            self.points.push(point);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_samples_stays_small_and_keeps_its_spike_in_place() {
        let (mut curve, spike) = (Curve::default(), 1_000_000);
        for second in (0..2_600_000).step_by(10) {
            let used = Bytes::gib(if second == spike { 900 } else { 100 });
            curve.add(Duration::from_secs(second), Point { used, reserved: used, cap: used, heap: used });
        }
        let highest = curve.points().iter().position(|point| point.used == Bytes::gib(900)).unwrap();
        assert_eq!(highest as u64, spike / curve.step().as_secs());
        assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&curve.points().len()));
        assert!(serde_json::to_vec(&curve).unwrap().len() < 2200);
    }
}
