//! A client for each bucket, whose calls outlast passing faults.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_common::s3::{Cause, Fault, Object};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::{OBJECTS_FOLDER, Remote};
use object_store::aws::{AmazonS3, AmazonS3Builder, resolve_bucket_region};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectMeta, ObjectStoreExt, RetryConfig};
use tokio::sync::Mutex;

use crate::refusal::{self, Connector, refusal_in};
use crate::settings::{Credentials, Settings};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long a server may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait for the answer to an upload includes the time that its body takes.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Reading,
    Writing,
}

/// The buckets that one request deals with.
pub struct Buckets<'a> {
    pub settings: &'a Settings,
    pub tries: u32,
    pub clients: &'a Clients,
    /// The fault after which a call has given up. Later calls then fail at once, and do not each wait as long again.
    pub outage: Arc<OnceLock<Fault>>,
}

/// The clients, and so their connections, are kept from one request to the next.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<(String, Purpose), AmazonS3>>);

#[derive(Clone)]
pub struct Bucket {
    pub store: AmazonS3,
    name: String,
    /// It is empty for AWS.
    endpoint: String,
    is_signed: bool,
    tries: u32,
    outage: Arc<OnceLock<Fault>>,
}

fn bad_setting(reason: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Task, reason)
}

fn client_options(settings: &Settings, purpose: Purpose) -> Result<ClientOptions, Fault> {
    let is_plain = settings.endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    let mut options = ClientOptions::new()
        .with_allow_http(is_plain)
        // Loading the certificates takes longer than most requests on a local network.
        .with_no_system_certificates(is_plain && settings.credentials != Credentials::Role)
        .with_timeout_disabled()
        .with_read_timeout(if purpose == Purpose::Writing { UPLOAD_TIMEOUT } else { READ_TIMEOUT });
    if let Some(path) = &settings.ca_bundle {
        let pem = std::fs::read(path);
        let pem =
            pem.map_err(|error| bad_setting(format!("the AWS_CA_BUNDLE {path} cannot be read: {error}")))?;
        let all = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
        let all =
            all.ok_or_else(|| bad_setting(format!("the AWS_CA_BUNDLE {path} has no PEM certificate")))?;
        options = all.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    Ok(options)
}

async fn connect(settings: &Settings, bucket: &str, purpose: Purpose) -> Result<AmazonS3, Fault> {
    let options = client_options(settings, purpose)?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_client_options(options.clone())
        .with_http_connector(Connector)
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        .with_virtual_hosted_style_request(settings.is_virtual_hosted);
    for (name, value) in &settings.passed_on {
        builder = builder.with_config(name.to_lowercase().parse().map_err(bad_setting)?, value);
    }
    builder = match &settings.credentials {
        Credentials::Keys { id, secret, token } => {
            token.iter().fold(builder.with_access_key_id(id).with_secret_access_key(secret), |it, token| {
                it.with_token(token)
            })
        }
        Credentials::Role => builder,
        // With keys, even unused ones, object_store never looks for others.
        Credentials::None => {
            builder.with_skip_signature(true).with_access_key_id("").with_secret_access_key("")
        }
    };
    let mut region = settings.region.clone();
    if let Some(mut url) = settings.endpoint.clone() {
        let host = url.host_str().unwrap_or_default().to_owned();
        if settings.is_virtual_hosted && url.set_host(Some(&format!("{bucket}.{host}"))).is_err() {
            return Err(bad_setting("AWS_VIRTUAL_HOSTED_STYLE_REQUEST needs an endpoint with a host name"));
        }
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    } else if region.is_none() {
        region = resolve_bucket_region(bucket, &options).await.ok();
    }
    builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
    // The error could quote a key for encryption.
    builder.build().map_err(|_| {
        bad_setting(
            "no S3 client can be set up. Check the AWS variables, and that this node has CA certificates",
        )
    })
}

impl Buckets<'_> {
    /// Returns the bucket and the key that a local path stands for.
    pub async fn locate<'p>(&self, path: &'p str, purpose: Purpose) -> Result<(Bucket, &'p str), Fault> {
        let Some(remote @ Remote::Object { bucket, key }) = Remote::at(path) else {
            return Err(bad_setting("it is not in S3"));
        };
        remote.check().map_err(bad_setting)?;
        let (mut clients, id) = (self.clients.0.lock().await, (bucket.to_owned(), purpose));
        let store = match clients.get(&id) {
            Some(store) => store.clone(),
            None => clients.entry(id).or_insert(connect(self.settings, bucket, purpose).await?).clone(),
        };
        let endpoint = self.settings.endpoint.as_ref().map_or("", |url| url.as_str().trim_end_matches('/'));
        let bucket = Bucket {
            store,
            name: bucket.into(),
            endpoint: endpoint.into(),
            is_signed: self.settings.credentials != Credentials::None,
            tries: self.settings.tries.unwrap_or(self.tries),
            outage: self.outage.clone(),
        };
        Ok((bucket, key))
    }
}

