//! Runs over REST without a `workdir`, which have a folder of their own on each node.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

#[track_caller]
fn post(cluster: &Cluster, query: &str, workflow: &str) -> String {
    let (status, run) = cluster.request("POST", &format!("/api/v1/runs{query}"), &[], workflow);
    assert_eq!(status, 201, "{run}");
    text(&run["id"]).into()
}

/// Reads a file from the run's folder on the node where the task last ran.
#[track_caller]
fn read_on_node_of(machine: &Machine, run: &Value, task: &str, file: &str) -> String {
    machine.read(&format!("{}/work/{}/{file}", text(&last(&run["tasks"][task])["node"]), text(&run["id"])))
}

pub fn the_words_example_gives_over_rest_on_two_agents_what_it_gives_in_one_folder(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    // This runs the example's tasks on a hundredth of its words.
    let words = crate::example::all()["words"].replace("00000 }", "000 }");
    assert_state(&machine.run(&words, &[]), "succeeded");
    for _ in 0..3 {
        let run = machine.await_run(&post(&cluster, "", &words));
        assert_state(&run, "succeeded");
        let report = "words.out/report.txt";
        assert_eq!(read_on_node_of(machine, &run, "report", report), machine.read(report));
    }
}

pub fn a_gather_without_a_workdir_reads_every_item_under_every_policy(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let workflow = "name: gather\ndefaults: { memory: 300MiB }\ntasks:
        list: { run: seq 4 >items, outputs: [items] }
        item: { foreach: { lines: items }, run: 'echo $item >out/$item', outputs: ['out/{{ item }}'] }
        gather: { run: 'cat \"${inputs[@]}\" >all', inputs: ['out/*'], outputs: [all] }
        alone: { foreach: [1, 2, 3, 4], run: 'true' }";
    for policy in ["flow", "idm", "c-idm", "full-parallel"] {
        let run = machine.await_run(&post(&cluster, &format!("?policy={policy}"), workflow));
        assert_state(&run, "succeeded");
        assert_eq!(read_on_node_of(machine, &run, "gather", "all"), "1\n2\n3\n4\n");
        let nodes = tasks(&run).flat_map(|(_, task)| attempts(task)).map(|attempt| text(&attempt["node"]));
        assert_eq!(nodes.collect::<BTreeSet<_>>().len(), 2, "{run:#}");
    }
}

pub fn files_that_are_lost_with_their_node_are_made_again_by_a_retry(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &["--lease", "3s"]);
    let root = machine.root().display();
    let workflow = format!(
        "name: lost\ndefaults: {{ memory: 64MiB }}\ntasks:
           make: {{ run: echo made >a, outputs: [a] }}
           read: {{ run: helper mark {root}/began await {root}/go; cp a b, inputs: [a], outputs: [b] }}"
    );
    let id = post(&cluster, "", &workflow);
    machine.await_file("began");
    let home = last(&machine.json(&["status", &id])["tasks"]["make"])["node"].clone();
    cluster.agents[usize::from(home == "n2")].stop(Signal::SIGTERM);
    let reason = machine.await_run(&id)["tasks"]["read"]["reason"].take();
    assert!(text(&reason).contains(&format!("were lost with {}", text(&home))), "{reason}");

    machine.write("go", "");
    let run = machine.json(&["retry", &id]);
    assert_eq!(outcomes(&run["tasks"]["make"]), ["succeeded"; 2]);
    assert_eq!(read_on_node_of(machine, &run, "read", "b"), "made\n");
}
