//! `resume`: whether an earlier run's success can be reused for a task, and if not, why.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{FileFacts, FileRole, Mentions, NamedFile, Probed};
use highwater_common::units::Time;
use highwater_common::workflow::{Root, TaskView, Workflow};

use super::recipe::{Recipe, Recipes};
use crate::records::{Proof, TaskRecord, Upstream};

/// What the earlier runs of a workflow did with each task, by its name.
#[derive(Debug, Default)]
pub struct Precedents {
    tasks: HashMap<String, Earlier>,
    latest: Time,
    /// Works out the recipes of the run that resumes.
    recipes: Recipes,
}

#[derive(Debug, Default)]
struct Earlier {
    /// The newest is first.
    successes: Vec<Success>,
    /// The task's state at the end of the last run that started it, unless it succeeded there.
    setback: Option<TaskState>,
}

#[derive(Debug)]
struct Success {
    recipe: Recipe,
    /// All the params of its run.
    params: Arc<BTreeMap<String, String>>,
    proof: Proof,
}

pub enum Judgement {
    Reuse(Proof),
    Run { because: String },
}

impl Precedents {
    /// Adds the records of one run. Runs must be added newest first.
    pub fn add(&mut self, workflow: &Workflow, records: impl IntoIterator<Item = (TaskId, TaskRecord)>) {
        let (mut recipes, params) = (Recipes::default(), Arc::new(workflow.params.clone()));
        for (id, record) in records {
            let task = workflow.task(id);
            if task.is_sandboxed() || (record.attempts == 0 && record.proof.is_none()) {
                continue;
            }
            let earlier = self.tasks.entry(task.name().into()).or_default();
            match record.proof {
                Some(proof) if earlier.successes.iter().all(|known| known.proof != *proof) => {
                    self.latest = self.latest.max(proof.at);
                    let recipe = recipes.of(workflow, id);
                    earlier.successes.push(Success { recipe, params: params.clone(), proof: *proof });
                }
                None if earlier.successes.is_empty() && earlier.setback.is_none() => {
                    earlier.setback = Some(record.state);
                }
                _ => {}
            }
        }
    }

    /// Returns a time that is later than all the earlier successes.
    pub fn end(&self) -> Time {
        self.latest + Duration::from_millis(1)
    }

    /// `found` has the facts of the task's inputs, and then of its outputs.
    pub fn judge(&mut self, workflow: &Workflow, found: &Probed, upstream: Option<Upstream>) -> Judgement {
        let (task, none) = (workflow.task(found.task), Earlier::default());
        let earlier = self.tasks.get(task.name()).unwrap_or(&none);
        let own = self.recipes.of(workflow, found.task);
        let objection = |Success { recipe, params, proof }: &Success| {
            if let Some((_, parent)) = upstream.filter(|(at, _)| *at > proof.at) {
                return Some(format!("{} has run since", workflow.task(parent).name()));
            }
            if let Some(part) = recipe.difference(&own) {
                return Some(format!("its {part} changed"));
            }
            if let Some(name) =
                found.params.iter().find(|name| params.get(*name) != workflow.params.get(*name))
            {
                return Some(format!("its param {name} changed"));
            }
            changed_file(task, &found.files, proof).or_else(|| changed_mention(&found.mentions, proof))
        };
        let never = why_never_reused(task);
        // Without outputs, no file shows that an older success still holds. So only the task's last run counts.
        let reusable_successes = match (task.outputs().is_empty(), earlier.setback) {
            _ if never.is_some() => 0,
            (true, Some(_)) => 0,
            (true, None) => 1,
            (false, _) => usize::MAX,
        };
        if let Some(success) =
            earlier.successes.iter().take(reusable_successes).find(|it| objection(it).is_none())
        {
            return Judgement::Reuse(success.proof.clone());
        }
        let because = match (earlier.setback, earlier.successes.first()) {
            (Some(TaskState::Failed), _) => "it failed last time".into(),
            (Some(_), _) => "it was cut short last time".into(),
            (None, None) => "it has not succeeded before".into(),
            (None, Some(last)) => objection(last).or(never).unwrap_or_default(),
        };
        Judgement::Run { because }
    }
}

fn why_never_reused(task: TaskView) -> Option<String> {
    match task.container().map(|container| &container.root) {
        _ if task.scratch().is_some() => Some("scratch is not kept between runs".into()),
        Some(root @ Root::Image(uri)) if root.path().is_none() && !uri.contains("@sha256:") => Some(format!(
            "its image {uri} may have been rebuilt. Name it by its digest, or pull it into a file"
        )),
        _ => None,
    }
}

fn change(role: &str, name: &str, now: Option<FileFacts>, then: Option<FileFacts>) -> Option<String> {
    match (now, then) {
        (None, None) => None,
        (Some(now), Some(then)) if now.is_unchanged_since(then) => None,
        (Some(_), _) => Some(format!("its {role} {name} changed")),
        (None, _) => Some(format!("its {role} {name} is missing")),
    }
}

fn changed_file(task: TaskView, files: &[Option<FileFacts>], proof: &Proof) -> Option<String> {
    let (inputs, outputs) = files.split_at_checked(task.inputs().len()).unwrap_or_default();
    let at = |facts: &[Option<FileFacts>], position: usize| facts.get(position).copied().flatten();
    let inputs = (task.inputs().iter().enumerate()).map(|(position, input)| {
        change("input", input.text(), at(inputs, position), at(&proof.inputs, position))
    });
    let outputs = task.outputs().iter().enumerate().map(|(position, output)| {
        let then = proof.outputs.get(position).copied().unwrap_or_default();
        change("output", output, at(outputs, position), Some(then))
    });
    inputs.chain(outputs).flatten().next()
}

fn changed_mention(now: &Mentions, proof: &Proof) -> Option<String> {
    let role = |file: &NamedFile| match file.role {
        FileRole::Script => "script",
        FileRole::Image => "image",
        FileRole::Data => "file",
    };
    let find =
        |among: &Mentions, path: &str| among.files.iter().find(|it| it.path == path).map(|it| it.facts);
    let then = &proof.mentions;
    let of_noted = (then.files.iter()).find_map(|file| match find(now, &file.path) {
        None => Some(format!("its {} {} is gone, or another is found in its place", role(file), file.path)),
        found => change(role(file), &file.path, found, Some(file.facts)),
    });
    // An attempt does not record a container's folder, which would take long, nor a script that was not there.
    // Such files count as changed if they are newer than the success.
    let ended_ns = (proof.at - Time::EPOCH).as_nanos().cast_signed();
    let is_newer = |file: &&NamedFile| {
        file.role != FileRole::Data
            && find(then, &file.path).is_none()
            && i128::from(file.facts.modified_ns) > ended_ns
    };
    let of_others =
        || now.files.iter().find(is_newer).map(|it| format!("its {} {} changed", role(it), it.path));
    let of_variables = || {
        (now.variables != then.variables).then(|| "a variable that it takes from its caller changed".into())
    };
    of_noted.or_else(of_others).or_else(of_variables)
}
