//! Requests about the folders that a node makes for runs without a `workdir`, and the node's answers.
//!
//! Every path of a file is relative to its run's folder.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::outputs::ListedFile;
use crate::content::Placed;
use crate::ids::RunId;
use crate::units::{Bytes, Time};

/// The first revision at which an agent understands a [`FolderRequest`]. An older agent could not read orders that
/// held such a request.
pub const FOLDERS_REVISION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FolderRequest {
    /// The answer is a [`Page`] of the node's [`Folder`]s, in order of their runs' ids.
    Inventory {
        after: Option<RunId>,
    },
    /// The answer is the run's [`Folder`], or null.
    Describe {
        run: RunId,
    },
    /// The answer is a [`Page`] of each [`Entry`] at or beneath `under`, in the order of [`std::path::Path`].
    List {
        run: RunId,
        under: String,
        after: Option<String>,
        limit: usize,
    },
    /// The answer is the bytes themselves, and at most one chunk of them. It is refused if the file has changed.
    Read {
        run: RunId,
        path: String,
        version: String,
        offset: u64,
        length: u64,
    },
    /// Like `List`, for a [`super::OutputEntry`] of each member of these outputs, which are in order of their paths.
    ListOutputs {
        run: RunId,
        outputs: Vec<Placed>,
        under: String,
        after: Option<String>,
        limit: usize,
    },
    /// Like `Read`, for a file that is a declared output or lies in one.
    ReadOutput {
        run: RunId,
        file: ListedFile,
        offset: u64,
        length: u64,
    },
    /// The answer has [`super::FILE_FOLLOWS`] and the bytes of each file in turn, or else [`super::FILE_LEFT_OUT`].
    ReadMany {
        run: RunId,
        files: Vec<ListedFile>,
    },
    Label {
        run: RunId,
        label: Label,
    },
    RemoveIfEmpty {
        run: RunId,
    },
    Remove {
        run: RunId,
    },
}

impl FolderRequest {
    /// Returns the run whose folder this request would remove, or would take the copies of uploads from.
    pub fn removes(&self) -> Option<RunId> {
        match self {
            Self::Label { run, .. } | Self::RemoveIfEmpty { run } | Self::Remove { run } => Some(*run),
            _ => None,
        }
    }
}

/// The payload that was asked for, or a phrase that says why the node cannot give it.
pub type FolderAnswer = Result<Vec<u8>, String>;

const GRANTED: u8 = b'+';
const REFUSED: u8 = b'-';

/// Makes the bytes of a chunk from an answer. Their last byte tells a payload from a refusal.
pub fn encode_answer(answer: FolderAnswer) -> Vec<u8> {
    let (mut bytes, mark) = match answer {
        Ok(payload) => (payload, GRANTED),
        Err(cause) => (cause.into_bytes(), REFUSED),
    };
    bytes.push(mark);
    bytes
}

pub fn decode_answer(mut bytes: Vec<u8>) -> FolderAnswer {
    match bytes.pop() {
        Some(GRANTED) => Ok(bytes),
        _ => Err(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

/// A run's folder on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    pub run: RunId,
    /// The folder's absolute path on the node.
    pub path: String,
    pub is_empty: bool,
    pub label: Option<Label>,
}

/// The facts about an ended run that a node keeps beside the run's folder, because the folder may outlast the
/// coordinator's record of the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub owner: String,
    pub ended_at: Time,
}

/// Something that a listing found in a run's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub file: Result<ServedFile, Omission>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServedFile {
    pub size_bytes: Bytes,
    pub modified_at: Time,
    pub executable: bool,
    /// Changes whenever the file does. In double quotes, it is the file's `ETag`.
    pub version: String,
}

/// Why something in a run's folder cannot be fetched. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    Link,
    Special,
    Unreadable,
    NotUtf8,
    TooDeep,
    /// No copy of a declared output is as its task left it.
    Changed,
    /// A declared output is gone from a node on which a task that follows its own has run.
    Removed,
    /// A declared output is gone for another reason.
    Missing,
}

impl Omission {
    /// Returns true if a download that goes without the entry may be missing data.
    pub fn may_hold_data(self) -> bool {
        !matches!(self, Self::Link | Self::Special | Self::Removed)
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Link => "it is a symbolic link, and links are not followed",
            Self::Special => "it is not a regular file",
            Self::Unreadable => "the run's user may not read it",
            Self::NotUtf8 => "its name is not UTF-8",
            Self::TooDeep => "it is nested too deeply",
            Self::Changed => "it has changed since its task made it. Name the node to fetch it as it is",
            Self::Removed => "it has been removed, probably by a later task",
            Self::Missing => "it has been removed from the node. Submit the run again",
        })
    }
}

/// Returns true if the path is one or more names with single slashes between them, so that it cannot lead out of
/// the folder that it is joined to.
pub fn is_plain_path(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|name| !matches!(name, "" | "." | ".."))
}
