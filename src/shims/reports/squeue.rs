//! `squeue` lists the jobs that have not ended, and on request those that have only just ended.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::time::Duration;

use super::filter::{Ids, admits_batch, admits_node, names_own_user};
use super::row::{Folding, Row, rows};
use super::squeue_fields::with_letter;
use super::squeue_format::{self, Piece};
use crate::args::Target;
use crate::print::{self, note};
use crate::shims::complaint::Complaint;
use crate::shims::connection::PATIENCE;
use crate::shims::getopt::{self, Given, Operands, Table};
use crate::shims::notation::digits::number;
use crate::shims::notation::job_id::{JobId, split_list};
use crate::shims::notation::time::now;
use crate::shims::queue::Queue;
use crate::shims::spool::State;
use crate::shims::{usage, variables};

const SUPPORTED: Table = &[
    "-A --account=",
    "--accounts=",
    "-r --array",
    "-o --format=",
    "-O --Format=",
    "--help",
    "-i --iterate=",
    "-j --jobs[=]",
    "-l --long",
    "--me",
    "-n --name=",
    "-w --nodelist=",
    "-h --noheader",
    "-p --partition=",
    "--partitions=",
    "-q --qos=",
    "-S --sort=",
    "--start",
    "-t --states=",
    "--usage",
    "-u --user=",
    "--users=",
    "-V --version",
];
const ACCEPTED: Table = &[
    "-a --all",
    "--array-unique",
    "--cluster=",
    "-M --clusters=",
    "--federation",
    "--hide",
    "--local",
    "--noconvert",
    "--only-job-state",
    "-P --priority",
    "--sibling",
    "-v --verbose",
];
const REFUSED: Table = &["--json[=]", "-L --licenses=", "-R --reservation=", "-s --steps[=]", "--yaml[=]"];
const VARIABLES: [(&str, &str); 10] = [
    ("SQUEUE_ACCOUNT", "account"),
    ("SQUEUE_ARRAY", "array"),
    ("SQUEUE_FORMAT2", "Format"),
    ("SQUEUE_FORMAT", "format"),
    ("SQUEUE_NAMES", "name"),
    ("SQUEUE_PARTITION", "partition"),
    ("SQUEUE_QOS", "qos"),
    ("SQUEUE_SORT", "sort"),
    ("SQUEUE_STATES", "states"),
    ("SQUEUE_USERS", "user"),
];

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const WITH_START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

pub async fn squeue(target: &Target, words: &[OsString]) -> Result<(), Complaint> {
    let (mut given, operands) =
        getopt::parse(words, &[SUPPORTED, ACCEPTED, REFUSED].concat(), Operands::Anywhere)?;
    if usage::answer("squeue [OPTION...]", &given, SUPPORTED, ACCEPTED) {
        return Ok(());
    }
    given.refuse(REFUSED, "Use --format")?;
    given.default_to(&VARIABLES, variables::text);
    let ids = ids(&given, &operands)?;
    let format = match given.last_of(&["format", "Format", "long", "start"]) {
        Some(("Format", format)) => squeue_format::by_names(format)?,
        Some(("format", format)) => squeue_format::by_letters(format)?,
        Some(("long", _)) => squeue_format::by_letters(LONG)?,
        Some(_) => squeue_format::by_letters(given.get("format").unwrap_or(WITH_START))?,
        None => squeue_format::by_letters(USUAL)?,
    };
    let interval = given.get("iterate").map(|text| {
        number(text)
            .filter(|seconds| *seconds > 0)
            .ok_or_else(|| Complaint::Error(format!("--iterate={text}")))
    });
    let interval = interval.transpose()?.map(Duration::from_secs);
    loop {
        if (given.has("long") || interval.is_some()) && !given.has("noheader") {
            print::line(jiff::Zoned::now().strftime("%a %b %d %H:%M:%S %Y"));
        }
        list(Queue::new(target, PATIENCE)?, &given, &ids, &format).await?;
        let Some(interval) = interval else { return Ok(()) };
        print::line("");
        tokio::time::sleep(interval).await;
    }
}

