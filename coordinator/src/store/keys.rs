//! The layout of the store. A key is a letter and then ids, big-endian so that they sort.

use highwater_common::content::Digest;
use highwater_common::history::Kind;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use uuid::Uuid;

pub const FORMAT: &[u8] = b"#format";
pub const EPOCH: &[u8] = b"#epoch";
/// This key is present if the store was restored, or lost writes, since it was last opened.
pub const REWOUND: &[u8] = b"#rewound";
pub const RUNS: &[u8] = b"r";
/// Runs that have not ended, or whose submission has not.
pub const LIVE: &[u8] = b"l";
/// Runs in order of submission.
pub const ORDER: &[u8] = b"o";
/// Runs that have expired, but whose workflows, tasks or attempts have not been deleted yet.
pub const EXPIRED: &[u8] = b"x";
/// Runs that have uploads, each with its owner.
pub const UPLOADERS: &[u8] = b"U";
pub const NODES: &[u8] = b"n";
pub const BOOKINGS: &[u8] = b"b";
pub const DATASETS: &[u8] = b"d";
pub const TOKENS: &[u8] = b"k";
/// Observations that were made here, one under each key.
pub const MEASURED: &[u8] = b"h";
/// Observations that were imported, in numbered chunks.
pub const IMPORTED: &[u8] = b"H";

/// Puts entries in order of writing: the coordinator's epoch, and a count within that.
pub type Sequence = [u8; 12];

pub fn sequence(epoch: u32, count: u64) -> Sequence {
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&epoch.to_be_bytes());
    bytes[4..].copy_from_slice(&count.to_be_bytes());
    bytes
}

pub fn run(id: RunId) -> Vec<u8> {
    [RUNS, id.0.as_bytes()].concat()
}

pub fn live(id: RunId) -> Vec<u8> {
    [LIVE, id.0.as_bytes()].concat()
}

pub fn restart_blocker(id: RunId) -> Vec<u8> {
    [b"c".as_slice(), id.0.as_bytes()].concat()
}

pub fn expired(id: RunId) -> Vec<u8> {
    [EXPIRED, id.0.as_bytes()].concat()
}

pub fn order(sequence: &[u8]) -> Vec<u8> {
    [ORDER, sequence].concat()
}

pub fn workflow(id: RunId) -> Vec<u8> {
    [b"w".as_slice(), id.0.as_bytes()].concat()
}

pub fn uploads(id: RunId) -> Vec<u8> {
    [b"u".as_slice(), id.0.as_bytes()].concat()
}

pub fn uploader(id: RunId) -> Vec<u8> {
    [UPLOADERS, id.0.as_bytes()].concat()
}

/// The prefix of a run's [`fetch`] keys. Under the prefix itself is the run's end, if all its outputs were fetched.
pub fn fetches(id: RunId) -> Vec<u8> {
    [b"g".as_slice(), id.0.as_bytes()].concat()
}

/// Marks one version of a file of the run as fetched.
pub fn fetch(id: RunId, path: &str, version: &str) -> Vec<u8> {
    [&fetches(id), &Digest::of([path, version].join("\0").as_bytes()).0.as_bytes()[..16]].concat()
}

pub fn expansions(id: RunId) -> Vec<u8> {
    [b"e".as_slice(), id.0.as_bytes()].concat()
}

/// These keys sort in the order in which the groups were expanded, except for groups with no members.
pub fn expansion(id: RunId, first: TaskId, group: TaskId) -> Vec<u8> {
    [&expansions(id), first.0.to_be_bytes().as_slice(), &group.0.to_be_bytes()].concat()
}

pub fn jobs(id: RunId) -> Vec<u8> {
    [b"j".as_slice(), id.0.as_bytes()].concat()
}

pub fn job(id: RunId, task: TaskId) -> Vec<u8> {
    [&jobs(id), task.0.to_be_bytes().as_slice()].concat()
}

pub fn job_ends(id: RunId) -> Vec<u8> {
    [b"J".as_slice(), id.0.as_bytes()].concat()
}

/// Leads to the job that ended after so many others of its run.
pub fn job_end(id: RunId, position: u64) -> Vec<u8> {
    [&job_ends(id), position.to_be_bytes().as_slice()].concat()
}

pub fn tasks(id: RunId) -> Vec<u8> {
    [b"t".as_slice(), id.0.as_bytes()].concat()
}

pub fn task(id: RunId, task: TaskId) -> Vec<u8> {
    [&tasks(id), task.0.to_be_bytes().as_slice()].concat()
}

/// The task that a key from [`task`] or [`job`] is for.
pub fn task_in(key: &[u8]) -> TaskId {
    TaskId(key.last_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes)))
}

pub fn attempts(id: RunId) -> Vec<u8> {
    [b"a".as_slice(), id.0.as_bytes()].concat()
}

pub fn attempts_at(id: RunId, task: TaskId) -> Vec<u8> {
    [&attempts(id), task.0.to_be_bytes().as_slice()].concat()
}

pub fn attempt(id: AttemptId) -> Vec<u8> {
    [&attempts_at(id.run, id.task), id.number.to_be_bytes().as_slice()].concat()
}

pub fn node(name: &NodeName) -> Vec<u8> {
    [NODES, name.as_str().as_bytes()].concat()
}

pub fn booking(id: &str) -> Vec<u8> {
    [BOOKINGS, id.as_bytes()].concat()
}

pub fn dataset(id: Uuid) -> Vec<u8> {
    [DATASETS, id.as_bytes()].concat()
}

pub fn token(hash: &str) -> Vec<u8> {
    [TOKENS, hash.as_bytes()].concat()
}

pub fn idempotency(owner: &str, key: &str) -> Vec<u8> {
    [b"i", owner.as_bytes(), b"\0", key.as_bytes()].concat()
}

/// Leads from a run back to its [`idempotency`] key.
pub fn started_by(id: RunId) -> Vec<u8> {
    [b"I".as_slice(), id.0.as_bytes()].concat()
}

/// The prefix of one owner's default kinds, or of the shared kinds. `part` is [`MEASURED`] or [`IMPORTED`]. No name
/// holds a NUL.
pub fn history_of(part: &[u8], owner: Option<&str>) -> Vec<u8> {
    [part, owner.unwrap_or_default().as_bytes(), b"\0"].concat()
}

pub fn kind(part: &[u8], kind: &Kind) -> Vec<u8> {
    [&history_of(part, kind.owner.as_deref()), kind.name.as_bytes(), b"\0"].concat()
}

pub fn observation(of: &Kind, sequence: Sequence) -> Vec<u8> {
    [&kind(MEASURED, of), sequence.as_slice()].concat()
}

pub fn imported_chunk(of: &Kind, number: usize) -> Vec<u8> {
    [&kind(IMPORTED, of), (number as u64).to_be_bytes().as_slice()].concat()
}

/// The kind that a key from [`observation`] or [`imported_chunk`] is for.
pub fn kind_in(key: &[u8]) -> Kind {
    let mut names =
        key[MEASURED.len()..].split(|byte| *byte == 0).map(|name| String::from_utf8_lossy(name).into_owned());
    Kind { owner: names.next().filter(|owner| !owner.is_empty()), name: names.next().unwrap_or_default() }
}
