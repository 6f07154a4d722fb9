//! Catches a task that reads an output before its own run has made it.
//!
//! The coordinator orders tasks by the spelling of their paths. It cannot see a path that leads through a link, or
//! that comes whole from a sheet. Such a reader leaves a note beside the output's record, and the task that was to
//! make the output first then fails, so that the run does not succeed on the old file.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use highwater_common::ids::RunId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contents::is_born_since;
use super::output::read_recovered;
use super::record::{Handling, Record, Records};
use super::stored_path::StoredPath;

/// The ending of the file that holds an output's latest [`EarlyRead`].
const READ: &str = "read";
/// The ending of the file that maps an output's real path to its declared path.
const ALIAS: &str = "alias";

#[derive(Serialize, Deserialize)]
struct EarlyRead {
    run: RunId,
    task: String,
}

fn load<T: DeserializeOwned>(records: &Records, output: &Path, ending: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(records.file(output).with_extension(ending)).ok()?).ok()
}

/// Writes the file atomically, since many readers may write it at once.
fn save(records: &Records, output: &Path, ending: &str, value: &impl Serialize) {
    let file = records.file(output).with_extension(ending);
    let partial = file.with_extension(format!("{ending}-{}", nix::unistd::gettid()));
    let written = records.open(&partial).and_then(|opened| Ok(serde_json::to_writer(opened, value)?));
    if written.and_then(|()| fs::rename(&partial, &file)).is_err() {
        _ = fs::remove_file(&partial);
    }
}

/// The samples and parts of a task count as that task, because they may read what it is about to replace.
fn is_one_task(name: &str, other: &str) -> bool {
    name.split('[').next() == other.split('[').next()
}

/// Follows links, and spells the result from the run directory as that was given.
pub struct Resolver<'a> {
    records: &'a Records,
    real_root: Option<PathBuf>,
    real_folders: HashMap<PathBuf, Option<PathBuf>>,
    /// For each folder that has been looked at, the record of the output that it is or lies in.
    folder_records: HashMap<PathBuf, Option<Rc<Record>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(records: &'a Records) -> Self {
        let real_root = fs::canonicalize(&records.root).ok();
        Self { records, real_root, real_folders: HashMap::new(), folder_records: HashMap::new() }
    }

    /// The last components of the path need not exist yet.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), path.is_symlink()) else {
            return fs::canonicalize(path).ok();
        };
        if !self.real_folders.contains_key(folder) {
            let real = fs::canonicalize(folder).ok().or_else(|| self.follow(folder));
            self.real_folders.insert(folder.into(), real);
        }
        Some(self.real_folders.get(folder)?.as_ref()?.join(name))
    }

    fn real(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path)?;
        let inside = self.real_root.as_ref().and_then(|root| real.strip_prefix(root).ok());
        Some(inside.map_or_else(|| real.clone(), |inside| self.records.root.join(inside)))
    }

    /// The record of the output that a path is or lies in.
    fn record(&mut self, path: &Path) -> Option<Rc<Record>> {
        let declared = || load(self.records, path, ALIAS).map(|it| self.records.absolute(&it));
        if let Some(record) =
            read_recovered(self.records, path).or_else(|| read_recovered(self.records, &declared()?))
        {
            return Some(Rc::new(record));
        }
        let folder = path.parent()?;
        if !self.folder_records.contains_key(folder) {
            let record = self.record(folder);
            self.folder_records.insert(folder.into(), record);
        }
        self.folder_records.get(folder)?.clone()
    }

    /// Notes which of a task's inputs are outputs of an earlier run. It is an error if the task's own run is writing
    /// one of them right now.
    pub fn note_reads(&mut self, run: RunId, task: &str, inputs: &[PathBuf]) -> Result<(), String> {
        let mut last_noted = None;
        for input in inputs {
            let real = self.real(input).filter(|real| real != input);
            let found = real.and_then(|real| self.record(&real)).or_else(|| self.record(input));
            let Some(record) = found.filter(|it| !it.is_updated && !it.runs.contains(&run)) else { continue };
            let output = self.records.absolute(&record.path);
            let pending = record.pending.as_ref().filter(|it| it.attempt.run == run);
            if let Some(writer) = pending.filter(|it| it.handling == Handling::Remade) {
                let is_new = fs::metadata(input).map_or(true, |it| is_born_since(&it, writer.since_ns));
                if is_new && !is_one_task(task, &writer.task) {
                    return Err(format!(
                        "its input {} is being made by {}. Have it wait for that with `after`",
                        self.records.name(input).display(),
                        writer.task
                    ));
                }
            } else if last_noted.as_ref() != Some(&output) && self.is_made(input, &record) {
                save(self.records, &output, READ, &EarlyRead { run, task: task.into() });
                last_noted = Some(output);
            }
        }
        Ok(())
    }

    /// Returns true if the input is as the output's task left it, and is not a user's file in the same folder.
    fn is_made(&mut self, input: &Path, record: &Record) -> bool {
        let (output, real_input) = (self.records.absolute(&record.path), self.real(input));
        let inside_real = self
            .real(&output)
            .zip(real_input.as_ref())
            .and_then(|(output, input)| input.strip_prefix(output).ok().map(PathBuf::from));
        let name = inside_real.or_else(|| input.strip_prefix(&output).ok().map(PathBuf::from));
        let entry = name.and_then(|name| record.entries.binary_search_by(|it| it.name.0.cmp(&name)).ok());
        entry.is_some_and(|at| record.entries[at].is_unchanged_in(&output))
    }

    /// Lets a reader find the record of an output that is declared through a link.
    pub fn note_alias(&mut self, output: &Path) {
        let real = self.real(output).filter(|real| self.records.name(real) != self.records.name(output));
        let declared = self.records.stored(output);
        if let Some(real) = real
            && load::<StoredPath>(self.records, &real, ALIAS).as_ref() != Some(&declared)
        {
            save(self.records, &real, ALIAS, &declared);
        }
    }
}

/// The other task of this run that has read the output as an earlier run left it.
pub fn early_reader(records: &Records, run: RunId, task: &str, output: &Path) -> Option<String> {
    let read: EarlyRead = load(records, output, READ)?;
    (read.run == run && !is_one_task(task, &read.task)).then_some(read.task)
}
