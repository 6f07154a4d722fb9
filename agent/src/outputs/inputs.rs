//! What an attempt has done to the files that it read, which decides whether its outputs can be made again.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::contents::{Origin, OriginEvidence};
use super::record::Records;
use crate::files::{FileStamp, digest, is_absent};

/// Each file that an attempt reads, as it was at the start.
#[derive(Debug, Default)]
pub struct Inputs {
    pub declared: Vec<(PathBuf, FileStamp)>,
    /// The data that the command names without declaring it.
    pub named: Vec<(PathBuf, FileStamp)>,
}

impl Inputs {
    /// Returns the declared files that have been changed, moved or removed. Files that were added to a folder do not
    /// count.
    pub fn changed(&self) -> Vec<&(PathBuf, FileStamp)> {
        let is_same =
            |path: &Path, mark: &FileStamp| fs::metadata(path).is_ok_and(|now| FileStamp::of(&now) == *mark);
        self.declared.iter().filter(|(path, mark)| !is_same(path, mark)).collect()
    }

    pub(super) fn digest(&self) -> u64 {
        let of = |(path, mark): &(PathBuf, FileStamp)| {
            digest(&[path.as_os_str().as_bytes(), &mark.size.to_le_bytes(), &mark.modified_ns.to_le_bytes()])
        };
        self.declared.iter().map(of).fold(0, u64::wrapping_add)
    }

    /// `changed` is what [`Self::changed`] gave.
    pub fn evidence(&self, records: &Records, changed: &[&(PathBuf, FileStamp)]) -> OriginEvidence {
        let removed = self.named.iter().filter(|(path, _)| is_absent(path));
        let used_up: Vec<_> = changed.iter().copied().chain(removed).collect();
        let mut evidence = OriginEvidence::default();
        if used_up.is_empty() {
            evidence.input_times =
                self.declared.iter().chain(&self.named).map(|(_, it)| it.modified_ns).collect();
        }
        // For each path that has been looked at, this holds the files that a task has written there, if the path is
        // an output.
        let mut written = HashMap::<&Path, HashSet<FileStamp>>::new();
        let read = |output: &Path| {
            let entries = records.read(output).into_iter().flat_map(|record| record.entries);
            entries.filter(|entry| entry.origin == Origin::Written).map(|entry| entry.mark).collect()
        };
        for (path, mark) in used_up {
            let is_remakeable =
                path.ancestors().any(|it| written.entry(it).or_insert_with(|| read(it)).contains(mark));
            if is_remakeable {
                evidence.remakeable.insert(*mark);
            } else {
                evidence.is_irreplaceable = true;
            }
        }
        evidence
    }
}
