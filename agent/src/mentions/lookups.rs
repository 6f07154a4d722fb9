//! Remembers what is at the paths that commands may name. Most words name nothing, and many tasks have the same.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::files::Stat;

/// After this many names that are not in a folder, listing the folder is cheaper than asking for more.
const MISSES_BEFORE_LISTING: usize = 64;
/// All is forgotten when this much is remembered, since most of it then belongs to a single task.
const MOST_REMEMBERED: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File {
        stat: Stat,
        is_executable: bool,
    },
    Folder,
    /// Nothing is there, or something like a device.
    Other,
}

#[derive(Debug, Default)]
struct Folder {
    kinds: HashMap<String, Kind>,
    misses: usize,
    /// All the names in the folder, once it has been listed.
    names: Option<HashSet<OsString>>,
}

#[derive(Debug, Default)]
pub struct Lookups {
    absolute: HashMap<String, Folder>,
    relative: HashMap<String, Folder>,
    remembered: usize,
}

impl Lookups {
    /// Call it before the working directory changes.
    pub fn forget_relative_paths(&mut self) {
        self.relative.clear();
    }

    pub fn kind(&mut self, workdir: &Path, path: &str) -> Kind {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.kind_in(workdir, folder, name)
    }

    pub fn kind_in(&mut self, workdir: &Path, folder: &str, name: &str) -> Kind {
        if self.remembered >= MOST_REMEMBERED {
            *self = Self::default();
        }
        let folders = if folder.starts_with('/') { &mut self.absolute } else { &mut self.relative };
        if let Some(kind) = folders.get(folder).and_then(|known| known.recall(name)) {
            return kind;
        }
        self.remembered += 1;
        folders.entry(folder.into()).or_default().look_up(&workdir.join(folder), name)
    }
}

impl Folder {
    fn recall(&self, name: &str) -> Option<Kind> {
        let is_listable = !matches!(name, "" | "." | "..");
        match &self.names {
            Some(names) if is_listable && !names.contains(OsStr::new(name)) => Some(Kind::Other),
            _ => self.kinds.get(name).copied(),
        }
    }

    fn look_up(&mut self, folder: &Path, name: &str) -> Kind {
        let kind = match fs::metadata(folder.join(name)) {
            Ok(found) if found.is_file() => {
                Kind::File { stat: Stat::of(&found), is_executable: found.mode() & 0o111 != 0 }
            }
            Ok(found) if found.is_dir() => Kind::Folder,
            _ => Kind::Other,
        };
        if kind == Kind::Other {
            self.misses += 1;
            if self.misses == MISSES_BEFORE_LISTING {
                self.names = names_in(folder);
            }
        }
        self.kinds.insert(name.into(), kind);
        kind
    }
}

/// Returns `None` for a folder that cannot be listed.
fn names_in(folder: &Path) -> Option<HashSet<OsString>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| entry.ok().map(|entry| entry.file_name())).collect(),
        Err(error) => {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory).then(HashSet::new)
        }
    }
}
