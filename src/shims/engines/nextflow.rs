//! Reads `.command.run`, the script that Nextflow submits for a task.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::marker::Marker;
use super::origin::{ENGINE_IDLE, Origin, Pipeline, Submitted, Work, last_name};
use super::{input_size, shell_words};
use crate::daemon::host_name;
use crate::shims::process::Process;
use crate::shims::runner::{Folder, Reset};

/// The options of `nextflow run` that have no value, so that the word after them may name the pipeline.
const FLAGS: [&str; 8] =
    ["-resume", "-bg", "-latest", "-offline", "-stub", "-stub-run", "-preview", "-quiet"];

pub fn recognise(job: &Submitted, engine: Option<Process>) -> io::Result<Option<Origin>> {
    let Ok(script) = str::from_utf8(job.script) else { return Ok(None) };
    let Some((rule, tag)) = process_and_tag(script) else { return Ok(None) };
    let work = match job.indices {
        None => vec![task(script)?],
        Some(indices) => array_tasks(script, indices)?,
    };
    let Some(work) = work.into_iter().collect::<Option<Vec<Work>>>() else { return Ok(None) };
    let Some(Marker::Nextflow(folder)) = &work[0].marker else { return Ok(None) };
    let pipeline = pipeline(folder, engine);
    // Nextflow gives every job `--no-requeue`, because Slurm would start it again in a used folder.
    Ok(Some(Origin { pipeline, rule, tag: tag.filter(|_| job.indices.is_none()), may_restart: true, work }))
}

/// Reads a task's name, such as `ALIGN:BWA (sample 1)`. Older versions have it in another line than newer ones.
fn process_and_tag(script: &str) -> Option<(String, Option<String>)> {
    let name = script.lines().find_map(|line| {
        let quoted = line.strip_prefix("### name: '").map(|name| name.strip_suffix('\'').unwrap_or(name));
        quoted.or(line.strip_prefix("# NEXTFLOW TASK: "))
    })?;
    Some(match name.split_once(" (") {
        Some((process, tag)) => (process.into(), Some(tag.strip_suffix(')').unwrap_or(tag).into())),
        None => (name.into(), None),
    })
}

/// Returns the script without the line that writes `.exitcode`, and the folder of that file. The script's own exit
/// status is the number that the line would have written.
fn without_marker(script: &str) -> Option<(String, PathBuf)> {
    let folder_of = |line: &str| match &shell_words::split(line)[..] {
        [printf, .., file] if printf == "printf" => file.strip_suffix("/.exitcode").map(PathBuf::from),
        _ => None,
    };
    let mut lines = script.lines().filter(|line| line.contains("$exit_status"));
    let (line, folder) = lines.find_map(|line| Some((line, folder_of(line)?)))?;
    (folder.is_absolute() && script.contains("exit $exit_status"))
        .then(|| (script.replace(line, "    :"), folder))
}

fn task(script: &str) -> io::Result<Option<Work>> {
    // A restart empties the folder, so it has to be the task's own.
    let found = without_marker(script).filter(|(_, folder)| folder.join(".command.sh").is_file());
    let Some((copy, folder)) = found else { return Ok(None) };
    let kept = Folder::as_it_is(&folder, &[".command.begin", ".command.log"])?;
    // A long list of inputs is staged by a script of its own.
    let long_list = fs::read_to_string(folder.join(".command.stage")).unwrap_or_default();
    let staging = script.lines().skip_while(|line| !line.starts_with("nxf_stage()"));
    let staging = staging.take_while(|line| *line != "}").chain(long_list.lines());
    Ok(Some(Work {
        script: copy.into_bytes(),
        input_bytes: input_size::total(staging.filter_map(|line| staged_file(line, &folder)).collect()),
        reset: Reset { folders: vec![kept], restored: None },
        marker: Some(Marker::Nextflow(folder)),
        ..Work::default()
    }))
}

/// The script of an array only starts the `.command.run` of one of its tasks, so each element runs that instead.
fn array_tasks(script: &str, indices: &[u32]) -> io::Result<Vec<Option<Work>>> {
    let listed = script.lines().skip_while(|line| !line.ends_with(" work-dirs:")).skip(1);
    let folders: Vec<PathBuf> = listed
        .map_while(|line| line.strip_prefix("###   - "))
        .map(|path| shell_words::split(path).concat().into())
        .collect();
    let element = |index: &u32| -> io::Result<Option<Work>> {
        let Some(folder) = usize::try_from(*index).ok().and_then(|at| folders.get(at)) else {
            return Ok(None);
        };
        let work = task(&fs::read_to_string(folder.join(".command.run"))?)?;
        Ok(work.map(|work| Work { place: Some((folder.clone(), folder.join(".command.log"))), ..work }))
    };
    indices.iter().map(element).collect()
}

