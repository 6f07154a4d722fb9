//! Draws where files came from as a tree, in which each task is described once.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use highwater_common::api::{Lineage, TracedFile, TracedRole, TracedState, TracedTask};
use highwater_common::wording::counted;
use indexmap::IndexMap;

use super::{ago, harmless, line, seconds};

/// A list of up to this many like things is shown whole.
const MOST_UNFOLDED: usize = 5;
/// Of a longer list this many are shown, besides some that have changed.
const SHOWN_OF_FOLDED: usize = 2;
const MOST_COMMAND_LINES: usize = 12;
const MOST_LINE_CHARS: usize = 400;
const MOST_IN_SUMMARY: usize = 10;
/// A deeper branch is not indented further.
const DEEPEST_INDENT: usize = 30;

enum Branch<'a> {
    /// Files that one task made, or a single file that no task made.
    Files(Vec<&'a TracedFile>),
    /// A line that stands for branches that are left out.
    Folded(String),
}

struct Tree<'a> {
    lineage: &'a Lineage,
    shows_all: bool,
    described: HashSet<usize>,
    lines: Vec<String>,
}

/// Says how a file differs from what was made or read, if that calls the result into question.
fn warning(file: &TracedFile) -> Option<&'static str> {
    Some(match (file.state, file.role) {
        (TracedState::Changed, _) if file.made_again => "made again since it was read, and is different",
        (TracedState::Changed, TracedRole::Output) => "changed since it was made",
        (TracedState::Changed, _) => "changed since it was read",
        (TracedState::Missing, _) => "missing",
        _ if file.edited => "edited after it was made, and before it was read",
        (TracedState::Unchanged, _) if file.made_again => {
            "made again since it was read, with the same content"
        }
        _ if file.made_again => "made again since it was read",
        _ => return None,
    })
}

fn is_raw_data(file: &TracedFile) -> bool {
    file.made_by.is_none() && matches!(file.role, TracedRole::Input | TracedRole::Data)
}

fn file_line(file: &TracedFile) -> String {
    let what = match file.role {
        _ if is_raw_data(file) => Some("raw data, made by no task"),
        TracedRole::Script => Some("script"),
        TracedRole::Image => Some("container image"),
        TracedRole::Environment => Some("defines the environment"),
        _ => None,
    };
    let size = file.size_bytes.map(|size| size.to_string());
    let removed = (file.state == TracedState::Removed).then_some("temporary, removed after use");
    let unchecked = (file.state == TracedState::Unchecked).then_some("not checked, as S3 could not be asked");
    let facts: Vec<&str> = [size.as_deref(), what, removed, unchecked].into_iter().flatten().collect();
    let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
    format!("{}{facts}{}", file.path, warning(file).map(|text| format!(": {text}")).unwrap_or_default())
}

