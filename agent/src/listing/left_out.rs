//! Recognises the rows that are commented out or are totals, and words the notice about them.

use highwater_common::table::{is_total_label, may_be_value};
use highwater_common::text::excerpt;

/// The most lines that a notice names.
const NAMED: usize = 5;

/// Returns true for text such as `#12` or `#ff0000`.
fn is_number_or_colour(text: &str) -> bool {
    let rest = text.trim().trim_start_matches('#');
    rest.bytes().all(|byte| byte.is_ascii_digit())
        || (matches!(rest.len(), 6 | 8) && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Rows that start with `#` are items only if every row starts with a number or a colour of that form.
pub fn hashes_are_items<Text: AsRef<str>>(starts_of_rows: impl IntoIterator<Item = Text>) -> bool {
    starts_of_rows
        .into_iter()
        .all(|start| may_be_value(start.as_ref()) && is_number_or_colour(start.as_ref()))
}

/// The rows that were left out for their `#`, although they have the shape of items.
#[derive(Default)]
pub struct Commented {
    count: usize,
    first: Vec<String>,
}

impl Commented {
    pub fn add(&mut self, line: u64, start: &str) {
        self.count += 1;
        if self.first.len() < NAMED {
            self.first.push(format!("{} on line {line}", excerpt(start)));
        }
    }

    /// Returns a phrase to follow the file's name. `advice` says how to write an item that starts with `#`.
    pub fn notice(mut self, advice: &str) -> Option<String> {
        if self.count > NAMED {
            self.first.push(format!("and {} more", self.count - NAMED));
        }
        let which = self.first.join(", ");
        (self.count > 0)
            .then(|| format!("has rows that are commented out, and do not run: {which}. {advice}"))
    }
}

/// Returns true for cells such as `12`, `1.234,5`, `$3` or `12 samples`, but not `12.fq` or `/data/1`.
fn is_figure(cell: &str) -> bool {
    let number = cell.split(char::is_whitespace).next().unwrap_or_default();
    let is_plain = !number.contains(|c: char| c == '/' || (c.is_alphabetic() && c != 'E'));
    cell.starts_with('=') || (is_plain && cell.contains(|c: char| c.is_ascii_digit()))
}

/// Returns true for a row that has a label such as `Total`, and otherwise only figures.
pub fn is_total(cells: &[impl AsRef<str>]) -> bool {
    let mut filled = cells.iter().map(AsRef::as_ref).filter(|cell| !cell.is_empty());
    let Some(first) = filled.next() else { return false };
    let (label, rest) = first.split_once(':').unwrap_or((first, ""));
    let mut others = filled.chain(Some(rest.trim()).filter(|rest| !rest.is_empty()));
    is_total_label(label) && others.all(is_figure)
}
