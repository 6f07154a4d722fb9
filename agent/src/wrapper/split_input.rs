//! Sends a segment of a file, or the joined parts of a `split`, to a pipe or a file. Where possible the kernel
//! copies the bytes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, PipeWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr;

use highwater_common::link::{Feed, part_file};
use highwater_common::workflow::{Header, SplitHeader};
use nix::fcntl::{FcntlArg, fcntl};

use super::failure::{Failure, cannot};
use super::segments;

/// Four times the default size of a pipe. It is no larger because a user whose pipes hold over 64 MiB in all gets
/// only tiny new ones.
const PIPE_BYTES: i32 = 256 << 10;
pub const SCAN_BYTES: usize = 64 << 10;
/// A longer header is recognised in the parts only if it is unchanged.
const LONGEST_HEADER: u64 = 1 << 20;

/// A range of a file, which must keep its size.
#[derive(Clone, Debug)]
struct Piece {
    path: String,
    size: u64,
    range: Range<u64>,
}

impl Piece {
    fn whole(path: &str, size: u64) -> Self {
        Self { path: path.into(), size, range: 0..size }
    }

    /// Returns the header of a piece that is a whole file.
    fn header(&self, header: &Header) -> Result<Self, Failure> {
        let mut text = BufReader::with_capacity(SCAN_BYTES, self.open()?);
        let length = segments::header_length(&mut text, header).map_err(cannot("read", &self.path))?;
        Ok(Self { range: 0..length.min(self.size), ..self.clone() })
    }

