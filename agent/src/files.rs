//! The size, age and identity of a task's inputs and outputs.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::link::FileFacts;
use highwater_common::units::Bytes;
use highwater_common::workflow::Input;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::listing::glob;

/// Up to this size, the content of a file that is named directly is part of its identity.
pub const SMALL_FILE: Bytes = Bytes::kib(64);

/// The size and time of one file, by which a change to it is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp {
    pub size: u64,
    pub modified_ns: i64,
}

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified_ns =
            metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Self { size: metadata.len(), modified_ns }
    }

    pub fn facts(self) -> FileFacts {
        FileFacts { size: Bytes(self.size), modified_ns: self.modified_ns, ..FileFacts::default() }
    }
}

/// What the kernel says of one file. If all of it is the same, the file has not been changed or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stat {
    pub size: u64,
    pub modified_ns: i64,
    /// The time of the inode's last change, which no user can set.
    pub changed_ns: i64,
    pub device: u64,
    pub inode: u64,
    /// True for a regular file.
    pub is_file: bool,
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        let FileStamp { size, modified_ns } = FileStamp::of(metadata);
        let changed_ns = metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec());
        let (device, inode, is_file) = (metadata.dev(), metadata.ino(), metadata.is_file());
        Self { size, modified_ns, changed_ns, device, inode, is_file }
    }

    pub fn stamp(self) -> FileStamp {
        FileStamp { size: self.size, modified_ns: self.modified_ns }
    }
}

/// Returns true for the name of a folder that Highwater keeps among a user's files.
pub fn is_own_folder(name: &OsStr) -> bool {
    name == ".highwater" || name.as_bytes().starts_with(b".highwater-")
}

/// Returns the path of the directory entry that `name` names. It drops a trailing slash, which would follow a link.
pub fn entry_of(workdir: &Path, name: &str) -> PathBuf {
    workdir.join(name).components().collect()
}

pub fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Hashes the parts together. Digests are stored, so the result must never change.
pub fn digest(parts: &[&[u8]]) -> u64 {
    let hash = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

/// Returns the facts of an input and its paths, spelt as the input spells them and sorted by their bytes.
///
/// A glob that matches nothing is [`io::ErrorKind::NotFound`], like a missing file.
pub fn look(workdir: &Path, input: &Input) -> io::Result<(FileFacts, Vec<String>)> {
    FileInspector::new(workdir).look(input)
}

/// Looks at the files of one task.
pub struct FileInspector<'a> {
    workdir: &'a Path,
    /// These paths are treated as missing.
    pub left_out: HashSet<PathBuf>,
    /// If this is `Some`, each file that is looked at is added to it.
    pub seen: Option<Vec<(PathBuf, FileStamp)>>,
    /// The matches of the globs that are not to be expanded here.
    pub known_matches: HashMap<String, Vec<String>>,
    real_folders: HashMap<PathBuf, PathBuf>,
}

impl<'a> FileInspector<'a> {
    pub fn new(workdir: &'a Path) -> Self {
        Self {
            workdir,
            left_out: HashSet::new(),
            seen: None,
            known_matches: HashMap::new(),
            real_folders: HashMap::new(),
        }
    }

    /// Works like [`look`].
    pub fn look(&mut self, input: &Input) -> io::Result<(FileFacts, Vec<String>)> {
        let mut paths = match input {
            Input::Path(path) => return Ok((self.facts(path)?, vec![path.clone()])),
            Input::Glob { glob } => match self.known_matches.get(glob) {
                Some(matches) => matches.clone(),
                None => glob::expand(self.workdir, glob)?,
            },
        };
        paths.retain(|path| !self.is_left_out(path));
        if paths.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "nothing matches it"));
        }
        let mut total = FileFacts { modified_ns: i64::MIN, ..FileFacts::default() };
        for path in &paths {
            let found = self.file_or_folder(path).map(|(facts, _)| facts);
            let found = found.map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
            add(&mut total, Path::new(path), found);
        }
        Ok((total, paths))
    }

    pub fn is_left_out(&self, name: &str) -> bool {
        !self.left_out.is_empty() && self.workdir.join(name).ancestors().any(|it| self.left_out.contains(it))
    }

    /// Returns the facts of a file, or the total size and newest time of everything in a folder.
    pub fn facts(&mut self, name: &str) -> io::Result<FileFacts> {
        if self.is_left_out(name) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (mut facts, metadata) = self.file_or_folder(name)?;
        // Files under /proc have no size, and change all the time.
        if metadata.is_file() && (1..=SMALL_FILE.0).contains(&metadata.len()) {
            let content = fs::read(self.workdir.join(name)).unwrap_or_default();
            facts.identity = facts.identity.wrapping_add(digest(&[&content]));
        }
        Ok(facts)
    }

    fn file_or_folder(&mut self, name: &str) -> io::Result<(FileFacts, Metadata)> {
        let (spelt, path) = (self.workdir.join(name), entry_of(self.workdir, name));
        let own = fs::symlink_metadata(&path)?;
        let (metadata, real) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(file)) if !own.is_symlink() && !name.ends_with('/') => {
                (own, self.real_folder(folder).join(file))
            }
            // A link may lead to a pipe, which has no path.
            _ => (fs::metadata(&spelt)?, fs::canonicalize(&path).unwrap_or_default()),
        };
        let mut facts =
            if metadata.is_dir() { self.folder(&path, &metadata, &real) } else { self.file(path, &metadata) };
        facts.identity = facts.identity.wrapping_add(self.place(&real));
        Ok((facts, metadata))
    }

    fn real_folder(&mut self, folder: &Path) -> &Path {
        if !self.real_folders.contains_key(folder) {
            self.real_folders
                .insert(folder.into(), fs::canonicalize(folder).unwrap_or_else(|_| folder.into()));
        }
        &self.real_folders[folder]
    }

    /// Returns a digest of a file's real path. The path is taken from the working directory, which nodes may have
    /// mounted at different places.
    fn place(&mut self, real: &Path) -> u64 {
        let inside = real.strip_prefix(self.real_folder(self.workdir)).unwrap_or(real);
        digest(&[inside.as_os_str().as_bytes()])
    }

    fn file(&mut self, path: PathBuf, metadata: &Metadata) -> FileFacts {
        let mark = FileStamp::of(metadata);
        if let Some(seen) = self.seen.as_mut().filter(|_| metadata.is_file()) {
            seen.push((path, mark));
        }
        mark.facts()
    }

    /// Links are followed, except to an ancestor of the folder, which could lead through the whole file system.
    fn folder(&mut self, path: &Path, top: &Metadata, real: &Path) -> FileFacts {
        let mut total = FileFacts { modified_ns: FileStamp::of(top).modified_ns, ..FileFacts::default() };
        // Each folder is read once, so neither links nor bind mounts can lead in a circle.
        let mut visited = HashSet::from([(top.dev(), top.ino())]);
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(path.join(&folder)).into_iter().flatten().flatten();
            let mut entries: Vec<_> = entries.filter(|entry| !is_own_folder(&entry.file_name())).collect();
            entries.retain(|entry| !self.left_out.contains(&entry.path()));
            entries.sort_by_cached_key(fs::DirEntry::file_name);
            if entries.is_empty() {
                add(&mut total, &folder, FileFacts::default());
            }
            for entry in entries {
                let (name, own_path) = (folder.join(entry.file_name()), entry.path());
                let Ok(metadata) = fs::metadata(&own_path) else { continue };
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    let target = fs::canonicalize(&own_path).unwrap_or_default();
                    let link = digest(&[name.as_os_str().as_bytes(), &self.place(&target).to_le_bytes()]);
                    total.identity = total.identity.wrapping_add(link);
                    if metadata.is_dir() && real.starts_with(&target) {
                        continue;
                    }
                }
                if !metadata.is_dir() {
                    let file = self.file(own_path, &metadata);
                    add(&mut total, &name, file);
                } else if visited.insert((metadata.dev(), metadata.ino())) {
                    folders.push(name);
                }
            }
        }
        total
    }
}

