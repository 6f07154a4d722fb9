//! Cuts a sheet's text into rows of cells. Pure.
//!
//! The csv crate is too lenient for sheets that are typed: it lets a quote that is never closed swallow the rows
//! below, drops the quotes from `"5" disk`, and does not see a quote that follows a space.

use std::borrow::Cow;

use super::left_out::may_be_item;

/// A row that is not blank.
#[derive(Debug)]
pub struct Row<'a> {
    /// Where it starts, counted from 1.
    pub line: usize,
    /// Without the spaces round them, and without the empty ones at the end.
    pub cells: Vec<Cow<'a, str>>,
    /// The number of cells with those empty ones.
    pub written: usize,
    starts_with_quote: bool,
}

impl Row<'_> {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Quotes make `#1` a value. They do not make one of `# a note`, which a spreadsheet quotes for its commas.
    pub fn starts_with_hash(&self) -> bool {
        let first = &self.cells[0];
        first.starts_with('#') && !(self.starts_with_quote && may_be_item(first))
    }
}

/// The line of a quote that is never closed.
#[derive(Debug)]
pub struct OpenQuote(pub usize);

/// Excel's own limit. It bounds the memory that one row takes.
pub const MOST_COLUMNS: usize = 16_384;

pub struct Reader<'a> {
    rest: &'a str,
    separator: char,
    line: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, separator: char) -> Self {
        Self { rest: text, separator, line: 1 }
    }

    fn plain_length(&self, text: &str) -> usize {
        text.find([self.separator, '\n']).unwrap_or(text.len())
    }

    /// Stops before the separator or line end that follows the cell.
    fn cell(&mut self) -> Result<Cow<'a, str>, OpenQuote> {
        let (plain, after_plain) = self.rest.split_at(self.plain_length(self.rest));
        if plain.trim_start().starts_with('"') {
            let inner = &self.rest[plain.len() - plain.trim_start().len() + 1..];
            let end = closing_quote(inner).ok_or(OpenQuote(self.line))?;
            let (value, after) = (&inner[..end], &inner[end + 1..]);
            let (trail, after) = after.split_at(self.plain_length(after));
            if trail.trim().is_empty() {
                (self.rest, self.line) = (after, self.line + value.matches('\n').count());
                return Ok(value.trim().replace("\"\"", "\"").into());
            } else if value.contains('\n') {
                return Err(OpenQuote(self.line));
            }
        }
        self.rest = after_plain;
        Ok(plain.trim().into())
    }

    /// Of a row with too many cells, it keeps just one too many.
    fn row(&mut self) -> Result<Row<'a>, OpenQuote> {
        let starts_with_quote = self.rest.trim_start_matches(' ').starts_with('"');
        let mut row = Row { line: self.line, cells: Vec::new(), written: 0, starts_with_quote };
        loop {
            let cell = self.cell()?;
            if !cell.is_empty() {
                row.cells.resize(row.written.min(MOST_COLUMNS), Cow::Borrowed(""));
                row.cells.push(cell);
            }
            row.written += 1;
            let mut rest = self.rest.chars();
            let is_last = rest.next() != Some(self.separator);
            self.rest = rest.as_str();
            if is_last {
                self.line += 1;
                return Ok(row);
            }
        }
    }
}

/// The first quote that is not one of a pair.
fn closing_quote(text: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(at);
        }
        from = at + 2;
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Row<'a>, OpenQuote>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let is_comment = self.rest.trim_start_matches(' ').starts_with('#');
            match self.row() {
                Ok(row) if row.cells.is_empty() => {}
                Ok(row) => return Some(Ok(row)),
                Err(fault) => {
                    // It goes on with the next line, since in a comment or a title a quote means nothing.
                    self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
                    self.line += 1;
                    if !is_comment {
                        return Some(Err(fault));
                    }
                }
            }
        }
        None
    }
}
