//! What a node and its S3 process say to each other.
//!
//! The process runs as a task's user, and is the only part of Highwater that sends requests to S3. It reads an
//! [`Opening`] and then one [`Request`] after another from its stdin, and answers each on its stdout. Every message is
//! a line of JSON. When its stdin closes, it takes back what it has begun and ends.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::content::Digest;
use crate::units::Bytes;
use crate::workflow::remote::{OBJECTS_FOLDER, url_or_path};
use crate::workflow::{Input, Secret};

/// The first argument of the binary in this mode.
pub const S3_MODE: &str = "s3-process";
/// The most objects that one prefix or glob may stand for.
pub const MAX_OBJECTS: usize = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// The folder that relative paths of secrets and of settings start from.
    pub workdir: PathBuf,
    pub secrets: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// How often a call is made that meets a passing fault, unless `AWS_MAX_ATTEMPTS` says otherwise.
    pub tries: u32,
    pub work: Work,
}

/// Each variant names what it answers with, inside a `Result` whose error is a [`Fault`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Answers with a `Result<Found, Fault>` for each input.
    Look(Vec<Input>),
    /// Answers with [`Downloaded`].
    Download(Download),
    /// Checks that the outputs' buckets can be reached, and removes the copies that are in the way of those outputs
    /// which are not `kept`. Answers with `()`.
    MakeWay { folders: Folders, outputs: Vec<String>, kept: Vec<String> },
    /// Answers with a `Vec<Object>` for each output.
    Upload { folders: Folders, outputs: Vec<String>, in_place: Vec<String> },
}

/// Where copies are kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folders {
    /// The run directory. Every object is downloaded into it.
    pub project: PathBuf,
    /// The task's working directory. If it is another folder, it gets a hard link to each copy.
    pub workdir: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    pub folders: Folders,
    pub objects: Vec<Object>,
    /// Copies at and under these paths are removed, if their objects are gone.
    pub mirrored: Vec<String>,
    /// The copies of these objects are removed, as the task is not to see them.
    pub left_out: Vec<String>,
    /// The task changes the files at and under these paths, so they must not be links to other copies.
    pub in_place: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Downloaded {
    /// What crossed the network.
    pub bytes: Bytes,
    pub time: Duration,
    /// The positions of the objects that did, among those that were asked for.
    pub transferred: Vec<usize>,
}

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// The local path that stands for its URL.
    pub path: String,
    pub size: Bytes,
    /// It has no quotes. It is `None` if the server gave none.
    pub etag: Option<String>,
    /// Seconds since the Unix epoch.
    pub modified_s: i64,
    /// The endpoint that has it, which is empty for AWS.
    pub endpoint: String,
}

impl Object {
    /// Returns a digest that changes with the object's content. Successes keep it, so it must never be made otherwise.
    pub fn version(&self) -> u64 {
        let mark = self.etag.clone().unwrap_or_else(|| self.modified_s.to_string());
        let digest = Digest::of(format!("{} {mark}", self.size.0).as_bytes());
        u64::from_le_bytes(std::array::from_fn(|at| digest.0.as_bytes()[at]))
    }

    /// Tells this version of this object from all others, on any server.
    pub fn identity(&self) -> Digest {
        Digest::of(format!("{} {} {}", self.version(), self.endpoint, self.path).as_bytes())
    }

    /// Returns the file in a run directory that holds as much of the object as has arrived.
    pub fn partial_file(&self, project: &Path) -> PathBuf {
        notes_folder(project).join(format!("{}.part", self.identity()))
    }
}

/// What an input stands for. Both lists are sorted, and are empty if there is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// The input's own path, or each object and folder that its glob matches.
    pub matches: Vec<String>,
    /// All the objects that are, or lie under, those matches.
    pub objects: Vec<Object>,
}

impl Found {
    pub fn size(&self) -> Bytes {
        self.objects.iter().map(|object| object.size).sum()
    }
}

/// Returns the folder with all that is known about the copies in a folder. No bucket can have its name.
pub fn notes_folder(root: &Path) -> PathBuf {
    root.join(OBJECTS_FOLDER).join(".notes")
}

/// Returns the file that is locked while any copy of a run directory is in use.
pub fn use_lock(project: &Path) -> PathBuf {
    notes_folder(project).join("in-use")
}

/// Returns true if a path is this file or folder, or lies in it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// It never holds credentials, nor any text of the server's besides an error's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    /// A phrase, with the way out where one is known.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The network or the server has failed, and may work later.
    Passing,
    /// The object was replaced or removed after it had been looked at.
    Changed,
    /// The credentials do not allow this, or their file cannot be read.
    Denied,
    /// This node has a fault, such as a full disk.
    Node,
    /// The task or its settings are wrong.
    Task,
}

impl Fault {
    pub fn new(cause: Cause, reason: impl Display) -> Self {
        Self { cause, reason: reason.to_string() }
    }

    /// Puts what was being done in front, as in `could not get s3://lab/a: access is denied`.
    pub fn on_trying(self, verb: &str, path: &str) -> Self {
        Self { reason: format!("could not {verb} {}: {}", url_or_path(path), self.reason), ..self }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        let is_forbidden = error.kind() == std::io::ErrorKind::PermissionDenied;
        let cause = if is_forbidden { Cause::Task } else { Cause::Node };
        Self::new(cause, format!("a local file under .highwater cannot be used: {error}"))
    }
}
