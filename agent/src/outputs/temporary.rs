//! Removes a temporary output once its readers have succeeded.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::link::{Notice, Topic};

use super::contents::{self, Entry, Origin};
use super::links::link_to;
use super::record::{Record, Records};
use crate::files::{entry_of, is_absent};

/// Removes the output with this name, or else returns a notice that says why it stays. A folder stays whole if any
/// file in it has to stay.
pub fn remove_temporary(records: &Records, run: RunId, workdir: &Path, name: &str) -> Option<Notice> {
    let cause = remove(records, run, &entry_of(workdir, name)).err()?;
    Some(Notice {
        topic: Topic::KeptFiles,
        text: format!("its temporary output {name} is kept, because {cause}."),
    })
}

fn remove(records: &Records, run: RunId, output: &Path) -> Result<(), String> {
    if is_absent(output) {
        return Ok(());
    }
    let read = || records.read(output).ok_or("no record shows that a task wrote it");
    // Taking the lock would make a file for the record.
    read()?;
    let _lock = records.try_lock(output).ok_or("another run is making it")?;
    let mut record = read()?;
    if let Some(link) = link_to(records, output) {
        return Err(format!("the output {} is a link to it", link.display()));
    }
    let present = contents::list(output, false);
    check(&record, run, &present)?;
    let removed = record.entries.iter().rev().try_for_each(|entry| {
        let path = entry.within(output);
        let removed = if entry.is_folder() { fs::remove_dir(&path) } else { fs::remove_file(&path) };
        // A folder may hold files of Highwater's own.
        removed.or_else(|error| if entry.is_folder() || is_absent(&path) { Ok(()) } else { Err(error) })
    });
    // The record stays, since it shows that the task belongs to this run and lists what is set aside.
    record.entries.retain(|entry| entry.is_unchanged_in(output));
    _ = records.write(&record);
    removed.map_err(|error| format!("it cannot be removed: {error}"))
}

/// Checks that everything at the output can be made again.
fn check(record: &Record, run: RunId, present: &[(PathBuf, Metadata)]) -> Result<(), String> {
    if record.pending.is_some() || !record.runs.contains(&run) {
        return Err("another run has replaced it".into());
    } else if record.is_updated {
        return Err("its task changes it in place".into());
    }
    let recorded: HashMap<&Path, &Entry> = record.entries.iter().map(|it| (&*it.name.0, it)).collect();
    for (name, found) in present.iter().filter(|(_, found)| !found.is_dir()) {
        let fault = match recorded.get(&**name) {
            None => "was not written by its task",
            Some(entry) if !entry.describes(found) => "has changed since its task wrote it",
            Some(entry) if entry.origin == Origin::Written => continue,
            Some(_) => "may be the only copy of something that its task cannot make again",
        };
        return Err(match name.as_os_str().is_empty() {
            true => format!("it {fault}"),
            false => format!("its file {} {fault}", name.display()),
        });
    }
    Ok(())
}
