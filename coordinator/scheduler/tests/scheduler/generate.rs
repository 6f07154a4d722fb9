//! Random clusters, workflows and runs, in which every task fits some node.

use std::collections::BTreeSet;

use fastrand::Rng;
use highwater_common::api::NodeSpec;
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{
    Axis, Command, Cut, Each, Foreach, Memory, Patterns, Policy, Settings, Source, Split, Task, When,
    Workflow,
};
use highwater_scheduler::records::RunRecord;

use crate::rig::{node, seconds};

/// No fixed size is above this, and no bound or first node is below it.
const LARGEST_MIB: u64 = 256;

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

pub fn cluster(rng: &mut Rng) -> Vec<NodeSpec> {
    let spec = |number| {
        let least = if number == 0 { LARGEST_MIB } else { 64 };
        let mut spec = node(&format!("n{number}"), rng.u64(least..1024), rng.u32(1..=6));
        if number == 0 || one_in(rng, 3) {
            spec.resources.insert("gpu".into(), rng.u64(1..=2));
        }
        spec
    };
    let mut nodes: Vec<NodeSpec> = (0..4).map(spec).collect();
    nodes.truncate(rng.usize(1..=4));
    nodes
}

pub fn workflow(rng: &mut Rng, nodes: &[NodeSpec], most_tasks: usize) -> Workflow {
    // The file's order is not the order of dependencies.
    let mut order: Vec<usize> = (0..rng.usize(1..=most_tasks)).collect();
    rng.shuffle(&mut order);
    let (mut tasks, most_parents) = (vec![Task::default(); order.len()], rng.usize(..4));
    for (position, index) in order.iter().enumerate() {
        let count = rng.usize(..=most_parents.min(position));
        let mut parents: Vec<_> =
            (0..count).map(|_| TaskId::from_index(order[rng.usize(..position)])).collect();
        parents.sort_unstable();
        parents.dedup();
        let settings = settings(rng, nodes, !parents.is_empty());
        tasks[*index] = Task { name: format!("t{index}"), parents, settings, ..Task::default() };
    }
    let timeout = one_in(rng, 12).then(|| seconds(rng.u64(1..60)));
    let policy = if rng.bool() { Policy::Flow } else { Policy::ALL[rng.usize(1..4)] };
    Workflow { name: format!("w{}", rng.u8(..2)), policy, timeout, tasks, ..Workflow::default() }
}

/// Makes groups of about half the tasks, nested in any way.
pub fn add_groups(rng: &mut Rng, workflow: &mut Workflow) {
    let has_items: Vec<bool> = workflow.tasks.iter().map(|_| one_in(rng, 2)).collect();
    for (index, task) in workflow.tasks.iter_mut().enumerate() {
        let mut patterns = Patterns::default();
        if has_items[index] {
            let leader = task.parents.iter().find(|parent| has_items[parent.index()] && !one_in(rng, 4));
            let offset = leader.map(|leader| leader.0.cast_signed() - i32::try_from(index).unwrap());
            let each = offset.map(|offset| Each { offset, waits_for_all: one_in(rng, 5) });
            let axis = match rng.u8(..12) {
                0 => Axis::Read(Source::Lines("broken".into())),
                1..4 => Axis::Read(Source::Lines("items".into())),
                _ => Axis::Range { first: 1, step: 1, count: rng.u32(..4), width: 0 },
            };
            let axes = if each.is_some() && !one_in(rng, 4) {
                Vec::new()
            } else {
                vec![(format!("a{index}"), axis)]
            };
            patterns.foreach =
                Some(Foreach { each, gathers: Vec::new(), axes, allow_empty: !one_in(rng, 4) });
        }
        match rng.u8(..8) {
            0 if !has_items[index] => {
                (task.settings.inputs, task.settings.outputs) =
                    (Some(["big".into()].into()), Some([task.name.clone()].into()));
                patterns.split = Some(Split {
                    parts: rng.bool().then(|| rng.u32(1..4)),
                    by: Cut::Bytes,
                    join: None,
                    header: None,
                    output_header: None,
                });
            }
            1 => {
                let inner = |name: &str, parents| Task { name: name.into(), parents, ..Task::default() };
                patterns.used = Some([inner("last", vec![TaskId(1)]), inner("first", Vec::new())].into());
            }
            2 => patterns.tune = vec![("level".into(), vec!["1".into(), "2".into()])],
            _ => {}
        }
        task.settings.max_parallel = one_in(rng, 3).then(|| rng.u32(1..3));
        task.settings.allow_failure = one_in(rng, 5).then_some(true);
        task.patterns = (patterns != Patterns::default()).then(|| patterns.into());
    }
}

/// Gives some small tasks a scratch, and makes pipes of others.
pub fn add_scratch_and_pipes(rng: &mut Rng, workflow: &mut Workflow) {
    let wants_scratch = rng.bool();
    for Task { settings, patterns, .. } in &mut workflow.tasks {
        settings.memory =
            settings.memory.filter(|memory| memory.requested() < Some(Bytes::mib(32)) || !wants_scratch);
        settings.nodes.take_if(|_| wants_scratch);
        settings.scratch = (wants_scratch && one_in(rng, 3)).then_some(Bytes::mib(16));
        if patterns.is_none() && one_in(rng, 4) {
            let step = |memory| Settings {
                run: Some(Command::Shell("x".into())),
                memory: Some(memory),
                ..Settings::default()
            };
            settings.run = Some(Command::Pipe(vec![step(Memory::AUTO), step(Memory::Fixed(Bytes::mib(8)))]));
            (settings.memory, settings.nodes) = (None, None);
        }
    }
}

