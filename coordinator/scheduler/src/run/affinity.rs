//! Finds the affinity groups of a run without a `workdir`: the sets of tasks that share files, and so must run on one
//! node. They follow from the workflow alone, so they come out the same after a restart.
//!
//! A task is joined to a parent if the parent declares an output, or the task declares an input, in the run's own
//! folder. An absolute path is taken to be the same file on every node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Axis, Input, Memory, Pattern, Source, Task, TaskView, When, Workflow};

use super::least::LeastMemory;
use crate::constraint::Constraint;

pub type AffinityId = usize;

#[derive(Debug, Default)]
pub struct AffinityGroup {
    pub tasks: Vec<TaskId>,
    /// What their node must offer. For each constraint among the tasks, this has the most memory that any task with
    /// that constraint needs, and one such task to name in messages.
    pub needs: BTreeMap<Constraint, (LeastMemory, TaskId)>,
}

impl AffinityGroup {
    pub fn add_need(&mut self, task: TaskId, constraint: Constraint, memory: LeastMemory) {
        let (most, named) = self.needs.entry(constraint).or_insert((memory, task));
        if memory.fixed > most.fixed || memory.outgrown > most.outgrown {
            *named = task;
        }
        *most =
            LeastMemory { fixed: most.fixed.max(memory.fixed), outgrown: most.outgrown.max(memory.outgrown) };
    }
}

/// How the items of a `foreach` get their affinity groups, if the `foreach` as a whole is in none.
#[derive(Clone, Copy, Debug)]
enum Items {
    EachStartsItsOwn,
    JoinThoseTheyFollow,
}

#[derive(Debug, Default)]
pub struct AffinityGroups {
    pub all: Vec<AffinityGroup>,
    by_task: Vec<Option<AffinityId>>,
    by_item: HashMap<TaskId, Items>,
}

impl AffinityGroups {
    pub fn of(&self, task: TaskId) -> Option<AffinityId> {
        *self.by_task.get(task.index())?
    }

    /// Takes in the tasks that the workflow has gained, and returns their positions.
    pub fn catch_up(&mut self, workflow: &Workflow) -> Range<usize> {
        let added = self.by_task.len()..workflow.tasks.len();
        while self.by_task.len() < workflow.tasks.len() {
            let first = self.by_task.len();
            let group_of = |position: usize| workflow.task(TaskId::from_index(position)).group();
            let group = group_of(first);
            let is_sibling =
                |position: &usize| group_of(*position).map(TaskView::id) == group.map(TaskView::id);
            let siblings = first..first + (first..workflow.tasks.len()).take_while(is_sibling).count();
            self.by_task.resize(siblings.end, None);
            match group.map(|group| (group, self.of(group.id()), group.pattern())) {
                None | Some((_, None, Some(Pattern::Use(_)))) => self.join_written(workflow, siblings),
                Some((group, whole, _)) => {
                    for member in siblings.map(|position| workflow.task(TaskId::from_index(position))) {
                        let affinity = whole.or_else(|| self.affinity_of_member(group, member));
                        self.enter(workflow, member.id(), affinity);
                    }
                }
            }
        }
        added
    }

    fn affinity_of_member(&mut self, group: TaskView, member: TaskView) -> Option<AffinityId> {
        match self.by_item.get(&group.id()) {
            Some(Items::JoinThoseTheyFollow) => self.of(member.follows()?),
            Some(Items::EachStartsItsOwn) => Some(self.new_group()),
            None => keeps_own_files(member).then(|| self.new_group()),
        }
    }

    /// Takes in the tasks of one workflow file, which are at these positions.
    fn join_written(&mut self, workflow: &Workflow, positions: Range<usize>) {
        let joins = Joins::of(workflow, positions.clone());
        let mut ids = HashMap::new();
        for task in positions.map(|position| workflow.task(TaskId::from_index(position))) {
            let set = joins.sets.root(task.id());
            let affinity = if joins.sets.is_whole(set) {
                Some(*ids.entry(set).or_insert_with(|| self.new_group()))
            } else {
                if joins.followers.contains(&task.id()) {
                    self.by_item.insert(task.id(), Items::JoinThoseTheyFollow);
                } else if joins.sets.size(set) > 1 {
                    self.by_item.insert(task.id(), Items::EachStartsItsOwn);
                }
                keeps_own_files(task).then(|| self.new_group())
            };
            self.enter(workflow, task.id(), affinity);
        }
    }

