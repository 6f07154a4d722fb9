//! Finds leftovers: files that a workflow made in an earlier run, and that the present run has neither made nor
//! reused. Their item was dropped or has failed, so a fresh run would not have them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use highwater_common::ids::RunId;
use highwater_common::link::{Filing, Notice, Topic};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::{is_object, without_workdir};

use super::contents::Entry;
use super::dropped::{belongs_to, outputs_of_dropped_items};
use super::early_reads::Resolver;
use super::hiding::{EmptiedFolders, Leftover};
use super::output::read_recovered;
use super::record::{Record, Records};
use crate::files::{entry_of, is_absent, is_own_folder};
use crate::listing::glob;

/// A declared output, and its files by their names inside it.
struct KnownOutput {
    path: PathBuf,
    record: Record,
    entries: HashMap<PathBuf, Entry>,
}

/// Looks for leftovers among what one task reads.
pub struct LeftoverSearch<'a> {
    records: &'a Records,
    run: RunId,
    filing: &'a Filing,
    /// For each folder that has been looked at, the declared output that it is or lies in.
    folders: HashMap<PathBuf, Option<Rc<KnownOutput>>>,
    emptied: EmptiedFolders,
    /// The outputs of items that are gone from the groups that the task follows.
    dropped: Arc<HashSet<PathBuf>>,
    /// The inputs that are not globs, and are known neither as this run's outputs nor as leftovers.
    older_inputs: Vec<PathBuf>,
    /// The leftovers that are to be moved out of sight.
    pub found: Vec<Leftover>,
    /// The leftovers that their task updates in place. That task may be about to run, so they are only left out of
    /// this task's paths.
    pub withheld: Vec<PathBuf>,
    /// The task that made the first leftover.
    producer: Option<String>,
    /// Set if another run has replaced an input that this run made. It holds the message.
    pub conflict: Option<String>,
}

/// Returns true if an attempt of this run has made the output, and the output has not changed since.
pub fn has_made(records: &Records, run: RunId, output: &Path) -> bool {
    records.read(output).is_some_and(|Record { runs, entries, pending, .. }| {
        let is_whole = !entries.is_empty() && entries.iter().all(|entry| entry.is_unchanged_in(output));
        pending.is_none() && runs.first() == Some(&run) && is_whole
    })
}

impl<'a> LeftoverSearch<'a> {
    pub fn new(records: &'a Records, run: RunId, filing: &'a Filing) -> Self {
        Self {
            records,
            run,
            filing,
            folders: HashMap::new(),
            emptied: EmptiedFolders::default(),
            dropped: Arc::default(),
            older_inputs: Vec::new(),
            found: Vec::new(),
            withheld: Vec::new(),
            producer: None,
            conflict: None,
        }
    }

    /// Looks through a task's inputs, and through the outputs of the groups that it waits for.
    pub fn search(&mut self, workdir: &Path, inputs: &[Input]) {
        if !self.filing.gathered.is_empty() {
            self.dropped = outputs_of_dropped_items(self.records, self.run, &self.filing.gathered);
        }
        let mut named = Vec::new();
        // Leftovers in S3 are never fetched, so their copies need no hiding.
        for input in inputs.iter().filter(|input| !is_object(input.text())) {
            match input {
                Input::Glob { glob } => self.search_glob(workdir, glob),
                Input::Path(name) => named.extend(self.search_named(entry_of(workdir, name))),
            }
        }
        for path in
            self.dropped.clone().iter().filter(|path| !is_object(without_workdir(&path.to_string_lossy())))
        {
            self.visit(path.clone(), None, path.parent().unwrap_or(path));
        }
        named.sort_unstable();
        // What lies inside a folder sorts right after it.
        let holds_named = |path: &Path| {
            named.get(named.partition_point(|it| **it < *path)).is_some_and(|it| it.starts_with(path))
        };
        self.found.retain(|leftover| !holds_named(&leftover.path));
        self.withheld.retain(|path| !holds_named(path));
        self.found.sort_by(|one, other| one.path.cmp(&other.path));
        self.found.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
    }

    /// Notes which old outputs the task reads. Call it after [`Self::search`], for a task that is going to use its
    /// inputs.
    pub fn note_reads(&mut self) -> Result<(), String> {
        let hidden: HashSet<&Path> = self.found.iter().map(|leftover| &*leftover.path).collect();
        self.older_inputs.retain(|path| !hidden.contains(&**path));
        if self.older_inputs.is_empty() {
            return Ok(());
        }
        Resolver::new(self.records).note_reads(self.run, &self.filing.task, &self.older_inputs)
    }

