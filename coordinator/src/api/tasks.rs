//! The routes under `/api/v1/runs/{id}/tasks`, which list, show and explain tasks.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{Attempt, Pause, Task, TaskExplanation, TaskPage, TaskState};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::text::did_you_mean;
use highwater_common::workflow::Workflow;
use highwater_scheduler::records::RunRecord;
use serde::Deserialize;
use utoipa::IntoParams;

use super::problem::Refusal;
use super::{ApiError, App, extract};
use crate::auth::Identity;
use crate::store::Store;

/// The most tasks that get a reason for waiting in one request, since dispatch pauses meanwhile. It is the largest
/// page size.
const MOST_EXPLAINED: usize = 10_000;

impl App {
    /// Runs `work` on a worker thread, with the store, the run's record and the run's workflow.
    pub(super) async fn read_run<T: Send + 'static>(
        &self,
        id: RunId,
        work: impl FnOnce(&Store, &RunRecord, &Arc<Workflow>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let live = self.core.ask(move |core, _| core.scheduler.view().workflow(id)).await?;
        self.read(move |store| {
            let run = store.run(id)?.ok_or_else(|| extract::no_such_run(&id))?;
            let workflow = live.map_or_else(|| store.workflow(id).map(Arc::new), Ok)?;
            work(store, &run, &workflow)
        })
        .await
    }

    /// Adds why each queued task waits, and the pauses of each running one.
    pub(super) async fn explained(
        &self,
        id: RunId,
        mut tasks: Vec<(TaskId, Task)>,
    ) -> Result<Vec<Task>, ApiError> {
        let stored = tasks.iter_mut().map(|(id, task)| StoredTask {
            id: *id,
            state: task.state,
            reason: &mut task.reason,
            last_attempt: task.attempts.last_mut(),
        });
        self.add_live_facts(id, stored.collect()).await?;
        Ok(tasks.into_iter().map(|(_, task)| task).collect())
    }

    /// Completes tasks or jobs that were read from the store with what only the scheduler knows.
    pub(super) async fn add_live_facts(
        &self,
        run: RunId,
        tasks: Vec<StoredTask<'_>>,
    ) -> Result<(), ApiError> {
        let (mut queued, mut running): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| task.state == TaskState::Queued);
        queued.truncate(MOST_EXPLAINED);
        running.retain(|task| task.state == TaskState::Running);
        let [queued_ids, running_ids] =
            [&queued, &running].map(|tasks| tasks.iter().map(|task| task.id).collect::<Vec<_>>());
        let (reasons, attempts) = (self.core.ask(move |core, _| {
            let view = core.scheduler.view();
            let attempts = running_ids.iter().map(|task| view.attempt_with_pauses(run, *task));
            (view.reasons_for_waiting(run, &queued_ids), attempts.collect::<Vec<_>>())
        }))
        .await?;
        for (task, reason) in queued.into_iter().zip(reasons) {
            *task.reason = reason;
        }
        for (task, live) in running.into_iter().zip(attempts) {
            // Another attempt may have started since the store was read.
            if let Some((stored, live)) = task.last_attempt.zip(live)
                && stored.started_at == live.started_at
            {
                *task.reason = live.pause.map(|pause| pause.in_words(&live.node));
                *stored = live;
            }
        }
        Ok(())
    }
}

/// The parts of a task or a job that the scheduler may know more about than the store.
pub(super) struct StoredTask<'a> {
    pub id: TaskId,
    pub state: TaskState,
    pub reason: &'a mut Option<String>,
    pub last_attempt: Option<&'a mut Attempt>,
}

pub fn find(workflow: &Workflow, name: &str) -> Result<TaskId, ApiError> {
    let names = || workflow.tasks.iter().map(|task| task.name.as_str());
    let missing = || {
        ApiError::not_found(format!("{} has no task `{name}`{}", workflow.name, did_you_mean(name, names())))
    };
    names().position(|own| own == name).map(TaskId::from_index).ok_or_else(missing)
}

/// Like [`find`], but the name of a group with one member means that member. Any other group is refused.
pub fn find_runnable(workflow: &Workflow, name: &str) -> Result<TaskId, ApiError> {
    let mut task = workflow.task(find(workflow, name)?);
    while task.pattern().is_some() {
        let members: Vec<_> =
            task.members().into_iter().flatten().take(2).map(|id| workflow.task(id)).collect();
        task = match members[..] {
            [only] => only,
            [first, ..] => {
                return Err(ApiError::not_found(format!(
                    "{name} is a group. Name one of its members, such as `{}`",
                    first.name()
                )));
            }
            [] => return Err(ApiError::not_found(format!("{name} is a group that has no members so far"))),
        };
    }
    Ok(task.id())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The most to return. The default is 100.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
    /// Only tasks in this state.
    state: Option<TaskState>,
}

