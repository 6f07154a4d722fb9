//! Values as tools write them and as spreadsheets write them again.

mod date;
mod duration;
mod locale;
mod number;

pub use date::{date, from_epoch};
pub use duration::{clock, seconds, spelt};
pub use locale::Locale;
pub use number::{number, scaled, size};

/// The end of a sentence that starts with the value.
pub type Cause = &'static str;

/// Whether the text is one of the ways to write that there is no value.
pub fn is_missing(text: &str) -> bool {
    const WORDS: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}
