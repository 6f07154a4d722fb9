//! The size and age of a task's inputs and outputs.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::link::FileFacts;
use highwater_common::units::Bytes;
use highwater_common::workflow::Input;
use sha2::{Digest, Sha256};

use crate::listing::glob;

/// The facts of an input, and its paths as it spells them, sorted by their bytes.
///
/// A glob that matches nothing is [`io::ErrorKind::NotFound`], like a missing file.
pub fn look(workdir: &Path, input: &Input) -> io::Result<(FileFacts, Vec<String>)> {
    let paths = match input {
        Input::Path(path) => return Ok((facts(&workdir.join(path))?, vec![path.clone()])),
        Input::Glob { glob } => glob::expand(workdir, glob)?,
    };
    if paths.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "nothing matches it"));
    }
    let mut total = FileFacts { modified_ns: i64::MIN, ..FileFacts::default() };
    for path in &paths {
        let found = facts(&workdir.join(path));
        let found = found.map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
        add(&mut total, Path::new(path), found);
    }
    Ok((total, paths))
}

/// The facts of a file, or the total size and newest time of all that is in a directory.
///
/// Links to files count as those files. Links to directories are followed only at the top, so that one
/// stray link cannot lead in a circle or through the whole file system.
pub fn facts(path: &Path) -> io::Result<FileFacts> {
    let top = fs::metadata(path)?;
    if !top.is_dir() {
        return Ok(file_facts(&top));
    }
    let mut total = FileFacts { modified_ns: modified_ns(&top), ..FileFacts::default() };
    // Bind mounts can make a circle without any link.
    let mut seen = HashSet::from([(top.dev(), top.ino())]);
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(path.join(&folder)).into_iter().flatten().flatten() {
            let Ok(metadata) = fs::metadata(entry.path()) else { continue };
            let name = folder.join(entry.file_name());
            if !metadata.is_dir() {
                add(&mut total, &name, file_facts(&metadata));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && seen.insert((metadata.dev(), metadata.ino()))
            {
                total.modified_ns = total.modified_ns.max(modified_ns(&metadata));
                folders.push(name);
            }
        }
    }
    Ok(total)
}

fn file_facts(metadata: &fs::Metadata) -> FileFacts {
    FileFacts { size: Bytes(metadata.len()), modified_ns: modified_ns(metadata), digest: 0 }
}

/// Digests are stored, so their recipe must not change. They are summed, so the order of files does not count.
fn add(total: &mut FileFacts, name: &Path, file: FileFacts) {
    let hash = Sha256::new()
        .chain_update(file.size.0.to_le_bytes())
        .chain_update(file.modified_ns.to_le_bytes())
        .chain_update(file.digest.to_le_bytes())
        .chain_update(name.as_os_str().as_bytes())
        .finalize();
    total.digest = total.digest.wrapping_add(u64::from_le_bytes(std::array::from_fn(|index| hash[index])));
    total.size += file.size;
    total.modified_ns = total.modified_ns.max(file.modified_ns);
}

fn modified_ns(metadata: &fs::Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::fixtures::tree;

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

    fn set_time(path: &Path, seconds: u64) {
        fs::File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }

    #[test]
    fn the_digest_shows_changes_that_leave_the_total_size_and_newest_time_alone() {
        for input in [Input::from("d"), Input::Glob { glob: "d/*".into() }] {
            let digest = |files: [(&str, &str, u64); 2]| {
                let root = tree(&files.map(|(name, content, _)| (name, content)));
                files.iter().for_each(|(name, _, time)| set_time(&root.path().join(name), *time));
                look(root.path(), &input).unwrap().0.digest
            };
            let first = digest([("d/a", "1", 5), ("d/b", "22", 9)]);
            assert_eq!(first, digest([("d/b", "22", 9), ("d/a", "1", 5)]));
            assert_ne!(first, digest([("d/c", "1", 5), ("d/b", "22", 9)]));
            assert_ne!(first, digest([("d/a", "22", 5), ("d/b", "1", 9)]));
            assert_ne!(first, digest([("d/a", "1", 6), ("d/b", "22", 9)]));
        }
    }

    #[test]
    fn a_glob_has_the_facts_that_stored_results_hold_and_must_match() {
        let root = tree(&[("a", "123")]);
        set_time(&root.path().join("a"), 7);
        let look = |glob: &str| look(root.path(), &Input::Glob { glob: glob.into() });
        let facts =
            FileFacts { size: Bytes(3), modified_ns: 7_000_000_000, digest: 3_915_991_448_306_008_307 };
        assert_eq!(look("*").unwrap(), (facts, vec!["a".into()]));
        assert_eq!(look("b*").unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
