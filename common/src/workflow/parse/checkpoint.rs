//! Reads the `checkpoint` key.

use std::time::Duration;

use super::document::Value;
use super::error::Fault;
use crate::workflow::model::{Checkpoint, Checkpointing};

/// The signals that a program can catch, and that neither the kernel nor Highwater sends for another purpose.
const SIGNALS: [&str; 7] = ["USR1", "USR2", "HUP", "INT", "QUIT", "ALRM", "XCPU"];
const DEFAULT_TAKES: Duration = Duration::from_secs(10);
const LONGEST_TAKES: Duration = Duration::from_secs(3600);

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
