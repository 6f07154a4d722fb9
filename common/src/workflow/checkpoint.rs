//! The `checkpoint` key.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::document::Value;
use super::error::Fault;
use crate::units::duration;

/// Those that a program can catch, and that neither the kernel nor a stop sends it for another purpose.
const SIGNALS: [&str; 7] = ["USR1", "USR2", "HUP", "INT", "QUIT", "ALRM", "XCPU"];
const DEFAULT_TAKES: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_TAKES: Duration = Duration::from_secs(3600);

/// A task that keeps its progress in a folder, and can go on from there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Such as `USR1`. `None` for a task that saves in its own time.
    pub signal: Option<Box<str>>,
    /// How long it needs after the signal.
    #[serde(with = "duration::seconds")]
    pub takes: Duration,
    /// The longest time between signals.
    #[serde(default, with = "duration::optional_seconds")]
    pub every: Option<Duration>,
}

/// `None` opts out of a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpointing {
    pub by: Option<Checkpoint>,
}

impl Checkpoint {
    /// Young's interval, at which the time spent saving equals the work that failures are expected to undo.
    pub fn interval(&self, time_to_failure: Duration) -> Duration {
        let best = (2.0 * self.takes.as_secs_f64() * time_to_failure.as_secs_f64()).sqrt();
        let best = duration::from_seconds(best).max(self.takes * 2);
        best.min(self.every.unwrap_or(Duration::MAX)).max(SHORTEST_INTERVAL)
    }

    /// How long it is given before it is ended.
    pub fn notice(&self) -> Duration {
        if self.signal.is_some() { self.takes } else { Duration::ZERO }
    }
}

pub(super) fn read(value: Value<'_>) -> Result<Checkpointing, Fault> {
    let plain = Checkpoint { signal: None, takes: DEFAULT_TAKES, every: None };
    if !value.is_map() {
        let by = match value.flag() {
            Ok(is_on) => is_on.then_some(plain),
            Err(_) => Some(Checkpoint { signal: Some(signal(value)?), ..plain }),
        };
        return Ok(Checkpointing { by });
    }
    let [name, takes, every] = value.fields(["signal", "takes", "every"])?;
    if name.is_none() && takes.or(every).is_some() {
        return Err(value.fault("`takes` and `every` time a signal. Name one, as in { signal: USR1 }"));
    }
    let checkpoint = Checkpoint {
        signal: name.map(signal).transpose()?,
        takes: takes.map_or(Ok(DEFAULT_TAKES), Value::timeout)?,
        every: every.map(Value::timeout).transpose()?,
    };
    if checkpoint.takes > LONGEST_TAKES {
        return Err(value.fault("`takes` is over the limit of 1h. Lower it"));
    }
    Ok(Checkpointing { by: Some(checkpoint) })
}

fn signal(value: Value<'_>) -> Result<Box<str>, Fault> {
    let wanted = format!("one of the signals {}", SIGNALS.join(", "));
    let written = value.text(&wanted)?.trim().to_uppercase();
    let name = written.strip_prefix("SIG").unwrap_or(&written);
    SIGNALS.contains(&name).then(|| name.into()).ok_or_else(|| value.expected(wanted))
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
