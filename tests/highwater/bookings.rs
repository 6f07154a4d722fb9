//! `book`, and runs that use a booking or stand in its way.

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_conflict_is_refused_with_windows_that_can_be_had,
        bookings_and_their_cancelling_survive_a_crash,
        a_run_waits_for_its_booking_and_has_room_that_others_do_not,
        a_task_that_overstays_into_a_booking_is_queued_again_at_no_cost,
        only_its_owner_or_an_admin_uses_or_cancels_a_booking,
        a_workflow_is_booked_what_its_plan_needs_if_the_deadline_allows,
        a_workflow_is_planned_for_what_is_left_if_its_first_choice_is_taken,
        senseless_bookings_are_refused,
    ],
}

#[track_caller]
fn book(machine: &Machine, memory: &str, at: &str) -> Value {
    machine.json(&["book", "--memory", memory, "--for", "1h", "--at", at])
}

fn a_conflict_is_refused_with_windows_that_can_be_had(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let first = book(machine, "800MiB", "+5h");
    let refusal =
        machine.highwater(&["book", "--memory", "800MiB", "--for", "1h", "--at", text(&first["starts_at"])]);
    refusal.refused(2, text(&first["id"]));
    let wanted =
        json!({ "memory_bytes": 800 << 20, "cpus": 1, "starts_at": first["starts_at"], "duration_s": 3600 });
    let (status, problem) =
        cluster.request("POST", "/api/v1/bookings", &[], &json!({ "capacity": wanted }).to_string());
    let (before, after) = (&problem["alternatives"][0], &problem["alternatives"][1]);
    assert_eq!(
        (status, &before["ends_at"], &after["starts_at"]),
        (409, &first["starts_at"], &first["ends_at"]),
        "{problem}"
    );
    let (_, starts) = refusal.stderr.trim().split_once("would fit from ").unwrap();
    starts.split(", or from ").for_each(|start| _ = book(machine, "800MiB", start));
    assert_eq!(machine.json(&["book"])["bookings"].as_array().unwrap().len(), 3);
}

fn bookings_and_their_cancelling_survive_a_crash(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let (kept, gone) = (book(machine, "800MiB", "+5h"), book(machine, "800MiB", "+9h"));
    assert_eq!(machine.json(&["book", "--cancel", text(&gone["id"])]), gone);
    cluster.coordinator.crash_and_restart();
    cluster.await_node("n1", "up");
    assert_eq!(machine.json(&["book"])["bookings"], json!([kept]));
    machine
        .highwater(&["book", "--memory", "800MiB", "--for", "1h", "--at", text(&kept["starts_at"])])
        .refused(2, text(&kept["id"]));
    book(machine, "800MiB", text(&gone["starts_at"]));
}

fn a_run_waits_for_its_booking_and_has_room_that_others_do_not(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    let workflow = "tasks: { t: { run: 'true', memory: 700MiB, duration: 10m } }";
    let later = book(machine, "800MiB", "+9h");
    let waiting = machine.run(workflow, &["--detach", "--booking", text(&later["id"])]);
    let reason = |id: &str| machine.json(&["explain", id, "t"])["reason"].to_string();
    assert!(reason(text(&waiting["id"])).contains("waits for its booking"));

    let soon = book(machine, "800MiB", "+3s");
    let other = machine.start(workflow);
    let booked = machine.run(workflow, &["--booking", text(&soon["id"])]);
    assert_state(&booked, "succeeded");
    assert!(time(&last(&booked["tasks"]["t"])["started_at"]) >= time(&soon["starts_at"]));
    assert!(reason(&other).contains(text(&soon["id"])), "{}", reason(&other));

    for (booking, run) in [(&soon, other.as_str()), (&later, text(&waiting["id"]))] {
        assert_state(&machine.json(&["status", run]), "queued");
        machine.json(&["book", "--cancel", text(&booking["id"])]);
        assert_state(&machine.await_run(run), "succeeded");
    }
}

