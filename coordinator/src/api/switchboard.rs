//! Has a node connect to the coordinator for a caller who cannot reach it, and limits how many such tunnels there are.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_common::link::{LogRequest, Subject};
use highwater_peers::{Relay, blocking_end};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;
use uuid::Uuid;

use super::problem::ApiError;
use crate::event_loop::CoreHandle;

/// Each tunnel holds two connections and 128 KiB of buffers.
const MOST_TUNNELS: usize = 1024;
/// No user can take all of the coordinator's tunnels, or all of one node's connections.
const MOST_TUNNELS_OF_ONE_OWNER: usize = 64;
/// Orders can be lost, and a node that is full ignores them, so a node is asked several times.
const CALLS: u32 = 5;
const CALL_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Switchboard {
    core: CoreHandle,
    runtime: Handle,
    tunnels: Arc<Mutex<HashMap<Uuid, Tunnel>>>,
}

struct Tunnel {
    /// `None` if an agent, or the coordinator itself, is the caller.
    owner: Option<String>,
    /// Takes the node's end to the caller. It is `None` once the node has joined.
    awaits_node: Option<oneshot::Sender<OnUpgrade>>,
}

/// A tunnel counts towards the limits until this is dropped.
pub struct Reservation {
    switchboard: Switchboard,
    id: Uuid,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.switchboard.tunnels().remove(&self.id);
    }
}

impl Switchboard {
    pub fn new(core: CoreHandle) -> Self {
        Self { core, runtime: Handle::current(), tunnels: Arc::default() }
    }

    fn tunnels(&self) -> MutexGuard<'_, HashMap<Uuid, Tunnel>> {
        self.tunnels.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reserve(&self, tunnel: Tunnel) -> Result<Reservation, ApiError> {
        let mut tunnels = self.tunnels();
        if tunnels.len() >= MOST_TUNNELS {
            return Err(ApiError::unavailable(format!(
                "the coordinator has the {MOST_TUNNELS} tunnels that it may have. Let the nodes reach each other"
            )));
        }
        let of_same_owner = tunnels.values().filter(|other| other.owner == tunnel.owner);
        if tunnel.owner.is_some() && of_same_owner.count() >= MOST_TUNNELS_OF_ONE_OWNER {
            return Err(ApiError::unavailable(format!(
                "you have the {MOST_TUNNELS_OF_ONE_OWNER} tunnels that one owner may have. Try again later"
            )));
        }
        let id = Uuid::new_v4();
        tunnels.insert(id, tunnel);
        Ok(Reservation { switchboard: self.clone(), id })
    }

    /// Asks a node to join a new tunnel, and returns the connection with which it does.
    pub async fn call(
        &self,
        node: &NodeName,
        owner: Option<String>,
    ) -> Result<(TokioIo<Upgraded>, Reservation), ApiError> {
        let (sender, mut joined) = oneshot::channel();
        let reservation = self.reserve(Tunnel { owner, awaits_node: Some(sender) })?;
        for _ in 0..CALLS {
            let (name, tunnel) = (node.clone(), reservation.id);
            let is_up = self.core.ask(move |core, _| {
                let is_up = core.scheduler.view().is_up(&name);
                if is_up {
                    core.links.request_log(
                        name,
                        LogRequest { request: tunnel, subject: Subject::Tunnel { tunnel } },
                    );
                }
                is_up
            });
            if !is_up.await? {
                return Err(ApiError::unavailable(format!("the node {node} is not up")));
            }
            if let Ok(Ok(upgrade)) = timeout(CALL_INTERVAL, &mut joined).await {
                let broke_off = |error| ApiError::unavailable(format!("the node {node} broke off: {error}"));
                return Ok((TokioIo::new(upgrade.await.map_err(broke_off)?), reservation));
            }
        }
        Err(ApiError::unavailable(format!("the node {node} does not answer")))
    }

    /// Hands a node's connection to the caller who waits for it. Returns false if nobody does.
    pub fn join(&self, tunnel: Uuid, upgrade: OnUpgrade) -> bool {
        let caller = self.tunnels().get_mut(&tunnel).and_then(|tunnel| tunnel.awaits_node.take());
        caller.is_some_and(|caller| caller.send(upgrade).is_ok())
    }
}

/// This is how the coordinator itself reaches a node that it cannot call.
impl Relay for Switchboard {
    fn tunnel_to(&self, node: &NodeName) -> io::Result<UnixStream> {
        let (switchboard, node) = (self.clone(), node.clone());
        // As a task, it is cancelled when the runtime shuts down, where a timer on this thread would panic.
        let call = self.runtime.spawn(async move {
            let (stream, reservation) = switchboard.call(&node, None).await.map_err(io::Error::other)?;
            blocking_end(stream, reservation)
        });
        self.runtime.block_on(call)?
    }
}
