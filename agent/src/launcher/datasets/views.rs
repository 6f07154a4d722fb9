//! The files that one attempt sees in place of its datasets. The calls here may take long, so jobs make them.
//!
//! An input is a hard link to the node's own file. An output is written in the attempt's folder in tmpfs, where it
//! counts as the attempt's memory. After a success its pages move, block by block, into a file that the task cannot
//! reach.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use highwater_common::attempt::Outcome;
use highwater_common::datasets::LARGEST_DATASET;
use highwater_common::link::{AttemptResult, MadeDataset, Sample};
use highwater_common::units::Bytes;
use nix::fcntl::{FallocateFlags, fallocate};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::locking;
use crate::datasets::{Blocks, Paths};
use crate::launcher::verdict::NotStarted;
use crate::task_user::{TaskUser, acting_as};
use crate::wrapper;

/// A file's length and time of modification, which show whether a task has written to it.
pub type Fingerprint = (u64, SystemTime);

pub fn fingerprint(path: &Path) -> Option<Fingerprint> {
    let found = fs::metadata(path).ok()?;
    Some((found.len(), found.modified().ok()?))
}

/// How an attempt gets an input.
#[derive(Debug)]
pub enum Way {
    Link,
    /// For a task that runs as root. If the file cannot be locked, the task gets a copy.
    LockedLink,
    /// For a task that runs as root, where tmpfs cannot lock a file.
    Copy,
    /// For a run on a sample, which sees only the first part.
    Sample(Sample),
}

#[derive(Debug)]
pub struct InputView {
    pub name: String,
    pub dataset: Uuid,
    pub source: PathBuf,
    /// The source's fingerprint before any of its present readers started.
    pub before: Fingerprint,
    pub view: PathBuf,
    pub way: Way,
    /// The length of the view, for a sample.
    pub given: OnceLock<u64>,
}

#[derive(Debug)]
pub struct Views {
    pub paths: Paths,
    /// The attempt's folder in tmpfs, and the one on the disk.
    pub in_memory: PathBuf,
    pub on_disk: PathBuf,
    pub inputs: Vec<InputView>,
    pub outputs: Vec<String>,
    /// Why the attempt cannot start.
    pub obstacle: Option<NotStarted>,
}

impl InputView {
    fn make(&self) -> io::Result<()> {
        match &self.way {
            Way::Link => return locking::link(&self.source, &self.view, false),
            Way::LockedLink if locking::link(&self.source, &self.view, true).is_ok() => return Ok(()),
            Way::LockedLink | Way::Copy => _ = fs::copy(&self.source, &self.view)?,
            Way::Sample(sample) => {
                wrapper::copy_sample(&self.source, &self.view, sample)?;
                _ = self.given.set(fs::metadata(&self.view)?.len());
            }
        }
        fs::set_permissions(&self.view, Permissions::from_mode(0o444))
    }

    /// A task of the agent's own user owns the file, and so can make it writable. Returns true if the file's bytes have
    /// changed. What is damaged is then given up, so that nobody else reads it.
    fn was_changed(&self, paths: &Paths) -> bool {
        let now = fingerprint(&self.source);
        if now == Some(self.before) {
            return false;
        }
        if self.source != paths.blocks(self.dataset) {
            _ = fs::remove_file(&self.source);
            return true;
        }
        let Ok(blocks) = Blocks::open_for_writing(paths, self.dataset) else { return true };
        blocks.check(blocks.present().iter());
        _ = blocks.data.set_len(blocks.size.0);
        !blocks.is_whole() || now.is_none_or(|(length, _)| length != self.before.0)
    }
}

