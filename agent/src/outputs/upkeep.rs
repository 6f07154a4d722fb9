//! What is done with the records of outputs outside any attempt, when a project is surveyed.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;

use super::attempt::is_special;
use super::contents::{self, Entry, Origin};
use super::early_reads::Resolver;
use super::output::{Output, read_recovered};
use super::record::{Record, Records};
use super::stored_path::StoredPath;
use crate::files::{FileStamp, entry_of, is_absent};

/// Returns true if an attempt has begun on the output, and has not been finalized or rolled back.
pub fn is_pending(records: &Records, output: &Path) -> bool {
    records.read(output).is_some_and(|record| record.pending.is_some())
}

/// Rolls back an attempt on the output that has died. Returns true if there was one.
pub fn recover(records: &Records, output: &Path) -> bool {
    is_pending(records, output) && read_recovered(records, output).is_some_and(|it| it.pending.is_none())
}

/// Gives the files of an output their present times in its record. `is_as_made` must confirm that a file holds what
/// the task wrote.
pub fn restamp(records: &Records, output: &Path, is_as_made: impl Fn(&Path) -> bool) {
    if !records.file(output).exists() {
        return;
    }
    let Some(_lock) = records.try_lock(output) else { return };
    let Some(mut record) = records.read(output).filter(|record| record.pending.is_none()) else { return };
    let mut has_changed = false;
    for entry in record.entries.iter_mut().filter(|entry| !entry.is_folder()) {
        let path = entry.within(output);
        let Ok(mark) = fs::symlink_metadata(&path).map(|found| FileStamp::of(&found)) else { continue };
        if mark != entry.mark && mark.size == entry.mark.size && is_as_made(&path) {
            entry.mark = mark;
            has_changed = true;
        }
    }
    if has_changed {
        _ = records.write(&record);
    }
}

/// Records what is at an output as made by a task. Nobody saw the task make it, so it is never deleted.
pub fn adopt(records: &Records, run: RunId, task: &str, workdir: &Path, name: &str) -> io::Result<()> {
    let output = &entry_of(workdir, name);
    if is_absent(output) || is_special(output) {
        return Ok(());
    }
    let _lock = records.try_lock(output).ok_or_else(|| io::Error::other("a running task is making it"))?;
    let mut record = Output::recover(records, records.read(output).unwrap_or_default());
    let (mut entries, mut of_other_tasks) = (Vec::new(), Vec::<PathBuf>::new());
    let follows_link = record.is_users_link(name, output);
    // A user's link is no part of the output, and it comes first.
    for (name, found) in contents::list(output, follows_link).into_iter().skip(follows_link.into()) {
        let origin = if found.is_dir() { Origin::Folder } else { Origin::Precious };
        let entry = Entry { name: StoredPath(name), mark: FileStamp::of(&found), origin };
        let path = entry.within(output);
        if !entry.is_whole() && records.read(&path).is_some() {
            of_other_tasks.extend(found.is_dir().then_some(path));
        } else if !of_other_tasks.iter().any(|folder| path.starts_with(folder)) {
            entries.push(entry);
        }
    }
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    record.retire_runs();
    record.add_run(run);
    records.write(&Record { path: records.stored(output), task: task.into(), entries, ..record })
}

/// Notes which of a reused task's inputs are outputs that its run has not claimed. Call it before the run starts.
pub fn note_reads(records: &Records, run: RunId, task: &str, inputs: &[PathBuf]) {
    // The only error is about an output that the run is writing.
    _ = Resolver::new(records).note_reads(run, task, inputs);
}

/// Finds the recorded outputs that files belong to. It reads the record of a folder only once.
#[derive(Default)]
pub struct RecordSearch {
    folders: HashMap<PathBuf, Option<Record>>,
}

impl RecordSearch {
    /// Returns the output that a file is or lies in, if the file is as its task left it.
    pub fn output_with<'a>(&mut self, records: &Records, file: &'a Path) -> Option<&'a Path> {
        file.ancestors().find(|output| {
            let has_file = |record: &Record| {
                let name = file.strip_prefix(output).unwrap_or(file);
                let found = record.entries.binary_search_by(|entry| entry.name.0.as_path().cmp(name));
                found.is_ok_and(|at| record.entries[at].is_unchanged_in(output))
            };
            if *output == file {
                return records.read(file).is_some_and(|record| has_file(&record));
            }
            let record = self.folders.entry(output.into()).or_insert_with(|| records.read(output));
            record.as_ref().is_some_and(has_file)
        })
    }
}
