//! A real server and dialer, on loopback and through a relay within this process.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::ids::NodeName;
use highwater_common::link::{Access, Grant, GrantKey, Peer, Terms};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Advertised, Channel, Dialer, Relay, Server, Service, is_file_error};

const FILE_BYTES: u64 = 700_001;

#[derive(Serialize, Deserialize)]
enum Request {
    Range {
        offset: u64,
        length: u64,
    },
    /// Sends this many bytes, and then waits until the caller hangs up.
    StallAfter(u64),
}

struct OneFile {
    file: File,
    served: AtomicUsize,
}

impl Service for OneFile {
    fn serve(&self, _: &Terms, channel: &mut Channel) -> io::Result<()> {
        self.served.fetch_add(1, Ordering::SeqCst);
        match channel.receive()? {
            Request::Range { offset, length } => {
                channel.send(&length)?;
                channel.send_file(&self.file, offset, length)
            }
            Request::StallAfter(length) => {
                channel.send_file(&self.file, 0, length)?;
                channel.receive()
            }
        }
    }
}

struct Node {
    server: Server,
    service: Arc<OneFile>,
    tunnels: AtomicUsize,
}

impl Relay for Node {
    fn tunnel_to(&self, _: &NodeName) -> io::Result<UnixStream> {
        self.tunnels.fetch_add(1, Ordering::SeqCst);
        let (callers, nodes) = UnixStream::pair()?;
        self.server.serve_tunnel(|| Ok(nodes));
        Ok(callers)
    }
}

fn content() -> Vec<u8> {
    (0..FILE_BYTES).map(|index| (index % 251) as u8).collect()
}

impl Node {
    fn unlisted() -> Arc<Self> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content()).unwrap();
        let service = Arc::new(OneFile { file, served: AtomicUsize::new(0) });
        let server = Server::new("n1".into(), service.clone()).unwrap();
        Arc::new(Self { server, service, tunnels: AtomicUsize::new(0) })
    }

    fn listening() -> Arc<Self> {
        let node = Self::unlisted();
        node.server.listen((Ipv4Addr::LOCALHOST, 0).into(), Advertised::default()).unwrap();
        node
    }

    fn peer(&self) -> Peer {
        self.server.offer().peer
    }

    fn grant(&self) -> Grant {
        let access = Access::ReadBlocks { dataset: Uuid::nil() };
        self.server.offer().key.grant(Terms { owner: "ann".into(), user: None, access })
    }

    fn open(self: &Arc<Self>) -> Channel {
        Dialer::new(self.clone()).open(&self.peer(), &self.grant()).unwrap()
    }
}

/// Returns a plain channel and an encrypted one, each with its node.
fn both_kinds() -> [(Arc<Node>, Channel); 2] {
    [Node::listening(), Node::unlisted()].map(|node| (node.clone(), node.open()))
}

fn fetch(channel: &mut Channel, file: &File, offset: u64, length: u64) -> io::Result<()> {
    channel.send(&Request::Range { offset, length })?;
    assert_eq!(channel.receive::<u64>()?, length);
    channel.receive_file(file, offset, length)
}

#[test]
fn only_a_connection_within_the_machine_is_plain() {
    let kinds = both_kinds().map(|(_, channel)| (channel.is_encrypted(), channel.is_relayed()));
    assert_eq!(kinds, [(false, false), (true, true)]);
}

#[test]
fn ranges_arrive_whole_under_one_grant_after_another() {
    for (node, mut channel) in both_kinds() {
        let copy = tempfile::tempfile().unwrap();
        for (offset, length) in [(600_000, 100_001), (0, 0), (3, 599_997), (0, 3)] {
            fetch(&mut channel, &copy, offset, length).unwrap();
            channel.ask(&node.grant()).unwrap();
        }
        let mut bytes = content();
        bytes.fill(0);
        copy.read_exact_at(&mut bytes, 0).unwrap();
        assert!(bytes == content());
    }
}

#[test]
fn a_file_that_is_too_short_is_an_error_at_the_receiver() {
    for (_node, mut channel) in both_kinds() {
        let error = fetch(&mut channel, &tempfile::tempfile().unwrap(), 0, FILE_BYTES + 1).unwrap_err();
        assert_eq!((error.kind(), is_file_error(&error)), (ErrorKind::UnexpectedEof, false));
    }
}

#[test]
fn a_full_disk_is_told_from_a_broken_connection() {
    for (_node, mut channel) in both_kinds() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let error = fetch(&mut channel, &full, 0, FILE_BYTES).unwrap_err();
        assert_eq!((error.kind(), is_file_error(&error)), (ErrorKind::StorageFull, true));
    }
}

