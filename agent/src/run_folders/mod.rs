//! Answers the coordinator's requests about `work/RUN`, the folders of runs without a `workdir`.
//!
//! Everything here blocks, so it belongs on a worker thread. A folder's contents are read and removed with the rights
//! of the user who owns the folder, and never with the agent's.

mod contents;
mod outputs;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::link::{Folder, FolderAnswer, FolderRequest, Label, Page};
use serde::Serialize;

use self::outputs::Sources;
use crate::content::{Beneath, Holdings, remove_uploads};
use crate::removal::remove_tree;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

const FOLDERS_PER_PAGE: usize = 2000;

/// Carries out a request in an agent's state directory. That agent need not be running.
pub fn answer(state_dir: &Path, request: &FolderRequest) -> FolderAnswer {
    let state = StateDir::open(state_dir).map_err(|error| error.to_string())?;
    carry_out(&state, request).map_err(|error| error.to_string())
}

fn carry_out(state: &StateDir, request: &FolderRequest) -> io::Result<Vec<u8>> {
    match request {
        FolderRequest::Inventory { after } => json(inventory(state, *after)?),
        FolderRequest::Describe { run } => {
            json(RunFolder::find(state, *run)?.map(|folder| folder.describe()))
        }
        FolderRequest::List { run, under, after, limit } => json(match RunFolder::find(state, *run)? {
            Some(folder) => folder.as_owner(|root| contents::list(root, under, after.as_deref(), *limit))?,
            None => Page { items: Vec::new(), has_more: false },
        }),
        FolderRequest::Read { run, path, version, offset, length } => {
            let folder = RunFolder::find(state, *run)?.ok_or(ErrorKind::NotFound)?;
            folder.as_owner(|root| contents::read(root, path, version, *offset, *length))
        }
        FolderRequest::ListOutputs { run, outputs, under, after, limit } => {
            let Page { mut items, has_more } =
                Sources::new(state, *run).list(outputs, under, after.as_deref(), *limit);
            if let Some(folder) = RunFolder::find(state, *run)? {
                folder.as_owner(|root| outputs::look_for(root, &mut items))?;
            }
            json(Page { items: items.into_iter().map(|(entry, _)| entry).collect(), has_more })
        }
        FolderRequest::ReadOutput { run, file, offset, length } => {
            let folder = RunFolder::find(state, *run)?.ok_or(ErrorKind::NotFound)?;
            let source = Sources::new(state, *run).of(file);
            folder.as_owner(|root| {
                outputs::read(&mut Beneath::new(root)?, &source, file.size_bytes, *offset, *length)
            })
        }
        FolderRequest::ReadMany { run, files } => {
            let folder = RunFolder::find(state, *run)?.ok_or(ErrorKind::NotFound)?;
            let mut sources = Sources::new(state, *run);
            let sources: Vec<String> = files.iter().map(|file| sources.of(file)).collect();
            folder.as_owner(|root| outputs::read_many(root, files, &sources))
        }
        FolderRequest::Label { run, label } => change(state, *run, |folder| folder.set_label(label)),
        FolderRequest::RemoveIfEmpty { run } => change(state, *run, |folder| folder.remove_if_empty()),
        FolderRequest::Remove { run } => change(state, *run, |folder| folder.remove()),
    }
}

fn json(answer: impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&answer)?)
}

/// A change to a folder that does not exist succeeds, and does nothing.
fn change(
    state: &StateDir,
    run: RunId,
    act: impl FnOnce(RunFolder) -> io::Result<()>,
) -> io::Result<Vec<u8>> {
    if let Some(folder) = RunFolder::find(state, run)? {
        act(folder)?;
    }
    json(())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn inventory(state: &StateDir, after: Option<RunId>) -> io::Result<Page<Folder>> {
    let mut runs = Vec::new();
    for entry in unless_missing(fs::read_dir(state.run_folders()))?.into_iter().flatten() {
        let run = entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(RunId);
        runs.extend(run.filter(|run| Some(*run) > after));
    }
    runs.sort_unstable();
    let mut page = Page { items: Vec::new(), has_more: false };
    for run in runs {
        if page.items.len() == FOLDERS_PER_PAGE {
            page.has_more = true;
            break;
        }
        page.items.extend(RunFolder::find(state, run)?.map(|folder| folder.describe()));
    }
    Ok(page)
}

struct RunFolder<'a> {
    state: &'a StateDir,
    run: RunId,
    path: PathBuf,
    /// This is `None` if the run's tasks ran as the agent's own user.
    owner: Option<TaskUser>,
}

impl<'a> RunFolder<'a> {
    fn find(state: &'a StateDir, run: RunId) -> io::Result<Option<Self>> {
        let path = state.run_folder(run);
        let Some(found) = unless_missing(fs::symlink_metadata(&path))?.filter(fs::Metadata::is_dir) else {
            return Ok(None);
        };
        let owner = TaskUser::owner_of(&found);
        Ok(Some(Self { state, run, path, owner }))
    }

    fn as_owner<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        acting_as(self.owner.as_ref(), || work(&self.path))?
    }

    /// The label lies beside the folder, where the run's user cannot change it.
    fn label_name(&self) -> String {
        format!("{}/{}.json", StateDir::RUN_FOLDERS, self.run)
    }

    /// A folder that cannot be read is not taken to be empty, and a damaged label counts as missing.
    fn describe(&self) -> Folder {
        let is_empty = self.as_owner(|path| Ok(fs::read_dir(path)?.next().is_none()));
        Folder {
            run: self.run,
            path: self.path.to_string_lossy().into_owned(),
            is_empty: is_empty.unwrap_or(false),
            label: self.state.load(&self.label_name()).ok().flatten(),
        }
    }

    /// A folder gets its label when its run has ended, so it has no more use for its copies of uploads.
    fn set_label(&self, label: &Label) -> io::Result<()> {
        if let Err(error) = remove_uploads(self.state, self.run, self.owner.as_ref()) {
            tracing::warn!("the uploads in {} cannot be removed: {error}", self.path.display());
        }
        // S3 has the originals, and the node's cache may have them too.
        _ = acting_as(self.owner.as_ref(), || highwater_s3::copies_in(&self.path, true, false));
        self.state.save(&self.label_name(), label).map_err(io::Error::other)
    }

    fn remove_if_empty(&self) -> io::Result<()> {
        unless_missing(fs::remove_dir(&self.path))?;
        Holdings::new(self.state, self.run).remove_all();
        unless_missing(fs::remove_file(self.state.path().join(self.label_name())))?;
        Ok(())
    }

    /// The owner can empty the folder, but only the agent can take it out of `work`.
    fn remove(&self) -> io::Result<()> {
        acting_as(self.owner.as_ref(), || remove_tree(&self.path))?;
        self.remove_if_empty()
    }
}
