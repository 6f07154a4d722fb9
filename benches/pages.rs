//! How long the pages of a run of 100,000 tasks take to open: while it runs, and once it has ended.
//!
//! The tasks really run. It needs curl, and Chromium for the time until a page is drawn.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use bench::{Bench, HIGHWATER, median};
use serde_json::{Map, Value, json};

const TASKS: usize = 100_000;
const ROUNDS: usize = 5;

/// Ten layers, in which each task waits for two of the layer before.
fn workflow() -> Value {
    let width = TASKS / 10;
    let task = |number: usize| {
        let after = [0, 1].map(|step| number.checked_sub(width + step).map(|parent| format!("t{parent}")));
        (format!("t{number}"), json!({ "after": after.into_iter().flatten().collect::<Vec<_>>() }))
    };
    json!({ "defaults": { "run": ["true"], "kind": "true" }, "tasks": (0..TASKS).map(task).collect::<Map<_, _>>() })
}

/// Starts `highwater ui`, and returns it with the address that it prints.
fn start_ui(bench: &Bench, run: &[&str]) -> (Child, String) {
    let mut command = bench.command(&HIGHWATER, &[&["ui", "--no-browser"], run].concat());
    let mut ui = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let url = BufReader::new(ui.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (ui, url)
}

fn main() {
    let bench = Bench::new();
    let (mut ui, ticket) = start_ui(&bench, &[]);
    let site = ticket.split_once("/sign-in").unwrap().0;
    let fetch = |url: &str| {
        bench.time(
            "curl",
            &["--fail", "--noproxy", "*", "--cookie", "jar", "--cookie-jar", "jar", "--output", "page", url],
        )
    };
    fetch(&ticket);
    let measure = |name: &str, path: &str| {
        let seconds = median((0..ROUNDS).map(|_| fetch(&format!("{site}{path}"))));
        println!("{name:<28}{seconds:>6.2} s{:>7} KiB", bench.path("page").metadata().unwrap().len() >> 10);
    };
    bench.write("flow.json", workflow().to_string());
    let id = bench.json(&["run", "flow.json", "--detach"])["id"].as_str().unwrap().to_owned();
    measure("The run, just begun", &format!("/runs/{id}"));
    assert_eq!(bench.json(&["status", &id, "--watch"])["counts"]["succeeded"], TASKS);
    measure("The run, ended", &format!("/runs/{id}"));
    measure("One of its tasks", &format!("/runs/{id}/task?name=t50000"));
    measure("Its kind", "/kind?name=true");
    measure("Its report", &format!("/runs/{id}/report"));

    let in_browser = |run: &[&str]| {
        let (mut ui, url) = start_ui(&bench, run);
        let profile = format!("--user-data-dir={}", bench.path("profile").display());
        let flags = [
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--screenshot",
        ];
        let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "--disable-sync" };
        let seconds = bench.time("chromium", &[&flags[..], &[sandbox, &profile, &url]].concat());
        ui.kill().and_then(|()| ui.wait()).unwrap();
        seconds
    };
    let [empty, whole] = [&[][..], &[&id[..]]].map(|run| median((0..ROUNDS).map(|_| in_browser(run))));
    println!(
        "Chromium, from its start to a picture: {whole:.2} s for the run, and {empty:.2} s for the idle cluster"
    );
    ui.kill().and_then(|()| ui.wait()).unwrap();
}
