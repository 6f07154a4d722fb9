//! `GET /api/v1/runs/{id}/files` lists one run's files, and `GET /api/v1/folders` the runs that have files.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{FilePage, FolderList, RunFolder};
use highwater_common::ids::NodeName;
use highwater_common::link::Folder;
use highwater_scheduler::records::RunRecord;
use serde::Deserialize;
use utoipa::IntoParams;

use super::gathering::{self, Scope};
use super::{access, fetches, nodes};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;
use crate::result_retention::ResultRetention;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FilesQuery {
    /// Lists only this file, or what is beneath this folder.
    path: Option<String>,
    /// Lists the files on this node as they are, including uploads and older versions of outputs.
    node: Option<String>,
    /// Lists only the declared outputs and logs.
    only_outputs: Option<bool>,
    /// The most paths to return. The default is 100.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// The files that a run without a `workdir` has on its nodes. Only the run's owner and admins may list them.
#[utoipa::path(get, path = "/api/v1/runs/{id}/files", operation_id = "list_files",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), FilesQuery),
    responses((status = 200, description = "A page of files", body = FilePage), Refusal))]
pub async fn files(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<FilesQuery>,
) -> Result<Json<FilePage>, ApiError> {
    let limit = extract::page_size(query.limit)?;
    if let Some(path) = &query.path {
        access::require_plain(path)?;
    }
    let location = access::locate(&app, &caller, id, query.node).await?;
    let only_outputs = query.only_outputs.unwrap_or_default();
    let scope = Scope { under: query.path.unwrap_or_default(), after: query.after, limit, only_outputs };
    fetches::mark(&app, gathering::page(&app, &location, &scope).await?).await.map(Json)
}

/// The folders that the caller's runs have on the nodes, including runs that the coordinator has forgotten. An admin
/// sees everyone's.
#[utoipa::path(get, path = "/api/v1/folders", operation_id = "list_folders",
    responses((status = 200, description = "The folders that are not empty", body = FolderList), Refusal))]
pub async fn folders(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
) -> Result<Json<FolderList>, ApiError> {
    let answers = nodes::gather(&nodes::all(&app).await?, |node| nodes::inventory(app.clone(), node)).await;
    let retention = app.result_retention;
    app.read(move |store| {
        let mut folders = Vec::new();
        for (node, inventory) in answers.given {
            for folder in inventory.into_iter().filter(|folder| !folder.is_empty) {
                let record = store.run(folder.run)?;
                folders.push(describe(node.clone(), folder, record, retention));
            }
        }
        folders.retain(|folder| access::may_have(&caller, folder.owner.as_deref()));
        folders.sort_by_key(|folder| (Reverse(folder.ended_at), folder.run));
        Ok(Json(FolderList { folders, unreached: answers.unreached }))
    })
    .await
}

fn describe(
    node: NodeName,
    folder: Folder,
    record: Option<RunRecord>,
    retention: ResultRetention,
) -> RunFolder {
    let (name, owner, ended_at) = match (record, folder.label) {
        (Some(run), _) => (Some(run.name), Some(run.owner), run.ended_at),
        (None, Some(label)) => (Some(label.name), Some(label.owner), Some(label.ended_at)),
        (None, None) => (None, None, None),
    };
    let kept_until = ended_at.and_then(|end| retention.kept_until(end));
    RunFolder { run: folder.run, name, owner, ended_at, node, path: folder.path, kept_until }
}
