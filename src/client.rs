//! Sends requests to a coordinator. It starts a local server if there is none, and again if that server has just
//! exited.

use std::borrow::Cow;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Address, Problem, Run, Submission};
use highwater_common::ids::RunId;
use highwater_common::link::LOCAL_DATA_SOCKET;
use highwater_common::workflow::Workflow;
use highwater_peers::Dialer;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::args::Target;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::local::{EnclosingTask, LocalServer, Purpose};
use crate::print::note;
use crate::remote::Remote;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for an answer, or for its next part. A coordinator takes some seconds to read a submission of a
/// million tasks.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const LOCAL_TRIES: u32 = 20;
/// How often a command asks again while it waits for a local server with lower limits to leave.
const TURN_INTERVAL: Duration = Duration::from_millis(250);

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The pairs of a query string.
pub type Query<'a> = &'a [(&'a str, String)];

pub struct Client {
    http: reqwest::Client,
    remote: Remote,
    local: Option<LocalServer>,
}

impl Client {
    pub fn connect(target: &Target) -> Result<Self, Failure> {
        Self::open(target, Purpose::default())
    }

    /// Connects for a command that starts tasks. With `detached`, a local server that this starts should outlive the
    /// user's login.
    pub fn connect_for(target: &Target, detached: bool) -> Result<Self, Failure> {
        Self::open(target, Purpose { starts_tasks: true, detached, uses_gpus: false })
    }

    /// Connects in order to run a workflow. If the workflow uses GPUs, a local server must have the GPUs of this
    /// shell.
    pub fn connect_to_run(target: &Target, detached: bool, workflow: &Workflow) -> Result<Self, Failure> {
        Self::open(target, purpose_of_run(workflow, detached))
    }

    /// Like [`Self::connect_to_run`], for a command that waits for its run unless it is `detached`. Inside a task,
    /// such a command gets a server that is part of the task.
    pub async fn connect_to_start(
        target: &Target,
        detached: bool,
        workflow: &Workflow,
    ) -> Result<Self, Failure> {
        let purpose = purpose_of_run(workflow, detached);
        match server_in_task(target, purpose).await? {
            Some(server) => Self::in_task(server),
            None => Self::open(target, purpose),
        }
    }

    /// Inside a task that has run a workflow, this connects to the server that has that run.
    pub async fn connect_to_retry(target: &Target, detached: bool) -> Result<Self, Failure> {
        let purpose = Purpose { starts_tasks: true, detached, uses_gpus: false };
        match server_in_task(target, purpose).await?.filter(LocalServer::has_served_task) {
            Some(server) => Self::in_task(server),
            None => Self::open(target, purpose),
        }
    }

    fn in_task(server: LocalServer) -> Result<Self, Failure> {
        let remote = server.find_or_start()?;
        note(format_args!(
            "Note: This run is part of the task that starts it. Other commands find it with --state-dir {}",
            server.state_dir().display()
        ));
        Ok(Self { http: http_client(&remote, Some(READ_TIMEOUT))?, remote, local: Some(server) })
    }

    async fn knows_any(&mut self, runs: &[String]) -> Result<bool, Failure> {
        for run in runs {
            match self.get::<Run>(&["runs", run], &[]).await {
                Ok(_) => return Ok(true),
                Err(Failure::BadInput(_)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(false)
    }

    fn open(target: &Target, purpose: Purpose) -> Result<Self, Failure> {
        let (remote, local) = match target {
            Target::Remote { url, token_file, trust } => (Remote::new(url, token_file, trust)?, None),
            Target::Local { state_dir } => {
                let server = LocalServer::new(state_dir.as_deref(), purpose)?;
                (server.find_or_start()?, Some(server))
            }
        };
        Ok(Self { http: http_client(&remote, Some(READ_TIMEOUT))?, remote, local })
    }

    /// Has all further requests wait for their answers without a limit, or with the usual one again.
    pub fn set_patient(&mut self, is_patient: bool) -> Result<(), Failure> {
        self.http = http_client(&self.remote, (!is_patient).then_some(READ_TIMEOUT))?;
        Ok(())
    }

    /// Returns true if tasks run on this machine, under this user's local server.
    pub fn is_local(&self) -> bool {
        self.local.as_ref().is_some_and(LocalServer::runs_tasks)
    }

    /// The address changes when a local server has had to be started again.
    pub fn url(&self) -> &Url {
        &self.remote.url
    }

    /// Returns a way to reach the nodes of this coordinator.
    pub fn dialer(&self) -> Dialer {
        let dialer = Dialer::new(Arc::new(self.remote.uplink()));
        match &self.local {
            Some(server) => dialer.with_local_socket(server.state_dir().join(LOCAL_DATA_SOCKET)),
            None => dialer,
        }
    }

    /// Says how another program can reach the same coordinator.
    pub fn address(&self, run: Option<RunId>) -> Address {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        Address {
            run,
            url: self.remote.url.as_str().trim_end_matches('/').into(),
            token_file: absolute(&self.remote.token_file),
            ca_file: self.remote.ca_file.as_deref().map(absolute),
            local: self.is_local(),
        }
    }

    /// Sends a request at most once, even if a local server has to be started again before another can be answered.
    pub async fn send_once<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Failure> {
        let request = self.http.request(method, self.url_of(path)).bearer_auth(&self.remote.token);
        match complete(request).send().await {
            Ok(response) if response.status().is_success() => self.decode(response).await,
            Ok(response) => Err(self.refusal(response).await),
            Err(error) => Err(self.unreachable(&error)),
        }
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &[&str], query: Query<'_>) -> Result<T, Failure> {
        self.json(Method::GET, path, |request| request.query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        self.json(Method::POST, path, |request| request.json(body)).await
    }

    /// Like [`Self::post`], for a request whose answer takes as long as a node needs to look at a project's files.
    pub async fn post_patiently<T: DeserializeOwned>(
        &mut self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        let timed = std::mem::replace(&mut self.http, http_client(&self.remote, None)?);
        let answer = self.post(path, body).await;
        self.http = timed;
        answer
    }

    pub async fn delete<T: DeserializeOwned>(&mut self, path: &[&str]) -> Result<T, Failure> {
        self.json(Method::DELETE, path, |request| request).await
    }

    pub async fn submit(&mut self, submission: &Submission) -> Result<Run, Failure> {
        let (key, mut submission) = (Uuid::new_v4().to_string(), Cow::Borrowed(submission));
        if let Some(task) = self.local.as_ref().and_then(LocalServer::enclosing_task)
            && let Some(caller) = &mut submission.to_mut().caller
        {
            task.hand_down(caller);
        }
        self.json(Method::POST, &["submissions"], |request| {
            request.header("Idempotency-Key", &key).json(&submission)
        })
        .await
    }

    /// Sends a GET whose body may be silent for hours, such as a log that is being followed.
    pub async fn stream(&mut self, path: &[&str], query: Query<'_>) -> Result<Response, Failure> {
        self.send_patiently(Method::GET, path, |request| request.query(query)).await
    }

    /// Like [`Self::send`], but without a timeout for reading the answer.
    pub async fn send_patiently(
        &mut self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let timed = std::mem::replace(&mut self.http, http_client(&self.remote, None)?);
        let response = self.send(method, path, complete).await;
        self.http = timed;
        response
    }

    async fn json<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Failure> {
        let response = self.send(method, path, complete).await?;
        self.decode(response).await
    }

    async fn decode<T: DeserializeOwned>(&self, response: Response) -> Result<T, Failure> {
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|error| {
            Failure::Unreachable(format!(
                "{} did not answer as a coordinator of this version does: {error}",
                self.remote.url
            ))
        })
    }

    /// Sends a request to the route `/api/v1/PATH`. `complete` adds the query, the headers and the body.
    pub async fn send(
        &mut self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let (mut tries, mut interruption) = (0, None);
        loop {
            let request =
                self.http.request(method.clone(), self.url_of(path)).bearer_auth(&self.remote.token);
            let outcome = match complete(request).send().await {
                Ok(response) if response.status().is_success() => Ok(response),
                Ok(response) if response.status() == StatusCode::LOCKED && self.local.is_some() => {
                    await_turn(self.refusal(response).await, &mut interruption).await?;
                    continue;
                }
                Ok(response) => Err(self.refusal(response).await),
                Err(error) => Err(self.unreachable(&error)),
            };
            tries += 1;
            match (&outcome, &self.local) {
                (Err(Failure::Unreachable(_)), Some(server)) if tries < LOCAL_TRIES => {
                    tokio::time::sleep(Duration::from_millis(10) * tries).await;
                    self.remote = server.find_or_start()?;
                }
                _ => return outcome,
            }
        }
    }

    /// The parts are escaped here, because `Url` itself would drop any tab or line break in a file's name.
    fn url_of(&self, path: &[&str]) -> Url {
        let mut url = self.remote.url.clone();
        let mut whole = format!("{}/api/v1", url.path().trim_end_matches('/'));
        for part in path.iter().filter(|part| !matches!(**part, "." | "..")) {
            whole += &format!("/{}", utf8_percent_encode(part, ESCAPED_IN_PATH));
        }
        url.set_path(&whole);
        url
    }

    async fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        match response.json::<Problem>().await {
            Ok(Problem { run: Some(earlier), .. }) => Failure::Behind(earlier),
            Ok(problem) if status == StatusCode::GONE => Failure::Gone(problem.detail),
            Ok(problem) if status.is_client_error() => Failure::BadInput(problem.detail),
            Ok(problem) if status == StatusCode::INTERNAL_SERVER_ERROR => Failure::Internal(problem.detail),
            Ok(problem) => Failure::Unreachable(problem.detail),
            Err(_) => Failure::Unreachable(format!(
                "{} answered {status}, and not as a coordinator does",
                self.remote.url
            )),
        }
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let mut cause = root_cause(error);
        if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
            cause += ". Give --ca-file the ca.crt of its state directory";
        }
        Failure::Unreachable(format!("cannot reach the coordinator at {}: {cause}", self.remote.url))
    }
}

fn purpose_of_run(workflow: &Workflow, detached: bool) -> Purpose {
    let uses_gpus = workflow.all_settings().any(|settings| settings.resources.contains_key("gpu"));
    Purpose { starts_tasks: true, detached, uses_gpus }
}

/// Returns a server for a command that would otherwise wait, inside a task, for room that this task may be holding.
/// The room of another cluster is no such room.
async fn server_in_task(target: &Target, purpose: Purpose) -> Result<Option<LocalServer>, Failure> {
    let Some(task) = EnclosingTask::find().filter(|_| !purpose.detached) else { return Ok(None) };
    let (state_dir, is_cluster) = match target {
        Target::Remote { .. } => (None, true),
        Target::Local { state_dir } => {
            let usual = LocalServer::new(state_dir.as_deref(), purpose);
            (state_dir.as_deref(), usual.is_ok_and(|usual| !usual.runs_tasks()))
        }
    };
    if is_cluster && !Client::connect(target)?.knows_any(&task.runs).await? {
        return Ok(None);
    }
    LocalServer::in_task(state_dir, purpose, &task).map(Some)
}

/// Pauses before a request is sent again, and prints `cause` before the first pause. Ctrl-C and TERM end the wait,
/// with `cause` as the error.
async fn await_turn(cause: Failure, interruption: &mut Option<Signals>) -> Result<(), Failure> {
    let signals = match interruption {
        Some(signals) => signals,
        None => {
            let signals = interruption.insert(Signals::stop()?);
            note(format_args!("Waiting, because {cause}."));
            signals
        }
    };
    tokio::select! {
        () = tokio::time::sleep(TURN_INTERVAL) => Ok(()),
        _ = signals.next() => Err(cause),
    }
}

fn http_client(remote: &Remote, read_timeout: Option<Duration>) -> Result<reqwest::Client, Failure> {
    let mut builder = remote.http().connect_timeout(CONNECT_TIMEOUT);
    if let Some(timeout) = read_timeout {
        builder = builder.read_timeout(timeout);
    }
    builder.build().map_err(|error| {
        Failure::BadInput(format!(
            "cannot set up TLS: {}. Name the coordinator's CA with --ca-file",
            root_cause(&error)
        ))
    })
}

/// Returns the innermost cause of an error, because reqwest's own message says only that a request failed.
pub fn root_cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.unwrap_or(error).to_string()
}
