//! Numbers and sizes, with either decimal mark, grouped digits or an exponent.

use highwater_common::units::Bytes;

use super::{Cause, Locale};

pub const TOO_LARGE: Cause = "is too large a size";
const NOT_A_NUMBER: Cause = "is not a number of zero or more";
/// Above any real memory or input. Tools write values near 2^64 for "unknown".
const LARGEST: Bytes = Bytes(1 << 60);

/// What the points and commas in a number mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marks {
    Absent,
    /// This is the decimal mark, whether or not it occurs. The other groups digits.
    Decimal(char),
    /// It occurs once, where it could do either: `1,234`.
    Either(char),
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.split(mark);
    let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    leads && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// `None` if they make no number, as in a date or a version.
pub fn marks(text: &str) -> Option<Marks> {
    let Some(position) = text.rfind(['.', ',']) else { return Some(Marks::Absent) };
    let (whole, last) = (&text[..position], char::from(text.as_bytes()[position]));
    match (whole.contains(last), whole.contains(other(last))) {
        (true, _) => is_grouped(text, last).then_some(Marks::Decimal(other(last))),
        (false, true) => is_grouped(whole, other(last)).then_some(Marks::Decimal(last)),
        (false, false) if is_grouped(text, last) => Some(Marks::Either(last)),
        (false, false) => Some(Marks::Decimal(last)),
    }
}

/// `is_count`: of bytes or milliseconds, where three decimals make no sense.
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

/// To the nearest byte.
pub fn scaled(value: f64, unit: Bytes) -> Result<Bytes, Cause> {
    let bytes = Bytes::from_f64((value * unit.as_f64()).round());
    if bytes > LARGEST { Err(TOO_LARGE) } else { Ok(bytes) }
}

/// A number of `bare` units, or one with a unit of its own. Every tool read here means powers of 1024.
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
