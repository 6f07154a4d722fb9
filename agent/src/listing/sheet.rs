//! Turns the text of a sheet, as a spreadsheet or an editor saves it, into rows with a key. Pure.

use std::collections::HashMap;

use highwater_common::text::nearest;
use highwater_common::workflow::{Listing, column_name};

use super::cells::{MOST_COLUMNS, OpenQuote, Reader, Row};
use super::left_out::{self, Commented};
use super::{Rows, header, sections, shortened};

/// The most columns that a message lists.
const SHOWN: usize = 40;
/// The columns of an Illumina sheet that name a sample, and the lane that a row of it is about.
const SAMPLE_ID: &str = "sample_id";
const LANE: &str = "lane";

/// A named column, and its position in a row.
type Column = (String, usize);

/// A fault or a notice is a phrase that follows the file's name.
pub fn parse(text: &str, key: Option<&str>, used: &[String]) -> Result<Listing, String> {
    let wanted: Vec<_> = key.into_iter().chain(used.iter().map(String::as_str)).map(column_name).collect();
    let wanted: Vec<_> = wanted.iter().map(String::as_str).collect();
    let key = key.map(|_| wanted[0]);
    let Some(sections) = sections::tables(text) else { return Table::find(text, &wanted)?.items(key, false) };
    let mut first_fault = None;
    for section in sections {
        match Table::find(&section.text(), &wanted) {
            Ok(table) if section.is_data() => {
                let key = key.or(table.position(SAMPLE_ID).map(|_| SAMPLE_ID));
                return table.items(key, key != Some(LANE) && !wanted.contains(&LANE));
            }
            Ok(table) => return table.items(key, false),
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    Err(first_fault.unwrap_or("has sections, but none with samples, such as [Data]. Add one".into()))
}

/// A table whose header has all the columns that the workflow names.
struct Table<'a> {
    text: &'a str,
    separator: char,
    header: Row<'a>,
    columns: Vec<Column>,
    /// The workflow names no column, so the header was found by its shape.
    is_guess: bool,
}

/// The rows from a line on.
fn rows_from(text: &str, separator: char, line: usize) -> impl Iterator<Item = Result<Row<'_>, String>> {
    let line_of = |row: &Result<Row, OpenQuote>| row.as_ref().map_or_else(|open| open.0, |row| row.line);
    Reader::new(text, separator).skip_while(move |row| line_of(row) < line).map(|row| {
        row.map_err(|OpenQuote(line)| {
            format!("has a quote on line {line} that is never closed. Close or remove it")
        })
    })
}

impl<'a> Table<'a> {
    fn find(text: &'a str, wanted: &[&str]) -> Result<Self, String> {
        let no_header = || "has no header. Its first row must name the columns".to_owned();
        let header::Header { separator, line } = header::find(text, wanted)?.ok_or_else(no_header)?;
        let header = rows_from(text, separator, line).next().ok_or_else(no_header)??;
        let table = Self { text, separator, columns: columns(&header)?, header, is_guess: wanted.is_empty() };
        match wanted.iter().find(|name| table.position(name).is_none()) {
            Some(missing) => Err(no_such_column(missing, &table.columns, line)),
            None if table.columns.is_empty() => Err(no_header()),
            None => Ok(table),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(known, _)| known == name)
    }

    /// The rows below the header, without those that are plainly remarks.
    fn body(&self) -> impl Iterator<Item = Result<Row<'a>, String>> {
        let rows = rows_from(self.text, self.separator, self.header.line).skip(1);
        rows.filter(|row| !row.as_ref().is_ok_and(|row| is_remark(row, &self.header)))
    }

    /// With `joins_lanes`, rows that differ only in their lane are one item.
    fn items(mut self, key: Option<&str>, joins_lanes: bool) -> Result<Listing, String> {
        let key_at = key.and_then(|key| self.position(key)).unwrap_or(0);
        self.columns[..=key_at].rotate_right(1);
        let lane_at = self.position(LANE).filter(|at| joins_lanes && *at > 0);
        let keeps_hashes = left_out::hashes_are_items(self.body().flatten().map(|row| row.cells[0].clone()));
        let is_commented = |row: &Row| row.starts_with_hash() && !keeps_hashes;
        let last = self.body().flatten().filter(|row| !is_commented(row)).enumerate().last();
        let total = last.filter(|(above, row)| *above > 0 && left_out::is_total(&row.cells)).map(|it| it.1);

        let (mut items, mut commented) = (Rows::default(), Commented::default());
        // The line and the position of each key's item.
        let mut places: HashMap<String, (usize, usize)> = HashMap::new();
        for row in self.body() {
            let row = row?;
            if is_commented(&row) {
                commented.add(row.line, &row.cells[0]);
                continue;
            } else if total.as_ref().is_some_and(|total| total.line == row.line) {
                continue;
            }
            let values = self.values(&row)?;
            if let Some(&(first, position)) = places.get(&values[0]) {
                if !lane_at.is_some_and(|at| join_lanes(&mut items.rows[position], &values, at)) {
                    return Err(format!(
                        "has the `{}` `{}` on both line {first} and line {}. Choose a column whose values all \
                         differ as `key`",
                        self.columns[0].0,
                        shortened(&values[0]),
                        row.line
                    ));
                }
                items.size += super::row_size(&values);
            } else {
                places.insert(values[0].clone(), (row.line, items.rows.len()));
                items.push(values)?;
            }
        }
        let of_total = total.map(|Row { line, .. }| {
            format!(
                "ends with a row of totals, on line {line}, which does not run. If it is an item, move it up"
            )
        });
        let of_comments = commented.notice("Put a first cell that starts with # in double quotes");
        let columns = self.columns.into_iter().map(|(name, _)| name).collect();
        Ok(Listing { columns, rows: items.rows, notices: of_comments.into_iter().chain(of_total).collect() })
    }

    /// A row's value for each column.
    fn values(&self, row: &Row) -> Result<Vec<String>, String> {
        check_shape(row, &self.header, self.separator, self.is_guess)?;
        let value =
            |(_, position): &Column| row.cells.get(*position).cloned().unwrap_or_default().into_owned();
        let values: Vec<String> = self.columns.iter().map(value).collect();
        if values[0].is_empty() {
            let (name, line) = (&self.columns[0].0, row.line);
            return Err(format!(
                "has no `{name}` on line {line}. Fill it in, or choose another column as `key`"
            ));
        }
        Ok(values)
    }
}

