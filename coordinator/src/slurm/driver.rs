//! The thread that carries out the decisions of [`Allocations`]. It asks the scheduler what waits, runs Slurm's
//! commands, and keeps the list of allocations on disk.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::api::{AllocationSize, AllocationState, AllocationStatus};
use highwater_common::ids::NodeName;
use highwater_common::units::Time;
use highwater_scheduler::{Scheduler, Want};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::allocations::{Allocations, Ending, Entry, Nodes, Step};
use super::commands::Commands;
use super::config::SlurmConfig;
use super::folder::Folder;
use super::job_name::new_job_name;
use super::submission;
use super::table::{AllocationTable, Published};
use crate::clock::Clock;
use crate::event_loop::{CoreHandle, Stopped};
use crate::start_error::StartError;
use crate::tls::{CA_FILE, Tls};
use crate::{auth, private_file};

/// The list is in the state directory and not in the store, because a backup that is restored elsewhere must not
/// take over these jobs.
const LIST_FILE: &str = "allocations.json";
const TICK: Duration = Duration::from_secs(1);
/// The queue is polled at every tick after a change, and then less and less often, down to this interval.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(30);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);

/// What the driver needs of the rest of the coordinator.
pub struct DriverContext<'a> {
    pub core: CoreHandle,
    pub table: AllocationTable,
    pub closing: CancellationToken,
    pub clock: Clock,
    pub state_dir: &'a Path,
    pub address: SocketAddr,
    pub tls: &'a Tls,
    pub keep_runs: Duration,
}

pub struct Driver {
    config: SlurmConfig,
    core: CoreHandle,
    table: AllocationTable,
    closing: CancellationToken,
    clock: Clock,
    runtime: Handle,
    commands: Commands,
    allocations: Allocations,
    folder: Folder,
    url: String,
    authority: Option<PathBuf>,
    keep_runs: Duration,
    list_file: PathBuf,
    saved: Vec<u8>,
    /// The allocations as they were last written to the log.
    logged: Vec<AllocationStatus>,
    slurm_error: Option<String>,
    changed_at: Time,
    polled_at: Time,
}

fn own_url(address: SocketAddr, tls: &Tls) -> String {
    let scheme = if matches!(tls, Tls::Off) { "http" } else { "https" };
    match nix::unistd::gethostname().ok().filter(|_| address.ip().is_unspecified()) {
        Some(host) => format!("{scheme}://{}:{}", host.display(), address.port()),
        None => format!("{scheme}://{address}"),
    }
}

impl Driver {
    /// When this returns, the tokens of allocations from before a restart are in force.
    pub fn new(config: SlurmConfig, context: DriverContext) -> Result<Self, StartError> {
        let DriverContext { core, table, closing, clock, state_dir, address, tls, keep_runs } = context;
        let (list_file, folder) = (state_dir.join(LIST_FILE), Folder(config.folder.clone()));
        folder.create().map_err(|source| StartError::File { path: folder.0.clone(), source })?;
        let entries: Vec<Entry> = match std::fs::read(&list_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(source) => return Err(StartError::File { path: list_file, source }),
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map_err(|cause| StartError::Allocations { path: list_file.clone(), cause })?,
        };
        let driver = Self {
            commands: Commands::new(closing.clone()),
            logged: entries.iter().map(|entry| entry.status.clone()).collect(),
            allocations: Allocations::new(clock.now(), config.limits, entries),
            url: config.url.clone().unwrap_or_else(|| own_url(address, tls)),
            authority: matches!(tls, Tls::Generated { .. }).then(|| state_dir.join(CA_FILE)),
            runtime: Handle::current(),
            saved: Vec::new(),
            slurm_error: None,
            changed_at: clock.now(),
            polled_at: Time::EPOCH,
            config,
            core,
            table,
            closing,
            clock,
            folder,
            keep_runs,
            list_file,
        };
        if driver.config.url.is_none() && address.ip().is_loopback() {
            tracing::warn!("only Slurm jobs on this host can reach {}. --listen changes that", driver.url);
        }
        driver.update_table();
        Ok(driver)
    }

