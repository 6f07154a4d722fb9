//! All that one call of `sbatch` asks for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;

use super::directives;
use super::options::{self, Options};
use super::script::Script;
use crate::shims::complaint::Complaint;
use crate::shims::engines::{Origin, Submitted};
use crate::shims::getopt::Given;
use crate::shims::notation::time::now;
use crate::shims::spool::{Batch, Gate, Prerequisite};
use crate::shims::variables;

const DEFAULT_PARTITION: &str = "highwater";
/// Leaves room in a name of the coordinator's for the job's id.
const LONGEST_LABEL: usize = 200;

pub struct Request {
    pub script: Script,
    pub options: Options,
    pub submit_dir: PathBuf,
    pub workdir: PathBuf,
    pub submit_line: String,
}

impl Request {
    pub fn read(words: &[OsString], command_line: Given, operands: &[OsString]) -> Result<Self, Complaint> {
        let submit_dir =
            std::env::current_dir().map_err(|error| Complaint::Error(format!("getcwd failed: {error}")))?;
        let script = Script::get(command_line.get("wrap"), operands, &submit_dir)?;
        let text = String::from_utf8_lossy(&script.text);
        let file = operands.first().map(|word| word.to_string_lossy()).unwrap_or("stdin".into());
        let mut in_script =
            if command_line.has("wrap") { Given::default() } else { directives::read(&text, &file)? };
        in_script.0.retain(|(name, _)| *name != "wrap");
        let options = Options::read(options::merge(in_script, variables::text, command_line)?)?;
        if let Some(mark) = directives::foreign_mark(&text).filter(|_| !options.given.has("ignore-pbs")) {
            return Err(Complaint::unsupported(mark, "Write #SBATCH lines, or give --ignore-pbs"));
        }
        let chosen = options.given.last_of(&["chdir", "workdir"]).map_or("", |(_, folder)| folder);
        let workdir: PathBuf = submit_dir.join(chosen).components().collect();
        if let Some(folder) = [&submit_dir, &workdir].into_iter().find(|folder| folder.to_str().is_none()) {
            return Err(Complaint::Error(format!(
                "the name of the folder {} is not UTF-8. Rename it",
                folder.display()
            )));
        }
        let submit_line = line(Path::new("sbatch"), words);
        Ok(Self { script, options, submit_dir, workdir, submit_line })
    }

    pub fn name(&self) -> &str {
        self.given_name().unwrap_or(&self.script.name)
    }

    fn given_name(&self) -> Option<&str> {
        self.options.given.get("job-name").filter(|name| !name.is_empty())
    }

    pub fn submitted(&self) -> Submitted<'_> {
        Submitted {
            script: &self.script.text,
            file: self.script.file.as_deref(),
            wrapped: self.options.given.get("wrap"),
            arguments: &self.script.arguments,
            name: self.given_name(),
            submit_dir: &self.submit_dir,
            workdir: &self.workdir,
            output: self.options.given.get("output"),
            indices: self.options.array.as_ref().map(|array| &array.indices[..]),
            may_requeue: self.options.may_requeue,
        }
    }

    pub fn batch(&self, id: u64, run: RunId, origin: &Origin, prerequisites: Vec<Prerequisite>) -> Batch {
        let Self { options, script, .. } = self;
        let text = |name| options.given.get(name).filter(|text| !text.is_empty()).map(String::from);
        let pattern = |name| {
            text(name).map(|path| if path.eq_ignore_ascii_case("none") { "/dev/null".into() } else { path })
        };
        let usual_output = if options.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let output = pattern("output").unwrap_or(usual_output.into());
        Batch {
            id,
            run,
            name: self.name().into(),
            rule: label(&origin.rule).unwrap_or("job".into()),
            tag: origin.tag.as_deref().and_then(label),
            user: variables::user_name(),
            submitted_at: now(),
            array: options.array.clone(),
            gate: Gate {
                needs_any: text("dependency").is_some_and(|text| text.contains('?')),
                text: text("dependency"),
                prerequisites,
                outlasts_failure: options.outlasts_failure,
                not_before: options.begin,
            },
            tasks: options.tasks,
            cpus_per_task: options.cpus_per_task,
            memory: options.memory,
            memory_per_cpu: options
                .memory_option()
                .filter(|(name, _)| *name == "mem-per-cpu")
                .map(|(_, size)| size),
            gpus: options.gpus(),
            time_limit: options.time_limit,
            may_requeue: options.may_requeue,
            partition: text("partition").unwrap_or(DEFAULT_PARTITION.into()),
            account: text("account"),
            qos: text("qos").unwrap_or("normal".into()),
            comment: text("comment"),
            command: script.file.as_deref().map(|file| line(file, &script.arguments)),
            submit_line: self.submit_line.clone(),
            workdir: self.workdir.clone(),
            input: pattern("input").unwrap_or("/dev/null".into()),
            error: pattern("error").unwrap_or(output.clone()),
            output,
            markers: origin.work.iter().filter_map(|work| work.marker.clone()).collect(),
        }
    }
}

fn line(program: &Path, arguments: &[OsString]) -> String {
    let words = arguments.iter().map(|word| word.to_string_lossy());
    [program.to_string_lossy()].into_iter().chain(words).collect::<Vec<_>>().join(" ")
}

/// Makes text fit to be part of a task's name. Returns `None` if nothing is left of it.
fn label(text: &str) -> Option<String> {
    let is_fit = |letter: &char| !letter.is_control() && !highwater_common::text::is_invisible(*letter);
    let mut label = String::new();
    for letter in text.chars().filter(is_fit) {
        if label.len() < LONGEST_LABEL {
            label.push(letter);
        }
    }
    Some(label.trim().to_owned()).filter(|label| !label.trim_matches('.').is_empty())
}
