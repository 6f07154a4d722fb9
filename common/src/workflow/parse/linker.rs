//! Gives each task its parents, from `after` and from files, and refuses a graph that cannot run.

use std::collections::HashMap;

use super::document::Value;
use super::error::{Fault, Faults};
use super::settings::{DependencyKeys, Owner};
use crate::ids::TaskId;
use crate::text::nearest;
use crate::units::Bytes;
use crate::workflow::dependencies::{Output, Outputs, add_inferred_parents, find_cycle};
use crate::workflow::limits::{MAX_EDGES, MAX_EXPANSION_BYTES, MAX_ITEMS, MAX_TASKS};
use crate::workflow::model::{Input, When, Workflow};
use crate::workflow::paths::RunDirectory;
use crate::workflow::placeholders::has_placeholders;

/// The most tasks of a cycle that a message names.
const CYCLE_SHOWN: usize = 12;

/// Pairs of a group and a group that it follows.
type WholeWaits = Vec<(TaskId, TaskId)>;

/// The places in the file that messages about a task's dependencies point to.
pub(super) struct TaskSource<'a> {
    pub key: Value<'a>,
    pub dependency_keys: DependencyKeys<'a>,
}

pub(super) struct Linker<'a> {
    pub workflow: &'a Workflow,
    pub written: &'a [TaskSource<'a>],
    pub defaults: DependencyKeys<'a>,
    pub directory: RunDirectory,
}

impl<'a> Linker<'a> {
    /// Returns the parents of each task, and each task that waits for the whole of a group that it follows, with
    /// that group.
    pub fn link(&self, faults: &mut Faults) -> Result<(Vec<Vec<TaskId>>, WholeWaits), Fault> {
        self.check_path_bytes()?;
        let mut edges = 0;
        let mut parents = self.named_parents(&mut edges, faults)?;
        let (outputs, mut wait_for_all) = (self.outputs(faults), Vec::new());
        for (id, parents) in self.workflow.task_ids().zip(&mut parents) {
            let inputs = if outputs.is_empty() { &[] } else { self.workflow.task(id).inputs() };
            for input in inputs.iter().filter(|input| matches!(input, Input::Path(_))) {
                let known = parents.len();
                parents.extend(outputs.writers(self.key(id, input.text())).filter(|writer| *writer != id));
                self.count_edges(id, parents.len() - known, &mut edges)?;
            }
            let whole = self.workflow.task(id).origins().filter(|(_, origin)| !origin.is_by_item);
            parents.extend(whole.map(|(writer, _)| writer.id()));
            for leader in self.workflow.task(id).leaders() {
                if parents.contains(&leader) {
                    wait_for_all.push((id, leader));
                }
                parents.push(leader);
            }
            parents.sort_unstable();
            parents.dedup();
            parents.shrink_to_fit();
        }
        // After another fault, edges may be missing or wrong.
        if faults.count() == 0 {
            if let Some(cycle) = find_cycle(&parents) {
                return Err(self.cycle_fault(&cycle, &outputs));
            }
            let inferred = add_inferred_parents(self.workflow, &self.directory, &mut parents);
            wait_for_all.extend(inferred.map_err(|id| {
                self.written[id.index()].key.fault(
                    "too many paths with wildcards or items could match. Start them with their folders",
                )
            })?);
            self.check_handlers(&parents, faults);
            self.check_member_count()?;
        }
        Ok((parents, wait_for_all))
    }

