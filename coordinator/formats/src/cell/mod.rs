//! Parses the values in cells, both as tools write them and as spreadsheets rewrite them.

mod date;
mod duration;
mod locale;
mod marks;
mod number;

pub use date::{date, from_epoch};
pub use duration::{clock, milliseconds, seconds, whole_seconds};
pub use highwater_common::figure::is_missing;
pub use locale::Locale;
pub use number::{TOO_LARGE, number, scaled, size};

/// Why a value cannot be parsed, as the end of a sentence that starts with the value.
pub type Cause = &'static str;

/// Ends a value that sacct cut short to fit its column. sacct itself writes `+`, which a whole value may end in too.
pub const CUT: char = '…';
