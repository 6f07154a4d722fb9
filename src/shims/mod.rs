//! Shims are look-alikes of Slurm's commands, which run their jobs as those of an open run.
//!
//! `sbatch` records a batch in the `spool`, and sends its jobs through the `queue`. On the node, the `runner` starts
//! each job's script. The run's `keeper` records each end in the spool, and the `reports` list what is there.

mod complaint;
mod connection;
mod engines;
mod getopt;
mod install;
mod keeper;
mod notation;
mod process;
mod queue;
mod readiness;
mod reports;
mod runner;
mod sbatch;
mod session;
mod spool;
mod srun;
mod supervisor;
mod usage;
mod variables;
mod wrap;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

pub use self::install::{CALL, Shim, install};
pub use self::keeper::keep;
pub use self::queue::KEEPER;
pub use self::runner::{RUNNER, main as runner_main};
pub use self::wrap::wrap;
use crate::args::Target;

/// Does what the shim at the path `script` has been called to do.
pub async fn call(shim: Shim, target: &Target, script: &Path, words: &[OsString]) -> ExitCode {
    let script = std::path::absolute(script).unwrap_or_else(|_| script.into());
    let succeeded = |()| ExitCode::SUCCESS;
    let outcome = match shim {
        Shim::Sbatch => sbatch::sbatch(target, script.parent().unwrap_or(&script), words).await,
        Shim::Squeue => reports::squeue(target, words).await.map(succeeded),
        Shim::Scancel => reports::scancel(target, words).await.map(succeeded),
        Shim::Sacct => reports::sacct(target, words).await.map(succeeded),
        Shim::Scontrol => reports::scontrol(target, words).await.map(succeeded),
        Shim::Srun => srun::srun(words).await,
    };
    outcome.unwrap_or_else(|complaint| ExitCode::from(complaint.report(&shim.name())))
}
