//! Decides when pending samples are put to use. Batches grow with the history, and shrink again after a surprise.

/// Until there have been this many samples, each is put to use at once.
const EAGER_SAMPLES: u64 = 32;
/// After that, the size of a batch is the number of samples so far divided by this.
const BATCH_DIVISOR: u64 = 32;
/// Brief tasks come in great numbers and waste little, so their batches are larger.
const BRIEF_BATCH_DIVISOR: u64 = 3;
const BRIEF_SECONDS: f64 = 0.5;
const MAX_BATCH: u64 = 2048;
/// The experts are scored on about this many samples of each batch.
const SCORED_PER_BATCH: u64 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Batching {
    /// How many samples there have ever been.
    count: u64,
    since_surprise: u64,
    pending: usize,
    /// Whether the latest runs in the window were brief.
    is_brief: bool,
    recent_seconds: f64,
}

impl Batching {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn pending(&self) -> usize {
        self.pending
    }

    pub fn is_brief(&self) -> bool {
        self.is_brief
    }

    pub fn is_eager(&self) -> bool {
        self.count < EAGER_SAMPLES
    }

    fn batch_size(&self) -> u64 {
        let divisor = if self.is_brief && !self.is_eager() { BRIEF_BATCH_DIVISOR } else { BATCH_DIVISOR };
        (self.count / divisor).min(self.since_surprise / 2).clamp(1, MAX_BATCH)
    }

    pub fn scores_next(&self) -> bool {
        (self.pending as u64).is_multiple_of(self.batch_size().div_ceil(SCORED_PER_BATCH))
    }

    /// Counts a new sample, and returns whether the batch is full. A run of unknown duration does not count as
    /// brief.
    pub fn add(&mut self, seconds: Option<f64>, is_surprise: bool) -> bool {
        self.since_surprise = if is_surprise { 0 } else { self.since_surprise + 1 };
        self.count += 1;
        self.pending += 1;
        let seconds = seconds.unwrap_or(2.0 * BRIEF_SECONDS);
        self.recent_seconds += (seconds - self.recent_seconds) / self.count.min(EAGER_SAMPLES) as f64;
        self.pending as u64 >= self.batch_size()
    }

    pub fn flush(&mut self) {
        self.pending = 0;
        self.is_brief = self.recent_seconds < BRIEF_SECONDS;
    }
}
