//! Removes what an earlier attempt at a job has left, and reads the end of the file that takes the job's stderr.
//!
//! All of this may hang on a network file system, and needs the rights of the job's user. The files for the job's
//! stdin, stdout and stderr are opened by the job's own process, just before its program starts.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use highwater_common::workflow::JobFiles;

use super::verdict::NotStarted;
use crate::logs::RECENT_BYTES;
use crate::removal::remove_tree;

/// The file that takes an attempt's stderr.
#[derive(Clone, Debug)]
pub struct ErrorFile {
    path: PathBuf,
    /// Where the attempt's own output starts.
    start: u64,
}

impl ErrorFile {
    /// This looks at the file only if the job appends to it.
    pub fn of(files: &JobFiles, workdir: &Path) -> Option<Self> {
        let path = workdir.join(files.stderr.as_ref()?);
        let start = if files.append { fs::metadata(&path).map_or(0, |found| found.len()) } else { 0 };
        Some(Self { path, start })
    }

    /// Returns the end of what the attempt has written.
    pub fn recent(&self) -> io::Result<Vec<u8>> {
        // A name such as /dev/stdout would mean one of the launcher's files here. Opening a device may have effects.
        let is_foreign = self.path.starts_with("/proc")
            || (self.path.starts_with("/dev") && !self.path.starts_with("/dev/shm"));
        let mut recent = Vec::new();
        if is_foreign || !fs::metadata(&self.path)?.is_file() {
            return Ok(recent);
        }
        let mut file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&self.path)?;
        let length = file.metadata()?.len();
        let from = length.saturating_sub(RECENT_BYTES as u64).max(self.start);
        file.seek(SeekFrom::Start(from))?;
        // The files of /proc claim to be empty, so nothing is read from them even through a link.
        file.take(length.saturating_sub(from)).read_to_end(&mut recent)?;
        Ok(recent)
    }
}

/// Returns true if preparing these files takes a call to their file system.
pub fn need_preparing(files: &JobFiles) -> bool {
    !files.remove_before_restart.is_empty() || (files.append && files.stderr.is_some())
}

/// Removes the paths of `remove_before_restart`. A link is itself removed, and what it leads to stays.
pub fn remove_earlier_outputs(files: &JobFiles, workdir: &Path) -> Result<(), NotStarted> {
    for name in &files.remove_before_restart {
        // This drops a final slash or dot, with which a link would be followed.
        let path: PathBuf = workdir.join(name).components().collect();
        remove(&path, workdir).map_err(|error| {
            NotStarted::because(format!(
                "{name}, which an earlier attempt may have written, cannot be removed: {error}"
            ))
        })?;
    }
    Ok(())
}

fn remove(path: &Path, workdir: &Path) -> io::Result<()> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(());
        }
        found => found?,
    };
    let real_workdir = workdir.canonicalize()?;
    let is_found = |other: &Path| {
        fs::symlink_metadata(other)
            .is_ok_and(|other| (other.dev(), other.ino()) == (found.dev(), found.ino()))
    };
    if !found.is_file() && real_workdir.ancestors().chain(workdir.ancestors()).any(is_found) {
        return Err(io::Error::other("it is or holds the working directory"));
    }
    if found.is_dir() {
        remove_tree(path);
        return fs::symlink_metadata(path).map_or(Ok(()), |_| fs::remove_dir_all(path));
    }
    // An output may be a device, such as /dev/null, or a pipe that another job reads. Neither keeps what was written.
    if found.is_file() || found.is_symlink() { fs::remove_file(path) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::fixtures::tree;

    fn remove_in(workdir: &Path, names: &[&str]) -> Result<(), String> {
        let remove_before_restart = names.iter().map(|name| (*name).into()).collect();
        let files = JobFiles { remove_before_restart, ..JobFiles::default() };
        remove_earlier_outputs(&files, workdir).map_err(|refusal| refusal.reason)
    }

    #[test]
    fn a_link_is_removed_and_never_what_it_leads_to() {
        let root = tree(&[("raw/keep", "1"), ("work/out/part", "2"), ("work/file", "3")]);
        let work = root.path().join("work");
        for link in ["a", "b", "out/c"] {
            symlink(root.path().join("raw"), work.join(link)).unwrap();
        }
        remove_in(&work, &["a/", "b/.", "out", "file", "absent"]).unwrap();
        assert_eq!(fs::read_dir(work).unwrap().count(), 0);
        assert!(root.path().join("raw/keep").exists());
    }

    #[test]
    fn the_working_directory_is_kept_even_if_it_is_named_through_a_link() {
        let root = tree(&[("project/work/data", "1")]);
        let work = root.path().join("project/work");
        symlink(root.path(), work.join("up")).unwrap();
        for name in ["up/project", "up/project/work"] {
            assert!(remove_in(&work, &[name]).unwrap_err().contains("holds the working directory"));
        }
        assert!(work.join("data").exists());
    }

    #[test]
    fn what_was_in_an_appended_file_before_the_attempt_is_not_taken_for_its_errors() {
        let root = tree(&[("err", "earlier\n")]);
        let files = JobFiles { stderr: Some("err".into()), append: true, ..JobFiles::default() };
        let errors = ErrorFile::of(&files, root.path()).unwrap();
        fs::write(root.path().join("err"), "earlier\nown\n").unwrap();
        assert_eq!(errors.recent().unwrap(), b"own\n");
    }
}
