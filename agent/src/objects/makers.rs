//! Keeps track of the objects that a workflow has uploaded, so that a later run can tell its leftovers in S3.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use highwater_common::content::Digest;
use highwater_common::ids::RunId;
use highwater_common::link::{Notice, ObjectOrder, Topic};
use highwater_common::s3::{Found, Object, is_within};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::url_or_path;
use serde::{Deserialize, Serialize};

use crate::outputs::{Records, belongs_to};

/// How many of the runs that have made an object are remembered.
const MOST_RUNS: usize = 16;

/// There is one file of this for each object, and one for each output that is a folder.
#[derive(Serialize, Deserialize)]
struct Made {
    /// The [`Object::identity`] of what was uploaded last.
    identity: Digest,
    task: String,
    /// The declared output that the object is, or lies in.
    output: String,
    runs: Vec<RunId>,
}

/// Its methods need the rights of the task's user.
pub struct ObjectMakers<'a> {
    /// They must have been read for the run.
    records: &'a Records,
    run: RunId,
    folder: PathBuf,
}

/// Removes some objects, with the matches that only they stood for. Returns their paths.
fn take_out(found: &mut Found, is_unwanted: impl FnMut(&mut Object) -> bool) -> Vec<String> {
    let taken: Vec<String> = found.objects.extract_if(.., is_unwanted).map(|it| it.path).collect();
    if !taken.is_empty() {
        let ancestors = found.objects.iter().flat_map(|object| Path::new(&object.path).ancestors());
        let remaining: HashSet<&Path> = ancestors.collect();
        found.matches.retain(|path| remaining.contains(Path::new(path)));
    }
    taken
}

impl<'a> ObjectMakers<'a> {
    pub fn new(records: &'a Records, run: RunId) -> Self {
        Self { records, run, folder: records.folder_for("objects") }
    }

    fn file(&self, path: &str) -> PathBuf {
        self.folder.join(format!("{}.json", Digest::of(path.as_bytes())))
    }

    fn read(&self, path: &str) -> Option<Made> {
        serde_json::from_slice(&fs::read(self.file(path)).ok()?).ok()
    }

    /// An object of which nothing can be noted is never taken for a leftover.
    pub fn note(&self, task: &str, output: &str, objects: &[Object]) {
        // A run notes the outputs that it reuses only where the folder of records exists.
        _ = self
            .records
            .make_folders(&self.records.folder)
            .and_then(|()| self.records.make_folders(&self.folder));
        let of_objects = objects.iter().map(|object| (object.path.as_str(), object.identity()));
        let is_folder = objects.iter().all(|object| object.path != output);
        for (path, identity) in of_objects.chain(is_folder.then(|| (output, Digest::of(&[])))) {
            let mut runs = self.read(path).map(|made| made.runs).unwrap_or_default();
            runs.retain(|run| *run != self.run);
            runs.push(self.run);
            runs.drain(..runs.len().saturating_sub(MOST_RUNS));
            let made = Made { identity, task: task.into(), output: output.into(), runs };
            let written = self.records.open(&self.file(path)).and_then(|mut file| {
                file.set_len(0)?;
                file.write_all(&serde_json::to_vec(&made)?)
            });
            if written.is_err() {
                _ = fs::remove_file(self.file(path));
            }
        }
    }

    /// Returns `None` unless the workflow has uploaded this very version of the object.
    fn made(&self, object: &Object) -> Option<Made> {
        self.read(&object.path).filter(|made| made.identity == object.identity())
    }

    /// Returns true for an object in a folder that has been made again without it.
    fn is_outdated(&self, object: &Object) -> bool {
        let made = self.made(object).filter(|made| made.output != object.path);
        made.is_some_and(|made| {
            self.read(&made.output).is_some_and(|folder| folder.runs.last() != made.runs.last())
        })
    }

    fn is_of_this_run(&self, made: &Made) -> bool {
        made.runs.contains(&self.run) || self.records.is_claimed(Path::new(made.output.trim_end_matches('/')))
    }

    /// Takes the leftovers out of what was found for an input, and returns their paths.
    pub fn take_leftovers(&self, order: &ObjectOrder, input: &Input, found: &mut Found) -> Vec<String> {
        if order.takes_leftovers || !self.folder.exists() {
            return Vec::new();
        }
        // As with files, a task may name the result of a task that has been removed from the workflow.
        let may_be_named = |made: &Made| {
            let is_named = matches!(input, Input::Path(path) if is_within(path, &made.output));
            is_named && !belongs_to(&made.task, &order.doubtful_tasks)
        };
        let is_leftover = |object: &mut Object| {
            let is_own = order.in_place.iter().any(|output| is_within(&object.path, output));
            let is_unwanted =
                |made: Made| self.is_outdated(object) || !(self.is_of_this_run(&made) || may_be_named(&made));
            !is_own && self.made(object).is_some_and(is_unwanted)
        };
        take_out(found, is_leftover)
    }

    /// Takes out the objects that are leftovers in any run.
    pub fn drop_outdated(&self, found: &mut Found) {
        take_out(found, |object| self.is_outdated(object));
    }

    pub fn notice(leftovers: &[String]) -> Option<Notice> {
        let first = url_or_path(leftovers.first()?);
        let others =
            if leftovers.len() > 1 { format!(" and {} more", leftovers.len() - 1) } else { String::new() };
        let text = format!(
            "it was not given {first}{others}, which only an earlier run had made. `leftovers: true` takes such files."
        );
        Some(Notice { topic: Topic::Leftovers, text })
    }
}
