//! What a submission and each result cost, by the number of tasks and nodes.
//!
//! `cargo bench -p highwater-scheduler --bench events`

#![allow(clippy::unwrap_used, dead_code, reason = "it borrows a part of the tests' rig")]

#[path = "../tests/scheduler/agent.rs"]
mod agent;
#[path = "../tests/scheduler/checker.rs"]
mod checker;
#[path = "../tests/scheduler/disk.rs"]
mod disk;
#[path = "../tests/scheduler/folders.rs"]
mod folders;
#[path = "../tests/scheduler/rig.rs"]
mod rig;
#[path = "../tests/scheduler/scale.rs"]
mod scale;

use highwater_common::workflow::Policy;

use crate::scale::{LOADS, flood};

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|it| it == "--bench") {
        return;
    }
    for load in LOADS {
        for (count, nodes) in [(10_000, 10), (100_000, 10), (100_000, 1000)] {
            // Each report would list all of a node's 10,000 tasks.
            if load.1 == Policy::FullParallel && nodes == 10 {
                continue;
            }
            let (submission, event) = flood(load, count, nodes);
            let (milliseconds, microseconds) = (submission * 1e3, event * 1e6);
            println!(
                "{:14} {count:6} tasks {nodes:4} nodes: {milliseconds:5.0} ms, then {microseconds:4.0} µs each",
                load.0
            );
        }
    }
}
