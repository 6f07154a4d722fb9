//! The page that lists kinds, and the page of one kind.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;
use highwater_pages::kinds::{self as pages, KindData, Prediction, Savings};
use highwater_predictor::{Predictor, WINDOW, explain};
use serde::Deserialize;

use crate::api::error_page::PageResult;
use crate::api::runs::Paging;
use crate::api::{App, kinds};
use crate::auth::Identity;
use crate::store::{Store, StoreError};

const KINDS_SHOWN: usize = 100;
const BAND_STEPS: u32 = 32;

fn savings(store: &Store, kind: &Kind) -> Result<Savings, StoreError> {
    let mut savings = Savings::default();
    store.for_each_observation(kind, |_, observation| savings.add(&observation))?;
    Ok(savings)
}

/// Predicts memory for tasks like the latest one, over the range of input sizes that has been observed.
fn predictions(predictor: &mut Predictor, kind: &Kind, observations: &[Observation]) -> Vec<Prediction> {
    let Some(latest) = observations.last() else { return Vec::new() };
    let sizes = || observations.iter().filter_map(|seen| seen.input_bytes);
    let inputs = match sizes().min().zip(sizes().max()).filter(|(least, most)| least.times(1.01) < *most) {
        Some((least, most)) => {
            let (least, ratio) = (least.max(Bytes(1)), most.as_f64() / least.as_f64().max(1.0));
            (0..=BAND_STEPS)
                .map(|step| Some(least.times(ratio.powf(f64::from(step) / f64::from(BAND_STEPS)))))
                .collect()
        }
        None => vec![latest.input_bytes],
    };
    let predict = |input: Option<Bytes>| {
        let query =
            highwater_predictor::Query { input, ..highwater_predictor::Query::before(latest, Bytes::MAX) };
        let estimate = predictor.memory(kind, &query)?;
        Some(Prediction { input, typical: estimate.typical, reservation: *estimate.ladder.first()? })
    };
    inputs.into_iter().filter_map(predict).collect()
}

pub async fn list(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let owner = token.owner.clone();
    let relatives = app.relatives_of(&owner).await?;
    let (rows, next) = (app.read(move |store| {
        let all = kinds::visible(store, &owner, &paging.after.unwrap_or_default(), KINDS_SHOWN + 1)?;
        let row = |kind: &Kind| Ok((kinds::summarise(store, kind, &relatives)?, savings(store, kind)?));
        let rows = all.iter().take(KINDS_SHOWN).map(row).collect::<Result<Vec<_>, StoreError>>()?;
        Ok((rows, (all.len() > KINDS_SHOWN).then(|| all[KINDS_SHOWN - 1].name.clone())))
    }))
    .await?;
    Ok(Html(pages::list(app.viewer(&token), &rows, next.as_deref())))
}

#[derive(Deserialize)]
pub struct NameQuery {
    name: String,
}

pub async fn show(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Query(NameQuery { name }): Query<NameQuery>,
) -> PageResult {
    let owner = token.owner.clone();
    let relatives = app.relatives_of(&owner).await?;
    let facts = (app.read(move |store| {
        let (kind, mut predictor) = (kinds::find(store, &owner, &name)?, relatives.clone());
        store.learn(&kind, &mut predictor)?;
        let observations = store.latest_observations(&kind, WINDOW)?;
        Ok(KindData {
            summary: kinds::summarise(store, &kind, &relatives)?,
            learned: explain(&observations),
            predictions: predictions(&mut predictor, &kind, &observations),
            savings: savings(store, &kind)?,
            observations,
        })
    }))
    .await?;
    Ok(Html(pages::page(app.viewer(&token), &facts)))
}
