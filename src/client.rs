//! Requests to a coordinator. A local one is started when it is needed, and again if it has just left.

use std::error::Error;
use std::time::Duration;

use highwater_common::api::{Problem, Run, Submission};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::args::{Target, read_token};
use crate::failure::Failure;
use crate::local::LocalServer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For an answer, or for its next part. A submission of a million tasks takes some seconds to read.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const LOCAL_TRIES: u32 = 20;

/// The pairs of a query string.
pub type Query<'a> = &'a [(&'a str, String)];

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
    local: Option<LocalServer>,
}

impl Client {
    pub fn connect(target: &Target) -> Result<Self, Failure> {
        Self::connect_for(target, false)
    }

    /// `detached`: a local server that this starts should outlive the user's login.
    pub fn connect_for(target: &Target, detached: bool) -> Result<Self, Failure> {
        let ((url, token), local) = match target {
            Target::Remote { url, token_file } => ((parse_url(url)?, read_token(token_file)?), None),
            Target::Local { state_dir } => {
                let server = LocalServer::new(state_dir.as_deref(), detached)?;
                (server.find_or_start()?, Some(server))
            }
        };
        Ok(Self { http: http_client(Some(READ_TIMEOUT))?, url, token, local })
    }

    /// Whether tasks run beside this process, under a server of this user's.
    pub fn is_local(&self) -> bool {
        self.local.as_ref().is_some_and(LocalServer::runs_tasks)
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

    pub async fn submit(&mut self, submission: &Submission) -> Result<Run, Failure> {
        let key = Uuid::new_v4().to_string();
        self.json(Method::POST, &["submissions"], |request| {
            request.header("Idempotency-Key", &key).json(submission)
        })
        .await
    }

    /// For a body that may rightly be silent for hours.
    pub async fn stream(&mut self, path: &[&str], query: Query<'_>) -> Result<Response, Failure> {
        let timed = std::mem::replace(&mut self.http, http_client(None)?);
        let response = self.send(Method::GET, path, |request| request.query(query)).await;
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
                self.url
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
        let mut tries = 0;
        loop {
            let mut url = self.url.clone();
            _ = url
                .path_segments_mut()
                .map(|mut segments| _ = segments.pop_if_empty().extend(["api", "v1"]).extend(path));
            let outcome = match complete(self.http.request(method.clone(), url).bearer_auth(&self.token))
                .send()
                .await
            {
                Ok(response) if response.status().is_success() => Ok(response),
                Ok(response) => Err(self.refusal(response).await),
                Err(error) => Err(self.unreachable(&error)),
            };
            tries += 1;
            match (&outcome, &self.local) {
                (Err(Failure::Unreachable(_)), Some(server)) if tries < LOCAL_TRIES => {
                    tokio::time::sleep(Duration::from_millis(10) * tries).await;
                    (self.url, self.token) = server.find_or_start()?;
                }
                _ => return outcome,
            }
        }
    }

    async fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        match response.json::<Problem>().await {
            Ok(problem) if status.is_client_error() => Failure::BadInput(problem.detail),
            Ok(problem) if status == StatusCode::INTERNAL_SERVER_ERROR => Failure::Internal(problem.detail),
            Ok(problem) => Failure::Unreachable(problem.detail),
            Err(_) => {
                Failure::Unreachable(format!("{} answered {status}, and not as a coordinator does", self.url))
            }
        }
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let root = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
        let cause = root.map(ToString::to_string).unwrap_or_default();
        Failure::Unreachable(format!("cannot reach the coordinator at {}: {cause}", self.url))
    }
}

fn http_client(read_timeout: Option<Duration>) -> Result<reqwest::Client, Failure> {
    // reqwest would send even a loopback request, and its token, to a proxy named in the environment.
    let builder = reqwest::Client::builder().no_proxy().tcp_nodelay(true).connect_timeout(CONNECT_TIMEOUT);
    read_timeout
        .into_iter()
        .fold(builder, reqwest::ClientBuilder::read_timeout)
        .build()
        .map_err(Failure::internal)
}

pub fn parse_url(text: &str) -> Result<Url, Failure> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.has_host());
    url.ok_or_else(|| {
        Failure::BadInput(format!(
            "`{text}` is not a coordinator's URL. Write one like http://127.0.0.1:7420"
        ))
    })
}
