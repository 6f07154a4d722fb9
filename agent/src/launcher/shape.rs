//! Records an attempt's memory over its working time, in bounded space, to report its [`Shape`]. Pure.

use std::time::Duration;

use highwater_common::shape::Shape;
use highwater_common::units::Bytes;

/// A briefer attempt has too few samples to have a shape.
const SHORTEST: Duration = Duration::from_millis(200);
const FIRST_STEP: Duration = Duration::from_millis(10);
/// When there are more steps than this, neighbours are merged.
const MOST_STEPS: usize = 256;
/// A peak that is this many times the highest sample was reached after the last sample.
const MISSED_PEAK: f64 = 1.1;

/// The most memory in each equal step of time so far.
#[derive(Clone, Debug, Default)]
pub struct ShapeRecorder {
    doublings: u32,
    steps: Vec<Bytes>,
    latest: Bytes,
}

impl ShapeRecorder {
    /// `worked` is the attempt's age without its pauses, and `spike` is what it is known to have reached since the last
    /// sample. Nothing shows when the memory changed between two samples, so all that time counts at the highest.
    pub fn add(&mut self, worked: Duration, used: Bytes, spike: Bytes) {
        while self.position(worked) >= MOST_STEPS {
            self.steps = self.steps.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
            self.doublings += 1;
        }
        let since_last_sample = used.max(spike).max(std::mem::replace(&mut self.latest, used));
        if let Some(last) = self.steps.last_mut() {
            *last = since_last_sample.max(*last);
        }
        self.steps.resize(self.steps.len().max(self.position(worked) + 1), since_last_sample);
    }

    fn position(&self, worked: Duration) -> usize {
        usize::try_from(worked.as_millis() / (FIRST_STEP.as_millis() << self.doublings)).unwrap_or(usize::MAX)
    }

    /// `worked` is the attempt's whole working time. A peak that no sample has shown is put at the end.
    pub fn finish(&self, worked: Duration, peak: Bytes) -> Option<Shape> {
        let highest = self.steps.iter().max().filter(|_| worked >= SHORTEST)?;
        let missed = if peak > highest.times(MISSED_PEAK) { peak } else { Bytes::ZERO };
        let mut whole = self.clone();
        whole.add(worked, self.latest, missed);
        Shape::of(&whole.steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples an attempt of 160 s every 250 ms. `use_at` gives its MiB and its spike at a second.
    fn recorded(peak: u64, use_at: impl Fn(u64) -> (u64, u64)) -> [u8; Shape::STEPS] {
        let mut recorder = ShapeRecorder::default();
        for quarter in 0..640 {
            let (used, spike) = use_at(quarter / 4);
            recorder.add(Duration::from_millis(quarter * 250), Bytes::mib(used), Bytes::mib(spike));
        }
        assert!(recorder.steps.len() <= MOST_STEPS);
        recorder.finish(Duration::from_secs(160), Bytes::mib(peak)).unwrap().0
    }

    #[test]
    fn rises_falls_and_spikes_keep_their_places() {
        let shape = recorded(100, |second| (if (43..77).contains(&second) { 100 } else { 20 }, 0));
        assert_eq!(shape[2..10], [20, 20, 100, 100, 100, 100, 20, 20]);
        assert_eq!(recorded(100, |second| (20, if second == 15 { 100 } else { 0 }))[..3], [20, 100, 20]);
    }

    #[test]
    fn a_peak_after_the_last_sample_is_at_the_end_and_a_brief_attempt_has_no_shape() {
        assert_eq!(recorded(100, |_| (20, 0))[13..], [20, 20, 100]);
        let mut brief = ShapeRecorder::default();
        brief.add(FIRST_STEP, Bytes::mib(5), Bytes::ZERO);
        assert_eq!(brief.finish(SHORTEST / 2, Bytes::mib(5)), None);
    }
}
