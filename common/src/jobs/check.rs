//! Checks a job, and turns it into a task.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::api::{After, Job, Open};
use crate::text::OsText;
use crate::units::{Bytes, Cpus, duration};
use crate::workflow::{
    Command, Input, JobFiles, JobKeys, MAX_FEATURES, MAX_PATH_BYTES, Memory, Settings, TEXT_OVERHEAD, Task,
    Workflow, check_label, check_name, check_path, into_label, normalize,
};

pub const MAX_JOBS_IN_REQUEST: usize = 10_000;
/// An engine may name a job after all its wildcards, so this is more than other names may have.
const MAX_JOB_NAME_BYTES: usize = 1024;
const MAX_LABELS: usize = 32;
const MAX_RESOURCES: usize = 64;
/// The arguments, variables and paths of one job together.
const MAX_JOB_BYTES: usize = 16 << 20;
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// A job that is valid in itself. Its run has yet to give it its number, its parents and its place among the variables.
#[derive(Clone, Debug)]
pub struct CheckedJob {
    pub name: Option<String>,
    pub settings: Settings,
    pub keys: JobKeys,
    pub env: BTreeMap<String, OsText>,
    pub after: Vec<After>,
}

impl CheckedJob {
    /// Returns the job as a task that waits for no other, to ask about its kind and its needs.
    pub fn as_task(&self) -> Task {
        let keys = JobKeys { rule: self.keys.rule.clone(), ..JobKeys::default() };
        let Settings { kind, resources, .. } = &self.settings;
        let settings = Settings { kind: kind.clone(), resources: resources.clone(), ..Settings::default() };
        task_of(self.name.clone().unwrap_or_else(|| keys.rule.clone()), settings, keys)
    }

    /// Returns the job's task. Its `keys` must be complete by then.
    pub fn into_task(self, name: String) -> Task {
        task_of(name, self.settings, self.keys)
    }
}

fn task_of(name: String, mut settings: Settings, keys: JobKeys) -> Task {
    let mut parents: Vec<_> = keys.after.iter().map(|(job, _)| *job).collect();
    parents.dedup();
    settings.extras_mut().job = Some(Box::new(keys));
    Task { name, parents, settings, ..Task::default() }
}

/// Returns the workflow that an open run starts with. Its name is often a folder's, so it is corrected and not refused.
pub fn open_workflow(open: &Open) -> Result<Workflow, String> {
    for (key, seconds) in [("lease_s", open.lease_s), ("idle_s", open.idle_s)] {
        let allowed = SHORTEST_LEASE.as_secs_f64()..=duration::LONGEST.as_secs_f64();
        if seconds.is_some_and(|seconds| !allowed.contains(&seconds)) {
            return Err(format!(
                "{key} must be from {} to {} seconds, or null",
                allowed.start(),
                allowed.end()
            ));
        }
    }
    Ok(Workflow { name: into_label(&open.name), is_open: true, ..Workflow::default() })
}

/// Checks a job for a run in `directory`. `digest` is called with the job as it is without its variables.
pub fn check_job(
    mut job: Job,
    directory: &Path,
    digest: impl FnOnce(&Job) -> String,
) -> Result<CheckedJob, String> {
    check_names(&job)?;
    check_command(&job)?;
    check_paths(&job, directory)?;
    check_amounts(&job)?;
    let env = std::mem::take(&mut job.env);
    let digest = digest(&job);
    let must_measure = job.input_bytes.is_none() && !job.inputs.is_empty();
    let request = job.request_bytes.filter(|size| *size > Bytes::ZERO);
    let mut settings = Settings {
        run: Some(Command::Argv(job.argv)),
        workdir: job.workdir.map(Box::from),
        inputs: must_measure.then(|| job.inputs.into_iter().map(Input::Path).collect()),
        kind: job.kind.map(Box::from),
        features: job.features.into(),
        memory: request.map(|size| Memory::Learned { start: Some(size), max: None }),
        cpus: job.cpus,
        timeout: job.timeout_s.map(duration::from_seconds),
        rerun: (!job.restart).then_some(false),
        resources: job.resources.into(),
        ..Settings::default()
    };
    settings.extras_mut().no_thread_variables = job.clear_env || !job.thread_variables;
    let files = JobFiles {
        stdin: job.stdin,
        stdout: job.stdout,
        stderr: job.stderr,
        append: job.append,
        remove_before_restart: job.remove_before_restart,
    };
    let keys = JobKeys {
        rule: job.rule,
        digest,
        clear_env: job.clear_env,
        input_bytes: job.input_bytes,
        knows_request: job.knows_request,
        reserves_request: job.reserves_request,
        files,
        throttle: job.throttle,
        labels: job.labels,
        ..JobKeys::default()
    };
    Ok(CheckedJob { name: job.name, settings, keys, env, after: job.after })
}

/// Estimates the memory that a job's task takes.
pub fn size_in_memory(task: &Task) -> usize {
    let Some(keys) = task.job() else { return 0 };
    let argv = if let Some(Command::Argv(argv)) = &task.settings.run { &argv[..] } else { &[] };
    let JobFiles { stdin, stdout, stderr, remove_before_restart, .. } = &keys.files;
    let paths = stdin.iter().chain(stdout).chain(stderr).chain(remove_before_restart);
    let labels = keys.labels.iter().flat_map(|(name, value)| [name, value]);
    let names = task.settings.features.keys().chain(task.settings.resources.keys());
    let lengths = (paths.chain(labels).chain(names).chain([&task.name, &keys.rule]).map(String::len))
        .chain(task.settings.workdir.as_deref().map(str::len))
        .chain(argv.iter().map(|word| word.as_bytes().len()))
        .chain(task.settings.inputs.iter().flatten().map(|input| input.text().len()));
    let lists = size_of_val(&keys.variables[..]) + 2 * size_of_val(&keys.after[..]);
    lengths.map(|length| length + TEXT_OVERHEAD).sum::<usize>() + lists
}

