//! Fetches many small files from one node in one request.

use highwater_common::api::{FileBatch, RunFile};
use highwater_common::content::Digest;
use highwater_common::ids::RunId;
use highwater_common::link::{FILE_FOLLOWS, LOG_CHUNK_BYTES};
use highwater_common::units::Bytes;
use reqwest::Method;

use crate::client::Client;

pub const LARGEST_FILE: Bytes = Bytes(LOG_CHUNK_BYTES as u64);
/// A node must deliver a whole batch within some seconds.
const MOST_BYTES: Bytes = Bytes::mib(4);
const MOST_FILES: usize = 2000;

/// Splits off as many of these files as make one batch. They are sorted by their nodes.
pub fn split_first<'a, 'f>(files: &'a [&'f RunFile]) -> (&'a [&'f RunFile], &'a [&'f RunFile]) {
    let mut size = Bytes::ZERO;
    let fits = |file: &&&RunFile| {
        size += file.facts.size_bytes;
        size <= MOST_BYTES && file.node == files[0].node
    };
    files.split_at(files.iter().take(MOST_FILES).take_while(fits).count())
}

/// Returns the node's answer, or `None` if the files have to be fetched one by one, which will also show why.
pub async fn request(client: &mut Client, run: RunId, files: &[&RunFile]) -> Option<Vec<u8>> {
    let batch = FileBatch {
        node: files.first()?.node.clone(),
        files: files.iter().map(|file| file.listed()).collect(),
    };
    let route = ["runs", &run.to_string(), "file-batches"];
    let response = client.send(Method::POST, &route, |request| request.json(&batch)).await.ok()?;
    response.bytes().await.ok().map(Vec::from)
}

/// Takes the next file from an answer. Returns `None` if it was left out, or does not match its digest.
pub fn take<'a>(answer: &mut &'a [u8], file: &RunFile) -> Option<&'a [u8]> {
    if *answer.split_off_first()? != FILE_FOLLOWS {
        return None;
    }
    let Some(bytes) = answer.split_off(..usize::try_from(file.facts.size_bytes.0).ok()?) else {
        *answer = &[];
        return None;
    };
    file.digest.is_none_or(|digest| digest == Digest::of(bytes)).then_some(bytes)
}
