//! Describes a job that is the user's own script.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::workflow::normalize;

use super::origin::{Origin, Pipeline, Submitted, Work, last_name};
use super::{input_size, shell_words};
use crate::command_name::task_name;

/// How long the run of a folder's scripts stays open without a job.
const IDLE: Duration = Duration::from_secs(10);
/// Folders with these names hold a project's scripts, and say nothing of which project that is.
const COMMON_FOLDERS: [&str; 9] =
    ["bin", "code", "jobs", "sbatch", "script", "scripts", "slurm", "src", "workflow"];
/// In a command, the word after one of these is a file that it writes.
const BEFORE_OUTPUTS: [&str; 5] = [">", "-o", "--out", "--output", "tee"];

pub fn describe(job: &Submitted) -> Origin {
    // A job that submits its own copy of a script, as `sbatch $0`, has that in a temporary folder.
    let file = job.file.filter(|file| !file.ends_with("slurm_script") && !file.starts_with("/dev"));
    let beside = normalize(file.and_then(Path::parent).unwrap_or(job.submit_dir));
    let is_telling = |folder: &&Path| !COMMON_FOLDERS.contains(&&*last_name(folder));
    let project = beside.ancestors().find(is_telling).unwrap_or(&beside);
    let words = match job.wrapped {
        Some(command) => shell_words::split(command),
        None => job.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    };
    Origin {
        pipeline: Pipeline {
            name: last_name(project),
            key: format!("folder {}", project.display()),
            folder: job.submit_dir.into(),
            has_engine: false,
            owner: None,
            idle: Some(IDLE),
        },
        rule: rule(job, file, &words),
        tag: None,
        may_restart: job.may_requeue,
        work: vec![Work {
            script: job.script.into(),
            input_bytes: input_size::total(inputs(&words, job.workdir)),
            ..Work::default()
        }],
    }
}

/// The job's name is its rule, unless it is the script's name with more, or holds one of the script's arguments, as
/// in `sbatch -J align_s1 align.sh s1`.
fn rule(job: &Submitted, file: Option<&Path>, words: &[String]) -> String {
    let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    match (job.name, file) {
        (Some(name), Some(file)) => {
            let separators = ['_', '-', '.', ':'];
            let extends_script =
                name.strip_prefix(&stem(file)).is_some_and(|rest| rest.starts_with(separators));
            let has_argument = words.iter().map(|word| stem(Path::new(word))).any(|argument| {
                name.strip_suffix(&argument)
                    .is_some_and(|rest| !argument.is_empty() && rest.ends_with(separators))
            });
            if extends_script || has_argument { last_name(file) } else { name.into() }
        }
        (Some(name), None) => name.into(),
        (None, Some(file)) => last_name(file),
        (None, None) if job.wrapped.is_some() => {
            let commands = words.split(|word| [";", "&", "|", "<", ">"].contains(&word.as_str()));
            let is_setup = |word: &String| {
                ["cd", "set", "export", "module", "source", ".", "mkdir"].contains(&word.as_str())
            };
            let main =
                commands.into_iter().find(|command| command.first().is_some_and(|word| !is_setup(word)));
            let main =
                main.unwrap_or_default().iter().skip_while(|word| word.contains('=') || *word == "srun");
            task_name(&main.map(OsString::from).collect::<Vec<_>>(), |path| job.workdir.join(path).exists())
        }
        (None, None) => "sbatch".into(),
    }
}

/// Returns the files that the words name, if they exist and the command does not seem to write them.
fn inputs(words: &[String], workdir: &Path) -> Vec<PathBuf> {
    let follows_output_sign = |at: usize| at > 0 && BEFORE_OUTPUTS.contains(&words[at - 1].as_str());
    let read = words.iter().enumerate().filter(|(at, _)| !follows_output_sign(*at));
    read.map(|(_, word)| workdir.join(word)).filter(|path| path.is_file()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(name: Option<&str>, file: Option<&str>, wrapped: Option<&str>, argument: &str) -> String {
        let origin = describe(&Submitted {
            script: b"",
            file: file.map(Path::new),
            wrapped,
            arguments: &[argument.into()],
            name,
            submit_dir: Path::new("/none/sample1"),
            workdir: Path::new("/none/sample1"),
            output: None,
            indices: None,
            may_requeue: true,
        });
        format!("{}/{}", origin.pipeline.name, origin.rule)
    }

    #[test]
    fn a_kind_does_not_change_with_the_sample() {
        let script = Some("/none/cohort/scripts/align.sh");
        assert_eq!(kind(None, script, None, "s1"), "cohort/align.sh");
        assert_eq!(kind(Some("align-7"), script, None, "s1"), "cohort/align.sh");
        assert_eq!(kind(Some("map_s1"), script, None, "reads/s1.fq"), "cohort/align.sh");
        assert_eq!(kind(Some("map"), script, None, "s1"), "cohort/map");
    }

    #[test]
    fn a_wrapped_command_is_named_after_its_program() {
        assert_eq!(
            kind(None, None, Some("cd x && A=1 samtools sort a.bam | wc"), ""),
            "sample1/samtools:sort"
        );
    }
}
