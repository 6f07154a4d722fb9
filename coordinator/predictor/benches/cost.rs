//! What observing and predicting cost: `cargo bench -p highwater-predictor`.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;
use highwater_predictor::backtest::NODE_MEMORY;
use highwater_predictor::{Predictor, Query, WINDOW};

/// How many queued tasks the scheduler asks about again after a revision.
const QUEUED: usize = 128;
const FLOOD: usize = 50_000;
/// The best round is reported.
const ROUNDS: usize = 3;

/// Generates runs whose inputs differ by up to `input_ratio`. The smallest takes about `seconds`.
fn runs(count: usize, input_ratio: f64, seconds: f64, features: &[&str]) -> Vec<Observation> {
    let mut random = Rng::with_seed(1);
    let run = |_| {
        let scale = input_ratio.powf(random.f64());
        let peak = Bytes::mib(20).times((1.0 + scale) * (1.0 + 0.05 * random.f64()));
        Observation {
            input_bytes: Some(Bytes::mib(10).times(scale)),
            features: features.iter().map(|name| (name.to_string(), 100.0 * random.f64())).collect(),
            peak_bytes: Some(peak),
            reserved_bytes: Some(peak),
            duration: Some(Duration::from_secs_f64(seconds * scale * (1.0 + random.f64()))),
            node: Some("n1".into()),
            co_running: Some(3.0),
            ..Observation::of(Outcome::Succeeded)
        }
    };
    (0..count).map(run).collect()
}

fn kind(number: usize) -> Kind {
    Kind { owner: None, name: format!("kind {number}") }
}

fn ask(predictor: &mut Predictor, kind: &Kind, task: &Observation) {
    let query = Query::before(task, NODE_MEMORY);
    black_box((predictor.memory(kind, &query), predictor.duration(kind, &query)));
}

fn learned(kinds: &[Kind], history: &[Observation]) -> Predictor {
    let mut predictor = Predictor::default();
    for kind in kinds {
        for run in history {
            predictor.observe(kind, run);
        }
    }
    predictor
}

/// Returns this thread's CPU time, so that other work on the machine does not count.
fn cpu_time() -> Duration {
    // The kernel brings the figure up to date only when it schedules.
    std::thread::sleep(Duration::from_micros(1));
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").expect("Linux has schedstat");
    let nanos = text.split(' ').next().and_then(|field| field.parse().ok());
    Duration::from_nanos(nanos.expect("schedstat starts with nanoseconds"))
}

fn resident_kib() -> usize {
    let text = std::fs::read_to_string("/proc/self/status").expect("Linux has status");
    let figure = text.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    figure.expect("status has RssAnon")
}

/// Times `work`, and prints its cost per item. Each round works on its own copy of `start`.
fn report(name: &str, count: usize, start: &Predictor, work: impl Fn(&mut Predictor)) {
    let round = |_| {
        let (mut predictor, started) = (start.clone(), cpu_time());
        work(&mut predictor);
        cpu_time() - started
    };
    let best = (0..ROUNDS).map(round).min().unwrap_or_default();
    println!("{name:58} {:9.2} µs", best.as_secs_f64() * 1e6 / count as f64);
}

fn full_window(name: &str, features: &[&str]) {
    let (kinds, runs, empty) = ([kind(0)], runs(2 * WINDOW, 100.0, 10.0, features), Predictor::default());
    let (history, tasks) = runs.split_at(WINDOW);
    report(&format!("{name}: replaying a full window"), 1, &empty, |fresh| *fresh = learned(&kinds, history));
    let mut predictor = learned(&kinds, history);
    if !features.is_empty() {
        report(&format!("{name}: fitting the stacked trees"), 1, &predictor, Predictor::fit_now);
        predictor.fit_now();
    }
    report(&format!("{name}: a prediction, just after a revision"), 1, &predictor, |predictor| {
        ask(predictor, &kinds[0], &tasks[0]);
    });
    report(&format!("{name}: a prediction for a new input"), WINDOW, &predictor, |predictor| {
        for task in tasks {
            ask(predictor, &kinds[0], task);
        }
    });
}

fn flood(name: &str, input_ratio: f64, seconds: f64) {
    let (kind, tasks) = (kind(0), runs(FLOOD + QUEUED, input_ratio, seconds, &[]));
    report(name, FLOOD, &Predictor::default(), |predictor| {
        for queue in tasks.windows(QUEUED + 1) {
            let revision = predictor.revision(&kind);
            predictor.observe(&kind, &queue[0]);
            let stale = if predictor.revision(&kind) == revision { QUEUED } else { 1 };
            for task in &queue[stale..] {
                ask(predictor, &kind, task);
            }
        }
    });
}

fn small_kinds() {
    let (kinds, history): (Vec<_>, _) = ((0..5000).map(kind).collect(), runs(4, 1.0, 10.0, &[]));
    let before = resident_kib();
    let predictor = learned(&kinds, &history);
    let bytes = (resident_kib() - before) * 1024 / kinds.len();
    println!("{:58} {bytes:9} bytes", "a kind of four runs: its size");
    report("a kind of four runs: replaying it", kinds.len(), &Predictor::default(), |fresh| {
        *fresh = learned(&kinds, &history);
    });
    report("a kind of four runs: a prediction", kinds.len(), &predictor, |predictor| {
        for kind in &kinds {
            ask(predictor, kind, &history[0]);
        }
    });
}

fn main() {
    println!("A prediction is memory and duration. A task in a flood is observed, predicted and requeued.");
    small_kinds();
    full_window("by input", &[]);
    full_window("by three features", &["rows", "columns", "categories"]);
    flood("a flood of brief tasks: equal inputs", 1.0, 0.005);
    flood("a flood of brief tasks: inputs within 20%", 1.2, 0.005);
    flood("a flood of brief tasks: inputs within 100 times", 100.0, 0.005);
    flood("a flood of long tasks: equal inputs", 1.0, 10.0);
    flood("a flood of long tasks: inputs within 100 times", 100.0, 10.0);
}
