//! The store: damage, backup and restore, retention, a full disk, and the files of earlier versions.

mod full_disk;

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use self::full_disk::*;
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_torn_write_that_was_not_acknowledged_is_dropped,
        a_lost_tail_is_refused_unchanged_until_the_loss_is_accepted,
        a_store_that_is_zeroed_garbled_or_missing_is_refused_unchanged,
        the_check_of_a_store_touches_nothing_once_its_coordinator_is_gone,
        a_restored_cluster_has_its_runs_tokens_and_history_and_adopts_what_still_runs,
        a_restored_run_that_cannot_safely_go_on_is_cancelled_and_can_be_retried,
        a_restored_local_server_does_not_wait_for_its_former_self,
        restore_refuses_a_bad_backup_or_an_occupied_directory_and_leaves_nothing,
        old_runs_are_removed_and_what_they_taught_stays,
        a_store_of_format_1_is_read_whole,
        a_backup_of_format_1_is_restored_whole,
        what_succeeded_under_format_1_is_reused,
    ],
    [Root, Program("unshare"), Program("nsenter"), Program("curl")] => [a_full_disk_refuses_new_work_and_loses_nothing],
    [Root, Program("unshare"), Program("nsenter")] => [
        a_server_that_is_killed_on_a_full_disk_runs_no_task_twice,
        on_a_full_disk_a_run_says_why_it_waits_shows_what_has_ended_and_can_be_cancelled,
        logs_leave_room_for_the_store,
    ],
}

const HELLO: &str = "name: hello\ntasks: { greet: { run: 'true' } }";
const START: [&str; 5] = ["coordinator", "--state-dir", "coordinator", "--listen", "127.0.0.1:0"];
const LOG: &str = "coordinator/store/db";

#[track_caller]
fn shell(machine: &Machine, script: &str) -> String {
    let printed = machine.shell(&format!("set -euo pipefail; {script}"));
    printed.succeeded();
    printed.stdout
}

#[track_caller]
fn post(cluster: &Cluster, workflow: &str) -> String {
    let (status, run) = cluster.request("POST", "/api/v1/runs", &[], workflow);
    assert_eq!(status, 201, "{run}");
    text(&run["id"]).into()
}

/// Starts a run in the machine's folder, without a caller's environment.
fn submit(machine: &Machine, workflow: &str) -> String {
    machine.write("flow.yaml", workflow);
    text(&machine.json(&["submit", "flow.yaml"])["id"]).into()
}

/// Returns the ids of the listed runs, oldest first.
fn listed(machine: &Machine) -> Vec<String> {
    let page = machine.json(&["status"]);
    page["runs"].as_array().unwrap().iter().rev().map(|run| text(&run["id"]).into()).collect()
}

fn start_again(cluster: &mut Cluster) {
    cluster.coordinator.start_again();
    cluster.coordinator.await_ready();
}

/// Returns the offset at which the content of sled's log ends. sled fills the rest of a segment with zeros.
fn end_of_log(machine: &Machine) -> usize {
    fs::read(machine.path(LOG)).unwrap().iter().rposition(|byte| *byte != 0).unwrap()
}

/// The records of a fresh backup, each as its key and its value.
fn records(machine: &Machine) -> Vec<(String, Value)> {
    machine.json(&["backup", "--output", "records"]);
    let lines: Vec<Value> = machine.read("records").lines().map(|line| line.parse().unwrap()).collect();
    lines.iter().filter_map(|line| Some((line["key"].as_str()?.into(), line["value"].clone()))).collect()
}

fn epoch(machine: &Machine) -> u64 {
    records(machine).iter().find(|(key, _)| key == "2365706f6368").unwrap().1.as_u64().unwrap()
}

/// Returns true if a coordinator refuses to start. In that case it must print `message` and leave the store
/// unchanged.
#[track_caller]
fn is_refused(machine: &Machine, message: &str) -> bool {
    let checksums = || shell(machine, "find coordinator -type f | sort | xargs cksum");
    let before = checksums();
    let mut coordinator = machine.command(&START).spawn().unwrap();
    let is_up = || machine.has("coordinator/server.json");
    eventually("it has started or ended", || is_up() || !is_alive(coordinator.id()));
    if is_up() {
        coordinator.kill().and_then(|()| coordinator.wait()).unwrap();
        return false;
    }
    Printed::from(coordinator.wait_with_output().unwrap()).refused(2, message);
    assert_eq!(checksums(), before);
    true
}

