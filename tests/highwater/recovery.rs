//! Crashes and pauses of the coordinator, an agent and a launcher.

pub mod kills;
pub mod reports;

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement, Program("flock")] => [
        the_survivor_of_a_killed_agent_is_adopted_and_keeps_its_memory,
        the_survivor_of_a_killed_coordinator_is_adopted_and_keeps_its_memory,
        the_survivor_of_a_killed_launcher_is_ended_before_its_memory_is_offered,
        the_survivor_of_a_killed_launcher_and_agent_is_ended_before_its_memory_is_offered,
    ],
    [Nothing] => [
        an_outage_or_a_pause_longer_than_the_lease_disturbs_no_task,
        a_result_outlasts_both_daemons_and_counts_once,
        a_dead_node_costs_no_retries_and_teaches_nothing,
        a_process_that_only_has_a_lost_tasks_pid_is_left_alone,
        half_an_output_is_not_taken_for_a_success,
        a_launcher_on_its_way_out_is_given_no_task_to_lose,
        what_an_attempt_wrote_is_set_aside_though_it_was_lost_with_its_launcher,
    ],
}

const LEASE: &str = "--lease=4s";
const PAST_THE_LEASE: Duration = Duration::from_secs(5);

/// The node has room for one of two tasks, and each fails if a process of another attempt is alive.
/// Gives the outcomes of the one that runs during the crash.
fn outcomes_across(machine: &mut Machine, crash: fn(&mut Cluster, &Machine)) -> Vec<String> {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(
        "defaults:
           memory: 700MiB
           run: flock --nonblock lock helper touch 100 mark $HIGHWATER_TASK_NAME.$HIGHWATER_TASK_ATTEMPT await go
         \ntasks: { first: {}, second: {} }",
    );
    machine.await_file("first.1");
    crash(&mut cluster, machine);
    cluster.agents[0].await_ready();
    cluster.await_node("n1", "up");
    assert_eq!(mebibytes(&cluster.node("n1")["reserved_bytes"]), 700.0);
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_eq!(outcomes(&run["tasks"]["second"]), ["succeeded"], "{run:#}");
    outcomes(&run["tasks"]["first"]).into_iter().map(Into::into).collect()
}

fn await_successor(machine: &Machine) {
    eventually("another attempt has begun", || machine.has("first.2") || machine.has("second.1"));
}

fn the_survivor_of_a_killed_agent_is_adopted_and_keeps_its_memory(machine: &mut Machine) {
    assert_eq!(outcomes_across(machine, |cluster, _| cluster.agents[0].crash_and_restart()), ["succeeded"]);
}

fn the_survivor_of_a_killed_coordinator_is_adopted_and_keeps_its_memory(machine: &mut Machine) {
    assert_eq!(outcomes_across(machine, |cluster, _| cluster.coordinator.crash_and_restart()), ["succeeded"]);
}

fn the_survivor_of_a_killed_launcher_is_ended_before_its_memory_is_offered(machine: &mut Machine) {
    let outcomes = outcomes_across(machine, |cluster, machine| {
        cluster.kill_launcher("n1");
        await_successor(machine);
    });
    assert_eq!(outcomes, ["lost", "succeeded"]);
}

fn the_survivor_of_a_killed_launcher_and_agent_is_ended_before_its_memory_is_offered(machine: &mut Machine) {
    let outcomes = outcomes_across(machine, |cluster, machine| {
        cluster.agents[0].stop(Signal::SIGKILL);
        cluster.kill_launcher("n1");
        cluster.agents[0].start_again();
        await_successor(machine);
    });
    assert_eq!(outcomes, ["lost", "succeeded"]);
}

fn an_outage_or_a_pause_longer_than_the_lease_disturbs_no_task(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[LEASE]);
    let id = machine.start("tasks: { t: { run: echo $$ >>pid; helper await go, memory: 32MiB } }");
    let pid = machine.await_pid("pid");
    cluster.coordinator.stop(Signal::SIGKILL);
    std::thread::sleep(PAST_THE_LEASE);
    cluster.coordinator.start_again();
    cluster.await_node("n1", "up");

    // The agent is stopped too, so that no report from it is waiting when the coordinator continues.
    [&cluster.coordinator, &cluster.agents[0]].into_iter().for_each(|daemon| daemon.signal(Signal::SIGSTOP));
    std::thread::sleep(PAST_THE_LEASE);
    cluster.coordinator.signal(Signal::SIGCONT);
    let awoken = cluster.node("n1");
    cluster.agents[0].signal(Signal::SIGCONT);
    assert_state(&awoken, "up");

    machine.write("go", "");
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["t"]), ["succeeded"]);
    assert_eq!(machine.read("pid"), format!("{pid}\n"));
}

fn a_result_outlasts_both_daemons_and_counts_once(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id =
        machine.start("tasks: { t: { run: echo $$ >pid; helper touch 20 await go; echo ran >>ledger } }");
    let pid = machine.await_pid("pid");
    cluster.coordinator.stop(Signal::SIGKILL);
    machine.write("go", "");
    eventually("the task has ended", || !is_alive(pid));
    cluster.agents[0].crash_and_restart();
    cluster.coordinator.start_again();
    cluster.await_node("n1", "up");
    cluster.coordinator.crash_and_restart();
    cluster.await_node("n1", "up");
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["t"]), ["succeeded"]);
    assert_eq!(machine.read("ledger"), "ran\n");
    assert_eq!(machine.json(&["history", "flow/t"])["attempts"], 1);
}

