//! Puts fetched content at its path in a run's folder, with the rights of the run's user.
//!
//! Whatever is in the way is deleted only if it is an unchanged copy from elsewhere. Anything else is set aside.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::content::{Form, Item, ManifestEntry};
use highwater_common::link::{FileList, WantedFile};

use super::beneath::Beneath;
use super::digests::remember;
use super::holdings::{Holding, Holdings, Origin, is_at};
use super::members::{Members, folders_above, inside, join};
use super::publishing::is_checkpoint;
use crate::files::FileStamp;
use crate::outputs::{self, Records};
use crate::removal::remove_tree;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// Returns a workflow's records in a run's folder. It needs the rights of the run's user.
pub fn records_in(root: &Path, workflow: &str) -> Records {
    Records::new(root, root, workflow, 0o022)
}

/// One file or folder on its way to its place. Members are named by their positions.
pub struct Placing<'a> {
    user: Option<&'a TaskUser>,
    list: &'a FileList,
    wanted: &'a WantedFile,
    members: &'a Members,
    /// The members that the task needs, in order.
    selected: Vec<usize>,
    root: PathBuf,
    holdings: Holdings,
    records: Records,
}

/// The run's folder while it is being changed.
struct Site<'a> {
    placing: &'a Placing<'a>,
    folder: Beneath,
    /// The holdings at the content's path and above it.
    earlier: &'a [(Holding, Arc<Members>)],
}

impl<'a> Placing<'a> {
    pub fn new(
        state: &StateDir,
        user: Option<&'a TaskUser>,
        list: &'a FileList,
        wanted: &'a WantedFile,
        members: &'a Members,
    ) -> io::Result<Self> {
        let (root, holdings) = (state.run_folder(list.run), Holdings::new(state, list.run));
        let records = acting_as(user, || records_in(&root, &list.workflow))?;
        Ok(Self {
            user,
            list,
            wanted,
            members,
            selected: members.select(&wanted.parts),
            root,
            holdings,
            records,
        })
    }

    pub fn selected(&self) -> &[usize] {
        &self.selected
    }

    /// Returns a member's path from the run's folder.
    pub fn path_of(&self, position: usize) -> String {
        join(&self.wanted.placed.path, &self.members.entries[position].path)
    }

    /// A checkpoint is replaced as a whole, since a mixture of two would be of no use.
    pub fn is_checkpoint(&self) -> bool {
        is_checkpoint(&self.wanted.placed.path)
    }

    fn is_same_version(&self, holding: &Holding) -> bool {
        let (held, wanted) = (&holding.placed, &self.wanted.placed);
        held.path == wanted.path
            && (held.content.digest, held.content.form) == (wanted.content.digest, wanted.content.form)
    }

    /// Returns true while an attempt on this node has the path as an output. An attempt that has died is rolled back
    /// first, since a later rollback would take the fetched files for its own.
    pub fn is_being_made(&self) -> io::Result<bool> {
        let output = self.root.join(&self.wanted.placed.path);
        acting_as(self.user, || {
            outputs::is_pending(&self.records, &output) && !outputs::recover(&self.records, &output)
        })
    }

    /// Returns those of these members that are not in place.
    pub fn missing(&self, among: &[usize]) -> io::Result<Vec<usize>> {
        if self.is_checkpoint() && !self.wanted.holders.is_empty() {
            return Ok(among.into());
        }
        let held = self.holdings.at(&self.wanted.placed.path).filter(|it| self.is_same_version(it));
        acting_as(self.user, || {
            let mut folder = Beneath::new(&self.root)?;
            let mut missing = Vec::new();
            for position in among {
                if !self.is_in_place(&mut folder, held.as_ref(), *position)? {
                    missing.push(*position);
                }
            }
            Ok(missing)
        })?
    }

    fn is_in_place(&self, folder: &mut Beneath, held: Option<&Holding>, position: usize) -> io::Result<bool> {
        let (ManifestEntry { path: member, item }, path) =
            (&self.members.entries[position], self.path_of(position));
        if let Some(source) = held.and_then(|held| held.sources.get(member))
            && self.root.join(&path).exists()
            && is_at(folder, source, item)
        {
            return Ok(true);
        }
        let Some(found) = folder.look(&path)? else {
            // A folder above it may be a link that already leads to the same place.
            let real = |target: &str| {
                fs::canonicalize(self.root.join(&path)).is_ok_and(|it| it == Path::new(target))
            };
            return Ok(matches!(item, Item::Link { target } if real(target)));
        };
        // A task's output inside an uploaded folder takes the place of what was uploaded there.
        let is_output = |path: &str| {
            path.len() > self.wanted.placed.path.len()
                && outputs::is_declared(&self.records, self.list.run, &self.root.join(path))
        };
        let has_right_mode =
            !matches!(item, Item::File { executable, .. } if *executable != (found.mode() & 0o100 != 0));
        Ok((has_right_mode && is_at(folder, &path, item))
            || (self.wanted.is_uploaded && folders_above(&path).chain([&*path]).any(is_output)))
    }

