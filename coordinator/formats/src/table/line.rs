//! A table's header, its rows and their cells, as the readers of each format see them.

use highwater_common::table::trim;
use highwater_common::text::excerpt;
use highwater_common::units::Bytes;

use crate::cell::{Cause, Locale, is_missing, size};
use crate::error::Fault;
use crate::format::heading_key;

pub struct Header {
    written: Vec<String>,
    keys: Vec<String>,
    pub(super) separator: u8,
}

impl Header {
    pub(super) fn new(written: Vec<String>, separator: u8) -> Self {
        Self { keys: written.iter().map(|heading| heading_key(heading)).collect(), written, separator }
    }

    pub(super) fn width(&self) -> usize {
        self.keys.len()
    }

    /// Returns the position of the first of these headings that the header has.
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
    pub number: u64,
    pub(super) header: &'a Header,
    pub(super) cells: &'a [String],
    pub(super) locale: Locale,
    /// Set if the row has more or fewer cells than its header. Only sacct's reader is given such a row.
    pub misfit: Option<Fault>,
}

impl<'a> Line<'a> {
    /// A column that the table lacks has empty cells.
    pub fn cell(&self, column: Option<usize>) -> Cell<'a> {
        let of = |cells: &'a [String]| column.and_then(|column| cells.get(column)).map_or("", String::as_str);
        Cell {
            line: self.number,
            heading: of(&self.header.written),
            text: trim(of(self.cells)),
            locale: self.locale,
        }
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
    /// Returns the text, unless it is empty or a word for a missing value.
    pub fn present(self) -> Option<&'a str> {
        Some(self.text).filter(|text| !is_missing(text))
    }

    /// Like [`Self::present`], but accepts `NA` and `null`, which can be names.
    pub fn name(self) -> Option<&'a str> {
        Some(self.text).filter(|text| !["", "-"].contains(text))
    }

    pub fn parse<T>(
        self,
        parse: impl FnOnce(&'a str, Locale) -> Result<T, Cause>,
    ) -> Result<Option<T>, Fault> {
        self.present().map(|text| parse(text, self.locale).map_err(|cause| self.fault(cause))).transpose()
    }

    /// Parses a number of bytes, or a size with its unit.
    pub fn bytes(self) -> Result<Option<Bytes>, Fault> {
        self.parse(|text, locale| size(text, Bytes(1), locale))
    }

    pub fn fault(self, cause: Cause) -> Fault {
        Fault::at(self.line, format!("{} under {} {cause}", excerpt(self.text), excerpt(trim(self.heading))))
    }
}
