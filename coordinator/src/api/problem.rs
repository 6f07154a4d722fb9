//! The API's error type, which is sent as `application/problem+json`.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use highwater_common::api::{Problem, Window};
use highwater_common::ids::RunId;
use highwater_common::workflow::WorkflowError;
use highwater_scheduler::fit::Misfit;

use crate::event_loop::Stopped;
use crate::store::StoreError;

const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/problem+json");

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ApiError {
    pub(super) status: StatusCode,
    detail: String,
    alternatives: Vec<Window>,
    run: Option<RunId>,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), alternatives: Vec::new(), run: None }
    }

    pub(super) fn about(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }

    pub(super) fn with_alternatives(self, alternatives: Vec<Window>) -> Self {
        Self { alternatives, ..self }
    }

    pub(super) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub(super) fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(super) fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub(super) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    fn internal(detail: impl ToString) -> Self {
        tracing::error!("{}", detail.to_string());
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl From<Stopped> for ApiError {
    fn from(_: Stopped) -> Self {
        Self::unavailable("the coordinator is shutting down")
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Full { .. } | StoreError::Broken(_) => Self::unavailable(error),
            StoreError::Expired(_) | StoreError::NoWorkflow(_) => Self::not_found(error.to_string()),
            _ => Self::internal(error),
        }
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl From<WorkflowError> for ApiError {
    fn from(error: WorkflowError) -> Self {
        Self::bad_request(error)
    }
}

impl From<Misfit> for ApiError {
    fn from(error: Misfit) -> Self {
        Self::bad_request(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let title = self.status.canonical_reason().unwrap_or_default().into();
        let problem = Problem {
            title,
            status: self.status.as_u16(),
            detail: self.detail,
            run: self.run,
            alternatives: self.alternatives,
        };
        let mut response =
            (self.status, [(header::CONTENT_TYPE, CONTENT_TYPE)], axum::Json(problem)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Converts the plain-text errors that axum makes, such as for a malformed query, to `application/problem+json`.
pub async fn from_plain_errors(response: Response) -> Response {
    if response.status().as_u16() < 400 || response.headers().get(header::CONTENT_TYPE) == Some(&CONTENT_TYPE)
    {
        return response;
    }
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let detail = if text.is_empty() {
        "the request was not understood. See /api/v1/openapi.json".into()
    } else {
        String::from_utf8_lossy(&text)
    };
    let mut problem = ApiError::new(parts.status, detail).into_response();
    if let Some(methods) = parts.headers.get(header::ALLOW) {
        problem.headers_mut().insert(header::ALLOW, methods.clone());
    }
    problem
}

/// The errors of every route that needs a token, for the OpenAPI document.
#[derive(utoipa::IntoResponses)]
#[expect(dead_code, reason = "only its description is used")]
pub enum Refusal {
    /// The request was refused, and why.
    #[response(status = "4XX", content_type = "application/problem+json")]
    Refused(Problem),
    /// The coordinator is shutting down, or cannot write its store.
    #[response(status = 503, content_type = "application/problem+json")]
    Unavailable(Problem),
}
