//! `highwater exec` runs one command with learned memory, and behaves as if the command had been run directly.

mod rerun;
mod snapshot;
mod streams;

use std::collections::HashSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_common::api::{Bounds, Retry, Run, SingleCommand, Submission, Task, TaskState, Work};
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::link::Caller;
use highwater_common::units::{Bytes, Cpus};
use nix::sys::signal::{SigHandler, Signal, raise, signal};

use self::rerun::{Attachment, Obstacle};
use crate::args::{self, ClientArgs, Target};
use crate::client::Client;
use crate::command_name::task_name;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::follow;
use crate::print::{self, harmless, note};

/// The exit status when Highwater itself fails, as with `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;
/// A local command counts as almost no cpu, because the caller, such as `make -j`, decides how much runs at once.
const LOCAL_CPUS: Cpus = Cpus::from_millis(1);
/// On a cluster a command counts as a real share of a cpu, because other users need the cpus too.
const REMOTE_CPUS: Cpus = Cpus::from_millis(250);
/// How long the command waits to start before the user is told why.
const SILENT_WAIT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Arguments {
    /// The history to learn from [default: the folder, the program and its script or subcommand]
    #[arg(long)]
    kind: Option<String>,
    /// A file whose size the command's memory depends on
    #[arg(long, value_name = "FILE")]
    input: Vec<String>,
    /// A fixed size, in place of a learned one
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// The cpus to count [default: next to none, since the caller, such as `make -j`, decides how much runs at
    /// once; 0.25 with --coordinator]
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// The command overwrites all its files, as a compiler does, so it may be run again after it has written some
    #[arg(long)]
    overwrites: bool,
    /// Do not size or watch the heap of a JVM that it starts
    #[arg(long)]
    no_jvm: bool,
    #[command(flatten)]
    client: ClientArgs,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    if std::env::var_os("HIGHWATER_TASK_RUN").is_some() {
        return Ok(run_in_place(&arguments.command));
    }
    let Arguments {
        kind,
        input: inputs,
        memory: memory_bytes,
        cpus,
        overwrites,
        no_jvm,
        client: options,
        command,
    } = arguments;
    let directory = std::env::current_dir().map_err(Failure::bad_input)?;
    let name = directory.to_string_lossy().into_owned();
    let task = task_name(&command, |path| path.exists());
    let mut client = Client::connect_for(&options.target, false)?;
    let mut caller = args::caller();
    let attachment = if client.is_local() {
        Some(Attachment::offer(&mut caller, &command, &inputs, overwrites).map_err(Failure::internal)?)
    } else {
        None
    };
    let argv = command.into_iter().map(Into::into).collect();
    let work = Work::Command(SingleCommand {
        name,
        task,
        argv,
        kind,
        inputs,
        memory_bytes,
        cpus: cpus.or(Some(if client.is_local() { LOCAL_CPUS } else { REMOTE_CPUS })),
        thread_variables: cpus.is_none().then_some(false),
        jvm: no_jvm.then_some(false),
    });

    let mut signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT])?;
    let submission =
        Submission { workdir: Some(directory), caller: Some(caller.clone()), ..Submission::of(work) };
    let run = client.submit(&submission).await?;
    let policy =
        RerunPolicy { attachment: attachment.as_ref(), is_learned: memory_bytes.is_none(), overwrites };
    let ended = tokio::select! {
        ended = run_to_end(&mut client, run.clone(), &policy, caller) => Ok(ended?),
        number = signals.next() => Err(number),
        // If this fails, its branch is disabled and the command goes on.
        Ok(never) = explain_waits(&options.target, run.id) => match never {},
    };
    if ended.is_err() {
        follow::cancel(&mut client, &run.id.to_string()).await?;
        tokio::select! {
            _ = follow::poll(&mut client, run.id, u64::MAX, Duration::from_secs(30)) => {}
            _ = signals.next() => {}
        }
    }
    if let Some(attachment) = attachment {
        attachment.finish();
    }
    let (run, obstacle) = match ended {
        Ok(ended) => ended,
        Err(number) => return Ok(die_of(number)),
    };
    if options.json {
        note(serde_json::to_string(&run).unwrap_or_default());
    }
    only_task(&run).map_or(Ok(ExitCode::from(OWN_FAILURE)), |task| exit_status(task, obstacle))
}

/// Replaces this process with the command, for an `exec` inside a task. That task already measures and caps the
/// command. Waiting for separate room could deadlock with the task that holds it.
fn run_in_place(command: &[OsString]) -> ExitCode {
    let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
    note(format_args!("highwater: cannot run {}: {error}", command[0].display()));
    ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

fn only_task(run: &Run) -> Option<&Task> {
    run.tasks.as_ref()?.values().next()
}

/// What decides whether the command is run again.
struct RerunPolicy<'a> {
    /// `None` if the command runs on a cluster's node.
    attachment: Option<&'a Attachment>,
    is_learned: bool,
    overwrites: bool,
}

