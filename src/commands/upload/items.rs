//! Expands a workflow's groups as far as the files on this machine allow. Where a task has yet to make the items, a
//! stand-in takes their place, and a path with a stand-in is later matched as a glob.

use std::path::Path;

use highwater_common::workflow::{
    self, Input, Listing, PathPattern, Source, TaskView, UNKNOWN_ITEM, Workflow, escape_glob, fill_all,
    remote,
};

use crate::failure::Failure;

/// Stands in for a sheet's other cells. It is a number, since a cell may be used as `cpus` or as a feature.
const UNKNOWN_CELL: &str = "0000000000000000000001";

pub fn expand(mut workflow: Workflow, root: &Path) -> Result<Workflow, Failure> {
    let mut fault = None;
    let expanded = workflow.expand_all(|group, sources| {
        let listings: Result<_, _> = sources.iter().map(|source| list(group, source, root)).collect();
        listings.map_err(|cause| _ = fault.get_or_insert(format!("{}: {cause}", group.name()))).ok()
    });
    fault.map_or(expanded, Err).map_err(Failure::BadInput)?;
    Ok(workflow)
}

pub fn as_input(source: &Source) -> Input {
    match source {
        Source::Glob(glob) => Input::Glob { glob: glob.clone() },
        Source::Lines(path) | Source::Sheet { path, .. } => Input::Path(path.clone()),
    }
}

pub fn pattern_of(workdir: &str, input: &Input) -> PathPattern {
    match input {
        Input::Path(path) => PathPattern::of_path(workdir, path),
        Input::Glob { glob } => PathPattern::of_glob(workdir, glob),
    }
}

fn list(group: TaskView, source: &Source, root: &Path) -> Result<Listing, String> {
    let input = as_input(source);
    let outputs: Vec<PathPattern> =
        group.whole_parents().flat_map(|parent| parent.possible_outputs("")).collect();
    let is_made =
        |input: &Input| outputs.iter().any(|output| output.overlaps(&pattern_of(group.workdir(), input)));
    let is_unknown = |text: &str| with_wildcards(text) != text;
    if remote::is_remote(input.text()) || is_unknown(input.text()) || is_unknown(group.workdir()) {
        return Ok(stand_in(source));
    }
    let is_on_nodes = workflow::resolve(group.workdir(), input.text()).is_absolute();
    let read = highwater_agent::list(&root.join(group.workdir()), source);
    match (source, read) {
        (Source::Glob(_), Ok(mut listing)) if is_made(&input) || is_on_nodes => {
            listing.rows.retain(|row| !is_made(&row[0].as_str().into()));
            listing.rows.extend(stand_in(source).rows);
            Ok(listing)
        }
        _ if is_made(&input) => Ok(stand_in(source)),
        // A parent may also make a file without declaring it.
        (_, Err(_)) if is_on_nodes || group.whole_parents().next().is_some() => Ok(stand_in(source)),
        (_, Ok(listing)) if listing.rows.is_empty() && group.whole_parents().next().is_some() => {
            Ok(stand_in(source))
        }
        (_, read) => read,
    }
}

fn stand_in(source: &Source) -> Listing {
    let (columns, first) = match source {
        Source::Lines(_) => (Vec::new(), UNKNOWN_ITEM.into()),
        Source::Glob(glob) => {
            let start = glob.split(['*', '?', '[']).next().unwrap_or_default();
            let end = glob[start.len()..].rsplit(['*', '?', ']']).next().unwrap_or_default();
            (Vec::new(), format!("{start}{UNKNOWN_ITEM}{end}"))
        }
        Source::Sheet { key, more_keys, columns, .. } => {
            let names = [key.clone().unwrap_or_default()].into_iter().chain(more_keys.clone());
            (names.chain(columns.clone()).collect(), UNKNOWN_ITEM.into())
        }
    };
    let cells = std::iter::repeat_n(UNKNOWN_CELL.to_owned(), columns.len().saturating_sub(1));
    Listing { rows: vec![[first].into_iter().chain(cells).collect()], columns, notices: Vec::new() }
}

/// Puts a `*` in the place of each stand-in, and of each placeholder that has no value yet.
pub fn with_wildcards(text: &str) -> String {
    let marked = fill_all(text, UNKNOWN_ITEM).replace(UNKNOWN_CELL, UNKNOWN_ITEM);
    let mut wild = String::new();
    for (index, piece) in marked.split(UNKNOWN_ITEM).enumerate() {
        // Two stars would match any number of folders.
        if index > 0 && !wild.ends_with('*') {
            wild.push('*');
        }
        wild.push_str(piece);
    }
    wild
}

/// Spells a task's path from the project's folder. It becomes a glob if a part of it is not known yet.
pub fn from_root(workdir: &str, input: &Input) -> Input {
    let resolved =
        |workdir: &str, path: &str| workflow::resolve(workdir, path).to_string_lossy().into_owned();
    let glob = match input {
        Input::Glob { glob } => resolved(&escape_glob(workdir), glob),
        Input::Path(path) => match resolved(workdir, path) {
            path if with_wildcards(&path) == path => return Input::Path(path),
            path => escape_glob(&path),
        },
    };
    Input::Glob { glob: with_wildcards(&glob) + if input.text().ends_with('/') { "/" } else { "" } }
}

/// Lists the tasks that may run, and the groups whose members may.
pub fn active_tasks(workflow: &Workflow) -> impl Iterator<Item = TaskView<'_>> {
    let tasks = workflow.task_ids().map(|id| workflow.task(id));
    // An `if` that is false for a stand-in may be true for the real items.
    let has_stand_in = |task: TaskView| task.name().contains(UNKNOWN_ITEM);
    tasks.filter(move |task| {
        !task.is_switched_off()
            || has_stand_in(*task)
            || task.members().is_some_and(|mut members| members.any(|id| has_stand_in(workflow.task(id))))
    })
}
