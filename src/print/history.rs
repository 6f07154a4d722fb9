//! What has been measured and learned.

use highwater_common::api::{ImportReport, KindHistory, KindSummary};
use highwater_common::history::Observation;
use highwater_common::units::duration;

use super::{ago, counted, harmless, line, note, or_dash, seconds, table};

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
            or_dash(seen.reserved_bytes),
            or_dash(seen.duration.map(duration::human)),
            or_dash(seen.cpu_time.map(duration::human)),
            or_dash(seen.node.as_ref()),
        ]
    };
    table(
        [">ENDED", "OUTCOME", ">INPUT", ">PEAK", ">RESERVED", ">TIME", ">CPU TIME", "NODE"],
        kind.observations.iter().map(row),
    );
    line("");
    list(std::slice::from_ref(&kind.summary));
}

pub fn imported(report: &ImportReport) {
    /// Of kinds, and of notices. A folder of benchmarks may bring thousands.
    const SHOWN: usize = 20;
    let rest =
        |count: usize| (count > SHOWN).then(|| format!("and {} more, which --json lists", count - SHOWN));
    let notices = report.notices.iter().take(SHOWN).cloned().chain(rest(report.notices.len()));
    notices.for_each(|notice| note(format_args!("note: {}", harmless(&notice))));

    let kinds = &report.imported_by_kind;
    let peak =
        report.largest_peak_bytes.map(|peak| format!(" The largest peak is {peak}.")).unwrap_or_default();
    match report.imported {
        0 => line("Imported nothing."),
        count => line(format_args!(
            "Imported {} of {}.{peak}",
            counted(count, "observation"),
            counted(kinds.len() as u64, "kind")
        )),
    }
    kinds.iter().take(SHOWN).for_each(|(kind, count)| line(format_args!("{count:>8}  {}", harmless(kind))));
    rest(kinds.len()).into_iter().for_each(|rest| line(format_args!("{:>8}  {rest}", "")));
    if report.skipped > 0 {
        line(format_args!("Skipped {}:", report.skipped));
        report
            .skipped_by_reason
            .iter()
            .for_each(|(reason, count)| line(format_args!("{count:>8}  {reason}")));
    }
}