#[test]
fn a_peer_that_stalls_gives_a_timeout() {
    for (_node, mut channel) in both_kinds() {
        channel.send(&Request::StallAfter(100_000)).unwrap();
        channel.set_patience(Duration::from_millis(20)).unwrap();
        let error = channel.receive_file(&tempfile::tempfile().unwrap(), 0, FILE_BYTES).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
}

#[test]
fn a_breaker_ends_a_transfer_from_another_thread() {
    for (_node, mut channel) in both_kinds() {
        channel.send(&Request::StallAfter(0)).unwrap();
        let breaker = channel.breaker().unwrap();
        std::thread::spawn(move || breaker.cut());
        let error = channel.receive_file(&tempfile::tempfile().unwrap(), 0, FILE_BYTES).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn a_grant_that_is_forged_altered_or_for_another_node_never_reaches_the_service() {
    let node = Node::listening();
    let altered = |change: fn(&mut Terms)| {
        let mut grant = node.grant();
        change(&mut grant.terms);
        grant
    };
    for grant in [
        GrantKey(Digest::of(b"a guess")).grant(node.grant().terms),
        Node::unlisted().grant(),
        altered(|terms| terms.owner = "bob".into()),
        altered(|terms| terms.user = Some("root".into())),
        altered(|terms| terms.access = Access::WriteBlocks { dataset: Uuid::nil() }),
    ] {
        let error = Dialer::default().open(&node.peer(), &grant).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
    assert_eq!(node.service.served.load(Ordering::SeqCst), 0);
}

#[test]
fn another_program_on_a_nodes_port_is_not_shown_the_grant() {
    let (node, impostor) = (Node::unlisted(), Node::listening());
    let peer = Peer { address: impostor.peer().address, ..node.peer() };
    let error = Dialer::default().connect(&peer).unwrap_err();
    assert!(error.to_string().contains("is not that node"), "{error}");
    assert!(Dialer::new(impostor).connect(&node.peer()).is_err());
}

#[test]
fn a_node_that_cannot_be_reached_is_not_tried_again_at_once() {
    let node = Node::unlisted();
    let wrong = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (dialer, peer) =
        (Dialer::new(node.clone()), Peer { address: wrong.local_addr().ok(), ..node.peer() });
    std::thread::scope(|scope| {
        scope.spawn(|| drop(wrong.accept()));
        assert!(dialer.open(&peer, &node.grant()).unwrap().is_relayed());
    });
    assert!(dialer.open(&peer, &node.grant()).unwrap().is_relayed());
    wrong.set_nonblocking(true).unwrap();
    assert_eq!(wrong.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_released_channel_is_used_again_unless_it_has_broken() {
    let node = Node::unlisted();
    let (dialer, copy) = (Dialer::new(node.clone()), tempfile::tempfile().unwrap());
    for (breaks, tunnels) in [(false, 1), (true, 1), (false, 2)] {
        let mut channel = dialer.open(&node.peer(), &node.grant()).unwrap();
        fetch(&mut channel, &copy, 0, 10).unwrap();
        assert_eq!(node.tunnels.load(Ordering::SeqCst), tunnels);
        if breaks {
            channel.breaker().unwrap().cut();
        }
        dialer.release(channel);
    }
}

#[test]
fn a_stranger_who_sends_nonsense_or_announces_a_huge_grant_is_hung_up_on() {
    let node = Node::listening();
    let mut stranger = TcpStream::connect(node.peer().address.unwrap()).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert!(!matches!(stranger.read(&mut [0]), Ok(1)));
    let mut channel = Dialer::default().connect(&node.peer()).unwrap();
    channel.write_all(&u32::MAX.to_be_bytes()).unwrap();
    assert_eq!(channel.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_local_socket_works_however_long_its_path_and_goes_with_its_server() {
    let folder = tempfile::Builder::new().prefix(&"long".repeat(40)).tempdir().unwrap();
    let (node, path) = (Node::unlisted(), folder.path().join("data.sock"));
    node.server.listen_at(&path).unwrap();
    let mut channel =
        Dialer::default().with_local_socket(path.clone()).open(&node.peer(), &node.grant()).unwrap();
    assert!(!channel.is_encrypted());
    fetch(&mut channel, &tempfile::tempfile().unwrap(), 0, FILE_BYTES).unwrap();
    drop(node);
    assert!(!path.exists());
}
