//! Guesses a table's separator and header from the shape of its first rows, when no column's name is known.

use std::cmp::Reverse;

use super::header::{Layout, first_rows};
use super::row::{Row, may_be_value};
use crate::text::column_name;

/// Words that mark a heading, as in `Sample ID` or `#SampleID`.
const USUAL_WORDS: [&str; 10] =
    ["id", "name", "sample", "samples", "sampleid", "samplename", "key", "file", "path", "patient"];

/// Two lines fit equally well as the header.
pub struct AmbiguousHeader {
    pub first: Layout,
    pub second_line: u64,
}

/// The first rows, as one separator cuts them.
struct Candidate {
    separator: u8,
    rows: Vec<Row>,
}

/// Returns `None` for text with nothing but comments. Of two separators that fit equally, the earlier is taken.
pub fn guess_header(text: &[u8], separators: &[u8]) -> Result<Option<Layout>, AmbiguousHeader> {
    let mut candidates: Vec<_> = first_rows(text, separators)
        .map(|(separator, rows)| Candidate { separator, rows: rows.collect() })
        .collect();
    // `max_by_key` takes the last of equal elements.
    candidates.reverse();
    let tables = candidates.iter().filter_map(|it| Some((it, it.table()?)));
    let table = tables
        .max_by_key(|(it, (top, fitting))| (*fitting, Reverse(it.rows[*top].line), it.rows[*top].filled()));
    let columns = candidates.iter().filter_map(|it| Some((it, it.first_uncommented()?)));
    let single_column = columns.max_by_key(|(it, top)| (it.rows[*top].written, it.separator == b','));
    let best = table.map(|(it, (top, _))| (it, top)).or(single_column);
    best.map(|(candidate, top)| candidate.header_at(top)).transpose()
}

/// How much a row looks like a header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// The row has a number or a path, or starts with a name like `s1`.
    Values,
    Words,
    /// The row starts with a usual heading.
    Header,
}

fn likeness(row: &Row) -> Likeness {
    let is_value = |cell: &str| cell.contains(['.', '/']) || cell.starts_with(|c: char| c.is_ascii_digit());
    let is_usual = |cell: &str| {
        let name = column_name(cell);
        let words: Vec<_> = name.split('_').collect();
        words.len() <= 2 && words.last().is_some_and(|word| USUAL_WORDS.contains(word))
    };
    let mut filled = row.cells.iter().filter(|cell| !column_name(cell).is_empty());
    match filled.next() {
        Some(first) if is_usual(first) => Likeness::Header,
        Some(first) if first.contains(|c: char| c.is_ascii_digit()) || is_value(first) => Likeness::Values,
        _ if filled.any(|cell| is_value(cell)) => Likeness::Values,
        _ => Likeness::Words,
    }
}

impl Candidate {
    fn first_uncommented(&self) -> Option<usize> {
        self.rows.iter().position(|row| !row.starts_with_hash())
    }

    /// Returns the index of the first uncommented row with several cells, and how many rows from there fit its width.
    fn table(&self) -> Option<(usize, usize)> {
        let top = self.rows.iter().position(|row| row.filled() > 1 && !row.starts_with_hash())?;
        let (width, rows) = (self.rows[top].written, &self.rows[top..]);
        let fitting = rows.iter().filter(|row| row.written > 1 && row.cells.len() <= width).count();
        let divided = rows.iter().filter(|row| row.written > 1).count();
        // Otherwise the text is a single column, in which a value happens to contain this separator.
        let is_table = self.first_uncommented() == Some(top) || (divided > 1 && divided * 2 > rows.len());
        is_table.then_some((top, fitting))
    }

    /// Chooses between the table's first uncommented row, at the index `top`, and the comments just above it.
    fn header_at(&self, top: usize) -> Result<Layout, AmbiguousHeader> {
        let at = |row: &Row| Layout { separator: self.separator, header_line: row.line };
        let either =
            |first: &Row, second: &Row| AmbiguousHeader { first: at(first), second_line: second.line };
        let row = &self.rows[top];
        let comments = self.rows[..top].iter().rev().take_while(|above| above.starts_with_hash());
        let fitting = comments.filter(|above| (row.cells.len()..=row.written).contains(&above.cells.len()));
        let fitting = fitting.filter(|above| above.cells.len() > 1 || may_be_value(&above.cells[0]));
        // Of comments that are equally like a header, this takes the one nearest to the table.
        if let Some(above) = fitting.max_by_key(|above| (likeness(above), above.line)) {
            // `#sample`, or `#` alone, is a heading. `# Made by Ann, in May` may be anything.
            let is_prose =
                above.cells[0].trim_start_matches(['#', ' ']).contains(' ') && self.separator != b'\t';
            let has_values_below =
                self.rows[top + 1..].iter().any(|below| likeness(below) == Likeness::Values);
            match (likeness(above), likeness(row)) {
                (_, Likeness::Header) | (Likeness::Values, Likeness::Words) => {}
                (Likeness::Words, Likeness::Words) if has_values_below => {}
                (Likeness::Header, _) => return Ok(at(above)),
                (Likeness::Words, Likeness::Values) if !is_prose => return Ok(at(above)),
                _ => return Err(either(above, row)),
            }
        }
        match &self.rows[top..] {
            // In one column, a title looks just like a header with a gap below it.
            [_, next, third, ..]
                if row.filled() == 1 && next.line > row.line + 1 && third.line == next.line + 1 =>
            {
                Err(either(row, next))
            }
            _ => Ok(at(row)),
        }
    }
}