fn a_task_that_overstays_into_a_booking_is_queued_again_at_no_cost(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    let id =
        machine.start("tasks: { t: { run: helper mark began await go, memory: 700MiB, duration: 1ms } }");
    machine.await_file("began");
    // The scheduler expects an overdue task to go on for a while. On a slow machine that may overlap the first
    // booking tried, so later starts are tried too.
    let mut waits = (1..).map(|power| format!("+{}s", 1 << power));
    let booking = eventually_some("a window is free", || {
        let at = waits.next()?;
        let printed =
            machine.highwater(&["book", "--memory", "800MiB", "--for", "1h", "--at", &at, "--json"]);
        (printed.code == Some(0)).then(|| printed.json())
    });
    eventually("it has made way", || machine.json(&["status", &id])["tasks"]["t"]["state"] == "queued");
    machine.write("go", "");
    machine.json(&["book", "--cancel", text(&booking["id"])]);
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["t"]), ["cancelled", "succeeded"]);
}

fn only_its_owner_or_an_admin_uses_or_cancels_a_booking(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    ["one", "two"].into_iter().for_each(|name| _ = create_token(machine, name, &["--role", "submit"]));
    let booking = acting_as(machine, "one", &["book", "--memory", "100MiB", "--for", "1h", "--json"]).json();
    let id = text(&booking["id"]);
    machine.write("flow.yaml", "tasks: { t: { run: 'true', memory: 32MiB } }");
    let submit = ["submit", "flow.yaml", "--wait", "--booking", id];
    acting_as(machine, "two", &submit).refused(2, "is one's");
    acting_as(machine, "two", &["book", "--cancel", id]).refused(2, "is one's");
    acting_as(machine, "one", &submit).succeeded();
    machine.highwater(&["book", "--cancel", id]).succeeded();
    acting_as(machine, "one", &submit).refused(2, "there is no booking");
    acting_as(machine, "one", &["plan", "flow.yaml", "--booking", id]).refused(2, "there is no booking");
}

fn a_workflow_is_booked_what_its_plan_needs_if_the_deadline_allows(machine: &mut Machine) {
    let workflow = "defaults: { run: 'true', memory: 300MiB, duration: 1h }\ntasks: { a: {}, b: {}, c: { after: [a, b] } }";
    machine.write("flow.yaml", workflow);
    machine.highwater(&["book", "flow.yaml", "--by", "+90m"]).refused(2, "cannot end by");
    let first = machine.json(&["book", "flow.yaml", "--by", "+12h"]);
    let part = &first["parts"][0];
    assert_eq!((&part["memory_bytes"], part["cpus"].as_f64()), (&json!(600 << 20), Some(2.0)));
    assert!((time(&first["ends_at"]) - time(&first["starts_at"])).as_secs() > 7200);
    assert_eq!(machine.json(&["book", "flow.yaml", "--by", "+12h"])["starts_at"], first["ends_at"]);
}

fn a_workflow_is_planned_for_what_is_left_if_its_first_choice_is_taken(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    machine.write("flow.yaml", "tasks: { t: { run: 'true', memory: 800MiB, duration: 1h } }");
    let arguments = ["book", "flow.yaml", "--by", "+2h"];
    let [one, other] = [(); 2].map(|()| machine.json(&arguments));
    assert_ne!(one["parts"][0]["node"], other["parts"][0]["node"]);
    machine.highwater(&arguments).refused(2, "no room for it by the deadline");
    machine.write("flow.yaml", "tasks: { t: { run: 'true', memory: { start: 800MiB }, duration: 1h } }");
    machine.highwater(&arguments).refused(2, "no room for it by the deadline");
}

fn senseless_bookings_are_refused(machine: &mut Machine) {
    for (flags, message) in [
        ("--memory 1MiB --for 1h --at 2020-01-01T08:00:00Z", "is past"),
        ("--memory 1MiB --for 1h --at +400d", "within a year"),
        ("--memory 1MiB --for 91d", "90 days"),
        ("--memory 1MiB --for 1h --at tomorrow", "write a time like"),
        ("--memory 9TiB --for 1h", "Book less"),
        ("--memory 1MiB", "--for"),
    ] {
        machine.shell(&format!("highwater book {flags}")).refused(2, message);
    }
    assert_eq!(machine.json(&["book"])["bookings"], json!([]));
}
