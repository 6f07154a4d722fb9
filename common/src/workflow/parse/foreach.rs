//! Reads the `foreach` key.

use super::document::{Value, given};
use super::error::Fault;
use super::params::{Fields, Name};
use super::settings::SettingsReader;
use crate::workflow::limits::MAX_ITEMS;
use crate::workflow::listing::{Listing, Source, column_name};
use crate::workflow::model::{Axis, ITEM};
use crate::workflow::names::check_variable;
use crate::workflow::placeholders::has_placeholders;

const KEYS: [&str; 8] = ["glob", "range", "lines", "csv", "key", "group_by", "each", "axes"];
/// Names that an axis cannot have, because Highwater uses them for variables or placeholders.
const RESERVED: [&str; 5] = ["params", "param", "tune", "inputs", "outputs"];

/// A `foreach` whose axes are named, but whose sources are not yet parsed.
#[derive(Default)]
pub(super) struct ForeachKeys<'a> {
    pub each: Option<Value<'a>>,
    pub axes: Vec<(&'a str, Value<'a>)>,
}

impl<'a> ForeachKeys<'a> {
    pub fn of(value: Value<'a>) -> Result<Self, Fault> {
        let [glob, range, lines, csv, key, group_by, each, axes] =
            if value.is_map() { value.fields(KEYS)? } else { [None; 8] };
        if each.is_none() && axes.is_none() {
            return Ok(Self { each, axes: vec![(ITEM, value)] });
        }
        if let Some(source) = glob.or(range).or(lines).or(csv).or(key).or(group_by) {
            return Err(source.fault("beside `each` or `axes`, a source needs a name. Move it under `axes`"));
        }
        let mut keys = Self { each, axes: Vec::new() };
        let entries = match axes {
            Some(axes) => axes.entries("a map from names to lists or sources")?,
            None => Vec::new(),
        };
        for entry in entries {
            if RESERVED.contains(&entry.key.name(check_variable)?) {
                return Err(entry
                    .key
                    .fault(format!("`{}` is reserved. Give the axis another name", entry.name)));
            }
            keys.axes.push((entry.name, entry.value));
        }
        if keys.each.is_none() && keys.axes.is_empty() {
            return Err(value.fault("there is no axis. Write one, such as axes: { chr: [chr1, chr2] }"));
        }
        Ok(keys)
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.axes.iter().map(|(name, value)| {
            let has = |key| value.is_map() && value.entries("").is_ok_and(|all| given(&all, key).is_some());
            let has_columns =
                has("csv") || (value.is_list() && value.items().next().is_some_and(Value::is_map));
            let fields =
                if has_columns { Fields::Columns { is_grouped: has("group_by") } } else { Fields::None };
            Name { name: (*name).into(), fields }
        })
    }
}

