//! Finds the affinity groups of a run without a `workdir`: the sets of tasks that share files which cannot travel, and
//! so must run on one node. They follow from the workflow and its uploads alone, so they come out the same after a
//! restart.
//!
//! A task is joined to its ancestors if it declares an input in the run's own folder that is no upload, and that no task
//! declares as an output. In a run whose outputs have no hashes, no file can travel, so every declared file joins tasks.

use std::cell::{LazyCell, OnceCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use highwater_common::content::Upload;
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Coverage, Memory, PathPattern, Pattern, Task, TaskView, When, Workflow};

use super::least::LeastMemory;
use crate::constraint::Constraint;
use crate::records::RunRecord;

pub type AffinityId = usize;

#[derive(Debug, Default)]
pub struct AffinityGroup {
    pub tasks: Vec<TaskId>,
    /// Whether it is only one task, which goes on where it was if its node could not hash its checkpoint.
    is_for_checkpoint: bool,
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

#[derive(Debug)]
pub struct AffinityGroups {
    pub all: Vec<AffinityGroup>,
    by_task: Vec<Option<AffinityId>>,
    by_item: HashMap<TaskId, Items>,
    moves_files: bool,
    uploads: Vec<Upload>,
    /// What the uploads and the tasks of the workflow's own file provide. Few workflows need it.
    coverage: OnceCell<Coverage>,
}

impl AffinityGroups {
    pub fn new(record: &RunRecord, uploads: &[Upload]) -> Self {
        let (all, by_task, by_item, coverage) = Default::default();
        Self { all, by_task, by_item, moves_files: record.moves_files(), uploads: uploads.to_vec(), coverage }
    }

    /// Whether the task may read or write files that have to stay on its node. A task that is in an affinity group by
    /// itself is there only for its checkpoint.
    pub fn shares_undeclared_files(&self, task: TaskId) -> bool {
        self.of(task).is_some_and(|group| !self.moves_files || !self.all[group].is_for_checkpoint)
    }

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
            None => self.group_of_its_own(member),
        }
    }

    /// Takes in the tasks of one workflow file, which are at these positions.
    fn join_written(&mut self, workflow: &Workflow, positions: Range<usize>) {
        let joins = Joins::of(
            workflow,
            positions.clone(),
            &self.find_sharers(workflow, positions.clone()),
            self.moves_files,
        );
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
                self.group_of_its_own(task)
            };
            self.enter(workflow, task.id(), affinity);
        }
    }

    /// Says for each task of one workflow file which of its files cannot travel.
    fn find_sharers(&self, workflow: &Workflow, positions: Range<usize>) -> Vec<Declares> {
        let of_own_file = LazyCell::new(|| Coverage::new(workflow, positions.clone(), &[]));
        let of_workflow = || {
            let written = || workflow.tasks.iter().take_while(|task| task.member.is_none()).count();
            self.coverage.get_or_init(|| Coverage::new(workflow, 0..written(), &self.uploads))
        };
        let outputs_of = |task: TaskView| {
            has_own_outputs(&workflow.tasks[task.id().index()], task.workdir(), task.outputs())
        };
        let declares = |task: TaskView| {
            let is_covered = |input: &Option<PathPattern>| match input {
                _ if !self.moves_files => false,
                Some(input) if of_workflow().covers(input, task.id()) => true,
                Some(input) => task.group().is_some() && of_own_file.covers(input, task.id()),
                None => !of_workflow().is_empty(),
            };
            // Only a parent could have left a file, and looking for the inputs of other tasks would cost time.
            let has_parents = !task.written_parents().is_empty();
            let inputs = has_parents && !task.inputs_in_run_folder().iter().all(is_covered);
            let gathers = !self.moves_files && task.origins().any(|(writer, _)| outputs_of(writer));
            Declares { inputs: inputs || gathers, outputs: outputs_of(task) }
        };
        positions.clone().map(|position| declares(workflow.task(TaskId::from_index(position)))).collect()
    }

    /// Returns a new group if the task needs one node even though nothing is joined to it.
    fn group_of_its_own(&mut self, task: TaskView) -> Option<AffinityId> {
        let needs_one = match task.pattern() {
            Some(Pattern::Split(_)) => {
                !self.moves_files && task.outputs().iter().any(|path| is_relative(path))
            }
            Some(_) => false,
            None => task.checkpoint().is_some(),
        };
        let group = (needs_one && is_relative(task.workdir())).then(|| self.new_group())?;
        self.all[group].is_for_checkpoint = task.pattern().is_none();
        Some(group)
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

/// Whether a task, or a file that it uses, declares outputs in the run's own folder.
fn has_own_outputs(task: &Task, workdir: &str, outputs: &[String]) -> bool {
    let has_inner = |used: &Task| {
        let settings = &used.settings;
        has_own_outputs(
            used,
            settings.workdir.as_deref().unwrap_or_default(),
            settings.outputs.as_deref().unwrap_or_default(),
        )
    };
    is_relative(workdir)
        && (outputs.iter().any(|path| is_relative(path)) || used_by(task).iter().any(has_inner))
}

/// What a task, or a file that it uses, declares in the run's own folder.
#[derive(Clone, Copy)]
struct Declares {
    /// Whether it has an input that cannot be brought to it.
    inputs: bool,
    outputs: bool,
}

/// How the tasks of one file are joined.
struct Joins {
    sets: Sets,
    /// The groups that are joined item by item to the group that they follow.
    followers: BTreeSet<TaskId>,
}

impl Joins {
    /// `declared` has an entry for each of the positions.
    fn of(workflow: &Workflow, positions: Range<usize>, declared: &[Declares], moves_files: bool) -> Self {
        let tasks = || positions.clone().map(|position| workflow.task(TaskId::from_index(position)));
        let declares = |task: TaskId| declared[task.index() - positions.start];
        let parents_of = |task: TaskId| {
            let parents = workflow.task(task).written_parents().iter().copied();
            parents.filter(|parent| positions.contains(&parent.index()))
        };
        let has_fixed_outputs = |task: TaskId| !moves_files && declares(task).outputs;
        // Any ancestor of a task may have written its undeclared input.
        let mut before_readers = BTreeSet::new();
        let mut due: Vec<TaskId> =
            tasks().map(TaskView::id).filter(|task| moves_files && declares(*task).inputs).collect();
        while let Some(task) = due.pop() {
            due.extend(parents_of(task).filter(|parent| before_readers.insert(*parent)));
        }
        let mut joins = Self { sets: Sets::default(), followers: BTreeSet::new() };
        let mut likely = Vec::new();
        for task in tasks() {
            let reads = declares(task.id()).inputs;
            let may_read = reads || before_readers.contains(&task.id());
            let has_writer = parents_of(task.id()).any(|parent| declares(parent).outputs);
            for parent in parents_of(task.id()) {
                if reads && (declares(parent).outputs || !has_writer) {
                    joins.join(workflow, parent, task);
                } else if (may_read || has_fixed_outputs(parent)) && task.when() != When::Failure {
                    likely.push((parent, task));
                }
            }
        }
        // These may share no file at all, so they are left apart if their `nodes` or `resources` might clash.
        for (parent, task) in likely {
            if joins.sets.could_share_a_node(workflow, parent, task.id()) {
                joins.join(workflow, parent, task);
            }
        }
        // The users of the run's scratch share a node already, so the tasks that share files with them must too.
        let users: Vec<TaskId> = tasks().filter(|task| task.may_use_scratch()).map(TaskView::id).collect();
        let has_files =
            |user: &TaskId| has_fixed_outputs(*user) || joins.sets.size(joins.sets.root(*user)) > 1;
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
