//! How one node reaches another, and the grants without which that node does nothing for it.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::content::Digest;
use crate::ids::{NodeName, RunId};

/// The name in the `Upgrade` header of both requests that make a tunnel through the coordinator.
pub const TUNNEL_PROTOCOL: &str = "highwater-tunnel";
/// The socket in a local server's state directory at which its node serves data.
pub const LOCAL_DATA_SOCKET: &str = "data.sock";

/// The route at which a caller who cannot reach a node asks the coordinator for a tunnel to it.
pub fn open_tunnel_route(node: impl fmt::Display) -> String {
    format!("/api/v1/agent/nodes/{node}/tunnel")
}

/// The route at which the node then joins that tunnel.
pub fn join_tunnel_route(tunnel: impl fmt::Display) -> String {
    format!("/api/v1/agent/tunnels/{tunnel}")
}

/// A node, as others reach it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub node: NodeName,
    /// With `None`, the node can be reached only through the coordinator.
    pub address: Option<SocketAddr>,
    /// The hash of the certificate that the node must show.
    pub certificate: Digest,
}

/// What an agent tells the coordinator, so that others can be sent to it. The coordinator does not store this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerOffer {
    pub peer: Peer,
    pub key: GrantKey,
}

/// A secret that an agent shares with the coordinator alone. The agent replaces it every few minutes and soon stops
/// honouring the old one, so grants expire without any two clocks having to agree.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantKey(pub Digest);

impl fmt::Debug for GrantKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GrantKey(hidden)")
    }
}

impl GrantKey {
    pub fn grant(&self, terms: Terms) -> Grant {
        Grant { seal: self.seal(&terms), terms }
    }

    pub fn has_issued(&self, grant: &Grant) -> bool {
        self.seal(&grant.terms) == grant.seal
    }

    fn seal(&self, terms: &Terms) -> Digest {
        let text = serde_json::to_vec(terms).expect("terms are only text and numbers");
        Digest(blake3::keyed_hash(self.0.0.as_bytes(), &text))
    }
}

/// The coordinator's permission to do one thing on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub terms: Terms,
    pub seal: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The owner of the data. Nothing of another owner's is served, even if it has the same digest.
    pub owner: String,
    /// The user whose rights the node uses. With `None`, the node chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Read the file or folder with this digest, which the node has at this path in the run's folder.
    Content { run: RunId, path: String, digest: Digest },
    /// Read the node's blocks of one version of a dataset.
    ReadBlocks { dataset: Uuid },
    /// Fill the blocks that the node has made room for.
    WriteBlocks { dataset: Uuid },
}
