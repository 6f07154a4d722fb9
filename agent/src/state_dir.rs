//! The agent's state directory: what is in it, its locks, and the little that must survive a crash.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::link::Workdir;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::task_user::TaskUser;

/// With this mode other users can reach a name inside a folder, but cannot list the folder.
const PASSABLE: u32 = 0o711;
const REGISTRATION: &str = "agent.json";

#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    #[error("cannot use {}: {cause}. Give the agent a state directory that it owns", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("another agent is using {}. Stop it, or give this one a state directory of its own", .0.display())]
    InUse(PathBuf),
    #[error("{} is damaged: {cause}. Remove it, and the agent will start afresh", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
}

/// An agent's id, which stays the same across its restarts, and the number of those starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub agent: Uuid,
    pub epoch: u32,
}

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> StateDirError {
    move |cause| StateDirError::Unusable { path: path.into(), cause }
}

pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}

impl StateDir {
    pub const RUN_FOLDERS: &str = "work";

    /// Makes the directory if it is missing. Other users can at most pass through it, to reach the folders of their
    /// runs.
    pub fn create(path: &Path) -> Result<Self, StateDirError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable(path))?;
        let mode = if crate::task_user::can_switch_users() { PASSABLE } else { 0o700 };
        fs::set_permissions(path, Permissions::from_mode(mode)).map_err(unusable(path))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self, StateDirError> {
        let handle = File::open(path).map_err(unusable(path))?;
        Ok(Self { path: std::path::absolute(path).map_err(unusable(path))?, handle })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns a path to the launcher's socket that fits the 108 bytes of a socket address, however long the
    /// directory's own path is.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/launcher.sock", self.handle.as_raw_fd()).into()
    }

    /// Returns the folder that holds a folder of logs for each run.
    pub fn all_logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    /// Returns the folder with the logs of a run's attempts.
    pub fn logs(&self, run: RunId) -> PathBuf {
        self.all_logs().join(run.to_string())
    }

    /// Returns the folder that holds the folders of all runs without a `workdir`.
    pub fn run_folders(&self) -> PathBuf {
        self.path.join(Self::RUN_FOLDERS)
    }

    pub fn run_folder(&self, run: RunId) -> PathBuf {
        self.run_folders().join(run.to_string())
    }

    pub fn workdir(&self, run: RunId, workdir: &Workdir) -> PathBuf {
        match workdir {
            Workdir::At(path) => path.clone(),
            Workdir::FreshOf(other, path) => self.run_folder(*other).join(path).components().collect(),
            Workdir::Fresh(path) => self.run_folder(run).join(path).components().collect(),
        }
    }

    /// Makes the folder of a run without a `workdir` if it is missing. Only the run's user may enter it.
    pub fn make_fresh_folder(&self, run: RunId, account: Option<&TaskUser>) -> io::Result<()> {
        let folder = self.run_folder(run);
        DirBuilder::new().recursive(true).mode(PASSABLE).create(self.run_folders())?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        match account {
            Some(user) => std::os::unix::fs::lchown(&folder, Some(user.uid.into()), Some(user.gid.into())),
            None => Ok(()),
        }
    }

    /// Opens a file for appending, and makes it if it is missing.
    pub fn append_to(&self, name: &str) -> Result<File, StateDirError> {
        let path = self.path.join(name);
        File::options().create(true).read(true).append(true).mode(0o600).open(&path).map_err(unusable(&path))
    }

    /// Waits for a lock, which lasts until the file is closed.
    pub fn lock(&self, name: &str) -> Result<File, StateDirError> {
        let file = self.append_to(name)?;
        file.lock().map_err(unusable(&self.path))?;
        Ok(file)
    }

    /// Counts a start of the agent. The returned file is a lock that keeps other agents out until it is closed.
    pub fn register(&self) -> Result<(Registration, File), StateDirError> {
        let lock = self.append_to("agent.lock")?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateDirError::InUse(self.path.clone()),
            TryLockError::Error(cause) => unusable(&self.path)(cause),
        })?;
        let registration = match self.load::<Registration>(REGISTRATION)? {
            Some(last) => Registration { epoch: last.epoch + 1, ..last },
            None => Registration { agent: Uuid::new_v4(), epoch: 1 },
        };
        self.save(REGISTRATION, &registration)?;
        Ok((registration, lock))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateDirError> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Ok(bytes) => {
                serde_json::from_slice(&bytes).map_err(|cause| StateDirError::Damaged { path, cause })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(StateDirError::Unusable { path, cause }),
        }
    }

    /// Replaces a file, atomically and durably.
    pub fn save(&self, name: &str, value: &impl Serialize) -> Result<(), StateDirError> {
        let path = self.path.join(name);
        let draft = path.with_extension("new");
        let write = || {
            let mut file = create_private(&draft)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.sync_data()?;
            fs::rename(&draft, &path)?;
            self.handle.sync_all()
        };
        write().map_err(unusable(&path))
    }

    /// Removes a file durably.
    pub fn remove(&self, name: &str) -> Result<(), StateDirError> {
        let path = self.path.join(name);
        fs::remove_file(&path).and_then(|()| self.handle.sync_all()).map_err(unusable(&path))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_restart_keeps_the_id_and_a_second_agent_is_kept_out() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::create(folder.path()).unwrap();
        let (first, lock) = state.register().unwrap();
        assert!(matches!(state.register(), Err(StateDirError::InUse(_))));
        drop(lock);
        assert_eq!(state.register().unwrap().0, Registration { agent: first.agent, epoch: first.epoch + 1 });
    }

    #[test]
    fn the_socket_works_in_a_directory_with_a_long_path() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::create(&folder.path().join("x".repeat(200))).unwrap();
        let _listener = UnixListener::bind(state.socket()).unwrap();
        UnixStream::connect(StateDir::open(state.path()).unwrap().socket()).unwrap();
    }
}
