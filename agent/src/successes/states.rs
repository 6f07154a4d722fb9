//! Finds the files behind a path or a glob, and takes their states.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::s3::Object;
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::is_object;

use super::content::{self, Budget};
use super::entry::FileState;
use super::site::Site;
use crate::files::{Stat, is_own_folder};
use crate::listing::glob;

/// A file or an empty folder that is there now.
#[derive(Debug)]
pub struct Found {
    /// As in [`FileState::path`].
    pub path: String,
    pub full: PathBuf,
    pub stat: Stat,
}

impl Found {
    /// `spelt` is absolute, or relative to the working directory.
    pub fn file(site: &Site, spelt: &Path, stat: Stat) -> Self {
        Self { path: site.project_path(spelt), full: site.workdir().join(spelt), stat }
    }

    fn empty_folder(site: &Site, spelt: &Path) -> Self {
        let mut found = Self::file(site, spelt, Stat::default());
        found.path.push('/');
        found
    }

    pub fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    pub(super) fn state(self, site: &Site, budget: &mut Budget) -> FileState {
        let Self { path, full, stat } = self;
        if path.ends_with('/') {
            return FileState { path, ..FileState::default() };
        }
        let (content, target) = (budget.hash(&full, &stat), site.target(&full, &path));
        let Stat { size, modified_ns, changed_ns, inode, .. } = stat;
        FileState { path, size, modified_ns, changed_ns, inode, content, target }
    }
}

/// Returns the file at a path, or everything in the folder there, sorted by path.
pub fn find(site: &Site, spelt: &str) -> Vec<Found> {
    if is_object(spelt) {
        return of_objects(site, &site.objects_at(&spelt.into()));
    }
    let mut all = Vec::with_capacity(1);
    add(site, Path::new(spelt), &mut all);
    in_order(all)
}

/// Works like [`find`], for a glob too.
pub fn find_input(site: &Site, input: &Input) -> Vec<Found> {
    let Input::Glob { glob } = input else { return find(site, input.text()) };
    if is_object(glob) {
        return of_objects(site, &site.objects_at(input));
    }
    let mut all = Vec::new();
    for spelt in glob::expand(site.workdir(), glob).unwrap_or_default() {
        // A broken link is listed, since it would make the task fail.
        if !add(site, Path::new(&spelt), &mut all) {
            all.push(Found::file(site, Path::new(&spelt), Stat::default()));
        }
    }
    in_order(all)
}

/// An object's version takes the place of its time, so it is unchanged exactly while its ETag is.
pub fn of_objects(site: &Site, objects: &[Object]) -> Vec<Found> {
    let found = |object: &Object| {
        let stat =
            Stat { size: object.size.0, modified_ns: object.version().cast_signed(), ..Stat::default() };
        Found::file(site, Path::new(&object.path), stat)
    };
    in_order(objects.iter().map(found).collect())
}

/// Returns those of the listed files that are still there.
pub fn find_listed(site: &Site, files: &[FileState]) -> Vec<Found> {
    let find = |file: &FileState| {
        let full = site.root().join(&file.path);
        Some(Found { path: file.path.clone(), stat: Stat::of(&fs::metadata(&full).ok()?), full })
    };
    files.iter().filter_map(find).collect()
}

pub fn in_order(mut all: Vec<Found>) -> Vec<Found> {
    all.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    all.dedup_by(|one, other| one.path == other.path);
    all
}

/// Returns false if nothing is at the path.
fn add(site: &Site, spelt: &Path, all: &mut Vec<Found>) -> bool {
    let full = site.workdir().join(spelt);
    let Ok(metadata) = fs::metadata(&full) else { return false };
    if metadata.is_dir() {
        add_folder(site, spelt, &metadata, all);
    } else {
        all.push(Found { path: site.project_path(spelt), full, stat: Stat::of(&metadata) });
    }
    true
}

/// Links are followed, except to an ancestor of the folder, which could lead through the whole file system.
fn add_folder(site: &Site, top: &Path, metadata: &Metadata, all: &mut Vec<Found>) {
    let real = |spelt: &Path| fs::canonicalize(site.workdir().join(spelt)).unwrap_or_default();
    // Each folder is read once, so neither links nor bind mounts can lead in a circle.
    let mut visited = HashSet::from([(metadata.dev(), metadata.ino())]);
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(site.workdir().join(&folder)).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries.filter(|entry| !is_own_folder(&entry.file_name())).collect();
        // The order decides under which name a folder is listed that can be reached in two ways.
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        if entries.is_empty() {
            all.push(Found::empty_folder(site, &folder));
        }
        for entry in entries {
            let spelt = folder.join(entry.file_name());
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let Ok(found) = (if is_link { fs::metadata(entry.path()) } else { entry.metadata() }) else {
                continue;
            };
            let leads_up = || is_link && real(top).starts_with(real(&spelt));
            if !found.is_dir() {
                all.push(Found::file(site, &spelt, Stat::of(&found)));
            } else if !leads_up() && visited.insert((found.dev(), found.ino())) {
                folders.push(spelt);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Untouched,
    /// The file holds the same, but has been touched, copied or moved.
    Alike,
    Different,
}

/// Compares a listed file with what is at `full` now. The content is read only if the inode or its times differ.
pub fn likeness(site: &Site, then: &FileState, full: &Path, now: &Stat) -> Likeness {
    let has_same_time = then.modified_ns == now.modified_ns;
    if then.size != now.size {
        return Likeness::Different;
    } else if has_same_time && (then.changed_ns, then.inode) == (now.changed_ns, now.inode) {
        return Likeness::Untouched;
    }
    // A link that leads to another file counts as a change, since a program may read what lies beside that file.
    let leads_elsewhere = then.target.is_some_and(|[absolute, from_root]| {
        site.target(full, &then.path).is_some_and(|now| now[0] != absolute && now[1] != from_root)
    });
    let holds_the_same = || match then.content {
        Some(hash) => content::hash(full, now) == Some(hash),
        None => has_same_time,
    };
    if !leads_elsewhere && holds_the_same() { Likeness::Alike } else { Likeness::Different }
}
