//! Turns a file's bytes into UTF-8 text whose lines end in `\n`.

use std::io::{self, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// The signatures of binary files that are often passed as text, each with its offset and a description.
const SIGNATURES: [(usize, &[u8], &str); 8] = [
    (0, b"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it first"),
    (0, b"\xfd7zXZ", "compressed with xz. Unpack it first"),
    (4, b"1AY&SY", "compressed with bzip2. Unpack it first"),
    (0, b"LZ4Block", "compressed with lz4. Unpack it, or set spark.eventLog.compress=false"),
    (0, b"\x82SNAPPY", "compressed with Snappy. Unpack it, or set spark.eventLog.compress=false"),
    (0, b"PK\x03\x04", "a workbook (.xlsx or .ods) or another zip file. Save the sheet as CSV, or unpack it"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls). Save the sheet as CSV"),
];

/// If a file that starts with `head` is an archive or a workbook, returns words to follow "the file is".
pub fn describe_binary(head: &[u8]) -> Option<&'static str> {
    let found = SIGNATURES.iter().find(|(at, magic, _)| head.get(*at..at + magic.len()) == Some(magic));
    found.map(|(.., description)| *description)
}

pub struct Decoded {
    pub text: String,
    /// The name of the encoding, such as `UTF-8` or `windows-1252`.
    pub encoding: &'static str,
    /// Some bytes were invalid in that encoding, and became U+FFFD.
    pub has_errors: bool,
}

/// Decodes a whole file of any encoding.
pub fn decode(bytes: &[u8]) -> Decoded {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    // The German domain makes the detector prefer Windows-1252. A byte-order mark overrides its guess.
    let (text, encoding, has_errors) = detector.guess(Some(b"de"), Utf8Detection::Allow).decode(bytes);
    Decoded { text: text.replace("\r\n", "\n").replace('\r', "\n"), encoding: encoding.name(), has_errors }
}

/// Decodes a stream that may be too large to hold: UTF-8, or UTF-16 with a byte-order mark.
pub struct Text<R> {
    decoded: DecodeReaderBytes<R, Vec<u8>>,
    after_carriage_return: bool,
}

impl<R: Read> Text<R> {
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(input);
        Self { decoded, after_carriage_return: false }
    }
}

impl<R: Read> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.decoded.read(buffer)?;
            if count == 0 || !(self.after_carriage_return || buffer[..count].contains(&b'\r')) {
                return Ok(count);
            }
            let mut kept = 0;
            for position in 0..count {
                let byte = buffer[position];
                if !(byte == b'\n' && self.after_carriage_return) {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_carriage_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
