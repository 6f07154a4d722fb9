//! Opens the files of `--input`, `--output` and `--error`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};

use crate::shims::notation::file_pattern::UNKNOWN_NODE;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streams {
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: bool,
}

/// Has every write to this process's stdout and stderr go to the end of the file, as under Slurm. Several jobs may
/// share a file, and a script may also open it by its name.
pub fn append_to_own_files() {
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if let Ok(flags) = fcntl(stream, FcntlArg::F_GETFL) {
            _ = fcntl(stream, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags) | OFlag::O_APPEND));
        }
    }
}

impl Streams {
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        [&self.stdin, &self.stdout, &self.stderr].into_iter().flatten()
    }

    pub fn redirect(&self, command: &mut Command, node: &str) -> io::Result<()> {
        let open = |path: &Option<String>, options: &std::fs::OpenOptions| {
            let Some(path) = path.as_ref().map(|path| path.replace(UNKNOWN_NODE, node)) else {
                return Ok(None);
            };
            let explain = |error| io::Error::other(format!("cannot open {path}: {error}"));
            options.open(&path).map(Some).map_err(explain)
        };
        let mut writing = File::options();
        writing.append(true).create(true).custom_flags(if self.append { 0 } else { libc::O_TRUNC });
        if let Some(file) = open(&self.stdin, File::options().read(true))? {
            command.stdin(file);
        }
        if let Some(file) = open(&self.stdout, &writing)? {
            command.stdout(file);
        }
        if let Some(file) = open(&self.stderr, &writing)? {
            command.stderr(file);
        }
        Ok(())
    }
}
