//! The routes by which users list and remove their uploads. Nobody sees another owner's, not even an admin.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{RemovedUploads, StoredUpload, UploadPage};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadsQuery {
    /// The most uploads to return. The default is 100.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// The caller's uploads.
#[utoipa::path(get, path = "/api/v1/uploads", operation_id = "list_uploads", params(UploadsQuery),
    responses((status = 200, description = "A page of uploads", body = UploadPage), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(query): Query<UploadsQuery>,
) -> Result<Json<UploadPage>, ApiError> {
    let limit = extract::page_size(query.limit)?;
    let after = query.after.map(|after| after.parse()).transpose().map_err(extract::bad_cursor)?;
    app.with_uploads(move |uploads| uploads.list(&caller.owner, after, limit)).await.map(Json)
}

/// One of the caller's uploads, or how much of it has arrived.
#[utoipa::path(get, path = "/api/v1/uploads/{name}", operation_id = "show_upload",
    params(("name" = String, Path, description = "The file's digest, or the name under which a part was sent")),
    responses((status = 200, description = "The upload", body = StoredUpload), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(label): Path<String>,
) -> Result<Json<StoredUpload>, ApiError> {
    app.with_uploads(move |uploads| uploads.show(&caller.owner, &label)).await.map(Json)
}

/// Removes one of the caller's uploads from the coordinator, unless a run may still need it.
#[utoipa::path(delete, path = "/api/v1/uploads/{name}", operation_id = "remove_upload",
    params(("name" = String, Path, description = "The file's digest, or the name under which a part was sent")),
    responses((status = 200, description = "What was removed", body = RemovedUploads), Refusal))]
pub async fn remove(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(label): Path<String>,
) -> Result<Json<RemovedUploads>, ApiError> {
    app.with_uploads(move |uploads| uploads.remove(&caller.owner, &label)).await.map(Json)
}

/// Removes from the coordinator all the caller's uploads that no run may still need.
#[utoipa::path(delete, path = "/api/v1/uploads", operation_id = "clear_uploads",
    responses((status = 200, description = "What was removed", body = RemovedUploads), Refusal))]
pub async fn clear(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
) -> Result<Json<RemovedUploads>, ApiError> {
    app.with_uploads(move |uploads| uploads.clear(&caller.owner)).await.map(Json)
}
