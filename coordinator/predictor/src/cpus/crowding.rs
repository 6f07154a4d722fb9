//! Notices a kind that uses little cpu but slows down when many tasks run at once, because they all wait for one disk
//! or one service. Such tasks look ever more idle as more of them run, so cpu use alone would never stop the widening.
//!
//! Successes are grouped into levels by the number of attempts on their node: 1, 2 to 3, 4 to 7, and so on. The most
//! crowded level is compared with the quieter ones.

use highwater_common::history::Observation;
use highwater_common::units::{Time, duration};

/// The most crowded level must have this many successes to be believed.
const FEWEST_SUCCESSES: u32 = 3;
/// A level's means cover about this many of its latest successes.
const AVERAGED_SUCCESSES: u32 = 8;
/// Tasks must take at least this many times as long for their crowding to be limited.
const NOTABLE_SLOWDOWN: f64 = 2.0;
/// A level is forgotten after so many rounds of the most crowded level, counted both in successes and in time. A
/// limit is then lifted, which shows whether it is still needed.
const ROUNDS_REMEMBERED: f64 = 8.0;
/// Less cpu time than this says nothing about how much work a task did.
const SLIGHT_CPU_SECONDS: f64 = 0.02;

/// Returns the mean number of attempts on the node while this one ran, itself included.
pub fn at_once(observation: &Observation) -> Option<f64> {
    observation.co_running.filter(|others| (0.0..1e6).contains(others)).map(|others| others + 1.0)
}

/// Running means over the latest successes of one level.
#[derive(Clone, Copy, Debug, Default)]
struct Level {
    successes: u32,
    at_once: f64,
    /// The log of the duration, less the time spent waiting for cpus.
    log_seconds: f64,
    log_cpu_seconds: f64,
    /// The number of the kind's success that came last to this level, and when that ended.
    last_serial: u64,
    last_end: Option<Time>,
}

impl Level {
    /// Returns how many times as long the same work takes here as on another level.
    fn slowdown_over(&self, other: &Self) -> f64 {
        // Tasks that used more cpu time did more work, which explains that much of their longer duration.
        let more_work = (self.log_cpu_seconds - other.log_cpu_seconds).max(0.0);
        (self.log_seconds - other.log_seconds - more_work).exp()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Crowding {
    /// From the quietest level up. A level with no successes is unknown.
    levels: Vec<Level>,
    serial: u64,
}

impl Crowding {
    /// Takes a success.
    pub fn observe(&mut self, observation: &Observation) {
        let (Some(at_once), Some(length), Some(cpu_time)) =
            (at_once(observation), observation.duration, observation.cpu_time)
        else {
            return;
        };
        let unhindered = length.saturating_sub(observation.cpu_wait.unwrap_or_default()).max(length / 10);
        let index = whole(at_once).ilog2() as usize;
        if self.levels.len() <= index {
            self.levels.resize(index + 1, Level::default());
        }
        self.serial += 1;
        let level = &mut self.levels[index];
        level.successes = (level.successes + 1).min(AVERAGED_SUCCESSES);
        let rate = 1.0 / f64::from(level.successes);
        let update = |mean: &mut f64, value: f64| *mean += rate * (value - *mean);
        update(&mut level.at_once, at_once);
        update(&mut level.log_seconds, (unhindered.as_secs_f64() + SLIGHT_CPU_SECONDS).ln());
        update(&mut level.log_cpu_seconds, (cpu_time.as_secs_f64() + SLIGHT_CPU_SECONDS).ln());
        (level.last_serial, level.last_end) = (self.serial, observation.ended_at);
        self.forget_old_levels(observation.ended_at);
    }

    fn most_crowded(&self) -> Option<Level> {
        self.levels.iter().rfind(|level| level.successes >= FEWEST_SUCCESSES).copied()
    }

    fn forget_old_levels(&mut self, now: Option<Time>) {
        let Some(crowded) = self.most_crowded() else { return };
        let longest = duration::from_seconds(ROUNDS_REMEMBERED * crowded.log_seconds.exp());
        for level in &mut self.levels {
            let is_old = now.zip(level.last_end).is_none_or(|(now, end)| now - end > longest);
            if is_old && (self.serial - level.last_serial) as f64 > ROUNDS_REMEMBERED * crowded.at_once {
                *level = Level::default();
            }
        }
    }

    /// Returns the number of attempts on a node beyond which the kind gets no more done, if it has shown one.
    pub fn most_at_once(&self) -> Option<u32> {
        let crowded = self.most_crowded()?;
        let quieter =
            self.levels.iter().filter(|level| level.successes > 0 && 2.0 * level.at_once <= crowded.at_once);
        // An old level may be from other work, so the latest must show a slowdown too. It may be a near neighbour of
        // the crowded level, of which less can be asked.
        let latest = quieter.clone().max_by_key(|level| level.last_serial)?;
        if crowded.slowdown_over(latest) < (crowded.at_once / latest.at_once).sqrt().min(NOTABLE_SLOWDOWN) {
            return None;
        }
        let slowdown = quieter.map(|level| crowded.slowdown_over(level)).fold(1.0, f64::max);
        (slowdown >= NOTABLE_SLOWDOWN).then(|| whole(crowded.at_once / slowdown))
    }
}

/// Rounds a number of attempts, to no less than one.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "counts are from 1 to a million")]
fn whole(count: f64) -> u32 {
    count.round().max(1.0) as u32
}
