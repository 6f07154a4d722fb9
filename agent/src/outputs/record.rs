//! The record: one small JSON file for each declared output, under `.highwater/` in the run directory.
//!
//! Only the attempt that makes an output writes its file, so nodes need no common lock. A file that is missing or
//! damaged says nothing, and what nothing is known of is never deleted.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::workflow::normalize;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::claims::{self, Claims};
use super::contents::Entry;
use super::stored_path::StoredPath;
use crate::blocking::descriptors::move_high;
use crate::files::{FileStamp, digest};

const OWN_FOLDER: &str = ".highwater";
const CLAIMS: &str = "claims";
/// How many runs a record remembers, in each of its lists.
const MOST_RUNS: usize = 16;

/// What is known of one declared output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The path from the run directory, or an absolute path.
    pub path: StoredPath,
    /// The name of the task that made the output, with its item.
    pub task: String,
    /// The run that made the output, and runs that have reused it. The others that have are known by their claims.
    pub runs: Vec<RunId>,
    /// The runs that made or reused what was there before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_runs: Vec<RunId>,
    /// The task changes the output in place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_updated: bool,
    /// What the task put there.
    pub entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asides: Vec<Aside>,
    /// For each of the last runs in which an attempt failed, how many files that attempt had written here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<(RunId, usize)>,
    /// This is set before an attempt moves anything, and cleared when the attempt is finalized.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
}

impl Record {
    /// Returns true if the output, declared as `name`, is a link to a folder and its task did not make that link.
    pub fn is_users_link(&self, name: &str, output: &Path) -> bool {
        let is_own = self.entries.iter().any(Entry::is_whole);
        name.ends_with('/') && !is_own && output.is_symlink() && output.is_dir()
    }

    pub fn add_run(&mut self, run: RunId) {
        self.replaced_runs.retain(|other| *other != run);
        self.runs.push(run);
        keep_latest(&mut self.runs);
    }

    /// Call it when the output that the earlier runs made is gone.
    pub fn retire_runs(&mut self) {
        self.replaced_runs.append(&mut self.runs);
        keep_latest(&mut self.replaced_runs);
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.runs.retain(|other| *other != run);
        self.replaced_runs.retain(|other| *other != run);
    }
}

pub fn keep_latest<T>(runs: &mut Vec<T>) {
    runs.drain(..runs.len().saturating_sub(MOST_RUNS));
}

/// Files of an output that have been moved out of the way together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aside {
    pub kind: AsideKind,
    /// The path to which the output's own path was moved.
    pub place: StoredPath,
    pub entries: Vec<Entry>,
    /// The attempt that moved the files. `since_ns` is when it began.
    pub attempt: AttemptId,
    pub since_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AsideKind {
    /// What was there when an attempt started.
    Earlier,
    /// What an unsuccessful attempt wrote.
    Failed,
}

/// An attempt in progress, with everything that is needed to roll it back if it is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub attempt: AttemptId,
    pub task: String,
    /// The output whose record the attempt keeps locked while it lives.
    pub locked: StoredPath,
    /// When the attempt began, by the file system's clock. For a task that resumes from a checkpoint, this is when
    /// its first attempt began.
    pub since_ns: i64,
    pub handling: Handling,
    /// The output is a link that the user made to a folder, and the folder's contents are what counts.
    pub follows_link: bool,
    pub may_fail: bool,
    /// A digest of the task's inputs at its start, once they have been looked at.
    pub inputs: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// What was there is set aside, and the attempt makes it anew.
    Remade,
    /// The output has `update: true`, or is one of the task's inputs.
    InPlace,
}

/// The records of one workflow in one run directory.
#[derive(Clone, Debug)]
pub struct Records {
    pub root: PathBuf,
    /// Highwater's folder in `root`.
    pub own: PathBuf,
    pub folder: PathBuf,
    umask: u32,
    /// The claims of the run for which the records are read.
    claims: Option<Arc<Claims>>,
}

impl Records {
    /// If the user cannot write to the run directory, the records go in the task's working directory.
    pub fn new(run_directory: &Path, workdir: &Path, workflow: &str, umask: u32) -> Self {
        let is_usable = run_directory == workdir || Self::can_be_kept_in(run_directory);
        let root = if is_usable { run_directory } else { workdir };
        let own = own_folder(root);
        let readable: String = workflow.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let name = format!("{readable}-{:016x}", digest(&[workflow.as_bytes()]));
        Self { root: root.into(), folder: own.join("records").join(name), own, umask, claims: None }
    }

    pub fn can_be_kept_in(run_directory: &Path) -> bool {
        is_writable(run_directory) || run_directory.join(OWN_FOLDER).exists()
    }

    /// Makes each record that is read show whether the run has reused its output.
    pub fn for_run(self, run: RunId) -> Self {
        Self { claims: Claims::load(&self.folder_for(CLAIMS), run), ..self }
    }

