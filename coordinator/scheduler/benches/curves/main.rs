//! How soon recorded tasks end when their memory is learned, beside a run that knows each peak and duration exactly.
//!
//! `cargo bench -p highwater-scheduler --bench curves -- CURVES.jsonl LATE_PAUSES NODESxGIB[xCOPIES]...`, as in
//! `curves.jsonl 0.01 1x128 8x32x3`. The file is one that `highwater history import` reads as curves. LATE_PAUSES is
//! the share of attempts that are killed if they ever have to be stopped. A measured run has COPIES of each task, which
//! lets memory bind on a large cluster. The scheduler and the agent's ledger are real, and the processes are simulated.

mod cluster;
mod node;

use std::collections::BTreeMap;
use std::error::Error;

use fastrand::Rng;
use highwater_common::units::Bytes;

use self::cluster::{Cluster, Figures, Knowledge};
use self::node::Recording;

/// The tasks that are learned from, and those that are then measured.
type Pair<'a> = (&'a [Recording], &'a [Recording]);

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

/// Returns a time that no scheduler could beat: that of the longest task, or that for which the tasks fill the memory.
fn lower_bound(recordings: &[Recording], memory: f64) -> f64 {
    let byte_seconds = |it: &Recording| {
        it.curve_bytes.iter().map(|step| step.as_f64()).sum::<f64>() * it.duration_s
            / it.curve_bytes.len() as f64
    };
    let filling = recordings.iter().map(byte_seconds).sum::<f64>() / memory;
    recordings.iter().map(|it| it.duration_s).fold(filling, f64::max)
}

/// The nodes, and how many copies of each task a measured run has.
struct Setting {
    nodes: usize,
    capacity: Bytes,
    copies: usize,
    late_pauses: f64,
}

impl Setting {
    fn parse(text: &str, late_pauses: f64) -> Result<Self, Box<dyn Error>> {
        let (nodes, gibibytes, copies) = match text.split('x').collect::<Vec<_>>()[..] {
            [nodes, gibibytes] => (nodes, gibibytes, "1"),
            [nodes, gibibytes, copies] => (nodes, gibibytes, copies),
            _ => return Err("write a cluster as NODESxGIB or NODESxGIBxCOPIES".into()),
        };
        let capacity = Bytes::gib(gibibytes.parse()?);
        Ok(Self { nodes: nodes.parse()?, capacity, copies: copies.parse()?, late_pauses })
    }

    /// Returns one row of figures for all the pairs together.
    fn measure(&self, pairs: &[Pair]) -> String {
        let rng = &mut Rng::with_seed(1);
        let mut cluster = || Cluster::new(self.nodes, self.capacity, self.late_pauses, rng);
        let (mut learned, mut exact, mut bound) = (Vec::new(), 0.0, 0.0);
        for (taught, measured) in pairs {
            let measured = vec![*measured; self.copies].concat();
            exact += cluster().run(&measured, Knowledge::Exact).makespan;
            bound += lower_bound(&measured, self.capacity.as_f64() * self.nodes as f64);
            let mut cluster = cluster();
            if !taught.is_empty() {
                cluster.run(taught, Knowledge::Requests);
            }
            learned.push(cluster.run(&measured, Knowledge::Requests));
        }
        let total = |figure: fn(&Figures) -> f64| learned.iter().map(figure).sum::<f64>();
        let percent = |figure| total(figure) / total(|run| run.worked) * 100.0;
        let (lost, paused) = (percent(|run| run.lost), percent(|run| run.paused));
        format!("{:10.2} {:11.2} {lost:9.2}% {paused:7.1}%", total(|run| run.makespan) / exact, bound / exact)
    }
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
    let cases: [(_, &[Pair]); _] = [
        ("each half, after a run of the other", &[(&first, &second), (&second, &first)]),
        ("all tasks, after a run of the same", &[(&all, &all)]),
        ("all tasks, with no history", &[(&[], &all)]),
    ];
    println!("{:8} {:36} over exact lower bound  work lost   paused", "cluster", "case");
    for name in clusters {
        let setting = Setting::parse(name, late_pauses)?;
        for (case, pairs) in cases {
            println!("{name:8} {case:36} {}", setting.measure(pairs));
        }
    }
    Ok(())
}
