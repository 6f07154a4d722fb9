//! A task's `checkpoint` settings, and how often it is asked to save.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::duration;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Describes a task that saves its progress in a folder, and can continue from there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The signal that asks the task to save, such as `USR1`. It is `None` for a task that saves unasked.
    pub signal: Option<Box<str>>,
    /// How long the task needs to save after the signal.
    #[serde(with = "duration::seconds")]
    pub takes: Duration,
    /// The longest time between signals.
    #[serde(default, with = "duration::optional_seconds")]
    pub every: Option<Duration>,
}

/// The value of the `checkpoint` key. `by` is `None` for `checkpoint: false`, which overrides a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpointing {
    pub by: Option<Checkpoint>,
}

impl Checkpoint {
    /// Returns Young's interval, at which the time spent saving equals the work that failures are expected to undo.
    pub fn interval(&self, time_to_failure: Duration) -> Duration {
        let best = (2.0 * self.takes.as_secs_f64() * time_to_failure.as_secs_f64()).sqrt();
        let best = duration::from_seconds(best).max(self.takes * 2);
        best.min(self.every.unwrap_or(Duration::MAX)).max(SHORTEST_INTERVAL)
    }

    /// Returns how long the task is given to save before it is stopped.
    pub fn notice(&self) -> Duration {
        if self.signal.is_some() { self.takes } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_fails_a_hundred_times_as_often_is_saved_on_ten_times_as_often() {
        let seconds = Duration::from_secs;
        let checkpoint = Checkpoint { signal: Some("USR1".into()), takes: seconds(50), every: None };
        assert_eq!(checkpoint.interval(seconds(1_000_000)), seconds(10_000));
        assert_eq!(checkpoint.interval(seconds(10_000)), seconds(1000));
        assert_eq!(checkpoint.interval(seconds(1)), seconds(100));
        assert_eq!(
            Checkpoint { every: Some(seconds(60)), ..checkpoint }.interval(seconds(10_000)),
            seconds(60)
        );
    }
}