    /// Puts the missing members in place. `staged` has the path of the whole and checked copy of each that is a file.
    pub fn place(&self, missing: &[usize], staged: &dyn Fn(usize) -> Option<PathBuf>) -> io::Result<()> {
        let placed = &self.wanted.placed;
        let earlier: Vec<_> = self.holdings.around(&placed.path).collect();
        let held = earlier.first().filter(|(holding, _)| holding.placed.path == placed.path);
        let is_same_version = held.is_some_and(|(holding, _)| self.is_same_version(holding));
        if is_same_version
            && missing.is_empty()
            && (placed.content.form != Form::Folder || !self.selected.is_empty())
        {
            return Ok(());
        }
        if !missing.is_empty() {
            self.holdings.mark(&placed.path)?;
        }
        acting_as(self.user, || {
            let mut site = Site { placing: self, folder: Beneath::new(&self.root)?, earlier: &earlier };
            if self.is_checkpoint() && missing.len() == self.selected.len() {
                site.remove_checkpoint()?;
            } else if let Some((_, old)) = held.filter(|_| !is_same_version) {
                site.remove_old_version(old)?;
            }
            if placed.content.form == Form::Folder {
                site.put(&placed.path, &Item::Folder, None)?;
            }
            for position in missing {
                site.put(&self.path_of(*position), &self.members.entries[*position].item, staged(*position))?;
            }
            if self.wanted.is_uploaded || self.is_checkpoint() {
                return Ok(());
            }
            let names = self.selected.iter().map(|position| self.members.entries[*position].path.as_str());
            let output = self.root.join(&placed.path);
            outputs::note_copy(&self.records, self.list.run, &output, names.chain([""]), is_same_version)
        })??;
        if is_same_version && !self.is_checkpoint() {
            return Ok(());
        }
        let origin = if self.wanted.is_uploaded { Origin::Upload } else { Origin::Copy };
        let (owner, placed) = (self.list.owner.clone(), placed.clone());
        self.holdings.save(&Holding { owner, placed, origin, sources: Default::default() })
    }
}

impl Site<'_> {
    fn remove_checkpoint(&mut self) -> io::Result<()> {
        let path = &self.placing.wanted.placed.path;
        if self.folder.look(path)?.is_some_and(|found| found.is_dir()) {
            remove_tree(&self.placing.root.join(path));
        }
        Ok(())
    }

    /// Removes the members of another version of the content that the new one does not have.
    fn remove_old_version(&mut self, old: &Members) -> io::Result<()> {
        let Placing { members, selected, wanted, .. } = self.placing;
        let is_selected = |path: &str| {
            selected.binary_search_by(|position| members.entries[*position].path.as_str().cmp(path)).is_ok()
        };
        for entry in
            old.entries.iter().filter(|it| members.find(&it.path) != Some(&it.item) && !is_selected(&it.path))
        {
            let path = join(&wanted.placed.path, &entry.path);
            if self.folder.look(&path)?.is_some_and(|found| !found.is_dir()) {
                self.discard(&path)?;
            }
            for emptied in [&*path].into_iter().chain(folders_above(&path).rev()) {
                let is_kept =
                    inside(&wanted.placed.path, emptied).is_none_or(|it| members.find(it).is_some());
                if is_kept || (!self.folder.remove_empty_folder(emptied) && emptied != path) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn put(&mut self, path: &str, item: &Item, staged: Option<PathBuf>) -> io::Result<()> {
        if matches!(item, Item::Link { .. })
            && inside(".highwater", path).is_some_and(|it| !it.starts_with("parts/"))
        {
            return Err(io::Error::other("Highwater's own folder cannot hold a link"));
        }
        match self.folder.look(path)? {
            Some(found) if found.is_dir() && *item == Item::Folder => return Ok(()),
            // The rename replaces it in one step, so a task that is reading it never finds the path empty.
            Some(found) if found.is_file() && staged.is_some() && self.is_spare_copy(path) => {}
            Some(_) => self.discard(path)?,
            None => {}
        }
        let made = self.make(path, item, staged.as_deref());
        if !made.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotADirectory) {
            return made;
        }
        for above in folders_above(path) {
            if self.folder.look(above)?.is_some_and(|found| !found.is_dir()) {
                if inside(&self.placing.wanted.placed.path, above).is_none() {
                    return Err(io::Error::other(format!(
                        "{above} is a file or a link on this node, and not a folder"
                    )));
                }
                self.discard(above)?;
            }
        }
        self.make(path, item, staged.as_deref())
    }

    fn make(&mut self, path: &str, item: &Item, staged: Option<&Path>) -> io::Result<()> {
        match item {
            Item::Folder => self.folder.make_folder(path),
            Item::Link { target } => self.folder.make_link(path, Path::new(target)),
            Item::File { digest, .. } => {
                self.folder.move_in(staged.ok_or(ErrorKind::NotFound)?, path)?;
                let modified_ns = self.placing.wanted.placed.content.modified_ns;
                if let Some(found) =
                    self.folder.look(path)?.filter(|it| FileStamp::of(it).modified_ns == modified_ns)
                {
                    remember(&found, *digest);
                }
                Ok(())
            }
        }
    }

    /// Returns true if what is at the path was fetched, and is as it arrived.
    fn is_spare_copy(&mut self, path: &str) -> bool {
        self.earlier.iter().any(|(holding, members)| {
            let item = inside(&holding.placed.path, path).and_then(|member| members.find(member));
            holding.origin != Origin::Made
                && item.is_some_and(|item| *item != Item::Folder && is_at(&mut self.folder, path, item))
        })
    }

    fn discard(&mut self, path: &str) -> io::Result<()> {
        if self.is_spare_copy(path) {
            return self.folder.remove_file(path);
        } else if self.folder.remove_empty_folder(path) {
            return Ok(());
        }
        let Placing { records, list, root, .. } = self.placing;
        let kept = outputs::make_way(records, list.run, &root.join(path))?;
        self.folder.forget_folders();
        tracing::info!(
            "{path} was in the way of a version from elsewhere, and is kept as {}",
            kept.display()
        );
        Ok(())
    }
}
