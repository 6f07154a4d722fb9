//! The file by which an engine sees that a job has ended: Nextflow's `.exitcode`, and Cromwell's `rc`.
//!
//! A job cannot write that file itself, since it does not know whether it will be restarted. So it runs a copy of
//! the engine's script that leaves the file out, and the file is written once the coordinator has reported the end.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::shims::runner::remove;

/// The folder beside a Cromwell call's `execution` that holds the copy of its script, and that copy's `rc`.
pub const PRIVATE_FOLDER: &str = "highwater";
/// Cromwell reports a call with this status as one that its backend has ended.
const ENDED_BY_BACKEND: i32 = 128 + libc::SIGKILL;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Marker {
    /// Holds the task's work folder.
    Nextflow(PathBuf),
    /// Holds the call's folder, which has `execution` in it.
    Cromwell(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    TimedOut,
    /// The job never ran, or was lost with its node.
    Gone,
}

impl Marker {
    pub fn publish(&self, ending: Ending) -> io::Result<()> {
        match self {
            Self::Nextflow(folder) => {
                let code = match ending {
                    Ending::Exited(code) => code,
                    Ending::Killed(signal) => 128 + signal,
                    // Under Slurm, Nextflow's script ends on the USR2 that it asks for before its time limit.
                    Ending::TimedOut => 128 + libc::SIGUSR2,
                    Ending::Gone => 1,
                };
                // Nextflow looks for the end only of a task that it has seen begin.
                if !folder.join(".command.begin").exists() {
                    File::create(folder.join(".command.begin"))?;
                }
                write_whole(&folder.join(".exitcode"), &code.to_string())
            }
            Self::Cromwell(call) => {
                let own = fs::read_to_string(call.join(PRIVATE_FOLDER).join("rc")).ok();
                let code = match (ending, own.and_then(|text| text.trim().parse::<i32>().ok())) {
                    (Ending::Exited(_), Some(code)) => code,
                    (Ending::Killed(signal), _) => 128 + signal,
                    _ => ENDED_BY_BACKEND,
                };
                // Cromwell cannot report a failure without this file.
                _ = File::options().append(true).create(true).open(call.join("execution/stderr"));
                write_whole(&call.join("execution/rc"), &format!("{code}\n"))
            }
        }
    }

    /// Removes what was made for the job beside the engine's own files.
    pub fn tidy(&self) {
        if let Self::Cromwell(call) = self {
            _ = remove(&call.join(PRIVATE_FOLDER));
        }
    }
}

/// The engine must never see the file half written.
fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_file_name(".highwater-marker");
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}
