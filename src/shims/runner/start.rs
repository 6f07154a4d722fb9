//! Writes a job's script to a file, sets the variables that depend on the attempt, and runs it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use highwater_common::units::Time;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getgid, getuid};

use super::order::Order;
use super::streams::append_to_own_files;
use crate::print::note;
use crate::shims::notation::time::now;
use crate::shims::supervisor::{Warning, end_like, supervise};
use crate::shims::variables;

/// The variables that are the same for every job with one node.
const CONSTANTS: [(&str, &str); 8] = [
    ("ENVIRONMENT", "BATCH"),
    ("SLURM_CLUSTER_NAME", "highwater"),
    ("SLURM_GTIDS", "0"),
    ("SLURM_JOB_NUM_NODES", "1"),
    ("SLURM_LOCALID", "0"),
    ("SLURM_NNODES", "1"),
    ("SLURM_NODEID", "0"),
    ("SLURM_PROCID", "0"),
];

/// The arguments are those of [`Order::command`], from the order on.
pub fn main(arguments: &[OsString]) -> ExitCode {
    start(arguments).unwrap_or_else(|error| {
        note(format_args!("highwater: error: the job's script was not started: {error}"));
        ExitCode::FAILURE
    })
}

fn start(arguments: &[OsString]) -> io::Result<ExitCode> {
    let (Some(node), Some(folder), [order, script, arguments @ ..]) =
        (variables::text("HIGHWATER_TASK_NODE"), variables::path("TMPDIR"), arguments)
    else {
        return Err(io::Error::other("it is not an attempt with a temporary folder"));
    };
    let order: Order = serde_json::from_slice(order.as_bytes())?;
    let explain = |what: String| move |error: io::Error| io::Error::other(format!("{what}: {error}"));
    let script = match &order.script_file {
        Some(file) => fs::read(file).map_err(explain(format!("this node cannot read {}", file.display())))?,
        None => script.as_bytes().to_vec(),
    };
    let attempt = variables::text("HIGHWATER_TASK_ATTEMPT").and_then(|number| number.parse::<u32>().ok());
    let restarts = attempt.unwrap_or(1).saturating_sub(1);
    if restarts > 0 {
        order.reset.apply().map_err(explain("what its last attempt left cannot be removed".into()))?;
        if order.may_append {
            note("highwater: this job was started again, so files that it adds to may have lines twice");
        }
    }

    // The script has a `TMPDIR` beside its own file, so that it can empty or copy that folder.
    let (file, tmpdir) = (folder.join("slurm_script"), folder.join("tmp"));
    fs::write(&file, &script)?;
    fs::set_permissions(&file, Permissions::from_mode(0o700))?;
    fs::create_dir_all(&tmpdir)?;
    umask(Mode::from_bits_truncate(order.umask));

    let mut command = interpreter(&script, &file);
    command.args(arguments);
    command.env(variables::FOLDER, &folder);
    command.env("TMPDIR", order.tmpdir.as_ref().map_or(tmpdir.as_os_str(), |own| own.as_os_str()));
    describe_attempt(&mut command, &order, &node, restarts);
    match &order.streams {
        Some(streams) => streams.redirect(&mut command, &node)?,
        None => append_to_own_files(),
    }

    let cannot_run = explain(format!("cannot run {}", command.get_program().display()));
    if let (Some(notice), Some(limit)) = (order.notice, order.time_limit) {
        // With a limit that is shorter than the notice, the script still gets time to set its traps.
        let warning = Warning {
            signal: notice.signal,
            at: now() + limit.saturating_sub(notice.before_limit).max(limit / 6),
        };
        if notice.is_for_script {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            // A node sends its own signals to every process, so none is forwarded.
            return runtime
                .block_on(supervise(command, Some(warning), &[]))
                .map(end_like)
                .map_err(cannot_run);
        }
        command.env(variables::WARNING, serde_json::to_string(&warning)?);
    }
    Err(cannot_run(command.exec()))
}

/// Reads the `#!` line as the kernel would, since a temporary folder may be mounted without the right to execute.
fn interpreter(script: &[u8], file: &Path) -> Command {
    let first_line = script.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let line = first_line.strip_prefix(b"#!").unwrap_or_default().trim_ascii();
    let (program, argument) =
        line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    let mut command = Command::new(OsStr::from_bytes(if program.is_empty() { b"/bin/sh" } else { program }));
    if !argument.is_empty() {
        command.arg(OsStr::from_bytes(argument.trim_ascii()));
    }
    command.arg(file);
    command
}

fn describe_attempt(command: &mut Command, order: &Order, node: &str, restarts: u32) {
    command.envs(CONSTANTS);
    command.envs(
        ["HOSTNAME", "SLURMD_NODENAME", "SLURM_JOB_NODELIST", "SLURM_NODELIST"].map(|name| (name, node)),
    );
    command.env("SLURM_JOB_UID", getuid().to_string()).env("SLURM_JOB_GID", getgid().to_string());
    command.env("SLURM_TASK_PID", std::process::id().to_string());
    let seconds = |time: Time| (time - Time::EPOCH).as_secs().to_string();
    command.env("SLURM_JOB_START_TIME", seconds(now()));
    if let Some(limit) = order.time_limit {
        command.env("SLURM_JOB_END_TIME", seconds(now() + limit));
    }
    if restarts > 0 {
        command.env("SLURM_RESTART_COUNT", restarts.to_string());
    }
    let has_gpus = variables::text("SLURM_GPUS_ON_NODE").is_some();
    if let Some(gpus) = highwater_agent::gpus::visible().filter(|_| has_gpus) {
        command.env("SLURM_JOB_GPUS", gpus);
    }
}