/// `key` has been checked by [`Buckets::locate`].
pub fn location(key: &str) -> Path {
    Path::parse(key).unwrap_or_default()
}

impl Bucket {
    /// Makes a call, and makes it again after each passing fault until the tries are used up.
    pub async fn persist<T, F>(&self, call: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let server = if self.endpoint.is_empty() { "AWS" } else { &self.endpoint };
        let (mut pause, mut tries_left) = (FIRST_PAUSE, self.tries);
        loop {
            if let Some(fault) = self.outage.get() {
                return Err(fault.clone());
            }
            let fault = match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => refusal::explain(&error, server, self.is_signed),
            };
            tries_left = tries_left.saturating_sub(1);
            if fault.cause != Cause::Passing {
                return Err(fault);
            } else if tries_left == 0 {
                return Err(self.outage.get_or_init(|| fault).clone());
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub fn path_of(&self, key: &str) -> String {
        format!("{OBJECTS_FOLDER}{}/{key}", self.name)
    }

    pub fn object(&self, key: &str, size: u64, etag: Option<&str>, modified_s: i64) -> Object {
        let etag = etag.map(|etag| etag.trim_matches('"').to_owned()).filter(|etag| !etag.is_empty());
        Object {
            path: self.path_of(key),
            size: Bytes(size),
            etag,
            modified_s,
            endpoint: self.endpoint.clone(),
        }
    }

    pub fn described(&self, meta: &ObjectMeta) -> Object {
        self.object(meta.location.as_ref(), meta.size, meta.e_tag.as_deref(), meta.last_modified.timestamp())
    }

    /// Returns `None` if there is no such object.
    pub async fn head(&self, key: &str) -> Result<Option<Object>, Fault> {
        let location = &location(key);
        self.persist(|| async move {
            match self.store.head(location).await {
                Err(error) if refusal_in(&error).is_some_and(|refusal| refusal.status == 404) => Ok(None),
                answer => answer.map(|meta| Some(self.described(&meta))),
            }
        })
        .await
    }

    pub async fn page(
        &self,
        prefix: &str,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult, Fault> {
        let page = self.persist(|| self.store.list_paginated(Some(prefix), options.clone())).await;
        page.map_err(|fault| match fault.cause {
            Cause::Changed => bad_setting("its bucket was not found. Check its name, and AWS_ENDPOINT_URL"),
            _ => fault,
        })
    }

    /// Makes a request whose answer says what is wrong with the bucket or the credentials, if anything is.
    pub async fn check_access(&self, key: &str) -> Result<(), Fault> {
        match self.page(key, PaginatedListOptions { max_keys: Some(1), ..Default::default() }).await {
            // Credentials may allow reading or writing, and no listing.
            Err(fault) if fault.cause != Cause::Denied => Err(fault),
            _ => Ok(()),
        }
    }
}
