//! A journal of the folders, records and processes that attempts have outside any cgroup. A launcher uses it to clean
//! up after one that died.
//!
//! It has a line of JSON for each step or scratch. It is never synced, since neither of those outlives a crash of the
//! machine.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::tmpdir;
use crate::blocking::bounded;
use crate::outputs::{self, Records};
use crate::proc;
use crate::state_dir::{StateDir, StateDirError};
use crate::task_user::{TaskUser, acting_as};

/// How many lines of ended attempts may pile up.
const SLACK: usize = 1024;
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new launcher waits for the cleanup of files before it takes attempts. The cleanup then goes on beside
/// them.
const FILE_TIMEOUT: Duration = Duration::from_secs(5);

static BOOT: LazyLock<Option<String>> = LazyLock::new(proc::boot_id);

/// Identifies a process. A pid alone may have been reused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    boot: String,
    pid: i32,
    start_time: u64,
}

impl Identity {
    fn of(pid: Pid) -> Option<Self> {
        Some(Self { boot: BOOT.clone()?, pid: pid.as_raw(), start_time: proc::start_time(pid)? })
    }

    fn is_alive(&self) -> bool {
        Self::of(Pid::from_raw(self.pid)).as_ref() == Some(self)
    }

    /// Kills the leader and its descendants. The leader goes last, because while it lives it adopts their orphans,
    /// which can then be found.
    fn end_family(&self, deadline: Instant) {
        let leader = Pid::from_raw(self.pid);
        while self.is_alive() && Instant::now() < deadline {
            let _ = kill(leader, Signal::SIGSTOP);
            let mut doomed = proc::family(leader);
            doomed.retain(|pid| *pid != leader && proc::start_time(*pid).is_some());
            if doomed.is_empty() {
                doomed.push(leader);
            }
            for pid in doomed {
                let _ = kill(pid, Signal::SIGKILL);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CleanupEntry {
    /// An attempt's `TMPDIR`, or a run's scratch.
    pub folder: Option<PathBuf>,
    /// The folder's owner, if that is not the launcher's user.
    user: Option<String>,
    /// This is set only under the watchdog.
    leader: Option<Identity>,
    /// The folder with the records of an attempt's outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    records: Option<PathBuf>,
}

impl CleanupEntry {
    pub fn new(folder: Option<PathBuf>, run_as: Option<&TaskUser>, leader: Option<Pid>) -> Self {
        Self {
            folder,
            user: run_as.map(|run_as| run_as.name.clone()),
            leader: leader.and_then(Identity::of),
            records: None,
        }
    }

    pub fn of_records(records: &Records, run_as: Option<&TaskUser>) -> Self {
        Self { records: Some(records.folder.clone()), ..Self::new(None, run_as, None) }
    }

    fn as_its_user(&self, work: impl FnOnce()) {
        if let Ok(run_as) = self.user.as_deref().map_or(Ok(None), TaskUser::find) {
            _ = acting_as(run_as.as_ref(), work);
        }
    }
}

fn clean_up_files(entries: &[CleanupEntry]) {
    let mut recovered = HashSet::new();
    for entry in entries {
        if let Some(folder) = &entry.folder {
            entry.as_its_user(|| tmpdir::remove(folder));
        }
        if let Some(records) = &entry.records
            && recovered.insert((records, &entry.user))
        {
            entry.as_its_user(|| outputs::recover_abandoned(records));
        }
    }
}

#[derive(Debug)]
pub struct Journal {
    file: File,
    lines: usize,
}

impl Journal {
    /// Ends the processes, removes the folders and rolls back the unfinished outputs that the previous launcher left.
    pub fn take_over(state: &StateDir) -> Result<Self, StateDirError> {
        let file = state.append_to("trail.jsonl")?;
        let lines = BufReader::new(&file).split(b'\n').map_while(Result::ok);
        let left: Vec<CleanupEntry> = lines.filter_map(|line| serde_json::from_slice(&line).ok()).collect();
        let deadline = Instant::now() + KILL_TIMEOUT;
        for leader in left.iter().filter_map(|entry| entry.leader.as_ref()) {
            leader.end_family(deadline);
        }
        if !left.is_empty() {
            bounded::call(FILE_TIMEOUT, move || clean_up_files(&left));
        }
        let mut journal = Self { file, lines: 0 };
        journal.clear();
        Ok(journal)
    }

    /// A full disk must not stop a task, so a note that cannot be written is dropped.
    pub fn note(&mut self, cleanup: &CleanupEntry) {
        if let Ok(mut line) = serde_json::to_vec(cleanup) {
            line.push(b'\n');
            let _ = self.file.write_all(&line);
            self.lines += 1;
        }
    }

    pub fn compact<'a>(&mut self, running: impl Iterator<Item = &'a CleanupEntry> + Clone) {
        if self.lines > 2 * running.clone().count() + SLACK {
            self.clear();
            for entry in running {
                self.note(entry);
            }
        }
    }

    pub fn clear(&mut self) {
        let _ = self.file.set_len(0);
        self.lines = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_survivor_is_ended_but_not_a_process_that_only_has_its_pid() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::create(folder.path()).unwrap();
        let [mut survivor, mut stranger] = [(); 2].map(|()| Command::new("sleep").arg("60").spawn().unwrap());
        let [found, other] = [&survivor, &stranger]
            .map(|child| Identity::of(Pid::from_raw(child.id().cast_signed())).unwrap());
        let mut journal = Journal::take_over(&state).unwrap();
        let left = tmpdir::create(Some(folder.path().as_os_str())).unwrap();
        journal.note(&CleanupEntry {
            folder: Some(left.clone()),
            user: None,
            leader: Some(found.clone()),
            records: None,
        });
        let earlier = Identity { start_time: other.start_time - 1, ..other.clone() };
        journal.note(&CleanupEntry { folder: None, user: None, leader: Some(earlier), records: None });

        Journal::take_over(&state).unwrap();
        let alive = (found.is_alive(), other.is_alive());
        for child in [&mut survivor, &mut stranger] {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        assert_eq!(alive, (false, true));
        assert!(!left.exists());
    }
}
