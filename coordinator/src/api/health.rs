//! The routes `/health` and `/ready`, which need no token, and the layer that refuses changes while the store
//! cannot write.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Json, Router};
use highwater_common::api::{Health, Problem};
use highwater_common::link::{EXCHANGE_ROUTE, LOG_ROUTE};

use super::{ApiError, App};

/// Whether the scheduler answers and the store takes writes, with room for new work.
#[utoipa::path(get, path = "/health", security(()), responses(
    (status = 200, description = "Healthy", body = Health),
    (status = 503, description = "Not healthy, and why", body = Problem, content_type = "application/problem+json"),
))]
pub async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, ApiError> {
    app.require_writable()?;
    app.store.require_room().map_err(ApiError::unavailable)?;
    app.core.ask(|_, _| ()).await?;
    Ok(Json(Health::ok()))
}

/// Whether it is healthy and takes new runs.
#[utoipa::path(get, path = "/ready", security(()), responses(
    (status = 200, description = "Ready", body = Health),
    (status = 503, description = "Not ready, and why", body = Problem, content_type = "application/problem+json"),
))]
pub async fn ready(State(app): State<Arc<App>>) -> Result<Json<Health>, ApiError> {
    if app.closing.is_cancelled() {
        return Err(crate::event_loop::Stopped.into());
    }
    health(State(app)).await
}

impl App {
    /// Adds a layer that answers 503, so that no client waits for a disk that takes no writes.
    pub fn with_store_check(self: &Arc<Self>, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(self.clone(), check_store))
    }
}

async fn check_store(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    // Some requests must work while the store cannot write. Agents have to renew their leases, and they keep
    // results until those are stored. Reads and cancels need no commit. Signing in needs none either, and comes
    // before a cancel on a page.
    let path = request.uri().path();
    let needs_no_write = request.method().is_safe()
        || path.starts_with(EXCHANGE_ROUTE)
        || [LOG_ROUTE, "/api/v1/tickets", highwater_pages::links::SIGN_IN].contains(&path)
        || path.ends_with("/cancel");
    if needs_no_write {
        return Ok(next.run(request).await);
    }
    let failure = app.writer.next_failure();
    app.require_writable()?;
    let response = tokio::select! {
        biased;
        response = next.run(request) => response,
        Some(cause) = failure => {
            return Err(ApiError::unavailable(format!("{cause}. This request may yet take effect")));
        }
    };
    // A full disk is temporary and no bug, so it is reported as 503 and not as 500.
    if response.status() == StatusCode::INTERNAL_SERVER_ERROR {
        app.store.require_room().map_err(ApiError::unavailable)?;
    }
    Ok(response)
}
