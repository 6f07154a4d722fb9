//! What one kind lends to its relatives, and what a kind takes from all those of its pipeline.

use highwater_common::history::Observation;
use highwater_common::sizing::LEARNED_FLOOR;
use highwater_common::units::Bytes;

use crate::forecast::ASSUMED_POWER;

/// A kind's spread and power are taken from this many of its first runs, since they are lent to short histories.
pub const FIRST_RUNS: usize = 8;
/// The spread of kinds in general, on the log scale.
const USUAL_SPREAD: f64 = 0.1;
/// What is usual counts as this many kinds of a pipeline, so that one odd kind does not mislead the others.
const USUAL_KINDS: f64 = 2.0;
/// Unlike tasks are expected once this many kinds have had them, if those are a quarter of the kinds that could.
const LEAST_UNLIKE_KINDS: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Profile {
    pub largest: Largest,
    /// The sum and the number of the errors of its first forecasts, on the log scale.
    errors: (f64, u32),
    /// The power of the input with which its need grows, once its inputs have differed.
    pub power: Option<f64>,
    /// Whether a task with no input size or features has needed far more than earlier ones. `None` until there has
    /// been a second such task.
    pub has_unlike_tasks: Option<bool>,
}

/// The most that any task of a kind has had or needed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Largest {
    /// This is zero until a task has been measured.
    pub need: Bytes,
    pub input: Option<Bytes>,
    pub share_of_request: Option<f64>,
}

impl Largest {
    /// Takes in an attempt that needed at least `need`.
    pub fn include(&mut self, need: Bytes, observation: &Observation) {
        self.need = self.need.max(need);
        self.input = self.input.max(observation.input_bytes.filter(|input| *input > Bytes::ZERO));
        if let Some(request) = observation.requested_bytes.filter(|request| *request > Bytes::ZERO) {
            let share = need.as_f64() / request.as_f64();
            self.share_of_request = Some(self.share_of_request.map_or(share, |most| most.max(share)));
        }
    }
}

impl Profile {
    /// Takes in the error of one forecast. Both sizes are logs.
    pub fn include_error(&mut self, forecast: f64, need: f64) {
        self.errors.0 += excess(forecast, need).abs().min(1.0);
        self.errors.1 += 1;
    }

    fn spread(&self) -> Option<f64> {
        let (sum, count) = self.errors;
        (count > 0).then(|| sum / f64::from(count))
    }
}

/// Returns how far one log size lies above another. Tiny needs vary widely and say nothing of larger ones, so both
/// count as at least the smallest cap.
pub fn excess(base: f64, size: f64) -> f64 {
    let floor = LEARNED_FLOOR.as_f64().ln();
    size.max(floor) - base.max(floor)
}

/// What a kind expects of itself, going by the other kinds of its pipeline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectation {
    /// The number of those kinds.
    pub kinds: usize,
    /// How far needs lie from a kind's first forecasts, on the log scale.
    pub spread: f64,
    /// The power of the input with which needs grow.
    pub power: f64,
    /// Whether tasks that have no input size or features to tell them apart often differ all the same.
    pub has_unlike_tasks: bool,
}

impl Expectation {
    pub fn of<'a>(profiles: impl Iterator<Item = &'a Profile>) -> Self {
        let (mut spread, mut power) = (Mean::around(USUAL_SPREAD), Mean::around(ASSUMED_POWER));
        let (mut kinds, mut alike, mut unlike) = (0, 0, 0);
        for profile in profiles {
            kinds += 1;
            spread.include(profile.spread());
            power.include(profile.power);
            alike += usize::from(profile.has_unlike_tasks == Some(false));
            unlike += usize::from(profile.has_unlike_tasks == Some(true));
        }
        Self {
            kinds,
            spread: spread.value(),
            power: power.value(),
            has_unlike_tasks: unlike >= LEAST_UNLIKE_KINDS && 4 * unlike >= alike + unlike,
        }
    }

    /// Returns how much the pipeline counts: 0 for a kind that is alone, and nearly 1 among many kinds.
    pub fn weight(self) -> f64 {
        self.kinds as f64 / (self.kinds as f64 + USUAL_KINDS)
    }
}

/// A mean over kinds that is drawn towards what is usual.
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn around(usual: f64) -> Self {
        Self { sum: usual * USUAL_KINDS, count: USUAL_KINDS }
    }

    fn include(&mut self, value: Option<f64>) {
        if let Some(value) = value {
            self.sum += value;
            self.count += 1.0;
        }
    }

    fn value(&self) -> f64 {
        self.sum / self.count
    }
}
