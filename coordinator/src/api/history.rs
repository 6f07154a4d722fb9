//! Importing, exporting and forgetting history.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use highwater_common::api::{Export, ExportedObservation, Forgotten, ImportReport, ROW_COUNT_HEADER};
use highwater_common::history::Kind;
use highwater_formats::{CsvWriter, KindName, Naming, Row};
use highwater_predictor::Predictor;
use serde::Deserialize;
use tokio_util::io::{StreamReader, SyncIoBridge};
use utoipa::{IntoParams, ToSchema};

use super::guard::InProgress;
use super::problem::Refusal;
use super::{ApiError, App, guard, kinds};
use crate::auth::Identity;
use crate::store::{Store, StoreError};

/// How many models are handed to the event loop in one event.
const KINDS_AT_ONCE: usize = 256;
/// The most times that a model is rebuilt because an attempt of its kind ended while it was being built.
const REBUILDS: usize = 3;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportOptions {
    /// Replaces the kind of every row.
    kind: Option<String>,
    /// Makes each kind the caller's default kind for the task of that name in this workflow.
    workflow: Option<String>,
    /// The file's path, for messages, and for the kind of rows that name none.
    file: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportOptions {
    /// Without it, the shared kinds and all the caller's own.
    kind: Option<String>,
    #[serde(default)]
    #[param(inline)]
    format: ExportFormat,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ExportFormat {
    #[default]
    Csv,
    Json,
}

/// Adds the rows of a file that the history does not have yet: all of them, or none.
#[utoipa::path(post, path = "/api/v1/history", operation_id = "import_history", params(ImportOptions),
    request_body(content = String, content_type = "text/plain", description = "A Nextflow trace, a Snakemake \
        benchmark, `sacct -P` output, a Spark event log, WfFormat, memory curves or Highwater's CSV"),
    responses((status = 200, description = "What was imported and what was skipped", body = ImportReport), Refusal))]
pub async fn import(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(ImportOptions { kind, workflow, file }): Query<ImportOptions>,
    body: Body,
) -> Result<Json<ImportReport>, ApiError> {
    let naming = Naming { file, kind, workflow };
    let input = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)));
    let reading =
        app.blocking(move |_| highwater_formats::read(input, &naming).map_err(ApiError::bad_request)).await?;
    if let Some(row) = reading.rows.iter().find(|row| row.kind.shared) {
        guard::may_change_kind(&caller, &row.kind.for_owner(&caller.owner))?;
    }
    let now = app.clock.now();
    change(app, move |store| {
        let mut report = ImportReport { notices: reading.notices, ..ImportReport::default() };
        for (reason, count) in reading.skipped {
            report.skip(reason, count);
        }
        let changed = store.import(&caller.owner, reading.rows, now, &mut report)?;
        Ok((changed, report))
    })
    .await
}

/// Removes a kind's history. Its tasks start again as if they had never run.
#[utoipa::path(delete, path = "/api/v1/kinds/{kind}", operation_id = "forget_kind",
    params(("kind" = String, Path, description = "The kind's name, with a slash in it written as %2F")),
    responses((status = 200, description = "What was removed", body = Forgotten), Refusal))]
pub async fn forget(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
) -> Result<Json<Forgotten>, ApiError> {
    change(app, move |store| {
        let kind = kinds::find(store, &caller.owner, &name)?;
        guard::may_change_kind(&caller, &kind)?;
        let forgotten =
            Forgotten { kind: name, shared: kind.owner.is_none(), forgotten: store.forget(&kind)? };
        Ok((vec![kind], forgotten))
    })
    .await
}

/// Runs `work`, which changes the history and returns the kinds that it changed. Then rebuilds the scheduler's
/// models of those kinds.
async fn change<T: Send + 'static>(
    app: Arc<App>,
    work: impl FnOnce(&Store) -> Result<(Vec<Kind>, T), ApiError> + Send + 'static,
) -> Result<Json<T>, ApiError> {
    app.require_writable()?;
    let in_progress = InProgress::new(&app)?;
    // This is a task of its own, so that it finishes even if the client disconnects. Otherwise the store and the
    // models could disagree.
    let whole = tokio::spawn(async move {
        let _in_progress = in_progress;
        let (kinds, answer) = app.read(work).await?;
        for kinds in kinds.chunks(KINDS_AT_ONCE) {
            relearn(&app, kinds.into()).await?;
        }
        Ok(Json(answer))
    });
    whole.await?
}

/// Builds the kinds' models from the store, off the event loop, and puts them in place of the scheduler's.
async fn relearn(app: &App, kinds: Arc<[Kind]>) -> Result<(), ApiError> {
    fn revisions(predictor: &Predictor, kinds: &[Kind]) -> Vec<u64> {
        kinds.iter().map(|kind| predictor.revision(kind)).collect()
    }
    for rebuilds in 0..=REBUILDS {
        let (to_ask, to_learn, to_replace) = (kinds.clone(), kinds.clone(), kinds.clone());
        let before = app.core.ask(move |core, _| revisions(core.scheduler.predictor(), &to_ask)).await?;
        let models = (app.read(move |store| {
            let mut models = Predictor::default();
            to_learn.iter().try_for_each(|kind| store.learn(kind, &mut models))?;
            Ok(models)
        }))
        .await?;
        let is_replaced = app.core.ask(move |core, _| {
            let predictor = core.scheduler.predictor();
            if revisions(predictor, &to_replace) != before && rebuilds < REBUILDS {
                return false;
            }
            to_replace.iter().for_each(|kind| predictor.forget(kind));
            predictor.absorb(models);
            true
        });
        if is_replaced.await? {
            break;
        }
    }
    Ok(())
}

/// Every observation, by kind and oldest first. Importing the CSV restores them.
#[utoipa::path(get, path = "/api/v1/history", operation_id = "export_history", params(ExportOptions),
    responses((status = 200, description = "The history", content((String = "text/csv"), (Export = "application/json")),
        headers(("highwater-row-count" = u64, description = "The number of observations"))), Refusal))]
pub async fn export(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(options): Query<ExportOptions>,
) -> Result<Response, ApiError> {
    app.read(move |store| {
        let kinds = match options.kind {
            Some(name) => vec![kinds::find(store, &caller.owner, &name)?],
            None => {
                store.kinds(None, "").chain(store.kinds(Some(&caller.owner), "")).collect::<Result<_, _>>()?
            }
        };
        let (count, body) = match options.format {
            ExportFormat::Csv => {
                let mut csv = CsvWriter::default();
                let count = for_each_row(store, &kinds, |row| csv.write(&row))?;
                (count, ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv.finish()).into_response())
            }
            ExportFormat::Json => {
                let mut observations = Vec::new();
                let count = for_each_row(store, &kinds, |Row { kind, observation, .. }| {
                    observations.push(ExportedObservation {
                        kind: kind.name.to_string(),
                        shared: kind.shared,
                        observation,
                    });
                })?;
                (count, Json(Export { observations }).into_response())
            }
        };
        Ok(([(ROW_COUNT_HEADER, count.to_string())], body).into_response())
    })
    .await
}

/// Returns the number of rows.
fn for_each_row(store: &Store, kinds: &[Kind], mut visit: impl FnMut(Row)) -> Result<u64, StoreError> {
    let mut count = 0;
    for kind in kinds {
        let name = KindName::from(kind);
        store.for_each_observation(kind, |fingerprint, observation| {
            count += 1;
            visit(Row { kind: name.clone(), fingerprint, observation });
        })?;
    }
    Ok(count)
}
