//! `POST /api/v1/runs/{id}/file-batches` reads many small files from one node in one request.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use highwater_common::api::{FileBatch, MOST_FILES_IN_BATCH};
use highwater_common::link::FolderRequest;

use super::access;
use super::nodes::{self, NodeError};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;

/// Up to 10,000 listed files of one node, of at most 1 MiB each and 8 MiB in all. For each in turn, the answer has a
/// `+` and its bytes, or only a `-` if it has to be fetched by itself. The caller must check their digests.
#[utoipa::path(post, path = "/api/v1/runs/{id}/file-batches", operation_id = "read_files", request_body = FileBatch,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The files", body = String, content_type = "application/octet-stream"), Refusal))]
pub async fn read(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Vec<u8>, ApiError> {
    let FileBatch { node, files } = extract::json(&body)?;
    if files.len() > MOST_FILES_IN_BATCH {
        return Err(ApiError::bad_request(format!("ask for at most {MOST_FILES_IN_BATCH} files at once")));
    }
    files.iter().try_for_each(|file| access::require_plain(&file.path))?;
    let run = access::locate(&app, &caller, id, Some(node.to_string())).await?.run;
    let answer = match app.roster.serves_folders(&node) {
        Some(_) if !app.roster.is_up_to_date(&node) => Err(NodeError::Outdated),
        _ => nodes::ask_for_bytes(&app, &node, FolderRequest::ReadMany { run, files }).await,
    };
    answer.map_err(|error| {
        ApiError::conflict(format!("the files cannot be read, because {}", error.at(&node).reason))
    })
}
