//! Counts and percentages, as messages, tables and pages write them.

use std::fmt::Display;

use crate::units::duration;

/// Writes a count and its noun, such as `1 task` or `2.5 cpus`. The noun's plural must end in a plain `s`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Writes a number with commas between its thousands, such as `12,345`.
pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// Writes a share of 1 as a percentage with one decimal, such as `12.5%`.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Writes a share of 1 as a whole percentage. A share under 10% keeps a decimal, so that it does not read as 0%.
pub fn rough_percent(share: f64) -> String {
    if share > 0.0 && share < 0.1 { percent(share) } else { format!("{:.0}%", share * 100.0) }
}

/// Writes memory × time in GiB-hours, or in a smaller unit if that would round to nothing.
pub fn memory_time(byte_seconds: f64) -> String {
    match byte_seconds / f64::from(1 << 30) {
        seconds if seconds > 0.0 && seconds < 0.1 => format!("{:.1} MiB·s", seconds * 1024.0),
        seconds @ ..60.0 => format!("{seconds:.1} GiB·s"),
        seconds @ ..3600.0 => format!("{:.1} GiB·min", seconds / 60.0),
        seconds => format!("{:.1} GiB·h", seconds / 3600.0),
    }
}

/// Returns the time for which something was paused, unless that was too brief to mention.
pub fn paused_in_words(seconds: f64) -> Option<String> {
    (seconds >= 0.001).then(|| duration::human(duration::from_seconds(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Cpus;

    #[test]
    fn only_a_count_of_exactly_one_is_singular() {
        assert_eq!([0, 1, 11].map(|count| counted(count, "task")), ["0 tasks", "1 task", "11 tasks"]);
        let cpus = [250, 1000, 1001].map(|millis| counted(Cpus::from_millis(millis), "cpu"));
        assert_eq!(cpus, ["0.25 cpus", "1 cpu", "1.001 cpus"]);
    }

    #[test]
    fn thousands_keep_their_leading_zeros() {
        assert_eq!([999, 1000, 1_002_030].map(with_commas), ["999", "1,000", "1,002,030"]);
    }

    #[test]
    fn a_rough_percentage_has_a_decimal_only_when_it_is_small() {
        assert_eq!([0.0, 0.004, 0.126].map(rough_percent), ["0%", "0.4%", "13%"]);
    }
}
