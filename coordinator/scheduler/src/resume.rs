//! `resume`: whether an earlier run's success stands for a task, and if not, why.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::FileFacts;
use highwater_common::units::Time;
use highwater_common::workflow::{Command, Pattern, TaskView, Workflow};

use crate::records::{Proof, TaskRecord, Upstream};

/// All of a task that its result may depend on, besides files: a digest for each of [`PARTS`].
type Recipe = [u64; 5];
const PARTS: [&str; 5] = ["command", "variables", "params", "list of inputs or outputs", "container"];

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn words(command: Option<&Command>) -> Vec<&[u8]> {
    match command {
        Some(Command::Shell(text)) => vec![b"", text.as_bytes()],
        Some(Command::Argv(words)) => words.iter().map(|word| word.as_bytes()).collect(),
        Some(Command::Pipe(_) | Command::Spark(_)) | None => Vec::new(),
    }
}

fn recipe(workflow: &Workflow, task: TaskView) -> Recipe {
    let all = || [task].into_iter().chain(task.steps());
    let commands: Vec<_> =
        all().map(|it| (words(it.command()), it.shell(), it.spark().map(|it| it.recipe()))).collect();
    let split = if let Some(Pattern::Split(split)) = task.pattern() { Some(split) } else { None };
    let env: Vec<_> = all().map(TaskView::env).collect();
    // A param that the file names nowhere can only be meant for the programs that tasks start.
    let own = if workflow.named_params.is_empty() { BTreeSet::new() } else { task.shell_words() };
    let is_used = |(name, _): &(&String, &String)| {
        !workflow.named_params.contains(*name) || own.contains(format!("param_{name}").as_str())
    };
    [
        digest((commands, task.workdir(), split.map(|split| (split.by, words(split.join.as_ref()))))),
        digest((env, task.secrets(), task.variables())),
        digest(workflow.params.iter().filter(is_used).collect::<Vec<_>>()),
        digest((task.inputs(), task.outputs())),
        digest(task.container()),
    ]
}

/// What the earlier runs of a workflow did with each task, by its name.
#[derive(Debug, Default)]
pub struct Precedents {
    tasks: HashMap<String, Earlier>,
    latest: Time,
}

#[derive(Debug, Default)]
struct Earlier {
    /// Newest first.
    successes: Vec<(Recipe, Proof)>,
    /// How the last run that started it left it, unless that was a success.
    setback: Option<TaskState>,
    /// The outputs that attempts since its last success made, and did not finish.
    leftovers: BTreeSet<String>,
}

pub enum Judgement {
    Reuse(Proof),
    Run { because: String, leftovers: BTreeSet<String> },
}

impl Precedents {
    /// Runs must be added newest first.
    pub fn add(&mut self, workflow: &Workflow, id: TaskId, record: TaskRecord) {
        let task = workflow.task(id);
        if task.is_sandboxed() || (record.attempts == 0 && record.proof.is_none()) {
            return;
        }
        let earlier = self.tasks.entry(task.name().into()).or_default();
        match record.proof {
            Some(proof) if earlier.successes.iter().all(|(_, known)| *known != *proof) => {
                self.latest = self.latest.max(proof.at);
                earlier.successes.push((recipe(workflow, task), *proof));
            }
            None if earlier.successes.is_empty() && earlier.setback.is_none() => {
                (earlier.setback, earlier.leftovers) =
                    (Some(record.state), record.setbacks().stale_outputs.clone());
            }
            _ => {}
        }
    }

    /// Later than all their successes.
    pub fn end(&self) -> Time {
        self.latest + Duration::from_millis(1)
    }

    /// `files` has the facts of the task's inputs, and then of its outputs.
    pub fn judge(
        &self,
        workflow: &Workflow,
        id: TaskId,
        files: &[Option<FileFacts>],
        upstream: Option<Upstream>,
    ) -> Judgement {
        let (task, none) = (workflow.task(id), Earlier::default());
        let (earlier, own) = (self.tasks.get(task.name()).unwrap_or(&none), recipe(workflow, task));
        let (inputs, outputs) = files.split_at_checked(task.inputs().len()).unwrap_or_default();
        let objection = |(recipe, proof): &(Recipe, Proof)| {
            if let Some(part) = (0..PARTS.len()).find(|part| recipe[*part] != own[*part]) {
                return Some(format!("its {} changed", PARTS[part]));
            }
            if let Some((_, parent)) = upstream.filter(|(at, _)| *at > proof.at) {
                return Some(format!("{} has run since", workflow.task(parent).name()));
            }
            let changed =
                |role: &str, name: &str, now: Option<&Option<FileFacts>>, then: Option<FileFacts>| {
                    let now = now.copied().flatten();
                    (now != then).then(|| {
                        format!("its {role} {name} {}", if now.is_some() { "changed" } else { "is missing" })
                    })
                };
            let inputs = task.inputs().iter().enumerate().map(|(at, input)| {
                changed("input", input.text(), inputs.get(at), proof.inputs.get(at).copied().flatten())
            });
            let outputs = task.outputs().iter().enumerate().map(|(at, output)| {
                changed(
                    "output",
                    output,
                    outputs.get(at),
                    Some(proof.outputs.get(at).copied().unwrap_or_default()),
                )
            });
            inputs.chain(outputs).flatten().next()
        };
        // With no outputs to vouch for it, only the last thing that a task did counts.
        let trusted = match (task.outputs().is_empty(), earlier.setback) {
            _ if task.scratch().is_some() => 0,
            (true, Some(_)) => 0,
            (true, None) => 1,
            (false, _) => usize::MAX,
        };
        if let Some((_, proof)) = earlier.successes.iter().take(trusted).find(|it| objection(it).is_none()) {
            return Judgement::Reuse(proof.clone());
        }
        let because = match earlier.setback {
            Some(TaskState::Failed) => "it failed last time".into(),
            Some(_) => "it was cut short last time".into(),
            None if earlier.successes.is_empty() => "it has not succeeded before".into(),
            None => earlier
                .successes
                .first()
                .and_then(objection)
                .unwrap_or("scratch is not kept between runs".into()),
        };
        Judgement::Run { because, leftovers: earlier.leftovers.clone() }
    }
}
