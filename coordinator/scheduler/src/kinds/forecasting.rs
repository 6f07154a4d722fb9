//! Works out a task's memory over time from what is known of its kind.

use highwater_common::units::Bytes;
use highwater_predictor::Predictor;

use super::TaskFacts;
use crate::memory_forecast::MemoryForecast;

impl TaskFacts<'_> {
    /// Returns `None` if the kind has no shape.
    pub fn memory_forecast(&self, reservation: Bytes, predictor: &mut Predictor) -> Option<MemoryForecast> {
        let shape = predictor.shape(self.kind)?;
        let typical = self.memory_estimate(Bytes::MAX, predictor)?.typical;
        Some(MemoryForecast::new(&shape, typical, reservation))
    }
}
