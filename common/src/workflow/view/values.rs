//! A member's values: its items, their columns, and the `if` that depends on them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use super::task_view::TaskView;
use crate::workflow::model::{
    Axis, Condition, Input, NamedValue, Pattern, ROW_SEPARATOR, ROWS_SUFFIX, Role, UNKNOWN_ITEM, names_paths,
};
use crate::workflow::placeholders::{self, escape_glob};

/// Returns true if `word` is the variable for a column such as `s.lane`, but with capitals, as in `s_Lane`.
fn is_other_spelling(word: &str, name: &str) -> bool {
    let (axis, column) = name.split_once('.').unwrap_or_default();
    let spelt = word.strip_prefix(axis).and_then(|rest| rest.strip_prefix('_'));
    spelt.is_some_and(|spelt| spelt != column && spelt.to_lowercase() == column)
}

impl<'a> TaskView<'a> {
    /// Returns the axes of a `foreach` and of the groups that it follows through `each`, each with its group and name.
    pub fn axes(self) -> impl Iterator<Item = (Self, &'a str, &'a Axis)> {
        let chain = std::iter::successors(Some(self), move |task| Some(self.workflow.task(task.leader()?)));
        chain.flat_map(|task| {
            let axes =
                if let Some(Pattern::Foreach(foreach)) = task.pattern() { &foreach.axes[..] } else { &[] };
            axes.iter().map(move |(name, axis)| (task, name.as_str(), axis))
        })
    }

