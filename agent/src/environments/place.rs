//! Where an environment lives, and the files that say whether it is whole and who is using it.
//!
//! An environment has absolute paths written into it, so it is built where it stays. Three files lie beside its
//! folder. `NAME.json` is written last, so a build that has not ended leaves none. `NAME.lock` is locked exclusively
//! to build or remove the environment, and shared by the attempts that use it. `NAME.log` has the build's output.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use highwater_common::workflow::Packages;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::definition::Definition;
use crate::outputs::Lock;
use crate::removal::remove_tree;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The environment's own folder.
    pub prefix: PathBuf,
}

/// Says that an environment is whole, and what it was built from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub prefix: PathBuf,
    pub workdir: PathBuf,
    pub packages: Packages,
    pub digest: [u8; 32],
}

impl Place {
    /// The folder of environments in `.highwater/`.
    pub const FOLDER: &str = "environments";

    /// `own` is the project's `.highwater` folder. Call it with the rights of the task's user.
    pub fn of(
        own: &Path,
        packages: &Packages,
        definition: &Definition,
        modules: &[String],
    ) -> io::Result<Self> {
        let folder = fs::canonicalize(own)?.join(Self::FOLDER);
        // With an invalid id, `setfsuid` changes nothing and returns the present id.
        let user = nix::unistd::setfsuid(u32::MAX.into());
        // A venv keeps the Python that its modules gave it. A conda environment brings its own.
        let (kind, modules) = match packages {
            Packages::Conda(_) => ("conda", &[][..]),
            Packages::Venv(_) => ("venv", modules),
        };
        let mut hash = Sha256::new();
        hash.update(definition.digest);
        hash.update(format!("{user} {} {modules:?}", std::env::consts::ARCH));
        hash.update(folder.as_os_str().as_bytes());
        let hash = hash.finalize();
        let key = u64::from_le_bytes(std::array::from_fn(|at| hash[at]));
        Ok(Self { prefix: folder.join(format!("{kind}-{key:016x}")) })
    }

    /// A colon would split the `PATH`, and conda's tools write the path into shell code between double quotes.
    pub fn unusable_character(&self, packages: &Packages) -> Option<char> {
        let unusable = if matches!(packages, Packages::Conda(_)) { ":$`\"\\" } else { ":" };
        self.prefix.to_string_lossy().chars().find(|character| unusable.contains(*character))
    }

    pub fn folder(&self) -> &Path {
        self.prefix.parent().unwrap_or(&self.prefix)
    }

    pub fn log(&self) -> PathBuf {
        self.prefix.with_extension("log")
    }

    fn receipt_file(&self) -> PathBuf {
        self.prefix.with_extension("json")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.prefix.with_extension("lock")
    }

    pub fn receipt(&self) -> Option<Receipt> {
        // Opening the folder has an NFS client forget that the file was not there.
        fs::read_dir(self.folder()).ok()?;
        serde_json::from_slice(&fs::read(self.receipt_file()).ok()?).ok()
    }

    pub fn write_receipt(&self, receipt: &Receipt) -> io::Result<()> {
        fs::write(self.receipt_file(), serde_json::to_vec(receipt)?)
    }

    /// A venv is of no use once the Python that it links to is gone.
    pub fn is_ready(&self) -> bool {
        self.receipt().is_some_and(|receipt| {
            let vital = match receipt.packages {
                Packages::Conda(_) => "conda-meta",
                Packages::Venv(_) => "bin/python",
            };
            receipt.prefix == self.prefix && self.prefix.join(vital).exists()
        })
    }

    /// Returns `None` unless the environment is ready. The lock keeps it from being removed.
    pub fn try_use(&self) -> Option<Lock> {
        Lock::try_shared(File::open(self.lock_file()).ok()).filter(|_| self.is_ready())
    }

    /// Removes the environment, whole or not. The caller must hold its lock exclusively. The lock's file stays, since
    /// another process may have opened it.
    pub fn clear(&self) -> io::Result<()> {
        match fs::remove_file(self.receipt_file()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        remove_tree(&self.prefix);
        if self.prefix.exists() { fs::remove_dir_all(&self.prefix) } else { Ok(()) }
    }
}

/// Opens a file that is only there to be locked. NFS grants an exclusive lock only on a file that is open for writing.
pub fn open_to_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}
