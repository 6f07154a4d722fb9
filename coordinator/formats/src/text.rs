//! A file as a stream of UTF-8 whose lines end in `\n`, held to the limits on size.

use std::io::{self, Cursor, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use highwater_common::units::Bytes;

use crate::error::Fault;
use crate::limits::{self, HEAD_BYTES, MAX_FILE_BYTES};

pub struct Text<'a> {
    /// The start, which is read ahead to recognise the format.
    head: Cursor<Vec<u8>>,
    rest: DecodeReaderBytes<&'a mut dyn Read, Vec<u8>>,
    after_carriage_return: bool,
    has_ended: bool,
    total: Bytes,
    /// The start and the limit of the part being read, and the word for such a part.
    part: (Bytes, Bytes, &'static str),
}

impl<'a> Text<'a> {
    pub fn open(input: &'a mut dyn Read) -> Result<Self, Fault> {
        let mut text = Self {
            head: Cursor::default(),
            rest: DecodeReaderBytesBuilder::new().strip_bom(true).build(input),
            after_carriage_return: false,
            has_ended: false,
            total: Bytes::ZERO,
            part: (Bytes::ZERO, Bytes::MAX, "file"),
        };
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Fault::new)?;
        Ok(Self { head: Cursor::new(head), has_ended: false, ..text })
    }

    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Leaves out the first bytes of the head.
    pub fn skip(&mut self, bytes: usize) {
        self.head.set_position(bytes as u64);
    }

    /// Makes reading fail after about `limit` more bytes, so that a row without an end cannot fill memory.
    pub fn start_part(&mut self, part: &'static str, limit: Bytes) {
        self.part = (self.total, limit, part);
    }

    /// Whether a read has come back empty.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Turns `\r\n` and `\r` into `\n` in place, and returns the new length.
    fn unify_line_ends(&mut self, bytes: &mut [u8]) -> usize {
        if !self.after_carriage_return && !bytes.contains(&b'\r') {
            return bytes.len();
        }
        let mut kept = 0;
        for position in 0..bytes.len() {
            let byte = bytes[position];
            if !(byte == b'\n' && self.after_carriage_return) {
                bytes[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
            self.after_carriage_return = byte == b'\r';
        }
        kept
    }
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.head.read(buffer)?;
        while count == 0 && !self.has_ended && !buffer.is_empty() {
            let (start, limit, part) = self.part;
            if self.total - start > limit {
                return Err(io::Error::other(format!("the {part} is longer than the limit of {limit}")));
            }
            let read = self.rest.read(buffer)?;
            self.total += Bytes(read as u64);
            if self.total > MAX_FILE_BYTES {
                return Err(io::Error::other(limits::too_large()));
            }
            self.has_ended = read == 0;
            count = self.unify_line_ends(&mut buffer[..read]);
        }
        Ok(count)
    }
}
