//! Watches a run to its end, across restarts of its coordinator.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use highwater_common::api::{Progress, Run, RunState, Submission, TaskPage, Usage};
use highwater_common::ids::RunId;
use serde::de::DeserializeOwned;

use crate::client::{Client, Query};
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print::progress::Display;
use crate::print::{self, note};

/// How long a coordinator may be unreachable before a watcher gives up.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(300);
/// A run with more tasks than this shows only those that need attention.
const MAX_TASKS_SHOWN: u64 = 50;

/// Returns the run's progress after `wait`, or at the run's end if that comes first.
pub async fn poll(client: &mut Client, id: RunId, after: u64, wait: Duration) -> Result<Progress, Failure> {
    let query = [("after", after.to_string()), ("wait", format!("{}ms", wait.as_millis()))];
    get_across_restarts(client, &["runs", &id.to_string(), "progress"], &query).await
}

/// Sends a GET request, and repeats it while the coordinator is unreachable.
pub async fn get_across_restarts<T: DeserializeOwned>(
    client: &mut Client,
    path: &[&str],
    query: Query<'_>,
) -> Result<T, Failure> {
    let mut lost_at = None;
    loop {
        match client.get(path, query).await {
            Err(Failure::Unreachable(cause)) => {
                if lost_at.is_none() {
                    note(format_args!("{cause}. Tasks go on; trying again"));
                }
                if lost_at.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT {
                    return Err(Failure::Unreachable(cause));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            answer => return answer,
        }
    }
}

/// Submits a run. If it is to resume from a run that has not ended, this waits for that run first. A signal ends the
/// wait.
pub async fn submit_in_turn(
    client: &mut Client,
    submission: &Submission,
    mut signals: Option<&mut Signals>,
) -> Result<Run, Failure> {
    loop {
        let earlier = match client.submit(submission).await {
            Err(Failure::Behind(earlier)) => earlier,
            submitted => return submitted,
        };
        let short = earlier.short();
        note(format_args!(
            "Waiting for run {short} of this workflow to end. To end it now: highwater cancel {short}"
        ));
        loop {
            tokio::select! {
                progress = poll(client, earlier, u64::MAX, Duration::from_secs(30)) => if progress?.run.state.has_ended() { break },
                () = signal(signals.as_deref_mut()) => return Err(Failure::Behind(earlier)),
            }
        }
    }
}

async fn signal(signals: Option<&mut Signals>) {
    match signals {
        Some(signals) => _ = signals.next().await,
        None => std::future::pending().await,
    }
}

pub async fn cancel(client: &mut Client, run: &str) -> Result<Run, Failure> {
    client.post(&["runs", run, "cancel"], &()).await
}

/// Shows a run's progress on stderr, and then its result. If `signals` is given, the first signal cancels the run
/// and the second stops watching.
pub async fn to_the_end(
    client: &mut Client,
    id: RunId,
    signals: Option<Signals>,
    json: bool,
) -> Result<ExitCode, Failure> {
    let Some(run) = watch(client, id, signals).await? else { return Ok(ExitCode::FAILURE) };
    let succeeded = run.state == RunState::Succeeded;
    show(client, run, json).await?;
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Like [`to_the_end`], but returns the ended run in place of showing it. It returns `None` after a second signal.
pub async fn watch(
    client: &mut Client,
    id: RunId,
    mut signals: Option<Signals>,
) -> Result<Option<Run>, Failure> {
    let (mut display, mut after, mut is_cancelled) = (Display::new(), 0, false);
    loop {
        tokio::select! {
            progress = poll(client, id, after, display.interval()) => {
                let progress = progress?;
                display.update(&progress);
                after = progress.next;
                if progress.run.state.has_ended() {
                    return Ok(Some(progress.run));
                }
            }
            () = signal(signals.as_mut()) => {
                if is_cancelled {
                    return Ok(None);
                }
                is_cancelled = true;
                display.say("Cancelling. Press Ctrl-C again to leave without waiting for the tasks to end.");
                cancel(client, &id.to_string()).await?;
            }
        }
    }
}

/// Prints a run with its tasks.
pub async fn show(client: &mut Client, run: Run, json: bool) -> Result<(), Failure> {
    let id = run.id.to_string();
    if json {
        print::json(&get_across_restarts::<Run>(client, &["runs", &id], &[("tasks", "all".into())]).await?);
        return Ok(());
    }
    let mut queries = Vec::new();
    if run.counts.total <= MAX_TASKS_SHOWN {
        // The list also has the tasks' groups, which are not in the total.
        queries.push(vec![("limit", (4 * MAX_TASKS_SHOWN).to_string())]);
    } else {
        for (state, count) in [("failed", run.counts.failed), ("running", run.counts.running)] {
            if count > 0 {
                queries.push(vec![("limit", MAX_TASKS_SHOWN.to_string()), ("state", state.into())]);
            }
        }
    }
    let mut tasks = Vec::new();
    for query in queries {
        tasks.extend(get_across_restarts::<TaskPage>(client, &["runs", &id, "tasks"], &query).await?.tasks);
    }
    print::runs::one(&run, &tasks);
    if run.open.is_some() {
        let usage: Usage = get_across_restarts(client, &["runs", &id, "usage"], &[]).await?;
        print::line(usage.text);
    }
    Ok(())
}