    /// Notes that a run reuses these outputs. Each comes with the run that made it.
    pub fn claim(&self, run: RunId, outputs: &[(PathBuf, RunId)]) -> io::Result<()> {
        if outputs.is_empty() || !self.exist() {
            return Ok(());
        }
        let folder = self.folder_for(CLAIMS);
        self.make_folders(&folder)?;
        claims::remove_oldest(&folder, run);
        let named = outputs.iter().map(|(output, maker)| (self.name(output), *maker));
        claims::append(self.open(&folder.join(run.to_string()))?, named)
    }

    /// Returns true if the run for which the records are read reuses the output with this name.
    pub fn is_claimed(&self, name: &Path) -> bool {
        self.claims.as_ref().is_some_and(|claims| claims.holds(name, &[], 0).is_some())
    }

    /// Returns the workflow's folder for another kind of file than its records.
    pub fn folder_for(&self, kind: &str) -> PathBuf {
        self.own.join(kind).join(self.folder.file_name().unwrap_or_default())
    }

    /// The records in a [`Self::folder`].
    pub fn at(folder: &Path) -> Self {
        let above = |levels| folder.ancestors().nth(levels).unwrap_or(folder).into();
        Self { root: above(3), own: above(2), folder: folder.into(), umask: 0o022, claims: None }
    }

    pub fn exist(&self) -> bool {
        self.folder.exists()
    }

    /// Paths inside the run directory are stored without it, so that it can be moved.
    pub fn stored(&self, path: &Path) -> StoredPath {
        StoredPath(path.strip_prefix(&self.root).unwrap_or(path).into())
    }

    pub fn absolute(&self, stored: &StoredPath) -> PathBuf {
        self.root.join(&stored.0).components().collect()
    }

    /// Returns the canonical spelling of a path: from the run directory if it lies inside that, and otherwise
    /// absolute.
    pub fn name(&self, path: &Path) -> PathBuf {
        let path = normalize(path);
        path.strip_prefix(normalize(&self.root)).map(PathBuf::from).unwrap_or(path)
    }

    /// The file with the record of an output.
    pub fn file(&self, output: &Path) -> PathBuf {
        let hash = Sha256::digest(self.name(output).as_os_str().as_bytes());
        self.folder.join(format!("{:032x}.json", u128::from_le_bytes(std::array::from_fn(|at| hash[at]))))
    }

    pub fn read(&self, output: &Path) -> Option<Record> {
        self.read_file(&self.file(output))
    }

    /// Ignores anything after the JSON. That would be the end of a longer record, which a crash kept from being cut
    /// off.
    fn read_file(&self, path: &Path) -> Option<Record> {
        let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let mut record: Record = serde_json::Deserializer::from_slice(&bytes).into_iter().next()?.ok()?;
        let is_named = |run| record.runs.contains(run) || record.replaced_runs.contains(run);
        if let Some(claims) = self.claims.as_ref().filter(|claims| !is_named(&claims.run)) {
            let written_ns = FileStamp::of(&file.metadata().ok()?).modified_ns;
            match claims.holds(&self.name(&self.absolute(&record.path)), &record.runs, written_ns) {
                Some(true) => record.runs.push(claims.run),
                Some(false) => record.replaced_runs.push(claims.run),
                None => {}
            }
        }
        Some(record)
    }

