//! The REST API: one file for each resource. Its OpenAPI document is generated from the handlers.

mod agents;
mod allocations;
mod backup;
mod body_limits;
mod bookings;
mod extract;
mod guard;
mod health;
mod history;
mod kinds;
mod limits;
mod logs;
mod metrics;
mod nodes;
mod pages;
mod plans;
mod problem;
mod retry;
mod runs;
mod submissions;
mod tasks;
mod tokens;
mod unknown;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};

use axum::extract::DefaultBodyLimit;
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use highwater_common::link::{Caller, EXCHANGE_ROUTE, LOG_ROUTE};
use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_WORKFLOW_BYTES;
use highwater_formats::MAX_FILE_BYTES;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use pages::Pages;
pub use problem::ApiError;

use crate::auth::{Role, Tokens};
use crate::clock::Clock;
use crate::event_loop::CoreHandle;
use crate::slurm::Board;
use crate::store::Store;
use crate::writer::Writer;

const SMALL_BODY: Bytes = Bytes::mib(4);
const WORKFLOW_BODY: Bytes = Bytes(MAX_WORKFLOW_BYTES as u64 + SMALL_BODY.0);
const REPORT_BODY: Bytes = Bytes::mib(64);

/// What the handlers share.
pub struct App {
    pub core: CoreHandle,
    pub log_relay: logs::Relay,
    pub allocations: Board,
    pub default_caller: Option<Caller>,
    /// The number of clients' requests in progress. `None` once no more are taken.
    pub requests: watch::Sender<Option<usize>>,
    /// A local server is to leave as soon as it is idle, since a caller waits to start another.
    pub leaves_when_idle: AtomicBool,
    /// Ends long polls at a shutdown.
    pub closing: CancellationToken,
    store: Arc<Store>,
    writer: Arc<Writer>,
    tokens: RwLock<Tokens>,
    clock: Clock,
    local: bool,
    pages: Pages,
    /// Idempotency keys in use, and runs being retried, so that two requests never start the same thing.
    starting: [Mutex<()>; 64],
}

impl App {
    pub fn new(
        core: CoreHandle,
        store: Arc<Store>,
        writer: Arc<Writer>,
        tokens: Tokens,
        clock: Clock,
        local: bool,
        pages: Pages,
    ) -> Self {
        let (log_relay, requests, closing) =
            (logs::Relay::default(), watch::Sender::new(Some(0)), CancellationToken::new());
        let starting = std::array::from_fn(|_| Mutex::new(()));
        Self {
            core,
            log_relay,
            allocations: Board::default(),
            default_caller: None,
            requests,
            leaves_when_idle: AtomicBool::new(false),
            closing,
            store,
            writer,
            tokens: tokens.into(),
            clock,
            local,
            pages,
            starting,
        }
    }

    /// Runs work that reads the store, or grows with a workflow, off the threads that answer requests.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }

    /// Like [`Self::blocking`], once the store shows all that has happened so far.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.core.readable().await?;
        self.blocking(work).await
    }

    /// Whether it has changes that only a full disk keeps out of the store.
    pub fn waits_for_room(&self) -> bool {
        self.writer.failure().is_some() && !self.store.is_broken()
    }

    fn require_writable(&self) -> Result<(), ApiError> {
        self.writer.failure().map_or(Ok(()), |failure| Err(ApiError::unavailable(failure)))
    }
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Highwater", description = "A memory-aware workflow scheduler. Lists of states and outcomes may grow."),
    security(("token" = []))
)]
struct Document;

type Routes = OpenApiRouter<Arc<App>>;

fn taking(most: Bytes, routes: Routes) -> Routes {
    unknown::refusing_other_parameters(routes)
        .layer(middleware::from_fn_with_state(most, body_limits::at_most))
}

/// For readers where the method changes nothing, and else for submitters.
fn client_routes() -> Routes {
    let with_workflows = Routes::new()
        .routes(routes!(runs::list, submissions::submit_file))
        .routes(routes!(submissions::submit))
        .routes(routes!(bookings::list, bookings::create));
    let with_history = Routes::new().routes(routes!(history::export, history::import));
    let others = Routes::new()
        .routes(routes!(runs::show))
        .routes(routes!(runs::progress))
        .routes(routes!(runs::cancel))
        .routes(routes!(pages::run::report))
        .routes(routes!(retry::retry))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::show))
        .routes(routes!(tasks::explain))
        .routes(routes!(bookings::cancel))
        .routes(routes!(logs::show))
        .routes(routes!(nodes::list))
        .routes(routes!(allocations::list))
        .routes(routes!(kinds::list))
        .routes(routes!(kinds::show, history::forget));
    taking(SMALL_BODY, others)
        .merge(taking(WORKFLOW_BODY, with_workflows))
        .merge(taking(MAX_FILE_BYTES, with_history))
}

/// For readers, whatever the method.
fn question_routes() -> Routes {
    taking(WORKFLOW_BODY, Routes::new().routes(routes!(plans::plan)))
        .merge(taking(SMALL_BODY, Routes::new().routes(routes!(pages::door::ticket))))
}

fn admin_routes() -> Routes {
    let routes = Routes::new()
        .routes(routes!(backup::take))
        .routes(routes!(nodes::drain))
        .routes(routes!(nodes::resume))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke));
    taking(SMALL_BODY, routes)
}

fn agent_routes() -> Routes {
    taking(REPORT_BODY, Routes::new().route(LOG_ROUTE, post(agents::receive_log)))
}

fn open_routes() -> Routes {
    let routes = Routes::new()
        .routes(routes!(health::health))
        .routes(routes!(health::ready))
        .routes(routes!(metrics::metrics));
    unknown::refusing_other_parameters(routes)
}

/// The OpenAPI document. The agents' routes are between Highwater's own parts, and are not in it.
pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document = OpenApiRouter::with_openapi(Document::openapi())
        .merge(client_routes())
        .merge(question_routes())
        .merge(admin_routes())
        .merge(open_routes())
        .into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document
}

pub fn router(app: Arc<App>) -> Router {
    let needing = |role| middleware::from_fn_with_state((app.clone(), role), guard::with_role);
    Router::from(client_routes())
        .route_layer(middleware::from_fn_with_state(app.clone(), guard::by_method))
        .merge(question_routes().route_layer(needing(Role::Read)))
        .merge(admin_routes().route_layer(needing(Role::Admin)))
        .merge(agent_routes().route_layer(needing(Role::Agent)))
        .merge(open_routes())
        .route(
            "/api/v1/openapi.json",
            get(|uri: Uri| async move { unknown::require_only(&[], &uri).map(|()| Json(openapi())) }),
        )
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::map_response(problem::from_plain_errors))
        .route(EXCHANGE_ROUTE, post(agents::exchange))
        .merge(pages::routes(&app).layer(DefaultBodyLimit::disable()))
        .method_not_allowed_fallback(unknown::method)
        .fallback(unknown::route)
        .with_state(app)
}
