//! `server.json`, the file in which a coordinator tells the clients of its state directory where it listens.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use highwater_agent::gpus;
use highwater_common::VERSION;
use highwater_coordinator::Coordinator;
use serde::{Deserialize, Serialize};

use crate::daemon::allocation::current_job_id;
use crate::failure::Failure;

const FILE_NAME: &str = "server.json";

/// The content of the file. The coordinator holds a lock on the file for as long as it listens, so a client never
/// sends its token to a port that has passed to someone else.
#[derive(Serialize, Deserialize)]
pub struct ServerInfo {
    pub(super) url: String,
    pub(super) pid: u32,
    pub(super) version: String,
    /// True for a local server, which has its own agent, and false for a cluster's coordinator.
    pub(super) local: bool,
    /// The GPUs that the server's environment lets it use.
    #[serde(default)]
    pub(super) gpus: Option<String>,
    /// The Slurm job that the server is part of, and ends with.
    #[serde(default)]
    pub(super) job: Option<String>,
}

impl ServerInfo {
    pub fn of(coordinator: &Coordinator, local: bool) -> Self {
        let mut address = coordinator.address();
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Self {
            url: format!("{}://{address}", coordinator.scheme()),
            pid: std::process::id(),
            version: VERSION.into(),
            local,
            gpus: gpus::visible(),
            job: current_job_id(),
        }
    }

    /// Returns `None` if no coordinator is using the state directory.
    pub(super) fn read(state_dir: &Path) -> Option<Self> {
        let file = File::open(state_dir.join(FILE_NAME)).ok()?;
        let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !is_held {
            return None;
        }
        serde_json::from_reader(io::BufReader::new(file)).ok()
    }
}

/// A published [`ServerInfo`], which is withdrawn when this is dropped.
pub struct Announcement {
    path: PathBuf,
    file: File,
}

impl Announcement {
    pub fn publish(state_dir: &Path, info: &ServerInfo) -> Result<Self, Failure> {
        let (path, draft) = (state_dir.join(FILE_NAME), state_dir.join("server.json.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.lock()?;
            file.write_all(&serde_json::to_vec(info)?)?;
            std::fs::rename(&draft, &path)?;
            Ok(file)
        };
        let file = write().map_err(|error: io::Error| {
            Failure::Internal(format!("cannot write {}: {error}", path.display()))
        })?;
        Ok(Self { path, file })
    }

    /// Whether the state directory has been removed.
    pub fn has_vanished(&self) -> bool {
        self.file.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) == 0)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if !self.has_vanished() {
            _ = std::fs::remove_file(&self.path);
        }
    }
}
