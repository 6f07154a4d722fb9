//! The folder of a scratch, in tmpfs.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use nix::sys::statvfs::{Statvfs, statvfs};

use crate::launcher::tmpdir;

pub const TMPFS: &str = "/dev/shm";
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

fn bytes(tmpfs: &Statvfs, blocks: libc::fsblkcnt_t) -> Bytes {
    Bytes(blocks.saturating_mul(tmpfs.fragment_size()))
}

/// Creates the folder under a name that no other user can foresee.
pub fn create(size: Bytes) -> io::Result<PathBuf> {
    let tmpfs = statvfs(TMPFS)?;
    // A tmpfs without a limit has no blocks.
    let whole = bytes(&tmpfs, tmpfs.blocks());
    if whole > Bytes::ZERO && whole < size {
        return Err(io::Error::other(format!("that holds only {whole}. Lower `scratch`, or enlarge it")));
    }
    let path = Path::new(TMPFS).join(tmpdir::new_name() + "-scratch");
    DirBuilder::new().mode(0o700).create(&path).map(|()| path)
}

/// Returns the total size of the files in the tmpfs, if it keeps count.
pub fn tmpfs_used() -> Option<Bytes> {
    let tmpfs = statvfs(TMPFS).ok().filter(|tmpfs| tmpfs.blocks() > 0)?;
    Some(bytes(&tmpfs, tmpfs.blocks() - tmpfs.blocks_free()))
}

/// Returns the memory that the files in a folder take.
pub fn measure(top: &Path) -> Bytes {
    let (mut total, mut linked) = (Bytes::ZERO, HashSet::new());
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            if found.is_dir() {
                folders.push(entry.path());
            } else if found.nlink() == 1 || linked.insert(found.ino()) {
                total += Bytes(found.blocks() * BLOCK_BYTES);
            }
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_and_links_weigh_nothing() {
        let folder = tempfile::tempdir_in(TMPFS).unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("deep")).unwrap();
        fs::write(at("deep/data"), vec![1; 2 << 20]).unwrap();
        fs::hard_link(at("deep/data"), at("again")).unwrap();
        std::os::unix::fs::symlink("/usr", at("outside")).unwrap();
        fs::File::create(at("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(measure(folder.path()), Bytes::mib(2));
    }
}
