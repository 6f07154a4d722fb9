//! The ways from one node to another, and the grants that a node asks for.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use highwater_common::content::Digest;
use highwater_common::link::{Access, GrantKey, Peer, PeerOffer, Terms, open_tunnel_route};
use highwater_peers::{Channel, Dialer, Uplink};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

crate::trials! {
    [Root, Program("ip"), Program("python3")] => [
        between_hosts_a_file_goes_straight_and_encrypted,
        the_coordinator_relays_between_hosts_that_cannot_reach_each_other,
    ],
    [Nothing] => [
        a_node_serves_a_file_only_for_a_current_grant_to_its_owner,
        a_node_without_a_port_is_reached_through_a_tunnel_by_whoever_has_a_token,
        an_agent_says_why_it_cannot_use_an_address,
        tasks_keep_the_limit_on_open_files_that_their_agent_started_with,
    ],
}

const CONTENT: &[u8] = b"private\n";

fn check_links(machine: &Machine, way: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/data/links.py");
    let mut python = machine.program("python3", &["-B", script, way]);
    Printed::from(python.env("HIGHWATER_TEST_BINARY", machine.path("bin/highwater")).output().unwrap())
        .succeeded();
}

fn between_hosts_a_file_goes_straight_and_encrypted(machine: &mut Machine) {
    check_links(machine, "direct");
}

fn the_coordinator_relays_between_hosts_that_cannot_reach_each_other(machine: &mut Machine) {
    check_links(machine, "relayed");
}

/// A proxy between an agent and its coordinator. It learns the agent's offer, so that a test can make grants as the
/// coordinator would.
struct Proxy {
    url: String,
    from_agent: Arc<Mutex<Vec<u8>>>,
}

impl Proxy {
    fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), from_agent: Arc::default() };
        let (coordinator, noted) = (cluster.coordinator.url.replace("http://", ""), proxy.from_agent.clone());
        std::thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let Ok(coordinator) = TcpStream::connect(&coordinator) else { return };
                forward(agent.try_clone().unwrap(), coordinator.try_clone().unwrap(), noted.clone());
                forward(coordinator, agent, Arc::default());
            }
        });
        proxy
    }

    fn latest_offer(&self) -> PeerOffer {
        eventually_some("the agent has made an offer", || {
            let sent = String::from_utf8_lossy(&self.from_agent.lock().unwrap()).into_owned();
            serde_json::Deserializer::from_str(&sent[sent.rfind("{\"peer\":")?..]).into_iter().next()?.ok()
        })
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, noted: Arc<Mutex<Vec<u8>>>) {
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            noted.lock().unwrap().extend(&buffer[..count]);
            _ = to.write_all(&buffer[..count]);
        }
        _ = to.shutdown(Shutdown::Both);
    });
}

/// Starts `n1` behind a proxy, and has it make a file. Returns the terms on which the file's owner may read that.
fn node_with_a_file(cluster: &mut Cluster, machine: &Machine, flags: &[&str]) -> (Proxy, Terms) {
    let proxy = Proxy::start(cluster);
    cluster.add_agent(&[&["--coordinator", &proxy.url], flags].concat());
    let workflow = "{ name: one, tasks: { write: { run: echo private >file, outputs: [file] } } }";
    let (_, run) = cluster.request("POST", "/api/v1/runs", &[], workflow);
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    let run = serde_json::from_value(run["id"].clone()).unwrap();
    let access = Access::Content { run, path: "file".into(), digest: Digest::of(CONTENT) };
    (proxy, Terms { owner: "admin".into(), user: None, access })
}

/// Asks for the file as a fetching node does. Returns `None` if the node says that it has no such file.
fn read_file(mut channel: Channel) -> Option<Vec<u8>> {
    channel.send(&json!({ "files": { "count": 1, "offset": 0 } })).unwrap();
    channel.write_all(&[0; 4]).unwrap();
    let (mut mark, mut content) = ([0], CONTENT.to_ascii_uppercase());
    channel.read_exact(&mut mark).unwrap();
    (mark == *b"+").then(|| channel.read_exact(&mut content).map(|()| content).unwrap())
}

