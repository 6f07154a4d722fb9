//! An agent and a coordinator that know different revisions of the messages between them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use highwater_common::link::{REVISION, exchange_route};
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_older_agent_gets_no_task_and_its_node_says_why,
        a_coordinator_takes_no_report_from_a_newer_agent,
        an_agent_does_not_join_an_older_coordinator_and_says_why,
    ],
}

/// Reports for the node `n1`, as an agent of this revision does.
fn report(cluster: &Cluster, machine: &Machine, revision: u32, sequence: u64) -> (u16, Value) {
    let id = "00000000-0000-0000-0000-000000000001";
    let report = json!({
        "node": "n1", "agent": id, "launcher": id, "stamp": { "epoch": 1, "sequence": sequence },
        "offer": { "memory": 1 << 30, "cpus": 1, "resources": {}, "enforcement": "watchdog" },
        "running": [], "ended": [], "probed": [], "leaving": false, "revision": revision,
    });
    let bearer = format!("Bearer {}", machine.read("coordinator/agent.token").trim());
    let headers = [("Authorization", bearer.as_str())];
    cluster.coordinator.request("POST", &exchange_route(revision), &headers, &report.to_string())
}

fn an_older_agent_gets_no_task_and_its_node_says_why(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &["--lease", "9s"]);
    machine.start("tasks: { t: { run: 'true', memory: 32MiB } }");
    let (status, orders) = report(&cluster, machine, REVISION - 1, 1);
    assert_eq!((status, &orders["start"]), (200, &json!([])));
    assert!(machine.highwater(&["nodes"]).stdout.contains("older Highwater"));
    let mut sequences = 2..;
    eventually("the upgraded agent gets the task", || {
        report(&cluster, machine, REVISION, sequences.next().unwrap()).1["start"][0].is_object()
    });
}

fn a_coordinator_takes_no_report_from_a_newer_agent(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    assert_eq!(report(&cluster, machine, REVISION + 1, 1).0, 404);
    assert_eq!(machine.json(&["nodes"])["nodes"], json!([]));
}

fn an_agent_does_not_join_an_older_coordinator_and_says_why(machine: &mut Machine) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    machine.write("token", "hw_0");
    let arguments = ["agent", "--coordinator", &url, "--token-file", "token", "--listen", "127.0.0.1:0"];
    let agent = machine.command(&arguments).arg("--state-dir").arg(machine.path("n1")).spawn().unwrap();

    let (mut stream, _) = listener.accept().unwrap();
    let request = BufReader::new(&stream).lines().next().unwrap().unwrap();
    assert_eq!(request, format!("POST {} HTTP/1.1", exchange_route(REVISION)));
    stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").unwrap();
    let printed = Printed::from(agent.wait_with_output().unwrap());
    assert!(
        printed.code != Some(0) && printed.stderr.contains("Upgrade the coordinator first"),
        "{printed:?}"
    );
}
