//! A coordinator and agents as separate processes, driven over REST.

mod losses;
mod places;
mod retries;

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::Value;

use self::losses::*;
use self::places::*;
use self::retries::*;
use crate::harness::*;

crate::trials! {
    [Program("curl")] => [
        a_workflow_posted_with_curl_runs_across_two_agents,
        a_retry_has_the_runs_own_environment_from_the_page_rest_and_the_terminal,
    ],
    [Nothing] => [
        the_words_example_gives_over_rest_on_two_agents_what_it_gives_in_one_folder,
        a_gather_without_a_workdir_reads_every_item_under_every_policy,
        a_lost_file_is_made_again_and_so_is_all_that_read_its_older_version,
        a_retry_makes_again_what_a_run_that_succeeded_has_lost_since,
        an_input_that_is_removed_or_changed_on_its_node_is_made_again,
        a_drained_task_takes_its_checkpoint_and_its_unfinished_output_along,
        a_task_that_misses_an_undeclared_file_of_another_node_says_so,
        a_kept_environment_serves_only_its_own_run_and_goes_with_it,
        a_local_exec_cannot_be_retried_without_its_caller,
        unknown_routes_methods_and_parameters_are_refused_by_name,
        a_missing_or_wrong_token_is_refused,
        an_idempotency_key_gives_one_run_and_is_refused_for_another,
        tasks_go_to_the_nodes_and_resources_that_they_name,
        a_task_too_large_for_the_cluster_waits_and_says_so,
        a_flood_of_output_survives_a_restart_of_the_agent,
        a_client_that_reaches_no_coordinator_exits_3,
        the_openapi_document_in_the_docs_is_the_one_that_is_served,
    ],
}

fn a_workflow_posted_with_curl_runs_across_two_agents(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    for daemon in cluster.agents.iter().chain([&cluster.coordinator]) {
        assert_eq!(cluster.curl(&[&format!("{}/health", daemon.url)]).json()["status"], "ok");
    }
    machine.write(
        "flow.yaml",
        "name: both\nparams: { word: no }\ndefaults: { memory: 700MiB }\ntasks:
           a: { run: helper mark a await b }
           b: { run: helper mark b await a }
           c: { run: 'echo $param_word ${HIGHWATER_TOKEN_FILE:-} >out', after: [a, b] }",
    );
    let bearer = format!("Authorization: Bearer {}", machine.read("coordinator/admin.token").trim());
    let runs = format!("{}/api/v1/runs", cluster.coordinator.url);
    let target = format!("{runs}?workdir={}&set=word=yes", machine.root().display());
    let posted = cluster.curl(&["-H", &bearer, "--data-binary", "@flow.yaml", &target]).json();
    let run =
        cluster.curl(&["-H", &bearer, &format!("{runs}/{}?wait=3m&tasks=all", text(&posted["id"]))]).json();
    assert_state(&run, "succeeded");
    let nodes: BTreeSet<&str> = tasks(&run).map(|(_, task)| text(&last(task)["node"])).collect();
    assert_eq!((nodes, machine.read("out")), (["n1", "n2"].into(), "yes\n".into()));
}

fn a_missing_or_wrong_token_is_refused(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let agents = format!("Bearer {}", machine.read("coordinator/agent.token").trim());
    for (header, status) in
        [(("X-None", ""), 401), (("Authorization", "Bearer no"), 401), (("Authorization", &agents), 403)]
    {
        let (answer, problem) = cluster.coordinator.request("POST", "/api/v1/runs", &[header], HELLO);
        assert_eq!((answer, &problem["status"]), (status, &status.into()));
    }
    assert_eq!(machine.json(&["status"])["runs"], serde_json::json!([]));
    assert_eq!(machine.shell("stat -c %a coordinator/*.token").stdout, "600\n600\n");
    machine.write("wrong.token", "wrong");
    let agent =
        ["agent", "--token-file", "wrong.token", "--state-dir", "stranger", "--listen", "127.0.0.1:0"];
    machine.highwater(&agent).refused(2, "refused this agent");
}

