//! What has been measured and learned.

use highwater_common::api::{KindHistory, KindSummary};
use highwater_common::history::Observation;
use highwater_common::units::duration;

use super::{ago, line, or_dash, seconds, table};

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
