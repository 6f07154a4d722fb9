//! Signs browsers in and out. A session cookie stands for a token on the web pages, but the API does not accept it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use axum::{Form, Json};
use highwater_common::api::Ticket;
use highwater_pages::{self as pages, links};
use serde::Deserialize;

use crate::api::error_page::ErrorPage;
use crate::api::guard::{self, InProgress};
use crate::api::page_state::locked;
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::{Role, digest};
use crate::sessions::{SESSION_LIFE, TICKET_LIFE};

fn ask_for_token(next: &str, refusal: Option<&str>) -> Response {
    (StatusCode::UNAUTHORIZED, Html(pages::sign_in(next, refusal))).into_response()
}

/// Admits a request that has a valid session. The session's token is looked up each time, so that revoking a token
/// ends its sessions.
pub async fn admit(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ErrorPage> {
    let token = app
        .pages
        .session(request.headers())
        .and_then(|it| locked(&app.pages.sessions).check(it, app.clock.now()));
    let Some(identity) = token.and_then(|hash| guard::identify(&app, &hash).ok()) else {
        let wanted = request.uri().path_and_query().filter(|_| request.method().is_safe());
        return Ok(ask_for_token(wanted.map_or(links::HOME, |it| it.as_str()), None));
    };
    request.extensions_mut().insert(identity);
    let _in_progress = InProgress::new(&app)?;
    Ok(next.run(request).await)
}

fn sign_in(app: &App, token_hash: String, next: &str) -> Response {
    if let Err(refusal) = guard::identify(app, &token_hash).and_then(|it| guard::require(&it, Role::Read)) {
        return ask_for_token(next, Some(&format!("You are not signed in: {refusal}.")));
    }
    let session = locked(&app.pages.sessions).issue(token_hash, app.clock.now(), SESSION_LIFE);
    app.pages.set_cookie(&session, SESSION_LIFE, next)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInFields {
    token: String,
    ticket: String,
    next: String,
}

pub async fn by_token(
    State(app): State<Arc<App>>,
    Form(SignInFields { token, next, .. }): Form<SignInFields>,
) -> Response {
    sign_in(&app, digest(token.trim().as_bytes()), &next)
}

pub async fn by_ticket(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Query(SignInFields { ticket, next, .. }): Query<SignInFields>,
) -> Response {
    let (now, pages) = (app.clock.now(), &app.pages);
    let own = || locked(&pages.sessions).check(pages.session(&headers)?, now);
    let token_hash = locked(&pages.tickets).spend(&ticket, now).or_else(own);
    match token_hash {
        Some(token_hash) => sign_in(&app, token_hash, &next),
        None => ask_for_token(
            &next,
            (!ticket.is_empty()).then_some("This link has been used, or is too old. Run highwater ui again."),
        ),
    }
}

pub async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    if let Some(session) = app.pages.session(&headers) {
        locked(&app.pages.sessions).spend(session, app.clock.now());
    }
    app.pages.set_cookie("", Duration::ZERO, links::HOME)
}

/// Gives an address that signs one browser in to the web pages as the caller, for two minutes.
#[utoipa::path(post, path = "/api/v1/tickets", operation_id = "create_ticket",
    responses((status = 200, description = "The ticket", body = Ticket), Refusal))]
pub async fn ticket(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Json<Ticket>, ApiError> {
    let (token_hash, now) = (digest(guard::bearer(&headers)?.as_bytes()), app.clock.now());
    let secret = locked(&app.pages.tickets).issue(token_hash, now, TICKET_LIFE);
    Ok(Json(Ticket { path: format!("{}?ticket={secret}", links::SIGN_IN), expires_at: now + TICKET_LIFE }))
}
