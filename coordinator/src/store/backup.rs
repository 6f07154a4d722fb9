//! The backup file: lines of JSON, with a header, one line for each record, and a checksum. See docs/store.md.

use std::io::{self, BufRead, Read, Write};

use highwater_common::VERSION;
use highwater_common::units::Time;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::format::FORMAT;
use super::{Store, StoreError};

/// The version of the backup file's layout. The records in it have the store's own format version.
const LAYOUT: u32 = 1;
/// The first line is read only this far, so that naming another large file by mistake fails quickly.
const LONGEST_HEADER: u64 = 4096;
const BEFORE_KEY: &str = r#"{"key":""#;
const BEFORE_VALUE: &str = r#"","value":"#;
const AFTER_VALUE: &str = "}\n";

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a Highwater backup. Name a file that `highwater backup` wrote, uncompressed")]
    NotABackup,
    #[error("it was written by Highwater {0}, in a format that this one cannot read. Use a newer Highwater")]
    Newer(String),
    #[error("it is cut short after line {0}. Use a whole copy, or another backup")]
    Truncated(u64),
    #[error("it is damaged at line {0}. Use an unchanged copy, or another backup")]
    Damaged(u64),
    #[error("it is damaged: its checksum does not match. Use an unchanged copy, or another backup")]
    Checksum,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, Deserialize)]
struct Header {
    highwater_backup: u32,
    store_format: u32,
    version: String,
    taken_at: Time,
}

#[derive(Serialize, Deserialize)]
struct Trailer {
    records: u64,
    /// The hash of all the lines before the trailer.
    sha256: String,
}

/// What a whole backup holds.
#[derive(Debug, Serialize)]
pub struct Contents {
    pub taken_at: Time,
    pub records: u64,
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(value)?, b"\n".into()].concat())
}

impl Store {
    /// Writes a snapshot of the store to `output`. Commits can go on meanwhile.
    pub fn back_up(&self, now: Time, output: &mut impl Write) -> Result<(), BackupError> {
        let (snapshot, mut hash, mut records) = (self.kv.snapshot(), Sha256::new(), 0);
        let mut write = |bytes: &[u8]| {
            hash.update(bytes);
            output.write_all(bytes)
        };
        let version = VERSION.into();
        write(&line(&Header { highwater_backup: LAYOUT, store_format: FORMAT, version, taken_at: now })?)?;
        let checksum_matches = snapshot.for_each_record(|key, json| {
            records += 1;
            write(format!("{BEFORE_KEY}{}{BEFORE_VALUE}", hex::encode(key)).as_bytes())?;
            write(json)?;
            Ok::<_, BackupError>(write(AFTER_VALUE.as_bytes())?)
        })?;
        self.require_sum(checksum_matches)?;
        output.write_all(&line(&Trailer { records, sha256: hex::encode(hash.finalize()) })?)?;
        Ok(output.flush()?)
    }
}

/// Reads a backup to its end, to see that it is whole.
pub fn verify_backup(input: impl BufRead) -> Result<Contents, BackupError> {
    read(input, |_, _| Ok(()))
}

/// Calls `visit` with each key and its JSON. The checksum is verified last, so trust them only if this returns
/// `Ok`.
pub fn read(
    mut input: impl BufRead,
    mut visit: impl FnMut(Vec<u8>, &[u8]) -> Result<(), StoreError>,
) -> Result<Contents, BackupError> {
    let (mut line, mut hash, mut records) = (Vec::new(), Sha256::new(), 0);
    input.by_ref().take(LONGEST_HEADER).read_until(b'\n', &mut line)?;
    let header: Header = serde_json::from_slice(&line).map_err(|_| BackupError::NotABackup)?;
    if header.highwater_backup > LAYOUT || header.store_format > FORMAT {
        return Err(BackupError::Newer(header.version));
    }
    loop {
        hash.update(&line);
        line.clear();
        input.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(BackupError::Truncated(records + 1));
        }
        let Some((key, json)) = record(&line) else { break };
        visit(key, json)?;
        records += 1;
    }
    let trailer: Trailer = serde_json::from_slice(&line).map_err(|_| BackupError::Damaged(records + 2))?;
    if (trailer.records, trailer.sha256) != (records, hex::encode(hash.finalize())) {
        return Err(BackupError::Checksum);
    } else if !input.fill_buf()?.is_empty() {
        return Err(BackupError::Damaged(records + 3));
    }
    Ok(Contents { taken_at: header.taken_at, records })
}

fn record(line: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let inner = str::from_utf8(line).ok()?.strip_prefix(BEFORE_KEY)?.strip_suffix(AFTER_VALUE)?;
    let (key, json) = inner.split_once(BEFORE_VALUE)?;
    Some((hex::decode(key).ok()?, json.as_bytes()))
}
