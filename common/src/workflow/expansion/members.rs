//! Expands a group into its members.

use std::collections::HashMap;
use std::path::PathBuf;

use super::items;
use super::matches::MemberIndex;
use super::template::Template;
use crate::ids::TaskId;
use crate::units::Bytes;
use crate::workflow::limits::{MAX_EDGES, MAX_EXPANSION_BYTES, MAX_MEMBER_BYTES, MAX_TASKS};
use crate::workflow::listing::Listing;
use crate::workflow::model::{
    Axis, Expansion, Member, Pattern, Role, Settings, TASK_NAME, TEXT_OVERHEAD, Task, Workflow, names_paths,
    setting_name, variable_for,
};
use crate::workflow::paths::resolve;
use crate::workflow::view::TaskView;
use crate::workflow::{placeholders, remote};

/// What an expansion needs besides the workflow.
#[derive(Clone, Copy, Debug)]
pub enum ExpansionInput<'a> {
    /// One listing for each of the group's sources. A `use` has no sources.
    Listings(&'a [Listing]),
    /// Listings from which this group has been expanded without a fault, in a copy of the workflow. The members' paths
    /// are not checked again.
    CheckedListings(&'a [Listing]),
    /// The size of the input of a `split`, and the number of parts to make.
    Parts { size: Bytes, parts: u32 },
    /// The `tune` settings to run, each with a value for every parameter.
    Settings { values: &'a [Vec<String>], are_trials: bool },
    /// The share of the input that each sample takes, in millionths.
    Samples(&'a [u32]),
}

/// The members of one group, as they are made.
pub(super) struct Members<'a> {
    pub group: TaskView<'a>,
    template: Template<'a>,
    tasks: Vec<Task>,
    /// The memory that the members' names and values take.
    value_bytes: usize,
    /// The memory that the members' settings will take once the workflow has grown.
    pub settings_bytes: usize,
    /// For each output and each log of a `foreach`, the index of the member that writes it.
    writers: HashMap<PathBuf, usize>,
    /// For each group that the items read from by their axes, its members.
    indexes: HashMap<TaskId, MemberIndex<'a>>,
}

impl Workflow {
    /// Makes and checks the members of a group, for [`Self::grow`] to add. Members that wait for no other member wait
    /// for `parents`. An error is a phrase about the group.
    pub fn expand(&self, id: TaskId, input: ExpansionInput, parents: &[TaskId]) -> Result<Expansion, String> {
        self.make_members(id, input, parents).map_err(remote::with_urls)
    }

    fn make_members(
        &self,
        id: TaskId,
        input: ExpansionInput,
        parents: &[TaskId],
    ) -> Result<Expansion, String> {
        let (group, first) = (self.task(id), TaskId::from_index(self.tasks.len()));
        let mut members = Members {
            group,
            template: Template::of(group),
            tasks: Vec::new(),
            value_bytes: 0,
            settings_bytes: 0,
            writers: HashMap::new(),
            indexes: HashMap::new(),
        };
        match (group.pattern(), input) {
            (Some(Pattern::Foreach(foreach)), ExpansionInput::Listings(listings)) => {
                items::for_each(group, foreach, listings, |label, member| {
                    let settings = members.add_from_template(&label, member)?;
                    members.check_outputs(&settings)?;
                    members.check_log(&settings)?;
                    members.add_writers()
                })?;
            }
            (Some(Pattern::Foreach(foreach)), ExpansionInput::CheckedListings(listings)) => {
                items::for_each(group, foreach, listings, |label, member| {
                    members.add(&label, member, Settings::default())?;
                    members.add_writers()
                })?;
            }
            (Some(Pattern::Tune(tune)), ExpansionInput::Settings { values, are_trials }) => {
                for setting in values {
                    let named =
                        tune.iter().zip(setting).map(|((name, _), it)| (format!("tune.{name}"), it.clone()));
                    let role = Role::Setting { is_trial: are_trials };
                    let member = Member { values: named.collect(), ..members.member(role) };
                    members.add_from_template(&setting_name(tune, setting), member)?;
                }
            }
            (Some(Pattern::Use(tasks)), _) => {
                for task in tasks {
                    members.add_from_template(&task.name, members.member(Role::Used))?;
                    if let Some(added) = members.tasks.last_mut() {
                        added.parents =
                            task.parents.iter().map(|parent| TaskId(first.0 + parent.0)).collect();
                    }
                }
            }
            (Some(Pattern::Split(split)), ExpansionInput::Parts { size, parts }) => {
                members.add_parts(split, size, parts, first)?;
            }
            (None, ExpansionInput::Samples(shares)) => members.add_samples(shares, first)?,
            _ => return Err("it cannot be expanded in this way".into()),
        }
        if parents.len() * members.tasks.len() > MAX_EDGES {
            return Err(format!(
                "it has more than {MAX_EDGES} dependencies. Put one task between it and its parents"
            ));
        }
        for task in members.tasks.iter_mut().filter(|task| task.parents.iter().all(|parent| *parent < first))
        {
            task.parents.extend(parents);
            task.parents.sort_unstable();
            task.parents.dedup();
        }
        Ok(Expansion { group: id, first, members: members.tasks })
    }

    /// Adds the members of an expansion, with their settings. Expansions must be added in the order of their making.
    pub fn grow(&mut self, Expansion { group, first, mut members }: Expansion) {
        debug_assert!(members.is_empty() || first.index() == self.tasks.len());
        let (template, mut bytes) = (Template::of(self.task(group)), 0);
        for (position, task) in members.iter_mut().enumerate() {
            // `expand` has applied the same template to the same values, so this cannot fail.
            bytes += value_bytes(task) + template.apply(task, position, usize::MAX).unwrap_or_default();
        }
        self.member_bytes += bytes;
        let ids = first.0..TaskId::from_index(first.index() + members.len()).0;
        self.tasks.extend(members);
        if self.task(group).pattern().is_some() {
            let parents = &mut self.tasks[group.index()].parents;
            self.former_parents.insert(group, std::mem::replace(parents, ids.clone().map(TaskId).collect()));
        }
        let added = ids.start as usize..ids.end as usize;
        self.tasks[group.index()].members = Some(ids);
        if !added.is_empty() {
            self.switch_off(added.clone());
            self.tasks[group.index()].is_off |= self.tasks[added].iter().all(|member| member.is_off);
        }
        self.wire(Some(group));
    }
}

impl Members<'_> {
    pub fn member(&self, role: Role) -> Member {
        Member { group: self.group.id(), role, follows: None, values: Vec::new() }
    }

    /// Returns how much more memory the members of the run may take.
    pub fn bytes_left(&self) -> usize {
        MAX_MEMBER_BYTES
            .saturating_sub(self.group.workflow.member_bytes + self.value_bytes + self.settings_bytes)
    }

    fn check_size(&self) -> Result<(), String> {
        let (whose, limit) = if self.value_bytes > MAX_EXPANSION_BYTES {
            ("its tasks", MAX_EXPANSION_BYTES)
        } else if self.bytes_left() == 0 {
            ("the tasks of its run", MAX_MEMBER_BYTES)
        } else {
            return Ok(());
        };
        Err(format!("{whose} take more than {} to describe. Pass long values in files", Bytes(limit as u64)))
    }

    pub fn add(&mut self, label: &str, member: Member, settings: Settings) -> Result<&mut Task, String> {
        if self.group.workflow.tasks.len() + self.tasks.len() >= MAX_TASKS {
            return Err(format!("it takes the run past {MAX_TASKS} tasks. Give each task more to do"));
        }
        let name = match member.role {
            Role::Used => format!("{}/{label}", self.group.name()),
            _ => format!("{}[{label}]", self.group.name()),
        };
        let parents = member.follows.into_iter().collect();
        let task = Task { name, parents, settings, member: Some(Box::new(member)), ..Task::default() };
        self.value_bytes += value_bytes(&task);
        self.check_size()?;
        let index = self.tasks.len();
        self.tasks.push(task);
        Ok(&mut self.tasks[index])
    }

    /// Adds a member without its settings. They are made only to be checked, and are returned instead of being kept.
    fn add_from_template(&mut self, label: &str, member: Member) -> Result<Settings, String> {
        let (position, is_used) = (self.tasks.len(), member.role == Role::Used);
        self.add(label, member, Settings::default())?;
        let bytes_left = self.bytes_left();
        let task = &mut self.tasks[position];
        let bytes = self.template.apply(task, position, bytes_left);
        let settings = std::mem::take(&mut task.settings);
        task.patterns = None;
        self.settings_bytes += bytes.map_err(|cause| format!("for `{label}`, {cause}"))?;
        self.check_size()?;

        // All items have the same columns, so only the first is checked, unless their rows may differ.
        if is_used || position == 0 || self.template.has_rows {
            self.check_filled(&settings, is_used)?;
        }
        if position == 0 && self.template.has_rows {
            self.check_arrays_of_rows()?;
        }
        Ok(settings)
    }

    /// Returns a view of the member that was added last. It has its values and parents, but not its own settings.
    fn latest(&self) -> TaskView<'_> {
        let (workflow, latest) = (self.group.workflow, self.tasks.len() - 1);
        workflow.view_of(&self.tasks[latest], TaskId::from_index(workflow.tasks.len() + latest))
    }

    /// Refuses a placeholder that is left in the latest member's `settings`, and that nothing will fill later.
    fn check_filled(&self, settings: &Settings, is_used: bool) -> Result<(), String> {
        let (member, own_depth) = (self.latest(), self.group.depth());
        let mut left = settings.placeholders();
        if let Some(condition) = member.condition().filter(|_| !is_used) {
            condition.test.clone().for_each_text(&mut |text| {
                left.extend(
                    placeholders::names(&member.fill(text)).map(|(depth, name)| (depth, name.into())),
                );
            });
        }
        let is_for_later = |(depth, name): &(usize, String)| match is_used {
            _ if name == TASK_NAME => true,
            true if *depth > own_depth => true,
            // A workflow that is expanded in advance may not have the paths of a `from` yet.
            true => names_paths(name) && member.lineage().any(|task| task.workflow.is_unwired(task.id())),
            false => name.starts_with("tune.") || names_paths(name),
        };
        match left.iter().find(|placeholder| !is_for_later(placeholder)) {
            Some((depth, name)) if !member.has_stand_in() => Err(describe_unfilled(member, *depth, name)),
            _ => Ok(()),
        }
    }

    /// Refuses an array for a column that the latest item lacks. A shell would take it for an empty array.
    fn check_arrays_of_rows(&self) -> Result<(), String> {
        let item = self.latest();
        let known: Vec<String> =
            item.columns_by_row().iter().map(|column| variable_for(&column.name)).collect();
        let grouped =
            self.group.axes().filter(|(_, _, axis)| matches!(axis, Axis::Read(it) if it.is_grouped()));
        for (_, axis, _) in grouped.filter(|_| !item.has_stand_in()) {
            for (variable, is_array) in self.group.needed_variables() {
                let column = variable.strip_prefix(axis).and_then(|rest| rest.strip_prefix('_'));
                if let Some(column) = column.filter(|_| is_array && !known.iter().any(|it| it == variable)) {
                    return Err(format!(
                        "its items have no column `{column}`, for the array `{variable}`. Add one, or correct the name"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Has the latest item wait for the members that it reads from, and counts the memory that their paths will take.
    fn add_writers(&mut self) -> Result<(), String> {
        let (group, workflow) = (self.group, self.group.workflow);
        let (mut parents, mut paths, mut unmatched) = (Vec::<TaskId>::new(), Vec::new(), None);
        for (writer, origin) in group.origins() {
            let mut writers = vec![writer.id()];
            if origin.is_by_item {
                if !self.indexes.contains_key(&writer.id()) {
                    let index = MemberIndex::new(group, self.latest(), writer);
                    self.indexes.insert(writer.id(), index);
                }
                writers = self.indexes[&writer.id()].matches(self.latest());
                if writers.is_empty() && !origin.is_optional && writer.is_expanded() {
                    unmatched = Some(writer.id());
                }
                parents.extend(&writers);
            }
            for writer in writers {
                group.add_outputs_of(workflow.task(writer), origin.output.as_deref(), &|_| true, &mut paths);
            }
        }
        if let Some(writer) = unmatched {
            let item = self.latest();
            let is_off = item.false_condition().is_some()
                || item.follows().is_some_and(|id| workflow.task(id).is_switched_off());
            if !is_off {
                return Err(self.indexes[&writer].describe_no_match(item));
            }
        }
        let texts: usize = paths.iter().map(|path| path.text().len()).sum();
        self.settings_bytes += texts + TEXT_OVERHEAD * paths.len().max(parents.len());
        if let Some(item) = self.tasks.last_mut() {
            item.parents.append(&mut parents);
        }
        self.check_size()
    }

    /// Refuses an output of the latest member that an earlier member has too. `settings` are the latest member's.
    fn check_outputs(&mut self, settings: &Settings) -> Result<(), String> {
        let latest = self.tasks.len() - 1;
        let workdir = settings.workdir.as_deref().unwrap_or(self.group.workdir());
        for output in settings.outputs.as_deref().unwrap_or(self.group.outputs()) {
            let workdir = if remote::is_remote(output) { "" } else { workdir };
            if let Some(other) = self.writers.insert(resolve(workdir, output), latest)
                && other != latest
            {
                let (other, name, output) =
                    (&self.tasks[other].name, &self.tasks[latest].name, placeholders::as_written(output));
                return Err(format!("{other} and {name} both have the output `{output}`. Give each its own"));
            }
        }
        Ok(())
    }

    /// Refuses a log of the latest member that an earlier member has too. `settings` are the latest member's.
    fn check_log(&mut self, settings: &Settings) -> Result<(), String> {
        let (member, latest) = (self.latest(), self.tasks.len() - 1);
        let Some(log) = member.log() else { return Ok(()) };
        let left = placeholders::names(&log).find(|(_, name)| !name.starts_with("tune."));
        if let Some((depth, name)) = left.filter(|_| !member.has_stand_in()) {
            return Err(describe_unfilled(member, depth, name));
        }
        let workdir = settings.workdir.as_deref().unwrap_or(self.group.workdir());
        match self.writers.insert(resolve(workdir, &log), latest) {
            Some(other) => Err(format!(
                "{} also writes `{}`, which is the log of {}. Put {{{{ task.name }}}} in the log's path",
                self.tasks[other].name,
                placeholders::as_written(&log),
                self.tasks[latest].name
            )),
            None => Ok(()),
        }
    }
}

/// Estimates the memory that a member's name and values take.
fn value_bytes(task: &Task) -> usize {
    let values = task.member.iter().flat_map(|member| &member.values);
    task.name.len() + values.map(|(name, value)| TEXT_OVERHEAD + name.len() + value.len()).sum::<usize>()
}

/// Says why a member has no single value for a placeholder.
fn describe_unfilled(member: TaskView, depth: usize, name: &str) -> String {
    let column = name.rsplit('.').next().unwrap_or(name);
    if names_paths(name) {
        return format!("`{{{{ {name} }}}}` must be exactly one file to be a param. Pick one with `output`");
    } else if member.rows(depth, name).is_some() {
        return format!(
            "the rows of {} differ in the column `{column}`, so `{{{{ {name} }}}}` has no single value. It can stand \
             in `inputs` and `outputs`, or as an argument by itself",
            member.name()
        );
    }
    format!("its items have no column `{column}`, for `{{{{ {name} }}}}`. Add one, or correct the name")
}
