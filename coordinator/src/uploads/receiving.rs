//! Takes in files. A file gets its digest as its name only when it is whole, checked and on disk.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, Seek, SeekFrom, Write};

use highwater_common::api::{
    BatchReceipt, MOST_FILES_IN_BATCH, MissingUpload, OfferedContent, UploadReceipt,
};
use highwater_common::content::Digest;
use highwater_common::units::Bytes;
use uuid::Uuid;

use super::disk::{DRAFT_ENDING, folder_name};
use super::error::UploadError;
use super::index::{Name, Usage};
use super::room::{Need, Room};
use super::state::Uploads;

/// After this much, a transfer checks that the disk still has room for it.
const BETWEEN_CHECKS: Bytes = Bytes::mib(8);
/// After this much, a transfer waits for the disk, so that the store's own syncs never wait behind gigabytes.
const BETWEEN_SYNCS: Bytes = Bytes::mib(256);
/// A batch with more files than this has the whole file system synced once, in place of each file.
const MOST_SYNCED_SINGLY: usize = 8;

/// Says which bytes of which file a body holds.
pub struct Piece {
    /// The file's digest, or any other name.
    pub label: String,
    pub offset: Bytes,
    /// The size of the whole file. With `None`, the file ends where the body does.
    pub total: Option<Bytes>,
}

/// Keeps other requests from a part. When it is dropped, whatever is left of the part goes back into the index.
struct Arrival<'a> {
    uploads: &'a Uploads,
    owner: &'a str,
    part: Name,
    room: Room<'a>,
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let Self { uploads, owner, part, room } = self;
        let mut accounts = uploads.accounts();
        room.release(&mut accounts);
        accounts.arriving.remove(&(owner.to_string(), *part));
        if let Some(size) = uploads.disk.size(owner, *part) {
            accounts.index.insert(owner, *part, uploads.new_entry(size));
        }
    }
}

impl Uploads {
    /// Returns what the owner has yet to send, or refuses it if it cannot fit. What is there counts as just used.
    pub fn missing(
        &self,
        owner: &str,
        offered: &[OfferedContent],
    ) -> Result<Vec<MissingUpload>, UploadError> {
        let (owner, mut accounts) = (folder_name(owner), self.accounts());
        let (mut missing, mut seen, mut need) = (Vec::new(), HashSet::new(), Need::default());
        for &OfferedContent { digest, size_bytes } in offered {
            if !seen.insert(digest) || self.touch(&mut accounts.index, &owner, digest, true).is_some() {
                continue;
            }
            let part = Name { digest, is_whole: false };
            let received = self.disk.size(&owner, part);
            // A transfer that is under way has its room already.
            if !accounts.arriving.contains(&(owner.clone(), part)) {
                let rest = Usage::of_file(size_bytes) - received.map(Usage::of_file).unwrap_or_default();
                need = Need { whole: need.whole + rest, unwritten: need.unwritten + rest.bytes };
            }
            missing.push(MissingUpload { digest, received_bytes: received.unwrap_or_default() });
        }
        if !missing.is_empty() {
            self.victims(&accounts, &owner, need, &seen)?;
        }
        Ok(missing)
    }

    fn begin<'a>(&'a self, owner: &'a str, part: Name) -> Result<Arrival<'a>, UploadError> {
        let mut accounts = self.accounts();
        if !accounts.arriving.insert((owner.into(), part)) {
            return Err(UploadError::Busy);
        }
        accounts.index.remove(owner, part);
        Ok(Arrival { uploads: self, owner, part, room: self.empty_room(owner) })
    }

