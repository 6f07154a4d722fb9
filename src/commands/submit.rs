//! `highwater submit` hands a workflow to a coordinator, to run with the agents' environment.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Submission;

use super::download;
use super::upload::{self, UploadArgs};
use crate::args::{self, ClientArgs, StartArgs, WorkflowFile};
use crate::client::Client;
use crate::failure::Failure;
use crate::follow;
use crate::print::note;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    start: StartArgs,
    /// Watch the run until it ends. Ctrl-C only stops watching
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    upload: UploadArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { start, wait, upload, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let file = start.run.read()?;
    let mut submission = start.submission(&file);
    if upload.upload {
        return with_uploads(&file, submission, &upload, wait, &options).await;
    }
    let mut client = if submission.dry_run {
        Client::connect(&options.target)?
    } else {
        Client::connect_to_start(&options.target, !wait, &file.workflow).await?
    };
    drop(file);
    // A local server has only the environment of whichever command happened to start it.
    submission.caller = client.is_local().then(args::caller);
    if submission.dry_run {
        return super::run::preview(&mut client, &submission, &options).await;
    }
    let run = follow::submit_in_turn(&mut client, &submission, None).await?;
    if wait {
        follow::to_the_end(&mut client, run.id, None, options.json).await
    } else {
        Ok(super::run::started(&run, options.json))
    }
}

/// Starts a run without a `workdir`, with the files that it needs from this machine.
async fn with_uploads(
    file: &WorkflowFile,
    mut submission: Submission,
    flags: &UploadArgs,
    wait: bool,
    options: &ClientArgs,
) -> Result<ExitCode, Failure> {
    if submission.resume == Some(true) || !submission.force.is_empty() {
        return Err(Failure::bad_input(
            "with --upload a run starts in a fresh folder, so --resume and --force have nothing to resume from. To go \
             on with a run that has failed, use `highwater retry`",
        ));
    } else if file.workflow.resume && submission.resume.is_none() {
        note("Note: With --upload a run starts in a fresh folder, so `resume: true` leaves out no task.");
    }
    let (uploads, parcel) = upload::prepare(file, flags, !submission.targets.is_empty())?;
    if submission.dry_run {
        upload::preview(&mut Client::connect(&options.target)?, &parcel, options).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut client = Client::connect_to_start(&options.target, !wait, &file.workflow).await?;
    (submission.workdir, submission.uploads) = (None, uploads);
    submission.caller = client.is_local().then(args::caller);
    upload::send(&mut client, &parcel).await?;
    let run = client.submit(&submission).await?;
    if wait {
        download::wait_for_outputs(&mut client, &run, &file.directory, options.json).await
    } else {
        Ok(super::run::started(&run, options.json))
    }
}
