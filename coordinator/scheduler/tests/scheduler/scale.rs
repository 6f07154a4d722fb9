//! Large queues and clusters. The `events` benchmark prints what they cost.

use std::time::Duration;

use highwater_common::api::RunState;
use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, End};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Policy, Task};

use crate::rig::{Rig, node, result, seconds, tasks};

/// What runs out first, the policy, and the keys of every task.
pub const LOADS: [(&str, Policy, &str); 9] = [
    ("cpus", Policy::Flow, "memory: 100MiB"),
    ("memory", Policy::Flow, "memory: 3GiB"),
    ("learned memory", Policy::Flow, "kind: k"),
    ("odd cpus", Policy::Flow, "memory: 100MiB, cpus: 3"),
    ("gpus", Policy::Flow, "memory: 100MiB, resources: { gpu: 1 }"),
    ("pinned", Policy::Flow, "memory: 3GiB"),
    ("idm", Policy::Idm, "memory: 100MiB, cpus: 3"),
    ("c-idm", Policy::CIdm, "memory: 3GiB"),
    ("full-parallel", Policy::FullParallel, "memory: 100MiB"),
];

/// Of this thread, so that other work on the machine counts for little.
fn cpu_time() -> Duration {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(figures.split(' ').next().and_then(|first| first.parse().ok()).unwrap_or(0))
}

/// Runs like tasks to their end. Gives the seconds that the submission took, and those for each result.
pub fn flood((load, policy, keys): (&str, Policy, &str), count: usize, nodes: usize) -> (f64, f64) {
    let mut rig = Rig::new([]);
    rig.checker = None;
    for number in 0..nodes {
        let mut spec = node(&format!("n{number}"), 16 << 10, 8);
        spec.resources.insert("gpu".into(), 2);
        rig.join(spec);
    }
    let mut workflow = tasks(&format!("t: {{ {keys} }}"));
    let like = |number| {
        let mut task = Task { name: format!("t{number}"), ..workflow.tasks[0].clone() };
        task.settings.nodes =
            (load == "pinned").then(|| [format!("n{}", number % nodes).as_str().into()].into());
        task
    };
    workflow.tasks = (0..count).map(like).collect();
    let before = cpu_time();
    let run = rig.submit_with(workflow, |record| record.policy = policy);
    let submitted = cpu_time();
    for position in 0..count {
        let started = rig.started[position].clone();
        rig.now = rig.now.max(started.at + seconds(1));
        let result = AttemptResult { peak: Some(Bytes::gib(3)), ..result(Outcome::Succeeded) };
        rig.end_attempt(&started, End::Ran(Box::new(result)));
    }
    assert_eq!(rig.state(run), RunState::Succeeded, "{load}");
    ((submitted - before).as_secs_f64(), (cpu_time() - submitted).as_secs_f64() / count as f64)
}

#[test]
fn queues_far_longer_than_the_lookahead_run_out_on_many_nodes() {
    LOADS.into_iter().for_each(|load| _ = flood(load, 1000, 50));
}
