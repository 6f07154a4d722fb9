//! The route that waits for the jobs of an open run in bulk, or lists them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{JobPage, JobStatus, RunState};
use highwater_common::ids::{RunId, TaskId};
use highwater_scheduler::records::RunRecord;
use tokio::time::{Instant, timeout_at};

use super::access::{open_run, visit};
use crate::api::problem::Refusal;
use crate::api::tasks::StoredTask;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;
use crate::store::{Store, StoreError};

const DEFAULT_PAGE: usize = 1000;
/// A request that waits renews its run's lease this many times in the lease's length.
const RENEWALS: u32 = 3;

#[derive(Default)]
struct Question {
    all: bool,
    after: Option<String>,
    wait: Duration,
    limit: Option<usize>,
    names: Vec<String>,
    ids: BTreeSet<TaskId>,
    is_narrowed: bool,
}

impl Question {
    fn parse(query: Vec<(String, String)>) -> Result<Self, ApiError> {
        let mut question = Self::default();
        for (name, value) in query {
            let refuse = |advice: &str| ApiError::bad_request(format!("{name}: {advice}"));
            question.is_narrowed |= matches!(name.as_str(), "names" | "numbers");
            match name.as_str() {
                "all" => question.all = value.parse().map_err(|_| refuse("write true or false"))?,
                "after" => question.after = Some(value).filter(|cursor| !cursor.is_empty()),
                "wait" => question.wait = extract::wait(Some(&value))?,
                "limit" => question.limit = Some(extract::page_size(Some(value.parse().unwrap_or(0)))?),
                "names" => question.names.push(value),
                "numbers" => {
                    for number in value.split(',') {
                        let index = number.parse::<u32>().ok().and_then(|number| number.checked_sub(1));
                        question
                            .ids
                            .insert(TaskId(index.ok_or_else(|| refuse("write numbers from 1, like 1,2,5"))?));
                    }
                }
                _ => return Err(refuse("this route has no such parameter")),
            }
        }
        if question.is_narrowed && !question.all {
            return Err(ApiError::bad_request("names and numbers narrow a list of all jobs. Add all=true"));
        }
        Ok(question)
    }
}

/// Returns how many ends of jobs a client has been given. A cursor from before a restart starts again at the first,
/// because the store may have been restored to an earlier state.
fn ends_given(cursor: Option<&str>, epoch: u32) -> Result<u64, ApiError> {
    let Some(cursor) = cursor else { return Ok(0) };
    let (given_in, count) = cursor.split_once('-').ok_or_else(|| extract::bad_cursor(()))?;
    let given_in: u32 = given_in.parse().map_err(extract::bad_cursor)?;
    let count = count.parse().map_err(extract::bad_cursor)?;
    Ok(if given_in == epoch { count } else { 0 })
}

fn statuses(
    store: &Store,
    run: RunId,
    ids: impl Iterator<Item = TaskId>,
    limit: usize,
) -> Result<Vec<JobStatus>, StoreError> {
    let status = |id| store.job(run, id)?.map(|job| store.job_status(run, id, job)).transpose();
    ids.filter_map(|id| status(id).transpose()).take(limit).collect()
}

