//! `highwater exec`: one command, with learned memory, that behaves as if it had been run directly.

mod files;
mod kind;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_agent::attach::Host;
use highwater_common::api::{Bounds, Retry, Run, SingleCommand, Submission, Task, Work};
use highwater_common::attempt::Outcome;
use highwater_common::link::Caller;
use highwater_common::units::{Bytes, Cpus};
use nix::sys::signal::{SigHandler, Signal, raise, signal};

use self::files::Handover;
use crate::args::{self, ClientArgs};
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::follow;
use crate::print::{self, harmless, note};

/// The exit status for a failure of Highwater's, as with `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;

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
    /// The cpus to count. The default is small, since the caller, such as `make -j`, decides how much runs at once
    #[arg(long, value_name = "N", default_value = "0.25")]
    cpus: Cpus,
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
    let Arguments { kind, input: inputs, memory: memory_bytes, cpus, no_jvm, client: options, command } =
        arguments;
    let directory = std::env::current_dir().map_err(Failure::bad_input)?;
    let (name, task) =
        (directory.to_string_lossy().into_owned(), kind::task_name(&command, |path| path.exists()));
    let argv = command.into_iter().map(Into::into).collect();
    let work = Work::Command(SingleCommand {
        name,
        task,
        argv,
        kind,
        inputs,
        memory_bytes,
        cpus: Some(cpus),
        jvm: no_jvm.then_some(false),
    });

    let mut client = Client::connect(&options.target)?;
    let mut caller = args::caller();
    let handover = client.is_local().then(|| attach(&mut caller)).transpose().map_err(Failure::internal)?;
    let mut signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT])?;
    let submission = Submission {
        resume: false,
        work,
        workdir: Some(directory),
        policy: None,
        bounds: Bounds::default(),
        fail_fast: false,
        queueing: Default::default(),
        caller: Some(caller.clone()),
    };
    let run = client.submit(&submission).await?;
    let ended = tokio::select! {
        ended = see_through(&mut client, run.clone(), handover.as_ref(), caller, memory_bytes.is_none()) => Ok(ended?),
        number = signals.next() => Err(number),
    };
    if ended.is_err() {
        follow::cancel(&mut client, &run.id.to_string()).await?;
        tokio::select! {
            _ = follow::poll(&mut client, run.id, u64::MAX, Duration::from_secs(30)) => {}
            _ = signals.next() => {}
        }
    }
    handover.into_iter().for_each(Handover::finish);
    let run = match ended {
        Ok(run) => run,
        Err(number) => return Ok(die_of(number)),
    };
    if options.json {
        note(serde_json::to_string(&run).unwrap_or_default());
    }
    only_task(&run).map_or(Ok(ExitCode::from(OWN_FAILURE)), exit_status)
}

/// Inside a task the command is already measured and capped, as part of that. Waiting for room of its own
/// could mean waiting for the very task that waits for it.
fn run_in_place(command: &[OsString]) -> ExitCode {
    let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
    note(format_args!("highwater: cannot run {}: {error}", command[0].display()));
    ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

fn attach(caller: &mut Caller) -> std::io::Result<Handover> {
    let (host, (handover, files)) = (Host::bind()?, Handover::prepare()?);
    caller.attach = Some(host.name().into());
    host.serve(files);
    Ok(handover)
}

fn only_task(run: &Run) -> Option<&Task> {
    run.tasks.as_ref()?.values().next()
}

/// Waits for the command's end, and has it run again with more memory for as long as nobody can tell.
async fn see_through(
    client: &mut Client,
    run: Run,
    handover: Option<&Handover>,
    caller: Caller,
    is_learned: bool,
) -> Result<Run, Failure> {
    let (id, retry) = (run.id.to_string(), Retry { caller: Some(caller), bounds: Bounds::default() });
    let mut notices = std::collections::HashSet::new();
    loop {
        let mut has_written = false;
        if handover.is_none() {
            let run: Run = client.get(&["runs", &id], &[("tasks", "all".into())]).await?;
            let take = |piece: &[u8]| {
                has_written |= !piece.is_empty();
                print::bytes(piece);
            };
            let (task, number) =
                only_task(&run).map(|task| (task.name.as_str(), next_attempt(task))).unwrap_or_default();
            super::logs::read(client, &id, task, Some(number), true, take).await?;
        }
        let mut wait = Duration::from_secs(1);
        while let progress = follow::poll(client, run.id, u64::MAX, wait).await?
            && !progress.run.state.has_ended()
        {
            let fresh = progress.run.notices.into_iter().filter(|notice| notices.insert(notice.clone()));
            fresh.for_each(|notice| note(format_args!("highwater: {notice}")));
            wait = Duration::from_secs(30);
        }
        let run: Run = client.get(&["runs", &id], &[("tasks", "all".into())]).await?;
        let attempts = only_task(&run).map(|task| task.attempts.as_slice()).unwrap_or_default();
        let can_grow = match attempts {
            [.., last] if last.outcome != Some(Outcome::OutOfMemory) => false,
            // A retry that got no more than the attempt before it had all that there is.
            [.., before, last] => last.reserved_bytes > before.reserved_bytes,
            attempts => !attempts.is_empty(),
        };
        if !is_learned || !can_grow || has_written || handover.is_some_and(Handover::was_used) {
            return Ok(run);
        }
        client.post::<Run>(&["runs", &id, "retry"], &retry).await?;
    }
}

/// The number of the attempt that runs, has just run, or is about to.
fn next_attempt(task: &Task) -> u32 {
    let is_queued = task.state == highwater_common::api::TaskState::Queued;
    u32::try_from(task.attempts.len() + usize::from(is_queued)).unwrap_or(u32::MAX)
}

fn exit_status(task: &Task) -> Result<ExitCode, Failure> {
    let reason = || harmless(task.reason.as_deref().unwrap_or("it was cancelled"));
    let Some(attempt) = task.attempts.last() else { return Err(Failure::Internal(reason())) };
    match (attempt.outcome, attempt.exit_code, attempt.signal) {
        (Some(Outcome::OutOfMemory), ..) => {
            note(format_args!(
                "highwater: {} ran out of memory at {}: {}",
                task.name,
                print::or_dash(attempt.peak_bytes),
                reason()
            ));
            Ok(ExitCode::from(137))
        }
        (Some(Outcome::Succeeded | Outcome::Failed), Some(code), _) => {
            // A program that could not be started has had no chance to say so itself.
            if matches!(code, 126 | 127) && attempt.cpu_time_s.is_none() {
                note(format_args!("highwater: {}", reason()));
            }
            Ok(ExitCode::from(u8::try_from(code).unwrap_or(OWN_FAILURE)))
        }
        (Some(Outcome::Failed), None, Some(number)) => Ok(die_of(number)),
        _ => Err(Failure::Internal(format!("{}: {}", task.name, reason()))),
    }
}

/// Ends as the command did, which is how a shell or make knows an interrupt from a failure.
fn die_of(number: i32) -> ExitCode {
    _ = nix::sys::prctl::set_dumpable(false);
    if let Ok(own) = Signal::try_from(number) {
        // SAFETY: the default action runs no code of ours.
        _ = unsafe { signal(own, SigHandler::SigDfl) };
        _ = raise(own);
    }
    ExitCode::from(u8::try_from(128 + number).unwrap_or(OWN_FAILURE))
}
