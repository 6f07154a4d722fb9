//! Reads a sheet or a file of lines into memory as text.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use highwater_common::table::{self, Decoded};
use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_LISTING_BYTES;

/// An error is a phrase that follows the file's name.
pub fn read(path: &Path) -> Result<Decoded, String> {
    let unreadable = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => "is missing".to_owned(),
        _ => format!("cannot be read: {error}"),
    };
    // Opening a named pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)?;
    let (metadata, most) = (file.metadata().map_err(unreadable)?, Bytes(MAX_LISTING_BYTES as u64));
    if !metadata.is_file() {
        return Err("is not a plain file".into());
    }
    let mut bytes = Vec::new();
    if metadata.len() > most.0
        || file.take(most.0 + 1).read_to_end(&mut bytes).map_err(unreadable)? > MAX_LISTING_BYTES
    {
        return Err(format!("is larger than {most}, the most that a `foreach` reads. Divide it"));
    }
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<Decoded, String> {
    if let Some(description) = table::describe_binary(bytes) {
        return Err(format!("is {description}"));
    }
    let decoded = table::decode(bytes);
    let line_of = |mark: char| Some(decoded.text[..decoded.text.find(mark)?].matches('\n').count() + 1);
    if let Some(line) = line_of('\0') {
        Err(format!("has a NUL on line {line}, which no item can hold. Save it as UTF-8 text"))
    } else if decoded.has_errors
        && let Some(line) = line_of(char::REPLACEMENT_CHARACTER)
    {
        Err(format!("is not {} on line {line}. Save it as UTF-8 text", decoded.encoding))
    } else {
        Ok(decoded)
    }
}
