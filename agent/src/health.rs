//! The agent's `/health`, `/ready` and `/metrics`.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use highwater_common::api::{Health, Problem};
use highwater_common::metrics::{CONTENT_TYPE, Metrics};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::reconcile::Load;

/// Each connection serves one small request. These limits keep strangers from holding many connections, or any for
/// long.
const MOST_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);

/// The agent's status, as its event loop reports it.
#[derive(Clone, Debug)]
pub struct Status {
    /// Why the agent is not in touch with the coordinator, if it is not.
    pub trouble: Option<String>,
    pub load: Load,
}

pub type Questions = mpsc::Sender<oneshot::Sender<Status>>;

pub async fn serve(listener: TcpListener, questions: Questions) {
    let routes = Router::new().route("/health", get(health)).route("/ready", get(ready));
    let routes = routes.route("/metrics", get(metrics)).method_not_allowed_fallback(unknown_method);
    let service = TowerToHyperService::new(routes.fallback(unknown_route).with_state(questions));
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((stream, _)) if connections.len() < MOST_CONNECTIONS => {
                let mut http = hyper::server::conn::http1::Builder::new();
                let connection =
                    http.keep_alive(false).serve_connection(TokioIo::new(stream), service.clone());
                connections.spawn(timeout(CONNECTION_LIFE, connection));
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

struct Unavailable(String);

impl IntoResponse for Unavailable {
    fn into_response(self) -> Response {
        problem(StatusCode::SERVICE_UNAVAILABLE, self.0)
    }
}

fn problem(status: StatusCode, detail: String) -> Response {
    let title = status.canonical_reason().unwrap_or_default().into();
    let problem = Problem { run: None, title, status: status.as_u16(), detail, alternatives: Vec::new() };
    (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
}

async fn unknown_route() -> Response {
    let detail =
        "this is an agent, which has only /health, /ready and /metrics. The API is the coordinator's";
    problem(StatusCode::NOT_FOUND, detail.into())
}

async fn unknown_method() -> Response {
    problem(StatusCode::METHOD_NOT_ALLOWED, "an agent's routes take only GET".into())
}

async fn ask(questions: &Questions) -> Result<Status, Unavailable> {
    let (reply, answer) = oneshot::channel();
    let status =
        timeout(CONNECTION_LIFE / 2, async { questions.send(reply).await.ok().and(answer.await.ok()) });
    status
        .await
        .ok()
        .flatten()
        .ok_or(Unavailable("the agent is shutting down, or waits for its launcher".into()))
}

async fn health(State(questions): State<Questions>) -> Result<Json<Health>, Unavailable> {
    ask(&questions).await.map(|_| Json(Health::ok()))
}

async fn ready(State(questions): State<Questions>) -> Result<Json<Health>, Unavailable> {
    ask(&questions).await?.trouble.map_or(Ok(Json(Health::ok())), |trouble| Err(Unavailable(trouble)))
}

async fn metrics(State(questions): State<Questions>) -> Result<Response, Unavailable> {
    let Status { trouble, load } = ask(&questions).await?;
    let text = Metrics::new("highwater_agent")
        .gauge("connected", "1 while the coordinator answers", f64::from(trouble.is_none()))
        .gauges("enforcement", "Always 1, with what holds the caps", "mode", [(load.offer.enforcement, 1)])
        .gauge("memory_capacity_bytes", "The memory on offer", load.offer.memory.as_f64())
        .gauge("memory_reserved_bytes", "Reserved by running attempts", load.reserved.as_f64())
        .gauge("memory_used_bytes", "Used by running attempts", load.used.as_f64())
        .gauge("cpus_capacity", "The cpus on offer", load.offer.cpus.as_f64())
        .gauge("attempts_running", "Attempts that have not ended", load.running as f64)
        .gauge(
            "results_unacknowledged",
            "Results that are not yet on the coordinator's disk",
            load.unacknowledged as f64,
        )
        .text();
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}
