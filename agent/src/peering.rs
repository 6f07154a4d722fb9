//! How this node and others reach each other: the settings, and the server that is started from them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_peers::{Advertised, Dialer, Server, Service, Uplink};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

/// How long an agent's start waits for the coordinator's name to be looked up.
const FIRST_LOOKUP_TIME: Duration = Duration::from_secs(2);
const LOOKUP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Peering {
    pub listen: PeerListen,
    pub advertise: Option<PeerAddress>,
    pub dialer: Dialer,
    /// With `None`, the node gets no uploads and joins no tunnels.
    pub uplink: Option<Uplink>,
}

/// Where a node waits for those who want its data. It can also be reached through the coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PeerListen {
    #[default]
    Off,
    /// The default host is the address by which the node reaches its coordinator. The default port is any free one.
    Port(PeerAddress),
    /// A socket in the file system, for a local server.
    Socket(PathBuf),
}

/// An IP address, a port, both or neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerAddress {
    host: Option<IpAddr>,
    port: Option<u16>,
}

impl FromStr for PeerAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = match text.parse::<SocketAddr>() {
            Ok(both) => (Some(both.ip()), Some(both.port())),
            Err(_) => (
                text.trim_matches(['[', ']']).parse().ok(),
                text.strip_prefix(':').unwrap_or(text).parse().ok(),
            ),
        };
        if host.is_none() && port.is_none() {
            return Err("give an IP address, a port or both, such as 10.0.0.5, 7422 or 10.0.0.5:7422");
        }
        Ok(Self { host, port: port.filter(|port| *port != 0) })
    }
}

impl PeerAddress {
    /// Reads an address that others are to call.
    pub fn callable(text: &str) -> Result<Self, &'static str> {
        let address: Self = text.parse()?;
        if address.host.is_some_and(|host| host.is_unspecified() || host.is_multicast()) {
            return Err(
                "other nodes cannot call that. Give an address of this node, or of what forwards to it",
            );
        }
        Ok(address)
    }
}

impl FromStr for PeerListen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "off" => Ok(Self::Off),
            "auto" => Ok(Self::Port(PeerAddress::default())),
            _ => text.parse().map(Self::Port).map_err(|advice| format!("{advice}. Or give auto or off")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PeeringError {
    #[error("cannot make this node's certificate: {0}")]
    Certificate(io::Error),
    #[error("cannot listen for other nodes on {address}: {cause}. Choose another address with --peer-listen")]
    Listen { address: SocketAddr, cause: io::Error },
}

impl Peering {
    /// Starts the node's server. If the node's own address cannot be found yet, a task in `background` keeps trying.
    pub(crate) async fn serve(
        &self,
        node: NodeName,
        service: impl Service,
        background: &mut JoinSet<()>,
    ) -> Result<Arc<Server>, PeeringError> {
        let server = Arc::new(Server::new(node, Arc::new(service)).map_err(PeeringError::Certificate)?);
        match &self.listen {
            PeerListen::Off => {}
            PeerListen::Socket(path) => {
                if let Err(error) = server.listen_at(path) {
                    tracing::warn!("cannot listen at {}, so datasets move slowly: {error}", path.display());
                }
            }
            PeerListen::Port(wanted) => {
                let port = Port { wanted: *wanted, advertise: self.advertise, uplink: self.uplink.clone() };
                match timeout(FIRST_LOOKUP_TIME, port.own_host()).await {
                    Ok(Some(host)) if *wanted == PeerAddress::default() => port.try_to_open(&server, host),
                    Ok(Some(host)) => port.open(&server, host)?,
                    _ => _ = background.spawn(port.open_when_possible(server.clone())),
                }
            }
        }
        Ok(server)
    }
}

/// A TCP port that is yet to be opened.
struct Port {
    wanted: PeerAddress,
    advertise: Option<PeerAddress>,
    uplink: Option<Uplink>,
}

impl Port {
    /// Returns the address to listen on or, if the node listens on all of its addresses, the one to tell others.
    async fn own_host(&self) -> Option<IpAddr> {
        let given = match self.wanted.host {
            Some(host) if host.is_unspecified() => self.advertise.and_then(|address| address.host),
            host => host,
        };
        if given.is_some() {
            return given;
        }
        let uplink = self.uplink.clone()?;
        spawn_blocking(move || uplink.own_address()).await.ok()?.ok()
    }

    fn open(&self, server: &Server, own_host: IpAddr) -> Result<(), PeeringError> {
        let address = SocketAddr::new(self.wanted.host.unwrap_or(own_host), self.wanted.port.unwrap_or(0));
        let PeerAddress { host, port } = self.advertise.unwrap_or_default();
        let advertised = Advertised { host: host.or(Some(own_host)), port };
        let offered =
            server.listen(address, advertised).map_err(|cause| PeeringError::Listen { address, cause })?;
        tracing::info!("other nodes get this node's data from {offered}");
        Ok(())
    }

    /// A node without a port still works, so a failure stops its agent only if the operator chose the address.
    fn try_to_open(&self, server: &Server, own_host: IpAddr) {
        if let Err(error) = self.open(server, own_host) {
            tracing::warn!("{error}. Until then the coordinator relays this node's data");
        }
    }

    /// Until the port is open, others reach this node through the coordinator.
    async fn open_when_possible(self, server: Arc<Server>) {
        loop {
            if let Some(host) = self.own_host().await {
                return self.try_to_open(&server, host);
            }
            sleep(LOOKUP_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_leave_out_its_host_or_its_port() {
        let read = |text: &str| {
            let PeerAddress { host, port } = text.parse().unwrap();
            (host.map(|host| host.to_string()), port)
        };
        assert_eq!(read("10.0.0.5:7422"), (Some("10.0.0.5".into()), Some(7422)));
        assert_eq!(read("10.0.0.5:0"), (Some("10.0.0.5".into()), None));
        assert_eq!([read("7422"), read(":7422")], [(None, Some(7422)), (None, Some(7422))]);
        assert_eq!([read("::1"), read("[::1]")], [(Some("::1".into()), None), (Some("::1".into()), None)]);
        assert!(["", "n1", "n1:7422", "70000"].iter().all(|text| text.parse::<PeerListen>().is_err()));
        assert!(PeerAddress::callable("0.0.0.0:7422").is_err());
    }
}
