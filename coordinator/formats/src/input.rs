//! A history file as a stream of text that is held to a limit on its size.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use highwater_common::table::Text;
use highwater_common::units::Bytes;

use crate::error::Fault;
use crate::limits::{self, HEAD_BYTES, MAX_FILE_BYTES, MAX_JSON_DOCUMENT_BYTES};

/// The start of the file is read ahead, so that its format can be recognised.
pub struct Input<'a>(Chain<Cursor<Vec<u8>>, Text<&'a mut dyn Read>>);

impl<'a> Input<'a> {
    pub fn open(file: &'a mut dyn Read) -> Result<Self, Fault> {
        let (mut text, mut head) = (Text::new(file), Vec::new());
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Fault::new)?;
        Ok(Self(Cursor::new(head).chain(text)))
    }

    pub fn head(&self) -> &[u8] {
        self.0.get_ref().0.get_ref()
    }

    /// Opens the file for a format that is read line by line.
    pub fn lines(self) -> Box<dyn BufRead + 'a> {
        Box::new(BufReader::with_capacity(
            64 << 10,
            Limited { input: self, limit: MAX_FILE_BYTES, read: Bytes::ZERO },
        ))
    }

    /// Opens the file for a format that is one JSON document.
    pub fn document(self) -> impl Read {
        BufReader::new(Limited { input: self, limit: MAX_JSON_DOCUMENT_BYTES, read: Bytes::ZERO })
    }
}

struct Limited<'a> {
    input: Input<'a>,
    limit: Bytes,
    read: Bytes,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.0.read(buffer)?;
        self.read += Bytes(count as u64);
        if self.read > self.limit { Err(io::Error::other(limits::too_large(self.limit))) } else { Ok(count) }
    }
}
