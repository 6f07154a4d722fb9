//! How an agent reaches its coordinator: a trait, and its implementation over HTTP.

use std::error::Error;
use std::time::Duration;

use highwater_common::api::Problem;
use highwater_common::link::{LOG_ROUTE, LONGEST_POLL, LogChunk, Orders, REVISION, Report, exchange_route};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// An exchange may take this much longer than the coordinator may hold its answer back.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Carries an agent's messages. Several calls may be in flight at once, and any may be dropped.
pub trait Link: Send + Sync + 'static {
    fn exchange(&self, report: Report) -> impl Future<Output = Result<Orders, LinkError>> + Send;
    fn send_log(&self, chunk: LogChunk) -> impl Future<Output = Result<(), LinkError>> + Send;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The agent tries again.
    #[error("cannot reach the coordinator: {0}")]
    Unreachable(String),
    /// An agent exits on this error if it was never accepted and has no attempts.
    #[error("the coordinator refused this agent: {0}")]
    Refused(String),
    /// Another agent has this node's name. This agent tries again, since the other's lease may run out.
    #[error("the coordinator refused this agent's name: {0}")]
    NameInUse(String),
    /// The address or the token cannot be used at all.
    #[error("{0}")]
    Unusable(String),
}

/// A link to a coordinator's REST API.
#[derive(Clone, Debug)]
pub struct HttpLink {
    client: Client,
    exchange: Url,
    logs: Url,
}

impl HttpLink {
    /// `client` must already be set up with the certificates to trust.
    pub fn new(client: ClientBuilder, url: &str, token: &str) -> Result<Self, LinkError> {
        let route = |route: &str| {
            Url::parse(&format!("{}{route}", url.trim_end_matches('/')))
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| {
                    LinkError::Unusable(format!(
                        "`{url}` is not a coordinator's address. Give one like http://127.0.0.1:7420"
                    ))
                })
        };
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| {
            LinkError::Unusable("the token is not one line of text. Use the coordinator's agent.token".into())
        })?;
        bearer.set_sensitive(true);
        let client = client
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(LONGEST_POLL + ANSWER_TIMEOUT)
            .build()
            .map_err(|error| LinkError::Unusable(format!("cannot set up an HTTP client: {error}")))?;
        Ok(Self { client, exchange: route(&exchange_route(REVISION))?, logs: route(LOG_ROUTE)? })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, LinkError> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let detail = match response.json::<Problem>().await {
            Ok(problem) => problem.detail,
            Err(_) => format!("{} answered {status}", self.origin()),
        };
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => LinkError::Refused(detail),
            StatusCode::NOT_FOUND => LinkError::Refused(format!(
                "{} runs an older Highwater than this agent, or is not a coordinator. Upgrade the coordinator first",
                self.origin()
            )),
            StatusCode::CONFLICT => LinkError::NameInUse(detail),
            _ => LinkError::Unreachable(detail),
        })
    }

    /// reqwest's own message says only that a request failed; the reason is at the end of its chain.
    fn unreachable(&self, error: &reqwest::Error) -> LinkError {
        let mut cause: &dyn Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        LinkError::Unreachable(format!("{}: {cause}", self.origin()))
    }

    fn origin(&self) -> String {
        self.exchange.origin().ascii_serialization()
    }
}

impl Link for HttpLink {
    async fn exchange(&self, report: Report) -> Result<Orders, LinkError> {
        let response = self.send(self.client.post(self.exchange.clone()).json(&report)).await?;
        response.json().await.map_err(|error| self.unreachable(&error))
    }

    async fn send_log(&self, chunk: LogChunk) -> Result<(), LinkError> {
        let request = self.client.post(self.logs.clone()).query(&chunk.position).body(chunk.bytes);
        self.send(request).await.map(drop)
    }
}
