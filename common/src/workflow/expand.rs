//! Expands a group into its members.

use std::collections::HashMap;

use super::files::resolve;
use super::holes;
use super::items;
use super::limits::{MAX_EDGES, MAX_EXPANSION_BYTES, MAX_TASKS};
use super::listing::Listing;
use super::model::{Command, Contained, Input, Memory, Settings, Task, When, Workflow};
use super::patterns::{Expansion, Member, Pattern, Role, Split, setting_name};
use super::view::TaskView;
use crate::ids::TaskId;
use crate::link::{Feed, Sample, part_file};
use crate::units::{Bytes, Cpus};

/// What an expansion needs besides the workflow.
#[derive(Clone, Copy, Debug)]
pub enum Findings<'a> {
    /// One for each of the group's sources, and so none for a `use`.
    Listings(&'a [Listing]),
    Parts {
        size: Bytes,
        parts: u32,
    },
    Settings {
        values: &'a [Vec<String>],
        are_trials: bool,
    },
    /// The share of the input that each takes, in millionths.
    Samples(&'a [u32]),
}

/// The members of one group, as they are made.
struct Members<'a> {
    group: TaskView<'a>,
    /// The keys of the group that have holes.
    open: Settings,
    tasks: Vec<Task>,
    bytes: usize,
}

