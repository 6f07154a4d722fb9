//! Tasks that read and write `mem://NAME`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::datasets::{SIZE, assert_holds, dataset, write_data};
use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [a_task_reads_and_writes_datasets_as_files_in_memory_that_end_with_their_run],
    [Nothing] => [
        tasks_on_any_node_read_a_dataset_with_or_without_a_workdir,
        a_task_cannot_change_a_dataset_for_others,
        a_lost_dataset_is_made_again_for_the_task_that_needs_it,
        a_retry_and_a_resumed_run_make_their_datasets_again,
        a_dataset_can_be_split_and_a_temporary_one_is_freed_early,
    ],
    [Root] => [a_task_of_another_user_reads_and_writes_datasets],
}

#[track_caller]
fn assert_succeeded(run: &Value) {
    assert_eq!(run["state"], "succeeded", "{run:#}");
}

fn a_task_reads_and_writes_datasets_as_files_in_memory_that_end_with_their_run(machine: &mut Machine) {
    write_data(machine, "file", 1);
    machine.highwater(&["data", "put", "reads", "file"]).succeeded();
    let workflow = r#"
tasks:
  double:
    inputs: [mem://reads]
    outputs: [mem://twice]
    run: test ! -L "$inputs"; stat -f -c %T "$inputs" "$(dirname "$outputs")" > places; cat "$inputs" "$inputs" > "$outputs"
  check:
    inputs: { both: mem://twice }
    run: cat file file | cmp - "$input_both" && highwater nodes --json > nodes.json
"#;
    machine.write("flow.yaml", workflow);
    machine.highwater(&["plan", "flow.yaml"]).succeeded();
    assert_succeeded(&machine.run(workflow, &[]));
    assert_eq!(machine.read("places"), "tmpfs\ntmpfs\n");
    let node = serde_json::from_str::<Value>(&machine.read("nodes.json")).unwrap()["nodes"][0].take();
    assert_eq!((&node["dataset_bytes"], &node["memory_bytes"]), (&json!(3 * SIZE), &json!(1 << 30)));
    assert_eq!(dataset(machine, "twice"), Value::Null);
    eventually("its memory is free", || machine.json(&["nodes"])["nodes"][0]["reserved_bytes"] == SIZE);

    let task = machine.run_task("true", "outputs: [mem://nothing]");
    assert!(text(&task["reason"]).contains("its output mem://nothing is missing"), "{task}");
    let task = machine.run_task("truncate -s 2G $outputs", "outputs: [mem://huge], memory: 64MiB");
    assert_eq!(task["attempts"][0]["outcome"], "out_of_memory", "{task}");
}

fn tasks_on_any_node_read_a_dataset_with_or_without_a_workdir(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    write_data(machine, "file", 2);
    machine.highwater(&["data", "put", "reads", "file"]).succeeded();
    let file = machine.path("file").display().to_string();
    let workflow = format!(
        "tasks:
  copy: {{ nodes: [n1], inputs: [mem://reads], outputs: [mem://copy], run: 'cp $inputs $outputs' }}
  there: {{ nodes: [n2], inputs: {{ a: mem://copy, b: mem://reads }}, run: 'cmp $input_a $input_b && cmp $input_a {file}' }}"
    );
    assert_succeeded(&machine.run(&workflow, &[]));
    assert_succeeded(&machine.json(&["submit", "flow.yaml", "--wait"]));
    let is_empty =
        |node: &str| std::fs::read_dir(machine.path(node).join("datasets/gathered")).unwrap().count() == 0;
    eventually("the copies on the disks are gone", || is_empty("n1") && is_empty("n2"));

    machine.highwater(&["data", "put", "reads", "file", "--policy", "local", "--node", "n2"]).succeeded();
    let task = machine.run_task("true", "inputs: [mem://reads]");
    assert_eq!(task["attempts"][0]["node"], "n2", "a task goes to its dataset");
}

fn a_task_cannot_change_a_dataset_for_others(machine: &mut Machine) {
    machine.write("file", "as it was\n");
    machine.highwater(&["data", "put", "notes", "file"]).succeeded();
    let meddling =
        "set +e; echo more >> $inputs; true > $inputs; sed -i s/was/is/ $inputs; rm -f $inputs; true";
    assert_eq!(machine.run_task(meddling, "inputs: [mem://notes]")["state"], "succeeded");
    assert_holds(machine, "notes", "file");
    assert_eq!(machine.run_task("cmp $inputs file", "inputs: [mem://notes]")["state"], "succeeded");
    let task = machine.run_task("true", "inputs: [mem://notes], outputs: [mem://notes]");
    assert!(text(&task["reason"]).contains("cannot be changed in place"), "{task}");
}

fn a_lost_dataset_is_made_again_for_the_task_that_needs_it(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let run = machine.start(
        "tasks:
  make: { outputs: [mem://stamp], run: 'echo $HIGHWATER_TASK_NODE > $outputs' }
  early: { inputs: [mem://stamp], outputs: [early], run: 'cat $inputs > early' }
  late: { inputs: [mem://stamp], outputs: [late], after: [early], nodes: [n2], run: 'cat $inputs > late' }",
    );
    eventually("the first reader is done", || machine.json(&["status", &run])["counts"]["succeeded"] == 2);
    assert_eq!(machine.highwater(&["data", "get", "stamp", "-"]).stdout, "n1\n");
    cluster.agents[0].stop(Signal::SIGTERM);
    cluster.add_agent(&[]);
    assert_succeeded(&machine.await_run(&run));
    assert_eq!([machine.read("early"), machine.read("late")], ["n2\n", "n2\n"]);
}

fn a_retry_and_a_resumed_run_make_their_datasets_again(machine: &mut Machine) {
    let workflow = "tasks:
  make: { outputs: [mem://word], run: 'echo same > $outputs; echo x >> makes' }
  easy: { inputs: [mem://word], outputs: [easy], run: 'cat $inputs > easy; echo x >> reads' }
  hard: { inputs: [mem://word], outputs: [hard], after: [easy], run: 'test -e mended && cat $inputs > hard' }";
    assert_eq!(machine.run(workflow, &[])["state"], "failed");
    machine.write("mended", "");
    assert_succeeded(&machine.json(&["retry", "last"]));
    assert_eq!(["hard", "makes", "reads"].map(|name| machine.read(name)), ["same\n", "x\nx\n", "x\n"]);
    assert_succeeded(&machine.run(workflow, &["--resume"]));
    assert_eq!(machine.read("makes"), "x\nx\nx\n");

    let reader = "tasks: { read: { inputs: [mem://given], outputs: [copy], run: 'cat $inputs > copy' } }";
    for version in ["one", "two"] {
        machine.shell(&format!("printf {version} | highwater data put given -")).succeeded();
        assert_succeeded(&machine.run(reader, &["--resume"]));
        assert_eq!(machine.read("copy"), version);
    }
}

fn a_dataset_can_be_split_and_a_temporary_one_is_freed_early(machine: &mut Machine) {
    machine.shell("seq 1000 > numbers && highwater data put numbers numbers").succeeded();
    let run = machine.run(
        r#"
tasks:
  parts: { split: { input: mem://numbers, parts: 3, output: mem://joined }, run: cat }
  brief: { inputs: [mem://joined], outputs: [{ path: mem://brief, temp: true }], run: 'cp $inputs $outputs' }
  copy: { inputs: [mem://brief], outputs: [copy], run: 'cat $inputs > copy' }
  last: { inputs: [copy], run: 'while highwater data list | grep brief; do sleep 0.1; done' }
"#,
        &[],
    );
    assert_succeeded(&run);
    assert_eq!(machine.read("copy"), machine.read("numbers"));
}

fn a_task_of_another_user_reads_and_writes_datasets(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 . && echo secret > file").succeeded();
    (0..2).for_each(|_| cluster.add_agent(&["--run-as", "nobody"]));
    machine.highwater(&["data", "put", "notes", "file", "--policy", "local", "--node", "n1"]).succeeded();
    machine.write(
        "flow.yaml",
        r#"
tasks:
  make:
    nodes: [n1]
    inputs: [mem://notes]
    outputs: [mem://loud]
    run: if chmod u+w $inputs || ls $(dirname $inputs)/../../blocks; then exit 1; fi; tr a-z A-Z < $inputs > $outputs
  check: { nodes: [n2], inputs: [mem://loud], run: 'grep SECRET $inputs' }
"#,
    );
    assert_succeeded(&machine.json(&["submit", "flow.yaml", "--wait"]));
    for folder in ["n1/datasets/memory/attempts", "n2/datasets/attempts"] {
        assert_eq!(std::fs::read_dir(machine.path(folder)).unwrap().count(), 0);
    }
}