/// Waits for the command to end. After it runs out of memory, it is run again with more as long as the rerun cannot
/// be noticed. Also returns the obstacle, if one prevented a rerun with more memory.
async fn run_to_end(
    client: &mut Client,
    run: Run,
    policy: &RerunPolicy<'_>,
    caller: Caller,
) -> Result<(Run, Option<Obstacle>), Failure> {
    let (id, retry) = (run.id.to_string(), Retry { caller: Some(caller), bounds: Bounds::default() });
    loop {
        let mut has_written = false;
        if policy.attachment.is_none() {
            let run: Run = client.get(&["runs", &id], &[("tasks", "all".into())]).await?;
            let take = |piece: &[u8]| {
                has_written |= !piece.is_empty();
                print::bytes(piece);
            };
            let (task, number) =
                only_task(&run).map(|task| (task.name.as_str(), next_attempt(task))).unwrap_or_default();
            super::logs::read(client, &id, task, Some(number), true, take).await?;
        }
        while !follow::poll(client, run.id, u64::MAX, Duration::from_secs(30)).await?.run.state.has_ended() {}
        let run: Run = client.get(&["runs", &id], &[("tasks", "all".into())]).await?;
        let attempts = only_task(&run).map(|task| task.attempts.as_slice()).unwrap_or_default();
        let can_grow = match attempts {
            [.., last] if last.outcome != Some(Outcome::OutOfMemory) => false,
            // A retry that got no more than the attempt before it already had all the memory there is.
            [.., before, last] => last.reserved_bytes > before.reserved_bytes,
            attempts => !attempts.is_empty(),
        };
        if !policy.is_learned || !can_grow {
            return Ok((run, None));
        }
        let obstacle = match policy.attachment {
            Some(attachment) => attachment.prepare_rerun().err(),
            None if has_written => Some(Obstacle::Streams),
            None => (!policy.overwrites).then_some(Obstacle::Unknown),
        };
        if obstacle.is_some() {
            return Ok((run, obstacle));
        }
        client.post::<Run>(&["runs", &id, "retry"], &retry).await?;
    }
}

/// Prints the run's notices, and the reason whenever the command waits or is paused. It returns only on an error.
async fn explain_waits(target: &Target, run: RunId) -> Result<Infallible, Failure> {
    tokio::time::sleep(SILENT_WAIT).await;
    let (mut client, id, mut printed) = (Client::connect(target)?, run.to_string(), HashSet::new());
    loop {
        let run: Run = client.get(&["runs", &id], &[("tasks", "all".into())]).await?;
        let is_held_up = |task: &&Task| task.state == TaskState::Queued && run.notices.is_empty();
        let waiting = only_task(&run).filter(|task| is_held_up(task) || run.paused > 0);
        let why = waiting.and_then(|task| {
            let (name, reason) = (&task.name, task.reason.as_ref()?);
            Some(format!(
                "{name} {reason}. `highwater nodes` shows the memory and cpus that others have reserved"
            ))
        });
        for notice in run.notices.into_iter().chain(why) {
            if printed.insert(notice.clone()) {
                note(format_args!("highwater: {}", harmless(&notice)));
            }
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
}

/// Returns the number of the attempt that is running, has just run, or is about to run.
fn next_attempt(task: &Task) -> u32 {
    let is_queued = task.state == TaskState::Queued;
    u32::try_from(task.attempts.len() + usize::from(is_queued)).unwrap_or(u32::MAX)
}

fn exit_status(task: &Task, obstacle: Option<Obstacle>) -> Result<ExitCode, Failure> {
    let reason = || harmless(task.reason.as_deref().unwrap_or("it was cancelled"));
    let Some(attempt) = task.attempts.last() else { return Err(Failure::Internal(reason())) };
    match (attempt.outcome, attempt.exit_code, attempt.signal) {
        (Some(Outcome::OutOfMemory), ..) => {
            note(format_args!(
                "highwater: {} ran out of memory at {}: {}",
                task.name,
                print::or_dash(attempt.peak_bytes),
                obstacle.map_or_else(reason, |obstacle| harmless(&obstacle.to_string()))
            ));
            Ok(ExitCode::from(137))
        }
        (Some(Outcome::Succeeded | Outcome::Failed), Some(code), _) => {
            // A program that could not be started has printed no error of its own.
            if matches!(code, 126 | 127) && attempt.cpu_time_s.is_none() {
                note(format_args!("highwater: {}", reason()));
            }
            Ok(ExitCode::from(u8::try_from(code).unwrap_or(OWN_FAILURE)))
        }
        (Some(Outcome::Failed), None, Some(number)) => Ok(die_of(number)),
        _ => Err(Failure::Internal(format!("{}: {}", task.name, reason()))),
    }
}

/// Ends this process by the same signal as the command. That is how a shell or make tells an interrupt from a
/// failure.
fn die_of(number: i32) -> ExitCode {
    _ = nix::sys::prctl::set_dumpable(false);
    if let Ok(own) = Signal::try_from(number) {
        // SAFETY: the default action runs no code of ours.
        _ = unsafe { signal(own, SigHandler::SigDfl) };
        _ = raise(own);
    }
    ExitCode::from(u8::try_from(128 + number).unwrap_or(OWN_FAILURE))
}
