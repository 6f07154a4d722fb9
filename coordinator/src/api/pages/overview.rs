//! The pages of the cluster and of the list of runs.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;
use highwater_pages::{Viewer, cluster, runs};
use serde::Deserialize;

use crate::api::App;
use crate::api::error_page::PageResult;
use crate::api::runs::Paging;
use crate::auth::Identity;

const RUNS_SHOWN: usize = 50;

#[derive(Deserialize)]
pub struct TimeQuery {
    /// The time to show, in seconds from now.
    ahead: Option<u64>,
}

pub async fn cluster(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Query(when): Query<TimeQuery>,
) -> PageResult {
    let (facts, now) = (app.core.ask(|core, now| {
        let (scheduler, spans) = (&core.scheduler, core.scheduler.view().occupancy(now, None));
        let (runs, live_runs) = scheduler.view().first_live_runs(RUNS_SHOWN);
        let workflows = spans
            .chunk_by(|a, b| a.run == b.run)
            .filter_map(|own| Some((own[0].run, scheduler.view().workflow(own[0].run)?)));
        let (nodes, bookings, workflows) =
            (scheduler.view().nodes(), scheduler.view().bookings(), workflows.collect());
        (cluster::ClusterData { nodes, runs, live_runs, workflows, bookings, spans }, now)
    }))
    .await?;
    let ahead = Duration::from_secs(when.ahead.unwrap_or(0));
    Ok(Html(app.blocking(move |_| Ok(cluster::page(Viewer { token: &token, now }, &facts, ahead))).await?))
}

pub async fn runs(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let page =
        crate::api::runs::list(State(app.clone()), Query(Paging { limit: Some(RUNS_SHOWN), ..paging }))
            .await?;
    Ok(Html(runs::page(app.viewer(&token), &page)))
}
