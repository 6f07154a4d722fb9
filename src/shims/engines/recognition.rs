//! Asks each engine in turn whether a job is one of its own.

use std::io;
use std::path::Path;

use super::origin::{Origin, Submitted};
use super::{cromwell, nextflow, plain};
use crate::shims::process::Process;

/// Finds out where a job comes from. For Cromwell this also writes the job's own copy of the script.
pub fn recognise(job: &Submitted) -> io::Result<Origin> {
    let (nextflow, cromwell) = (find_engine("nextflow"), find_engine("cromwell"));
    if let Some(origin) = nextflow::recognise(job, nextflow)? {
        return Ok(origin);
    }
    if let Some(origin) = cromwell::recognise(job, cromwell)? {
        return Ok(origin);
    }
    // An engine's script in an unknown form would write its marker in an attempt that is then restarted.
    let is_from_engine = nextflow.or(cromwell).is_some()
        || job.name.is_some_and(|name| name.starts_with("cromwell_"))
        || job.file.is_some_and(|file| file.ends_with(".command.run"));
    let origin = plain::describe(job);
    Ok(Origin { may_restart: origin.may_restart && !is_from_engine, ..origin })
}

/// Returns the JVM of this engine, if `sbatch` was called by it or by one of its shells.
fn find_engine(name: &str) -> Option<Process> {
    Process::ancestors().find(|process| {
        let arguments = process.arguments();
        let is_java = arguments.first().is_some_and(|program| Path::new(program).ends_with("java"));
        is_java && arguments.iter().any(|argument| argument.to_lowercase().contains(name))
    })
}
