//! Learned cpus against `cpus: 1`, for tasks that wait, that are busy, that hide threads, and that share one service.
//!
//! Each workflow first runs once to be learned from. The two ways then take turns, and each figure is the median over
//! the rounds. Every workflow has a number of tasks for each of the node's cpus. It takes about two minutes.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use bench::{Bench, median};
use highwater_common::units::Time;
use serde_json::{Value, json};

const ROUNDS: usize = 3;

struct Case {
    name: &'static str,
    script: &'static str,
    tasks_per_cpu: usize,
    /// Given the node's cpus, how many of a task's processes are always ready to run.
    busy_processes: Option<fn(f64) -> f64>,
}

const CASES: [Case; 6] = [
    Case { name: "sleeps", script: "sleep 0.5", tasks_per_cpu: 10, busy_processes: None },
    Case {
        name: "writes and syncs",
        script: r#"dd if=/dev/zero of="file$item" bs=4k count=100 oflag=dsync status=none"#,
        tasks_per_cpu: 10,
        busy_processes: None,
    },
    Case {
        name: "waits for one lock",
        script: "flock lock sleep 0.05",
        tasks_per_cpu: 40,
        busy_processes: None,
    },
    Case {
        name: "is busy",
        script: "for ((n = 0; n < 150000; n++)); do :; done",
        tasks_per_cpu: 6,
        busy_processes: Some(|_| 1.0),
    },
    Case {
        name: "starts brief processes",
        script: "for ((n = 0; n < 200; n++)); do /bin/true; done",
        tasks_per_cpu: 6,
        busy_processes: Some(|_| 1.0),
    },
    Case {
        name: "hides a thread for each cpu",
        script: "for ((c = 0; c < param_width; c++)); do for ((n = 0; n < 150000; n++)); do :; done & done; wait",
        tasks_per_cpu: 3,
        busy_processes: Some(|cpus| cpus),
    },
];

/// Returns a run's seconds from its first start to its last end, its mean number of attempts at once, and the median
/// of the cpus that they counted as.
fn measure(run: &Value) -> [f64; 3] {
    assert_eq!(run["state"], "succeeded", "{run:#}");
    let tasks = run["tasks"].as_object().unwrap().values();
    let attempts: Vec<&Value> = tasks.flat_map(|task| task["attempts"].as_array().unwrap()).collect();
    let time = |attempt: &Value, key: &str| serde_json::from_value::<Time>(attempt[key].clone()).unwrap();
    let first = attempts.iter().map(|attempt| time(attempt, "started_at")).min().unwrap();
    let last = attempts.iter().map(|attempt| time(attempt, "ended_at")).max().unwrap();
    let lengths = attempts.iter().map(|attempt| time(attempt, "ended_at") - time(attempt, "started_at"));
    let seconds = (last - first).as_secs_f64();
    let at_once = lengths.map(|length| length.as_secs_f64()).sum::<f64>() / seconds;
    [seconds, at_once, median(attempts.iter().map(|attempt| attempt["cpus"].as_f64().unwrap()))]
}

fn compare(bench: &Bench, case: &Case, cpus: usize) {
    let run = |name: &str, mut task: Value| {
        task["run"] = case.script.into();
        task["foreach"] = (0..case.tasks_per_cpu * cpus).collect::<Vec<_>>().into();
        let name = format!("{name}-{}", case.name.replace(' ', "-"));
        let workflow = json!({ "name": name, "params": { "width": cpus }, "tasks": { "task": task } });
        bench.write("flow.json", workflow.to_string());
        measure(&bench.json(&["run", "flow.json"]))
    };
    let round = |_| [run("given", json!({ "cpus": 1 })), run("learned", json!({}))];
    let rounds: Vec<[[f64; 3]; 2]> = (0..=ROUNDS).map(round).collect();
    let figure = |way: usize, which: usize| median(rounds[1..].iter().map(|round| round[way][which]));
    let ratio = median(rounds[1..].iter().map(|[given, learned]| learned[0] / given[0]));
    println!("\nA task that {} counts as {}", case.name, figure(1, 2));
    println!(
        "  time                        {ratio:>6.2} of that with cpus: 1, which is {:.2} s",
        figure(0, 0)
    );
    println!("  tasks at once               {:>6.1} against {:.1}", figure(1, 1), figure(0, 1));
    if let Some(busy) = case.busy_processes {
        let load = |way| figure(way, 1) * busy(cpus as f64) / cpus as f64;
        println!("  busy processes for each cpu {:>6.1} against {:.1}", load(1), load(0));
    }
}

fn main() {
    let (bench, cpus) = (Bench::new(), std::thread::available_parallelism().unwrap().get());
    println!("Enforcement: {}. Cpus: {cpus}", bench.enforcement());
    for case in &CASES {
        compare(&bench, case, cpus);
    }
}
