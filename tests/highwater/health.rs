//! Nodes that fail their tasks, and nodes whose memory other programs use too.

use serde_json::Value;

use crate::caps::in_small_container;
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_node_that_fails_every_task_eats_few_attempts_and_is_quarantined,
        a_broken_task_counts_against_no_node,
    ],
    [Cgroup] => [memory_that_another_program_takes_is_not_offered_until_it_ends],
}

fn a_node_that_fails_every_task_eats_few_attempts_and_is_quarantined(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "4");
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    let task = r#"{ foreach: { range: [1, 60] }, run: 'test "$HIGHWATER_TASK_NODE" != n1 && sleep 1', retries: 1, memory: 32MiB }"#;
    let run = machine.run(&format!("tasks: {{ t: {task} }}"), &[]);
    assert_state(&run, "succeeded");
    let wasted = tasks(&run).flat_map(|(_, task)| outcomes(task)).filter(|it| *it != "succeeded").count();
    println!("{wasted} attempts were wasted");
    assert!((6..=20).contains(&wasted), "{wasted}");
    let nodes = machine.json(&["nodes"]);
    assert_eq!([0, 1].map(|at| text(&nodes["nodes"][at]["health"]["condition"])), ["quarantined", "sound"]);
    let table = machine.highwater(&["nodes"]).stdout;
    assert!(
        table.contains("quarantined") && table.contains("failed here, and then succeeded on n2"),
        "{table}"
    );
    assert_eq!(machine.highwater(&["nodes", "resume", "n1"]).stdout, "n1 is up.\n");
}

fn a_broken_task_counts_against_no_node(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    let run = machine
        .run("tasks: { t: { foreach: { range: [1, 20] }, run: 'false', retries: 3, memory: 32MiB } }", &[]);
    assert_eq!(run["counts"]["failed"], 20);
    for node in machine.json(&["nodes"])["nodes"].as_array().unwrap() {
        assert!(
            node["health"]["evidence"] == Value::Array(Vec::new()) && node["health"]["alarms"] == 0,
            "{node}"
        );
    }
}

fn memory_that_another_program_takes_is_not_offered_until_it_ends(machine: &mut Machine) {
    machine.unset("HIGHWATER_NODE_MEMORY");
    machine.write("flow.yaml", "tasks: { t: { run: helper touch 150, memory: 170MiB } }");
    let script = "helper touch 120 mark hogging await go & helper await hogging
        highwater run flow.yaml --detach; highwater nodes --json >nodes; highwater status last >status
        touch go; highwater status last --watch --json >run";
    let printed = in_small_container(machine, script);
    let [nodes, run] =
        ["nodes", "run"].map(|name| serde_json::from_str::<Value>(&machine.read(name)).unwrap());
    let [offered, withheld] =
        ["memory_bytes", "withheld_bytes"].map(|key| mebibytes(&nodes["nodes"][0][key]));
    assert!(offered <= 136.0 && offered + withheld == 211.0, "{nodes}");
    assert!(machine.read("status").contains("that other programs leave"), "{printed:?}");
    assert_eq!(outcomes(&run["tasks"]["t"]), ["succeeded"]);
}
