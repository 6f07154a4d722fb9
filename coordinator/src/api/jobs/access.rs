//! Finds the open run that a request is about, and renews its lease.

use highwater_common::ids::RunId;
use highwater_common::units::Time;
use highwater_scheduler::JobError;
use highwater_scheduler::records::RunRecord;

use crate::api::{ApiError, App, extract};
use crate::auth::Identity;
use crate::event_loop::Core;

impl From<JobError> for ApiError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Invalid(_) => Self::bad_request(error),
            JobError::Conflict(_) => Self::conflict(error),
            JobError::Unknown(_) => Self::not_found(error),
        }
    }
}

/// Returns the record of a live run. If `asker` owns the run, this renews its lease.
pub fn visit(core: &mut Core, now: Time, id: RunId, asker: &str) -> Option<RunRecord> {
    let record = core.scheduler.view().record(id)?;
    if record.owner == asker {
        core.scheduler.on_client_heard(now, id);
    }
    Some(record)
}

/// Returns the record of the run that `text` names, which must have been opened for jobs. It may have ended since.
pub async fn open_run(app: &App, asker: &Identity, text: String) -> Result<RunRecord, ApiError> {
    let (id, owner) = (extract::run_id(app, asker, text).await?, asker.owner.clone());
    let record = match app.core.ask(move |core, now| visit(core, now, id, &owner)).await? {
        Some(live) => live,
        None => app.read(move |store| store.run(id)?.ok_or_else(|| extract::no_such_run(&id))).await?,
    };
    if record.open.is_none() {
        return Err(ApiError::conflict(format!(
            "run {} was not opened for jobs. `highwater jobs open` starts one that is",
            id.short()
        )));
    }
    Ok(record)
}

/// A job runs as its run's user and with its run's environment, so not even an admin may add one for another.
pub fn require_owner(asker: &Identity, run: &RunRecord) -> Result<(), ApiError> {
    if asker.owner != run.owner {
        Err(ApiError::forbidden(format!(
            "the run is {}'s. Only its owner can add jobs or close it",
            run.owner
        )))
    } else if asker.run_as != run.user {
        Err(ApiError::forbidden("the run was opened with a token that runs as another user. Use that token"))
    } else {
        Ok(())
    }
}
