//! When the folders of runs without a `workdir` are removed, and when they are not.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{admin, start};
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_discarded_run_cannot_be_retried_and_is_removed_from_a_node_that_was_down,
        a_limit_removes_the_files_of_an_ended_run_and_never_those_of_a_live_or_unknown_run,
        the_files_of_a_forgotten_run_stay_and_only_empty_folders_go,
        an_ended_allocation_keeps_its_results_until_they_are_discarded,
    ],
}

/// The id of a run that no coordinator knows, as a folder from an earlier version would have.
const UNKNOWN: &str = "00000000-0000-4000-8000-000000000001";

fn a_discarded_run_cannot_be_retried_and_is_removed_from_a_node_that_was_down(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &[]);
    let waiting = format!("echo 2 >two; helper await {}/go; false", machine.root().display());
    let id = start(&cluster, &admin(machine), ["echo 1 >one", &waiting]);
    machine.await_file(&format!("n2/work/{id}/two"));
    machine.highwater(&["discard", &id]).refused(2, "has not ended");
    machine.write("go", "");
    assert_state(&machine.await_run(&id), "failed");

    cluster.agents[1].stop(Signal::SIGTERM);
    cluster.await_node("n2", "down");
    machine.highwater(&["discard", &id]).refused(1, "the node n2 is down");
    assert!(!machine.has(&format!("n1/work/{id}")) && machine.has(&format!("n2/work/{id}/two")));
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    machine.highwater(&["retry", &id]).refused(2, "were discarded by admin");
    cluster.agents[1].start_again();
    eventually("n2 has removed the folder", || !machine.has(&format!("n2/work/{id}")));
    machine.highwater(&["download", &id]).refused(1, "were discarded by admin");
}

fn a_limit_removes_the_files_of_an_ended_run_and_never_those_of_a_live_or_unknown_run(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &["--keep-results", "2s"]);
    machine.write(&format!("n1/work/{UNKNOWN}/old"), "old");
    let waiting = format!("helper await {}/go", machine.root().display());
    let live = start(&cluster, &admin(machine), ["echo 1 >one", &waiting]);
    machine.await_file(&format!("n1/work/{live}/one"));
    let notices = machine.json(&["status", &live])["notices"].to_string();
    assert!(notices.contains("are removed 2s after the run ends"), "{notices}");

    // These files are younger than the live run's, so a sweep that takes them has passed over those.
    let ended = start(&cluster, &admin(machine), ["echo 1 >one", "echo 2 >two"]);
    machine.await_run(&ended);
    let is_gone = |run: &str| ["n1", "n2"].iter().all(|node| !machine.has(&format!("{node}/work/{run}")));
    eventually("the ended run's folders are gone", || is_gone(&ended));
    for told in [machine.highwater(&["status", &ended]).stdout, machine.read("coordinator.log")] {
        assert!(told.contains("--keep-results. Nobody had fetched 2 files (4 B): one, two"), "{told}");
    }
    assert!(machine.has(&format!("n1/work/{live}/one")) && machine.has(&format!("n2/work/{live}")));

    machine.write("go", "");
    eventually("the other run's folders are gone", || is_gone(&live));
    assert_eq!(machine.read(&format!("n1/work/{UNKNOWN}/old")), "old");
}

fn the_files_of_a_forgotten_run_stay_and_only_empty_folders_go(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &["--keep-runs", "10s"]);
    machine.write(&format!("n2/work/{UNKNOWN}/old"), "old");
    let ana = create_token(machine, "ana", &["--role", "submit"]);
    create_token(machine, "bo", &["--role", "submit"]);
    let id = start(&cluster, &ana, ["echo 1 >one", "true"]);
    eventually("the run is forgotten", || {
        cluster.request("GET", &format!("/api/v1/runs/{id}"), &[], "").0 == 404
    });
    eventually("the empty folder is gone", || !machine.has(&format!("n2/work/{id}")));

    let listed = acting_as(machine, "ana", &["download", "--json"]).json()["folders"].take();
    assert_eq!(
        (listed.as_array().unwrap().len(), &listed[0]["run"], &listed[0]["name"]),
        (1, &json!(id), &json!("flow"))
    );
    for (token, run) in [("bo", id.as_str()), ("ana", UNKNOWN)] {
        acting_as(machine, token, &["download", run]).refused(2, "there is no run");
        acting_as(machine, token, &["discard", run]).refused(2, "there is no run");
    }
    acting_as(machine, "ana", &["download", &id]).succeeded();
    machine.highwater(&["download", UNKNOWN]).succeeded();
    assert_eq!([machine.read("one"), machine.read("old")], ["1\n", "old"]);

    acting_as(machine, "ana", &["discard", &id]).succeeded();
    machine.highwater(&["discard", UNKNOWN]).succeeded();
    assert_eq!(machine.shell("find n1/work n2/work -mindepth 1").stdout, "");
}

fn an_ended_allocation_keeps_its_results_until_they_are_discarded(machine: &mut Machine) {
    let (job, other) = ("slurm/highwater-000000000001", "slurm/highwater-000000000002");
    machine.write(&format!("{job}/agent/work/{UNKNOWN}/result"), "kept");
    let ended_long_ago =
        format!("mkdir {other}; touch -d 2000-01-01 {job}/ended {other}/ended; ln -rs {job} slurm/slurm-7");
    machine.shell(&ended_long_ago).succeeded();
    machine.shell("for name in sbatch squeue scancel; do ln -s /bin/true bin/$name; done").succeeded();
    let flags = ["--slurm", "--slurm-max-memory", "1GiB", "--slurm-max-cpus", "1", "--slurm-dir", "slurm"];
    let (_cluster, machine) = Cluster::start(machine, 0, &flags);
    eventually("the allocation without results is removed", || !machine.has(other));

    assert_eq!(machine.json(&["download"])["folders"][0]["node"], "slurm-7");
    machine.highwater(&["download", UNKNOWN]).succeeded();
    assert_eq!(machine.read("result"), "kept");
    machine.highwater(&["discard", UNKNOWN]).succeeded();
    assert!(!machine.has(&format!("{job}/agent/work/{UNKNOWN}")));
}
