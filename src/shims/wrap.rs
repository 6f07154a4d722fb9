//! Runs a command with the shims on its `PATH`, and sees the run of its jobs to its end.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::time::Duration;

use highwater_common::api::{Bounds, RunState, Verdict};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::connection::{Connection, PATIENCE};
use super::install::install;
use super::process::Process;
use super::queue::Queue;
use super::session::{Opened, Session};
use super::supervisor::{CAUGHT, end_like, supervise};
use super::variables;
use crate::args::Target;
use crate::daemon::{Signals, host_name};
use crate::failure::Failure;
use crate::print::note;

const POLL: Duration = Duration::from_millis(50);
/// How many polls pass between two checks that the run has a keeper.
const POLLS_IN_CHECK: u32 = 100;

pub async fn wrap(
    target: &Target,
    name: Option<&str>,
    bounds: Bounds,
    words: &[OsString],
) -> Result<ExitCode, Failure> {
    let mut queue = Queue::new(target, PATIENCE)?;
    let folder = tempfile::tempdir_in(queue.spool.root().join("sessions")).map_err(Failure::internal)?;
    let session = Session { folder: folder.path().into(), host: host_name(), owner: Process::own(), bounds };
    session.save().map_err(Failure::internal)?;
    let shims = session.folder.join("bin");
    install(&shims)?;

    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([shims].into_iter().chain(std::env::split_paths(&inherited)));
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .envs(queue.address.iter().cloned())
        .env("PATH", path.map_err(Failure::bad_input)?);
    command.env(variables::SESSION, &session.folder).envs(name.map(|name| (variables::PIPELINE, name)));
    // A terminal sends its Ctrl-C to the command too.
    let is_in_foreground = tcgetpgrp(std::io::stdin()).is_ok_and(|group| group == getpgrp());
    let forwarded: Vec<i32> =
        CAUGHT.into_iter().filter(|it| *it != libc::SIGINT || !is_in_foreground).collect();
    let status = match supervise(command, None, &forwarded).await {
        Ok(status) => status,
        Err(error) => {
            note(format_args!("highwater: cannot run {}: {error}", words[0].display()));
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };

    let (runs, mut has_failed) = (session.runs(), false);
    if runs.is_empty() {
        note("highwater: The command submitted no job. An engine has to be set to use Slurm.");
    }
    let mut signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
    for opened in &runs {
        let is_done = status.success()
            && tokio::select! {
                waited = await_jobs(&queue, opened) => waited.map(|()| true)?,
                _ = signals.next() => false,
            };
        queue.connection = Connection::new(target.clone(), PATIENCE);
        has_failed |= tokio::select! {
            succeeded = finish(&mut queue, opened, is_done) => !succeeded?,
            _ = signals.next() => true,
        };
    }
    drop(folder);
    Ok(if status.success() && has_failed { ExitCode::FAILURE } else { end_like(status) })
}

async fn await_jobs(queue: &Queue, opened: &Opened) -> Result<(), Failure> {
    loop {
        queue.start_keeper(opened.run)?;
        for _ in 0..POLLS_IN_CHECK {
            if queue.spool.unfinished(Some(opened.run))?.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Ends the run, prints its usage, and returns true if it has succeeded. `is_done` is false if the command failed
/// or the wait for its jobs was interrupted.
async fn finish(queue: &mut Queue, opened: &Opened, is_done: bool) -> Result<bool, Failure> {
    let Opened { run, has_engine } = *opened;
    queue.spool.shut_run(&queue.spool.lock()?, run)?;
    if queue.spool.unfinished(Some(run))?.is_empty() {
        // An engine may have retried or ignored a job that failed. A script does not wait to see how its jobs end.
        let verdict = if is_done { has_engine.then_some(Verdict::Succeeded) } else { Some(Verdict::Failed) };
        queue.connection.close(run, verdict).await?;
    } else {
        queue.connection.cancel(run).await?;
    }
    loop {
        match queue.connection.run(run, Duration::from_secs(30)).await? {
            Some(found) if found.state.has_ended() => {
                note(queue.connection.usage(run).await?.text.trim_end());
                return Ok(found.state == RunState::Succeeded);
            }
            Some(_) => {}
            None => return Ok(false),
        }
    }
}
