//! Cuts text into rows of cells.
//!
//! The csv crate's parser reads each cell. It is driven one cell at a time, because typed files break CSV's rules in
//! three ways that its row reader would misread: a quote after a space, a value such as `"5" disk`, and a quote that
//! is never closed.

use std::io::{self, BufRead, Read};

use csv_core::{ReadFieldResult, Terminator};

use super::row::Row;
use crate::units::Bytes;

/// The longest line, and how far a quoted cell may run on.
const MAX_ROW_BYTES: usize = 4 << 20;
/// What may come before an opening quote: spaces, tabs and the two bytes of a no-break space.
const PADDING: &[u8] = b" \t\xc2\xa0";

#[derive(Debug)]
pub struct ReadError {
    pub line: u64,
    pub cause: io::Error,
}

/// Yields every row of text whose lines end in `\n`, blank rows included.
pub struct Reader<R> {
    input: R,
    separator: u8,
    parser: csv_core::Reader,
    /// Whether a quoted cell may contain line ends.
    pub spans_lines: bool,
    /// Whole lines: those of the current row, and any that were read in search of a closing quote.
    buffer: Vec<u8>,
    row_start: usize,
    position: usize,
    next_line: u64,
    lacks_line_end: bool,
}

impl<R: BufRead> Reader<R> {
    /// Reads and discards the lines above `first_line`.
    pub fn new(mut input: R, separator: u8, first_line: u64) -> Self {
        for _ in 1..first_line {
            // The caller has read these lines before, to find the header.
            _ = input.skip_until(b'\n');
        }
        Self {
            input,
            separator,
            parser: csv_core::ReaderBuilder::new()
                .delimiter(separator)
                .terminator(Terminator::Any(b'\n'))
                .build(),
            spans_lines: true,
            buffer: Vec::new(),
            row_start: 0,
            position: 0,
            next_line: first_line,
            lacks_line_end: false,
        }
    }

    /// Returns the latest row as it was written, without its line end.
    pub fn raw(&self) -> &[u8] {
        &self.buffer[self.row_start..self.position - 1]
    }

    /// Appends one line to the buffer. Returns false at the end of the input.
    fn read_line(&mut self) -> io::Result<bool> {
        let length =
            self.input.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut self.buffer)?;
        if length > MAX_ROW_BYTES {
            self.buffer.truncate(self.buffer.len() - length);
            let limit = Bytes(MAX_ROW_BYTES as u64);
            return Err(io::Error::other(format!("the row is longer than the limit of {limit}")));
        }
        if length > 0 && !self.buffer.ends_with(b"\n") {
            self.buffer.push(b'\n');
            self.lacks_line_end = true;
        }
        Ok(length > 0)
    }

    /// Parses the cell that begins at `start`. Returns its value and the position after its separator or line end, or
    /// `None` if its quote is never closed.
    fn parse_cell(&mut self, start: usize) -> io::Result<Option<(Vec<u8>, usize)>> {
        // At the start of a record the parser would skip an empty line, so each cell is parsed as a second field.
        self.parser.reset();
        self.parser.read_field(&[self.separator], &mut [0]);
        let (mut value, mut end, mut chunk) = (Vec::new(), start, [0; 128]);
        loop {
            let may_go_on = self.spans_lines && end - start <= MAX_ROW_BYTES;
            if end == self.buffer.len() && !(may_go_on && self.read_line()?) {
                return Ok(None);
            }
            let (result, read, written) = self.parser.read_field(&self.buffer[end..], &mut chunk);
            value.extend_from_slice(&chunk[..written]);
            end += read;
            if let ReadFieldResult::Field { .. } = result {
                return Ok(Some((value, end)));
            }
        }
    }

    /// Adds the next cell to `row`. A cell whose quotes do not enclose it is kept as it was written.
    fn read_cell(&mut self, row: &mut Row) -> io::Result<()> {
        let rest = &self.buffer[self.position..];
        let padding =
            rest.iter().take_while(|byte| **byte != self.separator && PADDING.contains(byte)).count();
        let is_quoted = rest[padding] == b'"';
        let start = self.position + if is_quoted { padding } else { 0 };
        row.starts_with_quote |= is_quoted && row.cells.is_empty();

        let (value, end) = match self.parse_cell(start)? {
            Some((value, end)) if !is_quoted || is_enclosed(&self.buffer[start..end - 1]) => (value, end),
            misquoted => {
                row.has_open_quote |= misquoted.is_none_or(|(value, _)| value.contains(&b'\n'));
                let rest = &self.buffer[self.position..];
                let length = rest.iter().take_while(|byte| ![self.separator, b'\n'].contains(byte)).count();
                (rest[..length].to_vec(), self.position + length + 1)
            }
        };
        self.position = end;
        row.cells.push(
            String::from_utf8(value).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()),
        );
        Ok(())
    }

    fn read_row(&mut self) -> io::Result<Option<Row>> {
        // Waiting until half of the buffer is used up keeps this linear after a long search for a quote.
        if self.position * 2 >= self.buffer.len() {
            self.buffer.drain(..std::mem::take(&mut self.position));
        }
        if self.buffer.is_empty() && !self.read_line()? {
            return Ok(None);
        }
        self.row_start = self.position;
        let mut row = Row { line: self.next_line, ..Row::default() };
        while row.cells.is_empty() || self.buffer[self.position - 1] != b'\n' {
            self.read_cell(&mut row)?;
        }
        self.next_line += self.raw().split(|byte| *byte == b'\n').count() as u64;
        row.written = row.cells.len();
        row.lacks_line_end = self.lacks_line_end && self.position == self.buffer.len();
        Ok(Some(row))
    }
}

/// Returns true if a cell that starts with a quote also ends with one, and every quote between them is doubled.
fn is_enclosed(cell: &[u8]) -> bool {
    let inside = String::from_utf8_lossy(&cell[1..]);
    inside.trim_end().strip_suffix('"').is_some_and(|inside| !inside.replace("\"\"", "").contains('"'))
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Row, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_row().map_err(|cause| ReadError { line: self.next_line, cause }).transpose()
    }
}
