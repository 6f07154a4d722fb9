//! How well runs on samples predict the first full run of real programs, and what they cost. It needs sort, awk and
//! xz.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use std::io::Write;

use bench::{Bench, HIGHWATER, mebibytes};
use highwater_common::units::Time;
use serde_json::Value;

/// Each program's name, the MiB of its input, and its command.
const PROGRAMS: [(&str, usize, &str); 3] = [
    ("sort", 400, "LC_ALL=C sort --parallel=1 -S 8G in > out"),
    ("awk", 400, "awk '{ seen[$1] = $0 } END { for (key in seen) print seen[key] }' in > out"),
    ("xz", 200, "xz -T1 -1 < in > out"),
];

fn write_input(bench: &Bench, mebibytes: usize) {
    let (mut rng, mut text) = (fastrand::Rng::with_seed(1), Vec::new());
    while text.len() < mebibytes << 20 {
        let (key, count) = (rng.u64(..), rng.u32(..10_000));
        writeln!(text, "{key:016x} chr{} {count} {}", rng.u8(1..23), "ACGT".repeat(rng.usize(4..24)))
            .unwrap();
    }
    bench.write("in", text);
    bench.time("sync", &["in"]);
}

fn seconds(attempt: &Value) -> f64 {
    let [start, end] = ["started_at", "ended_at"]
        .map(|key| Time::try_from(attempt[key].as_str().unwrap().to_owned()).unwrap());
    (end - start).as_secs_f64()
}

fn main() {
    println!("{:6}{:>9}{:>26}{:>26}", "", "samples", "reserved / peak", "expected / duration");
    for (name, size, command) in PROGRAMS {
        let bench = Bench::new();
        write_input(&bench, size);
        let task = serde_json::json!({ "run": command, "inputs": "in", "outputs": "out", "sample": true });
        bench.write("flow.json", serde_json::json!({ "tasks": { name: task } }).to_string());
        bench.time(&HIGHWATER, &["run", "flow.json"]);
        let (run, explained) = (bench.json(&["status", "last"]), bench.json(&["explain", "last", name]));
        let whole = &run["tasks"][name]["attempts"][0];
        assert!(whole["basis"] == "samples" && whole["outcome"] == "succeeded", "{run:#}");
        let samples = run["tasks"].as_object().unwrap().values().filter(|task| task["group"] == name);
        let cost = samples.map(|sample| seconds(&sample["attempts"][0])).sum::<f64>() / seconds(whole);
        let (reserved, peak) = (mebibytes(&whole["reserved_bytes"]), mebibytes(&whole["peak_bytes"]));
        let (expected, taken) = (explained["expected_duration_s"].as_f64().unwrap(), seconds(whole));
        println!(
            "{name:6}{:>8.1}%{reserved:>8.0} /{peak:>5.0} MiB {:>+5.0}%{expected:>10.1} /{taken:>5.1} s {:>+5.0}%",
            cost * 100.0,
            (reserved / peak - 1.0) * 100.0,
            (expected / taken - 1.0) * 100.0
        );
    }
}
