//! The coordinator: the REST API, the store, and the event loop around the scheduler.

mod api;
mod auth;
mod clock;
mod event_loop;
mod first_tokens;
mod housekeeping;
mod private_file;
mod progress;
mod restore;
mod server;
mod sessions;
mod slurm;
mod start_error;
mod state_lock;
mod store;
mod tls;
mod writer;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use highwater_common::link::{Caller, LogChunk, Orders, Report};
use highwater_scheduler::Scheduler;
use tokio::net::TcpListener;

use crate::api::App;
use crate::clock::Clock;
use crate::event_loop::Core;
use crate::housekeeping::{Chores, Housekeeper};
use crate::server::Server;
use crate::slurm::{AllocationTable, Driver, Surroundings};
use crate::state_lock::lock_state_dir;
use crate::store::Store;
use crate::writer::Writer;

pub use api::{ApiError, openapi};
pub use auth::TokenError;
pub use first_tokens::ADMIN_TOKEN_FILE;
pub use restore::{RestoreError, accept_loss, restore};
pub use slurm::{
    LEAST_ALLOCATION, LogReader, SlurmConfig, SlurmLimits, check_sbatch_argument, time_left_of_job,
};
pub use start_error::StartError;
pub use store::{BackupError, Contents, INSPECT_COMMAND, Loss, inspect, verify_backup};
pub use tls::{CA_FILE, Tls, TlsError, install_tls_provider};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);
pub const DEFAULT_CONNECTIONS: u32 = 32_768;
pub const DEFAULT_KEEP_RUNS: Duration = Duration::from_secs(30 * 24 * 3600);
/// How long requests get to finish at a shutdown.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Config {
    pub state_dir: PathBuf,
    pub listen: SocketAddr,
    pub lease: Duration,
    /// How long a run stays in the store after its end.
    pub keep_runs: Duration,
    /// It serves one user on one machine, whose runs may have more cpus than the machine.
    pub local: bool,
    /// For runs that bring no caller. A local server gives its own environment, so that a retry under a later
    /// server has the same.
    pub default_caller: Option<Caller>,
    pub tls: Tls,
    pub max_connections: u32,
    /// Replaces the token named `admin`, and its file.
    pub new_admin_token: bool,
    pub slurm: Option<SlurmConfig>,
}

impl Config {
    /// For a cluster, without TLS.
    pub fn new(state_dir: PathBuf, listen: SocketAddr) -> Self {
        Self {
            state_dir,
            listen,
            lease: DEFAULT_LEASE,
            keep_runs: DEFAULT_KEEP_RUNS,
            local: false,
            default_caller: None,
            tls: Tls::Off,
            max_connections: DEFAULT_CONNECTIONS,
            new_admin_token: false,
            slurm: None,
        }
    }
}

/// A coordinator that has opened its store and its port, and dispatches, but does not yet answer.
pub struct Coordinator {
    app: Arc<App>,
    server: Server,
    address: SocketAddr,
    writer: (Arc<Writer>, JoinHandle<()>),
    store: Arc<Store>,
    housekeeper: Housekeeper,
    slurm: Option<Driver>,
    _lock: File,
}

impl Coordinator {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let lock = lock_state_dir(&config.state_dir)?;
        let cannot_listen = |source| StartError::Listen { address: config.listen, source };
        let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let store = Arc::new(Store::open(&config.state_dir)?);
        store.hold_spare_room();
        let tls = config.tls.acceptor(&config.state_dir)?;
        let server = Server { listener, tls, most_connections: config.max_connections as usize };

