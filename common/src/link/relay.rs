//! Requests for logs, and the chunks in which agents answer them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ids::AttemptId;

/// The largest chunk of a log that is sent at once.
pub const LOG_CHUNK_BYTES: usize = 1 << 20;

/// Asks for part of an attempt's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRequest {
    pub request: Uuid,
    pub attempt: AttemptId,
    /// The offset counts every byte that the attempt wrote, including parts that were dropped.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub request: Uuid,
    /// Where the bytes start. This is past the requested offset if part of the log was dropped.
    pub offset: u64,
}

/// Up to [`LOG_CHUNK_BYTES`] of a log. The chunk is empty at the log's present end, and if there is no log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub position: LogPosition,
    pub bytes: Vec<u8>,
}