fn settings(rng: &mut Rng, nodes: &[NodeSpec], has_parents: bool) -> Settings {
    let size = Bytes::mib(rng.u64(1..=LARGEST_MIB));
    let memory = match rng.u8(..6) {
        0 | 1 => Memory::Fixed(size),
        2 => Memory::Learned { start: Some(size), max: rng.bool().then(|| size.times(3.0)) },
        _ => Memory::AUTO,
    };
    let mut settings = Settings {
        memory: Some(memory),
        kind: rng.bool().then(|| format!("k{}", rng.u8(..2)).into()),
        cpus: one_in(rng, 3).then(|| Cpus::from_millis(rng.u64(1..16) * 500)),
        duration: rng.bool().then(|| seconds(rng.u64(1..20))),
        retries: one_in(rng, 3).then(|| rng.u32(1..3)),
        retry_delay: one_in(rng, 3).then(|| seconds(rng.u64(1..4))),
        rerun: one_in(rng, 6).then_some(false),
        when: (has_parents && one_in(rng, 5)).then(|| if rng.bool() { When::Failure } else { When::Always }),
        inputs: one_in(rng, 6).then(|| ["input".into()].into()),
        ..Settings::default()
    };
    let other = &nodes[rng.usize(..nodes.len())];
    match rng.u8(..10) {
        0 => _ = settings.resources.insert("gpu".into(), 1),
        1 => settings.nodes = Some([other.name.clone(), nodes[0].name.clone()].into()),
        2 if size <= other.memory_bytes => settings.nodes = Some([other.name.clone()].into()),
        _ => {}
    }
    settings
}

/// What the command line can say about a run.
pub fn options(rng: &mut Rng, record: &mut RunRecord) {
    record.fail_fast = one_in(rng, 5);
    record.bounds.memory_bytes = one_in(rng, 4).then(|| Bytes::mib(rng.u64(LARGEST_MIB..1024)));
    record.bounds.cpus = one_in(rng, 4).then(|| Cpus::whole(rng.u32(1..6)));
}

/// Names the seed of a test that fails.
pub struct Seed(pub u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("To see only this failure, set HIGHWATER_TEST_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// The first `count` seeds, or the range in `HIGHWATER_TEST_SEEDS`.
pub fn seeds(count: u64) -> impl Iterator<Item = Seed> {
    let chosen = std::env::var("HIGHWATER_TEST_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(0..count).map(Seed)
}

/// Lines for [`crate::rig::tasks`]: tasks and groups that read the outputs of some of those before them.
pub fn lines_with_files(rng: &mut Rng, may_use_scratch: bool) -> String {
    let (mut lines, mut is_group) = (String::new(), Vec::new());
    for number in 0..rng.usize(2..9) {
        let sources: BTreeSet<usize> =
            (0..number.min(rng.usize(1..=2))).map(|_| rng.usize(..number)).collect();
        let input = |source: &usize| match is_group[*source] {
            true if source.is_multiple_of(2) => format!("'t{source}/*'"),
            true => format!("{{ from: t{source} }}"),
            false => format!("t{source}"),
        };
        let mut inputs: Vec<String> = sources.iter().map(input).collect();
        if one_in(rng, 15) {
            inputs.push("undeclared".into());
        }
        let (inputs, temp) = (inputs.join(", "), one_in(rng, 4));
        let per_item = format!("outputs: [{{ path: 't{number}/{{{{ item }}}}', temp: {temp} }}]");
        let (pattern, first) = (rng.u8(..8), sources.first().copied());
        let keys = match first.map(|first| (first, is_group[first])) {
            Some((leader, true)) if pattern < 3 => {
                format!("foreach: {{ each: t{leader} }}, inputs: ['t{leader}/{{{{ item }}}}'], {per_item}")
            }
            Some((list, false)) if pattern < 2 => {
                format!("foreach: {{ lines: t{list} }}, inputs: [{inputs}], {per_item}")
            }
            Some((file, false)) if pattern == 3 => {
                format!("split: {{ input: t{file}, output: t{number}, parts: 3 }}")
            }
            _ if pattern < 3 => format!("foreach: [x, y], inputs: [{inputs}], {per_item}"),
            _ => {
                format!("inputs: [{inputs}], outputs: [{{ path: t{number}, temp: {temp} }}, t{number}-other]")
            }
        };
        is_group.push(pattern < 3);
        let other = match rng.u8(..14) {
            0 => "checkpoint: true",
            1 if pattern <= 3 && (pattern < 3 || first.is_some_and(|first| !is_group[first])) => {
                "max_parallel: 1"
            }
            2 if rng.bool() => "rerun: false",
            3 if pattern != 3 => "allow_failure: true",
            4 if first.is_some() => "when: always",
            5 | 6 if may_use_scratch => "scratch: 16MiB",
            7..=10 => "env: { VARIES: 1 }",
            _ => "cpus: 1",
        };
        let retries = if other == "rerun: false" { 0 } else { 2 };
        lines +=
            &format!("t{number}: {{ {keys}, memory: 8MiB, retries: {retries}, duration: 1s, {other} }}\n");
    }
    lines
}
