//! `on_end`: the commands and webhooks that are told how a run has ended.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_command_is_told_of_each_end_once_and_before_the_run_returns,
        it_is_told_of_a_cancel_a_timeout_and_fail_fast,
        it_is_no_task_of_the_run,
        its_failure_and_its_time_limit_are_only_notices,
        a_cancel_ends_it_but_a_repeated_cancel_does_not,
        it_does_not_wait_for_the_cpus_that_other_runs_hold,
        a_webhook_gets_the_outcome_from_a_url_a_file_or_a_variable,
        a_webhook_that_fails_is_a_notice_without_its_url,
        a_cancel_ends_when_no_node_is_up,
        it_runs_once_across_restarts_of_the_coordinator,
        it_sees_the_files_of_a_run_without_a_workdir,
        bad_entries_are_refused_with_their_line,
    ],
    [Root] => [it_runs_as_the_runs_user],
}

const RECORD: &str = "on_end: echo \"$HIGHWATER_RUN_JSON\" >> told\n";

fn told(machine: &Machine) -> Vec<Value> {
    machine.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn states_told(machine: &Machine) -> Vec<String> {
    told(machine).iter().map(|ending| text(&ending["state"]).into()).collect()
}

/// Starts a server on loopback that gives every request this status. Returns its URL, and the requests' heads and
/// bodies.
fn receiver(status: u16) -> (String, Receiver<(String, Value)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, mut head) = (BufReader::new(stream.unwrap()), String::new());
            while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
            let head = head.to_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            _ = sender.send((head, serde_json::from_slice(&body).unwrap()));
            let answer = "Location: /elsewhere\r\nContent-Length: 0\r\nConnection: close";
            write!(stream.get_mut(), "HTTP/1.1 {status} Status\r\n{answer}\r\n\r\n").unwrap();
        }
    });
    (url, requests)
}

fn a_command_is_told_of_each_end_once_and_before_the_run_returns(machine: &mut Machine) {
    machine.set("FROM_CALLER", "caller");
    let workflow = r#"
params: { day: monday }
defaults: { env: { FROM_DEFAULTS: defaults } }
on_end: |
  sleep 0.3
  echo "$HIGHWATER_RUN_ID $HIGHWATER_RUN_NAME $HIGHWATER_RUN_STATE ($HIGHWATER_RUN_REASON)" \
    "$HIGHWATER_RUN_SUCCEEDED+$HIGHWATER_RUN_FAILED/$HIGHWATER_RUN_TOTAL [$HIGHWATER_RUN_FAILED_TASKS]" \
    "$FROM_CALLER $FROM_DEFAULTS $param_day" >> told
tasks:
  check: { foreach: [good, '$(bad)'], run: '[ "$item" = good ] || [ -e mended ]' }"#;
    let run = machine.run(workflow, &[]);
    let id = text(&run["id"]);
    let failure =
        format!("{id} flow failed (check[$(bad)] failed) 1+1/2 [check[$(bad)]] caller defaults monday\n");
    assert_eq!(machine.read("told"), failure);

    machine.write("mended", "");
    machine.unset("FROM_CALLER").highwater(&["retry", "last"]).succeeded();
    assert_eq!(
        machine.read("told"),
        format!("{failure}{id} flow succeeded () 2+0/2 [] caller defaults monday\n")
    );
}

fn it_is_told_of_a_cancel_a_timeout_and_fail_fast(machine: &mut Machine) {
    let slow = "tasks:\n  slow: { run: touch began; sleep 600 }\n";
    let id = machine.start(&format!("{RECORD}{slow}"));
    machine.await_file("began");
    machine.highwater(&["cancel", &id]).succeeded();
    assert_state(&machine.await_run(&id), "cancelled");
    assert_state(&machine.run(&format!("timeout: 1s\n{RECORD}{slow}"), &[]), "failed");
    assert_state(
        &machine.run(&format!("{RECORD}{slow}  bad: {{ run: exit 1 }}"), &["--fail-fast"]),
        "failed",
    );

    assert_eq!(states_told(machine), ["cancelled", "failed", "failed"]);
    let endings = told(machine);
    assert!(
        text(&endings[1]["reason"]).contains("timeout") && endings[1]["duration_s"].as_f64() >= Some(1.0)
    );
    assert_eq!(
        (&endings[2]["failed_tasks"], &endings[2]["counts"]["cancelled"]),
        (&json!(["bad"]), &json!(1))
    );
}