fn a_dead_node_costs_no_retries_and_teaches_nothing(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine.set("HIGHWATER_NODE_CPUS", "2"), 1, &[LEASE]);
    let names: Vec<String> = (0..20).map(|number| format!("t{number}: {{}}")).collect();
    let id = machine.start(&format!(
        "defaults: {{ run: helper mark $HIGHWATER_TASK_NAME await $HIGHWATER_TASK_NODE.go, retries: 0,
           memory: 32MiB, kind: bystander }}\ntasks: {{ {} }}",
        names.join(", ")
    ));
    ["t0", "t1"].into_iter().for_each(|file| machine.await_file(file));
    cluster.agents[0].stop(Signal::SIGKILL);
    machine.write("n2.go", "");
    cluster.add_agent(&[]);
    let run = machine.await_run(&id);
    // The restarted agent ends what its launcher still runs.
    cluster.agents[0].start_again();
    cluster.agents[0].await_ready();
    for (name, task) in tasks(&run) {
        let had_begun = ["t0", "t1"].contains(&name.as_str());
        assert_eq!(outcomes(task), &["lost", "succeeded"][usize::from(!had_begun)..], "{name}");
    }
    let (_, history) = cluster.request("GET", "/api/v1/history?format=json", &[], "");
    let measured = |row: &&Value| !row["duration_s"].is_null() || !row["peak_bytes"].is_null();
    assert_eq!(history["observations"].as_array().unwrap().iter().filter(measured).count(), 20);
}

fn a_process_that_only_has_a_lost_tasks_pid_is_left_alone(machine: &mut Machine) {
    let mut stranger = machine.program("helper", &["await", "over"]).spawn().unwrap();
    // Under a cgroup no pid is saved.
    let (mut cluster, machine) = Cluster::start(machine.set("HIGHWATER_ENFORCEMENT", "watchdog"), 1, &[]);
    let id = machine.start("tasks: { t: { run: echo $$ >pid; helper await go, memory: 32MiB } }");
    let pid = machine.await_pid("pid");
    eventually("the pid is saved", || machine.read("n1/trail.jsonl").ends_with('\n'));
    cluster.agents[0].stop(Signal::SIGKILL);
    cluster.kill_launcher("n1");
    let mut trail: Value = serde_json::from_str(&machine.read("n1/trail.jsonl")).unwrap();
    assert_eq!(std::mem::replace(&mut trail["leader"]["pid"], stranger.id().into()), pid);
    machine.write("n1/trail.jsonl", format!("{trail}\n"));
    machine.write("go", "");
    cluster.agents[0].start_again();
    let run = machine.await_run(&id);
    machine.write("over", "");
    eventually("it has left by itself", || !is_alive(stranger.id()));
    assert!(stranger.wait().unwrap().success());
    assert_eq!(outcomes(&run["tasks"]["t"]), ["lost", "succeeded"]);
}

fn what_an_attempt_wrote_is_set_aside_though_it_was_lost_with_its_launcher(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("old", "kept\n");
    let id = machine.start(
        "tasks:
           write:
             run: echo half >>new; helper touch 40 mark began.$HIGHWATER_TASK_ATTEMPT await go; echo rest >>new
             outputs: [{ path: old, update: true }, new]
             memory: 100MiB",
    );
    eventually("its node has reported on it", || mebibytes(&cluster.node("n1")["used_bytes"]) > 30.0);
    cluster.kill_launcher("n1");
    machine.await_file("began.2");
    machine.write("go", "");
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["write"]), ["lost", "succeeded"]);
    assert_eq!([machine.read("old"), machine.read("new")], ["kept\n", "half\nrest\n"]);
}

fn half_an_output_is_not_taken_for_a_success(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(
        "defaults: { memory: 32MiB }\ntasks:
           write:
             run: echo half >>out; helper mark began.$HIGHWATER_TASK_ATTEMPT await go; echo rest >>out
             outputs: [out]
           read: { run: cp out copy, inputs: [out] }",
    );
    machine.await_file("began.1");
    cluster.agents[0].stop(Signal::SIGTERM);
    cluster.agents[0].start_again();
    machine.await_file("began.2");
    machine.json(&["cancel", &id]);
    assert_state(&machine.await_run(&id), "cancelled");
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    machine.write("go", "");
    assert_eq!(cluster.request("POST", &format!("/api/v1/runs/{id}/retry"), &[], "").0, 200);
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["write"]), ["lost", "cancelled", "succeeded"]);
    assert_eq!(machine.read("copy"), "half\nrest\n");
}

fn a_launcher_on_its_way_out_is_given_no_task_to_lose(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(
        "defaults: { memory: 32MiB }\ntasks:
           quick: { run: helper mark quick await go }
           lingering: { run: trap '' TERM; echo $PPID >launcher; helper await go }",
    );
    machine.await_file("quick");
    signal(machine.await_pid("launcher"), Signal::SIGTERM);
    eventually("the first loss is known", || {
        let (_, run) = cluster.request("GET", &format!("/api/v1/runs/{id}?tasks=all"), &[], "");
        outcomes(&run["tasks"]["quick"]).first() == Some(&"lost")
    });
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert!(tasks(&run).all(|(_, task)| outcomes(task) == ["lost", "succeeded"]), "{run:#}");
}
