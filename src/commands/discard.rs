//! `highwater discard`, which removes the files that a run without a `workdir` has on its nodes.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Discarded;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{self, harmless};

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`. Its files are removed whether or not they were downloaded
    run: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { run, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let discarded: Discarded = client.delete(&["runs", &run, "files"]).await?;
    options.show(&discarded, in_words);
    Ok(if discarded.unreached.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn in_words(discarded: &Discarded) {
    let run = discarded.run.short();
    if let Some(unfetched) = discarded.unfetched.as_ref().filter(|unfetched| unfetched.files > 0) {
        print::note(format_args!("Warning: {}.", harmless(&unfetched.to_string())));
    }
    if discarded.unreached.is_empty() {
        return print::line(format_args!("Run {run} has no files left on its nodes."));
    }
    for unreached in &discarded.unreached {
        print::note(format_args!("Files may be left, because {}.", harmless(&unreached.reason)));
    }
    if discarded.continues {
        print::line(format_args!(
            "The rest of the files of run {run} will be removed as soon as that is possible."
        ));
    } else {
        print::line(format_args!("The coordinator has forgotten run {run}, so discard it again later."));
    }
}
