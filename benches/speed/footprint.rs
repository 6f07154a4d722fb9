//! What an agent and its launcher take of a node: idle, and with 200 tasks.

use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::daemons::{Daemon, Process, wait_until};

const WATCH: Duration = Duration::from_secs(20);
/// New tasks are sampled more often.
const SETTLING: Duration = Duration::from_secs(10);

fn watch(name: &str, [agent, launcher]: [Process; 2]) {
    std::thread::sleep(SETTLING);
    let cpu = || agent.cpu_seconds() + launcher.cpu_seconds();
    let (began, before) = (Instant::now(), cpu());
    std::thread::sleep(WATCH);
    let share = (cpu() - before) / began.elapsed().as_secs_f64();
    // The launcher's pages of the program's file are mostly the agent's too, so they count once.
    let memory = agent.resident_mib() + launcher.private_mib();
    println!("{name:<26}{memory:>6.1} MiB{:>8.3}% of a core", share * 100.0);
}

pub fn measure() {
    let bench = Bench::new();
    let coordinator = Daemon::coordinator(&bench, &[]);
    let agent = Daemon::agent(&bench, &coordinator, &["--cpus", "200"]);
    let both = [agent.process(), agent.process().children()[0]];
    watch("An idle agent", both);
    let task = "{ foreach: { range: [1, 200] }, run: [sleep, '600'], memory: { start: 16MiB } }";
    bench.write("flow.yaml", format!("tasks: {{ sleep: {task} }}"));
    bench.json(&["run", "flow.yaml", "--detach"]);
    wait_until(|| both[1].children().len() == 200);
    watch("One that watches 200 tasks", both);
}