fn a_torn_write_that_was_not_acknowledged_is_dropped(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let kept = post(&cluster, HELLO);
    let (end, witness) = (end_of_log(machine), machine.read("coordinator/store.witness"));
    post(&cluster, HELLO);
    cluster.coordinator.stop(Signal::SIGKILL);
    // Cut the log as a power cut during the second submission would.
    shell(machine, &format!("truncate --size {} {LOG}", end_of_log(machine).midpoint(end)));
    machine.write("coordinator/store.witness", witness);
    machine.write("coordinator/store/snap.7FFFFFFFFFFFFFFF.generating", "half");
    start_again(&mut cluster);
    assert_eq!((listed(machine), epoch(machine)), (vec![kept], 2));
}

fn a_lost_tail_is_refused_unchanged_until_the_loss_is_accepted(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let kept = post(&cluster, HELLO);
    let end = end_of_log(machine);
    post(&cluster, HELLO);
    cluster.coordinator.stop(Signal::SIGTERM);
    shell(machine, &format!("dd if=/dev/zero of={LOG} bs=1 seek={} count=64 conv=notrunc", end + 16));
    assert!(is_refused(machine, "it has lost the last"));
    let accept = "highwater restore --accept-loss --state-dir coordinator";
    assert!(shell(machine, accept).contains("store.damaged-"));
    assert!(shell(machine, accept).contains("has lost nothing"));
    start_again(&mut cluster);
    assert_eq!(listed(machine), [kept]);
    assert!(epoch(machine) > 1_000_000);
}

fn a_store_that_is_zeroed_garbled_or_missing_is_refused_unchanged(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    cluster.coordinator.stop(Signal::SIGTERM);
    start_again(&mut cluster);
    // This workflow fills several of sled's segments, which have 512 KiB each.
    post(
        &cluster,
        &format!(
            "name: big\ndefaults: {{ env: {{ A: {} }} }}\ntasks: {{ t: {{ run: 'true' }} }}",
            "a".repeat(600_000)
        ),
    );
    post(&cluster, HELLO);
    // Keys that start with `#` are the store's own.
    let content = || Vec::from_iter(records(machine).into_iter().filter(|(key, _)| !key.starts_with("23")));
    let sound = content();
    cluster.coordinator.stop(Signal::SIGTERM);
    let last_segment = end_of_log(machine) >> 19;
    shell(machine, "cp -a coordinator sound");
    let is_refused_after = |damage: &str| {
        shell(
            machine,
            &format!("rm -r coordinator; cp -a sound coordinator; cd coordinator/store; {damage}"),
        );
        is_refused(machine, "is damaged")
    };
    for damage in ["truncate --size 0 db", "echo garbage >>$(ls snap.*)", "cd ..; rm -r store"] {
        assert!(is_refused_after(damage), "{damage}");
    }

    // sled may rewrite pages elsewhere, so any one segment may hold only obsolete data.
    for (source, block) in [("head -c 4K /dev/zero", 0), ("echo garbage", 20)] {
        let mut refusals = 0;
        for segment in 0..=last_segment {
            let damage = format!("{source} | dd of=db bs=4K seek={} conv=notrunc", segment * 128 + block);
            if is_refused_after(&damage) {
                refusals += 1;
            } else {
                start_again(&mut cluster);
                assert!(content() == sound, "it was opened, and is not whole, after: {damage}");
                cluster.coordinator.stop(Signal::SIGTERM);
            }
        }
        assert!(refusals > 0, "{source}");
    }
}

fn restore_in_place(cluster: &mut Cluster, machine: &Machine) {
    cluster.coordinator.stop(Signal::SIGKILL);
    shell(
        machine,
        "mv coordinator lost; highwater restore backup --state-dir coordinator; cp lost/*.token coordinator",
    );
    start_again(cluster);
}

