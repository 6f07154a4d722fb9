//! Tells decimal marks from the marks that group digits.

/// What the points and commas in a number mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marks {
    Absent,
    /// This character is the decimal mark, whether or not it occurs. The other character groups digits.
    Decimal(char),
    /// This character occurs once, and could be a decimal mark or group digits, as in `1,234`.
    Either(char),
}

pub fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

pub fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.split(mark);
    let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    leads && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Returns `None` if the marks cannot belong to a number, as in a date or a version.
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
