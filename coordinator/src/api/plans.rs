//! `/api/v1/plans`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::{Extension, Json};
use highwater_common::api::{BookedPart, DEFAULT_CONFIDENCE, Plan, PlanRequest};
use highwater_scheduler::dry_run::{DryRun, plan_with_peak_use};

use super::problem::Refusal;
use super::{ApiError, App, extract, submissions};
use crate::auth::Identity;

impl App {
    /// With the most that the plan takes of each node. `is_idle`: as if nothing were running or booked.
    pub(super) async fn plan(
        &self,
        owner: String,
        request: PlanRequest,
        is_idle: bool,
    ) -> Result<(Plan, Vec<BookedPart>), ApiError> {
        let PlanRequest {
            submission,
            nodes,
            input_bytes,
            file_bytes,
            listings,
            confidence,
            node_memory_bytes,
        } = request;
        let confidence = confidence.unwrap_or(DEFAULT_CONFIDENCE);
        if !(confidence > 0.0 && confidence < 1.0) {
            return Err(ApiError::bad_request("confidence must be above 0 and below 1"));
        }
        let (booking, is_own) = (submission.queueing.booking.clone(), nodes.is_none());
        let has_bandwidth = nodes.iter().flatten().any(|node| node.bandwidth_bytes_per_s.is_some());
        let travelling_files = (submission.workdir.is_none() || has_bandwidth).then_some(file_bytes);
        let (own_nodes, load) = (self.core.ask(move |core, now| {
            let load = if is_own && !is_idle {
                core.scheduler.view().load(now, booking.as_deref())
            } else {
                Vec::new()
            };
            (core.scheduler.view().nodes_in_service(), load)
        }))
        .await?;
        let (mut nodes, oversubscribe) = (nodes.unwrap_or(own_nodes), self.local && is_own);
        nodes.iter_mut().for_each(|node| node.memory_bytes = node_memory_bytes.unwrap_or(node.memory_bytes));
        let mut history = self.relatives_of(&owner).await?;
        self.read(move |store| {
            let workflow = Arc::new(submissions::read(&submission)?);
            if workflow.is_open {
                return Err(ApiError::bad_request(
                    "an open run cannot be planned, since its jobs are not known",
                ));
            }
            history.absorb(store.history_for(&workflow, &owner)?);
            Ok(plan_with_peak_use(DryRun {
                policy: submission.policy.unwrap_or(workflow.policy),
                bounds: submission.bounds,
                load: &load,
                owner: &owner,
                history,
                input_sizes: input_bytes,
                travelling_files,
                listings,
                confidence,
                oversubscribe,
                ..DryRun::new(workflow, &nodes)
            })?)
        })
        .await
    }
}

/// Plans a workflow with what has been learned, and starts nothing.
#[utoipa::path(post, path = "/api/v1/plans", request_body = PlanRequest,
    responses((status = 200, description = "The plan", body = Plan), Refusal))]
pub async fn plan(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    body: Bytes,
) -> Result<Json<Plan>, ApiError> {
    let request: PlanRequest = app.blocking(move |_| extract::json(&body)).await?;
    if let Some(id) = request.submission.queueing.booking.clone() {
        app.booking(id).await?;
    }
    Ok(Json(app.plan(caller.owner, request, false).await?.0))
}
