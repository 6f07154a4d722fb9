//! A node's end: it accepts connections, checks their grants, and hands them to its service.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use highwater_common::ids::NodeName;
use highwater_common::link::{Grant, Peer, PeerOffer, Terms};
use nix::sys::socket::{Backlog, Shutdown, listen, shutdown};

use crate::admission::{Admission, Origin, Seat};
use crate::certificate::{Certificate, random_bytes};
use crate::channel::{Answer, Channel};
use crate::grant_keys::GrantKeys;
use crate::greeting;
use crate::socket::{PATIENCE, Socket, with_short_path};

/// How long a channel may wait for its next grant.
pub const IDLE_TIME: Duration = Duration::from_secs(20);
/// This has room for the longest path, even if each of its bytes is escaped.
const LARGEST_GRANT: usize = 32 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// What a node does for others.
pub trait Service: Send + Sync + 'static {
    /// Does what a valid grant allows, on the connection's own thread. After a success the channel waits for its next
    /// grant, and after an error it is closed.
    fn serve(&self, terms: &Terms, channel: &mut Channel) -> io::Result<()>;
}

/// The parts of its address that a node tells others in place of those on which it listens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advertised {
    pub host: Option<IpAddr>,
    pub port: Option<u16>,
}

/// It stops listening when it is dropped. Connections that are open then go on.
pub struct Server {
    node: NodeName,
    address: OnceLock<SocketAddr>,
    host: Arc<Host>,
    listeners: Mutex<Vec<Listener>>,
}

struct Listener {
    socket: OwnedFd,
    path: Option<PathBuf>,
}

/// What the threads of a server share.
struct Host {
    certificate: Certificate,
    keys: GrantKeys,
    started: Instant,
    service: Arc<dyn Service>,
    admission: Arc<Admission>,
    is_closed: AtomicBool,
}

/// A connection that has just been accepted.
struct Arrival {
    socket: Socket,
    origin: Origin,
    stays_here: bool,
}

impl Server {
    /// Makes a new certificate and new keys. The server listens nowhere yet.
    pub fn new(node: NodeName, service: Arc<dyn Service>) -> io::Result<Self> {
        let host = Host {
            certificate: Certificate::generate()?,
            keys: GrantKeys::new(random_bytes()?),
            started: Instant::now(),
            service,
            admission: Arc::default(),
            is_closed: AtomicBool::new(false),
        };
        Ok(Self { node, address: OnceLock::new(), host: Arc::new(host), listeners: Mutex::default() })
    }

    /// Returns what the coordinator needs in order to send others here. Its key changes every few minutes.
    pub fn offer(&self) -> PeerOffer {
        let (node, address) = (self.node.clone(), self.address.get().copied());
        PeerOffer {
            peer: Peer { node, address, certificate: self.host.certificate.digest },
            key: self.host.keys.offered_at(self.host.started.elapsed()),
        }
    }

    /// Listens on a TCP port, and returns the address that offers will give.
    pub fn listen(&self, address: SocketAddr, advertised: Advertised) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address)?;
        // The standard library's queue is too short for a whole cluster that wants one file.
        listen(&listener, Backlog::MAXCONN)?;
        let bound = listener.local_addr()?;
        self.keep(Listener { socket: listener.as_fd().try_clone_to_owned()?, path: None });
        self.accept_with(move || {
            let (stream, from) = listener.accept()?;
            let socket = Socket::tcp(stream)?;
            let origin = Origin::Address(from.ip().to_canonical());
            Ok(Arrival { origin, stays_here: socket.is_loopback(), socket })
        })?;
        let offered = (advertised.host.unwrap_or(bound.ip()), advertised.port.unwrap_or(bound.port()));
        Ok(*self.address.get_or_init(|| offered.into()))
    }

    /// Listens on a socket in the file system, in place of any that an earlier server left there.
    pub fn listen_at(&self, path: &Path) -> io::Result<()> {
        _ = std::fs::remove_file(path);
        let listener = with_short_path(path, |short| UnixListener::bind(short))?;
        self.keep(Listener { socket: listener.as_fd().try_clone_to_owned()?, path: Some(path.into()) });
        self.accept_with(move || {
            let socket = Socket::unix(listener.accept()?.0)?;
            Ok(Arrival { socket, origin: Origin::Vouched, stays_here: true })
        })
    }

    /// Serves a caller who comes through the coordinator. `join` opens this node's end of the tunnel, on the
    /// connection's own thread. A node that is full does nothing, and the coordinator asks again.
    pub fn serve_tunnel(&self, join: impl FnOnce() -> io::Result<UnixStream> + Send + 'static) {
        self.host.spawn(Origin::Vouched, false, || Socket::unix(join()?));
    }

    fn keep(&self, listener: Listener) {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).push(listener);
    }

    fn accept_with(&self, accept: impl Fn() -> io::Result<Arrival> + Send + 'static) -> io::Result<()> {
        let host = self.host.clone();
        let accept_all = move || {
            while !host.is_closed.load(Ordering::SeqCst) {
                match accept() {
                    Ok(Arrival { socket, origin, stays_here }) => {
                        host.admission.wait_for_room(origin);
                        host.spawn(origin, stays_here, || Ok(socket));
                    }
                    Err(error) => {
                        tracing::debug!("no connection for data was accepted: {error}");
                        thread::sleep(PAUSE_AFTER_FAILED_ACCEPT);
                    }
                }
            }
        };
        thread::Builder::new().name("peer-listener".into()).spawn(accept_all).map(drop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.host.is_closed.store(true, Ordering::SeqCst);
        for listener in self.listeners.get_mut().unwrap_or_else(PoisonError::into_inner) {
            // This wakes the thread that waits in `accept`.
            _ = shutdown(listener.socket.as_raw_fd(), Shutdown::Both);
            if let Some(path) = &listener.path {
                _ = std::fs::remove_file(path);
            }
        }
    }
}

impl Host {
    /// Gives a connection a thread, unless it is over a limit.
    fn spawn(
        self: &Arc<Self>,
        origin: Origin,
        stays_here: bool,
        open: impl FnOnce() -> io::Result<Socket> + Send + 'static,
    ) {
        let Some(seat) = self.admission.admit(origin) else { return };
        let host = self.clone();
        let serve = move || {
            if let Err(error) = open().and_then(|socket| host.serve(socket, stays_here, seat)) {
                tracing::debug!("a connection for data ended: {error}");
            }
        };
        if let Err(error) = thread::Builder::new().name("peer".into()).spawn(serve) {
            tracing::warn!("cannot serve a connection for data: {error}");
        }
    }

    fn serve(&self, socket: Socket, stays_here: bool, mut seat: Seat) -> io::Result<()> {
        let mut channel = greeting::answer(socket, &self.certificate, stays_here)?;
        loop {
            let grant: Grant = channel.receive_up_to(LARGEST_GRANT)?;
            if !self.keys.honours(&grant, self.started.elapsed()) {
                channel.send(&Answer::Refused)?;
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "its grant was refused"));
            }
            seat.trust();
            channel.set_patience(PATIENCE)?;
            channel.send(&Answer::Accepted)?;
            self.service.serve(&grant.terms, &mut channel)?;
            channel.socket_mut().set_deadline(IDLE_TIME);
        }
    }
}