fn check_names(job: &Job) -> Result<(), String> {
    if let Some(name) = &job.name {
        if name.trim().is_empty() || name.len() > MAX_JOB_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!(
                "its name must have 1 to {MAX_JOB_NAME_BYTES} bytes, and no control character"
            ));
        }
        if matches!(name.as_str(), "." | "..") {
            return Err(format!("the name `{name}` cannot be part of a URL. Choose another"));
        }
    }
    let group = job.throttle.as_ref().map(|throttle| &throttle.group);
    let single = [("rule", Some(&job.rule)), ("kind", job.kind.as_ref()), ("throttle", group)];
    let labels = (single.into_iter().filter_map(|(key, name)| Some((key, name?))))
        .chain(job.features.keys().map(|name| ("features", name)))
        .chain(job.labels.keys().map(|name| ("labels", name)));
    for (key, name) in labels {
        check_label(name).map_err(|error| format!("{key}: {error}"))?;
    }
    job.resources.keys().try_for_each(|name| check_name(name).map_err(|error| format!("resources: {error}")))
}

fn check_command(job: &Job) -> Result<(), String> {
    if job.argv.first().is_none_or(|program| program.as_bytes().is_empty()) {
        return Err("argv is empty. Name a program to run".into());
    }
    if job.env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err("env: the name of a variable cannot be empty, or hold = or a NUL byte".into());
    }
    let words = || job.argv.iter().chain(job.env.values()).map(OsText::as_bytes);
    if words().any(|word| word.contains(&0)) {
        return Err("an argument or a variable holds a NUL byte, which no program can take. Remove it".into());
    }
    let texts = job.env.keys().chain(&job.inputs).chain(&job.remove_before_restart).map(String::as_bytes);
    if words().chain(texts).map(|text| text.len() + 1).sum::<usize>() > MAX_JOB_BYTES {
        let most = Bytes(MAX_JOB_BYTES as u64);
        return Err(format!("its arguments, variables and paths take more than {most}. Pass them in a file"));
    }
    Ok(())
}

fn check_paths(job: &Job, directory: &Path) -> Result<(), String> {
    let single =
        [("workdir", &job.workdir), ("stdin", &job.stdin), ("stdout", &job.stdout), ("stderr", &job.stderr)];
    let paths = (single.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?))))
        .chain(job.inputs.iter().map(|path| ("inputs", path)))
        .chain(job.remove_before_restart.iter().map(|path| ("remove_before_restart", path)));
    for (key, path) in paths {
        check_path(path).map_err(|cause| format!("{key}: {cause}"))?;
        if path.contains('\0') {
            return Err(format!("{key}: no path can hold a NUL byte. Remove it"));
        }
    }
    let workdir = directory.join(job.workdir.as_deref().unwrap_or_default());
    let kept = [normalize(&workdir), normalize(directory)];
    for path in &job.remove_before_restart {
        let removed = normalize(&workdir.join(path));
        if kept.iter().any(|folder| folder.starts_with(&removed)) {
            return Err(format!(
                "remove_before_restart: `{path}` is or holds the working directory. Name the job's own outputs"
            ));
        }
    }
    Ok(())
}

fn check_amounts(job: &Job) -> Result<(), String> {
    let is_timeout = |seconds: f64| seconds > 0.0 && seconds <= duration::LONGEST.as_secs_f64();
    let fault = if job.cpus == Some(Cpus::ZERO) {
        "nothing can run on zero cpus. Give a number like 4 or 0.5".into()
    } else if !job.timeout_s.is_none_or(is_timeout) {
        format!("timeout_s must be above 0 and at most {}, or null", duration::LONGEST.as_secs())
    } else if job.throttle.as_ref().is_some_and(|throttle| throttle.most == 0) {
        "throttle: `most` must be at least 1".into()
    } else if job.features.len() > MAX_FEATURES || job.resources.len() > MAX_RESOURCES {
        format!("a job may have {MAX_FEATURES} features and {MAX_RESOURCES} resources. Give fewer")
    } else if job.features.values().any(|value| !value.is_finite() || *value < 0.0) {
        "features: each must be a number that is not negative".into()
    } else if job.labels.len() > MAX_LABELS || job.labels.values().any(|text| text.len() > MAX_PATH_BYTES) {
        format!("a job may have {MAX_LABELS} labels, each of up to {MAX_PATH_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(job: Job) -> Result<CheckedJob, String> {
        let job = Job { rule: "r".into(), argv: vec!["true".into()], ..job };
        check_job(job, Path::new("/data/project"), |job| format!("{:?}", job.env))
    }

    #[test]
    fn no_spelling_of_the_working_directory_or_of_a_folder_above_it_may_be_removed() {
        let removing = |path: &str| {
            check(Job {
                workdir: Some("/tmp/a/b".into()),
                remove_before_restart: vec![path.into()],
                ..Job::default()
            })
        };
        for path in [".", "./", "..", "x/..", "../b", "/", "/tmp//a/", "/data/project", "/data"] {
            assert!(removing(path).unwrap_err().contains("holds the working directory"), "{path}");
        }
        for path in ["x", "../c", "/tmp/a/bb", "/data/project/out"] {
            assert!(removing(path).is_ok(), "{path}");
        }
    }

    #[test]
    fn variables_are_in_neither_the_task_nor_its_digest() {
        let checked =
            check(Job { env: [("KEY".into(), "hunter2".into())].into(), ..Job::default() }).unwrap();
        assert!(!serde_json::to_string(&checked.into_task("j".into())).unwrap().contains("hunter2"));
    }
}
