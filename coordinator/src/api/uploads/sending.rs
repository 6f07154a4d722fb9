//! The routes by which users ask what is missing, and send it.

use std::io;
use std::sync::Arc;

use axum::body::{self, HttpBody};
use axum::extract::{Path, Request, State};
use axum::http::header;
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use highwater_common::api::{BatchReceipt, LARGEST_BATCH, MissingUploads, UploadOffer, UploadReceipt};
use highwater_common::units::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::api::problem::Refusal;
use crate::api::{ApiError, App, body_limits, extract};
use crate::auth::Identity;
use crate::uploads::Piece;

/// A transfer holds a worker thread, and the rest of the API needs those too.
const MOST_TRANSFERS: usize = 128;
static TRANSFERS: Semaphore = Semaphore::const_new(MOST_TRANSFERS);

fn admit() -> Result<SemaphorePermit<'static>, ApiError> {
    TRANSFERS.try_acquire().map_err(|_| {
        ApiError::unavailable(format!(
            "the coordinator is receiving {MOST_TRANSFERS} uploads. Try again soon"
        ))
    })
}

/// Says which of these contents the caller has yet to send. It answers 413 if they cannot fit.
#[utoipa::path(post, path = "/api/v1/missing-uploads", operation_id = "find_missing_uploads", request_body = UploadOffer,
    responses((status = 200, description = "What is missing", body = MissingUploads), Refusal))]
pub async fn missing(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    body: body::Bytes,
) -> Result<Json<MissingUploads>, ApiError> {
    let offer: UploadOffer = app.blocking(move |_| extract::json(&body)).await?;
    let missing = app.with_uploads(move |uploads| uploads.missing(&caller.owner, &offer.contents)).await?;
    Ok(Json(MissingUploads { missing }))
}

/// Stores one file of any size, or a piece of it. What arrives before a connection breaks is kept.
#[utoipa::path(put, path = "/api/v1/uploads/{name}", operation_id = "upload_file",
    request_body(content = String, content_type = "application/octet-stream"),
    params(
        ("name" = String, Path, description = "The file's BLAKE3 digest, which is then checked, or any other name"),
        ("Content-Range" = Option<String>, Header, description = "Which bytes the body holds, such as `bytes 1000-4999/5000`"),
    ),
    responses((status = 200, description = "What is on disk", body = UploadReceipt), Refusal))]
pub async fn send(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(label): Path<String>,
    request: Request,
) -> Result<Json<UploadReceipt>, ApiError> {
    let (offset, total) = match request.headers().get(header::CONTENT_RANGE) {
        None => (Bytes::ZERO, request.body().size_hint().exact().map(Bytes)),
        Some(range) => {
            let range = range.to_str().ok().and_then(parse_content_range);
            let (offset, total) = range
                .ok_or_else(|| ApiError::bad_request("write Content-Range as `bytes FIRST-LAST/SIZE`"))?;
            (offset, Some(total))
        }
    };
    let (permit, piece) = (admit()?, Piece { label, offset, total });
    let stream = request.into_body().into_data_stream().map_err(io::Error::other);
    let body = SyncIoBridge::new(StreamReader::new(stream));
    let receipt = app.with_uploads(move |uploads| {
        let _permit = permit;
        uploads.receive(&caller.owner, &piece, body)
    });
    receipt.await.map(Json)
}

/// Returns the offset of the body, and the size of the whole file.
fn parse_content_range(header: &str) -> Option<(Bytes, Bytes)> {
    let (range, total) = header.strip_prefix("bytes ")?.trim().split_once('/')?;
    let (first, total) = (Bytes(range.split_once('-')?.0.parse().ok()?), Bytes(total.parse().ok()?));
    (first <= total).then_some((first, total))
}

/// Stores up to 10,000 files of 8 MiB in all. In the body, each is a line `DIGEST SIZE` and then its bytes.
#[utoipa::path(post, path = "/api/v1/uploads", operation_id = "upload_files",
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "All the files are on disk", body = BatchReceipt), Refusal))]
pub async fn send_batch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    request: Request,
) -> Result<Json<BatchReceipt>, ApiError> {
    let _permit = admit()?;
    let body = body_limits::read(LARGEST_BATCH, request).await?;
    app.with_uploads(move |uploads| uploads.receive_batch(&caller.owner, &body)).await.map(Json)
}