    pub fn all(&self) -> impl Iterator<Item = Record> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files
            .filter(|file| file.extension().is_some_and(|it| it == "json"))
            .filter_map(|file| self.read_file(&file))
    }

    /// Opens a file in [`Self::folder`] for writing, and makes both if need be.
    pub fn open(&self, file: &Path) -> io::Result<File> {
        let mode = 0o666 & !self.umask;
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).mode(mode).open(file);
        let opened = match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.make_folders(&self.folder).and_then(|()| open())
            }
            // The file is another user's, in a folder that both users may write to.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                fs::remove_file(file).and_then(|()| open())
            }
            opened => opened,
        }?;
        // The launcher's own umask has removed these bits.
        if mode & 0o022 != 0 {
            _ = opened.set_permissions(Permissions::from_mode(mode));
        }
        Ok(opened)
    }

    /// Makes a folder under [`Self::own`], for whoever may use the run directory.
    pub fn make_folders(&self, folder: &Path) -> io::Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        folder.parent().filter(|parent| *parent != self.root).map_or(Ok(()), |it| self.make_folders(it))?;
        make_folder_like(folder, &self.root)?;
        if folder == self.own {
            _ = fs::write(folder.join(".gitignore"), "*\n");
        }
        Ok(())
    }

    /// Overwrites the record in place, which keeps its lock. A record that cannot be written is removed instead,
    /// since an outdated record would mislead. It is an error only if the outdated record stays.
    pub fn write(&self, record: &Record) -> io::Result<()> {
        let file = self.file(&self.absolute(&record.path));
        let write = || {
            let (opened, bytes) = (self.open(&file)?, serde_json::to_vec(record)?);
            opened.write_all_at(&bytes, 0)?;
            opened.set_len(bytes.len() as u64)?;
            nix::unistd::close(opened).map_err(io::Error::from)
        };
        write().or_else(
            |error| if fs::remove_file(&file).is_ok() || !file.exists() { Ok(()) } else { Err(error) },
        )
    }

    /// Locks the record of an output. Returns `None` if another attempt holds the lock.
    pub fn try_lock(&self, output: &Path) -> Option<Lock> {
        Lock::try_exclusive(self.open(&self.file(output)).ok())
    }

    /// The file by which a later attempt asks this one to end.
    pub fn request_to_end(&self, attempt: AttemptId) -> PathBuf {
        self.folder.join(format!("{attempt}.end"))
    }

    pub fn is_asked_to_end(&self, attempt: AttemptId) -> bool {
        // Opening the folder has an NFS client forget that the file was not there.
        fs::read_dir(&self.folder).is_ok() && self.request_to_end(attempt).exists()
    }

    /// Returns whether the attempt is still in progress on any node, or `None` if the file system has no locks to
    /// tell by.
    pub fn is_alive(&self, pending: &Pending) -> Option<bool> {
        let Ok(file) = File::open(self.file(&self.absolute(&pending.locked))) else { return Some(false) };
        match file.try_lock_shared() {
            Ok(()) => file.unlock().ok().map(|()| false),
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }
}

fn is_writable(folder: &Path) -> bool {
    faccessat(AT_FDCWD, folder, AccessFlags::W_OK, AtFlags::AT_EACCESS).is_ok()
}

fn is_sticky(mode: u32) -> bool {
    mode & 0o1000 != 0
}

/// Returns Highwater's folder in a run directory. Users share that folder as they share the run directory. Where they
/// cannot or must not change each other's files, as in `/tmp`, each user but the first gets a folder with their user
/// id in its name.
pub fn own_folder(root: &Path) -> PathBuf {
    let shared = root.join(OWN_FOLDER);
    // With an invalid id, `setfsuid` changes nothing and returns the present id.
    let user = nix::unistd::setfsuid(u32::MAX.into()).as_raw();
    let is_anothers = fs::symlink_metadata(&shared).is_ok_and(|found| found.uid() != user);
    let is_closed = || !is_writable(&shared) || fs::metadata(root).is_ok_and(|root| is_sticky(root.mode()));
    if is_anothers && is_closed() { root.join(format!("{OWN_FOLDER}-{user}")) } else { shared }
}

/// Makes a folder that is open to the same users as `model`, so that a file which moves between them is too.
pub fn make_folder_like(folder: &Path, model: &Path) -> io::Result<()> {
    let mode = fs::metadata(model).map_or(0o700, |model| model.mode() & 0o7777 | 0o700);
    // In a sticky folder, users may not change each other's files.
    let mode = if is_sticky(mode) { mode & 0o755 } else { mode };
    match DirBuilder::new().mode(mode).create(folder) {
        Ok(()) if mode & 0o2022 != 0 => _ = fs::set_permissions(folder, Permissions::from_mode(mode)),
        Err(error) if !folder.is_dir() => return Err(error),
        _ => {}
    }
    Ok(())
}

/// A lock that the kernel, or an NFS server, releases when its holder dies. If the file system has no locks, or the
/// file cannot be opened, every lock is granted.
#[derive(Debug)]
pub struct Lock(Option<File>);

impl Lock {
    pub fn try_exclusive(file: Option<File>) -> Option<Self> {
        let is_taken = file.as_ref().is_some_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock)));
        (!is_taken).then(|| Self(file.map(move_high)))
    }

    pub fn try_shared(file: Option<File>) -> Option<Self> {
        let is_taken =
            file.as_ref().is_some_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)));
        (!is_taken).then(|| Self(file.map(move_high)))
    }

    /// Takes a shared lock, and waits while the file is locked exclusively.
    pub fn shared(file: Option<File>) -> Self {
        let file = file.map(move_high);
        if let Some(file) = &file {
            _ = file.lock_shared();
        }
        Self(file)
    }

    /// The present time by the clock of the file system, which may not be this node's.
    pub fn now_ns(&self) -> Option<i64> {
        use nix::sys::time::TimeSpec;
        let file = self.0.as_ref()?;
        nix::sys::stat::futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW).ok()?;
        Some(FileStamp::of(&file.metadata().ok()?).modified_ns)
    }
}

impl Drop for Lock {
    /// Closing the file would not release the lock while a child that is being spawned has a copy of the descriptor.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            _ = file.unlock();
        }
    }
}
