//! The coordinator's store of uploads, over its routes.

use highwater_common::content::Digest;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_upload_is_its_owners_alone_and_agents_get_only_those_of_live_runs,
        a_submission_with_odd_paths_sizes_or_manifests_is_refused,
        a_full_store_evicts_only_what_no_run_needs_and_says_so,
        an_upload_goes_on_from_its_part_after_a_crash_and_replaces_a_damaged_part,
    ],
    [Program("curl")] => [curl_sends_a_file_without_knowing_its_digest_and_goes_on_after_a_break],
    [Root] => [uploads_leave_half_of_a_small_disk_to_the_store],
}

const WAITING: &str = "name: waiting\ntasks: { t: { run: 'true', nodes: [none] } }";

fn put(cluster: &Cluster, content: &str) -> (u16, Value) {
    cluster.request("PUT", &route_of(content), &[], content)
}

fn route_of(content: &str) -> String {
    format!("/api/v1/uploads/{}", Digest::of(content.as_bytes()))
}

fn upload(path: &str, content: &str) -> Value {
    json!({ "path": path, "digest": Digest::of(content.as_bytes()), "size_bytes": content.len() })
}

fn submission(uploads: &[Value]) -> String {
    json!({ "work": { "workflow": { "text": WAITING } }, "uploads": uploads }).to_string()
}

fn submit(cluster: &Cluster, uploads: &[Value]) -> (u16, Value) {
    cluster.request("POST", "/api/v1/submissions", &[], &submission(uploads))
}

#[track_caller]
fn assert_refused((status, problem): (u16, Value), expected: u16, cause: &str) {
    assert!(status == expected && text(&problem["detail"]).contains(cause), "{status}: {problem}");
}

fn an_upload_is_its_owners_alone_and_agents_get_only_those_of_live_runs(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let (bo, agent) =
        (create_token(machine, "bo", &["--role", "submit"]), machine.read("coordinator/agent.token"));
    let with = |token: &str, method, route: &str, body: &str| {
        cluster.coordinator.request(
            method,
            route,
            &[("Authorization", &format!("Bearer {}", token.trim()))],
            body,
        )
    };
    ["17", "18"].into_iter().for_each(|content| assert_eq!(put(&cluster, content).0, 200));
    assert_refused(cluster.request("PUT", &route_of("17"), &[], "19"), 400, "was not kept");

    let offer = json!({ "contents": [{ "digest": Digest::of(b"17") }] }).to_string();
    assert_eq!(cluster.request("POST", "/api/v1/missing-uploads", &[], &offer).1["missing"], json!([]));
    assert_eq!(with(&bo, "POST", "/api/v1/missing-uploads", &offer).1["missing"][0]["received_bytes"], 0);
    assert_eq!(with(&bo, "GET", "/api/v1/uploads", "").1["uploads"], json!([]));
    assert_eq!(["GET", "DELETE"].map(|method| with(&bo, method, &route_of("17"), "").0), [404, 404]);
    let stolen = with(&bo, "POST", "/api/v1/submissions", &submission(&[upload("a", "17")]));
    assert_refused(stolen, 409, "a is not among your uploads");

    let (_, run) = submit(&cluster, &[upload("a", "17")]);
    let route = |content: &str| {
        format!("/api/v1/agent/uploads/{}/{}", text(&run["id"]), Digest::of(content.as_bytes()))
    };
    assert_eq!(with(&agent, "GET", &route("17"), ""), (200, json!(17)));
    assert_eq!(with(&agent, "GET", &route("18"), "").0, 404);
    machine.highwater(&["cancel", "last"]).succeeded();
    machine.await_run("last");
    assert_eq!(with(&agent, "GET", &route("17"), "").0, 404);
}

fn a_submission_with_odd_paths_sizes_or_manifests_is_refused(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 0, &[]);
    put(&cluster, "x");
    let folder = |entries: Value| {
        let manifest = json!({ "entries": entries }).to_string();
        put(&cluster, &manifest);
        vec![
            json!({ "path": "d", "digest": Digest::of(manifest.as_bytes()), "size_bytes": 1, "form": "folder" }),
        ]
    };
    let file = |path| json!({ "path": path, "type": "file", "digest": Digest::of(b"x"), "size_bytes": 1 });
    let link = |path, target| json!({ "path": path, "type": "link", "target": target });
    let files = |paths: &[&str]| paths.iter().map(|path| upload(path, "x")).collect::<Vec<_>>();
    for (uploads, cause) in [
        (files(&["../a"]), "not a relative path"),
        (files(&["/a"]), "not a relative path"),
        (files(&["a/.highwater/b"]), "keeps for its own"),
        (files(&["a", "a"]), "given twice"),
        (files(&["a", "a.b", "a/b"]), "lies inside"),
        (vec![json!({ "path": "a", "digest": Digest::of(b"x"), "size_bytes": 2 })], "size_bytes says 2"),
        (folder(json!([file("../a")])), "not a relative path"),
        (folder(json!([file("a"), link("b", "..")])), "may lead out"),
        (folder(json!([link("b", "."), file("b/a")])), "lies inside"),
        (folder(json!([file("a"), file("b")])), "size_bytes says 1"),
        (folder(json!(7)), "the manifest of d is refused"),
    ] {
        assert_refused(submit(&cluster, &uploads), 400, cause);
    }
    assert_eq!(submit(&cluster, &folder(json!([file("a"), link("b/c", "../a")]))).0, 201);
    assert_refused(cluster.request("DELETE", &route_of("x"), &[], ""), 409, "may still need");
    let with_workdir = format!("/api/v1/runs?workdir=/tmp&upload=a={}", Digest::of(b"x"));
    assert_refused(cluster.request("POST", &with_workdir, &[], WAITING), 400, "without a workdir");
}

