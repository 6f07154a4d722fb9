//! Values as tools write them and as spreadsheets write them again.

mod date;
mod duration;
mod locale;
mod number;

pub use date::{date, from_epoch};
pub use duration::{clock, seconds, spelt, whole_seconds};
pub use locale::Locale;
pub use number::{TOO_LARGE, number, scaled, size};

/// The end of a sentence that starts with the value.
pub type Cause = &'static str;

/// Whether the text is one of the ways to write that there is no value.
pub fn is_missing(text: &str) -> bool {
    const WORDS: [&str; 10] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "invalid"];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}
