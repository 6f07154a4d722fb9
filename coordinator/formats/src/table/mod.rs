//! Reads the table of a history file row by row, and finds each cell by its heading.

mod line;
mod padded;
mod repair;

use std::io::BufRead;

use highwater_common::api::Skip;
use highwater_common::table::{Layout, Reader, Row, trim};
use highwater_common::text::excerpt;

use self::padded::Ruler;
use crate::cell::Locale;
use crate::collector::Collector;
use crate::error::Fault;
use crate::format::{Format, format_of};
use crate::input::Input;

pub use line::{Cell, Header, Line};

pub struct Table<'a> {
    reader: Reader<Box<dyn BufRead + 'a>>,
    format: Format,
    separator: u8,
    locale: Locale,
    /// The columns of sacct's padded layout, once its line of dashes has been read.
    ruler: Option<Ruler>,
}

impl<'a> Table<'a> {
    pub fn new(input: Input<'a>, format: Format, Layout { separator, header_line }: Layout) -> Self {
        let sample = Reader::new(input.head(), separator, header_line).map_while(Result::ok);
        let locale = Locale::of(separator, sample.flat_map(|row| row.cells));
        let mut reader = Reader::new(input.lines(), separator, header_line);
        // A job's name may contain a lone quote, which must not swallow the jobs below it.
        reader.spans_lines = format != Format::Sacct;
        Self { reader, format, separator, locale, ruler: None }
    }

    /// Calls `on_header` for each header, and `on_row` for each row with the result for its header.
    /// Returns true if the file ends in the middle of a row.
    pub fn read<Columns>(
        mut self,
        rows: &mut Collector,
        on_header: impl Fn(&Header, &mut Collector) -> Result<Columns, Fault>,
        mut on_row: impl FnMut(&Columns, &Line, &mut Collector) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let mut current: Option<(Header, Vec<usize>, Columns)> = None;
        while let Some(mut row) = self.next_row(current.as_ref().map_or(0, |(header, ..)| header.width()))? {
            let Some((header, scripts, columns)) = current.as_ref().filter(|_| !self.is_header(&row.cells))
            else {
                let header = Header::new(row.cells, self.separator);
                let columns = on_header(&header, rows).map_err(|fault| fault.or_at(row.line))?;
                let scripts = repair::script_columns(self.format, &header);
                current = Some((header, scripts, columns));
                continue;
            };
            let width = header.width();
            let is_comment = row.cells.len() == 1 && row.cells[0].starts_with(['#', '`']);
            // If rows end in a script, then a short line is more of the script above.
            let ends_in_script = scripts.iter().min().is_some_and(|first| first + scripts.len() == width);
            let is_blank = row.cells.iter().all(|cell| trim(cell).is_empty());
            if is_blank || (row.cells.len() < width && (is_comment || ends_in_script)) {
                continue;
            }
            self.complete_script(&mut row, width, scripts)?;
            if row.cells.len() > width {
                row.cells = repair::shrink(row.cells, self.format, header, scripts);
            }
            // In a script or in sacct's output, a lone quote is ordinary text.
            let has_open_quote = row.has_open_quote && scripts.is_empty() && self.format != Format::Sacct;
            if row.lacks_line_end && (row.cells.len() < width || has_open_quote) {
                rows.skip(Skip::CutShort)?;
                return Ok(true);
            }
            let misfit = misfit(&row.cells, width, has_open_quote).map(|cause| Fault::at(row.line, cause));
            if self.format != Format::Sacct
                && let Some(fault) = misfit
            {
                return Err(fault);
            }
            let line = Line { number: row.line, header, cells: &row.cells, locale: self.locale, misfit };
            on_row(columns, &line, rows).map_err(|fault| fault.or_at(row.line))?;
        }
        Ok(false)
    }

    fn is_header(&self, cells: &[String]) -> bool {
        // A header has no figures. This quick test rules out nearly every row.
        !cells.iter().any(|cell| cell.trim_start().starts_with(|c: char| c.is_ascii_digit()))
            && format_of(cells).is_some_and(|(_, format)| format == self.format)
    }

    /// If a row stops in one of its `scripts`, adds the cells that follow the script on later lines.
    fn complete_script(&mut self, row: &mut Row, width: usize, scripts: &[usize]) -> Result<(), Fault> {
        while row.cells.len() < width && scripts.iter().any(|script| row.cells.len() > *script) {
            let next = self.next_row(width)?;
            row.lacks_line_end = next.as_ref().is_none_or(|next| next.lacks_line_end);
            let Some(next) = next else { break };
            // A script that is indented with tabs has separators too, but too few cells after them.
            let after_indent = next.cells.iter().skip_while(|cell| cell.trim().is_empty()).count();
            if scripts.len() > 1 || after_indent >= width - row.cells.len() {
                row.cells.extend(next.cells.into_iter().skip(1));
            }
        }
        Ok(())
    }

    /// `width` is that of the latest header, or 0 before the first.
    fn next_row(&mut self, width: usize) -> Result<Option<Row>, Fault> {
        let Some(row) = self.reader.next() else { return Ok(None) };
        let mut row = row.map_err(|error| Fault::at(error.line, error.cause))?;
        if self.format == Format::Sacct && self.separator == b' ' {
            row.cells = self.padded_cells(&row, width)?;
        } else if self.format == Format::Sacct && row.cells.len() < width && !self.is_header(&row.cells) {
            // Too few cells show that any quotes were text, and were not added by a spreadsheet.
            let text = String::from_utf8_lossy(self.reader.raw());
            row.cells = text.split(char::from(self.separator)).map(String::from).collect();
        }
        Ok(Some(row))
    }

    /// Cuts the latest line by the ruler. The line of dashes gives no cells, and a line that does not fit gives one.
    fn padded_cells(&mut self, row: &Row, width: usize) -> Result<Vec<String>, Fault> {
        let bytes = self.reader.raw();
        let text = String::from_utf8_lossy(bytes);
        let words: Vec<String> = text.split_whitespace().map(String::from).collect();
        if words.is_empty() || width == 0 || self.is_header(&words) {
            return Ok(words);
        }
        if let Some(ruler) = Ruler::of(bytes) {
            self.ruler = Some(ruler);
            return Ok(Vec::new());
        }
        let ruler = self.ruler.as_ref().ok_or_else(|| {
            Fault::at(
                row.line,
                "the header has no line of dashes to show its columns. Keep that line, or run `sacct -P`",
            )
        })?;
        let is_cut_short = row.lacks_line_end && ruler.is_short(bytes);
        Ok(ruler.cut(bytes).filter(|_| !is_cut_short).unwrap_or_else(|| vec![text.trim().into()]))
    }
}

/// Explains why a row does not fit its header, or returns `None` if it fits.
fn misfit(cells: &[String], width: usize, has_open_quote: bool) -> Option<String> {
    let count = cells.len();
    let advice = match cells {
        _ if has_open_quote => {
            return Some("a quote opens here and never closes. Close it or remove it".into());
        }
        _ if count == width => return None,
        [only] => return Some(format!("{} is not a row of the table. Remove the line", excerpt(only))),
        _ if count < width => "Complete it or remove it",
        _ => "Quote any cell that holds the separator",
    };
    Some(format!("the row has {count} cells, but the header has {width}. {advice}"))
}
