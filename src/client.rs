//! Requests to a coordinator. A local one is started when it is needed, and again if it has just left.

use std::error::Error;
use std::time::Duration;

use highwater_common::api::{Problem, Run, Submission};
use highwater_common::workflow::Workflow;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::args::Target;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::local::{LocalServer, Purpose};
use crate::print::note;
use crate::remote::Remote;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For an answer, or for its next part. A submission of a million tasks takes some seconds to read.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const LOCAL_TRIES: u32 = 20;
/// How often a command asks again while it waits for a local server with lower limits to leave.
const TURN_INTERVAL: Duration = Duration::from_millis(250);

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

    /// For a command that starts tasks. `detached`: a local server that this starts should outlive the user's login.
    pub fn connect_for(target: &Target, detached: bool) -> Result<Self, Failure> {
        Self::open(target, Purpose { starts_tasks: true, detached, uses_gpus: false })
    }

    /// A local server must have this shell's GPUs if the workflow uses any.
    pub fn connect_to_run(target: &Target, detached: bool, workflow: &Workflow) -> Result<Self, Failure> {
        let uses_gpus = workflow.all_settings().any(|settings| settings.resources.contains_key("gpu"));
        Self::open(target, Purpose { starts_tasks: true, detached, uses_gpus })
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

    /// Whether tasks run beside this process, under a server of this user's.
    pub fn is_local(&self) -> bool {
        self.local.as_ref().is_some_and(LocalServer::runs_tasks)
    }

    /// It changes when a local server has had to be started again.
    pub fn url(&self) -> &reqwest::Url {
        &self.remote.url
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

    pub async fn delete<T: DeserializeOwned>(&mut self, path: &[&str]) -> Result<T, Failure> {
        self.json(Method::DELETE, path, |request| request).await
    }

    pub async fn submit(&mut self, submission: &Submission) -> Result<Run, Failure> {
        let key = Uuid::new_v4().to_string();
        self.json(Method::POST, &["submissions"], |request| {
            request.header("Idempotency-Key", &key).json(submission)
        })
        .await
    }

    /// For a body that may rightly be silent for hours.
    pub async fn stream(&mut self, path: &[&str], query: Query<'_>) -> Result<Response, Failure> {
        self.send_patiently(Method::GET, path, |request| request.query(query)).await
    }

    /// Like [`Self::send`], for an answer that takes as long as its request is large.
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
        let body = self
            .send(method, path, complete)
            .await?
            .bytes()
            .await
            .map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|error| {
            Failure::Unreachable(format!(
                "{} did not answer as a coordinator of this version does: {error}",
                self.remote.url
            ))
        })
    }

    /// `path` follows `/api/v1`. Each of its parts is escaped.
    pub async fn send(
        &mut self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let (mut tries, mut interruption) = (0, None);
        loop {
            let mut url = self.remote.url.clone();
            _ = url
                .path_segments_mut()
                .map(|mut segments| _ = segments.pop_if_empty().extend(["api", "v1"]).extend(path));
            let outcome =
                match complete(self.http.request(method.clone(), url).bearer_auth(&self.remote.token))
                    .send()
                    .await
                {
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

    async fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        match response.json::<Problem>().await {
            Ok(Problem { run: Some(earlier), .. }) => Failure::Behind(earlier),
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

/// Pauses before a request is sent again, and says why the first time. Ctrl-C and TERM end the wait with `cause`.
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
    let builder = remote.http().connect_timeout(CONNECT_TIMEOUT);
    read_timeout.into_iter().fold(builder, reqwest::ClientBuilder::read_timeout).build().map_err(|error| {
        Failure::BadInput(format!(
            "cannot set up TLS: {}. Name the coordinator's CA with --ca-file",
            root_cause(&error)
        ))
    })
}

/// reqwest's own message says only that a request failed.
fn root_cause(error: &reqwest::Error) -> String {
    let root = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
    root.map(ToString::to_string).unwrap_or_default()
}
