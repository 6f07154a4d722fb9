//! Parses dates and times. A time that names no zone is taken as UTC, so that a file reads the same everywhere.

use std::time::Duration;

use highwater_common::units::Time;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::duration::clock_seconds;
use super::{Cause, Locale, number};

const NOT_A_DATE: Cause = "is not a date and time like 2026-01-31 12:00:00";
/// 1970-01-01, as spreadsheets count days.
const EPOCH_SERIAL: f64 = 25_569.0;

pub fn date(text: &str, locale: Locale) -> Result<Time, Cause> {
    if let Ok(stamp) = text.parse::<Timestamp>() {
        let since_epoch = Duration::try_from(stamp.as_duration()).map_err(|_| NOT_A_DATE)?;
        return Ok(Time::EPOCH + since_epoch);
    }
    if !text.contains([':', '/'])
        && let Ok(value) = number(text, locale)
    {
        return from_epoch(value).ok_or(NOT_A_DATE);
    }
    let text = text.to_ascii_lowercase();
    let split = text.find(':').and_then(|colon| text[..colon].rfind([' ', 't']));
    let (day, time) = split.map_or((text.as_str(), "0:00"), |at| (&text[..at], &text[at + 1..]));
    let time = time.trim_end_matches('z');
    let is_whole_minutes = time.matches(':').count() == 1 && !time.ends_with('m');
    let seconds = clock_seconds(time).ok_or(NOT_A_DATE)? * if is_whole_minutes { 60.0 } else { 1.0 };
    let midnight = Offset::UTC.to_timestamp(calendar_day(day.trim_end_matches([' ', ',']), locale)?.into());
    from_seconds(midnight.map_err(|_| NOT_A_DATE)?.as_second() as f64 + seconds).ok_or(NOT_A_DATE)
}

/// Reads milliseconds or seconds since 1970, or a spreadsheet's days. For 1973 to 2100 the three ranges do not overlap.
pub fn from_epoch(value: f64) -> Option<Time> {
    match value {
        1e11.. => from_seconds(value / 1000.0),
        1e8.. => from_seconds(value),
        _ => from_seconds((value - EPOCH_SERIAL) * 86_400.0),
    }
}

fn from_seconds(seconds: f64) -> Option<Time> {
    let millis = Duration::try_from_secs_f64((seconds * 1000.0).round()).ok()?.as_secs();
    (1e8..4.1e9).contains(&seconds).then(|| Time::EPOCH + Duration::from_millis(millis))
}

fn calendar_day(text: &str, locale: Locale) -> Result<Date, Cause> {
    // A year at the end may also have two digits.
    let read = |pattern: &str| {
        let full = Date::strptime(pattern, text).ok().filter(|date| date.year() >= 1970);
        full.or_else(|| {
            Date::strptime(pattern.replace("%Y", "%y"), text).ok().filter(|_| pattern.ends_with('Y'))
        })
    };
    let first_of = |patterns: &[&str]| patterns.iter().find_map(|pattern| read(pattern));
    let unambiguous =
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
    if let Some(date) = first_of(&unambiguous) {
        return Ok(date);
    }
    match (first_of(&["%d/%m/%Y", "%d-%m-%Y"]), first_of(&["%m/%d/%Y", "%m-%d-%Y"])) {
        (Some(day_first), Some(month_first)) if day_first != month_first => {
            match (locale.day_first, locale.month_first) {
                (true, false) => Ok(day_first),
                (false, true) => Ok(month_first),
                _ => Err("could have the day or the month first"),
            }
        }
        (day_first, month_first) => day_first.or(month_first).ok_or(NOT_A_DATE),
    }
}
