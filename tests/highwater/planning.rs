//! `plan`, finish estimates and `explain`.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_plan_gives_the_critical_path_slack_and_a_later_finish_for_more_confidence,
        the_same_input_gives_the_same_plan,
        a_comparison_shows_what_memory_buys_and_what_does_not_fit,
        a_task_goes_to_the_node_that_ends_it_first,
        exported_names_are_labels_and_never_syntax,
        a_coordinator_plans_around_what_is_running,
        a_live_run_has_a_finish_estimate_and_an_ended_one_has_none,
        explain_names_the_parent_the_shortage_and_the_source_of_the_memory_figure,
    ],
}

/// On a node of 4 GiB, `long` and `short` cannot run together.
const DIAMOND: &str = "
defaults: { run: 'true', memory: 3GiB }
tasks:
  first: { duration: 10s }
  long: { duration: 60s, after: first }
  short: { duration: 20s, after: first }
  last: { duration: 10s, after: [long, short] }";

fn plan_for_nodes(machine: &Machine, workflow: &str, nodes: &str, flags: &[&str]) -> Printed {
    machine.write("flow.yaml", workflow);
    machine.write("nodes.yaml", format!("nodes: [{nodes}]"));
    machine.highwater(&[&["plan", "flow.yaml", "--cluster", "nodes.yaml"], flags].concat())
}

fn a_plan_gives_the_critical_path_slack_and_a_later_finish_for_more_confidence(machine: &mut Machine) {
    let plan =
        |flags: &[&str]| plan_for_nodes(machine, DIAMOND, "{ name: n1, memory: 8GiB, cpus: 2 }", flags);
    let [even, sure] = ["50%", "0.99"].map(|chance| plan(&["--json", "--confidence", chance]).json());
    assert_eq!(even["critical_path"], json!(["first", "long", "last"]));
    assert_eq!([&even["makespan_s"], &even["lower_bound_s"]], [80.0, 80.0]);
    assert_eq!([&even["tasks"]["long"]["slack_s"], &even["tasks"]["short"]["slack_s"]], [0.0, 40.0]);
    assert!(sure["finish_s"].as_f64() > even["finish_s"].as_f64());
    let shown = plan(&[]).stdout;
    let is_critical = |name| shown.lines().find(|line| line.starts_with(name)).unwrap().contains('█');
    assert!(is_critical("long") && !is_critical("short"), "{shown}");
    plan(&["--confidence", "100%"]).refused(2, "below 100%");
}

fn the_same_input_gives_the_same_plan(machine: &mut Machine) {
    let mut workflow = String::from("defaults: { run: 'true' }\ntasks:\n");
    for task in 0..14 {
        let (memory, duration) = (1 + task * 5 % 7, 10 + task * 37 % 53);
        let after = if task > 5 { format!("t{}", task * 3 % 5) } else { String::new() };
        writeln!(workflow, "  t{task}: {{ memory: {memory}GiB, duration: {duration}s, after: [{after}] }}")
            .unwrap();
    }
    let nodes = "{ name: n1, memory: 8GiB, cpus: 4 }, { name: n2, memory: 9GiB, cpus: 4 }";
    let [one, other] = [(); 2].map(|()| plan_for_nodes(machine, &workflow, nodes, &["--json"]));
    // If the plan had reached its lower bound, the search would have stopped before it made any random choice.
    assert!(one.json()["makespan_s"].as_f64() > one.json()["lower_bound_s"].as_f64());
    assert_eq!(one.stdout, other.stdout);
}

fn a_comparison_shows_what_memory_buys_and_what_does_not_fit(machine: &mut Machine) {
    let flags = ["--compare", "8GiB,1GiB", "--json"];
    let comparison = plan_for_nodes(machine, DIAMOND, "{ name: n1, memory: 4GiB, cpus: 2 }", &flags).json();
    let plans = comparison["plans"].as_array().unwrap();
    let find = |policy: &str, memory: Value| {
        plans.iter().find(|it| it["policy"] == policy && it["node_memory_bytes"] == memory).unwrap()
    };
    assert_eq!(plans.len(), 12);
    assert_eq!(find("flow", Value::Null)["makespan_s"], 100.0);
    assert_eq!(find("full-parallel", Value::Null)["makespan_s"], 80.0);
    assert_eq!(find("flow", json!(8_u64 << 30))["makespan_s"], 80.0);
    assert!(text(&find("flow", json!(1 << 30))["reason"]).contains("needs 3 GiB"));
    plan_for_nodes(machine, DIAMOND, "{ name: n1, memory: 1GiB, cpus: 2 }", &["--compare"])
        .refused(2, "needs 3 GiB");
}

