//! What reading and writing blocks share: the map of their holders, the threads, and the count of failures.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use highwater_common::content::Digest;
use highwater_common::datasets::{BlockSet, block_count};
use highwater_common::ids::NodeName;
use highwater_common::link::{BlockHolder, BlockMap};
use highwater_common::units::Bytes;

use super::protocol::BlockRequest;
use crate::channel::Channel;
use crate::dialer::Dialer;

/// One request is for at most this many blocks.
pub(super) const BLOCKS_PER_REQUEST: usize = 32;
/// A node is given up after this many failures in a row.
pub(super) const MOST_FAILURES: u32 = 3;
/// A stream has this many blocks in memory at a time.
const WINDOW: u32 = 8;

#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    /// The file or the stream at this end has failed.
    #[error("{0}")]
    Local(io::Error),
    /// A phrase that names the node and the cause.
    #[error("{0}")]
    Nodes(String),
}

/// What has gone wrong with one holder.
#[derive(Clone, Debug, Default)]
pub(super) struct Troubles {
    pub failures: u32,
    /// The blocks that it has turned out not to have.
    pub lacks: BlockSet,
    pub latest: String,
}

/// Reads or writes one version of a dataset. Its calls block, and other threads may watch them.
pub struct BlockClient {
    dialer: Dialer,
    map: Mutex<Arc<BlockMap>>,
    /// They go by certificate, so that an agent that was restarted gets a new chance.
    troubles: Mutex<HashMap<Digest, Troubles>>,
    moved: Mutex<HashMap<NodeName, Bytes>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Words an error of a channel.
pub(super) fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
        _ => error.to_string(),
    }
}

/// Divides a dataset into runs of consecutive blocks that a stream can hold at once.
pub(super) fn windows(size: Bytes) -> impl Iterator<Item = std::ops::Range<u32>> {
    let count = block_count(size);
    (0..count).step_by(WINDOW as usize).map(move |first| first..count.min(first + WINDOW))
}

/// Does the work for each holder and its blocks at the same time, and returns the first error. A lone holder gets two
/// threads, so that one can use the network while the other uses the file.
pub(super) fn in_parallel<'a>(
    mut parts: Vec<(&'a BlockHolder, Vec<u32>)>,
    work: impl Fn(&BlockHolder, &[u32]) -> Result<(), BlockError> + Sync,
) -> Result<(), BlockError> {
    parts.retain(|(_, blocks)| !blocks.is_empty());
    if let [(holder, blocks)] = &mut parts[..]
        && blocks.len() > 1
    {
        let second = (*holder, blocks.split_off(blocks.len() / 2));
        parts.push(second);
    }
    std::thread::scope(|scope| {
        let work = &work;
        let start = |(holder, blocks): (&'a BlockHolder, Vec<u32>)| {
            std::thread::Builder::new().spawn_scoped(scope, move || work(holder, &blocks))
        };
        let threads: Vec<_> = parts.into_iter().map(start).collect();
        threads.into_iter().try_for_each(|thread| {
            thread.map_err(BlockError::Local)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

impl BlockClient {
    pub fn new(dialer: Dialer, map: BlockMap) -> Self {
        Self { dialer, map: Mutex::new(Arc::new(map)), troubles: Mutex::default(), moved: Mutex::default() }
    }

    pub fn map(&self) -> Arc<BlockMap> {
        lock(&self.map).clone()
    }

    /// Has further connections use a later map of the same version, whose grants are fresh.
    pub fn update(&self, map: BlockMap) {
        *lock(&self.map) = Arc::new(map);
    }

    /// Returns the bytes that have gone to, or come from, each node so far.
    pub fn moved(&self) -> HashMap<NodeName, Bytes> {
        lock(&self.moved).clone()
    }

    pub(super) fn count(&self, holder: &BlockHolder, bytes: usize) {
        *lock(&self.moved).entry(holder.peer.node.clone()).or_default() += Bytes(bytes as u64);
    }

    pub(super) fn troubles<T>(&self, holder: &BlockHolder, change: impl FnOnce(&mut Troubles) -> T) -> T {
        change(lock(&self.troubles).entry(holder.peer.certificate).or_default())
    }

    /// Holds one conversation with a node. An error is one of the channel.
    pub(super) fn talk<T>(
        &self,
        holder: &BlockHolder,
        talk: impl FnOnce(&mut Channel) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut channel = self.dialer.open(&holder.peer, &holder.grant)?;
        let outcome = talk(&mut channel)?;
        channel.send(&BlockRequest::End)?;
        self.dialer.release(channel);
        Ok(outcome)
    }
}
