//! One coordinator with up to 1,000 agents on loopback. Each is the real reconciler and HTTP link, around a launcher
//! that only waits out its tasks. Nodes have 8 cpus. Tasks either last a millisecond, so that the coordinator sets the
//! pace, or so long that about 3,000 end each second, each with a report of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_agent::protocol::{Command, Event, Snapshot};
use highwater_agent::reconcile::{Identity, Reconciler};
use highwater_agent::{HttpLink, Link};
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::link::{AttemptResult, End, Ended, Usage};
use highwater_common::units::{Bytes, Cpus};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::bench::{Bench, ratios};
use crate::daemons::{Daemon, wait_until};

const CPUS: u32 = 8;
const TASKS_PER_SECOND: u32 = 3000;
const KINDS: usize = 20;
const ASK_EVERY: Duration = Duration::from_millis(10);

fn reconciler(number: u32) -> Reconciler {
    let (node, agent) = (format!("n{number}").as_str().into(), Uuid::new_v4());
    let identity = Identity { node, agent, epoch: 1, cpus: Cpus::whole(CPUS), resources: BTreeMap::new() };
    let (outside, running, ended, scratch) = Default::default();
    let (launcher, memory, enforcement) = (Uuid::new_v4(), Bytes::gib(64), Enforcement::CgroupV2);
    Reconciler::new(
        identity,
        Snapshot {
            revision: highwater_common::link::REVISION,
            launcher,
            program: None,
            memory,
            outside,
            enforcement,
            notice: None,
            running,
            ended,
            scratch,
            datasets: Vec::new(),
        },
    )
}

/// As the agent's own loop does it.
async fn simulate(number: u32, link: Arc<HttpLink>, mean: Duration) {
    let (mut agent, mut rng) = (reconciler(number), fastrand::Rng::with_seed(number.into()));
    let (mut exchanges, mut running) = (JoinSet::new(), BTreeSet::<(Instant, _, _, _, _)>::new());
    loop {
        if exchanges.is_empty() || (agent.has_news() && exchanges.len() < 3) {
            let (link, report) = (link.clone(), agent.report());
            exchanges.spawn(async move { (report.stamp, link.exchange(report).await) });
        }
        let next = running.first().map(|(end, ..)| *end);
        tokio::select! {
            Some(exchange) = exchanges.join_next() => {
                let (answered, orders) = exchange.unwrap();
                let Ok(orders) = orders else {
                    agent.on_failure();
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                for command in agent.on_orders(answered, orders).commands {
                    let Command::Start(launch) = command else { continue };
                    let (length, used) = (mean.mul_f64(0.5 + rng.f64()), Bytes::mib(rng.u64(900..1100)));
                    let (attempt, reserved) = (launch.attempt, launch.reservation);
                    running.insert((Instant::now() + length, attempt, length, used, reserved));
                    let (cap, heap, age) = (reserved, Bytes::ZERO, Duration::ZERO);
                    agent.on_event(Event::Usage(vec![Usage { attempt, used, reserved, cap, heap, age, paused_for: Duration::ZERO, pause: None }]));
                }
            }
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                let (_, attempt, duration, used, reserved) = running.pop_first().unwrap();
                let (peak, cpu_time, plain) = (Some(used), Some(duration), AttemptResult::unmeasured(Outcome::Succeeded, ""));
                let result = AttemptResult { reason: None, exit_code: Some(0), peak, duration, cpu_time, reserved, ..plain };
                agent.on_event(Event::Ended(Ended { attempt, end: End::Ran(Box::new(result)) }));
            }
        }
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Until the run ends: the milliseconds of each answer of `/health`, and of its summary.
async fn ask(url: &str, token: &str, run: &str) -> [Vec<f64>; 2] {
    let (client, mut times) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), [Vec::new(), Vec::new()]);
    'asking: loop {
        for (path, times) in ["/health".into(), format!("/api/v1/runs/{run}")].iter().zip(&mut times) {
            sleep(ASK_EVERY).await;
            let began = Instant::now();
            let response = client.get(format!("{url}{path}")).bearer_auth(token).send().await.unwrap();
            let answer: Value = response.error_for_status().unwrap().json().await.unwrap();
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            if answer["ended_at"].is_string() {
                assert_eq!(answer["state"], "succeeded");
                break 'asking;
            }
        }
    }
    times
}

/// The coordinator's CPU seconds, from the submission until the end is on disk, and its peak MiB.
fn run(tasks: usize, nodes: u32, length: Duration) -> [f64; 2] {
    let bench = Bench::new();
    let coordinator = Daemon::coordinator(&bench, &[]);
    let [agents, admin] = ["agent", "admin"]
        .map(|name| std::fs::read_to_string(bench.path(format!("state/{name}.token"))).unwrap());
    let (url, (stop, stopped)) = (coordinator.url.clone(), tokio::sync::oneshot::channel::<()>());
    let fleet = std::thread::spawn(move || {
        runtime().block_on(async {
            for number in 0..nodes {
                let link =
                    HttpLink::new(reqwest::Client::builder().no_proxy().tls_certs_only([]), &url, &agents)
                        .unwrap();
                tokio::spawn(simulate(number, Arc::new(link), length));
            }
            _ = stopped.await;
        });
    });
    wait_until(|| bench.json(&["nodes"])["nodes"].as_array().unwrap().len() == nodes as usize);
    let lines: String = (0..tasks)
        .map(|task| format!("  t{task}: {{ run: [work, '{task}'], kind: k{} }}\n", task % KINDS))
        .collect();
    bench.write("flow.yaml", format!("tasks:\n{lines}"));

    let (before, began) = (coordinator.process().cpu_seconds(), Instant::now());
    let id = bench.json(&["submit", "flow.yaml"])["id"].as_str().unwrap().to_owned();
    let [health, summary] = runtime().block_on(ask(&coordinator.url, admin.trim(), &id)).map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() * 99 / 100]
    });
    let (cpu, peak) = (coordinator.process().cpu_seconds() - before, coordinator.process().peak_mib());
    println!(
        "{tasks:>7}{nodes:>7}{:>8.3} s{:>8.1} s{cpu:>8.1} s{:>14.0}{peak:>7.0} MiB{health:>8.1} ms{summary:>8.1} ms",
        length.as_secs_f64(),
        began.elapsed().as_secs_f64(),
        tasks as f64 / cpu
    );
    drop(stop);
    fleet.join().unwrap();
    [cpu, peak]
}

pub fn measure() {
    highwater_coordinator::install_tls_provider();
    let (_, most) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most, most).unwrap();
    println!(
        "  tasks  nodes      each      time       CPU  tasks/CPU s       peak    /health    summary   (99th percentiles)"
    );
    run(100_000, 1000, Duration::from_millis(1));
    let paced = |nodes| Duration::from_secs(1) * nodes * CPUS / TASKS_PER_SECOND;
    let [few_tasks, few_nodes, whole] = [(10_000, 100), (100_000, 100), (100_000, 1000)]
        .map(|(tasks, nodes)| run(tasks, nodes, paced(nodes)));
    println!("Ten times the tasks: {}", ratios(few_tasks, few_nodes));
    println!("Ten times the nodes: {}", ratios(few_nodes, whole));
}