        let (epoch, lease, clock) = (store.epoch(), config.lease, Clock::start());
        let tokens = first_tokens::load(&store, &config.state_dir, config.new_admin_token, clock.now())?;
        let scheduler =
            Scheduler::new(highwater_scheduler::Config { epoch, lease, oversubscribe: config.local });
        let (mut core, handle, events) = Core::new(scheduler, epoch, lease);
        if let Some(slurm) = &config.slurm {
            core.scheduler.set_supply(slurm::supply(slurm.limits.largest));
        }
        let mut runs = store.recover_runs()?.peekable();
        // In a restored directory, a local server's agent is another, which must not wait out the lease of the first.
        let awaits_nodes = !config.local || runs.peek().is_some();
        for mut node in store.nodes()? {
            node.up &= awaits_nodes;
            core.scheduler.restore_node(clock.now(), node);
        }
        for booking in store.bookings()? {
            core.scheduler.restore_booking(booking);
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
        let event_loop = core.run(events, clock, writer.0.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .map_err(StartError::Thread)?;
        let thread = std::thread::Builder::new().name("scheduler".into());
        thread.spawn(move || runtime.block_on(event_loop)).map_err(StartError::Thread)?;

        // A local server starts too often to read its whole store each time.
        let chores =
            Chores { store: store.clone(), clock, keep_runs: config.keep_runs, audits: !config.local };
        let housekeeper = Housekeeper::spawn(chores).map_err(StartError::Thread)?;
        let pages = api::PageState::new(server.tls.is_some(), address.port());
        let mut app = App::new(handle, store.clone(), writer.0.clone(), tokens, clock, config.local, pages);
        app.allocations = AllocationTable::new(config.slurm.as_ref());
        app.default_caller = config.default_caller;
        let app = Arc::new(app);
        let surroundings = Surroundings {
            core: app.core.clone(),
            table: app.allocations.clone(),
            closing: app.closing.clone(),
            clock,
            state_dir: &config.state_dir,
            address,
            tls: &config.tls,
            keep_runs: config.keep_runs,
        };
        let slurm = config.slurm.map(|slurm| Driver::new(slurm, surroundings)).transpose()?;
        Ok(Self { app, server, address, writer, store, housekeeper, slurm, _lock: lock })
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

    /// Answers until `shutdown`, and then returns when all is on disk. Running attempts are not disturbed.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let routes = self.app.minding_the_disk(api::router(self.app.clone()));
        let server = tokio::spawn(self.server.run(routes, self.app.closing.clone()));
        let slurm = self.slurm.map(|driver| tokio::task::spawn_blocking(|| driver.run()));
        shutdown.await;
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

/// For an agent, and an owner, in the same process.
#[derive(Clone)]
pub struct Handle(Arc<App>);

impl Handle {
    pub async fn exchange(&self, report: Report) -> Result<Orders, ApiError> {
        self.0.exchange(report).await
    }

    /// Completes when the event loop has had its turn.
    pub async fn answers(self) {
        _ = self.0.core.ask(|_, _| ()).await;
    }

    pub fn send_log(&self, chunk: LogChunk) {
        self.0.log_relay.deliver(chunk);
    }

    /// Returns when there has been no live run and no client's request for so long. From then on, clients
    /// are told to come back.
    pub async fn close_when_idle_for(&self, time: Duration) {
        let (mut runs, mut requests) = (self.0.core.live_runs.clone(), self.0.requests.subscribe());
        loop {
            let is_idle = (*runs.borrow_and_update(), *requests.borrow_and_update()) == (0, Some(0));
            let is_awaited = self.0.leaves_when_idle.load(Ordering::Relaxed) && !self.0.waits_for_room();
            tokio::select! {
                () = tokio::time::sleep(if is_awaited { Duration::ZERO } else { time }), if is_idle => {}
                _ = runs.changed() => continue,
                _ = requests.changed() => continue,
            }
            // No other server could start on a full disk, and only this one knows how the last runs ended.
            if self.0.waits_for_room() {
                continue;
            }
            // Only a request can start a run, so with none in progress the count of runs holds still.
            if self
                .0
                .requests
                .send_if_modified(|count| count.take_if(|count| (*count, *runs.borrow()) == (0, 0)).is_some())
            {
                return;
            }
        }
    }
}
