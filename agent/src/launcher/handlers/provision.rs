//! Has an attempt wait for its `environment`. The attempt's clocks start when it has that.

use std::sync::Arc;
use std::time::Instant;

use highwater_common::link::{Launch, Workdir};

use crate::blocking::pool;
use crate::launcher::installers::{Installers, Refusal};
use crate::launcher::log_copy::LogFile;
use crate::launcher::prepare::Preparation;
use crate::launcher::provision::{Held, Provision};
use crate::launcher::state::Launcher;
use crate::launcher::verdict::NotStarted;
use crate::launcher::workers::Done;
use crate::logs::LogWriter;
use crate::task_user::{TaskUser, acting_as};

fn provide(preparation: &Preparation, installers: &Installers) -> Result<(Launch, Held), Refusal> {
    let Preparation { launch, state, user, .. } = preparation;
    let Some(order) = &launch.environment else { return Ok((Launch::clone(launch), Held::default())) };
    let run_as = user.as_deref().map(TaskUser::find).transpose().map_err(NotStarted::because)?.flatten();
    let workdir = state.workdir(launch.attempt.run, &launch.workdir);
    if matches!(launch.workdir, Workdir::Fresh(_)) {
        state.make_fresh_folder(launch.attempt.run, run_as.as_ref()).map_err(NotStarted::node_trouble)?;
        _ = acting_as(run_as.as_ref(), || preparation.create_folders(&workdir));
    }
    let provided = Provision { preparation, order, installers, run_as: run_as.as_ref() }.run();
    if let Err(Refusal::Unavailable(unavailable)) = &provided {
        let text = format!("{}highwater: {}\n", unavailable.output, unavailable.cause);
        _ = acting_as(run_as.as_ref(), || {
            if let Ok(Some(mut log)) = LogFile::open(preparation, &[]) {
                log.append(text.as_bytes());
            }
        });
    }
    provided
}

impl Launcher {
    pub fn provision(&mut self, preparation: Preparation) {
        let installers = self.installers.clone();
        self.workers.run(Box::new(move || {
            let provided = provide(&preparation, &installers);
            Done::Provided(Box::new(preparation), Box::new(provided))
        }));
    }

    pub fn on_provided(&mut self, mut preparation: Preparation, provided: Result<(Launch, Held), Refusal>) {
        let (attempt, now) = (preparation.launch.attempt, Instant::now());
        let attempt_seconds = self.count_attempt_seconds(now);
        let accepted = self.accepted.get_mut(&attempt);
        let stop = accepted.as_ref().and_then(|accepted| accepted.stop);
        let Some(accepted) = accepted.filter(|_| stop.is_none()) else {
            // Releasing a lock may wait for its file system.
            pool::spawn(move || drop(provided));
            if let Some(stop) = stop {
                self.finish(attempt, NotStarted::from(stop).into_result());
            }
            return;
        };
        match provided {
            Ok((activated, held)) => {
                accepted.environment = held;
                accepted.at = now;
                accepted.attempt_seconds = attempt_seconds;
                accepted.times_out_at = activated.timeout.and_then(|timeout| now.checked_add(timeout));
                preparation.activated = Some(Arc::new(activated));
                self.prepare(preparation);
            }
            Err(Refusal::NotStarted(failure)) => self.finish(attempt, failure.into_result()),
            Err(Refusal::Unavailable(unavailable)) => {
                let mut log = LogWriter::new(self.state.logs(attempt.run), attempt);
                log.append(unavailable.output.as_bytes());
                let mut result = NotStarted::because(unavailable.cause).into_result();
                result.log_length = log.length();
                result.log_tail = log.tail();
                self.finish(attempt, result);
            }
        }
    }
}
