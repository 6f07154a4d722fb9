//! `highwater why`, on projects that real runs have made.

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_file_is_traced_to_the_raw_data_from_a_subfolder_of_a_moved_project,
        changes_since_are_named,
        a_large_gather_is_folded_and_hides_no_change,
        files_in_folders_and_outside_the_project_are_found,
        a_temporary_file_and_a_split_lead_on_to_their_inputs,
        an_adopted_file_is_said_to_be_adopted,
        a_node_answers_for_a_coordinator_and_only_to_a_token_that_may_run_tasks,
    ],
    [Root] => [a_node_reads_only_what_the_tokens_user_may],
}

const DIAMOND: &str = r#"name: diamond
params: { word: hello, other: x }
tasks:
  clean: { run: sh clean.sh <raw.txt >clean.txt, inputs: raw.txt, outputs: clean.txt }
  left: { run: 'echo "$param_word" | cat - clean.txt >left.txt', inputs: clean.txt, outputs: left.txt }
  right: { run: 'echo $param_other | cat - clean.txt >right.txt', inputs: clean.txt, outputs: right.txt }
  both: { run: cat left.txt right.txt >out/both.txt, inputs: [left.txt, right.txt], outputs: out/both.txt }"#;

fn write_diamond(machine: &Machine) {
    machine.write("project/flow.yaml", DIAMOND);
    machine.write("project/raw.txt", "b\na\n");
    machine.write("project/clean.sh", "sort");
}

fn run_diamond(machine: &Machine) {
    write_diamond(machine);
    machine.highwater(&["run", "project/flow.yaml"]).succeeded();
}

fn names(lineage: &Value) -> Vec<&str> {
    lineage["tasks"].as_array().unwrap().iter().map(|task| text(&task["task"])).collect()
}

#[track_caller]
fn task<'a>(lineage: &'a Value, name: &str) -> &'a Value {
    let found = lineage["tasks"].as_array().unwrap().iter().find(|task| task["task"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {lineage:#}"))
}

#[track_caller]
fn input<'a>(lineage: &'a Value, reader: &str, path: &str) -> &'a Value {
    let found = task(lineage, reader)["inputs"].as_array().unwrap().iter().find(|file| file["path"] == path);
    found.unwrap_or_else(|| panic!("{reader} has no {path} in {lineage:#}"))
}

#[track_caller]
fn assert_says(printed: &Printed, parts: &[&str]) {
    printed.succeeded();
    for part in parts {
        assert!(printed.stdout.contains(part), "no `{part}` in\n{}", printed.stdout);
    }
}

fn a_file_is_traced_to_the_raw_data_from_a_subfolder_of_a_moved_project(machine: &mut Machine) {
    run_diamond(machine);
    let elsewhere = machine.path("unused-state");
    let why = |flags: &str| {
        machine.shell(&format!(
            "cd moved/out; HIGHWATER_STATE_DIR={} highwater why {flags}",
            elsewhere.display()
        ))
    };
    machine.shell("cp -r project moved; rm -r project").succeeded();
    let lineage = why("both.txt --json").json();
    assert_eq!(names(&lineage), ["both", "left", "right", "clean"]);
    assert_eq!(
        (&lineage["files"][0]["path"], &lineage["files"][0]["state"]),
        (&json!("out/both.txt"), &json!("unchanged"))
    );
    let left = task(&lineage, "left");
    assert_eq!(left["params"], json!({ "word": "hello" }));
    assert!(
        left["node"].is_string() && left["peak_bytes"].is_u64() && left["duration_s"].is_f64(),
        "{left:#}"
    );
    assert_eq!(input(&lineage, "right", "clean.txt")["made_by_index"], 3);
    assert_eq!(input(&lineage, "clean", "raw.txt")["made_by"], Value::Null);
    assert_eq!(input(&lineage, "clean", "clean.sh")["role"], "script");

    let tree = why("both.txt");
    assert_says(&tree, &["word=hello", "clean, as above", "raw.txt (4 B, raw data"]);
    assert_eq!(tree.stdout.matches("sh clean.sh <raw.txt >clean.txt").count(), 1);
    assert_eq!(names(&why("both.txt --depth 2 --json").json()), ["both", "left", "right"]);
    assert_says(&why("../raw.txt ../flow.yaml"), &["raw.txt (4 B, raw data", "flow.yaml"]);
    why("nothing.txt").refused(2, "nothing.txt does not exist");
    assert!(!elsewhere.exists());
}

fn changes_since_are_named(machine: &mut Machine) {
    run_diamond(machine);
    machine.write("project/raw.txt", "c\n");
    machine.write("project/out/both.txt", "by hand");
    machine.shell("rm project/right.txt; touch project/left.txt").succeeded();
    let why = || machine.highwater(&["why", "project/out/both.txt"]);
    let changes =
        ["both.txt: changed since it was made", "raw.txt: changed since it was read", "right.txt: missing"];
    assert_says(&why(), &changes);
    assert!(!why().stdout.contains("left.txt:"));

    machine.highwater(&["run", "project/flow.yaml", "clean"]).succeeded();
    assert_says(&why(), &["clean.txt: made again since it was read, and is different"]);
}