fn a_task_goes_to_the_node_that_ends_it_first(machine: &mut Machine) {
    let nodes = "{ name: slow, memory: 16GiB, cpus: 2 }, { name: fast, memory: 4GiB, cpus: 2, speed: 2 }";
    let long = &plan_for_nodes(machine, DIAMOND, nodes, &["--json"]).json()["tasks"]["long"];
    assert_eq!((text(&long["node"]), long["end_s"].as_f64()), ("fast", Some(35.0)));
}

fn exported_names_are_labels_and_never_syntax(machine: &mut Machine) {
    let workflow = r#"
defaults: { run: 'true', memory: 1GiB, duration: 5s }
tasks: { 'a" -> <b>\': {}, end: { after: 'a" -> <b>\' } }"#;
    let export = |format| {
        plan_for_nodes(machine, workflow, "{ name: n1, memory: 4GiB, cpus: 2 }", &["--export", format]).stdout
    };
    let (dot, mermaid) = (export("dot"), export("mermaid"));
    assert!(dot.contains(r#"t0 [label="a&#34; -&#62; &#60;b&#62;\\\n1 GiB, 5s""#), "{dot}");
    assert!(dot.contains("t0 -> t1 [penwidth=3]"), "{dot}");
    assert!(mermaid.contains(r#"t0["a#34; -#62; #60;b#62;#92;<br>1 GiB, 5s"]"#), "{mermaid}");
    assert!(mermaid.contains("t0 ==> t1"), "{mermaid}");
}

/// Starts a run whose first task has most of the node until `go` exists, and is expected to take an hour.
fn start_busy(machine: &Machine) -> String {
    let id = machine.start(
        "
defaults: { run: 'true', duration: 10m }
tasks:
  busy: { run: helper mark began await go, memory: 800MiB, duration: 1h }
  child: { after: busy, memory: { start: 64MiB } }
  large: { memory: 700MiB }",
    );
    machine.await_file("began");
    id
}

fn a_coordinator_plans_around_what_is_running(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    start_busy(machine);
    let start_with = |memory: &str| {
        machine
            .write("next.yaml", format!("tasks: {{ t: {{ run: 'true', memory: {memory}, duration: 1m }} }}"));
        machine.json(&["plan", "next.yaml"])["tasks"]["t"]["start_s"].as_f64().unwrap()
    };
    assert!(start_with("100MiB") < 1.0 && start_with("500MiB") > 1800.0);
}

fn a_live_run_has_a_finish_estimate_and_an_ended_one_has_none(machine: &mut Machine) {
    let id = start_busy(machine);
    let run = eventually_some("there is an estimate", || {
        Some(machine.json(&["status", &id])).filter(|run| run["finish_estimate"].is_object())
    });
    let after_submission = |key: &str| time(&run["finish_estimate"][key]) - time(&run["submitted_at"]);
    let (expected, likely) = (after_submission("expected_at"), after_submission("likely_by"));
    assert!((3600..7200).contains(&expected.as_secs()) && likely > expected, "{run:#}");
    assert!(machine.highwater(&["status", &id]).stdout.contains("left, and likely under"));
    machine.write("go", "");
    assert_eq!(machine.await_run(&id).get("finish_estimate"), Some(&Value::Null));
}

fn explain_names_the_parent_the_shortage_and_the_source_of_the_memory_figure(machine: &mut Machine) {
    let id = start_busy(machine);
    let explain = |task| machine.json(&["explain", &id, task]);
    let child = eventually_some("child has a start", || {
        Some(explain("child")).filter(|it| it["starts_at"].is_string())
    });
    assert_eq!((&child["waits_for"], text(&child["basis"])), (&json!(["busy"]), "first_guess"));
    assert!((time(&child["starts_at"]) - time(&explain("busy")["starts_at"])).as_secs() > 3000);
    let large = machine.highwater(&["explain", &id, "large"]).stdout;
    assert!(
        large.contains("700 MiB of memory (224 MiB is free)") && large.contains("the fixed size"),
        "{large}"
    );
    machine.highwater(&["explain", &id, "larg"]).refused(2, "Did you mean `large`?");
    machine.write("go", "");
    machine.await_run(&id);
    let ended = explain("child");
    assert_eq!((text(&ended["state"]), text(&ended["basis"])), ("succeeded", "first_guess"));
}
