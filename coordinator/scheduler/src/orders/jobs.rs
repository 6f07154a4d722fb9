//! What the order to start a job has that the order for another task lacks.

use std::sync::Arc;

use highwater_common::link::{Caller, Launch};
use highwater_common::workflow::{JobFiles, JobKeys};

use crate::run::Run;

/// The umask of a job with `clear_env`, in a run that has no caller to take one from.
const USUAL_UMASK: u32 = 0o022;

/// Gives an order the job's files and variables.
pub fn complete_for_job(launch: &mut Launch, run: &Run, job: &JobKeys) {
    let removed =
        if launch.attempt.number > 1 { job.files.remove_before_restart.clone() } else { Vec::new() };
    launch.job = Some(Box::new(JobFiles { remove_before_restart: removed, ..job.files.clone() }));
    launch.inputs_required = false;

    // A whole environment takes the place of the caller's, so that the node's choice of GPUs still wins over it.
    let mut inherited = Vec::new();
    for (name, value) in run.job_variables(job) {
        match str::from_utf8(value.as_bytes()) {
            Ok(text) if !job.clear_env || name == "TMPDIR" => launch.env.push((name, text.into())),
            _ => inherited.push((name.into(), value)),
        }
    }
    if job.clear_env || !inherited.is_empty() {
        let own = run.caller.as_deref();
        let kept = own.filter(|_| !job.clear_env).into_iter().flat_map(|own| own.environment.iter().cloned());
        launch.caller = Some(Arc::new(Caller {
            environment: kept.chain(inherited).collect(),
            umask: own.map_or(USUAL_UMASK, |own| own.umask),
            limits: own.and_then(|own| own.limits.clone()),
            attach: None,
        }));
    }
}
