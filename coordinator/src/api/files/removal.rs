//! Removes run folders: at a user's request with `DELETE /api/v1/runs/{id}/files`, and in regular sweeps.
//!
//! Before any file of a run is removed, a notice is stored with the run. From then on the run cannot be retried, so
//! it never goes on with half of its files, and a request that reaches a node late can do no harm.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use highwater_common::api::{Discarded, Unfetched};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{Folder, FolderRequest};
use highwater_common::units::Time;
use tokio::task::JoinSet;

use super::access::{self, Location};
use super::fetches;
use super::nodes::{self, NodeError};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::Identity;
use crate::result_retention::{Fate, discarded_notice, expired_notice, removal_notice, was_discarded};
use crate::store::Store;

const TICK: Duration = Duration::from_secs(1);
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(60);

/// Removes the files that an ended run without a `workdir` has on its nodes. The run cannot be retried afterwards.
#[utoipa::path(delete, path = "/api/v1/runs/{id}/files", operation_id = "discard_files",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`")),
    responses((status = 200, description = "The nodes that removed their files, and those that did not", body = Discarded), Refusal))]
pub async fn discard(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Json<Discarded>, ApiError> {
    let location = access::locate(&app, &caller, id, None).await?;
    let run = location.run;
    let continues = location.record.is_some();
    let unfetched = unfetched_before_removal(&app, &location).await?;
    if continues {
        app.require_writable()?;
        let notice = discarded_notice(&caller.owner, app.clock.now(), unfetched.as_ref());
        // In a task of its own, the lock is held until the notice is stored even if the client goes away.
        tokio::spawn(mark_discarded(app.clone(), run, notice)).await??;
    }
    match unfetched.as_ref().filter(|unfetched| unfetched.files > 0) {
        Some(unfetched) => tracing::warn!("{} discards the files of run {run}. {unfetched}", caller.name),
        None => tracing::info!("{} discards the files of run {run}", caller.name),
    }
    let answers = nodes::ask_each::<()>(&app, &location.nodes, FolderRequest::Remove { run }).await;
    Ok(Json(Discarded {
        run,
        removed_from: answers.given.into_iter().map(|(node, ())| node).collect(),
        unreached: [location.unreached, answers.unreached].concat(),
        continues,
        unfetched,
    }))
}

/// Returns `None` if the run is forgotten or live, or its removal has begun already.
async fn unfetched_before_removal(
    app: &Arc<App>,
    location: &Location,
) -> Result<Option<Unfetched>, ApiError> {
    match &location.record {
        Some(run) if run.state.has_ended() && removal_notice(run).is_none() => {
            fetches::unfetched(app, location).await.map(Some)
        }
        _ => Ok(None),
    }
}

async fn mark_discarded(app: Arc<App>, run: RunId, notice: String) -> Result<(), ApiError> {
    let _no_retry = app.exclusively(run).await;
    app.read(move |store| {
        if store.run(run)?.as_ref().is_some_and(was_discarded)
            || store.add_notice_to_ended_run(run, notice)?
        {
            return Ok(());
        }
        Err(ApiError::conflict(format!("run {} has not ended. Wait for it, or cancel it", run.short())))
    })
    .await
}

/// Sweeps the run folders of every node, until the coordinator closes. A folder must get its label well within
/// `keep_runs`, while its run is still known.
pub async fn sweep_until_closed(app: Arc<App>, keep_runs: Duration) {
    let interval = (keep_runs.min(app.result_retention.keep()) / 10).min(LONGEST_BETWEEN_SWEEPS);
    let started_at = app.clock.now();
    let mut next_look_at_allocations = started_at;
    let sweeps = async {
        loop {
            tokio::time::sleep(TICK).await;
            let now = app.clock.now();
            app.output_cache.forget_old(now);
            let mut due = app.roster.take_due(now, interval);
            if now >= next_look_at_allocations {
                next_look_at_allocations = now + interval;
                let ended = nodes::ended_allocations(&app).await.unwrap_or_default();
                due.extend(ended.into_iter().map(|node| (node, started_at)));
            }
            let mut running = JoinSet::new();
            for (node, reachable_since) in due {
                running.spawn(Sweep { app: app.clone(), node, reachable_since }.run());
            }
            running.join_all().await;
        }
    };
    app.closing.run_until_cancelled(sweeps).await;
}

/// One pass over the folders of one node.
#[derive(Clone)]
struct Sweep {
    app: Arc<App>,
    node: NodeName,
    reachable_since: Time,
}

impl Sweep {
    async fn run(self) {
        match nodes::inventory(self.app.clone(), self.node.clone()).await {
            Ok(folders) if folders.is_empty() => {}
            Ok(folders) => {
                if let Err(error) = self.tend_all(folders).await {
                    tracing::warn!("the run folders of {} were not swept: {error}", self.node);
                }
            }
            Err(NodeError::Down) => self.app.roster.sweep_when_heard(&self.node),
            Err(error @ NodeError::Refused(_)) => {
                tracing::warn!("run folders were not listed, because {}", error.at(&self.node).reason);
            }
            Err(NodeError::Silent | NodeError::Outdated) => {}
        }
    }

    fn fate(&self, store: &Store, folder: &Folder) -> Result<Fate, ApiError> {
        let (run, now) = (store.run(folder.run)?, self.app.clock.now());
        Ok(self.app.result_retention.fate(folder, run.as_ref(), self.reachable_since, now))
    }

    async fn tend_all(&self, folders: Vec<Folder>) -> Result<(), ApiError> {
        let sweep = self.clone();
        let needing_care = self.app.blocking(move |store| {
            let mut found = Vec::new();
            for folder in folders {
                if sweep.fate(store, &folder)? != Fate::Keep {
                    found.push(folder);
                }
            }
            Ok(found)
        });
        for folder in needing_care.await? {
            let path = folder.path.clone();
            match self.tend(folder).await? {
                Ok(()) => {}
                Err(NodeError::Refused(cause)) => {
                    tracing::warn!("cannot sweep {path} on {}: {cause}", self.node)
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Decides the folder's fate again while no retry of its run can start, and has the node carry that out.
    async fn tend(&self, folder: Folder) -> Result<Result<(), NodeError>, ApiError> {
        let (sweep, run) = (self.clone(), folder.run);
        let no_retry = self.app.exclusively(run).await;
        let (fate, record) = {
            let (sweep, folder) = (self.clone(), folder.clone());
            self.app.read(move |store| Ok((sweep.fate(store, &folder)?, store.run(run)?))).await?
        };
        let unfetched = match record.filter(|_| fate == Fate::Expire) {
            Some(record) => {
                unfetched_before_removal(&self.app, &Location::of(&self.app, record).await?).await?
            }
            None => None,
        };
        let Some(request) = self.app.read(move |store| sweep.decide(store, &folder, fate, unfetched)).await?
        else {
            return Ok(Ok(()));
        };
        // An empty folder goes without a notice, so only the lock keeps a retry from starting in it meanwhile.
        if !matches!(request, FolderRequest::RemoveIfEmpty { .. }) {
            drop(no_retry);
        }
        Ok(nodes::ask(&self.app, &self.node, request).await)
    }

    /// Returns the request for the node, once the notice of an expiry is stored.
    fn decide(
        &self,
        store: &Store,
        folder: &Folder,
        fate: Fate,
        unfetched: Option<Unfetched>,
    ) -> Result<Option<FolderRequest>, ApiError> {
        let run = folder.run;
        Ok(match fate {
            Fate::Keep => None,
            Fate::Label(label) => Some(FolderRequest::Label { run, label }),
            Fate::RemoveIfEmpty => Some(FolderRequest::RemoveIfEmpty { run }),
            Fate::Remove => Some(FolderRequest::Remove { run }),
            Fate::Expire => {
                let (record, now) = (store.run(run)?, self.app.clock.now());
                if record.as_ref().is_some_and(|record| removal_notice(record).is_none())
                    && !store.add_notice_to_ended_run(run, expired_notice(now, unfetched.as_ref()))?
                {
                    return Ok(None);
                }
                if let Some(unfetched) = unfetched.filter(|unfetched| unfetched.files > 0) {
                    tracing::warn!("the files of run {run} expire under --keep-results. {unfetched}");
                } else if record.is_none() {
                    tracing::warn!(
                        "the files of the forgotten run {run} expire, and may never have been fetched"
                    );
                }
                tracing::info!(
                    "removing {} from {}, as it is older than --keep-results",
                    folder.path,
                    self.node
                );
                Some(FolderRequest::Remove { run })
            }
        })
    }
}
