//! Takes and gives a dataset's bytes in one request, for curl. The coordinator moves the blocks, a few at a time.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::StreamExt;
use highwater_common::api::{Dataset, DatasetSession, PutRequest};
use highwater_common::datasets::BlockPolicy;
use highwater_common::units;
use highwater_peers::datasets::{BlockClient, BlockError};
use highwater_scheduler::records::DatasetKey;
use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use utoipa::IntoParams;

use super::catalogue::Whose;
use super::sessions;
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::Identity;

/// Each transfer takes a few tens of MiB, so further ones wait for their turn.
static TRANSFERS: Semaphore = Semaphore::const_new(16);
/// A client that takes no block for this long is cut off.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Placing {
    /// Which node gets which block. The default is `round-robin`.
    #[param(inline)]
    policy: Option<BlockPolicy>,
    /// How many nodes have each block. The default is 1.
    #[param(minimum = 1, maximum = 32)]
    copies: Option<u32>,
    /// Under the policy `local`, the node that has the dataset.
    node: Option<String>,
}

/// Moves a session's blocks on a thread of its own, and renews the session meanwhile. The session ends with the
/// transfer, unless that is a put which has succeeded. The transfer ends if the request's side of its channel is dropped.
fn transfer(
    app: Arc<App>,
    DatasetSession { id, lease, map, .. }: DatasetSession,
    is_put: bool,
    work: impl FnOnce(&BlockClient) -> Result<(), BlockError> + Send + 'static,
) -> JoinHandle<Result<(), ApiError>> {
    tokio::spawn(async move {
        let client = Arc::new(BlockClient::new(app.dialer.clone(), map));
        let renewing = async {
            loop {
                tokio::time::sleep(lease / 3).await;
                if let Ok(session) = sessions::renew(&app, id).await {
                    client.update(session.map);
                }
            }
        };
        let moving = async {
            let (_turn, client) = (TRANSFERS.acquire().await, client.clone());
            spawn_blocking(move || work(&client)).await
        };
        let moved = tokio::select! {
            moved = moving => moved?,
            never = renewing => never,
        };
        if !is_put || moved.is_err() {
            sessions::end(&app, id).await?;
        }
        moved.map_err(|error| match error {
            BlockError::Local(cause) => ApiError::bad_request(format!("the body broke off: {cause}")),
            BlockError::Nodes(cause) => ApiError::conflict(format!("{cause}. Try again")),
        })
    })
}

/// A request's body, for a thread that blocks.
struct Incoming {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = next;
        }
        let taken = self.current.split_to(buffer.len().min(self.current.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

/// Puts a dataset into the nodes' memory, as `curl -T FILE` does. It replaces one of the same name once it is whole. A
/// dataset that does not fit is refused with 409 before its body is read.
#[utoipa::path(put, path = "/api/v1/datasets/{name}", operation_id = "put_dataset",
    params(("name" = String, Path, description = "The dataset's name"), Placing),
    request_body(content = String, content_type = "application/octet-stream", description = "The bytes, with a Content-Length"),
    responses((status = 200, description = "The dataset", body = Dataset), Refusal))]
pub async fn put(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
    Query(Placing { policy, copies, node }): Query<Placing>,
    body: Body,
) -> Result<Json<Dataset>, ApiError> {
    let size = body.size_hint().exact().ok_or_else(|| {
        let detail = "a dataset's memory is reserved first, so its body needs a Content-Length. Send a file, and not a pipe";
        ApiError::new(StatusCode::LENGTH_REQUIRED, detail)
    })?;
    let request = PutRequest {
        size_bytes: units::Bytes(size),
        policy: policy.unwrap_or_default(),
        copies: copies.unwrap_or(1),
        node: node.as_deref().map(Into::into),
        host: None,
    };
    let session =
        sessions::begin_put(&app, DatasetKey { owner: caller.owner, run: None, name }, request).await?;
    let (id, (sender, chunks)) = (session.id, mpsc::channel(8));
    let mut incoming = Incoming { chunks, current: Bytes::new() };
    let written = transfer(app.clone(), session, true, move |client| client.write_from_stream(&mut incoming));
    let mut body = body.into_data_stream();
    while let Some(Ok(chunk)) = body.next().await
        && sender.send(chunk).await.is_ok()
    {}
    drop(sender);
    written.await??;
    Ok(Json(sessions::commit(&app, id).await?))
}

/// A response's body, for a thread that blocks.
struct Outgoing(mpsc::Sender<Bytes>);

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A dataset's bytes. One that has lost blocks is refused with 409. If it loses some meanwhile, the connection breaks
/// short of the stated length.
#[utoipa::path(get, path = "/api/v1/datasets/{name}", operation_id = "get_dataset",
    params(("name" = String, Path, description = "The dataset's name"), Whose),
    responses((status = 200, description = "The bytes", body = String, content_type = "application/octet-stream"), Refusal))]
pub async fn get(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
    Query(whose): Query<Whose>,
) -> Result<Response, ApiError> {
    let key = whose.key(&app, &caller, name).await?;
    let session = sessions::begin_get(&app, &caller, key).await?;
    let headers = [
        (header::CONTENT_LENGTH, session.map.size.0.to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::ETAG, format!("\"{}\"", session.map.dataset)),
    ];
    let (sender, mut blocks) = mpsc::channel(1);
    let read = transfer(app, session, false, move |client| client.read_to_stream(&mut Outgoing(sender)));
    // The response begins only after the first block, so that a dataset which cannot be read gives an error.
    let Some(first) = blocks.recv().await else {
        read.await??;
        return Ok((headers, Body::empty()).into_response());
    };
    let (body_sender, mut body) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut next = Some(first);
        while let Some(block) = next {
            if body_sender.send_timeout(Ok(block), PATIENCE).await.is_err() {
                return;
            }
            next = blocks.recv().await;
        }
        if let Ok(Err(error)) = read.await {
            _ = body_sender.send_timeout(Err(error), PATIENCE).await;
        }
    });
    let body = futures_util::stream::poll_fn(move |context| body.poll_recv(context));
    Ok((headers, Body::from_stream(body)).into_response())
}
