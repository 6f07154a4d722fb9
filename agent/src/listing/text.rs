//! A file of items as text whose lines end in `\n`.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_LISTING_BYTES;

/// How files start that are often taken for text.
const NOT_TEXT: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "is a workbook (.xlsx or .ods) or another zip file. Save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "is an Excel workbook (.xls). Save the sheet as CSV"),
    (b"\x1f\x8b", "is compressed with gzip. Unpack it first"),
];

/// A fault is a phrase that follows the file's name.
pub fn read(path: &Path) -> Result<String, String> {
    let unreadable = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => "is missing".to_owned(),
        _ => format!("cannot be read: {error}"),
    };
    // Opening a named pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)?;
    let (facts, most) = (file.metadata().map_err(unreadable)?, Bytes(MAX_LISTING_BYTES as u64));
    if !facts.is_file() {
        return Err("is not a plain file".into());
    }
    let mut bytes = Vec::new();
    if facts.len() > most.0
        || file.take(most.0 + 1).read_to_end(&mut bytes).map_err(unreadable)? > MAX_LISTING_BYTES
    {
        return Err(format!("is larger than {most}, the most that a `foreach` reads. Divide it"));
    }
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if let Some((_, fault)) = NOT_TEXT.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Err((*fault).into());
    }
    let mut decoded = Vec::new();
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    decoder.read_to_end(&mut decoded).map_err(|error| format!("cannot be read: {error}"))?;
    let Some(chunk) = decoded.utf8_chunks().next() else { return Ok(String::new()) };
    let text = chunk.valid().replace("\r\n", "\n").replace('\r', "\n");
    let line_at = |offset: usize| text[..offset].matches('\n').count() + 1;
    if let Some(offset) = text.find('\0') {
        Err(format!("has a NUL on line {}, which no item can hold. Save it as UTF-8 text", line_at(offset)))
    } else if !chunk.invalid().is_empty() {
        Err(format!("is not UTF-8 on line {}. Save it as UTF-8 text", line_at(text.len())))
    } else {
        Ok(text)
    }
}
