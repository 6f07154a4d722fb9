//! `/api/v1/runs/{id}/tasks/{task}/log`. Logs stay on their nodes, and are fetched chunk by chunk.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::Subject;
use highwater_common::units::Bytes;
use highwater_scheduler::records::AttemptRecord;
use serde::Deserialize;
use utoipa::IntoParams;

use super::guard::InProgress;
use super::problem::Refusal;
use super::relay::NoAnswer;
use super::{ApiError, App, extract, tasks};
use crate::auth::Identity;
use crate::event_loop::Stopped;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(150);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The attempt, counted from 1. The default is the latest.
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
        let made = record.as_ref().map_or(0, |task| task.attempts);
        let has_ended = record.as_ref().is_some_and(|task| task.state.has_ended());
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
        is_attempt_named: named.is_some(),
        done: false,
    };
    // Without `follow`, the first piece is fetched before the response starts. A log that cannot be had then gives an
    // error, and not a broken body.
    let first = if follow { Some(Vec::new()) } else { reader.next().await? };
    let pieces = futures_util::stream::try_unfold((first, reader), |(first, mut reader)| async move {
        let piece = if first.is_some() { first } else { reader.next().await? };
        Ok::<_, ApiError>(piece.map(|piece| (piece, (None, reader))))
    });
    let headers =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

/// Reads the log of one attempt and, under `follow`, the logs of the attempts after it.
struct Reader {
    app: Arc<App>,
    run: RunId,
    task: TaskId,
    number: u32,
    offset: u64,
    follow: bool,
    /// True if the request named an attempt. The reader then does not go on to later attempts.
    is_attempt_named: bool,
    done: bool,
    _in_progress: InProgress,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        while !self.done {
            let (run, task, number) = (self.run, self.task, self.number);
            // The task's state is read before its attempts. If the task has ended, the attempts that are read next
            // are final.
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
            if let Some(later) = attempts
                .iter()
                .find(|later| later.id.number > number && self.follow && !self.is_attempt_named)
            {
                (self.number, self.offset) = (later.id.number, 0);
                return Ok(Some(format!("[highwater: attempt {}]\n", self.number).into()));
            }
            self.done = !self.follow
                || task_has_ended
                || (self.is_attempt_named && attempt.is_some() && attempt_has_ended);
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

    /// Returns the next piece of an attempt's log, or `None` at the log's present end.
    async fn read(&mut self, attempt: &AttemptRecord) -> Result<Option<Vec<u8>>, ApiError> {
        let has_ended = attempt.shown.outcome.is_some();
        if has_ended && self.offset >= attempt.log_length {
            return Ok(None);
        }
        let chunk = self.fetch(attempt).await?;
        let has_answered = chunk.is_some();
        if let Some((start, bytes)) = chunk.filter(|(_, bytes)| !bytes.is_empty()) {
            return Ok(Some(self.advance(start, bytes)));
        }
        if !has_ended && (self.follow || has_answered) {
            return Ok(None);
        }
        if !has_answered && attempt.shown.log_tail.is_none() && !self.follow && self.offset == 0 {
            let node = &attempt.shown.node;
            return Err(ApiError::conflict(format!(
                "the log is on the node {node}, which does not answer. Start its agent"
            )));
        }
        let explanation = self.explain_missing_rest(attempt, has_answered);
        self.offset = u64::MAX;
        self.done = !self.follow;
        Ok(Some(explanation.into()))
    }

    /// Moves past a chunk, and returns its bytes. A mark goes before them if the node dropped part of the log there.
    fn advance(&mut self, start: u64, bytes: Vec<u8>) -> Vec<u8> {
        let dropped = Bytes(start.saturating_sub(self.offset));
        self.offset = start.max(self.offset).saturating_add(bytes.len() as u64);
        if dropped == Bytes::ZERO {
            return bytes;
        }
        [format!("\n[highwater: {dropped} of this log were dropped here]\n").into_bytes(), bytes].concat()
    }

    /// Says why the rest of a log cannot be had, followed by the end of the log if the store has that.
    fn explain_missing_rest(&self, attempt: &AttemptRecord, has_answered: bool) -> String {
        let (node, rest) = (&attempt.shown.node, Bytes(attempt.log_length.saturating_sub(self.offset)));
        let cause = if !has_answered {
            format!("[highwater: the log cannot be had from {node}.")
        } else if self.offset > 0 {
            format!("\n[highwater: the last {rest} of this log were dropped, as the disk was nearly full.")
        } else {
            format!(
                "[highwater: the log cannot be had from {node}. It is older than --keep-logs, or the disk was \
                 nearly full."
            )
        };
        match &attempt.shown.log_tail {
            Some(tail) => format!("{cause} It ended with:]\n{tail}"),
            None => format!("{cause}]\n"),
        }
    }

    /// Returns the next chunk and the offset at which it starts. It returns `None` if the node does not answer, or is
    /// down and is not a Slurm allocation that has left its logs in the shared folder.
    async fn fetch(&self, record: &AttemptRecord) -> Result<Option<(u64, Vec<u8>)>, ApiError> {
        let (node, attempt, offset) = (record.shown.node.clone(), record.id, self.offset);
        match self.app.log_relay.ask(&self.app.core, &node, Subject::Log { attempt, offset }).await? {
            Ok(chunk) => Ok(Some((chunk.position.offset, chunk.bytes))),
            Err(NoAnswer::Silent) => Ok(None),
            Err(NoAnswer::Down) => {
                let app = self.app.clone();
                self.app.blocking(move |_| Ok(app.allocations.read_log(&node, attempt, offset))).await
            }
        }
    }
}
