//! The routes that agents dial.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use highwater_common::link::{LogChunk, LogPosition, Orders, Report};
use highwater_common::workflow::check_name;

use super::{ApiError, App, extract};
use crate::event_loop::Stopped;

impl App {
    pub async fn exchange(&self, report: Report) -> Result<Orders, ApiError> {
        check_name(report.node.as_str()).map_err(ApiError::bad_request)?;
        let answer = self.closing.run_until_cancelled(self.core.exchange(report)).await;
        answer.ok_or(Stopped)??.map_err(ApiError::conflict)
    }
}

pub async fn exchange(State(app): State<Arc<App>>, body: Bytes) -> Result<Json<Orders>, ApiError> {
    app.exchange(extract::json(&body)?).await.map(Json)
}

pub async fn receive_log(State(app): State<Arc<App>>, Query(position): Query<LogPosition>, body: Bytes) {
    app.log_relay.deliver(LogChunk { position, bytes: body.into() });
}
