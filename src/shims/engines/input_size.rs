//! Adds up the sizes of the files that an engine stages for a job.

use std::fs;
use std::path::PathBuf;

use highwater_common::units::Bytes;

/// This bounds the time that one `sbatch` spends on a staged folder, and ends any circle of links.
const MOST_FILES: usize = 20_000;

/// Follows links, and looks into folders. Returns `None` if there is no file, or if there are too many to count.
pub fn total(mut paths: Vec<PathBuf>) -> Option<Bytes> {
    let mut total = None;
    for _ in 0..MOST_FILES {
        let Some(path) = paths.pop() else { return total };
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() => {
                paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            Ok(found) => total = Some(total.unwrap_or(Bytes::ZERO) + Bytes(found.len())),
            Err(_) => {}
        }
    }
    None
}
