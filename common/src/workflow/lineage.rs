//! A task's place among groups: what it was expanded from, what it is still to be expanded by, and its values.

use std::collections::BTreeSet;

use super::holes;
use super::listing::Source;
use super::model::{Command, Input, When};
use super::patterns::{Axis, Pattern, Patterns, Role, Sampling};
use super::view::TaskView;
use crate::ids::TaskId;
use crate::link::{Feed, Sandbox, Wrap};
use crate::units::Bytes;

impl<'a> TaskView<'a> {
    pub fn role(self) -> Option<&'a Role> {
        self.task.member.as_ref().map(|member| &member.role)
    }

    pub fn group(self) -> Option<Self> {
        self.task.member.as_ref().map(|member| self.workflow.task(member.group))
    }

    /// Itself, its group, that one's group, and so on.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |task| task.group())
    }

    /// The member of another group that it follows.
    pub fn follows(self) -> Option<TaskId> {
        self.task.member.as_ref()?.follows
    }

    fn patterns(self) -> Option<&'a Patterns> {
        match self.role() {
            None | Some(Role::Used) => self.task.patterns.as_deref(),
            Some(Role::Item) => self.group()?.patterns(),
            _ => None,
        }
    }

    /// `None` for a task that runs itself.
    pub fn pattern(self) -> Option<Pattern<'a>> {
        let Patterns { foreach, tune, split, used, .. } = self.patterns()?;
        let foreach = foreach.as_ref().filter(|_| self.role() != Some(&Role::Item));
        (foreach.map(Pattern::Foreach))
            .or((!tune.is_empty()).then_some(Pattern::Tune(tune)))
            .or(split.as_ref().map(Pattern::Split))
            .or(used.as_deref().map(Pattern::Use))
    }

    pub fn tune(self) -> &'a [(String, Vec<String>)] {
        self.patterns().map_or(&[], |patterns| &patterns.tune)
    }

    pub fn sampling(self) -> Option<&'a Sampling> {
        self.patterns()?.sample.as_ref().filter(|_| self.pattern().is_none())
    }

    /// Those of a group, or the samples of a task, once it has been expanded.
    pub fn members(
        self,
    ) -> Option<impl ExactSizeIterator<Item = TaskId> + DoubleEndedIterator + Clone + use<>> {
        self.task.members.clone().map(|ids| ids.map(TaskId))
    }

    /// Whether it is a group that has been expanded, and now only ends with its members.
    pub fn is_joining(self) -> bool {
        self.task.members.is_some() && self.pattern().is_some()
    }

    /// Whether it is a group that is yet to be expanded.
    pub fn is_folded(self) -> bool {
        self.task.members.is_none() && self.pattern().is_some()
    }

    /// The group that it follows item by item.
    pub fn leader(self) -> Option<TaskId> {
        let Pattern::Foreach(foreach) = self.pattern()? else { return None };
        self.id().0.checked_add_signed(foreach.each?.offset).map(TaskId)
    }

    /// Its parents, without a group that it follows and whose items are known.
    pub fn awaited(self) -> impl Iterator<Item = TaskId> {
        let is_known =
            move |parent: TaskId| self.only_follows(parent) && self.workflow.task(parent).is_joining();
        let is_group = self.pattern().is_some();
        self.parents().iter().copied().filter(move |parent| !(is_group && is_known(*parent)))
    }

    /// Whether it, or a member that it is yet to have, uses its run's scratch.
    pub fn may_use_scratch(self) -> bool {
        let used = self.patterns().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default();
        let mut inner = used.iter().flat_map(|task| task.all_settings());
        self.scratch().is_some() || inner.any(|settings| settings.scratch > Some(Bytes::ZERO))
    }

    /// Whether it needs no more of this parent than its items.
    pub fn only_follows(self, parent: TaskId) -> bool {
        let each = if let Some(Pattern::Foreach(foreach)) = self.pattern() { foreach.each } else { None };
        each.is_some_and(|each| !each.waits_for_all) && self.leader() == Some(parent)
    }

    /// What has to be read before it can be expanded.
    pub fn sources(self) -> Vec<Source> {
        let Some(Pattern::Foreach(foreach)) = self.pattern() else { return Vec::new() };
        let path = |text: &str| holes::fill(text, |depth, name| self.value(depth, name));
        let source = |source: &Source| match source {
            Source::Glob(glob) => {
                Source::Glob(holes::fill(glob, |depth, name| self.value(depth, name).map(holes::escaped)))
            }
            Source::Lines(file) => Source::Lines(path(file)),
            Source::Sheet { path: file, key, columns } => {
                Source::Sheet { path: path(file), key: key.clone(), columns: columns.clone() }
            }
        };
        let read = foreach
            .axes
            .iter()
            .filter_map(|(_, axis)| if let Axis::Read(it) = axis { Some(it) } else { None });
        read.map(source).collect()
    }

    /// Whether this is the task that its file wrote, or one of its items, to which its own keys refer.
    pub fn is_written(self) -> bool {
        matches!(self.role(), None | Some(Role::Used))
    }

    /// How many of its members may be under way at once.
    pub fn max_parallel(self) -> Option<u32> {
        self.local(|settings| settings.max_parallel).filter(|_| self.is_written())
    }

    /// Whether what comes after it goes on if it fails.
    pub fn may_fail(self) -> bool {
        let is_meant = match self.role() {
            Some(Role::Sample(_) | Role::Setting { is_trial: true }) => return true,
            Some(Role::Item) => true,
            _ => self.is_written() && !matches!(self.pattern(), Some(Pattern::Foreach(_))),
        };
        is_meant && self.local(|settings| settings.allow_failure) == Some(true)
    }

    /// Whether its run can succeed although it fails.
    pub fn is_excused(self) -> bool {
        self.lineage().any(Self::may_fail)
    }

    /// Whether it, or a group that it is in, is there for when something has failed.
    pub fn is_handler(self) -> bool {
        self.lineage().any(|task| task.when() != When::Success)
    }

    /// How many times `use` leads to it.
    pub(super) fn depth(self) -> usize {
        self.lineage().filter(|task| task.role() == Some(&Role::Used)).count()
    }

    /// Its items and settings, as far as they come from its own file.
    fn values(self) -> impl Iterator<Item = &'a (String, String)> {
        let own_file = self.lineage().take_while(|task| !task.is_written());
        let with_followed = own_file.flat_map(move |task| {
            std::iter::successors(Some(task), move |task| task.follows().map(|id| self.workflow.task(id)))
        });
        with_followed.filter_map(|task| task.task.member.as_ref()).flat_map(|member| &member.values)
    }

    /// What fills a hole.
    pub(super) fn value(self, depth: usize, name: &str) -> Option<&'a str> {
        let owner = self.lineage().find(|task| task.depth() == depth)?;
        owner.values().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Its values as variables. Columns have no letter case, so each is also spelt as its shell text spells it.
    pub fn variables(self) -> Vec<(String, String)> {
        let mut variables: Vec<_> =
            self.values().map(|(name, value)| (name.replace('.', "_"), value.clone())).collect();
        if variables.is_empty() {
            return variables;
        }
        let columns: Vec<_> = self.values().filter(|(name, _)| name.contains('.')).collect();
        for word in self.shell_words().into_iter().filter(|word| word.contains(char::is_uppercase)) {
            let is_meant = |(name, _): &&&(String, String)| {
                let (axis, column) = name.split_once('.').unwrap_or_default();
                let spelt = word.strip_prefix(axis).and_then(|rest| rest.strip_prefix('_'));
                spelt.is_some_and(|spelt| spelt != column && spelt.to_lowercase() == column)
            };
            variables
                .extend(columns.iter().find(is_meant).map(|(_, value)| (word.to_owned(), value.clone())));
        }
        variables
    }

    /// All in its shell text that could be the name of a variable.
    pub fn shell_words(self) -> BTreeSet<&'a str> {
        let commands = self.command().into_iter().chain(self.steps().filter_map(Self::command));
        let texts =
            commands.filter_map(|command| if let Command::Shell(text) = command { Some(text) } else { None });
        texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
    }

    /// Whether it works on a stand-in for its directory, and so has no real outputs.
    pub fn is_sandboxed(self) -> bool {
        matches!(self.role(), Some(Role::Sample(_) | Role::Setting { is_trial: true }))
    }

    pub fn wrap(self) -> Wrap {
        let sample = if let Some(Role::Sample(sample)) = self.role() { Some(sample.clone()) } else { None };
        let stdin =
            if let Some(Role::Part(feed) | Role::Join(feed)) = self.role() { Some(feed) } else { None };
        let sandbox = || Sandbox { outputs: self.outputs().into(), checks_outputs: true, sample };
        Wrap {
            stdout: stdin.and(self.outputs().first().cloned()),
            stdin: stdin.cloned(),
            sandbox: self.is_sandboxed().then(sandbox),
            container: self.container().cloned(),
        }
    }

    /// How much it reads of inputs that have this size together.
    pub fn share_of(self, inputs: Bytes) -> Bytes {
        match self.role() {
            Some(Role::Part(Feed::Segment { size, parts, .. })) => {
                inputs - *size + Bytes(size.0 / u64::from(*parts))
            }
            Some(Role::Sample(sample)) => inputs.times(f64::from(sample.millionths) / 1e6),
            _ => inputs,
        }
    }

    /// Its inputs, and then its outputs.
    pub fn files(self) -> impl Iterator<Item = Input> {
        self.inputs().iter().cloned().chain(self.outputs().iter().map(|path| path.as_str().into()))
    }
}
