//! `/health` and `/ready`, which need no token.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::api::{Health, Problem};

use super::{ApiError, App};

/// Whether the scheduler answers and the store takes writes.
#[utoipa::path(get, path = "/health", security(()), responses(
    (status = 200, description = "Healthy", body = Health),
    (status = 503, description = "Not healthy, and why", body = Problem, content_type = "application/problem+json"),
))]
pub async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, ApiError> {
    app.require_writable()?;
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
