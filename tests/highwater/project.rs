//! What is done is kept with the project: moves, copies, touched files and `highwater adopt`.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_moved_or_copied_folder_resumes_under_another_state_directory,
        a_touched_input_reruns_nothing_and_a_damaged_list_only_reruns,
        existing_outputs_are_adopted,
        a_task_after_one_that_has_to_run_is_not_adopted,
    ],
}

const WORKFLOW: &str = r#"tasks:
  setup: { run: 'true' }
  each:
    foreach: { glob: "raw/*" }
    run: sh copy.sh "$item" "${outputs[0]}"
    inputs: "{{ item }}"
    outputs: [{ path: "tmp/{{ item }}", temp: true }]
    after: setup
  all: { run: 'cat "${inputs[@]}" > all', inputs: "tmp/raw/*", outputs: all }
  upper: { split: { input: all, output: upper, parts: 2 }, run: tr a-z A-Z }
  count: { workdir: sub, run: wc -c <../upper >count, inputs: ../upper, outputs: count }"#;

fn write_project(machine: &Machine, folder: &str) {
    let large = "b\n".repeat(500_000);
    let files = [
        ("flow.yaml", WORKFLOW),
        ("copy.sh", r#"cp "$1" "$2""#),
        ("raw/a", "a\n"),
        ("raw/b", &large),
        ("sub/.keep", ""),
    ];
    for (name, content) in files {
        machine.write(&format!("{folder}/{name}"), content);
    }
}

fn resumed(machine: &Machine, folder: &str) -> Vec<String> {
    started(&machine.json(&["run", &format!("{folder}/flow.yaml"), "--resume"]))
}

fn a_moved_or_copied_folder_resumes_under_another_state_directory(machine: &mut Machine) {
    write_project(machine, "first");
    assert_eq!(resumed(machine, "first").len(), 8);
    machine.shell("mkdir deeper; mv first deeper/moved; cp -r deeper/moved copied").succeeded();
    eventually("the first server has left", || machine.server().is_none());
    machine.shell("rm -r state").succeeded();
    assert_eq!(resumed(machine, "deeper/moved"), [""; 0]);
    assert_eq!(resumed(machine, "copied"), [""; 0]);
    machine.shell("rm copied/raw/b").succeeded();
    assert!(resumed(machine, "copied").contains(&"all".into()));
    assert_eq!(machine.read("copied/upper"), "A\n");
    // The copy's old outputs were known as the workflow's own, so none had to be kept.
    assert_eq!(machine.json(&["clean", "copied", "-n"])["files"], serde_json::json!([]));
}

fn a_touched_input_reruns_nothing_and_a_damaged_list_only_reruns(machine: &mut Machine) {
    write_project(machine, "p");
    assert_eq!(resumed(machine, "p").len(), 8);
    machine.shell("touch p/raw/* p/all p/upper p/copy.sh").succeeded();
    assert_eq!(resumed(machine, "p"), [""; 0]);
    machine.shell("cp -p p/raw/b time; sed -i 1s/b/c/ p/raw/b; touch -r time p/raw/b").succeeded();
    assert!(resumed(machine, "p").contains(&"each[raw/b]".into()));
    let expected = machine.read("p/upper");
    machine.shell("find p/.highwater -type f -exec sh -c 'echo damaged >$0' {} ';'").succeeded();
    assert_eq!(resumed(machine, "p").len(), 8);
    assert_eq!(machine.read("p/upper"), expected);
}

fn existing_outputs_are_adopted(machine: &mut Machine) {
    write_project(machine, "p");
    for name in ["all", "upper", "sub/count"] {
        machine.write(&format!("p/{name}"), "from elsewhere");
    }
    assert!(machine.highwater(&["adopt", "p/flow.yaml", "-n"]).stdout.contains("Would adopt 6 tasks"));
    assert!(!machine.has("p/.highwater"));
    let adoption = machine.json(&["adopt", "p/flow.yaml"]);
    assert!(tasks(&adoption).all(|(_, task)| task["adopted"] == true), "{adoption:#}");
    assert_eq!(resumed(machine, "p"), [""; 0]);
    assert!(machine.highwater(&["adopt", "p/flow.yaml"]).stdout.contains("Adopted 0 tasks. Done already: 6"));
    machine.write("p/raw/a", "changed\n");
    assert!(resumed(machine, "p").contains(&"count".into()));
    // No task made the adopted files, so they may be the only copy.
    machine.shell("grep -rq 'from elsewhere' p/.highwater/aside").succeeded();
}

fn a_task_after_one_that_has_to_run_is_not_adopted(machine: &mut Machine) {
    let workflow = "tasks:
  a: { run: touch a, outputs: a }
  b: { run: touch b, inputs: a, outputs: b }
  c: { run: touch c, inputs: b, outputs: c }
  tell: { run: 'true', after: a }";
    machine.write("flow.yaml", workflow);
    machine.shell("touch a c").succeeded();
    let adoption = machine.json(&["adopt", "flow.yaml"]);
    let reasons: Vec<_> = tasks(&adoption).map(|(_, task)| task["reason"].as_str()).collect();
    assert_eq!(
        reasons,
        [None, Some("its output b is missing"), Some("b has to run first"), Some("it has no outputs")]
    );
    assert_eq!(checked_run(machine, workflow, &["--resume"]), ["b", "c", "tell"]);
}
