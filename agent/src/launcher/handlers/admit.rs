//! Admits an attempt, and has its files prepared.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use highwater_common::link::{AttemptResult, End, Launch};

use crate::launcher::finalize::TaskFiles;
use crate::launcher::journal::CleanupEntry;
use crate::launcher::log_copy::{LogCopy, LogFile};
use crate::launcher::prepare::{Preparation, Prepared};
use crate::launcher::provision::Held;
use crate::launcher::state::{Accepted, FileWork, Launcher};
use crate::launcher::verdict::{NotStarted, Stop};
use crate::launcher::workers::{Done, Job};
use crate::task_user::acting_as;

fn open_log(preparation: &Preparation, prepared: &Prepared) -> Result<Option<LogCopy>, NotStarted> {
    if preparation.launch.log.is_none() {
        return Ok(None);
    }
    let open = || LogFile::open(preparation, &prepared.input_paths);
    let log = acting_as(prepared.run_as.as_ref(), open).map_err(NotStarted::node_trouble)??;
    log.map(|log| LogCopy::start(log, prepared.run_as.clone())).transpose()
}

fn report(preparation: Preparation, prepared: Result<Box<Prepared>, Box<AttemptResult>>) -> Done {
    match prepared {
        Ok(prepared) => {
            let log_copy = open_log(&preparation, &prepared);
            Done::Prepared(preparation.launch, prepared, log_copy)
        }
        Err(result) => Done::Finalized { attempt: preparation.launch.attempt, result, spare: None },
    }
}

fn full_preparation(preparation: Preparation) -> Job {
    Box::new(move || {
        let prepared = preparation.run();
        report(preparation, prepared)
    })
}

impl Launcher {
    pub fn accept(&mut self, mut launch: Launch) {
        let attempt = launch.attempt;
        if self.accepted.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt) {
            return;
        }
        if self.shutdown.is_some() || self.lacks_datasets_of(&launch) {
            return self.publish(attempt, End::Declined);
        }
        let now = Instant::now();
        self.settle(now);
        let time = self.ledger_time(now);
        let (ledger, mut caps) = self.ledger_and_caps();
        if !ledger.admit(&launch, time, &mut caps) {
            // Send the grown reservations first, or the coordinator would send the attempt straight back.
            self.report_changes();
            return self.publish(attempt, End::Declined);
        }
        self.register_scratch(&launch);
        self.register_datasets(&mut launch);
        let launch = Arc::new(launch);
        let is_stopped = Arc::<AtomicBool>::default();
        // The join of a `split` may have no command.
        let needs_environment =
            launch.environment.is_some() && !(launch.argv.is_empty() && launch.pipe.is_empty());
        let timeout = launch.timeout.filter(|_| !needs_environment);
        let accepted = Accepted {
            launch: launch.clone(),
            at: now,
            attempt_seconds: self.count_attempt_seconds(now),
            times_out_at: timeout.and_then(|timeout| now.checked_add(timeout)),
            checkpoints: Default::default(),
            paused_at: None,
            suspended_while_paused: None,
            file_work: Some(FileWork::Preparing { is_stopped: is_stopped.clone() }),
            upload: None,
            stop: None,
            gives_up_at: None,
            files: TaskFiles::default(),
            environment: Held::default(),
            log_copy: None,
            cleanup: None,
            started: None,
        };
        self.accepted.insert(attempt, accepted);

        let caller = self.caller_of(&launch);
        let preparation = Preparation {
            attach: caller.attach.clone().filter(|_| self.settings.attach),
            user: launch.user.clone().or_else(|| self.settings.task_user.clone()),
            node: self.settings.node.clone(),
            state: self.state.clone(),
            spares: self.spares.clone(),
            datasets: self.datasets.views_of(attempt),
            installers: launch.objects.is_some().then(|| self.installers.clone()),
            launch,
            activated: None,
            caller,
            is_stopped,
        };
        if needs_environment { self.provision(preparation) } else { self.prepare(preparation) }
    }

    pub fn prepare(&mut self, preparation: Preparation) {
        if preparation.declares_files() || preparation.launch.log.is_some() {
            return self.workers.run(full_preparation(preparation));
        }
        self.workers.run_brief(Box::new(move || match preparation.run_if_no_file_is_named() {
            Some(prepared) => report(preparation, prepared),
            None => Done::Continue(full_preparation(preparation)),
        }));
    }

    pub fn on_prepared(
        &mut self,
        launch: Arc<Launch>,
        mut prepared: Prepared,
        log_copy: Result<Option<LogCopy>, NotStarted>,
    ) {
        let (files, run_as) = (std::mem::take(&mut prepared.files), prepared.run_as.clone());
        let Some(accepted) = self.accepted.get_mut(&launch.attempt) else {
            // The attempt was stopped, and has ended without waiting. Its files must still be put back.
            return self.finalize(launch, run_as, files, NotStarted::from(Stop::Cancelled).into_result());
        };
        accepted.file_work = None;
        if let Some(records) = files.records_in_use() {
            self.journal.note(accepted.cleanup.insert(CleanupEntry::of_records(records, run_as.as_ref())));
        }
        accepted.files = files;
        let started = match (accepted.stop, log_copy) {
            (Some(stop), _) => Err(stop.into()),
            (None, Err(failure)) => Err(failure),
            (None, Ok(log_copy)) => {
                accepted.log_copy = log_copy;
                self.start(&launch, prepared)
            }
        };
        if let Err(failure) = started {
            let files = self.take_files(launch.attempt);
            self.finalize(launch, run_as, files, failure.into_result());
        }
    }
}