fn the_check_of_a_store_touches_nothing_once_its_coordinator_is_gone(machine: &mut Machine) {
    let (_, unread) = std::io::pipe().unwrap();
    assert!(!machine.command(&["inspect-store", "copy"]).stdout(unread).status().unwrap().success());
    assert!(!machine.has("copy"));
    assert_eq!(machine.highwater(&["inspect-store", "copy"]).json(), "Empty");
    assert!(machine.has("copy"));
}

fn a_restored_cluster_has_its_runs_tokens_and_history_and_adopts_what_still_runs(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let ended = machine.await_run(&submit(machine, HELLO));
    let live = submit(
        machine,
        "defaults: { memory: 64MiB }\ntasks:
           long: { run: echo >>long; helper await end }
           short: { run: echo >>short; helper await go }",
    );
    ["long", "short"].iter().for_each(|name| machine.await_file(name));
    let history = shell(machine, "highwater history export hello/greet");
    assert_eq!(shell(machine, "highwater backup --output backup >&2; stat -c %a backup"), "600\n");
    machine.write("go", "");
    eventually("short has ended", || machine.json(&["status", &live])["counts"]["succeeded"] == 1);
    machine.await_run(&submit(machine, HELLO));

    restore_in_place(&mut cluster, machine);
    assert_eq!(listed(machine), [text(&ended["id"]), &live]);
    assert_eq!(machine.await_run(text(&ended["id"])), ended);
    assert_eq!(shell(machine, "highwater history export hello/greet"), history);
    machine.write("end", "");
    assert_state(&machine.await_run(&live), "succeeded");
    assert_eq!([machine.read("long"), machine.read("short")], ["\n", "\n\n"]);
    let epochs = records(machine).into_iter().filter(|(_, value)| value["id"][0] == live.as_str());
    let epochs: Vec<u64> = epochs.map(|(_, attempt)| attempt["id"][3].as_u64().unwrap()).collect();
    assert!(matches!(epochs[..], [1, later] if later > 1_000_000), "{epochs:?}");
}

fn a_restored_run_that_cannot_safely_go_on_is_cancelled_and_can_be_retried(machine: &mut Machine) {
    machine.set("PASSWORD", "swordfish");
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let with_caller = machine.start("tasks: { t: { run: helper mark a await go, memory: 64MiB } }");
    let once = submit(machine, "tasks: { t: { run: helper mark b await go, memory: 64MiB, rerun: false } }");
    ["a", "b"].iter().for_each(|name| machine.await_file(name));
    machine.json(&["backup", "--output", "backup"]);
    assert!(!machine.read("backup").contains("swordfish"));
    restore_in_place(&mut cluster, machine);
    for (id, cause) in [(&with_caller, "caller's environment"), (&once, "rerun: false")] {
        let run = machine.await_run(id);
        assert_state(&run, "cancelled");
        assert!(run["notices"].to_string().contains(cause), "{run:#}");
    }
    machine.write("go", "");
    machine.highwater(&["retry", &with_caller]).refused(2, "--new-env");
    assert_state(&machine.json(&["retry", &with_caller, "--new-env"]), "succeeded");
}

fn a_restored_local_server_does_not_wait_for_its_former_self(machine: &mut Machine) {
    machine.run_task("true", "");
    machine.json(&["backup", "--output", "saved"]);
    machine.highwater(&["restore", "saved", "--state-dir", "new"]).succeeded();
    assert_state(&machine.json(&["run", "flow.yaml", "--state-dir", "new"]), "succeeded");
    assert!(!machine.read("new/server.log").contains("another agent is up"));
}