    /// Returns the items and `tune` values that the task has from groups in its own file.
    fn values(self) -> impl Iterator<Item = &'a (String, String)> {
        let own_file = self.lineage().take_while(|task| !task.is_written());
        let with_followed = own_file.flat_map(move |task| {
            std::iter::successors(Some(task), move |task| task.follows().map(|id| self.workflow.task(id)))
        });
        with_followed.filter_map(|task| task.task.member.as_ref()).flat_map(|member| &member.values)
    }

    /// Returns the value for a placeholder. A column whose rows differ has none, nor has a name for several paths.
    pub(crate) fn value(self, depth: usize, name: &str) -> Option<&'a str> {
        let owner = self.lineage().find(|task| task.depth() == depth)?;
        if names_paths(name) {
            return owner.only_path_named(name);
        }
        owner.values().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Fills the placeholders in a text of the written task with this member's values.
    pub(crate) fn fill(self, text: &str) -> String {
        placeholders::fill(text, |depth, name| self.value(depth, name))
    }

    /// Returns a column's value in each row of an item that `group_by` has made.
    pub(crate) fn rows(self, depth: usize, name: &str) -> Option<Vec<&'a str>> {
        let owner = self.lineage().find(|task| task.depth() == depth)?;
        let (_, joined) = owner.values().find(|(own, _)| own.strip_suffix(ROWS_SUFFIX) == Some(name))?;
        Some(joined.split(ROW_SEPARATOR).collect())
    }

    /// Returns the value of an axis or a column of the member's own file, or the values that its rows have.
    pub(crate) fn distinct_values(self, name: &str) -> Vec<&'a str> {
        let depth = self.depth();
        match self.value(depth, name) {
            Some(value) => vec![value],
            None => BTreeSet::from_iter(self.rows(depth, name).unwrap_or_default()).into_iter().collect(),
        }
    }

    /// Returns the paths that a path of the written task stands for. That is one for each row if it has a column whose
    /// rows differ, and none if it comes out empty.
    pub(crate) fn paths_for(self, text: &str, is_glob: bool) -> Vec<String> {
        let escaped =
            |value: &'a str| if is_glob { Cow::Owned(escape_glob(value)) } else { Cow::Borrowed(value) };
        let text = placeholders::fill(text, |depth, name| self.value(depth, name).map(escaped));
        let with_rows =
            placeholders::names(&text).filter_map(|(depth, name)| Some((name, self.rows(depth, name)?)));
        let columns: Vec<(&str, Vec<&str>)> = with_rows.collect();
        let Some((first, rows)) = columns.first() else {
            return if text.is_empty() { Vec::new() } else { vec![text] };
        };
        // The rows of two axes have nothing to do with each other, so only those of one are filled in.
        let is_of_axis = |name: &str| name.split('.').next() == first.split('.').next();
        let path_in = |row: usize| {
            placeholders::fill(&text, |_, name| {
                let (_, values) = columns.iter().find(|(column, _)| *column == name && is_of_axis(name))?;
                values.get(row).copied().map(escaped)
            })
        };
        let mut seen = HashSet::new();
        (0..rows.len()).map(path_in).filter(|path| !path.is_empty() && seen.insert(path.clone())).collect()
    }

    /// Like [`Self::paths_for`], for an input.
    pub(crate) fn inputs_for(self, input: &Input) -> Vec<Input> {
        match input {
            Input::Path(path) => self.paths_for(path, false).into_iter().map(Input::Path).collect(),
            Input::Glob { glob } => {
                self.paths_for(glob, true).into_iter().map(|glob| Input::Glob { glob }).collect()
            }
        }
    }

    /// Returns every column of the items that `group_by` has made, with its value in each row. Like
    /// [`Self::variables`], this has each also in the other spellings that the shell text uses.
    pub fn columns_by_row(self) -> Vec<NamedValue> {
        let mut columns = Vec::new();
        for (name, joined) in self.values() {
            let Some(name) = name.strip_suffix(ROWS_SUFFIX) else { continue };
            let others = self.shell_words().into_iter().filter(|word| is_other_spelling(word, name));
            columns.extend([name].into_iter().chain(others).map(|name| NamedValue {
                name: name.into(),
                values: joined.split(ROW_SEPARATOR).map(Input::from).collect(),
            }));
        }
        columns
    }

    /// Returns true if the member's item on this axis stands in for those of a file that cannot be read yet.
    pub(crate) fn is_stand_in_on(self, axis: &str) -> bool {
        self.value(self.depth(), axis) == Some(UNKNOWN_ITEM)
    }

    /// Returns true if the task, or a group that contains it, has such a stand-in on any axis.
    pub(crate) fn has_stand_in(self) -> bool {
        self.lineage()
            .flat_map(Self::values)
            .any(|(name, value)| value == UNKNOWN_ITEM && !name.contains('.'))
    }

    /// Returns the task's items and `tune` values as environment variables. Column names ignore letter case, so each
    /// is also given in any other spelling that the shell text uses.
    pub fn variables(self) -> Vec<(String, String)> {
        let values = || self.values().filter(|(name, _)| !name.ends_with(ROWS_SUFFIX));
        let mut variables: Vec<_> =
            values().map(|(name, value)| (name.replace('.', "_"), value.clone())).collect();
        if variables.is_empty() {
            return variables;
        }
        let columns: Vec<_> = values().filter(|(name, _)| name.contains('.')).collect();
        for word in self.shell_words().into_iter().filter(|word| word.contains(char::is_uppercase)) {
            if let Some((_, value)) = columns.iter().find(|(name, _)| is_other_spelling(word, name)) {
                variables.push((word.to_owned(), value.clone()));
            }
        }
        variables
    }

    /// Returns the `if` of a written task or of an item.
    pub(crate) fn condition(self) -> Option<&'a Condition> {
        let has_own = self.is_written() || self.role() == Some(&Role::Item);
        self.local(|settings| settings.extras.as_ref()?.condition.as_ref()).filter(|_| has_own)
    }

    /// Returns the task's `if` as it is written, if it is false. For a `foreach`, it must be false whatever the item.
    pub fn false_condition(self) -> Option<&'a str> {
        let condition = self.condition()?;
        let is_false = condition.test.holds(&|text| self.fill(text)) == Some(false) && !self.has_stand_in();
        is_false.then_some(&condition.written)
    }

    /// Returns true if an `if` keeps the task from running: its own, or that of a task which it cannot do without.
    /// A group is also switched off once it has been expanded and all its members are.
    pub fn is_switched_off(self) -> bool {
        self.lineage().any(|task| task.task.is_off)
    }
}
