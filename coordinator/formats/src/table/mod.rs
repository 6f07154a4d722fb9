//! Delimited text, row by row, with cells found by their headings.

mod line;
mod mend;
mod padded;
mod unquoted;

use csv::{ByteRecord, Reader, ReaderBuilder};
use highwater_common::api::Skip;

use self::mend::FreeText;
use self::padded::Ruler;
use crate::cell::Locale;
use crate::collector::Collector;
use crate::error::{Fault, excerpt};
use crate::limits::MAX_TABLE_ROW_BYTES;
use crate::recognise::{Format, format_of};
use crate::text::Text;

pub use line::{Cell, Header, Line, heading_key};
pub use padded::CUT;

/// How a table is written, and where it starts.
pub struct Dialect {
    separator: u8,
    locale: Locale,
    header_line: u64,
    pub header_offset: usize,
}

impl Dialect {
    pub fn new(head: &[u8], separator: u8, header_line: u64, header_offset: usize) -> Self {
        let sample = reader(separator).from_reader(&head[header_offset..]).into_records();
        let sample: Vec<_> = sample.filter_map(Result::ok).collect();
        let locale = Locale::of(separator, sample.iter().flatten());
        Self { separator, locale, header_line, header_offset }
    }
}

fn reader(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

pub struct Table<'a> {
    reader: Reader<Text<'a>>,
    record: ByteRecord,
    format: Format,
    dialect: Dialect,
    /// The number of headings, once they have been read.
    width: usize,
    ruler: Option<Ruler>,
}

/// A record, before it is known to be a row.
struct Record {
    line: u64,
    cells: Vec<String>,
}

/// Whether the file ended in the middle of a row.
pub type IsCutShort = bool;

impl<'a> Table<'a> {
    pub fn new(text: Text<'a>, format: Format, dialect: Dialect) -> Self {
        let is_sacct = format == Format::Sacct;
        // A padded line is taken whole, as if its end were the only separator.
        let separator = if is_sacct && dialect.separator == b' ' { 0 } else { dialect.separator };
        let reader = reader(separator).quoting(!is_sacct).from_reader(text);
        Self { reader, record: ByteRecord::new(), format, dialect, width: 0, ruler: None }
    }

    /// Calls `on_header` for the header and for each repeat of it, and `on_row` for each row with its result.
    pub fn read<Columns>(
        mut self,
        rows: &mut Collector,
        on_header: impl Fn(&Header, &mut Collector) -> Result<Columns, Fault>,
        mut on_row: impl FnMut(&Columns, &Line, &mut Collector) -> Result<(), Fault>,
    ) -> Result<IsCutShort, Fault> {
        let mut current: Option<(Header, FreeText, Columns)> = None;
        while let Some(Record { line, mut cells }) = self.next_record()? {
            let Some((header, free_text, columns)) = current.as_ref().filter(|_| !self.is_header(&cells))
            else {
                let header = Header::new(cells, self.dialect.separator);
                let columns = on_header(&header, rows).map_err(|fault| fault.or_at(line))?;
                let free_text = FreeText::of(self.format, &header);
                self.width = header.width();
                current = Some((header, free_text, columns));
                continue;
            };
            if cells.iter().all(|cell| line::trimmed(cell).is_empty()) {
                continue;
            }
            if cells.len() < header.width() {
                if free_text.trails() || (cells.len() == 1 && cells[0].starts_with(['#', '`'])) {
                    continue;
                }
                self.continue_row(&mut cells, header, free_text)?;
            }
            match self.format {
                Format::Sacct => unquoted::fit(&mut cells, header, self.dialect.separator),
                _ => mend::fit(&mut cells, header.width(), free_text, self.dialect.separator),
            }
            let is_last = self.reader.get_ref().has_ended();
            let has_open_quote = is_last && cells.last().is_some_and(|cell| cell.contains('\n'));
            if cells.len() < header.width() && is_last && (!has_open_quote || free_text.spans_lines(&cells)) {
                return rows.skip(Skip::CutShort).map(|()| true);
            }
            let mut row = Line::new(line, header, &cells, self.dialect.locale);
            if cells.len() != header.width() {
                let fault = Fault::at(line, misfit(&cells, header.width(), has_open_quote));
                if self.format != Format::Sacct {
                    return Err(fault);
                }
                row.misfit = Some(fault);
            }
            on_row(columns, &row, rows).map_err(|fault| fault.or_at(line))?;
        }
        Ok(false)
    }

