//! Time limits, durations and points in time.

use std::time::{Duration, SystemTime};

use highwater_common::units::Time;
use jiff::civil::{self, Date};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use super::digits::{number, split_digits};

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const DAY: u64 = 86_400;

pub fn now() -> Time {
    SystemTime::now().into()
}

/// Reads the value of `--time`, which Slurm rounds up to whole minutes. Zero stands for no limit.
pub fn parse_limit(text: &str) -> Option<Duration> {
    if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(Duration::ZERO);
    }
    let fields: Vec<u32> =
        text.splitn(2, '-').flat_map(|part| part.split(':')).map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (text.split_once('-'), fields.len()) {
        (Some((days, _)), ..=4) if !days.contains(':') => &[DAY, HOUR, MINUTE, 1],
        (None, ..=2) => &[MINUTE, 1],
        (None, 3) => &[HOUR, MINUTE, 1],
        _ => return None,
    };
    let seconds: u64 = fields.iter().zip(units).map(|(count, unit)| u64::from(*count) * unit).sum();
    Some(Duration::from_secs(seconds.next_multiple_of(MINUTE)))
}

/// Which day a time without a date is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Day {
    Today,
    /// Tomorrow, if that time has passed today.
    Next,
}

/// Reads a point in time, such as `now+1hour`, `16:00`, `tomorrow` or `2030-01-02T03:04`.
pub fn parse_moment(text: &str, now: &Zoned, day: Day) -> Option<Time> {
    let text = text.to_ascii_lowercase();
    let moment = |zoned: &Zoned| Time::from(SystemTime::from(zoned.timestamp()));
    if let Some(offset) = text.strip_prefix("now") {
        return match offset.split_at_checked(1) {
            None if offset.is_empty() => Some(moment(now)),
            Some(("+", offset)) => Some(moment(now) + parse_offset(offset)?),
            Some(("-", offset)) => Some(moment(now) - parse_offset(offset)?),
            _ => None,
        };
    }
    let (date, clock) = match (parse_date(&text, now), parse_clock(&text)) {
        (Some(date), _) => (date, civil::Time::midnight()),
        (_, Some(clock)) if day == Day::Next && clock < now.time() => (now.date().tomorrow().ok()?, clock),
        (_, Some(clock)) => (now.date(), clock),
        (None, None) => {
            let (date, clock) = text.rsplit_once(['t', ' ']).or_else(|| text.rsplit_once('-'))?;
            (parse_date(date, now)?, parse_clock(clock)?)
        }
    };
    Some(moment(&date.to_datetime(clock).to_zoned(now.time_zone().clone()).ok()?))
}

fn parse_offset(text: &str) -> Option<Duration> {
    let (count, unit) = split_digits(text);
    let seconds = match unit.strip_suffix('s').unwrap_or(unit) {
        "" | "second" => 1,
        "minute" => MINUTE,
        "hour" => HOUR,
        "day" => DAY,
        "week" => 7 * DAY,
        _ => return None,
    };
    Some(Duration::from_secs(u64::from(number::<u32>(count)?) * seconds))
}

fn parse_date(text: &str, now: &Zoned) -> Option<Date> {
    let date = |year: i16, month: &str, day: &str| Date::new(year, number(month)?, number(day)?).ok();
    let short_year = |year: &str| Some(2000 + i16::from(number::<u8>(year)?));
    match text.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        ["today"] => Some(now.date()),
        ["tomorrow"] => now.date().tomorrow().ok(),
        [year, month, day] if year.len() == 4 => date(number(year)?, month, day),
        [month, day, year] => date(short_year(year)?, month, day),
        [month, day] => date(now.year(), month, day),
        [all] if all.len() == 4 => date(now.year(), all.get(..2)?, all.get(2..)?),
        [all] if all.len() == 6 => date(short_year(all.get(4..)?)?, all.get(..2)?, all.get(2..4)?),
        _ => None,
    }
}

