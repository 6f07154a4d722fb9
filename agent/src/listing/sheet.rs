//! Turns the text of a sheet, as a spreadsheet or an editor saves it, into rows with a key. Pure.

use std::collections::HashMap;

use highwater_common::text::nearest;
use highwater_common::workflow::{Listing, column_name};

use super::cells::{MOST_COLUMNS, OpenQuote, Reader, Row};
use super::{Rows, header};

/// The most columns that a message lists, and the most characters that it quotes of a cell.
const SHOWN: usize = 40;

/// A named column, and its position in a row.
type Column = (String, usize);

/// A fault is a phrase that follows the file's name.
pub fn parse(text: &str, key: Option<&str>, used: &[String]) -> Result<Listing, String> {
    let wanted: Vec<_> = key.into_iter().chain(used.iter().map(String::as_str)).map(column_name).collect();
    let wanted: Vec<_> = wanted.iter().map(String::as_str).collect();
    let no_header = || "has no header. Its first row must name the columns".to_owned();
    let found = header::find(text, &wanted)?.ok_or_else(no_header)?;
    let line_of = |row: &Result<Row, OpenQuote>| row.as_ref().map_or_else(|open| open.0, |row| row.line);
    let mut rows =
        Reader::new(text, found.separator).skip_while(|row| line_of(row) < found.line).map(|row| {
            row.map_err(|OpenQuote(line)| {
                format!("has a quote on line {line} that is never closed. Close or remove it")
            })
        });
    let header = rows.next().ok_or_else(no_header)??;
    let mut columns = columns(&header)?;
    if let Some(missing) = wanted.iter().find(|name| !columns.iter().any(|(known, _)| known == *name)) {
        return Err(no_such_column(missing, &columns, header.line));
    }
    let key_at = key.and_then(|_| columns.iter().position(|(name, _)| name == wanted[0])).unwrap_or(0);
    columns.get_mut(..=key_at).ok_or_else(no_header)?.rotate_right(1);

    let (mut items, mut lines_of_keys) = (Rows::default(), HashMap::new());
    for row in rows {
        let row = row?;
        if is_remark(&row, &header) {
            continue;
        }
        check_shape(&row, &header, found.separator, wanted.is_empty())?;
        let value = |(_, position): &Column| row.cells.get(*position).cloned().unwrap_or_default();
        let (name, line, key) = (&columns[0].0, row.line, value(&columns[0]));
        if key.is_empty() {
            return Err(format!(
                "has no `{name}` on line {line}. Fill it in, or choose another column as `key`"
            ));
        } else if let Some(first) = lines_of_keys.insert(key.clone(), line) {
            return Err(format!(
                "has the `{name}` `{}` on both line {first} and line {line}. Choose a column whose values all \
                 differ as `key`",
                shortened(&key)
            ));
        }
        items.push(columns.iter().map(|column| value(column).into_owned()).collect())?;
    }
    Ok(Listing {
        columns: columns.into_iter().map(|(name, _)| name).collect(),
        rows: items.rows,
        notices: Vec::new(),
    })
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

/// A comment, or what Markdown puts round a table. `#12` and `#ff0000` are values.
fn is_remark(row: &Row, header: &Row) -> bool {
    let is_alone = row.cells.len() == 1;
    let is_rule =
        |cell: &str| cell.is_empty() || (cell.contains("--") && cell.chars().all(|c| "-:".contains(c)));
    row.cells[0].starts_with("# ")
        || (is_alone && row.starts_with_hash() && row.written < header.cells.len())
        || (is_alone && row.cells[0] == "```")
        || (row.line == header.line + 1 && row.cells.iter().all(|cell| is_rule(cell)))
}

/// `is_guess`: the workflow names no column, so the header was found by its shape.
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

fn shortened(text: &str) -> String {
    text.char_indices().nth(SHOWN).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
