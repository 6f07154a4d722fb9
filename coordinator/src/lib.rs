//! The coordinator: the REST API, the store, and the event loop around the scheduler.

mod api;
mod auth;
mod clock;
mod clock_sync;
mod event_loop;
mod first_tokens;
mod housekeeping;
mod private_file;
mod progress;
mod restore;
mod result_retention;
mod server;
mod sessions;
mod slurm;
mod start_error;
mod state_lock;
mod store;
mod tls;
mod uploads;
mod writer;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use highwater_common::link::{Caller, LOCAL_DATA_SOCKET, LogChunk, Orders, Report};
use highwater_common::units::Bytes;
use highwater_scheduler::Scheduler;
use tokio::net::TcpListener;

use crate::api::App;
use crate::clock::Clock;
use crate::event_loop::Core;
use crate::housekeeping::{Housekeeper, Housekeeping};
use crate::result_retention::ResultRetention;
use crate::server::Server;
use crate::slurm::{AllocationTable, Driver, DriverContext};
use crate::state_lock::lock_state_dir;
use crate::store::Store;
use crate::uploads::Uploads;
use crate::writer::Writer;

pub use api::{ApiError, openapi};
pub use auth::TokenError;
pub use first_tokens::{ADMIN_TOKEN_FILE, AGENT_TOKEN_FILE};
pub use restore::{RestoreError, accept_loss, restore};
pub use slurm::{
    LEAST_ALLOCATION, LogReader, SHIM_SIGNATURE, SlurmConfig, SlurmLimits, check_sbatch_argument,
    find_slurm_program, is_shim, time_left_of_job,
};
pub use start_error::StartError;
pub use store::{BackupError, Contents, INSPECT_COMMAND, Loss, inspect, verify_backup};
pub use tls::{CA_FILE, Tls, TlsError, install_tls_provider};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);
pub const DEFAULT_CONNECTIONS: u32 = 32_768;
pub const DEFAULT_KEEP_RUNS: Duration = Duration::from_secs(30 * 24 * 3600);
pub const DEFAULT_UPLOAD_SPACE: Bytes = Bytes::gib(100);
/// How long requests get to finish at a shutdown.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Config {
    pub state_dir: PathBuf,
    pub listen: SocketAddr,
    pub lease: Duration,
    /// How long a run stays in the store after its end.
    pub keep_runs: Duration,
    /// How long the files of a run without a `workdir` stay on its nodes after its end.
    pub keep_results: Duration,
    /// The most disk space that users' uploads may take.
    pub upload_space: Bytes,
    /// True for a local server, which serves one user on one machine. Its runs may ask for more cpus than the
    /// machine has.
    pub local: bool,
    /// The environment of runs that bring none. A local server passes its own, so that a retry under a later server
    /// sees the same variables.
    pub default_caller: Option<Caller>,
    pub tls: Tls,
    pub max_connections: u32,
    /// Replaces the token named `admin`, and its file.
    pub new_admin_token: bool,
    pub slurm: Option<SlurmConfig>,
}

impl Config {
    /// Returns the defaults for a cluster's coordinator, without TLS.
    pub fn new(state_dir: PathBuf, listen: SocketAddr) -> Self {
        Self {
            state_dir,
            listen,
            lease: DEFAULT_LEASE,
            keep_runs: DEFAULT_KEEP_RUNS,
            keep_results: Duration::MAX,
            upload_space: DEFAULT_UPLOAD_SPACE,
            local: false,
            default_caller: None,
            tls: Tls::Off,
            max_connections: DEFAULT_CONNECTIONS,
            new_admin_token: false,
            slurm: None,
        }
    }
}

/// A coordinator that has opened its store and its port. It dispatches tasks, but answers no request before
/// [`Self::serve`].
pub struct Coordinator {
    app: Arc<App>,
    server: Server,
    address: SocketAddr,
    writer: (Arc<Writer>, JoinHandle<()>),
    store: Arc<Store>,
    clock: Clock,
    housekeeper: Housekeeper,
    slurm: Option<Driver>,
    keep_runs: Duration,
    _lock: File,
}

