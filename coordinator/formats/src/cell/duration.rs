//! Parses durations.

use std::time::Duration;

use highwater_common::units::duration::{self, LONGEST};

use super::number::count;
use super::{Cause, Locale, number};

fn checked(seconds: f64) -> Result<Duration, Cause> {
    let duration = Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= LONGEST);
    duration.ok_or("is longer than the limit of ten years")
}

fn with_units(text: &str) -> Result<Duration, Cause> {
    duration::parse(&text.replace(',', ".")).map_err(|_| "is not a duration")
}

fn has_units(text: &str) -> bool {
    text.ends_with(char::is_alphabetic) || text.contains(':')
}

/// Parses a duration with units, or else a number of seconds.
pub fn seconds(text: &str, locale: Locale) -> Result<Duration, Cause> {
    if has_units(text) { with_units(text) } else { checked(number(text, locale)?) }
}

/// Like [`seconds`], for a tool that writes no fractions.
pub fn whole_seconds(text: &str, locale: Locale) -> Result<Duration, Cause> {
    if has_units(text) { with_units(text) } else { checked(count(text, locale)?) }
}

/// Parses Nextflow's `1h 2m 3.5s`, or else a number of milliseconds.
pub fn milliseconds(text: &str, locale: Locale) -> Result<Duration, Cause> {
    if has_units(text) { with_units(text) } else { checked(count(text, locale)? / 1000.0) }
}

/// Parses `[DAYS-][HH:]MM:SS[.FRACTION]`, Python's `2 days, H:MM:SS`, and a spreadsheet's `12:05:00 AM`.
pub fn clock(text: &str, _: Locale) -> Result<Duration, Cause> {
    checked(
        clock_seconds(&text.to_ascii_lowercase())
            .ok_or("is not a time like 1-02:03:04, 02:03:04 or 03:04.5")?,
    )
}

pub(super) fn clock_seconds(text: &str) -> Option<f64> {
    let whole = |text: &str| text.trim().parse::<u32>().ok().map(f64::from);
    let split = ["-", "days,", "day,"].iter().find_map(|mark| text.split_once(mark));
    let (days, time) = match split {
        Some((days, time)) => (whole(days)?, time),
        None => (0.0, text),
    };
    let half_day =
        [("am", 0.0), ("pm", 12.0)].iter().find_map(|(end, hours)| Some((time.strip_suffix(end)?, *hours)));
    let parts: Vec<&str> = half_day.map_or(time, |(time, _)| time).trim().split(':').collect();
    let (hours, minutes, seconds) = match parts[..] {
        [hours, minutes, seconds] => (whole(hours)?, minutes, seconds),
        [hours, minutes] if half_day.is_some() => (whole(hours)?, minutes, "0"),
        [minutes, seconds] => (0.0, minutes, seconds),
        _ => return None,
    };
    let hours = half_day.map_or(hours, |(_, offset)| hours % 12.0 + offset);
    let seconds =
        seconds.replace(',', ".").parse::<f64>().ok().filter(|value| (0.0..=60.0).contains(value))?;
    Some(((days * 24.0 + hours) * 60.0 + whole(minutes)?) * 60.0 + seconds)
}
