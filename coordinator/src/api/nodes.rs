//! `/api/v1/nodes`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::api::NodeList;

use super::problem::Refusal;
use super::{ApiError, App};

/// Every node that has ever joined.
#[utoipa::path(get, path = "/api/v1/nodes", operation_id = "list_nodes", responses((status = 200, description = "The nodes", body = NodeList), Refusal))]
pub async fn list(State(app): State<Arc<App>>) -> Result<Json<NodeList>, ApiError> {
    Ok(Json(NodeList { nodes: app.core.ask(|core, _| core.scheduler.nodes()).await? }))
}
