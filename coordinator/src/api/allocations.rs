//! The route `/api/v1/allocations`, which lists the coordinator's Slurm jobs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::api::AllocationList;

use super::App;
use super::problem::Refusal;

/// The jobs that the coordinator has submitted to Slurm, and why work still waits for one.
#[utoipa::path(get, path = "/api/v1/allocations", operation_id = "list_allocations",
    responses((status = 200, description = "The allocations", body = AllocationList), Refusal))]
pub async fn list(State(app): State<Arc<App>>) -> Json<AllocationList> {
    Json(app.allocations.list())
}
