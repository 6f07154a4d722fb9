//! Signing in and out. A cookie stands for a token on the pages, and is of no use with the API.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Form, Json};
use highwater_common::api::Ticket;
use highwater_pages::{self as pages, links};
use serde::Deserialize;

use super::Trouble;
use crate::api::guard::{self, InProgress};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App};
use crate::auth::{Role, digest};
use crate::sessions::{Passes, SESSION_LIFE, TICKET_LIFE};

/// What the pages keep.
pub struct Pages {
    is_secure: bool,
    /// A browser does not keep cookies apart by port, so the name has that in it.
    cookie: String,
    sessions: Mutex<Passes>,
    tickets: Mutex<Passes>,
    /// A large run takes a second and much memory to draw, so only a few are drawn at once.
    pub(super) drawing: tokio::sync::Semaphore,
}

fn locked(passes: &Mutex<Passes>) -> MutexGuard<'_, Passes> {
    passes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pages {
    pub fn new(is_secure: bool, port: u16) -> Self {
        let (sessions, tickets) = Default::default();
        Self {
            is_secure,
            cookie: format!("highwater-{port}"),
            sessions,
            tickets,
            drawing: tokio::sync::Semaphore::new(4),
        }
    }

    fn session<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let pairs = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|it| it.split(';'));
        pairs.into_iter().find_map(|pair| pair.trim().strip_prefix(&self.cookie)?.strip_prefix('='))
    }

    fn set_cookie(&self, secret: &str, life: Duration, next: &str) -> Response {
        let secure = if self.is_secure { "; Secure" } else { "" };
        let cookie = format!(
            "{}={secret}; Path={}; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
            self.cookie,
            links::HOME,
            life.as_secs()
        );
        let is_ours = next.starts_with(links::HOME) && next.bytes().all(|byte| byte.is_ascii_graphic());
        ([(header::SET_COOKIE, cookie)], Redirect::to(if is_ours { next } else { links::HOME }))
            .into_response()
    }
}

fn ask_for_token(next: &str, refusal: Option<&str>) -> Response {
    (StatusCode::UNAUTHORIZED, Html(pages::sign_in(next, refusal))).into_response()
}

/// The token is looked up each time, so that revoking it ends its sessions.
pub async fn admit(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Trouble> {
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
pub struct Knock {
    token: String,
    ticket: String,
    next: String,
}

pub async fn by_token(State(app): State<Arc<App>>, Form(Knock { token, next, .. }): Form<Knock>) -> Response {
    sign_in(&app, digest(token.trim().as_bytes()), &next)
}

pub async fn by_ticket(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Query(Knock { ticket, next, .. }): Query<Knock>,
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
    app.pages.session(&headers).map(|session| locked(&app.pages.sessions).spend(session, app.clock.now()));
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