/// Adds the lane of `further` to those of `item`. Returns false if the two differ in anything else.
fn join_lanes(item: &mut [String], further: &[String], lane_at: usize) -> bool {
    let is_alike = (0..item.len()).all(|at| at == lane_at || item[at] == further[at]);
    let is_new_lane = item[lane_at].split(',').all(|lane| lane != further[lane_at]);
    if is_alike && is_new_lane {
        item[lane_at].extend([",", &further[lane_at]]);
    }
    is_alike && is_new_lane
}

/// A column without a heading, such as the row numbers of pandas and R, has no name to be used by.
fn columns(header: &Row) -> Result<Vec<Column>, String> {
    if header.cells.len() > MOST_COLUMNS {
        return Err(format!("has more than {MOST_COLUMNS} columns. Drop those that are not used"));
    }
    let names = header.cells.iter().map(|heading| column_name(heading));
    let columns: Vec<Column> = names.zip(0..).filter(|(name, _)| !name.is_empty()).collect();
    let mut positions = HashMap::new();
    for (name, position) in &columns {
        if let Some(first) = positions.insert(name, *position) {
            let [first, second, name] =
                [&*header.cells[first], &header.cells[*position], name].map(shortened);
            return Err(format!(
                "has the headings `{first}` and `{second}` on line {}, which both come to `{name}`. Rename one",
                header.line
            ));
        }
    }
    Ok(columns)
}

fn no_such_column(missing: &str, columns: &[Column], line: usize) -> String {
    let names = || columns.iter().map(|(name, _)| name.as_str());
    let mut found: Vec<_> = names().take(SHOWN).map(|name| format!("`{}`", shortened(name))).collect();
    found.extend((columns.len() > SHOWN).then(|| format!("and {} more", columns.len() - SHOWN)));
    let advice = match nearest(missing, names()) {
        Some(name) => format!("Did you mean `{name}`?"),
        None => "Add the column, or use one of those".into(),
    };
    format!("has no column `{missing}`: its header, on line {line}, has {}. {advice}", found.join(", "))
}

/// A comment that cannot be taken for an item, or what Markdown puts round a table.
fn is_remark(row: &Row, header: &Row) -> bool {
    let is_alone = row.cells.len() == 1;
    let is_rule =
        |cell: &str| cell.is_empty() || (cell.contains("--") && cell.chars().all(|c| "-:".contains(c)));
    (row.starts_with_hash() && !left_out::may_be_item(&row.cells[0]))
        || (is_alone && row.cells[0] == "```")
        || (row.line == header.line + 1 && row.cells.iter().all(|cell| is_rule(cell)))
}

fn check_shape(row: &Row, header: &Row, separator: char, is_guess: bool) -> Result<(), String> {
    let (line, top) = (row.line, header.line);
    if row.cells.len() > header.cells.len() {
        let separator = if separator == '\t' { "a tab".into() } else { format!("`{separator}`") };
        let hint =
            if is_guess { ". If the header is further down, name one of its columns as `key`" } else { "" };
        Err(format!(
            "has {} cells on line {line}, but its header, on line {top}, has {}. Give each column a heading, and \
             put a value with {separator} in double quotes{hint}",
            row.cells.len(),
            header.cells.len()
        ))
    } else if row.cells == header.cells {
        Err(format!("repeats its header, of line {top}, on line {line}. Remove that line"))
    } else {
        Ok(())
    }
}
