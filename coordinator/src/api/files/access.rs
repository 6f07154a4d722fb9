//! Finds the nodes that may have a run's files, and checks that the caller may have those files.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_common::api::UnreachedNode;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{Folder, FolderRequest, is_plain_path};
use highwater_common::units::Time;
use highwater_scheduler::records::RunRecord;

use super::nodes;
use crate::api::run_outputs::RunOutputs;
use crate::api::{ApiError, App, extract};
use crate::auth::{Identity, Role};
use crate::result_retention::removal_notice;

/// Where a run's files may be.
pub struct Location {
    pub run: RunId,
    /// This is `None` if the coordinator has forgotten the run.
    pub record: Option<RunRecord>,
    pub ended_at: Option<Time>,
    pub nodes: BTreeSet<NodeName>,
    /// False if the nodes' files are taken as they are, with no regard to what the run's tasks declare.
    pub is_joined: bool,
    pub outputs: Arc<RunOutputs>,
    /// For a forgotten run, the nodes that could not be asked whether they have a folder of it.
    pub unreached: Vec<UnreachedNode>,
}

/// Unlike its logs, a run's files are private on the nodes, so the API gives them only to the run's owner and to
/// admins. A folder whose owner is unknown is for admins alone.
pub fn may_have(caller: &Identity, owner: Option<&str>) -> bool {
    caller.role == Role::Admin || owner == Some(caller.owner.as_str())
}

pub fn require_plain(path: &str) -> Result<(), ApiError> {
    if is_plain_path(path) {
        return Ok(());
    }
    Err(ApiError::bad_request(format!(
        "`{path}` is not a path inside the run's folder. Give a relative path with no empty part, `.` or `..`"
    )))
}

/// `id` is the run as the request names it. With `only`, the run's files are those of that node, as they are.
pub async fn locate(
    app: &Arc<App>,
    caller: &Identity,
    id: String,
    only: Option<String>,
) -> Result<Location, ApiError> {
    let run = extract::run_id(app, caller, id).await?;
    let only = only.map(|name| BTreeSet::from([NodeName::from(name.as_str())]));
    let Some(record) = app.read(move |store| Ok(store.run(run)?)).await? else {
        return locate_forgotten(app, caller, run, only).await;
    };
    if !may_have(caller, Some(&record.owner)) {
        let detail = format!("the run is {}'s. Only its owner or an admin can have its files", record.owner);
        return Err(ApiError::forbidden(detail));
    }
    if let Some(workdir) = &record.workdir {
        return Err(ApiError::conflict(format!(
            "run {} has a workdir, so its files are in {}. Highwater neither serves nor removes them",
            run.short(),
            workdir.display()
        )));
    }
    match only {
        Some(only) => Ok(Location::unjoined(run, Some(record), only)),
        None => Location::of(app, record).await,
    }
}

impl Location {
    fn unjoined(run: RunId, record: Option<RunRecord>, nodes: BTreeSet<NodeName>) -> Self {
        let ended_at = record.as_ref().and_then(|record| record.ended_at);
        Self {
            run,
            record,
            ended_at,
            nodes,
            is_joined: false,
            outputs: Arc::default(),
            unreached: Vec::new(),
        }
    }

    /// It does not check who is asking.
    pub async fn of(app: &Arc<App>, record: RunRecord) -> Result<Self, ApiError> {
        let worker = app.clone();
        app.blocking(move |store| {
            let outputs = worker.output_cache.of(store, &record, worker.clock.now())?;
            let is_joined = record.moves_files() && removal_notice(&record).is_none();
            let location = Self::unjoined(record.id, Some(record), outputs.nodes.clone());
            Ok(if is_joined { Self { is_joined, outputs, ..location } } else { location })
        })
        .await
    }
}

/// Asks the nodes for the run's folders, and goes by the labels that they keep.
async fn locate_forgotten(
    app: &Arc<App>,
    caller: &Identity,
    run: RunId,
    only: Option<BTreeSet<NodeName>>,
) -> Result<Location, ApiError> {
    let candidates = match only {
        Some(only) => only,
        None => nodes::all(app).await?,
    };
    let answers = nodes::ask_each::<Option<Folder>>(app, &candidates, FolderRequest::Describe { run }).await;
    let mut location =
        Location { unreached: answers.unreached, ..Location::unjoined(run, None, BTreeSet::new()) };
    for (node, folder) in answers.given {
        let Some(Folder { label, .. }) = folder else { continue };
        if may_have(caller, label.as_ref().map(|label| label.owner.as_str())) {
            location.ended_at = location.ended_at.max(label.map(|label| label.ended_at));
            location.nodes.insert(node);
        }
    }
    if location.nodes.is_empty() {
        let mut detail =
            format!("there is no run {run}, and no node that answers has files of it that are yours");
        if let Some(unreached) = location.unreached.first() {
            detail += &format!(", but {}", unreached.reason);
        }
        return Err(ApiError::not_found(detail));
    }
    Ok(location)
}
