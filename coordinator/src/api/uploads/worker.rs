//! Does the work on uploads on worker threads, and turns its errors into answers.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;

use crate::api::{ApiError, App};
use crate::uploads::{UploadError, Uploads};

const BETWEEN_TRIMS: Duration = Duration::from_secs(30);

impl From<UploadError> for ApiError {
    fn from(error: UploadError) -> Self {
        match error {
            UploadError::Invalid(_) => Self::bad_request(error),
            UploadError::NoRoom(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            UploadError::Unknown(_) => Self::not_found(error),
            UploadError::Conflict(_) => Self::conflict(error),
            UploadError::Busy => Self::unavailable(error),
            UploadError::Disk(_) => {
                tracing::error!("{error}");
                Self::unavailable(error)
            }
            UploadError::Store(error) => error.into(),
        }
    }
}

impl App {
    pub(in crate::api) async fn with_uploads<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Uploads>) -> Result<T, UploadError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let uploads = self.uploads.clone();
        // Pins follow from the runs in the store, which must therefore be up to date.
        self.read(move |_| Ok(work(&uploads)?)).await
    }
}

/// Keeps the uploads within their limit and their disk, until the coordinator closes.
pub async fn trim_until_closed(app: Arc<App>) {
    while app.closing.run_until_cancelled(tokio::time::sleep(BETWEEN_TRIMS)).await.is_some() {
        if let Err(error) = app.with_uploads(|uploads| uploads.trim()).await {
            tracing::warn!("the uploads were not trimmed: {error}");
        }
    }
}
