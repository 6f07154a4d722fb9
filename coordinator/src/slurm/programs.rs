//! Finds Slurm's own commands on the `PATH`, where Highwater's look-alikes may come before them.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The second line of every shim.
pub const SHIM_SIGNATURE: &str = "# A look-alike of Slurm's command, written by `highwater shims slurm`.";

pub fn is_shim(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok()
        && start.split(|byte| *byte == b'\n').nth(1) == Some(SHIM_SIGNATURE.as_bytes())
}

/// A shim is passed over, since it would send an allocation to Highwater itself.
pub fn find_slurm_program(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|folder| folder.join(name));
    candidates.find(|path| is_program(path) && !is_shim(path))
}
