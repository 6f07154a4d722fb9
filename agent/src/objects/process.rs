//! Starts an S3 process as a task's user, and asks it for one thing after another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use highwater_common::link::{Caller, ObjectAccess, is_s3_variable};
use highwater_common::s3::{Cause, Fault, Found, Opening, Request, S3_MODE, Work};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Secret};
use nix::poll::{PollFd, PollFlags, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::blocking::descriptors::close_range;
use crate::task_user::{TaskUser, become_user, drop_capabilities};

/// How often a wait looks whether it has been cancelled.
const POLL_MS: u8 = 50;
/// How long a process that is told to end is waited for. It may have uploads to abort.
const FAREWELL: Duration = Duration::from_secs(4);
const LARGEST_ANSWER: Bytes = Bytes::mib(1024);

/// How often a call is made that meets a passing fault. The pauses double from 0.25 s up to 15 s.
#[derive(Clone, Copy)]
pub enum Tries {
    /// A user waits for an answer that can do without S3.
    Few = 2,
    /// They take about a minute.
    Some = 10,
    /// They take about a quarter of an hour. A task's work is at stake.
    Many = 64,
}

/// What has been found at each input.
pub type Looks = HashMap<Input, Result<Found, Fault>>;

/// All that decides how a task reaches S3. It has no `Debug`, as it may hold credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Surroundings {
    workdir: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// The file of each secret.
    secrets: BTreeMap<String, String>,
    pub umask: u32,
}

impl Surroundings {
    /// `inherited` is the environment of tasks whose run has no `caller`.
    pub fn new(
        workdir: &Path,
        access: &ObjectAccess,
        caller: Option<&Caller>,
        inherited: &Caller,
        run_as: Option<&TaskUser>,
    ) -> Self {
        let Caller { environment, umask, .. } = caller.unwrap_or(inherited);
        let as_text = environment.iter().filter_map(|(name, value)| {
            let name = name.as_os_str().to_str().filter(|name| is_s3_variable(name))?;
            Some((name.to_owned(), value.as_os_str().to_str()?.to_owned()))
        });
        let mut variables: BTreeMap<_, _> = as_text.collect();
        if let Some(user) = run_as.filter(|_| caller.is_none()) {
            variables.insert("HOME".into(), user.home.display().to_string());
        }
        variables.extend(access.env.clone());
        let secrets = access.secrets.iter().map(|(name, Secret::File(path))| (name.clone(), path.clone()));
        Self { workdir: workdir.into(), variables, secrets: secrets.collect(), umask: *umask }
    }
}

pub struct S3Process<'a> {
    requests: Option<PipeWriter>,
    answers: PipeReader,
    /// It is `None` in the launcher, which reaps all its children in one place.
    child: Option<Child>,
    is_cancelled: &'a dyn Fn() -> bool,
}

fn broken(cause: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Node, format!("could not use S3, as the process for that {cause}"))
}

