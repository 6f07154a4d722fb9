//! Limits the size of a request's body, and how slowly it may arrive.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{self, Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use highwater_common::units::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use super::ApiError;

/// How long a body may pause, and how far it may fall behind the slowest allowed rate.
const PATIENCE: Duration = Duration::from_secs(20);
const SLOWEST_PER_SECOND: Bytes = Bytes::kib(16);

fn too_large(most: Bytes) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is larger than the {most} that this route takes"),
    )
}

struct Limited {
    body: Body,
    most: Bytes,
    received: Bytes,
    began: Instant,
    deadline: Pin<Box<Sleep>>,
    /// A handler sees only that the body broke off, so the reason is left here for the response.
    refusal: Arc<Mutex<Option<ApiError>>>,
}

impl Limited {
    fn refuse<T>(&self, refusal: ApiError) -> Poll<Option<Result<T, axum::Error>>> {
        let error = axum::Error::new(refusal.to_string());
        *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(refusal);
        Poll::Ready(Some(Err(error)))
    }
}

impl HttpBody for Limited {
    type Data = body::Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            ready!(self.deadline.as_mut().poll(context));
            let detail = format!("the body came slower than {SLOWEST_PER_SECOND} a second, or stopped");
            return self.refuse(ApiError::new(StatusCode::REQUEST_TIMEOUT, detail));
        };
        self.received +=
            Bytes(frame.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum());
        if self.received > self.most {
            return self.refuse(too_large(self.most));
        }
        let earned = self.began + Duration::from_secs(self.received.0 / SLOWEST_PER_SECOND.0);
        self.deadline.as_mut().reset(earned.min(Instant::now()) + PATIENCE);
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub async fn at_most(State(most): State<Bytes>, request: Request, next: Next) -> Result<Response, ApiError> {
    within(most, request, |request| next.run(request)).await
}

/// Reads a whole body within the limits, for a route without the [`at_most`] layer.
pub async fn read(most: Bytes, request: Request) -> Result<body::Bytes, ApiError> {
    let read = within(most, request, |request| body::to_bytes(request.into_body(), usize::MAX)).await?;
    read.map_err(ApiError::bad_request)
}

async fn within<F: Future>(
    most: Bytes,
    request: Request,
    handle: impl FnOnce(Request) -> F,
) -> Result<F::Output, ApiError> {
    if Bytes(request.body().size_hint().lower()) > most {
        return Err(too_large(most));
    }
    let refusal = Arc::new(Mutex::new(None));
    let (received, began, deadline) = (Bytes::ZERO, Instant::now(), Box::pin(sleep(PATIENCE)));
    let limit = |body| Body::new(Limited { body, most, received, began, deadline, refusal: refusal.clone() });
    let response = handle(request.map(limit)).await;
    match refusal.lock().unwrap_or_else(PoisonError::into_inner).take() {
        Some(refusal) => Err(refusal),
        None => Ok(response),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};

    use super::*;

    /// Returns the error, if any, for a body that arrives as one piece of `size` bytes a second.
    async fn refusal(pieces: usize, size: usize) -> Option<String> {
        let piece = move |_| async move {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, std::io::Error>(vec![0; size])
        };
        let (body, refusal) = (Body::from_stream(stream::iter(0..pieces).then(piece)), Arc::default());
        let (received, began, deadline) = (Bytes::ZERO, Instant::now(), Box::pin(sleep(PATIENCE)));
        let limited = Limited { body, most: Bytes::mib(4), received, began, deadline, refusal };
        body::to_bytes(Body::new(limited), usize::MAX).await.err().map(|error| error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_steady_body_may_take_long_but_a_trickle_or_a_flood_may_not() {
        assert_eq!(refusal(100, 20 << 10).await, None);
        assert!(refusal(100, 1).await.unwrap().contains("slower than 16 KiB a second"));
        assert!(refusal(100, 1 << 20).await.unwrap().contains("larger than the 4 MiB"));
    }
}
