//! What a node knows of the files in a run's folder: which version is at a path, and where it came from.
//!
//! There is one small file for each path, so the launcher and the agent need no common lock. A holding says what was
//! put at its path, and a task may have changed that since. One that is missing or damaged says nothing.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use highwater_common::content::{Content, Digest, Form, Item, Placed};
use highwater_common::ids::RunId;
use serde::{Deserialize, Serialize};

use super::beneath::Beneath;
use super::digests::digest_of;
use super::members::{MOST_MEMBERS, Members, folders_above, join};
use crate::files::FileStamp;
use crate::state_dir::{StateDir, create_private};

const ENDING: &str = "json";
const MARK: &str = "fetched";
const MOST_MANIFESTS_IN_MEMORY: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A task made it on this node.
    Made,
    /// It is a copy of an output that another node made.
    Copy,
    Upload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    pub owner: String,
    /// Of a folder that was fetched, the node may have only parts.
    pub placed: Placed,
    pub origin: Origin,
    /// For each member that lies behind a link, its real path from the run's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, String>,
}

impl Holding {
    /// Returns the path from the run's folder at which a member can be read without following a link.
    pub fn source_of(&self, member: &str) -> String {
        self.sources.get(member).cloned().unwrap_or_else(|| join(&self.placed.path, member))
    }

    /// Judges a member by its size and time alone.
    pub fn seems_unchanged(&self, item: &Item, found: &Metadata) -> bool {
        let FileStamp { size, modified_ns } = FileStamp::of(found);
        matches!(item, Item::File { size_bytes, .. } if found.is_file() && size == size_bytes.0)
            && modified_ns <= self.placed.content.modified_ns
    }
}

/// Returns true if exactly this file, link or folder is at the path. It needs the rights of the run's user.
pub fn is_at(folder: &mut Beneath, path: &str, item: &Item) -> bool {
    match item {
        Item::File { digest, size_bytes, .. } => folder.open_file(path).is_ok_and(|(file, found)| {
            found.len() == size_bytes.0 && digest_of(&file, &found).is_ok_and(|it| it == *digest)
        }),
        Item::Link { target } => folder.is_link_to(path, target),
        Item::Folder => folder.look(path).ok().flatten().is_some_and(|found| found.is_dir()),
    }
}

/// A manifest that has been read, with the path of its file.
type Parsed = (PathBuf, Arc<Members>);

/// The manifests that were used last. Each item of a `foreach` may need another part of one large folder.
fn recent_manifests() -> MutexGuard<'static, VecDeque<Parsed>> {
    static RECENT: Mutex<VecDeque<Parsed>> = Mutex::new(VecDeque::new());
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The holdings of one run.
#[derive(Clone, Debug)]
pub struct Holdings {
    folder: PathBuf,
}

impl Holdings {
    pub fn new(state: &StateDir, run: RunId) -> Self {
        Self { folder: Self::of_all_runs(state).join(run.to_string()) }
    }

    pub fn of_all_runs(state: &StateDir) -> PathBuf {
        state.path().join("content/runs")
    }

    fn file(&self, path: &str) -> PathBuf {
        self.folder.join(format!("{}.{ENDING}", Digest::of(path.as_bytes())))
    }

    pub fn at(&self, path: &str) -> Option<Holding> {
        serde_json::from_slice(&fs::read(self.file(path)).ok()?).ok()
    }

    /// Lists the holdings at a path and above it, from the innermost on, with their members.
    pub fn around<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (Holding, Arc<Members>)> + 'a {
        [path].into_iter().chain(folders_above(path).rev()).filter_map(|path| {
            let holding = self.at(path)?;
            let members = self.members(&holding.placed.content)?;
            Some((holding, members))
        })
    }

    fn files_ending_in(&self, ending: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(move |file| file.extension().is_some_and(|own| own == ending))
    }

    pub fn all(&self) -> impl Iterator<Item = Holding> + use<> {
        self.files_ending_in(ENDING).filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok())
    }

    pub fn save(&self, holding: &Holding) -> io::Result<()> {
        self.write(self.file(&holding.placed.path), &serde_json::to_vec(holding)?)
    }

    pub fn forget(&self, path: &str) {
        _ = fs::remove_file(self.file(path));
    }

    /// Notes that fetched files are about to be put at a path. [`super::power_loss`] says why.
    pub fn mark(&self, path: &str) -> io::Result<()> {
        let make = || symlink(path, self.file(path).with_extension(MARK));
        match self.with_folder(make) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    pub fn unmark(&self, path: &str) {
        _ = fs::remove_file(self.file(path).with_extension(MARK));
    }

    pub fn marked(&self) -> Vec<String> {
        let paths = self.files_ending_in(MARK).filter_map(|mark| fs::read_link(mark).ok());
        paths.filter_map(|path| path.into_os_string().into_string().ok()).collect()
    }

    pub fn save_manifest(&self, manifest: &[u8]) -> io::Result<()> {
        self.write(self.folder.join(Digest::of(manifest).to_string()), manifest)
    }

    /// Returns the manifest of a folder, or the target of a link, exactly as it was hashed.
    pub fn manifest_bytes(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let bytes = fs::read(self.folder.join(digest.to_string()))?;
        let damaged = || io::Error::new(ErrorKind::InvalidData, "its manifest is damaged");
        (Digest::of(&bytes) == digest).then_some(bytes).ok_or_else(damaged)
    }

    /// Returns `None` if the content has a manifest, and the node lacks that.
    pub fn members(&self, content: &Content) -> Option<Arc<Members>> {
        if let Some(members) = Members::of_file(content) {
            return Some(Arc::new(members));
        }
        let parse =
            || Members::parse(content.form, &self.manifest_bytes(content.digest).ok()?).ok().map(Arc::new);
        let file = self.folder.join(content.digest.to_string());
        if content.form == Form::Link || !file.exists() {
            return parse();
        }
        let known = {
            let mut recent = recent_manifests();
            recent.iter().position(|(other, _)| *other == file).and_then(|at| recent.remove(at))
        };
        let members = known.map(|(_, members)| members).or_else(parse)?;
        let mut recent = recent_manifests();
        recent.push_front((file, members.clone()));
        let mut total = 0;
        let is_kept = |(_, members): &&Parsed| {
            total += members.entries.len();
            total <= MOST_MEMBERS
        };
        let kept = recent.iter().take(MOST_MANIFESTS_IN_MEMORY).take_while(is_kept).count();
        recent.truncate(kept);
        Some(members)
    }

    pub fn remove_all(&self) {
        recent_manifests().retain(|(file, _)| !file.starts_with(&self.folder));
        _ = fs::remove_dir_all(&self.folder);
    }

    /// Calls `create` again after making the folder, if that was missing.
    fn with_folder<T>(&self, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).and_then(|()| create())
            }
            created => created,
        }
    }

    /// Replaces a file atomically.
    fn write(&self, file: PathBuf, bytes: &[u8]) -> io::Result<()> {
        let draft = file.with_extension(format!("new-{}", nix::unistd::gettid()));
        let opened = self.with_folder(|| create_private(&draft));
        let written = opened?.write_all(bytes).and_then(|()| fs::rename(&draft, file));
        written.inspect_err(|_| _ = fs::remove_file(&draft))
    }
}