fn a_node_serves_a_file_only_for_a_current_grant_to_its_owner(machine: &mut Machine) {
    machine.set("HIGHWATER_LOG", "debug");
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let (proxy, terms) = node_with_a_file(&mut cluster, machine, &[]);
    let PeerOffer { peer, key } = proxy.latest_offer();
    assert!(peer.address.unwrap().ip().is_loopback());
    let read = |peer: &Peer, grant| {
        Dialer::default().open(peer, &grant).map(read_file).map_err(|error| error.kind())
    };
    assert_eq!(read(&peer, key.grant(terms.clone())), Ok(Some(CONTENT.into())));

    let mut as_bob = key.grant(Terms { owner: "bob".into(), ..terms.clone() });
    assert_eq!(read(&peer, as_bob.clone()), Ok(None));
    as_bob.terms = terms.clone();
    assert_eq!(read(&peer, as_bob), Err(ErrorKind::PermissionDenied));
    assert_eq!(
        read(&peer, GrantKey(peer.certificate).grant(terms.clone())),
        Err(ErrorKind::PermissionDenied)
    );

    cluster.agents[0].restart_with(&[]);
    let renewed = proxy.latest_offer();
    assert_eq!(read(&renewed.peer, key.grant(terms.clone())), Err(ErrorKind::PermissionDenied));
    assert_eq!(read(&renewed.peer, renewed.key.grant(terms)), Ok(Some(CONTENT.into())));

    let search =
        format!("{{ grep -rl {0} coordinator* n1*; highwater nodes --json | grep {0}; }}", renewed.key.0);
    assert_eq!(machine.shell(&search).stdout, "");
}

fn a_node_without_a_port_is_reached_through_a_tunnel_by_whoever_has_a_token(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    let (proxy, terms) = node_with_a_file(&mut cluster, machine, &["--peer-listen", "off"]);
    let PeerOffer { peer, key } = proxy.latest_offer();
    assert_eq!(peer.address, None);
    let dialer_with = |token: &str| {
        let builder = || reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Dialer::new(Arc::new(Uplink::new(cluster.coordinator.url.parse().unwrap(), token.into(), builder)))
    };
    let refusal = |dialer: &Dialer, peer: &Peer| dialer.connect(peer).unwrap_err().to_string();
    let dialer = dialer_with(&create_token(machine, "ann", &["--role", "read"]));
    let channel = dialer.open(&peer, &key.grant(terms.clone())).unwrap();
    assert!(channel.is_relayed() && channel.is_encrypted());
    assert_eq!(read_file(channel), Some(CONTENT.into()));

    let forged = GrantKey(peer.certificate).grant(terms);
    assert_eq!(dialer.open(&peer, &forged).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert!(refusal(&dialer_with("hw_0"), &peer).contains("not one of this coordinator's"));
    assert!(refusal(&dialer, &Peer { node: "n9".into(), ..peer.clone() }).contains("the node n9"));
    let (status, problem) = cluster.request("GET", &open_tunnel_route("n1"), &[], "");
    assert!(status == 400 && text(&problem["detail"]).contains("A proxy"), "{problem}");
    cluster.agents[0].stop(Signal::SIGTERM);
    assert!(refusal(&dialer, &peer).contains("the node n1 is not up"));
}

fn an_agent_says_why_it_cannot_use_an_address(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let agent = ["agent", "--token-file=coordinator/agent.token", "--state-dir=n1", "--listen=127.0.0.1:0"];
    let with = |flags: &[&str]| machine.highwater(&[&agent[..], flags].concat());
    let taken = cluster.coordinator.url.replace("http://", "");
    with(&["--peer-listen", &taken]).refused(2, "Choose another address with --peer-listen");
    with(&["--peer-listen", "n1.invalid"]).refused(2, "give an IP address, a port or both");
    with(&["--peer-advertise", "0.0.0.0"]).refused(2, "other nodes cannot call that");
}

fn tasks_keep_the_limit_on_open_files_that_their_agent_started_with(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let flags = "--name n1 --token-file coordinator/agent.token --state-dir n1 --listen 127.0.0.1:0";
    let script = format!("ulimit -Sn 200; exec highwater agent {flags} 2>n1.log");
    let mut agent = machine.program("bash", &["-c", &script]).spawn().unwrap();
    let starts = || machine.read("n1.log").matches("in touch with the coordinator").count();
    cluster.await_node("n1", "up");
    eventually("the agent is in touch", || starts() == 1);
    signal(agent.id(), Signal::SIGHUP);
    eventually("the agent has reloaded", || starts() == 2);
    cluster.kill_launcher("n1");
    let run = machine.run_task("test $(ulimit -Sn) = 200", "");
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", agent.id())).unwrap();
    signal(agent.id(), Signal::SIGTERM);
    agent.wait().unwrap();
    assert_state(&run, "succeeded");
    assert!(
        limits.lines().any(|line| line.starts_with("Max open files") && !line.contains(" 200 ")),
        "{limits}"
    );
}
