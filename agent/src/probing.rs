//! Answers the coordinator's questions about files, with the rights of the task's user.

use highwater_common::link::{Probe, Probed};

use crate::account::{Account, acting_as};
use crate::state_dir::StateDir;
use crate::{files, listing};

/// It waits for the file system, and perhaps for a directory service.
pub fn answer(state: &StateDir, probe: &Probe, default_user: Option<&str>) -> Probed {
    let workdir = state.workdir(probe.run, &probe.workdir);
    let look = || {
        let files = probe.paths.iter().map(|input| files::look(&workdir, input).ok().map(|(facts, _)| facts));
        (files.collect(), probe.sources.iter().map(|source| listing::list(&workdir, source)).collect())
    };
    let account = probe.user.as_deref().or(default_user).map_or(Ok(None), Account::find);
    let (files, listings) = account
        .map_err(|error| error.to_string())
        .and_then(|account| acting_as(account.as_ref(), look).map_err(|error| error.to_string()))
        .unwrap_or_else(|cause| (vec![None; probe.paths.len()], vec![Err(cause); probe.sources.len()]));
    Probed { run: probe.run, task: probe.task, files, listings }
}
