//! The reasons why a coordinator cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::auth::TokenError;
use crate::store::StoreError;
use crate::tls::TlsError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {path}: {source}")]
    File { path: PathBuf, source: io::Error },
    #[error("another coordinator is using {0}. Stop it, or choose another --state-dir")]
    InUse(PathBuf),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("{path} is damaged: {cause}. Cancel this coordinator's Slurm jobs, and remove it")]
    Allocations { path: PathBuf, cause: serde_json::Error },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Token(#[from] TokenError),
}
