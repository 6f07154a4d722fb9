//! How much of xz's true front `highwater tune` finds with a third of the runs.
//!
//! An exhaustive pass measures every setting as a plain task, and those near its front four times more, for
//! medians. A search is scored by that table's costs of the settings on the front that it reports.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use std::collections::BTreeMap;
use std::fmt::Write;

use bench::{Bench, mebibytes, median};
use fastrand::Rng;
use highwater_common::units::Time;
use highwater_tuner::{Cost, Grid, Setting, Tuner, Yardstick, front};
use serde_json::{Value, json};

const PARAMETERS: [(&str, &[&str]); 4] = [
    ("level", &["0", "1", "2", "3", "6"]),
    ("finder", &["hc3", "hc4", "bt4"]),
    ("block", &["64KiB", "512KiB", "2MiB"]),
    ("threads", &["1", "2"]),
];
const XZ: &str = "xz --threads=$tune_threads --block-size=$tune_block \
                  --lzma2=preset=$tune_level,mf=$tune_finder --stdout log.txt >/dev/null";
const INPUT_BYTES: usize = 4 << 20;
const REPLAYS: u32 = 200;

/// Each setting's measurements.
type Table = BTreeMap<Setting, Vec<Cost>>;

fn log() -> String {
    let (mut rng, mut text) = (Rng::with_seed(1), String::new());
    let words: Vec<String> =
        (0..3000).map(|_| (0..rng.u8(3..10)).map(|_| rng.lowercase()).collect()).collect();
    while text.len() < INPUT_BYTES {
        let [a, b, c] = [3000, 300, 30].map(|common| &words[rng.usize(..common)]);
        writeln!(text, "{} GET /{c}/{b}/{a} took {} ms", text.len() / 500, rng.u16(..900)).unwrap();
    }
    text
}

fn values(setting: &Setting) -> impl Iterator<Item = (&'static str, &'static str)> {
    PARAMETERS.iter().zip(setting).map(|((name, values), place)| (*name, values[*place]))
}

fn name(setting: &Setting) -> String {
    values(setting).map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}

fn cost(task: &Value) -> Cost {
    let attempt = task["attempts"].as_array().unwrap().last().unwrap();
    let time = |key: &str| Time::try_from(attempt[key].as_str().unwrap().to_owned()).unwrap();
    Cost {
        time: (time("ended_at") - time("started_at")).as_secs_f64(),
        memory: mebibytes(&attempt["peak_bytes"]),
    }
}

/// Runs these settings one at a time.
fn measure(bench: &Bench, settings: &[Setting], table: &mut Table) {
    let task = |setting| {
        let env: BTreeMap<_, _> =
            values(setting).map(|(name, value)| (format!("tune_{name}"), value)).collect();
        (name(setting), json!({ "run": XZ, "env": env, "cpus": 2, "memory": "512MiB" }))
    };
    bench.write(
        "all.json",
        json!({ "tasks": settings.iter().map(task).collect::<BTreeMap<_, _>>() }).to_string(),
    );
    let run = bench.json(&["run", "all.json", "--cpus", "2"]);
    assert_eq!(run["state"], "succeeded");
    for setting in settings {
        table.entry(setting.clone()).or_default().push(cost(&run["tasks"][name(setting)]));
    }
}

fn medians(table: &Table) -> BTreeMap<Setting, Cost> {
    let middle = |costs: &[Cost]| Cost {
        time: median(costs.iter().map(|cost| cost.time)),
        memory: median(costs.iter().map(|cost| cost.memory)),
    };
    table.iter().map(|(setting, costs)| (setting.clone(), middle(costs))).collect()
}

fn exhaust(bench: &Bench, grid: &Grid) -> Table {
    let mut table = Table::new();
    measure(bench, &grid.settings().collect::<Vec<_>>(), &mut table);
    let once = medians(&table);
    let is_near = |cost: &Cost| once.values().all(|it| it.time * 1.3 > cost.time || it.memory > cost.memory);
    let near: Vec<Setting> = once.iter().filter(|(_, cost)| is_near(cost)).map(|it| it.0.clone()).collect();
    for _ in 0..4 {
        measure(bench, &near, &mut table);
    }
    table
}