fn it_is_no_task_of_the_run(machine: &mut Machine) {
    let workflow = format!("{RECORD}tasks:\n  make: {{ run: touch made, outputs: [made] }}");
    let first = machine.run(&workflow, &["--policy", "idm"]);
    let reused = machine.run(&workflow, &["--resume"]);
    assert!(attempts(&reused["tasks"]["make"]).is_empty());
    for run in [&first, &reused] {
        assert_eq!(
            (tasks(run).count(), &run["counts"]["total"], &run["notices"]),
            (1, &json!(1), &json!([]))
        );
    }
    machine.highwater(&["plan", "flow.yaml"]).succeeded();
    assert_eq!(states_told(machine), ["succeeded"; 2]);
    assert_eq!(machine.json(&["status"])["runs"].as_array().unwrap().len(), 2);
    assert_eq!(machine.json(&["status", "last"])["id"], reused["id"]);
}

fn its_failure_and_its_time_limit_are_only_notices(machine: &mut Machine) {
    let entries =
        "on_end:\n- echo no mail today; exit 3\n- { run: sleep 600, timeout: 200ms }\n- [touch, third]\n";
    let run = machine.run(&format!("{entries}tasks:\n  a: {{ run: 'true' }}"), &[]);
    assert_state(&run, "succeeded");
    assert!(machine.has("third"));
    let [failed, late] = &run["notices"].as_array().unwrap()[..] else { panic!("{run:#}") };
    assert!(text(failed).starts_with("on_end-1 failed: exited with status 3 (no mail today)"), "{failed}");
    assert!(text(late).starts_with("on_end-2 failed") && text(late).contains("200"), "{late}");
    let advised = text(failed).split('`').nth(1).unwrap();
    assert_eq!(machine.shell(advised).stdout, "no mail today\n");
}

fn a_cancel_ends_it_but_a_repeated_cancel_does_not(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let cancel = |id: &str| cluster.request("POST", &format!("/api/v1/runs/{id}/cancel"), &[], "");
    let on_end = "on_end: helper mark telling await go mark told\n";
    let id = machine.start(&format!("{on_end}tasks:\n  a: {{ run: 'true' }}"));
    machine.await_file("telling");
    cancel(&id);
    assert_state(&machine.await_run(&id), "succeeded");

    machine.shell("rm telling");
    let id = machine.start(&format!("{on_end}tasks:\n  a: {{ run: sleep 600 }}"));
    cancel(&id);
    machine.await_file("telling");
    assert!(!machine.has("told"));
    cancel(&id);
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_eq!((&run["state"], &run["notices"]), (&json!("cancelled"), &json!([])));
    assert!(machine.has("told"));
}

fn it_does_not_wait_for_the_cpus_that_other_runs_hold(machine: &mut Machine) {
    let busy = machine.start("tasks:\n  a: { run: helper mark busy await never, cpus: 8, memory: 64MiB }");
    machine.await_file("busy");
    let queued = machine.start(&format!("{RECORD}tasks:\n  a: {{ run: 'true' }}"));
    machine.highwater(&["cancel", &queued]).succeeded();
    assert_state(&machine.await_run(&queued), "cancelled");
    assert_eq!(states_told(machine), ["cancelled"]);
    assert_state(&machine.json(&["status", &busy]), "running");
}

fn a_webhook_gets_the_outcome_from_a_url_a_file_or_a_variable(machine: &mut Machine) {
    let (url, requests) = receiver(204);
    machine.write("hook.url", format!("{url}/file\n"));
    machine.set("HOOK", format!("{url}/variable"));
    let entries = format!(
        "on_end:\n- {url}/bare\n- webhook: {url}/key\n- webhook: {{ file: hook.url }}\n- webhook: {{ env: HOOK }}\n"
    );
    let run = machine.run(&format!("{entries}tasks:\n  a: {{ run: exit 1 }}"), &[]);
    assert_eq!(run["notices"], json!([]));
    let mut paths = Vec::new();
    for (head, body) in requests.try_iter() {
        assert!(head.starts_with("post ") && head.contains("content-type: application/json"), "{head}");
        for key in ["id", "name", "state", "reason", "counts"] {
            assert_eq!(body[key], run[key], "{key}");
        }
        paths.push(head.split(' ').nth(1).unwrap().to_owned());
    }
    paths.sort();
    assert_eq!(paths, ["/bare", "/file", "/key", "/variable"]);
}