    /// Writes a file, or a further piece of it. If the body breaks off, what has arrived is kept.
    pub fn receive(
        &self,
        owner: &str,
        piece: &Piece,
        body: impl BufRead,
    ) -> Result<UploadReceipt, UploadError> {
        let (owner, part) = (folder_name(owner), Name::part(&piece.label));
        let mut arrival = self.begin(&owner, part)?;
        let received = self.disk.size(&owner, part).unwrap_or_default();
        if piece.offset > received {
            return Err(UploadError::Conflict(format!(
                "only {} bytes of this file have arrived. Go on from there",
                received.0
            )));
        }
        arrival.room.resize(Usage::of_file(piece.total.unwrap_or(piece.offset)), piece.offset)?;
        let (folder, path) = (self.disk.open_folder(&owner)?, self.disk.path(&owner, part));
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        let mut hasher = blake3::Hasher::new();
        let size = match append(&mut file, piece, body, &mut arrival.room, &mut hasher) {
            Ok(size) => size,
            // The disk is needed for other things, or is failing.
            Err(error @ (UploadError::NoRoom(_) | UploadError::Disk(_))) => {
                self.disk.remove(&owner, part)?;
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let mut receipt = UploadReceipt { digest: None, size_bytes: size, evicted: arrival.room.evicted };
        if piece.total.is_none_or(|total| size == total) {
            // What an earlier request wrote may have been lost in a power cut, so it is hashed as the disk has it.
            if piece.offset > Bytes::ZERO {
                file.rewind()?;
                hasher.reset().update_reader(&file)?;
            }
            let digest = Digest(hasher.finalize());
            if piece.label.parse().is_ok_and(|claimed: Digest| claimed != digest) {
                self.disk.remove(&owner, part)?;
                return Err(mismatch(&piece.label, digest));
            }
            let mut accounts = self.accounts();
            fs::rename(&path, self.disk.path(&owner, Name::whole(digest)))?;
            arrival.room.release(&mut accounts);
            accounts.index.insert(&owner, Name::whole(digest), self.new_entry(size));
            receipt.digest = Some(digest);
        }
        folder.sync_all()?;
        Ok(receipt)
    }

    /// Stores all the files of a batch, or none if one is wrong.
    pub fn receive_batch(&self, owner: &str, body: &[u8]) -> Result<BatchReceipt, UploadError> {
        let (owner, files) = (folder_name(owner), parse_batch(body)?);
        let mut room = self.empty_room(&owner);
        room.resize(Usage::of_files(files.values().map(|bytes| Bytes(bytes.len() as u64))), Bytes::ZERO)?;
        let (folder, batch) = (self.disk.open_folder(&owner)?, Uuid::new_v4().simple());
        let draft =
            |digest: &Digest| self.disk.folder(&owner).join(format!("{digest}.{batch}{DRAFT_ENDING}"));
        let mut store = || {
            for (digest, bytes) in &files {
                let mut file = File::create_new(draft(digest))?;
                file.write_all(bytes)?;
                if files.len() <= MOST_SYNCED_SINGLY {
                    file.sync_data()?;
                }
            }
            if files.len() > MOST_SYNCED_SINGLY {
                nix::unistd::syncfs(&folder)?;
            }
            let mut accounts = self.accounts();
            room.release(&mut accounts);
            for (digest, bytes) in &files {
                fs::rename(draft(digest), self.disk.path(&owner, Name::whole(*digest)))?;
                accounts.index.insert(
                    &owner,
                    Name::whole(*digest),
                    self.new_entry(Bytes(bytes.len() as u64)),
                );
            }
            io::Result::Ok(())
        };
        if let Err(error) = store() {
            files.keys().for_each(|digest| _ = fs::remove_file(draft(digest)));
            return Err(error.into());
        }
        folder.sync_all()?;
        Ok(BatchReceipt { files: files.len() as u64, evicted: room.evicted })
    }
}

/// Writes the body at the piece's offset, and returns the file's size once it is on disk.
fn append(
    file: &mut File,
    piece: &Piece,
    mut body: impl BufRead,
    room: &mut Room,
    hasher: &mut blake3::Hasher,
) -> Result<Bytes, UploadError> {
    file.set_len(piece.offset.0)?;
    file.seek(SeekFrom::Start(piece.offset.0))?;
    let (mut size, mut checked, mut synced) = (piece.offset, piece.offset, piece.offset);
    loop {
        let bytes = body.fill_buf().map_err(|error| {
            UploadError::Invalid(format!("the body broke off after {} bytes of the file: {error}", size.0))
        })?;
        let (length, next) = (bytes.len(), size + Bytes(bytes.len() as u64));
        if length == 0 {
            file.sync_data()?;
            return Ok(size);
        } else if piece.total.is_some_and(|total| next > total) {
            return Err(UploadError::Invalid("the body is longer than Content-Range says".into()));
        } else if piece.total.is_none() || next - checked > BETWEEN_CHECKS {
            room.resize(Usage::of_file(piece.total.unwrap_or(next)), size)?;
            checked = size;
        }
        file.write_all(bytes)?;
        if piece.offset == Bytes::ZERO {
            hasher.update(bytes);
        }
        body.consume(length);
        size = next;
        if size - synced > BETWEEN_SYNCS {
            file.sync_data()?;
            synced = size;
        }
    }
}

fn mismatch(claimed: &str, found: Digest) -> UploadError {
    UploadError::Invalid(format!(
        "what was sent as {claimed} has the BLAKE3 digest {found}, so it was not kept. Send it again"
    ))
}

/// Cuts a batch into its files, and checks each against its digest.
fn parse_batch(mut body: &[u8]) -> Result<HashMap<Digest, &[u8]>, UploadError> {
    let mut files = HashMap::new();
    while !body.is_empty() {
        let Some((claimed, bytes, rest)) = first_of_batch(body) else {
            return Err(UploadError::Invalid(
                "each file of a batch must be a line `DIGEST SIZE`, and then that many bytes".into(),
            ));
        };
        match Digest::of(bytes) {
            found if found != claimed => return Err(mismatch(&claimed.to_string(), found)),
            _ if files.len() == MOST_FILES_IN_BATCH => {
                return Err(UploadError::Invalid(format!(
                    "a batch takes at most {MOST_FILES_IN_BATCH} files"
                )));
            }
            _ => files.insert(claimed, bytes),
        };
        body = rest;
    }
    Ok(files)
}

fn first_of_batch(body: &[u8]) -> Option<(Digest, &[u8], &[u8])> {
    let end = body.iter().position(|byte| *byte == b'\n')?;
    let (digest, size) = str::from_utf8(&body[..end]).ok()?.split_once(' ')?;
    let (bytes, rest) = body[end + 1..].split_at_checked(size.trim().parse().ok()?)?;
    Some((digest.parse().ok()?, bytes, rest))
}
