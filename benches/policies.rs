//! Real runs of recorded DAGs under three policies, with tasks that allocate their memory and wait out their time.
//!
//! Give it files called `NAME.workflow.json`, in which each task has `memory` and `duration`. Beside each must be
//! a `NAME.cluster.json` of one node, which the local server then offers.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use std::time::{Duration, Instant};

use bench::{Bench, HIGHWATER};
use highwater_common::units::Bytes;
use serde_json::{Value, json};

/// Durations are scaled so that the plan under `flow` takes at least this many seconds.
const PLANNED_SECONDS: f64 = 30.0;
/// The plan also takes at least this many seconds for each GiB of all tasks, since the time to allocate does not
/// scale.
const SECONDS_PER_GIB: f64 = 3.0;
const AS_TASK: &str = "as-task";
/// What the task's process needs besides its allocation.
const OWN_NEED: u64 = 2 << 20;

fn be_task(bytes: usize, length: Duration) {
    let began = Instant::now();
    let mut held = Vec::<u8>::with_capacity(bytes);
    let start = held.as_mut_ptr();
    // Huge pages make allocating up to ten times as fast, which matters since its time does not scale.
    // SAFETY: the advice changes no content, and is for a range that starts in the vector's own first page.
    unsafe { libc::madvise(start.map_addr(|address| address & !4095).cast(), bytes, libc::MADV_HUGEPAGE) };
    for byte in held.spare_capacity_mut().iter_mut().step_by(4096) {
        byte.write(1);
    }
    std::hint::black_box(&held);
    std::thread::sleep(length.saturating_sub(began.elapsed()));
    drop(held);
}

fn read(path: &str) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn memory(task: &Value) -> Bytes {
    task["memory"].as_str().unwrap().parse().unwrap()
}

fn scaled(mut workflow: Value, scale: f64) -> Value {
    for task in workflow["tasks"].as_object_mut().unwrap().values_mut() {
        let seconds: f64 = task["duration"].as_str().unwrap().trim_end_matches('s').parse().unwrap();
        let millis = (seconds * scale * 1000.0).ceil();
        let bytes = (memory(task).0 / 20 * 19).saturating_sub(OWN_NEED);
        task["duration"] = format!("{millis}ms").into();
        task["run"] =
            json!([std::env::current_exe().unwrap(), AS_TASK, bytes.to_string(), millis.to_string()]);
    }
    workflow
}

fn planned_seconds(workflow: &Value, cluster: &Value) -> f64 {
    let bench = Bench::new();
    bench.write("flow.json", workflow.to_string());
    bench.write("cluster.json", cluster.to_string());
    bench.json(&["plan", "flow.json", "--cluster", "cluster.json"])["makespan_s"].as_f64().unwrap()
}

/// Runs a workflow with no history. Returns the seconds that the command took, and the run.
fn run(workflow: &Value, node: &Value, policy: &str) -> (f64, Value) {
    let bench = Bench::new();
    bench.write("flow.json", workflow.to_string());
    let mut command = bench.command(&HIGHWATER, &["run", "flow.json", "--json", "--policy", policy]);
    command.env("HIGHWATER_NODE_MEMORY", node["memory"].as_str().unwrap());
    let began = Instant::now();
    let output = command.env("HIGHWATER_NODE_CPUS", node["cpus"].to_string()).output().unwrap();
    let run = serde_json::from_slice(&output.stdout);
    (began.elapsed().as_secs_f64(), run.unwrap_or_else(|_| panic!("{output:?}")))
}

fn oom_kills(run: &Value) -> usize {
    let attempts =
        run["tasks"].as_object().unwrap().values().flat_map(|task| task["attempts"].as_array().unwrap());
    attempts.filter(|attempt| attempt["outcome"] == "out_of_memory").count()
}

/// Runs one DAG under each policy, and returns the share of `c-idm`'s time that `flow` saves.
fn compare(path: &str) -> f64 {
    let (workflow, cluster) = (read(path), read(&path.replace(".workflow.json", ".cluster.json")));
    let [node] = cluster["nodes"].as_array().unwrap().as_slice() else {
        panic!("{path} is not for one node")
    };
    let total: Bytes = workflow["tasks"].as_object().unwrap().values().map(memory).sum();
    let wanted = PLANNED_SECONDS.max(total.0 as f64 / f64::from(1 << 30) * SECONDS_PER_GIB);
    let scale = wanted / planned_seconds(&workflow, &cluster);
    let workflow = scaled(workflow, scale);
    let planned = planned_seconds(&workflow, &cluster);
    println!(
        "\n{}: {} tasks, planned {planned:.1} s",
        workflow["name"].as_str().unwrap_or(path),
        workflow["tasks"].as_object().unwrap().len()
    );
    let [flow, stages, _] = ["flow", "c-idm", "full-parallel"].map(|policy| {
        let (seconds, run) = run(&workflow, node, policy);
        let (state, kills) = (run["state"].as_str().unwrap(), oom_kills(&run));
        println!(
            "{policy:<15}{seconds:>6.1} s{:>7.2} × plan{kills:>4} OOM kills  {state}",
            seconds / planned
        );
        assert!(state == "succeeded" || policy == "full-parallel");
        seconds
    });
    1.0 - flow / stages
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.as_slice() {
        [] => println!(
            "Name the DAGs to run: cargo bench -p highwater --bench policies -- NAME.workflow.json..."
        ),
        [first, bytes, millis] if first == AS_TASK => {
            be_task(bytes.parse().unwrap(), Duration::from_millis(millis.parse().unwrap()));
        }
        paths => {
            println!("Enforcement: {}", Bench::new().enforcement());
            let saved = paths.iter().map(|path| compare(path)).sum::<f64>() / paths.len() as f64;
            println!("\nflow ends {:.0}% sooner than c-idm on average", saved * 100.0);
        }
    }
}
