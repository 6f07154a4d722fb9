//! Values as tools write them and as spreadsheets write them again.

mod date;
mod duration;
mod locale;
mod number;

pub use date::{date, from_epoch};
pub use duration::{clock, seconds, spelt, whole_seconds};
pub use highwater_common::figure::is_missing;
pub use locale::Locale;
pub use number::{TOO_LARGE, number, scaled, size};

/// The end of a sentence that starts with the value.
pub type Cause = &'static str;
