//! Reads one file from its node, with several chunks under way at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use highwater_common::api::RunFile;
use highwater_common::content::Digest;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{FolderRequest, LOG_CHUNK_BYTES};
use tokio::task::JoinHandle;

use super::nodes::{self, NodeError};
use crate::api::guard::InProgress;
use crate::api::{ApiError, App};

const CHUNK: u64 = LOG_CHUNK_BYTES as u64;
const MOST_UNDER_WAY: usize = 8;
/// More chunks are asked for only while each comes within this time, so that none times out on a slow link.
const PROMPT: Duration = Duration::from_secs(1);

type Chunk = Result<(Vec<u8>, Duration), NodeError>;

pub struct Reader {
    app: Arc<App>,
    run: RunId,
    file: RunFile,
    node: NodeName,
    /// The part of the file that has not been sent yet, and the start of the part that has not been asked for.
    left: Range<u64>,
    asked_until: u64,
    under_way: VecDeque<JoinHandle<Chunk>>,
    window: usize,
    /// Only a declared output that is read whole can be checked.
    hasher: Option<blake3::Hasher>,
    _in_progress: InProgress,
}

impl Reader {
    pub fn new(
        app: &Arc<App>,
        run: RunId,
        file: &RunFile,
        node: &NodeName,
        range: Range<u64>,
    ) -> Result<Self, ApiError> {
        let is_checked = file.digest.is_some() && range == (0..file.facts.size_bytes.0);
        Ok(Self {
            app: app.clone(),
            run,
            file: file.clone(),
            node: node.clone(),
            asked_until: range.start,
            left: range,
            under_way: VecDeque::new(),
            window: 1,
            hasher: is_checked.then(blake3::Hasher::new),
            _in_progress: InProgress::new(app)?,
        })
    }

    /// The first chunk is fetched before the response starts, so that a file that cannot be read gives an error. A
    /// later failure breaks the connection short of the stated length. With `is_recorded`, the file counts as fetched
    /// once its last byte is on its way.
    pub async fn into_body(mut self, is_recorded: bool) -> Result<Body, ApiError> {
        let first = self.next_chunk(is_recorded).await?;
        let chunks = futures_util::stream::try_unfold((first, self), move |(first, mut reader)| async move {
            let chunk = match first {
                None if !reader.left.is_empty() => reader.next_chunk(is_recorded).await?,
                first => first,
            };
            Ok::<_, ApiError>(chunk.map(|chunk| (chunk, (None, reader))))
        });
        Ok(Body::from_stream(chunks))
    }

    fn ask_for_more(&mut self) {
        while self.under_way.len() < self.window && self.asked_until < self.left.end {
            let (run, offset, length) =
                (self.run, self.asked_until, CHUNK.min(self.left.end - self.asked_until));
            let file = self.file.listed();
            let request = match file.output {
                Some(_) => FolderRequest::ReadOutput { run, file, offset, length },
                None => FolderRequest::Read { run, path: file.path, version: file.version, offset, length },
            };
            let (app, node, asked_at) = (self.app.clone(), self.node.clone(), Instant::now());
            self.under_way.push_back(tokio::spawn(async move {
                match nodes::ask_for_bytes(&app, &node, request).await? {
                    bytes if bytes.len() as u64 == length => Ok((bytes, asked_at.elapsed())),
                    _ => Err(NodeError::Refused("it sent a chunk of the wrong length".into())),
                }
            }));
            self.asked_until += length;
        }
    }

    /// Returns `None` only for an empty file. The last chunk of a damaged output is never returned.
    async fn next_chunk(&mut self, is_recorded: bool) -> Result<Option<Vec<u8>>, ApiError> {
        self.ask_for_more();
        let mut chunk = None;
        if let Some(answer) = self.under_way.pop_front() {
            let (bytes, time) = answer.await?.map_err(|error| self.failure(&error))?;
            self.window =
                if time < PROMPT { MOST_UNDER_WAY.min(self.window + 1) } else { self.window.div_ceil(2) };
            self.left.start += bytes.len() as u64;
            self.ask_for_more();
            if let Some(hasher) = &mut self.hasher {
                hasher.update(&bytes);
            }
            chunk = Some(bytes);
        }
        if self.left.is_empty() {
            self.finish(is_recorded).await?;
        }
        Ok(chunk)
    }

    async fn finish(&mut self, is_recorded: bool) -> Result<(), ApiError> {
        if self.hasher.as_ref().is_some_and(|hasher| Some(Digest(hasher.finalize())) != self.file.digest) {
            self.app.output_cache.note_damage(self.run, &self.node, &self.file.path, self.app.clock.now());
            return Err(self.failure(&NodeError::Refused("its copy does not match its digest".into())));
        }
        if is_recorded && self.left.end == self.file.facts.size_bytes.0 {
            let (run, file) = (self.run, self.file.listed());
            // Without the record, the worst is a needless warning.
            _ = self.app.blocking(move |store| Ok(store.note_fetched(run, &[file], None)?)).await;
        }
        Ok(())
    }

    fn failure(&self, error: &NodeError) -> ApiError {
        ApiError::conflict(format!(
            "{} cannot be read, because {}",
            self.file.path,
            error.at(&self.node).reason
        ))
    }
}
