//! Works out which axes two groups share, and so which members of one belong to an item of the other.

use crate::workflow::listing::Source;
use crate::workflow::model::Axis;
use crate::workflow::view::TaskView;

/// An axis of a reader and an axis of a writer that must agree.
#[derive(Debug)]
pub(crate) struct SharedAxis {
    /// The names of the reader's axis and of the writer's.
    pub axes: [String; 2],
    /// The values to compare, as pairs such as `s` and `row.sample`. If the sheets turn out to have none of these,
    /// the axes' own values are compared.
    pub values: Vec<[String; 2]>,
}

/// What tells the items of one axis apart.
struct Identity<'a> {
    name: &'a str,
    /// The columns of `key` or `group_by`, or the keys of a list of maps.
    columns: Vec<&'a str>,
    is_grouped: bool,
    sheet: Option<&'a str>,
    /// The glob or the file of lines that the items are read from.
    list: Option<&'a Source>,
}

impl<'a> Identity<'a> {
    fn of((_, name, axis): (TaskView, &'a str, &'a Axis)) -> Self {
        let plain = Self { name, columns: Vec::new(), is_grouped: false, sheet: None, list: None };
        match axis {
            Axis::Given(listing) => {
                Self { columns: listing.columns.iter().skip(1).map(String::as_str).collect(), ..plain }
            }
            Axis::Read(source @ Source::Sheet { path, .. }) => Self {
                columns: source.keys().collect(),
                is_grouped: source.is_grouped(),
                sheet: Some(path),
                ..plain
            },
            Axis::Read(source) => Self { list: Some(source), ..plain },
            _ => plain,
        }
    }

    fn has_several_keys(&self) -> bool {
        self.columns.len() > 1
    }

    fn column(&self, column: &str) -> String {
        format!("{}.{column}", self.name)
    }

    /// Returns the value of this axis that stands for a column of the `other` axis, if there is one.
    fn value_for(&self, column: &str, other: &Self) -> Option<String> {
        let is_same_table = self.name == other.name || (self.sheet.is_some() && self.sheet == other.sheet);
        if self.columns.contains(&column) {
            Some(self.column(column))
        } else if self.name == column && !self.has_several_keys() {
            Some(self.name.into())
        } else {
            (other.is_grouped && is_same_table).then(|| self.column(column))
        }
    }

    /// Returns the columns of this axis that `other` has too, each with the other's value. A list of maps with one
    /// key is not matched by its column.
    fn columns_in(&self, other: &Self) -> Vec<[String; 2]> {
        let columns = self.columns.iter().filter(|_| self.has_several_keys() || self.sheet.is_some());
        columns.filter_map(|column| Some([self.column(column), other.value_for(column, self)?])).collect()
    }

    /// Returns the values that match the items of two axes which read the same list, or the rows of the same sheet.
    fn values_of_same_rows(&self, other: &Self) -> Option<[String; 2]> {
        let is_same_sheet = self.sheet.is_some() && self.sheet == other.sheet;
        match self.columns.first().or(other.columns.first()) {
            Some(key) if is_same_sheet => Some([self.column(key), other.column(key)]),
            _ if is_same_sheet || (self.list.is_some() && self.list == other.list) => {
                Some([self.name.into(), other.name.into()])
            }
            _ => None,
        }
    }

    /// Returns the value by which the axis is matched with one of the same name that has no column in common with it.
    fn first_value(&self) -> String {
        if self.has_several_keys() { self.column(self.columns[0]) } else { self.name.into() }
    }
}

/// The axes of the groups that either follows through `each` count too.
pub(crate) fn shared_axes(reader: TaskView, writer: TaskView) -> Vec<SharedAxis> {
    let ours: Vec<_> = reader.axes().map(Identity::of).collect();
    let theirs: Vec<_> = writer.axes().map(Identity::of).collect();
    let has = |axes: &[Identity], name: &str| axes.iter().any(|axis| axis.name == name);
    let mut shared = Vec::new();
    for own in &ours {
        for other in &theirs {
            let is_namesake = own.name == other.name;
            if !is_namesake && has(&theirs, own.name) && has(&ours, other.name) {
                continue;
            }
            let mut values = own.columns_in(other);
            values.extend(other.columns_in(own).into_iter().map(|[theirs, ours]| [ours, theirs]));
            values.sort();
            values.dedup();
            if is_namesake && values.is_empty() {
                values.push([own.first_value(), other.first_value()]);
            }
            if values.is_empty() && !has(&theirs, own.name) && !has(&ours, other.name) {
                values.extend(own.values_of_same_rows(other));
            }
            if !values.is_empty() {
                shared.push(SharedAxis { axes: [own.name.into(), other.name.into()], values });
            }
        }
    }
    shared
}
