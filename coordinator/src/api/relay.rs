//! Asks agents for chunks of logs and files, and matches the chunks that they send with the requests that wait.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::ids::NodeName;
use highwater_common::link::{LogChunk, LogRequest, Subject};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::event_loop::{CoreHandle, Stopped};

const NODE_PATIENCE: Duration = Duration::from_secs(10);

pub enum NoAnswer {
    /// The node is not up, so it was not asked.
    Down,
    Silent,
}

#[derive(Default)]
pub struct Relay(Mutex<HashMap<Uuid, oneshot::Sender<LogChunk>>>);

impl Relay {
    fn waiting(&self) -> MutexGuard<'_, HashMap<Uuid, oneshot::Sender<LogChunk>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A chunk that no request is waiting for is dropped.
    pub fn deliver(&self, chunk: LogChunk) {
        if let Some(sender) = self.waiting().remove(&chunk.position.request) {
            _ = sender.send(chunk);
        }
    }

    /// Sends a request to a node with its next orders, and waits for the answer.
    pub async fn ask(
        &self,
        core: &CoreHandle,
        node: &NodeName,
        subject: Subject,
    ) -> Result<Result<LogChunk, NoAnswer>, Stopped> {
        let (node, request) = (node.clone(), Uuid::new_v4());
        let chunk = self.expect(request);
        let is_up = core.ask(move |core, _| {
            let is_up = core.scheduler.view().is_up(&node);
            if is_up {
                core.links.request_log(node, LogRequest { request, subject });
            }
            is_up
        });
        if !is_up.await? {
            return Ok(Err(NoAnswer::Down));
        }
        Ok(match tokio::time::timeout(NODE_PATIENCE, chunk).await {
            Ok(Ok(chunk)) => Ok(chunk),
            _ => Err(NoAnswer::Silent),
        })
    }

    /// Returns where the answer to a request will arrive.
    pub fn expect(&self, request: Uuid) -> oneshot::Receiver<LogChunk> {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting();
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(request, sender);
        receiver
    }
}