fn a_large_gather_is_folded_and_hides_no_change(machine: &mut Machine) {
    machine.shell("mkdir raw; for n in $(seq 60); do echo $n >raw/$n; done").succeeded();
    let workflow = r#"tasks:
  each:
    foreach: { range: [1, 60] }
    run: cp "${inputs[0]}" "${outputs[0]}"
    inputs: ["raw/{{ item }}"]
    outputs: ["copies/{{ item }}"]
  gather: { run: 'cat "${inputs[@]}" >all', inputs: [{ from: each }], outputs: all }"#;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("raw/47", "edited");
    let tree = machine.highwater(&["why", "all"]);
    assert_says(&tree, &["58 more tasks of each", "In all: 61 tasks", "raw/47: changed since it was read"]);
    assert!(tree.stdout.lines().count() < 60, "{}", tree.stdout);
    assert_eq!(machine.highwater(&["why", "all", "--all"]).stdout.matches("made by    each[").count(), 60);
    assert_eq!(machine.json(&["why", "copies"])["files"].as_array().unwrap().len(), 60);
}

fn files_in_folders_and_outside_the_project_are_found(machine: &mut Machine) {
    let workflow = "tasks:
  index: { run: 'mkdir -p index/sub; echo 1 >index/a; echo 2 >index/sub/b', outputs: index/ }
  export: { run: cp index/a ../results/a, inputs: index/, outputs: ../results/a }";
    machine.write("project/flow.yaml", workflow);
    machine
        .shell("highwater run project/flow.yaml && echo >project/index/mine && ln -s results/a link")
        .succeeded();
    let maker = |path: &str| machine.json(&["why", path])["files"][0]["made_by"].take();
    for path in ["project/index", "project/index/sub/", "project/index/sub/b"] {
        assert_eq!(maker(path), "index");
    }
    assert_eq!(
        [maker("project/index/mine"), maker("results/a"), maker("link")],
        [Value::Null, json!("export"), json!("export")]
    );
    let from_afar = machine.shell("cd results; highwater why a --workdir ../project --json").json();
    assert_eq!(names(&from_afar), ["export", "index"]);
    machine.highwater(&["why", "project/index/never"]).refused(2, "does not exist");
}

fn a_temporary_file_and_a_split_lead_on_to_their_inputs(machine: &mut Machine) {
    machine.write("raw", "b\na\nd\nc\n");
    let workflow = "tasks:
  sort: { run: sort raw >sorted, inputs: raw, outputs: [{ path: sorted, temp: true }] }
  upper: { run: tr a-z A-Z, split: { input: sorted, output: upper, parts: 2 } }";
    assert_state(&machine.run(workflow, &[]), "succeeded");
    eventually("the temporary file is gone", || !machine.has("sorted"));
    let tree = machine.highwater(&["why", "upper"]);
    assert_says(
        &tree,
        &["tr a-z A-Z", "sorted (8 B, temporary, removed after use)", "sort raw >sorted", "raw data"],
    );
    assert!(!tree.stdout.contains("missing"), "{}", tree.stdout);
    assert_eq!(machine.json(&["why", "sorted"])["files"][0]["state"], "removed");
}

fn an_adopted_file_is_said_to_be_adopted(machine: &mut Machine) {
    write_diamond(machine);
    let script = "cd project; mkdir out; for file in clean left right out/both; do echo >$file.txt; done
        highwater adopt flow.yaml";
    machine.shell(script).succeeded();
    let lineage = machine.json(&["why", "project/out/both.txt"]);
    assert_eq!(
        (&task(&lineage, "clean")["adopted"], &task(&lineage, "clean")["node"]),
        (&json!(true), &Value::Null)
    );
    assert_says(&machine.highwater(&["why", "project/left.txt"]), &["adopted", "which did not run"]);
}

fn a_node_answers_for_a_coordinator_and_only_to_a_token_that_may_run_tasks(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    write_diamond(machine);
    machine.highwater(&["submit", "project/flow.yaml", "--wait"]).succeeded();
    let lineage = machine.json(&["why", "project/out/both.txt"]);
    assert_eq!(lineage, machine.json(&["why", "project/out/both.txt", "--state-dir", "unused"]));
    assert_eq!(task(&lineage, "clean")["node"], "n1");
    machine.highwater(&["why", "project/nothing"]).refused(2, "does not exist");

    let status = |query: &str| cluster.request("GET", &format!("/api/v1/provenance{query}"), &[], "").0;
    let queries = ["", "?path=relative", "?path=/a%00", "?path=/a&depth=0", "?path=/nothing/here"];
    assert_eq!(queries.map(status), [400, 400, 400, 400, 404]);
    create_token(machine, "reader", &["--role", "read"]);
    acting_as(machine, "reader", &["why", "project/raw.txt"]).refused(2, "this needs submit");
}

fn a_node_reads_only_what_the_tokens_user_may(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    write_diamond(machine);
    machine
        .shell("highwater submit project/flow.yaml --wait && chmod 755 . && chmod 700 project")
        .succeeded();
    create_token(machine, "guest", &["--role", "submit", "--run-as", "nobody"]);
    acting_as(machine, "guest", &["why", "project/left.txt"]).refused(2, "Permission denied");
}
