//! `scancel` ends jobs.

use std::ffi::OsString;

use super::filter::{Ids, admits_batch, admits_node, names_own_user};
use crate::args::Target;
use crate::print::note;
use crate::shims::complaint::Complaint;
use crate::shims::connection::PATIENCE;
use crate::shims::getopt::{self, Operands, Table};
use crate::shims::notation::job_id::{JobId, split_list};
use crate::shims::notation::signal;
use crate::shims::queue::Queue;
use crate::shims::spool::{Entry, State};
use crate::shims::{usage, variables};

const FILTERS: Table = &[
    "-A --account=",
    "--jobname=",
    "--me",
    "-n --name=",
    "-w --nodelist=",
    "-p --partition=",
    "-q --qos=",
    "-t --state=",
    "-u --user=",
];
const OTHERS: Table = &["--help", "-s --signal=", "--usage", "-v --verbose", "-V --version"];
const ACCEPTED: Table =
    &["-b --batch", "--cluster=", "-M --clusters=", "--ctld", "-f --full", "-H --hurry", "-Q --quiet"];
const REFUSED: Table = &["-i --interactive", "-R --reservation=", "--sibling=", "--wckey="];
const VARIABLES: [(&str, &str); 6] = [
    ("SCANCEL_ACCOUNT", "account"),
    ("SCANCEL_NAME", "name"),
    ("SCANCEL_PARTITION", "partition"),
    ("SCANCEL_QOS", "qos"),
    ("SCANCEL_STATE", "state"),
    ("SCANCEL_USER", "user"),
];

pub async fn scancel(target: &Target, words: &[OsString]) -> Result<(), Complaint> {
    let table = [FILTERS, OTHERS, ACCEPTED, REFUSED].concat();
    let (mut given, operands) = getopt::parse(words, &table, Operands::Anywhere)?;
    if usage::answer("scancel [OPTION...] [JOB_ID...]", &given, &[FILTERS, OTHERS].concat(), ACCEPTED) {
        return Ok(());
    }
    given.refuse(REFUSED, "Name the jobs by their ids")?;
    given.default_to(&VARIABLES, variables::text);
    if let Some(name) = given.get("signal") {
        let number =
            signal::parse(name).ok_or_else(|| Complaint::Bare(format!("Unknown job signal: {name}")))?;
        if number != libc::SIGKILL && number != libc::SIGTERM {
            return Err(Complaint::unsupported(
                &format!("--signal={name}"),
                "A job can only be ended, with TERM or KILL",
            ));
        }
    }
    let ids = ids(&operands)?;
    if ids.0.is_none()
        && FILTERS.iter().all(|option| {
            given.get(getopt::long_name(option)).is_none_or(|value| value.is_empty() && *option != "--me")
        })
    {
        return Err(Complaint::error("No job identification provided"));
    }
    let states = State::select(given.list("state").as_deref().unwrap_or(&["all"])).map_err(|name| {
        Complaint::Bare(format!(
            "Invalid job state specified: {name}\nValid job states are PENDING, RUNNING, and SUSPENDED"
        ))
    })?;
    let has_own_user = given.list("user").map_or(Ok(true), |users| names_own_user(&users));
    let has_own_user = has_own_user.map_err(|name| Complaint::Error(format!("Invalid user name: {name}")))?;

    let mut queue = Queue::new(target, PATIENCE)?;
    let mut entries = ids.entries(&queue.spool, || queue.spool.unfinished(None))?;
    entries.retain(|entry| has_own_user && admits_batch(&given, &entry.batch));
    queue.look(&mut entries).await?;
    if given.has("verbose") {
        tell_of(&ids, &entries);
    }
    // Later jobs go first, so that none starts because a job that it waits for has ended.
    for entry in entries.iter_mut().rev() {
        let mut positions = ids.positions(&entry.batch);
        positions.retain(|position| {
            let standing = &entry.standings[*position];
            !standing.state.has_ended() && states.contains(&standing.state) && admits_node(&given, standing)
        });
        if !positions.is_empty() {
            queue.cancel(entry, &positions).await?;
        }
    }
    Ok(())
}

fn ids(operands: &[OsString]) -> Result<Ids, Complaint> {
    let mut ids = Vec::new();
    for word in operands.iter().map(|word| word.to_string_lossy()) {
        for text in split_list(&word) {
            // The script is a job's only step.
            let id = JobId::parse(text.strip_suffix(".batch").unwrap_or(text));
            ids.push(id.ok_or_else(|| Complaint::Error(format!("Invalid job id {text}")))?);
        }
    }
    Ok(Ids(Some(ids).filter(|ids| !ids.is_empty())))
}

/// Slurm says that a job is unknown or has ended only under `--verbose`, and does not fail for it.
fn tell_of(ids: &Ids, entries: &[Entry]) {
    for id in ids.0.iter().flatten() {
        note(format_args!("scancel: Terminating job {}", id.number));
        let cause = match entries.iter().find(|entry| !entry.batch.positions(id).is_empty()) {
            None => "Invalid job id specified",
            Some(entry) if entry.has_ended() => "Job/step already completing or completed",
            Some(_) => continue,
        };
        note(format_args!("scancel: error: Kill job error on job id {}: {cause}", id.number));
    }
}
