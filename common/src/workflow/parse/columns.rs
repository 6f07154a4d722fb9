//! Finds the columns that a workflow names and its sheets lack, for `check`.

use std::collections::{BTreeMap, BTreeSet};

use super::error::Faults;
use super::linker::TaskSource;
use crate::text::nearest;
use crate::workflow::listing::{Source, column_name};
use crate::workflow::model::{Axis, TASK_NAME, Workflow};
use crate::workflow::view::TaskView;

/// The most columns that a message lists.
const SHOWN: usize = 40;

/// What is known about the machine on which a workflow is checked.
#[derive(Clone, Debug, Default)]
pub struct Sheets {
    /// The columns of each sheet that could be read, by the [`TaskView::stem`] of its group and the name of its axis.
    pub columns: BTreeMap<(String, String), Vec<String>>,
    /// The variables that tasks would inherit.
    pub variables: BTreeSet<String>,
}

/// An axis whose columns are known.
struct Table<'a> {
    axis: &'a str,
    /// How a message names the sheet or the list.
    origin: &'a str,
    columns: Vec<&'a str>,
}

impl Table<'_> {
    fn lacks(&self, column: &str) -> bool {
        !self.columns.contains(&column)
    }

    fn describe_missing(&self, column: &str, used_as: &str) -> String {
        let mut listed = self.columns[..self.columns.len().min(SHOWN)].join(", ");
        if self.columns.len() > SHOWN {
            listed += &format!(" and {} more", self.columns.len() - SHOWN);
        }
        let advice = match nearest(column, self.columns.iter().copied()) {
            Some(known) => format!("Did you mean `{known}`?"),
            None => "Add the column, or use one of those".into(),
        };
        format!("{} has no column `{column}`, for `{used_as}`. It has {listed}. {advice}", self.origin)
    }
}

pub(super) struct ColumnCheck<'a> {
    pub sheets: &'a Sheets,
    /// What stands before the names of this file's tasks, such as `report/` in a used file.
    pub prefix: &'a str,
    pub depth: usize,
}

impl<'a> ColumnCheck<'a> {
    pub fn run(&self, workflow: &'a Workflow, written: &[TaskSource], faults: &mut Faults) {
        for (task, source) in workflow.task_ids().map(|id| workflow.task(id)).zip(written) {
            let mut report = |spellings: &[&str], cause: String| {
                if !faults.is_full() {
                    faults.push(
                        source.key.fault_at(spellings, cause).within(format_args!("task `{}`", task.name())),
                    );
                }
            };
            for (group, name, axis) in task.axes() {
                let Some(table) = self.table(group, name, axis) else { continue };
                if let (true, Axis::Read(sheet)) = (group.id() == task.id(), axis) {
                    let key = if sheet.is_grouped() { "group_by" } else { "key" };
                    for column in sheet.keys().filter(|column| table.lacks(column)) {
                        report(&[column], table.describe_missing(column, key));
                    }
                }
                for column in self.columns_in_braces(task, &table).iter().filter(|it| table.lacks(it)) {
                    let name = format!("{}.{column}", table.axis);
                    report(&[&name], table.describe_missing(column, &name));
                }
                for variable in self.unset_variables(task, &table) {
                    let column = column_name(&variable[table.axis.len() + 1..]);
                    let spellings = [format!("${variable}"), format!("${{{variable}")];
                    if table.lacks(&column) {
                        report(
                            &[&spellings[0], &spellings[1]],
                            table.describe_missing(&column, &spellings[0]),
                        );
                    }
                }
            }
        }
    }

    fn table(&self, group: TaskView, name: &'a str, axis: &'a Axis) -> Option<Table<'a>> {
        let (origin, columns) = match axis {
            Axis::Given(listing) if !listing.columns.is_empty() => ("its list", &listing.columns),
            Axis::Read(Source::Sheet { path, .. }) => {
                let key = (format!("{}{}", self.prefix, group.name()), name.to_owned());
                (path.as_str(), self.sheets.columns.get(&key)?)
            }
            _ => return None,
        };
        let columns = columns.iter().map(String::as_str).filter(|column| !column.is_empty());
        Some(Table { axis: name, origin, columns: columns.collect() })
    }

    /// Returns the table's columns that the task names in `{{ … }}` or in `if`.
    fn columns_in_braces(&self, task: TaskView, table: &Table) -> BTreeSet<String> {
        let placeholders = task.task.all_settings().flat_map(|settings| settings.placeholders());
        let own = placeholders.filter(|(depth, name)| *depth == self.depth && name != TASK_NAME);
        own.filter_map(|(_, name)| Some(name.strip_prefix(table.axis)?.strip_prefix('.')?.to_owned()))
            .collect()
    }

    /// Returns the variables that the task's shell text needs, that are named like columns, and that nothing else sets.
    fn unset_variables(&self, task: TaskView<'a>, table: &Table) -> BTreeSet<&'a str> {
        let start = format!("{}_", table.axis);
        let is_of_longer_axis = |name: &str| {
            let mut longer =
                task.axes().map(|(_, axis, _)| axis).filter(|axis| axis.len() > table.axis.len());
            longer.any(|axis| name == axis || name.starts_with(&format!("{axis}_")))
        };
        let is_column = |name: &&str| name.starts_with(&start) && !is_of_longer_axis(name);
        let names = task.needed_variables().into_iter().map(|(name, _)| name);
        names.filter(is_column).filter(|name| !self.sheets.variables.contains(*name)).collect()
    }
}
