//! Reads the event logs in a folder as they grow. An application has one for each context that it starts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::tally::Tally;

/// Longer lines, which are the plans of large queries, are passed over.
pub const LONGEST_LINE: u64 = 8 << 20;
const OWN_EVENT: &[u8] = br#"{"Event":"SparkListener"#;

/// Lists the logs by name, which is also their order in time. Hidden files are Hadoop's checksums, and are skipped.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<PathBuf> = shown.map(|entry| entry.path()).collect();
    files.sort();
    files
}

pub struct Logs {
    folder: PathBuf,
    /// The names of the logs that have been opened, without the `.inprogress` that Spark removes when a log is
    /// complete.
    opened: BTreeSet<OsString>,
    current: Option<BufReader<File>>,
    /// The part of the current line that has been written so far.
    line: Vec<u8>,
    pub tally: Tally,
}

impl Logs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, opened: BTreeSet::new(), current: None, line: Vec::new(), tally: Tally::default() }
    }

    pub fn read_on(&mut self) {
        for path in files_in(&self.folder) {
            let name = path.file_stem().unwrap_or_default();
            if !self.opened.contains(name)
                && let Ok(file) = File::open(&path)
            {
                self.read_current();
                self.opened.insert(name.into());
                (self.current, self.line) = (Some(BufReader::new(file)), Vec::new());
            }
        }
        self.read_current();
    }

    fn read_current(&mut self) {
        let Some(reader) = &mut self.current else { return };
        while reader.take(LONGEST_LINE).read_until(b'\n', &mut self.line).is_ok_and(|count| count > 0) {
            let is_whole = self.line.ends_with(b"\n");
            if is_whole
                && self.line.starts_with(OWN_EVENT)
                && let Ok(event) = serde_json::from_slice(&self.line)
            {
                self.tally.add(&event);
            }
            if is_whole || self.line.len() as u64 >= LONGEST_LINE {
                self.line.clear();
            }
        }
    }
}
