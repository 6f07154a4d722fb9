//! A session is one `highwater shims run`: all the jobs that its command submits go to one run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use highwater_common::api::Bounds;
use highwater_common::ids::RunId;
use serde::{Deserialize, Serialize};

use super::process::Process;
use super::variables;

const SETTINGS_FILE: &str = "session.json";
/// Lists the session's runs. It has several only if one was cancelled while the command went on.
const RUNS_FILE: &str = "runs";

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub folder: PathBuf,
    pub host: String,
    pub owner: Option<Process>,
    pub bounds: Bounds,
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub run: RunId,
    pub has_engine: bool,
}

impl Session {
    /// Returns the session that this process is under, unless that has ended.
    pub fn current() -> Option<Self> {
        let folder = variables::path(variables::SESSION)?;
        serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE)).ok()?).ok()
    }

    pub fn save(&self) -> io::Result<()> {
        fs::write(self.folder.join(SETTINGS_FILE), serde_json::to_vec(self)?)
    }

    pub fn key(&self) -> String {
        format!("session {}", self.folder.display())
    }

    pub fn note_run(&self, opened: &Opened) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).open(self.folder.join(RUNS_FILE))?;
        file.write_all((serde_json::to_string(opened)? + "\n").as_bytes())
    }

    pub fn runs(&self) -> Vec<Opened> {
        let lines = fs::read_to_string(self.folder.join(RUNS_FILE)).unwrap_or_default();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
