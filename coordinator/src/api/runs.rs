//! The routes under `/api/v1/runs` that list, show, follow and cancel runs.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{Progress, Run, RunPage};
use highwater_common::ids::RunId;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::problem::Refusal;
use super::{ApiError, App, extract, guard};
use crate::auth::Identity;

const MOST_RUNNING_SHOWN: usize = 20;

impl App {
    pub(super) async fn summary(&self, id: RunId) -> Result<Run, ApiError> {
        // A live run's record comes from the scheduler, since a read of the store may wait behind a commit.
        let live = self.core.ask(move |core, _| {
            let view = core.scheduler.view();
            view.summary(id).zip(view.record(id))
        });
        if let Some((mut live, record)) = live.await? {
            live.notices.extend(self.result_retention.notice(&record));
            return Ok(live);
        }
        let record = self.read(move |store| store.run(id)?.ok_or_else(|| extract::no_such_run(&id))).await?;
        let mut run = record.view();
        run.notices.extend(self.result_retention.notice(&record));
        if let Some(cause) = self.writer.failure().filter(|_| self.store.has_uncommitted(id)) {
            run.notices.push(format!("The end of this run is not stored yet, because {cause}."));
        }
        Ok(run)
    }

    /// Returns when the cancel is on disk. If the store takes no writes, the cancel is kept as a file beside the
    /// store.
    async fn cancel(&self, id: RunId) -> Result<(), ApiError> {
        let failure = self.writer.next_failure();
        if self.writer.failure().is_none() {
            tokio::select! {
                stored = self.core.change(move |core, _| core.scheduler.on_cancel(id)) => return Ok(stored?),
                _ = failure => {}
            }
        }
        let is_live = self.core.ask(move |core, _| core.scheduler.view().has_run(id)).await?;
        (self.read(move |store| match is_live || store.has_uncommitted(id) {
            true => store.note_cancel(id).map_err(ApiError::unavailable),
            false => Ok(()),
        }))
        .await?;
        Ok(self.core.ask(move |core, _| core.scheduler.on_stored_cancel(id)).await?)
    }

    async fn wait_for_end(&self, id: RunId, patience: Duration) -> Result<(), ApiError> {
        if !patience.is_zero()
            && let Some(mut alive) = self.core.ask(move |core, _| core.progress.watch(id)).await?
        {
            self.closing.run_until_cancelled(tokio::time::timeout(patience, alive.changed())).await;
        }
        Ok(())
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most to return. The default is 100.
    #[param(minimum = 1, maximum = 10_000)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// Runs, newest first.
#[utoipa::path(get, path = "/api/v1/runs", operation_id = "list_runs", params(Paging),
    responses((status = 200, description = "A page of runs", body = RunPage), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Query(paging): Query<Paging>,
) -> Result<Json<RunPage>, ApiError> {
    let limit = extract::page_size(paging.limit)?;
    let after = paging.after.map(hex::decode).transpose().map_err(extract::bad_cursor)?;
    let mut page = app
        .read(move |store| Ok(store.runs(after.as_deref()).take(limit + 1).collect::<Result<Vec<_>, _>>()?))
        .await?;
    let next = (page.len() > limit).then(|| hex::encode(&page[limit - 1].0));
    page.truncate(limit);
    let with_live_figures = move |core: &mut crate::event_loop::Core, _| {
        page.iter()
            .map(|(_, run)| core.scheduler.view().summary(run.id).unwrap_or_else(|| run.view()))
            .collect()
    };
    Ok(Json(RunPage { runs: app.core.ask(with_live_figures).await?, next }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhichTasks {
    All,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ShowQuery {
    /// Adds `tasks`.
    #[param(inline)]
    tasks: Option<WhichTasks>,
    /// Waits up to so long, and at most an hour, for the run to end.
    #[param(example = "30s")]
    wait: Option<String>,
}

/// A run's summary.
#[utoipa::path(get, path = "/api/v1/runs/{id}", operation_id = "show_run",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ShowQuery),
    responses((status = 200, description = "The run", body = Run), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<ShowQuery>,
) -> Result<Json<Run>, ApiError> {
    let id = extract::run_id(&app, &caller, id).await?;
    app.wait_for_end(id, extract::wait(query.wait.as_deref())?).await?;
    let mut run = app.summary(id).await?;
    if query.tasks.is_some() {
        let tasks = app
            .read_run(id, |store, run, workflow| {
                Ok(store.tasks(run, workflow, 0..workflow.tasks.len(), None, usize::MAX)?)
            })
            .await?;
        run.tasks =
            Some(app.explained(id, tasks).await?.into_iter().map(|task| (task.name.clone(), task)).collect());
    }
    Ok(Json(run))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProgressQuery {
    /// The `next` of the answer before.
    after: Option<u64>,
    /// Waits so long before it answers, unless the run ends first.
    #[param(example = "500ms")]
    wait: Option<String>,
}

/// What is happening in a run: its summary, its running attempts and its latest changes.
#[utoipa::path(get, path = "/api/v1/runs/{id}/progress", operation_id = "show_progress",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ProgressQuery),
    responses((status = 200, description = "The run's progress", body = Progress), Refusal))]
pub async fn progress(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<ProgressQuery>,
) -> Result<Json<Progress>, ApiError> {
    let id = extract::run_id(&app, &caller, id).await?;
    app.wait_for_end(id, extract::wait(query.wait.as_deref())?).await?;
    let (live, running, (changes, next)) = (app.core.ask(move |core, now| {
        let running = core.scheduler.view().running_attempts(now, id, MOST_RUNNING_SHOWN);
        (core.scheduler.view().summary(id), running, core.progress.since(id, query.after.unwrap_or(0)))
    }))
    .await?;
    let run = match live {
        Some(run) => run,
        None => app.summary(id).await?,
    };
    Ok(Json(Progress { run, running, changes, next }))
}

/// Cancels a run. Its attempts get TERM, and KILL after their `grace`. A run that has ended stays as it is.
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", operation_id = "cancel_run",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The run, which may take a moment to end", body = Run), Refusal))]
pub async fn cancel(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Json<Run>, ApiError> {
    let id = extract::run_id(&app, &caller, id).await?;
    guard::may_change_run(&caller, &app.summary(id).await?.owner)?;
    app.cancel(id).await?;
    app.summary(id).await.map(Json)
}
