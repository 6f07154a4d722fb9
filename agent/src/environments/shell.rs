//! Runs the user's tools for the installer, with a set of variables that activation scripts change.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{AccessFlags, access};

use super::request::{Unavailable, Variables};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How much of the tools' output goes into the log of each task that waited for them.
const OUTPUT_TAIL_BYTES: u64 = 32 << 10;
/// A shell sets these for itself.
const SHELL_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
/// Separates the variables from anything that a shell's startup file has printed.
const MARK: &str = "highwater-variables";

/// Whoever holds this may start a tool or take its result. The thread that cancels the work takes it for good.
pub fn permission() -> MutexGuard<'static, ()> {
    static PERMISSION: Mutex<()> = Mutex::new(());
    PERMISSION.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_in_memory() -> io::Result<File> {
    Ok(memfd_create(c"highwater", MFdFlags::MFD_CLOEXEC)?.into())
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

pub struct Shell {
    variables: BTreeMap<OsString, OsString>,
    /// The tools' stdout and stderr.
    pub output: File,
}

impl Shell {
    /// Starts with this process's variables.
    pub fn new() -> io::Result<Self> {
        Ok(Self { variables: std::env::vars_os().collect(), output: file_in_memory()? })
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn into_variables(self) -> Variables {
        self.variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.variable("PATH").unwrap_or(DEFAULT_PATH.as_ref()));
        let found = folders.map(|folder| folder.join(program)).find(|path| is_program(path))?;
        std::path::absolute(found).ok()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).stdin(Stdio::null());
        command
    }

    /// Runs a tool to its end. The error is a phrase such as `uv exited with status 1`.
    pub fn run(&self, command: &mut Command) -> Result<(), String> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        match self.status_of(command, &self.output) {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(match status.code() {
                Some(code) => format!("{name} exited with status {code}"),
                None => format!("{name} was killed ({status})"),
            }),
            Err(error) => Err(format!("{name} cannot be run: {error}")),
        }
    }

    fn status_of(&self, command: &mut Command, stdout: &File) -> io::Result<ExitStatus> {
        command.stdout(stdout.try_clone()?).stderr(self.output.try_clone()?);
        let mut child = {
            let _permission = permission();
            command.spawn()?
        };
        let status = child.wait();
        // A tool that was told to end may still exit with 0.
        drop(permission());
        status
    }

    /// Runs a script in bash, and takes over the variables that it leaves. If the script exits, that is a failure, and
    /// its status is returned.
    pub fn source(
        &mut self,
        script: &str,
        arguments: &[&OsStr],
    ) -> Result<Result<(), ExitStatus>, Unavailable> {
        self.try_source(script, arguments).map_err(|error| {
            Unavailable::because(format!(
                "its environment is activated by bash, which cannot be run: {error}"
            ))
        })
    }

    fn try_source(&mut self, script: &str, arguments: &[&OsStr]) -> io::Result<Result<(), ExitStatus>> {
        let script = format!("{{\n{script}\n}} >&2\nprintf '\\0{MARK}\\0'\nexec /usr/bin/env -0");
        let mut bash = self.command(self.find("bash").unwrap_or("/bin/bash".into()));
        bash.args(["--norc", "-c", &script, "highwater"]).args(arguments);
        let (mut stdout, mut printed) = (file_in_memory()?, Vec::new());
        let status = self.status_of(&mut bash, &stdout)?;
        stdout.rewind()?;
        stdout.read_to_end(&mut printed)?;
        let mut entries = printed.split(|byte| *byte == 0);
        if !status.success() || !entries.any(|entry| entry == MARK.as_bytes()) {
            return Ok(Err(status));
        }
        let is_shells_own = |name: &OsStr| SHELL_VARIABLES.iter().any(|own| name == *own);
        self.variables.retain(|name, _| is_shells_own(name));
        for entry in entries {
            let Some(at) = entry.iter().position(|byte| *byte == b'=') else { continue };
            let (name, value) = (OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..]));
            if !is_shells_own(name) {
                self.variables.insert(name.into(), value.into());
            }
        }
        Ok(Ok(()))
    }

    /// Describes a failure, with the end of what the tools have written.
    pub fn failure(&self, cause: String) -> Unavailable {
        let length = self.output.metadata().map_or(0, |found| found.len());
        let start = length.saturating_sub(OUTPUT_TAIL_BYTES);
        let mut tail = vec![0; usize::try_from(length - start).unwrap_or_default()];
        if self.output.read_exact_at(&mut tail, start).is_err() {
            tail.clear();
        }
        Unavailable { cause, output: String::from_utf8_lossy(&tail).into_owned() }
    }
}
