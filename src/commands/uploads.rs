//! `highwater uploads` shows how much of the user's files the coordinator keeps, or clears them.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{RemovedUploads, UploadPage};
use highwater_common::wording::counted;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// Remove from the coordinator all your uploads that no run may still need
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { clear, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    if clear {
        let removed: RemovedUploads = client.delete(&["uploads"]).await?;
        options.show(&removed, |RemovedUploads { files, size_bytes, pinned }| {
            print::line(format_args!("Removed {} ({size_bytes}).", counted(files, "upload")));
            if *pinned > 0 {
                print::line(format_args!(
                    "Runs may still need {pinned} more. `highwater uploads` names them."
                ));
            }
        });
    } else {
        let page: UploadPage = client.get(&["uploads"], &[]).await?;
        options.show(&page, in_words);
    }
    Ok(ExitCode::SUCCESS)
}

fn in_words(UploadPage { files, size_bytes, pinning_runs, limit_bytes, .. }: &UploadPage) {
    print::line(format_args!(
        "You have {} ({size_bytes}) on the coordinator, which has {limit_bytes} for those of all users.",
        counted(files, "upload")
    ));
    if !pinning_runs.is_empty() {
        let runs: Vec<String> = pinning_runs.iter().map(|run| run.short()).collect();
        print::line(format_args!("These runs keep theirs from being removed: {}", runs.join(", ")));
    }
}