/// Replays searches against the table. Each run of a setting gets one of that setting's measurements at random.
fn replay(grid: &Grid, table: &Table, score: impl Fn(Vec<&Setting>) -> [f64; 2]) {
    let runs = grid.count() / 3;
    let (mut tuned, mut random) = (Vec::new(), Vec::new());
    for seed in 0..REPLAYS.into() {
        let (mut tuner, mut rng) = (Tuner::new(grid.clone(), seed), Rng::with_seed(!seed));
        let drawn = rng.choose_multiple(table.keys(), runs);
        let mut measured = |setting: &Setting| *rng.choice(&table[setting]).unwrap();
        for _ in 0..runs {
            let setting = tuner.ask().unwrap();
            tuner.tell(setting.clone(), Some(measured(&setting)));
        }
        let drawn = front(drawn.into_iter().map(|setting| (setting, measured(setting))));
        for (scores, front) in [(&mut tuned, tuner.front()), (&mut random, drawn)] {
            scores.push(score(front.into_iter().map(|(setting, _)| setting).collect()));
        }
    }
    for (label, scores) in [("the tuner, replayed", tuned), ("random search, replayed", random)] {
        let mean = |which: usize| scores.iter().map(|it| it[which]).sum::<f64>() / f64::from(REPLAYS);
        let reached = scores.iter().filter(|[near, _]| *near >= 0.95).count();
        println!("{}   95% with {reached} seeds of {REPLAYS}", row(label, [mean(0), mean(1)]));
    }
}

fn row(label: &str, [near, worst]: [f64; 2]) -> String {
    format!("{label:<28}{:>15.1}%{:>15.1}%", 100.0 * near, 100.0 * worst)
}

/// Runs the workflow under a bound, and checks that it picks a setting that fits at the first attempt.
fn run_within(bench: &Bench, bound_mib: f64) {
    let run = bench.json(&["run", "xz.yaml", "--memory", &format!("{bound_mib}MiB")]);
    let (name, task) = run["tasks"].as_object().unwrap().iter().find(|(name, _)| name.contains('[')).unwrap();
    let Cost { time, memory } = cost(task);
    println!("Under {bound_mib:.0} MiB, a run took {name}: {time:.3} s and {memory:.1} MiB");
    assert!(run["state"] == "succeeded" && task["attempts"][1].is_null() && memory <= bound_mib, "{run:#}");
}

fn main() {
    let (bench, grid) = (Bench::new(), Grid::new(PARAMETERS.map(|(_, values)| values.len())));
    bench.write("log.txt", log());
    let table = exhaust(&bench, &grid);
    let truth = medians(&table);
    let true_front = front(truth.iter().map(|(setting, cost)| (setting, *cost)));
    println!("Enforcement: {}. The true front of {} settings:", bench.enforcement(), grid.count());
    for (setting, Cost { time, memory }) in &true_front {
        println!("  {:<46}{time:>8.3} s{memory:>8.1} MiB", name(setting));
    }
    let all: Vec<Cost> = truth.values().copied().collect();
    let yardsticks = [Yardstick::near_the_front(&all), Yardstick::at_the_worst(&all)];
    let score =
        |found: Vec<&Setting>| yardsticks.map(|it| it.share(found.iter().map(|setting| truth[*setting])));

    let lists = PARAMETERS.map(|(name, values)| format!("{name}: {values:?}")).join(", ");
    let keys = format!("run: '{XZ}', inputs: log.txt, cpus: '{{{{ tune.threads }}}}', tune: {{ {lists} }}");
    bench.write("xz.yaml", format!("tasks:\n  xz: {{ {keys} }}\n"));
    let search = bench.json(&["tune", "xz.yaml", "xz"]);
    let is_reported = |setting: &&Setting| {
        let mut front = search["front"].as_array().unwrap().iter();
        front.any(|it| values(setting).all(|(name, value)| it["setting"][name] == value))
    };
    println!(
        "\n{:<28}{:>16}{:>16}",
        format!("{} runs, with the reference", search["runs"]),
        "near the front",
        "at the worst"
    );
    println!("{}", row("highwater tune", score(truth.keys().filter(is_reported).collect())));
    replay(&grid, &table, score);

    println!();
    run_within(&bench, 1024.0);
    run_within(&bench, (true_front[0].1.memory * 0.9).floor());
}
