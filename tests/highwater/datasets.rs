//! Datasets in the agents' memory: putting and getting them, their copies, and their memory.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_dataset_comes_back_the_same_under_each_policy_and_through_pipes,
        with_two_copies_a_dataset_outlasts_a_kill_and_a_drain,
        a_damaged_block_is_replaced_from_its_copy_and_never_returned,
        a_dataset_outlasts_a_crash_of_its_agent_and_of_the_coordinator,
        a_put_that_does_not_fit_is_refused_and_one_that_is_abandoned_frees_its_room,
        a_reader_keeps_its_version_while_the_dataset_is_replaced,
        one_user_cannot_see_read_or_overwrite_the_dataset_of_another,
        a_local_server_stays_for_its_datasets_and_says_when_one_is_lost,
    ],
    [Program("curl")] => [curl_puts_gets_and_removes_a_dataset],
}

/// Three whole blocks, and a short one.
pub const SIZE: usize = (6 << 20) + 1234;

/// Writes a file in which no two blocks are alike.
pub fn write_data(machine: &Machine, name: &str, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let pattern: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(10_007).collect();
    machine.write(name, &pattern.repeat(SIZE / pattern.len() + 1)[..SIZE]);
}

pub fn dataset(machine: &Machine, name: &str) -> Value {
    let list = machine.json(&["data", "list"]);
    list["datasets"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

fn holders(dataset: &Value) -> Vec<&str> {
    dataset["nodes"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[track_caller]
pub fn assert_holds(machine: &Machine, name: &str, file: &str) {
    machine.shell(&format!("highwater data get {name} back && cmp back {file} && rm back")).succeeded();
}

/// Returns the file with a node's blocks of its only dataset.
fn blocks_file(machine: &Machine, node: &str) -> PathBuf {
    let files = std::fs::read_dir(machine.path(node).join("datasets/memory/blocks")).unwrap();
    files.map(|entry| entry.unwrap().path()).find(|path| path.extension().is_none()).unwrap()
}

fn a_dataset_comes_back_the_same_under_each_policy_and_through_pipes(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 3, &[]);
    write_data(machine, "file", 1);
    for (policy, nodes) in [("local", 1..=1), ("round-robin", 3..=3), ("buckets", 3..=3), ("hash", 2..=3)] {
        let put = machine.json(&["data", "put", policy, "file", "--policy", policy]);
        assert!(nodes.contains(&holders(&put).len()), "{put}");
        assert_eq!(
            (&put["state"], &put["size_bytes"], &put["blocks"]),
            (&json!("whole"), &json!(SIZE), &json!(4))
        );
        assert_holds(machine, policy, "file");
    }
    machine
        .shell("cat file | highwater data put piped - && highwater data get piped - | cmp - file")
        .succeeded();
    machine.shell(": > empty && highwater data put nothing empty").succeeded();
    assert_holds(machine, "nothing", "empty");
    machine.highwater(&["data", "get", "bucket", "back"]).refused(2, "Did you mean `buckets`?");
    machine.highwater(&["data", "put", "../x", "file"]).refused(2, "only letters, digits");
    assert!(!machine.has("back"));

    let folder = std::fs::read_link(machine.path("n1/datasets/memory")).unwrap();
    cluster.agents[0].stop(Signal::SIGTERM);
    assert!(!folder.exists(), "an agent that is stopped frees its memory");
    assert_eq!(dataset(machine, "buckets")["state"], "lost");
    machine.write("back", "older");
    machine.highwater(&["data", "get", "buckets", "back"]).refused(2, "n1 is down");
    assert_eq!(machine.read("back"), "older");
}

fn with_two_copies_a_dataset_outlasts_a_kill_and_a_drain(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 3, &["--lease", "3s"]);
    write_data(machine, "file", 2);
    machine
        .highwater(&["data", "put", "reads", "file", "--copies", "4"])
        .refused(2, "4 copies need as many nodes");
    machine.highwater(&["data", "put", "reads", "file", "--copies", "2"]).succeeded();
    let is_whole_on = |nodes: Value| {
        let now = dataset(machine, "reads");
        now["state"] == "whole" && now["nodes"] == nodes
    };
    cluster.agents[0].stop(Signal::SIGKILL);
    assert_holds(machine, "reads", "file");
    eventually("the second copy is back", || is_whole_on(json!({"n2": SIZE, "n3": SIZE})));

    cluster.agents[0].start_again();
    cluster.await_node("n1", "up");
    eventually("n1 has given up its third copies", || cluster.node("n1")["dataset_bytes"] == 0);
    machine.highwater(&["nodes", "drain", "n2", "--wait"]).succeeded();
    cluster.agents[1].stop(Signal::SIGTERM);
    eventually("the copy has moved", || is_whole_on(json!({"n1": SIZE, "n3": SIZE})));
    cluster.agents[2].stop(Signal::SIGTERM);
    assert_eq!(dataset(machine, "reads")["state"], "degraded");
    assert_holds(machine, "reads", "file");
}

fn a_damaged_block_is_replaced_from_its_copy_and_never_returned(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    write_data(machine, "file", 3);
    machine.highwater(&["data", "put", "reads", "file", "--copies", "2"]).succeeded();
    let damage = |node: &str, block: u64| {
        let file = std::fs::File::options().write(true).open(blocks_file(machine, node)).unwrap();
        file.write_all_at(b"damage", (block << 21) + 100).unwrap();
    };
    (0..4).for_each(|block| damage("n1", block));
    assert_holds(machine, "reads", "file");
    let is_mended = || {
        let [mended, whole] =
            [blocks_file(machine, "n1"), machine.path("file")].map(|it| std::fs::read(it).unwrap());
        mended[..1000] == whole[..1000]
    };
    eventually("the first block is mended", is_mended);
    eventually("the dataset is whole", || dataset(machine, "reads")["state"] == "whole");

    ["n1", "n2"].into_iter().for_each(|node| damage(node, 0));
    machine.highwater(&["data", "get", "reads", "back"]).refused(1, "no node delivered block 0");
    assert!(!machine.has("back"));
    eventually("the loss is known", || dataset(machine, "reads")["state"] == "lost");
}

fn a_dataset_outlasts_a_crash_of_its_agent_and_of_the_coordinator(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    write_data(machine, "file", 4);
    machine.highwater(&["data", "put", "reads", "file"]).succeeded();
    cluster.agents[0].stop(Signal::SIGKILL);
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    assert_eq!(dataset(machine, "reads")["state"], "awaited");
    cluster.agents[0].start_again();
    assert_holds(machine, "reads", "file");
    assert_eq!(cluster.node("n1")["reserved_bytes"], SIZE);
}

fn a_put_that_does_not_fit_is_refused_and_one_that_is_abandoned_frees_its_room(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "64MiB");
    let (cluster, machine) = Cluster::start(machine, 1, &["--lease", "3s"]);
    machine.shell("truncate -s 100M large && truncate -s 40M medium && echo one > small").succeeded();
    let refusal = "it needs 100 MiB, and the free memory is 64 MiB on n1";
    machine.highwater(&["data", "put", "large", "large"]).refused(2, refusal);

    let request = json!({"size_bytes": 40 << 20, "policy": "local", "copies": 1}).to_string();
    assert_eq!(cluster.request("POST", "/api/v1/datasets/half/puts", &[], &request).0, 200);
    assert_eq!(dataset(machine, "half"), Value::Null);
    eventually("the room is free again", || cluster.node("n1")["reserved_bytes"] == 0);

    machine.highwater(&["data", "put", "medium", "medium"]).succeeded();
    assert!(machine.highwater(&["nodes"]).stdout.contains("datasets hold 40 MiB"));
    machine.highwater(&["data", "put", "medium", "medium"]).refused(2, "unless you remove it first");
    let run = machine.start("tasks: { big: { run: 'true', memory: 32MiB } }");
    let notices = || machine.json(&["status", &run])["notices"].to_string();
    eventually("the run says why it waits", || {
        notices().contains("more than the 24 MiB that datasets leave")
    });
    machine.highwater(&["data", "remove", "medium"]).succeeded();
    assert_eq!(machine.await_run(&run)["state"], "succeeded");
}

fn a_reader_keeps_its_version_while_the_dataset_is_replaced(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    // A stream has the first 8 blocks in memory, and asks for the rest only when those have been taken.
    write_data(machine, "part", 5);
    machine.shell("cat part part part > old && echo new > new && highwater data put reads old").succeeded();
    let replace = "highwater data put reads new >&2";
    machine
        .shell(&format!("highwater data get reads - | {{ head -c 1; {replace}; cat; }} | cmp - old"))
        .succeeded();
    assert_holds(machine, "reads", "new");
    eventually("the old version is gone", || cluster.node("n1")["dataset_bytes"] == 16 << 10);
}

fn one_user_cannot_see_read_or_overwrite_the_dataset_of_another(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let tokens = ["ann", "bob"].map(|name| create_token(machine, name, &["--role", "submit"]));
    let reader = create_token(machine, "reader", &["--role", "read", "--owner", "ann"]);
    machine.shell("echo hers > hers && echo his > his").succeeded();
    acting_as(machine, "ann", &["data", "put", "notes", "hers"]).succeeded();

    assert_eq!(acting_as(machine, "bob", &["data", "list", "--json"]).json()["datasets"], json!([]));
    acting_as(machine, "bob", &["data", "get", "notes", "-"])
        .refused(2, "there is no dataset notes. `highwater");
    acting_as(machine, "bob", &["data", "remove", "notes", "--owner", "ann"]).refused(2, "only an admin");
    machine.write("flow.yaml", "tasks: { peek: { run: 'cat $inputs', inputs: [mem://notes] } }");
    let run = acting_as(machine, "bob", &["submit", "flow.yaml", "--wait", "--json"]).json();
    assert!(text(&run["tasks"]["peek"]["reason"]).contains("mem://notes, which is missing"), "{run}");
    acting_as(machine, "bob", &["data", "put", "notes", "his"]).succeeded();
    acting_as(machine, "reader", &["data", "put", "notes", "his"]).refused(2, "needs submit");
    assert_eq!(acting_as(machine, "reader", &["data", "get", "notes", "-"]).stdout, "hers\n");

    let ask = |token: &str, method, path: &str, body| {
        cluster.coordinator.request(method, path, &[("Authorization", &format!("Bearer {token}"))], body)
    };
    let request = r#"{"size_bytes": 1, "policy": "local", "copies": 1}"#;
    let (_, session) = ask(&tokens[0], "POST", "/api/v1/datasets/notes/puts", request);
    let path = format!("/api/v1/dataset-sessions/{}", text(&session["id"]));
    assert_eq!([&tokens[1], &reader].map(|token| ask(token, "POST", &path, "").0), [404, 403]);
    machine.highwater(&["data", "remove", "notes", "--owner", "ann"]).succeeded();
    assert_eq!(dataset(machine, "notes")["owner"], "bob");
}

fn a_local_server_stays_for_its_datasets_and_says_when_one_is_lost(machine: &mut Machine) {
    write_data(machine, "file", 6);
    let put = machine.highwater(&["data", "put", "reads", "file"]);
    assert!(put.stderr.contains("keeps running"), "{}", put.stderr);
    let server = machine.server().unwrap();
    // Another server, which starts later and has no dataset, shows that the time for an exit has passed.
    machine.highwater(&["nodes", "--state-dir", "other"]).succeeded();
    eventually("the other server has left", || !machine.has("other/server.json"));
    assert_holds(machine, "reads", "file");
    assert_eq!(machine.server(), Some(server));

    signal(server, Signal::SIGTERM);
    eventually("the server has left", || !is_alive(server));
    machine.highwater(&["data", "get", "reads", "back"]).refused(2, "It is lost");
    machine.highwater(&["data", "remove", "reads"]).succeeded();
    eventually("the next server has left", || machine.server().is_none());
}

fn curl_puts_gets_and_removes_a_dataset(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    write_data(machine, "file", 7);
    let bearer = format!("Authorization: Bearer {}", machine.read("coordinator/admin.token").trim());
    let url = format!("{}/api/v1/datasets/reads", cluster.coordinator.url);
    let curl = |arguments: &[&str]| cluster.curl(&[&["-H", &bearer], arguments].concat());
    let put = curl(&["-T", "file", &format!("{url}?policy=buckets&copies=2")]).json();
    assert_eq!((&put["policy"], &put["live_copies"]), (&json!("buckets"), &json!(2)), "{put}");
    assert_eq!(curl(&["-T", "-", &url]).json()["status"], 411);
    curl(&["--fail", "-o", "copy", &url]).succeeded();
    machine.shell("cmp copy file").succeeded();
    assert_eq!(curl(&["-X", "DELETE", &url]).json()["name"], "reads");
    assert_eq!(curl(&[&url]).json()["status"], 404);
}
