//! Tells which rows are commented out or are totals, and says so to the user. Pure.

use super::shortened;

/// The most lines that a notice names.
const NAMED: usize = 5;
const TOTALS: [&str; 9] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "gesamtergebnis", "totale", "totaal"];

/// Whether text such as `#s2` may be an item. `# a note` and `## a heading` are plainly none.
pub fn may_be_item(text: &str) -> bool {
    text.strip_prefix('#').is_some_and(|rest| rest.starts_with(|c: char| !c.is_whitespace() && c != '#'))
}

/// Such as `#12` or `#ff0000`.
fn is_number_or_colour(text: &str) -> bool {
    let rest = text.trim().trim_start_matches('#');
    rest.bytes().all(|byte| byte.is_ascii_digit())
        || (matches!(rest.len(), 6 | 8) && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether the rows that start with `#` are items: only if all rows do, and each with a number or a colour.
pub fn hashes_are_items<Text: AsRef<str>>(starts_of_rows: impl IntoIterator<Item = Text>) -> bool {
    starts_of_rows.into_iter().all(|start| may_be_item(start.as_ref()) && is_number_or_colour(start.as_ref()))
}

/// The rows that were left out for their `#`, although they have the shape of items.
#[derive(Default)]
pub struct Commented {
    count: usize,
    first: Vec<String>,
}

impl Commented {
    pub fn add(&mut self, line: usize, start: &str) {
        self.count += 1;
        if self.first.len() < NAMED {
            self.first.push(format!("`{}` on line {line}", shortened(start)));
        }
    }

    /// A phrase that follows the file's name. `way_out` tells how to write an item that starts with `#`.
    pub fn notice(mut self, way_out: &str) -> Option<String> {
        self.first.extend((self.count > NAMED).then(|| format!("and {} more", self.count - NAMED)));
        let which = self.first.join(", ");
        (self.count > 0)
            .then(|| format!("has rows that are commented out, and do not run: {which}. {way_out}"))
    }
}

/// Such as `12`, `1.234,5`, `$3` or `12 samples`, but not `12.fq` or `/data/1`.
fn is_figure(cell: &str) -> bool {
    let number = cell.split(char::is_whitespace).next().unwrap_or_default();
    let is_plain = !number.contains(|c: char| c == '/' || (c.is_alphabetic() && c != 'E'));
    cell.starts_with('=') || (is_plain && cell.contains(|c: char| c.is_ascii_digit()))
}

/// Whether a table's last row sums up the others: it is labelled so, and has nothing but figures besides.
pub fn is_total(cells: &[impl AsRef<str>]) -> bool {
    let mut filled = cells.iter().map(AsRef::as_ref).filter(|cell| !cell.is_empty());
    let Some(first) = filled.next() else { return false };
    let (label, rest) = first.split_once(':').unwrap_or((first, ""));
    let mut others = filled.chain(Some(rest.trim()).filter(|rest| !rest.is_empty()));
    TOTALS.contains(&label.trim().to_lowercase().as_str()) && others.all(is_figure)
}
