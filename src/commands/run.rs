//! `highwater run` submits a workflow with this shell's environment, and watches it.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{NodeList, Preview, Run, Submission};
use highwater_common::wording::counted;

use crate::args::{self, ClientArgs, StartArgs};
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::{follow, print};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    start: StartArgs,
    /// Print the run's id and return, leaving it running
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { start, detach, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let file = start.run.read()?;
    let submission = Submission { caller: Some(args::caller()), ..start.submission(&file) };
    if submission.dry_run {
        return preview(&mut Client::connect(&options.target)?, &submission, &options).await;
    }
    let mut client = Client::connect_to_start(&options.target, detach, &file.workflow).await?;
    let may_grow = file.workflow.tasks.iter().any(|task| task.patterns.is_some());
    drop(file);
    // From here on there may be a run to cancel.
    let mut signals = Signals::stop()?;
    let run = follow::submit_in_turn(&mut client, &submission, Some(&mut signals)).await?;
    if client.is_local() {
        let nodes = client.get::<NodeList>(&["nodes"], &[]).await?.nodes;
        for node in nodes.iter().filter(|node| node.heard_at.is_some()) {
            if let Some(notice) = &node.notice {
                print::note(format_args!("Note: {notice}"));
            }
        }
    }
    if detach {
        return Ok(started(&run, options.json));
    }
    let tasks = counted(run.counts.total, "task");
    print::note(format_args!(
        "Run {} ({}): {tasks}{}",
        run.id.short(),
        run.name,
        if may_grow { " so far" } else { "" }
    ));
    follow::to_the_end(&mut client, run.id, Some(signals), options.json).await
}

/// Shows what a submission would run.
pub async fn preview(
    client: &mut Client,
    submission: &Submission,
    options: &ClientArgs,
) -> Result<ExitCode, Failure> {
    let preview: Preview = client.post_patiently(&["submissions"], submission).await?;
    options.show(&preview, print::preview::print);
    Ok(ExitCode::SUCCESS)
}

/// Reports a run that was started and will not be watched.
pub fn started(run: &Run, json: bool) -> ExitCode {
    if json {
        print::json(run);
    } else {
        for notice in &run.notices {
            print::note(format_args!("Note: {notice}"));
        }
        print::note(format_args!("Follow it with: highwater status {} --watch", run.id.short()));
        print::line(run.id);
    }
    ExitCode::SUCCESS
}
