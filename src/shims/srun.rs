//! `srun` inside a job runs one task, as part of that job.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::complaint::Complaint;
use super::getopt::{self, Given, Operands, Table};
use super::notation::file_pattern::{self, Facts};
use super::runner::Streams;
use super::supervisor::{CAUGHT, end_like, supervise};
use super::{usage, variables};
use crate::print::note;

const SUPPORTED: Table = &[
    "-D --chdir=",
    "-c --cpus-per-task=",
    "-e --error=",
    "--export=",
    "-h --help",
    "-i --input=",
    "-N --nodes=",
    "-n --ntasks=",
    "--ntasks-per-node=",
    "--open-mode=",
    "-o --output=",
    "--overlap",
    "--usage",
    "-V --version",
];
const ACCEPTED: Table = &[
    "-A --account=",
    "--cpu-bind=",
    "--cpu_bind=",
    "-m --distribution=",
    "--exact",
    "--exclusive[=]",
    "--gpu-bind=",
    "-G --gpus=",
    "--gpus-per-node=",
    "--gpus-per-task=",
    "--gres=",
    "--hint=",
    "-J --job-name=",
    "-K --kill-on-bad-exit[=]",
    "--mem=",
    "--mem-bind=",
    "--mem-per-cpu=",
    "--mpi=",
    "-w --nodelist=",
    "-p --partition=",
    "-q --qos=",
    "-Q --quiet",
    "--threads-per-core=",
    "-u --unbuffered",
    "-v --verbose",
    "-W --wait=",
    "--whole",
];
const REFUSED: Table = &[
    "--container=",
    "--container-image=",
    "--epilog=",
    "--jobid=",
    "-l --label",
    "--multi-prog",
    "--prolog=",
    "--pty",
    "--signal=",
    "--task-epilog=",
    "--task-prolog=",
    "-t --time=",
];
const SLOT_POLL: Duration = Duration::from_millis(100);

fn number(variable: &str) -> Option<u64> {
    variables::text(variable)?.parse().ok()
}

