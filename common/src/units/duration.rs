//! Reading and printing durations, and their form in JSON: a number of seconds.

use std::time::Duration;

use super::UnitError;

/// Ten years. No real duration is longer, and sums of such durations cannot overflow.
pub const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// Reads `250ms`, `12.5s`, `1h30m`, `2d` and `01:30:00`. A bare number, or `1:30`, is refused.
pub fn parse(text: &str) -> Result<Duration, UnitError> {
    let text = text.trim();
    let refuse = |cause: String| Err(UnitError(format!("`{text}` {cause}")));
    let is_number = |text: &str| text.bytes().all(|b| b.is_ascii_digit() || b == b'.') && !text.is_empty();
    if is_number(text) {
        return refuse(format!("has no unit. Write {text}s, {text}m or {text}h"));
    }
    if let Some((first, second)) = text.split_once(':').filter(|(a, b)| is_number(a) && is_number(b)) {
        return refuse(format!("could be hours or minutes. Write {first}h{second}m or {first}m{second}s"));
    }
    if text.contains(',') {
        return refuse("has a comma. Write durations like 1.5h or 1h30m".into());
    }
    let parsed = text.to_lowercase().parse::<jiff::Span>().ok().or_else(|| fractional_days(text));
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let exact = parsed.and_then(|span| span.to_duration(days_are_24_hours).ok());
    match exact.and_then(|duration| Duration::try_from(duration).ok()) {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => refuse("is longer than the limit of ten years".into()),
        None => refuse("is not a duration. Write one like 250ms, 12.5s, 1h30m, 2d or 01:30:00".into()),
    }
}

/// Reads a duration such as `1.5d`, because jiff allows fractions of hours and smaller units only.
fn fractional_days(text: &str) -> Option<jiff::Span> {
    let number = ["days", "day", "d"].iter().find_map(|unit| text.strip_suffix(unit))?;
    let seconds = number.trim().parse::<f64>().ok()? * 86_400.0;
    Duration::try_from_secs_f64(seconds).ok()?.try_into().ok()
}

/// Writes a duration with at most two units: `250ms`, `12.5s`, `3m20s`, `1h30m`, `2d4h`.
pub fn human(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", format!("{:.1}", duration.as_secs_f64()).trim_end_matches(".0")),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3600, "h"),
    }
}

/// Converts seconds to a duration, clamped to the range from zero to [`LONGEST`]. NaN gives zero.
pub fn from_seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.clamp(0.0, LONGEST.as_secs_f64())).unwrap_or_default()
}

/// Stores a duration as seconds, with `#[serde(with)]`.
pub mod seconds {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Duration;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        f64::deserialize(deserializer).map(super::from_seconds)
    }
}

/// Stores an optional duration as seconds, with `#[serde(default, with)]`.
pub mod optional_seconds {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Duration;

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(|duration| duration.as_secs_f64()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(super::from_seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_spellings_are_read() {
        let cases = [
            ("250ms", 250),
            ("12.5s", 12_500),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("01:30:00", 5_400_000),
            ("1:30:00", 5_400_000),
            ("2d", 172_800_000),
            ("1.5d", 129_600_000),
            ("5M", 300_000),
            ("10 minutes", 600_000),
            ("0s", 0),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn ambiguous_durations_are_refused_with_a_hint() {
        let hint = |text| parse(text).unwrap_err().to_string();
        assert_eq!(hint("90"), "`90` has no unit. Write 90s, 90m or 90h");
        assert_eq!(hint("1:30"), "`1:30` could be hours or minutes. Write 1h30m or 1m30s");
        assert!(hint("1,500s").contains("comma"));
        assert!(hint("9999d").contains("ten years"));
        for text in ["", "-5s", "soon", "1 month", "5s ago"] {
            assert!(hint(text).contains("is not a duration"), "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        for text in ["250ms", "12.5s", "3s", "3m20s", "1h30m", "2d4h", "2d"] {
            assert_eq!(human(parse(text).unwrap()), text);
        }
    }
}
