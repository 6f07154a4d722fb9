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
use super::power_loss::set_aside_incomplete;
use super::staging::Staging;
use super::store::Store;
use crate::blocking::pool;
use crate::files::is_absent;
use crate::proc;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// The file with the id of the machine's start during which the agent last started.
const LAST_BOOT: &str = "boot";

/// Call it when the agent starts, before it takes any order. Most of the work goes on in the background.
pub fn tidy_up(state: Arc<StateDir>, store: Arc<Store>) {
    let (boot, last_boot) = (proc::boot_id().unwrap_or_default(), state.path().join(LAST_BOOT));
    if !fs::read_to_string(&last_boot).is_ok_and(|last| last == boot) {
        for run in runs_with_holdings(&state).filter(|run| !is_absent(&state.run_folder(*run))) {
            if let Err(error) = set_aside_incomplete(&state, run) {
                tracing::warn!(
                    "the files that were fetched for run {} cannot be checked: {error}",
                    run.short()
                );
            }
        }
        _ = fs::write(last_boot, boot);
    }
    let abandoned = Staging::abandoned(&state);
    if abandoned.is_empty() && !state.path().join("content").exists() {
        return;
    }
    pool::spawn(move || {
        drop(abandoned);
        for run in runs_with_holdings(&state).filter(|run| is_absent(&state.run_folder(*run))) {
            Holdings::new(&state, run).remove_all();
        }
        store.cache.resume();
    });
}

fn runs_with_holdings(state: &StateDir) -> impl Iterator<Item = RunId> + use<> {
    let entries = fs::read_dir(Holdings::of_all_runs(state)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(RunId))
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
            holdings.unmark(&upload.placed.path);
            holdings.forget(&upload.placed.path);
        }
    }
    Ok(())
}