pub async fn srun(words: &[OsString]) -> Result<ExitCode, Complaint> {
    let (given, operands) =
        getopt::parse(words, &[SUPPORTED, ACCEPTED, REFUSED].concat(), Operands::EndOptions)?;
    if usage::answer("srun [OPTION...] PROGRAM [ARGUMENT...]", &given, SUPPORTED, ACCEPTED) {
        return Ok(ExitCode::SUCCESS);
    }
    let Some(folder) = variables::path(variables::FOLDER) else {
        return Err(Complaint::unsupported("srun outside a job", "Use `sbatch --wait`, or `highwater exec`"));
    };
    let job_tasks = number("SLURM_NTASKS").unwrap_or(1);
    check(&given, job_tasks).inspect_err(|_| end_job())?;
    let (program, arguments) =
        operands.split_first().ok_or_else(|| Complaint::Fatal("No command given to execute.".into()))?;
    let failed = |error: io::Error| Complaint::Error(error.to_string());
    let step = next_step(&folder).map_err(failed)?;

    let mut command = Command::new(program);
    command.args(arguments).envs(["SLURM_STEP_ID", "SLURM_STEPID"].map(|name| (name, step.to_string())));
    command.envs(
        ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"]
            .map(|name| (name, "1")),
    );
    command.envs(given.get("cpus-per-task").map(|cpus| ("SLURM_CPUS_PER_TASK", cpus)));
    command.envs(given.list("export").unwrap_or_default().iter().filter_map(|item| item.split_once('=')));
    if let Some(workdir) = given.get("chdir") {
        command.current_dir(workdir);
    }
    redirect(&mut command, &given, step).map_err(failed)?;

    let slot = match job_tasks > 1 && !given.has("overlap") {
        true => Some(take_slot(&folder, job_tasks).await.map_err(failed)?),
        false => None,
    };
    let warning = variables::text(variables::WARNING).and_then(|json| serde_json::from_str(&json).ok());
    let error = match slot.is_some() || warning.is_some() {
        true => match supervise(command, warning, &CAUGHT).await {
            Ok(status) => return Ok(end_like(status)),
            Err(error) => error,
        },
        false => command.exec(),
    };
    note(format_args!("srun: error: execve(): {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 2 } else { 13 }))
}

/// A script that went on after a refused step could succeed without that step's work.
fn end_job() {
    if let Some(script) =
        number("SLURM_TASK_PID").and_then(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 1)
    {
        _ = kill(Pid::from_raw(script), Signal::SIGTERM);
    }
}

fn check(given: &Given, job_tasks: u64) -> Result<(), Complaint> {
    given.refuse(REFUSED, "Run the program without it")?;
    let job_tasks_text = job_tasks.to_string();
    let tasks = given.get("ntasks").or(given.get("ntasks-per-node")).unwrap_or(&job_tasks_text);
    if tasks != "1" {
        let advice = "srun starts one task here. Give it --ntasks=1, or start an MPI program with mpirun";
        return Err(Complaint::unsupported(&format!("--ntasks={tasks}"), advice));
    }
    if let Some(nodes) = given.get("nodes").filter(|nodes| nodes.split('-').next() != Some("1")) {
        return Err(Complaint::unsupported(&format!("--nodes={nodes}"), "A job runs on one node"));
    }
    if given.list("export").is_some_and(|items| !items.iter().any(|item| item.eq_ignore_ascii_case("ALL"))) {
        return Err(Complaint::unsupported("--export without ALL", "Use `env -i`"));
    }
    // Steps that run side by side would all be given the job's first GPU.
    match given.last_of(&["gpus", "gpus-per-node", "gpus-per-task", "gres"]) {
        Some((option, _)) if job_tasks > 1 && number("SLURM_GPUS_ON_NODE") > Some(1) => {
            Err(Complaint::unsupported(&format!("--{option} for one of several tasks"), "Use an array"))
        }
        _ => Ok(()),
    }
}

/// Counts the job's steps from 0, also when several start at once.
fn next_step(folder: &Path) -> io::Result<u64> {
    let lock = File::create(folder.join("steps.lock"))?;
    lock.lock()?;
    let counter = folder.join("steps");
    let step = fs::read_to_string(&counter).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    fs::write(counter, format!("{}", step + 1))?;
    Ok(step)
}

/// Waits until fewer steps run than the job has tasks. The slot is held for as long as the file is open.
async fn take_slot(folder: &Path, tasks: u64) -> io::Result<File> {
    loop {
        for slot in 0..tasks {
            let file = File::create(folder.join(format!("slot-{slot}")))?;
            if file.try_lock().is_ok() {
                return Ok(file);
            }
        }
        tokio::time::sleep(SLOT_POLL).await;
    }
}

fn redirect(command: &mut Command, given: &Given, step: u64) -> io::Result<()> {
    let [name, user, node] = ["SLURM_JOB_NAME", "SLURM_JOB_USER", "SLURMD_NODENAME"]
        .map(|it| variables::text(it).unwrap_or_default());
    let job_id = number("SLURM_JOB_ID").unwrap_or(0);
    let facts = Facts {
        job_id,
        array_id: number("SLURM_ARRAY_JOB_ID").unwrap_or(job_id),
        index: number("SLURM_ARRAY_TASK_ID").and_then(|index| index.try_into().ok()),
        step: Some(step),
        name: given.get("job-name").unwrap_or(&name),
        user: &user,
        node: &node,
    };
    let path = |option: &str| match given.get(option)? {
        "none" => Some("/dev/null".into()),
        "all" | "0" => None,
        pattern => Some(
            Path::new(given.get("chdir").unwrap_or_default())
                .join(file_pattern::expand(pattern, facts))
                .display()
                .to_string(),
        ),
    };
    let append = given.get("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A']));
    Streams { stdin: path("input"), stdout: path("output"), stderr: path("error").or(path("output")), append }
        .redirect(command, &node)
}