impl Views {
    /// Lists the folders that the attempt has any use for.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        let uses_disk = self.inputs.iter().any(|input| input.view.starts_with(&self.on_disk));
        [&self.in_memory].into_iter().chain(uses_disk.then_some(&self.on_disk))
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.in_memory) || path.starts_with(&self.on_disk)
    }

    /// Makes the attempt's folders, with its inputs in them. Call it with the node's rights.
    pub fn prepare(&self, run_as: Option<&TaskUser>) -> Result<(), NotStarted> {
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let make = || {
            self.folders().try_for_each(|folder| DirBuilder::new().mode(0o700).create(folder))?;
            self.inputs.iter().try_for_each(InputView::make)?;
            let Some(user) = run_as else { return Ok(()) };
            self.folders().try_for_each(|folder| {
                std::os::unix::fs::lchown(folder, Some(user.uid.into()), Some(user.gid.into()))
            })
        };
        make().map_err(|error| NotStarted::node_trouble(format!("its datasets cannot be laid out: {error}")))
    }

    /// Checks the inputs, and after a success takes the outputs in, unless they come to more than `most`.
    pub fn conclude(&self, run_as: Option<&TaskUser>, most: Bytes, result: &mut AttemptResult) {
        for input in &self.inputs {
            if input.was_changed(&self.paths) && result.outcome == Outcome::Succeeded {
                let reason = format!(
                    "its input mem://{} was changed while it ran. A dataset is read-only",
                    input.name
                );
                (result.outcome, result.reason) = (Outcome::Failed, Some(reason));
            }
        }
        let sizes = || self.outputs.iter().filter_map(|name| fingerprint(&self.in_memory.join(name)));
        let total = acting_as(run_as, || sizes().map(|(length, _)| Bytes(length)).sum()).unwrap_or_default();
        if result.outcome == Outcome::Succeeded && total > most {
            return refuse_outputs(total, result);
        }
        for name in &self.outputs {
            if result.outcome == Outcome::Succeeded
                && let Err(error) = self.take_in(name, run_as, result)
                // An output that is missing is reported like any other.
                && error.kind() != io::ErrorKind::NotFound
            {
                result.outcome = Outcome::Failed;
                result.reason = Some(format!(
                    "exited with status 0, but its output mem://{name} cannot be kept: {error}"
                ));
            }
        }
    }

    fn take_in(&self, name: &str, run_as: Option<&TaskUser>, result: &mut AttemptResult) -> io::Result<()> {
        let (file, can_be_emptied) = acting_as(run_as, || open_output(&self.in_memory.join(name)))??;
        let (dataset, size) = (Uuid::new_v4(), Bytes(file.metadata()?.len()));
        if size > LARGEST_DATASET {
            return Err(io::Error::other(format!("a dataset holds at most {LARGEST_DATASET}")));
        }
        let mut hasher = Xxh3::new();
        let after_block = |bytes: &[u8], end: u64| {
            hasher.update(bytes);
            if let Some(end) = end.try_into().ok().filter(|_| can_be_emptied) {
                _ = fallocate(
                    &file,
                    FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE,
                    0,
                    end,
                );
            }
        };
        let filled =
            Blocks::create(&self.paths, dataset, size).and_then(|blocks| blocks.fill(&file, after_block));
        // It is listed even after an error, so that its files are removed.
        result.datasets.push(MadeDataset { name: name.into(), dataset, size, digest: hasher.digest() });
        filled.map_err(io::Error::other)
    }

    /// Returns how much of its inputs a run on a sample has not been given.
    pub fn left_out_of_samples(&self) -> Bytes {
        let samples = self.inputs.iter().filter(|input| matches!(input.way, Way::Sample(_)));
        samples
            .map(|input| Bytes(input.before.0) - Bytes(input.given.get().copied().unwrap_or_default()))
            .sum()
    }

    /// Puts the datasets' URLs back into a message.
    pub fn with_urls(&self, message: &str) -> String {
        let replace =
            |message: String, folder: &PathBuf| message.replace(&format!("{}/", folder.display()), "mem://");
        self.folders().fold(message.into(), replace)
    }
}

/// Also returns whether the file is the attempt's alone. Otherwise it is a link to something that must stay as it is.
fn open_output(path: &Path) -> io::Result<(File, bool)> {
    let open =
        |write: bool| File::options().read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path);
    let is_alone = fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.nlink() == 1);
    if is_alone {
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
    }
    let file = open(is_alone)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("a dataset is one ordinary file, and this is not"));
    }
    Ok((file, is_alone))
}

/// Makes a success a lack of memory, since the node has no room for outputs of this size. A learned task then gets more.
pub fn refuse_outputs(total: Bytes, result: &mut AttemptResult) {
    result.outcome = Outcome::OutOfMemory;
    result.reason = Some(format!("wrote {total} of datasets, which is more than its node has free"));
    result.peak = result.peak.max(Some(total));
    result.cap = result.cap.max(Some(total));
}
