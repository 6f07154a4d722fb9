//! Requests for logs and for the files in run folders, and the chunks in which agents answer them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::folders::FolderRequest;
use super::inquiry::Inquiry;
use crate::ids::AttemptId;

/// The largest chunk of a log or a file that is sent at once.
pub const LOG_CHUNK_BYTES: usize = 1 << 20;

/// Asks an agent for one [`LogChunk`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRequest {
    pub request: Uuid,
    #[serde(flatten)]
    pub subject: Subject,
}

/// It has no tag, so that an agent of any revision can read a request for a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Subject {
    /// Part of an attempt's log. The offset counts every byte that the attempt wrote, including dropped parts.
    Log { attempt: AttemptId, offset: u64 },
    /// The chunk holds the bytes that [`super::encode_answer`] makes.
    Folder { folder: FolderRequest },
    /// The chunk holds the bytes that [`super::encode_answer`] makes, of the answer as JSON.
    Inquiry { inquiry: Box<Inquiry> },
    /// A caller waits for this node. The agent sends no chunk, but connects to [`super::join_tunnel_route`].
    Tunnel { tunnel: Uuid },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub request: Uuid,
    /// Where the bytes start. This is past the requested offset if part of the log was dropped.
    pub offset: u64,
}

/// An agent's answer to a [`LogRequest`]. For a log it has up to [`LOG_CHUNK_BYTES`], and is empty at the log's
/// present end and if there is no log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub position: LogPosition,
    pub bytes: Vec<u8>,
}
