//! The routes under `/api/v1/nodes`, which list, drain and resume nodes.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use highwater_common::api::{Node, NodeList};
use highwater_common::ids::NodeName;
use highwater_common::text::nearest;
use highwater_scheduler::{Scheduler, UnknownNode};

use super::problem::Refusal;
use super::{ApiError, App};

/// Every node that has ever joined.
#[utoipa::path(get, path = "/api/v1/nodes", operation_id = "list_nodes", responses((status = 200, description = "The nodes", body = NodeList), Refusal))]
pub async fn list(State(app): State<Arc<App>>) -> Result<Json<NodeList>, ApiError> {
    Ok(Json(NodeList { nodes: app.core.ask(|core, _| core.scheduler.view().nodes()).await? }))
}

/// Gives the node no new work until it is resumed. Its running attempts finish. For admins.
#[utoipa::path(post, path = "/api/v1/nodes/{name}/drain", operation_id = "drain_node",
    params(("name" = String, Path, description = "The node's name")),
    responses((status = 200, description = "The node, which is drained once `running` is 0", body = Node), Refusal))]
pub async fn drain(State(app): State<Arc<App>>, Path(name): Path<String>) -> Result<Json<Node>, ApiError> {
    change(&app, name, Scheduler::drain).await
}

/// Gives a drained or quarantined node work again. For admins.
#[utoipa::path(post, path = "/api/v1/nodes/{name}/resume", operation_id = "resume_node",
    params(("name" = String, Path, description = "The node's name")),
    responses((status = 200, description = "The node", body = Node), Refusal))]
pub async fn resume(State(app): State<Arc<App>>, Path(name): Path<String>) -> Result<Json<Node>, ApiError> {
    change(&app, name, Scheduler::resume).await
}

/// Applies a change to a node, and returns the node once the change is on disk.
async fn change(
    app: &App,
    name: String,
    apply: fn(&mut Scheduler, &NodeName) -> Result<(), UnknownNode>,
) -> Result<Json<Node>, ApiError> {
    app.require_writable()?;
    let wanted = NodeName::from(name.as_str());
    let changed = app.core.ask(move |core, _| {
        // An unknown name changes nothing. It is reported below, with a suggestion from the list of nodes.
        _ = apply(&mut core.scheduler, &wanted);
        core.scheduler.view().nodes()
    });
    let nodes = changed.await?;
    let Some(node) = nodes.iter().find(|node| node.name.as_str() == name).cloned() else {
        let hint = nearest(&name, nodes.iter().map(|node| node.name.as_str()))
            .map_or("`highwater nodes` lists them".into(), |near| format!("Did you mean `{near}`?"));
        return Err(ApiError::not_found(format!("there is no node {name}. {hint}")));
    };
    app.core.synced().await?;
    Ok(Json(node))
}
