//! `/api/v1/runs/{id}/tasks/{task}/log`. Logs stay on their nodes, and are fetched chunk by chunk.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{LogChunk, LogPosition, LogRequest};
use highwater_common::units::Bytes;
use highwater_scheduler::records::AttemptRecord;
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::guard::InProgress;
use super::problem::Refusal;
use super::{ApiError, App, extract, tasks};
use crate::auth::Identity;
use crate::event_loop::Stopped;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(150);
const NODE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Counted from 1. The default is the latest.
    #[param(minimum = 1)]
    pub attempt: Option<u32>,
    /// Keeps sending until the attempt ends or, if none is named, until the task does.
    #[serde(default)]
    pub follow: bool,
}

/// An attempt's stdout and stderr, byte for byte. A line in `[highwater: …]` marks what is missing.
#[utoipa::path(get, path = "/api/v1/runs/{id}/tasks/{task}/log", operation_id = "show_log",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), ("task" = String, Path, description = "The task's name"), LogQuery),
    responses((status = 200, description = "The log", body = String, content_type = "text/plain"), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path((id, name)): Path<(String, String)>,
    Query(query): Query<LogQuery>,
) -> Result<Response, ApiError> {
    let run = extract::run_id(&app, &caller, id).await?;
    let LogQuery { attempt: named, follow } = query;
    let (task, number) = (app.read_run(run, move |store, _, workflow| {
        let task = tasks::find_runnable(workflow, &name)?;
        let record = store.task(run, task)?;
        let (made, has_ended) =
            record.as_ref().map_or((0, false), |task| (task.attempts, task.state.has_ended()));
        match named.unwrap_or(made.max(1)) {
            number if (1..=made).contains(&number) || (follow && !has_ended && number > 0) => {
                Ok((task, number))
            }
            _ if made == 0 => Err(ApiError::not_found(match record.and_then(|task| task.proof) {
                Some(proof) => {
                    format!("{name} was reused from the run {}, which has its log", proof.run.short())
                }
                None => format!("{name} has not been started, so it has no log"),
            })),
            number => {
                Err(ApiError::not_found(format!("{name} has no attempt {number}. Its latest is {made}")))
            }
        }
    }))
    .await?;
    let mut reader = Reader {
        _in_progress: InProgress::new(&app)?,
        app,
        run,
        task,
        number,
        offset: 0,
        follow,
        stays: named.is_some(),
        done: false,
    };
    // Without `follow` the first piece comes at once, so a log that cannot be had is an error and not a broken body.
    let first = if follow { Some(Vec::new()) } else { reader.next().await? };
    let pieces = futures_util::stream::try_unfold((first, reader), |(first, mut reader)| async move {
        let piece = if first.is_some() { first } else { reader.next().await? };
        Ok::<_, ApiError>(piece.map(|piece| (piece, (None, reader))))
    });
    let headers =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

struct Reader {
    app: Arc<App>,
    run: RunId,
    task: TaskId,
    number: u32,
    offset: u64,
    follow: bool,
    /// It does not go on to later attempts.
    stays: bool,
    done: bool,
    _in_progress: InProgress,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        while !self.done {
            let (run, task, number) = (self.run, self.task, self.number);
            // The task is read first: once it has ended, the attempts that are read after it are final.
            let (task_has_ended, mut attempts) = (self.app.blocking(move |store| {
                Ok((
                    store.task(run, task)?.is_some_and(|task| task.state.has_ended()),
                    store.attempts(run, task)?,
                ))
            }))
            .await?;
            attempts.retain(|attempt| attempt.id.number >= number);
            let attempt = attempts.first().filter(|attempt| attempt.id.number == number);
            if let Some(attempt) = attempt
                && let Some(piece) = self.read(attempt).await?
            {
                return Ok(Some(piece));
            }
            let attempt_has_ended = attempt.is_none_or(|attempt| attempt.shown.outcome.is_some());
            if let Some(later) =
                attempts.iter().find(|later| later.id.number > number && self.follow && !self.stays)
            {
                (self.number, self.offset) = (later.id.number, 0);
                return Ok(Some(format!("[highwater: attempt {}]\n", self.number).into()));
            }
            self.done =
                !self.follow || task_has_ended || (self.stays && attempt.is_some() && attempt_has_ended);
            if !self.done {
                self.app
                    .closing
                    .run_until_cancelled(tokio::time::sleep(FOLLOW_INTERVAL))
                    .await
                    .ok_or(Stopped)?;
            }
        }
        Ok(None)
    }

    /// `None` at the present end of the attempt's log.
    async fn read(&mut self, attempt: &AttemptRecord) -> Result<Option<Vec<u8>>, ApiError> {
        let has_ended = attempt.shown.outcome.is_some();
        if has_ended && self.offset >= attempt.log_length {
            return Ok(None);
        }
        let node = &attempt.shown.node;
        match (self.fetch(attempt).await?, &attempt.shown.log_tail) {
            (Some(chunk), _) if !chunk.bytes.is_empty() => {
                let dropped = Bytes(chunk.position.offset.saturating_sub(self.offset));
                self.offset = chunk.position.offset.max(self.offset).saturating_add(chunk.bytes.len() as u64);
                let mark = (dropped > Bytes::ZERO)
                    .then(|| format!("\n[highwater: {dropped} of this log were dropped here]\n"));
                Ok(Some([mark.unwrap_or_default().into_bytes(), chunk.bytes].concat()))
            }
            (chunk, _) if !has_ended && (self.follow || chunk.is_some()) => Ok(None),
            (None, None) if !self.follow && self.offset == 0 => Err(ApiError::conflict(format!(
                "the log is on the node {node}, which does not answer. Start its agent"
            ))),
            (chunk, tail) => {
                let rest = Bytes(attempt.log_length.saturating_sub(self.offset));
                let what = match chunk {
                    Some(_) if self.offset > 0 => {
                        format!(
                            "\n[highwater: the last {rest} of this log were dropped, as the disk was nearly full."
                        )
                    }
                    Some(_) => format!(
                        "[highwater: the log cannot be had from {node}. It is older than --keep-logs, or the disk \
                         was nearly full."
                    ),
                    None => format!("[highwater: the log cannot be had from {node}."),
                };
                (self.offset, self.done) = (u64::MAX, !self.follow);
                let tail = tail.as_ref().map_or("]\n".into(), |tail| format!(" It ended with:]\n{tail}"));
                Ok(Some((what + &tail).into()))
            }
        }
    }

    /// `None` if the node does not answer, or is down and has left no logs here.
    async fn fetch(&self, attempt: &AttemptRecord) -> Result<Option<LogChunk>, ApiError> {
        let (node, request) = (
            attempt.shown.node.clone(),
            LogRequest { request: Uuid::new_v4(), attempt: attempt.id, offset: self.offset },
        );
        let (id, chunk) = (request.request, self.app.log_relay.expect(request.request));
        let asked = self
            .app
            .core
            .ask(move |core, _| core.scheduler.is_up(&node).then(|| core.links.request_log(node, request)));
        if asked.await?.is_none() {
            let (app, node, attempt, offset) =
                (self.app.clone(), attempt.shown.node.clone(), attempt.id, self.offset);
            let left =
                self.app.blocking(move |_| Ok(app.allocations.read_log(&node, attempt, offset))).await?;
            return Ok(
                left.map(|(offset, bytes)| LogChunk { position: LogPosition { request: id, offset }, bytes })
            );
        }
        Ok(tokio::time::timeout(NODE_PATIENCE, chunk).await.ok().and_then(Result::ok))
    }
}
