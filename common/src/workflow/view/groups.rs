//! A task's relation to groups: the pattern that expands it, its members, the group that it follows, and its items.

use std::collections::BTreeSet;

use super::task_view::TaskView;
use crate::ids::TaskId;
use crate::units::Bytes;
use crate::workflow::listing::Source;
use crate::workflow::model::{
    Axis, Command, Each, Feed, Input, Pattern, Patterns, Role, Sampling, Sandbox, SplitHeader, When, Wrap,
};
use crate::workflow::placeholders;

impl<'a> TaskView<'a> {
    /// Returns the member of another group that this member follows through `each`.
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

    /// Returns the pattern that expands this task, or `None` if the task is not a group.
    pub fn pattern(self) -> Option<Pattern<'a>> {
        let Patterns { foreach, tune, split, used, .. } = self.patterns()?;
        match (foreach, split) {
            // An item shares the patterns of its group, whose `foreach` is already expanded.
            (Some(foreach), _) if self.role() != Some(&Role::Item) => Some(Pattern::Foreach(foreach)),
            _ if !tune.is_empty() => Some(Pattern::Tune(tune)),
            (_, Some(split)) => Some(Pattern::Split(split)),
            (_, None) => used.as_deref().map(Pattern::Use),
        }
    }

    pub fn tune(self) -> &'a [(String, Vec<String>)] {
        self.patterns().map_or(&[], |patterns| &patterns.tune)
    }

    pub fn sampling(self) -> Option<&'a Sampling> {
        self.patterns()?.sample.as_ref().filter(|_| self.pattern().is_none())
    }

    /// Returns the members of a group, or the sample runs of a task, once it has been expanded.
    pub fn members(
        self,
    ) -> Option<impl ExactSizeIterator<Item = TaskId> + DoubleEndedIterator + Clone + use<>> {
        self.task.members.clone().map(|ids| ids.map(TaskId))
    }

    /// Returns true for a group that has been expanded, and only waits for its members to end.
    pub fn is_expanded(self) -> bool {
        self.task.members.is_some() && self.pattern().is_some()
    }

    /// Returns true for a group that has not been expanded yet.
    pub fn is_unexpanded(self) -> bool {
        self.task.members.is_none() && self.pattern().is_some()
    }

    /// Returns the group that this group follows item by item, through `each`.
    pub fn leader(self) -> Option<TaskId> {
        let Pattern::Foreach(foreach) = self.pattern()? else { return None };
        self.id().0.checked_add_signed(foreach.each?.offset).map(TaskId)
    }

    /// Returns the groups that must be expanded before this group can be: the one that it follows through `each`, and
    /// those that it reads from item by item.
    pub fn leaders(self) -> Vec<TaskId> {
        let mut leaders: Vec<TaskId> = self.links().map(|(leader, _)| leader).collect();
        leaders.sort_unstable();
        leaders.dedup();
        leaders
    }

    fn links(self) -> impl Iterator<Item = (TaskId, &'a Each)> {
        let foreach = if let Some(Pattern::Foreach(foreach)) = self.pattern() { Some(foreach) } else { None };
        let links = foreach.into_iter().flat_map(|foreach| foreach.each.iter().chain(&foreach.gathers));
        links.map(move |link| (TaskId(self.id().0.wrapping_add_signed(link.offset)), link))
    }

    /// Returns the number of items of a `foreach`, unless it depends on files that are yet to be read.
    pub(crate) fn known_item_count(self) -> Option<usize> {
        let Pattern::Foreach(foreach) = self.pattern()? else { return None };
        let mut count = match self.leader() {
            Some(leader) => self.workflow.task(leader).known_item_count()?,
            None => 1,
        };
        for (_, axis) in &foreach.axes {
            count = count.saturating_mul(match axis {
                Axis::Given(listing) => listing.rows.len(),
                Axis::Range { count, .. } => *count as usize,
                Axis::Read(_) => return None,
            });
        }
        Some(count)
    }

    /// Returns the parents that must end first. That leaves out a followed group whose items are already known.
    pub fn awaited(self) -> impl Iterator<Item = TaskId> {
        let is_known =
            move |parent: TaskId| self.only_follows(parent) && self.workflow.task(parent).is_expanded();
        let is_group = self.pattern().is_some();
        self.parents().iter().copied().filter(move |parent| !(is_group && is_known(*parent)))
    }

    /// Returns true if the task, or one of its future members, uses the run's scratch folder.
    pub fn may_use_scratch(self) -> bool {
        let used = self.patterns().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default();
        let mut inner = used.iter().flat_map(|task| task.all_settings());
        self.scratch().is_some() || inner.any(|settings| settings.scratch > Some(Bytes::ZERO))
    }

    /// Returns true if the task follows this parent item by item, and does not wait for the whole of it.
    pub fn only_follows(self, parent: TaskId) -> bool {
        self.links().any(|(leader, link)| leader == parent && !link.waits_for_all)
    }

    /// Returns the files and globs that must be read before the group can be expanded.
    pub fn sources(self) -> Vec<Source> {
        let Some(Pattern::Foreach(foreach)) = self.pattern() else { return Vec::new() };
        let path = |text: &str| placeholders::fill(text, |depth, name| self.value(depth, name));
        let source = |source: &Source| match source {
            Source::Glob(glob) => Source::Glob(placeholders::fill(glob, |depth, name| {
                self.value(depth, name).map(placeholders::escape_glob)
            })),
            Source::Lines(file) => Source::Lines(path(file)),
            Source::Sheet { path: file, key, columns, more_keys, is_grouped } => Source::Sheet {
                path: path(file),
                key: key.clone(),
                columns: columns.clone(),
                more_keys: more_keys.clone(),
                is_grouped: *is_grouped,
            },
        };
        let read = foreach
            .axes
            .iter()
            .filter_map(|(_, axis)| if let Axis::Read(it) = axis { Some(it) } else { None });
        read.map(source).collect()
    }

    /// Returns true for a task that is written in a workflow file, as opposed to an item, a part, a trial or a sample.
    pub fn is_written(self) -> bool {
        matches!(self.role(), None | Some(Role::Used))
    }

    /// Returns how many of the group's members may be under way at once.
    pub fn max_parallel(self) -> Option<u32> {
        self.local(|settings| settings.max_parallel).filter(|_| self.is_written())
    }

    /// Returns true if the task's children run even when it fails.
    pub fn may_fail(self) -> bool {
        // On a `foreach`, `allow_failure` is about the items and not the group.
        let key_applies = match self.role() {
            Some(Role::Sample(_) | Role::Setting { is_trial: true }) => return true,
            Some(Role::Item) => true,
            _ => self.is_written() && !matches!(self.pattern(), Some(Pattern::Foreach(_))),
        };
        key_applies && self.local(|settings| settings.allow_failure) == Some(true)
    }

    /// Returns true if the run can succeed although this task fails.
    pub fn failure_is_allowed(self) -> bool {
        self.lineage().any(Self::may_fail)
    }

    /// Returns true if the task, or a group that contains it, has `when: failure` or `when: always`.
    pub fn is_handler(self) -> bool {
        self.lineage().any(|task| task.when() != When::Success)
    }

    /// Returns how deeply the task's file is nested under `use`.
    pub(crate) fn depth(self) -> usize {
        self.lineage().filter(|task| task.role() == Some(&Role::Used)).count()
    }

    /// Returns every word of the task's shell text that could be the name of a variable.
    pub fn shell_words(self) -> BTreeSet<&'a str> {
        let commands = self.command().into_iter().chain(self.steps().filter_map(Self::command));
        let texts =
            commands.filter_map(|command| if let Command::Shell(text) = command { Some(text) } else { None });
        texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
    }

    /// Returns true if the task works in a stand-in for its directory, and so has no real outputs.
    pub fn is_sandboxed(self) -> bool {
        matches!(self.role(), Some(Role::Sample(_) | Role::Setting { is_trial: true }))
    }

    /// Returns what the node must set up around the task's command.
    pub fn wrap(self) -> Wrap {
        let sample = if let Some(Role::Sample(sample)) = self.role() { Some(sample.clone()) } else { None };
        let stdin =
            if let Some(Role::Part(feed) | Role::Join(feed)) = self.role() { Some(feed) } else { None };
        let sandbox = || Sandbox { outputs: self.outputs().into(), checks_outputs: true, sample };
        Wrap {
            stdout: stdin.and(self.outputs().first().cloned()),
            stdin: stdin.cloned(),
            header: stdin.and_then(|feed| self.split_header(feed)).map(Box::new),
            sandbox: self.is_sandboxed().then(sandbox),
            container: self.container().cloned(),
            spark: self.spark().map(|spark| spark.watch()),
        }
    }

    /// Returns the header that a part of a `split` repeats, or that its join keeps only once.
    fn split_header(self, feed: &Feed) -> Option<SplitHeader> {
        let group = self.group()?;
        let Pattern::Split(split) = group.pattern()? else { return None };
        match (feed, &split.output_header) {
            (Feed::Parts { .. }, Some(header)) => Some(SplitHeader::OfOutputs(header.clone())),
            _ => Some(SplitHeader::OfInput {
                header: split.header.clone()?,
                path: group.inputs().last()?.text().into(),
            }),
        }
    }

    /// Returns how much the task reads, given the total size of its inputs. A part or a sample reads only some of them.
    pub fn share_of(self, inputs: Bytes) -> Bytes {
        match self.role() {
            Some(Role::Part(Feed::Segment { size, parts, .. })) => {
                inputs - *size + Bytes(size.0 / u64::from(*parts))
            }
            Some(Role::Sample(sample)) => inputs.times(f64::from(sample.millionths) / 1e6),
            _ => inputs,
        }
    }

    /// Returns the task's inputs, and then its outputs.
    pub fn files(self) -> impl Iterator<Item = Input> {
        self.inputs().iter().cloned().chain(self.outputs().iter().map(|path| path.as_str().into()))
    }
}