    /// Returns `None` for a piece that is too long for a header, or is not UTF-8.
    fn short_text(&self) -> Result<Option<String>, Failure> {
        if self.length() > LONGEST_HEADER {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.open()?.take(self.length()).read_to_end(&mut bytes).map_err(cannot("read", &self.path))?;
        Ok(String::from_utf8(bytes).ok())
    }

    fn starts_with(&self, other: &Self) -> Result<bool, Failure> {
        if other.length() > self.length() {
            return Ok(false);
        }
        let (own, theirs) =
            (BufReader::new(self.open()?), BufReader::new(other.open()?.take(other.length())));
        for (own, theirs) in own.bytes().zip(theirs.bytes()) {
            if own.map_err(cannot("read", &self.path))? != theirs.map_err(cannot("read", &other.path))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn open(&self) -> Result<File, Failure> {
        let mut file = File::open(&self.path).map_err(cannot("read", &self.path))?;
        let (before, now) = (self.size, file.metadata().map_err(cannot("read", &self.path))?);
        if !now.is_file() {
            return Err(Failure::new(format!("{} cannot be split, as it is not a plain file", self.path)));
        } else if now.len() != before {
            return Err(Failure::new(format!(
                "{} has changed from {before} to {} bytes since it was split. Run this after whatever writes it",
                self.path,
                now.len()
            )));
        }
        file.seek(SeekFrom::Start(self.range.start)).map_err(cannot("read", &self.path))?;
        Ok(file)
    }

    fn length(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn check_moved(&self, moved: u64) -> Result<(), Failure> {
        if moved == self.length() {
            return Ok(());
        }
        Err(Failure::new(format!("{} became shorter while it was read", self.path)))
    }
}

#[derive(Clone, Debug)]
pub struct SplitInput {
    pieces: Vec<Piece>,
}

impl SplitInput {
    /// Checks that all the files exist, and finds the bounds of the segment.
    pub fn open(feed: &Feed, header: Option<&SplitHeader>) -> Result<Self, Failure> {
        match feed {
            Feed::Segment { path, size, part, parts, by } => {
                let (whole, mut pieces) = (Piece::whole(path, size.0), Vec::new());
                if let Some(SplitHeader::OfInput { header, .. }) = header {
                    pieces.push(whole.header(header)?);
                }
                let body = pieces.first().map_or(0, Piece::length)..size.0;
                let mut text = BufReader::with_capacity(SCAN_BYTES, whole.open()?);
                let range =
                    segments::segment(&mut text, body, *part, *parts, *by).map_err(cannot("read", path))?;
                pieces.push(Piece { range, ..whole });
                Ok(Self { pieces })
            }
            Feed::Parts { folder, parts } => {
                let piece = |part| {
                    let path = part_file(folder, part);
                    Ok(Piece::whole(
                        &path,
                        fs::metadata(&path).map_err(cannot("join the part", &path))?.len(),
                    ))
                };
                let mut pieces: Vec<Piece> = (0..*parts).map(piece).collect::<Result<_, _>>()?;
                if let Some(header) = header {
                    keep_first_header(&mut pieces, header)?;
                }
                Ok(Self { pieces })
            }
        }
    }

    /// Writes all pieces to the pipe. It is no error if the command stops reading early.
    pub fn write_to_pipe(&self, pipe: &PipeWriter) -> Result<(), Failure> {
        _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        for piece in &self.pieces {
            match splice(&piece.open()?, piece.length(), pipe) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                moved => piece.check_moved(moved.map_err(cannot("read", &piece.path))?)?,
            }
        }
        Ok(())
    }

    /// Writes all pieces to a file. The standard library uses `copy_file_range` for this, which shares blocks where
    /// it can.
    pub fn copy_to(&self, mut output: File) -> Result<(), Failure> {
        self.pieces.iter().try_for_each(|piece| {
            let moved = io::copy(&mut piece.open()?.take(piece.length()), &mut output);
            piece.check_moved(moved.map_err(cannot("join the part", &piece.path))?)
        })?;
        // A network file system may report a full disk only at the close. The join must then fail, so that the
        // parts are kept.
        nix::unistd::close(output).map_err(io::Error::from).map_err(cannot("write", "the joined parts"))
    }

    /// Checks that no file has changed its size since it was opened. Call this after the command has succeeded.
    pub fn finish(&self) -> Result<(), Failure> {
        self.pieces.iter().try_for_each(|piece| piece.open().map(drop))
    }
}

/// Takes the header off each part but the first that has one.
fn keep_first_header(parts: &mut [Piece], header: &SplitHeader) -> Result<(), Failure> {
    let copy = match header {
        SplitHeader::OfInput { path, header } => {
            let size = fs::metadata(path).map_err(cannot("read", path))?.len();
            let of_input = Piece::whole(path, size).header(header)?;
            Some(changed_header(parts, &of_input)?.unwrap_or(of_input))
        }
        SplitHeader::OfOutputs(_) => None,
    };
    let mut has_one = false;
    for part in parts {
        let length = match (header, &copy) {
            (SplitHeader::OfOutputs(header), _) => part.header(header)?.length(),
            (_, Some(copy)) if part.starts_with(copy)? => copy.length(),
            _ => 0,
        };
        if has_one {
            part.range.start = length;
        }
        has_one |= length > 0;
    }
    Ok(())
}

/// Returns the words of a text that have a letter, in lower case.
fn words_in(text: &str) -> HashSet<String> {
    let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|word| word.contains(char::is_alphabetic)).map(str::to_lowercase).collect()
}

/// Finds a header that the command has changed, as `cut` does: all parts start with the same lines, and those have a
/// word of the input's header. If they have only other words, they could as well be data, which is an error.
fn changed_header(parts: &[Piece], of_input: &Piece) -> Result<Option<Piece>, Failure> {
    let filled: Vec<&Piece> = parts.iter().filter(|part| part.length() > 0).collect();
    let ([first, _, ..], Some(original)) = (&filled[..], of_input.short_text()?) else { return Ok(None) };
    if first.starts_with(of_input)? {
        return Ok(None);
    }
    let start = first.header(&Header::Lines(original.lines().count().try_into().unwrap_or(u32::MAX)))?;
    let words = words_in(&start.short_text()?.unwrap_or_default());
    for part in &filled {
        if words.is_empty() || !part.starts_with(&start)? {
            return Ok(None);
        }
    }
    if words.is_disjoint(&words_in(&original)) {
        return Err(Failure::new(
            "all parts start with the same text, which may be a header or data. Set `output_header` in the `split`: \
             the number of lines to join only once, or 0",
        ));
    }
    Ok(Some(start))
}

/// Splices `length` bytes from the file's current position into the pipe. Returns the number of bytes moved, which
/// is less than `length` only if the file ends.
fn splice(file: &File, length: u64, mut pipe: &PipeWriter) -> io::Result<u64> {
    let mut moved = 0;
    while moved < length {
        let most = usize::try_from((length - moved).min(1 << 30)).unwrap_or(SCAN_BYTES);
        // SAFETY: both descriptors are open, and both offset pointers are null.
        let count = unsafe {
            libc::splice(file.as_raw_fd(), ptr::null_mut(), pipe.as_raw_fd(), ptr::null_mut(), most, 0)
        };
        match u64::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => break,
            Ok(count) => moved += count,
            // Not every file system supports `splice`.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                return Ok(moved + io::copy(&mut file.take(length - moved), &mut pipe)?);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(moved)
}
