//! Reads uploads for agents. An agent gets only what a live run was submitted with.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, PoisonError};

use highwater_common::content::Digest;
use highwater_common::ids::RunId;

use super::disk::folder_name;
use super::error::UploadError;
use super::index::Name;
use super::state::Uploads;

/// The digests of this many runs are kept in memory.
const MOST_RUNS_REMEMBERED: usize = 64;
const CHUNK_BYTES: usize = 1 << 20;

/// One upload, or a range of it, that is yet to be read.
struct Due {
    digest: Digest,
    left: Range<u64>,
    /// Only an upload that is read whole can be checked.
    is_checked: bool,
}

/// Reads uploads one after another, in chunks.
pub struct Reader {
    uploads: Arc<Uploads>,
    owner: String,
    due: VecDeque<Due>,
    /// The first of `due`, once it has been opened.
    open: Option<(File, blake3::Hasher)>,
}

impl Uploads {
    pub fn reader(self: &Arc<Self>, run: RunId, digests: &[Digest]) -> Result<Reader, UploadError> {
        let record = self.store.run(run)?.filter(|record| !record.state.has_ended());
        let record = record.ok_or_else(|| UploadError::Unknown(format!("there is no live run {run}")))?;
        let owner = folder_name(&record.owner);
        let (of_run, mut due) = (self.digests_of(run, &owner)?, VecDeque::new());
        for &digest in digests {
            let size =
                of_run.contains(&digest).then(|| self.disk.size(&owner, Name::whole(digest))).flatten();
            let size = size.ok_or_else(|| {
                UploadError::Unknown(format!(
                    "the coordinator has no upload {digest} for this run. Submit the run again with --upload"
                ))
            })?;
            due.push_back(Due { digest, left: 0..size.0, is_checked: true });
        }
        Ok(Reader { uploads: self.clone(), owner, due, open: None })
    }

    fn digests_of(&self, run: RunId, owner: &str) -> Result<Arc<HashSet<Digest>>, UploadError> {
        let mut served = self.served.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = served.get(&run) {
            return Ok(known.clone());
        } else if served.len() >= MOST_RUNS_REMEMBERED {
            served.clear();
        }
        let digests = Arc::new(self.digests_in(owner, &self.store.uploads(run)?)?);
        served.insert(run, digests.clone());
        Ok(digests)
    }

    /// Removes an upload that the disk has changed, so that its owner's next submission sends it again.
    fn drop_damaged(&self, owner: &str, digest: Digest) {
        tracing::error!("the upload {digest} of {owner} is damaged on the disk, and must be sent again");
        let mut accounts = self.accounts();
        _ = self.disk.remove(owner, Name::whole(digest));
        accounts.index.remove(owner, Name::whole(digest));
    }
}

impl Reader {
    pub fn bytes_left(&self) -> u64 {
        self.due.iter().map(|due| due.left.end - due.left.start).sum()
    }

    /// Has only this range of the first upload read.
    pub fn narrow(&mut self, range: Range<u64>) {
        if let Some(first) = self.due.front_mut() {
            first.is_checked = first.left == range;
            first.left = range;
        }
    }

    /// Returns an empty chunk at the end. The last bytes of a damaged upload are never returned.
    pub fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(due) = self.due.front_mut()
        {
            let (file, hasher) = match &mut self.open {
                Some(open) => open,
                closed => {
                    let file = File::open(self.uploads.disk.path(&self.owner, Name::whole(due.digest)))?;
                    closed.insert((file, blake3::Hasher::new()))
                }
            };
            let (start, left) = (chunk.len(), usize::try_from(due.left.end - due.left.start));
            chunk.resize(start + left.unwrap_or(usize::MAX).min(CHUNK_BYTES - start), 0);
            file.read_exact_at(&mut chunk[start..], due.left.start)?;
            due.left.start += (chunk.len() - start) as u64;
            if due.is_checked {
                hasher.update(&chunk[start..]);
            }
            if due.left.is_empty() {
                if due.is_checked && Digest(hasher.finalize()) != due.digest {
                    self.uploads.drop_damaged(&self.owner, due.digest);
                    return Err(ErrorKind::InvalidData.into());
                }
                self.open = None;
                self.due.pop_front();
            }
        }
        Ok(chunk)
    }
}
