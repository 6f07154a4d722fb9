//! Gets one file or folder into the staging folder: from the cache, its holders in turn, or the coordinator.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use highwater_common::content::{Digest, Item};
use highwater_common::link::{
    BadCopy, Blame, FetchFailure, FileList, Grant, Peer, WantedFile, upload_batch_route, upload_route,
};
use highwater_common::units::Bytes;
use highwater_peers::{Channel, Download, Uplink};

use super::arrivals::{Arrivals, Expected, Miss};
use super::job::failure;
use super::means::Means;
use super::tally::Tally;
use crate::content::{
    Holdings, MOST_MANIFEST_BYTES, Members, Staging, ask_for_files, ask_for_manifest, is_file_coming,
};

/// A source is given up after this many breaks in a row that brought nothing.
const MOST_IDLE_BREAKS: u32 = 2;
const MOST_UPLOADS_PER_REQUEST: usize = 10_000;
const GONE: &str = "its copy has been changed or removed";

#[derive(Clone, Copy)]
enum Source<'a> {
    Node(&'a Peer, &'a Grant),
    Coordinator(&'a Uplink),
}

/// The places from which one wanted file or folder can be had.
pub struct Sources<'a> {
    means: &'a Means,
    list: &'a FileList,
    wanted: &'a WantedFile,
    tally: &'a Tally,
    all: Vec<Source<'a>>,
    /// Why each source that was given up did not deliver. They are the first of `all`.
    misses: Vec<String>,
}

pub fn cancelled() -> FetchFailure {
    failure(Blame::Source, "the fetch was cancelled")
}

/// Describes a fault of this node, such as a full disk.
pub fn unstorable(path: &str, error: &io::Error) -> FetchFailure {
    failure(Blame::Node, format!("could not store {path}: {error}"))
}

impl<'a> Sources<'a> {
    pub fn new(means: &'a Means, list: &'a FileList, wanted: &'a WantedFile, tally: &'a Tally) -> Self {
        let nodes =
            wanted.holders.iter().filter_map(|(at, grant)| Some(Source::Node(list.peers.get(*at)?, grant)));
        let coordinator = means.uplink.as_ref().filter(|_| wanted.is_uploaded).map(Source::Coordinator);
        Self { means, list, wanted, tally, all: nodes.chain(coordinator).collect(), misses: Vec::new() }
    }

    /// Returns the content's members, and fetches its manifest if need be.
    pub fn members(&mut self, is_cancelled: &dyn Fn() -> bool) -> Result<Arc<Members>, FetchFailure> {
        let (means, list, placed) = (self.means, self.list, &self.wanted.placed);
        let (holdings, content) = (Holdings::new(&means.state, list.run), &placed.content);
        if let Some(members) = holdings.members(content) {
            return Ok(members);
        }
        let _claim =
            means.store.claims.take(&list.owner, content.digest, is_cancelled).ok_or_else(cancelled)?;
        if let Some(members) = holdings.members(content) {
            return Ok(members);
        }
        let _turn = means.take_turn(Bytes::ZERO, is_cancelled).ok_or_else(cancelled)?;
        let mut manifest = Vec::new();
        self.try_in_turn(is_cancelled, |_, source| {
            let fetched = match source {
                Source::Node(peer, grant) => on_channel(means, peer, grant, |channel| {
                    ask_for_manifest(channel).map_err(Miss::of_connection)?.ok_or(Miss::Bad(GONE))
                }),
                Source::Coordinator(uplink) => download_manifest(uplink, list, content.digest),
            };
            match fetched {
                Ok(bytes) if Digest::of(&bytes) == content.digest => manifest = bytes,
                Ok(_) => return (Err(Miss::Bad("its manifest does not match its hash")), 0),
                Err(miss) => return (Err(miss), 0),
            }
            (Ok(()), manifest.len() as u64)
        })?;
        let members = Members::parse(content.form, &manifest)
            .map_err(|fault| failure(Blame::Task, format!("could not get {}, since {fault}", placed.path)))?;
        holdings.save_manifest(&manifest).map_err(|error| unstorable(&placed.path, &error))?;
        Ok(Arc::new(members))
    }

