//! Describes a task to a node, which is to record its success or to compare it with an earlier one.

use std::path::Path;

use highwater_common::link::{Examinee, Feed, ObjectAccess, Provenance, ResultId, Shape};
use highwater_common::text::shell_word;
use highwater_common::workflow::{Command, Pattern, Role, TaskView, Workflow};

use super::recipe::recipe;

/// The members of a `foreach` or a `use` have files of their own, and are reused one by one. Any other task is made
/// and reused as a whole, even if it is a `split` or a `tune`.
pub fn is_made_in_one_piece(task: TaskView) -> bool {
    !matches!(task.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)))
}

/// Returns the command as its user would type it.
pub fn command_line(task: TaskView) -> String {
    let quoted = |words: Vec<String>| words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
    match task.command() {
        Some(Command::Shell(text)) => text.clone(),
        Some(command @ Command::Argv(_)) => quoted(task.texts_of(command)),
        Some(Command::Pipe(_)) => step_lines(task).join(" | "),
        Some(Command::Spark(_)) => format!("spark-submit {}", quoted(task.command_texts())),
        None => String::new(),
    }
}

fn step_lines(task: TaskView) -> Vec<String> {
    task.steps().map(command_line).collect()
}

fn variables(task: TaskView) -> Vec<(String, String)> {
    let mut variables = task.variables();
    variables.extend(task.env());
    variables
}

/// The join of a `split` removes the parts' outputs.
fn temporary_outputs(task: TaskView) -> Vec<usize> {
    if let Some(Role::Part(_)) = task.role() { vec![0] } else { task.temporary_outputs() }
}

/// For a member of a `split` or a `tune`, returns how its group was expanded.
fn shape_of(workflow: &Workflow, member: TaskView) -> Option<Shape> {
    match member.role()? {
        Role::Part(Feed::Segment { size, parts, .. }) => Some(Shape::Parts { size: *size, parts: *parts }),
        Role::Join(_) => shape_of(workflow, workflow.task(member.group()?.members()?.next()?)),
        Role::Setting { .. } => {
            let values = &workflow.tasks[member.id().index()].member.as_ref()?.values;
            Some(Shape::Setting(values.iter().map(|(_, value)| value.clone()).collect()))
        }
        _ => None,
    }
}

pub fn examinee(workflow: &Workflow, task: TaskView) -> Examinee {
    let env = variables(task);
    Examinee {
        name: task.name().into(),
        recipe: recipe(workflow, task, &env),
        workdir: task.workdir().into(),
        inputs: task.inputs().to_vec(),
        outputs: task.outputs().to_vec(),
        temporary: temporary_outputs(task),
        takes_leftovers: task.takes_leftovers(),
        command_texts: task.command_texts(),
        env,
        access: ObjectAccess::of(task),
        container: task.container().cloned(),
        environment_files: task.environment().map(|environment| environment.files()).unwrap_or_default(),
    }
}

/// `project` is the run directory.
pub fn provenance(
    workflow: &Workflow,
    task: TaskView,
    project: &Path,
    result: ResultId,
    upstream: ResultId,
) -> Provenance {
    let group = task.group().zip(shape_of(workflow, task));
    Provenance {
        project: project.into(),
        workflow: workflow.name.clone(),
        command: command_line(task),
        recipe: recipe(workflow, task, &variables(task)),
        result,
        upstream,
        temporary: temporary_outputs(task),
        group: group.map(|(group, shape)| (group.name().into(), shape)),
    }
}