    fn new_group(&mut self) -> AffinityId {
        self.all.push(AffinityGroup::default());
        self.all.len() - 1
    }

    fn enter(&mut self, workflow: &Workflow, id: TaskId, affinity: Option<AffinityId>) {
        self.by_task[id.index()] = affinity;
        if let Some(affinity) = affinity.map(|affinity| &mut self.all[affinity]) {
            affinity.tasks.push(id);
            for (constraint, memory) in needs_of(workflow, id) {
                affinity.add_need(id, constraint, memory);
            }
        }
    }
}

/// Whether the task needs one node even if nothing is joined to it: for the parts of a `split`, or for checkpoints.
fn keeps_own_files(task: TaskView) -> bool {
    let in_own_folder = is_relative(task.workdir());
    match task.pattern() {
        Some(Pattern::Split(_)) => in_own_folder && task.outputs().iter().any(|path| is_relative(path)),
        Some(_) => false,
        None => in_own_folder && task.checkpoint().is_some(),
    }
}

/// Lists what the task asks of a node, and what the tasks of a file that it uses will ask.
fn needs_of(workflow: &Workflow, id: TaskId) -> Vec<(Constraint, LeastMemory)> {
    let task = workflow.task(id);
    let own = (Constraint::of(task), LeastMemory::written(task));
    let inner = used_by(&workflow.tasks[id.index()]).iter().flat_map(Task::all_settings).map(|settings| {
        let resources = settings.resources.iter().filter(|(_, count)| **count > 0);
        let constraint = Constraint {
            nodes: settings.nodes.as_deref().unwrap_or_default().into(),
            resources: resources.map(|(name, count)| (name.clone(), *count)).collect(),
            ..Constraint::default()
        };
        let fixed = match settings.memory {
            Some(Memory::Fixed(size)) => size,
            _ => settings.extras.as_ref().and_then(|extras| extras.least_memory).unwrap_or(Bytes::ZERO),
        };
        (constraint, LeastMemory { fixed, outgrown: None })
    });
    inner.chain([own]).collect()
}

fn used_by(task: &Task) -> &[Task] {
    task.patterns.as_ref().and_then(|patterns| patterns.used.as_deref()).unwrap_or_default()
}

fn is_relative(path: &str) -> bool {
    !path.starts_with('/')
}

/// Whether a task, or a file that it uses, declares files in the run's own folder.
#[derive(Clone, Copy, Default)]
struct Declares {
    inputs: bool,
    outputs: bool,
}

impl Declares {
    fn of(task: &Task, workdir: &str, inputs: &[Input], outputs: &[String]) -> Self {
        if !is_relative(workdir) {
            return Self::default();
        }
        let axes =
            task.patterns.iter().flat_map(|patterns| &patterns.foreach).flat_map(|foreach| &foreach.axes);
        let sources = axes.filter_map(|(_, axis)| match axis {
            Axis::Read(Source::Glob(path) | Source::Lines(path) | Source::Sheet { path, .. }) => {
                Some(&path[..])
            }
            _ => None,
        });
        let mut all = Self {
            inputs: inputs.iter().map(Input::text).chain(sources).any(is_relative),
            outputs: outputs.iter().any(|path| is_relative(path)),
        };
        for used in used_by(task) {
            let inner = Self::of(
                used,
                used.settings.workdir.as_deref().unwrap_or_default(),
                used.settings.inputs.as_deref().unwrap_or_default(),
                used.settings.outputs.as_deref().unwrap_or_default(),
            );
            all = Self { inputs: all.inputs || inner.inputs, outputs: all.outputs || inner.outputs };
        }
        all
    }
}

/// How the tasks of one file are joined.
struct Joins {
    sets: Sets,
    /// The groups that are joined item by item to the group that they follow.
    followers: BTreeSet<TaskId>,
}

