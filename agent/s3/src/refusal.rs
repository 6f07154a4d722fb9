//! Sees the server's answers before object_store does, and puts its errors into words.
//!
//! object_store's own messages quote the body of an answer, in which a server may repeat the credentials.

use std::error::Error;

use futures_util::future::BoxFuture;
use highwater_common::s3::{Cause, Fault};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

/// An answer other than a success.
#[derive(Debug, thiserror::Error)]
#[error("status {status} {code}")]
pub struct Refusal {
    pub status: u16,
    /// S3's name for the error. The answer to a HEAD has none.
    pub code: String,
    region: Option<String>,
}

/// Marks the answer about an object that is encrypted in such a way that its ETag is not its MD5.
#[derive(Clone, Copy)]
pub struct OpaqueEtag;

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Watcher(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Watcher(HttpClient);

fn as_name(text: &str) -> Option<String> {
    let is_name = text.len() <= 64 && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_name.then(|| text.into())
}

impl HttpService for Watcher {
    fn call<'own: 'call, 'call>(
        &'own self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>>
    where
        Self: 'call,
    {
        Box::pin(async move {
            let mut response = self.0.execute(request).await?;
            let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
            if response.status().is_success() {
                if header("x-amz-server-side-encryption").is_some_and(|way| way != "AES256")
                    || header("x-amz-server-side-encryption-customer-algorithm").is_some()
                {
                    response.extensions_mut().insert(OpaqueEtag);
                }
                return Ok(response);
            }
            let (status, region) =
                (response.status().as_u16(), header("x-amz-bucket-region").and_then(as_name));
            let body = response.into_body().bytes().await.unwrap_or_default();
            let body = String::from_utf8_lossy(&body);
            let code = body.split_once("<Code>").and_then(|(_, rest)| as_name(rest.split_once("</Code>")?.0));
            Err(HttpError::new(
                HttpErrorKind::Unknown,
                Refusal { status, code: code.unwrap_or_default(), region },
            ))
        })
    }
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source())
}

pub fn refusal_in(error: &object_store::Error) -> Option<&Refusal> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// `server` names where the request went.
pub fn explain(error: &object_store::Error, server: &str, is_signed: bool) -> Fault {
    if let Some(refusal) = refusal_in(error) {
        return refusal.explain(server, is_signed);
    } else if matches!(error, object_store::Error::InvalidPath { .. }) {
        let reason = "a key there has an empty part, `.`, `..` or a control character, so no file could stand for it. \
                      Rename that object, or name a narrower prefix";
        return Fault::new(Cause::Task, reason);
    } else if !causes(error).any(|cause| cause.is::<HttpError>()) {
        let reason =
            format!("the answer of {server} was not understood. Check that it is the address of an S3 API");
        return Fault::new(Cause::Passing, reason);
    }
    let innermost = causes(error).last().map(ToString::to_string).unwrap_or_default();
    if innermost.contains("certificate") {
        let reason =
            format!("{server} is not trusted: {innermost}. Name its CA's certificate in AWS_CA_BUNDLE");
        return Fault::new(Cause::Task, reason);
    }
    Fault::new(Cause::Passing, format!("the connection to {server} failed: {innermost}"))
}

impl Refusal {
    fn explain(&self, server: &str, is_signed: bool) -> Fault {
        let answer = format!("{server} answered {} {}", self.status, self.code).trim_end().to_owned();
        let (cause, reason) = match (self.status, self.code.as_str()) {
            (408 | 429 | 500 | 502.., _) | (_, "RequestTimeout" | "OperationAborted") => {
                (Cause::Passing, answer)
            }
            (_, "BadDigest" | "XAmzContentSHA256Mismatch" | "IncompleteBody") => (Cause::Passing, answer),
            (_, "NoSuchBucket") => (Cause::Task, format!("{server} has no such bucket")),
            (412 | 416, _) | (404, "NoSuchKey" | "") => (Cause::Changed, "it has changed meanwhile".into()),
            (_, "InvalidAccessKeyId") => {
                (Cause::Task, format!("{server} does not know the AWS_ACCESS_KEY_ID"))
            }
            (_, "SignatureDoesNotMatch") => {
                (Cause::Task, format!("{server} refuses the AWS_SECRET_ACCESS_KEY"))
            }
            (_, "ExpiredToken" | "InvalidToken") => {
                (Cause::Task, "the AWS_SESSION_TOKEN has expired, or is wrong. Renew it".into())
            }
            (_, "RequestTimeTooSkewed") => {
                (Cause::Node, format!("this node's clock is far from that of {server}"))
            }
            (_, "InvalidObjectState") => (Cause::Task, "it is archived. Restore it first".into()),
            (301, _) | (_, "AuthorizationHeaderMalformed") => {
                let region = self.region.as_deref().unwrap_or("the bucket's region");
                (Cause::Task, format!("its bucket is in another region. Set AWS_REGION to {region}"))
            }
            (401 | 403, _) if is_signed => {
                (Cause::Denied, "access is denied with the task's credentials".into())
            }
            (401 | 403, _) => {
                let reason = "access is denied without credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                              AWS_EC2_METADATA_DISABLED=false to use the instance's role";
                (Cause::Denied, reason.into())
            }
            _ => (Cause::Task, answer),
        };
        Fault { cause, reason }
    }
}
