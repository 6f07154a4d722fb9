//! Prints what has been measured and learned of kinds, and the result of an import.

use highwater_common::api::{
    Explanation, ImportReport, KindHistory, KindSummary, Learned, Trend, TypicalShape,
};
use highwater_common::history::Observation;
use highwater_common::units::{Bytes, duration};
use highwater_common::wording::{counted, percent};

use super::{ago, harmless, line, note, or_dash, seconds, table};

pub fn list(kinds: &[KindSummary]) {
    if kinds.is_empty() {
        return line("Nothing has been measured yet.");
    }
    let row = |kind: &KindSummary| {
        [
            kind.name.clone(),
            kind.attempts.to_string(),
            kind.out_of_memory.to_string(),
            or_dash(kind.largest_peak_bytes),
            or_dash(kind.next_reservation_bytes),
            or_dash(kind.expected_duration_s.map(seconds)),
        ]
    };
    table(
        ["KIND", ">ATTEMPTS", ">OUT OF MEMORY", ">LARGEST PEAK", ">NEXT RESERVATION", ">EXPECTED TIME"],
        kinds.iter().map(row),
    );
}

pub fn one(kind: &KindHistory) {
    let row = |seen: &Observation| {
        [
            or_dash(seen.ended_at.map(ago)),
            seen.outcome.to_string(),
            or_dash(seen.input_bytes),
            or_dash(seen.peak_bytes),
            or_dash(seen.need()),
            or_dash(seen.reserved_bytes),
            or_dash(seen.duration.map(duration::human)),
            or_dash(seen.cpu_time.map(duration::human)),
            or_dash(seen.node.as_ref()),
        ]
    };
    table(
        [">ENDED", "OUTCOME", ">INPUT", ">PEAK", ">NEED", ">RESERVED", ">TIME", ">CPU TIME", "NODE"],
        kind.observations.iter().map(row),
    );
    line("");
    list(std::slice::from_ref(&kind.summary));
    line("");
    let Explanation { memory, duration, cpus, lower_bound_bytes, accuracy } = &kind.learned;
    if let Some(learned) = memory {
        line(describe_trend("Memory", learned, |bytes| Bytes::from_f64(bytes).to_string()));
    }
    if let Some(learned) = duration {
        line(describe_trend("Time", learned, seconds));
    }
    if let Some(shape) = &kind.shape {
        line(describe_shape(shape));
    }
    if let Some(learned) = cpus {
        line(learned);
    }
    if kind.summary.related_kinds > 0 {
        line(format_args!(
            "Its history is short, so its margin is borrowed from how the needs of {} of its pipeline vary.",
            counted(kind.summary.related_kinds, "other kind")
        ));
    }
    if let Some(bound) = lower_bound_bytes {
        line(format_args!(
            "An attempt ran out of memory at {bound}, so tasks like it get more until one succeeds."
        ));
    }
    if let Some(enough) = accuracy.enough {
        let spare =
            accuracy.over_reservation.map(|over| format!(", with {} to spare on average", percent(over)));
        let predictions = counted(accuracy.predictions, "prediction");
        line(format_args!("Of {predictions}, {} were enough{}.", percent(enough), spare.unwrap_or_default()));
    }
    if let Some(error) = accuracy.duration_error {
        line(format_args!("Predicted times were off by {}.", percent(error)));
    }
}

fn describe_shape(shape: &TypicalShape) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |percent: u8| BARS[usize::from(percent.clamp(1, 100) - 1) * BARS.len() / 100];
    let (bars, tasks) = (String::from_iter(shape.median.0.map(bar)), counted(shape.successes, "task"));
    format!("During a task, memory typically goes {bars}, from {tasks}. It {}.", shape.in_words())
}

fn describe_trend(quantity: &str, learned: &Learned, amount: impl Fn(f64) -> String) -> String {
    let trend = match &learned.trend {
        Trend::Flat => "does not follow the input".into(),
        Trend::Line { fixed, per_input_byte } => {
            let sign = if *fixed < 0.0 { "less" } else { "plus" };
            format!(
                "is {} for each GiB of input, {sign} {}",
                amount(per_input_byte * Bytes::gib(1).as_f64()),
                amount(fixed.abs())
            )
        }
        Trend::Power { power } => format!("grows as input^{power:.2}"),
        Trend::Product { input_power, feature_powers, .. } => {
            let features = feature_powers.iter().map(|(name, power)| (name.as_str(), power));
            let mut factors = Vec::new();
            for (name, power) in features.chain([("input", input_power)]) {
                if power.abs() >= 0.005 {
                    factors.push(format!("{}^{power:.2}", harmless(name)));
                }
            }
            if factors.is_empty() {
                "grows as nothing that is known".into()
            } else {
                format!("grows as {}", factors.join(" × "))
            }
        }
    };
    if learned.successes == 1 {
        return format!("{quantity} was {}, in the one task so far.", amount(learned.typical));
    }
    format!(
        "{quantity} {trend}, from {}. It is typically {} for a task like the latest, and 19 tasks in 20 were within {:.2} times the trend.",
        counted(learned.successes, "task"),
        amount(learned.typical),
        learned.spread
    )
}

pub fn imported(report: &ImportReport) {
    /// The most kinds, and the most notices, that are printed. A folder of benchmarks may bring thousands.
    const MAX_SHOWN: usize = 20;
    let rest = |count: usize| {
        (count > MAX_SHOWN).then(|| format!("and {} more, which --json lists", count - MAX_SHOWN))
    };
    let notices = report.notices.iter().take(MAX_SHOWN).cloned().chain(rest(report.notices.len()));
    for notice in notices {
        note(format_args!("note: {}", harmless(&notice)));
    }

    let kinds = &report.imported_by_kind;
    let peak =
        report.largest_peak_bytes.map(|peak| format!(" The largest peak is {peak}.")).unwrap_or_default();
    match report.imported {
        0 => line("Imported nothing."),
        count => line(format_args!(
            "Imported {} of {}.{peak}",
            counted(count, "observation"),
            counted(kinds.len(), "kind")
        )),
    }
    for (kind, count) in kinds.iter().take(MAX_SHOWN) {
        line(format_args!("{count:>8}  {}", harmless(kind)));
    }
    if let Some(rest) = rest(kinds.len()) {
        line(format_args!("{:>8}  {rest}", ""));
    }
    if report.skipped > 0 {
        line(format_args!("Skipped {}:", report.skipped));
        for (reason, count) in &report.skipped_by_reason {
            line(format_args!("{count:>8}  {reason}"));
        }
    }
}