    /// Returns when the coordinator shuts down. Jobs are left running, for the next coordinator to find.
    pub fn run(mut self) {
        let mut next_sweep = Time::EPOCH;
        while !self.closing.is_cancelled() && self.tick().is_ok() {
            if self.clock.now() >= next_sweep {
                self.folder.sweep(self.keep_runs);
                next_sweep = self.clock.now() + BETWEEN_SWEEPS;
            }
            self.runtime.block_on(async { _ = tokio::time::timeout(TICK, self.closing.cancelled()).await });
        }
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler, Time) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.runtime.block_on(self.core.ask(|core, now| question(&mut core.scheduler, now)))
    }

    fn tick(&mut self) -> Result<(), Stopped> {
        let (mut nodes, mut wants) = self.sync_with_scheduler()?;
        let now = self.clock.now();
        if now - self.polled_at >= ((now - self.changed_at) / 4).min(LONGEST_POLL_INTERVAL) {
            self.poll_queue();
            self.publish();
            // Polling may have taken long, or found that a job has ended, so ask the scheduler again.
            (nodes, wants) = self.sync_with_scheduler()?;
        }
        self.allocations.prune(&nodes);
        match wants.and_then(|wants| self.allocations.plan(self.clock.now(), &wants)) {
            Some(Step::Submit(size)) => self.submit(size),
            Some(Step::Release { name, ending }) => self.release(&name, ending)?,
            None => {}
        }
        self.publish();
        let notice = self.table.list().notice;
        self.ask(|scheduler, _| scheduler.set_supply_notice(notice))
    }

    /// Retires the nodes of allocations that are over. Returns the state of the other nodes, and the tasks that
    /// wait.
    fn sync_with_scheduler(&mut self) -> Result<(Nodes, Option<Vec<Want>>), Stopped> {
        // Slurm may reuse a job id, and so a node's name. The later allocation then counts.
        let named = |Entry { status, .. }: &Entry| Some((status.node()?, status.state.is_over()));
        let ours: BTreeMap<NodeName, bool> = self.allocations.entries.iter().filter_map(named).collect();
        let (nodes, wants) = self.runtime.block_on(self.core.ask(move |core, now| {
            for (node, _) in ours.iter().filter(|(_, is_over)| **is_over) {
                core.scheduler.retire(now, node);
            }
            let wants = core.scheduler.waiting_work(now);
            let nodes = ours
                .into_keys()
                .filter_map(|name| core.scheduler.view().node_use(&name).map(|node| (name, node)));
            (nodes.collect(), wants)
        }))?;
        self.allocations.on_nodes(self.clock.now(), &nodes);
        self.publish();
        Ok((nodes, wants))
    }

    fn poll_queue(&mut self) {
        let names: Vec<&str> = self.allocations.open().map(|entry| entry.status.name.as_str()).collect();
        let jobs = if names.is_empty() { Ok(Vec::new()) } else { self.commands.jobs(&names) };
        self.polled_at = self.clock.now();
        let done: Result<(), String> = jobs.and_then(|jobs| {
            let unwanted =
                self.allocations.on_queue(self.polled_at, &jobs, |name| self.folder.output_tail(name));
            // Every job is tried, and the first error is reported.
            let cancelled: Vec<_> = unwanted.iter().map(|name| self.commands.cancel(name)).collect();
            cancelled.into_iter().collect()
        });
        let slurm_error =
            done.err().map(|cause| format!("Slurm cannot be used: {}.", cause.trim_end_matches('.')));
        if self.slurm_error.is_none()
            && let Some(slurm_error) = &slurm_error
        {
            tracing::warn!("{slurm_error}");
        }
        self.slurm_error = slurm_error;
    }

    fn submit(&mut self, size: AllocationSize) {
        // Submit nothing while the queue cannot be read, since the state of earlier submissions is then unknown.
        if self.slurm_error.is_some() {
            return;
        }
        let (name, token) = (new_job_name(), auth::new_secret());
        self.allocations.on_submitting(self.clock.now(), name.clone(), auth::digest(token.as_bytes()), size);
        let own = self.folder.of(&name);
        let job = self.save().and_then(|()| {
            let prepared = self.folder.prepare(&name, &token, self.authority.as_deref());
            prepared.map_err(|error| format!("cannot write to {}: {error}", own.display()))?;
            self.update_table();
            let arguments = submission::arguments(&self.config, &name, size, &own);
            self.commands.submit(&arguments, &submission::script(&self.config, &self.url, &own))
        });
        // If a shutdown cut the submission short, the next coordinator finds out whether it got through.
        if job.is_ok() || !self.closing.is_cancelled() {
            let job = job.map_err(|cause| format!("could not be submitted: {cause}"));
            self.allocations.on_submitted(self.clock.now(), &name, job);
        }
    }

    /// Releases the allocation if its node is idle. Its job is cancelled at each poll of the queue until it is
    /// gone.
    fn release(&mut self, name: &str, ending: Ending) -> Result<(), Stopped> {
        let node = self
            .allocations
            .open()
            .find(|entry| entry.status.name == name)
            .and_then(|entry| entry.status.node());
        if self.ask(move |scheduler, _| node.is_none_or(|node| scheduler.drain_if_idle(&node)))? {
            self.allocations.on_releasing(self.clock.now(), name, ending);
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), String> {
        let bytes = serde_json::to_vec(&self.allocations.entries).map_err(|error| error.to_string())?;
        if bytes != self.saved {
            let written = private_file::write(&self.list_file, &bytes);
            written.map_err(|error| format!("cannot write {}: {error}", self.list_file.display()))?;
            self.saved = bytes;
        }
        Ok(())
    }

    fn update_table(&self) {
        self.table.set(Published {
            list: self.allocations.view(self.clock.now(), self.slurm_error.as_deref()),
            by_token: self
                .allocations
                .open()
                .map(|entry| (entry.token_hash.clone(), entry.status.clone()))
                .collect(),
        });
    }

    /// Brings the folders, the log, the list on disk and the API up to date.
    fn publish(&mut self) {
        let current = self.allocations.entries.iter().map(|entry| entry.status.clone()).collect();
        let before = std::mem::replace(&mut self.logged, current);
        let has_changed = |status: &&AllocationStatus| {
            !before.iter().any(|it| it.name == status.name && it.state == status.state)
        };
        for status in self.logged.iter().filter(has_changed) {
            self.changed_at = self.clock.now();
            if status.state.is_over() {
                self.folder.close(&status.name, status.node().as_ref());
            }
            let (job, reason) = (status.job.as_ref().unwrap_or(&status.name), status.reason.as_deref());
            let news = format!("allocation {job} ({}): {}", status.size, status.state);
            match (status.state, reason) {
                (AllocationState::Failed, Some(reason)) => tracing::warn!("{news}: it {reason}"),
                (_, Some(reason)) => tracing::info!("{news}: {reason}"),
                (_, None) => tracing::info!("{news}"),
            }
        }
        // A stale list does no harm, as each job is saved in it before the job is submitted.
        if let Err(error) = self.save()
            && before != self.logged
        {
            tracing::warn!("{error}");
        }
        self.update_table();
    }
}
