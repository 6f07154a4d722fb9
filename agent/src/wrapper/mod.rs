//! Runs a command with what its [`Wrap`] asks for: split input, a sandbox, a container or a Spark monitor. The
//! wrapper is a mode of the binary that runs inside the attempt, as the task's user.
//!
//! If nothing is left to do after the command, the wrapper replaces itself with the command. Otherwise it stays as
//! the command's parent, and ends with the same status.

mod apptainer;
mod bubblewrap;
mod child;
mod confinement;
mod container;
mod container_view;
mod failure;
mod sandbox;
mod segments;
pub(crate) mod spark;
mod split_input;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use highwater_common::link::Wrap;
use highwater_common::text::OsText;

use self::failure::{Failure, cannot};
pub(crate) use self::sandbox::copy_sample;
use self::spark::Submission;
use self::split_input::SplitInput;

/// The first argument of the binary in this mode.
pub const WRAPPER: &str = "wrapper";

/// Returns the command line that runs `argv` under the wrapper. It must be started in the task's working directory,
/// with the task's environment.
pub fn command(wrap: &Wrap, argv: Vec<OsText>) -> Vec<OsText> {
    let wrap = serde_json::to_string(wrap).expect("a wrap holds only text and numbers");
    ["/proc/self/exe".into(), WRAPPER.into(), wrap.into()].into_iter().chain(argv).collect()
}

/// The wrapper's entry point. `arguments` are those after [`WRAPPER`].
pub fn wrapper_main(arguments: &[OsString]) -> ExitCode {
    // Without a name of its own, `ps` would list this process as `exe`.
    _ = nix::sys::prctl::set_name(c"highwater");
    let outcome = match arguments.first().map(|wrap| serde_json::from_slice(wrap.as_encoded_bytes())) {
        Some(Ok(wrap)) => run(&wrap, &arguments[1..]),
        _ => Err(Failure::new("this mode is only for an agent to start")),
    };
    outcome.unwrap_or_else(|Failure { message, status }| {
        eprintln!("highwater: {message}");
        ExitCode::from(status)
    })
}

fn run(wrap: &Wrap, argv: &[OsString]) -> Result<ExitCode, Failure> {
    let workdir = std::env::current_dir().map_err(cannot("find", "the working directory"))?;
    let sandbox_dir = wrap.sandbox.as_ref().map(|it| sandbox::enter(it, wrap.stdout.as_deref(), &workdir));
    let sandbox_dir = sandbox_dir.transpose()?;
    let is_sample = wrap.sandbox.as_ref().is_some_and(|sandbox| sandbox.sample.is_some());
    // Every check that can fail comes before the output file is truncated.
    let input = wrap.stdin.as_ref().map(|feed| SplitInput::open(feed, wrap.header.as_deref())).transpose()?;
    let submission = wrap.spark.as_ref().map(|watch| Submission::prepare(watch, &workdir)).transpose()?;
    let submitted = submission.as_ref().map(|submission| submission.argv(argv));
    let argv = submitted.as_deref().unwrap_or(argv);
    let command = match (argv, &wrap.container) {
        ([], _) => None,
        (_, Some(container)) => {
            Some(container::command(container, &workdir, sandbox_dir.as_deref(), is_sample, argv)?)
        }
        ([program, arguments @ ..], None) => {
            let mut command = Command::new(program);
            command.args(arguments);
            Some(command)
        }
    };
    let stdout =
        wrap.stdout.as_deref().map(|path| create(path).map_err(cannot("write", path))).transpose()?;
    // Landlock would prevent a container from being created, so a container mounts the real files read-only for a
    // sample instead.
    if is_sample && wrap.container.is_none() {
        confinement::confine(&workdir)?;
    }
    let to_check = wrap.sandbox.as_ref().filter(|sandbox| sandbox.checks_outputs);

    match (command, &input, stdout) {
        (None, Some(input), Some(stdout)) => input.copy_to(stdout)?,
        (None, ..) => return Err(Failure::new("the command is empty")),
        (Some(mut command), _, stdout) => {
            if let Some(folder) = &sandbox_dir {
                command.env("PWD", folder);
            }
            if let Some(file) = stdout {
                command.stdout(file);
            }
            let status = match &submission {
                Some(submission) => submission.supervise(command)?,
                None if input.is_none() && to_check.is_none() => return Err(child::replace_with(command)),
                None => child::supervise(command, input.clone())?,
            };
            // The result of an attempt that got a TERM is discarded, so its outputs are not checked.
            if !status.success() || child::was_told_to_end() {
                return Ok(child::end_as(status));
            }
        }
    }
    if let Some(sandbox) = to_check {
        sandbox::check_outputs(sandbox)?;
    }
    if let Some(input) = &input {
        input.finish()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn create(path: &str) -> io::Result<File> {
    if let Some(folder) = Path::new(path).parent() {
        fs::create_dir_all(folder)?;
    }
    File::create(path)
}
