//! How well the risk score foretells faults, beside a count of recent ones.
//!
//! `cargo bench -p highwater-scheduler --bench risk -- FAULTS.json NODES`, with a trace in the format of
//! InfiniteHBD-Trace and the number of nodes that it covers. Each day, every node that is up is scored for a fault in
//! the next 24 hours.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use highwater_common::api::Symptom;
use highwater_common::units::Time;
use highwater_scheduler::Risk;
use serde::Deserialize;

#[derive(Deserialize)]
struct Event {
    node_id: String,
    /// In days.
    event_time: f64,
    event_type: String,
}

fn time(day: f64) -> Time {
    Time::EPOCH + Duration::from_secs_f64(day * 86_400.0)
}

/// The chance that a node which fails has a higher score than one that does not. A tie counts half.
fn auroc(mut cases: Vec<(f64, bool)>) -> f64 {
    cases.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut sound, mut failing) = (0.0, 0.0, 0.0);
    for tied in cases.chunk_by(|a, b| a.0 == b.0) {
        let failed = tied.iter().filter(|case| case.1).count() as f64;
        let others = tied.len() as f64 - failed;
        wins += failed * (sound + others / 2.0);
        (sound, failing) = (sound + others, failing + failed);
    }
    wins / (sound * failing)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let [file, nodes] = &arguments[..] else {
        println!("This needs a trace of faults, and its number of nodes.");
        return Ok(());
    };
    let mut events: Vec<Event> = serde_json::from_slice(&std::fs::read(file)?)?;
    events.sort_by(|a, b| a.event_time.total_cmp(&b.event_time));
    let mut by_node = BTreeMap::<&str, Vec<&Event>>::new();
    events.iter().for_each(|event| by_node.entry(&event.node_id).or_default().push(event));
    let mut histories: Vec<Vec<&Event>> = by_node.into_values().collect();
    histories.resize(nodes.parse::<usize>()?.max(histories.len()), Vec::new());

    let last = events.last().ok_or("the trace is empty")?.event_time;
    let mut cases = [Vec::new(), Vec::new(), Vec::new()];
    for day in (0..).map(f64::from).take_while(|day| day + 1.0 <= last) {
        for history in &histories {
            let starts =
                || history.iter().filter(|it| it.event_type == "fault_start").map(|it| it.event_time);
            let past = || starts().filter(|start| *start <= day);
            let is_up = 2 * past().count() <= history.iter().filter(|it| it.event_time <= day).count();
            let mut risk = Risk::default();
            past().for_each(|start| risk.add(time(start), Symptom::Loss));
            let count = |days: f64| past().filter(|start| day - start < days).count() as f64;
            let fails = starts().any(|start| start > day && start <= day + 1.0);
            for (cases, score) in cases.iter_mut().zip([risk.score(time(day)), count(30.0), count(7.0)]) {
                cases.extend(is_up.then_some((score, fails)));
            }
        }
    }
    for (name, cases) in ["risk score", "faults in 30 days", "faults in 7 days"].into_iter().zip(cases) {
        println!("{name:18} AUROC {:.3}", auroc(cases));
    }
    Ok(())
}
