//! The route `/api/v1/adoptions`, which takes a workflow's existing outputs as done.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::{Extension, Json};
use highwater_common::api::{Adoption, Submission};

use super::problem::Refusal;
use super::submissions::refuse_if_live;
use super::{ApiError, App, extract};
use crate::auth::Identity;

/// Records each task whose outputs exist as having succeeded, so that `resume` reuses it. It runs nothing. Of the
/// submission it uses the workflow, `workdir`, `targets`, `dry_run` and `caller`.
#[utoipa::path(post, path = "/api/v1/adoptions", operation_id = "adopt", request_body = Submission,
    responses((status = 200, description = "What has been adopted", body = Adoption), Refusal))]
pub async fn adopt(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    body: Bytes,
) -> Result<Json<Adoption>, ApiError> {
    let worker = app.clone();
    let adopt = move |store: &_| {
        let submission = Submission { resume: Some(true), force: Vec::new(), ..extract::json(&body)? };
        let is_dry_run = submission.dry_run;
        let survey = worker.survey_of(&asker, submission)?;
        refuse_if_live(store, &survey.record)?;
        worker.adopt(&survey, is_dry_run)
    };
    app.read(adopt).await.map(Json)
}
