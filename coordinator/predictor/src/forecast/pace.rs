//! How soon new samples are taken in: less often as history grows, and sooner again after a surprise.

/// Until there have been this many samples, each is taken in at once.
const EAGER_SAMPLES: u64 = 32;
/// From then on they wait until they are this fraction of all so far.
const WAIT_DIVISOR: u64 = 32;
/// Brief tasks come in floods and waste little, so they wait for a larger fraction.
const BRIEF_WAIT_DIVISOR: u64 = 3;
const BRIEF_SECONDS: f64 = 0.5;
const LONGEST_WAIT: u64 = 2048;
/// The experts are judged on about this many of the samples that wait together.
const JUDGED_PER_WAIT: u64 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// How many samples there have ever been.
    count: u64,
    since_surprise: u64,
    waiting: usize,
    /// Whether the latest runs in the window were brief.
    is_brief: bool,
    recent_seconds: f64,
}

impl Pace {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn is_brief(&self) -> bool {
        self.is_brief
    }

    pub fn is_eager(&self) -> bool {
        self.count < EAGER_SAMPLES
    }

    fn wait(&self) -> u64 {
        let divisor = if self.is_brief && !self.is_eager() { BRIEF_WAIT_DIVISOR } else { WAIT_DIVISOR };
        (self.count / divisor).min(self.since_surprise / 2).clamp(1, LONGEST_WAIT)
    }

    pub fn judges_next(&self) -> bool {
        (self.waiting as u64).is_multiple_of(self.wait().div_ceil(JUDGED_PER_WAIT))
    }

    /// Returns whether the waiting samples are due. A run of unknown duration does not count as brief.
    pub fn add(&mut self, seconds: Option<f64>, is_surprise: bool) -> bool {
        self.since_surprise = if is_surprise { 0 } else { self.since_surprise + 1 };
        self.count += 1;
        self.waiting += 1;
        let seconds = seconds.unwrap_or(2.0 * BRIEF_SECONDS);
        self.recent_seconds += (seconds - self.recent_seconds) / self.count.min(EAGER_SAMPLES) as f64;
        self.waiting as u64 >= self.wait()
    }

    pub fn settle(&mut self) {
        (self.waiting, self.is_brief) = (0, self.recent_seconds < BRIEF_SECONDS);
    }
}