fn restore_refuses_a_bad_backup_or_an_occupied_directory_and_leaves_nothing(machine: &mut Machine) {
    machine.json(&["backup", "--output", "backup"]);
    machine.highwater(&["restore", "backup"]).refused(2, "has a store already");
    for (change, message) in [
        ("head -n -1", "cut short"),
        ("head -c -10", "cut short"),
        ("sed s/admin/admit/", "checksum"),
        ("sed 3d", "checksum"),
        ("sed 3s/key/yek/", "damaged at line 3"),
        ("sed '$p'", "damaged at line"),
        (r#"sed 's/"store_format":[0-9]*/"store_format":999/'"#, "newer Highwater"),
        ("gzip", "not a Highwater backup"),
    ] {
        shell(machine, &format!("{change} <backup >bad"));
        machine.highwater(&["restore", "bad", "--state-dir", "new"]).refused(2, message);
        assert!(!machine.has("new"));
    }
}

fn old_runs_are_removed_and_what_they_taught_stays(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &["--keep-runs", "1s"]);
    let live = post(&cluster, "name: waits\ntasks: { t: { run: 'true', nodes: [absent] } }");
    let post_once =
        || cluster.request("POST", "/api/v1/runs", &[("Idempotency-Key", "k")], HELLO).1["id"].take();
    let old = post_once();
    let digits = text(&old).replace('-', "");
    let is_its =
        |(key, value): &(String, Value)| key.contains(&digits) || *value == old || value["run"] == old;
    // Keys that start with `h` belong to the history.
    let left =
        || records(machine).into_iter().filter(is_its).filter(|(key, _)| !key.starts_with("68")).count();
    eventually("the run's keys are gone", || left() == 0);
    assert_eq!(listed(machine), [live]);
    machine.highwater(&["status", text(&old)]).refused(2, "there is no run");
    assert_eq!(shell(machine, "highwater history export hello/greet").lines().count(), 2);
    assert_ne!(post_once(), old);
}

fn a_full_disk_refuses_new_work_and_loses_nothing(machine: &mut Machine) {
    // The coordinator alone has the small disk. Its tokens are copied out once they are there.
    let binary = fs::read_link(machine.path("bin/highwater")).unwrap();
    shell(machine, "mkdir coordinator; rm bin/highwater");
    let mount = "echo $$ >pid; mount -t tmpfs -o size=16m tmpfs coordinator; exec \"$@\"";
    let wrapper = format!(
        "#!/bin/bash\n[ $1 = coordinator ] && exec unshare -m bash -ec '{mount}' - {0} \"$@\"\nexec {0} \"$@\"\n",
        binary.display()
    );
    machine.write("bin/wrapper", wrapper);
    shell(machine, "install bin/wrapper bin/highwater");
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let inside = |script: &str| {
        let folder = machine.root().display();
        shell(machine, &format!("nsenter -m -t $(cat pid) bash -c 'cd {folder}/coordinator; {script}'"))
    };
    inside("cp *.token ..");
    shell(machine, "cp *.token coordinator");
    cluster.add_agent(&[]);
    let start = |name: &str| {
        let workflow =
            format!("tasks: {{ t: {{ run: echo >>{name}; helper await {name}.go, memory: 64MiB }} }}");
        (submit(machine, &workflow), machine.await_file(name)).0
    };
    let [first, second, third] = ["first", "second", "third"].map(start);
    eventually("spare room is held", || inside("ls").contains("store.spare"));
    let assert_refuses = |method: &str, path: &str| {
        let (status, problem) = cluster.request(method, path, &[], if method == "POST" { HELLO } else { "" });
        assert!(status == 503 && text(&problem["detail"]).contains("disk is full"), "{status} {problem}");
    };

    inside("fallocate --length 9MiB filler");
    assert_refuses("GET", "/health");
    assert_refuses("POST", "/api/v1/runs");
    machine.highwater(&["submit", "flow.yaml"]).refused(3, "disk is full");
    machine.write("first.go", "");
    assert_state(&machine.await_run(&first), "succeeded");

    inside("cat /dev/zero >>filler; true");
    machine.write("second.go", "");
    assert_state(&machine.await_run(&second), "succeeded");

    // Now the spare room is gone too.
    inside("cat /dev/zero >>filler; true");
    machine.write("third.go", "");
    let gauges = || cluster.curl(&[&format!("{}/metrics", cluster.coordinator.url)]).stdout;
    eventually("the result waits", || gauges().contains("store_writable 0"));
    assert_refuses("POST", &format!("/api/v1/runs/{first}/retry"));
    assert_eq!(listed(machine).len(), 3);

    inside("rm filler");
    cluster.coordinator.await_ready();
    assert_eq!(outcomes(&machine.await_run(&third)["tasks"]["t"]), ["succeeded"]);
    assert_eq!(["first", "second", "third"].map(|name| machine.read(name)), ["\n"; 3]);
    assert_state(&machine.await_run(&post(&cluster, HELLO)), "succeeded");
}

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1");

