//! Highwater's own CSV, which holds every field of an observation.

mod read;
mod write;

pub use read::read;
pub use write::CsvWriter;

const COLUMNS: [&str; 19] = [
    "kind",
    "input_bytes",
    "peak_bytes",
    "duration_s",
    "requested_bytes",
    "outcome",
    "need_bytes",
    "reserved_bytes",
    "cpu_time_s",
    "ended_at",
    "node",
    "co_running",
    "features",
    "scope",
    "fingerprint",
    "habits",
    "was_short",
    "cpu_wait_s",
    "shape",
];

const SHARED: &str = "shared";
const OWN: &str = "own";

/// Whether a spreadsheet would take the text for a formula, a number or a date.
fn looks_like_a_value(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@'])
        || (text.contains(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || " .,:/-+%eE".contains(c)))
}

/// Whether a reader would trim the text.
fn is_padded(text: &str) -> bool {
    text.trim() != text
}

/// Puts an apostrophe before text that looks like a value, and one on each side of padded text.
fn guarded(text: &str) -> String {
    match text.trim_matches('\'') {
        bare if is_padded(bare) => format!("'{text}'"),
        bare if looks_like_a_value(bare) => format!("'{text}"),
        _ => text.into(),
    }
}

/// Reverses [`guarded`].
fn unguarded(text: &str) -> &str {
    match (text.trim_matches('\''), text.strip_prefix('\'')) {
        (bare, Some(rest)) if is_padded(bare) => rest.strip_suffix('\'').unwrap_or(rest),
        (bare, Some(rest)) if looks_like_a_value(bare) => rest,
        _ => text,
    }
}
