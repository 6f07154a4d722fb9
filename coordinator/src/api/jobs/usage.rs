//! The route that says what an open run's jobs requested, reserved and used.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use highwater_common::api::Usage;
use highwater_common::attempt_span::AttemptSpan;
use highwater_common::jobs::usage;

use super::access::open_run;
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::Identity;

/// The memory that the jobs of an open run requested, reserved and used, and what that saved.
#[utoipa::path(get, path = "/api/v1/runs/{id}/usage", operation_id = "show_usage",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The usage of the attempts that have ended", body = Usage), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Json<Usage>, ApiError> {
    let id = open_run(&app, &asker, id).await?.id;
    app.read_run(id, move |store, _, workflow| {
        let spans = store.all_attempts(id).map(|attempt| attempt.map(AttemptSpan::from));
        Ok(Json(usage(workflow, &spans.collect::<Result<Vec<_>, _>>()?)))
    })
    .await
}
