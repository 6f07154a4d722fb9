//! Runs Slurm's commands, each within a time limit.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use highwater_common::units::duration;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getuid};
use tokio_util::sync::CancellationToken;

use super::programs::find_slurm_program;
use super::queue::{self, Job};

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_OUTPUT: u64 = 4 << 20;
const MOST_CHARACTERS: usize = 400;

/// The prefixes of the variables that Slurm's commands do not get. These would filter the queue, stall `sbatch`, or
/// pass the coordinator's settings or its own allocation on to the job.
const WITHHELD: [&str; 18] = [
    "HIGHWATER_",
    "NOTIFY_SOCKET",
    "WATCHDOG_",
    "SQUEUE_",
    "SCANCEL_",
    "SBATCH_WAIT",
    "SBATCH_ARRAY_INX",
    "SBATCH_CLUSTERS",
    "SBATCH_MEM_PER_",
    "SLURM_JOB_",
    "SLURM_MEM_PER_",
    "SLURM_CPUS_",
    "SLURM_GPUS",
    "SLURM_TIME_FORMAT",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];

/// Returns the end of a program's output, as one line.
pub fn one_line_tail(said: &str) -> String {
    let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let text: Vec<char> = lines.join("; ").chars().filter(|c| !c.is_control()).collect();
    text[text.len().saturating_sub(MOST_CHARACTERS)..].iter().collect()
}

pub struct Commands {
    timeout: Duration,
    /// Cancelling this kills a running command.
    closing: CancellationToken,
}

impl Commands {
    pub fn new(closing: CancellationToken) -> Self {
        Self { timeout: TIMEOUT, closing }
    }

    /// Submits a job, and returns its id.
    pub fn submit(&self, arguments: &[OsString], script: &[u8]) -> Result<String, String> {
        queue::job_id(&self.run("sbatch", arguments, script)?)
    }

    /// Lists this user's jobs with these names. Ended jobs are included for as long as Slurm remembers them.
    pub fn jobs(&self, names: &[&str]) -> Result<Vec<Job>, String> {
        let (names, format) = (format!("--name={}", names.join(",")), format!("--format={}", queue::FORMAT));
        queue::jobs(&self.run(
            "squeue",
            &["--noheader", "--all", "--states=all", &own_user(), &names, &format],
            b"",
        )?)
    }

    /// Cancels a job by its name, since Slurm may have reused its id for another job.
    pub fn cancel(&self, name: &str) -> Result<(), String> {
        self.run("scancel", &[own_user(), format!("--name={name}")], b"").map(drop)
    }

    fn run(&self, program: &str, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<String, String> {
        let found = find_slurm_program(program);
        let mut command =
            Command::new(found.ok_or(format!("{program} cannot be run: it is not on the PATH"))?);
        let is_withheld =
            |name: &OsString| WITHHELD.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
        command.args(arguments).env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_withheld(name)));
        self.output_of(program, command, input)
            .unwrap_or_else(|error| Err(format!("{program} cannot be run: {error}")))
    }

    /// Runs the command with temporary files for its input and output. Unlike pipes, files do not fill up, and
    /// reading them does not wait for processes that the command leaves behind.
    fn output_of(
        &self,
        program: &str,
        mut command: Command,
        input: &[u8],
    ) -> io::Result<Result<String, String>> {
        let (mut stdin, stdout, stderr) =
            (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
        let (mut child, began) = (command.spawn()?, Instant::now());
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if began.elapsed() >= self.timeout || self.closing.is_cancelled() {
                _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
                // A process that hangs in the kernel does not die at once, so another thread reaps it.
                _ = std::thread::Builder::new().spawn(move || child.wait());
                return Ok(Err(format!("{program} gave no answer in {}", duration::human(began.elapsed()))));
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        Ok(match one_line_tail(&text_of(stderr)?) {
            _ if status.success() => Ok(text_of(stdout)?),
            said if said.is_empty() => Err(format!("{program} ended with {status}")),
            said => Err(said),
        })
    }
}

fn own_user() -> String {
    format!("--user={}", getuid())
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Asks Slurm how long a running job has left.
pub fn time_left_of_job(job: &str) -> Result<Duration, String> {
    let arguments = ["--noheader", "--all", "--format=%L", &format!("--jobs={job}")];
    let printed = Commands::new(CancellationToken::new()).run("squeue", &arguments, b"")?;
    queue::time_left(&printed).ok_or_else(|| format!("squeue printed `{}`", one_line_tail(&printed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(text: &str, timeout: Duration) -> Result<String, String> {
        Commands { timeout, closing: CancellationToken::new() }.run("sh", &["-c", text], b"input")
    }

    #[test]
    fn a_command_that_hangs_is_given_up() {
        let error = shell("sleep 600", Duration::from_millis(50)).unwrap_err();
        assert!(error.starts_with("sh gave no answer in"), "{error}");
    }

    #[test]
    fn a_failure_has_the_commands_own_words_on_one_line() {
        assert_eq!(shell("cat", TIMEOUT).unwrap(), "input");
        assert_eq!(shell("echo one >&2; echo two >&2; exit 1", TIMEOUT).unwrap_err(), "one; two");
        assert_eq!(shell("exit 3", TIMEOUT).unwrap_err(), "sh ended with exit status: 3");
    }
}
