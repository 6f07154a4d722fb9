//! The routes under `/api/v1/kinds`, which show what has been measured and learned for each kind.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{KindHistory, KindPage, KindSummary, TypicalShape};
use highwater_common::attempt::Outcome;
use highwater_common::history::Kind;
use highwater_common::text::did_you_mean;
use highwater_common::units::Bytes;
use highwater_predictor::{Predictor, WINDOW, explain};

use super::problem::Refusal;
use super::runs::Paging;
use super::{ApiError, App, extract};
use crate::auth::Identity;
use crate::store::{Store, StoreError};

const OBSERVATIONS_SHOWN: usize = 20;
/// How many kinds are searched for a suggestion when a name is misspelt.
const NAMES_SEARCHED: usize = 5000;

/// Returns up to `count` of the kinds that the owner can use, in order of name. An own kind hides a shared kind of
/// the same name.
pub fn visible(store: &Store, owner: &str, after: &str, count: usize) -> Result<Vec<Kind>, StoreError> {
    let (own, shared) = (store.kinds(Some(owner), after).take(count), store.kinds(None, after).take(count));
    let mut kinds = own.chain(shared).collect::<Result<Vec<_>, _>>()?;
    kinds.sort_by(|a, b| a.name.cmp(&b.name));
    kinds.dedup_by(|a, b| a.name == b.name);
    kinds.truncate(count);
    Ok(kinds)
}

/// Finds a kind by name, among the owner's kinds first and then among the shared kinds.
pub fn find(store: &Store, owner: &str, name: &str) -> Result<Kind, ApiError> {
    // A NUL would end the name early in the store's keys.
    for owner in [Some(owner.to_owned()), None].into_iter().filter(|_| !name.contains('\0')) {
        let kind = Kind { owner, name: name.into() };
        if !store.latest_observations(&kind, 1)?.is_empty() {
            return Ok(kind);
        }
    }
    let known = visible(store, owner, "", NAMES_SEARCHED)?;
    let names = || known.iter().map(|kind| kind.name.as_str());
    // A default kind is named `WORKFLOW/TASK`, and the user may have given only the task's name.
    let of_task = names().find(|kind| kind.strip_suffix(name).is_some_and(|rest| rest.ends_with('/')));
    let hint = did_you_mean(of_task.unwrap_or(name), names());
    Err(ApiError::not_found(format!("the kind `{name}` has no history{hint}")))
}

impl App {
    /// Returns a predictor with no models, which knows what this owner's kinds can borrow from related kinds.
    pub async fn relatives_of(&self, owner: &str) -> Result<Predictor, ApiError> {
        let owner = owner.to_owned();
        Ok(self.core.ask(move |core, _| core.scheduler.predictor().copy_of_relatives(&owner)).await?)
    }
}

/// `relatives` comes from [`App::relatives_of`].
pub fn summarise(store: &Store, kind: &Kind, relatives: &Predictor) -> Result<KindSummary, StoreError> {
    let (mut attempts, mut out_of_memory, mut largest_peak_bytes, mut latest) = (0, 0, None, None);
    store.for_each_observation(kind, |_, observation| {
        attempts += 1;
        out_of_memory += u64::from(observation.outcome == Outcome::OutOfMemory);
        largest_peak_bytes = largest_peak_bytes.max(observation.peak_bytes);
        latest = Some(observation);
    })?;
    let mut predictor = relatives.clone();
    store.learn(kind, &mut predictor)?;
    let query = latest.as_ref().map(|latest| highwater_predictor::Query::before(latest, Bytes::MAX));
    let duration = query.and_then(|query| predictor.duration(kind, &query));
    Ok(KindSummary {
        name: kind.name.clone(),
        shared: kind.owner.is_none(),
        attempts,
        out_of_memory,
        largest_peak_bytes,
        next_reservation_bytes: query
            .and_then(|query| predictor.memory(kind, &query)?.ladder.first().copied()),
        related_kinds: predictor.lenders(kind) as u64,
        expected_duration_s: duration.map(|it| it.mean.as_secs_f64()),
        duration_deviation_s: duration.map(|it| it.deviation.as_secs_f64()),
    })
}

/// The shared kinds and the caller's own, by name.
#[utoipa::path(get, path = "/api/v1/kinds", operation_id = "list_kinds", params(Paging),
    responses((status = 200, description = "A page of kinds", body = KindPage), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(paging): Query<Paging>,
) -> Result<Json<KindPage>, ApiError> {
    let limit = extract::page_size(paging.limit)?;
    let relatives = app.relatives_of(&caller.owner).await?;
    app.read(move |store| {
        let kinds = visible(store, &caller.owner, &paging.after.unwrap_or_default(), limit + 1)?;
        let next = (kinds.len() > limit).then(|| kinds[limit - 1].name.clone());
        let kinds = kinds
            .iter()
            .take(limit)
            .map(|kind| summarise(store, kind, &relatives))
            .collect::<Result<_, _>>()?;
        Ok(Json(KindPage { kinds, next }))
    })
    .await
}

/// One kind: what was learned, how well that predicted, and its latest attempts.
#[utoipa::path(get, path = "/api/v1/kinds/{kind}", operation_id = "show_kind",
    params(("kind" = String, Path, description = "The kind's name, with a slash in it written as %2F")),
    responses((status = 200, description = "The kind", body = KindHistory), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
) -> Result<Json<KindHistory>, ApiError> {
    let relatives = app.relatives_of(&caller.owner).await?;
    app.read(move |store| {
        let kind = find(store, &caller.owner, &name)?;
        let mut observations = store.latest_observations(&kind, WINDOW)?;
        let (learned, shape) = (explain(&observations), TypicalShape::of(&observations));
        observations.drain(..observations.len().saturating_sub(OBSERVATIONS_SHOWN));
        Ok(Json(KindHistory { summary: summarise(store, &kind, &relatives)?, learned, shape, observations }))
    })
    .await
}
