//! The steps of `sbatch`, from its command line to its answer.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::request::Request;
use super::submission::Submitter;
use super::{dependency, environment, table};
use crate::args::{self, Target};
use crate::failure::Failure;
use crate::print::{self, note};
use crate::shims::complaint::Complaint;
use crate::shims::connection::PATIENCE;
use crate::shims::engines::{self, Ending};
use crate::shims::getopt::{self, Operands};
use crate::shims::queue::Queue;
use crate::shims::spool::Entry;
use crate::shims::usage;

const POLL: Duration = Duration::from_millis(50);
/// How often `--wait` asks the coordinator itself, in case the keeper has died.
const LOOK: Duration = Duration::from_secs(10);

/// `shims` is the folder that the shim is in.
pub async fn sbatch(target: &Target, shims: &Path, words: &[OsString]) -> Result<ExitCode, Complaint> {
    let (command_line, operands) = getopt::parse(words, &table::all(), Operands::EndOptions)?;
    if usage::answer(
        "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]",
        &command_line,
        table::SUPPORTED,
        table::ACCEPTED,
    ) {
        return Ok(ExitCode::SUCCESS);
    }
    let request = Request::read(words, command_line, &operands)?;
    let given = &request.options.given;
    let mut queue = Queue::new(target, PATIENCE)?;
    if given.has("test-only") {
        dependency::resolve(given.get("dependency").unwrap_or_default(), request.name(), &queue.spool)?;
        note("sbatch: The script and its options are valid. No job was submitted");
        return Ok(ExitCode::SUCCESS);
    }

    let caller = args::caller();
    let mut environment = environment::exported(&environment::inherited(caller.clone()), given.get("export"));
    environment::lead_to_shims(&mut environment, shims, &queue.address);
    environment::keep_shims_after_login(&mut environment, shims, &request.script.text);
    let origin = engines::recognise(&request.submitted())
        .map_err(|error| Complaint::Error(format!("cannot prepare the engine's job: {error}")))?;
    let mut submitter = Submitter {
        queue: &mut queue,
        request: &request,
        origin: &origin,
        environment: &environment,
        caller: &caller,
    };
    let submitted = submitter.submit().await;
    if submitted.is_err() {
        for marker in origin.work.iter().filter_map(|work| work.marker.as_ref()) {
            marker.tidy();
        }
    }
    let entry = submitted?;

    if given.has("parsable") {
        print::line(entry.batch.id);
    } else if !given.has("quiet") {
        print::line(format_args!("Submitted batch job {}", entry.batch.id));
    }
    Ok(if given.has("wait") { await_end(&mut queue, entry).await? } else { ExitCode::SUCCESS })
}

/// Returns the highest exit status of the batch's jobs. A job that did not exit by itself counts as 1.
async fn await_end(queue: &mut Queue, mut entry: Entry) -> Result<ExitCode, Failure> {
    let mut looked_at = Instant::now();
    while !entry.has_ended() {
        tokio::time::sleep(POLL).await;
        if !entry.catch_up()? {
            return Err(Failure::Internal(format!("{} has been removed", queue.spool.root().display())));
        }
        if looked_at.elapsed() > LOOK {
            match queue.look(std::slice::from_mut(&mut entry)).await {
                Ok(()) | Err(Failure::Unreachable(_)) => looked_at = Instant::now(),
                Err(failure) => return Err(failure),
            }
        }
    }
    let statuses = entry.standings.iter().map(|standing| match standing.ending() {
        Ending::Exited(code) => u8::try_from(code).unwrap_or(1),
        _ => 1,
    });
    Ok(ExitCode::from(statuses.max().unwrap_or(0)))
}
