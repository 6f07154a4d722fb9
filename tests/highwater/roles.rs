//! Tokens: what each role may do, whose things it may change, and revoking.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        every_route_admits_exactly_the_roles_that_it_should,
        a_submitter_changes_only_their_own_runs_and_kinds,
        a_revoked_token_stays_revoked_and_no_token_is_stored,
        the_last_admin_cannot_be_revoked_and_a_lost_one_can_be_replaced,
        one_node_cannot_pose_as_another,
        env_values_are_in_no_listing_and_no_daemons_log,
    ],
}

/// Returns the roles that may use a route. A route that is not named here is for admins only.
fn allowed(method: &str, path: &str) -> &'static [&'static str] {
    let is_under = |starts: &[&str]| starts.iter().any(|start| path.starts_with(&format!("/api/v1/{start}")));
    match method {
        _ if !path.starts_with("/api/") => &["none", "wrong", "read", "submit", "admin", "agent"],
        _ if is_under(&["agent/"]) => &["agent"],
        _ if is_under(&["plans", "tickets", "runs/{id}/file-batches", "runs/{id}/fetches"]) => {
            &["read", "submit", "admin"]
        }
        "get" if is_under(&["runs", "folders", "nodes", "allocations", "kinds", "history", "bookings"]) => {
            &["read", "submit", "admin"]
        }
        "get" if is_under(&["datasets", "uploads"]) => &["read", "submit", "admin"],
        _ if is_under(&["datasets", "uploads", "missing-uploads"]) => &["submit", "admin"],
        _ if is_under(&["adoptions", "provenance"]) => &["submit", "admin"],
        _ if is_under(&["runs", "submissions", "kinds", "history", "bookings"]) => &["submit", "admin"],
        _ => &["admin"],
    }
}

fn every_route_admits_exactly_the_roles_that_it_should(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let made = ["read", "submit", "admin", "agent"]
        .map(|role| (role, create_token(machine, &format!("a-{role}"), &["--role", role])));
    let tokens = [("none", String::new()), ("wrong", "hw_0".into())].into_iter().chain(made);
    let (_, document) = cluster.coordinator.request("GET", "/api/v1/openapi.json", &[], "");
    let mut routes = vec![("post", "/api/v1/agent/exchange"), ("post", "/api/v1/agent/logs")];
    routes.extend([("get", "/api/v1/agent/uploads/run/digest"), ("post", "/api/v1/agent/uploads/run")]);
    for (path, methods) in document["paths"].as_object().unwrap() {
        routes.extend(methods.as_object().unwrap().keys().map(|method| (method.as_str(), path.as_str())));
    }
    assert!(routes.len() > 20);
    for (role, token) in tokens {
        let bearer = format!("Bearer {token}");
        let headers = [("Authorization", bearer.as_str())];
        for (method, path) in &routes {
            let headers = if role == "none" { &[] } else { &headers[..] };
            let (status, _) = cluster.coordinator.request(
                &method.to_uppercase(),
                &path.replace(['{', '}'], ""),
                headers,
                "",
            );
            let expected: &[u16] = match role {
                // The cluster has no node with room for a dataset.
                "submit" | "admin" if *method == "put" && path.contains("/datasets/") => &[409],
                _ if allowed(method, path).contains(&role) => &[200, 400, 404],
                "none" | "wrong" => &[401],
                _ => &[403],
            };
            assert!(expected.contains(&status), "{method} {path} gave {status} to {role}");
        }
    }
}

fn a_submitter_changes_only_their_own_runs_and_kinds(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    create_token(machine, "one", &["--role", "submit"]);
    create_token(machine, "one-again", &["--role", "submit", "--owner", "one"]);
    create_token(machine, "two", &["--role", "submit"]);
    machine.write(
        "flow.yaml",
        "tasks: { own: { run: 'true' }, common: { run: 'true', kind: common }, bad: { run: 'false' } }",
    );
    let run = acting_as(machine, "one", &["submit", "flow.yaml", "--wait", "--json"]).json();
    for change in ["cancel", "retry"] {
        acting_as(machine, "two", &[change, text(&run["id"])]).refused(2, "the run is one's");
    }
    acting_as(machine, "one-again", &["cancel", "last"]).succeeded();
    machine.highwater(&["cancel", text(&run["id"])]).succeeded();

    acting_as(machine, "two", &["history", "forget", "flow/own"]).refused(2, "has no history");
    acting_as(machine, "one", &["history", "forget", "common"]).refused(2, "only an admin");
    acting_as(machine, "one", &["history", "forget", "flow/own"]).succeeded();
    machine
        .write("rows.csv", "kind,input_bytes,peak_bytes,duration_s,requested_bytes\ncommon,1,999999999,1,\n");
    acting_as(machine, "two", &["history", "import", "rows.csv"]).refused(2, "only an admin");
    assert_eq!(
        acting_as(machine, "two", &["history", "import", "rows.csv", "--workflow", "w"]).code,
        Some(0)
    );
    assert_eq!(machine.json(&["history", "common"])["attempts"], 1);
}