/// Returns the name of the group that a file's maker belongs to.
fn group_of(file: &TracedFile) -> Option<&str> {
    file.made_by.as_deref().and_then(|task| task.split('[').next())
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    pairs.into_iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

fn software(task: &TracedTask) -> String {
    let mut parts = Vec::new();
    if let Some(environment) = &task.environment {
        parts.extend(environment.modules.iter().map(|name| format!("module {name}")));
        parts.extend(environment.conda.iter().map(|file| format!("conda {file}")));
        parts.extend(environment.venv.iter().map(|file| format!("venv {file}")));
    }
    parts.extend(task.container.iter().map(|image| format!("container {image}")));
    parts.join(", ")
}

fn cost(task: &TracedTask) -> String {
    let cpu = task.cpu_time_s.map(|time| format!("{} of cpu", seconds(time)));
    let peak = task.peak_bytes.map(|peak| format!("{peak} of memory at its peak"));
    [task.duration_s.map(seconds), cpu, peak].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl<'a> Tree<'a> {
    /// Chooses which of a list of like things to show, and returns them with the number that is left out.
    fn fold<T>(&self, all: Vec<T>, has_warning: impl Fn(&T) -> bool) -> (Vec<T>, usize) {
        let count = all.len();
        if self.shows_all || count <= MOST_UNFOLDED {
            return (all, 0);
        }
        let chosen = all.into_iter().enumerate().filter(|(at, it)| *at < SHOWN_OF_FOLDED || has_warning(it));
        let shown: Vec<T> = chosen.map(|(_, it)| it).take(MOST_UNFOLDED).collect();
        let left_out = count - shown.len();
        (shown, left_out)
    }

    /// Gives each maker one branch, and folds the members of a large group.
    fn branches(&self, files: &'a [TracedFile]) -> Vec<Branch<'a>> {
        let mut groups = IndexMap::<_, IndexMap<_, Vec<&TracedFile>>>::new();
        for file in files {
            let source = (file.made_by.as_deref().unwrap_or(&file.path), file.made_by_index);
            groups
                .entry((group_of(file), is_raw_data(file)))
                .or_default()
                .entry(source)
                .or_default()
                .push(file);
        }
        let mut branches = Vec::new();
        for ((group, is_raw_data), sources) in groups {
            let has_warning = |files: &Vec<&TracedFile>| files.iter().any(|file| warning(file).is_some());
            let (shown, left_out) = self.fold(sources.into_values().collect(), has_warning);
            branches.extend(shown.into_iter().map(Branch::Files));
            if left_out > 0 {
                branches.push(Branch::Folded(match group {
                    Some(group) => format!("the outputs of {} of {group}", counted(left_out, "more task")),
                    None if is_raw_data => format!("{} of raw data", counted(left_out, "more file")),
                    None => counted(left_out, "more file"),
                }));
            }
        }
        branches
    }

    fn add(&mut self, prefix: &str, text: &str) {
        let cut = text.char_indices().nth(MOST_LINE_CHARS).filter(|_| !self.shows_all);
        let text = cut.map_or(text.into(), |(at, _)| format!("{}…", &text[..at]));
        self.lines.push(format!("{prefix}{}", harmless(&text)).trim_end().into());
    }

    fn add_fact(&mut self, prefix: &str, label: &str, text: &str) {
        let most = if self.shows_all { usize::MAX } else { MOST_COMMAND_LINES };
        for (number, line) in text.lines().enumerate().take(most.saturating_add(1)) {
            let label = if number == 0 { label } else { "" };
            self.add(prefix, &format!("{label:<10} {}", if number == most { "…" } else { line }));
        }
    }

    fn add_task(&mut self, prefix: &str, task: &TracedTask) {
        let (name, workflow, ended) = (&task.task, &task.workflow, task.ended_at);
        let when = format!("{ended:.0} ({})", ago(ended));
        if task.adopted {
            self.add_fact(
                prefix,
                "adopted",
                &format!("as the output of {name} in {workflow}, which did not run"),
            );
        } else {
            self.add_fact(prefix, "made by", &format!("{name}, in run {} of {workflow}", task.run.short()));
        }
        self.add_fact(prefix, "command", &task.command);
        self.add_fact(prefix, "workdir", &task.workdir);
        self.add_fact(prefix, "params", &pairs(&task.params));
        self.add_fact(prefix, "variables", &pairs(&task.variables));
        self.add_fact(prefix, "software", &software(task));
        self.add_fact(
            prefix,
            "when",
            &task.node.as_ref().map_or(when.clone(), |node| format!("{when}, on {node}")),
        );
        self.add_fact(prefix, "cost", &cost(task));
    }

    /// Adds the lines of files and their maker, and returns the maker's own branches.
    fn add_files(&mut self, first_prefix: &str, prefix: &str, files: Vec<&'a TracedFile>) -> Vec<Branch<'a>> {
        let (maker, index) = (&files[0].made_by, files[0].made_by_index);
        let (shown, left_out) = self.fold(files, |file| warning(file).is_some());
        for (number, file) in shown.into_iter().enumerate() {
            self.add(if number == 0 { first_prefix } else { prefix }, &file_line(file));
        }
        if left_out > 0 {
            self.add(prefix, &format!("… and {}", counted(left_out, "more file")));
        }
        let Some(maker) = maker else { return Vec::new() };
        match index.and_then(|index| Some((self.lineage.tasks.get(index)?, self.described.insert(index)))) {
            Some((task, true)) => {
                let stem = if task.inputs.is_empty() { "   " } else { "│  " };
                self.add_task(&format!("{prefix}{stem}"), task);
                return self.branches(&task.inputs);
            }
            Some((_, false)) => {
                self.add_fact(&format!("{prefix}   "), "made by", &format!("{maker}, as above"))
            }
            None => self.add_fact(&format!("{prefix}   "), "made by", maker),
        }
        Vec::new()
    }

    /// A chain of tasks can be too long for recursion, so the branches that are still to be drawn are on a stack.
    fn add_root(&mut self, root: Branch<'a>) {
        let mut stack = vec![(root, String::new(), String::new())];
        while let Some((branch, first_prefix, prefix)) = stack.pop() {
            let branches = match branch {
                Branch::Files(files) => self.add_files(&first_prefix, &prefix, files),
                Branch::Folded(text) => {
                    self.add(&first_prefix, &format!("… and {text}. --all shows them"));
                    continue;
                }
            };
            let prefix: String = prefix.chars().take(3 * DEEPEST_INDENT).collect();
            for (from_last, branch) in branches.into_iter().rev().enumerate() {
                let (first, rest) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                stack.push((branch, format!("{prefix}{first}"), format!("{prefix}{rest}")));
            }
        }
    }

    fn add_list(&mut self, heading: &str, items: &BTreeSet<String>) {
        let most = if self.shows_all { usize::MAX } else { MOST_IN_SUMMARY };
        if !items.is_empty() {
            self.add("", heading);
        }
        for item in items.iter().take(most) {
            self.add("  ", item);
        }
        if items.len() > most {
            self.add("  ", &format!("… and {} more", items.len() - most));
        }
    }

    /// Covers every task, so that nothing which a folded branch holds goes unmentioned.
    fn add_summary(&mut self) {
        let Lineage { files, tasks } = self.lineage;
        let inputs = || tasks.iter().flat_map(|task| &task.inputs);
        let raw: BTreeSet<String> =
            inputs().filter(|file| is_raw_data(file)).map(|file| file.path.clone()).collect();
        let total = |figure: fn(&TracedTask) -> Option<f64>| seconds(tasks.iter().filter_map(figure).sum());
        let (time, cpu) = (total(|task| task.duration_s), total(|task| task.cpu_time_s));
        let adopted = match tasks.iter().filter(|task| task.adopted).count() {
            0 => String::new(),
            count => format!(" ({count} adopted)"),
        };
        self.add("", "");
        self.add("", &format!("In all: {}{adopted}, {time}, {cpu} of cpu.", counted(tasks.len(), "task")));
        if self.described.len() < tasks.len() {
            self.add_list("Raw data:", &raw);
        }
        let warnings = files
            .iter()
            .chain(inputs())
            .filter_map(|file| Some(format!("{}: {}", file.path, warning(file)?)));
        self.add_list("No longer as it was:", &warnings.collect());
    }
}

/// `here` is the current folder.
pub fn print(lineage: &Lineage, shows_all: bool, here: &Path) {
    let mut tree = Tree { lineage, shows_all, described: HashSet::new(), lines: Vec::new() };
    for (number, root) in tree.branches(&lineage.files).into_iter().enumerate() {
        if number > 0 {
            tree.add("", "");
        }
        tree.add_root(root);
    }
    if lineage.tasks.len() > 1 {
        tree.add_summary();
    }
    let directories: BTreeSet<&str> = lineage.tasks.iter().map(|task| task.directory.as_str()).collect();
    if directories.iter().any(|directory| Path::new(directory) != here) {
        tree.add("", "");
        tree.add("", &format!("Paths start from {}.", Vec::from_iter(directories).join(" or ")));
    }
    line(tree.lines.join("\n"));
}
