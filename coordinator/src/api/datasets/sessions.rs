//! Begins and ends puts and gets. The command line uses these routes, and then moves the blocks to or from the nodes
//! itself. They are internal to Highwater, like the agents' routes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Extension, Json, middleware};
use highwater_common::api::{Dataset, DatasetSession, DatasetState, PutRequest};
use highwater_common::ids::NodeName;
use highwater_scheduler::records::DatasetKey;
use highwater_scheduler::{PutProgress, PutRefusal};
use uuid::Uuid;

use super::catalogue::{self, FREEING, Whose};
use super::waiting;
use crate::api::app::Routes;
use crate::api::body_sizes::SMALL_BODY;
use crate::api::{ApiError, App, body_limits, extract, guard};
use crate::auth::{Identity, Role};

/// A node that has not made room by then is left out, if the dataset fits without it.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// The longest wait for nodes to report.
const PATIENCE: Duration = Duration::from_secs(40);
/// A put gives up once this many nodes have refused their shares.
const MOST_REFUSALS: usize = 8;

/// The role `read` is enough to reach these. Each handler asks for more where it must.
pub fn routes() -> Routes {
    Routes::new()
        .route("/api/v1/datasets/{name}/puts", post(post_put))
        .route("/api/v1/datasets/{name}/blocks", get(get_blocks))
        .route("/api/v1/dataset-sessions/{id}", post(post_renewal).delete(delete_session))
        .route("/api/v1/dataset-sessions/{id}/commit", post(post_commit))
        .layer(middleware::from_fn_with_state(SMALL_BODY, body_limits::at_most))
}

fn has_ended() -> ApiError {
    ApiError::not_found(
        "this put or get has ended, since it was silent for too long or the coordinator was restarted. Try again",
    )
}

fn names(nodes: &[NodeName]) -> String {
    nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(" and ")
}

/// Returns once the nodes have made room. The dataset is placed again without any node that refuses or is silent.
pub async fn begin_put(app: &App, key: DatasetKey, request: PutRequest) -> Result<DatasetSession, ApiError> {
    catalogue::check_name(&key.name)?;
    app.require_writable()?;
    let (mut avoided, mut causes) = (Vec::new(), Vec::new());
    let mut id = place(app, &key, &request, &avoided).await?.map_err(|refusal| match refusal {
        PutRefusal::Invalid(text) => ApiError::bad_request(text),
        PutRefusal::NoRoom(text) => ApiError::conflict(text),
    })?;
    let mut patience = FIRST_PATIENCE;
    loop {
        let (nodes, cause, may_recover) = match await_nodes(app, id, patience, false).await? {
            PutProgress::Filling(_) | PutProgress::Whole => return renew(app, id).await,
            PutProgress::Failed(node, cause) => (vec![node], cause, false),
            PutProgress::MakingRoom(silent) => (silent, "did not answer".into(), patience < PATIENCE),
        };
        end(app, id).await?;
        let fewer = [avoided.as_slice(), &nodes].concat();
        match place(app, &key, &request, &fewer).await? {
            Ok(next) if causes.len() < MOST_REFUSALS => {
                causes.push(format!("{} {cause}", names(&nodes)));
                (id, avoided) = (next, fewer);
                continue;
            }
            Ok(unused) => end(app, unused).await?,
            Err(_) if may_recover => {
                if let Ok(next) = place(app, &key, &request, &avoided).await? {
                    (id, patience) = (next, PATIENCE);
                    continue;
                }
            }
            Err(_) => {}
        }
        causes.push(format!("{} {cause}", names(&nodes)));
        return Err(ApiError::conflict(format!("there is no room for {}: {}", key.name, causes.join(". "))));
    }
}

async fn place(
    app: &App,
    key: &DatasetKey,
    request: &PutRequest,
    avoided: &[NodeName],
) -> Result<Result<Uuid, PutRefusal>, ApiError> {
    let (id, key, request, avoided) = (Uuid::new_v4(), key.clone(), request.clone(), avoided.to_vec());
    waiting::until(app, FREEING, move |scheduler, now, is_last| {
        match scheduler.begin_put(now, (id, key.clone()), &request, &avoided) {
            Err(PutRefusal::NoRoom(_)) if !is_last && scheduler.view().expects_room_for_datasets() => None,
            placed => Some(placed.map(|()| id)),
        }
    })
    .await
}

