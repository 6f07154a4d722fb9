//! Starts installers, and lets the attempts that want the same thing share one. Its methods are for worker threads.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use highwater_common::ids::RunId;
use highwater_common::link::Caller;
use highwater_common::text::OsText;
use highwater_common::units::Time;
use nix::unistd::Pid;

use super::intervals;
use super::spawn::{self, LeaderPid, Spawner};
use super::verdict::{NotStarted, Stop};
use crate::blocking::pool;
use crate::environments::{Action, INSTALLER, Place, Reply, Request, Unavailable, Variables};
use crate::task_user::TaskUser;

/// How many replies of each kind are remembered.
const MOST_REPLIES: usize = 128;

/// Why an attempt got no environment.
#[derive(Debug)]
pub enum Refusal {
    Unavailable(Unavailable),
    NotStarted(NotStarted),
}

impl From<Unavailable> for Refusal {
    fn from(unavailable: Unavailable) -> Self {
        Self::Unavailable(unavailable)
    }
}

impl From<NotStarted> for Refusal {
    fn from(not_started: NotStarted) -> Self {
        Self::NotStarted(not_started)
    }
}

/// An attempt's request, with all that an installer is started with.
pub struct Call<'a> {
    pub request: Request,
    pub run: RunId,
    /// When the run was submitted or last retried.
    pub queued_at: Time,
    pub attempt_number: u32,
    pub workdir: PathBuf,
    pub variables: &'a Variables,
    pub caller: &'a Arc<Caller>,
    pub run_as: Option<&'a TaskUser>,
    pub is_stopped: &'a AtomicBool,
}

#[derive(Debug, PartialEq)]
enum Work {
    /// A build is shared whatever the variables of the tasks are.
    Build(Option<Place>),
    Activation {
        request: Request,
        workdir: PathBuf,
        variables: Variables,
    },
}

/// Calls with equal keys share a reply.
#[derive(Debug, PartialEq)]
struct Key {
    run: RunId,
    queued_at: Time,
    work: Work,
}

type Outcome = Arc<OnceLock<Result<Reply, Unavailable>>>;

struct Entry {
    key: Key,
    /// The number of the attempt that started the installer. A task's later attempt does not take over its failure.
    attempt_number: u32,
    /// The installer's stdin. Each waiting attempt holds it open.
    lifeline: Weak<PipeWriter>,
    outcome: Outcome,
}

/// An attempt's share in an installer.
struct Ticket {
    lifeline: Option<Arc<PipeWriter>>,
    outcome: Outcome,
    /// The installer's end of the lifeline, if this attempt is the one to start it.
    stdin: Option<PipeReader>,
}

pub struct Installers {
    spawner: Arc<Spawner>,
    builds: Mutex<VecDeque<Entry>>,
    activations: Mutex<VecDeque<Entry>>,
    /// The installers that have not been reaped.
    processes: Mutex<Vec<Arc<LeaderPid>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Entry {
    fn share(&self, attempt_number: u32) -> Option<Ticket> {
        let lifeline = match self.outcome.get() {
            None => Some(self.lifeline.upgrade()?),
            Some(Ok(Reply::Activated(_))) => None,
            Some(Err(_)) if attempt_number <= self.attempt_number => None,
            // A build is asked for only while the environment is not ready, so an earlier success says nothing.
            Some(_) => return None,
        };
        Some(Ticket { lifeline, outcome: self.outcome.clone(), stdin: None })
    }

    fn is_awaited(&self) -> bool {
        self.lifeline.strong_count() > 0
    }
}

fn read_reply(mut output: PipeReader) -> Result<Reply, Unavailable> {
    let mut printed = Vec::new();
    _ = output.read_to_end(&mut printed);
    serde_json::from_slice(&printed).unwrap_or_else(|_| {
        let cause = "the process that sets up its environment was killed".into();
        Err(Unavailable { cause, output: String::from_utf8_lossy(&printed).into_owned() })
    })
}

impl Installers {
    pub fn new(spawner: Arc<Spawner>) -> Self {
        Self { spawner, builds: Mutex::default(), activations: Mutex::default(), processes: Mutex::default() }
    }

    pub fn pids(&self) -> Vec<Pid> {
        lock(&self.processes).iter().filter_map(|process| process.get()).collect()
    }

    pub fn on_reaped(&self, pid: Pid) {
        lock(&self.processes).retain(|process| process.get() != Some(pid));
    }

