//! What nodes do with the files of a run without a `workdir`, when tasks on other nodes need them.

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_fetched_temporary_output_is_removed_from_every_node,
        a_checkpoint_takes_the_unfinished_outputs_along_to_another_node,
    ],
    [Root] => [files_are_served_and_placed_with_the_rights_of_their_user],
}

#[track_caller]
fn start(cluster: &Cluster, tasks: Value) -> String {
    let workflow = json!({ "name": "flow", "defaults": { "memory": "32MiB" }, "tasks": tasks });
    let (status, run) = cluster.request("POST", "/api/v1/runs", &[], &workflow.to_string());
    assert_eq!(status, 201, "{run}");
    text(&run["id"]).into()
}

fn a_fetched_temporary_output_is_removed_from_every_node(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let tasks = json!({
        "cut": {
            "run": "mkdir parts; echo 1 >parts/a; echo 2 >parts/b",
            "outputs": [{ "path": "parts/", "temp": true }],
            "nodes": ["n1"],
        },
        "link": { "run": "cat parts/* >all; ln -s all sum", "inputs": ["parts/"], "outputs": ["sum"], "nodes": ["n2"] },
        "edit": { "run": "echo 3 >>sum; cp sum last", "inputs": ["sum"], "outputs": ["last"], "nodes": ["n1"] },
    });
    let id = start(&cluster, tasks);
    assert_state(&machine.await_run(&id), "succeeded");
    assert_eq!(machine.read(&format!("n1/work/{id}/last")), "1\n2\n3\n");
    assert_eq!(machine.read(&format!("n2/work/{id}/all")), "1\n2\n");
    for node in ["n1", "n2"] {
        eventually("the temporary output is gone", || !machine.has(&format!("{node}/work/{id}/parts")));
    }
}

fn a_checkpoint_takes_the_unfinished_outputs_along_to_another_node(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let script = r#"mkdir -p steps; echo $HIGHWATER_TASK_NODE | tee -a lines db steps/$HIGHWATER_TASK_NODE
        test -e "$HIGHWATER_TASK_CHECKPOINT/half" && exit
        touch "$HIGHWATER_TASK_CHECKPOINT/half"; exit 1"#;
    let outputs = json!(["lines", "steps/", { "path": "db", "update": true }]);
    let id = start(
        &cluster,
        json!({ "t": { "run": script, "outputs": outputs, "log": "t.log", "checkpoint": true } }),
    );
    assert_state(&machine.await_run(&id), "failed");
    cluster.add_agent(&[]);
    machine.highwater(&["nodes", "drain", "n1"]).succeeded();
    machine.highwater(&["retry", &id]);
    assert_state(&machine.await_run(&id), "succeeded");
    let found = machine.shell(&format!("cd n2/work/{id}; cat lines db steps/*; ls -A"));
    assert_eq!(found.stdout, "n1\nn2\n".repeat(3) + ".highwater\ndb\nlines\nsteps\nt.log\n");
}

fn files_are_served_and_placed_with_the_rights_of_their_user(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .");
    cluster.add_agent(&["--run-as", "nobody"]);
    cluster.add_agent(&["--run-as", "nobody"]);
    let tasks = json!({
        "make": {
            "run": "mkdir -p d/e; head -c 5000000 /dev/zero >d/e/large; ln -s $PWD/../../agent.json d/secret",
            "outputs": ["d/"],
            "nodes": ["n1"],
        },
        "use": {
            "run": "test ! -r d/secret && test -z \"$(find . ! -user nobody)\" && test ! -r ../../content/cache",
            "inputs": ["d/"],
            "nodes": ["n2"],
        },
    });
    let id = start(&cluster, tasks);
    assert_state(&machine.await_run(&id), "succeeded");
    eventually("the file is cached", || machine.shell("ls n2/content/cache/*-*").code == Some(0));
    machine.highwater(&["discard", &id]).succeeded();
    let left = machine.shell("find n[12]/content/runs n[12]/work -mindepth 1 ! -name .incoming");
    assert_eq!(left.stdout, "");
}
