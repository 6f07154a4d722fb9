//! Limits on what is imported. Within them, time and memory grow in step with the file.

use highwater_common::units::Bytes;

use crate::error::{Fault, ReadError};

pub const MAX_FILE_BYTES: Bytes = Bytes::gib(8);
/// The most rows in one import. The coordinator needs about 1.2 KiB for each row while it stores them.
pub const MAX_ROWS: usize = 2_000_000;
/// Spark writes a query's whole plan on one line.
pub const MAX_JSON_LINE_BYTES: Bytes = Bytes::mib(256);
/// The limit for WfFormat and `sacct --json`.
pub const MAX_JSON_DOCUMENT_BYTES: Bytes = Bytes::gib(2);
/// A table's header must lie within both of these.
pub const HEAD_BYTES: u64 = 256 << 10;
pub const HEAD_LINES: usize = 100;

/// Refuses a file by its size alone, before any of it is read.
pub fn check_size(file: &str, size: Bytes) -> Result<(), ReadError> {
    if size > MAX_FILE_BYTES { Err(Fault::new(too_large(MAX_FILE_BYTES)).in_file(file)) } else { Ok(()) }
}

pub fn too_large(limit: Bytes) -> String {
    format!("the file is larger than the limit of {limit}. Import it in parts")
}

pub fn check_rows(count: usize) -> Result<(), Fault> {
    if count > MAX_ROWS {
        return Err(Fault::new(format!(
            "there are more rows than the limit of {MAX_ROWS}. Import them in parts"
        )));
    }
    Ok(())
}
