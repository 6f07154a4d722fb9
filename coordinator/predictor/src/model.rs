//! One kind's model: the largest recent peak, scaled up for a larger input.

use std::collections::VecDeque;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::{Bytes, duration};

use crate::{DurationEstimate, MemoryEstimate, Query};

/// How many of a kind's latest observations count.
pub const WINDOW: usize = 8;
const MARGIN: f64 = 1.1;

#[derive(Clone, Debug, Default)]
pub struct Model {
    successes: VecDeque<Observation>,
    /// A cap that was outgrown since the last success.
    exceeded: Option<Bytes>,
    revision: u64,
}

impl Model {
    pub fn observe(&mut self, observation: &Observation) {
        match observation.outcome {
            Outcome::Succeeded => {
                if self.successes.len() == WINDOW {
                    self.successes.pop_front();
                }
                self.successes.push_back(observation.clone());
                self.exceeded = None;
            }
            Outcome::OutOfMemory => self.exceeded = self.exceeded.max(observation.peak_bytes),
            _ => return,
        }
        self.revision += 1;
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn memory(&self, query: &Query) -> Option<MemoryEstimate> {
        let growth = |seen: &Observation| match (query.input, seen.input_bytes) {
            (Some(now), Some(then)) if then > Bytes::ZERO => (now.as_f64() / then.as_f64()).max(1.0),
            _ => 1.0,
        };
        let peaks =
            self.successes.iter().filter_map(|seen| Some(seen.peak_bytes?.times(growth(seen) * MARGIN)));
        let first = peaks.chain(self.exceeded.max(query.exceeded).map(|cap| cap.times(2.0))).max()?;
        let doubled = |last: &Bytes| (*last < query.largest).then(|| last.times(2.0).min(query.largest));
        let ladder = std::iter::successors(Some(first.max(Bytes(1))), doubled).collect();
        Some(MemoryEstimate { ladder, observations: self.successes.len() })
    }

    pub fn duration(&self, _query: &Query) -> Option<DurationEstimate> {
        let seconds: Vec<f64> =
            self.successes.iter().filter_map(|seen| Some(seen.duration?.as_secs_f64())).collect();
        let count = seconds.len() as f64;
        let mean = seconds.iter().sum::<f64>() / count;
        let variance = seconds.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        (!seconds.is_empty()).then(|| DurationEstimate {
            mean: duration::from_seconds(mean),
            deviation: duration::from_seconds(variance.sqrt()),
        })
    }
}
