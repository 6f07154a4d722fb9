//! Steers how far memory is overbooked, by the pauses and the lost work that it has caused.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;

const FIRST: f64 = 0.75;
/// Below this, pauses cost more than the further tasks gain.
const LEAST: f64 = 0.25;
/// At this value, tasks start only where nearly all their peaks fit together.
const MOST: f64 = 8.0;
/// The caution settles where attempts are paused for this share of their time, or lose this share of their work.
const ALLOWED_PAUSES: f64 = 0.03;
const ALLOWED_LOSS: f64 = 0.004;
/// An attempt that went well lowers the caution by this much.
const STEP: f64 = 0.004;
/// One attempt raises the caution by at most this many steps.
const MOST_STEPS: f64 = 125.0;
/// The typical attempt is an average over about this many.
const TYPICAL_OF: f64 = 50.0;

/// The standard deviations by which the sum of a node's forecasts must stay below its capacity.
#[derive(Debug)]
pub struct Caution {
    deviations: f64,
    /// The byte-seconds of a typical attempt. Attempts count by their size, so that small ones cannot outvote large ones.
    typical_work: Option<f64>,
}

impl Default for Caution {
    fn default() -> Self {
        Self { deviations: FIRST, typical_work: None }
    }
}

impl Caution {
    pub fn deviations(&self) -> f64 {
        self.deviations
    }

    /// Learns from an attempt that had a forecast, or that ran beside attempts that had one.
    pub fn observe(&mut self, result: &AttemptResult, lost_to_neighbours: bool) {
        let byte_seconds = |time: Duration| result.peak.unwrap_or_default().as_f64() * time.as_secs_f64();
        let work = byte_seconds(result.working_time());
        if work == 0.0 || !(lost_to_neighbours || result.outcome == Outcome::Succeeded) {
            return;
        }
        let typical = self.typical_work.get_or_insert(work);
        *typical += (work - *typical) / TYPICAL_OF;
        let lost = if lost_to_neighbours { work } else { 0.0 };
        let trouble = byte_seconds(result.paused) / ALLOWED_PAUSES + lost / ALLOWED_LOSS;
        let steps = ((trouble - work) / *typical).clamp(-MOST_STEPS, MOST_STEPS);
        self.deviations = (self.deviations + steps * STEP).clamp(LEAST, MOST);
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::units::Bytes;

    use super::*;

    fn after(count: u32, attempt: impl Fn(u32) -> (Outcome, u64)) -> f64 {
        let mut caution = Caution::default();
        for number in 0..count {
            let (outcome, paused) = attempt(number);
            let (paused, peak) = (Duration::from_secs(paused), Some(Bytes::gib(1)));
            let duration = Duration::from_secs(100) + paused;
            let result = AttemptResult { peak, duration, paused, ..AttemptResult::unmeasured(outcome, "") };
            caution.observe(&result, outcome == Outcome::GaveWay);
        }
        caution.deviations()
    }

    #[test]
    fn it_falls_while_all_goes_well_and_rises_with_pauses_and_lost_work() {
        assert_eq!(after(1000, |_| (Outcome::Succeeded, 1)), LEAST);
        assert!(after(100, |_| (Outcome::Succeeded, 20)) > 3.0);
        let one_in_fifty = |number| (if number % 50 == 0 { Outcome::GaveWay } else { Outcome::Succeeded }, 0);
        assert!(after(200, one_in_fifty) > FIRST + 1.0);
        assert_eq!(after(1000, |_| (Outcome::GaveWay, 0)), MOST);
        assert_eq!(after(1000, |_| (Outcome::Failed, 0)), FIRST);
    }
}