/// The list of `--jobs` may also be a word of its own.
fn ids(given: &Given, operands: &[OsString]) -> Result<Ids, Complaint> {
    let operand = operands.first().map(|word| word.to_string_lossy());
    let list = match (given.get("jobs"), &operand) {
        (Some(""), Some(list)) if operands.len() == 1 => list,
        (_, Some(word)) => return Err(Complaint::Error(format!("Unrecognized option: {word}"))),
        (list, None) => list.unwrap_or_default(),
    };
    let parse = |id: &str| JobId::parse(id).ok_or_else(|| Complaint::Error(format!("Invalid job id: {id}")));
    let ids: Vec<JobId> = split_list(list).into_iter().map(parse).collect::<Result<_, _>>()?;
    Ok(Ids(Some(ids).filter(|ids| !ids.is_empty())))
}

async fn list(mut queue: Queue, given: &Given, ids: &Ids, format: &[Piece]) -> Result<(), Complaint> {
    let usual_states: &[&str] = if given.has("start") { &["PD"] } else { &["PD", "R"] };
    let states = State::select(given.list("states").as_deref().unwrap_or(usual_states))
        .map_err(|name| Complaint::Error(format!("Invalid job state specified: {name}")))?;
    let users = given.last_of(&["user", "users"]).and_then(|(name, _)| given.list(name));
    let has_own_user = users.map_or(Ok(true), |users| names_own_user(&users)).unwrap_or_else(|name| {
        note(format_args!("squeue: error: Invalid user: {name}\n"));
        false
    });

    let in_queue = queue.spool.in_queue()?;
    let mut entries = ids.entries(&queue.spool, || match states.iter().any(|state| state.has_ended()) {
        true => Ok(in_queue.iter().copied().collect()),
        false => queue.spool.unfinished(None),
    })?;
    entries.retain(|entry| !entry.has_ended() || in_queue.contains(&entry.batch.id) || ids.0.is_none());
    if entries.is_empty() && ids.0.as_ref().is_some_and(|ids| ids.len() == 1) {
        return Err(Complaint::unknown_job());
    }
    entries.retain(|entry| has_own_user && admits_batch(given, &entry.batch));
    queue.look(&mut entries).await?;

    let folding = match (given.has("array"), ids.name_elements()) {
        (true, _) => Folding::None,
        (false, true) => Folding::Named,
        (false, false) => Folding::Pending,
    };
    let mut all = Vec::new();
    for entry in &entries {
        let mut positions = ids.positions(&entry.batch);
        positions.retain(|at| {
            states.contains(&entry.standings[*at].state) && admits_node(given, &entry.standings[*at])
        });
        all.extend(rows(entry, positions, folding, now()));
    }
    all.sort_by(|one, other| compare(given.get("sort").unwrap_or("P,t,-p"), one, other));
    let heading = (!given.has("noheader")).then(|| squeue_format::line(format, None));
    let lines = all.iter().map(|row| squeue_format::line(format, Some(row)));
    print::bytes(heading.into_iter().chain(lines).map(|line| line + "\n").collect::<String>().as_bytes());
    Ok(())
}

/// Compares rows by keys such as `P,t,-p`, in which a minus reverses the order.
fn compare(keys: &str, one: &Row, other: &Row) -> Ordering {
    let number = |row: &Row, letter: char| match letter {
        'i' | 'A' => Some(row.batch.id + row.position as u64),
        // Earlier jobs go first, so they have the higher priority.
        'p' | 'Q' => Some(u64::MAX - row.batch.id),
        'C' => Some(row.batch.cpus().into()),
        'l' => Some(row.batch.time_limit.map_or(u64::MAX, |limit| limit.as_secs())),
        'm' => Some(row.batch.memory.unwrap_or(0)),
        'M' => Some(row.elapsed().as_secs()),
        _ => None,
    };
    let mut is_reversed = false;
    for letter in keys.chars() {
        let Some(field) = with_letter(letter) else {
            is_reversed = letter == '-';
            continue;
        };
        let order = match number(one, letter) {
            Some(own) => Some(own).cmp(&number(other, letter)),
            None => (field.value)(one).cmp(&(field.value)(other)),
        };
        if order.is_ne() {
            return if is_reversed { order.reverse() } else { order };
        }
        is_reversed = false;
    }
    Ordering::Equal
}
