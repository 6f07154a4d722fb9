//! A file that is being downloaded, under a hidden name beside its place. The draft of a large file stays if the
//! download ends early, and the next download goes on with it.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use highwater_common::api::RunFile;
use highwater_common::content::Digest;
use highwater_common::units::{Bytes, Time};
use tempfile::TempPath;

pub const PREFIX: &str = ".highwater-download-";
/// A smaller file is fetched again from its start.
const SMALLEST_RESUMED: Bytes = Bytes::mib(1);
/// Hashing stops to look for signals after this much.
const STEP: Bytes = Bytes::mib(16);

fn short_hash(text: &str) -> String {
    Digest::of(text.as_bytes()).0.to_hex()[..16].into()
}

/// Returns how the name starts of every draft that stays for this path, whatever the version.
pub fn name_start(path: &str) -> String {
    format!("{PREFIX}{}-", short_hash(path))
}

/// Hashes the rest of a file.
pub async fn hash_into(hasher: &mut blake3::Hasher, file: &File) -> io::Result<()> {
    loop {
        let before = hasher.count();
        if hasher.update_reader(Read::take(file, STEP.0))?.count() - before < STEP.0 {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

pub struct Draft {
    file: File,
    path: TempPath,
    /// It has seen all that the file holds.
    hasher: blake3::Hasher,
}

/// A whole draft. It is deleted if it is dropped before it has been given its name.
pub struct Finished {
    pub path: TempPath,
    pub digest: Digest,
    pub device: u64,
}

/// The umask still applies.
fn mode_of(remote: &RunFile) -> u32 {
    if remote.facts.executable { 0o777 } else { 0o666 }
}

impl Draft {
    /// Makes a draft that is deleted when it is dropped.
    pub fn fresh(folder: &Path, remote: &RunFile) -> io::Result<Self> {
        let permissions = Permissions::from_mode(mode_of(remote));
        let (file, path) = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(permissions)
            .tempfile_in(folder)?
            .into_parts();
        Ok(Self { file, path, hasher: blake3::Hasher::new() })
    }

    /// Takes up what an earlier download has left of this version, if the file is large.
    pub async fn resumed(folder: &Path, remote: &RunFile) -> io::Result<Self> {
        if remote.facts.size_bytes <= SMALLEST_RESUMED {
            return Self::fresh(folder, remote);
        }
        let path = folder.join(name_start(&remote.path) + &short_hash(&remote.facts.version));
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(mode_of(remote)).custom_flags(libc::O_NOFOLLOW);
        // In a shared folder, another user could have put something under this name.
        let is_usable = |file: &File| {
            let is_own = file.metadata().is_ok_and(|found| {
                found.is_file()
                    && found.nlink() == 1
                    && (found.len() == 0 || found.uid() == nix::unistd::geteuid().as_raw())
            });
            is_own && !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        };
        let Some(file) = options.open(&path).ok().filter(is_usable) else {
            return Self::fresh(folder, remote);
        };
        let mut draft = Self { file, path: TempPath::try_from_path(path)?, hasher: blake3::Hasher::new() };
        draft.path.disable_cleanup(true);
        hash_into(&mut draft.hasher, &draft.file).await?;
        if draft.length() > remote.facts.size_bytes {
            draft.restart()?;
        }
        Ok(draft)
    }

    pub fn length(&self) -> Bytes {
        Bytes(self.hasher.count())
    }

    pub fn digest(&self) -> Digest {
        Digest(self.hasher.finalize())
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        Ok(())
    }

    pub fn restart(&mut self) -> io::Result<()> {
        self.hasher.reset();
        self.file.set_len(0)?;
        self.file.rewind()
    }

    /// Has the draft deleted when it is dropped, since no later download could use it.
    pub fn give_up(&mut self) {
        self.path.disable_cleanup(false);
    }

    /// Without `is_synced`, the caller must sync the file system before the file gets its name.
    pub fn finish(mut self, remote: &RunFile, is_synced: bool) -> io::Result<Finished> {
        self.give_up();
        // Without the time, a later download only has to compare the contents.
        _ = self.file.set_modified(SystemTime::UNIX_EPOCH + (remote.facts.modified_at - Time::EPOCH));
        if is_synced {
            self.file.sync_all()?;
        }
        let (digest, device) = (self.digest(), self.file.metadata()?.dev());
        // Over NFS, a full disk may show only here.
        nix::unistd::close(self.file)?;
        Ok(Finished { path: self.path, digest, device })
    }
}