/// Asserts that `found` includes `expected`. Later versions may print more fields, and values that come from the
/// live cluster may differ.
#[track_caller]
fn assert_includes(found: &Value, expected: &Value, place: &str) {
    let is_node = expected.get("enforcement").is_some() && expected.get("name").is_some();
    let is_live = matches!(expected["state"].as_str(), Some("queued" | "running"));
    let is_stored = |key: &str| match key {
        "name" | "enforcement" | "memory_bytes" | "cpus" | "resources" => true,
        "notices" | "reason" | "used_bytes" if is_live => false,
        _ => !is_node,
    };
    match (found, expected) {
        (_, Value::Object(fields)) => (fields.iter().filter(|(key, _)| is_stored(key)))
            .for_each(|(key, value)| assert_includes(&found[key], value, &format!("{place}.{key}"))),
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).for_each(|(found, expected)| assert_includes(found, expected, place));
        }
        // The expected files were written by jq, which spells 2.0 as 2.
        (_, Value::Number(number)) => assert_eq!(found.as_f64(), number.as_f64(), "{place}"),
        _ => assert_eq!(found, expected, "{place}"),
    }
}

/// Starts a coordinator, and compares what it shows with the answers that `applies` picks.
fn assert_holds_format_1(machine: &mut Machine, applies: fn(&Value) -> bool) {
    let (_cluster, machine) = Cluster::start(machine, 0, &["--keep-runs", "forever", "--lease", "1h"]);
    for line in fs::read_to_string(format!("{FORMAT_1}/expected.jsonl")).unwrap().lines() {
        let expected: Value = line.parse().unwrap();
        let (command, printed) = (text(&expected["command"]), &expected["printed"]);
        if applies(printed) {
            assert_includes(&machine.json(&Vec::from_iter(command.split(' '))), printed, command);
        }
    }
    assert_eq!(listed(machine).len(), 5);
    let in_parts = Vec::from_iter((1..=2000).map(|number| number.to_string())).join(",");
    assert!(records(machine).iter().any(|(_, value)| value.to_string().contains(&in_parts)));
}

fn a_store_of_format_1_is_read_whole(machine: &mut Machine) {
    shell(machine, &format!("tar -xf '{FORMAT_1}/state.tar.gz' --no-same-owner"));
    assert_holds_format_1(machine, |_| true);
}

fn a_backup_of_format_1_is_restored_whole(machine: &mut Machine) {
    shell(machine, &format!("highwater restore '{FORMAT_1}/backup.jsonl' --state-dir coordinator"));
    shell(machine, &format!("tar -xf '{FORMAT_1}/state.tar.gz' --no-same-owner coordinator/admin.token"));
    // The running task is queued again, until its node reports it.
    assert_holds_format_1(machine, |printed| printed["state"] != "running" && printed.get("runs").is_none());
}

fn what_succeeded_under_format_1_is_reused(machine: &mut Machine) {
    shell(machine, &format!("tar -xf '{FORMAT_1}/state.tar.gz' --no-same-owner"));
    let (mut cluster, machine) = Cluster::start(machine, 0, &["--keep-runs", "forever", "--lease", "1h"]);
    shell(machine, "highwater tokens create new --role agent >coordinator/agent.token");
    cluster.add_agent_named("new", &[]);
    let workflow = r#"name: succeeded
params: { word: hello }
tasks:
  first: { run: 'sleep 0.2; echo $param_word' }
  second: { run: ["true"], after: [first] }"#;
    let preview = |word: &str| machine.run(workflow, &["--workdir", "/", "--resume", "-n", "--set", word]);
    assert_eq!(would_run(&preview("word=hello")), [""; 0]);
    assert_eq!(would_run(&preview("word=other")), ["first", "second"]);
}
