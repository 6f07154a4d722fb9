//! Why an upload was refused.

use std::io;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NoRoom(String),
    #[error("{0}")]
    Unknown(String),
    /// The request does not suit what the coordinator has at present.
    #[error("{0}")]
    Conflict(String),
    #[error("another request is sending this file. Try again when that has ended")]
    Busy,
    #[error("the coordinator cannot use its folder of uploads: {0}")]
    Disk(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}