/// A run's tasks, in the workflow's order.
#[utoipa::path(get, path = "/api/v1/runs/{id}/tasks", operation_id = "list_tasks",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ListQuery),
    responses((status = 200, description = "A page of tasks", body = TaskPage), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Json<TaskPage>, ApiError> {
    let (id, limit) = (extract::run_id(&app, &caller, id).await?, extract::page_size(query.limit)?);
    let first: usize = query.after.map_or(Ok(0), |after| after.parse()).map_err(extract::bad_cursor)?;
    let mut tasks = app
        .read_run(id, move |store, run, workflow| {
            Ok(store.tasks(run, workflow, first..workflow.tasks.len(), query.state, limit + 1)?)
        })
        .await?;
    let next = tasks.get(limit).map(|(id, _)| id.index().to_string());
    tasks.truncate(limit);
    Ok(Json(TaskPage { tasks: app.explained(id, tasks).await?, next }))
}

/// One task, with its attempts.
#[utoipa::path(get, path = "/api/v1/runs/{id}/tasks/{task}", operation_id = "show_task",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ("task" = String, Path, description = "The task's name")),
    responses((status = 200, description = "The task", body = Task), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path((id, name)): Path<(String, String)>,
) -> Result<Json<Task>, ApiError> {
    let id = extract::run_id(&app, &caller, id).await?;
    let tasks = app
        .read_run(id, move |store, run, workflow| {
            let index = find(workflow, &name)?.index();
            Ok(store.tasks(run, workflow, index..index + 1, None, 1)?)
        })
        .await?;
    Ok(Json(app.explained(id, tasks).await?.swap_remove(0)))
}

/// Why a task waits or is paused, when it should start, and where its memory figure came from.
#[utoipa::path(get, path = "/api/v1/runs/{id}/tasks/{task}/explanation", operation_id = "explain_task",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ("task" = String, Path, description = "The task's name")),
    responses((status = 200, description = "The explanation", body = TaskExplanation), Refusal))]
pub async fn explain(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path((id, name)): Path<(String, String)>,
) -> Result<Json<TaskExplanation>, ApiError> {
    let id = extract::run_id(&app, &caller, id).await?;
    let task = app.read_run(id, move |_, _, workflow| find(workflow, &name)).await?;
    if let Some(waiting) = app.core.ask(move |core, now| core.scheduler.explain(now, id, task)).await? {
        return Ok(Json(waiting));
    }
    let pause = app.core.ask(move |core, now| core.scheduler.view().explain_pause(now, id, task)).await?;
    app.read_run(id, move |store, run, workflow| {
        let Task { name, kind, state, reason, runs_because, .. } =
            store.tasks(run, workflow, task.index()..task.index() + 1, None, 1)?.swap_remove(0).1;
        let last = store.attempts(id, task)?.pop();
        let shown = last.as_ref().map(|attempt| &attempt.shown);
        let pause = pause.filter(|_| state == TaskState::Running);
        let why_paused = pause.as_ref().zip(shown).map(|(pause, attempt)| {
            Pause { since: pause.since, wants_bytes: pause.wants_bytes }.in_words(&attempt.node)
        });
        Ok(Json(TaskExplanation {
            transfer: None,
            task: name,
            kind,
            state,
            reason: why_paused
                .or(reason)
                .or(runs_because.map(|because| format!("it was not reused, because {because}"))),
            waits_for: Vec::new(),
            starts_at: shown.map(|attempt| attempt.started_at),
            node: shown.map(|attempt| attempt.node.clone()),
            expected_duration_s: last.as_ref().and_then(|attempt| Some(attempt.expected?.as_secs_f64())),
            memory_bytes: shown.map(|attempt| attempt.reserved_bytes),
            guaranteed_at_start_bytes: last.as_ref().and_then(|attempt| Some(attempt.forecast?.at_start())),
            basis: shown.map(|attempt| attempt.basis),
            successes: None,
            cpus: shown.and_then(|attempt| attempt.cpus),
            cpus_basis: shown.and_then(|attempt| attempt.cpus_basis),
            pause,
        }))
    })
    .await
}