/// Waits until a put's nodes have made room, or with `until_whole` until they have all their blocks.
async fn await_nodes(
    app: &App,
    id: Uuid,
    patience: Duration,
    until_whole: bool,
) -> Result<PutProgress, ApiError> {
    let progress = waiting::until(app, patience, move |scheduler, now, is_last| {
        scheduler.keep_dataset_session(now, id);
        match scheduler.view().put_progress(id) {
            Some(PutProgress::MakingRoom(_)) if !is_last => None,
            Some(PutProgress::Filling(_)) if !is_last && until_whole => None,
            progress => Some(progress),
        }
    });
    progress.await?.ok_or_else(has_ended)
}

/// Returns once the dataset is visible, and the store has that.
pub async fn commit(app: &App, id: Uuid) -> Result<Dataset, ApiError> {
    let cause = match await_nodes(app, id, PATIENCE, true).await? {
        PutProgress::Whole => {
            app.require_writable()?;
            let committed = app.core.change(move |core, now| core.scheduler.commit_put(now, id)).await?;
            return committed.ok_or_else(has_ended);
        }
        PutProgress::Failed(node, cause) => format!("{node} {cause}"),
        PutProgress::MakingRoom(nodes) | PutProgress::Filling(nodes) => {
            format!("some blocks are missing on {}", names(&nodes))
        }
    };
    end(app, id).await?;
    Err(ApiError::conflict(format!("the dataset was not put, because {cause}. Try again")))
}

pub async fn begin_get(app: &App, caller: &Identity, key: DatasetKey) -> Result<DatasetSession, ApiError> {
    let caller = caller.owner.clone();
    let session = waiting::until(app, PATIENCE, move |scheduler, now, is_last| {
        let (key, dataset) = match catalogue::find(scheduler.view(), &key) {
            Ok(found) => found,
            Err(error) => return Some(Err(error)),
        };
        let name = &key.name;
        Some(match dataset.state {
            DatasetState::Awaited if !is_last => return None,
            DatasetState::Awaited | DatasetState::Lost if dataset.live_copies == 0 => {
                let cause = dataset
                    .notice
                    .unwrap_or("Its nodes have not reported since the coordinator's restart.".into());
                Err(ApiError::conflict(format!("{name} cannot be read. {}", cause.trim_end_matches('.'))))
            }
            _ => scheduler.begin_get(now, Uuid::new_v4(), &caller, &key).ok_or_else(has_ended),
        })
    });
    session.await?
}

pub async fn renew(app: &App, id: Uuid) -> Result<DatasetSession, ApiError> {
    app.core.ask(move |core, now| core.scheduler.renew_dataset_session(now, id)).await?.ok_or_else(has_ended)
}

pub async fn end(app: &App, id: Uuid) -> Result<(), ApiError> {
    Ok(app.core.ask(move |core, _| core.scheduler.end_dataset_session(id)).await?)
}

/// Another owner's session is answered like one that has ended.
async fn require_own(app: &App, caller: &Identity, id: Uuid) -> Result<(), ApiError> {
    let owner = caller.owner.clone();
    let is_put = app.core.ask(move |core, _| core.scheduler.view().is_put(id, &owner)).await?;
    guard::require(caller, if is_put.ok_or_else(has_ended)? { Role::Submit } else { Role::Read })
}

async fn post_put(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<DatasetSession>, ApiError> {
    guard::require(&caller, Role::Submit)?;
    let key = DatasetKey { owner: caller.owner, run: None, name };
    Ok(Json(begin_put(&app, key, extract::json(&body)?).await?))
}

async fn get_blocks(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
    Query(whose): Query<Whose>,
) -> Result<Json<DatasetSession>, ApiError> {
    let key = whose.key(&app, &caller, name).await?;
    Ok(Json(begin_get(&app, &caller, key).await?))
}

async fn post_renewal(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<Uuid>,
) -> Result<Json<DatasetSession>, ApiError> {
    require_own(&app, &caller, id).await?;
    Ok(Json(renew(&app, id).await?))
}

async fn post_commit(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<Uuid>,
) -> Result<Json<Dataset>, ApiError> {
    require_own(&app, &caller, id).await?;
    Ok(Json(commit(&app, id).await?))
}

async fn delete_session(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<Uuid>,
) -> Result<Json<()>, ApiError> {
    require_own(&app, &caller, id).await?;
    Ok(Json(end(&app, id).await?))
}
