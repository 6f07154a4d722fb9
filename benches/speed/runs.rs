//! Many live runs of one task each, which all wait behind one that fills the node, while `/metrics` is scraped.

use std::time::Duration;

use reqwest::Client;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::bench::{Bench, ratios};
use crate::daemons::{Daemon, wait_until};

const SUBMITTERS: usize = 8;
const SCRAPE_EVERY: Duration = Duration::from_millis(100);
const IDLE_TIME: Duration = Duration::from_secs(5);

/// Gives the keys of the task of the run with this number. The node has 1 GiB and 4 cpus.
type Keys = fn(usize) -> String;

const LOADS: [(&str, Keys); 4] = [
    ("memory", |_| "memory: 600MiB".into()),
    ("cpus", |_| "memory: 10MiB, cpus: 3".into()),
    ("mixed memory", |run| format!("memory: {}MiB, duration: 1s", 300 + run * 7 % 600)),
    ("named node", |run| format!("memory: 600MiB, nodes: [n1], outputs: [out/{run}]")),
];

#[derive(Clone)]
struct Api {
    client: Client,
    url: String,
    token: String,
}

impl Api {
    async fn post(&self, path: &str, body: String) -> Value {
        let request = self.client.post(format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token);
        request.body(body).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    async fn live_runs(&self) -> f64 {
        let metrics = self.client.get(format!("{}/metrics", self.url)).send().await.unwrap();
        let text = metrics.text().await.unwrap();
        text.lines().find_map(|line| line.strip_prefix("highwater_runs_live ")).unwrap().parse().unwrap()
    }
}

async fn submit_all(api: &Api, count: usize, keys: Keys, workdir: &str) {
    let mut submitters = JoinSet::new();
    for first in 0..SUBMITTERS {
        let (api, path) = (api.clone(), format!("runs?workdir={workdir}"));
        submitters.spawn(async move {
            for run in (first..count).step_by(SUBMITTERS) {
                let task = format!("{{ run: [touch, out/{run}], {} }}", keys(run));
                api.post(&path, format!("name: small\ntasks:\n  work: {task}\n")).await;
            }
        });
    }
    submitters.join_all().await;
}

/// Returns the coordinator's CPU seconds for submitting and running them all, and its peak MiB.
async fn run(load: &str, keys: Keys, count: usize) -> [f64; 2] {
    let bench = Bench::new();
    std::fs::create_dir(bench.path("out")).unwrap();
    let coordinator = Daemon::coordinator(&bench, &[]);
    let _agent = Daemon::agent(&bench, &coordinator, &["--name", "n1", "--memory", "1GiB", "--cpus", "4"]);
    wait_until(|| bench.json(&["nodes"])["nodes"][0]["state"] == "up");
    let api = Api {
        client: Client::builder().no_proxy().build().unwrap(),
        url: coordinator.url.clone(),
        token: std::fs::read_to_string(bench.path("state/admin.token")).unwrap().trim().into(),
    };
    let scraping = api.clone();
    let scraper = tokio::spawn(async move {
        loop {
            scraping.live_runs().await;
            sleep(SCRAPE_EVERY).await;
        }
    });
    let blocker =
        "name: blocker\ntasks:\n  wait: { run: [sleep, '3600'], memory: 800MiB, cpus: 2, duration: 1h }\n";
    let blocker = api.post("runs", blocker.into()).await;

    let cpu = || coordinator.process().cpu_seconds();
    let at_start = cpu();
    submit_all(&api, count, keys, bench.path("").to_str().unwrap()).await;
    let submitting = cpu() - at_start;
    assert_eq!(api.live_runs().await, count as f64 + 1.0);
    // The first reviews of the last runs count as part of their submission.
    sleep(Duration::from_secs(2)).await;
    let before_idling = cpu();
    sleep(IDLE_TIME).await;
    let idling = cpu() - before_idling;
    api.post(&format!("runs/{}/cancel", blocker["id"].as_str().unwrap()), String::new()).await;
    while api.live_runs().await > 0.0 {
        sleep(SCRAPE_EVERY).await;
    }
    let (total, peak) = (cpu() - at_start - idling, coordinator.process().peak_mib());
    scraper.abort();
    assert_eq!(std::fs::read_dir(bench.path("out")).unwrap().count(), count);
    let idle_percent = 100.0 * idling / IDLE_TIME.as_secs_f64();
    println!("{load:<14}{count:>6}{submitting:>10.2} s{total:>8.2} s{idle_percent:>8.1}%{peak:>7.0} MiB");
    [total, peak]
}

pub fn measure() {
    highwater_coordinator::install_tls_provider();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    println!("waiting for     runs  submitting    in all     idle       peak   (the coordinator's CPU time)");
    for (load, keys) in LOADS {
        let [few, many] = [500, 5000].map(|count| runtime.block_on(run(load, keys, count)));
        println!("Ten times the runs: {}", ratios(few, many));
    }
}
