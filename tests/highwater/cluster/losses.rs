//! Runs without a `workdir` whose files travel between nodes, and are lost with them.

use nix::sys::signal::Signal;
use serde_json::Value;

use super::places::{post, read_on_node_of};
use crate::harness::*;

fn node_of<'a>(run: &'a Value, task: &str) -> &'a str {
    text(&last(&run["tasks"][task])["node"])
}

fn stop_node(cluster: &mut Cluster, node: &str) {
    cluster.agents[usize::from(node == "n2")].stop(Signal::SIGTERM);
}

pub fn a_lost_file_is_made_again_and_so_is_all_that_read_its_older_version(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &["--lease", "3s"]);
    let root = machine.root().display();
    let workflow = format!(
        "name: lost\ndefaults: {{ memory: 64MiB }}\ntasks:
           make: {{ run: 'echo >>{root}/count; seq $((1000 * $(wc -l <{root}/count))) >a; touch b', outputs: [a, b] }}
           cut: {{ split: {{ input: a, output: joined, parts: 3 }}, run: cat, nodes: n2 }}
           end: {{ run: helper mark {root}/began await {root}/go; cmp a joined, inputs: [joined], nodes: n2 }}"
    );
    let id = post(&cluster, "", &workflow);
    machine.await_file("count");
    cluster.add_agent(&[]);
    machine.await_file("began");
    stop_node(&mut cluster, "n1");
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_state(&run, "succeeded");
    assert_eq!(read_on_node_of(machine, &run, "end", "joined").lines().count(), 2000);
    assert!(run["notices"].to_string().contains("a was made again and came out different"), "{run:#}");
}

pub fn a_retry_makes_again_what_a_run_that_succeeded_has_lost_since(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &["--lease", "3s"]);
    let workflow = "name: lost\ndefaults: { memory: 64MiB }\ntasks:
        make: { run: echo made >a, outputs: [{ path: a, temp: true }] }
        copy: { run: cp a b, inputs: [a], outputs: [b] }";
    let id = post(&cluster, "", workflow);
    let run = machine.await_run(&id);
    machine.highwater(&["retry", &id]).refused(2, "nothing to retry");
    stop_node(&mut cluster, node_of(&run, "copy"));
    let run = machine.json(&["retry", &id]);
    assert_eq!(outcomes(&run["tasks"]["make"]), ["succeeded"; 2]);
    assert_eq!(read_on_node_of(machine, &run, "copy", "b"), "made\n");
}

pub fn an_input_that_is_removed_or_changed_on_its_node_is_made_again(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let workflow = "name: spoilt\ndefaults: { memory: 64MiB, nodes: n1 }\ntasks:
        one: { run: echo one >a, outputs: [a] }
        two: { run: echo two >b, outputs: [b] }
        spoil: { run: rm a; echo bad >b, after: [one, two] }
        near: { run: cp a c, inputs: [a], outputs: [c], after: spoil }
        far: { run: cp b d, inputs: [b], outputs: [d], after: spoil, nodes: n2 }";
    let run = machine.await_run(&post(&cluster, "", workflow));
    assert_state(&run, "succeeded");
    let read = [("near", "c"), ("far", "d")].map(|(task, file)| read_on_node_of(machine, &run, task, file));
    assert_eq!(read, ["one\n", "two\n"]);
}

pub fn a_drained_task_takes_its_checkpoint_and_its_unfinished_output_along(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let root = machine.root().display();
    let workflow = format!(
        r#"name: moved
tasks:
  long:
    run: |
      [ -e "$HIGHWATER_TASK_CHECKPOINT/half" ] && echo second >>out && exit
      echo first >>out; touch "$HIGHWATER_TASK_CHECKPOINT/half"; helper mark {root}/began await {root}/never
    outputs: [out]
    checkpoint: true"#
    );
    let id = post(&cluster, "", &workflow);
    machine.await_file("began");
    let first = node_of(&machine.json(&["status", &id]), "long").to_owned();
    machine.highwater(&["nodes", "drain", &first]).succeeded();
    let run = machine.await_run(&id);
    assert_ne!(node_of(&run, "long"), first);
    assert_eq!(read_on_node_of(machine, &run, "long", "out"), "first\nsecond\n");
}

pub fn a_task_that_misses_an_undeclared_file_of_another_node_says_so(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let workflow = "name: missed\ntasks:
        write: { run: touch notes, nodes: n1 }
        read: { run: cat notes, after: write, nodes: n2 }";
    let reason = machine.await_run(&post(&cluster, "", workflow))["tasks"]["read"]["reason"].take();
    assert!(text(&reason).contains("may have missed a file that write left on n1"), "{reason}");
}
