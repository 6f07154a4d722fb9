//! Matches the chunks that agents send with the requests that wait for them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use highwater_common::link::LogChunk;
use tokio::sync::oneshot;
use uuid::Uuid;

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

    pub(super) fn expect(&self, request: Uuid) -> oneshot::Receiver<LogChunk> {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting();
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(request, sender);
        receiver
    }
}