    fn name(&self, id: TaskId) -> &'a str {
        self.workflow.task(id).name()
    }

    pub(super) fn key(&self, id: TaskId, path: &str) -> String {
        self.directory.key(self.workflow.task(id).workdir(), path)
    }

    /// Returns the items under one of a task's keys, or under that key of `defaults` if the task lacks it.
    fn items_of(
        &self,
        id: TaskId,
        key: fn(DependencyKeys<'a>) -> Option<Value<'a>>,
    ) -> impl Iterator<Item = Value<'a>> {
        key(self.written[id.index()].dependency_keys)
            .or(key(self.defaults))
            .into_iter()
            .flat_map(Value::given_items)
    }

    /// Limits the total size of the full paths, in which `workdir` and the paths of `defaults` are repeated many times.
    fn check_path_bytes(&self) -> Result<(), Fault> {
        let mut bytes = 0;
        for id in self.workflow.task_ids() {
            let task = self.workflow.task(id);
            let paths =
                task.inputs().iter().map(Input::text).chain(task.outputs().iter().map(String::as_str));
            bytes += paths.map(|path| size_of::<String>() + task.workdir().len() + path.len()).sum::<usize>();
            if bytes > MAX_EXPANSION_BYTES {
                let limit = Bytes(MAX_EXPANSION_BYTES as u64);
                return Err(self.written[id.index()].key.fault(format!(
                    "the paths of the tasks up to here take more than {limit}. Name folders, not each file"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a workflow whose lists and ranges alone make too many tasks, before any of those tasks is made.
    fn check_member_count(&self) -> Result<(), Fault> {
        let mut total = self.workflow.tasks.len();
        for id in self.workflow.task_ids().filter(|id| self.workflow.task(*id).when() != When::Failure) {
            // A group that is too large by itself gets a more precise error when it is expanded.
            total +=
                self.workflow.task(id).known_item_count().filter(|count| *count <= MAX_ITEMS).unwrap_or(0);
            if total > MAX_TASKS {
                return Err(self.written[id.index()].key.fault(format!(
                    "the items of `{}` take the run past {MAX_TASKS} tasks. Give each task more to do",
                    self.name(id)
                )));
            }
        }
        Ok(())
    }

    fn count_edges(&self, id: TaskId, more: usize, edges: &mut usize) -> Result<(), Fault> {
        *edges += more;
        if *edges <= MAX_EDGES {
            return Ok(());
        }
        Err(self.written[id.index()].key.fault(format!(
            "the workflow has more than {MAX_EDGES} dependencies. \
             Where many tasks wait for many, put one task between them"
        )))
    }

    fn named_parents(&self, edges: &mut usize, faults: &mut Faults) -> Result<Vec<Vec<TaskId>>, Fault> {
        let mut ids = HashMap::new();
        if self.defaults.after.is_some()
            || self.written.iter().any(|task| task.dependency_keys.after.is_some())
        {
            ids.extend(self.workflow.task_ids().map(|id| (self.name(id), id)));
        }
        let mut inherited = self.after(None, self.defaults.after, &ids, faults);
        inherited.sort_unstable();
        inherited.dedup();
        let mut parents = Vec::with_capacity(self.written.len());
        for (id, task) in self.workflow.task_ids().zip(self.written) {
            // The tasks named in `defaults.after` do not take that default, or they would wait for each other.
            let named = match task.dependency_keys.after {
                None if inherited.binary_search(&id).is_err() => inherited.clone(),
                own => self.after(Some(id), own, &ids, faults),
            };
            self.count_edges(id, named.len(), edges)?;
            parents.push(named);
        }
        Ok(parents)
    }

    /// Looks up the tasks named in an `after`. `id` is the task that has the key, or `None` for `defaults`.
    fn after(
        &self,
        id: Option<TaskId>,
        after: Option<Value<'_>>,
        ids: &HashMap<&str, TaskId>,
        faults: &mut Faults,
    ) -> Vec<TaskId> {
        let mut parents = Vec::new();
        for item in after.into_iter().flat_map(Value::items) {
            if faults.is_full() {
                break;
            }
            let parent = item.text("a task's name").and_then(|name| match ids.get(name).copied() {
                Some(parent) if Some(parent) == id => {
                    Err(item.fault("a task cannot run after itself. Remove its name"))
                }
                None if item.is_given() => Err(item.fault(self.unknown_task(name, id))),
                parent => Ok(parent),
            });
            let owner = || id.map_or(Owner::Defaults, |id| Owner::Task(self.name(id)));
            let parent = parent.map_err(|fault| fault.within(format_args!("`after` of {}", owner())));
            parents.extend(faults.keep(parent).flatten());
        }
        parents
    }

    fn unknown_task(&self, name: &str, child: Option<TaskId>) -> String {
        let others = self.workflow.task_ids().filter(|id| Some(*id) != child).map(|id| self.name(id));
        let advice = match nearest(name, others) {
            Some(known) => format!("Did you mean `{known}`?"),
            None if name.contains([',', ' ']) => "Write several tasks as a list: [a, b]".into(),
            None => "Add it under `tasks`, or remove it here".into(),
        };
        format!("there is no task `{name}`. {advice}")
    }

    fn outputs(&self, faults: &mut Faults) -> Outputs {
        let declared = self.workflow.task_ids().flat_map(|task| {
            let paths = self.workflow.task(task).outputs().iter().enumerate();
            paths.map(move |(position, path)| Output { key: self.key(task, path), task, position })
        });
        let is_exact = |output: &Output| {
            let task = self.workflow.task(output.task);
            !has_placeholders(task.workdir()) && !has_placeholders(&task.outputs()[output.position])
        };
        Outputs::new(declared.filter(is_exact).collect(), |outer, inner| {
            if !faults.is_full() {
                faults.push(self.clash_fault(outer, inner));
            }
        })
    }

    /// An output inside another task's output is refused too, because nothing would show which task made a file there.
    fn clash_fault(&self, outer: &Output, inner: &Output) -> Fault {
        let describe = |output: &Output| {
            let item =
                self.items_of(output.task, |dependency_keys| dependency_keys.outputs).nth(output.position);
            let path = &self.workflow.task(output.task).outputs()[output.position];
            (self.name(output.task), path, item.unwrap_or(self.written[output.task.index()].key))
        };
        let ((first, folder, first_item), (second, path, item)) = (describe(outer), describe(inner));
        let lines = item.lines_with(first_item);
        item.fault(if outer.key == inner.key {
            format!(
                "tasks `{first}` and `{second}` both have the output `{path}`, {lines}. Give each its own"
            )
        } else {
            format!(
                "the output `{path}` of task `{second}` is inside the output `{folder}` of task `{first}`, \
                 {lines}, so both would claim it. Move it, or list the files of `{first}`"
            )
        })
    }

    fn check_handlers(&self, parents: &[Vec<TaskId>], faults: &mut Faults) {
        for id in self.workflow.task_ids() {
            if self.workflow.task(id).when() == When::Failure && parents[id.index()].is_empty() {
                faults.push(self.written[id.index()].key.fault(format!(
                    "task `{}` has `when: failure` but no parents, so it would never run. \
                     Name the tasks that it watches in `after`",
                    self.name(id)
                )));
            }
        }
    }

    fn cycle_fault(&self, cycle: &[TaskId], outputs: &Outputs) -> Fault {
        let mut path = format!("`{}`", self.name(cycle[0]));
        let mut first_item = None;
        for (&id, &parent) in cycle.iter().zip(cycle.iter().cycle().skip(1)).take(CYCLE_SHOWN) {
            path += &format!(" -> `{}`", self.name(parent));
            let named = self
                .items_of(id, |dependency_keys| dependency_keys.after)
                .find(|item| item.scalar() == Some(self.name(parent)));
            let mut inputs = self
                .workflow
                .task(id)
                .inputs()
                .iter()
                .map(Input::text)
                .zip(self.items_of(id, |dependency_keys| dependency_keys.inputs));
            let read =
                inputs.find(|(input, _)| outputs.writers(self.key(id, input)).any(|task| task == parent));
            if let Some((input, _)) = read {
                path += &format!(" (for `{input}`)");
            }
            let is_origin = self.workflow.task(id).origins().any(|(writer, _)| writer.id() == parent);
            let from = self.written[id.index()].dependency_keys.inputs.filter(|_| is_origin);
            if from.is_some() {
                path += " (by `from`)";
            }
            first_item = first_item.or(named).or(read.map(|(_, item)| item)).or(from);
        }
        if cycle.len() > CYCLE_SHOWN {
            path += &format!(" -> … -> `{}` ({} tasks)", self.name(cycle[0]), cycle.len());
        }
        first_item.unwrap_or(self.written[cycle[0].index()].key).fault(format!(
            "tasks form a cycle, each waiting for the next: {path}. Remove one of these dependencies"
        ))
    }
}
