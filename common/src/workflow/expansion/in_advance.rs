//! Expands a workflow's groups without running it, for `check`, `plan` and `tune`.

use std::collections::BTreeMap;

use super::members::ExpansionInput;
use crate::ids::TaskId;
use crate::text::did_you_mean;
use crate::workflow::listing::{Listing, Source};
use crate::workflow::model::{Pattern, Patterns, Settings, Task, UNKNOWN_ITEM, When, Workflow};
use crate::workflow::paths::check_inside;
use crate::workflow::view::TaskView;

/// The items that were read for each `foreach` that reads files, by the group's name.
pub type Listings = BTreeMap<String, Vec<Listing>>;

impl Workflow {
    /// Expands every `foreach` and `use`. `list` reads a group's sources. If it returns `None`, the group gets one
    /// stand-in item, and its name is in the result.
    pub fn expand_all(
        &mut self,
        mut list: impl FnMut(TaskView, &[Source]) -> Option<Vec<Listing>>,
    ) -> Result<Vec<String>, String> {
        let (mut unknown, mut next, mut due) = (Vec::new(), 0, Vec::new());
        let needs_expanding = |group: TaskView| {
            let is_listed = matches!(group.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)));
            is_listed && !group.is_expanded() && !group.is_switched_off()
        };
        while next < self.tasks.len() {
            due.push(TaskId::from_index(next));
            next += 1;
            while let Some(id) = due.pop() {
                let group = self.task(id);
                if !needs_expanding(group) {
                    continue;
                }
                // The groups that this one follows or reads from are expanded first.
                let writers: Vec<TaskId> =
                    group.origins().map(|(writer, _)| writer.id()).chain(group.leader()).collect();
                if let Some(first) = writers.into_iter().find(|id| needs_expanding(self.task(*id))) {
                    due.extend([id, first]);
                    continue;
                }
                let sources = group.sources();
                let listings = if sources.is_empty() { Some(Vec::new()) } else { list(group, &sources) };
                let listings = listings.unwrap_or_else(|| {
                    unknown.push(group.name().to_owned());
                    sources.iter().map(stand_in).collect()
                });
                let parents: Vec<_> = group.awaited().collect();
                let expansion = self.expand(id, ExpansionInput::Listings(&listings), &parents);
                self.grow(expansion.map_err(|cause| format!("{}: {cause}", group.name()))?);
            }
        }
        Ok(unknown)
    }

    /// Finds the task to tune, after [`Self::expand_all`]: the task of this name, or its first item if it is a group.
    pub fn tuned(&self, name: &str) -> Result<TaskId, String> {
        let all = || self.task_ids().map(|id| self.task(id));
        let Some(mut task) = all().find(|task| task.name() == name) else {
            let tunable = all().filter(|task| !task.tune().is_empty()).map(TaskView::name);
            let hint = did_you_mean(name, tunable);
            return Err(format!("{} has no task `{name}`{hint}", self.name));
        };
        if task.tune().is_empty() {
            return Err(format!(
                "{name} has nothing to tune. List its candidates, as in tune: {{ level: [1, 6, 9] }}"
            ));
        }
        if let Some(mut items) = task.members() {
            task = self.task(items.next().ok_or_else(|| format!("{name} has no items to tune it on"))?);
        }
        if task.name()[name.len()..].contains(UNKNOWN_ITEM) {
            return Err(format!("the items of {name} cannot be read yet. Run the workflow first"));
        }
        check_inside(task.outputs().iter().map(String::as_str))
            .map_err(|cause| format!("{name}: {cause}"))?;
        Ok(task.id())
    }

    /// Returns a workflow that tries each of these settings on one task, one at a time, and does nothing else.
    pub fn trials(mut self, id: TaskId, values: &[Vec<String>]) -> Result<Self, String> {
        let tune = self.task(id).tune().to_vec();
        let is_listed = |setting: &Vec<String>| {
            setting.len() == tune.len()
                && setting.iter().zip(&tune).all(|(value, (_, all))| all.contains(value))
        };
        let distinct: std::collections::HashSet<_> = values.iter().collect();
        if values.is_empty() || distinct.len() < values.len() || !values.iter().all(is_listed) {
            return Err(
                "give one or more settings, all different, each with a listed value for every parameter"
                    .into(),
            );
        }
        let task = self.task(id);
        let mut settings = task.flattened();
        settings.env.extend(task.variables());
        settings.when = Some(When::Success);
        settings.max_parallel = Some(1);
        settings.retries = Some(0);
        let patterns = Some(Patterns { tune, ..Patterns::default() }.into());
        // Under this name, the task keeps its default kind.
        self.tasks = vec![Task { name: task.stem(), settings, patterns, ..Task::default() }];
        self.defaults = Settings::default();
        self.no_overlap = false;
        self.on_end.clear();
        self.member_bytes = 0;
        self.former_parents.clear();
        self.wiring = Default::default();
        self.grow(self.expand(TaskId(0), ExpansionInput::Settings { values, are_trials: true }, &[])?);
        Ok(self)
    }
}

fn stand_in(source: &Source) -> Listing {
    let Source::Sheet { key, columns, more_keys, .. } = source else {
        return Listing { rows: vec![vec![UNKNOWN_ITEM.into()]], ..Listing::default() };
    };
    let columns: Vec<String> = [key.clone().unwrap_or_default()]
        .into_iter()
        .chain(more_keys.clone())
        .chain(columns.clone())
        .collect();
    let row = [UNKNOWN_ITEM].into_iter().chain(std::iter::repeat("1")).take(columns.len()).map(String::from);
    Listing { rows: vec![row.collect()], columns, notices: Vec::new() }
}
