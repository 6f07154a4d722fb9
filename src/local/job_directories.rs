//! Gives each Slurm job on a host a state directory, and so a local server, of its own.
//!
//! A server is part of the job that started it. Its tasks have that job's memory, cpus and GPUs, and end with that
//! job. The directories are `HOST`, `HOST+2`, `HOST+3` and so on. Each passes to a later job once its own has ended,
//! so that what was learned is kept.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::announcement::ServerInfo;
use crate::daemon::allocation::JOB_ID_VARIABLE;

/// The file in a state directory that holds the id of the last job to use it.
const HOLDER_FILE: &str = "slurm-job";

fn numbered(first: &Path, number: usize) -> PathBuf {
    let mut path = first.as_os_str().to_owned();
    if number > 1 {
        path.push(format!("+{number}"));
    }
    path.into()
}

fn holder(state_dir: &Path) -> Option<String> {
    fs::read_to_string(state_dir.join(HOLDER_FILE)).ok()
}

/// Whether one of this user's processes on this host is part of the job.
fn is_running(job: &str) -> bool {
    has_process_with(&[format!("{JOB_ID_VARIABLE}={job}")])
}

/// Whether one of this user's processes on this host was started with all these entries in its environment.
pub fn has_process_with(entries: &[String]) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut environments = processes.filter_map(|process| fs::read(process.path().join("environ")).ok());
    let has = |all: &[u8], entry: &String| all.split(|byte| *byte == 0).any(|own| own == entry.as_bytes());
    environments.any(|all| entries.iter().all(|entry| has(&all, entry)))
}

/// Returns the directory that the job already has, or else claims the first that is free. `first` is the host's
/// usual state directory.
pub fn state_dir(first: &Path, job: &str) -> io::Result<PathBuf> {
    let make = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    make(first)?;
    let lock_file = File::create(first.join("slurm-job.lock"))?;
    lock_file.lock()?;
    let all = || (1..).map(|number| numbered(first, number));
    let has_other_server =
        |folder: &Path| ServerInfo::read(folder).is_some_and(|server| server.job.as_deref() != Some(job));
    let is_own = |folder: &PathBuf| holder(folder).as_deref() == Some(job) && !has_other_server(folder);
    if let Some(own) = all().take_while(|folder| folder.exists()).find(is_own) {
        return Ok(own);
    }
    let is_free = |folder: &PathBuf| {
        !has_other_server(folder) && !holder(folder).is_some_and(|other| is_running(&other))
    };
    let free = all().find(is_free).expect("a folder that does not exist is free");
    make(&free)?;
    fs::write(free.join(HOLDER_FILE), job)?;
    Ok(free)
}
