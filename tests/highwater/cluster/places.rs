//! Runs over REST without a `workdir`, which have a folder of their own on each node.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::*;

#[track_caller]
pub fn post(cluster: &Cluster, query: &str, workflow: &str) -> String {
    let (status, run) = cluster.request("POST", &format!("/api/v1/runs{query}"), &[], workflow);
    assert_eq!(status, 201, "{run}");
    text(&run["id"]).into()
}

/// Reads a file from the run's folder on the node where the task last ran.
#[track_caller]
pub fn read_on_node_of(machine: &Machine, run: &Value, task: &str, file: &str) -> String {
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
