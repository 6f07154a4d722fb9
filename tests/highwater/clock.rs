//! The coordinator when the system clock is stepped. libfaketime changes the time that only the coordinator sees.

use std::time::{Duration, SystemTime};

use highwater_common::units::Time;

use crate::harness::*;

crate::trials! {
    [Program("faketime")] => [
        a_step_forward_starts_a_booking_and_costs_no_lease,
        a_step_forward_times_no_run_out,
        a_step_back_reorders_no_times,
    ],
}

const WAITING: &str = "tasks: { t: { run: touch started; helper await go, memory: 32MiB } }";

/// Sets the offset of the coordinator's system clock, such as `+5h`.
fn step_clock(machine: &Machine, offset: &str) {
    machine.write("offset.new", offset);
    std::fs::rename(machine.path("offset.new"), machine.path("offset")).unwrap();
}

fn start_cluster(machine: &mut Machine) -> (Cluster<'_>, &Machine) {
    let library = machine.shell("faketime -m -f +0 printenv LD_PRELOAD").stdout;
    step_clock(machine, "+0");
    let offset_file = machine.path("offset");
    let variables = [
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME_TIMESTAMP_FILE", offset_file.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    cluster.coordinator.restart_with(&variables);
    cluster.add_agent(&[]);
    (cluster, machine)
}

fn await_log(machine: &Machine, part: &str) {
    eventually(&format!("the coordinator logs `{part}`"), || machine.read("coordinator.log").contains(part));
}

fn in_hours(hours: u64) -> Time {
    Time::from(SystemTime::now()) + Duration::from_secs(hours * 3600)
}

fn a_step_forward_starts_a_booking_and_costs_no_lease(machine: &mut Machine) {
    let (_cluster, machine) = start_cluster(machine);
    let running = machine.start(WAITING);
    machine.await_file("started");
    let booking = machine.json(&["book", "--memory", "100MiB", "--for", "2h", "--at", "+4h"]);
    let flags = ["--detach", "--booking", text(&booking["id"])];
    let booked = machine.run("name: booked\ntasks: { t: { run: touch booked, memory: 32MiB } }", &flags);

    step_clock(machine, "+5h");
    machine.await_file("booked");
    assert!(time(&machine.await_run(text(&booked["id"]))["ended_at"]) > in_hours(4));
    machine.write("go", "");
    assert_eq!(outcomes(&machine.await_run(&running)["tasks"]["t"]), ["succeeded"]);
}

fn a_step_forward_times_no_run_out(machine: &mut Machine) {
    let (cluster, machine) = start_cluster(machine);
    let id = machine.start(&format!("timeout: 1h\n{WAITING}"));
    machine.await_file("started");
    step_clock(machine, "+5h");
    await_log(machine, "system clock");
    machine.write("go", "");
    assert_state(&machine.await_run(&id), "succeeded");
    eventually("the coordinator has caught up", || time(&cluster.node("n1")["heard_at"]) > in_hours(4));
}

fn a_step_back_reorders_no_times(machine: &mut Machine) {
    let (_cluster, machine) = start_cluster(machine);
    let id = machine.start(WAITING);
    machine.await_file("started");
    step_clock(machine, "-5h");
    await_log(machine, "has gone back");
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_eq!(outcomes(&run["tasks"]["t"]), ["succeeded"]);
    let times = ["submitted_at", "started_at", "ended_at"].map(|key| time(&run[key]));
    assert!(times.is_sorted(), "{times:?}");
}
