//! The files of `examples/`, run as their comments say.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [the_example_stays_in_its_bound_and_its_second_run_reserves_little],
    [Nothing] => [
        every_example_has_a_test_and_says_how_to_run_it,
        foreach, pipe, primes, resume, sample, scratch, sheet, split, tune, r#use, variants,
    ],
    [Program("bwrap")] => [container],
}

/// Returns the text of each example, by the stem of its file name.
pub fn all() -> BTreeMap<String, String> {
    let entries = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    files
        .map(|path| (path.file_stem().unwrap().display().to_string(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

pub fn copy_all(machine: &Machine) {
    all().iter().for_each(|(name, text)| machine.write(&format!("{name}.yaml"), text));
}

#[track_caller]
fn run(machine: &Machine, name: &str, flags: &[&str]) -> Value {
    if !machine.has("words.yaml") {
        copy_all(machine);
    }
    let run = machine.json(&[&["run", &format!("{name}.yaml")], flags].concat());
    assert_state(&run, "succeeded");
    run
}

/// Returns the names of the tasks that have this prefix and had an attempt.
fn started<'a>(run: &'a Value, prefix: &str) -> Vec<&'a str> {
    let started = tasks(run).filter(|(name, task)| name.starts_with(prefix) && !attempts(task).is_empty());
    let mut names: Vec<&str> = started.map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names
}

#[track_caller]
fn assert_script_succeeds(machine: &Machine, script: &str) {
    let printed = machine.shell(&format!("set -euo pipefail; export LC_ALL=C; {script}"));
    assert_eq!(printed.code, Some(0), "{script}: {printed:?}");
}

fn every_example_has_a_test_and_says_how_to_run_it(_: &mut Machine) {
    let tests: Vec<String> = trials().iter().map(|trial| trial.name().replace("r#", "")).collect();
    for (name, text) in all() {
        assert!(name == "words" || tests.contains(&format!("example::{name}")), "{name} has no test");
        assert!(text.contains(&format!("#   highwater run examples/{name}.yaml")), "{name}");
    }
}

fn foreach(machine: &mut Machine) {
    let run = run(machine, "foreach", &[]);
    assert_eq!(
        started(&run, "verify"),
        [1, 2, 3, 4].map(|day| format!("verify[foreach.out/logs/day {day}.txt]"))
    );
    assert_state(&run["tasks"]["sweep[0]"], "failed");
    let report = machine.read("foreach.out/report.txt");
    let starts: Vec<&str> = report.lines().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(starts, ["10000", "level 1", "level 9"]);
}

fn sheet(machine: &mut Machine) {
    run(machine, "sheet", &[]);
    assert_eq!(
        machine.read("sheet.out/report.txt"),
        "Ada has 1628 after 10 years\nAda has 4321 after 30 years\n\
         Lin, Bo has 3047 after 10 years\nLin, Bo has 4528 after 30 years\n"
    );
}

fn split(machine: &mut Machine) {
    let run = run(machine, "split", &[]);
    assert_eq!(started(&run, "sort"), ["sort[1]", "sort[2]", "sort[3]", "sort[4]", "sort[join]"]);
    assert!(started(&run, "compress").contains(&"compress[2]"), "{run:#}");
    assert_script_succeeds(
        machine,
        "cd split.out; zcat numbers.txt.gz | cmp numbers.txt; seq 500000 | cmp sorted.txt",
    );
}

fn pipe(machine: &mut Machine) {
    let run = run(machine, "pipe", &[]);
    assert_eq!(machine.read("pipe.out/counts.txt"), " 200000 page0\n 200000 page1\n 200000 page2\n");
    let peak = |step: usize| mebibytes(&last(&run["tasks"]["count"])["steps"][step]["peak_bytes"]);
    assert!(peak(1) > 2.0 * peak(0), "{run:#}");
}

fn primes(machine: &mut Machine) {
    run(machine, "primes", &["--set", "limit=5000"]);
    assert_eq!(machine.read("primes.out/count.txt"), "669 primes up to 5000\n");
}

fn r#use(machine: &mut Machine) {
    let run = run(machine, "use", &[]);
    assert_eq!(started(&run, "small"), ["small/count", "small/find"]);
    assert_eq!(
        machine.read("use.out/report.txt"),
        "25 primes up to 100\n168 primes up to 1000\n1229 primes up to 10000\n"
    );
}

fn scratch(machine: &mut Machine) {
    run(machine, "scratch", &[]);
    assert_eq!(machine.read("scratch.out/report.txt"), "402130 hold a 0\n468559 hold a 7\n");
}

fn container(machine: &mut Machine) {
    run(machine, "container", &[]);
    assert_eq!(machine.read("container.out/seen.txt"), "This is a very small system, with:\nbash\nls\n");
}

fn resume(machine: &mut Machine) {
    assert_eq!(started(&run(machine, "resume", &[]), "").len(), 4);
    assert_eq!(started(&run(machine, "resume", &["--resume"]), ""), [""; 0]);
    std::fs::remove_file(machine.path("resume.out/odd.sum")).unwrap();
    assert_eq!(started(&run(machine, "resume", &["--resume"]), ""), ["sum[odd]", "total"]);
    assert_eq!(machine.read("resume.out/total.txt"), "500500\n");
}

fn sample(machine: &mut Machine) {
    let first = run(machine, "sample", &[]);
    assert!(started(&first, "sort[sample").len() >= 2, "{first:#}");
    assert_script_succeeds(machine, "cd sample.out; sort --reverse numbers.txt | cmp sorted.txt");
    assert_eq!(started(&run(machine, "sample", &[]), "sort[sample"), [""; 0]);
}

fn tune(machine: &mut Machine) {
    run(machine, "tune", &[]);
    let search = machine.json(&["tune", "tune.yaml", "sort"]);
    assert_eq!((&search["runs"], &search["failed"]), (&8.into(), &Value::Array(vec![])), "{search:#}");
    assert_eq!(started(&run(machine, "tune", &[]), "sort"), [format!("sort[{}]", text(&search["choice"]))]);
    assert_script_succeeds(machine, "seq 300000 | sort | cmp tune.out/sorted.txt");
}

fn variants(machine: &mut Machine) {
    let run = run(machine, "variants", &[]);
    assert_eq!(started(&run, "call[bee"), ["call[bee,chr1]", "call[bee,chr2]", "call[bee,chr3]"]);
    assert_eq!(machine.read("variants.out/report.txt"), "ant control 60\nbee treated 120\ncat treated 300\n");
}

const EXAMPLE: &str = include_str!("../../examples/words.yaml");

fn the_example_stays_in_its_bound_and_its_second_run_reserves_little(machine: &mut Machine) {
    assert!(!EXAMPLE.contains("memory:"));
    let [first, second] = [(); 2].map(|()| machine.run(EXAMPLE, &["--memory", "400MiB"]));
    for run in [&first, &second] {
        assert_state(run, "succeeded");
        // Under a cgroup, tasks with forecasts may overlap though their likely peaks add up to more.
        assert!(!machine.is_under_watchdog() || most_reserved(&[run]) <= 400.0, "{run:#}");
    }
    let peak = |task| mebibytes(&last(task)["peak_bytes"]);
    assert!(
        tasks(&second).map(|(_, task)| peak(task)).sum::<f64>() > 600.0,
        "memory does not bind: {second:#}"
    );
    for (name, task) in tasks(&second) {
        let reserved = mebibytes(&attempts(task)[0]["reserved_bytes"]);
        assert!(reserved <= 1.5 * peak(task) + 32.0, "{name} reserved {reserved} MiB for {}", peak(task));
    }
    assert_eq!(machine.read("words.out/report.txt").lines().count(), 14);
}
