//! `highwater adopt` takes a workflow's existing outputs as done.

use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{AdoptedTask, Adoption, Submission, Work};
use highwater_common::wording::counted;

use crate::args::{self, ClientArgs, FileArgs};
use crate::client::Client;
use crate::failure::Failure;
use crate::{print, targets};

/// At most this many tasks are named in each table.
const MOST_NAMED: usize = 30;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArgs,
    /// Adopt only what these need: tasks, members such as 'align[s1]', or outputs' paths
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Only say what would be adopted
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { file, targets, dry_run, client: options } = arguments;
    let file = file.read()?;
    let mut client = Client::connect(&options.target)?;
    let submission = Submission {
        workdir: Some(file.directory.clone()),
        targets: targets::from_here(&targets, &file.workflow, &file.directory),
        dry_run,
        caller: Some(args::caller()),
        ..Submission::of(Work::Workflow(file.source))
    };
    let adoption: Adoption = client.post_patiently(&["adoptions"], &submission).await?;
    options.show(&adoption, |adoption| print_text(adoption, dry_run));
    Ok(ExitCode::SUCCESS)
}

fn print_reasons(heading: [&str; 2], tasks: &[(&String, &AdoptedTask)]) {
    if tasks.is_empty() {
        return;
    }
    let rows = tasks.iter().take(MOST_NAMED);
    print::table(heading, rows.map(|(name, task)| [name.to_string(), print::or_dash(task.reason.as_ref())]));
    if tasks.len() > MOST_NAMED {
        print::line(format_args!("and {} more, which --json lists", tasks.len() - MOST_NAMED));
    }
    print::line("");
}

fn print_text(adoption: &Adoption, is_dry_run: bool) {
    let left: Vec<_> = adoption.tasks.iter().filter(|(_, task)| !task.is_done).collect();
    let doubtful: Vec<_> =
        adoption.tasks.iter().filter(|(_, task)| task.adopted && task.reason.is_some()).collect();
    print_reasons(["NOT ADOPTED", "BECAUSE"], &left);
    print_reasons(["ADOPTED", "ALTHOUGH"], &doubtful);
    let adopted = adoption.tasks.values().filter(|task| task.adopted).count();
    let (verb, done) =
        (if is_dry_run { "Would adopt" } else { "Adopted" }, adoption.tasks.len() - adopted - left.len());
    print::line(format_args!(
        "{verb} {}. Done already: {done}. Left for --resume to run: {}.",
        counted(adopted, "task"),
        left.len()
    ));
}
