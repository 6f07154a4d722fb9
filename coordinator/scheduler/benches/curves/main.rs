//! How soon recorded tasks end when their memory is learned, beside a run that knows each peak and duration exactly.
//!
//! `cargo bench -p highwater-scheduler --bench curves -- CURVES.jsonl LATE_PAUSES NODESxGIB...`, as in
//! `curves.jsonl 0.01 1x128 8x32`. The file is one that `highwater history import` reads as curves. LATE_PAUSES is the
//! share of pauses that come too late. The scheduler and the agent's ledger are real, and the processes are simulated.

mod cluster;
mod node;

use std::collections::BTreeMap;
use std::error::Error;

use fastrand::Rng;
use highwater_common::units::Bytes;

use self::cluster::{Cluster, Figures, Knowledge};
use self::node::Recording;

/// Splits the tasks of each kind into two halves, by turns.
fn halves(recordings: &[Recording]) -> [Vec<Recording>; 2] {
    let (mut halves, mut counts) = ([Vec::new(), Vec::new()], BTreeMap::<&str, usize>::new());
    for recording in recordings {
        let count = counts.entry(&recording.kind).or_default();
        halves[*count % 2].push(recording.clone());
        *count += 1;
    }
    halves
}

fn print(cluster: &str, case: &str, learned: &[Figures], exact: &[Figures]) {
    let total = |runs: &[Figures], figure: fn(&Figures) -> f64| runs.iter().map(figure).sum::<f64>();
    let ratio = total(learned, |run| run.makespan) / total(exact, |run| run.makespan);
    let percent = |figure| total(learned, figure) / total(learned, |run| run.worked) * 100.0;
    let (lost, paused) = (percent(|run| run.lost), percent(|run| run.paused));
    println!("{cluster:8} {case:44} {ratio:10.2} {lost:9.2}% {paused:7.1}%");
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let [file, late_pauses, clusters @ ..] = &arguments[..] else {
        println!("This needs a file of curves, the share of late pauses, and clusters such as 1x128 8x32.");
        return Ok(());
    };
    let (text, late_pauses) = (std::fs::read_to_string(file)?, late_pauses.parse()?);
    let all: Vec<Recording> = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let [first, second] = halves(&all);
    println!("{:8} {:44} {:>10} {:>10} {:>8}", "cluster", "case", "over exact", "work lost", "paused");
    for name in clusters {
        let (count, gibibytes) = name.split_once('x').ok_or("write a cluster as NODESxGIB")?;
        let (count, capacity, rng) = (count.parse()?, Bytes::gib(gibibytes.parse()?), &mut Rng::with_seed(1));
        let mut after = |taught: &[Recording], measured: &[Recording], knowledge| {
            let mut cluster = Cluster::new(count, capacity, late_pauses, rng);
            if !taught.is_empty() {
                cluster.run(taught, knowledge);
            }
            cluster.run(measured, knowledge)
        };
        let learned =
            [after(&first, &second, Knowledge::Requests), after(&second, &first, Knowledge::Requests)];
        let exact = [after(&[], &second, Knowledge::Exact), after(&[], &first, Knowledge::Exact)];
        print(name, "each half, after a run of the other", &learned, &exact);
        let exact = [after(&[], &all, Knowledge::Exact)];
        print(name, "all tasks, after a run of the same", &[after(&all, &all, Knowledge::Requests)], &exact);
        print(name, "all tasks, with no history", &[after(&[], &all, Knowledge::Requests)], &exact);
    }
    Ok(())
}
