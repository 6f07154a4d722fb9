//! Makes a member's settings from its group's keys and the member's own values.

use std::path::Path;

use crate::ids::TaskId;
use crate::text::OsText;
use crate::workflow::model::{Axis, Command, Member, Pattern, Role, Settings, Task, names_paths};
use crate::workflow::placeholders;
use crate::workflow::view::TaskView;

pub(super) struct Template<'a> {
    group: TaskView<'a>,
    /// The keys of the group that contain placeholders.
    keys: Settings,
    /// Some axis has `group_by`, so its items may have several rows.
    pub has_rows: bool,
}

impl<'a> Template<'a> {
    pub fn of(group: TaskView<'a>) -> Self {
        let has_rows =
            group.axes().any(|(_, _, axis)| matches!(axis, Axis::Read(source) if source.is_grouped()));
        Self { group, keys: group.task.settings.template(), has_rows }
    }

    /// Gives an item, a `tune` setting or a task of a used file its settings. Other members already have theirs.
    ///
    /// `position` is the task's index among the members. Returns an estimate of the memory that the settings take.
    /// If that is above `most_bytes`, they are left incomplete.
    pub fn apply(&self, task: &mut Task, position: usize, most_bytes: usize) -> Result<usize, String> {
        match (task.member.as_deref(), self.group.pattern()) {
            (Some(member @ Member { role: Role::Item | Role::Setting { .. }, .. }), _) => {
                let (workflow, mut settings) = (self.group.workflow, self.keys.clone());
                if self.has_rows {
                    let id = TaskId::from_index(workflow.tasks.len() + position);
                    spread_rows(&mut settings, workflow.view_of(task, id));
                }
                task.settings = settings;
                self.fill_item(&mut task.settings, member, most_bytes)
            }
            (_, Some(Pattern::Use(tasks))) if position < tasks.len() => {
                self.copy_used(task, &tasks[position], most_bytes)
            }
            _ => Ok(0),
        }
    }

    fn fill_item(
        &self,
        settings: &mut Settings,
        member: &Member,
        most_bytes: usize,
    ) -> Result<usize, String> {
        let own_depth = self.group.depth();
        let followed = member.follows.map(|id| self.group.workflow.task(id));
        let value = |depth: usize, name: &str| {
            if (depth != own_depth && !name.starts_with("tune.")) || names_paths(name) {
                return None;
            }
            let own = member.values.iter().find(|(own, _)| own == name);
            own.map(|(_, value)| value.as_str()).or_else(|| followed?.value(depth, name))
        };
        settings.fill(&value, most_bytes)
    }

    /// `written` is the task as the used file has it.
    fn copy_used(&self, task: &mut Task, written: &Task, most_bytes: usize) -> Result<usize, String> {
        let group = self.group;
        task.patterns.clone_from(&written.patterns);
        task.settings.clone_from(&written.settings);
        let bytes = task.settings.fill(&|depth, name| group.value(depth, name), most_bytes)?;
        if !group.workdir().is_empty()
            && let Some(own) = &mut task.settings.workdir
        {
            *own = Path::new(group.workdir()).join(&**own).to_string_lossy().into();
        }
        if written.parents.is_empty() {
            task.settings.when = Some(group.when());
        }
        Ok(bytes)
    }
}

/// Repeats for each row of the item those paths and whole arguments that have a column whose rows differ.
fn spread_rows(settings: &mut Settings, item: TaskView) {
    settings.inputs =
        settings.inputs.take().map(|inputs| inputs.iter().flat_map(|input| item.inputs_for(input)).collect());
    for paths in [&mut settings.outputs, &mut settings.updated].into_iter().flatten() {
        *paths = paths.iter().flat_map(|path| item.paths_for(path, false)).collect();
    }
    let rows_for = |word: &OsText| {
        let (depth, name) = placeholders::only_name(str::from_utf8(word.as_bytes()).ok()?)?;
        let rows = item.rows(depth, name).filter(|_| item.value(depth, name).is_none())?;
        Some(rows.into_iter().map(OsText::from).collect())
    };
    match &mut settings.run {
        Some(Command::Argv(words)) => {
            *words =
                words.iter().flat_map(|word| rows_for(word).unwrap_or_else(|| vec![word.clone()])).collect();
        }
        Some(Command::Pipe(steps)) => {
            for step in steps {
                spread_rows(step, item);
            }
        }
        _ => {}
    }
}