impl Workflow {
    /// The members that wait for nothing else in the group wait for `parents`. An error is a phrase about the group.
    pub fn expand(&self, id: TaskId, findings: Findings, parents: &[TaskId]) -> Result<Expansion, String> {
        let (group, first) = (self.task(id), TaskId::from_index(self.tasks.len()));
        let mut members =
            Members { group, open: group.task.settings.with_holes(), tasks: Vec::new(), bytes: 0 };
        match (group.pattern(), findings) {
            (Some(Pattern::Foreach(foreach)), Findings::Listings(listings)) => {
                items::for_each(group, foreach, listings, |label, member| {
                    members.add_filled(&label, member)
                })?;
                members.check_outputs()?;
            }
            (Some(Pattern::Tune(tune)), Findings::Settings { values, are_trials }) => {
                for setting in values {
                    let named =
                        tune.iter().zip(setting).map(|((name, _), it)| (format!("tune.{name}"), it.clone()));
                    let role = Role::Setting { is_trial: are_trials };
                    let member = Member { values: named.collect(), ..members.member(role) };
                    members.add_filled(&setting_name(tune, setting), member)?;
                }
            }
            (Some(Pattern::Use(tasks)), _) => {
                tasks.iter().try_for_each(|task| members.add_used(task, first))?
            }
            (Some(Pattern::Split(split)), Findings::Parts { size, parts }) => {
                members.add_parts(split, size, parts, first)?;
            }
            (None, Findings::Samples(shares)) => members.add_samples(shares, first)?,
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

    /// Expansions must be added in the order in which they were made.
    pub fn grow(&mut self, Expansion { group, first, members }: Expansion) {
        debug_assert!(members.is_empty() || first.index() == self.tasks.len());
        let ids = first.0..TaskId::from_index(first.index() + members.len()).0;
        self.tasks.extend(members);
        if self.task(group).pattern().is_some() {
            let parents = &mut self.tasks[group.index()].parents;
            self.former_parents.insert(group, std::mem::replace(parents, ids.clone().map(TaskId).collect()));
        }
        self.tasks[group.index()].members = Some(ids);
    }
}

impl Members<'_> {
    fn member(&self, role: Role) -> Member {
        Member { group: self.group.id(), role, follows: None, values: Vec::new() }
    }

    fn add(&mut self, label: &str, member: Member, settings: Settings) -> Result<&mut Task, String> {
        let name = match member.role {
            Role::Used => format!("{}/{label}", self.group.name()),
            _ => format!("{}[{label}]", self.group.name()),
        };
        self.bytes +=
            name.len() + member.values.iter().map(|(name, it)| 48 + name.len() + it.len()).sum::<usize>();
        if self.group.workflow.tasks.len() + self.tasks.len() >= MAX_TASKS {
            return Err(format!("it takes the run past {MAX_TASKS} tasks. Give each task more to do"));
        }
        if self.bytes > MAX_EXPANSION_BYTES {
            let limit = Bytes(MAX_EXPANSION_BYTES as u64);
            return Err(format!("its tasks take more than {limit} to describe. Pass long values in files"));
        }
        let (parents, member) = (member.follows.into_iter().collect(), Some(Box::new(member)));
        let index = self.tasks.len();
        self.tasks.push(Task { name, parents, settings, member, ..Task::default() });
        Ok(&mut self.tasks[index])
    }

    fn add_filled(&mut self, label: &str, member: Member) -> Result<(), String> {
        let (mut settings, group, own_depth) = (self.open.clone(), self.group, self.group.depth());
        let followed = member.follows.map(|id| group.workflow.task(id));
        let value = |depth: usize, name: &str| {
            let own = || member.values.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
            (depth == own_depth || name.starts_with("tune."))
                .then(|| own().or_else(|| followed?.value(depth, name)))?
        };
        self.bytes += settings.fill(&value).map_err(|cause| format!("for `{label}`, {cause}"))?;
        // All rows have the same columns, so the first shows any that is missing.
        let holes = if self.tasks.is_empty() { settings.holes() } else { Vec::new() };
        if let Some((_, name)) = holes.iter().find(|(_, name)| !name.starts_with("tune.")) {
            return Err(no_column(name));
        }
        self.add(label, member, settings).map(drop)
    }

    fn check_outputs(&self) -> Result<(), String> {
        let mut writers = HashMap::new();
        for task in &self.tasks {
            let workdir = task.settings.workdir.as_deref().unwrap_or(self.group.workdir());
            for output in task.settings.outputs.as_deref().unwrap_or(self.group.outputs()) {
                if let Some(other) =
                    writers.insert(resolve(workdir, output), &task.name).filter(|it| **it != task.name)
                {
                    let (output, name) = (holes::shown(output), &task.name);
                    return Err(format!(
                        "{other} and {name} both have the output `{output}`. Give each its own"
                    ));
                }
            }
        }
        Ok(())
    }

    fn add_used(&mut self, written: &Task, first: TaskId) -> Result<(), String> {
        let (mut settings, group) = (written.settings.clone(), self.group);
        let filled = settings.fill(&|depth, name| group.value(depth, name));
        self.bytes += filled.map_err(|cause| format!("for `{}`, {cause}", written.name))?;
        if let Some((_, name)) = settings.holes().iter().find(|(depth, _)| *depth <= group.depth()) {
            return Err(no_column(name));
        }
        if let Some(own) = settings.workdir.as_mut().filter(|_| !group.workdir().is_empty()) {
            *own = std::path::Path::new(group.workdir()).join(&**own).to_string_lossy().into();
        }
        if written.parents.is_empty() {
            settings.when = Some(group.when());
        }
        let task = self.add(&written.name, self.member(Role::Used), settings)?;
        task.parents = written.parents.iter().map(|parent| TaskId(first.0 + parent.0)).collect();
        task.patterns.clone_from(&written.patterns);
        Ok(())
    }

    fn add_parts(&mut self, split: &Split, size: Bytes, parts: u32, first: TaskId) -> Result<(), String> {
        let (Some(input), Some(output)) = (self.group.inputs().last(), self.group.outputs().first()) else {
            return Err("the `input` or `output` of its `split` is empty".into());
        };
        // Beside the output, so that the join copies within one file system.
        let (parent, file) = output
            .rsplit_once('/')
            .map_or((String::new(), output.as_str()), |(parent, file)| (format!("{parent}/"), file));
        let folder = format!("{parent}.{file}.{parts}-parts");
        for part in 0..parts {
            let feed = Feed::Segment { path: input.text().into(), size, part, parts, by: split.by };
            let settings = Settings {
                outputs: Some([part_file(&folder, part)].into()),
                duration: self.group.duration().map(|whole| whole / parts),
                ..Settings::default()
            };
            self.add(&(part + 1).to_string(), self.member(Role::Part(feed)), settings)?;
        }
        let mut settings = Settings {
            run: split.join.clone(),
            inputs: Some([Input::Glob { glob: format!("{}/*", holes::escaped(&folder)) }].into()),
            when: Some(When::Success),
            duration: self.group.duration().map(|whole| whole / 100),
            ..Settings::default()
        };
        if split.join.is_none() {
            (settings.run, settings.cpus) = (Some(Command::Argv(Vec::new())), Some(Cpus::ONE));
            settings.memory = Some(Memory::Learned { start: Some(crate::link::LEARNED_FLOOR), max: None });
            settings.container = Some(Box::new(Contained { within: None }));
            settings.resources = self.group.resources().into_keys().map(|name| (name, 0)).collect();
        }
        let group = self.group;
        settings.fill(&|depth, name| group.value(depth, name))?;
        let join = self.add("join", self.member(Role::Join(Feed::Parts { folder, parts })), settings)?;
        join.parents = (first.0..first.0 + parts).map(TaskId).collect();
        Ok(())
    }

    fn add_samples(&mut self, shares: &[u32], first: TaskId) -> Result<(), String> {
        let Some(sampling) = self.group.sampling() else { return Ok(()) };
        let chosen = sampling.inputs.iter().filter_map(|position| self.group.inputs().get(*position));
        let paths: Vec<String> = chosen.map(|input| input.text().into()).collect();
        super::files::check_inside(paths.iter().chain(self.group.outputs()).map(String::as_str))?;
        for (number, millionths) in (1..).zip(shares.iter().copied()) {
            let role = Role::Sample(Sample { paths: paths.clone(), millionths, by: sampling.by });
            let duration = self.group.duration().map(|whole| whole.mul_f64(f64::from(millionths) / 1e6));
            let settings =
                Settings { retries: Some(0), when: Some(When::Success), duration, ..Settings::default() };
            // One at a time, so that none slows another.
            let before = (number > 1).then(|| TaskId(first.0 + number - 2));
            self.add(&format!("sample {number}"), self.member(role), settings)?.parents.extend(before);
        }
        Ok(())
    }
}

fn no_column(name: &str) -> String {
    let column = name.rsplit('.').next().unwrap_or(name);
    format!("its items have no column `{column}`, for `{{{{ {name} }}}}`. Add one, or correct the name")
}
