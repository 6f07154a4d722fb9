//! Enters what has come from another node in the record, so that it is treated like what a task made here.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use highwater_common::ids::RunId;

use super::aside::{self, places};
use super::contents::{self, Entry, Origin};
use super::output::Output;
use super::record::{AsideKind, Handling, Record, Records};
use super::stored_path::StoredPath;
use crate::files::{FileStamp, entry_of, is_absent};

/// The folder in a checkpoint that has come from another node. It holds what the task had written of each output,
/// under the output's position in the task's list.
pub const UNFINISHED: &str = ".highwater-unfinished";

/// Returns true if a task of the run has made the path as a declared output, or is making it.
pub fn is_declared(records: &Records, run: RunId, path: &Path) -> bool {
    records.read(path).is_some_and(|record| record.pending.is_some() || record.runs.contains(&run))
}

/// Records a copy of an output as made by the run. `names` are the paths inside the output that have been put in
/// place. What the record says of other paths is kept if they belong to the same version.
pub fn note_copy<'a>(
    records: &Records,
    run: RunId,
    output: &Path,
    names: impl Iterator<Item = &'a str>,
    is_same_version: bool,
) -> io::Result<()> {
    // An attempt that holds the lock writes the record itself.
    let Some(_lock) = records.try_lock(output) else { return Ok(()) };
    let mut record = records.read(output).unwrap_or_default();
    let earlier = std::mem::take(&mut record.entries).into_iter().filter(|_| is_same_version);
    let mut entries: BTreeMap<_, _> = earlier.map(|entry| (entry.name.clone(), entry)).collect();
    for name in names.flat_map(|name| Path::new(name).ancestors()).map(|name| StoredPath(name.into())) {
        if entries.get(&name).is_some_and(Entry::is_folder) {
            continue;
        }
        let Ok(found) = fs::symlink_metadata(output.join(&name.0).components().as_path()) else { continue };
        if !entries.get(&name).is_some_and(|known| known.describes(&found)) {
            let origin = if found.is_dir() { Origin::Folder } else { Origin::Written };
            entries.insert(name.clone(), Entry { name, mark: FileStamp::of(&found), origin });
        }
    }
    if !record.runs.contains(&run) {
        record.add_run(run);
    }
    record.is_updated &= is_same_version;
    records.write(&Record {
        path: records.stored(output),
        entries: entries.into_values().collect(),
        ..record
    })
}

/// Sets aside a file or a folder that is in the way of a copy, and returns where it is kept.
pub fn make_way(records: &Records, run: RunId, path: &Path) -> io::Result<PathBuf> {
    let mut moved = Err(io::Error::other("there is no place to set it aside"));
    for place in places(records, run, "replaced", path, path) {
        moved = place.take(records, path, &place.path).map(|()| place.path);
        if moved.is_ok() {
            break;
        }
    }
    moved
}

/// Returns where the files are that a failed attempt had written, by the position of their output. Returns `None` if
/// they are not all there.
pub fn unfinished_places(
    records: &Records,
    run: RunId,
    workdir: &Path,
    outputs: &[String],
) -> Option<Vec<(usize, PathBuf)>> {
    let mut found = Vec::new();
    for (position, name) in outputs.iter().enumerate() {
        let output = entry_of(workdir, name);
        let Some(record) = records.read(&output) else { continue };
        let count = record.unfinished.iter().find(|(other, _)| *other == run).map_or(0, |(_, count)| *count);
        if record.is_updated {
            found.push((position, output));
        } else if record.entries.iter().any(|entry| entry.origin.stays()) {
            return None;
        } else if count > 0 {
            let aside =
                record.asides.iter().rfind(|it| it.kind == AsideKind::Failed && it.attempt.run == run)?;
            let place = records.absolute(&aside.place);
            let whole =
                aside.entries.iter().filter(|it| !it.is_folder() && it.is_unchanged_in(&place)).count();
            found.push((whole == count).then_some((position, place))?);
        }
    }
    Some(found)
}

impl Output {
    /// Moves in what an attempt on another node had written, which then counts as written by this attempt. Call it
    /// after the output's path has been cleared.
    pub fn take_unfinished(&mut self, records: &Records, brought: &Path) -> io::Result<()> {
        if is_absent(brought) {
            return Ok(());
        }
        for (_, found) in contents::list(brought, false) {
            let born = found.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
            let born_ns = born.and_then(|born| born.as_nanos().try_into().ok()).unwrap_or(i64::MAX);
            self.pending.since_ns = self.pending.since_ns.min(born_ns).min(FileStamp::of(&found).modified_ns);
        }
        if self.pending.handling == Handling::InPlace && !is_absent(&self.path) {
            make_way(records, self.pending.attempt.run, &self.path)?;
        }
        match aside::put_back(brought, &self.path) {
            true => Ok(()),
            false => Err(io::Error::other("other files are in the way")),
        }
    }
}
