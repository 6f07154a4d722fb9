//! A file of items as text whose lines end in `\n`.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_LISTING_BYTES;

/// How files start that are often taken for text.
const NOT_TEXT: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "is a workbook (.xlsx or .ods) or another zip file. Save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "is an Excel workbook (.xls). Save the sheet as CSV"),
    (b"\x1f\x8b", "is compressed with gzip. Unpack it first"),
];

/// A domain whose pages were in Windows-1252. The detector then takes that, unless the letters speak against it.
const WESTERN: &[u8] = b"de";

pub struct Text {
    pub content: String,
    /// The name of its encoding, unless that is one of Unicode's. Such a one is told by the letters alone.
    pub guessed_encoding: Option<&'static str>,
}

/// A fault is a phrase that follows the file's name.
pub fn read(path: &Path) -> Result<Text, String> {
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

fn decode(bytes: &[u8]) -> Result<Text, String> {
    if let Some((_, fault)) = NOT_TEXT.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Err((*fault).into());
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    // A byte-order mark overrides the guess.
    let (decoded, encoding, has_faults) = detector.guess(Some(WESTERN), Utf8Detection::Allow).decode(bytes);
    let (content, name) = (decoded.replace("\r\n", "\n").replace('\r', "\n"), encoding.name());
    let line_of = |mark: char| Some(content[..content.find(mark)?].matches('\n').count() + 1);
    if let Some(line) = line_of('\0') {
        Err(format!("has a NUL on line {line}, which no item can hold. Save it as UTF-8 text"))
    } else if let Some(line) = has_faults.then(|| line_of(char::REPLACEMENT_CHARACTER)).flatten() {
        Err(format!("is not {name} on line {line}. Save it as UTF-8 text"))
    } else {
        Ok(Text { content, guessed_encoding: Some(name).filter(|name| !name.starts_with("UTF-")) })
    }
}
