//! Finding out what a store holds without changing it. sled rewrites the files that it opens, and on damaged ones
//! may abort or never return, so another process opens a copy.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{self, Scratch};
use super::format::{FOLDER, FORMAT};
use super::kv::Kv;
use super::space::Space;
use super::{StoreError, keys};

/// Given this argument and a folder, the running program must call [`inspect`].
pub const INSPECT_COMMAND: &str = "inspect-store";
/// With a second more for each MiB, which is far more than a sound store takes.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Empty,
    Foreign,
    Newer(u32),
    Unreadable(String),
    /// `adds_up`: the records are exactly those that so many writes left.
    Readable {
        writes: u64,
        adds_up: bool,
    },
}

/// Reads all of a copy of a store, which this may change, and prints the finding as JSON.
///
/// It must not outlive the coordinator that asked, or it would lock the copy that the next one makes in the same place.
/// The signal covers a death from here on, and the first line fails to be written after an earlier one.
pub fn inspect(copy: &Path) -> std::io::Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let mut output = std::io::stdout();
    writeln!(output)?;
    writeln!(output, "{}", serde_json::to_string(&find(copy))?)
}

fn find(copy: &Path) -> Finding {
    let read = |kv: Kv| {
        Ok(match kv.get(keys::FORMAT)? {
            None if kv.is_empty() => Finding::Empty,
            None => Finding::Foreign,
            Some(found) if found > FORMAT => Finding::Newer(found),
            Some(_) => Finding::Readable { writes: kv.writes(), adds_up: kv.snapshot().adds_up(|| true)? },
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
    let beside = Scratch::new(state_dir.join("store.check")).map_err(failed)?;
    let elsewhere = match Space::of(state_dir).for_copy(size) {
        Ok(()) => None,
        Err(full) => Some(private_folder(size).ok_or(full)?),
    };
    let copy = elsewhere.as_ref().map_or(&*beside.0, |folder| folder.path()).join(FOLDER);
    files::copy(&folder, &copy).map_err(failed)?;
    if cfg!(test) {
        return Ok(find(&copy));
    }
    ask(&copy, PATIENCE + Duration::from_secs(size >> 20)).map_err(failed)
}

/// Among the temporary files, if there is room there.
fn private_folder(size: u64) -> Option<tempfile::TempDir> {
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("highwater-").permissions(owner_only).tempdir().ok()?;
    Space::of(folder.path()).for_copy(size).is_ok().then_some(folder)
}

fn ask(copy: &Path, patience: Duration) -> std::io::Result<Finding> {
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
