//! The commands, one in each file.

mod address;
mod adopt;
mod agent;
mod allocations;
mod backup;
mod book;
mod cancel;
mod check;
mod clean;
mod clean_environments;
mod completions;
mod coordinator;
mod data;
mod discard;
mod download;
mod exec;
mod explain;
mod history;
mod jobs;
mod logs;
mod nodes;
mod plan;
mod report;
mod restore;
mod retry;
mod run;
mod schema;
mod shims;
mod status;
mod submit;
mod tokens;
mod tune;
mod ui;
mod upload;
mod uploads;
mod why;

use std::pin::Pin;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

pub use exec::OWN_FAILURE as EXEC_FAILURE;

use crate::failure::Failure;
use crate::{daemon, local};

/// Runs workflows, learns how much memory each task needs, and has the kernel hold it to that.
#[derive(Parser)]
#[command(name = "highwater", version, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 done, 1 the run failed, 2 bad input or usage, 3 no coordinator reached."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a workflow with this shell's environment, and watch it
    Run(run::Arguments),
    /// Run one command with learned memory, as if it were run directly
    Exec(exec::Arguments),
    /// Hand a workflow to a coordinator, to run with the agents' environment
    Submit(submit::Arguments),
    /// Open a run, and add jobs to it while it runs, as another workflow engine does
    Jobs(jobs::Arguments),
    /// Run Nextflow, Cromwell and sbatch scripts through look-alikes of Slurm's commands
    Shims(shims::Arguments),
    /// Show when and where each task would run
    Plan(plan::Arguments),
    /// Take the outputs that exist as done, so that --resume does not make them again
    Adopt(adopt::Arguments),
    /// Check a workflow file, and run nothing
    Check(check::Arguments),
    /// Search a task's settings with real runs, and show the best for time and memory
    Tune(tune::Arguments),
    /// List runs, or show one
    Status(status::Arguments),
    /// Open the web pages, signed in
    Ui(ui::Arguments),
    /// Write a run as one HTML file, with charts and advice
    Report(report::Arguments),
    /// Print a task's output
    Logs(logs::Arguments),
    /// Copy the files of a run without a workdir from its nodes, or list the runs that have such files
    Download(download::Arguments),
    /// Remove the files that a run without a workdir has on its nodes
    Discard(discard::Arguments),
    /// Show or clear the files that you have sent with `submit --upload`
    Uploads(uploads::Arguments),
    /// Keep datasets in the nodes' memory, where tasks read them as mem://NAME
    Data(data::Arguments),
    /// Say why a task waits, when it should start, and where its memory figure came from
    Explain(explain::Arguments),
    /// Say which commands made a file, and from what, back to the raw data
    Why(why::Arguments),
    /// Book memory and cpus in advance, or list the bookings
    Book(book::Arguments),
    /// End a run and all its processes
    Cancel(cancel::Arguments),
    /// Run again the tasks of a run that did not succeed, or whose outputs are lost
    Retry(retry::Arguments),
    /// List and remove the files that were set aside from tasks' outputs
    Clean(clean::Arguments),
    /// List the nodes with their memory, or drain one
    Nodes(nodes::Arguments),
    /// List the Slurm jobs that the coordinator has submitted, and why any is pending or failed
    Allocations(allocations::Arguments),
    /// Show what has been measured and learned
    History(history::Arguments),
    /// List, create and revoke tokens
    Tokens(tokens::Arguments),
    /// Print where the coordinator listens, for a program that uses its REST API
    Address(address::Arguments),
    /// Copy the coordinator's store to a file, while runs go on
    Backup(backup::Arguments),
    /// Make a store from a backup, or from what is left of a damaged one
    Restore(restore::Arguments),
    /// Serve a cluster's API, keep its store, and schedule its runs
    Coordinator(coordinator::Arguments),
    /// Run a coordinator's tasks on this node
    Agent(agent::Arguments),
    /// Print a JSON Schema of the workflow file, for editors
    Schema,
    /// Print a script of completions for a shell
    Completions(completions::Arguments),
    #[command(name = daemon::LOCAL_SERVER, hide = true)]
    LocalServer(local::server::Arguments),
    #[command(name = highwater_coordinator::INSPECT_COMMAND, hide = true)]
    InspectStore { copy: std::path::PathBuf },
}

impl Cli {
    pub fn execute(self) -> Result<ExitCode, Failure> {
        if matches!(self.command, Command::LocalServer(_)) {
            highwater_agent::lift_own_limits();
        }
        let is_coordinator = matches!(self.command, Command::Coordinator(_));
        let mut builder =
            if is_coordinator { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        let runtime = builder.enable_all().build().map_err(Failure::internal)?;
        // Without `dyn`, rustc optimises a copy of every command for each of the three places where `block_on` polls.
        let command: Pin<Box<dyn Future<Output = _>>> = Box::pin(self.command.execute());
        let outcome = runtime.block_on(command);
        // Dropping the runtime would wait for its worker threads, and one of them may be stuck on a file system that
        // hangs.
        runtime.shutdown_background();
        outcome
    }
}

impl Command {
    async fn execute(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(arguments) => run::execute(arguments).await,
            Self::Exec(arguments) => exec::execute(arguments).await,
            Self::Submit(arguments) => submit::execute(arguments).await,
            Self::Jobs(arguments) => jobs::execute(arguments).await,
            Self::Address(arguments) => address::execute(&arguments),
            Self::Shims(arguments) => shims::execute(arguments).await,
            Self::Plan(arguments) => plan::execute(arguments).await,
            Self::Adopt(arguments) => adopt::execute(arguments).await,
            Self::Check(arguments) => check::execute(&arguments),
            Self::Tune(arguments) => tune::execute(arguments).await,
            Self::Status(arguments) => status::execute(arguments).await,
            Self::Ui(arguments) => ui::execute(arguments).await,
            Self::Report(arguments) => report::execute(arguments).await,
            Self::Logs(arguments) => logs::execute(arguments).await,
            Self::Download(arguments) => download::execute(arguments).await,
            Self::Discard(arguments) => discard::execute(arguments).await,
            Self::Uploads(arguments) => uploads::execute(arguments).await,
            Self::Data(arguments) => data::execute(arguments).await,
            Self::Explain(arguments) => explain::execute(arguments).await,
            Self::Why(arguments) => why::execute(arguments).await,
            Self::Book(arguments) => book::execute(arguments).await,
            Self::Cancel(arguments) => cancel::execute(arguments).await,
            Self::Retry(arguments) => retry::execute(arguments).await,
            Self::Clean(arguments) => clean::execute(&arguments),
            Self::Nodes(arguments) => nodes::execute(arguments).await,
            Self::Allocations(arguments) => allocations::execute(arguments).await,
            Self::History(arguments) => history::execute(arguments).await,
            Self::Tokens(arguments) => tokens::execute(arguments).await,
            Self::Backup(arguments) => backup::execute(arguments).await,
            Self::Restore(arguments) => restore::execute(arguments),
            Self::InspectStore { copy } => Ok(restore::inspect(&copy)),
            Self::Coordinator(arguments) => coordinator::execute(arguments).await,
            Self::Agent(arguments) => agent::execute(arguments).await,
            Self::Schema => Ok(schema::execute()),
            Self::Completions(arguments) => Ok(completions::execute(&arguments, Cli::command())),
            Self::LocalServer(arguments) => local::server::execute(arguments).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