/// Returns the source of a line that links or copies an input.
fn staged_file(line: &str, folder: &Path) -> Option<PathBuf> {
    let words = shell_words::split(line);
    match words.rsplit(|word| word == "&").next()? {
        // A relative link starts at its own folder, which does not exist yet.
        [program, .., source, link] if program == "ln" || program == "cp" => {
            Some(highwater_common::workflow::normalize(&folder.join(link).parent()?.join(source)))
        }
        _ => None,
    }
}

fn pipeline(task_folder: &Path, engine: Option<Process>) -> Pipeline {
    // A task's folder is `work/ab/cdef…`, and `work` is in the launch folder unless the user has chosen another.
    let work = task_folder.ancestors().nth(2).unwrap_or(task_folder);
    let launch = engine.and_then(Process::directory).unwrap_or_else(|| work.parent().unwrap_or(work).into());
    let named = engine.and_then(|engine| pipeline_name(&engine.arguments(), &launch, |path| path.exists()));
    Pipeline {
        name: named.unwrap_or_else(|| last_name(&launch)),
        key: match engine {
            Some(Process { pid, started }) => format!("nextflow {} {pid} {started}", host_name()),
            None => format!("nextflow {}", work.display()),
        },
        folder: launch,
        has_engine: true,
        owner: engine,
        idle: engine.is_none().then_some(ENGINE_IDLE),
    }
}

/// Finds the pipeline in Nextflow's command line. It is a project such as `nf-core/rnaseq`, or else the folder of
/// `main.nf`, or else another script's name.
fn pipeline_name(arguments: &[String], launch: &Path, exists: impl Fn(&Path) -> bool) -> Option<String> {
    let words = &arguments[arguments.iter().position(|word| word == "run")?..];
    let is_operand = |pair: &&[String]| {
        let follows_option =
            pair[0].starts_with('-') && !pair[0].contains('=') && !FLAGS.contains(&&*pair[0]);
        let is_run_name = pair[0] == "-resume" && !pair[1].contains(['/', '.']);
        !pair[1].starts_with('-') && !is_run_name && (!follows_option || pair[1].ends_with(".nf"))
    };
    let word = &words.windows(2).find(is_operand)?[1];
    let path = highwater_common::workflow::normalize(&launch.join(word));
    Some(match path.parent() {
        // A project's address may hold a password, so only its last two parts are taken.
        _ if !exists(&path) => {
            let mut parts: Vec<&str> =
                word.trim_end_matches('/').trim_end_matches(".git").rsplit('/').take(2).collect();
            parts.reverse();
            parts.join("/")
        }
        Some(folder) if path.ends_with("main.nf") => last_name(folder),
        _ => last_name(&path).trim_end_matches(".nf").into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_name_is_its_process_and_its_tag() {
        let read = |script| process_and_tag(script).map(|(process, tag)| format!("{process} {tag:?}"));
        assert_eq!(read("### ---\n### name: 'QC:FASTQC (s (1))'\n").unwrap(), r#"QC:FASTQC Some("s (1)")"#);
        assert_eq!(read("# NEXTFLOW TASK: index\n").unwrap(), "index None");
        assert_eq!(read("# name: x\n"), None);
    }

    #[test]
    fn the_marker_line_is_found_in_old_and_new_scripts() {
        for line in
            ["printf $exit_status > /w/a\\ b/.exitcode", "printf -- $exit_status >| /w/a\\ b/.exitcode"]
        {
            let (copy, folder) = without_marker(&format!("    {line}\n    exit $exit_status\n")).unwrap();
            assert_eq!(
                (copy.as_str(), folder.as_path()),
                ("    :\n    exit $exit_status\n", Path::new("/w/a b"))
            );
        }
        assert_eq!(without_marker("echo $exit_status | tee /w/.exitcode\nexit $exit_status"), None);
    }

    #[test]
    fn every_way_to_stage_a_file_shows_its_source() {
        let read = |line| staged_file(line, Path::new("/w/ab/cd"));
        for line in ["ln -s /w/a\\ b x", "cp -fRL /w/a\\ b x", "mkdir -p in && ln -s ../../../a\\ b in/x"] {
            assert_eq!(read(line).unwrap(), Path::new("/w/a b"), "{line}");
        }
        assert_eq!(read("rm -f x"), None);
    }

    #[test]
    fn the_pipeline_is_found_among_nextflows_options() {
        let name = |line: &str| {
            let arguments: Vec<String> = line.split(' ').map(String::from).collect();
            pipeline_name(&arguments, Path::new("/home/cohort"), |path| {
                !path.to_string_lossy().contains("nf-core")
            })
        };
        for (line, wanted) in [
            ("java -jar nextflow.jar run -profile test -resume nf-core/rnaseq --in x", "nf-core/rnaseq"),
            ("java run https://me:secret@example.org/nf-core/sarek.git", "nf-core/sarek"),
            ("java run -with-report main.nf", "cohort"),
            ("java run -resume tiny_euler ../calling/main.nf", "calling"),
            ("java run . -c x.config", "cohort"),
            ("java run qc.nf", "qc"),
        ] {
            assert_eq!(name(line).as_deref(), Some(wanted), "{line}");
        }
    }
}
