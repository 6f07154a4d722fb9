//! Works out a job's environment from `--export` and from that of `sbatch`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use highwater_agent::MARK_VARIABLE;
use highwater_common::link::Caller;
use highwater_common::text::{OsText, single_quoted};

use super::options::Options;
use crate::daemon::allocation::{OUTER_JOB_VARIABLE, SHIM_JOB_VARIABLE, current_job_id};
use crate::daemon::host_name;
use crate::local::EnclosingTask;
use crate::shims::install::Shim;
use crate::shims::spool::Batch;
use crate::shims::variables;

pub type Environment = BTreeMap<String, OsText>;

/// Variables with these prefixes describe the job or task that `sbatch` runs in, or are the node's to set.
const NOT_PASSED_ON: [&str; 19] = [
    "HIGHWATER_TASK_",
    MARK_VARIABLE,
    variables::FOLDER,
    variables::WARNING,
    "SLURM_CPUS_PER_",
    "SLURM_GPUS",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_DEPENDENCY",
    "SLURM_JOB_END_TIME",
    "SLURM_JOB_GPUS",
    "SLURM_MEM_PER_",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
];
/// A job that is given none of the user's variables still has these, as a login would.
const OF_A_LOGIN: [&str; 6] = ["HOME", "LOGNAME", "SHELL", "USER", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];
const LOGIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Returns this process's variables, without those that belong to a job or a task that it runs in.
pub fn inherited(mut caller: Caller) -> Environment {
    let task = EnclosingTask::find();
    if let Some(task) = &task {
        task.hand_down(&mut caller);
    }
    let named = caller.environment.into_iter().filter_map(|(name, value)| match name {
        OsText::Text(name) if !name.is_empty() && !name.contains('=') => Some((name, value)),
        _ => None,
    });
    let mut inherited: Environment = named.collect();
    inherited.retain(|name, _| !NOT_PASSED_ON.iter().any(|prefix| name.starts_with(prefix)));
    // An attempt's temporary folder is removed when the attempt ends.
    let is_attempts =
        |tmpdir: PathBuf| variables::path(variables::FOLDER).is_none_or(|folder| tmpdir.starts_with(folder));
    if task.is_some() && variables::path("TMPDIR").is_some_and(is_attempts) {
        inherited.remove("TMPDIR");
    }
    inherited
}

/// Applies the value of `--export`. Pure.
pub fn exported(inherited: &Environment, export: Option<&str>) -> Environment {
    // As in Slurm, quotes keep a value with commas together, and stay part of it.
    let mut quote = None;
    let ends_an_item = move |letter: char| {
        match quote {
            Some(open) if open == letter => quote = None,
            None if letter == '"' || letter == '\'' => quote = Some(letter),
            _ => {}
        }
        letter == ',' && quote.is_none()
    };
    let items: Vec<&str> =
        export.filter(|list| !list.is_empty()).unwrap_or("ALL").split(ends_an_item).collect();
    let mut environment = inherited.clone();
    if !items.iter().any(|item| item.eq_ignore_ascii_case("ALL")) {
        let is_kept = |name: &str| {
            name.starts_with("SLURM_") || name.starts_with("HIGHWATER_") || OF_A_LOGIN.contains(&name)
        };
        environment.retain(|name, _| is_kept(name) || items.contains(&name.as_str()));
        environment.entry("PATH".into()).or_insert(LOGIN_PATH.into());
    }
    let assigned = items.iter().filter_map(|item| item.split_once('=')).filter(|(name, _)| !name.is_empty());
    environment.extend(assigned.map(|(name, value)| (name.into(), value.into())));
    environment
}

