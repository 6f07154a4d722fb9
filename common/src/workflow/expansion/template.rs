//! Makes a member's settings from its group's keys and the member's own values.

use std::path::Path;

use crate::workflow::model::{Member, Pattern, Role, Settings, Task};
use crate::workflow::view::TaskView;

pub(super) struct Template<'a> {
    group: TaskView<'a>,
    /// The keys of the group that contain placeholders.
    keys: Settings,
}

impl<'a> Template<'a> {
    pub fn of(group: TaskView<'a>) -> Self {
        Self { group, keys: group.task.settings.template() }
    }

    /// Gives an item, a `tune` setting or a task of a used file its settings. Other members already have theirs.
    ///
    /// `position` is the task's index among the members. Returns an estimate of the memory that the settings take.
    /// If that is above `most_bytes`, they are left incomplete.
    pub fn apply(&self, task: &mut Task, position: usize, most_bytes: usize) -> Result<usize, String> {
        match (task.member.as_deref(), self.group.pattern()) {
            (Some(member @ Member { role: Role::Item | Role::Setting { .. }, .. }), _) => {
                task.settings = self.keys.clone();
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
            if depth != own_depth && !name.starts_with("tune.") {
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
