//! Lists and removes what has been set aside in a run directory.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;

use super::aside;
use super::contents::{self, Origin};
use super::hiding::VisibilityLock;
use super::output::read_recovered;
use super::record::{AsideKind, Records, own_folder};

/// A file that has been set aside, and that no running task needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    /// The path from the run directory, or an absolute path.
    pub path: PathBuf,
    pub size: Bytes,
    /// The task from whose output the file was moved, if a record says so.
    pub task: Option<String>,
    /// The file was written by an attempt that did not succeed.
    pub is_from_failure: bool,
    /// The file is a declared output as a failed attempt left it. Any other file may be the only copy of something.
    pub can_be_made_again: bool,
}

/// Rolls back the attempts in one workflow's folder of records that died before they were finalized.
pub fn recover_abandoned(folder: &Path) {
    let records = Records::at(folder);
    for record in records.all().filter(|record| record.pending.is_some()) {
        read_recovered(&records, &records.absolute(&record.path));
    }
    VisibilityLock::restore_hidden(&records);
}

/// Lists the set-aside files. With `recovers`, the outputs of lost attempts are rolled back first.
pub fn set_aside_in(root: &Path, recovers: bool) -> Vec<SetAside> {
    let (mut all, mut listed, mut is_busy) = (Vec::new(), HashSet::new(), false);
    let own = own_folder(root);
    for folder in fs::read_dir(own.join("records")).into_iter().flatten().flatten() {
        if recovers {
            recover_abandoned(&folder.path());
        }
        let records = Records::at(&folder.path());
        is_busy |= VisibilityLock::is_anything_hidden(&records);
        for record in records.all() {
            is_busy |= record.pending.is_some();
            for aside in record.asides.iter().filter(|_| record.pending.is_none()) {
                for entry in &aside.entries {
                    let path = entry.within(&records.absolute(&aside.place));
                    let Some(found) = fs::symlink_metadata(&path).ok().filter(|it| !it.is_dir()) else {
                        continue;
                    };
                    // A file in a folder may have been put there by somebody else while the task ran.
                    let is_partial_output = aside.kind == AsideKind::Failed
                        && entry.origin == Origin::Written
                        && entry.is_whole();
                    all.push(SetAside {
                        path: records.stored(&path).0,
                        size: Bytes(found.len()),
                        task: Some(record.task.clone()),
                        is_from_failure: aside.kind == AsideKind::Failed,
                        can_be_made_again: is_partial_output && entry.describes(&found),
                    });
                    listed.insert(path);
                }
            }
        }
    }
    // While a task is running, a file that is in no record may be one that the task has just set aside.
    let store = aside::main_store(&own);
    for (name, found) in contents::list(&store, false).into_iter().filter(|_| !is_busy) {
        if !found.is_dir() && !listed.contains(&store.join(&name)) {
            let (path, size) = (store.strip_prefix(root).unwrap_or(&store).join(name), Bytes(found.len()));
            all.push(SetAside { path, size, task: None, is_from_failure: false, can_be_made_again: false });
        }
    }
    all.sort_by(|one, other| one.path.cmp(&other.path));
    all
}

pub fn remove_set_aside(root: &Path, file: &SetAside) -> io::Result<()> {
    aside::delete(&root.join(&file.path))
}
