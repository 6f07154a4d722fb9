//! The route `/api/v1/backup`, which streams a backup of the store.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;

use super::guard::InProgress;
use super::problem::Refusal;
use super::{ApiError, App};

const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 4;

/// Sends the backup to the response in pieces. A write blocks until the client has caught up, so a slow client
/// costs little memory.
struct Pieces(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Ok(Bytes::copy_from_slice(piece))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The whole store at one moment, for `highwater restore`. Runs go on meanwhile. For admins.
#[utoipa::path(get, path = "/api/v1/backup", operation_id = "take_backup",
    responses((status = 200, description = "Lines of JSON, of which the last holds a checksum", body = String,
        content_type = "application/x-ndjson"), Refusal))]
pub async fn take(State(app): State<Arc<App>>) -> Result<Response, ApiError> {
    let in_progress = InProgress::new(&app)?;
    app.read(|_| Ok(())).await?;
    let (sender, mut pieces) = mpsc::channel(PIECES_AHEAD);
    tokio::task::spawn_blocking(move || {
        let _in_progress = in_progress;
        let mut output = BufWriter::with_capacity(PIECE_BYTES, Pieces(sender.clone()));
        if let Err(error) = app.store.back_up(app.clock.now(), &mut output) {
            tracing::warn!("a backup was broken off: {error}");
            _ = sender.blocking_send(Err(io::Error::other(error)));
        }
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| pieces.poll_recv(context)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}