fn unknown_routes_methods_and_parameters_are_refused_by_name(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 1, &[]);
    let assert_refused = |(status, problem): (u16, Value), expected: u16, word: &str| {
        assert_eq!((status, &problem["status"]), (expected, &expected.into()), "{problem}");
        assert!(text(&problem["detail"]).contains(word), "no `{word}` in {problem}");
    };
    let document = cluster.request("GET", "/api/v1/openapi.json", &[], "").1;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let target = format!("{}?bogus=1", path.replace(['{', '}'], ""));
            assert_refused(cluster.request(&method.to_uppercase(), &target, &[], ""), 400, "bogus");
        }
    }
    assert_refused(cluster.request("POST", "/api/v1/runs/last/retry?set=a=b", &[], ""), 400, "set");
    for path in ["/api/v1/nothing", "/api/v2/runs", "/api/v1/runs/last/nothing", "/nothing"] {
        assert_refused(cluster.request("GET", path, &[], ""), 404, path);
    }
    for path in ["/api/v1/runs", "/health", "/api/v1/agent/exchange"] {
        assert_refused(cluster.request("PUT", path, &[], ""), 405, "PUT");
    }
    assert_refused(cluster.agents[0].request("GET", "/api/v1/runs", &[], ""), 404, "agent");
}

const HELLO: &str = "{\"name\": \"hello\", \"tasks\": {\"greet\": {\"run\": \"echo hello\"}}}";

fn an_idempotency_key_gives_one_run_and_is_refused_for_another(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 0, &[]);
    let post = |body: &str| cluster.request("POST", "/api/v1/runs", &[("Idempotency-Key", "k")], body);
    let (first, again) = (post(HELLO), post(HELLO));
    assert_eq!((first.0, &first.1["id"]), (201, &again.1["id"]));
    assert_eq!(post(&HELLO.replace("echo", "printf")).0, 422);
}

fn tasks_go_to_the_nodes_and_resources_that_they_name(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &[]);
    cluster.add_agent(&["--resource", "gpu=0,1"]);
    machine.write(
        "flow.yaml",
        "defaults: { run: 'true' }\ntasks: { a: { nodes: [n2] }, b: { resources: { gpu: 2 } } }",
    );
    let run = machine.json(&["submit", "flow.yaml", "--wait"]);
    assert_eq!(["a", "b"].map(|task| text(&last(&run["tasks"][task])["node"])), ["n2", "n3"]);
}

fn a_task_too_large_for_the_cluster_waits_and_says_so(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start("tasks: { big: { run: 'true', memory: 1200MiB } }");
    let waiting = machine.json(&["status", &id]);
    assert!(
        text(&waiting["notices"][0]).contains("largest node that it can use (n1) has 1 GiB"),
        "{waiting:#}"
    );
    cluster.add_agent(&["--memory", "1200MiB"]);
    assert_state(&machine.await_run(&id), "succeeded");
}

fn a_flood_of_output_survives_a_restart_of_the_agent(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(
        "tasks: { t: { run: helper mark began await go; head -c 200M /dev/zero; touch over; echo end } }",
    );
    machine.await_file("began");
    cluster.agents[0].stop(Signal::SIGKILL);
    machine.write("go", "");
    machine.await_file("over");
    cluster.agents[0].start_again();
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["t"]), ["succeeded"]);
    let log = machine.highwater(&["logs", &id, "t"]).stdout;
    assert!(log.ends_with("end\n") && log.contains("dropped here") && log.len() < 13 << 20);
}

fn a_client_that_reaches_no_coordinator_exits_3(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    cluster.coordinator.stop(Signal::SIGTERM);
    machine.highwater(&["status"]).refused(3, "cannot reach the coordinator");
}

/// With `UPDATE_DOCS` set, this writes the document.
fn the_openapi_document_in_the_docs_is_the_one_that_is_served(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 0, &[]);
    let (_, served) = cluster.coordinator.request("GET", "/api/v1/openapi.json", &[], "");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/docs/openapi.json"),
            format!("{served:#}\n"),
        )
        .unwrap();
    }
    let written: Value = serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap();
    assert!(served == written, "docs/openapi.json is out of date. Run `UPDATE_DOCS=1 cargo test openapi`");
}
