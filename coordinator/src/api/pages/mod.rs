//! The routes of the web pages under `/ui`, and their protection against other sites.

mod kinds;
mod overview;
pub mod run;
pub mod sign_in;
mod submit;
mod viewer;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use highwater_common::units::Bytes;
use highwater_pages::{self as pages, links};

use super::body_limits;
use super::body_sizes::WORKFLOW_BODY;
use super::error_page::ErrorPage;
use super::{ApiError, App};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const FORM_BODY: Bytes = Bytes::kib(64);

/// Returns true for a request that another site made, unless it only follows a link. Browsers name a request's
/// source in `Sec-Fetch-Site`, but only over TLS and on loopback. They also name it in `Origin` with every POST.
fn is_cross_site(method: &Method, headers: &HeaderMap) -> bool {
    let value = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_link = method == Method::GET && value("sec-fetch-dest") == Some("document");
    match (value("sec-fetch-site"), value("origin")) {
        (Some("same-origin" | "none"), _) => false,
        (Some(_), _) => !is_link,
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != value("host")),
        (None, None) => !method.is_safe(),
    }
}

async fn protect_from_other_sites(request: Request, next: Next) -> Response {
    let mut response = match is_cross_site(request.method(), request.headers()) {
        true => ErrorPage(ApiError::forbidden("The request came from another site, so nothing was done."))
            .into_response(),
        false => next.run(request).await,
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let at_most = |most: Bytes| middleware::from_fn_with_state(most, body_limits::at_most);
    let signed_in = Router::new()
        .route(links::HOME, get(overview::cluster))
        .route(links::RUNS, get(overview::runs))
        .route("/ui/runs/{id}", get(run::show))
        .route("/ui/runs/{id}/report", get(run::report))
        .route("/ui/runs/{id}/task", get(run::task))
        .route("/ui/runs/{id}/log", get(run::log))
        .route("/ui/runs/{id}/cancel", post(run::cancel))
        .route("/ui/runs/{id}/retry", post(run::retry))
        .route(links::KINDS, get(kinds::list))
        .route("/ui/kind", get(kinds::show))
        .route(links::SUBMIT, get(submit::blank).post(submit::send))
        .layer(at_most(WORKFLOW_BODY))
        .route_layer(middleware::from_fn_with_state(app.clone(), sign_in::admit));
    Router::new()
        .route("/", get(|| async { Redirect::to(links::HOME) }))
        .route(links::SIGN_IN, get(sign_in::by_ticket).post(sign_in::by_token))
        .route(links::SIGN_OUT, post(sign_in::sign_out))
        .route(links::STYLE, asset("text/css; charset=utf-8", pages::STYLE))
        .route(links::SCRIPT, asset("text/javascript; charset=utf-8", pages::SCRIPT))
        .route(links::ICON, asset("image/svg+xml", pages::ICON))
        .layer(at_most(FORM_BODY))
        .merge(signed_in)
        .route_layer(middleware::from_fn(protect_from_other_sites))
}
