//! `/api/v1/plans`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::{Extension, Json};
use highwater_common::api::{Plan, PlanRequest};
use highwater_scheduler::plan::{self, Question};

use super::problem::Refusal;
use super::{ApiError, App, extract, submissions};
use crate::auth::Identity;

/// Plans a workflow with what has been learned, and starts nothing.
#[utoipa::path(post, path = "/api/v1/plans", request_body = PlanRequest,
    responses((status = 200, description = "The plan", body = Plan), Refusal))]
pub async fn plan(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    body: Bytes,
) -> Result<Json<Plan>, ApiError> {
    let (own_nodes, local) = (app.core.ask(|core, _| core.scheduler.node_specs()).await?, app.local);
    app.read(move |store| {
        let PlanRequest { submission, nodes, input_bytes } = extract::json(&body)?;
        let workflow = Arc::new(submissions::read(&submission)?);
        Ok(Json(plan::plan(Question {
            policy: submission.policy.unwrap_or(workflow.policy),
            bounds: submission.bounds,
            oversubscribe: local && nodes.is_none(),
            nodes: &nodes.unwrap_or(own_nodes),
            owner: &caller.owner,
            history: store.history_for(&workflow, &caller.owner)?,
            input_sizes: input_bytes,
            workflow,
        })?))
    })
    .await
}
