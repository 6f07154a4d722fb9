//! The agent's event loop, which moves messages between the coordinator, the reconciler and the launcher.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use highwater_common::link::{Caller, LogChunk, LogPosition, LogRequest, Orders, Report, Stamp};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use crate::capacity::{Allowance, CapacityError};
use crate::config::{Config, EnforcementChoice};
use crate::connection::{Connection, ConnectionError, is_own_setting};
use crate::health::{self, Status};
use crate::link::{Link, LinkError};
use crate::probing::Prober;
use crate::protocol::{Command, Event, Settings, Snapshot};
use crate::reconcile::{Identity, Reconciler};
use crate::state_dir::{StateDir, StateDirError};
use crate::task_user::TaskUserError;
use crate::{logs, proc};

/// One that is parked, one that replaces it, and one whose answer is on its way. Further news waits.
const MOST_EXCHANGES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
/// Above the longest grace that the launcher gives when it leaves.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(15);
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("--run-as: {0}")]
    TaskUser(#[from] TaskUserError),
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error(transparent)]
    Capacity(#[from] CapacityError),
    #[error(transparent)]
    Launcher(#[from] ConnectionError),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("cannot listen on {address}: {cause}. Choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
}

/// The environment and umask of this process, without its settings, for tasks whose run brings none.
pub fn own_surroundings() -> Caller {
    let variables = std::env::vars_os().filter(|(name, _)| !is_own_setting(name));
    Caller {
        environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        umask: proc::own_umask().unwrap_or(0o022),
        ..Caller::default()
    }
}

/// All that it takes to get a launcher.
struct Origin {
    config: Config,
    state: Arc<StateDir>,
    settings: Settings,
    memory_notice: Option<String>,
}

impl Origin {
    async fn connect(&self) -> Result<(Connection, Snapshot), ConnectionError> {
        let (connection, mut snapshot) = Connection::open(&self.config, &self.state, &self.settings).await?;
        let notices = snapshot.notice.take().into_iter().chain(self.memory_notice.clone());
        snapshot.notice = notices.reduce(|first, second| format!("{first} {second}"));
        tracing::info!("{} offers {} under {}", self.config.name, snapshot.memory, snapshot.enforcement);
        if let Some(notice) = &snapshot.notice {
            tracing::warn!("{notice}");
        }
        Ok((connection, snapshot))
    }
}

/// An agent that has its launcher and its port, and has yet to dial the coordinator.
pub struct Agent<L> {
    _lock: std::fs::File,
    origin: Origin,
    link: Arc<L>,
    launcher: Connection,
    reconciler: Reconciler,
    exchanges: JoinSet<(Stamp, Result<Orders, LinkError>)>,
    prober: Prober,
    background: JoinSet<()>,
    /// Why it is not in touch with the coordinator, if it is not.
    trouble: Option<String>,
    questions: mpsc::Receiver<oneshot::Sender<Status>>,
    /// The coordinator has answered at least once.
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
        let ((ask, questions), mut background) = (mpsc::channel(1), JoinSet::new());
        if let Some(address) = config.listen {
            let listener =
                TcpListener::bind(address).await.map_err(|cause| AgentError::Listen { address, cause })?;
            background.spawn(health::serve(listener, ask));
        }
        let allowance = Allowance::read()?;
        let (memory, memory_notice) = allowance.memory_to_offer(config.memory);
        let settings = Settings {
            node: config.name.clone(),
            agent: registration.agent,
            memory,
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
            cpus: config.cpus.unwrap_or(allowance.cpus),
            resources: config.resources.clone(),
        };
        let origin = Origin { config, state, settings, memory_notice };
        let (launcher, snapshot) = origin.connect().await?;
        Ok(Self {
            _lock: lock,
            prober: Prober::new(
                origin.state.clone(),
                origin.config.task_user.clone(),
                origin.settings.inherited.clone(),
            ),
            origin,
            link: Arc::new(link),
            launcher,
            reconciler: Reconciler::new(identity, snapshot),
            exchanges: JoinSet::new(),
            background,
            trouble: Some("the coordinator has not answered yet".into()),
            questions,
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
        let (launcher, snapshot) = self.origin.connect().await?;
        self.launcher = launcher;
        self.reconciler.on_launcher(snapshot);
        // A launcher from before a reload is still this process's child.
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
                Some(reply) = self.questions.recv() => {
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
        let due = in_flight == 0 || (self.reconciler.has_news() && in_flight < MOST_EXCHANGES);
        if due && self.paused_until.is_none() {
            let allocation = self.origin.config.allocation.as_ref().map(|job| job.at(SystemTime::now()));
            let (link, report) = (self.link.clone(), Report { allocation, ..self.reconciler.report() });
            self.exchanges.spawn(async move { (report.stamp, link.exchange(report).await) });
        }
    }

    /// Takes all that has arrived with `first`, so that it goes into one report.
    fn on_events(&mut self, first: Event) -> io::Result<()> {
        let mut next = Some(first);
        while let Some(event) = next {
            if let Event::Warning(warning) = &event {
                tracing::warn!("{warning}");
            }
            self.reconciler.on_event(event);
            next = self.launcher.received()?;
        }
        Ok(())
    }

    fn on_orders(&mut self, answered: Stamp, orders: Orders) {
        if self.trouble.take().is_some() {
            tracing::info!("in touch with the coordinator");
        }
        (self.accepted, self.pause, self.paused_until) = (true, FIRST_PAUSE, None);
        let work = self.reconciler.on_orders(answered, orders);
        self.command(work.commands);
        self.prober.ask(work.probes.into());
        for request in work.logs {
            self.background.spawn(send_log(self.link.clone(), self.origin.state.clone(), request));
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
        if self.trouble.replace(error.to_string()) != self.trouble {
            tracing::warn!("{error}; trying again");
        }
        self.reconciler.on_failure();
        self.paused_until = Some(Instant::now() + self.pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    /// After an error the attempts are left running, for another agent to adopt.
    async fn leave(mut self, on_request: bool) {
        self.questions.close();
        if on_request {
            self.command([Command::Leave]);
            let _ = timeout(LEAVE_TIMEOUT, self.await_ends()).await;
        }
        if on_request || (self.accepted && self.reconciler.is_idle()) {
            let report = self.reconciler.last_report();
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

async fn send_log(link: Arc<impl Link>, state: Arc<StateDir>, asked: LogRequest) {
    let LogRequest { request, attempt, offset } = asked;
    let read = spawn_blocking(move || logs::read(&state.logs(attempt.run), attempt, offset));
    let Ok((offset, bytes)) = read.await else { return };
    if let Err(error) = link.send_log(LogChunk { position: LogPosition { request, offset }, bytes }).await {
        tracing::debug!("part of the log of {attempt} was not sent: {error}");
    }
}
