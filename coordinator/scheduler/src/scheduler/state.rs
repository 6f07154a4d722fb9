//! The scheduler's parts, its timers, and its exchange with the store.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::TaskExplanation;
use highwater_common::history::Features;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Bytes, Time};
use highwater_predictor::{Predictor, Query};

use crate::cluster::Cluster;
use crate::datasets::Datasets;
use crate::kinds::Kinds;
use crate::outbox::{Batch, Changes, Outbox};
use crate::queue::{Queue, QueueStatus};
use crate::records::Stop;
use crate::replan::Replanner;
use crate::run::Runs;
use crate::timers::Timers;
use crate::view::View;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Counts the coordinator's starts.
    pub epoch: u32,
    /// How long a node may be silent before its attempts are lost.
    pub lease: Duration,
    /// Whether a run that is bounded to more cpus than there are gets that many all the same, as with `make -j`.
    pub oversubscribe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RunTimer {
    Timeout,
    /// The run has waited long enough for a node that is down and has some of its files.
    HomeGivenUp,
    RetryDelayEnds(TaskId),
    FetchPauseEnds(TaskId),
    /// A task that waits for a node with its inputs may have waited long enough.
    LookAgain,
    /// An open run's lease or its idle time may be up.
    OpenRun,
}

/// The times by which a run that takes jobs is cancelled or closed. They are not stored, and so start afresh after a
/// restart.
pub(super) struct OpenClocks {
    pub heard_at: Time,
    /// Since when the run has had no unfinished job.
    pub idle_since: Option<Time>,
    /// When the run's timer is due.
    pub due: Option<Time>,
}

impl OpenClocks {
    pub fn started_at(now: Time) -> Self {
        Self { heard_at: now, idle_since: None, due: None }
    }
}

/// What only the handlers need to know.
pub(super) struct Driving {
    pub epoch: u32,
    /// A dry run makes its results up, so nothing is learned from them.
    pub is_dry_run: bool,
    /// The latest time that the scheduler has been told.
    pub now: Time,
    pub timers: Timers<(RunId, RunTimer)>,
    /// The cluster's version at the last dispatch.
    pub seen_version: u64,
    /// Whether the last dispatch stopped before it had started all that it could.
    pub has_more_to_start: bool,
    /// The runs whose surveys the driver has yet to take.
    pub due_surveys: Vec<RunId>,
    pub open_runs: HashMap<RunId, OpenClocks>,
}

pub struct Scheduler {
    pub(crate) cluster: Cluster,
    pub(crate) datasets: Datasets,
    pub(crate) runs: Runs,
    pub(crate) kinds: Kinds,
    pub(crate) queue: Queue,
    pub(crate) outbox: Outbox,
    pub(super) replanner: Replanner,
    pub(super) driving: Driving,
}

impl Scheduler {
    pub fn new(config: Config) -> Self {
        Self {
            cluster: Cluster::new(config.lease, config.oversubscribe),
            datasets: Datasets::default(),
            runs: Runs::default(),
            kinds: Kinds::default(),
            queue: Queue::default(),
            outbox: Outbox::default(),
            replanner: Replanner::default(),
            driving: Driving {
                epoch: config.epoch,
                is_dry_run: false,
                now: Time::EPOCH,
                timers: Timers::default(),
                seen_version: 0,
                has_more_to_start: false,
                due_surveys: Vec::new(),
                open_runs: HashMap::new(),
            },
        }
    }

    pub(crate) fn for_dry_run(oversubscribe: bool) -> Self {
        let mut scheduler = Self::new(Config { epoch: 1, lease: Duration::MAX, oversubscribe });
        scheduler.driving.is_dry_run = true;
        scheduler.cluster.assumes_datasets = true;
        scheduler
    }

    pub(crate) fn epoch(&self) -> u32 {
        self.driving.epoch
    }

    pub fn view(&self) -> View<'_> {
        View {
            now: self.driving.now,
            cluster: &self.cluster,
            datasets: &self.datasets,
            runs: &self.runs,
            queue: &self.queue,
            replanner: &self.replanner,
            store_obstacle: self.outbox.store_obstacle.as_deref(),
        }
    }

    /// Returns `None` unless the task has yet to start, in a live run. The view cannot do this by itself, because
    /// sizing a task fills the predictor's cache.
    pub fn explain(&mut self, now: Time, id: RunId, task: TaskId) -> Option<TaskExplanation> {
        let run = self.runs.get(id)?;
        run.find_task(task).filter(|task| task.phase.is_pending())?;
        let is_group = run.workflow.task(task).pattern().is_some();
        let need = if is_group { None } else { self.queue[id].work_out_need(run, task, &mut self.kinds) };
        Some(self.view().explain(now, run, task, need))
    }

    pub fn predictor(&mut self) -> &mut Predictor {
        &mut self.kinds.predictor
    }

    /// Returns when [`Self::on_time`] next has something to do.
    pub fn next_timer(&self) -> Option<Time> {
        let timers = [
            self.cluster.next_timer(),
            self.datasets.next_timer(),
            self.kinds.cold_starts.next_timer(),
            self.driving.timers.next_due(),
        ];
        timers.into_iter().flatten().min()
    }

    pub fn on_time(&mut self, now: Time) {
        self.driving.now = now;
        while let Some(node) = self.cluster.next_silent_node(now, &mut self.outbox) {
            self.on_node_silent(node);
        }
        let Kinds { predictor, cold_starts, .. } = &mut self.kinds;
        cold_starts.on_time(now, |kind| {
            let features = &Features::new();
            let any_task =
                Query { input: None, features, requested: None, exceeded: None, largest: Bytes::MAX };
            predictor.memory(kind, &any_task).is_some()
        });
        while let Some((id, timer)) = self.driving.timers.pop_due(now) {
            let Some(run) = self.runs.get_mut(id) else { continue };
            match timer {
                RunTimer::Timeout => self.stop_run(id, Stop::TimedOut),
                RunTimer::HomeGivenUp => {
                    self.queue[id].doubt_homes();
                    run.doubt_holders();
                }
                RunTimer::OpenRun => self.on_open_run_timer(now, id),
                RunTimer::RetryDelayEnds(task) => run.end_retry_delay(task),
                RunTimer::LookAgain => {
                    self.queue[id].fetching.look_again_at = None;
                    self.queue[id].wake_for_new_sizes();
                }
                RunTimer::FetchPauseEnds(task) => {
                    if run.find_task(task).is_some()
                        && self.queue[id].status(task) == QueueStatus::FetchFailed
                    {
                        self.queue[id].sort_in(run, task);
                    }
                }
            }
        }
    }

    /// Closes the current batch, and returns what the driver has to store and do.
    pub fn take_changes(&mut self) -> Changes {
        self.outbox.take()
    }

    /// This batch, and every one before it, is on disk.
    pub fn on_stored(&mut self, batch: Batch) {
        self.outbox.on_stored(batch);
        self.cluster.on_stored(batch, &mut self.outbox);
    }

    /// While there is a `cause`, such as a full disk, the store could not keep results, so nothing starts.
    pub fn hold_starts(&mut self, cause: Option<String>) {
        self.outbox.store_obstacle = cause;
    }
}
