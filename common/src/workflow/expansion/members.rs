//! Expands a group into its members.

use std::collections::HashMap;
use std::path::PathBuf;

use super::items;
use super::template::Template;
use crate::ids::TaskId;
use crate::sizing::LEARNED_FLOOR;
use crate::units::{Bytes, Cpus};
use crate::workflow::limits::{MAX_EDGES, MAX_EXPANSION_BYTES, MAX_MEMBER_BYTES, MAX_TASKS};
use crate::workflow::listing::Listing;
use crate::workflow::model::{
    Command, Contained, Environment, Expansion, Feed, Input, Member, Memory, Pattern, Role, Sample, Settings,
    Split, TASK_NAME, TEXT_OVERHEAD, Task, When, Workflow, part_file, setting_name,
};
use crate::workflow::paths::{check_inside, resolve};
use crate::workflow::placeholders;
use crate::workflow::view::TaskView;

/// What an expansion needs besides the workflow.
#[derive(Clone, Copy, Debug)]
pub enum ExpansionInput<'a> {
    /// One listing for each of the group's sources. A `use` has no sources.
    Listings(&'a [Listing]),
    /// The size of the input of a `split`, and the number of parts to make.
    Parts { size: Bytes, parts: u32 },
    /// The `tune` settings to run, each with a value for every parameter.
    Settings { values: &'a [Vec<String>], are_trials: bool },
    /// The share of the input that each sample takes, in millionths.
    Samples(&'a [u32]),
}

/// The members of one group, as they are made.
struct Members<'a> {
    group: TaskView<'a>,
    template: Template<'a>,
    tasks: Vec<Task>,
    /// The memory that the members' names and values take.
    value_bytes: usize,
    /// The memory that the members' settings will take once the workflow has grown.
    settings_bytes: usize,
    /// For each output and each log of a `foreach`, the index of the member that writes it.
    writers: HashMap<PathBuf, usize>,
}

impl Workflow {
    /// Makes and checks the members of a group, for [`Self::grow`] to add. Members that wait for no other member wait
    /// for `parents`. An error is a phrase about the group.
    pub fn expand(&self, id: TaskId, input: ExpansionInput, parents: &[TaskId]) -> Result<Expansion, String> {
        let (group, first) = (self.task(id), TaskId::from_index(self.tasks.len()));
        let mut members = Members {
            group,
            template: Template::of(group),
            tasks: Vec::new(),
            value_bytes: 0,
            settings_bytes: 0,
            writers: HashMap::new(),
        };
        match (group.pattern(), input) {
            (Some(Pattern::Foreach(foreach)), ExpansionInput::Listings(listings)) => {
                items::for_each(group, foreach, listings, |label, member| {
                    let settings = members.add_from_template(&label, member)?;
                    members.check_outputs(&settings)?;
                    members.check_log(&settings)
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
        self.tasks[group.index()].members = Some(ids);
    }
}

impl Members<'_> {
    fn member(&self, role: Role) -> Member {
        Member { group: self.group.id(), role, follows: None, values: Vec::new() }
    }

    /// Returns how much more memory the members of the run may take.
    fn bytes_left(&self) -> usize {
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

    fn add(&mut self, label: &str, member: Member, settings: Settings) -> Result<&mut Task, String> {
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

        // A placeholder that is left over names a missing column, unless a later expansion fills it. All items have the
        // same columns, so only the first is checked.
        let is_for_later = |(depth, name): &(usize, String)| {
            name == TASK_NAME || if is_used { *depth > self.group.depth() } else { name.starts_with("tune.") }
        };
        if (is_used || position == 0)
            && let Some((_, name)) = settings.placeholders().iter().find(|it| !is_for_later(it))
        {
            return Err(no_column(name));
        }
        Ok(settings)
    }

    /// Refuses an output of the latest member that an earlier member has too. `settings` are the latest member's.
    fn check_outputs(&mut self, settings: &Settings) -> Result<(), String> {
        let latest = self.tasks.len() - 1;
        let workdir = settings.workdir.as_deref().unwrap_or(self.group.workdir());
        for output in settings.outputs.as_deref().unwrap_or(self.group.outputs()) {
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
        let (workflow, latest) = (self.group.workflow, self.tasks.len() - 1);
        let member = workflow.view_of(&self.tasks[latest], TaskId::from_index(workflow.tasks.len() + latest));
        let Some(log) = member.log() else { return Ok(()) };
        if let Some((_, name)) = placeholders::names(&log).find(|(_, name)| !name.starts_with("tune.")) {
            return Err(no_column(name));
        }
        let workdir = settings.workdir.as_deref().unwrap_or(self.group.workdir());
        match self.writers.insert(resolve(workdir, &log), latest) {
            Some(other) => Err(format!(
                "{} also writes `{}`, which is the log of {}. Put {{{{ task.name }}}} in the log's path",
                self.tasks[other].name,
                placeholders::as_written(&log),
                member.name()
            )),
            None => Ok(()),
        }
    }

    fn add_parts(&mut self, split: &Split, size: Bytes, parts: u32, first: TaskId) -> Result<(), String> {
        let (Some(input), Some(output)) = (self.group.inputs().last(), self.group.outputs().first()) else {
            return Err("the `input` or `output` of its `split` is empty".into());
        };
        // The parts are kept beside the output, so that the join copies within one file system.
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
            inputs: Some([Input::Glob { glob: format!("{}/*", placeholders::escape_glob(&folder)) }].into()),
            when: Some(When::Success),
            duration: self.group.duration().map(|whole| whole / 100),
            ..Settings::default()
        };
        if split.join.is_none() {
            // The node joins the parts itself, which takes little memory and no container or devices.
            settings.run = Some(Command::Argv(Vec::new()));
            settings.cpus = Some(Cpus::ONE);
            settings.memory = Some(Memory::Learned { start: Some(LEARNED_FLOOR), max: None });
            settings.container = Some(Box::new(Contained { within: None }));
            if self.group.environment().is_some() {
                settings.extras_mut().environment = Some(Environment::default());
            }
            settings.resources = self.group.resources().into_keys().map(|name| (name, 0)).collect();
        }
        let group = self.group;
        self.settings_bytes += settings.fill(&|depth, name| group.value(depth, name), self.bytes_left())?;
        let join = self.add("join", self.member(Role::Join(Feed::Parts { folder, parts })), settings)?;
        join.parents = (first.0..first.0 + parts).map(TaskId).collect();
        Ok(())
    }

    fn add_samples(&mut self, shares: &[u32], first: TaskId) -> Result<(), String> {
        let Some(sampling) = self.group.sampling() else { return Ok(()) };
        let chosen = sampling.inputs.iter().filter_map(|position| self.group.inputs().get(*position));
        let paths: Vec<String> = chosen.map(|input| input.text().into()).collect();
        check_inside(paths.iter().chain(self.group.outputs()).map(String::as_str))?;
        for (number, millionths) in (1..).zip(shares.iter().copied()) {
            let role = Role::Sample(Sample { paths: paths.clone(), millionths, by: sampling.by });
            let duration = self.group.duration().map(|whole| whole.mul_f64(f64::from(millionths) / 1e6));
            let settings =
                Settings { retries: Some(0), when: Some(When::Success), duration, ..Settings::default() };
            // Samples run one at a time, so that none slows another.
            let before = (number > 1).then(|| TaskId(first.0 + number - 2));
            self.add(&format!("sample {number}"), self.member(role), settings)?.parents.extend(before);
        }
        Ok(())
    }
}

/// Estimates the memory that a member's name and values take.
fn value_bytes(task: &Task) -> usize {
    let values = task.member.iter().flat_map(|member| &member.values);
    task.name.len() + values.map(|(name, value)| TEXT_OVERHEAD + name.len() + value.len()).sum::<usize>()
}

fn no_column(name: &str) -> String {
    let column = name.rsplit('.').next().unwrap_or(name);
    format!("its items have no column `{column}`, for `{{{{ {name} }}}}`. Add one, or correct the name")
}
