//! What a node says about the declared outputs in a run's folder, and how several files are read from it at once.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::content::Item;
use crate::units::Bytes;

/// In the answer with several files, one of these comes for each. The file's bytes follow only the first.
pub const FILE_FOLLOWS: u8 = b'+';
pub const FILE_LEFT_OUT: u8 = b'-';

/// A declared output that is a file or a link, or one member of an output that is a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputEntry {
    pub path: String,
    /// The path of the declared output.
    pub output: String,
    /// What its task left there. `None` if the node lacks the manifest that would say so.
    pub item: Option<Item>,
    pub presence: Presence,
}

/// How a file looks by its size. Only reading it shows whether it has its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    There,
    Changed,
    Gone,
}

/// Names a file as a listing has shown it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ListedFile {
    pub path: String,
    pub size_bytes: Bytes,
    pub version: String,
    /// The declared output that the file is, or lies in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}
