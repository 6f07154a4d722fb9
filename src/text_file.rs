//! Reads the small text files that users name: workflows, cluster files, tokens and certificates.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use highwater_common::workflow::MAX_WORKFLOW_BYTES;

use crate::failure::Failure;

/// Reads a file as [`read_bounded`] does, and names the file in any error.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    read_bounded(path).map_err(|cause| Failure::file(path, cause))
}

/// Stops one byte past the size limit of a workflow, so that naming a data file by mistake costs little.
pub fn read_bounded(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let file = File::open(path).map_err(|error| error.to_string())?;
    match file.take(MAX_WORKFLOW_BYTES as u64 + 1).read_to_string(&mut text) {
        Ok(_) => Ok(text),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err("it is not UTF-8 text. Save it as UTF-8".into())
        }
        Err(error) => Err(error.to_string()),
    }
}