    fn search_glob(&mut self, workdir: &Path, pattern: &str) {
        let fixed = pattern.split(['*', '?', '[']).next().unwrap_or_default();
        let anchor = entry_of(workdir, fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
        for name in glob::expand(workdir, pattern).unwrap_or_default() {
            let path = entry_of(workdir, &name);
            let around = path.parent().and_then(|folder| self.output_around(folder));
            self.visit(path, around, &anchor);
        }
    }

    /// Returns the path if it is an output of an earlier run that the task asks for by name and may have. That is how
    /// a workflow goes on from the results of a task that has been removed from it.
    fn search_named(&mut self, path: PathBuf) -> Option<PathBuf> {
        let around = path.parent().and_then(|folder| self.output_around(folder));
        let known = self.output_at(&path).or(around.clone());
        if known.as_ref().is_none_or(|known| !known.record.runs.contains(&self.run)) {
            self.older_inputs.push(path.clone());
        }
        let known = known.filter(|known| self.is_stale(&known.record));
        if let Some(KnownOutput { record, .. }) = known.as_deref()
            && (record.is_updated || !belongs_to(&record.task, &self.filing.doubtful_tasks))
        {
            self.note_conflict(record);
            return Some(path);
        }
        self.visit(path.clone(), around, &path);
        None
    }

    /// An output that an attempt is writing just now is no leftover.
    fn is_stale(&self, record: &Record) -> bool {
        record.pending.is_none() && !record.runs.contains(&self.run)
    }

    fn note_conflict(&mut self, record: &Record) {
        if record.replaced_runs.contains(&self.run) && !record.is_updated {
            self.conflict.get_or_insert_with(|| {
                format!(
                    "another run has replaced {} since this run made it. Start a new run, with --resume",
                    record.path.0.display()
                )
            });
        }
    }

    fn output_at(&self, path: &Path) -> Option<Rc<KnownOutput>> {
        let mut record = read_recovered(self.records, path)?;
        let entries = std::mem::take(&mut record.entries).into_iter().filter(|_| self.is_stale(&record));
        let entries = entries.map(|entry| (entry.name.0.clone(), entry)).collect();
        Some(Rc::new(KnownOutput { path: path.into(), record, entries }))
    }

    fn output_around(&mut self, folder: &Path) -> Option<Rc<KnownOutput>> {
        if let Some(known) = self.folders.get(folder) {
            return known.clone();
        }
        let known = self.output_at(folder).or_else(|| self.output_around(folder.parent()?));
        self.folders.insert(folder.into(), known.clone());
        known
    }

    /// Collects the leftovers at or under a path. Returns true if the whole path is a leftover.
    fn visit(&mut self, path: PathBuf, around: Option<Rc<KnownOutput>>, anchor: &Path) -> bool {
        let known = self.output_at(&path).or(around);
        // Another task may have just hidden it.
        let Ok(own) = fs::symlink_metadata(&path) else { return is_absent(&path) };
        let is_left = known.as_deref().is_some_and(|known| self.is_left(known, &path, &own));
        // A user's link to a folder is followed where it is the input itself.
        let is_folder = own.is_dir() || (!is_left && path == anchor && path.is_dir());
        let start = self.found.len();
        let is_whole = if is_folder {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let paths: Vec<_> =
                entries.filter(|it| !is_own_folder(&it.file_name())).map(|it| it.path()).collect();
            let mut are_all_left = true;
            for inner in paths {
                are_all_left &= self.visit(inner, known.clone(), anchor);
            }
            own.is_dir()
                && are_all_left
                && (self.found.len() > start || is_left || self.emptied.contains(self.records, &path))
                && !self.records.root.starts_with(&path)
        } else {
            is_left
        };
        if is_whole {
            self.found.truncate(start);
            self.found.push(Leftover { path, anchor: anchor.into() });
        }
        is_whole
    }

    fn is_left(&mut self, known: &KnownOutput, path: &Path, found: &Metadata) -> bool {
        let KnownOutput { record, entries, .. } = known;
        let Some(entry) = path.strip_prefix(&known.path).ok().and_then(|name| entries.get(name)) else {
            return false;
        };
        // A file that has been changed belongs to its user. But the file of a dropped item may only have been copied
        // or touched.
        let is_touched =
            || self.dropped.contains(&known.path) && found.is_file() && found.len() == entry.mark.size;
        // What a plain task updates is meant to last from run to run, unless the task has failed on it.
        let is_lasting = record.is_updated && !record.task.contains('[') && !record.runs.is_empty();
        if is_lasting || !(entry.describes(found) || is_touched()) {
            return false;
        }
        self.note_conflict(record);
        self.producer.get_or_insert_with(|| record.task.clone());
        if record.is_updated {
            self.withheld.push(path.into());
        }
        !record.is_updated
    }

    pub fn notice(&self) -> Option<Notice> {
        let mut paths = self.found.iter().map(|leftover| &leftover.path).chain(&self.withheld);
        let (first, producer) = (self.records.name(paths.next()?), self.producer.as_deref()?);
        let others = match paths.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let text = format!(
            "it was not given {}{others}, which only an earlier run had made, for tasks such as {producer}. \
             `leftovers: true` takes such files.",
            first.display()
        );
        Some(Notice { topic: Topic::Leftovers, text })
    }
}
