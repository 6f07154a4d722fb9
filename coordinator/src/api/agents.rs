//! The routes that agents call.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use highwater_common::link::{LogChunk, LogPosition, Orders, Report};
use highwater_common::workflow::check_name;

use super::{ApiError, App, REPORT_BODY, body_limits, extract, guard};
use crate::auth::Role;
use crate::event_loop::Stopped;

impl App {
    pub async fn exchange(&self, report: Report) -> Result<Orders, ApiError> {
        check_name(report.node.as_str()).map_err(ApiError::bad_request)?;
        self.roster.on_report(&report, self.clock.now());
        let answer = self.closing.run_until_cancelled(self.core.exchange(report)).await;
        answer.ok_or(Stopped)??.map_err(ApiError::conflict)
    }
}

/// This handler checks the token and the body's size itself. Middleware for that would take a tenth of a busy
/// coordinator's time.
pub async fn exchange(State(app): State<Arc<App>>, request: Request) -> Result<Json<Orders>, ApiError> {
    let agent = guard::authorize(&app, request.headers(), Role::Agent)?;
    let report: Report = extract::json(&body_limits::read(REPORT_BODY, request).await?)?;
    let poses_as_allocation = agent.node.is_none() && app.allocations.has_node(&report.node);
    if poses_as_allocation || !app.tokens().may_speak_for(&agent, &report.node) {
        let (token, node) = (agent.name, report.node);
        return Err(ApiError::forbidden(format!(
            "the token `{token}` is not for the node {node}, which needs its own"
        )));
    }
    app.exchange(report).await.map(Json)
}

/// Takes an agent's answer to a request for a log or a file. The sender is not checked against the node, because only
/// the node that was asked knows the request's id.
pub async fn receive_log(State(app): State<Arc<App>>, Query(position): Query<LogPosition>, body: Bytes) {
    app.log_relay.deliver(LogChunk { position, bytes: body.into() });
}
