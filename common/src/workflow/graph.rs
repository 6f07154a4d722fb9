//! Giving each task its parents, from `after` and from files, and refusing a graph that cannot run.

use std::collections::HashMap;

use super::document::Value;
use super::error::{Fault, Faults, nearest};
use super::files::{Output, Outputs, RunDirectory};
use super::holes::has_holes;
use super::likely;
use super::limits::{MAX_EDGES, MAX_EXPANSION_BYTES};
use super::model::{Input, When, Workflow};
use super::settings::{Owner, Ties};
use crate::ids::TaskId;
use crate::units::Bytes;

/// The tasks of a cycle that a message names.
const CYCLE_SHOWN: usize = 12;

/// Where a task stands in the file.
pub(super) struct Written<'a> {
    pub key: Value<'a>,
    pub ties: Ties<'a>,
}

pub(super) struct Linker<'a> {
    pub workflow: &'a Workflow,
    pub written: &'a [Written<'a>],
    pub defaults: Ties<'a>,
    pub directory: RunDirectory,
}

impl<'a> Linker<'a> {
    /// The parents of each task, and the tasks that wait for all of the group that they follow.
    pub fn link(&self, faults: &mut Faults) -> Result<(Vec<Vec<TaskId>>, Vec<TaskId>), Fault> {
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
            let leader = self.workflow.task(id).leader();
            wait_for_all.extend(leader.filter(|leader| parents.contains(leader)).map(|_| id));
            parents.extend(leader);
            parents.sort_unstable();
            parents.dedup();
            parents.shrink_to_fit();
        }
        // After another fault, edges may be missing or wrong.
        if faults.count() == 0 {
            if let Some(cycle) = find_cycle(&parents) {
                return Err(self.cycle_fault(&cycle, &outputs));
            }
            let likely = likely::link(self.workflow, &self.directory, &mut parents);
            wait_for_all.extend(likely.map_err(|id| {
                self.written[id.index()].key.fault(
                    "too many paths with wildcards or items could match. Start them with their folders",
                )
            })?);
            self.check_handlers(&parents, faults);
        }
        Ok((parents, wait_for_all))
    }

    fn name(&self, id: TaskId) -> &'a str {
        self.workflow.task(id).name()
    }

    fn key(&self, id: TaskId, path: &str) -> String {
        self.directory.key(self.workflow.task(id).workdir(), path)
    }

    /// The task's own value of a key, or that of `defaults`.
    fn tie(&self, id: TaskId, key: fn(Ties<'a>) -> Option<Value<'a>>) -> impl Iterator<Item = Value<'a>> {
        key(self.written[id.index()].ties).or(key(self.defaults)).into_iter().flat_map(Value::given_items)
    }

    /// A `workdir` is repeated for each path, and the paths of `defaults` for each task.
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
        if self.defaults.after.is_some() || self.written.iter().any(|task| task.ties.after.is_some()) {
            ids.extend(self.workflow.task_ids().map(|id| (self.name(id), id)));
        }
        let mut inherited = self.after(None, self.defaults.after, &ids, faults);
        inherited.sort_unstable();
        inherited.dedup();
        let mut parents = Vec::with_capacity(self.written.len());
        for (id, task) in self.workflow.task_ids().zip(self.written) {
            // Were the tasks that `defaults` names to wait for it, they would wait for each other.
            let named = match task.ties.after {
                None if inherited.binary_search(&id).is_err() => inherited.clone(),
                own => self.after(Some(id), own, &ids, faults),
            };
            self.count_edges(id, named.len(), edges)?;
            parents.push(named);
        }
        Ok(parents)
    }

    /// The tasks that the `after` of a task, or else of `defaults`, names.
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
        let way_out = match nearest(name, others) {
            Some(known) => format!("Did you mean `{known}`?"),
            None if name.contains([',', ' ']) => "Write several tasks as a list: [a, b]".into(),
            None => "Add it under `tasks`, or remove it here".into(),
        };
        format!("there is no task `{name}`. {way_out}")
    }

    fn outputs(&self, faults: &mut Faults) -> Outputs {
        let declared = self.workflow.task_ids().flat_map(|task| {
            let paths = self.workflow.task(task).outputs().iter().enumerate();
            paths.map(move |(position, path)| Output { key: self.key(task, path), task, position })
        });
        let is_exact = |output: &Output| {
            let task = self.workflow.task(output.task);
            !has_holes(task.workdir()) && !has_holes(&task.outputs()[output.position])
        };
        Outputs::new(declared.filter(is_exact).collect(), |outer, inner| {
            if !faults.is_full() {
                faults.push(self.clash_fault(outer, inner));
            }
        })
    }

    /// An output inside another task's is refused too, as nothing would show which task made a file there.
    fn clash_fault(&self, outer: &Output, inner: &Output) -> Fault {
        let describe = |output: &Output| {
            let item = self.tie(output.task, |ties| ties.outputs).nth(output.position);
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
            let named = self.tie(id, |ties| ties.after).find(|item| item.scalar() == Some(self.name(parent)));
            let mut inputs =
                self.workflow.task(id).inputs().iter().map(Input::text).zip(self.tie(id, |ties| ties.inputs));
            let read =
                inputs.find(|(input, _)| outputs.writers(self.key(id, input)).any(|task| task == parent));
            if let Some((input, _)) = read {
                path += &format!(" (for `{input}`)");
            }
            first_item = first_item.or(named).or(read.map(|(_, item)| item));
        }
        if cycle.len() > CYCLE_SHOWN {
            path += &format!(" -> … -> `{}` ({} tasks)", self.name(cycle[0]), cycle.len());
        }
        first_item.unwrap_or(self.written[cycle[0].index()].key).fault(format!(
            "tasks form a cycle, each waiting for the next: {path}. Remove one of these dependencies"
        ))
    }
}

/// Tasks of which each has the next as a parent, and the last the first.
fn find_cycle(parents: &[Vec<TaskId>]) -> Option<Vec<TaskId>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Due,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::Due; parents.len()];
    let mut path = Vec::new();
    for root in (0..parents.len()).map(TaskId::from_index) {
        if visits[root.index()] == Visit::Due {
            path.push((root, parents[root.index()].iter()));
        }
        while let Some((task, unseen)) = path.last_mut() {
            visits[task.index()] = Visit::OnPath;
            let Some(&parent) = unseen.next() else {
                visits[task.index()] = Visit::Done;
                path.pop();
                continue;
            };
            match visits[parent.index()] {
                Visit::Due => path.push((parent, parents[parent.index()].iter())),
                Visit::OnPath => {
                    return Some(
                        path.iter().map(|(task, _)| *task).skip_while(|task| *task != parent).collect(),
                    );
                }
                Visit::Done => {}
            }
        }
    }
    None
}
