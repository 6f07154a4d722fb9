//! Long queues, large plans and long histories, each at two sizes.

use std::fmt::Write;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bench::{Bench, HIGHWATER, ratios};
use crate::daemons::Daemon;

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64())
}

/// Tasks that are written out, each of a kind of its own, and wait for a node. The coordinator is then killed.
pub fn queue() {
    println!("  tasks    submit   resident       peak   serving again   resident       peak");
    let [small, large] = [100_000, 1_000_000].map(|tasks| {
        let bench = Bench::new();
        let mut coordinator = Daemon::coordinator(&bench, &[]);
        let lines: String = (0..tasks).map(|task| format!("  t{task}: {{ run: ./work.sh data/{task}.csv }}\n")).collect();
        bench.write("flow.yaml", format!("tasks:\n{lines}"));
        let memory = |daemon: &Daemon| {
            std::thread::sleep(Duration::from_secs(2));
            [daemon.process().resident_mib(), daemon.process().peak_mib()]
        };
        let (submit, [resident, peak]) = (bench.time(&HIGHWATER, &["submit", "flow.yaml"]), memory(&coordinator));
        let (runs, restart) = timed(|| (coordinator.crash_and_restart(), bench.json(&["status"])).1);
        assert_eq!(runs["runs"][0]["counts"]["queued"], tasks);
        let [again, peak_again] = memory(&coordinator);
        println!("{tasks:>7}{submit:>8.1} s{resident:>7.0} MiB{peak:>7.0} MiB{restart:>14.1} s{again:>7.0} MiB{peak_again:>7.0} MiB");
        [submit + restart, peak]
    });
    println!("Ten times the tasks: {}", ratios(small, large));
}

/// Ten layers, in which a task waits for up to three of the layer before. Sizes and times differ 64-fold.
fn layered(tasks: usize) -> Value {
    let (mut rng, width) = (fastrand::Rng::with_seed(1), tasks / 10);
    let task = |number: usize| {
        let parents = (0..if number < width { 0 } else { rng.usize(1..=3) })
            .map(|_| (number / width - 1) * width + rng.usize(..width));
        let after: std::collections::BTreeSet<String> = parents.map(|parent| format!("t{parent}")).collect();
        let (memory, seconds) = (256.0 * (6.0 * rng.f64()).exp2(), 10.0 * (6.0 * rng.f64()).exp2());
        let keys = json!({ "memory": format!("{memory:.0}MiB"), "duration": format!("{seconds:.0}s"), "cpus": 1 << rng.u8(..3), "after": after });
        (format!("t{number}"), keys)
    };
    json!({ "defaults": { "run": "true" }, "tasks": (0..tasks).map(task).collect::<serde_json::Map<_, _>>() })
}

/// The seconds and the peak MiB of a command, and what it prints.
fn measured(bench: &Bench, arguments: &[&str]) -> ([f64; 2], Value) {
    let mut command =
        bench.command("time", &[&["--format=%e %M", &HIGHWATER], arguments, &["--json"]].concat());
    let output = command.output().expect("this needs GNU time");
    let figures: Vec<f64> = String::from_utf8_lossy(&output.stderr)
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .map(|it| it.parse().unwrap())
        .collect();
    ([figures[0], figures[1] / 1024.0], serde_json::from_slice(&output.stdout).unwrap())
}

pub fn plan() {
    println!("  tasks  nodes      time       peak   length / lower bound");
    let [few_tasks, few_nodes, whole] =
        [(10_000, 100), (100_000, 100), (100_000, 1000)].map(|(tasks, nodes)| {
            let bench = Bench::new();
            bench.write("flow.json", layered(tasks).to_string());
            let node = |number| json!({ "name": format!("n{number}"), "memory": "24GiB", "cpus": 8 });
            bench.write(
                "cluster.json",
                json!({ "nodes": (0..nodes).map(node).collect::<Vec<_>>() }).to_string(),
            );
            let ([seconds, peak], plan) =
                measured(&bench, &["plan", "flow.json", "--cluster", "cluster.json"]);
            let ratio = plan["makespan_s"].as_f64().unwrap() / plan["lower_bound_s"].as_f64().unwrap();
            println!("{tasks:>7}{nodes:>7}{seconds:>8.1} s{peak:>7.0} MiB{ratio:>10.3}");
            [seconds, peak]
        });
    println!("Ten times the tasks: {}", ratios(few_tasks, few_nodes));
    println!("Ten times the nodes: {}", ratios(few_nodes, whole));
}

/// Rows of 100 kinds are imported, the coordinator is killed, and a task of each kind is submitted.
pub fn history() {
    println!("   rows    import   serving again    submit       peak");
    let [small, large] = [50_000, 500_000].map(|rows| {
        let (bench, mut rng) = (Bench::new(), fastrand::Rng::with_seed(1));
        let mut coordinator = Daemon::coordinator(&bench, &[]);
        let mut table = "kind,input_bytes,peak_bytes,duration_s,requested_bytes\n".to_owned();
        for row in 0..rows {
            let input = rng.u64(1 << 20..1 << 30);
            writeln!(table, "k{},{input},{},{},", row % 100, 2 * input + rng.u64(..1 << 26), input >> 20)
                .unwrap();
        }
        bench.write("rows.csv", table);
        let (import, peak) =
            (bench.time(&HIGHWATER, &["history", "import", "rows.csv"]), coordinator.process().peak_mib());
        let ((), restart) = timed(|| coordinator.crash_and_restart());
        let tasks: String =
            (0..100).map(|kind| format!("  t{kind}: {{ run: x, kind: k{kind} }}\n")).collect();
        bench.write("flow.yaml", format!("tasks:\n{tasks}"));
        let submit = bench.time(&HIGHWATER, &["submit", "flow.yaml"]);
        println!("{rows:>7}{import:>8.1} s{restart:>14.1} s{submit:>8.2} s{peak:>7.0} MiB");
        [import + restart + submit, peak]
    });
    println!("Ten times the history: {}", ratios(small, large));
}