impl SettingsReader<'_> {
    pub fn axis(&self, value: Value<'_>) -> Result<Axis, Fault> {
        let wanted = "a list, or one of { glob: … }, { range: [1, 9] }, { lines: FILE } and { csv: FILE }";
        if value.is_list() {
            return self.list(value).map(Axis::Given);
        }
        if !value.is_map() {
            return Err(value.expected(wanted));
        }
        Ok(match value.fields(KEYS)? {
            [Some(glob), None, None, None, None, None, None, None] => {
                Axis::Read(Source::Glob(self.source_path(glob)?))
            }
            [None, Some(range), None, None, None, None, None, None] => self.range(range)?,
            [None, None, Some(file), None, None, None, None, None] => {
                Axis::Read(Source::Lines(self.source_path(file)?))
            }
            [None, None, None, Some(file), key, group_by, None, None] => {
                Axis::Read(self.sheet(file, key, group_by)?)
            }
            [_, _, _, None, Some(key), ..] | [_, _, _, None, _, Some(key), ..] => {
                return Err(key.fault("only a sheet has columns. Name one in `csv`, or remove this"));
            }
            [.., Some(each), _] => return Err(each.fault("`each` is no axis. Write it beside `axes`")),
            _ => return Err(value.fault(format!("expected {wanted}"))),
        })
    }

    fn sheet(
        &self,
        file: Value<'_>,
        key: Option<Value<'_>>,
        group_by: Option<Value<'_>>,
    ) -> Result<Source, Fault> {
        let mut keys = Vec::new();
        for item in key.into_iter().flat_map(Value::items) {
            let column = self.column(item)?;
            if keys.contains(&column) {
                return Err(item.fault(format!("the column `{column}` is given twice. Remove one")));
            }
            keys.push(column);
        }
        // Beside `group_by`, a `key` names the rows but not the items. So two groups can share one anchor for a sheet.
        if let Some(group_by) = group_by {
            let columns: Vec<_> = group_by.items().collect();
            let [column] = columns[..] else {
                return Err(group_by.fault("rows are grouped by one column. Name it"));
            };
            keys = vec![self.column(column)?];
        }
        let mut keys = keys.into_iter();
        Ok(Source::Sheet {
            path: self.source_path(file)?,
            key: keys.next(),
            columns: Vec::new(),
            more_keys: keys.collect(),
            is_grouped: group_by.is_some(),
        })
    }

    fn column(&self, value: Value<'_>) -> Result<String, Fault> {
        let column = column_name(&self.scope.fill(value, "a column's name")?);
        if column.is_empty() { Err(value.expected("a column's name")) } else { Ok(column) }
    }

    /// Reads a list of values, or of maps that all have the same keys.
    fn list(&self, list: Value<'_>) -> Result<Listing, Fault> {
        let mut listing = Listing::default();
        for item in list.items() {
            if listing.rows.len() == MAX_ITEMS {
                return Err(
                    item.fault(format!("the list has more than {MAX_ITEMS} items. Give each task several"))
                );
            }
            if listing.columns.is_empty() && !(item.is_map() && listing.rows.is_empty()) {
                listing.rows.push(vec![self.item(item)?]);
                continue;
            }
            let entries = item.entries("a map, like the first item")?;
            if listing.columns.is_empty() {
                // The first column has no name, and holds the item's label: all its values joined by commas.
                listing.columns = [String::new()]
                    .into_iter()
                    .chain(entries.iter().map(|it| column_name(it.name)))
                    .collect();
            }
            let cell = |column: &String| {
                entries.iter().find(|it| column_name(it.name) == *column).map(|it| it.value)
            };
            let cells: Option<Vec<_>> = listing.columns[1..].iter().map(cell).collect();
            let cells = cells.filter(|cells| cells.len() == entries.len());
            let cells = cells.ok_or_else(|| {
                item.fault(format!("give every item the same keys: {}", listing.columns[1..].join(", ")))
            })?;
            let cells = cells.into_iter().map(|cell| self.item(cell)).collect::<Result<Vec<_>, _>>()?;
            listing.rows.push([cells.join(",")].into_iter().chain(cells).collect());
        }
        match listing.repeated_key() {
            Some(item) => Err(list.fault(format!("the item `{item}` is given twice. Remove one"))),
            None => Ok(listing),
        }
    }

    /// Reads text that may use params, but not the items of a `foreach`.
    pub fn item(&self, value: Value<'_>) -> Result<String, Fault> {
        let text = self.scope.fill(value, "text or a number")?;
        if has_placeholders(&text) {
            return Err(value.fault("this cannot depend on the item of another `foreach`. Use an axis there"));
        }
        Ok(text)
    }

    fn range(&self, list: Value<'_>) -> Result<Axis, Fault> {
        let wanted = "write [FIRST, LAST] or [FIRST, LAST, STEP], in whole numbers";
        let texts = list.items().take(4).map(|item| self.item(item)).collect::<Result<Vec<_>, _>>()?;
        let numbers: Option<Vec<i64>> = texts.iter().map(|text| text.trim().parse().ok()).collect();
        let (first, last, step) = match numbers.as_deref() {
            Some(&[first, last]) => (first, last, 1),
            Some(&[first, last, step]) if step != 0 => (first, last, step),
            _ => return Err(list.fault(wanted)),
        };
        let span = (i128::from(last) - i128::from(first)) * i128::from(step.signum());
        let count = if span < 0 { 0 } else { span / i128::from(step).abs() + 1 };
        let count = u32::try_from(count).ok().filter(|count| *count as usize <= MAX_ITEMS);
        let count = count.ok_or_else(|| {
            list.fault(format!("the range has more than {MAX_ITEMS} items. Give each task several"))
        })?;
        let width = if texts[0].trim().starts_with('0') { texts[0].trim().len().min(20) } else { 0 };
        Ok(Axis::Range { first, step, count, width })
    }
}