/// Lets the job's own `sbatch` and `srun` be the shims, and lets those find the same coordinator.
pub fn lead_to_shims(environment: &mut Environment, shims: &Path, address: &[(&'static str, OsString)]) {
    let path = environment.get("PATH").map_or(LOGIN_PATH.as_ref(), OsText::as_os_str);
    let mut folders: Vec<PathBuf> = std::env::split_paths(path).collect();
    if folders.iter().find(|folder| folder.join("sbatch").exists()).is_none_or(|first| first != shims) {
        folders.insert(0, shims.into());
    }
    if let Ok(path) = std::env::join_paths(folders) {
        environment.insert("PATH".into(), path.into());
    }
    environment.extend(address.iter().map(|(name, value)| ((*name).into(), value.clone().into())));
    environment.insert(OUTER_JOB_VARIABLE.into(), current_job_id().unwrap_or_default().into());
}

/// A login shell's profile may replace the `PATH`, so a script for such a shell gets the shims as functions of bash too.
pub fn keep_shims_after_login(environment: &mut Environment, shims: &Path, script: &[u8]) {
    let first_line = String::from_utf8_lossy(script.split(|byte| *byte == b'\n').next().unwrap_or_default());
    let is_login_flag = |word: &str| word == "--login" || (word.starts_with('-') && word.contains('l'));
    if !first_line.split_whitespace().any(is_login_flag) {
        return;
    }
    for name in Shim::value_variants().iter().map(|shim| shim.name()) {
        let path = single_quoted(&shims.join(&name).to_string_lossy());
        environment.insert(format!("BASH_FUNC_{name}%%"), format!("() {{ {path} \"$@\"; }}").into());
    }
}

fn as_environment(pairs: Vec<(&str, String)>) -> Environment {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// Returns the variables that all the jobs of a batch have.
pub fn of_batch(batch: &Batch, options: &Options, submit_dir: &Path) -> Environment {
    let mut pairs = vec![
        (variables::RUN, batch.run.to_string()),
        ("SLURM_JOB_NAME", batch.name.clone()),
        ("SLURM_JOB_USER", batch.user.clone()),
        ("SLURM_JOB_PARTITION", batch.partition.split(',').next().unwrap_or_default().into()),
        ("SLURM_JOB_QOS", batch.qos.clone()),
        ("SLURM_SUBMIT_DIR", submit_dir.display().to_string()),
        ("SLURM_SUBMIT_HOST", host_name()),
        ("SLURM_CPUS_ON_NODE", batch.cpus().to_string()),
        ("SLURM_JOB_CPUS_PER_NODE", batch.cpus().to_string()),
        ("SLURM_TASKS_PER_NODE", batch.tasks.to_string()),
    ];
    let as_given = [
        ("account", "SLURM_JOB_ACCOUNT"),
        ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
        ("cpus-per-task", "SLURM_CPUS_PER_TASK"),
        ("dependency", "SLURM_JOB_DEPENDENCY"),
        ("gpus", "SLURM_GPUS"),
        ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
        ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
        ("ntasks-per-node", "SLURM_NTASKS_PER_NODE"),
    ];
    pairs.extend(
        as_given.iter().filter_map(|(option, name)| Some((*name, options.given.get(option)?.into()))),
    );
    if let Some(list) = options.given.get("export").filter(|list| !list.eq_ignore_ascii_case("ALL")) {
        pairs.push(("SLURM_EXPORT_ENV", list.into()));
    }
    if options.given.last_of(&["ntasks", "ntasks-per-node", "tasks-per-node"]).is_some() {
        pairs.extend(["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| (name, batch.tasks.to_string())));
    }
    if let Some((option, size)) = options.memory_option() {
        let name = match option {
            "mem-per-cpu" => "SLURM_MEM_PER_CPU",
            "mem-per-gpu" => "SLURM_MEM_PER_GPU",
            _ => "SLURM_MEM_PER_NODE",
        };
        pairs.push((name, size.to_string()));
    }
    if batch.gpus > 0 {
        pairs.push(("SLURM_GPUS_ON_NODE", batch.gpus.to_string()));
    }
    if let Some(array) = &batch.array {
        pairs.extend([
            ("SLURM_ARRAY_JOB_ID", batch.id.to_string()),
            ("SLURM_ARRAY_TASK_COUNT", batch.size().to_string()),
            ("SLURM_ARRAY_TASK_MIN", array.indices[0].to_string()),
            ("SLURM_ARRAY_TASK_MAX", array.indices[batch.size() - 1].to_string()),
            ("SLURM_ARRAY_TASK_STEP", array.step.to_string()),
        ]);
    }
    as_environment(pairs)
}

/// Returns the variables that differ between the elements of an array.
pub fn of_job(batch: &Batch, position: usize) -> Environment {
    let id = batch.job_id(position).to_string();
    let mut pairs =
        Vec::from(["SLURM_JOB_ID", "SLURM_JOBID", SHIM_JOB_VARIABLE].map(|name| (name, id.clone())));
    pairs.extend(batch.index(position).map(|index| ("SLURM_ARRAY_TASK_ID", index.to_string())));
    as_environment(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(export: Option<&str>) -> String {
        let inherited =
            as_environment(["A", "B", "HOME", "PATH", "SLURM_X"].map(|name| (name, "1".to_owned())).into());
        let pairs = exported(&inherited, export)
            .into_iter()
            .map(|(name, value)| format!("{name}={}", value.as_os_str().display()));
        pairs.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_list_exports_only_what_it_names_unless_it_has_all() {
        assert_eq!(after(None), "A=1 B=1 HOME=1 PATH=1 SLURM_X=1");
        assert_eq!(after(Some("ALL,A=2,C='x,y'")), "A=2 B=1 C='x,y' HOME=1 PATH=1 SLURM_X=1");
        assert_eq!(after(Some("B,C=3,PATH")), "B=1 C=3 HOME=1 PATH=1 SLURM_X=1");
        assert_eq!(after(Some("NONE")), format!("HOME=1 PATH={LOGIN_PATH} SLURM_X=1"));
    }
}
