//! The routes that change an open run: they add jobs, cancel jobs, and close it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use highwater_common::api::{AddedJobs, CancelJobs, Close, Job, NewJobs, NodeSpec, Run};
use highwater_common::history::Kind;
use highwater_common::jobs::{CheckedJob, MAX_JOBS_IN_REQUEST, check_job};
use highwater_common::workflow::Workflow;
use highwater_predictor::Predictor;
use highwater_scheduler::fit;
use highwater_scheduler::records::RunRecord;

use super::access::{open_run, require_owner};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract, guard, submissions};
use crate::auth::{self, Identity};

/// So many hexadecimal digits of a job's digest are stored.
const DIGEST_LENGTH: usize = 32;

fn digest_of(job: &Job) -> String {
    let mut digest = auth::digest(&serde_json::to_vec(job).unwrap_or_default());
    digest.truncate(DIGEST_LENGTH);
    digest
}

/// Checks the jobs of a request, and returns them with their kinds. `nodes` are given if there will be no others.
fn read_jobs(
    body: &[u8],
    run: &RunRecord,
    nodes: Option<&[NodeSpec]>,
) -> Result<(Vec<CheckedJob>, BTreeSet<Kind>), ApiError> {
    let NewJobs { jobs } = extract::json(body)?;
    if jobs.len() > MAX_JOBS_IN_REQUEST {
        return Err(ApiError::bad_request(format!(
            "a request may add {MAX_JOBS_IN_REQUEST} jobs, and this has {}. Send several",
            jobs.len()
        )));
    }
    let directory = run.workdir.clone().unwrap_or_default();
    let check = |(position, job)| {
        let refuse = |cause| ApiError::bad_request(format!("jobs[{position}]: {cause}"));
        check_job(job, &directory, digest_of).map_err(refuse)
    };
    let jobs: Vec<CheckedJob> = jobs.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
    let tasks = jobs.iter().map(CheckedJob::as_task).collect();
    let workflow = Workflow { name: run.name.clone(), tasks, ..Workflow::default() };
    nodes.map_or(Ok(()), |nodes| fit::check_nodes(&workflow, nodes))?;
    Ok((jobs, workflow.task_ids().map(|id| workflow.task(id).kind(&run.owner)).collect()))
}

impl App {
    /// Returns the models of those kinds that are new to a run, or `None` if none is.
    async fn history_for_jobs(
        &self,
        run: &RunRecord,
        kinds: BTreeSet<Kind>,
    ) -> Result<Option<Predictor>, ApiError> {
        let (id, core) = (run.id, self.core.clone());
        let new = self.core.ask(move |core, _| {
            Vec::from_iter(kinds.into_iter().filter(|kind| !core.scheduler.view().has_kind(id, kind)))
        });
        let new = new.await?;
        if new.is_empty() {
            return Ok(None);
        }
        self.blocking(move |store| submissions::models_of(store, &core, &new).map(Some)).await
    }
}

/// Adds jobs to an open run: all of them, or none. A named job that the run has already is not added again, so such a
/// request can be repeated.
#[utoipa::path(post, path = "/api/v1/runs/{id}/jobs", operation_id = "add_jobs", request_body = NewJobs,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 201, description = "The jobs, which are on disk", body = AddedJobs), Refusal))]
pub async fn add(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<(StatusCode, Json<AddedJobs>), ApiError> {
    let run = open_run(&app, &asker, id).await?;
    require_owner(&asker, &run)?;
    app.require_writable()?;
    let (id, record, nodes) = (run.id, run.clone(), app.fixed_nodes().await?);
    let (jobs, kinds) = (app.blocking(move |store| {
        store.require_room()?;
        read_jobs(&body, &record, nodes.as_deref())
    }))
    .await?;
    let history = app.history_for_jobs(&run, kinds).await?;
    let jobs = app.core.change(move |core, now| core.scheduler.on_jobs(now, id, jobs, history)).await??;
    Ok((StatusCode::CREATED, Json(AddedJobs { jobs })))
}

/// Cancels some jobs of an open run. Their attempts get TERM, and KILL after 5 seconds.
#[utoipa::path(post, path = "/api/v1/runs/{id}/jobs/cancel", operation_id = "cancel_jobs", request_body = CancelJobs,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The run. The jobs may take a moment to end", body = Run), Refusal))]
pub async fn cancel(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Run>, ApiError> {
    let RunRecord { id, owner, .. } = open_run(&app, &asker, id).await?;
    guard::may_change_run(&asker, &owner)?;
    let CancelJobs { jobs } = extract::json(&body)?;
    app.require_writable()?;
    app.core.change(move |core, _| core.scheduler.on_cancel_of_jobs(id, &jobs)).await??;
    app.summary(id).await.map(Json)
}

/// Closes an open run. It takes no more jobs, and ends when those that it has have ended.
#[utoipa::path(post, path = "/api/v1/runs/{id}/close", operation_id = "close_run", request_body = Option<Close>,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The run", body = Run), Refusal))]
pub async fn close(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Run>, ApiError> {
    let run = open_run(&app, &asker, id).await?;
    require_owner(&asker, &run)?;
    let given: Option<Close> = if body.is_empty() { None } else { extract::json(&body)? };
    let (id, verdict) = (run.id, given.and_then(|close| close.state));
    app.require_writable()?;
    app.core.change(move |core, _| core.scheduler.on_close(id, verdict)).await?;
    app.summary(id).await.map(Json)
}