fn spawn_child(
    surroundings: &Surroundings,
    run_as: Option<&TaskUser>,
    stdin: PipeReader,
) -> io::Result<(PipeReader, Child)> {
    let ((answers, stdout), run_as, umask) = (io::pipe()?, run_as.cloned(), surroundings.umask);
    let mut command = Command::new("/proc/self/exe");
    command.arg(S3_MODE).env_clear().envs(&surroundings.variables).current_dir("/").process_group(0);
    command.stdin(stdin).stderr(stdout.try_clone()?).stdout(stdout);
    let become_task_user = move || {
        // SAFETY: the calls take only numbers. The descriptors are only marked, and close at `execve`.
        let is_root = unsafe {
            close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            libc::umask(umask);
            libc::geteuid() == 0
        };
        let has_switched = run_as.as_ref().is_none_or(become_user) && (is_root || drop_capabilities());
        if has_switched { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(become_task_user) };
    Ok((answers, command.spawn()?))
}

impl<'a> S3Process<'a> {
    /// Starts the process as a child that this value reaps.
    pub fn start(
        surroundings: &Surroundings,
        run_as: Option<&TaskUser>,
        is_cancelled: &'a dyn Fn() -> bool,
    ) -> Result<Self, Fault> {
        Self::start_with(surroundings, is_cancelled, |stdin| {
            let spawned = spawn_child(surroundings, run_as, stdin);
            spawned
                .map(|(answers, child)| (answers, Some(child)))
                .map_err(|it| format!("could not start: {it}"))
        })
    }

    /// `spawn` takes the process's stdin, and returns its stdout. Its error is a phrase about the process.
    pub fn start_with(
        surroundings: &Surroundings,
        is_cancelled: &'a dyn Fn() -> bool,
        spawn: impl FnOnce(PipeReader) -> Result<(PipeReader, Option<Child>), String>,
    ) -> Result<Self, Fault> {
        let (stdin, requests) = io::pipe().map_err(|error| broken(format!("has no pipe: {error}")))?;
        let (answers, child) = spawn(stdin).map_err(broken)?;
        let mut process = Self { requests: Some(requests), answers, child, is_cancelled };
        let secrets =
            surroundings.secrets.iter().map(|(name, path)| (name.clone(), Secret::File(path.clone())));
        process.send(&Opening { workdir: surroundings.workdir.clone(), secrets: secrets.collect() })?;
        Ok(process)
    }

    fn send(&mut self, message: &impl Serialize) -> Result<(), Fault> {
        let mut line = serde_json::to_vec(message).map_err(|_| broken("needs paths that are UTF-8"))?;
        line.push(b'\n');
        let sent = self.requests.as_mut().and_then(|requests| requests.write_all(&line).ok());
        sent.ok_or_else(|| broken("was killed"))
    }

    /// Adds what arrives within a moment. Returns false once the process has ended.
    fn read_some(&mut self, answer: &mut Vec<u8>) -> bool {
        if !poll(&mut [PollFd::new(self.answers.as_fd(), PollFlags::POLLIN)], POLL_MS).is_ok_and(|it| it > 0)
        {
            return true;
        }
        let mut buffer = [0; 16 << 10];
        let length = self.answers.read(&mut buffer).unwrap_or(0);
        answer.extend_from_slice(&buffer[..length]);
        length > 0
    }

    /// [`Work`] says what `T` is.
    pub fn ask<T: DeserializeOwned>(&mut self, tries: Tries, work: Work) -> Result<T, Fault> {
        self.send(&Request { tries: tries as u32, work })?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"\n") {
            if (self.is_cancelled)() {
                self.requests = None;
                return Err(broken("was cancelled"));
            } else if !self.read_some(&mut answer) {
                return Err(broken("was killed"));
            } else if answer.len() as u64 > LARGEST_ANSWER.0 {
                return Err(Fault::new(Cause::Task, "could not use S3: the list of objects is too long"));
            }
        }
        // What it printed instead of an answer is not shown, since a panic's message could hold credentials.
        serde_json::from_slice(&answer).unwrap_or_else(|_| Err(broken("has failed")))
    }

    /// Looks at each input once.
    pub fn look(&mut self, tries: Tries, inputs: impl IntoIterator<Item = Input>) -> Looks {
        let inputs = Vec::from_iter(HashSet::<Input>::from_iter(inputs));
        let found = self.ask(tries, Work::Look(inputs.clone()));
        let found: Vec<_> = found.unwrap_or_else(|fault| vec![Err(fault); inputs.len()]);
        let unanswered = std::iter::repeat_with(|| Err(broken("has failed")));
        inputs.into_iter().zip(found.into_iter().chain(unanswered)).collect()
    }
}

impl Drop for S3Process<'_> {
    fn drop(&mut self) {
        self.requests = None;
        let began = Instant::now();
        while began.elapsed() < FAREWELL && self.read_some(&mut Vec::new()) {}
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Surroundings {
    /// Looks at inputs through a process of their own.
    pub fn look(
        &self,
        run_as: Option<&TaskUser>,
        tries: Tries,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Looks {
        match S3Process::start(self, run_as, &|| false) {
            Ok(mut process) => process.look(tries, inputs),
            Err(fault) => inputs.into_iter().map(|input| (input, Err(fault.clone()))).collect(),
        }
    }
}
