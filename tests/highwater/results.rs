//! Fetching and removing the files that runs without a `workdir` leave on their nodes.

pub mod outputs;
pub mod retention;
pub mod stand_in;

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_download_gathers_the_files_of_both_nodes_and_follows_no_link,
        a_download_replaces_a_local_file_that_differs_only_when_told_to,
        a_download_names_a_node_that_is_down_and_nodes_whose_files_differ,
        only_the_owner_and_admins_can_have_or_discard_a_runs_files,
    ],
    [Program("curl")] => [curl_can_page_through_the_files_and_resume_one],
    [Root] => [a_node_reads_and_removes_a_runs_files_with_the_rights_of_its_user],
}

/// Starts a run over REST with one task on `n1`, and another on `n2`.
#[track_caller]
fn start(cluster: &Cluster, token: &str, [first, second]: [&str; 2]) -> String {
    let task = |node, script| json!({ "run": script, "nodes": [node], "memory": "64MiB" });
    let workflow =
        json!({ "name": "flow", "tasks": { "first": task("n1", first), "second": task("n2", second) } });
    let bearer = format!("Bearer {token}");
    let (status, run) = cluster.coordinator.request(
        "POST",
        "/api/v1/runs",
        &[("Authorization", &bearer)],
        &workflow.to_string(),
    );
    assert_eq!(status, 201, "{run}");
    text(&run["id"]).into()
}

fn admin(machine: &Machine) -> String {
    machine.read("coordinator/admin.token").trim().into()
}

#[track_caller]
fn run(cluster: &Cluster, machine: &Machine, scripts: [&str; 2]) -> String {
    let id = start(cluster, &admin(machine), scripts);
    assert_state(&machine.await_run(&id), "succeeded");
    id
}

/// Lists everything beneath a folder but its subfolders, including hidden files.
pub fn files_in(machine: &Machine, folder: &str) -> Vec<String> {
    let found = machine.shell(&format!("find {folder} ! -type d -printf '%P\\0' | LC_ALL=C sort -z")).stdout;
    found.split_terminator('\0').map(String::from).collect()
}

fn a_download_gathers_the_files_of_both_nodes_and_follows_no_link(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let first = "mkdir -p deep/er; head -c 2500000 /dev/urandom >deep/er/large; echo same >both; touch empty
                 ln -s ../../agent.json link; ln -s ../.. deep/out; mkfifo pipe";
    let second = "echo same >both; echo true >tool; chmod +x tool; echo odd >$'a b%20?#\\n\\\\é'";
    let id = run(&cluster, machine, [first, second]);
    let status = machine.highwater(&["status", &id]).stdout;
    assert!(
        status.contains(&format!("highwater download {id}")) && status.contains("until they are discarded")
    );

    let printed = machine.highwater(&["download", "last", "--to", "got/all"]);
    printed.succeeded();
    assert!(printed.stderr.contains("link on n1 is left out"), "{printed:?}");
    assert_eq!(files_in(machine, "got/all"), ["a b%20?#\n\\é", "both", "deep/er/large", "empty", "tool"]);
    machine.shell(&format!("cmp got/all/deep/er/large n1/work/{id}/deep/er/large")).succeeded();
    assert_eq!(machine.read("got/all/a b%20?#\n\\é"), "odd\n");
    let mode = |name| machine.path(name).metadata().unwrap().permissions().mode() & 0o100;
    assert_eq!([mode("got/all/tool"), mode("got/all/both")], [0o100, 0]);

    let some = machine.json(&["download", &id, "./deep/", "tool", "deep/er", "--to", "got/some"]);
    assert_eq!((&some["downloaded"], &some["already_there"]), (&json!(2), &json!(0)));
    assert_eq!(files_in(machine, "got/some"), ["deep/er/large", "tool"]);
    machine.highwater(&["download", &id, "deep/out/agent.json"]).refused(1, "no file was found");
    machine.highwater(&["download", &id, "../../agent.json"]).refused(2, "inside the run's folder");
    for (path, status) in
        [("link", 409), ("pipe", 409), ("deep/out/agent.json", 404), ("..%2F..%2Fagent.json", 400)]
    {
        assert_eq!(
            cluster.request("GET", &format!("/api/v1/runs/{id}/files/{path}"), &[], "").0,
            status,
            "{path}"
        );
    }

    let with_workdir = machine.run("tasks: { t: { run: 'true' } }", &[]);
    assert_eq!(with_workdir["notices"], json!([]));
    machine.highwater(&["download", "last"]).refused(2, machine.root().to_str().unwrap());
    machine.highwater(&["discard", "last"]).refused(2, "has a workdir");
}

fn a_download_replaces_a_local_file_that_differs_only_when_told_to(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let id =
        run(&cluster, machine, ["echo new | tee same other longer link", "mkdir sub; echo new >sub/file"]);
    machine.shell("mkdir got away; cd got; echo new >same; echo old >other; echo longer >longer").succeeded();
    machine.shell("echo old >away/file; ln -s ../away got/sub; ln -s ../away/file got/link").succeeded();
    let summary = machine.json(&["download", &id, "--to", "got"]);
    assert_eq!((&summary["already_there"], summary["errors"].as_array().unwrap().len()), (&json!(1), 4));
    assert_eq!(machine.shell("cat got/{other,longer,link}").stdout, "old\nlonger\nold\n");

    machine
        .highwater(&["download", &id, "--to", "got", "--overwrite"])
        .refused(1, "got/sub is a file or a link");
    assert_eq!(machine.shell("cat got/{other,longer,link} away/file").stdout, "new\nnew\nnew\nold\n");
    assert_eq!(files_in(machine, "got"), ["link", "longer", "other", "same", "sub"]);
}

