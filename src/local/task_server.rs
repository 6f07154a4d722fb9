//! Gives a command that runs a workflow inside a task a local server of its own, as part of that task.
//!
//! On the usual server, the inner run would wait for the cpus and the memory that the task holds, and the task for
//! the inner run. With its own server it uses the task's room, counts against the task's cap, and ends with the task.
//!
//! The state directories are `tasks/HOST+1`, `tasks/HOST+2` and so on, inside the usual one. Each passes to a later
//! task once its own has ended, so that what was learned is kept.

use std::cell::RefCell;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use super::enclosing_task::EnclosingTask;
use super::job_directories::has_process_with;
use crate::daemon::host_name;

/// The file in a state directory that holds the marks of the last attempt to use it. The command that is using the
/// directory has a lock on it.
const HOLDER_FILE: &str = "task";

/// A claim on a state directory. Dropping it stops the server there.
pub struct TaskServer {
    pub task: EnclosingTask,
    pub state_dir: PathBuf,
    /// Whether an earlier command of the same attempt has used the directory.
    pub is_reused: bool,
    process: RefCell<Option<Child>>,
    _lock: File,
}

fn holder(state_dir: &Path) -> Vec<String> {
    fs::read_to_string(state_dir.join(HOLDER_FILE)).unwrap_or_default().lines().map(String::from).collect()
}

/// Returns `None` if another command is using the directory.
fn lock(state_dir: &Path) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    let file = File::options().create(true).append(true).open(state_dir.join(HOLDER_FILE))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

impl TaskServer {
    /// Claims the directory that the task has used before, or else the first that is free. `usual` is the state
    /// directory that the command would have outside a task.
    pub fn claim(usual: Option<&Path>, task: &EnclosingTask) -> io::Result<Self> {
        match usual.map(|usual| Self::claim_in(&usual.join("tasks"), task)) {
            Some(Ok(server)) => Ok(server),
            // The user of a cluster's task may have no home to write to, but every task has a TMPDIR of its own.
            _ => Self::claim_in(&std::env::temp_dir().join("highwater-tasks"), task),
        }
    }

    fn claim_in(folder: &Path, task: &EnclosingTask) -> io::Result<Self> {
        let host = host_name();
        let all = || (1..).map(|number: usize| folder.join(format!("{host}+{number}")));
        let own = all().take_while(|path| path.exists()).filter(|path| holder(path) == task.marks);
        for state_dir in own.chain(all()) {
            let Some(lock) = lock(&state_dir)? else { continue };
            let last = holder(&state_dir);
            let is_reused = last == task.marks;
            // Between two of its commands, a task keeps its directory, so that `retry last` finds its own run.
            if is_reused || last.is_empty() || !has_process_with(&last) {
                fs::write(state_dir.join(HOLDER_FILE), task.marks.join("\n"))?;
                let (task, process) = (task.clone(), RefCell::default());
                return Ok(Self { task, state_dir, is_reused, process, _lock: lock });
            }
        }
        unreachable!("a directory that does not exist yet is free")
    }

    /// Takes charge of a server that has just been started with a pipe as its stdin.
    pub fn adopt(&self, process: Child) {
        self.stop();
        self.process.replace(Some(process));
    }

    /// The server leaves when its stdin is closed, which `wait` does first.
    fn stop(&self) {
        if let Some(mut process) = self.process.take() {
            _ = process.wait();
        }
    }
}

impl Drop for TaskServer {
    fn drop(&mut self) {
        self.stop();
    }
}
