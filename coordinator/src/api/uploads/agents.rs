//! The routes from which agents get the uploads of live runs.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use highwater_common::api::MOST_FILES_IN_BATCH;
use highwater_common::content::Digest;
use highwater_common::ids::RunId;

use crate::api::{ApiError, App, extract, ranges};
use crate::uploads::Reader;

pub const FILE_ROUTE: &str = "/api/v1/agent/uploads/{run}/{digest}";
pub const BATCH_ROUTE: &str = "/api/v1/agent/uploads/{run}";

pub async fn file(
    State(app): State<Arc<App>>,
    Path((run, digest)): Path<(RunId, Digest)>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let mut reader = app.with_uploads(move |uploads| uploads.reader(run, &[digest])).await?;
    let size = reader.bytes_left();
    let range = ranges::asked_for(&headers, size);
    match range.clone() {
        Some(range) if range.is_empty() => return Ok(ranges::unsatisfiable("the upload", size)),
        Some(range) => reader.narrow(range),
        None => {}
    }
    Ok(ranges::respond(range, size, into_body(reader)))
}

/// The body is a list of digests, and the answer is their bytes one after another.
pub async fn batch(
    State(app): State<Arc<App>>,
    Path(run): Path<RunId>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let digests: Vec<Digest> = extract::json(&body)?;
    if digests.len() > MOST_FILES_IN_BATCH {
        return Err(ApiError::bad_request(format!("ask for at most {MOST_FILES_IN_BATCH} uploads at once")));
    }
    let reader = app.with_uploads(move |uploads| uploads.reader(run, &digests)).await?;
    Ok(([(header::CONTENT_LENGTH, reader.bytes_left())], into_body(reader)).into_response())
}

/// A failure breaks the connection short of the stated length.
fn into_body(reader: Reader) -> Body {
    Body::from_stream(futures_util::stream::try_unfold(reader, |mut reader| async move {
        let (chunk, reader) = tokio::task::spawn_blocking(move || (reader.next_chunk(), reader)).await?;
        let chunk = chunk?;
        io::Result::Ok((!chunk.is_empty()).then_some((chunk, reader)))
    }))
}