fn a_revoked_token_stays_revoked_and_no_token_is_stored(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let tokens = [
        create_token(machine, "kept", &["--role", "read"]),
        create_token(machine, "gone", &["--role", "admin"]),
    ];
    machine.highwater(&["tokens", "create", "kept", "--role", "read"]).refused(2, "already");
    ["gone", "agent"]
        .into_iter()
        .for_each(|name| assert!(machine.json(&["tokens", "revoke", name])["revoked_at"].is_string()));
    std::fs::rename(machine.path("coordinator/agent.token"), machine.path("agent.token")).unwrap();
    cluster.coordinator.stop(Signal::SIGKILL);
    cluster.coordinator.start_again();
    cluster.coordinator.await_ready();
    acting_as(machine, "kept", &["status"]).succeeded();
    ["gone", "agent"]
        .into_iter()
        .for_each(|name| acting_as(machine, name, &["status"]).refused(2, "revoked"));
    assert!(!machine.has("coordinator/agent.token"));
    for token in tokens {
        assert_eq!(
            machine
                .shell(&format!("grep -rl {token} coordinator*; highwater tokens --json | grep {token}"))
                .stdout,
            ""
        );
    }
}

fn the_last_admin_cannot_be_revoked_and_a_lost_one_can_be_replaced(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &["--new-admin-token"]);
    machine.highwater(&["tokens", "revoke", "admin"]).refused(2, "the last admin");
    machine
        .highwater(&["tokens", "create", "admin", "--role", "read", "--replace"])
        .refused(2, "the last admin");
    std::fs::rename(machine.path("coordinator/admin.token"), machine.path("lost.token")).unwrap();
    cluster.coordinator.stop(Signal::SIGTERM);
    cluster.coordinator.start_again();
    cluster.coordinator.await_ready();
    machine.highwater(&["tokens"]).succeeded();
    acting_as(machine, "lost", &["tokens"]).refused(2, "revoked");
}

fn one_node_cannot_pose_as_another(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    ["own", "other"].into_iter().for_each(|node| _ = create_token(machine, node, &["--role", "agent"]));
    let agent = |token| {
        ["agent", "--name", "own", "--state-dir", "node", "--listen", "127.0.0.1:0", "--token-file", token]
    };
    for token in ["other.token", "coordinator/agent.token"] {
        machine.highwater(&agent(token)).refused(2, "is not for the node own");
    }
    assert_eq!(cluster.request("GET", "/api/v1/nodes", &[], "").1["nodes"], Value::Array(Vec::new()));
    let mut rightful = machine.command(&agent("own.token")).spawn().unwrap();
    eventually("it has joined", || machine.json(&["nodes"])["nodes"][0]["state"] == "up");
    signal(rightful.id(), Signal::SIGTERM);
    assert!(rightful.wait().unwrap().success());
}

fn env_values_are_in_no_listing_and_no_daemons_log(machine: &mut Machine) {
    let (_cluster, machine) =
        Cluster::start(machine.set("HIGHWATER_LOG", "trace").set("OWN", "caller-4711"), 1, &[]);
    let run =
        machine.run("tasks: { t: { run: 'echo $KEY $OWN >seen; exit 1', env: { KEY: value-4711 } } }", &[]);
    assert_eq!(
        (machine.read("seen"), outcomes(&run["tasks"]["t"])),
        ("value-4711 caller-4711\n".into(), vec!["failed"])
    );
    let all = "for command in status 'status last' nodes history 'history flow/t' 'history export' 'logs last t' 'plan flow.yaml'; do
        highwater $command --json || echo -4711; done; cat coordinator.log n1.log n1/launcher.log";
    let printed = machine.shell(all);
    assert!(printed.stdout.contains("flow/t") && !printed.stdout.contains("-4711"), "{printed:?}");
}