fn a_webhook_that_fails_is_a_notice_without_its_url(machine: &mut Machine) {
    let ((broken, to_broken), (moved, to_moved)) = (receiver(500), receiver(307));
    // This port stays ours, and refuses connections since nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    let entries = format!(
        "on_end: [{broken}/s3cret, {moved}/s3cret, {closed}/s3cret, {{ webhook: {{ env: UNSET }} }}]"
    );
    let run = machine.run(&format!("{entries}\ntasks:\n  a: {{ run: 'true' }}"), &[]);
    assert_state(&run, "succeeded");
    let causes = ["answered 500", "is not followed", "cannot be reached", "$UNSET is not set"];
    for (index, cause) in causes.into_iter().enumerate() {
        assert!(text(&run["notices"][index]).contains(cause), "{run:#}");
    }
    assert_eq!((to_broken.try_iter().count(), to_moved.try_iter().count()), (1, 1));
    assert!(!run.to_string().contains("s3cret"));
    assert_eq!(machine.shell("grep -r s3cret state/server.log state/agent/logs").code, Some(1));
}

fn a_cancel_ends_when_no_node_is_up(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 0, &[]);
    let (url, requests) = receiver(200);
    let id = machine.start(&format!("on_end: {url}\ntasks:\n  a: {{ run: 'true' }}"));
    let run = machine.json(&["cancel", &id]);
    assert_state(&run, "cancelled");
    assert_eq!(run["notices"], json!(["on_end did not run: no node that it may use is up."]));
    assert_eq!(requests.try_iter().count(), 0, "the coordinator has sent it");
}

fn it_runs_once_across_restarts_of_the_coordinator(machine: &mut Machine) {
    machine.set("FROM_CALLER", "caller");
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let on_end = "on_end: echo $FROM_CALLER >> began; helper await go\n";
    let id = machine.start(&format!("{on_end}tasks:\n  a: {{ run: helper mark working await worked }}"));
    machine.await_file("working");
    // The task ends while no coordinator is there.
    cluster.coordinator.stop(Signal::SIGKILL);
    machine.write("worked", "");
    cluster.coordinator.start_again();
    machine.await_file("began");
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    assert_state(&machine.json(&["status", &id]), "running");
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_eq!((&run["state"], &run["notices"]), (&json!("succeeded"), &json!([])));
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    machine.run("tasks:\n  later: { run: 'true' }", &[]);
    assert_eq!(machine.read("began"), "caller\n");
}

fn it_sees_the_files_of_a_run_without_a_workdir(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let copy = machine.path("copy");
    let task = "a: { run: echo 7 > made, outputs: [made], nodes: n2 }";
    let workflow = format!("name: fresh\non_end: [cp, made, {}]\ntasks:\n  {task}", copy.display());
    let (_, run) = cluster.request("POST", "/api/v1/runs", &[], &workflow);
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    assert_eq!(machine.read("copy"), "7\n");
}

fn it_runs_as_the_runs_user(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    let (url, requests) = receiver(200);
    machine.shell(
        "chmod 755 .; mkdir -m 1777 open; highwater tokens create u --role submit --run-as nobody > u.token",
    );
    machine.write("open/flow.yaml", format!("on_end: [id -un > who, {url}]\ntasks:\n  a: {{ run: 'true' }}"));
    machine.highwater(&["submit", "open/flow.yaml", "--wait", "--token-file", "u.token"]).succeeded();
    assert_eq!((machine.read("open/who").as_str(), requests.try_iter().count()), ("nobody\n", 1));
}

fn bad_entries_are_refused_with_their_line(machine: &mut Machine) {
    for (entry, message) in [
        ("{ webhok: http://127.0.0.1/ }", "Did you mean `webhook`?"),
        ("{ webhook: $HOOK }", "{ env: NAME }"),
        ("{ webhook: 'https://' }", "has no host"),
        ("{ webhook: { file: a, env: B } }", "write either"),
        ("{ run: a, webhook: http://127.0.0.1/ }", "either `run` or `webhook`"),
        ("{ timeout: 1m }", "Give it a `run` or a `webhook`"),
        ("{ run: a, timeout: 40m, retries: 1 }", "at most 1h"),
        ("{ run: a, outputs: [b] }", "unknown key `outputs`"),
        ("'echo {{ params.p }}'", "$param_p"),
        ("true", "a command or a URL"),
    ] {
        machine.write("bad.yaml", format!("params: {{ p: 1 }}\non_end: {entry}\ntasks:\n  a: {{ run: x }}"));
        let checked = machine.highwater(&["check", "bad.yaml"]);
        checked.refused(2, message);
        checked.refused(2, "bad.yaml:2:");
    }
}