fn a_download_names_a_node_that_is_down_and_nodes_whose_files_differ(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &[]);
    let id = run(&cluster, machine, ["echo 1 | tee clash one", "echo 2 | tee clash two"]);
    machine.highwater(&["download", &id, "--to", "got"]).refused(1, "clash: n1 and n2 hold different files");
    assert_eq!(files_in(machine, "got"), ["one", "two"]);
    assert_eq!(cluster.request("GET", &format!("/api/v1/runs/{id}/files/clash"), &[], "").0, 409);
    machine.highwater(&["download", &id, "clash", "--node", "n2", "--to", "got"]).succeeded();
    assert_eq!(machine.read("got/clash"), "2\n");

    cluster.agents[1].stop(Signal::SIGTERM);
    cluster.await_node("n2", "down");
    machine.highwater(&["download", &id, "--to", "part"]).refused(1, "the node n2 is down");
    assert_eq!(files_in(machine, "part"), ["clash", "one"]);
    let (status, problem) = cluster.request("GET", &format!("/api/v1/runs/{id}/files/two"), &[], "");
    assert!(status == 409 && text(&problem["detail"]).contains("n2 is down"), "{problem}");
}

fn only_the_owner_and_admins_can_have_or_discard_a_runs_files(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let ana = create_token(machine, "ana", &["--role", "submit"]);
    let bo = format!("Bearer {}", create_token(machine, "bo", &["--role", "submit"]));
    create_token(machine, "viewer", &["--role", "read", "--owner", "ana"]);
    let id = start(&cluster, &ana, ["echo 1 >one", "true"]);
    machine.await_run(&id);
    for command in ["download", "discard"] {
        acting_as(machine, "bo", &[command, &id]).refused(2, "the run is ana's");
    }
    let route = format!("/api/v1/runs/{id}/files/one?node=n1");
    assert_eq!(cluster.coordinator.request("GET", &route, &[("Authorization", &bo)], "").0, 403);
    let folders = |name| acting_as(machine, name, &["download", "--json"]).json()["folders"].take();
    assert_eq!(folders("bo"), json!([]));
    assert_eq!(folders("ana")[0]["path"], machine.path(&format!("n1/work/{id}")).to_str().unwrap());

    acting_as(machine, "viewer", &["download", &id]).succeeded();
    acting_as(machine, "viewer", &["discard", &id]).refused(2, "needs submit");
    let discarded = acting_as(machine, "ana", &["discard", &id]);
    assert!(discarded.code == Some(0) && !discarded.stderr.contains("Nobody"), "{discarded:?}");
    assert!(machine.has("one") && !machine.has(&format!("n1/work/{id}")));
}

fn curl_can_page_through_the_files_and_resume_one(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let id = run(
        &cluster,
        machine,
        ["mkdir b; head -c 2500000 /dev/urandom >b/large; touch d e", "touch a b.txt d"],
    );
    let route = format!("/api/v1/runs/{id}/files");
    let (mut pages, mut after) = (Vec::new(), String::new());
    loop {
        let (_, page) = cluster.request("GET", &format!("{route}?limit=2{after}"), &[], "");
        let name = |file: &Value| format!("{}:{}", text(&file["node"]), text(&file["path"]));
        pages.push(page["files"].as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" "));
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert_eq!(pages, ["n2:a n1:b/large", "n2:b.txt n1:d n2:d", "n1:e"]);

    let (url, token) = (format!("{}{route}/b/large", cluster.coordinator.url), admin(machine));
    let status = |flags: &[&str]| {
        cluster.curl(&[&["--oauth2-bearer", &token, "-w", "%{http_code}", &url], flags].concat()).stdout
    };
    assert_eq!(status(&["-o", "large", "--range", "0-1200000"]), "206");
    assert_eq!(machine.path("large").metadata().unwrap().len(), 1_200_001);
    assert_eq!(status(&["-o", "large", "--continue-at", "-"]), "206");
    assert_eq!(status(&["-o", "whole", "--range", "5-", "-H", "If-Range: \"earlier\""]), "200");
    machine.shell(&format!("cmp large n1/work/{id}/b/large && cmp large whole")).succeeded();
    assert_eq!(status(&["-o", "none", "--range", "2500000-"]), "416");
}

fn a_node_reads_and_removes_a_runs_files_with_the_rights_of_its_user(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .");
    cluster.add_agent(&["--run-as", "nobody"]);
    cluster.add_agent(&["--run-as", "nobody"]);
    let id = run(&cluster, machine, ["mkdir fixed; echo 1 >fixed/one; chmod 500 fixed", "true"]);
    // Where the kernel does not protect hard links, a task could make this link itself.
    machine.shell(&format!("ln coordinator/agent.token n1/work/{id}/token")).succeeded();
    machine.highwater(&["download", &id, "--to", "got"]).refused(1, "Permission denied");
    assert_eq!(files_in(machine, "got"), ["fixed/one"]);
    machine.highwater(&["discard", &id]).succeeded();
    assert!(!machine.has(&format!("n1/work/{id}")));
}
