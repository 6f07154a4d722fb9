//! The state that all handlers share, and their ways to read the store.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};

use highwater_common::link::Caller;
use highwater_peers::Dialer;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

use super::page_state::PageState;
use super::problem::ApiError;
use super::relay::Relay;
use super::roster::Roster;
use super::run_outputs::OutputCache;
use super::switchboard::Switchboard;
use crate::auth::Tokens;
use crate::clock::Clock;
use crate::event_loop::CoreHandle;
use crate::result_retention::ResultRetention;
use crate::slurm::AllocationTable;
use crate::store::Store;
use crate::uploads::Uploads;
use crate::writer::Writer;

pub type Routes = OpenApiRouter<Arc<App>>;

pub struct App {
    pub core: CoreHandle,
    pub log_relay: Relay,
    /// Opens channels to nodes. Its calls block.
    pub dialer: Dialer,
    pub result_retention: ResultRetention,
    pub allocations: AllocationTable,
    /// The environment of runs that bring none of their own.
    pub default_caller: Option<Caller>,
    /// The number of clients' requests in progress. It is `None` once the server takes no more.
    pub requests: watch::Sender<Option<usize>>,
    /// Tells a local server to exit as soon as it is idle, because a caller is waiting to start another server.
    pub leaves_when_idle: AtomicBool,
    /// Ends long polls at a shutdown.
    pub closing: CancellationToken,
    pub(super) roster: Roster,
    pub(super) output_cache: OutputCache,
    pub(super) switchboard: Switchboard,
    pub(super) store: Arc<Store>,
    pub(super) uploads: Arc<Uploads>,
    pub(super) writer: Arc<Writer>,
    pub(super) tokens: RwLock<Tokens>,
    pub(super) clock: Clock,
    /// True for a local server, and false for a cluster's coordinator.
    pub(super) local: bool,
    pub(super) pages: PageState,
    /// Locks that are chosen by the hash of an idempotency key or a run's id, so that two requests never start the
    /// same run.
    pub(super) starting: [Mutex<()>; 64],
}

impl App {
    pub fn new(
        core: CoreHandle,
        uploads: Uploads,
        writer: Arc<Writer>,
        tokens: Tokens,
        clock: Clock,
        local: bool,
        pages: PageState,
    ) -> Self {
        let switchboard = Switchboard::new(core.clone());
        Self {
            core,
            log_relay: Relay::default(),
            dialer: Dialer::new(Arc::new(switchboard.clone())),
            switchboard,
            result_retention: ResultRetention::default(),
            roster: Roster::default(),
            output_cache: OutputCache::default(),
            allocations: AllocationTable::default(),
            default_caller: None,
            requests: watch::Sender::new(Some(0)),
            leaves_when_idle: AtomicBool::new(false),
            closing: CancellationToken::new(),
            store: uploads.store().clone(),
            uploads: Arc::new(uploads),
            writer,
            tokens: tokens.into(),
            clock,
            local,
            pages,
            starting: std::array::from_fn(|_| Mutex::new(())),
        }
    }

    /// Runs `work` on a worker thread. Use it for whatever reads the store or takes longer for a larger workflow.
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }

    /// Like [`Self::blocking`], but first waits until the store shows every change that the scheduler has made.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.core.readable().await?;
        self.blocking(work).await
    }

    /// Returns true if there are changes that only a full disk keeps out of the store.
    pub fn waits_for_room(&self) -> bool {
        self.writer.failure().is_some() && !self.store.is_broken()
    }

    pub(super) fn require_writable(&self) -> Result<(), ApiError> {
        match self.writer.failure() {
            Some(failure) => Err(ApiError::unavailable(failure)),
            None => Ok(()),
        }
    }
}
