//! The pages of a run and of its tasks, the run's report, and the Cancel and Retry buttons.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::http::{Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use highwater_common::api::{Task, TaskState};
use highwater_common::attempt_span::{AttemptSpan, SpanState};
use highwater_common::ids::{RunId, TaskId};
use highwater_pages::run::{RunData, TaskFilter, TaskList};
use highwater_pages::{self as pages, Viewer, links};
use serde::Deserialize;

use crate::api::error_page::{ErrorPage, PageResult};
use crate::api::logs::{self, LogQuery};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract, guard, retry, runs, tasks, unknown};
use crate::auth::{Identity, Role};

/// How much of a run is shown.
struct Extent {
    page_size: usize,
    most_failures: usize,
}

const ON_A_PAGE: Extent = Extent { page_size: 50, most_failures: 5 };
const IN_A_REPORT: Extent = Extent { page_size: 2000, most_failures: 200 };

impl App {
    async fn draw_run(
        &self,
        id: RunId,
        filter: TaskFilter,
        Extent { page_size, most_failures }: Extent,
        draw: impl FnOnce(&RunData, &[Task], &TaskList) -> String + Send + 'static,
    ) -> Result<String, ApiError> {
        let _permit = self.pages.drawing.acquire().await;
        let run = self.summary(id).await?;
        let (agenda, now) =
            self.core.ask(move |core, now| (core.scheduler.view().occupancy(now, Some(id)), now)).await?;
        let chosen = filter.clone();
        let (workflow, states, spans, failures, listed, matching) =
            (self.read_run(id, move |store, record, workflow| {
                let states = store.states(id, workflow)?;
                let mut spans = Vec::new();
                for attempt in store.all_attempts(id) {
                    spans.push(AttemptSpan::from(attempt?));
                }
                // Running attempts are taken from the scheduler, which knows more about them. The store was read
                // later, though, and may show that one has ended since.
                spans.retain(|span| span.state != SpanState::Running);
                let has_ended = |it: &AttemptSpan| {
                    let own = &spans[spans.partition_point(|span| span.task < it.task)..];
                    own.iter().take_while(|span| span.task == it.task).any(|span| span.start == it.start)
                };
                let ahead: Vec<AttemptSpan> = agenda.into_iter().filter(|it| !has_ended(it)).collect();
                spans.extend(ahead);
                spans.retain(|span| span.task.index() < workflow.tasks.len());
                let read = |ids: &[TaskId]| {
                    let mut tasks = Vec::new();
                    for id in ids {
                        tasks.extend(store.tasks(record, workflow, id.index()..id.index() + 1, None, 1)?);
                    }
                    Ok::<_, ApiError>(tasks)
                };
                let failed = TaskFilter { state: Some(TaskState::Failed), ..TaskFilter::default() }
                    .choose(workflow, &states);
                let failures = read(&failed[..failed.len().min(most_failures)])?;
                let all = chosen.choose(workflow, &states);
                let listed =
                    read(&all.iter().copied().skip(chosen.skip).take(page_size).collect::<Vec<_>>())?;
                Ok((workflow.clone(), states, spans, failures, listed, all.len()))
            }))
            .await?;
        let listing = TaskList { filter, tasks: self.explained(id, listed).await?, matching, page_size };
        self.blocking(move |_| {
            let failures: Vec<Task> = failures.into_iter().map(|(_, task)| task).collect();
            Ok(draw(
                &RunData { run: &run, workflow: &workflow, states: &states, spans: &spans, now },
                &failures,
                &listing,
            ))
        })
        .await
    }
}

pub async fn show(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Path(id): Path<String>,
    Query(filter): Query<TaskFilter>,
) -> PageResult {
    let id = extract::run_id(&app, &token, id).await?;
    let draw = move |facts: &RunData, failures: &[Task], listing: &TaskList| {
        pages::run::page(Viewer { token: &token, now: facts.now }, facts, failures, listing)
    };
    Ok(Html(app.draw_run(id, filter, ON_A_PAGE, draw).await?))
}

/// A run as one HTML file that needs nothing else.
#[utoipa::path(get, path = "/api/v1/runs/{id}/report", operation_id = "show_report",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The report", body = String, content_type = "text/html"), Refusal))]
pub async fn report(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let id = extract::run_id(&app, &token, id).await?;
    let report = app.draw_run(id, TaskFilter::default(), IN_A_REPORT, pages::run::report).await?;
    let name = format!("attachment; filename=\"highwater-{}.html\"", id.short());
    Ok(([(header::CONTENT_DISPOSITION, name)], Html(report)).into_response())
}

#[derive(Deserialize)]
pub struct NameQuery {
    name: String,
    attempt: Option<u32>,
    #[serde(default)]
    follow: bool,
}

pub async fn task(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Path(id): Path<String>,
    Query(NameQuery { name, attempt, .. }): Query<NameQuery>,
) -> PageResult {
    let id = extract::run_id(&app, &token, id).await?;
    let path = Path((id.to_string(), name.clone()));
    let explanation = tasks::explain(State(app.clone()), Extension(token.clone()), path).await?.0;
    let (position, task, mut attempts) = (app.read_run(id, move |store, run, workflow| {
        let position = tasks::find(workflow, &name)?;
        let task =
            store.tasks(run, workflow, position.index()..position.index() + 1, None, 1)?.swap_remove(0).1;
        Ok((position, task, store.attempts(id, position)?))
    }))
    .await?;
    let shown = attempt.map_or(usize::MAX, |number| number.max(1) as usize).min(task.attempts.len());
    attempts.truncate(shown);
    let record = match attempts.pop() {
        Some(record) if record.shown.outcome.is_none() => {
            app.core.ask(move |core, _| core.scheduler.view().running_record(id, position)).await?
        }
        record => record,
    };
    let (curve, pauses) = record.map(|record| (record.curve, record.pause_periods)).unwrap_or_default();
    let facts = pages::task::TaskData {
        run: app.summary(id).await?,
        task: app.explained(id, vec![(position, task)]).await?.swap_remove(0),
        explanation,
        shown,
        curve,
        pauses,
    };
    Ok(Html(pages::task::page(app.viewer(&token), &facts)))
}

pub async fn log(
    app: State<Arc<App>>,
    token: Extension<Identity>,
    Path(id): Path<String>,
    Query(NameQuery { name, attempt, follow }): Query<NameQuery>,
) -> Result<Response, ErrorPage> {
    Ok(logs::show(app, token, Path((id, name)), Query(LogQuery { attempt, follow })).await?)
}

pub async fn cancel(
    app: State<Arc<App>>,
    token: Extension<Identity>,
    id: Path<String>,
    uri: Uri,
) -> Result<Redirect, ErrorPage> {
    guard::require(&token, Role::Submit)?;
    unknown::require_only(&[], &uri)?;
    Ok(Redirect::to(&links::run(runs::cancel(app, token, id).await?.id)))
}

pub async fn retry(
    app: State<Arc<App>>,
    token: Extension<Identity>,
    id: Path<String>,
    uri: Uri,
) -> Result<Redirect, ErrorPage> {
    guard::require(&token, Role::Submit)?;
    unknown::require_only(&[], &uri)?;
    Ok(Redirect::to(&links::run(retry::retry(app, token, id, Default::default()).await?.id)))
}
