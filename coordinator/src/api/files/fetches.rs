//! Keeps track of which files of a run somebody has fetched, so that the others are not removed in silence.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use highwater_common::api::{FetchReport, FilePage, MOST_FILES_IN_BATCH, Unfetched};

use super::access::{self, Location};
use super::gathering::{self, Scope};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;

/// Records that the caller has these files of a run safe. A file's own route does so by itself, unless it is told not to.
#[utoipa::path(post, path = "/api/v1/runs/{id}/fetches", operation_id = "record_fetches", request_body = FetchReport,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 204, description = "They are recorded"), Refusal))]
pub async fn record(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    let FetchReport { files, all_outputs_as_of } = extract::json(&body)?;
    if files.len() > MOST_FILES_IN_BATCH {
        return Err(ApiError::bad_request(format!("report at most {MOST_FILES_IN_BATCH} files at once")));
    }
    let run = access::locate(&app, &caller, id, None).await?.run;
    app.blocking(move |store| Ok(store.note_fetched(run, &files, all_outputs_as_of)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Says of each file on a page whether it has been fetched.
pub async fn mark(app: &App, mut page: FilePage) -> Result<FilePage, ApiError> {
    app.blocking(move |store| {
        for file in &mut page.files {
            file.is_fetched = store.is_fetched(page.run, &file.path, &file.facts.version)?;
        }
        Ok(page)
    })
    .await
}

/// Counts the run's files that nobody has fetched. That includes the outputs on nodes that do not answer.
pub async fn unfetched(app: &Arc<App>, location: &Location) -> Result<Unfetched, ApiError> {
    let mut scope =
        Scope { under: String::new(), after: None, limit: MOST_FILES_IN_BATCH, only_outputs: false };
    let mut unfetched = Unfetched::default();
    loop {
        let page = mark(app, gathering::page(app, location, &scope).await?).await?;
        for copies in page.files.chunk_by(|left, right| left.path == right.path) {
            if copies.iter().any(|copy| !copy.is_fetched) {
                unfetched.add(&copies[0].path, copies[0].facts.size_bytes);
            }
        }
        let lost = page.lost.iter().filter_map(|lost| location.outputs.around(lost.path.as_ref()));
        let (lost, run): (Vec<_>, _) =
            (lost.map(|output| output.placed.clone()).collect(), location.record.clone());
        let lost = app.blocking(move |store| {
            let mut left = Vec::new();
            for placed in lost {
                let Some(run) = &run else { break };
                let version = placed.content.digest.to_string();
                if !store.are_outputs_fetched(run)? && !store.is_fetched(run.id, &placed.path, &version)? {
                    left.push(placed);
                }
            }
            Ok(left)
        });
        lost.await?.iter().for_each(|placed| unfetched.add(&placed.path, placed.content.size));
        match page.next {
            Some(next) => scope.after = Some(next),
            None => return Ok(unfetched),
        }
    }
}