impl Coordinator {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let lock = lock_state_dir(&config.state_dir)?;
        let cannot_listen = |source| StartError::Listen { address: config.listen, source };
        let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let store = Arc::new(Store::open(&config.state_dir)?);
        store.hold_spare_space();
        let tls = config.tls.acceptor(&config.state_dir)?;
        let server = Server { listener, tls, most_connections: config.max_connections as usize };

        let (epoch, lease, clock) = (store.epoch(), config.lease, Clock::start());
        let uploads = Uploads::open(&config.state_dir, config.upload_space, store.clone(), clock.clone())
            .map_err(|source| StartError::File { path: config.state_dir.join("uploads"), source })?;
        let tokens = first_tokens::load(&store, &config.state_dir, config.new_admin_token, clock.now())?;
        let scheduler =
            Scheduler::new(highwater_scheduler::Config { epoch, lease, oversubscribe: config.local });
        let (surveys, due_surveys) = tokio::sync::mpsc::unbounded_channel();
        let (mut core, handle, events) = Core::new(scheduler, epoch, lease, surveys);
        if let Some(slurm) = &config.slurm {
            core.scheduler.set_supply(slurm::supply(slurm.limits.largest));
        }
        let mut runs = store.recover_runs()?.peekable();
        // A local server with no live run does not wait for its node. In a restored directory its agent has a new
        // id, and would have to wait for the old agent's lease to end.
        let awaits_nodes = !config.local || runs.peek().is_some();
        for mut node in store.nodes()? {
            node.up &= awaits_nodes;
            core.scheduler.restore_node(clock.now(), node);
        }
        for booking in store.bookings()? {
            core.scheduler.restore_booking(booking);
        }
        for dataset in store.datasets()? {
            core.scheduler.restore_dataset(dataset);
        }
        for run in runs {
            let run = run?;
            let id = run.source.record.id;
            core.add_run(run.source.prepare());
            if run.must_be_cancelled {
                core.scheduler.on_cancel(id);
            }
        }
        let writer = Writer::spawn(store.clone()).map_err(StartError::Thread)?;
        let event_loop = core.run(events, clock.clone(), writer.0.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .map_err(StartError::Thread)?;
        let thread = std::thread::Builder::new().name("scheduler".into());
        thread.spawn(move || runtime.block_on(event_loop)).map_err(StartError::Thread)?;

        // A local server starts too often to read its whole store each time.
        let housekeeping = Housekeeping {
            store: store.clone(),
            clock: clock.clone(),
            keep_runs: config.keep_runs,
            audits: !config.local,
        };
        let housekeeper = Housekeeper::spawn(housekeeping).map_err(StartError::Thread)?;
        let pages = api::PageState::new(server.tls.is_some(), address.port());
        let mut app = App::new(handle, uploads, writer.0.clone(), tokens, clock.clone(), config.local, pages);
        app.allocations = AllocationTable::new(config.slurm.as_ref());
        app.default_caller = config.default_caller;
        if config.local {
            app.dialer = app.dialer.with_local_socket(config.state_dir.join(LOCAL_DATA_SOCKET));
        }
        app.result_retention = ResultRetention::open(&config.state_dir, config.keep_results, clock.now());
        let app = Arc::new(app);
        tokio::spawn(api::survey_until_closed(app.clone(), due_surveys));
        let context = DriverContext {
            core: app.core.clone(),
            table: app.allocations.clone(),
            closing: app.closing.clone(),
            clock: clock.clone(),
            state_dir: &config.state_dir,
            address,
            tls: &config.tls,
            keep_runs: config.keep_runs,
        };
        let slurm = config.slurm.map(|slurm| Driver::new(slurm, context)).transpose()?;
        Ok(Self {
            app,
            server,
            address,
            writer,
            store,
            clock,
            housekeeper,
            slurm,
            keep_runs: config.keep_runs,
            _lock: lock,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn scheme(&self) -> &'static str {
        if self.server.tls.is_some() { "https" } else { "http" }
    }

    pub fn handle(&self) -> Handle {
        Handle(self.app.clone())
    }

    /// Answers requests until `shutdown` completes, and returns when every change is on disk. Running attempts go
    /// on.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let routes = self.app.with_store_check(api::router(self.app.clone()));
        let server = tokio::spawn(self.server.run(routes, self.app.closing.clone()));
        let slurm = self.slurm.map(|driver| tokio::task::spawn_blocking(|| driver.run()));
        let clock_sync = tokio::spawn(clock_sync::run(self.app.core.clone(), self.clock));
        tokio::spawn(api::sweep_until_closed(self.app.clone(), self.keep_runs));
        tokio::spawn(api::trim_until_closed(self.app.clone()));
        shutdown.await;
        clock_sync.abort();
        self.app.closing.cancel();
        if let Some(driver) = slurm {
            _ = tokio::time::timeout(DRAIN, driver).await;
        }
        _ = tokio::time::timeout(DRAIN, server).await;
        _ = tokio::time::timeout(DRAIN, self.app.core.synced()).await;
        let (writer, thread) = self.writer;
        writer.close();
        let close = move || {
            self.housekeeper.stop();
            _ = thread.join();
            // Without a seal, the next start only takes longer.
            _ = self.store.seal();
        };
        _ = tokio::task::spawn_blocking(close).await;
    }
}

/// Gives direct access to the coordinator from its own process, as the local server and its agent need.
#[derive(Clone)]
pub struct Handle(Arc<App>);

impl Handle {
    pub async fn exchange(&self, report: Report) -> Result<Orders, ApiError> {
        self.0.exchange(report).await
    }

