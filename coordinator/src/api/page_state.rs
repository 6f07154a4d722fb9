//! What the web pages keep in memory: sign-in sessions with their cookie, and a limit on rendering.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use highwater_pages::links;

use crate::sessions::ExpiringSecrets;

pub struct PageState {
    is_secure: bool,
    /// The cookie's name. It includes the port, because a browser shares cookies between the ports of a host.
    cookie: String,
    pub(super) sessions: Mutex<ExpiringSecrets>,
    pub(super) tickets: Mutex<ExpiringSecrets>,
    /// Limits how many runs are drawn at once, since a large run takes a second and much memory.
    pub(super) drawing: tokio::sync::Semaphore,
}

pub fn locked(passes: &Mutex<ExpiringSecrets>) -> MutexGuard<'_, ExpiringSecrets> {
    passes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PageState {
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

    pub(super) fn session<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let pairs = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|it| it.split(';'));
        pairs.into_iter().find_map(|pair| pair.trim().strip_prefix(&self.cookie)?.strip_prefix('='))
    }

    pub(super) fn set_cookie(&self, secret: &str, life: Duration, next: &str) -> Response {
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