fn parse_clock(text: &str) -> Option<civil::Time> {
    let named = [("midnight", 0), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.iter().find(|(name, _)| *name == text) {
        return civil::Time::new(*hour, 0, 0, 0).ok();
    }
    match text.split(':').map(number).collect::<Option<Vec<i8>>>()?[..] {
        [hour, minute] => civil::Time::new(hour, minute, 0, 0).ok(),
        [hour, minute, second] => civil::Time::new(hour, minute, second, 0).ok(),
        _ => None,
    }
}

fn fields(duration: Duration) -> [u64; 4] {
    let seconds = duration.as_secs();
    [seconds / DAY, seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE]
}

/// Writes a duration as `squeue` does.
pub fn short(duration: Duration) -> String {
    match fields(duration) {
        [0, 0, minutes, seconds] => format!("{minutes}:{seconds:02}"),
        [0, hours, minutes, seconds] => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => long(duration),
    }
}

/// Writes a duration as `sacct` does.
pub fn long(duration: Duration) -> String {
    match fields(duration) {
        [0, hours, minutes, seconds] => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        [days, hours, minutes, seconds] => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// Writes cpu time as `sacct` does, with milliseconds while it is under an hour.
pub fn precise(duration: Duration) -> String {
    match fields(duration) {
        [0, 0, minutes, seconds] if !duration.is_zero() => {
            format!("{minutes:02}:{seconds:02}.{:03}", duration.subsec_millis())
        }
        _ => long(duration),
    }
}

/// Writes a point in local time, in the `strftime` format of `SLURM_TIME_FORMAT` if that has one.
pub fn stamp(time: Time) -> String {
    let stamp = Timestamp::try_from(SystemTime::UNIX_EPOCH + (time - Time::EPOCH)).unwrap_or(Timestamp::MAX);
    let local = stamp.to_zoned(TimeZone::system());
    let format = std::env::var("SLURM_TIME_FORMAT").ok().filter(|format| format.contains('%'));
    let custom = format.and_then(|format| jiff::fmt::strtime::format(format, &local).ok());
    custom.unwrap_or_else(|| local.strftime("%Y-%m-%dT%H:%M:%S").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_have_six_forms_and_are_rounded_up_to_minutes() {
        let minutes = |text| parse_limit(text).map(|limit| limit.as_secs() / 60);
        let read = ["5", "1:30", "0:0:10", "1-2", "1-0:10", "0-0:10:10", "UNLIMITED", "0"].map(minutes);
        assert_eq!(read, [5, 2, 1, 1560, 1450, 11, 0, 0].map(Some));
        assert_eq!(["1h", "", "1:2:3:4", "1:2-3", "1-2-3"].map(minutes), [None; 5]);
    }

    #[test]
    fn moments_are_relative_to_now_or_name_a_day() {
        let now = civil::date(2030, 5, 6).at(13, 0, 0, 0).to_zoned(TimeZone::UTC).unwrap();
        let read = |text, day| parse_moment(text, &now, day).map(|time| format!("{time:.0}"));
        for (text, day, wanted) in [
            ("now+90", Day::Next, "2030-05-06T13:01:30Z"),
            ("now-2days", Day::Today, "2030-05-04T13:00:00Z"),
            ("noon", Day::Next, "2030-05-07T12:00:00Z"),
            ("12:00", Day::Today, "2030-05-06T12:00:00Z"),
            ("tomorrow", Day::Next, "2030-05-07T00:00:00Z"),
            ("2031-01-02T03:04", Day::Next, "2031-01-02T03:04:00Z"),
            ("01/02/31-03:04:05", Day::Next, "2031-01-02T03:04:05Z"),
            ("0102", Day::Today, "2030-01-02T00:00:00Z"),
        ] {
            assert_eq!(read(text, day).as_deref(), Some(wanted), "{text}");
        }
        assert_eq!(["x", "now+1h", "25:00", "nowé"].map(|text| read(text, Day::Next).is_none()), [true; 4]);
    }

    #[test]
    fn durations_grow_by_fields() {
        let durations = [65, 3605, 90_000].map(Duration::from_secs);
        assert_eq!(durations.map(short), ["1:05", "1:00:05", "1-01:00:00"]);
        assert_eq!(durations.map(precise), ["01:05.000", "01:00:05", "1-01:00:00"]);
    }
}
