//! Parses numbers and sizes, with either decimal mark, grouped digits or an exponent.

use highwater_common::units::Bytes;

use super::marks::{Marks, is_grouped, marks, other};
use super::{Cause, Locale};

pub const TOO_LARGE: Cause = "is too large a size";
const NOT_A_NUMBER: Cause = "is not a number of zero or more";
/// This is above any real memory or input. Tools write values near 2^64 for "unknown".
const LARGEST: Bytes = Bytes(1 << 60);

/// `is_count` is for bytes and milliseconds, which are whole, so that `1,234` must mean thousands.
fn parse(text: &str, locale: Locale, is_count: bool) -> Result<f64, Cause> {
    if let Ok(whole) = text.parse::<u64>() {
        return Ok(whole as f64);
    }
    let is_gap = |c: char| c.is_whitespace() || c == '\'' || c == '’';
    let whole = text.split(['.', ',']).next().unwrap_or_default();
    if whole.contains(is_gap) && !is_grouped(&whole.replace(is_gap, " "), ' ') {
        return Err(NOT_A_NUMBER);
    }
    let text = text.replace(is_gap, "");
    let decimal = match (marks(&text).ok_or(NOT_A_NUMBER)?, locale.decimal_point, locale.decimal_comma) {
        (Marks::Absent, ..) => '.',
        (Marks::Decimal(mark), ..) => mark,
        (Marks::Either(_), true, false) | (Marks::Either('.'), false, false) if !is_count => '.',
        (Marks::Either(mark), ..) if is_count => other(mark),
        (Marks::Either(_), false, true) => ',',
        (Marks::Either(','), false, false) if locale.semicolons => ',',
        (Marks::Either(_), ..) => {
            return Err(
                "could have decimals or thousands. Save numbers with a decimal point and no grouping",
            );
        }
    };
    let value = text.replace(other(decimal), "").replace(decimal, ".").parse::<f64>().ok();
    value.filter(|value| value.is_finite() && *value >= 0.0).ok_or(NOT_A_NUMBER)
}

pub fn number(text: &str, locale: Locale) -> Result<f64, Cause> {
    parse(text, locale, false)
}

pub(super) fn count(text: &str, locale: Locale) -> Result<f64, Cause> {
    parse(text, locale, true)
}

/// Multiplies a value by its unit, and rounds to the nearest byte.
pub fn scaled(value: f64, unit: Bytes) -> Result<Bytes, Cause> {
    let bytes = Bytes::from_f64((value * unit.as_f64()).round());
    if bytes > LARGEST { Err(TOO_LARGE) } else { Ok(bytes) }
}

/// Parses a size. A number without a unit counts in `bare` units. Every supported tool means powers of 1024.
pub fn size(text: &str, bare: Bytes, locale: Locale) -> Result<Bytes, Cause> {
    const NOT_A_SIZE: Cause = "is not a size";
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].to_ascii_lowercase().as_bytes() {
        [] => bare,
        b"b" | b"bytes" => Bytes(1),
        [prefix] | [prefix, b'b'] | [prefix, b'i', b'b'] => {
            Bytes(1024 << (10 * b"kmgtp".iter().position(|known| known == prefix).ok_or(NOT_A_SIZE)?))
        }
        _ => return Err(NOT_A_SIZE),
    };
    // A cell with a unit is text to a spreadsheet, which leaves its point alone.
    let locale = if digits.len() < text.len() && !digits.contains(',') { Locale::default() } else { locale };
    match parse(digits.trim_end(), locale, unit == Bytes(1)) {
        Ok(value) => scaled(value, unit),
        Err(cause) => Err(if cause == NOT_A_NUMBER { NOT_A_SIZE } else { cause }),
    }
}
