//! The two routes that make a tunnel to a node. The coordinator copies its bytes, which it cannot read: the ends
//! speak TLS to each other, and the node still asks for a grant.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use highwater_common::ids::NodeName;
use highwater_common::link::{TUNNEL_PROTOCOL, join_tunnel_route, open_tunnel_route};
use highwater_peers::join_streams;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use uuid::Uuid;

use super::{ApiError, App, guard};
use crate::auth::{Role, digest};
use crate::event_loop::Stopped;

/// The handlers check tokens themselves, since no single role covers both agents and users.
pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(&open_tunnel_route("{node}"), get(open))
        .route(&join_tunnel_route("{tunnel}"), get(join))
}

async fn open(
    State(app): State<Arc<App>>,
    Path(node): Path<String>,
    mut request: Request,
) -> Result<Response, ApiError> {
    let caller = guard::identify(&app, &digest(guard::bearer(request.headers())?.as_bytes()))?;
    let (node, upgrade) = (NodeName::from(node.as_str()), take_upgrade(&mut request)?);
    // An older agent could not read orders that name a tunnel.
    if !app.roster.is_up_to_date(&node) {
        return Err(ApiError::unavailable(format!("no agent of this version reports for the node {node}")));
    }
    let owner = (caller.role != Role::Agent).then_some(caller.owner);
    let called = app.closing.run_until_cancelled(app.switchboard.call(&node, owner)).await;
    let (nodes_end, reservation) = called.ok_or(Stopped)??;
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(async move {
        if let Ok(callers_end) = upgrade.await {
            join_streams(TokioIo::new(callers_end), nodes_end).await;
        }
        drop(reservation);
    }));
    Ok(switching_protocols())
}

/// The sender is not checked against the node. Only the node that was asked knows the tunnel's id, and the caller
/// checks its certificate.
async fn join(
    State(app): State<Arc<App>>,
    Path(tunnel): Path<String>,
    mut request: Request,
) -> Result<Response, ApiError> {
    guard::authorize(&app, request.headers(), Role::Agent)?;
    let upgrade = take_upgrade(&mut request)?;
    if !tunnel.parse().is_ok_and(|tunnel: Uuid| app.switchboard.join(tunnel, upgrade)) {
        return Err(ApiError::not_found("nobody waits at that tunnel"));
    }
    Ok(switching_protocols())
}

fn take_upgrade(request: &mut Request) -> Result<OnUpgrade, ApiError> {
    let is_asked_for = request.headers().get(header::UPGRADE).is_some_and(|name| name == TUNNEL_PROTOCOL);
    request.extensions_mut().remove::<OnUpgrade>().filter(|_| is_asked_for).ok_or_else(|| {
        ApiError::bad_request(format!(
            "a tunnel needs `Upgrade: {TUNNEL_PROTOCOL}`. A proxy in front of the coordinator must pass that on"
        ))
    })
}

fn switching_protocols() -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, TUNNEL_PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}
