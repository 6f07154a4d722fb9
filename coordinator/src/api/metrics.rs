//! `/metrics`. It needs no token, so it has totals only, and no names.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use highwater_common::api::{Node, NodeState};
use highwater_common::metrics::{CONTENT_TYPE, Metrics};

use super::problem::Refusal;
use super::{ApiError, App};

/// Figures for Prometheus.
#[utoipa::path(get, path = "/metrics", security(()),
    responses((status = 200, description = "OpenMetrics text", body = String, content_type = "application/openmetrics-text"), Refusal))]
pub async fn metrics(State(app): State<Arc<App>>) -> Result<Response, ApiError> {
    let (nodes, runs, tasks, outcomes, (pauses, paused_s)) = (app.core.ask(|core, _| {
        let view = core.scheduler.view();
        (view.nodes(), view.live_runs(), view.live_tasks(), core.progress.outcomes(), core.progress.pauses())
    }))
    .await?;
    let up = || nodes.iter().filter(|node| node.state == NodeState::Up);
    let total = |figure: fn(&Node) -> f64| up().map(figure).fold(0.0, |sum, part| sum + part);
    let states = [("waiting", tasks.waiting), ("queued", tasks.queued), ("running", tasks.running)];
    let no_nodes = [(NodeState::Up, 0), (NodeState::Down, 0)];
    let text = Metrics::new("highwater")
        .gauge(
            "store_writable",
            "1 while the store takes new work",
            f64::from(app.require_writable().is_ok() && app.store.require_room().is_ok()),
        )
        .gauge("runs_live", "Runs that have not ended", runs as f64)
        .gauges("tasks", "Tasks that have not ended", "state", states)
        .counters("attempts", "Attempts that have ended since the coordinator started", "outcome", outcomes)
        .counter("pauses", "How often those attempts were paused, waiting for memory", pauses as f64)
        .counter("paused_seconds", "How long those pauses lasted in all", paused_s)
        .gauge("attempts_paused", "Attempts that are paused now", total(|node| node.paused as f64))
        .gauges("nodes", "Nodes", "state", nodes.iter().map(|node| (node.state, 1)).chain(no_nodes))
        .gauge(
            "memory_capacity_bytes",
            "The memory of the nodes that are up",
            total(|node| node.memory_bytes.as_f64()),
        )
        .gauge("memory_reserved_bytes", "Reserved on them", total(|node| node.reserved_bytes.as_f64()))
        .gauge("memory_used_bytes", "Used on them", total(|node| node.used_bytes.as_f64()))
        .gauge(
            "memory_wanted_bytes",
            "What paused attempts wait for",
            total(|node| node.wanted_bytes.as_f64()),
        )
        .gauge("cpus_capacity", "Their cpus", total(|node| node.cpus.as_f64()))
        .gauge("cpus_reserved", "Reserved of those", total(|node| node.reserved_cpus.as_f64()))
        .text();
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}
