//! `GET /api/v1/runs/{id}/files/{path}` streams one file from a node that has it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use highwater_common::api::{FilePage, RunFile};
use highwater_common::link::Omission;
use serde::Deserialize;
use utoipa::IntoParams;

use super::access::{self, Location};
use super::chunks::Reader;
use super::gathering::{self, Scope};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, ranges};
use crate::auth::Identity;

/// The route in axum's syntax, where `*` lets the path hold slashes.
pub const ROUTE: &str = "/api/v1/runs/{id}/files/{*path}";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// Reads the file as it is on this node. An undeclared file needs it if several nodes have the path, or if one of the
    /// run's nodes is down.
    node: Option<String>,
    /// With `false`, the file does not count as fetched.
    record: Option<bool>,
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
    let file = find(&app, &location, &path).await?;
    let (size, tag) = (file.facts.size_bytes.0, format!("\"{}\"", file.facts.version));
    let is_same_file = headers.get(header::IF_RANGE).is_none_or(|earlier| earlier == tag.as_str());
    let range = ranges::asked_for(&headers, size).filter(|_| is_same_file);
    if range.as_ref().is_some_and(|range| range.is_empty()) {
        return Ok(ranges::unsatisfiable(&path, size));
    }
    let open = async |node| {
        let reader = Reader::new(&app, location.run, &file, node, range.clone().unwrap_or(0..size))?;
        reader.into_body(query.record.unwrap_or(true)).await
    };
    let mut body = open(&file.node).await;
    for node in &file.also_on {
        if body.is_err() {
            body = open(node).await;
        }
    }
    Ok(([(header::ETAG, tag)], ranges::respond(range, size, body?)).into_response())
}

/// Returns a declared output with its holders, or else the copy of the one node that has the path. It never guesses
/// between the copies of an undeclared file, since they may differ.
async fn find(app: &Arc<App>, location: &Location, path: &str) -> Result<RunFile, ApiError> {
    let scope = |only_outputs| Scope { under: path.into(), after: None, limit: 1, only_outputs };
    if location.outputs.around(path.as_ref()).is_some() {
        let page = gathering::page(app, location, &scope(true)).await?;
        if let Some(lost) = page.lost.first() {
            let mut detail = format!("{path} cannot be fetched, because {}", lost.reason);
            if lost.is_made_again {
                detail += &format!(", or have it made again with `highwater retry {}`", location.run.short());
            }
            return Err(ApiError::conflict(detail));
        } else if let Some(file) = file_in(page, path)? {
            return Ok(file);
        }
    }
    let page = gathering::page(app, location, &scope(false)).await?;
    let files = page.files.iter().map(|file| (&file.path, &file.node));
    let copies = files.chain(page.omitted.iter().map(|file| (&file.path, &file.node)));
    let holders: Vec<&str> = copies.filter(|(own, _)| *own == path).map(|(_, node)| node.as_str()).collect();
    let named = holders.join(" and ");
    if let Some(unreached) = page.unreached.first() {
        let mut detail = format!("{path} cannot be looked for, because {}", unreached.reason);
        if !holders.is_empty() {
            detail += &format!(". With `node`, you can have the copy on {named}");
        }
        return Err(ApiError::conflict(detail));
    } else if holders.len() > 1 {
        return Err(ApiError::conflict(format!("{named} each have a file {path}. Choose one with `node`")));
    }
    let why = page.removed.as_ref().map(|notice| format!(". {notice}")).unwrap_or_default();
    let missing = || ApiError::not_found(format!("run {} has no file {path}{why}", location.run.short()));
    file_in(page, path)?.ok_or_else(missing)
}

fn file_in(page: FilePage, path: &str) -> Result<Option<RunFile>, ApiError> {
    if let Some(omitted) = page.omitted.iter().find(|omitted| omitted.path == path) {
        let is_gone = matches!(omitted.reason, Omission::Changed | Omission::Removed | Omission::Missing);
        let status = if is_gone { StatusCode::GONE } else { StatusCode::CONFLICT };
        let detail = format!("{path} on {} cannot be fetched: {}", omitted.node, omitted.reason);
        return Err(ApiError::new(status, detail));
    } else if page.links.iter().any(|link| link.path == path) {
        return Err(ApiError::conflict(format!("{path} cannot be fetched: {}", Omission::Link)));
    }
    Ok(page.files.into_iter().find(|file| file.path == path))
}
