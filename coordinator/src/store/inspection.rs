//! Finds out what a store holds without changing it. sled rewrites the files that it opens, and may abort or hang
//! on damaged ones, so a separate process opens a copy.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{self, TemporaryFolder};
use super::format::{FOLDER, FORMAT};
use super::kv::Kv;
use super::space::Space;
use super::{StoreError, keys};

/// Given this argument and a folder, the running program must call [`inspect`].
pub const INSPECT_COMMAND: &str = "inspect-store";
/// The time allowed for an inspection, plus one second for each MiB. An undamaged store takes far less.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Empty,
    Foreign,
    Newer(u32),
    Unreadable(String),
    /// `checksum_matches` is true if the records are exactly what `writes` writes left.
    Readable {
        writes: u64,
        checksum_matches: bool,
    },
}

/// Reads the whole copy of a store, which may change the copy, and prints the finding as JSON.
///
/// This process must not outlive its coordinator, or it would lock the copy that the next coordinator makes at the
/// same path. The parent-death signal covers a later death. If the coordinator is dead already, writing the first
/// line fails.
pub fn inspect(copy: &Path) -> std::io::Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let mut output = std::io::stdout();
    writeln!(output)?;
    writeln!(output, "{}", serde_json::to_string(&examine(copy))?)
}

fn examine(copy: &Path) -> Finding {
    let read = |kv: Kv| {
        Ok(match kv.get(keys::FORMAT)? {
            None if kv.is_empty() => Finding::Empty,
            None => Finding::Foreign,
            Some(found) if found > FORMAT => Finding::Newer(found),
            Some(_) => Finding::Readable {
                writes: kv.writes(),
                checksum_matches: kv.snapshot().checksum_matches(|| true)?,
            },
        })
    };
    Kv::open(copy).and_then(read).unwrap_or_else(|error| match error {
        StoreError::Io { cause, .. } => Finding::Unreadable(cause),
        other => Finding::Unreadable(other.to_string()),
    })
}

pub fn of(state_dir: &Path) -> Result<Finding, StoreError> {
    let folder = state_dir.join(FOLDER);
    let failed = |error| StoreError::io(&folder, format!("it cannot be checked: {error}"));
    let size = files::size(&folder).map_err(failed)?;
    let beside = TemporaryFolder::new(state_dir.join("store.check")).map_err(failed)?;
    let elsewhere = match Space::of(state_dir).for_copy(size) {
        Ok(()) => None,
        Err(full) => Some(private_folder(size).ok_or(full)?),
    };
    let copy = elsewhere.as_ref().map_or(&*beside.0, |folder| folder.path()).join(FOLDER);
    files::copy(&folder, &copy).map_err(failed)?;
    if cfg!(test) {
        return Ok(examine(&copy));
    }
    inspect_in_child_process(&copy, PATIENCE + Duration::from_secs(size >> 20)).map_err(failed)
}

/// Creates a private folder in the temporary directory, if that has room for a copy of `size` bytes.
fn private_folder(size: u64) -> Option<tempfile::TempDir> {
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("highwater-").permissions(owner_only).tempdir().ok()?;
    Space::of(folder.path()).for_copy(size).is_ok().then_some(folder)
}

fn inspect_in_child_process(copy: &Path, patience: Duration) -> std::io::Result<Finding> {
    let mut command = Command::new("/proc/self/exe");
    command.arg(INSPECT_COMMAND).arg(copy).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut inspector = command.spawn()?;
    let (output, (sender, answer)) = (inspector.stdout.take(), mpsc::channel());
    std::thread::spawn(move || sender.send(output.and_then(|output| serde_json::from_reader(output).ok())));
    let answer = answer.recv_timeout(patience);
    _ = inspector.kill();
    let status = inspector.wait()?;
    Ok(match answer {
        Ok(Some(finding)) => finding,
        Ok(None) => Finding::Unreadable(format!("the process that tried to read it crashed ({status})")),
        Err(_) => Finding::Unreadable(format!("reading it did not end within {} s", patience.as_secs())),
    })
}
