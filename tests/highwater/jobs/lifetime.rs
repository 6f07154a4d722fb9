//! Jobs end when their engine has gone, and go on when the coordinator has.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::client::{OpenRun, job};
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_held_runs_jobs_end_when_its_engine_has_gone_unless_it_was_closed,
        a_run_whose_holder_was_killed_is_cancelled_by_its_lease,
        a_holder_starts_a_killed_local_server_again_and_no_job_runs_twice,
        jobs_and_their_variables_outlive_a_killed_coordinator_but_are_in_no_backup,
    ],
}

struct Holder {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    fn start<'a>(machine: &'a Machine, flags: &[&str]) -> (Self, OpenRun<'a>) {
        let mut command = machine.command(&[&["jobs", "open", "pipeline", "--hold"], flags].concat());
        let mut process = command.stdin(Stdio::piped()).spawn().unwrap();
        let mut holder = Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        let run = OpenRun::known(machine, text(&holder.next_address()["run"]));
        (holder, run)
    }

    fn next_address(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }
}

fn a_held_runs_jobs_end_when_its_engine_has_gone_unless_it_was_closed(machine: &mut Machine) {
    let (mut holder, run) = Holder::start(machine, &[]);
    run.add(&[job("long", "echo $$ >pid; exec sleep 600", json!({}))]);
    let pid = machine.await_pid("pid");
    // Waiting for the process closes its stdin.
    assert!(holder.process.wait().unwrap().success() && !is_alive(pid));
    assert_state(&machine.json(&["status", &run.id]), "cancelled");

    let (mut holder, run) = Holder::start(machine, &[]);
    run.add(&[job("last", "helper await go sleep 0.2", json!({}))]);
    run.command("close", &[]).succeeded();
    drop(holder.process.stdin.take());
    signal(holder.process.id(), Signal::SIGTERM);
    machine.write("go", "");
    assert!(holder.process.wait().unwrap().success());
    assert_state(&machine.json(&["status", &run.id]), "succeeded");
}

fn a_run_whose_holder_was_killed_is_cancelled_by_its_lease(machine: &mut Machine) {
    let (mut holder, run) = Holder::start(machine, &["--lease", "3s"]);
    run.add(&[job("long", "sleep 600", json!({}))]);
    holder.process.kill().unwrap();
    holder.process.wait().unwrap();
    let ended = machine.await_run(&run.id);
    assert!(ended["state"] == "cancelled" && text(&ended["reason"]).contains("silent for 3"), "{ended:#}");
}

fn first_and_second() -> [Value; 2] {
    let keys = json!({ "after": [{ "job": "first" }], "env": { "PASSWORD": "hunter2" } });
    [
        job("first", "echo once >>first; helper await go", json!({})),
        job("second", "echo $PASSWORD $INHERITED >>second", keys),
    ]
}

fn a_holder_starts_a_killed_local_server_again_and_no_job_runs_twice(machine: &mut Machine) {
    let (mut holder, run) = Holder::start(machine.set("INHERITED", "yes"), &[]);
    let machine = run.machine;
    run.add(&first_and_second());
    machine.await_file("first");
    signal(machine.server().unwrap(), Signal::SIGKILL);
    let address = holder.next_address();
    assert_eq!(json!([address["run"], address["local"]]), json!([run.id, true]));
    assert_eq!(machine.json(&["address"])["url"], address["url"]);
    machine.write("go", "");
    assert_state(&run.close(), "succeeded");
    assert_eq!([machine.read("first"), machine.read("second")], ["once\n", "hunter2 yes\n"]);
    assert!(holder.process.wait().unwrap().success());
}

fn jobs_and_their_variables_outlive_a_killed_coordinator_but_are_in_no_backup(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine.set("INHERITED", "yes"), 1, &[]);
    let run = OpenRun::new(machine, &[]);
    run.add(&first_and_second());
    machine.await_file("first");
    let with_password = || machine.shell("grep -rl hunter2 coordinator | xargs -r stat -c '%a %n'").stdout;
    assert_eq!(with_password(), format!("600 coordinator/variables/{}\n", run.id));
    machine.highwater(&["backup", "--output", "copy"]).succeeded();
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    run.add(&first_and_second());
    machine.write("go", "");
    assert_state(&run.close(), "succeeded");
    assert_eq!([machine.read("first"), machine.read("second")], ["once\n", "hunter2 yes\n"]);
    eventually("the variables are removed", || with_password().is_empty());

    machine.highwater(&["restore", "copy", "--state-dir", "restored"]).succeeded();
    machine.shell("! grep -r hunter2 restored").succeeded();
    cluster.coordinator.stop(Signal::SIGTERM);
    machine.shell("mv coordinator/store old-store && cp -a restored/. coordinator/").succeeded();
    cluster.coordinator.start_again();
    cluster.coordinator.await_ready();
    let restored = machine.await_run(&run.id);
    assert!(
        restored["state"] == "cancelled" && restored["notices"].to_string().contains("in no backup"),
        "{restored:#}"
    );
}
