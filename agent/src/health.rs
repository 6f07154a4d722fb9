//! The agent's `/health` and `/ready`.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use highwater_common::api::{Health, Problem};
use tokio::net::TcpListener;
use tokio::sync::watch;

/// Why the agent is not in touch with the coordinator, if it is not.
pub type Trouble = Option<String>;

pub async fn serve(listener: TcpListener, trouble: watch::Receiver<Trouble>) {
    let routes = Router::new()
        .route("/health", get(async || Json(Health::ok())))
        .route("/ready", get(ready))
        .with_state(trouble);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("no longer answering /health: {error}");
    }
}

async fn ready(State(trouble): State<watch::Receiver<Trouble>>) -> Response {
    let Some(detail) = trouble.borrow().clone() else { return Json(Health::ok()).into_response() };
    let status = StatusCode::SERVICE_UNAVAILABLE;
    let problem = Problem { title: "Not ready".into(), status: status.as_u16(), detail };
    (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
}
