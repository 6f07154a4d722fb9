//! `GET /api/v1/runs/{id}/files/{path}` streams one file from its node, a chunk at a time.

use std::ops::Range;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{Entry, FolderRequest, Page, ServedFile};
use serde::Deserialize;
use utoipa::IntoParams;

use super::access::{self, Location};
use super::nodes::{self, NodeError};
use crate::api::guard::InProgress;
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::Identity;
use crate::result_retention::removal_notice;

/// The route in axum's syntax, where `*` lets the path hold slashes.
pub const ROUTE: &str = "/api/v1/runs/{id}/files/{*path}";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// The node to read from. It is needed if several nodes have the path, or if one of the run's nodes is down.
    node: Option<String>,
}

/// One file of a run without a `workdir`. Only the run's owner and admins may fetch it.
#[utoipa::path(get, path = "/api/v1/runs/{id}/files/{*path}", operation_id = "show_file",
    params(
        ("id" = String, Path, description = "The run's id, the start of it, or `last`"),
        ("path" = String, Path, description = "The file's path in the run's folder. Its slashes need no escaping"),
        ("Range" = Option<String>, Header, description = "One range of bytes, such as `bytes=1000-`"),
        ("If-Range" = Option<String>, Header, description = "An earlier `ETag`. If the file has changed, all of it is sent"),
        FileQuery,
    ),
    responses(
        (status = 200, description = "The file", body = String, content_type = "application/octet-stream"),
        (status = 206, description = "The range", body = String, content_type = "application/octet-stream"),
        Refusal,
    ))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path((id, path)): Path<(String, String)>,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    access::require_plain(&path)?;
    let location = access::locate(&app, &caller, id, query.node).await?;
    let (node, ServedFile { size_bytes, version, .. }) = find(&app, &location, &path).await?;
    let (size, tag) = (size_bytes.0, format!("\"{version}\""));
    let is_same_file = headers.get(header::IF_RANGE).is_none_or(|earlier| earlier == tag.as_str());
    let range = headers.get(header::RANGE).filter(|_| is_same_file);
    let range = range.and_then(|range| parse_range(range.to_str().ok()?, size));
    if range.as_ref().is_some_and(Range::is_empty) {
        let refusal =
            ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("{path} has only {size} bytes"));
        return Ok(([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response());
    }
    let left = range.clone().unwrap_or(0..size);
    let headers = [
        (header::CONTENT_LENGTH, (left.end - left.start).to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::ETAG, tag),
    ];
    let _in_progress = InProgress::new(&app)?;
    let body = Reader { app, node, run: location.run, path, version, left, _in_progress }.into_body().await?;
    Ok(match range {
        Some(Range { start, end }) => {
            let part = [(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1))];
            (StatusCode::PARTIAL_CONTENT, part, headers, body).into_response()
        }
        None => (headers, body).into_response(),
    })
}

/// Returns the one node that has the file. It never guesses between nodes, since their copies may differ.
async fn find(app: &Arc<App>, location: &Location, path: &str) -> Result<(NodeName, ServedFile), ApiError> {
    let request = FolderRequest::List { run: location.run, under: path.into(), after: None, limit: 1 };
    let answers = nodes::ask_each::<Page<Entry>>(app, &location.nodes, request).await;
    let mut copies = Vec::new();
    for (node, page) in answers.given {
        let entry = page.items.into_iter().find(|entry| entry.path == path);
        copies.extend(entry.map(|entry| (node, entry.file)));
    }
    let holders = copies.iter().map(|(node, _)| node.as_str()).collect::<Vec<_>>().join(" and ");
    if let Some(unreached) = location.unreached.iter().chain(&answers.unreached).next() {
        let mut detail = format!("{path} cannot be looked for, because {}", unreached.reason);
        if !copies.is_empty() {
            detail += &format!(". With `node`, you can have the copy on {holders}");
        }
        return Err(ApiError::conflict(detail));
    }
    if copies.len() > 1 {
        return Err(ApiError::conflict(format!("{holders} each have a file {path}. Choose one with `node`")));
    }
    match copies.pop() {
        Some((node, Ok(file))) => Ok((node, file)),
        Some((_, Err(omission))) => Err(ApiError::conflict(format!("{path} cannot be fetched: {omission}"))),
        None => {
            let removal = location.record.as_ref().and_then(removal_notice);
            let why = removal.map(|notice| format!(". {notice}")).unwrap_or_default();
            Err(ApiError::not_found(format!("run {} has no file {path}{why}", location.run.short())))
        }
    }
}

/// Reads a `Range` header of one range. It returns an empty range if the file has none of the bytes, and `None` for
/// a header that is to be ignored.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(count.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}

struct Reader {
    app: Arc<App>,
    node: NodeName,
    run: RunId,
    path: String,
    version: String,
    /// The part of the file that has not been sent yet.
    left: Range<u64>,
    _in_progress: InProgress,
}

impl Reader {
    /// The first chunk is fetched before the response starts, so that a file that cannot be read gives an error. A
    /// later failure breaks the connection short of the stated length.
    async fn into_body(mut self) -> Result<Body, ApiError> {
        let first = self.next_chunk().await?;
        let chunks = futures_util::stream::try_unfold((first, self), |(first, mut reader)| async move {
            let chunk = if first.is_some() { first } else { reader.next_chunk().await? };
            Ok::<_, ApiError>(chunk.map(|chunk| (chunk, (None, reader))))
        });
        Ok(Body::from_stream(chunks))
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let (offset, length) = (self.left.start, self.left.end - self.left.start);
        let (path, version) = (self.path.clone(), self.version.clone());
        let request = FolderRequest::Read { run: self.run, path, version, offset, length };
        let error = match nodes::ask_for_bytes(&self.app, &self.node, request).await {
            Ok(chunk) if (1..=length).contains(&(chunk.len() as u64)) => {
                self.left.start += chunk.len() as u64;
                return Ok(Some(chunk));
            }
            Ok(_) => NodeError::Refused("it sent a chunk of the wrong length".into()),
            Err(error) => error,
        };
        Err(ApiError::conflict(format!(
            "{} cannot be read, because {}",
            self.path,
            error.at(&self.node).reason
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file_and_an_odd_one_is_ignored() {
        for (header, range) in [("2-", 2..10), ("2-4", 2..5), ("2-99", 2..10), ("-3", 7..10), ("-99", 0..10)]
        {
            assert_eq!(parse_range(&format!("bytes={header}"), 10), Some(range));
        }
        for beyond in ["bytes=10-", "bytes=11-12", "bytes=-0"] {
            assert!(parse_range(beyond, 10).unwrap().is_empty());
        }
        for odd in ["bytes=4-2", "bytes=0-1,3-4", "bytes=-", "lines=1-2"] {
            assert_eq!(parse_range(odd, 10), None);
        }
    }
}
