//! The `--wait` of `submit --upload`: watches a run, brings its declared outputs back into the project, and has the
//! run retried if a node was lost with some of them.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use highwater_agent::project::LocalOutputs;
use highwater_common::api::{Retry, Run, RunState};
use highwater_common::ids::RunId;
use highwater_common::wording::counted;

use super::destination::{Destination, Manner};
use super::fetching::Download;
use super::summary::Summary;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print::{harmless, note};
use crate::{args, follow};

const MOST_RETRIES: u32 = 3;
/// The coordinator takes a retry only once the node's lease has run out, and the node may yet come back.
const PATIENCE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);

pub async fn wait_for_outputs(
    client: &mut Client,
    run: &Run,
    project: &Path,
    json: bool,
) -> Result<ExitCode, Failure> {
    let mut waiting = Waiting { client, id: run.id, workflow: &run.name, project, signals: Signals::stop()? };
    let outcome = waiting.bring_back().await;
    let Ok(Some((run, summary))) = outcome else {
        let (id, folder) = (run.id.short(), project.display());
        note(format_args!(
            "The run is left as it is. Fetch its outputs with: highwater download {id} --to {folder}"
        ));
        return outcome.map(|_| ExitCode::FAILURE);
    };
    let has_succeeded = run.state == RunState::Succeeded && summary.errors.is_empty();
    follow::show(client, run, json).await?;
    summary.report_errors();
    summary.lines(project).into_iter().for_each(note);
    Ok(if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Waiting<'a> {
    client: &'a mut Client,
    id: RunId,
    workflow: &'a str,
    project: &'a Path,
    signals: Signals,
}

/// Each method returns `None` after a signal.
impl Waiting<'_> {
    async fn bring_back(&mut self) -> Result<Option<(Run, Summary)>, Failure> {
        let (mut summary, mut retries) = (Summary::holding_errors(), 0);
        loop {
            let run = tokio::select! {
                run = follow::watch(self.client, self.id, None) => run?,
                _ = self.signals.next() => None,
            };
            let Some(run) = run else { return Ok(None) };
            // A retry of a run that has failed would also repeat what failed.
            let may_retry = run.state == RunState::Succeeded && retries < MOST_RETRIES;
            match self.fetch_or_retry(summary, may_retry).await? {
                None => return Ok(None),
                Some((last, false)) => return Ok(Some((run, last))),
                Some((last, true)) => (summary, retries) = (last.for_next_pass(), retries + 1),
            }
        }
    }

    /// Fetches the outputs of the ended run. The flag in the result is true if the run has been retried instead.
    async fn fetch_or_retry(
        &mut self,
        mut summary: Summary,
        may_retry: bool,
    ) -> Result<Option<(Summary, bool)>, Failure> {
        let (mut stuck_since, mut is_first_pass) = (None, true);
        loop {
            let Some((last, outcome)) = self.pass(summary).await? else { return Ok(None) };
            let may_wait = stuck_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            match outcome {
                Err(Failure::Unreachable(_)) if may_wait => {}
                Err(failure) => return Err(failure),
                Ok(()) if !last.lost.is_empty() && may_retry && may_wait => {
                    let (outputs, reason) =
                        (counted(last.lost.len(), "output"), harmless(&last.lost[0].reason));
                    if self.retry().await {
                        note(format_args!(
                            "The run is retried to make {outputs} again, which no node that is up has."
                        ));
                        return Ok(Some((last, true)));
                    } else if is_first_pass {
                        note(format_args!("Waiting for {outputs}, because {reason}."));
                    }
                }
                // Only a new listing shows whether a transfer has failed because its node was lost.
                Ok(()) if !last.errors.is_empty() && is_first_pass => {}
                Ok(()) => return Ok(Some((last, false))),
            }
            (summary, is_first_pass) = (last.for_next_pass(), false);
            tokio::select! {
                () = tokio::time::sleep(PAUSE) => {}
                _ = self.signals.next() => return Ok(None),
            }
        }
    }

    async fn pass(&mut self, summary: Summary) -> Result<Option<(Summary, Result<(), Failure>)>, Failure> {
        let manner = Manner::AsInARun(Box::new(LocalOutputs::new(self.project, self.workflow)));
        let destination = Destination::new(PathBuf::from(self.project), manner);
        let mut download = Download::new(self.client, self.id.to_string(), destination, summary);
        download.only_outputs = true;
        let outcome = tokio::select! {
            outcome = download.fetch_all(vec![String::new()]) => Some(outcome),
            _ = self.signals.next() => None,
        };
        let (summary, _) = download.finish().await?;
        Ok(outcome.map(|outcome| (summary, outcome)))
    }

    /// Returns true if the run is live again. The coordinator refuses while it counts the outputs' nodes as up.
    async fn retry(&mut self) -> bool {
        let retry = Retry { caller: self.client.is_local().then(args::caller), ..Retry::default() };
        self.client.post::<Run>(&["runs", &self.id.to_string(), "retry"], &retry).await.is_ok()
    }
}
