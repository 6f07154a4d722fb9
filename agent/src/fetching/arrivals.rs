//! The files of one transfer as they arrive in the staging folder. It keeps its place when the source changes.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use highwater_common::content::Digest;

use crate::content::{Fault, Partial, Staging};

/// Why one source did not deliver.
#[derive(Debug)]
pub enum Miss {
    /// There is no point in calling it again soon.
    Unreachable(io::Error),
    /// Another call may go on from where this one ended.
    Broke(io::Error),
    /// Its copy is gone or damaged.
    Bad(&'static str),
    /// The coordinator no longer has the upload.
    Withdrawn(io::Error),
    Disk(io::Error),
    Cancelled,
}

impl Miss {
    pub fn of_connection(error: io::Error) -> Self {
        if error.kind() == ErrorKind::TimedOut { Self::Unreachable(error) } else { Self::Broke(error) }
    }
}

/// A file that is to be fetched.
pub struct Expected {
    /// Its position among the content's members.
    pub position: usize,
    pub digest: Digest,
    pub size: u64,
    pub is_executable: bool,
    /// Its path in the staging folder.
    pub staged: PathBuf,
}

struct Begun {
    file: File,
    partial: Partial,
    /// The number of the source that its first bytes came from.
    source: usize,
}

pub struct Arrivals<'a> {
    staging: &'a Staging,
    /// The files that are not whole yet. The first may have been begun.
    pub left: &'a [&'a Expected],
    begun: Option<Begun>,
    modified_ns: i64,
    /// All the bytes that have been received, including those that were of no use.
    pub received: u64,
}

impl<'a> Arrivals<'a> {
    pub fn new(staging: &'a Staging, left: &'a [&'a Expected], modified_ns: i64) -> Self {
        Self { staging, left, begun: None, modified_ns, received: 0 }
    }

    /// Returns how much of the next file is here already.
    pub fn offset(&self) -> u64 {
        self.begun.as_ref().map_or(0, |begun| begun.partial.length())
    }

    /// Reads the rest of the next file, and checks it.
    pub fn receive_next(
        &mut self,
        source: usize,
        stream: &mut dyn Read,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Miss> {
        let Some((next, rest)) = self.left.split_first() else { return Ok(()) };
        let begun = match self.begun.take() {
            Some(begun) => begun,
            None => {
                let file =
                    self.staging.create(&next.staged, next.size, next.is_executable).map_err(Miss::Disk)?;
                Begun { file, partial: Partial::default(), source }
            }
        };
        let begun = self.begun.insert(begun);
        let offset = begun.partial.length();
        if offset == 0 {
            begun.source = source;
        }
        let filled = begun.partial.fill(&begun.file, next.size, stream, is_cancelled);
        self.received += begun.partial.length() - offset;
        filled.map_err(|fault| match fault {
            Fault::Source(error) => Miss::of_connection(error),
            Fault::Disk(error) => Miss::Disk(error),
            Fault::Cancelled => Miss::Cancelled,
        })?;
        if begun.partial.digest() != next.digest {
            begun.partial = Partial::default();
            // If two sources had a share in the file, neither can be blamed, so this one sends all of it.
            return Err(match begun.source == source {
                true => Miss::Bad("its copy does not match its hash"),
                false => Miss::Broke(io::Error::other("the file did not match its hash")),
            });
        }
        self.staging.set_time(&begun.file, self.modified_ns).map_err(Miss::Disk)?;
        self.begun = None;
        self.left = rest;
        Ok(())
    }
}
