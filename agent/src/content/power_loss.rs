//! Finds the fetched files that had not reached the disk when the machine went down.
//!
//! A fetch does not wait for the disk, so such a file can have its name and be short. A journalling file system keeps
//! changes to names in order. So each fetch leaves a mark before it names a file, and the mark is a symbolic link, whose
//! text is saved with its name.

use std::fs;
use std::io;

use highwater_common::content::Item;
use highwater_common::ids::RunId;

use super::beneath::Beneath;
use super::holdings::Holdings;
use super::members::join;
use super::placing::records_in;
use crate::files::FileStamp;
use crate::outputs;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// Sets aside each fetched file or folder that may be incomplete. A task that then misses it has it fetched again.
pub fn set_aside_incomplete(state: &StateDir, run: RunId) -> io::Result<()> {
    let (holdings, root) = (Holdings::new(state, run), state.run_folder(run));
    let owner = TaskUser::owner_of(&fs::symlink_metadata(&root)?);
    for path in holdings.marked() {
        let held = holdings.at(&path).map(|holding| holding.placed.content);
        let known = held.and_then(|content| Some((content.modified_ns, holdings.members(&content)?)));
        let check = || {
            let mut folder = Beneath::new(&root)?;
            // A file with a later time has been changed by a task, and may have any size.
            let is_whole = known.is_some_and(|(modified_ns, members)| {
                members.entries.iter().all(|entry| {
                    match (&entry.item, folder.look(&join(&path, &entry.path))) {
                        (Item::File { size_bytes, .. }, Ok(Some(found))) => {
                            found.len() == size_bytes.0 || FileStamp::of(&found).modified_ns > modified_ns
                        }
                        _ => true,
                    }
                })
            });
            if !is_whole && folder.look(&path)?.is_some() {
                let kept = outputs::make_way(&records_in(&root, ""), run, &root.join(&path))?;
                tracing::warn!(
                    "{path} may be incomplete since the machine went down, and is kept as {}",
                    kept.display()
                );
            }
            io::Result::Ok(())
        };
        acting_as(owner.as_ref(), check)??;
        holdings.unmark(&path);
    }
    Ok(())
}
