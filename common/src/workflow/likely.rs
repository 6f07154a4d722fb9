//! Dependencies by paths that are not known exactly: globs, paths with items in them, and those under `use`.
//!
//! A task waits for another if one of its paths could be that one's output, unless this would make a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::files::RunDirectory;
use super::holes::{self, has_holes};
use super::listing::Source;
use super::model::{Input, Settings, Workflow};
use super::patterns::{Axis, Pattern, Patterns};
use super::view::TaskView;
use crate::ids::TaskId;

/// Comparisons of two paths, and steps through the graph.
const MOST_STEPS: usize = 50_000_000;
/// Stands for any text within a name. In a real name it would at worst cause a needless wait.
const ANY: char = '\u{1}';

fn under(workdir: Option<&str>, path: &str) -> String {
    Path::new(workdir.unwrap_or_default()).join(path).to_string_lossy().into()
}

/// A task's outputs with its `workdir` before them, and those of the tasks that it uses.
pub(super) fn outputs_within(settings: &Settings, patterns: Option<&Patterns>) -> Vec<String> {
    let used = patterns.and_then(|it| it.used.as_deref()).unwrap_or_default();
    let inner = used.iter().flat_map(|task| outputs_within(&task.settings, task.patterns.as_deref()));
    let all = settings.outputs.iter().flatten().cloned().chain(inner);
    all.map(|path| under(settings.workdir.as_deref(), &path)).collect()
}

/// The same for what it reads, with its globs loosened.
pub(super) fn inputs_within(settings: &Settings, patterns: Option<&Patterns>) -> Vec<String> {
    let used = patterns.and_then(|it| it.used.as_deref()).unwrap_or_default();
    let inner = used.iter().flat_map(|task| inputs_within(&task.settings, task.patterns.as_deref()));
    let sources = patterns.iter().flat_map(|it| &it.foreach).flat_map(|it| &it.axes).filter_map(
        |(_, axis)| match axis {
            Axis::Read(Source::Glob(glob)) => Some(loosened(glob)),
            Axis::Read(Source::Lines(path) | Source::Sheet { path, .. }) => Some(path.clone()),
            _ => None,
        },
    );
    let own = settings.inputs.iter().flatten().map(|input| match input {
        Input::Path(path) => path.clone(),
        Input::Glob { glob } => loosened(glob),
    });
    own.chain(sources).chain(inner).map(|path| under(settings.workdir.as_deref(), &path)).collect()
}

/// With [`ANY`] for each wildcard.
fn loosened(glob: &str) -> String {
    let mut is_in_class = false;
    let loosen = |c: char| {
        let is_wild = is_in_class || "*?[".contains(c);
        is_in_class = c == '[' || (is_in_class && c != ']');
        if is_wild { ANY } else { c }
    };
    glob.chars().map(loosen).collect()
}

/// A path in which items and wildcards stand for any text.
#[derive(Debug)]
pub(super) struct Shape {
    pub task: TaskId,
    /// As [`RunDirectory::key`] gives it.
    pub key: String,
    is_folder: bool,
    has_items: bool,
    /// It was linked already, by its spelling.
    is_exact: bool,
}

impl Shape {
    fn of(task: TaskView, path: &str, directory: &RunDirectory, is_own: bool) -> Option<Self> {
        let leaders = std::iter::successors(Some(task), |task| Some(task.workflow.task(task.leader()?)));
        let glob_of = |name: &str| {
            let mut axes = leaders.clone().flat_map(|task| match task.pattern() {
                Some(Pattern::Foreach(foreach)) => &foreach.axes[..],
                _ => &[],
            });
            axes.find_map(|(own, axis)| match axis {
                Axis::Read(Source::Glob(glob)) if own == name && !has_holes(glob) => Some(loosened(glob)),
                _ => None,
            })
        };
        let known = holes::fill(path, |_, name| glob_of(name));
        let is_blind = Self::is_all_item(&known);
        let loose = holes::fill(&known, |_, _| Some(ANY.to_string()));
        let is_exact = is_own && !loose.contains(ANY);
        let (is_folder, has_items) = (path.ends_with('/'), has_holes(path));
        (!(is_blind && has_items)).then(|| Self {
            task: task.id(),
            key: directory.key("", &loose),
            is_folder,
            has_items,
            is_exact,
        })
    }

    /// Such a path could be anything.
    pub fn is_all_item(path: &str) -> bool {
        holes::fill(path, |_, _| Some("")).chars().all(|c| c == '/')
    }

    /// Whether it is a folder, or has items or wildcards.
    pub fn is_many(&self) -> bool {
        self.is_folder || self.key.contains(ANY)
    }

    /// All before its first item or wildcard.
    pub fn start(&self) -> &str {
        self.key.split(ANY).next().unwrap_or_default()
    }

