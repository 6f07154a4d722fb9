//! The REST API: one file for each resource. Its OpenAPI document is generated from the handlers.

mod adoptions;
mod agents;
mod allocations;
mod app;
mod backup;
mod body_limits;
mod body_sizes;
mod bookings;
mod datasets;
mod error_page;
mod extract;
mod files;
mod guard;
mod health;
mod history;
mod inquiries;
mod jobs;
mod kinds;
mod limits;
mod logs;
mod metrics;
mod nodes;
mod page_state;
mod pages;
mod plans;
mod problem;
mod provenance;
mod ranges;
mod relay;
mod retry;
mod roster;
mod run_outputs;
mod runs;
mod submissions;
mod surveys;
mod switchboard;
mod tasks;
mod tokens;
mod tunnels;
mod unknown;
mod uploads;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use highwater_common::datasets::LARGEST_DATASET;
use highwater_common::link::{LOG_ROUTE, REVISION, exchange_route};
use highwater_common::units::Bytes;
use highwater_formats::MAX_FILE_BYTES;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use app::App;
pub use files::removal::sweep_until_closed;
pub use page_state::PageState;
pub use problem::ApiError;
pub use surveys::survey_until_closed;
pub use uploads::trim_until_closed;

use self::app::Routes;
use self::body_sizes::{REPORT_BODY, SMALL_BODY, WORKFLOW_BODY};
use crate::auth::Role;

#[derive(OpenApi)]
#[openapi(
    info(title = "Highwater", description = "A memory-aware workflow scheduler. Lists of states and outcomes may grow."),
    security(("token" = []))
)]
struct Document;

/// Limits the size of the routes' bodies, and has them refuse unknown query parameters.
fn with_limits(most: Bytes, routes: Routes) -> Routes {
    unknown::refusing_other_parameters(routes)
        .layer(middleware::from_fn_with_state(most, body_limits::at_most))
}

/// On these routes a GET needs the role `read`, and any other method needs `submit`.
fn client_routes() -> Routes {
    let with_workflows = Routes::new()
        .routes(routes!(runs::list, submissions::submit_file))
        .routes(routes!(submissions::submit))
        .routes(routes!(uploads::sending::missing))
        .routes(routes!(adoptions::adopt))
        .routes(routes!(jobs::listing::list, jobs::changes::add))
        .routes(routes!(bookings::list, bookings::create));
    let with_history = Routes::new().routes(routes!(history::export, history::import));
    let with_files = Routes::new()
        .routes(routes!(uploads::stored::list, uploads::sending::send_batch, uploads::stored::clear))
        .routes(routes!(uploads::stored::show, uploads::sending::send, uploads::stored::remove));
    let with_datasets = Routes::new().routes(routes!(
        datasets::content::get,
        datasets::content::put,
        datasets::catalogue::remove
    ));
    let others = Routes::new()
        .routes(routes!(runs::show))
        .routes(routes!(runs::progress))
        .routes(routes!(runs::cancel))
        .routes(routes!(pages::run::report))
        .routes(routes!(retry::retry))
        .routes(routes!(jobs::changes::cancel))
        .routes(routes!(jobs::changes::close))
        .routes(routes!(jobs::usage::show))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::show))
        .routes(routes!(tasks::explain))
        .routes(routes!(bookings::cancel))
        .routes(routes!(logs::show))
        .routes(routes!(files::listing::files, files::removal::discard))
        .routes(routes!(files::content::show))
        .routes(routes!(files::listing::folders))
        .routes(routes!(provenance::show))
        .routes(routes!(nodes::list))
        .routes(routes!(allocations::list))
        .routes(routes!(datasets::catalogue::list))
        .routes(routes!(kinds::list))
        .routes(routes!(kinds::show, history::forget));
    with_limits(SMALL_BODY, others)
        .merge(with_limits(WORKFLOW_BODY, with_workflows))
        .merge(with_limits(MAX_FILE_BYTES, with_history))
        .merge(with_limits(LARGEST_DATASET, with_datasets))
        .merge(with_limits(Bytes::MAX, with_files))
}

/// These routes take a POST but change no run, so the role `read` is enough.
fn read_only_post_routes() -> Routes {
    with_limits(
        WORKFLOW_BODY,
        Routes::new()
            .routes(routes!(plans::plan))
            .routes(routes!(files::batches::read))
            .routes(routes!(files::fetches::record)),
    )
    .merge(with_limits(SMALL_BODY, Routes::new().routes(routes!(pages::sign_in::ticket))))
}

fn admin_routes() -> Routes {
    let routes = Routes::new()
        .routes(routes!(backup::take))
        .routes(routes!(nodes::drain))
        .routes(routes!(nodes::resume))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke));
    with_limits(SMALL_BODY, routes)
}

/// An older agent is still answered, so that its running tasks can finish. The scheduler gives it no new task.
fn exchange_routes() -> Router<Arc<App>> {
    (0..=REVISION).fold(Router::new(), |routes, revision| {
        routes.route(&exchange_route(revision), post(agents::exchange))
    })
}

fn agent_routes() -> Routes {
    with_limits(
        REPORT_BODY,
        Routes::new()
            .route(LOG_ROUTE, post(agents::receive_log))
            .route(uploads::agents::FILE_ROUTE, get(uploads::agents::file))
            .route(uploads::agents::BATCH_ROUTE, post(uploads::agents::batch)),
    )
}

fn routes_without_token() -> Routes {
    let routes = Routes::new()
        .routes(routes!(health::health))
        .routes(routes!(health::ready))
        .routes(routes!(metrics::metrics));
    unknown::refusing_other_parameters(routes)
}

/// Builds the OpenAPI document. It leaves out the agents' routes, which are internal to Highwater.
pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document = OpenApiRouter::with_openapi(Document::openapi())
        .merge(client_routes())
        .merge(read_only_post_routes())
        .merge(admin_routes())
        .merge(routes_without_token())
        .into_openapi();
    // OpenAPI has no mark for a parameter that may hold slashes.
    if let Some(item) = document.paths.paths.remove(files::content::ROUTE) {
        document.paths.paths.insert(files::content::ROUTE.replace('*', ""), item);
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document
}

pub fn router(app: Arc<App>) -> Router {
    let needing = |role| middleware::from_fn_with_state((app.clone(), role), guard::with_role);
    Router::from(client_routes())
        .route_layer(middleware::from_fn_with_state(app.clone(), guard::by_method))
        .merge(read_only_post_routes().route_layer(needing(Role::Read)))
        .merge(datasets::sessions::routes().route_layer(needing(Role::Read)))
        .merge(admin_routes().route_layer(needing(Role::Admin)))
        .merge(agent_routes().route_layer(needing(Role::Agent)))
        .merge(tunnels::routes())
        .merge(routes_without_token())
        .route(
            "/api/v1/openapi.json",
            get(|uri: Uri| async move { unknown::require_only(&[], &uri).map(|()| Json(openapi())) }),
        )
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::map_response(problem::from_plain_errors))
        .merge(exchange_routes())
        .merge(pages::routes(&app).layer(DefaultBodyLimit::disable()))
        .method_not_allowed_fallback(unknown::method)
        .fallback(unknown::route)
        .with_state(app)
}
