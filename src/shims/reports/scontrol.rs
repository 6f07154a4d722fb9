//! The parts of `scontrol` that job scripts and engines use.

use std::ffi::OsString;

use highwater_common::units::Time;
use nix::unistd::{getgid, getuid};

use super::filter::Ids;
use super::row::{Folding, Row, group_name, or_null, rows};
use crate::args::Target;
use crate::print::{self, harmless};
use crate::shims::complaint::Complaint;
use crate::shims::connection::PATIENCE;
use crate::shims::getopt::{self, Operands, Table};
use crate::shims::notation::job_id::{JobId, split_list};
use crate::shims::notation::size::Units;
use crate::shims::notation::time::{self, now};
use crate::shims::queue::Queue;
use crate::shims::{usage, variables};

const SUPPORTED: Table = &["-h --help", "-o --oneliner", "--usage", "-V --version"];
const ACCEPTED: Table = &["-a --all", "-M --clusters=", "-d --details", "-Q --quiet", "-v --verbose"];
const SYNOPSIS: &str = "scontrol [OPTION...] show job [JOB_ID] | show hostnames [NODES] | release JOB_ID...";

pub async fn scontrol(target: &Target, words: &[OsString]) -> Result<(), Complaint> {
    let (given, operands) = getopt::parse(words, &[SUPPORTED, ACCEPTED].concat(), Operands::Anywhere)?;
    if usage::answer(SYNOPSIS, &given, SUPPORTED, ACCEPTED) {
        return Ok(());
    }
    let line = operands.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    match line.split([' ', '=']).collect::<Vec<_>>()[..] {
        ["show", "hostname" | "hostnames", ref nodes @ ..] => {
            let list =
                nodes.first().map(|list| (*list).into()).or_else(|| variables::text("SLURM_JOB_NODELIST"));
            let list: String = list.ok_or_else(|| Complaint::error("host list is empty"))?;
            if list.contains('[') {
                return Err(Complaint::unsupported("A range of nodes", "A job has one node"));
            }
            print::line(list.replace(',', "\n"));
            Ok(())
        }
        ["show", "job" | "jobs" | "jobid", ref listed @ ..] => {
            show(target, &ids(listed)?, given.has("oneliner")).await
        }
        ["release", ref listed @ ..] if !listed.is_empty() => release(target, &ids(listed)?),
        _ => Err(Complaint::unsupported(
            &format!("`scontrol {line}`"),
            "It has `show job`, `show hostnames` and `release`",
        )),
    }
}

fn ids(words: &[&str]) -> Result<Ids, Complaint> {
    let ids: Option<Vec<JobId>> = words.iter().flat_map(|word| split_list(word)).map(JobId::parse).collect();
    Ok(Ids(Some(ids.ok_or_else(Complaint::unknown_job)?).filter(|ids| !ids.is_empty())))
}

fn release(target: &Target, ids: &Ids) -> Result<(), Complaint> {
    let queue = Queue::new(target, PATIENCE)?;
    let entries = ids.entries(&queue.spool, || Ok(Vec::new()))?;
    if entries.is_empty() {
        return Err(Complaint::unknown_job());
    }
    if entries.iter().any(|entry| ids.positions(&entry.batch).len() < entry.batch.size()) {
        return Err(Complaint::unsupported("Releasing a part of an array", "Give the array's id"));
    }
    for entry in entries {
        queue.spool.set_held(entry.batch.id, false)?;
        queue.start_keeper(entry.batch.run)?;
    }
    Ok(())
}

async fn show(target: &Target, ids: &Ids, is_one_line: bool) -> Result<(), Complaint> {
    let mut queue = Queue::new(target, PATIENCE)?;
    let in_queue = queue.spool.in_queue()?;
    let mut entries = ids.entries(&queue.spool, || Ok(in_queue.iter().copied().collect()))?;
    entries.retain(|entry| !entry.has_ended() || in_queue.contains(&entry.batch.id));
    match (entries.is_empty(), &ids.0) {
        (true, Some(_)) => return Err(Complaint::unknown_job()),
        (true, None) => print::line("No jobs in the system"),
        (false, _) => queue.look(&mut entries).await?,
    }
    let (between, after) = if is_one_line { (" ", "") } else { ("\n   ", "\n") };
    for entry in &entries {
        for row in rows(entry, ids.positions(&entry.batch), Folding::Pending, now()) {
            print::line(describe(&row).map(|line| harmless(&line)).join(between) + after);
        }
    }
    Ok(())
}

fn describe(row: &Row) -> [String; 17] {
    let Row { batch, standing, .. } = row;
    let moment = |time: Option<Time>| time.map_or("Unknown".into(), time::stamp);
    let array =
        row.index().map(|index| format!(" ArrayJobId={} ArrayTaskId={index}", batch.id)).unwrap_or_default();
    let (limit, (code, signal)) = (batch.time_limit.map_or("UNLIMITED".into(), time::long), standing.exit());
    let memory = match batch.memory_per_cpu {
        Some(size) => format!("MinMemoryCPU={}", Units::Exact.request(size)),
        None => format!("MinMemoryNode={}", Units::Exact.request(batch.memory.unwrap_or(0))),
    };
    [
        format!("JobId={}{array} JobName={}", row.job_id(), batch.name),
        format!("UserId={}({}) GroupId={}({})", batch.user, getuid(), group_name(), getgid()),
        format!("Account={} QOS={}", or_null(batch.account.as_deref()), batch.qos),
        format!(
            "JobState={} Reason={} Dependency={}",
            standing.state.names().0,
            row.reason(),
            or_null(row.dependency().as_deref())
        ),
        format!(
            "Requeue={} Restarts={} BatchFlag=1 ExitCode={code}:{signal}",
            u8::from(batch.may_requeue),
            standing.restarts
        ),
        format!("RunTime={} TimeLimit={limit}", time::long(row.elapsed())),
        format!("SubmitTime={}", time::stamp(batch.submitted_at)),
        format!("StartTime={} EndTime={}", moment(standing.started_at), moment(row.end())),
        format!("Partition={}", row.partition()),
        format!("NodeList={}", or_null(standing.node.as_deref())),
        format!(
            "NumNodes=1 NumCPUs={} NumTasks={} CPUs/Task={}",
            batch.cpus(),
            batch.tasks,
            batch.cpus_per_task
        ),
        format!("TRES={},billing={} {memory}", row.resources(Units::Exact), batch.cpus()),
        format!("Command={}", or_null(batch.command.as_deref())),
        format!("WorkDir={}", batch.workdir.display()),
        format!("StdErr={}", row.path(&batch.error)),
        format!("StdIn={}", row.path(&batch.input)),
        format!("StdOut={}", row.path(&batch.output)),
    ]
}
