//! A folder with a local server of its own: a node of 1 GiB and 8 cpus, unless a test says otherwise.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, is_alive, signal};

pub struct Machine {
    folder: TempDir,
    environment: BTreeMap<String, OsString>,
}

/// A command's exit status and output.
#[derive(Debug)]
pub struct Printed {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Printed {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Printed {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    #[track_caller]
    pub fn succeeded(&self) {
        assert_eq!(self.code, Some(0), "{self:?}");
    }

    /// Asserts the exit status, and a part of the message.
    #[track_caller]
    pub fn refused(&self, code: i32, message: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "not {code}, `{message}`: {self:?}"
        );
    }
}

impl Machine {
    pub fn new(enforcement: &str) -> Self {
        // /tmp may be a tmpfs, where a task's files would count as memory that it needs.
        let folder = tempfile::Builder::new().prefix("highwater-test-").tempdir_in("/var/tmp").unwrap();
        let bin = folder.path().join("bin");
        fs::create_dir(&bin).unwrap();
        let binary =
            std::env::var_os("HIGHWATER_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_highwater").into());
        std::os::unix::fs::symlink(binary, bin.join("highwater")).unwrap();
        std::os::unix::fs::symlink(std::env::current_exe().unwrap(), bin.join("helper")).unwrap();
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths([bin].into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let state = folder.path().join("state");
        let mut machine = Self { folder, environment: BTreeMap::new() };
        machine.set("PATH", path).set("HIGHWATER_STATE_DIR", state);
        machine.set("HIGHWATER_CONFIG", "/dev/null").set("HIGHWATER_ENFORCEMENT", enforcement);
        machine.set("HIGHWATER_NODE_MEMORY", "1GiB").set("HIGHWATER_NODE_CPUS", "8");
        machine
    }

    /// Sets a variable for the commands that follow. The local server inherits the variables of the command that
    /// starts it.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.environment.remove(name);
        self
    }

    pub fn is_under_watchdog(&self) -> bool {
        self.environment["HIGHWATER_ENFORCEMENT"] == "watchdog"
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(&format!("{name} exists"), || self.has(name));
    }

    /// Waits until a task has written a process id to the file, and returns that id.
    #[track_caller]
    pub fn await_pid(&self, name: &str) -> u32 {
        let read = || fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok();
        super::eventually_some(&format!("{name} holds a pid"), read)
    }

    /// Prepares a command for any program, in this machine's folder and with its variables.
    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        let settings =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HIGHWATER_"));
        settings.for_each(|(name, _)| _ = command.env_remove(name));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command.args(arguments).envs(&self.environment).current_dir(self.root());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program("highwater", arguments)
    }

    pub fn highwater(&self, arguments: &[&str]) -> Printed {
        self.command(arguments).output().unwrap().into()
    }

    pub fn shell(&self, script: &str) -> Printed {
        self.program("bash", &["-c", script]).output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.highwater(&[arguments, &["--json"]].concat()).json()
    }

    /// Runs a workflow, named `flow` unless it says otherwise, to its end.
    #[track_caller]
    pub fn run(&self, workflow: &str, flags: &[&str]) -> Value {
        self.write("flow.yaml", workflow);
        self.json(&[&["run", "flow.yaml"], flags].concat())
    }

    /// Starts a workflow, and gives the run's id.
    #[track_caller]
    pub fn start(&self, workflow: &str) -> String {
        self.run(workflow, &["--detach"])["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_run(&self, id: &str) -> Value {
        self.json(&["status", id, "--watch"])
    }

    /// Runs shell text as the one task of a workflow, with these further keys, and gives that task.
    #[track_caller]
    pub fn run_task(&self, script: &str, keys: &str) -> Value {
        let workflow = format!("tasks:\n  task: {{ run: {}, {keys} }}", Value::from(script));
        self.run(&workflow, &[])["tasks"]["task"].take()
    }

    pub fn server(&self) -> Option<u32> {
        let note: Value = serde_json::from_slice(&fs::read(self.path("state/server.json")).ok()?).ok()?;
        u32::try_from(note["pid"].as_u64()?).ok()
    }

    /// The processes whose command lines name this machine's folder: servers, agents and launchers.
    pub fn daemons(&self) -> Vec<u32> {
        let pids =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        let root = self.root().to_str().unwrap();
        let is_ours =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(root));
        pids.filter(is_ours).filter(|pid| is_alive(*pid)).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(pid) = self.server().filter(|pid| self.daemons().contains(pid)) {
            signal(pid, Signal::SIGTERM);
            eventually("the server has left", || !is_alive(pid));
        }
    }
}
