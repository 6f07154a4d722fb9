//! The size and age of a task's inputs and outputs.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use highwater_common::link::FileFacts;
use highwater_common::units::Bytes;

/// The facts of a file, or the total size and newest time of all that is in a directory.
///
/// Links to files count as those files. Links to directories are followed only at the top, so that one
/// stray link cannot lead in a circle or through the whole file system.
pub fn facts(path: &Path) -> io::Result<FileFacts> {
    let top = fs::metadata(path)?;
    if !top.is_dir() {
        return Ok(FileFacts { size: Bytes(top.len()), modified_ns: modified_ns(&top), digest: 0 });
    }
    let mut total = FileFacts { size: Bytes::ZERO, modified_ns: modified_ns(&top), digest: 0 };
    // Bind mounts can make a circle without any link.
    let mut seen = HashSet::from([(top.dev(), top.ino())]);
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = fs::metadata(entry.path()) else { continue };
            if !metadata.is_dir() {
                total.size += Bytes(metadata.len());
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && seen.insert((metadata.dev(), metadata.ino()))
            {
                folders.push(entry.path());
            } else {
                continue;
            }
            total.modified_ns = total.modified_ns.max(modified_ns(&metadata));
        }
    }
    Ok(total)
}

fn modified_ns(metadata: &fs::Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_directory_is_summed_through_links_to_files_but_not_round_a_loop() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        fs::create_dir_all(data.join("deep")).unwrap();
        fs::write(data.join("deep/a"), [0; 100]).unwrap();
        fs::write(folder.path().join("outside"), [0; 20]).unwrap();
        symlink("../outside", data.join("linked")).unwrap();
        symlink("../..", data.join("deep/loop")).unwrap();
        symlink("nowhere", data.join("broken")).unwrap();
        assert_eq!(facts(&data).unwrap().size, Bytes(120));
    }
}