fn a_full_store_evicts_only_what_no_run_needs_and_says_so(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &["--upload-space", "20KiB"]);
    let [first, second] = ["1", "2"].map(|digit| digit.repeat(12_000));
    assert_refused(put(&cluster, &"0".repeat(21_000)), 413, "--upload-space is 20 KiB");
    put(&cluster, &first);
    assert_eq!(submit(&cluster, &[upload("a", &first)]).0, 201);
    machine.highwater(&["cancel", "last"]).succeeded();
    let run = machine.await_run("last");
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();

    machine.write("in", &second);
    machine.write("flow.yaml", "tasks: { t: { run: 'true', inputs: [in] } }");
    machine.highwater(&["submit", "flow.yaml", "--upload"]).refused(2, &text(&run["id"])[..8]);
    machine.highwater(&["discard", "last"]).succeeded();
    let printed = machine.highwater(&["submit", "flow.yaml", "--upload"]);
    assert!(printed.code == Some(0) && printed.stderr.contains("removed 1 earlier upload"), "{printed:?}");
    assert!(machine.read("coordinator.log").contains("evicted 1 upload of admin"));
    assert_eq!(cluster.request("GET", &route_of(&first), &[], "").0, 404);
}

fn an_upload_goes_on_from_its_part_after_a_crash_and_replaces_a_damaged_part(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let [sound, damaged] = ["1", "2"].map(|digit| digit.repeat(2 << 20));
    for content in [&sound, &damaged] {
        let range = [("Content-Range", "bytes 0-1048575/2097152")];
        assert_eq!(
            cluster.request("PUT", &route_of(content), &range, &sound[..1 << 20]).1["digest"],
            json!(null)
        );
    }
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();
    machine.write("sound", &sound);
    machine.write("damaged", &damaged);
    machine.write("flow.yaml", "tasks: { t: { run: 'true', inputs: [sound, damaged] } }");
    let printed = machine.highwater(&["submit", "flow.yaml", "--upload"]);
    assert!(printed.code == Some(0) && printed.stderr.contains("Uploading 2 files (2 MiB)"), "{printed:?}");
    for content in [&sound, &damaged] {
        assert!(
            machine.read(&format!("coordinator/uploads/admin/{}", Digest::of(content.as_bytes())))
                == *content
        );
    }
}

fn curl_sends_a_file_without_knowing_its_digest_and_goes_on_after_a_break(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let (token, url) =
        (machine.read("coordinator/admin.token"), format!("{}/api/v1", cluster.coordinator.url));
    let curl = |flags: &[&str], route: &str| {
        cluster.curl(&[&["--oauth2-bearer", token.trim(), &format!("{url}/{route}")], flags].concat()).json()
    };
    machine.write("data", "abcdef");
    let piece = ["-X", "PUT", "-H", "Content-Range: bytes 0-3/6", "--data-binary", "abcd"];
    assert_eq!(curl(&piece, "uploads/data")["digest"], json!(null));
    assert_eq!(curl(&[], "uploads/data")["size_bytes"], 4);
    assert_eq!(curl(&["-C", "5", "-T", "data"], "uploads/")["status"], 409);
    let digest = curl(&["-C", "4", "-T", "data"], "uploads/")["digest"].take();
    assert_eq!(digest, json!(Digest::of(b"abcdef")));
    assert_eq!(curl(&["-H", "Transfer-Encoding: chunked", "-T", "data"], "uploads/")["digest"], digest);

    let workflow = "name: flow\ntasks: { t: { run: rev in/data >out, outputs: [out] } }";
    let run = curl(&["--data-binary", workflow], &format!("runs?upload=in/data={}", text(&digest)));
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    let out = cluster.curl(&["--oauth2-bearer", token.trim(), &format!("{url}/runs/last/files/out")]);
    assert_eq!(out.stdout.trim(), "fedcba");
    let files = curl(&[], "runs/last/files")["files"].take();
    assert_eq!((files.as_array().unwrap().len(), &files[0]["is_fetched"]), (1, &json!(true)));
}

fn uploads_leave_half_of_a_small_disk_to_the_store(machine: &mut Machine) {
    machine.write("flow.yaml", "tasks: { t: { run: 'true', inputs: [in] } }");
    let script = "mkdir state; mount -t tmpfs -o size=24m tmpfs state; truncate -s 13M in
        highwater submit flow.yaml --upload";
    let printed = Printed::from(machine.program("unshare", &["-m", "bash", "-ec", script]).output().unwrap());
    printed.refused(2, "more than the coordinator's disk can spare");
}
