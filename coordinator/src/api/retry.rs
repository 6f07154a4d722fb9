//! The route `/api/v1/runs/{id}/retry`, which repeats the tasks of a run that did not succeed, in the run's own
//! environment.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use highwater_common::api::{Retry, Run, RunState};
use highwater_common::ids::RunId;
use highwater_common::link::Caller;
use highwater_scheduler::records::{EnvironmentSource, RunRecord};
use highwater_scheduler::{Hosts, RunSource};

use super::problem::Refusal;
use super::submissions::{check_bounds, source_of, to_the_end};
use super::{ApiError, App, extract, guard};
use crate::auth::Identity;
use crate::result_retention::removal_notice;
use crate::store::may_be_retried;

/// Runs again the tasks of an ended run that did not succeed, and those whose outputs have been lost with a node. The
/// run keeps its id, its environment and its earlier attempts.
#[utoipa::path(post, path = "/api/v1/runs/{id}/retry", operation_id = "retry_run", request_body = Option<Retry>,
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The run", body = Run), Refusal))]
pub async fn retry(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Run>, ApiError> {
    let id = extract::run_id(&app, &asker, id).await?;
    let retry = if body.is_empty() { Retry::default() } else { extract::json(&body)? };
    app.require_limits_of(retry.caller.as_ref())?;
    app.summary(to_the_end(&app, app.clone().restart(id, asker, retry)).await?).await.map(Json)
}

impl App {
    async fn restart(self: Arc<Self>, id: RunId, asker: Identity, retry: Retry) -> Result<RunId, ApiError> {
        self.require_writable()?;
        let (_alone, app) = (self.exclusively(id).await, self.clone());
        let (given, bounds) = (self.without_foreign_limits(retry.caller), retry.bounds);
        let hosts = self.core.ask(|core, _| core.scheduler.view().hosts()).await?;
        let run = (self.read(move |store| {
            let mut record = store.run(id)?.ok_or_else(|| extract::no_such_run(&id))?;
            guard::may_change_run(&asker, &record.owner)?;
            if asker.owner == record.owner {
                record.user = asker.run_as;
            } else if given.is_some() {
                return Err(ApiError::forbidden(format!(
                    "the run is {}'s, and its tasks may not see your environment. Retry it with its own",
                    record.owner
                )));
            }
            require_retriable(&record)?;
            record.bounds.memory_bytes = bounds.memory_bytes.or(record.bounds.memory_bytes);
            record.bounds.cpus = bounds.cpus.or(record.bounds.cpus);
            let mut source = store.source(record)?;
            require_work_left(&source, &hosts)?;
            check_bounds(&source.workflow, source.record.bounds)?;
            let caller = choose_caller(&source.record, source.caller.as_deref(), given, app.local)?;
            source.reopen(app.clock.now(), &hosts).map_err(ApiError::conflict)?;
            app.uploads
                .claim(&source.record.owner, &source.uploads, || store.mark_live(id, caller.as_ref()))?;
            let is_guess = source.record.environment.is_none() && caller.is_none();
            source.record.environment = Some(source_of(caller.as_ref()));
            if is_guess {
                source.record.notices.push(UNKNOWN_ENVIRONMENT.into());
            }
            source.record.notices.extend(app.limits_notice(caller.as_ref()));
            source.caller = caller.map(Arc::new);
            Ok(source.prepare())
        }))
        .await?;
        self.core.change(|core, _| core.add_run(run)).await?;
        Ok(id)
    }
}

const UNKNOWN_ENVIRONMENT: &str = "An earlier version of Highwater stored this run without its environment, so its tasks have their agents'.";

fn require_retriable(record: &RunRecord) -> Result<(), ApiError> {
    let id = record.id.short();
    if record.open.is_some() {
        Err(ApiError::conflict(format!(
            "run {id} has the jobs of another program, which alone knows what is left to do. Start that again"
        )))
    } else if !record.state.has_ended() {
        Err(ApiError::conflict(format!("run {id} has not ended. Wait for it, or cancel it")))
    } else if !may_be_retried(record) {
        Err(nothing_to_retry(record))
    } else if let Some(notice) = removal_notice(record) {
        Err(ApiError::conflict(format!("run {id} cannot be retried. {notice} Submit it again")))
    } else {
        Ok(())
    }
}

/// A run in which all tasks have succeeded is retried only for outputs that have been lost since.
fn require_work_left(source: &RunSource, hosts: &Hosts) -> Result<(), ApiError> {
    let record = &source.record;
    let has_failures = record.state != RunState::Succeeded || record.counts.failed > 0;
    if has_failures || source.has_lost_outputs(hosts) { Ok(()) } else { Err(nothing_to_retry(record)) }
}

fn nothing_to_retry(record: &RunRecord) -> ApiError {
    ApiError::conflict(format!("run {} succeeded, so there is nothing to retry", record.id.short()))
}

/// Chooses the caller whose environment the retried tasks get: the one `given` with the request, or else the one
/// `kept` with the run. A retry never silently switches to another environment.
fn choose_caller(
    record: &RunRecord,
    kept: Option<&Caller>,
    given: Option<Caller>,
    is_local: bool,
) -> Result<Option<Caller>, ApiError> {
    let id = record.id.short();
    let is_attached = given.as_ref().is_some_and(|caller| caller.attach.is_some());
    if record.environment == Some(EnvironmentSource::AttachedCaller) && !is_attached {
        return Err(ApiError::conflict(format!(
            "run {id} came from `highwater exec`, and its command needs the input and output of that. Run the \
             command again"
        )));
    }
    // A record may not say where its environment came from. On a local server, assume a caller: nearly every run
    // there has one, and the server's own environment is arbitrary.
    let had_caller = record.environment.map_or(is_local, |source| source != EnvironmentSource::Agent);
    match given.or_else(|| kept.filter(|_| had_caller).cloned()) {
        None if had_caller => Err(ApiError::conflict(format!(
            "the environment of run {id} is no longer kept. Its owner can give it another with \
             `highwater retry {id} --new-env`"
        ))),
        caller => Ok(caller),
    }
}