    /// A header has no figures, which spares nearly every row the closer look.
    fn is_header(&self, cells: &[String]) -> bool {
        !cells.iter().any(|cell| cell.trim_start().starts_with(|c: char| c.is_ascii_digit()))
            && format_of(&cells.iter().map(|cell| heading_key(cell)).collect::<Vec<_>>())
                .is_some_and(|(_, format)| format == self.format)
    }

    /// Joins the lines of a row that has a script in it.
    fn continue_row(
        &mut self,
        cells: &mut Vec<String>,
        header: &Header,
        free: &FreeText,
    ) -> Result<(), Fault> {
        while cells.len() < header.width()
            && free.spans_lines(cells)
            && let Some(more) = self.next_record()?
        {
            if !free.is_indented_script(&more.cells, header.width() - cells.len()) {
                cells.extend(more.cells.into_iter().skip(1));
            }
        }
        Ok(())
    }

    fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        let lines_above = self.dialect.header_line - 1;
        let start = self.reader.position().line() + lines_above;
        self.reader.get_mut().start_part("row", MAX_TABLE_ROW_BYTES);
        if !self.reader.read_byte_record(&mut self.record).map_err(|error| Fault::at(start, error))? {
            return Ok(None);
        }
        // The position before the record lies above any blank lines, so count back from the one after it.
        let inner_ends = self.record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let ends = inner_ends + u64::from(!self.reader.get_ref().has_ended());
        let line = (self.reader.position().line() + lines_above).saturating_sub(ends);
        let mut cells: Vec<_> = self.record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
        if self.format == Format::Sacct && self.dialect.separator == b' ' {
            cells = self.padded_cells().map_err(|fault| fault.or_at(line))?;
        } else if self.format == Format::Sacct && cells.iter().any(|cell| cell.contains('"')) {
            let unquoted = unquoted::without_quotes(&cells, self.dialect.separator);
            // Too few cells show that the quotes were text.
            if unquoted.len() >= self.width.min(cells.len()) || self.is_header(&unquoted) {
                cells = unquoted;
            }
        }
        Ok(Some(Record { line, cells }))
    }

    /// The line of dashes has no cells, and a line that does not fit the columns has one.
    fn padded_cells(&mut self) -> Result<Vec<String>, Fault> {
        let bytes = self.record.as_slice();
        let text = String::from_utf8_lossy(bytes);
        let words: Vec<String> = text.split_whitespace().map(String::from).collect();
        if words.is_empty() || self.width == 0 || self.is_header(&words) {
            return Ok(words);
        }
        if let Some(ruler) = Ruler::of(bytes) {
            self.ruler = Some(ruler);
            return Ok(Vec::new());
        }
        let ruler = self.ruler.as_ref().ok_or_else(|| {
            Fault::new(
                "the header has no line of dashes to show its columns. Keep that line, or run `sacct -P`",
            )
        })?;
        let is_cut_short = self.reader.get_ref().has_ended() && ruler.is_short(bytes);
        Ok(ruler.cut(bytes).filter(|_| !is_cut_short).unwrap_or_else(|| vec![text.trim().into()]))
    }
}

fn misfit(cells: &[String], width: usize, has_open_quote: bool) -> String {
    let count = cells.len();
    match cells {
        _ if has_open_quote => "a quote opens here and never closes. Close it or remove it".into(),
        [only] => format!("{} is not a row of the table. Remove the line", excerpt(only)),
        _ if count < width => {
            format!("the row has {count} cells, but the header has {width}. Complete it or remove it")
        }
        _ => format!(
            "the row has {count} cells, but the header has {width}. Quote any cell that holds the separator"
        ),
    }
}
