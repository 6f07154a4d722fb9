//! Checks each request's token before its body is read.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::{ApiError, App};
use crate::auth::{Identity, Role};
use crate::event_loop::Stopped;

fn identify(app: &App, request: &Request, role: Role) -> Result<Identity, ApiError> {
    let unauthorized = |detail| ApiError::new(StatusCode::UNAUTHORIZED, detail);
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (_, token) = bearer.ok_or_else(|| {
        unauthorized("a token is needed. Send `Authorization: Bearer TOKEN`, with admin.token from the coordinator's state directory")
    })?;
    let identity = app
        .tokens
        .identify(token.trim())
        .ok_or_else(|| unauthorized("the token is not one of this coordinator's"))?;
    match identity.role {
        own if own == role => Ok(identity.clone()),
        Role::Agent => {
            Err(ApiError::new(StatusCode::FORBIDDEN, "this token is for agents only. Use admin.token"))
        }
        Role::Admin => {
            Err(ApiError::new(StatusCode::FORBIDDEN, "an agent needs an agent's token. Use agent.token"))
        }
    }
}

pub async fn agents_only(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    identify(&app, &request, Role::Agent)?;
    Ok(next.run(request).await)
}

pub async fn clients_only(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let identity = identify(&app, &request, Role::Admin)?;
    request.extensions_mut().insert(identity);
    let _in_progress = InProgress::new(&app)?;
    Ok(next.run(request).await)
}

/// Keeps a local server from leaving while a client is being served.
pub struct InProgress(Arc<App>);

impl InProgress {
    pub fn new(app: &Arc<App>) -> Result<Self, Stopped> {
        let is_open =
            app.requests.send_if_modified(|count| count.as_mut().map(|count| *count += 1).is_some());
        if is_open { Ok(Self(app.clone())) } else { Err(Stopped) }
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.requests.send_modify(|count| *count = count.map(|count| count - 1));
    }
}