    /// Whether the two could be the same file, or one a folder that holds the other.
    pub fn meets(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.key.split_terminator('/').collect::<Vec<_>>());
        let is_any_depth = |name: &&str| name.len() == 2 && name.chars().all(|c| c == ANY);
        let before =
            own.iter().zip(&others).take_while(|(one, other)| !is_any_depth(one) && !is_any_depth(other));
        if !before.clone().all(|(one, other)| names_meet(one, other)) {
            return false;
        }
        let (shorter, last) =
            if own.len() < others.len() { (self, own.last()) } else { (other, others.last()) };
        if before.count() < own.len().min(others.len()) {
            return self.is_folder
                || other.is_folder
                || own.last().zip(others.last()).is_some_and(|(a, b)| names_meet(a, b));
        }
        own.len() == others.len() || shorter.is_folder || last.is_none_or(|name| !name.contains(ANY))
    }
}

fn names_meet(one: &str, other: &str) -> bool {
    let ends = |name| Some((str::split_once(name, ANY)?.0, str::rsplit_once(name, ANY)?.1));
    let matches = |pattern: &str, (start, end): (&str, &str), name: &str| {
        let mut middle = pattern[start.len()..pattern.len() - end.len()].split(ANY);
        let rest = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        rest.and_then(|rest| middle.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
    };
    match (ends(one), ends(other)) {
        (None, None) => one == other,
        (Some(ends), None) => matches(one, ends, other),
        (None, Some(ends)) => matches(other, ends, one),
        (Some((a, y)), Some((b, z))) => {
            (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
        }
    }
}

type Within = fn(&Settings, Option<&Patterns>) -> Vec<String>;

pub(super) fn shapes<'a>(
    workflow: &'a Workflow,
    directory: &'a RunDirectory,
    within: Within,
) -> impl Iterator<Item = Shape> + 'a {
    workflow.task_ids().map(|id| workflow.task(id)).flat_map(move |task| {
        let (inputs, outputs) = (Some(task.inputs().into()), Some(task.outputs().into()));
        let own = Settings { workdir: Some(task.workdir().into()), inputs, outputs, ..Settings::default() };
        let (count, all) = (within(&own, None).len(), within(&own, task.task.patterns.as_deref()));
        all.into_iter()
            .enumerate()
            .filter_map(move |(index, path)| Shape::of(task, &path, directory, index < count))
    })
}

/// Adds to `parents`, which has no cycle. Gives the tasks that now wait for all of the group that they follow, or
/// else the task at which it took too long.
pub(super) fn link(
    workflow: &Workflow,
    directory: &RunDirectory,
    parents: &mut [Vec<TaskId>],
) -> Result<Vec<TaskId>, TaskId> {
    let is_loose = |task: TaskView| {
        let is_inexact = |input: Input| !matches!(&input, Input::Path(path) if !has_holes(path));
        task.task.patterns.is_some() || has_holes(task.workdir()) || task.files().any(is_inexact)
    };
    if !workflow.task_ids().any(|id| is_loose(workflow.task(id))) {
        return Ok(Vec::new());
    }
    let mut writers: BTreeMap<String, Vec<Shape>> = BTreeMap::new();
    shapes(workflow, directory, outputs_within)
        .for_each(|it| writers.entry(it.start().into()).or_default().push(it));
    let lengths: BTreeSet<usize> = writers.keys().map(String::len).collect();
    let (mut edges, mut steps, mut wait_for_all) = (BTreeSet::new(), 0, Vec::new());
    for reader in shapes(workflow, directory, inputs_within) {
        let (start, task) = (reader.start(), workflow.task(reader.task));
        let shorter = lengths.range(..start.len()).filter_map(|length| writers.get(start.get(..*length)?));
        let longer = writers.range(start.to_owned()..).take_while(|(key, _)| key.starts_with(start));
        for writer in shorter.chain(longer.map(|(_, shapes)| shapes)).flatten() {
            steps += 1;
            let mut leaders = std::iter::successors(task.leader(), |id| workflow.task(*id).leader());
            let is_followed = reader.has_items && leaders.any(|leader| leader == writer.task);
            if !(reader.is_exact && writer.is_exact || writer.task == reader.task || is_followed)
                && reader.meets(writer)
            {
                // Where two edges would make a cycle, the one that agrees with the file's order is kept.
                edges.insert((writer.task > reader.task, reader.task, writer.task));
            }
        }
        if steps > MOST_STEPS {
            return Err(reader.task);
        }
    }
    // With every edge pointing back, none can close a cycle.
    let mut is_in_order = parents.iter().zip(0..).all(|(own, id)| own.last().is_none_or(|last| last.0 < id));
    for (is_against_order, reader, writer) in edges {
        is_in_order &= !is_against_order;
        let (mut due, mut seen) = (if is_in_order { Vec::new() } else { vec![writer] }, BTreeSet::new());
        while let Some(task) = due.pop() {
            steps += 1 + parents[task.index()].len();
            due.extend(parents[task.index()].iter().filter(|parent| seen.insert(**parent)));
        }
        if steps > MOST_STEPS {
            return Err(reader);
        }
        match parents[reader.index()].binary_search(&writer) {
            Err(position) if !seen.contains(&reader) => parents[reader.index()].insert(position, writer),
            Ok(_) if workflow.task(reader).leader() == Some(writer) => wait_for_all.push(reader),
            _ => {}
        }
    }
    Ok(wait_for_all)
}
