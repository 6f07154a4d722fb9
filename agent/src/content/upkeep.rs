//! Removes what a node no longer needs: what a crash has left, and the copies of uploads once their run has ended.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::sync::Arc;

use highwater_common::content::Item;
use highwater_common::ids::RunId;

use super::beneath::Beneath;
use super::holdings::{Holding, Holdings, Origin, is_at};
use super::members::{folders_above, join};
use super::staging::Staging;
use super::store::Store;
use crate::blocking::pool;
use crate::files::is_absent;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// Call it when the agent starts, before its first fetch. The work goes on in the background.
pub fn tidy_up(state: Arc<StateDir>, store: Arc<Store>) {
    let abandoned = Staging::abandoned(&state);
    if abandoned.is_empty() && !state.path().join("content").exists() {
        return;
    }
    pool::spawn(move || {
        drop(abandoned);
        for entry in fs::read_dir(Holdings::of_all_runs(&state)).into_iter().flatten().flatten() {
            let run = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(RunId);
            if let Some(run) = run.filter(|run| is_absent(&state.run_folder(*run))) {
                Holdings::new(&state, run).remove_all();
            }
        }
        store.cache.resume();
    });
}

/// Removes the unchanged copies of uploads from a run's folder. One stays if it is part of an output, or if an output
/// is a link to it.
pub fn remove_uploads(state: &StateDir, run: RunId, owner: Option<&TaskUser>) -> io::Result<()> {
    let (holdings, root) = (Holdings::new(state, run), state.run_folder(run));
    let (uploads, outputs): (Vec<Holding>, Vec<Holding>) =
        holdings.all().partition(|it| it.origin == Origin::Upload);
    let of_outputs = outputs.iter().flat_map(|output| output.sources.values().chain([&output.placed.path]));
    let needed: HashSet<&str> = of_outputs.map(String::as_str).collect();
    let is_needed = |path: &str| folders_above(path).chain([path]).any(|path| needed.contains(path));
    let has_links = outputs.iter().any(|output| !output.sources.is_empty());
    for upload in uploads {
        let Some(members) = holdings.members(&upload.placed.content) else { continue };
        let is_all_gone = acting_as(owner, || {
            let (mut folder, mut is_all_gone) = (Beneath::new(&root)?, true);
            for entry in &members.entries {
                let path = join(&upload.placed.path, &entry.path);
                // An output's link may lead through a link of the upload.
                if is_needed(&path) || (has_links && matches!(entry.item, Item::Link { .. })) {
                    is_all_gone = false;
                } else if entry.item == Item::Folder || is_at(&mut folder, &path, &entry.item) {
                    _ = folder.remove_empty_folder(&path) || folder.remove_file(&path).is_ok();
                    _ = folders_above(&path)
                        .rev()
                        .all(|above| !is_needed(above) && folder.remove_empty_folder(above));
                }
            }
            if members.entries.is_empty() && !is_needed(&upload.placed.path) {
                folder.remove_empty_folder(&upload.placed.path);
            }
            io::Result::Ok(is_all_gone)
        })??;
        if is_all_gone {
            holdings.forget(&upload.placed.path);
        }
    }
    Ok(())
}
