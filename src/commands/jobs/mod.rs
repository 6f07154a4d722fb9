//! `highwater jobs` opens a run, adds jobs to it, waits for them, and closes it.

mod add;
mod hold;
mod open;
mod wait;

use std::process::ExitCode;

use clap::{Args, Subcommand, ValueEnum};
use highwater_common::api::{CancelJobs, Close, JobPage, Run, Verdict};

use crate::args::{ClientArgs, global_flags};
use crate::client::Client;
use crate::failure::Failure;
use crate::{follow, print};

#[derive(Args)]
#[command(disable_help_subcommand = true, mut_args(global_flags))]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Start a run that takes jobs, with this shell's environment, and print its id
    Open(open::Arguments),
    /// Add a job to an open run, and print its name
    Add(Box<add::Arguments>),
    /// Wait for jobs to end. The exit status is 1 unless all have succeeded
    Wait {
        /// The run's id, the start of it, or `last`
        run: String,
        /// The jobs' names [default: all that the run has]
        jobs: Vec<String>,
    },
    /// List a run's jobs
    List {
        /// The run's id, the start of it, or `last`
        run: String,
    },
    /// End some jobs. `highwater cancel` ends them all, and the run
    Cancel {
        /// The run's id, the start of it, or `last`
        run: String,
        /// The jobs' names
        #[arg(required = true)]
        jobs: Vec<String>,
    },
    /// Have a run take no more jobs, and end when its jobs have
    Close {
        /// The run's id, the start of it, or `last`
        run: String,
        /// How the run is to end [default: failed if a job has failed]
        #[arg(long)]
        state: Option<EndState>,
        /// Watch the run until it ends. Ctrl-C only stops watching
        #[arg(long)]
        wait: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum EndState {
    Succeeded,
    Failed,
}

impl From<EndState> for Verdict {
    fn from(state: EndState) -> Self {
        match state {
            EndState::Succeeded => Self::Succeeded,
            EndState::Failed => Self::Failed,
        }
    }
}

pub async fn execute(Arguments { action, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let connect = || Client::connect(&options.target);
    let run: Run = match action {
        Action::Open(arguments) => return open::execute(arguments, &options).await,
        Action::Add(arguments) => return add::execute(*arguments, &options).await,
        Action::Wait { run, jobs } => return wait::execute(&run, &jobs, &options).await,
        Action::List { run } => {
            let page: JobPage = connect()?.get(&["runs", &run, "jobs"], &[("all", "true".into())]).await?;
            options.show(&page, |page| print::jobs::list(&page.jobs));
            return Ok(ExitCode::SUCCESS);
        }
        Action::Cancel { run, jobs } => {
            connect()?.post(&["runs", &run, "jobs", "cancel"], &CancelJobs { jobs }).await?
        }
        Action::Close { run, state, wait } => {
            let mut client = connect()?;
            let run: Run =
                client.post(&["runs", &run, "close"], &Close { state: state.map(Into::into) }).await?;
            if wait {
                return follow::to_the_end(&mut client, run.id, None, options.json).await;
            }
            run
        }
    };
    options.show(&run, |run| print::line(print::runs::headline(run)));
    Ok(ExitCode::SUCCESS)
}
