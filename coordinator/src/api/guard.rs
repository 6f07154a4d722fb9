//! Authenticates requests and checks their roles. A request's token is checked before its body is read.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use highwater_common::api::AllocationStatus;
use highwater_common::history::Kind;

use super::{ApiError, App};
use crate::auth::{Identity, Role, digest};
use crate::event_loop::Stopped;

fn unauthorized(detail: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, detail)
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, ApiError> {
    let header = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (_, token) = bearer.ok_or_else(|| {
        unauthorized("a token is needed. Send `Authorization: Bearer TOKEN`. The first is admin.token in the coordinator's state directory")
    })?;
    Ok(token.trim())
}

pub fn identify(app: &App, token_hash: &str) -> Result<Identity, ApiError> {
    match app.tokens().with_hash(token_hash) {
        None => match app.allocations.with_token_hash(token_hash) {
            Some(allocation) => agent_of(allocation),
            None => Err(unauthorized("the token is not one of this coordinator's")),
        },
        Some(identity) if identity.revoked_at.is_some() => Err(unauthorized("the token has been revoked")),
        Some(identity) => Ok(identity.clone()),
    }
}

/// Returns the identity of an allocation's token, which is valid only for the node of that allocation's job.
fn agent_of(allocation: AllocationStatus) -> Result<Identity, ApiError> {
    let node = allocation
        .node()
        .ok_or_else(|| ApiError::unavailable("Slurm has yet to confirm this token's job"))?;
    let AllocationStatus { name, changed_at: created_at, .. } = allocation;
    let (role, owner) = (Role::Agent, name.clone());
    Ok(Identity { name, role, owner, run_as: None, node: Some(node), created_at, revoked_at: None })
}

pub fn require(Identity { name, role, .. }: &Identity, needed: Role) -> Result<(), ApiError> {
    if role.includes(needed) {
        return Ok(());
    }
    Err(ApiError::forbidden(format!("the token `{name}` has the role {role}, and this needs {needed}")))
}

/// Returns the identity of the request's token, if the token has the role `needed`.
pub fn authorize(app: &App, headers: &HeaderMap, needed: Role) -> Result<Identity, ApiError> {
    let identity = identify(app, &digest(bearer(headers)?.as_bytes()))?;
    require(&identity, needed)?;
    Ok(identity)
}

async fn admit(app: Arc<App>, mut request: Request, next: Next, needed: Role) -> Result<Response, ApiError> {
    let identity = authorize(&app, request.headers(), needed)?;
    request.extensions_mut().insert(identity);
    let _in_progress = (needed != Role::Agent).then(|| InProgress::new(&app)).transpose()?;
    Ok(next.run(request).await)
}

pub async fn with_role(
    State((app, role)): State<(Arc<App>, Role)>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    admit(app, request, next, role).await
}

/// Requires the role `read` for a safe method such as GET, and `submit` for any other.
pub async fn by_method(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let needed = if request.method().is_safe() { Role::Read } else { Role::Submit };
    admit(app, request, next, needed).await
}

pub fn may_change_run(caller: &Identity, owner: &str) -> Result<(), ApiError> {
    if caller.role == Role::Admin || caller.owner == owner {
        return Ok(());
    }
    Err(ApiError::forbidden(format!("the run is {owner}'s. Only its owner or an admin can change it")))
}

pub fn may_change_kind(caller: &Identity, kind: &Kind) -> Result<(), ApiError> {
    if caller.role == Role::Admin || kind.owner.as_ref() == Some(&caller.owner) {
        return Ok(());
    }
    Err(ApiError::forbidden(format!(
        "the kind `{}` is shared, so only an admin can import or forget it. An import with --workflow makes kinds of your own",
        kind.name
    )))
}

/// Counts a request as in progress, which keeps a local server from exiting.
pub struct InProgress(Arc<App>);

impl InProgress {
    pub fn new(app: &Arc<App>) -> Result<Self, Stopped> {
        let is_open = app.requests.send_if_modified(|count| {
            let Some(count) = count else { return false };
            *count += 1;
            true
        });
        if is_open { Ok(Self(app.clone())) } else { Err(Stopped) }
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.requests.send_modify(|count| *count = count.map(|count| count - 1));
    }
}
