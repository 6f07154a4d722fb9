//! What a frame of the list holds, in the encoding of the `postcard` crate. Pure.
//!
//! A success is stored as a [`Line`] and then its pieces. A large piece, such as the files of a folder that many tasks
//! read, has a frame of its own. It is written once in each file, and the successes name it by its hash.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::entry::{Story, Success, Tracked};

/// A piece of at least this many bytes has a frame of its own.
const LARGE_PIECE: usize = 256;
/// A decoder forgets its pieces when it has this many, since most of them then belong to a single task.
const MOST_REMEMBERED: usize = 4096;

pub type PieceId = u128;

/// The start of a frame's payload.
#[derive(Debug, Serialize, Deserialize)]
pub enum Line<'a> {
    /// An attempt of the task has begun.
    Begun(&'a str),
    Failed(&'a str),
    /// The pieces of the success follow.
    Succeeded {
        task: &'a str,
        /// A digest of the paths of the outputs, if the task has any.
        outputs: Option<u64>,
        /// Where the success stands among the task's lines, if that is not at the order of its frame.
        rank: Option<u64>,
    },
    /// The bytes of the piece follow.
    Piece(PieceId),
    /// Lines with a lower order than this frame have been lost.
    Damage,
}

impl<'a> Line<'a> {
    /// Returns the line, and the bytes after it.
    pub fn read(payload: &'a [u8]) -> Option<(Self, &'a [u8])> {
        postcard::take_from_bytes(payload).ok()
    }

    pub fn encode(&self) -> Encoded {
        Encoded { payload: bytes_of(self), pieces: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
enum Piece<'a> {
    Here(&'a [u8]),
    Apart(PieceId),
}

fn bytes_of(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    // The encoding fails only for a sequence of unknown length, and no stored type has one.
    postcard::to_stdvec(value).unwrap_or_default()
}

/// The payload of a line's frame, and the payloads of the pieces that must be in the same file.
pub struct Encoded {
    pub payload: Vec<u8>,
    pub pieces: Vec<(PieceId, Vec<u8>)>,
}

impl Encoded {
    pub fn success(success: &Success, rank: Option<u64>) -> Self {
        let paths = success.outputs.iter().filter_map(Tracked::output_path);
        let outputs = paths.map(|path| xxh3_64(path.as_bytes())).reduce(u64::wrapping_add);
        let mut encoded = Line::Succeeded { task: &success.task, outputs, rank }.encode();
        encoded.payload.extend(bytes_of(&Piece::Here(&bytes_of(success))));
        encoded.add(&success.story);
        encoded.add(&success.story.command);
        encoded.add(&*success.named);
        for input in &success.inputs {
            encoded.add(&**input);
        }
        encoded
    }

    fn add(&mut self, value: &(impl Serialize + ?Sized)) {
        let bytes = bytes_of(value);
        if bytes.len() < LARGE_PIECE {
            self.payload.extend(bytes_of(&Piece::Here(&bytes)));
        } else {
            let id = xxh3_128(&bytes);
            self.payload.extend(bytes_of(&Piece::Apart(id)));
            self.pieces.push((id, [bytes_of(&Line::Piece(id)), bytes].concat()));
        }
    }
}

fn pieces(mut rest: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = postcard::take_from_bytes(rest).ok()?;
        Some(piece)
    })
}

/// Returns the pieces of a success that have frames of their own.
pub fn pieces_apart(payload: &[u8]) -> impl Iterator<Item = PieceId> {
    let rest = Line::read(payload).map(|(_, rest)| rest).unwrap_or_default();
    pieces(rest).filter_map(|piece| match piece {
        Piece::Apart(id) => Some(id),
        Piece::Here(_) => None,
    })
}

/// How much of a success is decoded. The rest is left empty.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Leaves out the story, the inputs and the named files.
    Outputs,
    /// Leaves out the story.
    Files,
    Whole,
}

/// Decodes successes, so that those with a piece in common share it in memory too.
#[derive(Default)]
pub struct Decoder {
    inputs: HashMap<PieceId, Arc<Tracked>>,
    named: HashMap<PieceId, Arc<[Tracked]>>,
}

/// Returns the bytes of a piece that has a frame of its own.
pub type Source<'a, 'b> = &'a dyn Fn(PieceId) -> Option<&'b [u8]>;

fn value_of<T: DeserializeOwned>(piece: &Piece, source: Source) -> Option<T> {
    match piece {
        Piece::Here(bytes) => postcard::from_bytes(bytes).ok(),
        Piece::Apart(id) => postcard::from_bytes(source(*id)?).ok(),
    }
}

fn shared_value_of<T>(piece: &Piece, source: Source, known: &mut HashMap<PieceId, T>) -> Option<T>
where
    T: Clone + DeserializeOwned,
{
    let Piece::Apart(id) = piece else { return value_of(piece, source) };
    if !known.contains_key(id) {
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert(*id, value_of(piece, source)?);
    }
    known.get(id).cloned()
}

impl Decoder {
    /// Returns `None` if a piece is missing.
    pub fn success(&mut self, payload: &[u8], source: Source, depth: Depth) -> Option<Success> {
        let (Line::Succeeded { task, .. }, rest) = Line::read(payload)? else { return None };
        let mut pieces = pieces(rest);
        let mut success = Success { task: task.into(), ..value_of(&pieces.next()?, source)? };
        let (story, command) = (pieces.next()?, pieces.next()?);
        if depth >= Depth::Files {
            success.named = shared_value_of(&pieces.next()?, source, &mut self.named)?;
            let inputs = pieces.map(|input| shared_value_of(&input, source, &mut self.inputs));
            success.inputs = inputs.collect::<Option<_>>()?;
        }
        if depth == Depth::Whole {
            success.story = Story { command: value_of(&command, source)?, ..value_of(&story, source)? };
        }
        Some(success)
    }
}
