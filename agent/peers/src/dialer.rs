//! Reaches nodes: over a channel that is still open, directly, or else through the coordinator.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use highwater_common::content::Digest;
use highwater_common::link::{Grant, Peer};

use crate::channel::Channel;
use crate::greeting;
use crate::server::IDLE_TIME;
use crate::socket::{Socket, with_short_path};
use crate::tunnel::Relay;

/// This allows for one lost packet. A firewall that drops them all costs this much, once.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How long a node is called through the coordinator after only that has worked.
const DETOUR_TIME: Duration = Duration::from_secs(120);
const MOST_IDLE_CHANNELS: usize = 64;

/// Its clones share their open channels. The default one calls only directly.
#[derive(Clone, Default)]
pub struct Dialer {
    relay: Option<Arc<dyn Relay>>,
    local_socket: Option<PathBuf>,
    memory: Arc<Mutex<Memory>>,
}

/// A node is known here by its certificate, so nothing is remembered of it once its agent restarts.
#[derive(Default)]
struct Memory {
    /// The channels that were released, with the oldest first.
    idle: VecDeque<(Instant, Channel)>,
    /// Since when each node has been called through the coordinator.
    detours: HashMap<Digest, Instant>,
}

impl Dialer {
    pub fn new(relay: Arc<dyn Relay>) -> Self {
        Self { relay: Some(relay), ..Self::default() }
    }

    /// Has the dialer try this socket for a node that has no address. A local server's one node listens there.
    pub fn with_local_socket(self, path: PathBuf) -> Self {
        Self { local_socket: Some(path), ..self }
    }

    /// Returns a channel on which the node has accepted the grant.
    pub fn open(&self, peer: &Peer, grant: &Grant) -> io::Result<Channel> {
        if let Some(mut channel) = self.take_idle(peer) {
            match channel.ask(grant) {
                // The node may have closed the channel at this very moment.
                Err(error) if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::TimedOut) => {}
                asked => return asked.map(|()| channel),
            }
        }
        let mut channel = self.dial(peer)?;
        channel.ask(grant)?;
        Ok(channel)
    }

    /// Returns a channel that is ready for a grant. The node waits only a few seconds for that.
    pub fn connect(&self, peer: &Peer) -> io::Result<Channel> {
        self.take_idle(peer).map_or_else(|| self.dial(peer), Ok)
    }

    /// Keeps a channel for the next call to the same node. All that its last grant was for must have been read and
    /// written.
    pub fn release(&self, channel: Channel) {
        if channel.accepted_by.is_none() {
            return;
        }
        let mut memory = self.memory();
        if memory.idle.len() >= MOST_IDLE_CHANNELS {
            memory.idle.pop_front();
        }
        memory.idle.push_back((Instant::now(), channel));
    }

    /// Also forgets whatever has become too old.
    fn memory(&self) -> MutexGuard<'_, Memory> {
        let mut memory = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        memory.idle.retain(|(since, _)| since.elapsed() < IDLE_TIME / 2);
        memory.detours.retain(|_, since| since.elapsed() < DETOUR_TIME);
        memory
    }

    fn take_idle(&self, peer: &Peer) -> Option<Channel> {
        let idle = &mut self.memory().idle;
        loop {
            let newest =
                idle.iter().rposition(|(_, channel)| channel.accepted_by == Some(peer.certificate))?;
            let (_, channel) = idle.remove(newest)?;
            if channel.socket().buffer().is_empty() && channel.socket().get_ref().is_quiet() {
                return Some(channel);
            }
        }
    }

    fn dial(&self, peer: &Peer) -> io::Result<Channel> {
        let Some(address) = peer.address else {
            return self.dial_local_socket(peer).map_or_else(|| self.dial_relay(peer), Ok);
        };
        if self.memory().detours.contains_key(&peer.certificate) {
            return self
                .dial_relay(peer)
                .inspect_err(|_| _ = self.memory().detours.remove(&peer.certificate));
        }
        let direct = match dial_address(address, peer) {
            Ok(channel) => return Ok(channel),
            Err(error) => error,
        };
        let channel = self.dial_relay(peer).map_err(|relayed| {
            io::Error::new(ErrorKind::NotConnected, format!("{address}: {direct}, and {relayed}"))
        })?;
        if self.memory().detours.insert(peer.certificate, Instant::now()).is_none() {
            let node = &peer.node;
            tracing::info!("cannot reach {node} at {address} ({direct}), so the coordinator relays its data");
        }
        Ok(channel)
    }

    fn dial_local_socket(&self, peer: &Peer) -> Option<Channel> {
        let stream = with_short_path(self.local_socket.as_ref()?, |short| UnixStream::connect(short)).ok()?;
        greeting::call(Socket::unix(stream).ok()?, peer.certificate, true).ok()
    }

    fn dial_relay(&self, peer: &Peer) -> io::Result<Channel> {
        let call = || {
            let relay = self.relay.as_ref().ok_or_else(|| io::Error::other("there is none"))?;
            greeting::call(Socket::unix(relay.tunnel_to(&peer.node)?)?, peer.certificate, false)
        };
        let mut channel = call().map_err(|error| {
            io::Error::new(ErrorKind::NotConnected, format!("the coordinator's relay failed: {error}"))
        })?;
        channel.is_relayed = true;
        Ok(channel)
    }
}

fn dial_address(address: SocketAddr, peer: &Peer) -> io::Result<Channel> {
    let socket = Socket::tcp(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?)?;
    let stays_here = socket.is_loopback();
    greeting::call(socket, peer.certificate, stays_here)
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer").finish_non_exhaustive()
    }
}
