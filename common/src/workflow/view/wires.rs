//! What a task reads through `from`, and what the names of its inputs and outputs stand for.

use std::collections::{BTreeSet, HashSet};

use super::task_view::TaskView;
use crate::ids::TaskId;
use crate::workflow::model::{
    INPUTS, Input, NamedValue, OUTPUTS, Origin, Pattern, Reads, Role, When, Wire, variable_for,
};
use crate::workflow::paths::as_seen_from;
use crate::workflow::placeholders::has_placeholders;

/// Answers whether a task's outputs are there to be read.
type IsMade<'f> = &'f dyn Fn(TaskId) -> bool;

impl<'a> TaskView<'a> {
    /// Returns the entries of `inputs`, or none if that key has neither names nor a `from`.
    pub(crate) fn wires(self) -> &'a [Wire] {
        self.extras_beside(|settings| settings.inputs.is_some()).map_or(&[], |extras| &extras.wires)
    }

    /// Returns the task or group that a `from` of this task names.
    fn origin_task(self, origin: &Origin) -> Self {
        let written = self.lineage().find(|task| task.is_written()).unwrap_or(self);
        self.workflow.task(TaskId(written.id().0.wrapping_add_signed(origin.offset)))
    }

    /// Returns each `from` of the task, with the task or group that it names.
    pub fn origins(self) -> impl Iterator<Item = (Self, &'a Origin)> {
        self.wires().iter().filter_map(Wire::origin).map(move |origin| (self.origin_task(origin), origin))
    }

    /// Returns the task whose inputs and outputs the command knows by name. For a part, a join or a sample, that is
    /// the whole task.
    fn whole(self) -> Self {
        let is_piece = matches!(self.role(), Some(Role::Part(_) | Role::Join(_) | Role::Sample(_)));
        self.group().filter(|_| is_piece).unwrap_or(self)
    }

    /// If the task has a `from`, returns the task that holds its paths: itself, or the task that it is a piece of.
    pub fn gatherer(self) -> Option<Self> {
        let whole = self.whole();
        let is_foreach = || matches!(whole.pattern(), Some(Pattern::Foreach(_)));
        (whole.origins().next().is_some() && !is_foreach()).then_some(whole)
    }

    /// Returns the members of other groups that this item waits for, through `each` and through `from`.
    pub fn item_parents(self) -> Vec<TaskId> {
        let Some(group) = self.group().filter(|_| self.role() == Some(&Role::Item)) else {
            return Vec::new();
        };
        let leaders = group.leaders();
        let is_of_leader =
            |id: &TaskId| self.workflow.task(*id).group().is_some_and(|it| leaders.contains(&it.id()));
        self.written_parents().iter().copied().filter(is_of_leader).collect()
    }

    /// Returns the tasks that a `from` stands for: the members that share this item's axes, or else the one that it names.
    pub(crate) fn writers(self, origin: &Origin) -> Vec<TaskId> {
        let writer = self.origin_task(origin);
        if !origin.is_by_item {
            return vec![writer.id()];
        }
        let item = self.lineage().find(|task| task.role() == Some(&Role::Item));
        let members = writer.task.members.clone().unwrap_or_default();
        let parents = item.map(Self::written_parents).unwrap_or_default();
        parents.iter().copied().filter(|parent| members.contains(&parent.0)).collect()
    }

    /// Returns true if a `from` that names this task gets the outputs of its members, and not its own.
    pub(crate) fn has_outputs_in_members(self, output: Option<&str>) -> bool {
        match self.pattern() {
            Some(Pattern::Foreach(_)) => true,
            Some(Pattern::Use(_)) if output.is_none() => self.outputs().is_empty(),
            Some(Pattern::Use(_)) => self.output_labels().iter().all(|label| label.name.as_deref() != output),
            Some(Pattern::Tune(_)) => {
                has_placeholders(self.workdir()) || self.outputs().iter().any(|path| has_placeholders(path))
            }
            Some(Pattern::Split(_)) | None => false,
        }
    }

    fn outputs_named(self, name: &str) -> Vec<String> {
        let labels = self.output_labels().iter().filter(|label| label.name.as_deref() == Some(name));
        labels.flat_map(|label| self.paths_for(&label.path, false)).collect()
    }

    /// Adds the outputs of `writer` in item order, as this task finds them from its own working directory.
    pub(crate) fn add_outputs_of(
        self,
        writer: Self,
        output: Option<&str>,
        is_made: IsMade,
        inputs: &mut Vec<Input>,
    ) {
        // A `foreach` that has failed may still have items that succeeded.
        let is_foreach = matches!(writer.pattern(), Some(Pattern::Foreach(_)));
        if writer.task.is_off || !(is_foreach || is_made(writer.id())) {
            return;
        }
        if writer.has_outputs_in_members(output) {
            for member in writer.members().into_iter().flatten() {
                self.add_outputs_of(self.workflow.task(member), output, is_made, inputs);
            }
            return;
        }
        let named = output.map(|name| writer.outputs_named(name));
        let directory = self.workflow.directory.as_deref();
        for path in named.as_deref().unwrap_or(writer.outputs()) {
            inputs.push(Input::Path(as_seen_from(self.workdir(), writer.workdir(), path, directory)));
        }
    }

    /// Returns the inputs that one entry of `inputs` stands for.
    pub(crate) fn inputs_of(self, wire: &Wire, is_made: IsMade) -> Vec<Input> {
        match &wire.reads {
            Reads::File(input) => self.inputs_for(input),
            Reads::From(origin) => {
                let mut inputs = Vec::new();
                for writer in self.writers(origin) {
                    self.add_outputs_of(
                        self.workflow.task(writer),
                        origin.output.as_deref(),
                        is_made,
                        &mut inputs,
                    );
                }
                inputs
            }
        }
    }

    /// Works out the inputs of a [`Self::gatherer`], with the outputs of only those tasks for which `is_made` is true.
    pub fn inputs_from(self, is_made: &dyn Fn(TaskId) -> bool) -> Vec<Input> {
        let mut inputs: Vec<Input> =
            self.wires().iter().flat_map(|wire| self.inputs_of(wire, is_made)).collect();
        // The file to split is the last input, and may have been named before.
        if matches!(self.pattern(), Some(Pattern::Split(_)))
            && let Some(last) = inputs.pop()
        {
            inputs.retain(|input| *input != last);
            inputs.push(last);
        }
        inputs
    }

    /// Returns a group that this task needs through a `from`, if none of the members that it would read is made.
    pub fn missing_origin(self, is_made: &dyn Fn(TaskId) -> bool) -> Option<Self> {
        let gatherer = self.gatherer()?;
        let is_missing = |(writer, origin): &(Self, &Origin)| match (writer.pattern(), writer.members()) {
            _ if origin.is_optional => false,
            _ if origin.is_by_item => !gatherer.writers(origin).into_iter().any(is_made),
            (Some(Pattern::Foreach(_)), Some(mut members)) => members.len() > 0 && !members.any(is_made),
            _ => false,
        };
        gatherer.origins().find(is_missing).map(|(writer, _)| writer)
    }

    /// Returns true if the task is skipped when this parent is skipped, though nothing failed. A gather goes on without
    /// a member that was skipped, and any task without an `optional` origin.
    pub fn is_skipped_with(self, parent: TaskId) -> bool {
        let parent_group = self.workflow.task(parent).group().map(Self::id);
        let can_do_without = |task: Self| {
            if task.role() == Some(&Role::Item) {
                let is_gathered = |(writer, origin): (Self, &Origin)| {
                    origin.is_by_item && Some(writer.id()) == parent_group
                };
                return task.follows() != Some(parent) && task.origins().any(is_gathered);
            }
            let mut origins = task.origins().filter(|(writer, _)| writer.id() == parent).peekable();
            task.leader() != Some(parent)
                && origins.peek().is_some()
                && origins.all(|(_, origin)| origin.is_optional)
        };
        self.when() == When::Success && !self.lineage().any(can_do_without)
    }

    /// Returns the names of the task's inputs and outputs, as they stand in `{{ … }}`.
    fn path_names(self) -> BTreeSet<String> {
        let inputs = self.wires().iter().filter_map(|wire| Some((INPUTS, wire.name.as_ref()?)));
        let outputs = self.output_labels().iter().filter_map(|label| Some((OUTPUTS, label.name.as_ref()?)));
        inputs.chain(outputs).map(|(key, name)| format!("{key}.{name}")).collect()
    }

    /// Returns the variables of the task's named inputs and outputs, such as `input_reads`.
    pub(crate) fn path_variables(self) -> impl Iterator<Item = String> {
        self.path_names().into_iter().map(|name| variable_for(&name))
    }

    /// Returns the paths for a name such as `inputs.reads`.
    pub(crate) fn paths_named(self, name: &str) -> Vec<Input> {
        let (whole, (key, name)) = (self.whole(), name.split_once('.').unwrap_or_default());
        if key == OUTPUTS {
            return whole.outputs_named(name).into_iter().map(Input::Path).collect();
        }
        let wires = whole.wires().iter().filter(|wire| wire.name.as_deref() == Some(name));
        let mut paths: Vec<Input> = wires.flat_map(|wire| whole.inputs_of(wire, &|_| true)).collect();
        if whole.gatherer().is_some() {
            let kept: HashSet<&Input> = whole.inputs().iter().collect();
            paths.retain(|path| kept.contains(path));
        }
        paths
    }

    /// Returns the path for a name such as `inputs.reads`, if it is exactly one.
    pub(crate) fn only_path_named(self, name: &str) -> Option<&'a str> {
        let paths = self.paths_named(name);
        let [Input::Path(path)] = &paths[..] else { return None };
        let outputs = self.whole().outputs().iter().map(String::as_str);
        self.whole().inputs().iter().map(Input::text).chain(outputs).find(|own| own == path)
    }

    /// Returns the task's named inputs and outputs.
    pub fn named_paths(self) -> Vec<NamedValue> {
        let names = self.path_names().into_iter();
        names.map(|name| NamedValue { values: self.paths_named(&name), name }).collect()
    }

    /// Returns the task's named inputs and outputs, and the columns of an item that has several rows.
    pub fn named_values(self) -> Vec<NamedValue> {
        [self.named_paths(), self.columns_by_row()].concat()
    }
}
