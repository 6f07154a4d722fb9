//! Lists and removes the environments of a run directory, for `highwater clean`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use highwater_common::workflow::Packages;
use serde::Serialize;

use super::definition::Definition;
use super::place::{Place, open_to_lock};
use crate::outputs::{Lock, own_folder};

#[derive(Clone, Debug)]
pub struct BuiltEnvironment {
    /// The path from the run directory.
    pub path: PathBuf,
    /// The file that it was built from, as the task named it. A build that did not end has none.
    pub file: Option<String>,
    /// Files that are hard links into a tool's cache count in full.
    pub size: Bytes,
    pub state: EnvironmentState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvironmentState {
    /// It is being built, or a running task has it.
    InUse,
    Current,
    /// Its file has changed since.
    Outdated,
    /// It was built before the project was moved or copied, or its build did not end.
    Unusable,
}

fn size_of_tree(root: &Path) -> Bytes {
    let (mut total, mut folders) = (0, vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(entry.path()),
                Ok(found) => total += found.len(),
                Err(_) => {}
            }
        }
    }
    Bytes(total)
}

fn describe(place: &Place, path: PathBuf) -> BuiltEnvironment {
    let receipt = place.receipt();
    let lock_file = File::options().read(true).write(true).open(place.lock_file());
    let state = match &receipt {
        _ if Lock::try_exclusive(lock_file.ok()).is_none() => EnvironmentState::InUse,
        Some(receipt) if receipt.prefix == place.prefix => {
            match Definition::read(&receipt.workdir, &receipt.packages) {
                Ok(definition) if definition.digest == receipt.digest => EnvironmentState::Current,
                _ => EnvironmentState::Outdated,
            }
        }
        _ => EnvironmentState::Unusable,
    };
    let file = receipt.map(|receipt| match receipt.packages {
        Packages::Conda(file) | Packages::Venv(file) => file,
    });
    BuiltEnvironment { path, file, size: size_of_tree(&place.prefix), state }
}

pub fn environments_in(root: &Path) -> Vec<BuiltEnvironment> {
    let own = own_folder(root);
    let Ok(folder) = fs::canonicalize(&own).map(|own| own.join(Place::FOLDER)) else { return Vec::new() };
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let names: BTreeSet<_> = folders.map(|entry| entry.file_name()).collect();
    let shown = own.strip_prefix(root).unwrap_or(&own).join(Place::FOLDER);
    names.iter().map(|name| describe(&Place { prefix: folder.join(name) }, shown.join(name))).collect()
}

/// Returns false, and removes nothing, if the environment is in use.
pub fn remove_environment(root: &Path, environment: &BuiltEnvironment) -> io::Result<bool> {
    let place = Place { prefix: root.join(&environment.path) };
    let Some(_lock) = Lock::try_exclusive(Some(open_to_lock(&place.lock_file())?)) else { return Ok(false) };
    place.clear()?;
    _ = fs::remove_file(place.log());
    Ok(true)
}