    /// Completes once the event loop has handled an event, which shows that it does not hang.
    pub async fn answers(self) {
        _ = self.0.core.ask(|_, _| ()).await;
    }

    /// Cancels every live run. Their `on_end` still runs.
    pub async fn cancel_all(&self) {
        _ = self.0.core.ask(|core, _| core.scheduler.on_cancel_of_all()).await;
    }

    pub fn send_log(&self, chunk: LogChunk) {
        self.0.log_relay.deliver(chunk);
    }

    /// Returns when there has been no live run, no dataset and no client request for `time`. Later requests are told
    /// to try again.
    pub async fn close_when_idle_for(&self, time: Duration) {
        let (mut runs, mut requests) = (self.0.core.live_runs.clone(), self.0.requests.subscribe());
        let mut has_datasets = self.0.core.has_datasets.clone();
        loop {
            let work =
                (*runs.borrow_and_update(), *has_datasets.borrow_and_update(), *requests.borrow_and_update());
            let is_idle = work == (0, false, Some(0));
            let exits_at_once = self.0.leaves_when_idle.load(Ordering::Relaxed) && !self.0.waits_for_room();
            tokio::select! {
                () = tokio::time::sleep(if exits_at_once { Duration::ZERO } else { time }), if is_idle => {}
                _ = runs.changed() => continue,
                _ = has_datasets.changed() => continue,
                _ = requests.changed() => continue,
            }
            // Stay while the disk is full: no other server could start, and only this one knows how the last runs
            // ended.
            if self.0.waits_for_room() {
                continue;
            }
            // Only a request can start a run, so the number of runs cannot rise while no request is in progress.
            let stop_taking_requests = |in_progress: &mut Option<usize>| {
                let is_still_idle = *in_progress == Some(0) && *runs.borrow() == 0 && !*has_datasets.borrow();
                if is_still_idle {
                    *in_progress = None;
                }
                is_still_idle
            };
            if self.0.requests.send_if_modified(stop_taking_requests) {
                return;
            }
        }
    }
}
