//! A task's recipe is everything in its workflow that its result may depend on, as digests that two runs can compare.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_common::ids::TaskId;
use highwater_common::link::Feed;
use highwater_common::workflow::{Command, Pattern, Role, TaskView, Workflow};

/// How a message names each part of a recipe.
const PARTS: [&str; 7] = [
    "command",
    "variables",
    "params",
    "list of inputs or outputs",
    "container",
    "list of parents",
    "parents' items",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe([u64; PARTS.len()]);

impl Recipe {
    /// Returns the name of the first part in which the two recipes differ.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        (0..PARTS.len()).find(|part| self.0[*part] != other.0[*part]).map(|part| PARTS[part])
    }
}

/// Works out the recipes of one workflow's tasks.
#[derive(Debug, Default)]
pub struct Recipes {
    /// A digest of the names of each group's members. Many tasks may wait for one large group.
    members: HashMap<TaskId, u64>,
}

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

fn command(task: TaskView) -> u64 {
    let all = [task].into_iter().chain(task.steps());
    let commands: Vec<_> =
        all.map(|it| (words(it.command()), it.shell(), it.spark().map(|it| it.recipe()))).collect();
    let split = match task.pattern() {
        Some(Pattern::Split(split)) => Some((split.by, split.parts, words(split.join.as_ref()))),
        _ => None,
    };
    let segment = match task.role() {
        Some(Role::Part(Feed::Segment { part, parts, by, .. })) => Some((part, parts, by)),
        _ => None,
    };
    digest((commands, task.workdir(), split, segment))
}

/// Digests the params that the task's shell text names. A param that the file names nowhere can only be meant for
/// the programs that tasks start, so it counts for every task.
fn params(workflow: &Workflow, task: TaskView) -> u64 {
    let own = if workflow.named_params.is_empty() { BTreeSet::new() } else { task.shell_words() };
    let is_used = |(name, _): &(&String, &String)| {
        !workflow.named_params.contains(*name) || own.contains(format!("param_{name}").as_str())
    };
    digest(workflow.params.iter().filter(is_used).collect::<Vec<_>>())
}

impl Recipes {
    /// The groups that the task waits for must have ended.
    pub fn of(&mut self, workflow: &Workflow, id: TaskId) -> Recipe {
        let task = workflow.task(id);
        let env: Vec<_> = [task].into_iter().chain(task.steps()).map(TaskView::env).collect();
        // The digests are added up, so that the order of the file does not count.
        let (mut parents, mut items) = (0_u64, 0_u64);
        for parent in task.whole_parents() {
            parents = parents.wrapping_add(digest(parent.name()));
            items = items.wrapping_add(self.members(workflow, parent));
        }
        Recipe([
            command(task),
            digest((env, task.secrets(), task.variables())),
            params(workflow, task),
            digest((task.inputs(), task.outputs())),
            digest(task.container()),
            parents,
            items,
        ])
    }

    /// Digests the names of a group's members. Returns 0 for any task but an expanded `foreach` or `use`.
    fn members(&mut self, workflow: &Workflow, group: TaskView) -> u64 {
        let (Some(Pattern::Foreach(_) | Pattern::Use(_)), Some(members)) = (group.pattern(), group.members())
        else {
            return 0;
        };
        if let Some(known) = self.members.get(&group.id()) {
            return *known;
        }
        let mut sum = 0_u64;
        for member in members.map(|id| workflow.task(id)) {
            sum = sum.wrapping_add(digest(member.name())).wrapping_add(self.members(workflow, member));
        }
        self.members.insert(group.id(), sum);
        sum
    }
}
