//! A table's header, one of its rows, and one cell of that.

use highwater_common::units::Bytes;

use crate::cell::{Cause, Locale, is_missing, size};
use crate::error::{Fault, excerpt};

/// A heading without its case, spaces and marks, so that `Peak RSS` is `peak_rss`.
pub fn heading_key(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || *c == '%');
    kept.map(|c| c.to_ascii_lowercase()).collect()
}

/// Concatenated files leave their byte-order marks in the middle.
pub(super) fn trimmed(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\0')
}

pub struct Header {
    written: Vec<String>,
    keys: Vec<String>,
    separator: u8,
}

impl Header {
    pub(super) fn new(written: Vec<String>, separator: u8) -> Self {
        Self { keys: written.iter().map(|heading| heading_key(heading)).collect(), written, separator }
    }

    pub(super) fn width(&self) -> usize {
        self.keys.len()
    }

    /// Whether the headings are lined up with runs of spaces, and have no separator.
    pub fn is_aligned(&self) -> bool {
        self.separator == b' '
    }

    /// The position of the first of these headings that it has.
    pub fn find(&self, headings: &[&str]) -> Option<usize> {
        headings
            .iter()
            .map(|heading| heading_key(heading))
            .find_map(|key| self.keys.iter().position(|own| *own == key))
    }

    /// Like [`Self::find`], for a column without which the file is of no use.
    pub fn require(&self, headings: &[&str], advice: &str) -> Result<Option<usize>, Fault> {
        let missing = || Fault::new(format!("the header has no column `{}`. {advice}", headings[0]));
        self.find(headings).map(Some).ok_or_else(missing)
    }
}

pub struct Line<'a> {
    number: u64,
    header: &'a Header,
    cells: &'a [String],
    locale: Locale,
    /// Says that it has not as many cells as its header. Only sacct's reader is given such a row.
    pub misfit: Option<Fault>,
}

impl<'a> Line<'a> {
    pub(super) fn new(number: u64, header: &'a Header, cells: &'a [String], locale: Locale) -> Self {
        Self { number, header, cells, locale, misfit: None }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// A column that the table lacks has empty cells.
    pub fn cell(&self, column: Option<usize>) -> Cell<'a> {
        let of = |cells: &'a [String]| column.and_then(|column| cells.get(column)).map_or("", String::as_str);
        let written = of(self.cells);
        // After padding, the CSV reader takes quotes for part of the text.
        let quoted =
            written.strip_prefix(' ').and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"'));
        let (heading, text) = (of(&self.header.written), trimmed(quoted.unwrap_or(written)));
        Cell { line: self.number, heading, text, locale: self.locale }
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub line: u64,
    pub heading: &'a str,
    pub text: &'a str,
    pub locale: Locale,
}

impl<'a> Cell<'a> {
    pub fn present(self) -> Option<&'a str> {
        Some(self.text).filter(|text| !is_missing(text))
    }

    /// For a name, where `NA` and `null` are names too.
    pub fn name(self) -> Option<&'a str> {
        Some(self.text).filter(|text| !["", "-"].contains(text))
    }

    pub fn parse<T>(
        self,
        parse: impl FnOnce(&'a str, Locale) -> Result<T, Cause>,
    ) -> Result<Option<T>, Fault> {
        self.present().map(|text| parse(text, self.locale).map_err(|cause| self.fault(cause))).transpose()
    }

    /// A number of bytes, or a size with its unit.
    pub fn bytes(self) -> Result<Option<Bytes>, Fault> {
        self.parse(|text, locale| size(text, Bytes(1), locale))
    }

    pub fn fault(self, cause: Cause) -> Fault {
        Fault::at(
            self.line,
            format!("{} under {} {cause}", excerpt(self.text), excerpt(trimmed(self.heading))),
        )
    }
}