impl App {
    /// Returns when more than `given` jobs have ended, the run has, or `patience` is over.
    async fn wait_for_jobs(
        &self,
        run: &RunRecord,
        asker: &Identity,
        given: u64,
        patience: Duration,
    ) -> Result<(), ApiError> {
        let (id, deadline) = (run.id, Instant::now() + patience);
        let renewal =
            run.open.as_ref().and_then(|open| open.lease).map_or(patience, |lease| lease / RENEWALS);
        while Instant::now() < deadline {
            let asker = asker.owner.clone();
            let watching = self.core.ask(move |core, now| {
                let has_news = visit(core, now, id, &asker)?.counts.ended() > given;
                if has_news { None } else { core.progress.watch_jobs(id) }
            });
            let Some(mut ends) = watching.await? else { break };
            let news = timeout_at(deadline.min(Instant::now() + renewal), ends.changed());
            if self.closing.run_until_cancelled(news).await.is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn ended_jobs(
        &self,
        run: &RunRecord,
        asker: &Identity,
        question: Question,
    ) -> Result<JobPage, ApiError> {
        let (id, epoch) = (run.id, self.store.epoch());
        let given = ends_given(question.after.as_deref(), epoch)?;
        self.wait_for_jobs(run, asker, given, question.wait).await?;
        self.read(move |store| {
            let run = store.run(id)?.ok_or_else(|| extract::no_such_run(&id))?;
            let ended = store.ended_jobs(id, given, question.limit.unwrap_or(DEFAULT_PAGE))?;
            let next = given.saturating_add(ended.len() as u64);
            let has_more = run.state.has_ended() && next < run.counts.ended();
            Ok(JobPage {
                jobs: statuses(store, id, ended.into_iter(), usize::MAX)?,
                next: format!("{epoch}-{next}"),
                run_state: if has_more { RunState::Running } else { run.state },
            })
        })
        .await
    }

    async fn all_jobs(&self, id: RunId, question: Question) -> Result<JobPage, ApiError> {
        let Question { after, limit, names, mut ids, is_narrowed, .. } = question;
        let first = TaskId(after.map_or(Ok(0), |number| number.parse()).map_err(extract::bad_cursor)?);
        let (limit, asked) = (limit.unwrap_or(usize::MAX), names.clone());
        let found = self.core.ask(move |core, _| core.scheduler.view().find_jobs(id, &asked)).await?;
        // Only a live run has an index of names.
        let unfound: HashSet<String> =
            if found.is_some() { HashSet::new() } else { names.into_iter().collect() };
        ids.extend(found.into_iter().flatten());
        let mut page = (self.read(move |store| {
            let run = store.run(id)?.ok_or_else(|| extract::no_such_run(&id))?;
            for entry in store.jobs(id, first).take_while(|_| !unfound.is_empty()) {
                let (job_id, job) = entry?;
                ids.extend(unfound.contains(&job.name).then_some(job_id));
            }
            let jobs = if is_narrowed {
                statuses(store, id, ids.range(first..).copied(), limit)?
            } else {
                let status =
                    |entry: Result<_, _>| entry.and_then(|(job_id, job)| store.job_status(id, job_id, job));
                store.jobs(id, first).take(limit).map(status).collect::<Result<_, _>>()?
            };
            let next = jobs.last().map_or(first.0, |last| last.number).to_string();
            Ok(JobPage { jobs, next, run_state: run.state })
        }))
        .await?;
        let stored = page.jobs.iter_mut().map(|job| StoredTask {
            id: TaskId(job.number - 1),
            state: job.state,
            reason: &mut job.reason,
            last_attempt: job.last_attempt.as_mut(),
        });
        self.add_live_facts(id, stored.collect()).await?;
        Ok(page)
    }
}

/// The jobs of an open run that have ended for good, in the order of their ends, or else all its jobs by number. After
/// a restart of the coordinator, jobs that have ended are given again.
#[utoipa::path(get, path = "/api/v1/runs/{id}/jobs", operation_id = "list_jobs",
    params(
        ("id" = String, Path, description = "The run's id, the start of it, or `last`"),
        ("after" = Option<String>, Query, description = "The `next` of the page before"),
        ("wait" = Option<String>, Query, example = "30s", description = "Waits up to so long, and at most an hour, for a job or the run to end"),
        ("limit" = Option<usize>, Query, minimum = 1, maximum = 10_000, description = "The most to return. The default is 1,000, or no limit with `all`"),
        ("all" = Option<bool>, Query, description = "Lists every job, ended or not, and does not wait"),
        ("names" = Option<Vec<String>>, Query, description = "With `all`: only the jobs with these names"),
        ("numbers" = Option<Vec<u32>>, Query, description = "With `all`: only the jobs with these numbers, which may also be joined by commas"),
    ),
    responses((status = 200, description = "A page of jobs", body = JobPage), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(asker): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Json<JobPage>, ApiError> {
    let (question, run) = (Question::parse(query)?, open_run(&app, &asker, id).await?);
    let page = match question.all {
        true => app.all_jobs(run.id, question).await?,
        false => app.ended_jobs(&run, &asker, question).await?,
    };
    Ok(Json(page))
}
