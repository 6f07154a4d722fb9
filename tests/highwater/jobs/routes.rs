//! The routes of open runs, as an engine uses them.

use serde_json::{Value, json};

use super::client::{OpenRun, job, mib};
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        the_bulk_wait_gives_each_end_once_and_the_runs_end_last,
        only_its_owner_adds_to_a_run_and_an_admin_may_cancel,
        what_cannot_work_is_refused_with_its_cause,
    ],
}

fn names(page: &Value) -> Vec<&str> {
    page["jobs"].as_array().unwrap().iter().map(|job| text(&job["name"])).collect()
}

fn the_bulk_wait_gives_each_end_once_and_the_runs_end_last(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let run = OpenRun::new(machine, &[]);
    let get =
        |query: &str| cluster.request("GET", &format!("/api/v1/runs/{}/jobs?{query}", run.id), &[], "").1;
    let after = |page: &Value, more: &str| get(&format!("after={}&{more}", text(&page["next"])));
    let small = json!({ "request_bytes": mib(32) });
    let follower = job("c", "true", json!({ "after": [{ "job": "a,1" }] }));
    run.add(&[job("a,1", "sleep 600", small.clone()), job("b", "sleep 0.2", small), follower]);
    let first = get("wait=10m");
    assert_eq!((names(&first), &first["jobs"][0]["last_attempt"]["exit_code"]), (vec!["b"], &json!(0)));
    assert!(names(&after(&first, "wait=50ms")).is_empty());
    assert_eq!(names(&get("all=true&names=a,1&names=unknown&numbers=3,9")), ["a,1", "c"]);
    assert_eq!(names(&after(&get("all=true&limit=2"), "all=true")), ["c"]);

    run.command("cancel", &["a,1"]).succeeded();
    assert_state(&run.close(), "succeeded");
    let second = after(&first, "limit=1");
    let third = after(&second, "wait=10m");
    assert_eq!(json!([names(&second), second["run_state"]]), json!([["a,1"], "running"]));
    assert_eq!(json!([names(&third), third["run_state"]]), json!([["c"], "succeeded"]));
    assert_eq!(get("all=true&names=c")["jobs"][0]["reason"], "a,1 was cancelled");
}

fn only_its_owner_adds_to_a_run_and_an_admin_may_cancel(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 0, &[]);
    create_token(machine, "ann", &["--role", "submit"]);
    create_token(machine, "bob", &["--role", "submit"]);
    create_token(machine, "ann-as-other", &["--role", "submit", "--owner", "ann", "--run-as", "nobody"]);
    let run = OpenRun::new(machine, &["--token-file", "ann.token"]);
    let add = |token| run.command("add", &["--token-file", token, "--name", "j", "--", "true"]);
    add("ann.token").succeeded();
    add("bob.token").refused(2, "Only its owner");
    add("coordinator/admin.token").refused(2, "Only its owner");
    add("ann-as-other.token").refused(2, "another user");
    run.command("close", &["--token-file", "bob.token"]).refused(2, "Only its owner");
    run.command("cancel", &["j", "--token-file", "bob.token"]).refused(2, "owner or an admin");
    run.command("cancel", &["j"]).succeeded();
    assert_state(&run.wait("j"), "cancelled");
}

fn what_cannot_work_is_refused_with_its_cause(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    for (mut submission, cause) in [
        (json!({}), "needs a workdir"),
        (json!({ "workdir": "/w", "policy": "idm" }), "no policy but flow"),
        (json!({ "workdir": "/w", "resume": true }), "no resume"),
    ] {
        submission["work"] = json!({ "open": { "name": "p" } });
        let (status, problem) = cluster.request("POST", "/api/v1/submissions", &[], &submission.to_string());
        assert!(status == 400 && text(&problem["detail"]).contains(cause), "{problem}");
    }
    let run = OpenRun::new(machine, &[]);
    for (keys, cause) in [
        (json!({ "argv": [] }), "jobs[1]: argv is empty"),
        (json!({ "env": { "A=B": "" } }), "name of a variable"),
        (json!({ "stdout": "a\0b" }), "NUL"),
        (json!({ "timeout_s": -1 }), "timeout_s"),
        (json!({ "remove_before_restart": [".."] }), "working directory"),
        (json!({ "after": [{ "job": "bad" }] }), "no earlier job"),
    ] {
        run.try_add(&[job("good", "true", json!({})), job("bad", "true", keys)]).refused(2, cause);
    }
    assert_eq!(run.command("list", &[]).stdout, "The run has no jobs.\n");
    machine.highwater(&["report", &run.id, "--output", "empty.html"]).succeeded();
    machine.start("tasks: { t: { run: 'true' } }");
    machine.highwater(&["jobs", "list", "last"]).refused(2, "was not opened for jobs");
}
