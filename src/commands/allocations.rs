//! `highwater allocations` lists the Slurm jobs that the coordinator has submitted.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{AllocationList, AllocationStatus};

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{self, ago, harmless, or_dash};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { client: options }: Arguments) -> Result<ExitCode, Failure> {
    let list: AllocationList = Client::connect(&options.target)?.get(&["allocations"], &[]).await?;
    options.show(&list, show);
    Ok(ExitCode::SUCCESS)
}

fn show(list: &AllocationList) {
    let row = |allocation: &AllocationStatus| {
        [
            or_dash(allocation.job.as_ref()),
            allocation.state.to_string(),
            ago(allocation.changed_at),
            or_dash(allocation.host.as_ref()),
            allocation.size.to_string(),
            allocation.reason.clone().unwrap_or_default(),
        ]
    };
    match list.largest {
        None => print::line("The coordinator does not use Slurm. Start it with --slurm."),
        Some(largest) if list.allocations.is_empty() => {
            print::line(format_args!(
                "No allocation yet. They are submitted when work waits, up to {largest}."
            ));
        }
        Some(_) => print::table(
            [">JOB", "STATE", ">SINCE", "HOST", "SIZE", "REASON"],
            list.allocations.iter().map(row),
        ),
    }
    if let Some(notice) = &list.notice {
        print::line(harmless(notice));
    }
}
