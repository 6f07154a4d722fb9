//! Random clusters, workflows and runs, in which every task fits some node.

use fastrand::Rng;
use highwater_common::api::NodeSpec;
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{Memory, Policy, Settings, Task, When, Workflow};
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
        tasks[*index] = Task { name: format!("t{index}"), parents, settings };
    }
    let timeout = one_in(rng, 12).then(|| seconds(rng.u64(1..60)));
    let policy = if rng.bool() { Policy::Flow } else { Policy::ALL[rng.usize(1..4)] };
    Workflow { name: format!("w{}", rng.u8(..2)), policy, timeout, tasks, ..Workflow::default() }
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
        inputs: one_in(rng, 6).then(|| ["input".to_owned()].into()),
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
