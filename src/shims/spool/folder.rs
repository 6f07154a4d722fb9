//! Finds the spool, locks it, and gives out job ids.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::args::Target;
use crate::failure::Failure;
use crate::local::{LocalServer, Purpose};
use crate::remote::parse_url;
use crate::settings;
use crate::shims::runner::names_in;

const FOLDERS: [&str; 9] =
    ["jobs", "unfinished", "recent", "unsent", "held", "runs", "keepers", "scripts", "sessions"];

pub struct Spool {
    root: PathBuf,
}

/// The right to change the spool, until this is dropped.
pub struct Lock {
    _file: File,
}

/// Returns a function that puts a path into an error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Internal(format!("cannot use {}: {error}", path.display()))
}

/// Returns `None` for a file that does not exist.
pub(super) fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Spool {
    /// A local server's spool is in its state directory. A cluster's is in the home directory, where every host of
    /// that cluster finds it.
    pub fn of(target: &Target) -> Result<Self, Failure> {
        let root = match target {
            Target::Local { state_dir } => {
                LocalServer::new(state_dir.as_deref(), Purpose::default())?.state_dir().join("shims")
            }
            Target::Remote { url, .. } => {
                let all = settings::user_directory("XDG_STATE_HOME", ".local/state")
                    .ok_or_else(|| Failure::bad_input("there is no home directory. Set XDG_STATE_HOME"))?;
                let url = parse_url(url)?;
                let (host, port) =
                    (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
                all.join("shims").join(format!("{host}-{port}"))
            }
        };
        Self::at(root)
    }

    pub fn at(root: PathBuf) -> Result<Self, Failure> {
        for folder in FOLDERS.map(|name| root.join(name)) {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn file(&self, folder: &str, name: impl Display) -> PathBuf {
        self.root.join(folder).join(name.to_string())
    }

    pub(super) fn names(&self, folder: &str) -> Result<Vec<String>, Failure> {
        let folder = self.root.join(folder);
        Ok(names_in(&folder)
            .map_err(at(&folder))?
            .into_iter()
            .filter_map(|name| name.into_string().ok())
            .collect())
    }

    pub(super) fn age(&self, folder: &str, name: impl Display) -> Option<Duration> {
        Some(fs::metadata(self.file(folder, name)).ok()?.modified().ok()?.elapsed().unwrap_or_default())
    }

    pub fn lock(&self) -> Result<Lock, Failure> {
        let path = self.root.join("lock");
        let file = File::create(&path).map_err(at(&path))?;
        file.lock().map_err(at(&path))?;
        Ok(Lock { _file: file })
    }

    /// Takes this many ids, and returns the first. They are on disk, so that no crash can have them given again.
    pub fn take_ids(&self, _: &Lock, count: usize) -> Result<u64, Failure> {
        let path = self.root.join("last-id");
        let take = || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            let last = match io::read_to_string(&file)?.trim() {
                "" => 0,
                text => text.parse::<u64>().map_err(|_| io::Error::other("it does not hold a number"))?,
            };
            file.write_all_at(format!("{:<20}\n", last + count as u64).as_bytes(), 0)?;
            file.sync_data()?;
            Ok(last + 1)
        };
        take().map_err(at(&path))
    }
}
