//! The agent's event loop, which moves messages between the coordinator, the reconciler and the launcher.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use highwater_common::link::{
    Caller, LogChunk, LogPosition, LogRequest, Orders, Report, Stamp, Subject, encode_answer,
};
use highwater_common::units::Bytes;
use highwater_peers::Server;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::capacity::{Allowance, CapacityError};
use crate::config::{Config, EnforcementChoice, UnusableRunAs};
use crate::connection::{Connection, ConnectionError, is_own_setting};
use crate::content::{self, ContentService, Store};
use crate::datasets::Keeper;
use crate::fetching::{Fetcher, Means};
use crate::health::{self, Status};
use crate::link::{Link, LinkError};
use crate::peering::PeeringError;
use crate::probing::Prober;
use crate::protocol::{Command, Event, Settings, Snapshot};
use crate::reconcile::{Identity, Reconciler};
use crate::serving::NodeService;
use crate::state_dir::{StateDir, StateDirError};
use crate::survey::{self, Surveys};
use crate::{logs, proc, run_folders};

/// The most exchanges in flight: a long poll that waits at the coordinator, the next that replaces it, and a third
/// whose answer is on its way. Further news waits for the next report.
const MOST_EXCHANGES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
/// This is longer than the longest grace that the launcher gives its attempts when it shuts down.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(15);
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    RunAs(#[from] UnusableRunAs),
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error(transparent)]
    Capacity(#[from] CapacityError),
    #[error(transparent)]
    Launcher(#[from] ConnectionError),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Peering(#[from] PeeringError),
    #[error("cannot listen on {address}: {cause}. Choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
}

/// Returns this process's umask, and its environment without the agent's settings. Tasks get these if their run
/// brings none.
pub fn own_surroundings() -> Caller {
    let variables = std::env::vars_os().filter(|(name, _)| !is_own_setting(name));
    Caller {
        environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        umask: proc::own_umask().unwrap_or(0o022),
        ..Caller::default()
    }
}

/// Everything needed to connect to a running launcher, or to start one.
struct LauncherSetup {
    config: Config,
    state: Arc<StateDir>,
    settings: Settings,
    memory_notice: Option<String>,
}

impl LauncherSetup {
    async fn connect(&self) -> Result<(Connection, Snapshot), ConnectionError> {
        let (connection, mut snapshot) = Connection::open(&self.config, &self.state, &self.settings).await?;
        snapshot.notice = match (snapshot.notice.take(), self.memory_notice.clone()) {
            (Some(first), Some(second)) => Some(format!("{first} {second}")),
            (first, second) => first.or(second),
        };
        tracing::info!("{} offers {} under {}", self.config.name, snapshot.memory, snapshot.enforcement);
        if let Some(notice) = &snapshot.notice {
            tracing::warn!("{notice}");
        }
        Ok((connection, snapshot))
    }
}

/// An agent that has its launcher and its port. It first calls the coordinator in [`Self::run`].
pub struct Agent<L> {
    /// It is dropped before the lock, so that it never removes the socket of the next agent.
    data_server: Arc<Server>,
    _lock: std::fs::File,
    setup: LauncherSetup,
    link: Arc<L>,
    launcher: Connection,
    reconciler: Reconciler,
    exchanges: JoinSet<(Stamp, Result<Orders, LinkError>)>,
    prober: Prober,
    fetcher: Fetcher,
    datasets: Arc<Keeper>,
    surveys: Arc<Surveys>,
    background: JoinSet<()>,
    /// Why the agent is not in touch with the coordinator, or `None` while it is.
    trouble: Option<String>,
    health_checks: mpsc::Receiver<oneshot::Sender<Status>>,
    /// True once the coordinator has answered.
    accepted: bool,
    /// How long to wait after the next failed exchange.
    pause: Duration,
    paused_until: Option<Instant>,
}

impl<L: Link> Agent<L> {
    pub async fn start(config: Config, link: L) -> Result<Self, AgentError> {
        config.check()?;
        let state = Arc::new(StateDir::create(&config.state_dir)?);
        let (registration, lock) = state.register()?;
        let (ask, health_checks) = mpsc::channel(1);
        let mut background = JoinSet::new();
        if let Some(address) = config.listen {
            let listener =
                TcpListener::bind(address).await.map_err(|cause| AgentError::Listen { address, cause })?;
            background.spawn(health::serve(listener, ask));
        }
        let allowance = Allowance::read()?;
        let (memory, memory_notice) = match config.memory {
            Some(memory) if config.is_in_task => (memory, None),
            asked => allowance.memory_to_offer(asked),
        };
        let cpus = config.cpus.unwrap_or(allowance.cpus);
        let settings = Settings {
            cpus,
            node: config.name.clone(),
            agent: registration.agent,
            memory,
            is_in_task: config.is_in_task,
            attach: config.attach,
            devices: config.devices.clone(),
            task_user: config.task_user.clone(),
            keep_logs: config.keep_logs,
            inherited: own_surroundings(),
            use_cgroup: config.enforcement != EnforcementChoice::Watchdog,
            notice: None,
        };
        let identity = Identity {
            node: config.name.clone(),
            agent: registration.agent,
            epoch: registration.epoch,
            cpus,
            resources: config.resources.clone(),
        };
        let datasets = Arc::new(Keeper::new(&state, config.peering.dialer.clone()));
        // An allocation's state directory outlasts its agent, and lies on storage that is shared.
        let cache_size = config.cache_size.or(config.allocation.as_ref().map(|_| Bytes::ZERO));
        let store = Arc::new(Store::new(&state, cache_size));
        content::tidy_up(state.clone(), store.clone());
        let (dialer, uplink) = (config.peering.dialer.clone(), config.peering.uplink.clone());
        let means = Arc::new(Means::new(state.clone(), store.clone(), dialer, uplink));
        let content = ContentService { state: state.clone(), store, default_user: config.task_user.clone() };
        let service = NodeService { content, datasets: datasets.clone() };
        let data_server = config.peering.serve(config.name.clone(), service, &mut background).await?;
        let setup = LauncherSetup { config, state, settings, memory_notice };
        let (launcher, snapshot) = setup.connect().await?;
        datasets.on_launcher(&snapshot);
        Ok(Self {
            data_server,
            _lock: lock,
            prober: Prober::new(
                means.clone(),
                setup.config.task_user.clone(),
                setup.settings.inherited.clone(),
            ),
            fetcher: Fetcher::new(means, datasets.clone(), setup.config.task_user.clone()),
            datasets,
            surveys: Arc::new(Surveys::new(setup.config.task_user.clone(), setup.settings.inherited.clone())),
            setup,
            link: Arc::new(link),
            launcher,
            reconciler: Reconciler::new(identity, snapshot),
            exchanges: JoinSet::new(),
            background,
            trouble: Some("the coordinator has not answered yet".into()),
            health_checks,
            accepted: false,
            pause: FIRST_PAUSE,
            paused_until: None,
        })
    }

    /// Runs until `shutdown` completes, and then ends its attempts as lost.
    ///
    /// If the future is dropped instead, or the process dies, the attempts go on for the next agent to adopt.
    pub async fn run(mut self, shutdown: impl Future<Output = ()> + Send) -> Result<(), AgentError> {
        let served = self.serve(shutdown).await;
        self.leave(served.is_ok()).await;
        served
    }

    async fn reconnect(&mut self) -> Result<(), ConnectionError> {
        let (launcher, snapshot) = self.setup.connect().await?;
        self.launcher = launcher;
        self.datasets.on_launcher(&snapshot);
        self.reconciler.on_launcher(snapshot);
        // A launcher that was started before a reload is still this process's child, and must be reaped here.
        _ = nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG));
        Ok(())
    }

    async fn serve(&mut self, shutdown: impl Future<Output = ()>) -> Result<(), AgentError> {
        let mut shutdown = pin!(shutdown);
        loop {
            if self.reconciler.is_idle() && !self.reconciler.has_scratch() && self.launcher.is_outdated() {
                tracing::info!("replacing the launcher of the version before, which has nothing left to run");
                self.launcher.close().await;
                self.reconnect().await?;
            }
            self.report_if_due();
            let paused_until = self.paused_until;
            tokio::select! {
                () = &mut shutdown => return Ok(()),
                event = self.launcher.receive() => {
                    if let Err(error) = event.and_then(|event| self.on_events(event)) {
                        tracing::warn!("lost the launcher ({error}); starting another");
                        self.reconnect().await?;
                    }
                }
                Some(exchange) = self.exchanges.join_next() => match exchange {
                    Ok((answered, Ok(orders))) => self.on_orders(answered, orders),
                    Ok((_, Err(error))) => self.on_failure(error)?,
                    Err(error) => self.on_failure(LinkError::Unreachable(error.to_string()))?,
                },
                Some(probed) = self.prober.next_batch(), if !self.reconciler.has_probed() => {
                    self.reconciler.on_probed(probed);
                }
                Some(fetched) = self.fetcher.next() => self.reconciler.on_fetched(fetched),
                () = self.datasets.changed() => {}
                Some(reply) = self.health_checks.recv() => {
                    _ = reply.send(Status { trouble: self.trouble.clone(), load: self.reconciler.load() });
                }
                Some(_) = self.background.join_next() => {}
                () = async { sleep_until(paused_until.unwrap_or_else(Instant::now)).await },
                    if paused_until.is_some() => self.paused_until = None,
            }
        }
    }

    fn report_if_due(&mut self) {
        let in_flight = self.exchanges.len();
        let has_news = self.reconciler.has_news() || self.datasets.has_news();
        let due = in_flight == 0 || (has_news && in_flight < MOST_EXCHANGES);
        if due && self.paused_until.is_none() {
            let allocation = self.setup.config.allocation.as_ref().map(|job| job.at(SystemTime::now()));
            let mut report = Report { allocation, ..self.reconciler.report() };
            report.data.offer = Some(Box::new(self.data_server.offer()));
            report.data.datasets = self.datasets.report(report.stamp);
            let link = self.link.clone();
            self.exchanges.spawn(async move { (report.stamp, link.exchange(report).await) });
        }
    }

    /// Handles `first` and every event that has arrived with it, so that they go into one report.
    fn on_events(&mut self, first: Event) -> io::Result<()> {
        let mut next = Some(first);
        while let Some(event) = next {
            match &event {
                Event::Warning(warning) => tracing::warn!("{warning}"),
                Event::Detail(detail) => tracing::debug!("{detail}"),
                _ => {}
            }
            self.datasets.on_event(&event);
            self.reconciler.on_event(event);
            next = self.launcher.received()?;
        }
        Ok(())
    }

    fn on_orders(&mut self, answered: Stamp, orders: Orders) {
        if self.trouble.take().is_some() {
            tracing::info!("in touch with the coordinator");
        }
        self.accepted = true;
        self.pause = FIRST_PAUSE;
        self.paused_until = None;
        self.datasets.on_answer(answered, &orders);
        let work = self.reconciler.on_orders(answered, orders);
        self.command(self.datasets.follow(work.datasets).into_iter().chain(work.commands));
        self.prober.ask(work.probes.into());
        self.fetcher.follow(work.fetches);
        for request in work.logs {
            if let (Subject::Tunnel { tunnel }, Some(uplink)) =
                (&request.subject, &self.setup.config.peering.uplink)
            {
                let (tunnel, uplink) = (*tunnel, uplink.clone());
                self.data_server.serve_tunnel(move || uplink.join_tunnel(tunnel));
                continue;
            }
            let (link, state) = (self.link.clone(), self.setup.state.clone());
            self.background.spawn(answer(link, state, self.surveys.clone(), request));
        }
    }

    fn command(&mut self, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            if let (Err(error), Command::Start(launch)) = (self.launcher.queue(&command), &command) {
                self.reconciler.on_unsendable(launch.attempt, &error.to_string());
            }
        }
        self.launcher.flush();
    }

    fn on_failure(&mut self, error: LinkError) -> Result<(), LinkError> {
        let hopeless = matches!(error, LinkError::Refused(_) | LinkError::Unusable(_));
        if hopeless && !self.accepted && self.reconciler.is_idle() {
            return Err(error);
        }
        let trouble = Some(error.to_string());
        if trouble != self.trouble {
            tracing::warn!("{error}; trying again");
        }
        self.trouble = trouble;
        self.reconciler.on_failure();
        self.paused_until = Some(Instant::now() + self.pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    /// Shuts the agent down. On request, it first ends its attempts. After an error, it leaves them running for
    /// another agent to adopt.
    async fn leave(mut self, on_request: bool) {
        self.health_checks.close();
        if on_request {
            self.command([Command::Leave]);
            let _ = timeout(LEAVE_TIMEOUT, self.await_ends()).await;
        }
        if on_request || (self.accepted && self.reconciler.is_idle()) {
            let mut report = self.reconciler.last_report();
            report.data.datasets = self.datasets.report(report.stamp);
            if let Ok(Ok(orders)) = timeout(LAST_REPORT_TIMEOUT, self.link.exchange(report)).await {
                self.command([Command::Forget(orders.acknowledged)]);
            }
        }
        self.launcher.close().await;
    }

    async fn await_ends(&mut self) -> io::Result<()> {
        while !self.reconciler.is_idle() {
            let event = self.launcher.receive().await?;
            self.on_events(event)?;
        }
        Ok(())
    }
}

/// Answers a request about a log, a run's folder or a project. The files are read on a worker thread.
async fn answer(link: Arc<impl Link>, state: Arc<StateDir>, surveys: Arc<Surveys>, request: LogRequest) {
    let LogRequest { request, subject } = request;
    let is_inquiry = matches!(subject, Subject::Inquiry { .. });
    let read = match subject {
        Subject::Log { attempt, offset } => {
            spawn_blocking(move || logs::read(&state.logs(attempt.run), attempt, offset)).await
        }
        Subject::Folder { folder } => {
            spawn_blocking(move || (0, encode_answer(run_folders::answer(state.path(), &folder)))).await
        }
        Subject::Inquiry { inquiry } => Ok((0, encode_answer(surveys.clone().answer(*inquiry).await))),
        Subject::Tunnel { .. } => return,
    };
    let Ok((offset, bytes)) = read else { return };
    if let Err(error) = link.send_log(LogChunk { position: LogPosition { request, offset }, bytes }).await {
        tracing::debug!("the answer to a request for a log or a file was not sent: {error}");
    }
    if is_inquiry {
        sleep(survey::IDLE_LIFE).await;
        surveys.forget_idle();
    }
}
