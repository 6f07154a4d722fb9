//! TLS, the limits on requests and connections, and metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_cluster_works_over_tls_with_the_generated_ca_and_no_other,
        the_operators_own_certificate_is_served,
        a_token_is_not_sent_in_the_clear_to_another_host,
        a_body_that_is_too_large_or_too_deep_is_refused_at_once,
        a_slow_client_is_told_and_dropped_while_others_are_served,
        a_connection_past_the_limit_is_told_so,
    ],
    [Program("curl")] => [both_daemons_have_metrics_and_curl_trusts_the_ca],
}

fn a_cluster_works_over_tls_with_the_generated_ca_and_no_other(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &["--tls"]);
    assert_state(&machine.run_task("echo hello", ""), "succeeded");
    assert_eq!(machine.highwater(&["logs", "last", "task"]).stdout, "hello\n");
    let stranger = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    machine.write("other.crt", stranger.cert.pem());
    machine.highwater(&["status", "--ca-file", "other.crt"]).refused(3, "Give --ca-file");
    let plain = cluster.coordinator.url.replace("https", "http");
    machine.highwater(&["status", "--coordinator", &plain]).refused(2, "speaks TLS");
    assert_eq!(machine.shell("stat -c %a coordinator/ca.key").stdout, "600\n");
}

fn the_operators_own_certificate_is_served(machine: &mut Machine) {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    machine.write("own.crt", own.cert.pem());
    machine.write("own.key", own.signing_key.serialize_pem());
    machine.write("other.key", other.signing_key.serialize_pem());
    let flags = |key| ["coordinator", "--listen", "127.0.0.1:0", "--tls-cert", "own.crt", "--tls-key", key];
    machine.highwater(&flags("other.key")).refused(2, "cannot be used together");
    let mut coordinator = machine.command(&flags("own.key")).spawn().unwrap();
    machine.await_file("state/server.json");
    let note: serde_json::Value = serde_json::from_str(&machine.read("state/server.json")).unwrap();
    let remote =
        ["--coordinator", text(&note["url"]), "--token-file", "state/admin.token", "--ca-file", "own.crt"];
    let printed = machine.highwater(&[&["status"], &remote[..]].concat());
    coordinator.kill().and_then(|()| coordinator.wait()).unwrap();
    assert!(printed.code == Some(0) && text(&note["url"]).starts_with("https:"), "{printed:?}");
}

fn a_token_is_not_sent_in_the_clear_to_another_host(machine: &mut Machine) {
    machine.write("token", "hw_0");
    // With --check the agent makes no connection, whether or not it accepts the address.
    let check = ["agent", "--check", "--coordinator", "http://head.invalid:7420", "--token-file", "token"];
    machine.highwater(&check).refused(2, "in the clear");
    machine.highwater(&[&check[..], &["--plain-http"]].concat()).succeeded();
}

fn send(cluster: &Cluster, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.coordinator.url.trim_start_matches("http://")).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

fn answer(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

fn post_head(machine: &Machine, length: u64) -> String {
    let token = machine.read("coordinator/admin.token");
    format!(
        "POST /api/v1/runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {}\r\ncontent-length: {length}\r\n\r\n",
        token.trim()
    )
}

fn a_body_that_is_too_large_or_too_deep_is_refused_at_once(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let unsent = answer(send(&cluster, &post_head(machine, 1 << 40)));
    assert!(unsent.starts_with("HTTP/1.1 413") && unsent.contains("larger than the 260 MiB"), "{unsent}");
    let deep = format!("{{\"name\": \"x\", \"tasks\": {}", "[".repeat(100_000));
    for route in ["/api/v1/runs", "/api/v1/submissions", "/api/v1/plans", "/api/v1/history"] {
        assert_eq!(cluster.request("POST", route, &[], &deep).0, 400, "{route}");
    }
    assert_eq!(cluster.request("GET", "/api/v1/runs", &[("x-long", &"x".repeat(70_000))], "").0, 431);
}

fn a_slow_client_is_told_and_dropped_while_others_are_served(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let slow = [send(&cluster, "GET /health HTT"), send(&cluster, &(post_head(machine, 100) + "name:"))];
    machine.highwater(&["status"]).succeeded();
    for answer in slow.map(answer) {
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("\"detail\""), "{answer}");
    }
}

fn a_connection_past_the_limit_is_told_so(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 0, &["--max-connections", "3"]);
    let mut idle = Vec::new();
    let refusal = eventually_some("a connection is refused", || {
        idle.push(send(&cluster, ""));
        Some(cluster.coordinator.request("GET", "/health", &[], "")).filter(|(status, _)| *status == 503)
    });
    assert!(text(&refusal.1["detail"]).contains("the 3 connections"), "{refusal:?}");
    drop(idle);
    cluster.coordinator.await_ready();
}

fn both_daemons_have_metrics_and_curl_trusts_the_ca(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &["--tls"]);
    machine.run_task("helper touch 100 sleep 60", "memory: 32MiB");
    machine.start("tasks: { t: { run: helper mark began await never, memory: 64MiB } }");
    machine.await_file("began");
    let scrape =
        |url: &str| cluster.curl(&["--cacert", "coordinator/ca.crt", &format!("{url}/metrics")]).stdout;
    let all = scrape(&cluster.coordinator.url) + &scrape(&cluster.agents[0].url);
    for line in [
        "highwater_attempts_total{outcome=\"out_of_memory\"} 1\n",
        "highwater_tasks{state=\"running\"} 1.0\n",
        "highwater_nodes{state=\"up\"} 1.0\n",
        "highwater_memory_reserved_bytes 67108864.0\n",
        "highwater_agent_memory_reserved_bytes 67108864.0\n",
        "highwater_agent_connected 1.0\n",
    ] {
        assert!(all.contains(line), "{line} is not in {all}");
    }
}
