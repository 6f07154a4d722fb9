//! The folder that the coordinator shares with its jobs. Each job has a subfolder for its token, its output and its
//! agent's state.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use highwater_common::ids::NodeName;

use super::commands::one_line_tail;
use super::job_name::{JOB_PREFIX, is_job_name};
use crate::private_file;
use crate::tls::CA_FILE;

pub const TOKEN_FILE: &str = "token";
pub const OUTPUT_FILE: &str = "output.log";
/// This file's modification time is the time at which the allocation ended.
const END_FILE: &str = "ended";
const LAST_BYTES: u64 = 2048;

pub fn agent_state(own: &Path) -> PathBuf {
    own.join("agent")
}

/// Returns true if a job's agent has folders of runs without a `workdir`, or if that cannot be found out.
fn has_results(own: &Path) -> bool {
    // The agent keeps files that are on their way in a hidden folder there.
    let is_of_run = |entry: fs::DirEntry| {
        !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_dir()
    };
    match fs::read_dir(agent_state(own).join("work")) {
        Ok(mut entries) => entries.any(|entry| entry.is_err() || entry.is_ok_and(is_of_run)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn of(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// Creates a job's folder, with its token and a copy of the CA certificate `authority`. The agent looks for the
    /// certificate beside the token.
    pub fn prepare(&self, name: &str, token: &str, authority: Option<&Path>) -> io::Result<()> {
        let own = self.of(name);
        self.create()?;
        DirBuilder::new().mode(0o700).create(&own)?;
        if let Some(authority) = authority {
            fs::copy(authority, own.join(CA_FILE))?;
        }
        private_file::write(&own.join(TOKEN_FILE), format!("{token}\n").as_bytes())
    }

    /// Returns the end of the job's output, worded so that it can be appended to a sentence.
    pub fn output_tail(&self, name: &str) -> String {
        let path = self.of(name).join(OUTPUT_FILE);
        let read = || {
            let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_BYTES)))?;
            file.take(LAST_BYTES).read_to_end(&mut bytes)?;
            io::Result::Ok(one_line_tail(&String::from_utf8_lossy(&bytes)))
        };
        match read() {
            Ok(said) if said.is_empty() => String::new(),
            Ok(said) => format!(". Its output ends with: {said}"),
            Err(_) => {
                ". It left no output, so it never started or its host does not share --slurm-dir".into()
            }
        }
    }

    /// Removes the token of an ended allocation. If its job started, the folder is kept and linked under the node's
    /// name. Otherwise it is removed.
    pub fn close(&self, name: &str, node: Option<&NodeName>) {
        let own = self.of(name);
        _ = fs::remove_file(own.join(TOKEN_FILE));
        if !own.join(OUTPUT_FILE).exists() {
            _ = fs::remove_dir_all(&own);
        } else if File::create(own.join(END_FILE)).is_ok()
            && let Some(link) = node.map(|node| self.of(node.as_str()))
        {
            _ = fs::remove_file(&link);
            _ = symlink(name, link);
        }
    }

    /// Returns the folder of an ended allocation by the name of its node, which may come from a request.
    pub fn of_ended(&self, node: &str) -> Option<PathBuf> {
        let job = fs::read_link(self.of(node)).ok().filter(|_| !node.contains('/'))?;
        job.to_str().filter(|name| is_job_name(name)).map(|name| self.of(name))
    }

    pub fn ended_with_results(&self) -> Vec<NodeName> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let holders = names.filter(|name| self.of_ended(name).is_some_and(|own| has_results(&own)));
        holders.map(|name| name.as_str().into()).collect()
    }

    /// Removes the folders of allocations that ended over `keep` ago, unless they still hold the files of a run.
    pub fn sweep(&self, keep: Duration) {
        let is_old = |own: &Path| {
            let ended = fs::metadata(own.join(END_FILE)).and_then(|file| file.modified());
            ended.is_ok_and(|ended| SystemTime::now().duration_since(ended).is_ok_and(|age| age >= keep))
        };
        let entries = || fs::read_dir(&self.0).into_iter().flatten().flatten();
        for entry in entries().filter(|entry| entry.file_name().to_str().is_some_and(is_job_name)) {
            if is_old(&entry.path()) && !has_results(&entry.path()) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        for link in entries().map(|entry| entry.path()).filter(|path| !path.exists()) {
            if fs::read_link(&link).is_ok_and(|target| target.to_string_lossy().starts_with(JOB_PREFIX)) {
                _ = fs::remove_file(link);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::job_name::new_job_name;

    #[test]
    fn a_sweep_takes_only_the_folders_of_allocations_that_ended_long_enough_ago_and_hold_no_results() {
        let top = tempfile::tempdir().unwrap();
        let (folder, [ended, live]) = (Folder(top.path().into()), [new_job_name(), new_job_name()]);
        for name in [&ended, &live, "highwater-notes"] {
            folder.prepare(name, "secret", None).unwrap();
            fs::write(folder.of(name).join(OUTPUT_FILE), "").unwrap();
        }
        fs::write(folder.of("highwater-notes").join(END_FILE), "").unwrap();
        folder.close(&ended, Some(&"slurm-7".into()));
        assert!(!folder.of(&ended).join(TOKEN_FILE).exists());
        folder.sweep(Duration::from_secs(3600));
        assert!(folder.of("slurm-7").join(OUTPUT_FILE).exists());
        let results = agent_state(&folder.of(&ended)).join("work/run");
        fs::create_dir_all(&results).unwrap();
        folder.sweep(Duration::ZERO);
        assert_eq!(folder.ended_with_results(), ["slurm-7".into()]);
        assert_eq!(folder.of_ended(&format!("{live}/../slurm-7")), None);
        fs::remove_dir(results).unwrap();
        folder.sweep(Duration::ZERO);
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
        assert!(folder.of(&live).exists() && folder.of("highwater-notes").exists());
    }
}