impl Joins {
    fn of(workflow: &Workflow, positions: Range<usize>) -> Self {
        let tasks = || positions.clone().map(|position| workflow.task(TaskId::from_index(position)));
        let mut declared: Vec<Declares> = (tasks())
            .map(|it| Declares::of(&workflow.tasks[it.id().index()], it.workdir(), it.inputs(), it.outputs()))
            .collect();
        for task in tasks() {
            let has_own_files = |writer: TaskView| declared[writer.id().index() - positions.start].outputs;
            let gathers_own_files = task.origins().any(|(writer, _)| has_own_files(writer));
            declared[task.id().index() - positions.start].inputs |= gathers_own_files;
        }
        let declares = |task: TaskId| declared[task.index() - positions.start];
        let mut joins = Self { sets: Sets::default(), followers: BTreeSet::new() };
        let mut likely = Vec::new();
        for task in tasks() {
            let parents = workflow.former_parents.get(&task.id()).map_or(task.parents(), Vec::as_slice);
            let parents = parents.iter().copied().filter(|parent| positions.contains(&parent.index()));
            let reads = declares(task.id()).inputs;
            let has_writer = parents.clone().any(|parent| declares(parent).outputs);
            for parent in parents {
                let writes = declares(parent).outputs;
                if reads && (writes || !has_writer) {
                    joins.join(workflow, parent, task);
                } else if (reads || writes) && task.when() != When::Failure {
                    likely.push((parent, task));
                }
            }
        }
        // Only one of the two declares a file, so they are left apart if their `nodes` or `resources` might clash.
        for (parent, task) in likely {
            if joins.sets.could_share_a_node(workflow, parent, task.id()) {
                joins.join(workflow, parent, task);
            }
        }
        // The users of the run's scratch share a node already, so the tasks that share files with them must too.
        let users: Vec<TaskId> = tasks().filter(|task| task.may_use_scratch()).map(TaskView::id).collect();
        let has_files =
            |user: &TaskId| declares(*user).outputs || joins.sets.size(joins.sets.root(*user)) > 1;
        if users.iter().any(has_files) {
            for user in &users {
                joins.sets.merge(workflow, users[0], *user, true);
            }
        }
        joins
    }

    fn join(&mut self, workflow: &Workflow, parent: TaskId, task: TaskView) {
        // An item with a `from` may read from several members, which start before it is known that they belong together.
        let is_by_item = task.only_follows(parent) && task.leader() == Some(parent);
        if is_by_item {
            self.followers.insert(task.id());
        }
        self.sets.merge(workflow, parent, task.id(), !is_by_item);
    }
}

/// A union-find structure over tasks. A task that has no entry is a set by itself.
#[derive(Default)]
struct Sets {
    /// For each task that is not the root of its set: a task that is nearer to the root.
    above: HashMap<TaskId, TaskId>,
    by_root: HashMap<TaskId, Set>,
}

struct Set {
    size: usize,
    /// Whether the set's `foreach` groups are joined with all their members, and not only item by item.
    is_whole: bool,
    /// The different `nodes` and `resources` that its tasks name.
    constraints: BTreeSet<Constraint>,
}

impl Sets {
    /// The smaller set always goes under the larger, so the way up is short.
    fn root(&self, mut task: TaskId) -> TaskId {
        while let Some(above) = self.above.get(&task) {
            task = *above;
        }
        task
    }

    fn size(&self, root: TaskId) -> usize {
        self.by_root.get(&root).map_or(1, |set| set.size)
    }

    fn is_whole(&self, root: TaskId) -> bool {
        self.by_root.get(&root).is_some_and(|set| set.is_whole)
    }

    /// Returns the root of the task's set, and makes sure that `by_root` has an entry for it.
    fn open(&mut self, workflow: &Workflow, task: TaskId) -> TaskId {
        let root = self.root(task);
        self.by_root.entry(root).or_insert_with(|| {
            let all =
                needs_of(workflow, root).into_iter().map(|(it, _)| Constraint { uses_scratch: false, ..it });
            Set {
                size: 1,
                is_whole: false,
                constraints: all.filter(|it| *it != Constraint::default()).collect(),
            }
        });
        root
    }

    /// Whether a node that suits one of the two tasks' sets is sure to suit both.
    fn could_share_a_node(&mut self, workflow: &Workflow, one: TaskId, other: TaskId) -> bool {
        let roots = [one, other].map(|task| self.open(workflow, task));
        let [one, other] = roots.map(|root| &self.by_root[&root].constraints);
        one.is_subset(other) || other.is_subset(one)
    }

    fn merge(&mut self, workflow: &Workflow, one: TaskId, other: TaskId, is_whole: bool) {
        let mut roots = [one, other].map(|task| self.open(workflow, task));
        roots.sort_by_key(|root| self.size(*root));
        let [smaller, larger] = roots;
        let taken = if smaller == larger { None } else { self.by_root.remove(&smaller) };
        let Some(set) = self.by_root.get_mut(&larger) else { return };
        set.is_whole |= is_whole;
        if let Some(taken) = taken {
            set.size += taken.size;
            set.is_whole |= taken.is_whole;
            set.constraints.extend(taken.constraints);
            self.above.insert(smaller, larger);
        }
    }
}
