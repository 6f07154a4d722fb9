//! Turns the text of a sample sheet into items, each with a key and a value for every column.

use std::collections::{HashMap, HashSet};

use highwater_common::table::{
    self, AmbiguousHeader, Layout, MAX_COLUMNS, Rating, Reader, Row, may_be_value,
};
use highwater_common::text::{excerpt, nearest};
use highwater_common::workflow::{Listing, column_name};

use super::left_out::{self, Commented};
use super::sections;
use super::size::{Rows, row_size};

/// The separators to try. Each is less likely to be part of a value than those after it.
const SEPARATORS: &[u8] = b"\t;,|";
/// The most columns that a message lists.
const SHOWN: usize = 40;
/// The columns of an Illumina sheet that name a sample, and the lane that a row of it is about.
const SAMPLE_ID: &str = "sample_id";
const LANE: &str = "lane";

/// A named column, and its position in a row.
type Column = (String, usize);

/// How the rows are named.
pub struct Keys {
    /// With no columns, the first column is the key.
    pub columns: Vec<String>,
    /// Several rows may have the same key.
    pub may_repeat: bool,
}

/// `used` names the columns that the workflow needs besides the keys. Errors and notices follow the file's name.
pub fn parse(text: &str, keys: &Keys, used: &[String]) -> Result<Listing, String> {
    let used: Vec<_> = used.iter().map(|name| column_name(name)).collect();
    let wanted: Vec<_> = keys.columns.iter().chain(&used).map(String::as_str).collect();
    let Some(sections) = sections::tables(text) else {
        return Table::find(text, &wanted)?.items(keys, false);
    };
    let mut first_fault = None;
    for section in sections {
        match Table::find(&section.text(), &wanted) {
            Ok(table) if section.is_data() => {
                let joins_lanes = !wanted.contains(&LANE) && !keys.may_repeat;
                if keys.columns.is_empty() && table.position(SAMPLE_ID).is_some() {
                    return table.items(&Keys { columns: vec![SAMPLE_ID.into()], ..*keys }, joins_lanes);
                }
                return table.items(keys, joins_lanes);
            }
            Ok(table) => return table.items(keys, false),
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    Err(first_fault.unwrap_or("has sections, but none with samples, such as [Data]. Add one".into()))
}

/// A table whose header has all the columns that the workflow names.
struct Table<'a> {
    text: &'a str,
    layout: Layout,
    header: Row,
    columns: Vec<Column>,
    /// The workflow names no column, so the header was found by its shape.
    is_guess: bool,
}

/// Finds the header by the `wanted` columns, or else by the shape of the rows. Returns `None` if there is no row.
fn find_layout(text: &str, wanted: &[&str]) -> Result<Option<Layout>, String> {
    let rate = |row: &Row, separator| {
        let names: HashSet<_> = row.cells.iter().map(|cell| column_name(cell)).collect();
        // A title or a comment may name the columns too, so a fuller row is preferred. A lone heading is read with
        // commas, because its values may well contain a `;` or a `|`.
        let rank =
            (row.filled(), !row.starts_with_hash(), row.written, row.written == 1 && separator == b',');
        let is_certain = row.filled() > 1 && !row.starts_with_hash();
        wanted.iter().all(|name| names.contains(*name)).then_some(Rating { rank, is_certain })
    };
    if !wanted.is_empty()
        && let Some((layout, _)) = table::find_header(text.as_bytes(), SEPARATORS, rate)
    {
        return Ok(Some(layout));
    }
    match table::guess_header(text.as_bytes(), SEPARATORS) {
        Ok(layout) => Ok(layout),
        // Both lines lack a wanted column, which is the more useful error.
        Err(AmbiguousHeader { first, .. }) if !wanted.is_empty() => Ok(Some(first)),
        Err(AmbiguousHeader { first, second_line }) => Err(format!(
            "may have its header on line {} or on line {second_line}. Name one of its columns as `key`",
            first.header_line
        )),
    }
}

/// Returns the header and the rows below it that are not blank.
fn rows(text: &str, layout: Layout) -> impl Iterator<Item = Result<Row, String>> {
    let reader = Reader::new(text.as_bytes(), layout.separator, layout.header_line);
    reader.filter_map(|row| match row.map(Row::trimmed).transpose()? {
        Ok(row) if !row.has_open_quote => Some(Ok(row)),
        // A quote in a comment means nothing.
        Ok(row) if row.starts_with_hash() => None,
        Ok(row) => {
            Some(Err(format!("has a quote on line {} that is never closed. Close or remove it", row.line)))
        }
        Err(error) => Some(Err(format!("cannot be read on line {}: {}", error.line, error.cause))),
    })
}

impl<'a> Table<'a> {
    fn find(text: &'a str, wanted: &[&str]) -> Result<Self, String> {
        let no_header = || "has no header. Its first row must name the columns".to_owned();
        let layout = find_layout(text, wanted)?.ok_or_else(no_header)?;
        let header = rows(text, layout).next().ok_or_else(no_header)??;
        let table = Self { text, layout, columns: columns(&header)?, header, is_guess: wanted.is_empty() };
        match wanted.iter().find(|name| table.position(name).is_none()) {
            Some(missing) => Err(no_such_column(missing, &table.columns, layout.header_line)),
            None if table.columns.is_empty() => Err(no_header()),
            None => Ok(table),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(known, _)| known == name)
    }

    /// Returns the rows below the header, without comments that cannot be items.
    fn body(&self) -> impl Iterator<Item = Result<Row, String>> {
        let rows = rows(self.text, self.layout).skip(1);
        rows.filter(|row| !row.as_ref().is_ok_and(|row| is_remark(row, &self.header)))
    }

    /// With `joins_lanes`, rows that differ only in their lane are one item.
    fn items(mut self, keys: &Keys, joins_lanes: bool) -> Result<Listing, String> {
        for key in keys.columns.iter().rev() {
            let position = self.position(key).unwrap_or(0);
            self.columns[..=position].rotate_right(1);
        }
        let key_count = keys.columns.len().max(1);
        // With several keys, each row starts with an extra cell that has them all.
        let has_label = key_count > 1;
        let lane_at =
            self.position(LANE).filter(|at| joins_lanes && *at > 0).map(|at| at + usize::from(has_label));
        let keeps_hashes = left_out::hashes_are_items(self.body().flatten().map(|row| row.cells[0].clone()));
        let is_commented = |row: &Row| row.starts_with_hash() && !keeps_hashes;
        let last = self.body().flatten().filter(|row| !is_commented(row)).enumerate().last();
        let total_line = match last {
            Some((rows_above, row)) if rows_above > 0 && left_out::is_total(&row.cells) => Some(row.line),
            _ => None,
        };

        let (mut items, mut commented) = (Rows::default(), Commented::default());
        // For each key, this holds the line and the index of its item.
        let mut places: HashMap<String, (u64, usize)> = HashMap::new();
        for row in self.body() {
            let row = row?;
            if is_commented(&row) {
                commented.add(row.line, &row.cells[0]);
                continue;
            } else if total_line == Some(row.line) {
                continue;
            }
            let mut values = self.values(&row, key_count)?;
            if has_label {
                values.insert(0, values[..key_count].join(","));
            }
            if let Some(&(first, position)) = places.get(&values[0]).filter(|_| !keys.may_repeat) {
                if !lane_at.is_some_and(|at| join_lanes(&mut items.rows[position], &values, at)) {
                    let names: Vec<&str> =
                        self.columns[..key_count].iter().map(|(name, _)| name.as_str()).collect();
                    return Err(format!(
                        "has the `{}` {} on both line {first} and line {}. Choose a column whose values all \
                         differ as `key`, or several columns, or make one item of such rows with `group_by`",
                        names.join(","),
                        excerpt(&values[0]),
                        row.line
                    ));
                }
                items.size += row_size(&values);
            } else {
                places.insert(values[0].clone(), (row.line, items.rows.len()));
                items.push(values)?;
            }
        }
        let of_total = total_line.map(|line| {
            format!(
                "ends with a row of totals, on line {line}, which does not run. If it is an item, move it up"
            )
        });
        let of_comments = commented.notice("Put a first cell that starts with # in double quotes");
        let names = self.columns.into_iter().map(|(name, _)| name);
        let columns = has_label.then(String::new).into_iter().chain(names).collect();
        Ok(Listing { columns, rows: items.rows, notices: of_comments.into_iter().chain(of_total).collect() })
    }

    /// Returns the row's value for each column, with the keys first.
    fn values(&self, row: &Row, key_count: usize) -> Result<Vec<String>, String> {
        check_shape(row, &self.header, self.layout.separator, self.is_guess)?;
        let value = |(_, position): &Column| row.cells.get(*position).cloned().unwrap_or_default();
        let values: Vec<String> = self.columns.iter().map(value).collect();
        if let Some(empty) = values[..key_count].iter().position(String::is_empty) {
            let (name, line) = (&self.columns[empty].0, row.line);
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

/// Lists the named columns. A column without a heading, such as the row numbers of pandas and R, is left out.
fn columns(header: &Row) -> Result<Vec<Column>, String> {
    if header.cells.len() > MAX_COLUMNS {
        return Err(format!("has more than {MAX_COLUMNS} columns. Drop those that are not used"));
    }
    let names = header.cells.iter().map(|heading| column_name(heading));
    let columns: Vec<Column> = names.zip(0..).filter(|(name, _)| !name.is_empty()).collect();
    let mut positions = HashMap::new();
    for (name, position) in &columns {
        if let Some(first) = positions.insert(name, *position) {
            let [first, second, name] =
                [&header.cells[first], &header.cells[*position], name].map(|text| excerpt(text));
            return Err(format!(
                "has the headings {first} and {second} on line {}, which both come to {name}. Rename one",
                header.line
            ));
        }
    }
    Ok(columns)
}

fn no_such_column(missing: &str, columns: &[Column], line: u64) -> String {
    let names = || columns.iter().map(|(name, _)| name.as_str());
    let mut found: Vec<_> = names().take(SHOWN).map(excerpt).collect();
    if columns.len() > SHOWN {
        found.push(format!("and {} more", columns.len() - SHOWN));
    }
    let advice = match nearest(missing, names()) {
        Some(name) => format!("Did you mean `{name}`?"),
        None => "Add the column, or use one of those".into(),
    };
    format!("has no column `{missing}`: its header, on line {line}, has {}. {advice}", found.join(", "))
}

/// Returns true for a comment that cannot be an item, and for the fences and the rule of a Markdown table.
fn is_remark(row: &Row, header: &Row) -> bool {
    let is_alone = row.cells.len() == 1;
    let is_rule =
        |cell: &str| cell.is_empty() || (cell.contains("--") && cell.chars().all(|c| "-:".contains(c)));
    (row.starts_with_hash() && !may_be_value(&row.cells[0]))
        || (is_alone && row.cells[0] == "```")
        || (row.line == header.line + 1 && row.cells.iter().all(|cell| is_rule(cell)))
}

fn check_shape(row: &Row, header: &Row, separator: u8, is_guess: bool) -> Result<(), String> {
    let (line, top) = (row.line, header.line);
    if row.cells.len() > header.cells.len() {
        let separator =
            if separator == b'\t' { "a tab".into() } else { format!("`{}`", char::from(separator)) };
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
