//! Parses the parts of a request that several routes have in common.

use std::path::Path;
use std::time::Duration;

use highwater_common::ids::RunId;
use highwater_common::units::duration;
use highwater_common::workflow::MAX_PATH_BYTES;
use serde::de::DeserializeOwned;

use super::{ApiError, App};
use crate::auth::Identity;
use crate::store::RunLookup;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 10_000;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Reads a body as JSON whatever its `Content-Type`, since curl sends a form's type by default.
pub fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::bad_request(format!("the body is not the JSON expected: {error}")))
}

pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=LARGEST_PAGE => Ok(limit),
        _ => Err(ApiError::bad_request(format!("limit must be from 1 to {LARGEST_PAGE}"))),
    }
}

pub fn bad_cursor<E>(_: E) -> ApiError {
    ApiError::bad_request("after must be the `next` of an earlier page")
}

pub fn wait(text: Option<&str>) -> Result<Duration, ApiError> {
    let wait = text
        .map(duration::parse)
        .transpose()
        .map_err(|error| ApiError::bad_request(format!("wait: {error}")))?;
    Ok(wait.unwrap_or_default().min(LONGEST_WAIT))
}

/// Finds the run that `text` names: by its whole id, by the start of its id, or as `last` for the caller's newest
/// run.
pub async fn run_id(app: &App, caller: &Identity, text: String) -> Result<RunId, ApiError> {
    if let Ok(id) = text.parse() {
        return Ok(RunId(id));
    }
    let owner = caller.owner.clone();
    app.blocking(move |store| {
        if text.eq_ignore_ascii_case("last") {
            let own =
                store.runs(None).find(|entry| entry.as_ref().map_or(true, |(_, run)| run.owner == owner));
            return Ok(own.ok_or_else(|| ApiError::not_found("you have no runs yet"))??.1.id);
        }
        match store.find_run(&text.to_lowercase().replace('-', ""))? {
            RunLookup::Found(id) => Ok(id),
            RunLookup::Missing => Err(no_such_run(&text)),
            RunLookup::Ambiguous => {
                Err(ApiError::bad_request(format!("several runs' ids start with {text}. Give more of it")))
            }
        }
    })
    .await
}

pub fn no_such_run(id: &impl std::fmt::Display) -> ApiError {
    ApiError::not_found(format!("there is no run {id}. `highwater status` lists them"))
}

/// Refuses a path that no node could open. `name` is the parameter that holds it.
pub fn check_node_path(name: &str, path: &Path) -> Result<(), ApiError> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if path.is_absolute() && bytes.len() <= MAX_PATH_BYTES && !bytes.contains(&0) {
        return Ok(());
    }
    Err(ApiError::bad_request(format!("{name} must be an absolute path, as the nodes see it")))
}