    /// Stages a whole and checked copy of each of these members that is a file, and returns them in the same order.
    pub fn files(
        &mut self,
        staging: &Staging,
        members: &Members,
        positions: &[usize],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Expected>, FetchFailure> {
        let (means, list, placed) = (self.means, self.list, &self.wanted.placed);
        let expect = |&position: &usize| match members.entries[position].item {
            Item::File { digest, size_bytes: Bytes(size), executable: is_executable } => {
                Some(Expected { position, digest, size, is_executable, staged: staging.new_path() })
            }
            _ => None,
        };
        let expected: Vec<Expected> = positions.iter().filter_map(expect).collect();
        if expected.is_empty() {
            return Ok(expected);
        }
        let size = expected.iter().fold(0, |total: u64, file| total.saturating_add(file.size));
        let _turn = means.take_turn(Bytes(size), is_cancelled).ok_or_else(cancelled)?;
        means.store.cache.make_room(size);
        let mut left = Vec::new();
        for file in &expected {
            if is_cancelled() {
                return Err(cancelled());
            } else if !self.restore(staging, file).map_err(|error| unstorable(&placed.path, &error))? {
                left.push(file);
            }
        }
        if !left.is_empty() {
            let mut arrivals = Arrivals::new(staging, &left, placed.content.modified_ns);
            self.try_in_turn(is_cancelled, |number, source| {
                let earlier = arrivals.received;
                let outcome = match source {
                    Source::Node(peer, grant) => on_channel(means, peer, grant, |channel| {
                        receive_from_node(channel, number, &mut arrivals, is_cancelled)
                    }),
                    Source::Coordinator(uplink) => {
                        download(uplink, list, number, &mut arrivals, is_cancelled)
                    }
                };
                (outcome, arrivals.received - earlier)
            })?;
        }
        Ok(expected)
    }

    /// Stages a file without the network, if it is empty or in the cache.
    fn restore(&self, staging: &Staging, expected: &Expected) -> io::Result<bool> {
        let (cache, owner) = (&self.means.store.cache, &self.list.owner);
        let is_empty = expected.size == 0 && expected.digest == Digest::of(b"");
        if !is_empty && !cache.has(owner, expected.digest) {
            return Ok(false);
        }
        let file = staging.create(&expected.staged, 0, expected.is_executable)?;
        let is_restored = is_empty || cache.restore(owner, expected.digest, &file)?;
        staging.set_time(&file, self.wanted.placed.content.modified_ns)?;
        Ok(is_restored)
    }

    /// Calls `fetch` with one source after another and that source's number, until it succeeds. It also returns how
    /// many bytes it has received.
    fn try_in_turn(
        &mut self,
        is_cancelled: &dyn Fn() -> bool,
        mut fetch: impl FnMut(usize, Source) -> (Result<(), Miss>, u64),
    ) -> Result<(), FetchFailure> {
        let (placed, mut idle_breaks) = (&self.wanted.placed, 0);
        while let Some(&source) = self.all.get(self.misses.len()) {
            if is_cancelled() {
                return Err(cancelled());
            }
            let node = match source {
                Source::Node(peer, _) => Some(peer.node.clone()),
                Source::Coordinator(_) => None,
            };
            let name = node.as_ref().map_or_else(|| "the coordinator".to_owned(), ToString::to_string);
            if let Some(cause) = self.tally.why_unreachable(&node) {
                self.misses.push(format!("{name}: {cause}"));
                continue;
            }
            self.tally.begin(&node);
            let (outcome, received) = fetch(self.misses.len(), source);
            self.tally.end(&node, Bytes(received));
            idle_breaks = if received > 0 { 0 } else { idle_breaks + 1 };
            let cause = match outcome {
                Ok(()) => return Ok(()),
                Err(Miss::Cancelled) => return Err(cancelled()),
                Err(Miss::Disk(error)) => {
                    // The disk's free space does not show a quota, so the cache has not given way to one yet.
                    if error.kind() == ErrorKind::QuotaExceeded {
                        self.means.store.cache.make_room(u64::MAX);
                    }
                    return Err(unstorable(&placed.path, &error));
                }
                Err(Miss::Withdrawn(error)) => {
                    return Err(failure(Blame::Task, format!("could not get {}: {error}", placed.path)));
                }
                Err(Miss::Broke(_)) if idle_breaks < MOST_IDLE_BREAKS => continue,
                Err(Miss::Broke(error)) => error.to_string(),
                Err(Miss::Unreachable(error)) => {
                    self.tally.note_unreachable(&node, error.to_string());
                    error.to_string()
                }
                Err(Miss::Bad(cause)) => {
                    if let Some(node) = node {
                        let (path, digest) = (placed.path.clone(), placed.content.digest);
                        self.tally.note_bad_copy(BadCopy { node, path, digest });
                    }
                    cause.into()
                }
            };
            self.misses.push(format!("{name}: {cause}"));
            idle_breaks = 0;
        }
        let reason = match self.misses.is_empty() {
            true => format!("could not get {}: no node that has it is up", placed.path),
            false => format!("could not get {} from {}", placed.path, self.misses.join(", or from ")),
        };
        Err(failure(Blame::Source, reason))
    }
}

/// A channel is used again only after a whole exchange.
fn on_channel<T>(
    means: &Means,
    peer: &Peer,
    grant: &Grant,
    exchange: impl FnOnce(&mut Channel) -> Result<T, Miss>,
) -> Result<T, Miss> {
    let mut channel = means.dialer.open(peer, grant).map_err(Miss::Unreachable)?;
    let answer = exchange(&mut channel)?;
    means.dialer.release(channel);
    Ok(answer)
}

fn receive_from_node(
    channel: &mut Channel,
    source: usize,
    arrivals: &mut Arrivals,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<(), Miss> {
    let positions: Vec<usize> = arrivals.left.iter().map(|file| file.position).collect();
    ask_for_files(channel, &positions, arrivals.offset()).map_err(Miss::of_connection)?;
    for _ in positions {
        if !is_file_coming(channel).map_err(Miss::of_connection)? {
            return Err(Miss::Bad(GONE));
        }
        arrivals.receive_next(source, channel, is_cancelled)?;
    }
    Ok(())
}

fn opened(download: io::Result<Download>) -> Result<Download, Miss> {
    download.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Miss::Withdrawn(error),
        _ => Miss::Unreachable(error),
    })
}

fn download_manifest(uplink: &Uplink, list: &FileList, digest: Digest) -> Result<Vec<u8>, Miss> {
    let (stream, mut manifest) = (opened(uplink.get(&upload_route(list.run, digest), 0))?, Vec::new());
    stream.take(MOST_MANIFEST_BYTES).read_to_end(&mut manifest).map_err(Miss::of_connection)?;
    Ok(manifest)
}

fn download(
    uplink: &Uplink,
    list: &FileList,
    source: usize,
    arrivals: &mut Arrivals,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<(), Miss> {
    while let Some(next) = arrivals.left.first() {
        // Only the route of a single file takes an offset.
        let count = if arrivals.offset() > 0 { 1 } else { arrivals.left.len().min(MOST_UPLOADS_PER_REQUEST) };
        let mut stream = opened(if count == 1 {
            uplink.get(&upload_route(list.run, next.digest), arrivals.offset())
        } else {
            let digests: Vec<Digest> = arrivals.left[..count].iter().map(|file| file.digest).collect();
            uplink.post(&upload_batch_route(list.run), &digests)
        })?;
        for _ in 0..count {
            arrivals.receive_next(source, &mut stream, is_cancelled)?;
        }
    }
    Ok(())
}
