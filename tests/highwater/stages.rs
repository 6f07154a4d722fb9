//! Plans and real runs follow the stages of the ASPIDE report's three examples.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [plans_and_real_runs_follow_all_nine_tables],
}

macro_rules! data {
    ($($part:expr),+) => { include_str!(concat!("../../coordinator/scheduler/tests/data/stages/", $($part),+)) };
}

macro_rules! example {
    ($name:literal) => {
        ($name, data!($name, ".yaml"), data!($name, ".cluster.json"))
    };
}

fn sets(stages: &Value) -> Vec<BTreeSet<&str>> {
    stages
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| stage.as_array().unwrap().iter().map(text).collect())
        .collect()
}

/// Divides every size in the workflow by twelve, so that it fits on any machine.
fn shrunk(text: &str) -> String {
    let pieces = text.split_inclusive("MiB").map(|piece| match piece.strip_suffix("MiB") {
        Some(start) => {
            let before = start.trim_end_matches(|c: char| c.is_ascii_digit());
            format!("{before}{}KiB", start[before.len()..].parse::<u64>().unwrap() * 85)
        }
        None => piece.into(),
    });
    pieces.collect()
}

fn plans_and_real_runs_follow_all_nine_tables(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "1300MiB");
    let expected: Value = serde_json::from_str(data!("expected.json")).unwrap();
    for (name, workflow, cluster) in [example!("example1"), example!("example2"), example!("example3")] {
        for policy in ["full-parallel", "idm", "c-idm"] {
            let stages = sets(&expected[name][policy]);
            machine.write("paper.yaml", workflow);
            machine.write("cluster.json", cluster);
            let plan = machine.json(&["plan", "paper.yaml", "--cluster", "cluster.json", "--policy", policy]);
            assert_eq!(sets(&plan["stages"]), stages, "the plan of {name} under {policy}");

            // Each run has a name of its own, so that it has no history and starts from the file's figures.
            let real =
                shrunk(workflow).replace("name: ", &format!("name: {policy}-")).replace("true", "sleep 0.1");
            let node: Value = serde_json::from_str(&shrunk(cluster)).unwrap();
            let run =
                machine.run(&real, &["--policy", policy, "--memory", text(&node["nodes"][0]["memory"])]);
            let times = |stage: &BTreeSet<&str>, key| -> BTreeSet<String> {
                stage.iter().map(|task| text(&last(&run["tasks"][*task])[key]).into()).collect()
            };
            for (index, stage) in stages.iter().enumerate() {
                assert!(stage.iter().all(|task| last(&run["tasks"][*task])["stage"] == index + 1), "{run:#}");
                let (starts, ends) = (times(stage, "started_at"), times(stage, "ended_at"));
                assert!(starts.last() < ends.first(), "{stage:?} did not run together: {run:#}");
                let next = stages.get(index + 1).map(|next| times(next, "started_at"));
                assert!(
                    next.is_none_or(|next| ends.last() <= next.first()),
                    "{stage:?} was not waited for: {run:#}"
                );
            }
        }
    }
}
