//! Finds a sheet's separator, and its header among the titles and comments above it. Pure.
//!
//! The columns that the workflow names settle both. Without them it goes by the shape of the first rows.

use std::cmp::Reverse;
use std::collections::HashSet;

use highwater_common::workflow::column_name;

use super::cells::{Reader, Row};
use super::left_out::may_be_item;

/// Of two that fit as well, the earlier is less likely to be part of a value.
const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];
/// Words that show a heading, as in `Sample ID` or `#SampleID`.
const USUAL_WORDS: [&str; 10] =
    ["id", "name", "sample", "samples", "sampleid", "samplename", "key", "file", "path", "patient"];
/// The header is among so many rows that are not blank.
const ROWS_SEARCHED: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub separator: char,
    pub line: usize,
}

/// The first rows, as one separator cuts them.
struct Reading<'a> {
    separator: char,
    rows: Vec<Row<'a>>,
}

/// `None` for a sheet with nothing but comments. The header may lack some of `wanted`.
pub fn find(text: &str, wanted: &[&str]) -> Result<Option<Header>, String> {
    let declared = declared_separator(text);
    let read = |separator| {
        let rows = Reader::new(text, separator).take(ROWS_SEARCHED).flatten();
        Reading { separator, rows: rows.filter(|row| declared.is_none() || row.line > 1).collect() }
    };
    let readings: Vec<_> = declared.map_or(SEPARATORS.into(), |it| vec![it]).into_iter().map(read).collect();
    // `max_by_key` takes the last of equals.
    let candidates = || readings.iter().rev();
    let named = candidates().filter_map(|reading| Some((reading, reading.named_header(wanted)?)));
    let named = named.max_by_key(|(reading, row)| {
        // A lone heading shows no separator, and its values may well hold a `;` or a `|`.
        (row.filled(), row.written, row.written == 1 && reading.separator == ',')
    });
    if let Some((reading, row)) = named {
        return Ok(Some(Header { separator: reading.separator, line: row.line }));
    }
    let tables = candidates().filter_map(|reading| Some((reading, reading.table()?)));
    let table = tables.max_by_key(|(reading, (top, fitting))| {
        (*fitting, Reverse(reading.rows[*top].line), reading.rows[*top].filled())
    });
    let lists = candidates().filter_map(|reading| Some((reading, reading.first_uncommented()?)));
    let list = || lists.max_by_key(|(reading, top)| (reading.rows[*top].written, reading.separator == ','));
    let Some((reading, top)) = table.map(|(reading, (top, _))| (reading, top)).or_else(list) else {
        return Ok(None);
    };
    let line = match reading.header_at(top) {
        Ok(line) => line,
        // Either lacks a column, which is the thing to say.
        Err((first, _)) if !wanted.is_empty() => first,
        Err((first, second)) => {
            return Err(format!(
                "may have its header on line {first} or on line {second}. Name one of its columns as `key`"
            ));
        }
    };
    Ok(Some(Header { separator: reading.separator, line }))
}

/// Excel's `sep=;` on the first line.
fn declared_separator(text: &str) -> Option<char> {
    let line = text.lines().next()?.trim_start_matches('"');
    let mut rest = line.get(4..).filter(|_| line[..4].eq_ignore_ascii_case("sep="))?.chars();
    let separator = rest.next().filter(|separator| !separator.is_alphanumeric() && *separator != '"')?;
    rest.all(|other| other == separator || matches!(other, '"' | ' ')).then_some(separator)
}

/// How much a row looks like a header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// It has a number or a path, or starts with a name like `s1`.
    Values,
    Words,
    /// It starts with a usual heading.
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

impl Reading<'_> {
    /// A title or a comment may name the columns too, so a fuller row below it is preferred.
    fn named_header(&self, wanted: &[&str]) -> Option<&Row<'_>> {
        let names_all = |row: &&Row| {
            let names: HashSet<_> = row.cells.iter().map(|cell| column_name(cell)).collect();
            !wanted.is_empty() && wanted.iter().all(|name| names.contains(*name))
        };
        let rank = |row: &Row| (row.filled(), !row.starts_with_hash());
        let mut best: Option<&Row> = None;
        for row in self.rows.iter().filter(names_all) {
            best = best.filter(|best| rank(best) >= rank(row)).or(Some(row));
            if row.filled() > 1 && !row.starts_with_hash() {
                break;
            }
        }
        best
    }

    fn first_uncommented(&self) -> Option<usize> {
        self.rows.iter().position(|row| !row.starts_with_hash())
    }

    /// The first row of several cells that is no comment, and how many rows from there on have its shape.
    fn table(&self) -> Option<(usize, usize)> {
        let top = self.rows.iter().position(|row| row.filled() > 1 && !row.starts_with_hash())?;
        let (width, rows) = (self.rows[top].written, &self.rows[top..]);
        let fitting = rows.iter().filter(|row| row.written > 1 && row.cells.len() <= width).count();
        let divided = rows.iter().filter(|row| row.written > 1).count();
        // Otherwise it is one column, in which a value happens to hold this separator.
        let is_table = self.first_uncommented() == Some(top) || (divided > 1 && divided * 2 > rows.len());
        is_table.then_some((top, fitting))
    }

    /// The line of the header, given the table's first row that is no comment. Or else two lines that it may be on.
    fn header_at(&self, top: usize) -> Result<usize, (usize, usize)> {
        let row = &self.rows[top];
        let comments = self.rows[..top].iter().rev().take_while(|above| above.starts_with_hash());
        let fitting = comments.filter(|above| (row.cells.len()..=row.written).contains(&above.cells.len()));
        let fitting = fitting.filter(|above| above.cells.len() > 1 || may_be_item(&above.cells[0]));
        // Of equals this takes the last, which is the one nearest to the table.
        let likeliest = fitting.collect::<Vec<_>>().into_iter().rev().max_by_key(|above| likeness(above));
        if let Some(above) = likeliest {
            // `#sample`, or `#` alone, is a heading. `# Made by Ann, in May` may be anything.
            let is_prose =
                above.cells[0].trim_start_matches(['#', ' ']).contains(' ') && self.separator != '\t';
            let has_values_below =
                self.rows[top + 1..].iter().any(|below| likeness(below) == Likeness::Values);
            match (likeness(above), likeness(row)) {
                (_, Likeness::Header) | (Likeness::Values, Likeness::Words) => {}
                (Likeness::Words, Likeness::Words) if has_values_below => {}
                (Likeness::Header, _) => return Ok(above.line),
                (Likeness::Words, Likeness::Values) if !is_prose => return Ok(above.line),
                _ => return Err((above.line, row.line)),
            }
        }
        match &self.rows[top..] {
            // In one column, a title looks just like a header with a gap below it.
            [_, next, third, ..]
                if row.filled() == 1 && next.line > row.line + 1 && third.line == next.line + 1 =>
            {
                Err((row.line, next.line))
            }
            _ => Ok(row.line),
        }
    }
}
