//! `highwater jobs add` adds one job from its flags, or many from a file.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use highwater_common::api::{AddedJobs, After, Job, Milestone, NewJobs};
use highwater_common::units::{Bytes, Cpus, duration};
use reqwest::Method;

use crate::args::{ClientArgs, assignment};
use crate::client::Client;
use crate::failure::Failure;
use crate::print;
use crate::text_file::read_text;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last`
    run: String,
    /// Add the jobs in a file, which has the JSON that the REST API takes: {"jobs": [...]}
    #[arg(long, value_name = "FILE", conflicts_with = "job")]
    file: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Args)]
#[group(id = "job")]
struct JobFlags {
    /// The rule, for which memory is learned [default: the program's name]
    #[arg(long)]
    rule: Option<String>,
    /// A name that is unique in the run [default: RULE[NUMBER]]
    #[arg(long)]
    name: Option<String>,
    /// A first guess of the job's memory. It is never a cap
    #[arg(long, value_name = "SIZE")]
    request: Option<Bytes>,
    /// The command sizes itself from the request, as with -Xmx or sort -S
    #[arg(long, requires = "request")]
    knows_request: bool,
    /// The cpus that it keeps busy [default: learned]
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// End it after so long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Where it runs, from the run's folder. Its other paths start there
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Set a variable, on top of the environment that the run was opened with
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// A file or folder whose size its memory may depend on
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,
    /// A file or folder to remove before it is restarted
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,
    /// Read stdin from this file
    #[arg(long, value_name = "FILE")]
    stdin: Option<String>,
    /// Write stdout to this file, and not to the log
    #[arg(long, value_name = "FILE")]
    stdout: Option<String>,
    /// Write stderr to this file, and not to the log
    #[arg(long, value_name = "FILE")]
    stderr: Option<String>,
    /// Start it only once, with at least its request
    #[arg(long)]
    no_restart: bool,
    /// Wait for this job to succeed
    #[arg(long, value_name = "JOB")]
    after: Vec<String>,
    /// The program and its arguments
    #[arg(last = true, required_unless_present = "file")]
    command: Vec<OsString>,
}

impl From<JobFlags> for Job {
    fn from(flags: JobFlags) -> Self {
        let program = flags.command.first().and_then(|program| std::path::Path::new(program).file_name());
        Self {
            rule: flags.rule.unwrap_or_else(|| program.unwrap_or_default().to_string_lossy().into()),
            name: flags.name,
            argv: flags.command.into_iter().map(Into::into).collect(),
            workdir: flags.workdir,
            env: flags.env.into_iter().map(|(name, value)| (name, value.into())).collect(),
            inputs: flags.input,
            request_bytes: flags.request,
            knows_request: flags.knows_request,
            cpus: flags.cpus,
            timeout_s: flags.timeout.map(|timeout| timeout.as_secs_f64()),
            stdin: flags.stdin,
            stdout: flags.stdout,
            stderr: flags.stderr,
            remove_before_restart: flags.output,
            restart: !flags.no_restart,
            after: flags.after.into_iter().map(|job| After { job, when: Milestone::Success }).collect(),
            ..Self::default()
        }
    }
}

pub async fn execute(
    Arguments { run, file, job }: Arguments,
    options: &ClientArgs,
) -> Result<ExitCode, Failure> {
    let jobs = match file {
        Some(path) => {
            serde_json::from_str(&read_text(&path)?).map_err(|error| Failure::file(&path, error))?
        }
        None => NewJobs { jobs: vec![job.into()] },
    };
    // A job without a name would be added twice if the request were repeated.
    let client = Client::connect(&options.target)?;
    let added: AddedJobs =
        client.send_once(Method::POST, &["runs", &run, "jobs"], |request| request.json(&jobs)).await?;
    options.show(&added, |added| {
        for job in &added.jobs {
            print::line(&job.name);
        }
    });
    Ok(ExitCode::SUCCESS)
}