    /// Waits for the reply. The flag is true for the one attempt that started the installer.
    pub fn call(&self, call: &Call) -> Result<(Reply, bool), Refusal> {
        let Ticket { lifeline, outcome, stdin } = self.ticket(call).map_err(NotStarted::node_trouble)?;
        let is_first = stdin.is_some();
        if let Some(stdin) = stdin {
            match self.start(call, stdin) {
                Ok(output) => {
                    let (outcome, lifeline) = (outcome.clone(), lifeline.as_ref().map(Arc::downgrade));
                    pool::spawn(move || {
                        let reply = read_reply(output);
                        // An installer that was cancelled has not failed.
                        if lifeline.is_some_and(|lifeline| lifeline.strong_count() > 0) {
                            _ = outcome.set(reply);
                        }
                    });
                }
                Err(failure) => {
                    let cause = format!("the process that sets up its environment {}", failure.reason);
                    _ = outcome.set(Err(Unavailable::because(cause)));
                }
            }
        }
        let began = Instant::now();
        loop {
            match outcome.get() {
                Some(reply) => return Ok((reply.clone()?, is_first)),
                None if call.is_stopped.load(Ordering::Relaxed) => {
                    return Err(NotStarted::from(Stop::Cancelled).into());
                }
                None => {
                    std::thread::sleep(intervals::recheck(began.elapsed()).min(Duration::from_millis(50)))
                }
            }
        }
    }

    fn ticket(&self, call: &Call) -> io::Result<Ticket> {
        let (entries, work) = match call.request.action {
            Action::Build { .. } => (&self.builds, Work::Build(call.request.place.clone())),
            Action::Activate => {
                let (request, workdir) = (call.request.clone(), call.workdir.clone());
                (&self.activations, Work::Activation { request, workdir, variables: call.variables.clone() })
            }
        };
        let (key, mut entries) = (Key { run: call.run, queued_at: call.queued_at, work }, lock(entries));
        // The entries are in the order of their last use.
        let known = entries.iter().rposition(|entry| entry.key == key).and_then(|at| entries.remove(at));
        if let Some(entry) = known
            && let Some(ticket) = entry.share(call.attempt_number)
        {
            entries.push_back(entry);
            return Ok(ticket);
        }
        if entries.len() >= MOST_REPLIES
            && let Some(oldest) = entries.iter().position(|entry| !entry.is_awaited())
        {
            entries.remove(oldest);
        }
        let (stdin, lifeline) = io::pipe()?;
        let (lifeline, outcome) = (Arc::new(lifeline), Outcome::default());
        entries.push_back(Entry {
            key,
            attempt_number: call.attempt_number,
            lifeline: Arc::downgrade(&lifeline),
            outcome: outcome.clone(),
        });
        Ok(Ticket { lifeline: Some(lifeline), outcome, stdin: Some(stdin) })
    }

    /// Spawns an installer outside any attempt's cgroup, and returns its output.
    fn start(&self, call: &Call, stdin: PipeReader) -> Result<PipeReader, NotStarted> {
        let request = serde_json::to_string(&call.request).map_err(NotStarted::because)?;
        let entries =
            call.variables.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let arguments = vec![INSTALLER.into(), request.into()];
        self.spawn_own(arguments, entries.collect(), call.workdir.clone(), call.caller, call.run_as, stdin)
    }

    /// Spawns a mode of this program that belongs to no step, and returns its output.
    pub fn spawn_own(
        &self,
        arguments: Vec<OsText>,
        environment: Vec<Vec<u8>>,
        workdir: PathBuf,
        caller: &Arc<Caller>,
        run_as: Option<&TaskUser>,
        stdin: PipeReader,
    ) -> Result<PipeReader, NotStarted> {
        let (output, output_writer) = io::pipe().map_err(NotStarted::node_trouble)?;
        let leader = Arc::<LeaderPid>::default();
        lock(&self.processes).push(leader.clone());
        let spawned = self.spawner.spawn(spawn::Request {
            streams: Vec::new(),
            argv: ["/proc/self/exe".into()].into_iter().chain(arguments).collect(),
            environment,
            workdir,
            caller: caller.clone(),
            output: Arc::new(output_writer),
            files: Arc::new(vec![(libc::STDIN_FILENO, stdin.into())]),
            cgroup: None,
            run_as: run_as.cloned(),
            leader: leader.clone(),
        });
        if leader.get().is_none() {
            lock(&self.processes).retain(|process| !Arc::ptr_eq(process, &leader));
        }
        spawned.map(|_| output)
    }
}