/// Adds a file to a total. Digests are summed, so the order of the files does not matter.
pub fn add(total: &mut FileFacts, name: &Path, file: FileFacts) {
    // A folder's digest already covers every change, so its time is left out.
    let modified_ns = if file.digest == 0 { file.modified_ns } else { 0 };
    let [size, time, inner] =
        [file.size.0.to_le_bytes(), modified_ns.to_le_bytes(), file.digest.to_le_bytes()];
    total.digest = total.digest.wrapping_add(digest(&[&size, &time, &inner, name.as_os_str().as_bytes()]));
    total.identity = total.identity.wrapping_add(file.identity);
    total.size += file.size;
    total.modified_ns = total.modified_ns.max(file.modified_ns);
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::fixtures::tree;

    #[test]
    fn a_directory_is_summed_through_links_but_not_round_a_loop() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        fs::create_dir_all(data.join("deep")).unwrap();
        fs::write(data.join("deep/a"), [0; 100]).unwrap();
        fs::write(folder.path().join("outside"), [0; 20]).unwrap();
        symlink("../outside", data.join("linked")).unwrap();
        symlink("../..", data.join("deep/loop")).unwrap();
        symlink("nowhere", data.join("broken")).unwrap();
        fs::create_dir(folder.path().join("batch")).unwrap();
        fs::write(folder.path().join("batch/b"), [0; 3]).unwrap();
        symlink("../batch", data.join("batch")).unwrap();
        symlink("../data", folder.path().join("batch/back")).unwrap();
        assert_eq!(look(folder.path(), &"data".into()).unwrap().0.size, Bytes(123));
    }

    fn set_time(path: &Path, seconds: u64) {
        fs::File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }

    #[test]
    fn the_digest_shows_changes_that_leave_the_total_size_and_newest_time_alone() {
        for input in [Input::from("d"), Input::Glob { glob: "d/*".into() }] {
            let digest = |files: [(&str, &str, u64); 2]| {
                let root = tree(&files.map(|(name, content, _)| (name, content)));
                files.iter().for_each(|(name, _, time)| set_time(&root.path().join(name), *time));
                look(root.path(), &input).unwrap().0.digest
            };
            let first = digest([("d/a", "1", 5), ("d/b", "22", 9)]);
            assert_eq!(first, digest([("d/b", "22", 9), ("d/a", "1", 5)]));
            assert_ne!(first, digest([("d/c", "1", 5), ("d/b", "22", 9)]));
            assert_ne!(first, digest([("d/a", "22", 5), ("d/b", "1", 9)]));
            assert_ne!(first, digest([("d/a", "1", 6), ("d/b", "22", 9)]));
        }
    }

    #[test]
    fn a_glob_has_the_facts_that_stored_results_hold_and_must_match() {
        let root = tree(&[("a", "123")]);
        set_time(&root.path().join("a"), 7);
        let look = |glob: &str| look(root.path(), &Input::Glob { glob: glob.into() });
        let facts = FileFacts {
            size: Bytes(3),
            modified_ns: 7_000_000_000,
            digest: 3_915_991_448_306_008_307,
            identity: 0,
        };
        let (found, paths) = look("*").unwrap();
        assert!(found.is_unchanged_since(facts) && paths == ["a"], "{found:?}");
        assert_eq!(look("b*").unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
